#include "tools/outputs.h"

#include <filesystem>
#include <string>
#include <vector>

#include <fnmatch.h>

#include "driver/run/inputs.h"
#include "ir/status.h"
#include "runtime/files.h"

namespace meshloom {
namespace {

struct NamedFile {
  const char* role;
  std::string path;
};

std::vector<NamedFile> FilesRead(const Flags& flags) {
  std::vector<NamedFile> files = {
      {"the module", flags.module}, {"--expect", flags.expect}, {"--target", flags.target}};
  for (const std::string& input : flags.inputs) files.push_back({"--inputs", PathIn(input)});
  for (NamedFile& file : files) {
    if (file.path == "-") file.path = "/dev/stdin";
  }
  std::error_code ignored;
  std::erase_if(files, [&](const NamedFile& file) {
    return !std::filesystem::is_regular_file(file.path, ignored);
  });
  return files;
}

// Whether --dump-dir may write a graph under the file's name.
bool IsAmongDumps(const std::string& path, const std::string& folder) {
  std::error_code ignored;
  const std::filesystem::path file = std::filesystem::canonical(path, ignored);
  return std::filesystem::equivalent(file.parent_path(), folder, ignored) &&
         fnmatch("[0-9][0-9][0-9]*-*.hlo", file.filename().c_str(), 0) == 0;
}

}  // namespace

absl::Status CheckOutputs(const Flags& flags) {
  std::vector<NamedFile> taken = FilesRead(flags);
  for (const auto& [role, path] : taken) {
    if (!IsAmongDumps(path, flags.dump_dir)) continue;
    return BadInput("--dump-dir could replace ", path, ", the file of ", role,
                    "; choose another folder");
  }
  const NamedFile outputs[] = {{"--output", flags.output},
                               {"--stats", flags.stats},
                               {"--trace", flags.trace},
                               {"--html", flags.html},
                               {"--json", flags.json}};
  for (const NamedFile& output : outputs) {
    if (output.path.empty() || output.path == "-") continue;
    for (const auto& [role, path] : taken) {
      if (!IsSameFile(output.path, path)) continue;
      return BadInput(output.role, "=", output.path, " would replace ", path, ", the file of ",
                      role, "; choose another name");
    }
    MESHLOOM_TRY(CheckWritable(output.path));
    taken.push_back(output);
  }
  return absl::OkStatus();
}

}  // namespace meshloom
