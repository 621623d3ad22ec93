#include "driver/explain/graphviz.h"

#include <algorithm>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "ir/ops/op_table.h"
#include "spmd/axes.h"

namespace meshloom {
namespace {

// Graphviz reads backslash escapes and HTML entities even inside quotes.
std::string Label(std::vector<std::string> lines) {
  for (std::string& line : lines) {
    std::ranges::replace_if(line, absl::ascii_iscntrl, ' ');
    line = absl::StrReplaceAll(line, {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
  }
  return absl::StrCat("\"", absl::StrJoin(lines, "\\n"), "\"");
}

std::string NodeAttributes(const Instruction& op) {
  std::vector<std::string> lines = {
      op.name.empty() ? Info(op.opcode()).name
                      : absl::StrCat(op.name, ": ", Info(op.opcode()).name),
      op.shape.is_tuple() ? absl::StrCat(op.shape.leaf_count(), " arrays") : op.shape.ToString()};
  if (op.shardings.size() == 1 && op.shardings[0]) lines.push_back(ShardingText(*op.shardings[0]));
  const bool sends = Has(op, kCollective) || op.is(Opcode::kShardingConstraint);
  if (Has(op, kCollective) && op.origin != nullptr && !op.origin->axes.empty()) {
    lines.push_back("along " + op.origin->axes);
  }
  const bool multiplies = Has(op, kContraction);
  const char* fill = sends ? "#fbd9b5" : multiplies ? "#c6dbf5" : "white";
  return absl::StrCat("[label=", Label(std::move(lines)), ", fillcolor=\"", fill, "\"",
                      op.is_root() ? ", peripheries=2" : "", "]");
}

}  // namespace

std::string Graphviz(const Module& module) {
  absl::flat_hash_map<const Computation*, size_t> numbers;
  auto node = [&](const Instruction* op) {
    return absl::StrCat("n", numbers[&op->parent()], "_", op->id());
  };
  std::string text = "digraph {\n  node [shape=box, style=filled, fontname=\"sans-serif\"];\n";
  for (const Computation* computation : module.ArrayComputations()) {
    numbers.emplace(computation, numbers.size());
    absl::StrAppend(&text, "  subgraph cluster_", numbers[computation],
                    " {\n    label=", Label({computation->name}), ";\n");
    std::string calls;  // Outside the box, or Graphviz would pull the callee's root into it.
    for (const Instruction* op : computation->PostOrder()) {
      absl::StrAppend(&text, "    ", node(op), " ", NodeAttributes(*op), ";\n");
      for (const Instruction* operand : op->operands()) {
        absl::StrAppend(&text, "    ", node(operand), " -> ", node(op), ";\n");
      }
      if (!Has(*op, kControlFlow)) continue;
      for (const Computation* callee : op->called) {
        absl::StrAppend(&calls, "  ", node(callee->root()), " -> ", node(op), " [style=dashed];\n");
      }
    }
    absl::StrAppend(&text, "  }\n", calls);
  }
  return text + "}\n";
}

}  // namespace meshloom
