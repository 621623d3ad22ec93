// A gather along one dimension whose indices are attributes. The partitioner can then tell which
// rows each device lacks, and sends only those.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <vector>

#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/factors.h"

namespace meshloom {
namespace {

absl::StatusOr<Shape> TakeShape(const ShapeQuery& query) {
  const Shape& operand = query.operands[0]->shape;
  const auto& [dim, indices] = query.attrs.as<TakeAttrs>();
  MESHLOOM_TRY(shape_rules::CheckOneDim({dim}, operand.rank()));
  if (indices.empty()) return BadInput("there must be an index");
  for (const int64_t index : indices) {
    if (index >= 0 && index < std::min<int64_t>(operand.dim(dim), INT32_MAX)) continue;
    return BadInput("dimension ", dim, " of ", operand.ToString(), " has no index ", index);
  }
  return operand.WithDim(dim, std::ssize(indices));
}

ShardingRule TakeFactors(const Instruction& op) {
  const int64_t dim = op.as<TakeAttrs>().dimension;
  ShardingRule rule = IdentityFactors(op.dims(), 1, 1);
  rule.factors[dim].kind = Factor::Kind::kExchanged;
  rule.linear = {0};
  return rule;
}

// A slice if the indices rise evenly, and otherwise a gather.
Instruction* ExpandTake(const Instruction& take, Builder& b) {
  Instruction* x = take.operand(0);
  const auto& [dim, indices] = take.as<TakeAttrs>();
  const int64_t stride = indices.size() > 1 ? indices[1] - indices[0] : 1;
  const auto is_uneven = [&](int64_t first, int64_t next) { return next - first != stride; };
  if (stride < 1 || std::ranges::adjacent_find(indices, is_uneven) != indices.end()) {
    return b.GatherInDim(x, dim, b.IndexList(indices));
  }
  std::vector<SliceRange> ranges;
  for (const int64_t size : x->dims()) ranges.push_back({0, size});
  ranges[dim] = {indices.front(), indices.back() + 1, stride};
  return b.Slice(x, ranges);
}

}  // namespace

OpInfo TakeOp() {
  return Op(Opcode::kTake, "take", 1, TakeShape)
      .With<TakeAttrs>()
      .Splits(TakeFactors)
      .Decomposes({"expand-take", ExpandTake, ModuleStage::kPartitioned});
}

}  // namespace meshloom
