#include "ir/text/source.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <iconv.h>

#include "ir/status.h"

namespace meshloom::text {
namespace {

constexpr absl::string_view kUtf8Mark = "\xEF\xBB\xBF";
constexpr absl::string_view kExportCall = "jax.jit(f).lower(*args).as_text()";

// What is no character is left out.
std::string ToUtf8(std::string bytes, const char* encoding) {
  std::string text(2 * bytes.size(), '\0');
  char *in = bytes.data(), *out = text.data();
  size_t in_left = bytes.size(), out_left = text.size();
  iconv_t converter = iconv_open("UTF-8//IGNORE", encoding);
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(out - text.data());
  return text;
}

// By its byte-order mark, or else by the zero bytes of its first characters. `high` is the place of
// the more significant byte in each pair.
bool IsUtf16(absl::string_view bytes, int high) {
  if (bytes.size() < 2) return false;
  if (bytes[high] == '\xFE' && bytes[1 - high] == '\xFF') return true;
  return bytes.size() >= 4 && bytes[high] == 0 && bytes[high + 2] == 0 && bytes[1 - high] != 0 &&
         bytes[3 - high] != 0;
}

bool IsBinary(absl::string_view head) {
  return std::any_of(head.begin(), head.end(),
                     [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); });
}

// What `head`, the start of a file, is, and the cure. Empty if it may well be HLO.
std::string Recognize(absl::string_view head) {
  const auto starts = [&](absl::string_view prefix) { return absl::StartsWith(head, prefix); };
  const auto has = [&](absl::string_view part) { return absl::StrContains(head, part); };
  const std::string export_text = absl::StrCat("; export one with ", kExportCall);
  if (head.empty()) return "the file is empty, and not a module" + export_text;
  if (starts("\x1F\x8B") || starts("PK\x03\x04") || starts("\x28\xB5\x2F\xFD")) {
    return "this is a compressed file, not a module; unpack it first";
  }
  if (starts("'HloModule") || starts("\"HloModule") || starts("b'HloModule") ||
      starts("'module ") || starts("\"module ") || starts("'#loc") || starts("b'ML\\xefR") ||
      starts("bytearray(")) {
    return "this is a quoted string, not a module; write the string itself, with print() or "
           "write()";
  }
  if (starts("HloModule")) return "";
  if (IsBinary(head)) {
    return "this is a binary file, perhaps a serialized HloModuleProto or a truncated export, not "
           "a module" +
           export_text + ", or dump with --xla_dump_hlo_as_text";
  }
  if (starts("{ lambda") || has(" in\n{ lambda"))
    return "this is a jaxpr, not a module" + export_text;
  if (has("entry_computation_name:") || starts("hlo_module {")) {
    return "this is an HloModuleProto in protobuf's text format, not a module" + export_text;
  }
  return "";
}

}  // namespace

std::string Decode(std::string bytes) {
  for (int high : {1, 0}) {
    if (!IsUtf16(bytes, high)) continue;
    bytes = ToUtf8(std::move(bytes), high == 0 ? "UTF-16BE" : "UTF-16LE");
    break;
  }
  if (absl::StartsWith(bytes, kUtf8Mark)) bytes.erase(0, kUtf8Mark.size());
  if (!absl::StrContains(bytes, '\n')) std::replace(bytes.begin(), bytes.end(), '\r', '\n');
  return bytes;
}

absl::Status DiagnoseNearMiss(const SourceText& source) {
  constexpr size_t kHeadBytes = 4096;
  const std::string problem =
      Recognize(absl::StripLeadingAsciiWhitespace(source.text).substr(0, kHeadBytes));
  return problem.empty() ? absl::OkStatus() : BadInput(source.path, ": error: ", problem);
}

}  // namespace meshloom::text
