#include "passes/fusion/roles.h"

#include <algorithm>
#include <ranges>

#include "ir/analysis/queries.h"
#include "ir/analysis/strides.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

constexpr int kMaxInlinedOps = 192;
constexpr size_t kMaxInlinedLeaves = 24;
// Arithmetic is counted in simple vector ops.
constexpr int kExpensiveCost = 8;

bool IsReduceResult(const Instruction& op) {
  return op.is(Opcode::kGetTupleElement) && op.operand(0)->is(Opcode::kReduce);
}

bool IsFusible(const Instruction& op, const HostScalars& host) {
  switch (op.opcode()) {
    case Opcode::kConstant:
      return op.shape.rank() == 0 && op.as<ConstantAttrs>().value.has_value();
    case Opcode::kCopy:  // Asks for a dense array in memory.
      return false;
    case Opcode::kBitcastConvert:
      return ByteWidth(op.type()) == ByteWidth(op.operand(0)->type());
    case Opcode::kDynamicUpdateSlice:
      return !host.KnowsStart(op);
    case Opcode::kIota:
    case Opcode::kReduce:
      return true;
    default:
      return !host.Contains(op) &&
             (Has(op, kElementwise) || Has(op, kMovesData) || IsReduceResult(op));
  }
}

int OwnCost(const Instruction& op) {
  if (Has(op, kExpensive)) return kExpensiveCost;
  if (op.is(Opcode::kGather)) return 4;
  const bool free = IsView(op) || op.is(Opcode::kBroadcast) || op.is(Opcode::kConstant);
  return free ? 0 : 1;
}

// Whether some user reads each element several times.
bool IsReadRepeatedly(const Instruction& op) {
  return std::ranges::any_of(op.users(), [&](const Instruction* user) {
    return Has(*user, kMovesData) && !user->is(Opcode::kConcatenate) && !user->is(Opcode::kPad) &&
           user->shape.element_count() >= 4 * op.shape.element_count();
  });
}

bool MayOverwrite(const Instruction& user, const Instruction& array) {
  if (user.is(Opcode::kTuple))
    return std::ranges::count(user.users(), Opcode::kConditional, &Instruction::opcode) > 0;
  return user.is(Opcode::kConditional) || UpdatedBy(user) == &array;
}

// A few elements of a large array that is about to be updated. In a later reader's kernel, they
// would cost a copy of all of it.
bool PicksFromUpdatedArray(const Instruction& op) {
  constexpr int64_t kLargeBytes = 1 << 20, kLeastRatio = 64;
  if (!op.is(Opcode::kDynamicSlice) && !op.is(Opcode::kGather)) return false;
  const Instruction& array = *op.operand(0);
  return array.shape.byte_size() >= std::max(kLargeBytes, kLeastRatio * op.shape.byte_size()) &&
         std::ranges::any_of(array.users(),
                             [&](const Instruction* user) { return MayOverwrite(*user, array); });
}

// What evaluating a value takes, down to the values that are read from memory.
struct Expression {
  int cost = 0;
  int size = 1;
  std::vector<std::pair<const Instruction*, int64_t>> leaves;  // With the elements read of each.

  void Read(const Instruction* leaf, int64_t elements) {
    const auto known = std::ranges::find(leaves, leaf, [](const auto& read) { return read.first; });
    if (known == leaves.end()) {
      leaves.emplace_back(leaf, elements);
    } else {
      known->second = std::max(known->second, elements);
    }
  }

  int64_t BytesRead() const {
    int64_t bytes = 0;
    for (const auto& [leaf, elements] : leaves) bytes += elements * ByteWidth(leaf->type());
    return bytes;
  }
};

class RoleAssigner {
 public:
  RoleAssigner(int id_bound, const HostScalars& host, const Target& target)
      : host_(host),
        recompute_budget_(target.capabilities().recompute_budget),
        roles_(id_bound),
        demanded_(id_bound),
        expressions_(id_bound),
        strides_(id_bound) {}

  std::vector<Role> Run(InstructionSpan post_order) {
    for (const Instruction* op : std::views::reverse(post_order)) MarkDemands(*op);
    for (const Instruction* op : post_order) Assign(*op);
    return std::move(roles_);
  }

 private:
  // A demanded transpose passes the demand on: its consumer takes it as strides, or else its
  // producer stores through them.
  void MarkDemands(const Instruction& op) {
    if (op.is_root()) demanded_[op.id()] = true;
    const bool all = !IsFusible(op, host_) || (op.is(Opcode::kTranspose) && demanded_[op.id()]);
    for (size_t slot = 0; slot < op.operands().size(); ++slot) {
      if (all || UpdatesInPlace(op, slot)) demanded_[op.operand(slot)->id()] = true;
    }
  }

  void Assign(const Instruction& op) {
    std::optional<Dims>& strides = strides_[op.id()];
    if (host_.IsAddressable(op) && strides_[op.operand(0)->id()]) {
      strides = ViewStrides(op, *strides_[op.operand(0)->id()]);
    }
    // A window into memory at an offset that the host knows is an address, not an index.
    if (strides && op.is(Opcode::kDynamicSlice)) return;
    const bool fusible = IsFusible(op, host_);
    Role& role = roles_[op.id()];
    if (fusible && op.is(Opcode::kDynamicUpdateSlice)) SeparateUpdateFromItsTarget(op);
    if (fusible) {
      const Expression& expression = expressions_[op.id()] = ExpressionOf(op);
      const bool stored = strides.has_value() || op.is(Opcode::kConstant);
      const bool demanded = demanded_[op.id()] && !stored;
      role.alone = PicksFromUpdatedArray(op);
      role.inlined = !role.alone && ShouldInline(op, expression, demanded);
      role.anchored = demanded || !role.inlined;
      role.size = expression.size;
    }
    if (!fusible || role.anchored) strides = RowMajorStrides(op.dims());
  }

  // An update in place must not read the array, as it is or as it was a few updates ago, so an
  // operand that does is computed first.
  void SeparateUpdateFromItsTarget(const Instruction& update) {
    constexpr size_t kMostVersions = 8;
    std::vector<const Instruction*> versions;
    for (const Instruction* old = update.operand(0);
         old != nullptr && versions.size() < kMostVersions; old = UpdatedBy(*old)) {
      versions.push_back(&BehindViews(*old));
    }
    for (const Instruction* operand : InstructionSpan(update.operands()).subspan(1)) {
      const int id = operand->id();
      const bool reads_target = std::ranges::any_of(expressions_[id].leaves, [&](const auto& read) {
        return std::ranges::count(versions, &BehindViews(*read.first)) > 0;
      });
      if (!reads_target) continue;
      roles_[id].inlined = false;
      roles_[id].anchored = true;
    }
  }

  Expression ExpressionOf(const Instruction& op) const {
    Expression result{.cost = OwnCost(op)};
    const int64_t most = op.is(Opcode::kReduce) ? INT64_MAX : op.shape.element_count();
    const Instruction* previous = nullptr;
    for (const Instruction* operand : op.operands()) {
      // x * x reads x once, but x[x] reads it at two indices.
      if (operand == std::exchange(previous, operand) && Has(op, kElementwise)) continue;
      if (!roles_[operand->id()].inlined) {
        result.Read(operand, std::min(most, operand->shape.element_count()));
        continue;
      }
      const Expression& inner = expressions_[operand->id()];
      result.cost += inner.cost;
      result.size += inner.size;
      for (const auto& [leaf, elements] : inner.leaves) result.Read(leaf, std::min(most, elements));
    }
    return result;
  }

  bool ShouldInline(const Instruction& op, const Expression& expression, bool demanded) const {
    if (op.is(Opcode::kReduce) || IsReduceResult(op) || op.is(Opcode::kDynamicUpdateSlice)) {
      return false;
    }
    if (expression.size > kMaxInlinedOps || expression.leaves.size() > kMaxInlinedLeaves) {
      return false;
    }
    if (expression.cost == 0) return true;
    if (expression.cost >= kExpensiveCost && IsReadRepeatedly(op)) return false;
    if (!demanded && OnlyUser(op) != nullptr) return true;
    if (expression.cost > recompute_budget_) return false;
    // Recomputing must save traffic if the value is stored anyway, and otherwise not add much.
    const int64_t own = op.shape.byte_size();
    return expression.BytesRead() <= (demanded ? own * 3 / 4 : own + own / 4);
  }

  const HostScalars& host_;
  int recompute_budget_;
  std::vector<Role> roles_;
  std::vector<bool> demanded_;  // Something other than a kernel reads it.
  std::vector<Expression> expressions_;
  std::vector<std::optional<Dims>> strides_;  // If it can be had from memory.
};

}  // namespace

std::vector<Role> AssignRoles(InstructionSpan post_order, const HostScalars& host,
                              const Target& target) {
  return RoleAssigner(post_order[0]->parent().id_bound(), host, target).Run(post_order);
}

}  // namespace meshloom
