// The columns of V are cut into blocks, which meet in pairs, as in a round-robin tournament. Each
// pair's small part of the product is made nearly diagonal by a tournament of its own, among single
// columns, and a matmul then applies those rotations. Columns are stored as rows.

#include "ir/ops/linalg/jacobi.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/ops/linalg/matrices.h"
#include "ir/ops/linalg/tridiagonal.h"

namespace meshloom::math {
namespace {

constexpr int64_t kMostInBlock = 16;
constexpr int64_t kMostSweeps = 60;
constexpr int64_t kMostWithoutEstimate = 64;
constexpr double kGoodEstimate = 12;  // In roundings.

// Seats 0 and 1 meet, 2 and 3, and so on. This says who takes each seat next. After count - 1
// rounds all have met, and are back where they began.
Dims NextSeats(int64_t count) {
  Dims from = Sequence(0, count);
  if (count == 2) return from;
  for (int64_t seat = 1; seat < count; ++seat) from[seat] += seat % 2 == 1 ? 2 : -2;
  from[2] = 1;
  from.back() = count - 2;
  return from;
}

Expr PickAlong(Expr x, int64_t dim, DimSpan positions) {
  return x.With(x.builder().GatherInDim(x.get(), x.Axis(dim), x.builder().IndexList(positions)));
}

// The matrix that clears the element between each two neighbours in `g`, and then reseats them.
Expr Rotations(Expr g) {
  const int64_t n = g.dim(-1);
  const auto of_pairs = [&](int64_t row, int64_t column) {
    Dims positions;
    for (int64_t i = 0; i < n; ++i) positions.push_back((i - i % 2 + row) * n + i - i % 2 + column);
    return PickAlong(ReshapeLast(g, 2, {1, n * n}), -1, positions);
  };
  const Expr first = Real(of_pairs(0, 0)), second = Real(of_pairs(1, 1));
  const Expr between = (of_pairs(0, 1) + Conj(of_pairs(1, 0))) * 0.5;
  const Expr gap = (second - first) * 0.5, square = SquaredAbs(between);
  const double epsilon = Epsilon(g.type());
  const Expr is_noise =
      square <= Max(Abs(first * second) * (epsilon * epsilon / 4), SmallestNormal(g.type()));
  const Expr tangent =
      Where(is_noise, 0, between / (gap + CopySign(Sqrt(gap * gap + square), gap)));
  const Expr cosine = 1 / Sqrt(1 + SquaredAbs(tangent));
  const Expr sine = tangent * cosine;

  // Products with constants are quicker than choices.
  const Dims from = NextSeats(n);
  const auto taking = [&](int64_t partner) {
    Literal ones(Shape(PartType(g.type()), {n, n}));
    for (int64_t seat = 0; seat < n; ++seat) ones.SetDouble(seat * n + (from[seat] ^ partner), 1);
    return g.With(g.builder().Constant(std::move(ones)));
  };
  return taking(0) * cosine + taking(1) * Where((ColumnNumbers(g) & 1) == 1, -sine, Conj(sine));
}

// A unitary W for which W g W* is nearer to diagonal.
Expr SweepPair(Expr g) {
  const auto round = [](Expr /*trip*/, const Exprs& carried, const Exprs& /*fixed*/) -> Exprs {
    const Expr rotations = Rotations(carried[0]);
    return {MatMul(MatMul(rotations, carried[0]), Adjoint(rotations)),
            MatMul(rotations, carried[1])};
  };
  const int64_t n = g.dim(-1);
  return Loop("rotate_columns", n - 1, {g, Identity(g, n, n)}, {}, round)[1];
}

// Each row of a `state` is a column of V and then that of A V, conjugated.
class Tournament {
 public:
  Tournament(int64_t n, Diagonalize what)
      : n_(n), pairs_(CeilDiv(n, 2 * kMostInBlock)), block_(CeilDiv(n, 2 * pairs_)), what_(what) {}

  // Rows beyond the n-th are zero, so nothing is ever rotated into them.
  Expr Start(Expr v, Expr a) const { return StateOf(PadTo(v, -2, 2 * pairs_ * block_), a); }
  Expr Vectors(Expr state) const { return Columns(state, 0, n_); }

  Expr Sweep(Expr state, Expr a) const {
    const int64_t width = state.dim(-1);
    const auto round = [&](Expr /*trip*/, const Exprs& carried, const Exprs& /*fixed*/) -> Exprs {
      const Expr rotated = MatMul(SweepPair(Product(carried[0])), carried[0]);
      const Expr blocks = ReshapeLast(rotated, 3, {2 * pairs_, block_ * width});
      return {Reshape(PickAlong(blocks, -2, NextSeats(2 * pairs_)), rotated.dims())};
    };
    const Expr paired = ReshapeLast(state, 2, {pairs_, 2 * block_, width});
    const Expr v = Vectors(
        Reshape(Loop("rotate_blocks", 2 * pairs_ - 1, {paired}, {}, round)[0], state.dims()));
    // A step of Newton and Schulz's iteration undoes the drift of so many roundings.
    const Expr excess = MatMul(v, Adjoint(v)) - Identity(v, v.dim(-2), v.dim(-2));
    return StateOf(v - MatMul(excess, v) * 0.5, a);
  }

  // The largest element off the diagonal, relative to the norm of A.
  Expr Error(Expr state) const {
    const Expr g = Product(state);
    Expr sizes = Abs(Real(Diagonal(g)));
    Expr apart = Where(RowNumbers(g) == ColumnNumbers(g), 0, Abs(g + Adjoint(g)) * 0.5);
    const double tiny = SmallestNormal(g.type());
    if (what_ == Diagonalize::kGram) {
      sizes = Sqrt(sizes);
      apart = apart / (Max(sizes, Transposed(sizes)) + Epsilon(g.type()));
    }
    return LargestOf(apart) / Max(LargestOf(sizes), tiny);
  }

 private:
  static Expr StateOf(Expr v, Expr a) { return Join({v, MatMul(v, Adjoint(a))}, -1); }

  Expr Product(Expr state) const {
    const Expr images = SliceFrom(state, -1, n_);
    return MatMul(what_ == Diagonalize::kGram ? images : Vectors(state), Adjoint(images));
  }

  int64_t n_;
  int64_t pairs_;
  int64_t block_;
  Diagonalize what_;
};

// What rounding leaves depends on the matrix, so the demand eases with each sweep.
Expr Allowance(Expr sweeps, ElementType type) {
  return (sweeps.As(PartType(type)) * 0.5 + 1) * Epsilon(type);
}

Expr Any(Expr flags) {
  return Reshape(ReduceOver(Opcode::kOr, Reshape(flags, {flags.shape().element_count()}), 0), {});
}

}  // namespace

Expr JacobiVectors(Expr a, Diagonalize what) {
  const Tournament tournament(a.dim(-1), what);
  const auto sweep = [&](Expr count, const Exprs& carried, const Exprs& fixed) -> Exprs {
    const Expr state = tournament.Sweep(carried[1], fixed[0]);
    const Expr error = tournament.Error(state);
    return {Any(error > Allowance(count, a.type())), state, error};
  };
  const int64_t n = a.dim(-1);
  const bool estimates = n > kMostWithoutEstimate;
  const Expr v = !estimates
                     ? Identity(a, n, n)
                     : EstimateEigenvectors(what == Diagonalize::kGram ? MatMul(Adjoint(a), a) : a);
  const Expr start = tournament.Start(v, a);
  const Expr error = tournament.Error(start);
  const Expr needs_work = Any(error > (estimates ? kGoodEstimate * Epsilon(a.type()) : 0));
  const Exprs done = LoopWhile("jacobi", kMostSweeps, {needs_work, start, error}, {a}, sweep);
  const Expr converged = done[2] <= Allowance(error.Scalar(kMostSweeps), a.type());
  return Where(converged, Rows(tournament.Vectors(done[1]), 0, a.dim(-1)), NAN);
}

}  // namespace meshloom::math
