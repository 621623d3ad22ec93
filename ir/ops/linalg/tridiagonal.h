#pragma once

#include "ir/math/expr.h"

namespace meshloom::math {

// The adjoint of a unitary matrix whose columns are near to eigenvectors of the Hermitian `a`,
// whose elements must not be large. They are usually as near as rounding allows, but nothing checks
// that.
Expr EstimateEigenvectors(Expr a);

}  // namespace meshloom::math
