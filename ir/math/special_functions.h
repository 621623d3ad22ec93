#pragma once

// Functions of floats that have no op, as formulas of ops that exist. Each gives its argument's
// type.

#include "ir/math/expr.h"

namespace meshloom::math {

// gamma_functions.cc; computed in f64.
Expr LogGamma(Expr x);  // Of |gamma(x)|.
Expr Digamma(Expr x);
Expr Zeta(Expr s, Expr q);  // Hurwitz's. It is NaN for q below -10.
Expr Polygamma(Expr n, Expr x);

// fitted_functions.cc; computed in f32 or f64.
Expr Erfc(Expr x);
Expr ErfInverse(Expr x);
Expr BesselI1e(Expr x);

}  // namespace meshloom::math
