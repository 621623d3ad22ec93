#pragma once

// The two ways in which a contraction takes its right operand.

#include <memory>

#include "backend_cpu/contraction/operand_reader.h"
#include "backend_cpu/contraction/quantized_form.h"

namespace meshloom::cpu {

// The most that is multiplied at once.
struct Extents {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
};

// Some terms of a block of results.
struct PartialProduct {
  StepOperands operands;
  Tile lhs;
  int64_t rows = 0;
  OperandPart rhs;
  Tile sums;             // Its rows are dense.
  bool is_first = true;  // The sums hold nothing yet.
  bool is_last = true;
  bool lhs_is_new = true;  // Other values may have been at its address before.
};

class Multiplier {
 public:
  virtual ~Multiplier() = default;

  // Call this first, and again whenever scratch memory or the kernel's arguments may have changed.
  virtual void Prepare(StepOperands operands, std::byte* scratch) const = 0;
  virtual void Multiply(const PartialProduct& product, std::byte* scratch) const = 0;

  int64_t scratch_bytes() const { return scratch_bytes_; }

 protected:
  int64_t scratch_bytes_ = 0;
};

// Runs the operand's program for a block, and packs the result.
std::unique_ptr<Multiplier> MakePackingMultiplier(ElementType lhs, OperandReader rhs,
                                                  Extents extents);

// Widens bytes in registers. `extents` hold whole sets of planes.
absl::StatusOr<std::unique_ptr<Multiplier>> MakeQuantizedMultiplier(
    ElementType lhs, const MatrixProgram& rhs, QuantizedForm form,
    absl::Span<const KernelParameter> parameters, Extents extents);

}  // namespace meshloom::cpu
