#pragma once

// Elementwise ops on complex numbers, as formulas of their parts.

#include <optional>
#include <vector>

#include "ir/math/expr.h"

namespace meshloom::math {

struct Complex {
  Expr re;
  Expr im;
};

// Of an op whose operands and result are all complex. Nothing if it has no such meaning. No step
// overflows unless the result does, and a cut's side follows the sign of zero, as in C.
std::optional<Complex> ComplexFunction(Opcode opcode, const std::vector<Complex>& operands);

Expr Magnitude(const Complex& z);

// By real parts, and then by imaginary ones.
Expr CompareComplex(Comparison direction, const Complex& a, const Complex& b);

}  // namespace meshloom::math
