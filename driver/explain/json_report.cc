#include <algorithm>
#include <cmath>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include "driver/explain/reports.h"
#include "driver/explain/unrolled.h"
#include "driver/explain_page.h"
#include "driver/json_reports.h"
#include "runtime/host/printer.h"
#include "runtime/host/steps.h"

namespace meshloom {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kExplanationVersion = 1;

Json SourceJson(const Finding& row) {
  const Origin* origin = row.origin.get();
  if (origin == nullptr || origin->source == nullptr) return nullptr;
  const bool traced = !origin->user_file.empty();
  return {{"op", OpName(row)},
          {"instruction", origin->instruction},
          {"file", origin->source->path},
          {"line", origin->line},
          {"column", origin->column},
          {"user_file", traced ? Json(origin->user_file) : Json()},
          {"user_line", traced ? Json(origin->user_line) : Json()}};
}

Json CollectiveJson(const Finding& row) {
  return {{"kind", row.kind},
          {"axes", row.origin != nullptr ? row.origin->axes : ""},
          {"array", row.detail},
          {"cause", row.reason},
          {"calls", row.calls},
          {"sent_bytes", row.in_sent_bytes ? row.bytes : 0},
          {"sent_bytes_if_taken", row.bytes},
          {"predicted_seconds", row.seconds},
          {"predicted_exposed_seconds", row.exposed_seconds}};
}

Json HostCopyJson(const Finding& row) {
  return {{"kind", row.kind},
          {"array", row.detail},
          {"calls", row.calls},
          {"bytes", row.bytes},
          {"predicted_seconds", row.seconds},
          {"predicted_exposed_seconds", row.exposed_seconds}};
}

Json DotJson(const Finding& row) {
  return {{"overlapped", row.kind == "overlapped"},
          {"predicted_gain_seconds", row.gain_seconds ? Json(*row.gain_seconds) : Json()},
          {"reason", row.reason}};
}

Json AttentionJson(const Finding& row) {
  return {{"fused", row.kind == "fused"}, {"reason", row.reason}};
}

Json TransferJson(const Finding& row) {
  return {{"applied", row.kind == "applied"}, {"reason", row.reason}};
}

Json SavingJson(const Finding& row) {
  return {{"how", row.reason}, {"saved_bytes", row.bytes}, {"predicted_seconds", row.seconds}};
}

Json WorkJson(const Finding& row) {
  return {{"kind", row.kind},
          {"name", row.detail},
          {"shapes", row.reason},
          {"calls", row.calls},
          {"predicted_seconds", row.seconds}};
}

Json OpaqueJson(const Finding& row) {
  return {{"target", row.detail}, {"calls", row.calls}, {"costed", false}};
}

Json HolderJson(const Finding& row) {
  return {{"kind", row.kind}, {"name", row.detail}, {"bytes", row.bytes}};
}

Json WarningJson(const Finding& row) { return {{"pass", row.kind}, {"message", row.reason}}; }

Json ReportJson(const Explanation& explanation, bool folded) {
  auto table = [&](const Findings& rows, Json (*fields)(const Finding&)) {
    Json list = Json::array();
    for (const Finding& row : folded ? FoldLayers(rows) : rows) {
      Json& item = list.emplace_back(fields(row));
      item["source"] = SourceJson(row);
      if (folded) item.update({{"places", row.places}, {"place", ShortPlace(row)}});
    }
    return list;
  };
  Json statistics = Json::object();
  for (const Statistic& figure : NamedStatistics(explanation.counts, explanation.timeline)) {
    std::visit([&](auto value) { statistics[figure.first] = value; }, figure.second);
  }
  const Program& program = explanation.program;
  return {{"format_version", kExplanationVersion},
          {"module", program.host.name},
          {"target", program.job.target.name},
          {"mesh", MeshText(program.host)},
          {"fits", explanation.counts.memory_bytes() <= MemoryAllowed(program)},
          {"allowed_bytes", MemoryAllowed(program)},
          {"statistics", std::move(statistics)},
          {"collectives", table(explanation.collectives, CollectiveJson)},
          {"host_copies", table(explanation.host_copies, HostCopyJson)},
          {"dots", table(explanation.dots, DotJson)},
          {"transfers", table(explanation.transfers, TransferJson)},
          {"attention", table(explanation.attention, AttentionJson)},
          {"memory_plan", table(explanation.savings, SavingJson)},
          {"memory_plan_summary", explanation.plan_summary},
          {"warnings", table(explanation.warnings, WarningJson)},
          {"opaque_calls", table(explanation.opaque_calls, OpaqueJson)},
          {"peak_memory", table(explanation.holders, HolderJson)},
          {"work", table(explanation.work, WorkJson)}};
}

int64_t Nanoseconds(double seconds) { return std::llround(std::min(seconds, 1e9) * 1e9); }

// Spans are flat triples of a label, a start and a length, since there may be 100,000 of them.
Json TimelineJson(const HostProgram& host, const Timeline& timeline) {
  const std::vector<const Step*> steps = StepsById(host);
  Json labels = Json::array();
  Dims spans;
  absl::flat_hash_map<int, int64_t> label_of;
  const UnrolledRun run = Unroll(host, timeline);
  for (const StepTiming& timing : run.timings) {
    const auto [label, added] = label_of.try_emplace(timing.step, labels.size());
    if (added) {
      const Step& step = *steps[timing.step];
      const bool sends = std::holds_alternative<Collective>(step.action);
      const char* kind = std::holds_alternative<Matmul>(step.action) ? "matmul" : "kernel";
      if (std::holds_alternative<HostCopy>(step.action)) kind = "copy";
      labels.push_back({sends ? "collective" : kind, StepTitle(step, host), SourceOp(step),
                        sends && step.origin != nullptr ? step.origin->cause : ""});
    }
    spans.insert(spans.end(), {label->second, Nanoseconds(timing.start_seconds),
                               Nanoseconds(timing.end_seconds - timing.start_seconds)});
  }
  return {{"seconds", timeline.seconds}, {"labels", std::move(labels)}, {"spans", spans}};
}

absl::StatusOr<Json> PlainTimelineJson(const Program& program) {
  const Target& target = program.job.target;
  auto serial = [&](const HostProgram& host) {
    return TimelineJson(host, SerialTimeline(host, target));
  };
  if (program.host.windowed_loops == 0) return serial(program.host);
  CompileJob job = program.job;
  job.options.collective_matmul = CollectiveMatmul::kNever;
  job.options.memory_limit.reset();
  MESHLOOM_ASSIGN(const Program plain, Compile(std::move(job)));
  Json json = serial(plain.host);
  json["scheduled_seconds"] = PredictTimeline(plain.host, target).seconds;
  return json;
}

// Names from a module need not be valid UTF-8.
std::string TextOf(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace

std::string ExplanationJson(const Explanation& explanation) {
  return TextOf(ReportJson(explanation, /*folded=*/false), 2) + "\n";
}

absl::StatusOr<std::string> ExplanationHtml(const Explanation& explanation) {
  Json data = ReportJson(explanation, /*folded=*/true);
  data["timeline"] = TimelineJson(explanation.program.host, explanation.timeline);
  MESHLOOM_ASSIGN(data["plain_timeline"], PlainTimelineJson(explanation.program));
  Dims levels;
  const UnrolledRun run = Unroll(explanation.program.host, explanation.timeline);
  for (const MemoryLevel& level : run.memory) {
    levels.insert(levels.end(), {Nanoseconds(level.seconds), level.temporary_bytes});
  }
  data["temporaries"] = levels;
  // With no '<' in it, nothing in the data can close its script element.
  const std::string text = absl::StrReplaceAll(TextOf(data, -1), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kExplainPage, {{"/*DATA*/", text}});
}

}  // namespace meshloom
