#include "passes/expand/expand_each.h"

#include <optional>

#include "ir/analysis/queries.h"

namespace meshloom {

absl::StatusOr<bool> ExpandEach(Module& module, Opcode opcode,
                                Instruction* (*expand)(const Instruction& op, Builder& b)) {
  bool changed = false;
  for (Computation* computation : module.PostOrder()) {
    for (Instruction* op : computation->PostOrder()) {
      if (!op->is(opcode)) continue;
      Builder builder(*op);
      const int first_new_id = computation->id_bound();
      Instruction* value = expand(*op, builder);
      MESHLOOM_TRY(builder.status());
      if (value == nullptr) continue;
      if (value->id() >= first_new_id) value->name = op->name;
      op->ReplaceWith(value);
      computation->Remove(op);
      changed = true;
    }
  }
  return changed;
}

Instruction* FlatPositions(const Shape& shape, DimSpan strides, Builder& b) {
  Instruction* sum = nullptr;
  for (int64_t dim = 0; dim < shape.rank(); ++dim) {
    if (shape.dim(dim) == 1 || strides[dim] == 0) continue;
    Instruction* term = b.Iota(shape, dim);
    if (strides[dim] != 1)
      term = b.Binary(Opcode::kMultiply, term, b.FillInteger(shape, strides[dim]));
    sum = sum == nullptr ? term : b.Binary(Opcode::kAdd, sum, term);
  }
  return sum == nullptr ? b.FillInteger(shape, 0) : sum;
}

Instruction* NeutralValue(const Computation& combiner, Instruction* init, Builder& b) {
  const std::optional<Literal> identity = IdentityOf(combiner);
  return !identity || identity == SplatValue(*init) ? init : b.Constant(*identity);
}

}  // namespace meshloom
