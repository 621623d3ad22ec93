#pragma once

// Functions, regions and values: what the rules for single ops build on.

#include <string>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "frontend/import/origins.h"
#include "frontend/mlir/program.h"
#include "ir/builder.h"

namespace meshloom::mlir {

// A region as a function. Its parameters are the region's arguments, and then one for each value
// that it reads from outside. Constants are copied in.
struct Body {
  Computation* computation = nullptr;
  Instructions captured;
  Instructions results;
};

class Importer {
 public:
  Importer(const Program& program, Module& module, int64_t platform_index)
      : program(program),
        module(module),
        origins(program),
        platform_index_(platform_index),
        values_(program.values.size()) {}

  // Those at the top of the module: functions and meshes.
  absl::Status Declare(const Operation& op);
  const Operation* FindSymbol(absl::string_view name, absl::string_view op_name) const;

  // An export for several platforms passes one's number down as a first argument. Where that is
  // ours it becomes a constant, which combiners may read.
  absl::StatusOr<Computation*> Function(absl::string_view name, bool gets_our_platform);
  bool IsOurPlatform(const Instruction& value) const;
  // It is nested in the region that is being imported, if there is one.
  absl::StatusOr<Body> ImportRegion(const Operation& owner, const Region& region, std::string name,
                                    bool gets_our_platform = false);

  absl::Status ErrorAt(const Operation& op, const absl::Status& status);

  const Program& program;
  Module& module;
  Origins origins;
  // By spelling: a module repeats a few, and each may stand for thousands of devices.
  absl::flat_hash_map<std::string, DeviceGroups> groups;
  int64_t listed_devices = 0;

 private:
  struct Frame {
    Frame* outer;
    Builder builder;
    Body body;
    absl::flat_hash_map<const Instruction*, Instruction*> copies;
  };

  absl::Status ImportOperation(const Operation& op);
  absl::StatusOr<Instructions> OperandsOf(const Operation& op);
  static Instruction* Reach(Frame& frame, Instruction* value);
  absl::StatusOr<Computation*> ImportFunction(const Operation& function, absl::string_view name,
                                              bool gets_our_platform);
  std::vector<std::string> ArgumentNames(const Operation& owner, const Region& region);
  std::string NameOf(const Operation& op) const;

  int64_t platform_index_;
  Instructions values_;
  Frame* frame_ = nullptr;
  int depth_ = 0;
  int64_t instruction_count_ = 0;
  absl::flat_hash_map<absl::string_view, const Operation*> symbols_;
  // Null while being imported.
  absl::flat_hash_map<std::pair<absl::string_view, bool>, Computation*> functions_;
};

// Gives `instruction` the shardings and frontend attributes among `attributes`.
absl::Status Annotate(const Fields& attributes, Instruction& instruction);

// Follows `value` with the custom call by which HLO constrains a sharding.
Instruction* AddConstraint(Builder& b, Instruction* value);

bool TakesPlatformIndex(const Operation& function);

// The attributes of a function's argument or result.
const Fields& AttributesAt(const Operation& function, absl::string_view list, size_t index);

}  // namespace meshloom::mlir
