#include "backend_cpu/machine.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <sched.h>
#include <unistd.h>

#include "ir/values/dims.h"

namespace meshloom::cpu {
namespace {

constexpr int kMaxThreads = 1024;

// The number that is word `position` of a file; absent for "max" and for a missing file.
std::optional<int64_t> ReadNumber(const std::string& path, int position = 0) {
  std::ifstream file(path);
  std::string word;
  for (int i = 0; i <= position; ++i) file >> word;
  int64_t number = 0;
  if (!file || !absl::SimpleAtoi(word, &number) || number < 0) return std::nullopt;
  return number;
}

// The number that follows `key` in a file.
std::optional<int64_t> ReadField(const std::string& path, absl::string_view key) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (int64_t number = 0; word == key && file >> number) return number;
  }
  return std::nullopt;
}

// The folders of this process's cgroup and of its ancestors, whose limits also apply.
std::vector<std::string> CgroupFolders(absl::string_view controller) {
  std::vector<std::string> folders;
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<absl::string_view> names = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(names, controller) == 0) continue;
    std::string folder = "/sys/fs/cgroup/" + fields[1];
    folders.push_back(folder);
    for (absl::string_view part : absl::StrSplit(fields[2], '/', absl::SkipEmpty())) {
      folders.push_back(folder.append("/").append(part.data(), part.size()));
    }
  }
  return folders;
}

int64_t CoresInAffinityMask() {
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
#endif
  return std::thread::hardware_concurrency();
}

}  // namespace

absl::string_view Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int UsableCores(int processes) {
  if (int count = 0; absl::SimpleAtoi(Environment("MESHLOOM_CPU_THREADS"), &count) && count > 0) {
    return std::min(count, kMaxThreads);
  }
  int64_t cores = CoresInAffinityMask();
  if (cores == sysconf(_SC_NPROCESSORS_ONLN)) cores /= processes;
  for (const std::string& folder : CgroupFolders("cpu")) {
    auto quota = ReadNumber(folder + "/cpu.max");
    auto period = ReadNumber(folder + "/cpu.max", 1);
    if (!period) {
      quota = ReadNumber(folder + "/cpu.cfs_quota_us");
      period = ReadNumber(folder + "/cpu.cfs_period_us");
    }
    if (quota && period > 0) cores = std::min(cores, CeilDiv(*quota, *period));
  }
  return std::clamp<int64_t>(cores, 1, kMaxThreads);
}

int64_t AvailableMemory() {
  const auto kibibytes = ReadField("/proc/meminfo", "MemAvailable:");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : std::numeric_limits<int64_t>::max();
  for (const std::string& folder : CgroupFolders("memory")) {
    auto limit = ReadNumber(folder + "/memory.max");
    auto used = ReadNumber(folder + "/memory.current");
    if (!used) {
      limit = ReadNumber(folder + "/memory.limit_in_bytes");
      used = ReadNumber(folder + "/memory.usage_in_bytes");
    }
    if (!limit || !used) continue;
    // Cached files count as used, but the kernel drops them before it kills anything.
    const int64_t cached = ReadField(folder + "/memory.stat", "inactive_file").value_or(0) +
                           ReadField(folder + "/memory.stat", "active_file").value_or(0);
    bytes = std::min(bytes, *limit - std::max<int64_t>(*used - cached, 0));
  }
  return std::max<int64_t>(bytes, 0);
}

}  // namespace meshloom::cpu
