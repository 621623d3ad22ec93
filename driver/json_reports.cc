#include "driver/json_reports.h"

#include <nlohmann/json.hpp>

#include "codegen/timeline.h"
#include "runtime/host/printer.h"
#include "runtime/host/statistics.h"
#include "runtime/host/steps.h"

namespace meshloom {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kStatisticsVersion = 1;

// Names from a module need not be valid UTF-8.
std::string Dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

std::string WithMeasured(Json json, const Measured& measured) {
  if (measured.library_fallbacks) json["library_fallbacks"] = *measured.library_fallbacks;
  json["compile_seconds"] = measured.compile_seconds;
  json["run_seconds"] = measured.run_seconds;
  return Dump(json, 2) + "\n";
}

Json NameEvent(const char* kind, int64_t device, int stream, absl::string_view name) {
  return {{"ph", "M"},
          {"name", kind},
          {"pid", device},
          {"tid", stream},
          {"args", {{"name", std::string(name)}}}};
}

}  // namespace

std::vector<Statistic> NamedStatistics(const Statistics& counts, const Timeline& predicted) {
  return {{"devices", counts.devices},
          {"kernels", counts.kernels},
          {"matmuls", counts.matmuls},
          {"flops", counts.flops},
          {"collectives", counts.collectives},
          {"windowed_loops", counts.windowed_loops},
          {"sent_bytes", counts.sent_bytes},
          {"argument_bytes", counts.argument_bytes},
          {"temp_bytes", counts.temp_bytes},
          {"result_bytes", counts.result_bytes},
          {"workspace_bytes", counts.workspace_bytes},
          {"memory_bytes", counts.memory_bytes()},
          {"host_bytes", counts.host_bytes},
          {"host_copy_bytes", counts.host_copy_bytes},
          {"predicted_seconds", predicted.seconds},
          {"predicted_communication_seconds", predicted.communication_seconds},
          {"predicted_exposed_seconds", predicted.exposed_seconds},
          {"predicted_host_copy_seconds", predicted.host_copy_seconds},
          {"predicted_exposed_host_copy_seconds", predicted.exposed_host_copy_seconds},
          {"predicted_matmul_seconds", predicted.matmul_seconds},
          {"predicted_kernel_seconds", predicted.kernel_seconds},
          {"predicted_waiting_seconds", predicted.waiting_seconds()},
          {"predicted_flops", predicted.flops},
          {"predicted_peak_share", predicted.peak_share()}};
}

std::string StatisticsJson(const Program& program, const Measured& measured) {
  Json json = {{"format_version", kStatisticsVersion}};
  for (const Statistic& figure : NamedStatistics(
           CountStatistics(program.host), PredictTimeline(program.host, program.job.target))) {
    std::visit([&](auto value) { json[figure.first] = value; }, figure.second);
  }
  return WithMeasured(std::move(json), measured);
}

std::string StatisticsJson(int64_t devices, const Measured& measured) {
  return WithMeasured({{"format_version", kStatisticsVersion}, {"devices", devices}}, measured);
}

std::string TraceJson(const HostProgram& program, absl::Span<const DeviceTimings> timings) {
  const std::vector<const Step*> steps = StepsById(program);
  const bool copies = CountStatistics(program).host_copy_bytes > 0;
  // Events are dumped one at a time: a tree of millions of them would take gigabytes.
  std::string text = R"({"displayTimeUnit":"ms","traceEvents":[)";
  const auto append = [&text](const Json& event) {
    absl::StrAppend(&text, text.back() == '[' ? "\n" : ",\n", Dump(event));
  };
  for (const DeviceTimings& track : timings) {
    // Perfetto takes process 0 for the kernel's idle task, and wants thread ids to be unique.
    const int64_t process = track.device + 1;
    const auto thread = [&](Stream stream) {
      return process * kStreamCount + static_cast<int>(stream);
    };
    append(NameEvent("process_name", process, 0, absl::StrCat("device ", track.device)));
    for (const Stream stream : kStreams) {
      if (stream == Stream::kCopy && !copies) continue;
      append(NameEvent("thread_name", process, thread(stream), Name(stream)));
    }
    for (const StepTiming& timing : track.steps) {
      const Step& step = *steps[timing.step];
      append({{"ph", "X"},
              {"name", StepTitle(step, program)},
              {"pid", process},
              {"tid", thread(step.stream)},
              {"ts", timing.start_seconds * 1e6},
              {"dur", (timing.end_seconds - timing.start_seconds) * 1e6},
              {"args", {{"op", SourceOp(step)}, {"step", StepText(step, program)}}}});
    }
  }
  return text + "\n]}\n";
}

}  // namespace meshloom
