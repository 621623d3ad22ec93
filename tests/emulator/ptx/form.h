// Choosing the handler for an instruction.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "tests/emulator/ptx/kernel.h"

namespace meshloom::emulator::ptx {

// An opcode as written, such as `cvt.rn.f16.f32`. A selector takes the modifiers that it
// implements; any that is left over makes the instruction unknown.
class Form {
 public:
  explicit Form(absl::string_view opcode);

  bool Take(absl::string_view modifier);
  // Takes the first of `modifiers` that is present and returns its index, or -1.
  int TakeOneOf(std::initializer_list<absl::string_view> modifiers);
  Space TakeSpace();
  // Takes .rn and its like or, for rounding to an integer, .rni and its like.
  std::optional<Rounding> TakeRounding(bool to_integer);
  bool all_taken() const { return modifiers_.empty(); }

  absl::string_view text;
  absl::string_view name;
  std::vector<Type> types;
  std::string type_names;          // Such as `f16.f32`.
  std::vector<int> group_sizes;    // How many registers each operand has.
  bool ends_in_predicate = false;  // Whether the last operand is one.

  // Set by the selector.
  bool orders_memory = false;  // For fences and their like.
  int target = 0;              // The oldest architecture that has the instruction.

 private:
  std::vector<absl::string_view> modifiers_;
};

// Each of these fills in `instruction` and returns the number of operands that it needs. It
// leaves `run` null if the opcode belongs to another.
int SelectInteger(Form& form, Instruction& instruction);
int SelectFloat(Form& form, Instruction& instruction);
int SelectComparison(Form& form, Instruction& instruction);
int SelectConversion(Form& form, Instruction& instruction);
int SelectMemory(Form& form, Instruction& instruction);
int SelectMatrix(Form& form, Instruction& instruction);
int SelectWarpWide(Form& form, Instruction& instruction);

// Makes an instruction that computes with the host's floats do so in its rounding mode.
void UseHostRounding(Instruction& instruction);

// A row of a selector's table.
struct Opcode {
  absl::string_view name;
  int operands;
  Handler run;
};

template <size_t kSize>
int SelectFrom(const Opcode (&table)[kSize], absl::string_view name, Instruction& instruction) {
  for (const Opcode& opcode : table) {
    if (opcode.name != name) continue;
    instruction.run = opcode.run;
    return opcode.operands;
  }
  return 0;
}

}  // namespace meshloom::emulator::ptx
