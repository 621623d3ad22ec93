#include "tools/summaries.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "driver/run/array_names.h"
#include "driver/units.h"
#include "ir/analysis/donations.h"
#include "ir/mesh/shards.h"
#include "ir/values/pairs.h"
#include "runtime/host/statistics.h"
#include "spmd/axes.h"

namespace meshloom {
namespace {

constexpr size_t kRowsShown = 12;

// Rows with one label, cut short.
std::string SomeRows(absl::string_view label, absl::Span<const std::string> texts) {
  std::string rows;
  for (const std::string& text : texts.subspan(0, kRowsShown)) rows += Row(label, text);
  if (texts.size() > kRowsShown) {
    rows += Row(label, absl::StrCat("and ", texts.size() - kRowsShown, " more"));
  }
  return rows;
}

std::string Table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&table, "%-*s", widths[i] + 2, row[i]);
    }
    table.erase(table.find_last_not_of(' ') + 1) += '\n';
  }
  return table;
}

std::string ValuesText(const Literal& array) {
  constexpr int64_t kListed = 4;
  constexpr int64_t kSampled = 1 << 20;
  if (IsComplex(array.shape().type())) {
    return absl::StrCat("real ", ValuesText(PartOf(array, 0)), "; imaginary ",
                        ValuesText(PartOf(array, 1)));
  }
  const int64_t count = array.shape().element_count();
  if (count <= kListed) {
    std::vector<std::string> values;
    for (int64_t i = 0; i < count; ++i) {
      values.push_back(
          absl::StrFormat("%.*g", IsFloat(array.shape().type()) ? 7 : 16, array.GetDouble(i)));
    }
    return absl::StrJoin(values, ", ");
  }
  // An odd stride visits every column of a power-of-two row.
  const int64_t stride = (count / kSampled) | 1;
  double low = INFINITY;
  double high = -INFINITY;
  double sum = 0;
  int64_t numbers = 0;
  for (int64_t i = 0; i < count; i += stride) {
    const double value = array.GetDouble(i);
    if (std::isnan(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
    sum += value;
    ++numbers;
  }
  const int64_t nans = CeilDiv(count, stride) - numbers;
  return absl::StrCat(
      numbers == 0 ? "all NaN"
                   : absl::StrFormat("min %.4g, mean %.4g, max %.4g", low, sum / numbers, high),
      numbers > 0 && nans > 0 ? ", " + Counted(nans, "NaN") : "",
      stride > 1 ? absl::StrCat(" (sampling 1 value in ", stride, ")") : "");
}

}  // namespace

std::string Row(absl::string_view label, absl::string_view text) {
  return absl::StrFormat("%-9s %s\n", label, text);
}

std::string SignatureTable(const Module& module) {
  const Signature signature = SignatureOf(module);
  std::vector<std::vector<std::string>> rows = {{"", "name", "type", "shard", "sharding", ""}};
  const auto add = [&](absl::string_view prefix, absl::Span<const ArraySpec> specs) {
    for (size_t i = 0; i < specs.size(); ++i) {
      const ArraySpec& spec = specs[i];
      rows.push_back(
          {absl::StrCat(prefix, i), spec.name, spec.shape.ToString(),
           ShardShape(spec).ToString() + (spec.space == MemorySpace::kHost ? " on the host" : ""),
           spec.sharding ? ShardingText(*spec.sharding) : "replicated", ""});
    }
  };
  add("arg", signature.arguments);
  add("out", signature.results);
  for (const Donation& link : Feedback(module)) {
    rows[1 + link.argument].back() = absl::StrCat("donated to out", link.result);
  }
  return Table(rows);
}

std::string CountRows(const Program& program) {
  const Statistics counts = CountStatistics(program.host);
  return Row("program", absl::StrCat(Counted(counts.kernels, "kernel"), ", ",
                                     Counted(counts.matmuls, "matmul"), ", ",
                                     Counted(counts.collectives, "collective"), ", ",
                                     Counted(counts.windowed_loops, "windowed loop"), ", ",
                                     Counted(counts.sent_bytes, "byte"), " sent")) +
         Row("memory",
             absl::StrCat(BytesText(counts.memory_bytes()), " a device, of which ",
                          BytesText(counts.argument_bytes), " arguments and ",
                          BytesText(counts.temp_bytes), " temporaries",
                          counts.host_bytes > 0
                              ? absl::StrCat("; ", BytesText(counts.host_bytes), " on the host")
                              : ""));
}

std::string TimingRows(double compile_seconds, const RunReport& report, int64_t steps) {
  std::vector<double> seconds = report.seconds;
  std::ranges::sort(seconds);
  const double median = seconds[seconds.size() / 2];
  std::string run = SecondsText(median);
  if (steps > 1) {
    absl::StrAppend(&run, " for ", steps, " steps, ", SecondsText(median / steps), " each");
  }
  if (seconds.size() > 1) {
    absl::StrAppend(&run, " (median of ", seconds.size(), "; fastest ", SecondsText(seconds[0]),
                    ")");
  }
  return Row("compile", SecondsText(compile_seconds)) + Row("run", run);
}

std::string FeedbackRows(const Signature& signature, absl::Span<const Donation> feedback) {
  const ArrayNames arguments(signature.arguments, "arg");
  std::string rows;
  for (const Donation& link : feedback) {
    rows +=
        Row("feed", absl::StrCat("out", link.result, " -> ", arguments.Describe(link.argument)));
  }
  return rows;
}

std::string ResultRows(const RunReport& report) {
  std::string rows;
  const size_t steps = report.watched_values.size();
  for (size_t step = 0; step < steps; ++step) {
    if (step % CeilDiv(steps, kRowsShown) != 0 && step + 1 != steps) continue;
    rows +=
        Row(absl::StrCat("step ", step + 1),
            absl::StrFormat("out%d = %.7g", report.watched_result, report.watched_values[step]));
  }
  const size_t count = report.results.size();
  for (size_t i = 0; i < count; ++i) {
    // The last results are often the ones of interest, such as a loss after the new weights.
    if (count > kRowsShown && i == kRowsShown / 2) {
      rows += Row("...", Counted(count - kRowsShown, "more result"));
      i += count - kRowsShown;
    }
    const Literal& result = report.results[i];
    rows += Row(absl::StrCat("out", i),
                absl::StrCat(result.shape().ToString(), "  ", ValuesText(result)));
  }
  return rows;
}

std::string VerdictRows(absl::string_view label, const Verdict& verdict,
                        absl::string_view against) {
  if (!verdict.mismatches.empty()) {
    return Row(label, absl::StrCat("FAILED against ", against)) + SomeRows("", verdict.mismatches) +
           (verdict.blame.empty() ? "" : Row("", verdict.blame));
  }
  const int64_t proven = verdict.compared - verdict.unproven.size();
  std::string rows;
  if (verdict.proved_nothing) {
    rows = Row(label,
               absl::StrCat("FAILED: nine tenths of the floats are NaN, here and in ", against));
  } else if (proven > 0 || verdict.unproven.empty()) {
    rows = Row(label, absl::StrCat(Counted(proven, "result"), proven == 1 ? " agrees" : " agree",
                                   " with ", against));
  }
  if (verdict.unproven.empty()) return rows;
  return rows +
         Row(label,
             absl::StrCat("proved nothing about ", Counted(verdict.unproven.size(), "result"),
                          "; give realistic arguments with --inputs or --fill")) +
         SomeRows("", verdict.unproven);
}

}  // namespace meshloom
