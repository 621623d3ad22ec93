#include "ir/analysis/queries.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

bool SameOperation(const Instruction& a, const Instruction& b) {
  return a.opcode() == b.opcode() && a.shape == b.shape && a.attrs == b.attrs &&
         a.operands().size() == b.operands().size() && a.shardings == b.shardings &&
         std::equal(
             a.called.begin(), a.called.end(), b.called.begin(), b.called.end(),
             [](const Computation* x, const Computation* y) { return SameComputation(*x, *y); });
}

// What the ids in a collective count: each is repeated for every value of the other coordinate.
struct IdSpace {
  int64_t count = 1;
  int64_t stride = 1;
  int64_t copies = 1;
  int64_t copy_stride = 0;

  static IdSpace Replicas(const Module& module) {
    return {module.replica_count, module.num_partitions, module.num_partitions, 1};
  }
  static IdSpace Partitions(const Module& module) {
    return {module.num_partitions, 1, module.replica_count, module.num_partitions};
  }
  int64_t Device(int64_t id, int64_t copy) const { return id * stride + copy * copy_stride; }
};

}  // namespace

std::optional<Literal> SplatValue(const Instruction& value) {
  const Instruction* source = &value;
  while (source->is(Opcode::kBroadcast)) source = source->operand(0);
  if (!source->is(Opcode::kConstant)) return std::nullopt;
  const std::optional<Literal>& literal = source->as<ConstantAttrs>().value;
  const int64_t count = source->shape.element_count();
  if (!literal || count == 0) return std::nullopt;
  if (count == 1) return literal->WithShape(Shape::Scalar(source->type()));
  if (IsComplex(source->type())) return std::nullopt;
  const uint64_t bits = literal->GetBits(0);
  for (int64_t i = 1; i < count; ++i) {
    if (literal->GetBits(i) != bits) return std::nullopt;
  }
  Literal scalar(Shape::Scalar(source->type()));
  scalar.SetBits(0, bits);
  return scalar;
}

bool IsSplatOf(const Instruction& value, double number) {
  const std::optional<Literal> splat = SplatValue(value);
  return splat && splat->GetDouble(0) == number;
}

std::optional<Opcode> CombinerOpcode(const Computation& computation) {
  const Instruction& root = *computation.root();
  const Instructions& parameters = computation.parameters();
  if (parameters.size() != 2 || !Has(root, kCommutative) ||
      !std::is_permutation(parameters.begin(), parameters.end(), root.operands().begin())) {
    return std::nullopt;
  }
  return root.opcode();
}

std::optional<Literal> IdentityOf(Opcode opcode, ElementType type) {
  switch (opcode) {
    case Opcode::kAdd:
    case Opcode::kOr:
    case Opcode::kXor:
      return Literal::IntegerScalar(type, 0);
    case Opcode::kMultiply:
      return Literal::IntegerScalar(type, 1);
    case Opcode::kAnd:
      return Literal::IntegerScalar(type, -1);
    case Opcode::kMaximum:
      return Literal::Lowest(type);
    case Opcode::kMinimum:
      return Literal::Highest(type);
    default:
      return std::nullopt;
  }
}

std::optional<Literal> IdentityOf(const Computation& combiner) {
  const std::optional<Opcode> opcode = CombinerOpcode(combiner);
  return opcode ? IdentityOf(*opcode, combiner.root()->type()) : std::nullopt;
}

bool IsIdentityFor(const Computation& combiner, const Instruction& value) {
  const std::optional<Literal> identity = IdentityOf(combiner);
  return identity && identity == SplatValue(value);
}

bool IsFloatArithmetic(const Instruction& op) {
  return IsFloat(op.type()) &&
         (op.is(Opcode::kAdd) || op.is(Opcode::kSubtract) || op.is(Opcode::kMultiply) ||
          op.is(Opcode::kFma) || Has(op, kExpensive));
}

Rounding RoundingIn(const Instruction& op, int callee) {
  const bool compares = op.is(Opcode::kSort) || (op.is(Opcode::kSelectAndScatter) && callee == 0);
  if (compares) return Rounding::kEveryOp;
  if (!op.is(Opcode::kScatter)) return Rounding::kAtTheEnd;
  // A scatter accumulates if it just combines old and new. Otherwise it applies a formula.
  const auto reads_arguments = [](const Instruction* inner) {
    return inner->is(Opcode::kTuple) ||
           std::ranges::all_of(inner->operands(), [](const Instruction* operand) {
             return operand->is(Opcode::kParameter);
           });
  };
  return std::ranges::all_of(op.called[0]->PostOrder(), reads_arguments) ? Rounding::kAtTheEnd
                                                                         : Rounding::kEveryOp;
}

Instruction* OnlyUser(const Instruction& value) {
  const Instructions& users = value.users();
  if (users.empty() || value.is_root()) return nullptr;
  const auto is_first = [&](const Instruction* user) { return user == users[0]; };
  return std::all_of(users.begin(), users.end(), is_first) ? users[0] : nullptr;
}

bool SameComputation(const Computation& a, const Computation& b) {
  if (&a == &b) return true;
  if (a.parameters().size() != b.parameters().size()) return false;
  std::vector<std::pair<const Instruction*, const Instruction*>> pending = {{a.root(), b.root()}};
  for (size_t i = 0; i < a.parameters().size(); ++i) {
    pending.emplace_back(a.parameters()[i], b.parameters()[i]);
  }
  std::vector<const Instruction*> matches(a.id_bound());
  while (!pending.empty()) {
    const auto [x, y] = pending.back();
    pending.pop_back();
    if (matches[x->id()] == y) continue;
    if (matches[x->id()] != nullptr || !SameOperation(*x, *y)) return false;
    matches[x->id()] = y;
    for (size_t i = 0; i < x->operands().size(); ++i) {
      pending.emplace_back(x->operand(i), y->operand(i));
    }
  }
  // The walk from the roots does not see effects.
  return !HasSideEffect(a) && !HasSideEffect(b);
}

bool ChannelCountsPartitions(const Instruction& collective) {
  return collective.is(Opcode::kAllToAll) || collective.is(Opcode::kRaggedAllToAll) ||
         collective.is(Opcode::kCollectiveBroadcast);
}

DeviceGroups GroupsInDeviceIds(const Instruction& collective) {
  const Module& module = collective.parent().parent();
  const auto& attrs = collective.as<CollectiveAttrs>();
  if (attrs.use_global_device_ids) {
    return attrs.groups.empty() ? DeviceGroups({Sequence(0, module.device_count())}) : attrs.groups;
  }
  const bool counts_partitions = attrs.channel_id && ChannelCountsPartitions(collective);
  const bool spans_partitions = attrs.channel_id && !counts_partitions;
  const IdSpace ids = counts_partitions ? IdSpace::Partitions(module) : IdSpace::Replicas(module);
  const DeviceGroups listed =
      attrs.groups.empty() ? DeviceGroups({Sequence(0, ids.count)}) : attrs.groups;
  std::vector<Dims> groups;
  for (const Dims& group : listed.groups()) {
    // Across partitions, a group runs through the partitions of one replica before the next.
    const size_t first = groups.size();
    groups.resize(first + (spans_partitions ? 1 : ids.copies));
    for (int64_t id : group) {
      for (int64_t copy = 0; copy < ids.copies; ++copy) {
        groups[spans_partitions ? first : first + copy].push_back(ids.Device(id, copy));
      }
    }
  }
  return DeviceGroups(std::move(groups));
}

DevicePairs PairsInDeviceIds(const Instruction& permute) {
  const Module& module = permute.parent().parent();
  const auto& attrs = permute.as<PermuteAttrs>();
  if (attrs.use_global_device_ids) return attrs.pairs;
  const IdSpace ids = attrs.channel_id ? IdSpace::Partitions(module) : IdSpace::Replicas(module);
  DevicePairs pairs;
  for (int64_t copy = 0; copy < ids.copies; ++copy) {
    for (const DevicePair& pair : attrs.pairs) {
      pairs.push_back({ids.Device(pair.source, copy), ids.Device(pair.target, copy)});
    }
  }
  return pairs;
}

CollectiveKind KindOf(const Instruction& collective) {
  switch (collective.opcode()) {
    case Opcode::kAllGather:
      return CollectiveKind::kAllGather;
    case Opcode::kReduceScatter:
      return CollectiveKind::kReduceScatter;
    case Opcode::kAllReduce:
      return CollectiveKind::kAllReduce;
    case Opcode::kAllToAll:
      return CollectiveKind::kAllToAll;
    case Opcode::kRaggedAllToAll:
      return CollectiveKind::kRaggedAllToAll;
    case Opcode::kCollectiveBroadcast:
    case Opcode::kCollectivePermute:
      return CollectiveKind::kPermute;
    default:
      Unhandled(collective.opcode());
  }
}

int64_t SentBytes(const Instruction& collective) {
  const CollectiveKind kind = KindOf(collective);
  const int64_t n =
      kind == CollectiveKind::kPermute ? 1 : GroupsInDeviceIds(collective).group_size();
  const int64_t results = collective.shape.byte_size();
  if (kind == CollectiveKind::kRaggedAllToAll) {
    return SentBytes(kind, n, std::min(results, collective.operand(0)->shape.byte_size()));
  }
  return SentBytes(kind, n, kind == CollectiveKind::kReduceScatter ? n * results : results);
}

}  // namespace meshloom
