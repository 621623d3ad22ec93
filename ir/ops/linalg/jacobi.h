#pragma once

// Jacobi's method in blocks, which both eigh and svd use. It is slow from afar, so a large matrix
// starts from an estimate. It needs no care for repeated or zero values, and checks its own result.

#include "ir/math/expr.h"

namespace meshloom::math {

enum class Diagonalize : uint8_t {
  kMatrix,  // V* A V, for a Hermitian A.
  kGram,    // (A V)* (A V).
};

// The adjoint of a unitary V that makes that product diagonal, to within rounding. The largest
// element of `a` must be near 1. It is NaN if `a` is not finite, or if the method does not
// converge.
Expr JacobiVectors(Expr a, Diagonalize what);

}  // namespace meshloom::math
