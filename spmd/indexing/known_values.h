#pragma once

#include <optional>

#include <absl/container/flat_hash_map.h>

#include "ir/graph.h"

namespace meshloom::indexing {

// Works out the arrays that follow from constants and iotas alone, also where a loop carries them.
class KnownValues {
 public:
  explicit KnownValues(const Module& module);

  // Nothing if it depends on an argument or on the device, or is too large to work out.
  std::optional<Literal> Of(const Instruction& value);

 private:
  // The value that `op` merely passes on, if it does.
  Instruction* SourceOf(const Instruction& op) const;
  std::optional<Instructions> InputsOf(const Instruction& op) const;
  std::optional<Literal> Evaluate(const Instruction& op, InstructionSpan inputs) const;

  absl::flat_hash_map<const Computation*, const Instruction*>
      callers_;  // Null if there are several.
  absl::flat_hash_map<const Instruction*, std::optional<Literal>> values_;
};

}  // namespace meshloom::indexing
