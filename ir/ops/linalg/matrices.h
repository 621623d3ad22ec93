#pragma once

// What the factorizations are built from. A matrix is the last two dimensions of an array, and the
// others are a batch. All of it takes complex numbers too.

#include <cstdint>

#include "ir/math/expr.h"
#include "ir/ops/op_row.h"

namespace meshloom::math {

// The row of an op on matrices. The batch may be split, and is whole on each device by the time
// `kFormula` gives the op's results. Narrow floats are computed in f32.
using MatrixFormula = Exprs(const Instruction& op, const Exprs& operands);
Instruction* ExpandMatrixOp(const Instruction& op, Builder& b, MatrixFormula* formula);
ShardingRule BatchFactors(const Instruction& op);

template <MatrixFormula* kFormula>
Op MatrixOp(Opcode opcode, const char* name, const char* pass, int arity, shape_rules::Rule* rule) {
  const auto expand = [](const Instruction& op, Builder& b) {
    return ExpandMatrixOp(op, b, kFormula);
  };
  return Op(opcode, name, arity, rule)
      .On(TypeSet(IsInexact))
      .Splits(BatchFactors)
      .Decomposes({pass, expand, ModuleStage::kPartitioned});
}

// The sizes of an operand.
struct MatrixSizes {
  static absl::StatusOr<MatrixSizes> Of(const Instruction& array);
  static absl::StatusOr<MatrixSizes> OfSquare(const Instruction& array);

  int64_t least() const { return rows < columns ? rows : columns; }
  Shape Batched(ElementType type, DimSpan sizes) const { return {type, Concat(batch, sizes)}; }

  Dims batch;
  int64_t rows = 0;
  int64_t columns = 0;
};

// How many rows of `size` a blocked algorithm takes at a time. It bounds the size of the graph.
int64_t BlockSize(int64_t size, int64_t least);

// Each element's row and column, as s32 arrays that broadcast against `x`.
Expr RowNumbers(Expr x);
Expr ColumnNumbers(Expr x);

inline Expr Rows(Expr x, int64_t start, int64_t limit) { return Slice(x, -2, start, limit); }
inline Expr Columns(Expr x, int64_t start, int64_t limit) { return Slice(x, -1, start, limit); }
Expr WithBlock(Expr x, Expr block, int64_t row, int64_t column);
inline Expr AsList(Expr column) { return ReshapeLast(column, 2, {column.dim(-2)}); }
// The list of rows that sorts a real column.
Expr OrderOf(Expr column, bool descending);
// Row i of each matrix is its row order[..., i].
Expr PickRows(Expr x, Expr order);

Expr Transposed(Expr x);
inline Expr Adjoint(Expr x) { return Conj(Transposed(x)); }
Expr MatMul(Expr a, Expr b);  // At full precision.

// With the batch and type of `like`.
Expr Identity(Expr like, int64_t rows, int64_t columns);
Expr Diagonal(Expr x);   // As a column.
Expr LargestOf(Expr x);  // Of each real matrix, as a 1 x 1 matrix.

// Within a factor of two of `size`, and safe to divide by. Scaling by it is exact, and keeps
// squares in range.
Expr PowerOfTwoNear(Expr size);

// The x of a x = b. Only one triangle of `a` is read.
Expr SolveTriangle(Expr a, Expr b, bool lower, bool unit_diagonal);

// The reflector I - factor v v* whose adjoint takes a vector to (diagonal, 0, ...). Its v is 1, and
// then the vector's tail times `scale`. `squares` is the tail's squared norm, which must not be
// large.
struct Reflector {
  Expr diagonal;
  Expr factor;
  Expr scale;
};
Reflector ReflectorFor(Expr head, Expr squares);

// As LAPACK's geqrf: R above the reflectors' vectors, and their factors as a column.
struct Reflectors {
  Expr packed;
  Expr factors;
};
Reflectors HouseholderQr(Expr a);
// Q c, or its adjoint's.
Expr Reflect(const Reflectors& q, Expr c, bool adjoint);

}  // namespace meshloom::math
