#include "ir/text/metadata.h"

#include <vector>

#include <absl/strings/str_join.h>

namespace meshloom::text {
namespace {

struct TextField {
  absl::string_view key;
  std::string Origin::* member;
};
constexpr TextField kTextFields[] = {{"op_name", &Origin::op_name},
                                     {"cause", &Origin::cause},
                                     {"axes", &Origin::axes},
                                     {"source_file", &Origin::user_file}};

}  // namespace

void DebugTables::ReadTables(Reader& in) {
  for (absl::string_view table : {"FileNames", "FunctionNames", "FileLocations", "StackFrames"}) {
    if (!in.TryWord(table)) continue;
    while (in.AtDigit()) ReadRow(in, table);
  }
}

// Excerpts of modules keep their frame ids and lose their tables, so a missing row is no error.
void DebugTables::ReadRow(Reader& in, absl::string_view table) {
  const int64_t id = in.Integer();
  if (table == "FileNames") {
    constexpr size_t kLongestPath = 4096;  // Every instruction gets a copy.
    const std::string path = in.String().substr(0, kLongestPath);
    files_[id] = {path, AuthorOf(path)};
  } else if (table == "FunctionNames") {
    in.String();
  } else {
    Location own, outer;
    in.Record([&](absl::string_view key) {
      const int64_t value = in.Integer();
      if (key == "file_name_id") locations_[id].file = value;
      if (key == "line") locations_[id].line = value;
      if (key == "file_location_id") own = locations_[value];
      // XLA prints one more than the parent's id. Parents come first.
      if (key == "parent_frame_id" && value > 1) outer = places_[value - 1];
    });
    if (table == "StackFrames") places_[id] = AuthorAt(own) <= AuthorAt(outer) ? own : outer;
  }
}

Author DebugTables::AuthorAt(const Location& location) const {
  const auto file = files_.find(location.file);
  return file == files_.end() ? Author::kUnknown : file->second.author;
}

void DebugTables::Resolve(int64_t frame, Origin& origin) const {
  const auto place = places_.find(frame);
  if (place == places_.end() || !files_.contains(place->second.file)) return;
  origin.user_file = files_.at(place->second.file).path;
  origin.user_line = place->second.line;
}

void DebugTables::ReadMetadata(Reader& in, Origin& origin) const {
  in.Record([&](absl::string_view key) {
    for (const TextField& field : kTextFields) {
      if (key != field.key) continue;
      origin.*field.member = in.String();
      return;
    }
    if (key == "source_line") {
      origin.user_line = in.Integer();
    } else if (key == "stack_frame_id") {
      Resolve(in.Integer(), origin);
    } else {
      in.RawValue();
    }
  });
}

void AppendMetadata(const Origin& origin, std::string& out) {
  std::vector<std::string> parts;
  for (const TextField& field : kTextFields) {
    const std::string& value = origin.*field.member;
    if (!value.empty()) parts.push_back(absl::StrCat(field.key, "=", Quoted(value)));
  }
  if (origin.user_line != 0) parts.push_back(absl::StrCat("source_line=", origin.user_line));
  if (!parts.empty()) absl::StrAppend(&out, ", metadata={", absl::StrJoin(parts, " "), "}");
}

}  // namespace meshloom::text
