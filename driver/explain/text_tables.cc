#include "driver/explain/text_tables.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <absl/functional/function_ref.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include "driver/units.h"

namespace meshloom {
namespace {

constexpr size_t kWidth = 100;

// `text` on as many lines as it needs, the first after `lead` and the rest below it.
std::string Wrapped(std::string lead, const std::string& text) {
  const size_t indent = lead.size();
  std::string lines;
  for (absl::string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    if (lead.size() > indent && lead.size() + word.size() > kWidth) {
      lines += Line(std::exchange(lead, std::string(indent, ' ')));
    }
    absl::StrAppend(&lead, word, " ");
  }
  return lines + Line(lead);
}

std::string Table(absl::Span<const Finding> rows, size_t limit,
                  absl::FunctionRef<std::string(const Finding&)> lines_of) {
  std::string text;
  for (const Finding& row : rows.subspan(0, limit)) text += lines_of(row);
  if (rows.size() > limit) absl::StrAppend(&text, "  and ", rows.size() - limit, " more\n");
  return text;
}

std::string Times(const Finding& row) {
  return row.places > 1 ? absl::StrCat(", and ", row.places - 1, " like it") : "";
}

std::string Where(const Finding& row) {
  return absl::StrCat(OpName(row), " at ", ShortPlace(row), Times(row));
}

// The end of an op's name says most.
std::string ShortName(const Finding& row) {
  constexpr size_t kLongest = 36;
  const std::string name = OpName(row);
  const size_t slash = name.size() > kLongest ? name.find('/', name.size() - kLongest) : name.npos;
  return slash == name.npos ? name : name.substr(slash + 1);
}

}  // namespace

std::string Line(const std::string& text) {
  std::string line(absl::StripTrailingAsciiWhitespace(text));
  std::ranges::replace_if(line, absl::ascii_iscntrl, '?');
  return line + "\n";
}

std::string CollectiveTable(absl::Span<const Finding> rows, size_t limit) {
  constexpr char kColumns[] = "  %9s %9s %9s %6s  %s";
  if (rows.empty()) return "";
  return Line(absl::StrFormat(kColumns, "exposed", "link", "sent", "calls", "collective")) +
         Table(rows, limit, [&](const Finding& row) {
           const std::string axes = row.origin != nullptr ? row.origin->axes : "";
           const std::string what =
               absl::StrCat(row.kind, axes.empty() ? "" : " along ", axes, ", ", ShortPlace(row),
                            Times(row), row.in_sent_bytes ? "" : ", in another branch");
           const bool named = row.origin != nullptr && !row.origin->op_name.empty();
           return Line(absl::StrFormat(kColumns, SecondsText(row.exposed_seconds),
                                       row.seconds > 0 ? SecondsText(row.seconds) : "-",
                                       BytesText(row.bytes), CountText(row.calls), what)) +
                  Wrapped("      ",
                          named ? absl::StrCat(OpName(row), ": ", row.reason) : row.reason);
         });
}

std::string HostCopyTable(absl::Span<const Finding> rows, size_t limit) {
  return Table(rows, limit, [](const Finding& row) {
    return Line(absl::StrFormat("  %9s  %s %s of %s at %s%s: %s exposed", BytesText(row.bytes),
                                CountText(row.calls), row.kind, row.detail, ShortPlace(row),
                                Times(row), SecondsText(row.exposed_seconds)));
  });
}

std::string HolderTable(absl::Span<const Finding> rows, size_t limit) {
  return Table(rows, limit, [](const Finding& row) {
    return Line(absl::StrFormat("  %9s  %s %s%s%s%s", BytesText(row.bytes), row.kind, row.detail,
                                row.origin != nullptr ? " at " : "", ShortPlace(row), Times(row)));
  });
}

std::string SavingTable(const std::string& summary, absl::Span<const Finding> rows, size_t limit) {
  constexpr char kColumns[] = "  %9s %9s  %s";
  return (summary.empty() ? "" : Wrapped("  ", summary)) +
         Line(absl::StrFormat(kColumns, "saves", "takes", "the plan")) +
         Table(rows, limit, [&](const Finding& row) {
           return Line(absl::StrFormat(kColumns, BytesText(row.bytes), SecondsText(row.seconds),
                                       absl::StrCat(row.reason, ": ", ShortName(row), " at ",
                                                    ShortPlace(row), Times(row))));
         });
}

std::string WorkTable(absl::Span<const Finding> rows, size_t limit) {
  return Table(rows, limit, [](const Finding& row) {
    return Line(absl::StrFormat("  %9s  %s for %s at %s%s: %s", SecondsText(row.seconds),
                                Counted(row.calls, row.kind), ShortName(row), ShortPlace(row),
                                Times(row), row.reason));
  });
}

std::string RemarkTable(absl::Span<const Finding> rows, size_t limit) {
  return Table(rows, limit, [](const Finding& row) {
    const double gain = row.gain_seconds.value_or(0);
    const std::string verdict =
        gain == 0 ? ""
                  : absl::StrCat(": a ring ", gain > 0 ? "gains " : "loses ",
                                 SecondsText(std::abs(gain) / row.places), " each time it runs");
    return (row.origin != nullptr ? Line("  " + Where(row) + verdict) : "") +
           Wrapped("      ", row.reason);
  });
}

}  // namespace meshloom
