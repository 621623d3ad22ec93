#include "driver/saved/saved_program.h"

#include <cstring>
#include <utility>

#include <absl/strings/match.h>
#include <zlib.h>

#include "driver/options.h"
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

proto::SavedProgram MessageOf(const CompileJob& job) {
  proto::SavedProgram message;
  message.set_release(kRelease);
  message.set_source_path(job.module.source().path);
  message.set_source_text(job.module.source().text);
  message.set_options(SaveOptions(job.options));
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
  saved.job.module = {message.source_path(), std::move(*message.mutable_source_text())};
  const absl::StatusOr<CompileOptions> options = LoadSavedOptions(message.options());
  if (!options.ok()) return Damaged(options.status().message());
  saved.job.options = *options;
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
  return SavedProgram{.job = {.module = {name, std::string(file.text())}}};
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
