// Floating-point arithmetic. f32 and f64 use the host's IEEE operations. The 16-bit formats compute
// in double and round once. An .approx instruction gives the exact result, rounded.
#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/match.h"
#include "tests/emulator/ptx/form.h"
#include "tests/emulator/ptx/warp.h"

namespace meshloom::emulator::ptx {
namespace {

// a * b + c for 16-bit formats. An inexact sum gets an odd last bit, so that rounding it again is
// the same as rounding the exact sum.
double FusedToOdd(double a, double b, double c) {
  const double product = a * b, sum = product + c;
  const double rounded_c = sum - product;
  const double error = (product - (sum - rounded_c)) + (c - rounded_c);
  if (!std::isfinite(sum) || error == 0 || (std::bit_cast<uint64_t>(sum) & 1)) return sum;
  return std::nextafter(sum, error * std::numeric_limits<double>::infinity());
}

template <typename T>
T Saturate(T value) {
  return value > 0 ? std::min<T>(value, 1) : 0;
}

float Flush(float value) {
  return std::fabs(value) < std::numeric_limits<float>::min() ? std::copysign(0.0f, value) : value;
}

float AsFloat(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }

template <typename Compute>
constexpr Handler InF32(Compute) {
  return PerLane([](Sources x) -> uint64_t {
    const float a = AsFloat(x.a), b = AsFloat(x.b), c = AsFloat(x.c);
    float result = x.instruction.flush ? Flush(Compute{}(Flush(a), Flush(b), Flush(c)))
                                       : static_cast<float>(Compute{}(a, b, c));
    if (x.instruction.saturate) result = Saturate(result);
    return std::isnan(result) ? 0x7fffffff : std::bit_cast<uint32_t>(result);
  });
}

template <typename Compute>
constexpr Handler InF64(Compute) {
  return PerLane([](Sources x) {
    const auto as_double = [](uint64_t bits) { return std::bit_cast<double>(bits); };
    return std::bit_cast<uint64_t>(Compute{}(as_double(x.a), as_double(x.b), as_double(x.c)));
  });
}

uint64_t ComputeNarrow(const Sources& x, double (*compute)(double, double, double)) {
  const Instruction& instruction = x.instruction;
  const Format format = x.type.format;
  uint64_t packed = 0;
  for (int shift = 0; shift < 16 * x.type.elements; shift += 16) {
    const auto read = [&](uint64_t bits) {
      const double value = Decode(format, bits >> shift);
      return instruction.flush ? FlushSubnormal(format, value) : value;
    };
    double result = compute(read(x.a), read(x.b), read(x.c));
    if (instruction.saturate) result = Saturate(result);
    if (instruction.relu && result <= 0) result = 0;
    packed |= Encode(format, read(Encode(format, result) << shift)) << shift;
  }
  return packed;
}

template <typename Compute>
constexpr Handler InNarrow(Compute) {
  return PerLane([](Sources x) { return ComputeNarrow(x, Compute{}); });
}

// A NaN loses to a number, and -0 is below +0.
template <bool kMax, bool kPropagateNan>
constexpr auto kExtreme = [](auto a, auto b, auto) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == kPropagateNan ? a : b;
  return (a == b ? std::signbit(a) : a < b) != kMax ? a : b;
};

struct FloatOpcode {
  absl::string_view name;
  int operands;
  Handler f32;
  Handler f64;
  Handler narrow;
};

template <typename Compute>
constexpr FloatOpcode Row(absl::string_view name, int operands, Compute compute) {
  return {name, operands, InF32(compute), InF64(compute), InNarrow(compute)};
}

// For operations that have no f64 form, and that the hardware only approximates.
template <typename Compute>
constexpr FloatOpcode Approximate(absl::string_view name, Compute) {
  constexpr auto kUnary = [](double a, double, double) { return Compute{}(a); };
  return {name, 2, InF32(kUnary), nullptr, InNarrow(kUnary)};
}

constexpr auto kFused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };

constexpr FloatOpcode kFloatOpcodes[] = {
    Row("add", 3, [](auto a, auto b, auto) { return a + b; }),
    Row("sub", 3, [](auto a, auto b, auto) { return a - b; }),
    Row("mul", 3, [](auto a, auto b, auto) { return a * b; }),
    {"fma", 4, InF32(kFused), InF64(kFused),
     InNarrow([](double a, double b, double c) { return FusedToOdd(a, b, c); })},
    Row("div", 3, [](auto a, auto b, auto) { return a / b; }),
    Row("rcp", 2, [](auto a, auto, auto) { return 1 / a; }),
    Row("sqrt", 2, [](auto a, auto, auto) { return std::sqrt(a); }),
    Row("rsqrt", 2, [](double a, double, double) { return 1 / std::sqrt(a); }),
    Row("min", 3, kExtreme<false, false>),
    Row("max", 3, kExtreme<true, false>),
    Row("min.NaN", 3, kExtreme<false, true>),
    Row("max.NaN", 3, kExtreme<true, true>),
    Approximate("ex2", [](double a) { return std::exp2(a); }),
    Approximate("lg2", [](double a) { return std::log2(a); }),
    Approximate("sin", [](double a) { return std::sin(a); }),
    Approximate("cos", [](double a) { return std::cos(a); }),
    Approximate("tanh", [](double a) { return std::tanh(a); }),
};

uint64_t SignBits(const Type& type) {
  return type.top_bit() | (type.elements == 2 ? type.top_bit() << type.bits : 0);
}

// The first source, after .ftz.
uint64_t Flushed(const Sources& x) {
  if (!x.instruction.flush) return x.a;
  if (x.type.format == Format::kF32) return std::bit_cast<uint32_t>(Flush(AsFloat(x.a)));
  return ComputeNarrow(x, [](double a, double, double) { return a; });
}

constexpr Opcode kSignOpcodes[] = {
    {"neg", 2, PerLane([](Sources x) { return Flushed(x) ^ SignBits(x.type); })},
    {"abs", 2, PerLane([](Sources x) { return Flushed(x) & ~SignBits(x.type); })},
    {"copysign", 3,
     PerLane([](Sources x) { return (x.a & x.type.top_bit()) | (x.b & ~x.type.top_bit()); })},
};

// rcp.approx.ftz.f64 and rsqrt.approx.ftz.f64 see and produce only the upper 32 bits.
constexpr Handler kCoarseReciprocal = PerLane([](Sources x) {
  constexpr uint64_t kUpper = 0xffffffff00000000;
  const double a = FlushSubnormal(Format::kF64, std::bit_cast<double>(x.a & kUpper));
  const double result = FlushSubnormal(Format::kF64, 1 / (x.instruction.mode ? std::sqrt(a) : a));
  return (std::isnan(result) ? ~uint64_t{0} >> 1 : std::bit_cast<uint64_t>(result)) & kUpper;
});

// From sm_100 on, min and max can take a third source.
void ExtremeOfThree(const Instruction& instruction, Warp& warp, Lanes lanes) {
  Instruction step = instruction;
  step.operands = {kSink, instruction.operands[1], instruction.operands[2]};
  instruction.inner(step, warp, lanes);
  step.operands = {instruction.operands[0], kSink, instruction.operands[3]};
  instruction.inner(step, warp, lanes);
}

void RunInRoundingMode(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const Rounding rounding = instruction.rounding;
  std::fesetround(rounding == Rounding::kZero   ? FE_TOWARDZERO
                  : rounding == Rounding::kDown ? FE_DOWNWARD
                                                : FE_UPWARD);
  instruction.inner(instruction, warp, lanes);
  std::fesetround(FE_TONEAREST);
}

// sm_80 has few operations on bf16. There, CUDA's headers add and multiply with fma.
int TargetOfArithmetic(const Form& form) {
  const Format format = form.types[0].format;
  if (absl::StrContains(form.text, ".NaN") || absl::StrContains(form.text, ".relu")) return 80;
  if (format == Format::kF16 && (form.name == "min" || form.name == "max")) return 80;
  if (format != Format::kBf16) return 0;
  for (const char* name : {"fma", "neg", "abs", "min", "max"}) {
    if (form.name == name) return 80;
  }
  return 90;
}

}  // namespace

void UseHostRounding(Instruction& instruction) {
  if (instruction.rounding == Rounding::kNearestEven) return;
  instruction.inner = std::exchange(instruction.run, RunInRoundingMode);
}

int SelectFloat(Form& form, Instruction& instruction) {
  if (form.types.size() != 1 || !instruction.type.is_float()) return 0;
  if (form.name == "mov" || form.name == "selp") return 0;
  const Format format = instruction.type.format;
  const bool narrow = instruction.type.bits == 16;
  form.target = TargetOfArithmetic(form);
  instruction.flush = form.Take("ftz");
  if (const int operands = SelectFrom(kSignOpcodes, form.name, instruction)) return operands;

  form.TakeOneOf({"approx", "full"});
  instruction.rounding = form.TakeRounding(/*to_integer=*/false).value_or(Rounding::kNearestEven);
  instruction.saturate = format != Format::kF64 && form.Take("sat");
  instruction.relu = narrow && form.Take("relu");
  if (narrow && instruction.rounding != Rounding::kNearestEven) return 0;
  if (format == Format::kF64 && instruction.flush) {
    instruction.mode = form.name == "rsqrt";
    if (form.name == "rcp" || form.name == "rsqrt") instruction.run = kCoarseReciprocal;
    return 2;
  }

  absl::string_view name = form.name == "mad" ? "fma" : form.name;
  const bool extreme = name == "min" || name == "max";
  if (extreme && form.Take("NaN")) name = name == "min" ? "min.NaN" : "max.NaN";
  for (const FloatOpcode& opcode : kFloatOpcodes) {
    if (opcode.name != name) continue;
    instruction.run = narrow ? opcode.narrow : format == Format::kF32 ? opcode.f32 : opcode.f64;
    if (name == "fma") instruction.multiply_adds = instruction.type.elements;
    if (extreme && instruction.operand_count == 4) {
      form.target = 100;
      instruction.inner = std::exchange(instruction.run, ExtremeOfThree);
      return 4;
    }
    if (instruction.run != nullptr) UseHostRounding(instruction);
    return opcode.operands;
  }
  return 0;
}

}  // namespace meshloom::emulator::ptx
