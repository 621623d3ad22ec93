#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/types/span.h>

namespace meshloom {

// A bool takes one byte, which is 0 or 1. 4-bit integers lie two to a byte, the first in the low
// half, with no gap between rows. Complex numbers are stored as std::complex is.
enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat8E4M3FN,
  kFloat8E5M2,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kInt4,
  kUint4,
  kFloat8E3M4,
  kFloat8E4M3,
  kFloat8E4M3B11FNUZ,
  kFloat8E4M3FNUZ,
  kFloat8E5M2FNUZ,
  kFloat8E8M0FNU,
  kComplex64,
  kComplex128,
};

template <typename T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr DType DTypeOf() {
  if (std::is_same_v<T, bool>) return DType::kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  const int doublings = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
  return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? DType::kInt8 : DType::kUint8) +
                            doublings);
}

template <typename T>
  requires std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>
constexpr DType DTypeOf() {
  return sizeof(T) == 8 ? DType::kComplex64 : DType::kComplex128;
}

// A whole, row-major array in host memory. It never changes, and copies share their bytes.
class Array {
 public:
  // These copy the elements.
  static absl::StatusOr<Array> FromBytes(DType type, std::vector<int64_t> dims,
                                         absl::Span<const std::byte> bytes);
  template <typename T>
  static absl::StatusOr<Array> From(std::vector<int64_t> dims, absl::Span<const T> values) {
    return FromBytes(
        DTypeOf<T>(), std::move(dims),
        {reinterpret_cast<const std::byte*>(values.data()), values.size() * sizeof(T)});
  }

  // Copies nothing: `data`, aligned for its type, must not change while the array or a copy lives.
  static absl::StatusOr<Array> Borrow(DType type, std::vector<int64_t> dims,
                                      std::shared_ptr<const void> data, size_t byte_size);

  DType type() const;
  const std::vector<int64_t>& dims() const;
  absl::Span<const std::byte> bytes() const;

  // It is an error if the array has another type.
  template <typename T>
  absl::StatusOr<absl::Span<const T>> values() const {
    if (type() != DTypeOf<T>()) return WrongType(DTypeOf<T>());
    return absl::MakeSpan(reinterpret_cast<const T*>(bytes().data()), bytes().size() / sizeof(T));
  }

 private:
  friend class Internals;
  struct State;

  explicit Array(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  absl::Status WrongType(DType wanted) const;

  std::shared_ptr<const State> state_;
};

// An argument or result of a program.
struct ArrayInfo {
  std::string name;
  DType type = DType::kFloat32;
  std::vector<int64_t> dims;
  std::string sharding;  // For people, such as "[{data}, {}]".
  // The mesh axes that split each dimension, major first. Part of an axis is written "y:(1)2".
  std::vector<std::vector<std::string>> axes;
  bool on_host = false;  // Each device keeps its shard in pinned host memory.
};

}  // namespace meshloom
