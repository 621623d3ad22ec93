#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "ir/values/dims.h"

namespace meshloom {

// An integer that the host can work out: a function of the device id and of loop counters.
// Construction folds whatever needs no counter to a constant or to a table by device.
class HostExpr {
 public:
  enum class Kind : uint8_t {
    kConstant,
    kDeviceTable,
    kCounter,  // Trips that a loop has finished.
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,  // As in HLO: truncates, and x / 0 is -1.
    kRemainder,
    kMinimum,
    kMaximum,
  };

  HostExpr(int64_t constant = 0) : value_(constant) {}  // Implicit.
  static HostExpr DeviceTable(Dims values);
  static HostExpr Counter(int counter);
  static HostExpr Binary(Kind kind, const HostExpr& a, const HostExpr& b);

  Kind kind() const { return kind_; }
  int64_t value() const { return value_; }  // The constant, or the counter's number.
  const Dims& table() const;
  const HostExpr& operand(int i) const;

  std::optional<int64_t> AsConstant() const;
  bool DependsOnDevice() const;
  bool DependsOnCounters() const;
  // A number that divides every value; zero if the value is always zero.
  int64_t KnownDivisor() const;

  int64_t Evaluate(int64_t device, DimSpan counters) const;

  std::string ToString() const;
  bool operator==(const HostExpr& other) const;

 private:
  struct Parts;

  Kind kind_ = Kind::kConstant;
  int64_t value_ = 0;
  std::shared_ptr<const Parts> parts_;
};

HostExpr operator+(const HostExpr& a, const HostExpr& b);
HostExpr operator*(const HostExpr& a, const HostExpr& b);

}  // namespace meshloom
