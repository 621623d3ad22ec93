#include "frontend/bytecode/tables.h"

#include <ranges>

#include "frontend/text/text.h"
#include "ir/limits.h"

namespace meshloom::mlir {

Dims ReadSignedList(Cursor& in) {
  Dims numbers(in.Count());
  for (int64_t& number : numbers) number = in.SignedNumber();
  return numbers;
}

// The sizes come first, last string first, and count a final zero.
void Tables::ReadStrings(Cursor in) {
  std::vector<uint64_t> sizes(in.Count());
  for (uint64_t& size : std::views::reverse(sizes)) size = in.Number();
  for (const uint64_t size : sizes) strings_.push_back(in.Bytes(size).substr(0, size - 1));
}

void Tables::ReadEntries(Cursor sizes, Cursor data, absl::Span<const absl::string_view> dialects) {
  constexpr int64_t kTextForEachByte = 256;
  const uint64_t attribute_count = sizes.Count(), type_count = sizes.Count();
  while (!sizes.empty()) {
    const uint64_t dialect = sizes.Bounded(sizes.Number(), dialects.size());
    for (uint64_t left = sizes.Count(); left > 0 && sizes.ok(); --left) {
      const auto [size, is_encoded] = sizes.FlaggedNumber();
      (attributes_.size() < attribute_count ? attributes_ : types_)
          .push_back({dialects[dialect], data.Bytes(size), !is_encoded});
    }
  }
  if (types_.size() != type_count) sizes.Damaged("it has the wrong number of types");
  text_budget_ = kTextForEachByte * std::ssize(program_.source->text);
}

absl::string_view Tables::StringAt(uint64_t index) {
  index = Cursor("", status_).Bounded(index, strings_.size());
  return status_.ok() ? strings_[index] : "";
}

Tables::Entry* Tables::Enter(std::vector<Entry>& entries, uint64_t index) {
  index = Cursor("", status_).Bounded(index, entries.size());
  if (depth_ >= kMaxNesting) status_.Update(TooDeep());
  return status_.ok() ? &entries[index] : nullptr;
}

const Attribute* Tables::FromText(const Entry& entry) {
  const absl::StatusOr<const Attribute*> read =
      ReadAttributeText(Cursor(entry.bytes, status_).UpToNull(), program_);
  status_.Update(read.status());
  return read.value_or(nullptr);
}

const Type* Tables::TypeAt(uint64_t index) {
  Entry* entry = Enter(types_, index);
  if (entry != nullptr && entry->type == nullptr) {
    Cursor in(entry->bytes, status_);
    ++depth_;
    if (entry->is_text) {
      if (const Attribute* read = FromText(*entry)) entry->type = read->type;
    } else if (entry->dialect == "vhlo" || entry->dialect == "builtin") {
      entry->type = entry->dialect == "vhlo" ? DecodeVhloType(in) : DecodeBuiltinType(in);
    }
    --depth_;
  }
  return entry != nullptr && entry->type != nullptr ? entry->type
                                                    : program_.OtherType("of an unknown dialect");
}

const Attribute* Tables::AttributeAt(uint64_t index) {
  Entry* entry = Enter(attributes_, index);
  if (entry != nullptr && entry->attribute == nullptr) {
    Cursor in(entry->bytes, status_);
    ++depth_;
    if (entry->is_text) {
      entry->attribute = FromText(*entry);
    } else if (entry->dialect == "vhlo" || entry->dialect == "builtin") {
      entry->attribute =
          program_.Add(entry->dialect == "vhlo" ? DecodeVhlo(in) : DecodeBuiltin(in));
    } else {
      const absl::string_view text = entry->dialect == "sdy" ? program_.Keep(DecodeShardy(in)) : "";
      entry->attribute = program_.Add(Attribute{.kind = Attribute::Kind::kVerbatim, .text = text});
    }
    if (entry->attribute == nullptr) status_.Update(TooDeep());
    --depth_;
  }
  return status_.ok() ? entry->attribute : program_.Add(Attribute{});
}

const Attribute* Tables::ReadOptional(Cursor& in) {
  const auto [index, is_there] = in.FlaggedNumber();
  return is_there ? AttributeAt(index) : nullptr;
}

const Location* Tables::LocationAt(uint64_t index) {
  // A long stack of calls is no fault. Its outer frames are left out.
  constexpr int kRoomForNames = 2;
  Entry* entry = depth_ + kRoomForNames < kMaxNesting ? Enter(attributes_, index) : nullptr;
  if (entry == nullptr || entry->is_text || entry->dialect != "builtin") return nullptr;
  if (entry->location == nullptr) {
    Location* location = program_.Add(Location{});
    entry->location = location;  // First, in case it is inside itself.
    Cursor in(entry->bytes, status_);
    ++depth_;
    *location = DecodeLocation(in);
    --depth_;
  }
  return entry->location;
}

}  // namespace meshloom::mlir
