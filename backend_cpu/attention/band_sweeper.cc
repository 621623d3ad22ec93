#include "backend_cpu/attention/band_sweeper.h"

#include <algorithm>
#include <bitset>
#include <cstring>
#include <limits>

#include "backend_cpu/job.h"
#include "backend_cpu/simd/softmax_step.h"

namespace meshloom::cpu {
namespace {

// Cuts `range` into blocks, and visits each longest run of them that have the same `key`.
void ForEachRun(Range range, int64_t block, auto key, auto visit) {
  for (int64_t begin = range.begin, end; begin < range.end; begin = end) {
    const auto shared = key(begin);
    for (end = begin + block; end < range.end && key(end) == shared;) end += block;
    visit(Range{begin, std::min(end, range.end)}, shared);
  }
}

}  // namespace

absl::StatusOr<BandSweeper> BandSweeper::Plan(const AttentionKernel& kernel,
                                              absl::Span<const KernelParameter> parameters,
                                              int64_t band_rows, int64_t span_columns) {
  BandSweeper sweeper;
  sweeper.kernel_ = &kernel;
  sweeper.batch_ = kernel.batch();
  sweeper.rows_ = kernel.rows();
  sweeper.columns_ = kernel.columns();
  sweeper.span_columns_ = span_columns;
  const MatrixBlock& block =
      sweeper.block_ = {.tile = {nullptr, StaggeredPitch(span_columns * kFloatBytes), kFloatBytes},
                        .rows = std::min(kernel.block_rows, kernel.rows()),
                        .cols = span_columns};
  MESHLOOM_ASSIGN(sweeper.code_, ScoreCode::Compile(kernel, parameters, block));
  MESHLOOM_TRY(sweeper.PlanOperands(parameters, band_rows));
  sweeper.PlaceSums();
  int64_t& bytes = sweeper.scratch_bytes_;
  sweeper.layers_offset_ = Reserve(bytes, sweeper.code_.layers() * block.rows * block.tile.pitch);
  sweeper.code_offset_ = Reserve(bytes, sweeper.code_.scratch_bytes());
  sweeper.sums_offset_ =
      Reserve(bytes, band_rows * StaggeredPitch(sweeper.row_sums_ * kFloatBytes));
  sweeper.maxima_offset_ = Reserve(bytes, band_rows * kFloatBytes);
  return sweeper;
}

// A `down` sum is made transposed, as values' elements by columns, so that the weights are a right
// operand as they lie.
absl::Status BandSweeper::PlanOperands(absl::Span<const KernelParameter> parameters,
                                       int64_t band_rows) {
  const auto add = [&](const MatrixProgram& matrix, bool of_rows, bool sums_lines) {
    const PackedLines::Use use = {of_rows ? PackedLines::Side::kLeft : PackedLines::Side::kRight,
                                  sums_lines, of_rows ? band_rows : span_columns_};
    MESHLOOM_ASSIGN(
        (of_rows ? row_lines_ : column_lines_).emplace_back(),
        PackedLines::Plan(matrix, parameters, kernel_->operand_type, use, scratch_bytes_));
    return absl::OkStatus();
  };
  for (const AttentionKernel::Product& product : kernel_->products) {
    MESHLOOM_TRY(add(product.rows, /*of_rows=*/true, /*sums_lines=*/false));
    MESHLOOM_TRY(add(product.columns, /*of_rows=*/false, /*sums_lines=*/false));
  }
  for (const AttentionKernel::Sum& sum : kernel_->sums) {
    values_.push_back((sum.down ? row_lines_ : column_lines_).size());
    if (sum.values) MESHLOOM_TRY(add(*sum.values, /*of_rows=*/sum.down, /*sums_lines=*/true));
  }
  return absl::OkStatus();
}

// Wide sums come first, so that they start on cache lines.
void BandSweeper::PlaceSums() {
  places_.resize(kernel_->sums.size());
  for (const bool has_values : {true, false}) {
    for (int i = 0; i < places_.size(); ++i) {
      const AttentionKernel::Sum& sum = kernel_->sums[i];
      if (sum.values.has_value() != has_values) continue;
      int64_t& count = sum.down ? down_sums_ : row_sums_;
      places_[i] = count;
      count +=
          has_values && !sum.down ? RoundUp(sum.width(), kCacheLine / kFloatBytes) : sum.width();
      if (!has_values && code_.WeighsByExponential(i)) total_ = i;
    }
  }
}

Tile BandSweeper::Sums(const RowBand& band) const {
  return {band.scratch + sums_offset_, StaggeredPitch(row_sums_ * kFloatBytes), kFloatBytes};
}

float* BandSweeper::Maxima(const RowBand& band) const {
  return As<float>(band.scratch + maxima_offset_);
}

Tile BandSweeper::Layer(const RowBand& band, int layer) const {
  return Tile{band.scratch + layers_offset_, block_.tile.pitch, kFloatBytes}.At(layer * block_.rows,
                                                                                0);
}

void BandSweeper::Start(const RowBand& band) const {
  const int64_t rows = band.rows.size();
  for (const PackedLines& lines : row_lines_) {
    lines.Pack(band, band.rows.begin, rows);
  }
  std::memset(Sums(band).data, 0, rows * Sums(band).pitch);
  if (kernel_->softmax && kernel_->softmax->least) {
    const float* least = As<float>(band.operands.addresses[*kernel_->softmax->least]);
    std::copy_n(least + band.batch * rows_ + band.rows.begin, rows, Maxima(band));
  } else {
    std::fill_n(Maxima(band), rows, -std::numeric_limits<float>::infinity());
  }
}

const BlockState* BandSweeper::States(const RowBand& band, int64_t row) const {
  const int64_t block =
      band.batch * CeilDiv(rows_, kernel_->block_rows) + row / kernel_->block_rows;
  return As<BlockState>(band.operands.addresses[kernel_->map->states]) +
         block * CeilDiv(columns_, kernel_->block_columns);
}

void BandSweeper::Sweep(const RowBand& band, Range columns) const {
  SweepWhere(band, columns, [&](int64_t row, int64_t column) {
    return kernel_->map ? States(band, row)[column / kernel_->block_columns] : BlockState::kPartial;
  });
}

void BandSweeper::SweepEmptyBlocks(const RowBand& band) const {
  if (!kernel_->map || !kernel_->map->thresholds) return;
  const int64_t block_rows = kernel_->block_rows;
  const float* thresholds = As<float>(band.operands.addresses[*kernel_->map->thresholds]) +
                            band.batch * CeilDiv(rows_, block_rows) + band.rows.begin / block_rows;
  std::bitset<kMostBlocksInBand> wanted;
  for (int64_t row = 0; row < band.rows.size(); ++row) {
    if (!(Maxima(band)[row] > thresholds[row / block_rows])) wanted.set(row / block_rows);
  }
  if (wanted.none()) return;
  SweepWhere(band, {0, columns_}, [&](int64_t row, int64_t column) {
    const bool is_empty = States(band, row)[column / kernel_->block_columns] == BlockState::kEmpty;
    return is_empty && wanted[(row - band.rows.begin) / block_rows] ? BlockState::kPartial
                                                                    : BlockState::kEmpty;
  });
}

void BandSweeper::SweepWhere(const RowBand& band, Range columns, StateOf state) const {
  const int64_t block_rows = kernel_->block_rows, block_columns = kernel_->block_columns;
  const auto is_needed = [&](int64_t column) {
    for (int64_t row = band.rows.begin; row < band.rows.end; row += block_rows) {
      if (state(row, column) != BlockState::kEmpty) return true;
    }
    return false;
  };
  for (int64_t first = columns.begin; first < columns.end; first += span_columns_) {
    const Range span = {first, std::min(first + span_columns_, columns.end)};
    ForEachRun(span, block_columns, is_needed, [&](Range run, bool needed) {
      if (!needed) return;
      for (const PackedLines& lines : column_lines_) lines.Pack(band, run.begin, run.size());
    });
    // After the last span, the thread is likely to start on the next batch.
    const bool is_last = span.end == columns_;
    const int64_t next = is_last ? 0 : span.end;
    Prefetchers ahead(column_lines_.size());
    if (is_last ? band.rows.size() == rows_ && band.batch + 1 < batch_ : is_needed(next)) {
      for (size_t i = 0; i < ahead.size(); ++i) {
        ahead[i] =
            column_lines_[i].Fetch({band.operands, band.scratch, band.batch + is_last}, next,
                                   std::min(span_columns_, columns_ - next), band.rows.size());
      }
    }
    for (int64_t row = band.rows.begin; row < band.rows.end; row += block_rows) {
      const Range rows = {row, std::min(row + block_rows, band.rows.end)};
      const auto is_empty = [&](int64_t column) {
        return state(row, column) == BlockState::kEmpty;
      };
      ForEachRun(span, block_columns, is_empty, [&](Range run, bool empty) {
        if (empty) return;
        Score(band, rows, run, state, ahead);
        AddToSums(band, rows, run, ahead);
      });
    }
  }
}

// Leaves the weights in their layers.
void BandSweeper::Score(const RowBand& band, Range rows, Range columns, StateOf state,
                        Prefetchers& ahead) const {
  const int64_t row = rows.begin - band.rows.begin;
  for (int i = 0; i < kernel_->products.size(); ++i) {
    MultiplyPacked(
        row_lines_[i].kernels(),
        {row_lines_[i].From(band, rows.begin).first, column_lines_[i].From(band, columns.begin),
         Layer(band, i), rows.size(), row_lines_[i].length(), columns.size()},
        ahead[i]);
  }
  const auto run = [&](ScoreCode::Phase phase) {
    const auto state_of = [&](int64_t column) { return state(rows.begin, column); };
    ForEachRun(columns, kernel_->block_columns, state_of, [&](Range part, BlockState shared) {
      code_.Run(phase, shared, band.operands,
                {Layer(band, 0).At(0, part.begin - columns.begin), band.batch * rows_ + rows.begin,
                 part.begin, rows.size(), part.size()},
                band.scratch + code_offset_);
    });
  };
  if (kernel_->softmax) {
    run(ScoreCode::kLogits);
    RunSoftmaxStep({.logits = Layer(band, code_.logit_layer()),
                    .rows = rows.size(),
                    .cols = columns.size(),
                    .slope = static_cast<float>(kernel_->softmax->slope),
                    .maxima = Maxima(band) + row,
                    .sums = Sums(band).At(row, 0),
                    .sum_cols = row_sums_,
                    .total_col = total_ < 0 ? -1 : places_[total_]});
  }
  run(ScoreCode::kWeights);
}

void BandSweeper::AddToSums(const RowBand& band, Range rows, Range columns,
                            Prefetchers& ahead) const {
  const int64_t row = rows.begin - band.rows.begin;
  for (int i = 0; i < places_.size(); ++i) {
    if (i == total_) continue;
    const AttentionKernel::Sum& sum = kernel_->sums[i];
    const Tile weights = Layer(band, code_.weight_layer(i));
    const Tile to =
        sum.down ? band.down.At(places_[i], columns.begin) : Sums(band).At(row, places_[i]);
    if (!sum.values) {
      Apply(FindFold(Opcode::kAdd, /*along_rows=*/!sum.down, /*product=*/false), rows.size(),
            columns.size(), to, weights, weights);
    } else if (sum.down) {
      const PackedLines& values = row_lines_[values_[i]];
      Prefetcher nothing;
      MultiplyPacked(values.kernels(),
                     {values.From(band, rows.begin).first,
                      {weights, values.kernels().panel_cols * kFloatBytes},
                      to,
                      values.length(),
                      rows.size(),
                      columns.size(),
                      /*accumulate=*/true},
                     nothing);
    } else {
      const PackedLines& values = column_lines_[values_[i]];
      MultiplyPacked(values.kernels(),
                     {weights, values.From(band, columns.begin), to, rows.size(), columns.size(),
                      values.length(), /*accumulate=*/true},
                     ahead[values_[i]]);
    }
  }
}

}  // namespace meshloom::cpu
