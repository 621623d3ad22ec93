#include <algorithm>

#include "ir/analysis/queries.h"
#include "ir/mesh/ragged_exchange.h"
#include "ir/mesh/sharding.h"
#include "ir/rewrite.h"
#include "passes/simplify/rules.h"

namespace meshloom::simplify {
namespace {

// A ragged-all-to-all within one device, by the rules of RaggedExchange: an output row belongs to
// the last slice that starts at or before it, if that reaches it.
Instruction* MoveOwnRows(const Instruction& op, Builder& b) {
  using enum Opcode;
  Instruction *x = op.operand(0), *output = op.operand(1);
  const int64_t rows = op.shape.dim(0), slices = op.operand(2)->shape.dim(0);
  if (slices == 0 || x->shape.element_count() == 0) return output;
  const auto number = [&](int64_t n) { return b.FillInteger(Shape::Scalar(ElementType::kS64), n); };
  const auto list = [&](RaggedExchange::List i) {
    return b.Convert(op.operand(2 + i), ElementType::kS64);
  };
  const auto least = [&](Instruction* p, Instruction* q) { return b.Binary(kMinimum, p, q); };
  Instruction* from = list(RaggedExchange::kInputOffsets);
  Instruction* to = list(RaggedExchange::kOutputOffsets);
  Instruction* size =
      least(least(list(RaggedExchange::kSendSizes), list(RaggedExchange::kReceiveSizes)),
            b.Binary(kSubtract, number(x->shape.dim(0)), from));
  size = b.Select(b.Compare(Comparison::kGe, least(from, to), number(0)), size, number(0));
  Instruction* start = b.Select(b.Compare(Comparison::kGt, size, number(0)), to, number(rows));

  const Shape pairs(ElementType::kS64, {rows, slices});
  start = b.Broadcast(start, pairs.dims(), {1});
  Instruction* key = b.Binary(kAdd, b.Binary(kMultiply, start, number(slices)), b.Iota(pairs, 1));
  key = b.Select(b.Compare(Comparison::kLe, start, b.Iota(pairs, 0)), key, number(-1));
  key = b.Reduce(key, number(-1), {1}, b.Combiner(kMaximum, ElementType::kS64));
  Instruction* slice = b.Binary(kRemainder, key, number(slices));
  Instruction* within = b.Binary(kSubtract, b.Iota(key->shape, 0), b.GatherInDim(to, 0, slice));
  Instruction* arrives =
      b.Binary(kAnd, b.Compare(Comparison::kGe, key, number(0)),
               b.Compare(Comparison::kLt, within, b.GatherInDim(size, 0, slice)));
  Instruction* moved = b.GatherInDim(x, 0, b.Binary(kAdd, b.GatherInDim(from, 0, slice), within));
  return b.Select(b.Broadcast(arrives, op.dims(), {0}), moved, output);
}

// Each device talks only to itself, as along a mesh axis of size 1. Propagation relies on this
// rule, since such an axis leaves no trace of the collective's shard_map.
Instruction* WithoutPeers(const Instruction& op, Builder& b) {
  const int64_t devices = op.parent().parent().device_count();
  if (op.is(Opcode::kCollectivePermute)) {
    const DevicePairs pairs = PairsInDeviceIds(op);
    const auto stays = [](const DevicePair& pair) { return pair.source == pair.target; };
    if (std::ranges::count_if(pairs, stays) != devices) return nullptr;
  } else if (GroupsInDeviceIds(op).groups().size() != devices) {
    return nullptr;
  }
  return op.is(Opcode::kRaggedAllToAll) ? MoveOwnRows(op, b) : AsResultOf(op, op.operands(), b);
}

// to-local(to-global(x)) => x. Autodiff passes values so from one shard_map to the next, and the
// edges would hide attention's scores from their gradient.
Instruction* BetweenShardMaps(const Instruction& op, Builder& /*b*/) {
  const Instruction* global = OperandIf(op, Opcode::kToGlobal);
  if (global == nullptr || global->attrs != op.attrs) return nullptr;
  const Sharding &from = *global->shardings[0], &to = *op.shardings[0];
  const bool same = *from.mesh == *to.mesh && from.dims == to.dims && from.manual == to.manual &&
                    from.unreduced.empty() && to.unreduced.empty();
  int64_t devices = 1;
  for (const int64_t axis : op.as<ManualAttrs>().axes) devices *= to.mesh->axes[axis].size;
  // Otherwise it also says that some devices have the same, or how other axes split it.
  int64_t tiles = 1;
  for (int64_t dim = 0; dim < op.shape.rank(); ++dim) tiles *= to.TileCount(dim);
  const bool only_stacks =
      tiles == devices && global->shape.element_count() == devices * op.shape.element_count();
  return same && only_stacks ? global->operand(0) : nullptr;
}

}  // namespace

Rules CollectiveRules() {
  return {{OpsWith(kCollective), WithoutPeers}, {{Opcode::kToLocal}, BetweenShardMaps}};
}

}  // namespace meshloom::simplify
