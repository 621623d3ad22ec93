#pragma once

#include <optional>

#include "backend_cpu/tiles/block_program.h"

namespace meshloom::cpu {

// Some rows and terms of one matrix of a batch.
struct OperandPart {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t rows = 0;
  int64_t first = 0;
  int64_t depth = 0;
};

// Where `map` starts for one matrix of the batch, in elements.
int64_t BatchOffset(const MatrixProgram& matrix, const IndexMap& map, int64_t batch);

// The load that is all that `operand` does, if it reads dense lines of `type`.
const IndexMap* PlainLoad(const MatrixProgram& operand,
                          absl::Span<const KernelParameter> parameters, ElementType type);

// Gives parts of an operand: where they lie, or computed into scratch memory.
class OperandReader {
 public:
  // Reads through `load`, which is the operand's PlainLoad.
  OperandReader(const MatrixProgram& operand, const IndexMap& load, ElementType type);
  // Computes up to `rows` x `depth` elements of `type`, dense along `dense`.
  static absl::StatusOr<OperandReader> Computing(const MatrixProgram& operand,
                                                 absl::Span<const KernelParameter> parameters,
                                                 ElementType type, Axis dense, int64_t rows,
                                                 int64_t depth);
  OperandReader() = default;

  bool computes() const { return program_.has_value(); }
  ElementType type() const { return type_; }
  Tile layout() const { return layout_; }  // Of every part.
  int64_t scratch_bytes() const { return program_ ? block_bytes_ + program_->scratch_bytes() : 0; }

  Tile Read(StepOperands operands, const OperandPart& part, std::byte* scratch) const;

 private:
  MatrixProgram operand_;
  IndexMap load_;
  ElementType type_ = ElementType::kF32;
  Tile layout_;
  std::optional<BlockProgram> program_;
  int64_t block_bytes_ = 0;
};

}  // namespace meshloom::cpu
