#pragma once

// The attributes with which XLA says how a custom call wants its arrays in memory.

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "ir/text/values.h"

namespace meshloom::text {

struct MemoryContract {
  // Reads the value of `key`. Returns false if it is some other attribute.
  bool Read(Reader& in, absl::string_view key);
  // Restates what was read in `attrs`, by the numbers of arrays.
  absl::Status Apply(InstructionSpan operands, const WrittenShape& result,
                     CustomCallAttrs& attrs) const;

  struct Alias {
    Dims result;   // A path through tuples.
    Dims operand;  // The operand's number, and then such a path.
  };

  std::optional<std::vector<Dims>> operand_layouts;
  std::vector<Alias> aliases;
};

}  // namespace meshloom::text
