// HLO's fft becomes a `fourier` for each of its dimensions. Each needs only its own dimension
// whole, so between them the partitioner moves a split to another one, by an all-to-all.

#include <cmath>
#include <utility>

#include "ir/limits.h"
#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/linalg/fourier.h"

namespace meshloom {
namespace math {
namespace {

absl::StatusOr<Shape> FftShape(const ShapeQuery& query) {
  const auto& [kind, lengths] = query.attrs.as<FftAttrs>();
  const Shape& operand = query.operands[0]->shape;
  if (lengths.empty() || lengths.size() > operand.rank()) {
    return BadInput(operand.ToString(), " cannot have a transform in ", lengths.size(),
                    " dimensions");
  }
  for (const int64_t length : lengths) {
    if (length < 0 || length > kMaxFftLength)
      return BadInput("a length must be from 0 to the limit of ", kMaxFftLength);
  }
  const Shape whole(
      ComplexOf(operand.type()),
      Concat(DimSpan(operand.dims()).first(operand.rank() - lengths.size()), lengths));
  const Shape real = whole.WithType(PartType(whole.type()));
  const Shape half =
      whole.WithDim(whole.rank() - 1, lengths.back() == 0 ? 0 : lengths.back() / 2 + 1);
  const bool from_real = kind == FftType::kFromReal, to_real = kind == FftType::kToReal;
  MESHLOOM_TRY(shape_rules::ExpectShape("the operand", operand,
                                        from_real ? real
                                        : to_real ? half
                                                  : whole));
  return from_real ? half : to_real ? real : whole;
}

Expr Fourier(Expr pairs, const FourierAttrs& attrs) {
  return pairs.With(pairs.builder().Add(Opcode::kFourier, {pairs.get()}, attrs));
}

Expr Along(Expr z, int64_t dim, bool inverse) {
  return FromPairs(Fourier(ToPairs(z), {z.Axis(dim), inverse}));
}

// With fewer lines than devices a split has nowhere to move to, so each line becomes a matrix of
// this many rows.
int64_t RowsOfLine(Expr z, int64_t dim, int64_t n) {
  const int64_t devices = z.builder().computation().parent().device_count();
  const int64_t rows = LargestDivisor(n, std::lround(std::sqrt(n)));
  return z.shape().element_count() / z.dim(dim) >= devices || rows < devices ? 1 : rows;
}

Expr AlongSplit(Expr z, int64_t dim, bool inverse) {
  Builder& b = z.builder();
  const int64_t n = z.dim(dim), rows = RowsOfLine(z, dim, n);
  if (rows == 1) return Along(z, dim, inverse);
  const DimSpan before = DimSpan(z.dims()).first(z.Axis(dim)),
                after = DimSpan(z.dims()).subspan(z.Axis(dim) + 1);
  const Expr twiddles =
      Reshape(z.With(b.Constant(Twiddles(PartType(z.type()), rows, n / rows, inverse))),
              Concat({rows, n / rows}, Dims(after.size(), 1)));
  Expr matrix = Along(Reshape(z, Concat(before, {rows, n / rows}, after)), dim - 1, inverse);
  matrix = Along(matrix * twiddles, dim, inverse);
  Dims order = Sequence(0, matrix.rank());
  std::swap(order[before.size()], order[before.size() + 1]);
  return Reshape(z.With(b.Transpose(matrix.get(), order)), z.dims());
}

// Then a real transform takes half the work.
bool PairsUp(Expr z, int64_t n) { return n % 2 == 0 && RowsOfLine(z, -1, n) == 1; }

Expr FromReal(Expr x) {
  const int64_t n = x.dim(-1);
  if (PairsUp(x, n))
    return FromPairs(
        Fourier(ReshapeLast(x, 1, {n / 2, 2}), {x.Axis(-1), /*inverse=*/false, /*real=*/true}));
  const Expr z = AlongSplit(x.As(ComplexOf(x.type())), -1, /*inverse=*/false);
  return FromPairs(Slice(ToPairs(z), -2, 0, n / 2 + 1));
}

Expr ToReal(Expr z, int64_t n) {
  if (PairsUp(z, n))
    return ReshapeLast(Fourier(ToPairs(z), {z.Axis(-1), /*inverse=*/true, /*real=*/true}), 2, {n});
  if (z.dim(-1) < n) z = Join({z, Conj(Reverse(Slice(z, -1, 1, n - z.dim(-1) + 1), {-1}))}, -1);
  return Real(AlongSplit(z, -1, /*inverse=*/true));
}

Instruction* ExpandFft(const Instruction& op, Builder& b) {
  if (op.shape.element_count() == 0) return b.Fill(op.shape, 0);
  const auto& [kind, lengths] = op.as<FftAttrs>();
  const int64_t rank = lengths.size();
  Expr z(b, op.operand(0));
  if (kind == FftType::kForward || kind == FftType::kFromReal) {
    z = kind == FftType::kFromReal ? FromReal(z) : AlongSplit(z, -1, /*inverse=*/false);
    for (int64_t dim = -2; dim >= -rank; --dim) z = AlongSplit(z, dim, /*inverse=*/false);
    return z.get();
  }
  for (int64_t dim = -rank; dim < -1; ++dim) z = AlongSplit(z, dim, /*inverse=*/true);
  const double scale = 1 / static_cast<double>(Product(lengths));
  if (kind == FftType::kToReal) return (ToReal(z, lengths.back()) * scale).get();
  return FromPairs(ToPairs(AlongSplit(z, -1, /*inverse=*/true)) * scale).get();
}

}  // namespace
}  // namespace math

OpInfo FftOp() {
  return Op(Opcode::kFft, "fft", 1, math::FftShape)
      .With<FftAttrs>()
      .Decomposes({"expand-fft", math::ExpandFft, ModuleStage::kImported});
}

}  // namespace meshloom
