#include "tests/emulator/core/settings.h"

#include <cstdio>
#include <cstdlib>
#include <limits>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <unistd.h>

namespace meshloom::emulator {
namespace {

constexpr Architecture kArchitectures[] = {
    {"sm_80", 80, "Emulated A100", 108, 163 << 10, 1410, 1593, 5120, true},
    {"sm_86", 86, "Emulated A40", 84, 99 << 10, 1740, 7251, 384, false},
    {"sm_89", 89, "Emulated L40S", 142, 99 << 10, 2520, 9001, 384, false},
    {"sm_90", 90, "Emulated H100", 132, 227 << 10, 1980, 2619, 5120, true},
    {"sm_90-pcie", 90, "Emulated H100 PCIe", 114, 227 << 10, 1755, 1593, 5120, false},
    {"sm_100", 100, "Emulated B200", 148, 227 << 10, 1965, 3996, 7680, true},
    {"sm_120", 120, "Emulated GeForce RTX 5090", 170, 99 << 10, 2407, 14001, 512, false},
};

absl::string_view Variable(const char* name) {
  const char* value = std::getenv(absl::StrCat("MESHLOOM_EMULATOR_", name).c_str());
  return value == nullptr ? "" : value;
}

[[noreturn]] void Reject(const char* name, absl::string_view expected) {
  const std::string message = absl::StrCat("emulator: MESHLOOM_EMULATOR_", name, " is '",
                                           Variable(name), "'; expected ", expected, "\n");
  std::fputs(message.c_str(), stderr);
  std::_Exit(2);
}

template <typename T>
void ReadNumber(const char* name, T& value, T max = std::numeric_limits<T>::max()) {
  const absl::string_view text = Variable(name);
  if (text.empty()) return;
  uint64_t number = 0;
  if (!absl::SimpleAtoi(text, &number) || number > static_cast<uint64_t>(max)) {
    Reject(name, absl::StrCat("a number from 0 to ", +max));
  }
  value = static_cast<T>(number);
}

Architecture ReadArchitecture() {
  absl::string_view text = Variable("ARCH");
  if (text.empty()) text = "sm_90";
  for (const Architecture& arch : kArchitectures) {
    if (absl::StripPrefix(text, "sm_") == absl::StripPrefix(arch.option, "sm_")) return arch;
  }
  Reject("ARCH", "sm_80, sm_86, sm_89, sm_90, sm_90-pcie, sm_100 or sm_120");
}

Heuristics ReadHeuristics() {
  const absl::string_view text = Variable("HEURISTICS");
  if (text.empty() || text == "all") return Heuristics::kAll;
  if (text == "plain") return Heuristics::kPlain;
  if (text == "rash") return Heuristics::kRash;
  if (text == "none") return Heuristics::kNone;
  Reject("HEURISTICS", "all, plain, rash or none");
}

}  // namespace

Settings SettingsFromEnvironment() {
  Settings settings = {
      .report = absl::StrReplaceAll(Variable("REPORT"), {{"%p", absl::StrCat(getpid())}}),
      .arch = ReadArchitecture(),
      .heuristics = ReadHeuristics()};
  ReadNumber("GPUS", settings.gpus, kMaxGpus);
  ReadNumber("SEED", settings.seed);
  ReadNumber("MEMORY", settings.memory);
  ReadNumber("DRIVER_VERSION", settings.driver_version);
  ReadNumber("TIMEOUT", settings.timeout_seconds);
  ReadNumber("PEER_ACCESS", settings.peer_access);
  ReadNumber("HANG", settings.hang);
  ReadNumber("ASYNC_ERROR", settings.async_error);
  return settings;
}

}  // namespace meshloom::emulator
