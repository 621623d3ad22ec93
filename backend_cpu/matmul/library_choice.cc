#include "backend_cpu/matmul/library_choice.h"

#include "backend_cpu/simd/targets.h"

namespace meshloom::cpu {

InstructionSets DetectInstructionSets() {
  const VectorTarget target = DetectVectorTarget();
  InstructionSets sets = {.wide_vectors = target != VectorTarget::kBaseline};
#ifdef __x86_64__
  constexpr unsigned kAmxForBf16AndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  unsigned a = 7, b = 0, c = 0, d = 0;
  asm("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
  sets.matrix_unit =
      target == VectorTarget::kAvx512 && (d & kAmxForBf16AndInt8) == kAmxForBf16AndInt8;
#endif
  return sets;
}

bool OneDnnIsFaster(ElementType type, InstructionSets available) {
  if (!available.wide_vectors) return true;
  return available.matrix_unit && (type == ElementType::kBF16 || type == ElementType::kS8);
}

}  // namespace meshloom::cpu
