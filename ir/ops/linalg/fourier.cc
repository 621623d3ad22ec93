// fourier(x) is the discrete Fourier transform along one dimension; the last holds the two parts.
// Each radix of its length is a matmul by a small constant, so the work is O(n log n). A length
// with a large prime factor becomes a convolution, by Bluestein's method.
//
// Inside, the lines are a real array [2, n, columns] of both parts, so that the loops over columns
// are long and contiguous.

#include "ir/ops/linalg/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <ranges>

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
constexpr int64_t kMostInMatrices = 1 << 18;  // Elements, for one stage.

// exp(-2 pi i numerator(j) / n) for each j in an array of `dims`. Quarter turns are exact.
Literal RootsOfUnity(ElementType part_type, const Dims& dims, int64_t n,
                     absl::FunctionRef<int64_t(int64_t)> numerator) {
  Literal pairs(Shape(part_type, Concat(dims, {2})));
  for (int64_t j = 0, count = Product(dims); j < count; ++j) {
    const int64_t quarters = 4 * ((numerator(j) % n + n) % n), whole = (quarters + n / 2) / n;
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

// The digits of the frequencies that the transform has made so far, most significant last.
struct Digits {
  Dims radices;

  int64_t count() const { return Product(radices); }
  // Of the transform at `position`, among those that remain to be done.
  int64_t Frequency(int64_t position) const {
    int64_t frequency = 0;
    for (const int64_t radix : std::views::reverse(radices)) {
      frequency = frequency * radix + position % radix;
      position /= radix;
    }
    return frequency;
  }
};

// For each transform that remains, the real matrix that takes its next `radix` inputs, part by
// part, to as many outputs, each with its parts together. Its twiddles are folded in.
Literal StageMatrices(ElementType type, const Digits& done, int64_t radix, bool inverse) {
  const int64_t count = done.count();
  const Literal roots = AsPairs(RootsOfUnity(type, {count * radix}, count * radix,
                                             [&](int64_t j) { return inverse ? -j : j; }));
  Literal matrices(Shape(type, {count, 2 * radix, 2 * radix}));
  int64_t next = 0;
  for (int64_t position = 0; position < count; ++position) {
    const int64_t frequency = done.Frequency(position);
    for (int64_t row = 0; row < 2 * radix; ++row) {
      for (int64_t column = 0; column < 2 * radix; ++column) {
        const int64_t root = column % radix * (frequency + count * (row / 2)) % (count * radix);
        const int64_t from = column / radix, to = row % 2;
        matrices.SetDouble(next++, (from > to ? -1 : 1) * roots.GetDouble(2 * root + (from ^ to)));
      }
    }
  }
  return matrices;
}

// One if all of its prime factors are large.
int64_t NextRadix(int64_t n) {
  const int64_t radix = LargestDivisor(n, n <= 2 * kRadix ? n : kRadix);
  return radix > 1 ? radix : LargestDivisor(n, kLargestRadix);
}

Expr Transform(Expr z, bool inverse);

// j k = (j^2 + k^2 - (k - j)^2) / 2, so the transform is a convolution between two chirps.
Expr ChirpTransform(Expr z, bool inverse) {
  const int64_t n = z.dim(1), size = std::bit_ceil<uint64_t>(2 * n - 1);
  const Literal chirp =
      RootsOfUnity(z.type(), {n}, 2 * n, [&](int64_t j) { return inverse ? -j * j : j * j; });
  const Expr side = Reshape(Join({Part(z, chirp, 0), -Part(z, chirp, 1)}, 0), {2, n, 1}) / size;
  const Expr both_sides =
      Join({PadTo(side, 1, size - n + 1), Reverse(SliceFrom(side, 1, 1), {1})}, 1);
  const Expr filter = Transform(both_sides, /*inverse=*/false);
  const Expr signal = Transform(PadTo(TimesConstant(z, chirp), 1, size), /*inverse=*/false);
  const Expr product = Times(signal, Slice(filter, 0, 0, 1), Slice(filter, 0, 1, 2));
  return TimesConstant(Slice(Transform(product, /*inverse=*/true), 1, 0, n), chirp);
}

// Stages follow each other with nothing in between, while their matrices stay few and each has many
// columns. Then one pass applies the twiddles that are due, and makes the digits part of the
// columns.
Expr Transform(Expr z, bool inverse) {
  const int64_t n = z.dim(1), columns = z.dim(2);
  if (n == 1) return z;
  if (NextRadix(n) == 1) return ChirpTransform(z, inverse);
  // A matmul that gathered its own operand would be slower than a pass that stores it.
  z = z.With(z.builder().Unary(Opcode::kOptimizationBarrier, z.get()));
  Digits done;
  int64_t rest = n;
  for (int64_t radix = NextRadix(rest); radix > 1; radix = NextRadix(rest)) {
    const int64_t width = rest / radix * columns;
    if (rest < n && (width < 2 * radix || 4 * radix * radix * done.count() > kMostInMatrices))
      break;
    const Expr matrices =
        z.With(z.builder().Constant(StageMatrices(z.type(), done, radix, inverse)));
    z = MatMul(matrices, Reshape(z, {done.count(), 2 * radix, width}));
    done.radices.push_back(radix);
    rest /= radix;
  }
  const int64_t digits = done.radices.size();
  Dims order = Sequence(0, digits);
  std::ranges::reverse(order);
  z = Reshape(z, Concat(done.radices, {2, rest, columns}));
  z = z.With(z.builder().Transpose(z.get(), Concat({digits, digits + 1}, order, {digits + 2})));
  if (rest == 1) return Reshape(z, {2, n, columns});
  const Literal twiddles = Twiddles(z.type(), rest, n / rest, inverse);
  z = TimesConstant(
      z, twiddles.WithShape(twiddles.shape().WithDims(Concat({rest}, Pick(done.radices, order)))));
  return Reshape(Transform(Reshape(z, {2, rest, n / rest * columns}), inverse), {2, n, columns});
}

Expr IsImaginary(Expr z) {
  return z.With(z.builder().Iota(Shape(ElementType::kS32, {2, 1, 1}), 0)) == 1;
}

// Between the spectrum of 2 h real samples and twice that of the h complex numbers that they spell,
// whose first line is repeated at the end. The even and odd samples differ in their symmetry.
Expr Untangle(Expr z, bool inverse) {
  const int64_t h = z.dim(1) - 1;
  const Expr mirror = Where(IsImaginary(z), -Reverse(z, {1}), Reverse(z, {1}));
  const Literal turns = RootsOfUnity(z.type(), {h + 1}, 4 * h,
                                     [&](int64_t k) { return (inverse ? -1 : 1) * (2 * k + h); });
  return z + mirror + TimesConstant(z - mirror, turns);
}

Expr RealTransform(Expr z, bool inverse) {
  if (!inverse) {
    z = Transform(z, inverse);
    return Untangle(Join({z, Slice(z, 1, 0, 1)}, 1), inverse) * 0.5;
  }
  // The first and last frequencies of a real signal have no imaginary part.
  const int64_t h = z.dim(1) - 1;
  z = Where(IsImaginary(z) & ((RowNumbers(z) == 0) | (RowNumbers(z) == h)), 0, z);
  return Transform(Slice(Untangle(z, inverse), 1, 0, h), inverse);
}

Instruction* ExpandFourier(const Instruction& op, Builder& b) {
  const auto [dim, inverse, real] = op.as<FourierAttrs>();
  if (op.shape.element_count() == 0) return b.Fill(op.shape, 0);
  const int64_t parts = op.shape.rank() - 1;
  const Dims order = Concat({parts, dim}, Complement(parts, {dim}));
  const Expr lines =
      Reshape(Expr(b, b.Transpose(op.operand(0), order)),
              {2, op.operand(0)->shape.dim(dim), op.shape.element_count() / op.shape.dim(dim) / 2});
  const Expr z = real ? RealTransform(lines, inverse) : Transform(lines, inverse);
  return b.Transpose(Reshape(z, Pick(op.dims(), order)).get(), InversePermutation(order));
}

absl::StatusOr<Shape> FourierShape(const ShapeQuery& query) {
  const Shape& shape = query.operands[0]->shape;
  const auto [dim, inverse, real] = query.attrs.as<FourierAttrs>();
  if (shape.rank() < 2 || shape.dims().back() != 2)
    return BadInput(shape.ToString(), " is not an array of pairs");
  MESHLOOM_TRY(shape_rules::CheckOneDim({dim}, shape.rank() - 1));
  if (shape.dim(dim) > kMaxFftLength)
    return BadInput("its length is past the limit of ", kMaxFftLength);
  if (!real) return shape;
  if (shape.dim(dim) < (inverse ? 2 : 1)) return BadInput("its signal is empty");
  return shape.WithDim(dim, shape.dim(dim) + (inverse ? -1 : 1));
}

ShardingRule FourierFactors(const Instruction& op) {
  return ParallelExcept(op, {op.as<FourierAttrs>().dimension, op.shape.rank() - 1});
}

}  // namespace

Literal Twiddles(ElementType part_type, int64_t rows, int64_t columns, bool inverse) {
  return RootsOfUnity(part_type, {rows, columns}, rows * columns, [&](int64_t j) {
    return (inverse ? -1 : 1) * (j / columns) * (j % columns);
  });
}

int64_t LargestDivisor(int64_t n, int64_t limit) {
  while (n % limit != 0) --limit;
  return limit;
}

}  // namespace math

OpInfo FourierOp() {
  return Op(Opcode::kFourier, "fourier", 1, math::FourierShape)
      .On(TypeSet([](ElementType type) { return IsFloat(type) && !IsNarrowFloat(type); }))
      .With<FourierAttrs>()
      .Splits(math::FourierFactors)
      .Decomposes({"expand-fourier", math::ExpandFourier, ModuleStage::kPartitioned});
}

}  // namespace meshloom
