#include "backend_cpu/attention/attention_job.h"

#include <algorithm>
#include <cstring>

#include "backend_cpu/attention/band_sweeper.h"
#include "backend_cpu/attention/flushed_subnormals.h"
#include "backend_cpu/simd/softmax_step.h"

namespace meshloom::cpu {
namespace {

constexpr int64_t kWidestPanel = 64;
// What is kept for each column of a span stays in the second-level cache.
constexpr int64_t kSpanFloats = 48 << 10;
constexpr int64_t kLongestSpan = 256;
// A span is packed again for each band.
constexpr int64_t kBandRows = 512;
constexpr int64_t kBandsForEachSeat = 6;
// Sums are cut into slices of their terms, by the shape alone, until there are so many units.
constexpr int64_t kAttentionUnits = 32;
constexpr int64_t kFewestTerms = 512;

// Blocks that were planned for a GPU may be narrower than a panel. Then none is skipped.
AttentionKernel InWholePanels(AttentionKernel kernel) {
  if (kernel.block_columns % kWidestPanel != 0) {
    kernel.block_columns = RoundUp(kernel.block_columns, kWidestPanel);
    kernel.map.reset();
  }
  return kernel;
}

// In the first stage, a unit is a slice of the rows against a slice of the columns. If there are
// several slices of columns, the second merges their sums. If there are several of rows, the third
// adds their `down` sums.
class AttentionJob : public Job {
 public:
  AttentionJob(const AttentionKernel& kernel, absl::Span<const KernelParameter> parameters)
      : kernel_(InWholePanels(kernel)),
        parameters_(parameters),
        batch_(kernel.batch()),
        rows_(kernel.rows()),
        columns_(kernel.columns()),
        sums_down_(std::ranges::any_of(kernel.sums, &AttentionKernel::Sum::down)) {}

  absl::Status Plan(int seats) {
    int64_t terms = 0, kept_for_column = 0;
    for (const AttentionKernel::Product& product : kernel_.products) {
      terms += product.rows.Size(Axis::kColumns);
      kept_for_column += kernel_.block_rows;
    }
    for (const AttentionKernel::Sum& sum : kernel_.sums) terms += sum.width();
    ChooseSpans(terms + kept_for_column);
    ChooseBands(seats);
    MESHLOOM_ASSIGN(sweeper_, BandSweeper::Plan(kernel_, parameters_, band_rows_, span_columns_));
    ReserveMemory(seats);

    constexpr double kProductsPerCycle = 16;
    const int64_t units = batch_ * row_slices_ * column_slices_;
    // However few rows there are, the columns' lines have to be read.
    const double cycles = 1.0 * batch_ * (rows_ + 8) * columns_ * (terms + 32) / kProductsPerCycle;
    stages_ = {Stage::Of(units, cycles / units),
               Stage::Of(column_slices_ > 1 ? batch_ * bands_ : 0,
                         column_slices_ * band_rows_ * sweeper_.row_sums()),
               Stage::Of(sums_down_ && row_slices_ > 1 ? batch_ * spans_ : 0,
                         row_slices_ * span_columns_ * sweeper_.down_sums())};
    return absl::OkStatus();
  }

  void Run(const Chunk& chunk) const override {
    const FlushedSubnormals flushed;
    for (int64_t unit = chunk.begin; unit < chunk.end; ++unit) {
      if (chunk.stage == 0) {
        const int64_t rows = unit / column_slices_;
        SweepSlice(chunk, rows / row_slices_, rows % row_slices_, unit % column_slices_);
      } else if (chunk.stage == 1) {
        MergeColumnSlices(chunk, BandAt(chunk, unit / bands_, unit % bands_));
      } else {
        FinishColumns(chunk, unit / spans_, Spans(unit % spans_, unit % spans_ + 1));
      }
    }
  }

 private:
  void ChooseSpans(int64_t kept_for_column) {
    const int64_t longest = std::min(kSpanFloats / kept_for_column, kLongestSpan);
    span_columns_ =
        kernel_.block_columns * std::clamp<int64_t>(longest / kernel_.block_columns, 1,
                                                    CeilDiv(columns_, kernel_.block_columns));
    spans_ = CeilDiv(columns_, span_columns_);
    const int64_t wanted = kAttentionUnits / (batch_ * CeilDiv(rows_, kernel_.block_rows));
    column_slices_ = std::clamp<int64_t>(std::min(wanted, columns_ / kFewestTerms), 1, spans_);
  }

  // A row's sums are the same in any band, so only `down` sums need bands that ignore the seats.
  void ChooseBands(int seats) {
    const int64_t blocks = CeilDiv(rows_, kernel_.block_rows), others = batch_ * column_slices_;
    int64_t wanted = seats == 1 ? 1 : CeilDiv(kBandsForEachSeat * seats, others);
    if (sums_down_) {
      row_slices_ = std::max<int64_t>(std::min(kAttentionUnits / others, rows_ / kFewestTerms), 1);
      wanted = row_slices_ > 1 ? 2 * row_slices_ : 1;
    }
    const int64_t most_blocks =
        std::clamp<int64_t>(kBandRows / kernel_.block_rows, 1, BandSweeper::kMostBlocksInBand);
    band_rows_ =
        std::min(rows_, kernel_.block_rows *
                            CeilDiv(blocks, std::max(wanted, CeilDiv(blocks, most_blocks))));
    bands_ = CeilDiv(rows_, band_rows_);
    if (!sums_down_) row_slices_ = bands_;
  }

  void ReserveMemory(int seats) {
    Reserve(scratch_bytes_, sweeper_.scratch_bytes());
    down_bytes_ = sweeper_.down_sums() * StaggeredPitch(columns_ * kFloatBytes);
    down_is_shared_ = row_slices_ > 1 || batch_ <= seats;
    down_offset_ = down_is_shared_ ? Reserve(shared_bytes_, batch_ * row_slices_ * down_bytes_)
                                   : Reserve(scratch_bytes_, down_bytes_);
    if (column_slices_ == 1) return;
    partials_offset_ =
        Reserve(shared_bytes_, column_slices_ * batch_ * rows_ * sweeper_.row_sums() * kFloatBytes);
    maxima_offset_ = Reserve(shared_bytes_, batch_ * rows_ * MaximaPitch());
  }

  Range Spans(int64_t begin, int64_t end) const {
    return {begin * span_columns_, std::min(end * span_columns_, columns_)};
  }

  RowBand BandAt(const Chunk& chunk, int64_t batch, int64_t band) const {
    return {{chunk.operands, chunk.scratch, batch},
            {band * band_rows_, std::min((band + 1) * band_rows_, rows_)}};
  }

  Tile DownSums(const Chunk& chunk, int64_t batch, int64_t row_slice) const {
    std::byte* first = down_is_shared_
                           ? chunk.shared + (batch * row_slices_ + row_slice) * down_bytes_
                           : chunk.scratch;
    return {first + down_offset_, StaggeredPitch(columns_ * kFloatBytes), kFloatBytes};
  }

  Tile PartialSums(const Chunk& chunk, const RowBand& band, int64_t slice) const {
    const Tile all = {chunk.shared + partials_offset_, sweeper_.row_sums() * kFloatBytes,
                      kFloatBytes};
    return all.At((slice * batch_ + band.batch) * rows_ + band.rows.begin, 0);
  }

  // A column for each slice.
  int64_t MaximaPitch() const { return RoundUp(column_slices_ * kFloatBytes, kCacheLine); }
  Tile PartialMaxima(const Chunk& chunk, const RowBand& band) const {
    const Tile all = {chunk.shared + maxima_offset_, MaximaPitch(), kFloatBytes};
    return all.At(band.batch * rows_ + band.rows.begin, 0);
  }

  void SweepSlice(const Chunk& chunk, int64_t batch, int64_t row_slice,
                  int64_t column_slice) const {
    const Range columns =
        Spans(spans_ * column_slice / column_slices_, spans_ * (column_slice + 1) / column_slices_);
    const Tile down = DownSums(chunk, batch, row_slice);
    for (int64_t i = 0; i < sweeper_.down_sums(); ++i) {
      std::memset(down.At(i, columns.begin).data, 0, columns.size() * kFloatBytes);
    }
    // Bands are dealt back and forth, which evens out a causal mask. Its shortest units come last.
    for (int64_t round = 0; round * row_slices_ < bands_; ++round) {
      const int64_t index =
          round * row_slices_ + (round % 2 == 0 ? row_slices_ - 1 - row_slice : row_slice);
      if (index >= bands_) continue;
      RowBand band = BandAt(chunk, batch, index);
      band.down = down;
      sweeper_.Start(band);
      sweeper_.Sweep(band, columns);
      column_slices_ == 1 ? FinishRows(band) : KeepPartial(chunk, band, column_slice);
    }
    if (sums_down_ && row_slices_ == 1) FinishColumns(chunk, batch, columns);
  }

  void KeepPartial(const Chunk& chunk, const RowBand& band, int64_t slice) const {
    const Mover copy = Copier(kFloatBytes);
    copy(sweeper_.Sums(band), PartialSums(chunk, band, slice), band.rows.size(),
         sweeper_.row_sums());
    copy({reinterpret_cast<std::byte*>(sweeper_.Maxima(band)), kFloatBytes, kFloatBytes},
         PartialMaxima(chunk, band).At(0, slice), band.rows.size(), 1);
  }

  void MergeColumnSlices(const Chunk& chunk, const RowBand& band) const {
    sweeper_.Start(band);
    const int64_t rows = band.rows.size(), cols = sweeper_.row_sums();
    const Tile sums = sweeper_.Sums(band), factors = PartialMaxima(chunk, band);
    // The slices' maxima are the logits of a softmax, whose exponentials rescale their sums.
    if (kernel_.softmax) {
      RunSoftmaxStep({factors, rows, column_slices_, static_cast<float>(kernel_.softmax->slope),
                      sweeper_.Maxima(band), sums});
    }
    for (int64_t slice = 0; slice < column_slices_ && cols > 0; ++slice) {
      const Tile partial = PartialSums(chunk, band, slice);
      if (kernel_.softmax) {
        Apply(FindPrimitive(Opcode::kMultiply, ElementType::kF32), rows, cols, partial, partial,
              Tile{factors.At(0, slice).data, factors.pitch});
      }
      Apply(FindPrimitive(Opcode::kAdd, ElementType::kF32), rows, cols, sums, sums, partial);
    }
    FinishRows(band);
  }

  void FinishRows(const RowBand& band) const {
    const int64_t first = band.batch * rows_ + band.rows.begin;
    if (kernel_.softmax) {
      sweeper_.SweepEmptyBlocks(band);
      std::copy_n(sweeper_.Maxima(band), band.rows.size(),
                  As<float>(band.operands.addresses[kernel_.softmax->maxima]) + first);
    }
    StoreSums(band.operands, /*down=*/false, sweeper_.Sums(band), first, band.rows.size());
  }

  void FinishColumns(const Chunk& chunk, int64_t batch, Range columns) const {
    const Tile total = DownSums(chunk, batch, 0).At(0, columns.begin);
    for (int64_t slice = 1; slice < row_slices_; ++slice) {
      Apply(FindPrimitive(Opcode::kAdd, ElementType::kF32), sweeper_.down_sums(), columns.size(),
            total, total, DownSums(chunk, batch, slice).At(0, columns.begin));
    }
    StoreSums(chunk.operands, /*down=*/true, total.Transposed(), batch * columns_ + columns.begin,
              columns.size());
  }

  // Each row of `sums` holds one line of every result that runs that way.
  void StoreSums(StepOperands operands, bool down, Tile sums, int64_t first, int64_t lines) const {
    for (int i = 0; i < kernel_.sums.size(); ++i) {
      const AttentionKernel::Sum& sum = kernel_.sums[i];
      if (sum.down != down) continue;
      const ElementType type = parameters_[sum.result].type;
      const int64_t width = sum.width();
      const Tile result = {operands.addresses[sum.result], width * ByteWidth(type),
                           ByteWidth(type)};
      Narrower(type)(sums.At(0, sweeper_.place(i)), result.At(first, 0), lines, width);
    }
  }

  const AttentionKernel kernel_;
  absl::Span<const KernelParameter> parameters_;
  const int64_t batch_, rows_, columns_;
  const bool sums_down_;

  int64_t span_columns_ = 1;
  int64_t spans_ = 1;
  int64_t band_rows_ = 1;
  int64_t bands_ = 1;  // Of one batch.
  int64_t row_slices_ = 1;
  int64_t column_slices_ = 1;
  BandSweeper sweeper_;

  // Sums that one unit finishes are in its scratch memory, if that takes less room.
  bool down_is_shared_ = false;
  int64_t down_bytes_ = 0;  // Of one slice of rows.
  int64_t down_offset_ = 0;
  // In shared memory.
  int64_t partials_offset_ = 0;
  int64_t maxima_offset_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> MakeJob(const AttentionKernel& kernel,
                                             absl::Span<const KernelParameter> parameters,
                                             int seats) {
  auto job = std::make_unique<AttentionJob>(kernel, parameters);
  MESHLOOM_TRY(job->Plan(seats));
  return job;
}

}  // namespace meshloom::cpu
