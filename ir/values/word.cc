#include "ir/values/word.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/values/narrow_float.h"

namespace meshloom {
namespace {

constexpr int kExtraMantissaBits =
    FormatOf(ElementType::kF64).mantissa_bits - FormatOf(ElementType::kF32).mantissa_bits;
constexpr uint32_t kSingleMantissa = (1U << FormatOf(ElementType::kF32).mantissa_bits) - 1;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A cast would quieten a signalling NaN, and programs do carry raw bits in floats.
Word WidenSingle(float value) {
  if (!std::isnan(value)) return AsWord(value);
  const auto bits = std::bit_cast<uint32_t>(value);
  return Word{bits >> 31} << 63 | AsWord(kInfinity) |
         Word{bits & kSingleMantissa} << kExtraMantissaBits;
}

uint32_t SingleBits(Word word) {
  const uint32_t payload = word >> kExtraMantissaBits & kSingleMantissa;
  if (!std::isnan(AsDouble(word)) || payload == 0) {
    return std::bit_cast<uint32_t>(static_cast<float>(AsDouble(word)));
  }
  return word >> 63 << 31 | std::bit_cast<uint32_t>(kInfinity) | payload;
}

int UnusedBits(ElementType type) { return 64 - BitWidth(type); }

Word FloatToInteger(ElementType type, double value) {
  if (std::isnan(value)) return 0;
  const Word largest = ~Word{0} >> (UnusedBits(type) + (IsSigned(type) ? 1 : 0));
  if (value >= static_cast<double>(largest)) return largest;
  if (IsUnsigned(type)) return value <= 0 ? 0 : static_cast<Word>(value);
  const auto smallest = static_cast<int64_t>(~largest);
  return value <= static_cast<double>(smallest) ? smallest : static_cast<int64_t>(value);
}

double IntegerToFloat(ElementType from, ElementType to, Word word) {
  const bool negative = IsSigned(from) && static_cast<int64_t>(word) < 0;
  Word magnitude = negative ? -word : word;
  // Rounding to a double and then to `to` could round twice; a sticky bit makes the first exact.
  constexpr Word kSticky = Word{1} << 11;
  if (to != ElementType::kF64 && magnitude >> 53 != 0 && magnitude % kSticky != 0) {
    magnitude = (magnitude - magnitude % kSticky) | kSticky;
  }
  const auto value = static_cast<double>(magnitude);
  return negative ? -value : value;
}

}  // namespace

Word WordFromBits(ElementType type, uint64_t bits) {
  if (type == ElementType::kF32) return WidenSingle(std::bit_cast<float>(uint32_t(bits)));
  if (IsNarrowFloat(type)) return WidenSingle(DecodeNarrowFloat(type, bits));
  if (type == ElementType::kPred) return bits != 0 ? 1 : 0;
  if (!IsSigned(type)) return bits;
  const int unused = UnusedBits(type);
  return static_cast<int64_t>(bits << unused) >> unused;
}

uint64_t BitsFromWord(ElementType type, Word word) {
  if (type == ElementType::kF32) return SingleBits(word);
  if (IsNarrowFloat(type)) return EncodeNarrowFloat(type, AsDouble(word));
  if (type == ElementType::kPred) return word != 0 ? 1 : 0;
  return word & ~Word{0} >> UnusedBits(type);
}

Word ConvertWord(ElementType from, ElementType to, Word word) {
  if (IsFloat(from) == IsFloat(to)) return Narrow(to, word);
  // As in XLA, an integer becomes a narrow float by way of f32.
  if (IsFloat(to))
    return Narrow(to, Narrow(ComputeType(to), AsWord(IntegerToFloat(from, to, word))));
  if (to == ElementType::kPred) return AsDouble(word) != 0 ? 1 : 0;
  return FloatToInteger(to, AsDouble(word));
}

}  // namespace meshloom
