#include "driver/saved/saved_program.h"

#include <cstring>
#include <utility>

#include <absl/strings/match.h>
#include <zlib.h>

#include "driver/saved/build_identity.h"
#include "driver/saved/program_codec.h"
#include "driver/saved/saved_program.pb.h"
#include "ir/limits.h"
#include "runtime/files.h"
#include "runtime/verifier/verifier.h"
#include "target/target_text.h"

namespace meshloom {
namespace {

constexpr absl::string_view kMagic = "\x89MLOOM\r\n";
constexpr uint32_t kFormatVersion = 1;
constexpr size_t kMaxMessageBytes = INT32_MAX;  // Protobuf's limit.

struct Preamble {
  char magic[kMagic.size()];
  uint32_t version;
  uint32_t checksum;
};

uint32_t Checksum(absl::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

absl::Status Damaged(absl::string_view why) {
  return BadInput("the saved program is damaged (", why,
                  "); make it again with `meshloom compile --output`");
}

// The bindings fail to compile when an option is added, until it is saved too.
void WriteOptions(const CompileOptions& options, proto::SavedProgram::Options& message) {
  const auto& [devices, collective_matmul, duplicate_windowed_loops, allow_tf32,
               drop_debug_callbacks, memory_limit] = options;
  if (devices) message.set_devices(*devices);
  message.set_collective_matmul(
      static_cast<proto::SavedProgram::Options::CollectiveMatmul>(collective_matmul));
  message.set_duplicate_windowed_loops(duplicate_windowed_loops);
  message.set_allow_tf32(allow_tf32);
  message.set_drop_debug_callbacks(drop_debug_callbacks);
  if (memory_limit) message.set_memory_limit(*memory_limit);
}

absl::StatusOr<CompileOptions> ReadOptions(const proto::SavedProgram::Options& message) {
  if (!proto::SavedProgram::Options::CollectiveMatmul_IsValid(message.collective_matmul()) ||
      (message.has_devices() && (message.devices() < 1 || message.devices() > kMaxDevices))) {
    return Damaged("an option is out of range");
  }
  CompileOptions options = {
      .collective_matmul = static_cast<CollectiveMatmul>(message.collective_matmul()),
      .duplicate_windowed_loops = message.duplicate_windowed_loops(),
      .allow_tf32 = message.allow_tf32(),
      .drop_debug_callbacks = message.drop_debug_callbacks()};
  if (message.has_devices()) options.devices = message.devices();
  if (message.has_memory_limit()) options.memory_limit = message.memory_limit();
  return options;
}

proto::SavedProgram MessageOf(const CompileJob& job) {
  proto::SavedProgram message;
  message.set_release(kRelease);
  message.set_source_path(job.source.path);
  message.set_source_text(job.source.text);
  WriteOptions(job.options, *message.mutable_options());
  message.set_target(PrintTarget(job.target));
  message.mutable_compiled()->set_build(kBuildHash);
  return message;
}

absl::StatusOr<Program> ReadCompiled(proto::SavedProgram::Compiled& message,
                                     const CompileJob& job) {
  Program program = {.job = job};
  absl::Status status = DecodeProgram(message.program(), program);
  Remarks repeated_warnings;
  if (status.ok()) status = Verify(program.host, repeated_warnings);
  if (!status.ok()) return Damaged(status.message());
  for (proto::SavedProgram::CodeObject& code : *message.mutable_code()) {
    for (const int kernel : code.kernels()) {
      if (static_cast<size_t>(kernel) >= program.host.kernels.size()) {
        return Damaged("it has code for a kernel that it lacks");
      }
    }
    program.code.push_back({{code.kernels().begin(), code.kernels().end()},
                            std::move(*code.mutable_binary()),
                            std::move(*code.mutable_portable())});
  }
  return program;
}

}  // namespace

// A file that went through a text-mode copy keeps the start of the magic, and is then refused as
// damaged rather than as bad HLO.
bool IsSavedProgram(absl::string_view bytes) {
  return absl::StartsWith(bytes, kMagic.substr(0, 6));
}

absl::StatusOr<std::string> SerializeProgram(const Program& program) {
  proto::SavedProgram message = MessageOf(program.job);
  proto::SavedProgram::Compiled& compiled = *message.mutable_compiled();
  compiled.set_program(EncodeProgram(program));
  for (const CodeObject& code : program.code) {
    proto::SavedProgram::CodeObject& object = *compiled.add_code();
    object.mutable_kernels()->Add(code.kernels.begin(), code.kernels.end());
    object.set_binary(code.binary);
    object.set_portable(code.portable);
  }
  if (message.ByteSizeLong() > kMaxMessageBytes) {
    return BadInput("a saved program is limited to 2 GiB; pass large constants as arguments");
  }
  std::string bytes(sizeof(Preamble), '\0');
  if (!message.AppendToString(&bytes)) return InternalError("cannot serialize the program");
  Preamble preamble = {.version = kFormatVersion,
                       .checksum = Checksum(absl::string_view(bytes).substr(sizeof(Preamble)))};
  kMagic.copy(preamble.magic, kMagic.size());
  std::memcpy(bytes.data(), &preamble, sizeof preamble);
  return bytes;
}

absl::StatusOr<SavedProgram> ParseSavedProgram(absl::string_view bytes) {
  Preamble preamble;
  if (bytes.size() < sizeof preamble) return Damaged("it is cut short");
  if (!absl::StartsWith(bytes, kMagic)) return Damaged("it was copied as text");
  std::memcpy(&preamble, bytes.data(), sizeof preamble);
  bytes.remove_prefix(sizeof preamble);
  if (preamble.version > kFormatVersion) {
    return BadInput("the saved program has format version ", preamble.version,
                    ", from a newer meshloom; this is ", kRelease, ", which reads up to version ",
                    kFormatVersion, ". Upgrade, or compile the module again");
  }
  if (preamble.version == 0 || preamble.checksum != Checksum(bytes)) {
    return Damaged("its checksum does not match; it may be truncated");
  }
  proto::SavedProgram message;
  if (bytes.size() > kMaxMessageBytes || !message.ParseFromArray(bytes.data(), bytes.size())) {
    return Damaged("it does not parse");
  }
  SavedProgram saved = {.release = message.release().empty() ? "?" : message.release()};
  saved.job.source = {message.source_path(), std::move(*message.mutable_source_text())};
  MESHLOOM_ASSIGN(saved.job.options, ReadOptions(message.options()));
  MESHLOOM_ASSIGN(saved.job.target, ParseTarget("its target", message.target()));
  if (message.compiled().build() == kBuildHash) {
    MESHLOOM_ASSIGN(saved.program, ReadCompiled(*message.mutable_compiled(), saved.job));
  }
  return saved;
}

std::string JobKey(const CompileJob& job) {
  proto::SavedProgram message = MessageOf(job);
  message.clear_source_path();
  return message.SerializeAsString();
}

absl::Status SaveProgram(const Program& program, const std::string& path) {
  MESHLOOM_ASSIGN(const std::string bytes, SerializeProgram(program));
  return WriteFile(path, {bytes});
}

absl::StatusOr<SavedProgram> ReadModuleOrProgram(const std::string& path) {
  MESHLOOM_ASSIGN(const SharedBytes file, ReadFile(path, sizeof(Preamble) + kMaxMessageBytes));
  const std::string name = path == "-" ? "<stdin>" : path;
  if (IsSavedProgram(file.text())) {
    absl::StatusOr<SavedProgram> saved = ParseSavedProgram(file.text());
    if (!saved.ok()) return BadInput(name, ": ", saved.status().message());
    return saved;
  }
  if (file.size > kMaxTextBytes) {
    return BadInput(name, " is above the limit of ", kMaxTextBytes >> 20,
                    " MiB for a module; pass large constants as arguments");
  }
  return SavedProgram{.job = {.source = {name, std::string(file.text())}}};
}

std::optional<Program> TakeIfCurrent(SavedProgram& saved, const CompileJob& job,
                                     std::string& notice) {
  if (saved.release.empty()) return std::nullopt;
  std::string why;
  if (!saved.program) {
    why = absl::StrCat("by another build of meshloom (release ", saved.release, ")");
  } else if (PrintTarget(saved.job.target) != PrintTarget(job.target)) {
    why =
        absl::StrCat("for other hardware (", saved.job.target.name, ", not ", job.target.name, ")");
  } else if (saved.job.options != job.options) {
    why = "with other options";
  } else {
    return std::exchange(saved.program, std::nullopt);
  }
  notice = absl::StrCat("the program was saved ", why, "; recompiling it from its embedded source");
  return std::nullopt;
}

}  // namespace meshloom
