// Reflectors make the matrix tridiagonal. Bisection finds that one's eigenvalues, inverse iteration
// its vectors, and a QR factorization makes those orthogonal. The recurrences go down the diagonal
// for all eigenvalues at once.

#include "ir/ops/linalg/tridiagonal.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/linalg/matrices.h"

namespace meshloom::math {
namespace {

// Two real columns. Element i of `beside` joins rows i and i + 1, and its last is zero.
struct Tridiagonal {
  Expr diagonal;
  Expr beside;
};

// For each row, the reflector that clears what is beyond the element after the diagonal's.
struct RowReflector {
  Reflector scalars;
  Expr vector;
};

RowReflector ReflectorOfRows(Expr rows, Expr numbers) {
  const Expr i = ColumnNumbers(rows), column = Conj(rows);
  const Expr tail = Where(i > numbers + 1, column, 0);
  const Reflector scalars =
      ReflectorFor(ReduceOver(Opcode::kAdd, Where(i == numbers + 1, column, 0), -1),
                   ReduceOver(Opcode::kAdd, SquaredAbs(tail), -1));
  return {scalars, Where(i == numbers + 1, 1, tail * scalars.scale)};
}

// It leaves row j as it was, from which its reflector can be made again.
Exprs ReflectBothSides(Expr j, const Exprs& carried, const Exprs& /*fixed*/) {
  const Expr a = carried[0];
  const auto [scalars, v] = ReflectorOfRows(At(a, -2, j), j);
  const Expr image =
      Where(ColumnNumbers(a) > j, Transposed(ReduceOver(Opcode::kAdd, a * v, -1)), 0) *
      scalars.factor;
  const Expr w = image - scalars.factor * ReduceOver(Opcode::kAdd, Conj(image) * v, -1) * 0.5 * v;
  return {a - Transposed(v) * Conj(w) - Transposed(w) * Conj(v)};
}

// In stages, each of which works on less.
Expr ReflectAll(Expr a) {
  constexpr int64_t kStages = 6;
  const int64_t n = a.dim(-1), stage = CeilDiv(n, kStages);
  for (int64_t start = 0; start < n - 1; start += stage) {
    const Expr rest = Columns(Rows(a, start, n), start, n);
    a = WithBlock(
        a, Loop("tridiagonalize", std::min(stage, n - 1 - start), {rest}, {}, ReflectBothSides)[0],
        start, start);
  }
  return a;
}

// How many eigenvalues are below each of `points`: as many as T - point has negative pivots.
Expr CountBelow(const Tridiagonal& t, Expr points) {
  constexpr int64_t kRowsAtOnce = 8;
  const int64_t n = t.diagonal.dim(-2), trips = CeilDiv(n, kRowsAtOnce);
  const Expr padded = PadTo(t.diagonal, -2, trips * kRowsAtOnce);
  const Expr squares = Join({Rows(t.beside, n - 1, n), Rows(t.beside, 0, n - 1)}, -2);
  const auto grouped = [&](Expr x) { return ReshapeLast(x, 2, {trips, kRowsAtOnce}); };
  const auto step = [&](Expr trip, const Exprs& carried, const Exprs& fixed) -> Exprs {
    Expr pivot = carried[0], count = carried[1];
    for (int64_t i = 0; i < kRowsAtOnce; ++i) {
      const auto own = [&](Expr all) { return Columns(At(all, -2, trip), i, i + 1); };
      pivot = own(fixed[0]) - fixed[2] - own(fixed[1]) / pivot;
      count = Where(pivot < 0, count + 1, count);
    }
    return {pivot, count};
  };
  const Exprs fixed = {grouped(Where(RowNumbers(padded) < n, padded, HUGE_VAL)),
                       grouped(Max(PadTo(squares * squares, -2, padded.dim(-2)),
                                   std::pow(Epsilon(points.type()), 4))),
                       points};
  return Loop("count_eigenvalues", trips, {points.Filled(1), points.Filled(0)}, fixed, step)[1];
}

// As a row, rising. The matrix's norm is at most 1.
Expr Eigenvalues(const Tridiagonal& t) {
  constexpr int kBitsAtOnce = 2, kParts = 1 << kBitsAtOnce;
  const auto narrow = [&](Expr /*trip*/, const Exprs& carried, const Exprs& fixed) -> Exprs {
    const Expr low = carried[0], part = carried[1] / kParts;
    const Expr steps = RowNumbers(Identity(low, kParts - 1, 1)) + 1;
    const Expr counts = CountBelow({fixed[0], fixed[1]}, low + steps.As(low.type()) * part);
    const Expr passed = (counts <= ColumnNumbers(low).As(low.type())).As(low.type());
    return {low + ReduceOver(Opcode::kAdd, passed, -2) * part, part};
  };
  const Expr low = Transposed(t.diagonal).Filled(-1);
  const int64_t trips = CeilDiv(FormatOf(low.type()).mantissa_bits + 3, kBitsAtOnce);
  return Loop("bisect", trips, {low, low.Scalar(2)}, {t.diagonal, t.beside}, narrow)[0];
}

Expr WithRow(Expr x, Expr row, Expr number) {
  return x.With(x.builder().DynamicUpdateInDim(x.get(), row.get(), x.Axis(-2), number.get()));
}

// Column k solves (T - shifts[k]) x = b[:, k], by elimination with partial pivoting.
Expr SolveShifted(const Tridiagonal& t, Expr shifts, Expr b) {
  const int64_t n = b.dim(-2);
  // The row being made has two elements and a right-hand side. Those of U have three, and it.
  const auto eliminate = [&](Expr i, const Exprs& carried, const Exprs& fixed) -> Exprs {
    const Expr zero = carried[0].Filled(0), next = i + 1;
    const Exprs upper = {carried[0], carried[1], zero, carried[2]};
    const Exprs lower = {At(fixed[1], -2, i) + zero, At(fixed[0], -2, next) - fixed[2],
                         At(fixed[1], -2, next) + zero, At(fixed[3], -2, next)};
    const Expr swaps = Abs(lower[0]) > Abs(upper[0]);
    const Expr best = Where(swaps, lower[0], upper[0]);
    const Expr pivot = CopySign(Max(Abs(best), Epsilon(best.type()) / 4), best);
    const Expr multiple = Where(swaps, upper[0], lower[0]) / pivot;
    Exprs made, stored;
    for (size_t k = 1; k < upper.size(); ++k) {
      const Expr kept = Where(swaps, lower[k], upper[k]);
      made.push_back(Where(swaps, upper[k], lower[k]) - multiple * kept);
      stored.push_back(WithRow(carried[2 + k], kept / pivot, i));
    }
    made.insert(made.end(), stored.begin(), stored.end());
    return made;
  };
  const Expr first = Rows(t.diagonal, 0, 1) - shifts, zeros = b.Filled(0);
  const Exprs u = Loop(
      "eliminate", n,
      {first, BroadcastTo(Rows(t.beside, 0, 1), first.dims()), Rows(b, 0, 1), zeros, zeros, zeros},
      {t.diagonal, t.beside, shifts, b}, eliminate);
  const auto substitute = [&](Expr trip, const Exprs& carried, const Exprs& fixed) -> Exprs {
    const Expr i = n - 1 - trip;
    const Expr x =
        At(carried[0], -2, i) - At(fixed[0], -2, i) * carried[1] - At(fixed[1], -2, i) * carried[2];
    return {WithRow(carried[0], x, i), x, carried[1]};
  };
  return Loop("substitute", n, {u[5], first.Filled(0), first.Filled(0)}, {u[3], u[4]},
              substitute)[0];
}

// Numbers in [-1/2, 1/2] with no pattern, so that equal eigenvalues get different vectors.
Expr Scattered(Expr like) {
  Expr bits = (RowNumbers(like).As(ElementType::kU32) * like.dim(-1) +
               ColumnNumbers(like).As(ElementType::kU32));
  for (const double odd : {0x9E3779B1, 0x85EBCA6B}) {
    bits = bits * odd;
    bits = bits ^ Apply(Opcode::kShiftRightLogical, {bits, 15});
  }
  return BroadcastTo(bits.As(like.type()) * 0x1p-32 - 0.5, like.dims());
}

}  // namespace

Expr EstimateEigenvectors(Expr a) {
  const int64_t n = a.dim(-1);
  const Expr reflected = ReflectAll(a);
  const auto [scalars, vectors] = ReflectorOfRows(reflected, RowNumbers(a));
  const Expr diagonal = Real(Diagonal(reflected));
  const Expr norm =
      LargestOf(Abs(diagonal)) + 2 * LargestOf(Abs(scalars.diagonal)) + SmallestNormal(a.type());
  const Tridiagonal t = {diagonal / norm, scalars.diagonal / norm};

  const auto iterate = [](Expr /*trip*/, const Exprs& carried, const Exprs& fixed) -> Exprs {
    const Expr x = SolveShifted({fixed[0], fixed[1]}, fixed[2], carried[0]);
    const Expr scaled = x / ReduceOver(Opcode::kMaximum, Abs(x), -2);
    return {Where(IsFinite(scaled), scaled, carried[0])};
  };
  const Expr found = Loop("inverse_iteration", 2, {Scattered(Real(a))},
                          {t.diagonal, t.beside, Eigenvalues(t)}, iterate)[0];
  const Expr basis =
      Reflect(HouseholderQr(found), Identity(found, n, n), /*adjoint=*/false).As(a.type());
  const Reflectors q = {Columns(Rows(Transposed(vectors), 1, n), 0, n - 1),
                        Rows(scalars.factor, 0, n - 1)};
  return Adjoint(WithBlock(basis, Reflect(q, Rows(basis, 1, n), /*adjoint=*/false), 1, 0));
}

}  // namespace meshloom::math
