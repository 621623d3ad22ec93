#pragma once

// Seeded random arrays. The generator is our own, because the standard library's distributions
// differ between implementations.

#include <cstdint>

#include "ir/values/literal.h"

namespace meshloom {

// SplitMix64. Different streams of one seed are independent.
class Random {
 public:
  explicit Random(uint64_t seed, uint64_t stream = 0);

  uint64_t Bits();
  double Uniform();                            // In [0, 1).
  double Normal();                             // Mean 0, deviation 1.
  int64_t Integer(int64_t low, int64_t high);  // In [low, high], both included.

 private:
  uint64_t state_;
};

// Values are converted to the shape's type as the `convert` op does. Each part of a complex
// number gets a draw of its own.
Literal ConstantLiteral(const Shape& shape, double value);
Literal UniformLiteral(const Shape& shape, double low, double high, Random& random);
Literal NormalLiteral(const Shape& shape, double mean, double deviation, Random& random);
Literal IntegerLiteral(const Shape& shape, int64_t low, int64_t high, Random& random);

// For an argument that nothing is known about: floats in [-1, 1] (positive, if their type has no
// sign), integers from 0 to 7, and either truth value.
Literal RandomLiteral(const Shape& shape, Random& random);

}  // namespace meshloom
