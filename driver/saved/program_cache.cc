#include "driver/saved/program_cache.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include "driver/saved/program_codec.h"
#include "driver/saved/saved_program.h"
#include "driver/units.h"
#include "runtime/files.h"

namespace meshloom {
namespace {

// Entries hold their whole job, so two jobs with one name only evict each other.
std::string EntryPath(const std::string& folder, const CompileJob& job) {
  return absl::StrFormat("%s/%016x.meshloom", folder, std::hash<std::string>()(JobKey(job)));
}

// The folder may also hold the user's own files.
bool IsEntry(const std::filesystem::path& path) {
  const std::string stem = path.stem();
  return path.extension() == ".meshloom" && stem.size() == 16 &&
         std::ranges::all_of(stem, absl::ascii_isxdigit);
}

// Keeps the entries that were used last, and always `stored`, whatever the clocks say. Other
// processes may be removing the same files.
void Trim(const std::string& folder, const std::filesystem::path& stored, int64_t limit) {
  std::vector<std::pair<std::filesystem::file_time_type, std::filesystem::path>> entries;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (IsEntry(entry.path())) entries.emplace_back(entry.last_write_time(error), entry.path());
  }
  std::ranges::sort(entries, std::greater(), [&](const auto& entry) {
    return std::pair(entry.second.filename() == stored.filename(), entry.first);
  });
  for (const auto& [used, path] : entries) {
    const int64_t bytes = std::filesystem::file_size(path, error);
    if (!error) limit -= bytes;
    if (limit < 0 && path != entries[0].second) std::filesystem::remove(path, error);
  }
}

}  // namespace

std::optional<Program> FindCached(const std::string& folder, const CompileJob& job) {
  const std::string path = EntryPath(folder, job);
  absl::StatusOr<SavedProgram> saved = ReadModuleOrProgram(path);
  if (!saved.ok() || !saved->program || JobKey(saved->job) != JobKey(job)) return std::nullopt;
  std::error_code ignored;
  std::filesystem::last_write_time(path, std::filesystem::file_time_type::clock::now(), ignored);
  if (saved->job.module.source().path == job.module.source().path) return std::move(saved->program);
  absl::StatusOr<Program> renamed = Renamed(*saved->program, job.module.source().path);
  return renamed.ok() ? std::optional(*std::move(renamed)) : std::nullopt;
}

absl::Status StoreCached(const std::string& folder, const Program& program) {
  MESHLOOM_TRY(CreateFolder(folder));
  const char* size = std::getenv("MESHLOOM_CACHE_SIZE");
  MESHLOOM_ASSIGN(const int64_t limit, ParseBytes(size != nullptr ? size : "2GiB"));
  const std::string path = EntryPath(folder, program.job);
  MESHLOOM_TRY(SaveProgram(program, path));
  Trim(folder, path, limit);
  return absl::OkStatus();
}

}  // namespace meshloom
