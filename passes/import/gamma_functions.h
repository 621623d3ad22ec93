#pragma once

// The functions that JAX leaves to its own library of custom calls, as ordinary ops. They work in
// f64, because the terms cancel near the zeros.

#include "ir/builder.h"

namespace meshloom {

// log |gamma(x)|
Instruction* LogGamma(Builder& b, Instruction* x);
// Its derivative.
Instruction* Digamma(Builder& b, Instruction* x);

}  // namespace meshloom
