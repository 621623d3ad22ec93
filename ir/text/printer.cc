#include "ir/text/printer.h"

#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/ops/op_table.h"
#include "ir/text/fields.h"
#include "ir/text/header.h"
#include "ir/text/hints.h"
#include "ir/text/metadata.h"
#include "ir/text/values.h"

namespace meshloom {
namespace {

struct NameRequest {
  absl::string_view hint;
  absl::string_view fallback;  // For an empty hint.
};

// Distinct names. The first to ask for a hint keeps it, and the others get a numbered one.
std::vector<std::string> UniqueNames(const std::vector<NameRequest>& requests) {
  std::vector<std::string> names(requests.size());
  absl::flat_hash_map<std::string, int64_t> taken;  // With the last number tried after it.
  taken.reserve(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    std::string name = text::AsName(requests[i].hint);
    if (!name.empty() && taken.try_emplace(name).second) names[i] = std::move(name);
  }
  for (size_t i = 0; i < requests.size(); ++i) {
    if (!names[i].empty()) continue;
    const std::string base =
        text::AsName(requests[i].hint.empty() ? requests[i].fallback : requests[i].hint);
    names[i] = base;
    while (!taken.try_emplace(names[i]).second) names[i] = absl::StrCat(base, ".", ++taken[base]);
  }
  return names;
}

class Printer {
 public:
  Printer(const Module& module, const PrintOptions& options) : module_(module), options_(options) {}

  std::string Print() && {
    const std::vector<Computation*> order = module_.PostOrder();
    // In reverse, so that the entry keeps its name.
    std::vector<NameRequest> requests;
    for (size_t i = order.size(); i-- > 0;) requests.push_back({order[i]->name, "computation"});
    std::vector<std::string> names = UniqueNames(requests);
    for (size_t i = 0; i < order.size(); ++i) {
      computation_names_[order[order.size() - 1 - i]] = std::move(names[i]);
    }
    text::AppendHeader(module_, out_);
    for (const Computation* computation : order) AppendComputation(*computation);
    return std::move(out_);
  }

 private:
  void NameInstructions(const Computation& computation, const Instructions& order) {
    Instructions asking = computation.parameters();  // First: inputs go by these names.
    for (Instruction* instruction : order) {
      if (!instruction->is(Opcode::kParameter)) asking.push_back(instruction);
    }
    std::erase(asking, nullptr);
    std::vector<NameRequest> requests;
    for (const Instruction* each : asking)
      requests.push_back({each->name, Info(each->opcode()).name});
    std::vector<std::string> names = UniqueNames(requests);
    names_.assign(computation.id_bound(), "");
    for (size_t i = 0; i < asking.size(); ++i) names_[asking[i]->id()] = std::move(names[i]);
  }

  void AppendComputation(const Computation& computation) {
    const Instructions order = computation.PostOrder();
    NameInstructions(computation, order);
    absl::StrAppend(&out_, out_.empty() ? "" : "\n",
                    &computation == module_.entry() ? "ENTRY " : "",
                    computation_names_[&computation], " {\n");
    for (const Instruction* instruction : order) AppendInstruction(*instruction);
    out_ += "}\n";
  }

  void AppendInstruction(const Instruction& instruction) {
    absl::StrAppend(&out_, instruction.is_root() ? "  ROOT " : "  ", names_[instruction.id()],
                    " = ", instruction.shape.ToString(), " ", Info(instruction.opcode()).name, "(");
    AppendOperands(instruction);
    out_ += ')';
    text::AppendFields(instruction.attrs.variant(), out_);
    AppendCallees(instruction);
    AppendShardings(instruction);
    text::AppendFrontendAttributes(
        text::WithHints(instruction.frontend_attributes, instruction.hints), out_);
    if (options_.metadata && instruction.origin != nullptr) {
      text::AppendMetadata(*instruction.origin, out_);
    }
    out_ += '\n';
  }

  void AppendOperands(const Instruction& instruction) {
    if (instruction.is(Opcode::kParameter)) {
      absl::StrAppend(&out_, instruction.as<ParameterAttrs>().number);
    } else if (instruction.is(Opcode::kConstant)) {
      text::AppendLiteral(instruction.as<ConstantAttrs>().value, out_);
    }
    const char* separator = "";
    for (const Instruction* operand : instruction.operands()) {
      // A dump of a graph that fails verification must still print.
      const bool is_local = &operand->parent() == &instruction.parent();
      absl::StrAppend(&out_, std::exchange(separator, ", "),
                      is_local ? names_[operand->id()] : "<in another computation>");
    }
  }

  void AppendCallees(const Instruction& instruction) {
    OpInfo info = Info(instruction.opcode());
    if (instruction.is(Opcode::kConditional) &&
        instruction.operand(0)->type() == ElementType::kPred && instruction.called.size() == 2) {
      info.called = {"true_computation", "false_computation"};
      info.calls_list = false;
    }
    for (size_t i = 0; i < instruction.called.size(); ++i) {
      if (!info.calls_list) {
        absl::StrAppend(&out_, ", ", info.called[i], "=");
      } else {
        out_ += i > 0 ? ", " : absl::StrCat(", ", info.called[0], "={");
      }
      out_ += computation_names_[instruction.called[i]];
    }
    if (info.calls_list && !instruction.called.empty()) out_ += '}';
  }

  void AppendShardings(const Instruction& instruction) {
    if (instruction.shardings.empty()) return;
    const char* separator = instruction.shape.is_tuple() ? ", sharding={" : ", sharding=";
    for (const ShardingPtr& sharding : instruction.shardings) {
      std::string& written = sharding_texts_[sharding.get()];
      if (written.empty())
        written = sharding == nullptr ? "{unknown}" : text::ShardingText(*sharding);
      absl::StrAppend(&out_, std::exchange(separator, ", "), written);
    }
    if (instruction.shape.is_tuple()) out_ += '}';
  }

  const Module& module_;
  const PrintOptions& options_;
  std::string out_;
  absl::flat_hash_map<const Computation*, std::string> computation_names_;
  absl::flat_hash_map<const Sharding*, std::string> sharding_texts_;
  std::vector<std::string> names_;  // By id, in the computation being printed.
};

}  // namespace

std::string Print(const Module& module, const PrintOptions& options) {
  return Printer(module, options).Print();
}

}  // namespace meshloom
