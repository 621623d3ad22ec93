#include <algorithm>
#include <cmath>
#include <functional>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "driver/explain/reports.h"
#include "driver/explain/text_tables.h"
#include "driver/units.h"

namespace meshloom {
namespace {

// A topic that costs less of the step than this gets one line.
constexpr double kLeastShare = 0.01;

class TextReport {
 public:
  TextReport(const Explanation& explanation, bool all_rows)
      : explanation_(explanation),
        counts_(explanation.counts),
        time_(explanation.timeline),
        all_rows_(all_rows) {}

  std::string Text() const {
    return Headline() + Time() + Warnings() + Ops() + Attention() + Memory() + Savings() +
           HostCopies() + Collectives() + Transfers() + Dots() + Advice();
  }

 private:
  bool Matters(double seconds) const {
    return all_rows_ || (seconds > 0 && seconds >= kLeastShare * time_.seconds);
  }
  size_t Rows(size_t usually) const { return all_rows_ ? SIZE_MAX : usually; }

  std::string Share(double seconds) const {
    const double share = time_.seconds > 0 ? seconds / time_.seconds : 0;
    return absl::StrFormat("%s (%.0f%%)", SecondsText(seconds), 100 * share);
  }

  std::string Headline() const {
    const Program& program = explanation_.program;
    const int64_t allowed = MemoryAllowed(program);
    const std::string mesh = MeshText(program.host);
    return Line(absl::StrCat(
        program.host.name, " on ", Counted(program.host.device_count, "device"), " of ",
        program.job.target.name, mesh.empty() ? "" : ", mesh ", mesh,
        counts_.memory_bytes() <= allowed ? ": fits, needing " : ": does not fit, needing ",
        BytesText(counts_.memory_bytes()), " of a device's ", BytesText(allowed),
        allowed == program.job.options.memory_limit ? " limit" : ""));
  }

  static std::string Hidden(double seconds) {
    return seconds > 0 ? absl::StrCat(", and ", SecondsText(seconds), " hidden") : "";
  }

  std::string Time() const {
    return absl::StrFormat(
        "\nPredicted step time: %s, for %s a device at %.0f%% of the peak\n"
        "  matmuls                %s\n"
        "  other kernels          %s\n"
        "  exposed communication  %s%s\n"
        "%s"
        "  waiting                %s\n",
        SecondsText(time_.seconds), FlopsText(time_.flops), 100 * time_.peak_share(),
        Share(time_.matmul_seconds), Share(time_.kernel_seconds), Share(time_.exposed_seconds),
        Hidden(time_.communication_seconds - time_.exposed_seconds),
        time_.host_copy_seconds > 0
            ? absl::StrCat("  exposed host copies    ", Share(time_.exposed_host_copy_seconds),
                           Hidden(time_.host_copy_seconds - time_.exposed_host_copy_seconds), "\n")
            : "",
        Share(time_.waiting_seconds()));
  }

  std::string Warnings() const {
    const Findings& warnings = explanation_.warnings;
    if (warnings.empty()) return "";
    return absl::StrCat("\n", Counted(warnings.size(), "warning"), "\n",
                        RemarkTable(FoldLayers(warnings), Rows(6)));
  }

  std::string Ops() const {
    if (explanation_.work.empty()) return "";
    return "\nThe costliest ops\n" + WorkTable(FoldLayers(explanation_.work), Rows(8));
  }

  std::string Attention() const {
    Findings rows = FoldLayers(explanation_.attention);
    std::ranges::stable_partition(rows, [](const Finding& row) { return row.kind == "stored"; });
    return rows.empty() ? "" : "\nAttention\n" + RemarkTable(rows, Rows(8));
  }

  std::string Memory() const {
    return absl::StrCat("\nPeak memory on a device: ", BytesText(counts_.memory_bytes()), " (",
                        BytesText(counts_.argument_bytes), " arguments, ",
                        BytesText(counts_.result_bytes), " results, ",
                        BytesText(counts_.temp_bytes + counts_.constant_bytes), " temporaries",
                        counts_.workspace_bytes > 0
                            ? absl::StrCat(", ", BytesText(counts_.workspace_bytes), " workspace")
                            : "",
                        ")\n", HolderTable(FoldLayers(explanation_.holders), Rows(4)));
  }

  std::string HostCopies() const {
    if (counts_.host_bytes == 0) return "";
    return absl::StrCat("\nA device keeps ", BytesText(counts_.host_bytes),
                        " on the host, and copies ", BytesText(counts_.host_copy_bytes), "\n",
                        HostCopyTable(FoldLayers(explanation_.host_copies), Rows(4)));
  }

  std::string Savings() const {
    Findings rows = FoldLayers(explanation_.savings);
    if (rows.empty()) return "";
    std::ranges::stable_sort(rows, std::greater(), &Finding::bytes);
    return "\nTo fit in memory\n" + SavingTable(explanation_.plan_summary, rows, Rows(8));
  }

  std::string Collectives() const {
    const Findings rows = FoldLayers(explanation_.collectives);
    if (rows.empty()) return "";
    const std::string total = absl::StrCat("\nA device sends ", BytesText(counts_.sent_bytes),
                                           " in ", Counted(counts_.collectives, "collective"));
    if (Matters(time_.exposed_seconds)) return total + "\n" + CollectiveTable(rows, Rows(8));
    // The time of a branch that is not the dearest says nothing of its collectives.
    Findings untimed = rows;
    std::erase_if(untimed, [](const Finding& row) { return row.seconds > 0; });
    return absl::StrCat(total, ", exposed for under 1% of the step",
                        untimed.empty() ? "\n" : ". In branches that take less time:\n",
                        CollectiveTable(untimed, Rows(8)));
  }

  std::string Transfers() const {
    Findings rows = FoldLayers(explanation_.transfers);
    const auto declined = std::ranges::stable_partition(
        rows, [](const Finding& row) { return row.kind == "applied"; });
    if (!Matters(time_.exposed_seconds)) rows.erase(declined.begin(), declined.end());
    return rows.empty() ? "" : "\nAcross trips and nodes\n" + RemarkTable(rows, Rows(6));
  }

  std::string Dots() const {
    const Findings& dots = explanation_.dots;
    if (dots.empty()) return "";
    double gain = 0;
    for (const Finding& dot : dots) gain += std::max(dot.gain_seconds.value_or(0), 0.0);
    const int64_t loops = std::ranges::count(dots, "overlapped", &Finding::kind);
    const bool matters = Matters(time_.exposed_seconds) || Matters(gain);
    return absl::StrCat("\nDots next to a collective: ", Counted(loops, "loop"), " formed, ",
                        dots.size() - loops, " declined\n",
                        matters ? RemarkTable(FoldLayers(dots), Rows(6)) : "");
  }

  std::string Advice() const {
    const auto traced = [](const Finding& row) {
      return row.origin != nullptr && !row.origin->user_file.empty();
    };
    if (std::ranges::any_of(explanation_.work, traced) ||
        std::ranges::any_of(explanation_.collectives, traced)) {
      return "";
    }
    return "\nThese are lines of the HLO text. For Python lines, export it with\n"
           "lowered.as_text(\"hlo\", debug_info=True).\n";
  }

  const Explanation& explanation_;
  const Statistics& counts_;
  const Timeline& time_;
  const bool all_rows_;
};

}  // namespace

std::string ExplanationText(const Explanation& explanation, bool all_rows) {
  return TextReport(explanation, all_rows).Text();
}

}  // namespace meshloom
