#include "ir/evaluator/scalar_function.h"

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"

namespace meshloom::evaluator {
namespace {

bool IsScalarArithmetic(const Instruction& op) {
  const bool same_width_cast =
      op.is(Opcode::kBitcastConvert) && op.operand(0)->shape.element_count() == 1;
  return op.shape.is_array() && (Has(op, kElementwise) || same_width_cast);
}

Dims ElementOf(const Instruction& op, const Dims& tuple) {
  const auto elements = op.operand(0)->shape.elements();
  int64_t first = 0;
  for (int64_t i = 0; i < op.as<TupleIndexAttrs>().index; ++i) first += elements[i].leaf_count();
  return Pick(tuple, Sequence(first, first + op.shape.leaf_count()));
}

}  // namespace

absl::StatusOr<ScalarFunction> ScalarFunction::Compile(const Computation& computation,
                                                       Rounding rounding, Noise noise) {
  ScalarFunction function;
  function.rounding_ = rounding;
  function.noise_ = noise;
  std::vector<Dims> arguments;
  for (size_t i = 0; i < computation.parameters().size(); ++i) {
    arguments.push_back({function.NewRegister()});
  }
  MESHLOOM_ASSIGN(function.results_, function.Inline(computation, arguments));
  return function;
}

void ScalarFunction::Run() {
  for (const Step& step : steps_) {
    const auto [a, b, c] = step.operands;
    Word result = step.op.Apply(registers_[a], registers_[b], registers_[c]);
    if (step.noisy) result = noise_(result);
    const bool wide = rounding_ == Rounding::kAtTheEnd && IsFloat(step.type);
    registers_[step.result] = wide ? result : Narrow(step.type, result);
  }
}

absl::StatusOr<Dims> ScalarFunction::Inline(const Computation& computation,
                                            const std::vector<Dims>& arguments) {
  std::vector<Dims> values(computation.id_bound());
  for (const Instruction* op : computation.PostOrder()) {
    if (op->is(Opcode::kParameter)) {
      values[op->id()] = arguments[op->as<ParameterAttrs>().number];
      continue;
    }
    std::vector<Dims> operands;
    for (const Instruction* operand : op->operands()) operands.push_back(values[operand->id()]);
    MESHLOOM_ASSIGN(values[op->id()], Translate(*op, operands));
  }
  return values[computation.root()->id()];
}

absl::StatusOr<Dims> ScalarFunction::Translate(const Instruction& op,
                                               const std::vector<Dims>& operands) {
  if (op.shape.is_array() && op.shape.element_count() != 1) {
    return op.Error(NotSupported("arrays inside a scalar function are not supported"));
  }
  if (IsScalarArithmetic(op)) {
    Step step = {ScalarOp(op), op.type(), {}, NewRegister(), IsFloatArithmetic(op)};
    for (size_t i = 0; i < operands.size(); ++i) step.operands[i] = operands[i][0];
    steps_.push_back(step);
    return Dims{step.result};
  }
  switch (op.opcode()) {
    case Opcode::kConstant:
      if (!op.as<ConstantAttrs>().value) break;
      return Dims{NewRegister(WordAt(*op.as<ConstantAttrs>().value, 0))};
    case Opcode::kCall:
    case Opcode::kFusion:
      return Inline(*op.called[0], operands);
    case Opcode::kGetTupleElement:
      return ElementOf(op, operands[0]);
    case Opcode::kBroadcast:
    case Opcode::kCopy:
    case Opcode::kOptimizationBarrier:
    case Opcode::kToDevice:
    case Opcode::kToHost:
    case Opcode::kReshape:
    case Opcode::kShardingConstraint:
    case Opcode::kTuple: {
      Dims leaves;
      for (const Dims& operand : operands) leaves = Concat(leaves, operand);
      return leaves;
    }
    default:
      break;
  }
  return op.Error(
      NotSupported(Info(op.opcode()).name, " inside a scalar function is not supported"));
}

int64_t ScalarFunction::NewRegister(Word value) {
  registers_.push_back(value);
  return registers_.size() - 1;
}

}  // namespace meshloom::evaluator
