// cvt.
#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/match.h"
#include "tests/emulator/ptx/form.h"
#include "tests/emulator/ptx/warp.h"

namespace meshloom::emulator::ptx {
namespace {

uint64_t Largest(const Type& type) { return type.mask() >> (type.is_signed() ? 1 : 0); }
int64_t Smallest(const Type& type) { return type.is_signed() ? ~Largest(type) : 0; }

double RoundToIntegral(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::kZero:
      return std::trunc(value);
    case Rounding::kDown:
      return std::floor(value);
    case Rounding::kUp:
      return std::ceil(value);
    default:
      return std::nearbyint(value);
  }
}

// .ftz applies to f32 alone.
double ReadFloat(const Instruction& instruction, uint64_t bits) {
  const Format format = instruction.source_type.format;
  const double value = Decode(format, bits);
  return instruction.flush && format == Format::kF32 ? FlushSubnormal(format, value) : value;
}

uint64_t WriteFloat(const Instruction& instruction, double value) {
  const Format format = instruction.type.format;
  if (instruction.saturate) value = value > 0 ? std::min(value, 1.0) : 0;
  if (instruction.relu && value <= 0) value = 0;
  const uint64_t bits = Encode(format, value, instruction.rounding, instruction.saturate_finite);
  if (!instruction.flush || format != Format::kF32) return bits;
  return Encode(format, FlushSubnormal(format, Decode(format, bits)));
}

uint64_t ConvertFloat(const Instruction& instruction, uint64_t bits) {
  return WriteFloat(instruction, ReadFloat(instruction, bits));
}

constexpr Handler kIntegerToInteger =
    PerLane([](Sources x) { return x.type.Extend(x.instruction.source_type.Extend(x.a)); });

constexpr Handler kClampInteger = PerLane([](Sources x) -> uint64_t {
  const Type from = x.instruction.source_type;
  const uint64_t value = from.Extend(x.a);
  if (from.is_signed() && static_cast<int64_t>(value) < 0) {
    return std::max<int64_t>(value, Smallest(x.type));
  }
  return std::min(value, Largest(x.type));
});

// Out of range clamps. NaN gives 0, unless the source is f64 or the result has 64 bits.
constexpr Handler kFloatToInteger = PerLane([](Sources x) -> uint64_t {
  const double value = RoundToIntegral(ReadFloat(x.instruction, x.a), x.instruction.rounding);
  if (std::isnan(value)) {
    const bool wide = x.type.bits == 64 || x.instruction.source_type.bits == 64;
    return wide ? x.type.Extend(x.type.top_bit()) : 0;
  }
  if (value <= static_cast<double>(Smallest(x.type))) return Smallest(x.type);
  if (value >= static_cast<double>(Largest(x.type))) return Largest(x.type);
  return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
});

constexpr Handler kIntegerToF64 = PerLane([](Sources x) {
  const Type from = x.instruction.source_type;
  const uint64_t value = from.Extend(x.a);
  if (value == 0) return uint64_t{0};  // Rounding down, the host may give -0.
  return std::bit_cast<uint64_t>(from.is_signed() ? static_cast<double>(static_cast<int64_t>(value))
                                                  : static_cast<double>(value));
});

constexpr Handler kIntegerToFloat = PerLane([](Sources x) {
  const Type from = x.instruction.source_type;
  const uint64_t value = from.Extend(x.a);
  const bool negative = from.is_signed() && static_cast<int64_t>(value) < 0;
  uint64_t size = negative ? -value : value;
  // Bits that a double cannot hold collapse into one, which is all that rounding needs of them.
  if (size >> 53 != 0 && (size & 0x7ff) != 0) size = (size & ~uint64_t{0x7ff}) | 0x800;
  const double exact = static_cast<double>(size);
  return WriteFloat(x.instruction, negative ? -exact : exact);
});

constexpr Handler kFloatToIntegral = PerLane([](Sources x) {
  return WriteFloat(x.instruction,
                    RoundToIntegral(ReadFloat(x.instruction, x.a), x.instruction.rounding));
});

constexpr Handler kFloatToFloat =
    PerLane([](Sources x) { return ConvertFloat(x.instruction, x.a); });

// The upper element comes from the first of two sources, or from the upper half of a packed one.
constexpr Handler kFloatsToPair = PerLane([](Sources x) {
  const Type from = x.instruction.source_type;
  const uint64_t upper = from.elements == 2 ? x.a >> from.bits : x.a;
  const uint64_t lower = from.elements == 2 ? x.a : x.b;
  return ConvertFloat(x.instruction, upper) << x.type.bits | ConvertFloat(x.instruction, lower);
});

int TargetOfConversion(const Form& form) {
  const Format to = form.types[0].format, from = form.types[1].format;
  const auto involves = [&](Format format) { return to == format || from == format; };
  if (involves(Format::kE4m3) || involves(Format::kE5m2)) return 89;
  if (involves(Format::kBf16)) return involves(Format::kF32) ? 80 : 90;
  if (to == Format::kTf32) return absl::StrContains(form.text, ".rna") ? 80 : 90;
  return form.types[0].elements == 2 ? 80 : 0;
}

}  // namespace

int SelectConversion(Form& form, Instruction& instruction) {
  if (form.name != "cvt" || form.types.size() != 2) return 0;
  const Type to = instruction.type, from = instruction.source_type;
  form.target = TargetOfConversion(form);
  instruction.saturate = form.Take("sat");
  if (!to.is_float() && !from.is_float()) {
    instruction.run = instruction.saturate ? kClampInteger : kIntegerToInteger;
    return 2;
  }
  instruction.flush = form.Take("ftz");
  if (const auto rounding = from.is_float() ? form.TakeRounding(true) : std::nullopt) {
    instruction.rounding = *rounding;
    instruction.run = to.is_float() ? kFloatToIntegral : kFloatToInteger;
    return 2;
  }
  if (!to.is_float()) return 0;
  instruction.rounding = form.TakeRounding(/*to_integer=*/false).value_or(Rounding::kNearestEven);
  instruction.saturate_finite = form.Take("satfinite");
  instruction.relu = form.Take("relu");
  if (from.is_float()) {
    instruction.run = to.elements == 2 ? kFloatsToPair : kFloatToFloat;
    return to.elements > from.elements ? 3 : 2;
  }
  if (to.bits == 64 && from.bits == 64 && !instruction.saturate) {
    instruction.run = kIntegerToF64;
    UseHostRounding(instruction);
  } else {
    instruction.run = kIntegerToFloat;
  }
  return 2;
}

}  // namespace meshloom::emulator::ptx
