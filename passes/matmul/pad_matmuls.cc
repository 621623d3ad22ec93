#include "passes/matmul/pad_matmuls.h"

#include <array>

#include <absl/strings/str_format.h>

#include "ir/rewrite.h"
#include "passes/matmul/dot_shape.h"

namespace meshloom {
namespace {

// The operands' dimensions once the last of each, and of the result, is a whole number of loads.
std::array<Dims, 2> AlignedOperandDims(const Instruction& dot) {
  const DotAttrs& attrs = dot.as<DotAttrs>();
  const int64_t multiple = kMatrixAlignment / ByteWidth(dot.operand(0)->type());
  const std::array<Dims, 2> shared = {Concat(attrs.lhs_batch, attrs.lhs_contracting),
                                      Concat(attrs.rhs_batch, attrs.rhs_contracting)};
  std::array<Dims, 2> dims = {dot.operand(0)->dims(), dot.operand(1)->dims()};
  const auto align = [&](int side, int64_t d) {
    dims[side][d] = RoundUp(dims[side][d], multiple);
    for (size_t i = 0; i < shared[side].size(); ++i) {
      if (shared[side][i] == d) dims[1 - side][shared[1 - side][i]] = dims[side][d];
    }
  };
  for (int side : {0, 1}) align(side, dims[side].size() - 1);
  for (int side : {1, 0}) {
    const Dims free = Complement(dims[side].size(), shared[side]);
    if (free.empty()) continue;
    align(side, free.back());
    break;
  }
  return dims;
}

bool PadIfItPays(Builder& b, Instruction& dot, PassContext& context) {
  const std::optional<MatmulShape> shape = LibraryShapeOf(dot, context.options);
  if (!shape || shape->aligned || shape->k == 1 || shape->m * shape->n == 1) return false;
  if (ByteWidth(shape->operand_type) == 1) return false;

  // What is not used is left for dead-code removal.
  Instruction* padded = PaddedDot(b, dot, AlignedOperandDims(dot));
  if (!b.status().ok()) return false;
  double seconds = MatmulSeconds(context.target, *LibraryShapeOf(*padded, context.options));
  for (const auto& [before, after] :
       {std::pair(dot.operand(0), padded->operand(0)),
        std::pair(dot.operand(1), padded->operand(1)), std::pair(&dot, padded)}) {
    if (before->shape != after->shape)
      seconds += KernelSeconds(context.target, 2 * after->shape.byte_size());
  }
  const double unpadded = MatmulSeconds(context.target, *shape);
  const bool pays = seconds < unpadded;
  context.remarks.push_back({pays ? Remark::Kind::kApplied : Remark::Kind::kDeclined, "pad-matmuls",
                             dot.origin,
                             absl::StrFormat("predicted %.1f us padded and %.1f us as it is",
                                             seconds * 1e6, unpadded * 1e6)});
  if (!pays) return true;
  dot.ReplaceWith(Unpadded(b, padded, dot));
  return true;
}

}  // namespace

absl::StatusOr<bool> PadMatmuls(Module& module, PassContext& context) {
  if (!context.target.capabilities().wants_aligned_rows) return false;
  return RewriteEach(module, Opcode::kDot,
                     [&](Builder& b, Instruction& dot) { return PadIfItPays(b, dot, context); });
}

}  // namespace meshloom
