#include "passes/matmul/operand_expression.h"

#include <algorithm>
#include <optional>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/analysis/strides.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

constexpr int kDeepestOp = 32;
constexpr size_t kMostOps = 96;
constexpr size_t kMostLeaves = 12;
// The indices of a packet of elements, shared among them.
constexpr double kLoadInstructions = 0.25;
// What does not vary along a packet is worked out once for it.
constexpr double kPacketShare = 0.125;

bool Unpacks(const Instruction& op) {
  using enum Opcode;
  constexpr Opcode kBitOps[] = {
      kAnd, kOr, kXor, kShiftLeft, kShiftRightArithmetic, kShiftRightLogical, kBitcastConvert};
  return ByteWidth(op.type()) == 1 || std::ranges::count(kBitOps, op.opcode()) > 0;
}

// Whether all that `op` feeds is a contraction's operand. Arithmetic there may skip its rounding,
// so no other reader could be given the same bits.
bool FeedsOnlyContractions(const Instruction& op, int& budget) {
  return !op.is_root() && std::ranges::all_of(op.users(), [&](const Instruction* user) {
    if (Has(*user, kContraction) || user->is(Opcode::kFusion)) return true;
    const bool passes_on = Has(*user, kElementwise) || Has(*user, kMovesData);
    return passes_on && --budget > 0 && FeedsOnlyContractions(*user, budget);
  });
}

struct Subexpression {
  absl::flat_hash_set<const Instruction*> ops;
  absl::flat_hash_map<const Instruction*, int64_t> leaves;  // With the elements read of each.

  // The parts of a concatenation read different elements, and the operands of other ops the same.
  void Read(const Instruction* leaf, int64_t elements, bool others = false) {
    int64_t& read = leaves[leaf];
    read =
        std::min(others ? read + elements : std::max(read, elements), leaf->shape.element_count());
  }

  int64_t BytesRead() const {
    int64_t bytes = 0;
    for (const auto& [leaf, elements] : leaves) bytes += elements * ByteWidth(leaf->type());
    return bytes;
  }
};

class ExpressionFinder {
 public:
  explicit ExpressionFinder(const HostScalars& host) : host_(host) {}

  // Recursive, to a fixed depth.
  Subexpression Find(const Instruction& op, int depth) {
    if (const auto known = found_.find(&op); known != found_.end()) return known->second;
    std::optional<Subexpression> computed = depth < kDeepestOp ? Compute(op, depth) : std::nullopt;
    if (!computed) computed.emplace().Read(&op, op.shape.element_count());
    return found_[&op] = *std::move(computed);
  }

 private:
  bool CanCompute(const Instruction& op) const {
    if (op.is(Opcode::kConstant)) return op.shape.rank() == 0 && op.as<ConstantAttrs>().value;
    if (op.is(Opcode::kCopy) || op.is(Opcode::kDynamicUpdateSlice) || host_.Contains(op)) {
      return false;
    }
    if (op.is(Opcode::kBitcastConvert)) {
      return BitWidth(op.type()) == BitWidth(op.operand(0)->type());
    }
    // Each block of results would work them out again.
    if (Has(op, kExpensive) && !op.is(Opcode::kDivide)) return false;
    int budget = kMostOps;
    if (IsFloatArithmetic(op) && !FeedsOnlyContractions(op, budget)) return false;
    return op.is(Opcode::kIota) || Has(op, kElementwise) || Has(op, kMovesData);
  }

  std::optional<Subexpression> Compute(const Instruction& op, int depth) {
    if (!CanCompute(op)) return std::nullopt;
    Subexpression all = {.ops = {&op}};
    for (const Instruction* operand : op.operands()) {
      const Subexpression part = Find(*operand, depth + 1);
      // A view of memory is an address, which costs nothing.
      if (host_.IsAddressable(op) && operand == op.operand(0) && part.ops.empty()) {
        return std::nullopt;
      }
      all.ops.insert(part.ops.begin(), part.ops.end());
      for (const auto& [leaf, elements] : part.leaves) {
        all.Read(leaf, std::min(elements, op.shape.element_count()), op.is(Opcode::kConcatenate));
      }
    }
    if (all.ops.size() > kMostOps || all.leaves.size() > kMostLeaves) return std::nullopt;
    const int64_t own = op.shape.byte_size();
    const bool pays =
        Has(op, kMovesData) || all.BytesRead() <= (Unpacks(op) ? own + own / 8 : own * 3 / 4);
    return pays ? std::optional(std::move(all)) : std::nullopt;
  }

  const HostScalars& host_;
  absl::flat_hash_map<const Instruction*, Subexpression> found_;
};

}  // namespace

OperandExpression StoredOperand(const Instruction& operand) {
  return {.demand = {static_cast<double>(operand.shape.byte_size()), kLoadInstructions}};
}

OperandExpression ComputedOperand(const Instruction& operand, const HostScalars& host) {
  ExpressionFinder finder(host);
  Subexpression found = finder.Find(operand, /*depth=*/0);
  ProgramDemand demand = {static_cast<double>(found.BytesRead()), kLoadInstructions};
  // In a fixed order, so that the sum has the same bits in every compile.
  std::vector<const Instruction*> ops(found.ops.begin(), found.ops.end());
  std::ranges::sort(ops, {}, &Instruction::id);
  for (const Instruction* op : ops) {
    // What follows from the position alone becomes a constant of an unrolled packet.
    const bool moves_bits =
        op->is(Opcode::kConvert) && IsInteger(op->type()) && IsInteger(op->operand(0)->type());
    if (!Has(*op, kElementwise) || moves_bits || finder.Find(*op, /*depth=*/0).leaves.empty())
      continue;
    const double share = 1.0 * op->shape.element_count() / operand.shape.element_count();
    demand.instructions += Info(op->opcode()).instructions * std::clamp(share, kPacketShare, 1.0);
  }
  return {std::move(found.ops), demand};
}

}  // namespace meshloom
