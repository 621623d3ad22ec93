#include "runtime/host/host_expr.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace meshloom {

struct HostExpr::Parts {
  Dims table;
  HostExpr operands[2];
  bool depends_on_device = false;
  int64_t divisor = 1;
};

namespace {

using Kind = HostExpr::Kind;

// Wraps around on overflow.
int64_t Apply(Kind kind, int64_t a, int64_t b) {
  const uint64_t x = a;
  const uint64_t y = b;
  switch (kind) {
    case Kind::kAdd:
      return x + y;
    case Kind::kSubtract:
      return x - y;
    case Kind::kMultiply:
      return x * y;
    case Kind::kDivide:
      if (b == -1) return -x;
      return b == 0 ? -1 : a / b;
    case Kind::kRemainder:
      if (b == -1) return 0;
      return b == 0 ? a : a % b;
    case Kind::kMinimum:
      return std::min(a, b);
    default:
      return std::max(a, b);
  }
}

int64_t Magnitude(int64_t value) { return value == INT64_MIN ? int64_t{1} << 62 : std::abs(value); }

int64_t DivisorOf(Kind kind, const HostExpr& a, const HostExpr& b) {
  const int64_t x = a.KnownDivisor();
  const int64_t y = b.KnownDivisor();
  if (kind == Kind::kMultiply) {
    int64_t product = 0;
    return __builtin_mul_overflow(x, y, &product) ? 1 : product;
  }
  if (kind == Kind::kDivide) return b.AsConstant() && y != 0 && x % y == 0 ? x / y : 1;
  return std::gcd(x, y);
}

// Neither operand needs a counter.
HostExpr Fold(Kind kind, const HostExpr& a, const HostExpr& b) {
  if (a.AsConstant() && b.AsConstant()) return Apply(kind, a.value(), b.value());
  Dims values((a.AsConstant() ? b : a).table().size());
  for (size_t device = 0; device < values.size(); ++device) {
    values[device] = Apply(kind, a.Evaluate(device, {}), b.Evaluate(device, {}));
  }
  return HostExpr::DeviceTable(std::move(values));
}

std::string TableText(const Dims& table) {
  constexpr size_t kShown = 16;
  return absl::StrCat("{", absl::StrJoin(DimSpan(table).subspan(0, kShown), ","),
                      table.size() > kShown ? ",..." : "", "}[device]");
}

}  // namespace

HostExpr HostExpr::DeviceTable(Dims values) {
  if (values.empty()) return 0;
  if (std::ranges::adjacent_find(values, std::not_equal_to()) == values.end()) return values[0];
  int64_t divisor = 0;
  for (int64_t value : values) divisor = std::gcd(divisor, Magnitude(value));
  HostExpr result;
  result.kind_ = Kind::kDeviceTable;
  result.parts_ = std::make_shared<const Parts>(
      Parts{.table = std::move(values), .depends_on_device = true, .divisor = divisor});
  return result;
}

HostExpr HostExpr::Counter(int counter) {
  HostExpr result(counter);
  result.kind_ = Kind::kCounter;
  return result;
}

HostExpr HostExpr::Binary(Kind kind, const HostExpr& a, const HostExpr& b) {
  if (!a.DependsOnCounters() && !b.DependsOnCounters()) return Fold(kind, a, b);
  const bool associative = kind == Kind::kAdd || kind == Kind::kMultiply;
  if (associative && !a.DependsOnCounters()) return Binary(kind, b, a);
  if (b.AsConstant() == 0 && (kind == Kind::kAdd || kind == Kind::kSubtract)) return a;
  if (b.AsConstant() == 1 && (kind == Kind::kMultiply || kind == Kind::kDivide)) return a;
  if (b.AsConstant() == 0 && kind == Kind::kMultiply) return 0;
  if (associative && a.kind() == kind && !b.DependsOnCounters() &&
      !a.operand(1).DependsOnCounters()) {
    return Binary(kind, a.operand(0), Fold(kind, a.operand(1), b));
  }
  HostExpr result;
  result.kind_ = kind;
  result.parts_ = std::make_shared<const Parts>(
      Parts{.operands = {a, b},
            .depends_on_device = a.DependsOnDevice() || b.DependsOnDevice(),
            .divisor = DivisorOf(kind, a, b)});
  return result;
}

const Dims& HostExpr::table() const { return parts_->table; }

const HostExpr& HostExpr::operand(int i) const { return parts_->operands[i]; }

std::optional<int64_t> HostExpr::AsConstant() const {
  if (kind_ != Kind::kConstant) return std::nullopt;
  return value_;
}

bool HostExpr::DependsOnDevice() const { return parts_ != nullptr && parts_->depends_on_device; }

bool HostExpr::DependsOnCounters() const { return kind_ >= Kind::kCounter; }

int64_t HostExpr::KnownDivisor() const {
  if (kind_ == Kind::kConstant) return Magnitude(value_);
  return parts_ == nullptr ? 1 : parts_->divisor;
}

int64_t HostExpr::Evaluate(int64_t device, DimSpan counters) const {
  switch (kind_) {
    case Kind::kConstant:
      return value_;
    case Kind::kDeviceTable:
      return parts_->table[device];
    case Kind::kCounter:
      return counters[value_];
    default:
      return Apply(kind_, operand(0).Evaluate(device, counters),
                   operand(1).Evaluate(device, counters));
  }
}

std::string HostExpr::ToString() const {
  if (kind_ == Kind::kConstant) return absl::StrCat(value_);
  if (kind_ == Kind::kDeviceTable) return TableText(table());
  if (kind_ == Kind::kCounter) return absl::StrCat("i", value_);
  const std::string a = operand(0).ToString();
  const std::string b = operand(1).ToString();
  if (kind_ >= Kind::kMinimum) {
    return absl::StrCat(kind_ == Kind::kMinimum ? "min(" : "max(", a, ", ", b, ")");
  }
  constexpr const char* kSymbols[] = {" + ", " - ", " * ", " / ", " % "};
  return absl::StrCat("(", a, kSymbols[static_cast<int>(kind_) - static_cast<int>(Kind::kAdd)], b,
                      ")");
}

bool HostExpr::operator==(const HostExpr& other) const {
  if (kind_ != other.kind_ || value_ != other.value_) return false;
  if (parts_ == other.parts_) return true;
  return table() == other.table() && operand(0) == other.operand(0) &&
         operand(1) == other.operand(1);
}

HostExpr operator+(const HostExpr& a, const HostExpr& b) {
  return HostExpr::Binary(Kind::kAdd, a, b);
}

HostExpr operator*(const HostExpr& a, const HostExpr& b) {
  return HostExpr::Binary(Kind::kMultiply, a, b);
}

}  // namespace meshloom
