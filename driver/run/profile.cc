#include "driver/run/profile.h"

#include <algorithm>
#include <functional>
#include <variant>
#include <vector>

#include <absl/strings/str_format.h>

#include "driver/units.h"
#include "runtime/host/printer.h"
#include "runtime/host/statistics.h"
#include "runtime/host/steps.h"
#include "target/cost_model.h"

namespace meshloom {
namespace {

constexpr size_t kRowsShown = 60;

struct Row {
  const Step* step = nullptr;
  double seconds = 0;
  double calls = 0;
};

// The shortest time that the target's peak rates allow for one call.
double FloorSeconds(const Program& program, const Work& work, int64_t sent_bytes) {
  const Target& target = program.job.target;
  // A CPU target's rates are those of one core. Devices share the cores, but a step that is running
  // has at least one.
  const double cores = static_cast<double>(target.processors) / program.host.device_count;
  const double share = target.is_cuda() ? 1 : std::max(cores, 1.0);
  if (sent_bytes > 0) return sent_bytes / (share * target.intra_node.bytes_per_second);
  const double peak = PeakFlops(target, work.operand_type, work.allow_tf32);
  return std::max(work.flops / peak, work.bytes / target.memory_bytes_per_second) / share;
}

std::string RowText(const Program& program, const Row& row, double total_seconds) {
  const Step& step = *row.step;
  const Work work = WorkOf(step, program.host.kernels);
  int64_t sent_bytes = 0;
  if (const auto* collective = std::get_if<Collective>(&step.action)) {
    for (const Transfer& transfer : collective->transfers) {
      sent_bytes += SentBytes(*collective, transfer);
    }
  }
  const double calls_per_second = row.calls / row.seconds;
  const double bytes = sent_bytes > 0 ? sent_bytes : work.bytes;
  std::string shapes;
  if (const auto* matmul = std::get_if<Matmul>(&step.action)) {
    const MatrixProduct& first = matmul->products.front();
    shapes = absl::StrCat(" ", Shape(first.lhs.type, first.lhs.dims).ToString(), " x ",
                          first.rhs.dims.back());
  }
  return absl::StrFormat(
      "%9s %5.1f%% %6.0f %8s %7.1f %7.0f%%  %-34s %s\n", SecondsText(row.seconds),
      100 * row.seconds / total_seconds, row.calls,
      work.flops > 0 ? absl::StrFormat("%.1f", work.flops * calls_per_second / 1e9) : "",
      bytes * calls_per_second / 1e9,
      100 * FloorSeconds(program, work, sent_bytes) * calls_per_second,
      StepTitle(step, program.host) + shapes, SourceOp(step));
}

}  // namespace

std::string ProfileTable(const Program& program, absl::Span<const DeviceTimings> timings) {
  std::vector<Row> rows;
  for (const Step* step : StepsById(program.host)) rows.push_back({step});
  double total_seconds = 0;
  for (const DeviceTimings& device : timings) {
    for (const StepTiming& timing : device.steps) {
      const double seconds = (timing.end_seconds - timing.start_seconds) / timings.size();
      rows[timing.step].seconds += seconds;
      rows[timing.step].calls += 1.0 / timings.size();
      total_seconds += seconds;
    }
  }
  std::erase_if(rows, [](const Row& row) { return row.seconds <= 0; });
  std::ranges::stable_sort(rows, std::greater(), &Row::seconds);

  std::string table = absl::StrFormat("%9s %6s %6s %8s %7s %8s  %-34s %s\n", "time", "share",
                                      "calls", "GFLOP/s", "GB/s", "roofline", "step", "source op");
  double rest_seconds = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i < kRowsShown) {
      table += RowText(program, rows[i], total_seconds);
    } else {
      rest_seconds += rows[i].seconds;
    }
  }
  if (rows.size() > kRowsShown) {
    absl::StrAppendFormat(&table, "%9s %5.1f%% in %s\n", SecondsText(rest_seconds),
                          100 * rest_seconds / total_seconds,
                          Counted(rows.size() - kRowsShown, "other step"));
  }
  absl::StrAppend(&table,
                  "Times are measured, for one device. The roofline is that of the target '",
                  program.job.target.name, "'.\n");
  return table;
}

}  // namespace meshloom
