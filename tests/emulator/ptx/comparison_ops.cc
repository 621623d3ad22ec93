// setp, set and testp.
#include <bit>
#include <cmath>
#include <utility>

#include "tests/emulator/ptx/form.h"
#include "tests/emulator/ptx/warp.h"

namespace meshloom::emulator::ptx {
namespace {

// A comparison is the set of outcomes for which it is true, kept in `mode`.
enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

constexpr std::pair<absl::string_view, uint8_t> kComparisons[] = {
    {"eq", kEqual},
    {"ne", kLess | kGreater},
    {"lt", kLess},
    {"le", kLess | kEqual},
    {"gt", kGreater},
    {"ge", kGreater | kEqual},
    {"lo", kLess},
    {"ls", kLess | kEqual},
    {"hi", kGreater},
    {"hs", kGreater | kEqual},
    {"equ", kUnordered | kEqual},
    {"neu", kUnordered | kLess | kGreater},
    {"ltu", kUnordered | kLess},
    {"leu", kUnordered | kLess | kEqual},
    {"gtu", kUnordered | kGreater},
    {"geu", kUnordered | kGreater | kEqual},
    {"num", kLess | kEqual | kGreater},
    {"nan", kUnordered},
};

// How a result is combined with a further predicate, kept in `count`.
enum Combination : uint8_t { kAlone, kWithAnd, kWithOr, kWithXor };

template <typename T>
bool Holds(uint8_t outcomes, T a, T b) {
  return outcomes & (a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered);
}

bool Compare(const Instruction& instruction, uint64_t a, uint64_t b) {
  const Type type = instruction.source_type;
  if (!type.is_float()) return Holds(instruction.mode, type.Rank(a), type.Rank(b));
  const auto read = [&](uint64_t bits) {
    const double value = Decode(type.format, bits);
    return instruction.flush ? FlushSubnormal(type.format, value) : value;
  };
  return Holds(instruction.mode, read(a), read(b));
}

bool Combine(const Instruction& instruction, bool result, uint64_t predicate) {
  const bool other = predicate & 1;
  switch (instruction.count) {
    case kWithAnd:
      return result && other;
    case kWithOr:
      return result || other;
    case kWithXor:
      return result != other;
    default:
      return result;
  }
}

constexpr Handler kCompareIntegers = PerLane(
    [](Sources x) { return Holds(x.instruction.mode, x.type.Rank(x.a), x.type.Rank(x.b)); });

constexpr Handler kCompareF32 = PerLane([](Sources x) {
  const auto value = [](uint32_t bits) { return std::bit_cast<float>(bits); };
  return Holds(x.instruction.mode, value(x.a), value(x.b));
});

constexpr Handler kSetPredicate = PerLane(
    [](Sources x) { return Combine(x.instruction, Compare(x.instruction, x.a, x.b), x.c); });

// setp p|q: q is the opposite of p or, for a packed type, the result for the upper halves.
void SetTwoPredicates(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const auto& operands = instruction.operands;
  ForEachLane(lanes, [&](int lane) {
    const uint64_t a = warp[operands[2]][lane], b = warp[operands[3]][lane];
    const uint64_t other = warp[operands[4]][lane];
    const bool first = Compare(instruction, a, b);
    const bool second =
        instruction.type.elements == 2 ? Compare(instruction, a >> 16, b >> 16) : !first;
    warp[operands[0]][lane] = Combine(instruction, first, other);
    warp[operands[1]][lane] = Combine(instruction, second, other);
  });
}

// set: true is 1.0 in a float, and all ones in an integer.
constexpr Handler kSetValue = PerLane([](Sources x) {
  const bool packed = x.instruction.source_type.elements == 2;
  const uint64_t truth = x.type.is_float() ? Encode(x.type.format, 1)
                         : packed          ? 0xffff
                                           : x.type.mask();
  uint64_t result = 0;
  for (int shift = 0; shift <= (packed ? 16 : 0); shift += 16) {
    if (Combine(x.instruction, Compare(x.instruction, x.a >> shift, x.b >> shift), x.c)) {
      result |= truth << shift;
    }
  }
  return result;
});

constexpr Handler kTestClass = PerLane([](Sources x) {
  const double value = Decode(x.type.format, x.a);
  const bool subnormal = !std::isnan(value) && FlushSubnormal(x.type.format, value) != value;
  const bool answers[] = {std::isfinite(value),
                          std::isinf(value),
                          !std::isnan(value),
                          std::isnan(value),
                          std::isfinite(value) && !subnormal,
                          subnormal};
  return answers[x.instruction.mode];
});

}  // namespace

int SelectComparison(Form& form, Instruction& instruction) {
  if (form.name == "testp") {
    const int test =
        form.TakeOneOf({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
    instruction.mode = test;
    if (test >= 0) instruction.run = kTestClass;
    return 2;
  }
  if ((form.name != "setp" && form.name != "set") || form.group_sizes.empty()) return 0;
  for (const auto& [name, outcomes] : kComparisons) {
    if (instruction.mode == 0 && form.Take(name)) instruction.mode = outcomes;
  }
  if (instruction.mode == 0) return 0;
  for (const Type& type : form.types) {
    if (type.format == Format::kBf16) form.target = 90;
  }
  instruction.count = form.TakeOneOf({"and", "or", "xor"}) + 1;
  instruction.flush = form.Take("ftz");
  if (form.name == "set") {
    instruction.run = kSetValue;
  } else if (form.group_sizes[0] == 2) {
    instruction.run = SetTwoPredicates;
  } else if (instruction.count == kAlone && !instruction.type.is_float()) {
    instruction.run = kCompareIntegers;
  } else if (instruction.count == kAlone && instruction.type.bits == 32 && !instruction.flush) {
    instruction.run = kCompareF32;
  } else {
    instruction.run = kSetPredicate;
  }
  return form.group_sizes[0] + (instruction.count == kAlone ? 2 : 3);
}

}  // namespace meshloom::emulator::ptx
