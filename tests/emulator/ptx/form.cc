#include "tests/emulator/ptx/form.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace meshloom::emulator::ptx {

Form::Form(absl::string_view opcode) : text(opcode) {
  for (const absl::string_view part : absl::StrSplit(opcode, '.')) {
    if (name.empty()) {
      name = part;
    } else if (const std::optional<Type> type = TypeNamed(part)) {
      absl::StrAppend(&type_names, types.empty() ? "" : ".", part);
      types.push_back(*type);
    } else {
      modifiers_.push_back(part);
    }
  }
}

bool Form::Take(absl::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Form::TakeOneOf(std::initializer_list<absl::string_view> modifiers) {
  int index = 0;
  for (const absl::string_view modifier : modifiers) {
    if (Take(modifier)) return index;
    ++index;
  }
  return -1;
}

Space Form::TakeSpace() {
  for (const absl::string_view modifier : modifiers_) {
    if (const std::optional<Space> space = SpaceNamed(modifier)) {
      Take(modifier);
      return *space;
    }
  }
  return Space::kGeneric;
}

std::optional<Rounding> Form::TakeRounding(bool to_integer) {
  const int index = to_integer ? TakeOneOf({"rni", "rnai", "rzi", "rmi", "rpi"})
                               : TakeOneOf({"rn", "rna", "rz", "rm", "rp"});
  if (index < 0) return std::nullopt;
  return static_cast<Rounding>(index);
}

}  // namespace meshloom::emulator::ptx
