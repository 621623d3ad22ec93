#include "backend_cpu/tiles/block_program.h"

#include <algorithm>
#include <utility>

#include "backend_cpu/tiles/tile_machine.h"

namespace meshloom::cpu {
namespace {

// Covers a range of the row-major positions in `dims` with boxes, and visits each.
void ForEachBox(DimSpan dims, int64_t begin, int64_t end, int64_t* low, int64_t* high,
                absl::FunctionRef<void()> visit) {
  while (begin < end) {
    // The box grows outwards for as long as it spans whole dimensions.
    int64_t position = begin;
    int64_t size = 1;
    bool growing = true;
    for (int d = dims.size() - 1; d >= 0; --d) {
      low[d] = position % dims[d];
      position /= dims[d];
      const int64_t count = growing ? std::min(dims[d] - low[d], (end - begin) / size) : 1;
      high[d] = low[d] + count;
      size *= count;
      growing &= count == dims[d];
    }
    visit();
    begin += size;
  }
}

// The largest box that `count` consecutive positions could fill.
void LimitExtents(absl::Span<int64_t> dims, int64_t count) {
  for (int d = dims.size() - 1; d >= 0; --d) {
    dims[d] = std::clamp<int64_t>(count, 1, dims[d]);
    count /= dims[d];
  }
}

}  // namespace

absl::StatusOr<BlockProgram> BlockProgram::Compile(TileProgram program,
                                                   std::vector<KernelParameter> parameters,
                                                   int column_rank, ElementType type,
                                                   const MatrixBlock& largest, int layers) {
  BlockProgram compiled;
  const int first_layer = compiled.parameter_count_ = parameters.size();
  compiled.layers_ = layers;
  compiled.layer_rows_ = largest.rows;

  const DimSpan dims = program.dims;
  Dims row_strides = RowMajorStrides(dims.first(dims.size() - column_rank));
  Dims column_strides = RowMajorStrides(dims.last(column_rank));
  for (int64_t& stride : row_strides) stride *= largest.tile.pitch / ByteWidth(type);
  for (int64_t& stride : column_strides) stride *= largest.tile.step / ByteWidth(type);
  const Affine in_block = {0, Concat(row_strides, column_strides)};
  parameters.resize(first_layer + layers, {type, Access::kRead});
  for (Value& value : program.values) {
    if (const auto* argument = std::get_if<ArgumentOp>(&value.op)) {
      value.op = LoadOp{{first_layer + argument->index, in_block}};
    }
  }
  for (Store& store : program.stores) {
    if (store.to.parameter < first_layer) continue;
    store.to = {store.to.parameter, in_block};
    parameters[store.to.parameter].access = Access::kReadWrite;
  }

  // As a reduced rank, the columns are kept apart from the rows.
  program.reduced_rank = column_rank;
  program = MergeDimensions(std::move(program));
  compiled.row_rank_ = program.dims.size() - std::exchange(program.reduced_rank, 0);
  Dims extents = program.dims;
  LimitExtents(absl::MakeSpan(extents).first(compiled.row_rank_), largest.rows);
  LimitExtents(absl::MakeSpan(extents).subspan(compiled.row_rank_), largest.cols);
  MESHLOOM_ASSIGN(compiled.code_,
                  CompileTiles(program, parameters, ChooseTiling(program, extents, first_layer),
                               Residence::kDistant, first_layer));
  return compiled;
}

int64_t BlockProgram::scratch_bytes() const {
  return code_.scratch_bytes + (parameter_count_ + layers_) * sizeof(std::byte*);
}

void BlockProgram::Run(StepOperands operands, const MatrixBlock& block, std::byte* scratch) const {
  std::byte** addresses = As<std::byte*>(scratch + code_.scratch_bytes);
  std::copy_n(operands.addresses.data(), parameter_count_, addresses);
  for (int i = 0; i < layers_; ++i) {
    addresses[parameter_count_ + i] = block.tile.At(i * layer_rows_ - block.row, -block.col).data;
  }
  TileMachine machine(code_, {{addresses, parameter_count_ + layers_}, operands.scalars}, scratch);

  const DimSpan dims = code_.dims;
  int64_t low[TileMachine::kMaxRank];
  int64_t high[TileMachine::kMaxRank];
  ForEachBox(dims.first(row_rank_), block.row, block.row + block.rows, low, high, [&] {
    ForEachBox(dims.subspan(row_rank_), block.col, block.col + block.cols, low + row_rank_,
               high + row_rank_, [&] { machine.RunBox(low, high); });
  });
}

}  // namespace meshloom::cpu
