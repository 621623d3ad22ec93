// qr(a) gives what LAPACK's geqrf does, signs included: R above the vectors of Householder's
// reflectors, and their factors. reflect(packed, factors, c) multiplies c by their product, Q.

#include <algorithm>

#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/linalg/matrices.h"

namespace meshloom {
namespace math {
namespace {

// One column of the panel, which is transposed so that its columns are contiguous.
Exprs ReflectColumn(Expr j, const Exprs& carried, const Exprs& /*fixed*/) {
  const Expr panel = carried[0];
  const Expr k = RowNumbers(panel), i = ColumnNumbers(panel);
  const Expr tail = Where(i > j, At(panel, -2, j), 0);
  const Expr products = ReduceOver(Opcode::kAdd, Conj(tail) * panel, -1);
  const Expr heads = At(panel, -1, j);
  const auto [diagonal, factor, scale] = ReflectorFor(At(heads, -2, j), Real(At(products, -2, j)));
  const Expr vector = Where(i == j, 1, tail * scale);
  const Expr weights = Conj(factor) * (heads + Conj(scale) * products);
  const Expr changed = Where(k == j, Where(i == j, diagonal, vector), panel - weights * vector);
  return {Where((k >= j) & (i >= j), changed, panel), Where(k == j, factor, carried[1])};
}

Reflectors FactorQr(Expr a, int64_t block) {
  const int64_t m = a.dim(-2), n = a.dim(-1);
  if (n <= std::min(m, block)) {
    const Expr panel = Transposed(a);
    const Exprs done = Loop("qr", n, {panel, Columns(panel, 0, 1).Filled(0)}, {}, ReflectColumn);
    return {Transposed(done[0]), done[1]};
  }
  const int64_t half = n > m ? m : RoundUp(CeilDiv(n, 2), block);
  const Reflectors left = FactorQr(Columns(a, 0, half), block);
  const Expr right = Reflect(left, Columns(a, half, n), /*adjoint=*/true);
  if (half == m) return {Join({left.packed, right}, -1), left.factors};
  const Reflectors rest = FactorQr(Rows(right, half, m), block);
  return {Join({left.packed, WithBlock(right, rest.packed, half, 0)}, -1),
          Join({left.factors, rest.factors}, -2)};
}

// Q is I - V T V*, where T's inverse is the upper triangle of V* V, with 1 / factors as its
// diagonal.
Expr ReflectAtOnce(const Reflectors& q, Expr c, bool adjoint) {
  const Expr v = Where(RowNumbers(q.packed) > ColumnNumbers(q.packed), q.packed,
                       Identity(q.packed, q.packed.dim(-2), q.packed.dim(-1)));
  const Expr factors = adjoint ? Conj(q.factors) : q.factors;
  const Expr across = Adjoint(v);
  return c - MatMul(v, SolveTriangle(factors * MatMul(across, v), factors * MatMul(across, c),
                                     /*lower=*/adjoint, /*unit_diagonal=*/true));
}

absl::StatusOr<Shape> QrShape(const ShapeQuery& query) {
  const Shape& shape = query.operands[0]->shape;
  MESHLOOM_ASSIGN(const MatrixSizes a, MatrixSizes::Of(*query.operands[0]));
  return Shape::Tuple({shape, a.Batched(shape.type(), {a.least()})});
}

Exprs QrFormula(const Instruction& /*op*/, const Exprs& operands) {
  const auto [packed, factors] = HouseholderQr(operands[0]);
  return {packed, factors};
}

absl::StatusOr<Shape> ReflectShape(const ShapeQuery& query) {
  const ElementType type = query.operands[0]->type();
  const Shape& factors = query.operands[1]->shape;
  MESHLOOM_ASSIGN(const MatrixSizes a, MatrixSizes::Of(*query.operands[0]));
  MESHLOOM_ASSIGN(const MatrixSizes c, MatrixSizes::Of(*query.operands[2]));
  const int64_t count = std::min(a.least(), factors.rank() > 0 ? factors.dims().back() : 0);
  MESHLOOM_TRY(shape_rules::ExpectShape("the factors", factors, a.Batched(type, {count})));
  const Shape shape = a.Batched(type, {a.rows, c.columns});
  MESHLOOM_TRY(shape_rules::ExpectShape("the last operand", query.operands[2]->shape, shape));
  return shape;
}

Exprs ReflectFormula(const Instruction& op, const Exprs& operands) {
  const Expr factors = ReshapeLast(operands[1], 1, {operands[1].dim(-1), 1});
  return {Reflect({operands[0], factors}, operands[2], op.as<ReflectAttrs>().adjoint)};
}

}  // namespace

Reflector ReflectorFor(Expr head, Expr squares) {
  // Matrices are scaled to be near 1, so a tail whose squares underflow is far below their
  // rounding.
  const Expr no_tail = squares < SmallestNormal(head.type()) / Epsilon(head.type());
  const Expr stays = no_tail & (Imag(head) == 0);
  const Expr norm = Where(no_tail, Abs(head), Sqrt(SquaredAbs(head) + squares));
  const Expr diagonal = Where(stays, Real(head), -CopySign(norm, Real(head)));
  return {diagonal, Where(stays, 0, (diagonal - head) / diagonal),
          Where(no_tail, 0, 1 / (head - diagonal))};
}

Reflectors HouseholderQr(Expr a) {
  const int64_t count = std::min(a.dim(-2), a.dim(-1));
  if (a.shape().element_count() == 0) return {a, Identity(a, count, 1)};
  const Expr scales = PowerOfTwoNear(ReduceOver(Opcode::kMaximum, Abs(a), -2));
  const Reflectors q = FactorQr(a * (1 / scales), BlockSize(count / 4, 16));
  return {Where(RowNumbers(a) <= ColumnNumbers(a), q.packed * scales, q.packed), q.factors};
}

Expr Reflect(const Reflectors& q, Expr c, bool adjoint) {
  const int64_t m = c.dim(-2), count = q.factors.dim(-2), group = 4 * BlockSize(count, 32);
  const int64_t groups = CeilDiv(count, group);
  for (int64_t i = 0; i < groups; ++i) {
    const int64_t start = (adjoint ? i : groups - 1 - i) * group,
                  limit = std::min(start + group, count);
    const Reflectors some = {Columns(Rows(q.packed, start, m), start, limit),
                             Rows(q.factors, start, limit)};
    c = WithBlock(c, ReflectAtOnce(some, Rows(c, start, m), adjoint), start, 0);
  }
  return c;
}

}  // namespace math

OpInfo QrOp() {
  return math::MatrixOp<math::QrFormula>(Opcode::kQr, "qr", "expand-qr", 1, math::QrShape);
}

OpInfo ReflectOp() {
  return math::MatrixOp<math::ReflectFormula>(Opcode::kReflect, "reflect", "expand-reflect", 3,
                                              math::ReflectShape)
      .With<ReflectAttrs>();
}

}  // namespace meshloom
