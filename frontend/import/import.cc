// The module as a whole: its devices and meshes, and what its entry says about its arrays.

#include "frontend/import/import.h"

#include <string>
#include <vector>

#include <absl/strings/str_join.h>

#include "frontend/import/importer.h"
#include "ir/limits.h"
#include "ir/text/header.h"
#include "ir/verifier.h"

namespace meshloom::mlir {
namespace {

absl::Status ReadModuleAttributes(const Fields& attributes, Module& module) {
  for (const auto& [name, value] : attributes) {
    if (name == "sym_name") module.name = text::AsName(value->text);
    if (name == "mhlo.num_partitions") module.num_partitions = value->integer;
    if (name == "mhlo.num_replicas") module.replica_count = value->integer;
    if (name != "mhlo.frontend_attributes") continue;
    for (const auto& [key, entry] : value->fields)
      module.frontend_attributes.emplace_back(key, entry->text);
  }
  if (module.replica_count >= 1 && module.num_partitions >= 1 &&
      module.num_partitions <= kMaxDevices / module.replica_count) {
    return absl::OkStatus();
  }
  return BadInput("the number of devices must be from 1 to the limit of ", kMaxDevices);
}

absl::StatusOr<bool> IsOnHost(const Fields& attributes) {
  const Attribute* kind = Find(attributes, "mhlo.memory_kind");
  if (kind == nullptr || kind->text == "device") return false;
  if (kind->text == "pinned_host" || kind->text == "unpinned_host") return true;
  return NotSupported("the memory kind '", kind->text,
                      "' is not supported; there are device, pinned_host and unpinned_host");
}

// For each value, the number of its first array; and then their count.
Dims FirstArrays(absl::Span<const Shape> shapes) {
  Dims firsts = {0};
  for (const Shape& shape : shapes)
    firsts.push_back(firsts.back() + (shape.is_array() ? 1 : std::ssize(shape.Arrays())));
  return firsts;
}

absl::Status ReadInterface(const Operation& main, Module& module) {
  Computation& entry = *module.entry();
  const Shape& root = entry.root()->shape;
  const bool gives_one = main.regions[0].operations.back().operands.size() == 1;
  const Dims results = FirstArrays(gives_one ? absl::MakeSpan(&root, 1) : root.elements());
  for (size_t i = 0; i + 1 < results.size(); ++i) {
    MESHLOOM_ASSIGN(const bool on_host, IsOnHost(AttributesAt(main, "res_attrs", i)));
    for (int64_t array = results[i]; on_host && array < results[i + 1]; ++array)
      module.host_results.push_back(array);
  }
  int64_t array = 0;
  const Instructions parameters = entry.parameters();
  for (size_t i = 0; i < parameters.size(); ++i) {
    Instruction* parameter = parameters[i];
    const Fields& attributes = AttributesAt(main, "arg_attrs", i);
    if (i == 0 && TakesPlatformIndex(main)) {
      entry.Remove(parameter);
      continue;
    }
    MESHLOOM_ASSIGN(const bool on_host, IsOnHost(attributes));
    const Attribute* alias = Find(attributes, "tf.aliasing_output");
    const Attribute* donor = Find(attributes, "jax.buffer_donor");
    if (alias != nullptr && (alias->integer < 0 || alias->integer >= std::ssize(results) - 1)) {
      return BadInput("argument ", i, " is donated to a result that does not exist");
    }
    for (int64_t part = 0, count = FirstArrays({parameter->shape})[1]; part < count;
         ++part, ++array) {
      if (on_host) module.host_arguments.push_back(array);
      if (alias != nullptr) module.donations.push_back({array, results[alias->integer] + part});
      if (alias == nullptr && donor != nullptr && donor->integer != 0)
        module.donations.push_back({array});
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Module>> Import(const Program& program, int64_t platform_index) {
  auto module = std::make_unique<Module>();
  Importer importer(program, *module, platform_index);
  const Region* body = &program.top;
  if (!body->operations.empty() && body->operations[0].name == "builtin.module" &&
      body->operations[0].regions.size() == 1) {
    if (body->operations.size() > 1) {
      return importer.ErrorAt(
          body->operations[1],
          BadInput("this is outside the module; give each module its own file"));
    }
    MESHLOOM_TRY(importer.ErrorAt(body->operations[0],
                                  ReadModuleAttributes(body->operations[0].attributes, *module)));
    body = &body->operations[0].regions[0];
  }
  std::vector<std::string> meshes;
  std::vector<absl::string_view> functions;
  for (const Operation& op : body->operations) {
    MESHLOOM_TRY(importer.Declare(op));
    const absl::string_view name = Find(op.attributes, "sym_name")->text;
    if (op.name == "func.func") functions.push_back(name);
    if (const Attribute* mesh = Find(op.attributes, "mesh"))
      meshes.push_back(absl::StrCat("\"", name, "\" = ", mesh->text));
  }
  if (!meshes.empty())
    module->frontend_attributes.emplace_back("xla.sdy.meshes",
                                             absl::StrCat("{", absl::StrJoin(meshes, ", "), "}"));

  const absl::string_view name = functions.size() == 1 ? functions[0] : "main";
  const Operation* main = importer.FindSymbol(name, "func.func");
  if (main == nullptr)
    return BadInput(program.source->path, ": error: the module has no function @main");
  const absl::StatusOr<Computation*> entry = importer.Function(name, /*gets_our_platform=*/true);
  MESHLOOM_TRY(importer.ErrorAt(*main, entry.status()));
  module->set_entry(*entry);
  MESHLOOM_TRY(importer.ErrorAt(*main, ReadInterface(*main, *module)));
  MESHLOOM_TRY(importer.ErrorAt(*main, Verify(*module)));
  module->RemoveUnreachableComputations();
  return module;
}

}  // namespace meshloom::mlir
