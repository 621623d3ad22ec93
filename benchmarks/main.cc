// Google Benchmark's flags, and --cuda to run on a GPU, --small, and modules to time reading.

#include <iostream>

#include <absl/strings/match.h>

#include "benchmarks/cases.h"

namespace meshloom {
namespace {

bool any_failed = false;

absl::Status RegisterCases(absl::Span<char* const> flags) {
  BenchmarkSettings settings;
  for (const absl::string_view flag : flags) {
    if (flag == "--cuda") {
      settings.backend = BackendKind::kCuda;
    } else if (flag == "--small") {
      settings.small = true;
    } else if (absl::StartsWith(flag, "-")) {
      return BadInput("unknown flag ", flag);
    } else {
      RegisterReading(std::string(flag));
    }
  }
  MESHLOOM_ASSIGN(const Hardware hardware, ChooseHardware(settings.backend, std::nullopt));
  settings.target = hardware.target;
  RegisterRuntimeCases(settings);
  return RegisterCompilerCases();
}

}  // namespace

bool Succeeded(benchmark::State& state, const absl::Status& status) {
  if (status.ok()) return true;
  any_failed = true;
  state.SkipWithError(status.ToString().c_str());
  return false;
}

}  // namespace meshloom

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (const absl::Status status = meshloom::RegisterCases(absl::MakeSpan(argv + 1, argc - 1));
      !status.ok()) {
    std::cerr << "error: " << status.message() << "\n";
    return 2;
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return meshloom::any_failed ? 1 : 0;
}
