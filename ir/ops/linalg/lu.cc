// lu(a) gives L below U, the row that each step swapped in, and the order of a's rows in L U.
// Pivots are chosen as LAPACK chooses them. The columns are halved until a loop can take them.

#include <algorithm>

#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/linalg/matrices.h"

namespace meshloom {
namespace math {
namespace {

// Both lists are columns.
struct Pivoted {
  Expr lu;
  Expr swaps;
  Expr order;
};

// One column of the panel, which is transposed so that its columns are contiguous. Rows stay where
// they are, and `places` says where the swaps so far would have put each.
Exprs EliminateColumn(Expr j, const Exprs& carried, const Exprs& /*fixed*/) {
  const Expr panel = carried[0], swaps = carried[1], places = carried[2];
  const Expr column = At(panel, -2, j);
  const Expr sizes = IsComplex(panel.type()) ? Abs(Real(column)) + Abs(Imag(column)) : Abs(column);
  const Expr eligible = Where(places >= j, sizes, -1);
  const Expr is_best = (eligible == ReduceOver(Opcode::kMaximum, eligible, -1)) | IsNan(eligible);
  const Expr best = ReduceOver(Opcode::kMinimum, Where(is_best, places, panel.dim(-1)), -1);
  const auto of_best = [&](Expr x) {
    return ReduceOver(Opcode::kAdd, Where(places == best, x, 0), -1);
  };
  const Expr next = Where(places == best, j, Where(places == j, best, places));
  const Expr pivot = of_best(column);
  const Expr multiples = Where((next > j) & (pivot != 0), column / pivot, 0);
  const Expr row = Transposed(PickRows(Transposed(panel), AsList(of_best(ColumnNumbers(panel)))));
  const Expr k = RowNumbers(panel);
  return {panel - Where(k > j, row, 0) * multiples, Where(k == j, best, swaps), next};
}

Expr Batched(Expr list, Expr like) {
  return BroadcastTo(list, Concat(DimSpan(like.dims()).first(like.rank() - 2), list.dims()));
}

Pivoted FactorPanel(Expr a) {
  const Expr panel = Transposed(a);
  const Expr swaps = Batched(RowNumbers(panel), a), places = Transposed(Batched(RowNumbers(a), a));
  const Exprs done = Loop("lu", a.dim(-1), {panel, swaps, places}, {}, EliminateColumn);
  const Expr order = OrderOf(Transposed(done[2]), /*descending=*/false);
  const Expr unscaled = PickRows(Transposed(done[0]), order);
  const Expr pivots = Transposed(Diagonal(unscaled));
  const Expr is_multiple = (RowNumbers(a) > ColumnNumbers(a)) & (pivots != 0);
  return {Where(is_multiple, unscaled / pivots, unscaled), done[1],
          ReshapeLast(order, 1, {a.dim(-2), 1})};
}

Pivoted FactorLu(Expr a, int64_t block) {
  const int64_t m = a.dim(-2), n = a.dim(-1);
  if (n <= std::min(m, block)) return FactorPanel(a);
  const int64_t half = n > m ? m : RoundUp(CeilDiv(n, 2), block);
  const Pivoted left = FactorLu(Columns(a, 0, half), block);
  const Expr right = PickRows(Columns(a, half, n), AsList(left.order));
  const Expr corner = Rows(left.lu, 0, half), under = Rows(left.lu, half, m);
  const Expr beside =
      SolveTriangle(corner, Rows(right, 0, half), /*lower=*/true, /*unit_diagonal=*/true);
  const Expr top = WithBlock(WithBlock(a, corner, 0, 0), beside, 0, half);
  if (half == m) return {top, left.swaps, left.order};

  const Pivoted rest = FactorLu(Rows(right, half, m) - MatMul(under, beside), block);
  const Expr order = AsList(rest.order);
  return {WithBlock(WithBlock(top, PickRows(under, order), half, 0), rest.lu, half, half),
          Join({left.swaps, rest.swaps + half}, -2),
          Join({Rows(left.order, 0, half), PickRows(Rows(left.order, half, m), order)}, -2)};
}

absl::StatusOr<Shape> LuShape(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const MatrixSizes a, MatrixSizes::Of(*query.operands[0]));
  return Shape::Tuple({query.operands[0]->shape, a.Batched(ElementType::kS32, {a.least()}),
                       a.Batched(ElementType::kS32, {a.rows})});
}

Exprs LuFormula(const Instruction& op, const Exprs& operands) {
  const Expr a = operands[0];
  if (a.shape().element_count() == 0) {
    return {a, a.With(a.builder().Fill(op.shape.elements()[1], 0)), Batched(RowNumbers(a), a)};
  }
  const auto [lu, swaps, order] = FactorLu(a, BlockSize(std::min(a.dim(-2), a.dim(-1)) / 4, 16));
  return {lu, swaps, order};
}

}  // namespace
}  // namespace math

OpInfo LuOp() {
  return math::MatrixOp<math::LuFormula>(Opcode::kLu, "lu", "expand-lu", 1, math::LuShape);
}

}  // namespace meshloom
