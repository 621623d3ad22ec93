#pragma once

#include <cmath>
#include <optional>

#include "ir/ops/opcode.h"

namespace meshloom {

// Calls `visit` with what the C library has for `opcode`, as a lambda of one or two floats or
// doubles. Gives nothing for any other op.
template <typename Result>
std::optional<Result> WithMathFunction(Opcode opcode, auto visit) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case kAbs: return visit([](auto x) { return std::abs(x); });
    case kAcos: return visit([](auto x) { return std::acos(x); });
    case kAcosh: return visit([](auto x) { return std::acosh(x); });
    case kAsin: return visit([](auto x) { return std::asin(x); });
    case kAsinh: return visit([](auto x) { return std::asinh(x); });
    case kAtan: return visit([](auto x) { return std::atan(x); });
    case kAtanh: return visit([](auto x) { return std::atanh(x); });
    case kCbrt: return visit([](auto x) { return std::cbrt(x); });
    case kCeil: return visit([](auto x) { return std::ceil(x); });
    case kCos: return visit([](auto x) { return std::cos(x); });
    case kCosh: return visit([](auto x) { return std::cosh(x); });
    case kErf: return visit([](auto x) { return std::erf(x); });
    case kExp: return visit([](auto x) { return std::exp(x); });
    case kExp2: return visit([](auto x) { return std::exp2(x); });
    case kExpm1: return visit([](auto x) { return std::expm1(x); });
    case kFloor: return visit([](auto x) { return std::floor(x); });
    case kLog: return visit([](auto x) { return std::log(x); });
    case kLog1p: return visit([](auto x) { return std::log1p(x); });
    case kLog2: return visit([](auto x) { return std::log2(x); });
    case kRoundNearestAfz: return visit([](auto x) { return std::round(x); });
    case kRoundNearestEven: return visit([](auto x) { return std::nearbyint(x); });
    case kSin: return visit([](auto x) { return std::sin(x); });
    case kSinh: return visit([](auto x) { return std::sinh(x); });
    case kSqrt: return visit([](auto x) { return std::sqrt(x); });
    case kTan: return visit([](auto x) { return std::tan(x); });
    case kTanh: return visit([](auto x) { return std::tanh(x); });
    case kRsqrt: return visit([](auto x) { return 1 / std::sqrt(x); });
    case kAtan2: return visit([](auto a, auto b) { return std::atan2(a, b); });
    case kPower: return visit([](auto a, auto b) { return std::pow(a, b); });
    case kRemainder: return visit([](auto a, auto b) { return std::fmod(a, b); });
    default: return std::nullopt;
  }
  // clang-format on
}

}  // namespace meshloom
