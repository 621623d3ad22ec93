#include "ir/values/random_literal.h"

#include <cmath>
#include <numbers>

#include "ir/values/pairs.h"

namespace meshloom {
namespace {

uint64_t Mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

Literal Generate(const Shape& shape, auto&& next) {
  Literal result(PairedShape(shape));
  for (int64_t i = 0, n = result.shape().element_count(); i < n; ++i) result.SetDouble(i, next());
  return result.WithShape(shape);
}

}  // namespace

Random::Random(uint64_t seed, uint64_t stream) : state_(Mix(Mix(seed + 1) + stream)) {}

uint64_t Random::Bits() { return Mix(state_ += 0x9E3779B97F4A7C15); }

double Random::Uniform() { return static_cast<double>(Bits() >> 11) * 0x1p-53; }

double Random::Normal() {
  const double radius = std::sqrt(-2 * std::log(1 - Uniform()));
  return radius * std::cos(2 * std::numbers::pi * Uniform());
}

int64_t Random::Integer(int64_t low, int64_t high) {
  const uint64_t count = static_cast<uint64_t>(high) - low + 1;  // Zero for the whole range.
  return low + (count == 0 ? Bits() : Bits() % count);
}

Literal ConstantLiteral(const Shape& shape, double value) {
  const Literal reals = Generate(shape.WithType(PartType(shape.type())), [&] { return value; });
  return IsComplex(shape.type()) ? ToComplex(reals) : reals;
}

Literal UniformLiteral(const Shape& shape, double low, double high, Random& random) {
  return Generate(shape, [&] { return low + (high - low) * random.Uniform(); });
}

Literal NormalLiteral(const Shape& shape, double mean, double deviation, Random& random) {
  return Generate(shape, [&] { return mean + deviation * random.Normal(); });
}

Literal IntegerLiteral(const Shape& shape, int64_t low, int64_t high, Random& random) {
  Literal result(PairedShape(shape));
  for (int64_t i = 0, n = result.shape().element_count(); i < n; ++i) {
    result.SetInteger(i, random.Integer(low, high));
  }
  return result.WithShape(shape);
}

Literal RandomLiteral(const Shape& shape, Random& random) {
  if (!FormatOf(shape.type()).has_zero()) return UniformLiteral(shape, 0.125, 1, random);
  if (IsInexact(shape.type())) return UniformLiteral(shape, -1, 1, random);
  return IntegerLiteral(shape, 0, shape.type() == ElementType::kPred ? 1 : 7, random);
}

}  // namespace meshloom
