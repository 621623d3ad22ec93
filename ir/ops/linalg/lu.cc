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

Expr AsList(Expr column) { return ReshapeLast(column, 2, {column.dim(-2)}); }

// One column of the panel, which is transposed so that its columns are contiguous.
Exprs EliminateColumn(Expr j, const Exprs& carried, const Exprs& /*fixed*/) {
  const Expr panel = carried[0], swaps = carried[1];
  const Expr k = RowNumbers(panel), i = ColumnNumbers(panel);
  const Expr column = At(panel, -2, j);
  const Expr sizes = IsComplex(panel.type()) ? Abs(Real(column)) + Abs(Imag(column)) : Abs(column);
  const Expr eligible = Where(i >= j, sizes, -1);
  const Expr is_best = (eligible == ReduceOver(Opcode::kMaximum, eligible, -1)) | IsNan(eligible);
  const Expr best = ReduceOver(Opcode::kMinimum, Where(is_best, i, panel.dim(-1)), -1);

  const Expr pivot_row = Transposed(PickRows(Transposed(panel), AsList(best)));
  const Expr old_row = At(panel, -1, j);
  const Expr pivot = At(pivot_row, -2, j);
  const Expr multiples = Where(i == best, At(old_row, -2, j), column) / Where(pivot == 0, 1, pivot);
  const Expr swapped = Where(i == j, pivot_row, Where(i == best, old_row, panel));
  const Expr below =
      Where(k == j, multiples, Where(k > j, swapped - pivot_row * multiples, swapped));

  const Expr order = carried[2];
  const Expr moved = PickRows(Transposed(order), AsList(best));
  return {Where(i > j, below, swapped), Where(k == j, best, swaps),
          Where(i == j, moved, Where(i == best, At(order, -1, j), order))};
}

Expr Batched(Expr list, Expr like) {
  return BroadcastTo(list, Concat(DimSpan(like.dims()).first(like.rank() - 2), list.dims()));
}

Pivoted FactorPanel(Expr a) {
  const Expr panel = Transposed(a);
  const Expr swaps = Batched(RowNumbers(panel), a), order = Transposed(Batched(RowNumbers(a), a));
  const Exprs done = Loop("lu", a.dim(-1), {panel, swaps, order}, {}, EliminateColumn);
  return {Transposed(done[0]), done[1], Transposed(done[2])};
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
  const Expr top = Join({corner, beside}, -1);
  if (half == m) return {top, left.swaps, left.order};

  const Pivoted rest = FactorLu(Rows(right, half, m) - MatMul(under, beside), block);
  const Expr order = AsList(rest.order);
  return {Join({top, Join({PickRows(under, order), rest.lu}, -1)}, -2),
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
