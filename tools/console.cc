#include "tools/console.h"

#include <cstdio>
#include <string>

#include "driver/program.h"
#include "driver/units.h"
#include "runtime/files.h"

namespace meshloom {
namespace {

bool muted = false;

void PrintMessage(absl::string_view place, absl::string_view level, absl::string_view text) {
  const std::string line = absl::StrCat(place, ": ", level, ": ", text, "\n");
  if (!muted || level == "error") std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace

void Mute() { muted = true; }

absl::Status PrintOut(absl::string_view text) {
  return muted ? absl::OkStatus() : WriteFile("-", {text});
}

void PrintAside(absl::string_view text) {
  if (!muted) std::fwrite(text.data(), 1, text.size(), stderr);
}

void PrintError(const absl::Status& status) {
  constexpr absl::string_view kMark = ": error: ";
  const absl::string_view message = status.message();
  const size_t mark = message.substr(0, message.find('\n')).find(kMark);
  if (mark == message.npos) return PrintMessage("meshloom", "error", message);
  PrintMessage(message.substr(0, mark), "error", message.substr(mark + kMark.size()));
}

void PrintNotice(absl::string_view text) { PrintMessage("meshloom", "note", text); }

void PrintWarnings(const Remarks& remarks) {
  constexpr int64_t kShown = 5;
  int64_t count = 0;
  for (const Remark& remark : remarks) {
    if (remark.kind == Remark::Kind::kNote) PrintMessage(PlaceOf(remark), "note", remark.message);
    if (remark.kind != Remark::Kind::kWarning || ++count > kShown) continue;
    PrintMessage(PlaceOf(remark), "warning", remark.message);
  }
  if (count > kShown) PrintNotice(Counted(count - kShown, "more warning") + " not shown");
}

}  // namespace meshloom
