// fourier(re, im) is the discrete Fourier transform along one dimension. Each radix of its length
// is a matmul by a small constant, so the work is O(n log n). A length with a large prime factor
// becomes a convolution, by Bluestein's method.
//
// Inside, the lines are a real array [2, n, columns] of both parts, so that the loops over columns
// are long and contiguous.

#include "ir/ops/linalg/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include <absl/functional/function_ref.h>

#include "ir/limits.h"
#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/factors.h"
#include "ir/ops/linalg/matrices.h"
#include "ir/values/pairs.h"

namespace meshloom {
namespace math {
namespace {

constexpr int64_t kRadix = 16;
constexpr int64_t kLargestRadix = 64;

// exp(-2 pi i numerator(j) / n) for each j in an array of `dims`. Quarter turns are exact.
Literal RootsOfUnity(ElementType part_type, const Dims& dims, int64_t n,
                     absl::FunctionRef<int64_t(int64_t)> numerator) {
  Literal pairs(Shape(part_type, Concat(dims, {2})));
  for (int64_t j = 0, count = Product(dims); j < count; ++j) {
    const int64_t quarters = 4 * (numerator(j) % n), whole = (quarters + n / 2) / n;
    const double angle = std::numbers::pi / 2 * static_cast<double>(quarters - whole * n) / n;
    const double turned[] = {std::cos(angle), -std::sin(angle), -std::cos(angle), std::sin(angle)};
    pairs.SetDouble(2 * j, turned[whole % 4]);
    pairs.SetDouble(2 * j + 1, turned[(whole + 1) % 4]);
  }
  return pairs.WithShape(UnpairedShape(pairs.shape()));
}

Expr Part(Expr like, const Literal& numbers, int part) {
  const Dims& dims = numbers.shape().dims();
  return Reshape(like.With(like.builder().Constant(PartOf(numbers, part))), Concat({1}, dims));
}

// The product of `z` and re + i im. The first dimension of `z` holds its parts.
Expr Times(Expr z, Expr re, Expr im) { return z * re + Reverse(z, {0}) * Join({-im, im}, 0); }

Expr TimesConstant(Expr z, const Literal& numbers) {
  const Literal column =
      numbers.WithShape(numbers.shape().WithDims(Concat(numbers.shape().dims(), {1})));
  return Times(z, Part(z, column, 0), Part(z, column, 1));
}

// By the definition: one real matrix of twice the size.
Expr DirectTransform(Expr z) {
  const int64_t n = z.dim(1);
  const Literal roots =
      AsPairs(RootsOfUnity(z.type(), {n, n}, n, [&](int64_t j) { return j / n * (j % n); }));
  Literal matrix(Shape(z.type(), {2 * n, 2 * n}));
  for (int64_t row = 0; row < 2 * n; ++row) {
    for (int64_t column = 0; column < 2 * n; ++column) {
      const bool crosses = row / n != column / n;
      const double value = roots.GetDouble(2 * (row % n * n + column % n) + (crosses ? 1 : 0));
      matrix.SetDouble(row * 2 * n + column, crosses && row < n ? -value : value);
    }
  }
  return Reshape(MatMul(z.With(z.builder().Constant(matrix)), Reshape(z, {2 * n, z.dim(2)})),
                 z.dims());
}

Expr Transform(Expr z);

// j k = (j^2 + k^2 - (k - j)^2) / 2, so the transform is a convolution between two chirps.
Expr ChirpTransform(Expr z) {
  const int64_t n = z.dim(1), size = std::bit_ceil<uint64_t>(2 * n - 1);
  const Literal chirp = RootsOfUnity(z.type(), {n}, 2 * n, [](int64_t j) { return j * j; });
  const Expr side = Reshape(Join({Part(z, chirp, 0), -Part(z, chirp, 1)}, 0), {2, n, 1}) / size;
  const Expr filter =
      Transform(Join({PadTo(side, 1, size - n + 1), Reverse(SliceFrom(side, 1, 1), {1})}, 1));
  const Expr spectrum = Times(Transform(PadTo(TimesConstant(z, chirp), 1, size)),
                              Slice(filter, 0, 0, 1), Slice(filter, 0, 1, 2));
  // With its parts swapped before and after, a transform is its own inverse.
  return TimesConstant(Reverse(Slice(Transform(Reverse(spectrum, {0})), 1, 0, n), {0}), chirp);
}

Expr Transform(Expr z) {
  const int64_t n = z.dim(1), columns = z.dim(2);
  int64_t radix = LargestDivisor(n, n <= 2 * kRadix ? n : kRadix);
  if (radix == 1) radix = LargestDivisor(n, kLargestRadix);
  if (radix == n) return DirectTransform(z);
  if (radix == 1) return ChirpTransform(z);
  const int64_t rest = n / radix;
  const Expr first =
      Reshape(DirectTransform(Reshape(z, {2, radix, rest * columns})), {2, radix, rest, columns});
  const Expr swapped = z.With(z.builder().Transpose(first.get(), {0, 2, 1, 3}));
  const Expr turned = TimesConstant(swapped, Twiddles(z.type(), rest, radix));
  return Reshape(Transform(Reshape(turned, {2, rest, radix * columns})), z.dims());
}

Instruction* ExpandFourier(const Instruction& op, Builder& b) {
  const Dims& dims = op.operand(0)->dims();
  const int64_t dim = op.as<DimensionsAttrs>().dimensions[0];
  if (dims[dim] == 1 || Product(dims) == 0) return b.Tuple(op.operands());
  const Dims order = Concat({dim}, Complement(dims.size(), {dim}));
  Exprs parts;
  for (Instruction* part : op.operands()) {
    parts.push_back(
        Reshape({b, b.Transpose(part, order)}, {1, dims[dim], Product(dims) / dims[dim]}));
  }
  const Expr z = Transform(Join(parts, 0));
  Instructions results;
  for (const int part : {0, 1}) {
    const Expr lines = Reshape(Slice(z, 0, part, part + 1), Pick(dims, order));
    results.push_back(b.Transpose(lines.get(), InversePermutation(order)));
  }
  return b.Tuple(results);
}

absl::StatusOr<Shape> FourierShape(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const Shape part, shape_rules::Elementwise(query));
  const Dims& dims = query.attrs.as<DimensionsAttrs>().dimensions;
  MESHLOOM_TRY(shape_rules::CheckOneDim(dims, part.rank()));
  if (part.dim(dims[0]) > kMaxFftLength)
    return BadInput("its length is past the limit of ", kMaxFftLength);
  return Shape::Tuple({part, part});
}

ShardingRule FourierFactors(const Instruction& op) {
  return ParallelExcept(op, op.as<DimensionsAttrs>().dimensions);
}

}  // namespace

Literal Twiddles(ElementType part_type, int64_t rows, int64_t columns) {
  return RootsOfUnity(part_type, {rows, columns}, rows * columns,
                      [&](int64_t j) { return j / columns * (j % columns); });
}

int64_t LargestDivisor(int64_t n, int64_t limit) {
  while (n % limit != 0) --limit;
  return limit;
}

}  // namespace math

OpInfo FourierOp() {
  return Op(Opcode::kFourier, "fourier", 2, math::FourierShape)
      .On(TypeSet([](ElementType type) { return IsFloat(type) && !IsNarrowFloat(type); }))
      .With<DimensionsAttrs>()
      .Splits(math::FourierFactors)
      .Decomposes({"expand-fourier", math::ExpandFourier, ModuleStage::kPartitioned});
}

}  // namespace meshloom
