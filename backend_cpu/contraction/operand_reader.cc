#include "backend_cpu/contraction/operand_reader.h"

#include <algorithm>

namespace meshloom::cpu {

int64_t BatchOffset(const MatrixProgram& matrix, const IndexMap& map, int64_t batch) {
  int64_t offset = map.affine.offset;
  for (int d = matrix.batch_rank - 1; d >= 0; batch /= matrix.program.dims[d--]) {
    offset += batch % matrix.program.dims[d] * map.affine.strides[d];
  }
  return offset;
}

const IndexMap* PlainLoad(const MatrixProgram& operand,
                          absl::Span<const KernelParameter> parameters, ElementType type) {
  const auto* load = std::get_if<LoadOp>(&operand.program.values[operand.element].op);
  if (load == nullptr || load->from.dynamic != kNoValue || load->from.mask ||
      parameters[load->from.parameter].type != type ||
      std::ssize(operand.program.dims) != operand.batch_rank + 2) {
    return nullptr;
  }
  const DimSpan strides = DimSpan(load->from.affine.strides).last(2);
  return Contains(strides, 1) && std::ranges::min(strides) >= 0 ? &load->from : nullptr;
}

OperandReader::OperandReader(const MatrixProgram& operand, const IndexMap& load, ElementType type)
    : operand_(operand),
      load_(load),
      type_(type),
      layout_{nullptr, load.affine.strides.end()[-2] * ByteWidth(type),
              load.affine.strides.back() * ByteWidth(type)} {}

absl::StatusOr<OperandReader> OperandReader::Computing(const MatrixProgram& operand,
                                                       absl::Span<const KernelParameter> parameters,
                                                       ElementType type, Axis dense, int64_t rows,
                                                       int64_t depth) {
  OperandReader reader;
  reader.operand_ = operand;
  reader.type_ = type;
  const int64_t width = ByteWidth(type);
  const bool by_rows = dense == Axis::kColumns;
  const int64_t pitch = StaggeredPitch((by_rows ? depth : rows) * width);
  reader.layout_ = by_rows ? Tile{nullptr, pitch, width} : Tile{nullptr, width, pitch};
  reader.block_bytes_ = (by_rows ? rows : depth) * pitch;

  TileProgram program = operand.program;
  program.stores = {{{static_cast<int>(parameters.size())}, operand.element}};
  MESHLOOM_ASSIGN(reader.program_,
                  BlockProgram::Compile(std::move(program), {parameters.begin(), parameters.end()},
                                        operand.column_rank, type,
                                        {.tile = reader.layout_, .rows = rows, .cols = depth}));
  return reader;
}

Tile OperandReader::Read(StepOperands operands, const OperandPart& part, std::byte* scratch) const {
  Tile tile = layout_;
  if (!program_) {
    tile.data = operands.addresses[load_.parameter] +
                BatchOffset(operand_, load_, part.batch) * ByteWidth(type_);
    return tile.At(part.row, part.first);
  }
  tile.data = scratch;
  const int64_t batch = part.batch % operand_.Size(Axis::kBatch);
  program_->Run(
      operands,
      {tile, batch * operand_.Size(Axis::kRows) + part.row, part.first, part.rows, part.depth},
      scratch + block_bytes_);
  return tile;
}

}  // namespace meshloom::cpu
