#include "driver/options.h"

#include <optional>

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/unknown_field_set.h>

#include "driver/units.h"

namespace meshloom {
namespace {

// Every option is a number: a switch is 0 or 1, and a choice is its position.
int64_t AsNumber(auto value) { return static_cast<int64_t>(value); }
int64_t AsNumber(std::optional<int64_t> value) { return *value; }

std::vector<std::string> ChoicesOf(const OptionInfo& row) {
  return absl::StrSplit(row.choices, '|');
}

bool IsInRange(const OptionInfo& row, int64_t number) {
  const int64_t most = row.kind == OptionInfo::kSwitch   ? 1
                       : row.kind == OptionInfo::kChoice ? std::ssize(ChoicesOf(row)) - 1
                                                         : row.most;
  return number >= (row.kind == OptionInfo::kCount ? 1 : 0) && number <= most;
}

absl::StatusOr<int64_t> ParseValue(const OptionInfo& row, absl::string_view text) {
  switch (row.kind) {
    case OptionInfo::kSwitch:
      if (bool on = false; absl::SimpleAtob(text, &on)) return on;
      return BadInput("'", text, "' is neither true nor false");
    case OptionInfo::kChoice:
      return ParseChoice(text, ChoicesOf(row));
    case OptionInfo::kCount:
      return ParseInteger(text, 1, row.most);
    case OptionInfo::kSize:
      break;
  }
  return ParseBytes(text);
}

void Assign(CompileOptions& options, int saved_field, int64_t number) {
  const auto assign = [&]<typename T>(const OptionInfo& row, T& field) {
    if (row.saved_field == saved_field) field = static_cast<T>(number);
  };
  ForEachOption(assign, options);
}

void ForEachGiven(const CompileOptions& options, auto visit) {
  const CompileOptions defaults;
  const auto if_given = [&](const OptionInfo& row, const auto& field, const auto& by_default) {
    if (field != by_default) visit(row, AsNumber(field));
  };
  ForEachOption(if_given, options, defaults);
}

}  // namespace

std::vector<OptionInfo> AllOptions() {
  std::vector<OptionInfo> rows;
  ForEachOption([&](const OptionInfo& row) { rows.push_back(row); });
  return rows;
}

std::string FlagOf(const OptionInfo& option) {
  return "--" + absl::StrReplaceAll(option.name, {{"_", "-"}});
}

absl::Status SetOption(CompileOptions& options, absl::string_view name, absl::string_view text) {
  for (const OptionInfo& row : AllOptions()) {
    if (row.name != name) continue;
    MESHLOOM_ASSIGN(const int64_t number, ParseValue(row, text));
    Assign(options, row.saved_field, number);
    return absl::OkStatus();
  }
  return absl::NotFoundError(absl::StrCat("there is no option '", name, "'"));
}

absl::Status CheckOptions(const CompileOptions& options) {
  absl::Status status;
  ForEachGiven(options, [&](const OptionInfo& row, int64_t number) {
    if (IsInRange(row, number)) return;
    status.Update(BadInput("the option ", row.name, " cannot be ", number));
  });
  return status;
}

std::string SaveOptions(const CompileOptions& options) {
  google::protobuf::UnknownFieldSet fields;
  ForEachGiven(options, [&](const OptionInfo& row, int64_t number) {
    fields.AddVarint(row.saved_field, number);
  });
  std::string bytes;
  fields.SerializeToString(&bytes);
  return bytes;
}

absl::StatusOr<CompileOptions> LoadSavedOptions(absl::string_view bytes) {
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromArray(bytes.data(), bytes.size()))
    return BadInput("its options do not parse");
  CompileOptions options;
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.type() == field.TYPE_VARINT) Assign(options, field.number(), field.varint());
  }
  MESHLOOM_TRY(CheckOptions(options));
  return options;
}

}  // namespace meshloom
