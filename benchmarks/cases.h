#pragma once

#include <benchmark/benchmark.h>

#include "driver/hardware.h"

namespace meshloom {

struct BenchmarkSettings {
  BackendKind backend = BackendKind::kCpu;
  Target target;
  bool small = false;  // Sizes that only show that the cases work.
};

// Reading and verifying a module in any form, in bytes a second.
void RegisterReading(const std::string& path);

// The parser, the printer, each pass, and code generation.
absl::Status RegisterCompilerCases();

// Kernels, matmuls and collectives, in bytes or operations a second.
void RegisterRuntimeCases(const BenchmarkSettings& settings);

// Fails the case, and in the end the program, if `status` is an error.
bool Succeeded(benchmark::State& state, const absl::Status& status);

}  // namespace meshloom
