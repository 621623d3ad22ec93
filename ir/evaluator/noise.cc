// Each amplitude is about three times what correct implementations differ by. In f32 and f64, where
// there is room, it also covers math functions that are a few units in the last place off.

#include "ir/evaluator/noise.h"

#include <algorithm>
#include <cmath>

#include "ir/analysis/elements.h"
#include "ir/analysis/projection.h"
#include "ir/analysis/queries.h"
#include "ir/ops/composite/attention.h"
#include "ir/ops/op_table.h"
#include "ir/values/narrow_float.h"
#include "ir/values/random_literal.h"

namespace meshloom::evaluator {
namespace {

double Epsilon(ElementType type) { return std::ldexp(1, -FormatOf(type).mantissa_bits); }

bool IsNoisy(const std::optional<Jitter>& jitter) { return jitter && jitter->seed != 0; }

double LargestIn(const Literal& array) {
  double largest = 0;
  for (int64_t i = 0, n = array.shape().element_count(); i < n; ++i) {
    largest = std::max(largest, std::abs(array.GetDouble(i)));
  }
  return largest;
}

// Of the arithmetic inside a kernel.
double WideAmplitude(ElementType type) { return 8 * Epsilon(ComputeType(type)); }

bool IsMathFunction(const Instruction& op) {
  return Has(op, kExpensive) && !op.is(Opcode::kDivide) && !op.is(Opcode::kRemainder) &&
         !op.is(Opcode::kSqrt);
}

// The coarsest of the float types that `op` gives.
std::optional<ElementType> CoarsestResult(const Instruction& op) {
  std::optional<ElementType> coarsest;
  for (const Shape& result : op.shape.Arrays()) {
    const ElementType type = result.type();
    if (IsFloat(type) && (!coarsest || Epsilon(type) > Epsilon(*coarsest))) coarsest = type;
  }
  return coarsest;
}

// How many times a combiner runs for one element of the result, roughly.
double StepsPerResult(const Instruction& op) {
  const Shape& input = op.operand(0)->shape;
  if (op.is(Opcode::kCumulative)) return input.dim(op.as<CumulativeAttrs>().dimension);
  if (op.is(Opcode::kReduce))
    return Product(Pick(input.dims(), op.as<DimensionsAttrs>().dimensions));
  if (op.is(Opcode::kScatter)) {
    return 1.0 * op.operands().back()->shape.element_count() /
           std::max<int64_t>(input.element_count(), 1);
  }
  return 1;
}

// Each device may round its part of a sum to the result's type.
double PartsOfASum(const Instruction& op) { return op.parent().parent().device_count(); }

// `start`, and the ops that elementwise ops and data movement lead to, by users or by operands.
std::vector<const Instruction*> Nearby(const Instruction& start,
                                       const Instructions& (Instruction::*next)() const) {
  constexpr size_t kMostFollowed = 256;
  std::vector<const Instruction*> found = {&start};
  for (size_t i = 0; i < found.size() && i < kMostFollowed; ++i) {
    if (i > 0 && !ActsOnElements(*found[i])) continue;
    for (const Instruction* op : (found[i]->*next)()) {
      if (std::ranges::count(found, op) == 0) found.push_back(op);
    }
  }
  return found;
}

// The coarsest type in which dots read the weights of a softmax that may be fused. Nothing unless
// `op` is an exponential that both a long reduction and a dot read.
std::optional<ElementType> TypeOfWeights(const Instruction& op) {
  if (!op.is(Opcode::kExp) && !op.is(Opcode::kExp2)) return std::nullopt;
  std::optional<ElementType> coarsest;
  bool summed = false;
  for (const Instruction* reader : Nearby(op, &Instruction::users)) {
    summed |= reader->is(Opcode::kReduce) && Projection::OfReduce(*reader).dropped() >= kFewestKeys;
    if (!reader->is(Opcode::kDot)) continue;
    const ElementType type = reader->operand(0)->type();
    if (IsAttentionType(type) && (!coarsest || Epsilon(type) > Epsilon(*coarsest))) coarsest = type;
  }
  return summed ? coarsest : std::nullopt;
}

// The same for a sum of such weights, or of what is made from them.
std::optional<ElementType> TypeOfWeightsIn(const Instruction& sum) {
  for (const Instruction* source : Nearby(sum, &Instruction::operands)) {
    if (const std::optional<ElementType> type = TypeOfWeights(*source)) return type;
  }
  return std::nullopt;
}

}  // namespace

Noise Noise::OfElementwise(const Instruction& op, const std::optional<Jitter>& jitter) {
  const ElementType type = op.type();
  if (!IsNoisy(jitter) || !IsFloat(type)) return {};
  const bool rounds_freely = jitter->any_compiler && !IsFloat8(type);
  if (!rounds_freely && !IsMathFunction(op)) return {};
  Noise noise(*jitter, std::max(WideAmplitude(type), rounds_freely ? Epsilon(type) : 0));
  // Fused attention rounds weights before it divides them, and drops the tiniest.
  if (const std::optional<ElementType> weights = TypeOfWeights(op)) {
    noise.amplitude_ = std::max(noise.amplitude_, Epsilon(*weights));
    noise.least_error_ = *weights == ElementType::kF16 ? 0x1p-22 : 0x1p-116;
  }
  // A division may become a product with a rounded reciprocal.
  if (IsMathFunction(op) || op.is(Opcode::kDivide)) return noise;
  // Every double is exact in f64, so there a short one is taken to be.
  noise.exact_in_ = type == ElementType::kF64 ? ElementType::kF32 : type;
  return noise;
}

Noise Noise::OfPartials(const Instruction& op, ArraySpan terms,
                        const std::optional<Jitter>& jitter) {
  const std::optional<ElementType> type = CoarsestResult(op);
  if (!IsNoisy(jitter) || !type) return {};
  Noise noise(*jitter, WideAmplitude(*type));
  noise.exact_below_ = 1 / Epsilon(ComputeType(*type));
  // Fused attention's gradient finds this sum from another dot, which rounds in its own way.
  if (op.is(Opcode::kReduce) && TypeOfWeightsIn(op)) noise.amplitude_ *= 4;
  // In another order, the partial sums of whole numbers may be past what is exact.
  for (const Literal& array : terms) {
    if (IsFloat(array.shape().type()) && LargestIn(array) * StepsPerResult(op) > noise.exact_below_)
      noise.exact_below_ = 0;
  }
  // Of the narrow sums that we split ourselves, only those in bf16 travel in their own type.
  const bool travels = Has(op, kCollective) || (*type == ElementType::kBF16 && PartsOfASum(op) > 1);
  if (IsNarrowFloat(*type) && (jitter->any_compiler || travels)) {
    // Those few roundings are spread over all the steps.
    const double share = std::min(1.0, 2 * PartsOfASum(op) / StepsPerResult(op));
    noise.amplitude_ += Epsilon(*type) * std::sqrt(share);
    noise.exact_below_ = std::min(noise.exact_below_, 1 / Epsilon(*type));
  }
  return noise;
}

Noise Noise::OfProducts(const Instruction& op, const Literal& lhs, const Literal& rhs,
                        int64_t terms, const std::optional<Jitter>& jitter) {
  if (!IsNoisy(jitter) || !IsFloat(op.type())) return {};
  const DotPrecision& precision = *PrecisionOf(op);
  // Partial sums are larger than their terms, and so are their roundings.
  Noise noise(*jitter, WideAmplitude(op.type()) * std::sqrt(1 + terms / 4.0));
  const double exact = 1 / Epsilon(ComputeType(op.type()));
  noise.exact_below_ = LargestIn(lhs) * LargestIn(rhs) * terms <= exact ? exact : 0;
  if (op.operand(0)->type() == ElementType::kF32 && precision.AllowsTf32(jitter->allow_tf32)) {
    noise.amplitude_ += std::ldexp(2, -kTf32MantissaBits);
    noise.exact_below_ = std::min(noise.exact_below_, std::ldexp(1, kTf32MantissaBits));
  }
  // Even on one device, an epilogue may see the sum before it is rounded.
  const ElementType sum =
      IsNarrowFloat(op.type()) ? op.type() : precision.info().sum.value_or(op.type());
  if (IsNarrowFloat(sum)) {
    noise.amplitude_ += Epsilon(sum) * std::sqrt(std::max(1.0, PartsOfASum(op) / 2));
    noise.exact_below_ = 0;
    return noise;
  }
  if (const std::optional<ElementType> weights = TypeOfWeightsIn(op);
      weights && IsNarrowFloat(*weights)) {
    noise.amplitude_ += Epsilon(*weights);
    noise.exact_below_ = 0;
  }
  return noise;
}

Word Noise::Perturbed(Word value) const {
  const double x = AsDouble(value);
  if (!std::isfinite(x) || (std::abs(x) < exact_below_ && x == std::trunc(x)) ||
      (exact_in_ && Narrow(*exact_in_, value) == value)) {
    return value;
  }
  const double draw = 2 * Random(value, seed_).Uniform() - 1;
  return AsWord(amplitude_ * std::abs(x) >= least_error_ || x == 0
                    ? x * (1 + amplitude_ * draw)
                    : std::abs(x + least_error_ * draw));
}

}  // namespace meshloom::evaluator
