#include "target/target_text.h"

#include <cmath>
#include <string>
#include <type_traits>

#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include "target/machine.h"
#include "target/target.pb.h"

namespace meshloom {
namespace {

namespace pb = google::protobuf;

constexpr int kFormatVersion = 2;

// A field of the text that must be given, or that may be left at zero.
enum class Need : uint8_t { kPositive, kOptional };

// Visits each number of a target, with the part it belongs to ("" for none) and its field's name.
void ForEachNumber(auto& target, auto&& visit) {
  visit("", "compute_capability", target.compute_capability,
        target.is_cuda() ? Need::kPositive : Need::kOptional);
  visit("", "processors", target.processors, target.is_cuda() ? Need::kPositive : Need::kOptional);
  visit("", "f64_flops", target.f64_flops, Need::kOptional);
  visit("", "f32_flops", target.f32_flops, Need::kPositive);
  visit("", "tf32_flops", target.tf32_flops, Need::kOptional);
  visit("", "half_flops", target.half_flops, Need::kOptional);
  visit("", "f8_flops", target.f8_flops, Need::kOptional);
  visit("", "int8_flops", target.int8_flops, Need::kOptional);
  visit("", "memory_bytes", target.memory_bytes,
        target.is_cuda() ? Need::kPositive : Need::kOptional);
  visit("", "memory_bytes_per_second", target.memory_bytes_per_second, Need::kPositive);
  visit("", "kernel_launch_seconds", target.kernel_launch_seconds, Need::kOptional);
  visit("", "collective_launch_seconds", target.collective_launch_seconds, Need::kOptional);
  visit("", "collective_processors", target.collective_processors, Need::kOptional);
  visit("", "devices_per_node", target.devices_per_node, Need::kPositive);
  visit("intra_node", "bytes_per_second", target.intra_node.bytes_per_second, Need::kPositive);
  visit("intra_node", "latency_seconds", target.intra_node.latency_seconds, Need::kOptional);
  visit("inter_node", "bytes_per_second", target.inter_node.bytes_per_second, Need::kPositive);
  visit("inter_node", "latency_seconds", target.inter_node.latency_seconds, Need::kOptional);

  const auto optional = [&](const char* part, const char* name, auto& value) {
    visit(part, name, value, Need::kOptional);
  };
  optional("", "instructions_per_second", target.instructions_per_second);
  optional("", "read_back_seconds", target.read_back_seconds);
  optional("", "devices_per_process", target.devices_per_process);
  optional("host_link", "bytes_per_second", target.host_link.bytes_per_second);
  optional("host_link", "latency_seconds", target.host_link.latency_seconds);
  if (!target.is_cuda()) return;
  optional("cublas", "latency_seconds", target.cublas.latency_seconds);
  optional("cublas", "memory_share", target.cublas.memory_share);
  optional("cublas", "sustained_share", target.cublas.sustained_share);
  optional("cublas", "half_rate_intensity", target.cublas.half_rate_intensity);
  optional("nccl", "low_latency_share", target.nccl.low_latency_share);
  optional("nccl", "bulk_hop_seconds", target.nccl.bulk_hop_seconds);
  optional("nccl", "channel_bytes_per_second", target.nccl.channel_bytes_per_second);
  optional("nccl", "send_latency_seconds", target.nccl.send_latency_seconds);
  optional("nccl", "send_share", target.nccl.send_share);
  optional("nccl", "peer_share", target.nccl.peer_share);
  optional("nccl", "switch_latency_seconds", target.nccl.switch_latency_seconds);
  optional("nccl", "switch_share", target.nccl.switch_share);
}

// One numeric field of the message.
class NumberField {
 public:
  NumberField(proto::Target& target, const std::string& part, const std::string& name)
      : message_(part.empty() ? &target
                              : target.GetReflection()->MutableMessage(
                                    &target, target.GetDescriptor()->FindFieldByName(part))),
        access_(message_->GetReflection()),
        field_(message_->GetDescriptor()->FindFieldByName(name)) {}

  void Get(int& value) const { value = access_->GetInt32(*message_, field_); }
  void Get(int64_t& value) const { value = access_->GetInt64(*message_, field_); }
  void Get(double& value) const { value = access_->GetDouble(*message_, field_); }
  void Set(int value) const { access_->SetInt32(message_, field_, value); }
  void Set(int64_t value) const { access_->SetInt64(message_, field_, value); }
  void Set(double value) const { access_->SetDouble(message_, field_, value); }

 private:
  pb::Message* message_;
  const pb::Reflection* access_;
  const pb::FieldDescriptor* field_;
};

class FirstError : public pb::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view message) override {
#else
  void AddError(int line, int column, const std::string& message) override {
#endif
    if (text.empty()) text = absl::StrCat(line + 1, ":", column + 1, ": error: ", message);
  }

  std::string text;
};

absl::StatusOr<proto::Target> ParseMessage(absl::string_view path, absl::string_view text) {
  if (absl::StartsWith(text, "\xFF\xFE") || absl::StartsWith(text, "\xFE\xFF")) {
    return BadInput(path, " is UTF-16; save a target file as UTF-8");
  }
  proto::Target message;
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  const bool parsed =
      parser.ParseFromString(std::string(absl::StripPrefix(text, "\xEF\xBB\xBF")), &message);
  if (message.format_version() > kFormatVersion) {
    return BadInput(path, " has format_version ", message.format_version(),
                    ", which needs a newer meshloom; this one reads ", kFormatVersion);
  }
  if (!parsed) return BadInput(path, ":", error.text);
  if (message.format_version() < 1) {
    return BadInput(path, ": a target file needs the line 'format_version: ", kFormatVersion, "'");
  }
  return message;
}

}  // namespace

absl::StatusOr<Target> ParseTarget(absl::string_view path, absl::string_view text) {
  MESHLOOM_ASSIGN(proto::Target message, ParseMessage(path, text));
  // A field that the text leaves out keeps the value that it has here.
  Target target = {.processors = 0, .devices_per_node = 0};
  target.name = message.name().empty() ? std::string(path) : std::string(message.name());
  target.kind = message.kind() == proto::Target::CUDA ? Target::Kind::kCuda : Target::Kind::kCpu;
  target.estimated = message.estimated();
  absl::Status status;
  ForEachNumber(target, [&](const char* part, const char* name, auto& value, Need need) {
    const auto otherwise = value;
    NumberField(message, part, name).Get(value);
    if (value == 0) value = otherwise;
    if (!std::isfinite(value) || value < 0 || (value == 0 && need == Need::kPositive)) {
      status.Update(BadInput(path, ": ", part, *part == '\0' ? "" : ".", name, " must be ",
                             need == Need::kPositive ? "given, and positive" : "zero or more"));
    } else if (absl::EndsWith(name, "_share") && value > 1) {
      status.Update(BadInput(path, ": ", part, ".", name, " is a share, so at most 1"));
    }
  });
  MESHLOOM_TRY(status);
  if (target.processors == 0) target.processors = MachineCores();
  if (target.memory_bytes == 0) target.memory_bytes = MachineMemoryBytes();
  return target;
}

std::string PrintTarget(const Target& target) {
  proto::Target message;
  message.set_format_version(kFormatVersion);
  message.set_name(target.name);
  message.set_estimated(target.estimated);
  message.set_kind(target.is_cuda() ? proto::Target::CUDA : proto::Target::CPU);
  ForEachNumber(target, [&](const char* part, const char* name, auto value, Need /*need*/) {
    NumberField(message, part, name).Set(value);
  });
  std::string text;
  pb::TextFormat::PrintToString(message, &text);
  return text;
}

}  // namespace meshloom
