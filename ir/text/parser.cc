#include "ir/text/parser.h"

#include <utility>

#include "ir/text/computation_parser.h"
#include "ir/text/header.h"
#include "ir/text/source.h"
#include "ir/text/values.h"
#include "ir/verifier.h"

namespace meshloom {
namespace {

using text::Reader;

// `(a: f32[], b: f32[]) -> f32[]` only repeats what the instructions say.
void SkipSignature(Reader& in) {
  if (in.Peek() != '(') return;
  in.List("()", [&] {
    in.Name("the name of a parameter");
    in.Expect(":");
    text::ReadShape(in);
  });
  in.Expect("->");
  text::ReadShape(in);
}

Computation* ReadComputation(text::ModuleScope& scope, Module& module) {
  Reader& in = scope.in;
  const size_t start = in.offset();
  const bool is_entry = !in.AtNameThen('{') && in.TryWord("ENTRY");
  if (is_entry && module.entry() != nullptr) {
    in.Fail(start, BadInput("the module already has an ENTRY"));
  }
  if (!is_entry && in.PeekName() == "HloModule" && !in.AtNameThen('{')) {
    in.Fail(start, BadInput("a second module starts here; give each its own file"));
  }
  const absl::string_view name = in.Name("a computation");
  if (scope.computations.contains(name)) {
    in.Fail(start, BadInput("computation '", name, "' is already defined"));
  }
  SkipSignature(in);
  Computation* computation = module.AddComputation(std::string(name));
  text::ReadComputationBody(scope, *computation);
  while (in.Try(",")) {  // Such as execution_thread.
    in.Name("an attribute of the computation");
    in.Expect("=");
    in.RawValue();
  }
  scope.computations[name] = computation;
  if (is_entry) module.set_entry(computation);
  return computation;
}

// A control edge can order two calls by way of any op. Import keeps calls with side effects in the
// order of the text, which every edge agrees with.
void KeepCallsInOrder(Module& module) {
  for (Computation* computation : module.PostOrder()) {
    for (Instruction* op : computation->PostOrder()) {
      if (!op->is(Opcode::kCustomCall)) continue;
      CustomCallAttrs attrs = op->as<CustomCallAttrs>();
      attrs.has_side_effect = true;
      op->attrs = std::move(attrs);
    }
  }
}

void AddHostParameters(text::ModuleScope& scope, const Computation& entry, Dims& arguments) {
  int64_t first = 0;
  for (const Instruction* parameter : entry.parameters()) {
    for (const int64_t array : scope.host_parameters[parameter]) arguments.push_back(first + array);
    first += parameter->shape.Arrays().size();
  }
}

void ReadAll(Reader& in, Module& module) {
  text::ModuleScope scope = {.in = in};
  text::Header header = text::ReadHeader(in, scope.placement, module);
  scope.debug_tables.ReadTables(in);
  Computation* last = nullptr;
  do {
    last = ReadComputation(scope, module);
  } while (in.remaining() > 0);
  if (module.entry() == nullptr) {
    // Running one of its helpers in place of a truncated module would be silently wrong.
    if (header.promises_entry) in.FailExpecting("the ENTRY computation");
    module.set_entry(last);
  }
  if (in.ok() && scope.has_control_edges) KeepCallsInOrder(module);
  if (in.ok()) AddHostParameters(scope, *module.entry(), header.host_arguments);
  if (in.ok()) text::ApplyHeader(in, header, module);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Module>> ParseModule(SourceText source) {
  source.text = text::Decode(std::move(source.text));
  const auto shared_source = std::make_shared<const SourceText>(std::move(source));
  Reader in(shared_source);
  auto module = std::make_unique<Module>();
  ReadAll(in, *module);
  if (!in.ok()) {
    MESHLOOM_TRY(text::DiagnoseNearMiss(*shared_source));
    return in.status();
  }
  MESHLOOM_TRY(Verify(*module));
  module->RemoveUnreachableComputations();
  return module;
}

}  // namespace meshloom
