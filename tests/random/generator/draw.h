#pragma once

// The random choices that programs are made of.

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "ir/mesh/sharding.h"
#include "ir/ops/attributes.h"
#include "ir/values/random_literal.h"

namespace meshloom::random_programs {

class Draw : public Random {
 public:
  Draw(uint64_t seed, bool full_size);

  // Whether arrays and meshes are as large as a real job's, and so too large to run.
  bool full_size() const { return full_size_; }
  // Whether floats may have any value, or are all small whole numbers.
  bool real() const { return real_; }

  // Multiplies every limit on the number of elements. A few programs are large enough for many
  // tiles and threads.
  int64_t scale() const { return scale_; }

  bool Chance(double probability) { return Uniform() < probability; }
  template <typename T>
  T OneOf(const std::vector<T>& choices) {
    return choices[Integer(0, choices.size() - 1)];
  }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return OneOf(std::vector<T>(choices));
  }

  Dims Permutation(int64_t n);
  Dims Subset(int64_t n, double probability = 0.5);  // In increasing order.
  Dims Choose(int64_t n, int64_t count);             // In increasing order.

  // Mostly small and often odd; now and then empty, or long enough to need several tiles.
  int64_t Size();
  Dims Sizes(int64_t rank, int64_t max_elements = 1500);
  ElementType Type();
  ElementType IndexType();
  // Of mixed magnitudes, with zeros of both signs, subnormals, infinities and NaN among them.
  Literal Reals(const Shape& shape);
  int64_t DeviceCount();
  WindowDim Sliding(int64_t operand_size);

  // `devices` in a grid of up to three axes.
  MeshPtr Grid(Dims devices);
  // Splits `rank` dimensions along some of the axes that are not in `manual`.
  Sharding Layout(const MeshPtr& mesh, int64_t rank, DimSpan manual = {});

 private:
  bool full_size_;
  bool real_;
  int64_t scale_;
  // Whether 4-bit types are common, so that they stay packed through chains of ops.
  bool favours_nibbles_;
};

Axes WholeAxes(const Mesh& mesh, DimSpan axes);

}  // namespace meshloom::random_programs
