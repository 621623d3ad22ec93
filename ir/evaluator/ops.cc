#include "ir/evaluator/ops.h"

#include <array>
#include <utility>
#include <vector>

#include "ir/ops/op_table.h"

namespace meshloom::evaluator {
namespace {

using enum Opcode;

// An operand with one element, such as a bound of clamp, stands for all of them.
Literal Elementwise(const Instruction& op, ArraySpan operands, const Noise& noise) {
  const ScalarOp scalar(op);
  // A convert gives a value that is rounded already.
  const bool noise_first = op.is(kConvert) && IsFloat(op.operand(0)->type());
  std::array<int64_t, 3> steps = {};
  for (size_t k = 0; k < operands.size(); ++k) steps[k] = operands[k].shape().rank() > 0 ? 1 : 0;

  Literal result(op.shape);
  std::array<Word, 3> in = {};
  for (int64_t i = 0, n = op.shape.element_count(); i < n; ++i) {
    for (size_t k = 0; k < operands.size(); ++k) in[k] = WordAt(operands[k], i * steps[k]);
    SetWord(
        result, i,
        noise_first ? scalar.Apply(noise(in[0]), 0, 0) : noise(scalar.Apply(in[0], in[1], in[2])));
  }
  return result;
}

absl::StatusOr<Literal> Constant(const Instruction& op) {
  const std::optional<Literal>& value = op.as<ConstantAttrs>().value;
  if (value) return *value;
  return BadInput("this constant was written as {...}, so its value is lost; XLA's dumps drop ",
                  "large constants, and jax.jit(f).lower(...).as_text(\"hlo\") keeps them");
}

// clang-format off
absl::StatusOr<Literal> OneResult(const Instruction& op, ArraySpan in,
                                  const std::optional<Jitter>& jitter) {
  switch (op.opcode()) {
    case kBitcastConvert: return BitcastConvert(op, in[0]);
    case kBroadcast: return Broadcasted(in[0], op.dims(), op.as<DimensionsAttrs>().dimensions);
    case kConcatenate: return Concatenated(in, op.as<DimensionsAttrs>().dimensions[0]);
    case kConstant: return Constant(op);
    case kDot: return Dot(op, in[0], in[1], jitter);
    case kDynamicSlice: return DynamicSlice(op, in);
    case kDynamicUpdateSlice: return DynamicUpdateSlice(in);
    case kGather: return Gather(op, in[0], in[1]);
    case kIota: return Iota(op);
    case kPad: return Pad(in[0], in[1], op.as<PadAttrs>().padding);
    case kReshape: return in[0].WithShape(op.shape);
    case kReverse: return Reverse(op, in[0]);
    case kSlice: return Slice(op, in[0]);
    case kTranspose: return Transposed(in[0], op.as<DimensionsAttrs>().dimensions);
    case kUninitialized: return Poisoned(op.shape);
    case kWindows: return Windows(op, in[0], in[1]);
    default: break;
  }
  if (Has(op, kElementwise)) return Elementwise(op, in, Noise::OfElementwise(op, jitter));
  return InternalError(Info(op.opcode()).name, " does not map arrays to arrays on one device");
}
// clang-format on

}  // namespace

absl::StatusOr<Arrays> EvaluateOp(const Instruction& op, Arrays operands,
                                  const std::optional<Jitter>& jitter) {
  std::vector<ScalarFunction> called;
  for (size_t i = 0; i < op.called.size(); ++i) {
    MESHLOOM_ASSIGN(ScalarFunction function,
                    ScalarFunction::Compile(
                        *op.called[i], RoundingIn(op, i),
                        Noise::OfPartials(op, op.is(kScatter) ? ArraySpan() : operands, jitter)));
    called.push_back(std::move(function));
  }
  // clang-format off
  switch (op.opcode()) {
    case kCumulative: return Cumulative(op.as<CumulativeAttrs>(), operands, called[0]);
    case kReduce: return Reduce(op, operands, called[0]);
    case kScatter: return Scatter(op, operands, called[0]);
    case kSort: return Sort(op, operands, called[0]);
    default: break;
  }
  // clang-format on
  MESHLOOM_ASSIGN(Literal result, OneResult(op, operands, jitter));
  return Arrays{std::move(result)};
}

}  // namespace meshloom::evaluator
