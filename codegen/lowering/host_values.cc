#include "codegen/lowering/host_values.h"

#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

using Kind = HostExpr::Kind;

HostExpr Minus(const HostExpr& a, const HostExpr& b) {
  return HostExpr::Binary(Kind::kSubtract, a, b);
}
HostExpr Min(const HostExpr& a, const HostExpr& b) {
  return HostExpr::Binary(Kind::kMinimum, a, b);
}
HostExpr Max(const HostExpr& a, const HostExpr& b) {
  return HostExpr::Binary(Kind::kMaximum, a, b);
}
HostExpr Less(const HostExpr& a, const HostExpr& b) { return Min(Max(Minus(b, a), 0), 1); }

HostExpr Compare(Comparison direction, const HostExpr& a, const HostExpr& b) {
  switch (direction) {
    case Comparison::kLt:
      return Less(a, b);
    case Comparison::kGt:
      return Less(b, a);
    case Comparison::kLe:
      return Less(a, b + 1);
    case Comparison::kGe:
      return Less(b, a + 1);
    case Comparison::kNe:
      return Less(a, b) + Less(b, a);
    case Comparison::kEq:
      break;
  }
  return Minus(1, Less(a, b) + Less(b, a));
}

HostExpr ExpressionOf(const Instruction& op, const std::vector<HostExpr>& known,
                      const HostExpr& induction) {
  const auto x = [&](int i) -> const HostExpr& { return known[op.operand(i)->id()]; };
  switch (op.opcode()) {
    case Opcode::kDeviceValue:
      return HostExpr::DeviceTable(op.as<DeviceValueAttrs>().values);
    case Opcode::kPartitionId:
      return HostExpr::DeviceTable(Sequence(0, op.parent().parent().device_count()));
    case Opcode::kGetTupleElement:
      return induction;
    case Opcode::kAdd:
      return x(0) + x(1);
    case Opcode::kSubtract:
      return Minus(x(0), x(1));
    case Opcode::kMultiply:
      return x(0) * x(1);
    case Opcode::kDivide:
      return HostExpr::Binary(Kind::kDivide, x(0), x(1));
    case Opcode::kRemainder:
      return HostExpr::Binary(Kind::kRemainder, x(0), x(1));
    case Opcode::kMinimum:
      return Min(x(0), x(1));
    case Opcode::kMaximum:
      return Max(x(0), x(1));
    case Opcode::kClamp:
      return Min(Max(x(1), x(0)), x(2));
    case Opcode::kCompare:
      return Compare(op.as<CompareAttrs>().direction, x(0), x(1));
    case Opcode::kSelect:
      if (const std::optional<int64_t> fixed = x(0).AsConstant()) return x(*fixed != 0 ? 1 : 2);
      return x(2) + x(0) * Minus(x(1), x(2));
    case Opcode::kConvert:  // Its operand fits the new type.
      return x(0);
    default:
      Unhandled(op.opcode());
  }
}

}  // namespace

std::vector<HostExpr> HostExpressions(InstructionSpan post_order, const HostScalars& host,
                                      const HostExpr& induction) {
  std::vector<HostExpr> expressions(post_order[0]->parent().id_bound());
  for (const Instruction* op : post_order) {
    if (!host.Contains(*op)) continue;
    const HostScalars::Range range = host.RangeOf(*op);
    expressions[op->id()] =
        range.low == range.high ? range.low : ExpressionOf(*op, expressions, induction);
  }
  return expressions;
}

}  // namespace meshloom
