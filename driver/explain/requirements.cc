#include "driver/explain/requirements.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "driver/explain/text_tables.h"
#include "driver/json_reports.h"
#include "driver/near_miss.h"
#include "driver/units.h"
#include "runtime/host/printer.h"

namespace meshloom {
namespace {

constexpr size_t kOffendersShown = 10;
constexpr absl::string_view kBytes = "_bytes";
constexpr absl::string_view kSeconds = "_seconds";

Findings OfKind(Findings rows, absl::string_view kind) {
  std::erase_if(rows, [&](const Finding& row) { return row.kind != kind; });
  return rows;
}

// Every figure that a condition can name.
std::vector<std::pair<std::string, double>> Figures(const Explanation& explanation) {
  std::vector<std::pair<std::string, double>> figures;
  for (const auto& [name, value] : NamedStatistics(explanation.counts, explanation.timeline)) {
    figures.emplace_back(name, std::visit([](auto number) -> double { return number; }, value));
  }
  figures.emplace_back("warnings", explanation.warnings.size());
  for (int i = 0; i <= static_cast<int>(Collective::Kind::kPermute); ++i) {
    const std::string kind(Name(static_cast<Collective::Kind>(i)));
    double calls = 0;
    double bytes = 0;
    for (const Finding& row : OfKind(explanation.collectives, kind)) {
      calls += row.calls;
      bytes += row.bytes;
    }
    figures.emplace_back(kind, calls);
    figures.emplace_back(absl::StrCat(kind, kBytes), bytes);
  }
  return figures;
}

absl::StatusOr<double> ParseBound(absl::string_view name, absl::string_view text) {
  if (absl::EndsWith(name, kBytes)) return ParseBytes(text);
  const bool is_time = absl::EndsWith(name, kSeconds);
  const absl::string_view whole = text;
  double scale = 1;
  for (const auto& [unit, seconds] : {std::pair("ms", 1e-3), {"us", 1e-6}, {"s", 1}}) {
    if (!is_time || !absl::ConsumeSuffix(&text, unit)) continue;
    scale = seconds;
    break;
  }
  double number = 0;
  if (!absl::SimpleAtod(text, &number) || !(number >= 0)) {
    return BadInput("'", whole, "' is not ", is_time ? "a time, such as 2.5ms" : "a count");
  }
  return number * scale;
}

bool Holds(double value, absl::string_view relation, double bound) {
  if (relation == "!=") return value != bound;
  return absl::StrContains(relation, value < bound ? '<' : value > bound ? '>' : '=');
}

Findings Largest(const Findings& findings, auto Finding::* measure) {
  Findings rows = FoldLayers(findings);
  std::ranges::stable_sort(rows, std::greater(), measure);
  return rows;
}

std::string Offenders(absl::string_view name, const Explanation& all) {
  auto collectives = [](const Findings& rows, auto measure) {
    return CollectiveTable(Largest(rows, measure), kOffendersShown);
  };
  auto holders = [](const Findings& rows) {
    return HolderTable(FoldLayers(rows), kOffendersShown);
  };
  auto work = [](const Findings& rows, auto measure) {
    return WorkTable(Largest(rows, measure), kOffendersShown);
  };
  if (name == "sent_bytes") return collectives(all.collectives, &Finding::bytes);
  if (name == "collectives") return collectives(all.collectives, &Finding::calls);
  if (name == "kernels") return work(OfKind(all.work, "kernel"), &Finding::calls);
  if (name == "matmuls") return work(OfKind(all.work, "matmul"), &Finding::calls);
  if (name == "windowed_loops") return RemarkTable(FoldLayers(all.dots), kOffendersShown);
  if (name == "warnings") return RemarkTable(FoldLayers(all.warnings), kOffendersShown);
  if (name == "memory_bytes") return holders(all.holders);
  if (name == "temp_bytes") return holders(OfKind(all.holders, "temporary"));
  if (name == "predicted_communication_seconds")
    return collectives(all.collectives, &Finding::seconds);
  if (name == "flops" || name == "predicted_flops" || name == "predicted_matmul_seconds") {
    return work(OfKind(all.work, "matmul"), &Finding::seconds);
  }
  if (name == "predicted_kernel_seconds" || name == "predicted_peak_share") {
    return work(OfKind(all.work, "kernel"), &Finding::seconds);
  }
  if (absl::EndsWith(name, kSeconds)) {
    return collectives(all.collectives, &Finding::exposed_seconds) +
           (name == "predicted_seconds" ? work(all.work, &Finding::seconds) : "");
  }
  absl::ConsumeSuffix(&name, kBytes);
  return holders(OfKind(all.holders, name)) +
         collectives(OfKind(all.collectives, name), &Finding::bytes);
}

}  // namespace

absl::StatusOr<Requirement> ParseRequirement(const std::string& text) {
  const absl::string_view view = text;
  const size_t begin = std::min(view.find_first_of("<>=!"), view.size());
  const size_t end = std::min(view.find_first_not_of("<>=!", begin), view.size());
  Requirement requirement = {.text = text,
                             .name = std::string(absl::StripAsciiWhitespace(view.substr(0, begin))),
                             .relation = text.substr(begin, end - begin)};
  constexpr absl::string_view kRelations[] = {"<", "<=", "==", "!=", ">=", ">"};
  if (std::ranges::count(kRelations, requirement.relation) == 0) {
    return BadInput("'", text, "' is not a condition: write a name, one of ",
                    absl::StrJoin(kRelations, " "), ", and a value, such as 'sent_bytes<=1GB'");
  }
  const Program nothing;
  std::vector<std::string> names;
  for (auto& figure : Figures({nothing})) names.push_back(std::move(figure.first));
  if (std::ranges::count(names, requirement.name) == 0) {
    return BadInput("there is no figure '", requirement.name, "'",
                    Suggestion(requirement.name, names), "; there are ",
                    absl::StrJoin(names, ", "));
  }
  MESHLOOM_ASSIGN(requirement.bound,
                  ParseBound(requirement.name, absl::StripAsciiWhitespace(view.substr(end))));
  return requirement;
}

std::optional<std::string> Violation(const Requirement& requirement,
                                     const Explanation& explanation) {
  for (const auto& [name, value] : Figures(explanation)) {
    if (name != requirement.name || Holds(value, requirement.relation, requirement.bound)) continue;
    const std::string figure = absl::EndsWith(name, kSeconds) ? SecondsText(value)
                               : value != std::floor(value)   ? absl::StrCat(value)
                                                              : CountText(std::min(value, 0x1p62));
    return absl::StrCat("requirement ", requirement.text, " failed: ", name, " is ", figure, "\n",
                        Offenders(name, explanation));
  }
  return std::nullopt;
}

}  // namespace meshloom
