#include "passes/legalize_collectives.h"

#include <algorithm>

#include "ir/analysis/queries.h"
#include "ir/rewrite.h"
#include "passes/dce.h"

namespace meshloom {
namespace {

// Up to this many runs go in one grouped call.
constexpr int64_t kMaxRuns = 8;

bool LibraryHas(std::optional<Opcode> combiner) {
  return combiner == Opcode::kAdd || combiner == Opcode::kMultiply ||
         combiner == Opcode::kMinimum || combiner == Opcode::kMaximum;
}

// The type that a reduction of `type` travels in.
ElementType CarrierType(ElementType type) {
  if (type == ElementType::kPred) return ElementType::kU8;
  if (IsFloat8(type)) return ElementType::kF16;
  return IsInteger(type) && ByteWidth(type) == 2 ? ComputeType(type) : type;
}

std::optional<Opcode> CarrierCombiner(const Instruction& reduction, ElementType type) {
  const std::optional<Opcode> combiner = CombinerOpcode(*reduction.called[0]);
  if (type != ElementType::kPred) return combiner;
  if (combiner == Opcode::kOr || combiner == Opcode::kAdd) return Opcode::kMaximum;
  return combiner == Opcode::kAnd ? Opcode::kMinimum : combiner;
}

// Brings every device's contribution here, stacked, and folds them in rank order.
Instruction* ReduceLocally(Builder& b, const Instruction& reduction, Instruction* x) {
  const CollectiveAttrs& attrs = reduction.as<CollectiveAttrs>();
  const int64_t devices = attrs.groups.group_size();
  Dims dims = x->dims();
  int64_t stacked = 0;
  if (reduction.is(Opcode::kAllReduce)) {
    x = b.AllGather(b.Reshape(x, Concat({1}, dims)), 0, attrs.groups);
  } else {
    stacked = attrs.dimensions[0];
    dims[stacked] /= devices;
    Dims split = dims;
    split.insert(split.begin() + stacked, devices);
    x = b.Reshape(b.AllToAll(x, stacked, attrs.groups), split);
  }
  const Computation& combiner = *reduction.called[0];
  const auto part = [&](int64_t i) { return b.Reshape(b.SliceInDim(x, stacked, i, i + 1), dims); };
  Instruction* total = part(0);
  for (int64_t i = 1; i < devices; ++i) total = ApplyElementwise(b, combiner, {total, part(i)})[0];
  return total;
}

// NCCL's groups are of one size. So all devices gather, and each folds its own group's parts.
Instruction* ReduceInUnequalGroups(Builder& b, const Instruction& reduction, Instruction* x) {
  const DeviceGroups& groups = reduction.as<CollectiveAttrs>().groups;
  const int64_t devices = reduction.parent().parent().device_count();
  Instruction* all =
      b.AllGather(b.Reshape(x, Concat({1}, x->dims())), 0, DeviceGroups({Sequence(0, devices)}));
  Instruction* total = nullptr;
  for (int64_t rank = 0; rank < groups.group_size(); ++rank) {
    Dims members(devices, -1);
    for (const Dims& group : groups.groups()) {
      for (int64_t device : group) members[device] = rank < group.size() ? group[rank] : -1;
    }
    Instruction* member = b.DeviceValue(members);
    Instruction* part = b.Reshape(b.DynamicSliceInDim(all, 0, member, 1), x->dims());
    total = rank == 0
                ? part
                : b.Select(b.Compare(Comparison::kGe, member, b.Index(0)),
                           ApplyElementwise(b, *reduction.called[0], {total, part})[0], total);
  }
  return total;
}

// Turns a float's bits into an integer that has its order, and back.
Instruction* FlipIfNegative(Builder& b, Instruction* bits) {
  Instruction* flipped = b.Binary(Opcode::kXor, bits, b.Constant(Literal::Highest(bits->type())));
  return b.Select(b.Compare(Comparison::kLt, bits, b.FillInteger(bits->shape, 0)), flipped, bits);
}

// NCCL's maximum and minimum drop NaN. As an integer it can be the one that always wins.
Instruction* OrderKeys(Builder& b, Instruction* x, Opcode combiner) {
  const ElementType key = SignedOfWidth(ByteWidth(x->type()));
  Instruction* winner =
      b.Constant(combiner == Opcode::kMaximum ? Literal::Highest(key) : Literal::Lowest(key));
  Instruction* is_nan = b.Compare(Comparison::kNe, x, x);
  return b.Select(is_nan, winner, FlipIfNegative(b, b.BitcastConvert(x, key)));
}

bool LegalizeReduction(Builder& b, Instruction& reduction, const Target& target) {
  const DeviceGroups& groups = reduction.as<CollectiveAttrs>().groups;
  const bool equal_groups = std::ranges::all_of(
      groups.groups(), [&](const Dims& group) { return group.size() == groups.group_size(); });
  const ElementType type = reduction.operand(0)->type();
  const std::optional<Opcode> combiner = CarrierCombiner(reduction, type);
  Instructions results = reduction.operands();
  if (!equal_groups || !LibraryHas(combiner)) {
    const auto reduce = equal_groups ? ReduceLocally : ReduceInUnequalGroups;
    for (Instruction*& x : results) x = reduce(b, reduction, x);
  } else {
    const bool by_keys = !target.capabilities().extrema_keep_nan && IsFloat(type) &&
                         (combiner == Opcode::kMaximum || combiner == Opcode::kMinimum);
    const ElementType carrier = by_keys ? ComputeType(type) : CarrierType(type);
    if (carrier == type && !by_keys) return false;
    for (Instruction*& x : results) {
      x = b.Convert(x, carrier);
      if (by_keys) x = OrderKeys(b, x, *combiner);
    }
    results = ResultsOf(b, b.Add(reduction.opcode(), results, reduction.attrs,
                                 {b.Combiner(*combiner, results[0]->type())}));
    for (Instruction*& x : results) {
      x = b.Convert(by_keys ? b.BitcastConvert(FlipIfNegative(b, x), carrier) : x, type);
    }
  }
  ReplaceResults(b, reduction, results);
  return true;
}

bool LeadWithExchangedDimension(Builder& b, Instruction& collective) {
  if (collective.is(Opcode::kCollectivePermute) || collective.is(Opcode::kAllReduce) ||
      collective.is(Opcode::kRaggedAllToAll)) {
    return false;
  }
  CollectiveAttrs attrs = collective.as<CollectiveAttrs>();
  const int64_t dim = attrs.dimensions[0];
  const bool few_runs = std::ranges::all_of(collective.operands(), [&](const Instruction* x) {
    return Product(DimSpan(x->dims()).first(dim)) <= kMaxRuns;
  });
  if (few_runs) return false;

  const auto leading = [&](const Instruction* x) {
    return Concat({dim}, Complement(x->shape.rank(), {dim}));
  };
  Instructions operands;
  for (Instruction* x : collective.operands()) {
    operands.push_back(b.Unary(Opcode::kCopy, b.Transpose(x, leading(x))));
  }
  attrs.dimensions = {0};
  Instructions results =
      ResultsOf(b, b.Add(collective.opcode(), operands, attrs, collective.called));
  for (Instruction*& result : results) {
    result = b.Transpose(result, InversePermutation(leading(result)));
  }
  ReplaceResults(b, collective, results);
  return true;
}

}  // namespace

absl::StatusOr<bool> LegalizeCollectives(Module& module, PassContext& context) {
  MESHLOOM_ASSIGN(const bool reduced,
                  RewriteEach(module, kCollective, [&](Builder& b, Instruction& collective) {
                    return !collective.called.empty() &&
                           LegalizeReduction(b, collective, context.target);
                  }));
  if (reduced) {
    for (Computation* computation : module.ArrayComputations()) {
      RemoveDeadInstructions(*computation);
    }
  }
  MESHLOOM_ASSIGN(const bool turned, RewriteEach(module, kCollective, LeadWithExchangedDimension));
  return reduced || turned;
}

}  // namespace meshloom
