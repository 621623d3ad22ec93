#include "driver/explain/explanation.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include "codegen/schedule/step_cost.h"
#include "driver/gpu_target.h"
#include "ir/limits.h"
#include "ir/mesh/sharding.h"
#include "runtime/host/printer.h"
#include "runtime/host/steps.h"

namespace meshloom {
namespace {

// Counts of astronomical loops stop at the largest number.
void AddUpTo(int64_t& total, int64_t more) { total += std::min(more, INT64_MAX - total); }

// Rows in order of first appearance, where those with one key add up.
class Tally {
 public:
  void Add(const std::string& key, const Finding& finding, bool same_place) {
    const auto [entry, added] = positions_.try_emplace(key, rows_.size());
    if (added) return rows_.push_back(finding);
    Finding& row = rows_[entry->second];
    if (!same_place) row.places += finding.places;
    AddUpTo(row.calls, finding.calls);
    AddUpTo(row.bytes, finding.bytes);
    row.seconds += finding.seconds;
    row.exposed_seconds += finding.exposed_seconds;
    if (row.gain_seconds) *row.gain_seconds += finding.gain_seconds.value_or(0);
  }

  // The steps of a ring, say, all come from one place.
  void AddStep(const Finding& finding) {
    const Origin* origin = finding.origin.get();
    Add(absl::StrCat(finding.kind, "|", finding.detail, "|", finding.reason, "|",
                     origin != nullptr
                         ? absl::StrCat(origin->line, ":", origin->column, ":", origin->user_line)
                         : "",
                     finding.in_sent_bytes),
        finding, /*same_place=*/true);
  }

  Findings Take() { return std::move(rows_); }

 private:
  Findings rows_;
  absl::flat_hash_map<std::string, size_t> positions_;
};

std::string WithoutDigits(std::string text) {
  std::erase_if(text, absl::ascii_isdigit);
  return text;
}

// What the call leaves on a device, as one flat array of its first type.
std::string Delivered(const Collective& collective) {
  const View& first = collective.transfers.front().receive;
  int64_t elements = 0;
  for (const Transfer& transfer : collective.transfers) {
    if (transfer.receive.type == first.type) elements += Product(transfer.receive.dims);
  }
  return Shape(first.type, {elements}).ToString();
}

// What the predicted time leaves out of a step, if anything.
std::string Uncosted(const Step& step) {
  if (const auto* call = std::get_if<CustomCall>(&step.action)) {
    return absl::StrCat("not costed: the work of the opaque call to ", call->target);
  }
  const auto* loop = std::get_if<Loop>(&step.action);
  return loop != nullptr && !loop->trips
             ? "not costed: this loop's length is unknown, so its time and counts are of one trip"
             : "";
}

// A matmul's operand and columns, attention's scores, or the largest array that a kernel touches.
std::string ShapesOf(const Step& step, const HostProgram& host) {
  if (const auto* matmul = std::get_if<Matmul>(&step.action)) {
    const MatrixProduct& first = matmul->products.front();
    const size_t count = matmul->products.size();
    return absl::StrCat(Shape(first.lhs.type, first.lhs.dims).ToString(), " x ",
                        first.rhs.dims.back(),
                        count > 1 ? absl::StrCat(", ", count, " to a call") : "");
  }
  if (const auto* launch = std::get_if<Launch>(&step.action)) {
    if (const auto* kernel = std::get_if<AttentionKernel>(&host.kernels[launch->kernel].body)) {
      return absl::StrCat(
          "attention over ",
          Shape(kernel->operand_type, {kernel->batch(), kernel->rows(), kernel->columns()})
              .ToString());
    }
  }
  Shape largest = Shape(ElementType::kPred, {0});
  ForEachView(step, host.kernels, [&](const View& view, Access /*access*/) {
    if (view.byte_size() > largest.byte_size()) largest = Shape(view.type, view.dims);
  });
  return largest.ToString();
}

void FindSteps(Explanation& out) {
  const HostProgram& host = out.program.host;
  Tally collectives;
  Tally copies;
  Tally work;
  Tally opaque;
  Tally uncosted;
  ForEachCountedStep(host, [&](const CountedStep& counted) {
    const Step& step = counted.step;
    const PredictedStep& predicted = out.timeline.steps[step.id];
    Finding row = {.origin = step.origin, .calls = counted.runs};
    if (const std::string message = Uncosted(step); !message.empty()) {
      uncosted.AddStep({.kind = "cost-model", .reason = message, .origin = step.origin});
    }
    if (const auto* collective = std::get_if<Collective>(&step.action)) {
      row.kind = std::string(Name(collective->kind));
      row.detail = Delivered(*collective);
      row.reason = step.origin != nullptr ? step.origin->cause : "";
      row.bytes = counted.sent_bytes;
      row.in_sent_bytes = counted.on_busiest_path;
      row.seconds = predicted.link_seconds;
      row.exposed_seconds = predicted.exposed_seconds;
      collectives.AddStep(row);
    } else if (const auto* copy = std::get_if<HostCopy>(&step.action)) {
      row.kind = StepTitle(step, host);
      row.detail = Shape(copy->to.type, copy->to.dims).ToString();
      row.bytes = CappedProduct(counted.runs, copy->to.byte_size());
      row.seconds = predicted.link_seconds;
      row.exposed_seconds = predicted.exposed_seconds;
      copies.AddStep(row);
    } else if (const auto* call = std::get_if<CustomCall>(&step.action)) {
      row.kind = "opaque call";
      row.detail = call->target;
      opaque.AddStep(row);
    } else if (predicted.compute_seconds > 0) {
      row.kind = std::holds_alternative<Matmul>(step.action) ? "matmul" : "kernel";
      row.detail = StepTitle(step, host);
      row.reason = ShapesOf(step, host);
      row.seconds = predicted.runs * StepCost(step, host, out.program.job.target).seconds;
      work.AddStep(row);
    }
  });
  std::ranges::move(uncosted.Take(), std::back_inserter(out.warnings));
  out.collectives = collectives.Take();
  out.host_copies = copies.Take();
  out.work = work.Take();
  out.opaque_calls = opaque.Take();
}

void FindMemory(Explanation& out) {
  const HostProgram& host = out.program.host;
  constexpr int64_t kNever = INT64_MAX;
  // Lives are ranges of positions in `levels`.
  std::vector<std::pair<int64_t, int64_t>> lives(host.buffers.size(), {kNever, kNever});
  std::vector<OriginPtr> writers(host.buffers.size());
  Dims levels = {0};
  ForEachStep(host.steps, [&](const Step& step) {
    if (const auto* allocate = std::get_if<Allocate>(&step.action)) {
      lives[allocate->buffer].first = levels.size();
      levels.push_back(levels.back() + DeviceBytes(host.buffers[allocate->buffer]));
    } else if (const auto* free = std::get_if<Free>(&step.action)) {
      lives[free->buffer].second = levels.size();
      levels.push_back(levels.back() - DeviceBytes(host.buffers[free->buffer]));
    }
    ForEachView(step, host.kernels, [&](const View& view, Access access) {
      if (access != Access::kRead && !writers[view.buffer]) writers[view.buffer] = step.origin;
    });
  });

  const int64_t peak = std::ranges::max_element(levels) - levels.begin();
  constexpr const char* kKinds[] = {"argument", "result", "constant", "temporary"};
  for (size_t id = 0; id < host.buffers.size(); ++id) {
    const Buffer& buffer = host.buffers[id];
    const bool temporary = buffer.kind == Buffer::Kind::kTemporary;
    if (DeviceBytes(buffer) == 0 ||
        (temporary && (peak < lives[id].first || peak >= lives[id].second))) {
      continue;
    }
    Finding row = {.kind = kKinds[static_cast<int>(buffer.kind)], .bytes = buffer.bytes};
    if (buffer.kind != Buffer::Kind::kArgument) row.origin = writers[id];
    row.detail = temporary && row.origin != nullptr ? OpName(row) : buffer.name;
    out.holders.push_back(std::move(row));
  }
  if (host.workspace_bytes == 0) return;
  out.holders.push_back(
      {.kind = "workspace", .detail = "libraries and kernels", .bytes = host.workspace_bytes});
}

void FindRemarks(Explanation& out) {
  if (out.program.job.target.estimated) {
    out.warnings.push_back({.kind = "cost-model", .reason = kEstimatedTarget});
  }
  for (const Remark& remark : out.program.remarks) {
    Finding row = {.kind = remark.pass, .reason = remark.message, .origin = remark.origin};
    if (remark.kind == Remark::Kind::kWarning) out.warnings.push_back(row);
    if (remark.on_attention) {
      row.kind = remark.kind == Remark::Kind::kApplied ? "fused" : "stored";
      out.attention.push_back(row);
    }
    if (remark.pass == "overlap-trips" || remark.pass == "split-across-nodes") {
      row.kind = remark.kind == Remark::Kind::kApplied ? "applied" : "declined";
      out.transfers.push_back(row);
    }
    if (remark.pass == "memory-plan") out.plan_summary = remark.message;
    if (remark.saved_bytes > 0) {
      out.savings.push_back({.kind = remark.pass,
                             .reason = remark.message,
                             .origin = remark.origin,
                             .bytes = remark.saved_bytes,
                             .seconds = -*remark.gain_seconds});
    }
    if (!remark.on_overlap) continue;
    row.kind = remark.kind == Remark::Kind::kApplied ? "overlapped" : "not overlapped";
    row.gain_seconds = remark.gain_seconds;
    out.dots.push_back(std::move(row));
  }
}

}  // namespace

Explanation Explain(const Program& program) {
  Explanation explanation = {.program = program,
                             .counts = CountStatistics(program.host),
                             .timeline = PredictTimeline(program.host, program.job.target)};
  FindSteps(explanation);
  FindMemory(explanation);
  FindRemarks(explanation);
  return explanation;
}

Findings FoldLayers(const Findings& findings) {
  Tally tally;
  for (const Finding& row : findings) {
    const Origin nowhere;
    const Origin& origin = row.origin != nullptr ? *row.origin : nowhere;
    const int64_t calls = std::max<int64_t>(row.calls, 1);
    const std::string names = absl::StrCat(row.kind, row.detail, row.reason, OpName(row));
    // The figures keep apart arrays of different sizes.
    tally.Add(absl::StrCat(WithoutDigits(names), origin.axes, origin.user_file, origin.user_line,
                           "|", row.bytes / calls, "|", row.seconds / calls, "|",
                           row.gain_seconds.value_or(0), row.in_sent_bytes),
              row, /*same_place=*/false);
  }
  Findings rows = tally.Take();
  std::ranges::stable_sort(rows, std::greater(), [](const Finding& row) {
    return std::tuple(row.exposed_seconds, row.seconds, row.bytes, row.gain_seconds, row.calls);
  });
  return rows;
}

std::string OpName(const Finding& finding) {
  if (finding.origin == nullptr) return "";
  return finding.origin->op_name.empty() ? finding.origin->instruction : finding.origin->op_name;
}

std::string ShortPlace(const Finding& finding) {
  const Origin* origin = finding.origin.get();
  if (origin == nullptr || origin->source == nullptr) return "";
  const bool traced = !origin->user_file.empty();
  if (!traced && origin->line == 0) return origin->instruction;
  const std::string& path = traced ? origin->user_file : origin->source->path;
  return absl::StrCat(path.substr(path.rfind('/') + 1), ":",
                      traced ? origin->user_line : origin->line);
}

std::string MeshText(const HostProgram& program) {
  for (const auto* specs : {&program.signature.arguments, &program.signature.results}) {
    for (const ArraySpec& spec : *specs) {
      if (spec.sharding == nullptr || spec.sharding->mesh->axes.empty()) continue;
      return absl::StrJoin(spec.sharding->mesh->axes, ", ",
                           [](std::string* out, const MeshAxis& axis) {
                             absl::StrAppend(out, axis.name, "=", axis.size);
                           });
    }
  }
  return "";
}

}  // namespace meshloom
