#pragma once

#include <cstddef>
#include <cstdint>

#include <absl/container/flat_hash_map.h>

#include "ir/graph.h"
#include "ir/text/metadata.h"
#include "ir/text/placement.h"
#include "ir/text/reader.h"

namespace meshloom::text {

// What the computations of a module share while it is read.
struct ModuleScope {
  Reader& in;
  PlacementReader placement{in};
  DebugTables debug_tables;
  absl::flat_hash_map<absl::string_view, Computation*> computations;
  int64_t instruction_count = 0;
  bool has_control_edges = false;
  absl::flat_hash_map<const Instruction*, Dims> host_parameters;  // See WrittenShape::on_host.
};

// Reads `{ instructions }` into `computation`. Shapes that are written are left to the verifier.
void ReadComputationBody(ModuleScope& scope, Computation& computation);

}  // namespace meshloom::text
