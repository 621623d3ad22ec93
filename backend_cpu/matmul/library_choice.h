#pragma once

// Whether the built-in matmul kernels or oneDNN's suit a processor better.

#include "ir/values/element_type.h"

namespace meshloom::cpu {

// Of those that this process may use.
struct InstructionSets {
  bool wide_vectors = false;  // AVX2 or AVX-512, which the built-in kernels are written for.
  bool matrix_unit = false;   // AMX.
};
InstructionSets DetectInstructionSets();

// oneDNN wins only with instructions that the built-in kernels lack. Where neither has any for a
// type, it emulates them, several times slower than widening to f32 is.
bool OneDnnIsFaster(ElementType type, InstructionSets available);

}  // namespace meshloom::cpu
