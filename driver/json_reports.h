#pragma once

// The JSON files that the commands write. docs/cli.md defines them.

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "codegen/timeline.h"
#include "driver/program.h"
#include "runtime/executor.h"
#include "runtime/host/statistics.h"

namespace meshloom {

struct Measured {
  double compile_seconds = 0;
  std::vector<double> run_seconds;
  std::optional<int64_t> library_fallbacks;  // Of a run.
};

// The figures of --stats that need no run, by name.
using Statistic = std::pair<const char*, std::variant<int64_t, double>>;
std::vector<Statistic> NamedStatistics(const Statistics& counts, const Timeline& predicted);

std::string StatisticsJson(const Program& program, const Measured& measured);
// For the reference evaluator, which has no host program to count.
std::string StatisticsJson(int64_t devices, const Measured& measured);

// The trace event format, which Perfetto reads: a process for each device, a thread for each
// stream.
std::string TraceJson(const HostProgram& program, absl::Span<const DeviceTimings> timings);

}  // namespace meshloom
