#include "ir/ops/dot_precision.h"

namespace meshloom {

absl::Span<const DotAlgorithmInfo> DotAlgorithms() {
  using enum ElementType;
  // Those that make an f32 product from several narrower ones get the product itself.
  static constexpr DotAlgorithmInfo kAlgorithms[] = {
      {"unset"},
      {"dot_any_f8_any_f8_f32", std::nullopt, kF32},
      {"dot_any_f8_any_f8_f32_fast_accum", std::nullopt, kF32},
      {"dot_f16_f16_f16", kF16, kF16},
      {"dot_f16_f16_f32", kF16, kF32},
      {"dot_bf16_bf16_bf16", kBF16, kBF16},
      {"dot_bf16_bf16_f32", kBF16, kF32},
      {"dot_bf16_bf16_fp8x3", kBF16, kF32},
      {"dot_bf16_bf16_fp8x4", kBF16, kF32},
      {"dot_bf16_bf16_f32_x3", kF32, kF32},
      {"dot_bf16_bf16_f32_x6", kF32, kF32},
      {"dot_bf16_bf16_f32_x9", kF32, kF32},
      {"dot_tf32_tf32_f32", kF32, kF32, /*tf32=*/true},
      {"dot_tf32_tf32_f32_x3", kF32, kF32},
      {"dot_f32_f32_f32", kF32, kF32},
      {"dot_f64_f64_f64", kF64, kF64},
  };
  return kAlgorithms;
}

bool DotPrecision::AllowsTf32(bool by_default) const {
  if (algorithm != DotAlgorithm::kUnset) return info().tf32;
  return by_default && operands != OperandPrecision::kHighest;
}

}  // namespace meshloom
