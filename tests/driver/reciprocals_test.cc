// A GPU's programs divide rows by a reciprocal. The CPU runs them here, beside its own divisions.

#include <bit>
#include <cmath>
#include <random>

#include <absl/strings/match.h>
#include <absl/strings/substitute.h>

#include "driver/run/run.h"
#include "runtime/host/printer.h"
#include "tests/driver/jobs.h"

namespace meshloom {
namespace {

constexpr int64_t kColumns = 1 << 16;

// Divides every dividend by every divisor, and rounds to `result`.
void ExpectTheSameQuotients(const Literal& dividends, const Literal& divisors, const char* result,
                            bool by_reciprocal = true) {
  const std::string text = absl::Substitute(
      R"(ENTRY e {
        a = $0[$2,$3] broadcast($0[$3] parameter(0)), dimensions={1}
        b = $0[$2,$3] broadcast($0[$2] parameter(1)), dimensions={0}
        ROOT q = $1[$2,$3] convert(divide(a, b)) })",
      Name(dividends.shape().type()), result, divisors.shape().dim(0), kColumns);
  std::vector<Literal> quotients;
  for (const std::string target : {"cpu", "h100"}) {
    const Program program = Ok(Compile({{"test", text}, Ok(LoadTarget(target))}));
    EXPECT_EQ(absl::StrContains(Print(program.host), "multiply"), by_reciprocal && target != "cpu");
    quotients.push_back(
        Ok(meshloom::Run(program, BackendKind::kCpu, {dividends, divisors}, {})).results[0]);
  }
  for (int64_t i = 0; i < quotients[0].shape().element_count(); ++i) {
    if (quotients[0].GetBits(i) == quotients[1].GetBits(i)) continue;
    ASSERT_TRUE(std::isnan(quotients[0].GetDouble(i)) && std::isnan(quotients[1].GetDouble(i)))
        << dividends.GetDouble(i % kColumns) << " / " << divisors.GetDouble(i / kColumns) << " as "
        << result;
  }
}

Literal Filled(ElementType type, int64_t count, absl::FunctionRef<uint64_t(int64_t)> bits) {
  Literal literal(Shape(type, {count}));
  for (int64_t i = 0; i < count; ++i) literal.SetBits(i, bits(i));
  return literal;
}

TEST(Reciprocals, KeepEveryBf16Quotient) {
  const Literal all = Filled(ElementType::kBF16, kColumns, [](int64_t i) { return i; });
  // Every significand, among subnormal divisors, ordinary ones and the largest, and infinity.
  for (const uint64_t first : {0x0000, 0x3fc1, 0xff02}) {
    const Literal divisors = Filled(ElementType::kBF16, 128, [&](int64_t i) { return first + i; });
    ExpectTheSameQuotients(all, divisors, "bf16");
  }
}

TEST(Reciprocals, KeepQuotientsThatAreRoundedToAShortRange) {
  std::mt19937 random(1);
  const float specials[] = {0, -0.0F, INFINITY, NAN, 1e-45F, -3e-39F, 3e38F, 3, 7, 448};
  const Literal divisors = Filled(ElementType::kF32, 32, [&](int64_t i) -> uint32_t {
    return i < std::ssize(specials) ? std::bit_cast<uint32_t>(specials[i]) : random();
  });
  // Half of the dividends put some divisor's quotient within a bit or two of a tie.
  const Literal dividends = Filled(ElementType::kF32, kColumns, [&](int64_t i) -> uint32_t {
    if (i < std::ssize(specials)) return std::bit_cast<uint32_t>(specials[i]);
    if (i % 2 == 0) return random();
    const int digits = std::array{3, 4, 11}[random() % 3];
    const double tie = std::ldexp(random() % (2 << digits) | 1, -digits);
    const auto near = static_cast<float>(tie * divisors.GetDouble(random() % 32));
    return std::bit_cast<uint32_t>(near) + random() % 3 - 1;
  });
  for (const char* result : {"f16", "f8e4m3fn", "f8e5m2"}) {
    ExpectTheSameQuotients(dividends, divisors, result);
  }
  ExpectTheSameQuotients(dividends, divisors, "bf16", /*by_reciprocal=*/false);
}

}  // namespace
}  // namespace meshloom
