#include "driver/saved/program_codec.h"

#include <algorithm>
#include <bit>
#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <boost/pfr/core.hpp>
#include <google/protobuf/io/coded_stream.h>

#include "ir/enums.h"
#include "ir/limits.h"
#include "ir/mesh/sharding.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

namespace pbio = google::protobuf::io;

template <typename T>
concept Struct = std::is_aggregate_v<T>;

// Values that many steps share (origins, shardings, tables and groups) are written once. Each use
// is a number: 0 for none, 1 before a new value, and from 2 on for the values seen so far.
constexpr uint64_t kNewValue = 1;

class Writer {
 public:
  std::string Finish() && { return std::move(bytes_); }

  void operator()(std::integral auto value) {
    const int64_t wide = value;
    uint8_t buffer[10];
    const uint8_t* end = pbio::CodedOutputStream::WriteVarint64ToArray(
        (static_cast<uint64_t>(wide) << 1) ^ (wide >> 63), buffer);
    bytes_.append(reinterpret_cast<const char*>(buffer), end - buffer);
  }

  template <typename Enum>
    requires std::is_enum_v<Enum>
  void operator()(Enum value) {
    (*this)(static_cast<int>(value));
  }

  void operator()(double value) { (*this)(std::bit_cast<int64_t>(value)); }

  void operator()(const std::string& text) {
    (*this)(text.size());
    bytes_ += text;
  }

  template <typename T>
  void operator()(const std::vector<T>& values) {
    (*this)(values.size());
    for (const T& value : values) (*this)(value);
  }

  template <typename T>
  void operator()(const std::optional<T>& value) {
    (*this)(value.has_value());
    if (value) (*this)(*value);
  }

  template <typename... Ts>
  void operator()(const std::variant<Ts...>& value) {
    (*this)(value.index());
    std::visit(*this, value);
  }

  template <typename T>
  void operator()(const std::shared_ptr<const T>& value) {
    if (IsNew(value.get())) (*this)(*value);
  }

  void operator()(const Struct auto& value) { boost::pfr::for_each_field(value, std::ref(*this)); }

  // The job holds it.
  void operator()(const SourceText& /*source*/) {}

  void operator()(const Shape& shape) {
    (*this)(shape.type());
    (*this)(shape.dims());
  }

  void operator()(const Literal& literal) {
    (*this)(literal.shape());
    bytes_.append(reinterpret_cast<const char*>(literal.data()), literal.byte_size());
  }

  void operator()(const DeviceGroups& groups) {
    if (!IsNew(groups.empty() ? nullptr : groups.groups().data())) return;
    (*this)(std::vector<Dims>(groups.groups().begin(), groups.groups().end()));
  }

  void operator()(const HostExpr& expr) {
    (*this)(expr.kind());
    if (expr.kind() == HostExpr::Kind::kDeviceTable) {
      if (IsNew(&expr.table())) (*this)(expr.table());
    } else if (expr.kind() <= HostExpr::Kind::kCounter) {
      (*this)(expr.value());
    } else {
      (*this)(expr.operand(0));
      (*this)(expr.operand(1));
    }
  }

 private:
  bool IsNew(const void* address) {
    if (address == nullptr) {
      (*this)(0);
      return false;
    }
    const auto [entry, is_new] = numbers_.insert({address, kNewValue + 1 + numbers_.size()});
    (*this)(is_new ? kNewValue : entry->second);
    return is_new;
  }

  std::string bytes_;
  absl::flat_hash_map<const void*, uint64_t> numbers_;
};

// The first fault sticks, and every later read gives zero.
class Reader {
 public:
  Reader(absl::string_view bytes, const Program& program)
      : in_(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()), program_(program) {}

  bool finished() const { return ok_ && in_.BytesUntilLimit() == 0; }

  template <std::integral T>
  void operator()(T& value) {
    uint64_t bits = 0;
    Require(ok_ && in_.ReadVarint64(&bits));
    value = static_cast<T>(ok_ ? (bits >> 1) ^ -(bits & 1) : 0);
  }

  template <typename Enum>
    requires std::is_enum_v<Enum>
  void operator()(Enum& value) {
    value = static_cast<Enum>(UpTo(EnumSize<Enum>() - 1));
  }

  void operator()(double& value) { value = std::bit_cast<double>(Read<int64_t>()); }

  void operator()(std::string& text) { Require(in_.ReadString(&text, Count())); }

  template <typename T>
  void operator()(std::vector<T>& values) {
    if (!Require(++depth_ < kMaxDepth)) return;
    for (uint64_t left = Count(); left > 0 && ok_; --left) (*this)(values.emplace_back());
    --depth_;
  }

  template <typename T>
  void operator()(std::optional<T>& value) {
    if (Read<bool>()) (*this)(value.emplace());
  }

  template <typename... Ts>
  void operator()(std::variant<Ts...>& value) {
    const uint64_t index = UpTo(sizeof...(Ts) - 1);
    uint64_t alternative = 0;
    ((alternative++ == index ? (*this)(value.template emplace<Ts>()) : void()), ...);
  }

  template <typename T>
  void operator()(std::shared_ptr<const T>& value) {
    Shared(value, [this] { return std::make_shared<const T>(Read<T>()); });
  }

  void operator()(Struct auto& value) { boost::pfr::for_each_field(value, std::ref(*this)); }

  void operator()(SourceText& source) {
    if (Require(!std::exchange(has_source_, true))) source = program_.job.module.source();
  }

  void operator()(Shape& shape) {
    const auto type = Read<ElementType>();
    shape = Shape(type, Read<Dims>());
    const bool natural = std::ranges::all_of(shape.dims(), [](int64_t size) { return size >= 0; });
    if (!Require(shape.is_array() && natural && CheckLimits(shape).ok()))
      shape = Shape::Scalar(type);
  }

  void operator()(Literal& literal) {
    const auto shape = Read<Shape>();
    if (!Require(shape.byte_size() <= in_.BytesUntilLimit())) return;
    literal = Literal(shape);
    if (shape.byte_size() > 0) Require(in_.ReadRaw(literal.mutable_data(), shape.byte_size()));
  }

  void operator()(DeviceGroups& groups) {
    Shared(groups, [this] {
      auto lists = Read<std::vector<Dims>>();
      for (const Dims& list : lists) {
        for (const int64_t device : list) Require(device < kMaxDevices);
      }
      return ok_ ? DeviceGroups(std::move(lists)) : DeviceGroups();
    });
  }

  void operator()(HostExpr& expr) {
    const auto kind = Read<HostExpr::Kind>();
    if (kind == HostExpr::Kind::kConstant) {
      expr = Read<int64_t>();
    } else if (kind == HostExpr::Kind::kCounter) {
      expr = HostExpr::Counter(Read<int>());
    } else if (kind == HostExpr::Kind::kDeviceTable) {
      Shared(expr, [this] {
        auto table = Read<Dims>();
        const bool whole = Require(table.size() == program_.host.device_count);
        return whole ? HostExpr::DeviceTable(std::move(table)) : HostExpr();
      });
    } else if (Require(++depth_ < kMaxDepth)) {
      const auto first = Read<HostExpr>();
      expr = HostExpr::Binary(kind, first, Read<HostExpr>());
      --depth_;
    }
  }

 private:
  static constexpr int kMaxDepth = 8 * kMaxNesting;

  using SharedValue = std::variant<std::monostate, OriginPtr, std::shared_ptr<const SourceText>,
                                   ShardingPtr, MeshPtr, DeviceGroups, HostExpr>;

  bool Require(bool condition) { return ok_ = ok_ && condition; }

  template <typename T>
  T Read() {
    T value{};
    (*this)(value);
    return value;
  }

  uint64_t UpTo(uint64_t most) {
    const auto value = Read<uint64_t>();
    return Require(value <= most) ? value : 0;
  }

  // Whatever is counted takes a byte at least.
  uint64_t Count() { return UpTo(in_.BytesUntilLimit()); }

  template <typename T>
  void Shared(T& value, auto read_new) {
    const uint64_t number = UpTo(kNewValue + shared_.size());
    if (number == kNewValue) {
      const size_t slot = shared_.size();
      shared_.emplace_back();
      value = read_new();
      shared_[slot] = value;
    } else if (number > kNewValue) {
      const T* seen = std::get_if<T>(&shared_[number - kNewValue - 1]);
      if (Require(seen != nullptr)) value = *seen;
    }
  }

  pbio::CodedInputStream in_;
  const Program& program_;
  std::vector<SharedValue> shared_;
  int depth_ = 0;
  bool has_source_ = false;
  bool ok_ = true;
};

}  // namespace

std::string EncodeProgram(const Program& program) {
  Writer write;
  write(program.host);
  write(program.feedback);
  write(program.remarks);
  return std::move(write).Finish();
}

absl::StatusOr<Program> Renamed(const Program& program, const std::string& path) {
  // Decoding points every origin at the new job's source.
  Program copy = {.job = program.job, .code = program.code};
  copy.job.module = {path, program.job.module.source().text};
  MESHLOOM_TRY(DecodeProgram(EncodeProgram(program), copy));
  return copy;
}

absl::Status DecodeProgram(absl::string_view bytes, Program& program) {
  Reader read(bytes, program);
  read(program.host);
  read(program.feedback);
  read(program.remarks);
  const Signature& signature = program.host.signature;
  const auto fits = [&](const Donation& link) {
    return static_cast<size_t>(link.argument) < signature.arguments.size() &&
           static_cast<size_t>(link.result) < signature.results.size() &&
           signature.arguments[link.argument].shape == signature.results[link.result].shape;
  };
  if (read.finished() && std::ranges::all_of(program.feedback, fits)) return absl::OkStatus();
  return BadInput("its compiled form does not decode");
}

}  // namespace meshloom
