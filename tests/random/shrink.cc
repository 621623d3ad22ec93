// Each edit keeps the values that the remaining ops see, so the results stay exactly defined.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ir/builder.h"
#include "ir/evaluator/evaluator.h"
#include "ir/mesh/sharding.h"
#include "ir/ops/op_table.h"
#include "passes/dce.h"
#include "tests/random/trial.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

// The arrays of the entry that are outside every manual region, operands first.
Instructions GlobalArrays(const Module& module) {
  Instructions arrays;
  std::vector<char> local(module.entry()->id_bound());
  for (Instruction* op : module.entry()->PostOrder()) {
    const auto is_local = [&](const Instruction* operand) { return local[operand->id()] != 0; };
    local[op->id()] = op->is(kToGlobal)
                          ? !op->shardings[0]->manual.empty()
                          : Has(*op, kDeviceDependent) ||
                                std::ranges::any_of(op->operands(), is_local) ||
                                (op->is(kShardingConstraint) && !op->shardings[0]->manual.empty());
    if (!local[op->id()] && op->shape.is_array()) arrays.push_back(op);
  }
  return arrays;
}

void Tidy(Trial& trial) {
  Module& module = *trial.module;
  for (Computation* computation : module.PostOrder()) RemoveDeadInstructions(*computation);
  if (!module.donations.empty() || !module.host_arguments.empty()) return;
  for (int64_t i = trial.arguments.size() - 1; i >= 0; --i) {
    Instruction* parameter = module.entry()->parameters()[i];
    if (!parameter->users().empty() || parameter->is_root()) continue;
    module.entry()->Remove(parameter);
    trial.arguments.erase(trial.arguments.begin() + i);
  }
}

// An edit takes the number of a place to apply it. Past the last place it returns nothing, and
// otherwise whether it changed anything.
using Edit = std::optional<bool> (*)(Trial& trial, int64_t place);

std::optional<bool> DropOption(Trial& trial, int64_t place) {
  CompileOptions& options = trial.options;
  if (place == 0) return !std::exchange(trial.module->donations, {}).empty();
  if (place == 1) return std::exchange(options.duplicate_windowed_loops, false);
  if (place == 2) return std::exchange(trial.for_gpu, false);
  if (place == 3) return trial.DropEffects();
  if (place == 4) return std::exchange(trial.small_nodes, false);
  if (place == 5) return !std::exchange(trial.module->host_arguments, {}).empty();
  if (place == 6) return std::exchange(trial.memory_share, {}).has_value();
  if (place == 7) return std::exchange(trial.memory_plan, {}) != MemoryPlan();
  if (place > 8) return std::nullopt;
  return std::exchange(options.collective_matmul, CollectiveMatmul::kNever) !=
         CollectiveMatmul::kNever;
}

std::optional<bool> ReturnOnly(Trial& trial, int64_t place) {
  const Instructions arrays = GlobalArrays(*trial.module);
  if (place >= arrays.size() || !trial.module->donations.empty()) return std::nullopt;
  if (arrays[place]->is_root() || arrays[place]->operands().empty()) return false;
  trial.module->entry()->set_root(arrays[place]);
  return true;
}

std::optional<bool> DropResult(Trial& trial, int64_t place) {
  Instruction* root = trial.module->entry()->root();
  Instructions results = root->operands();
  if (!root->is(kTuple) || results.size() < 2 || place >= results.size()) return std::nullopt;
  results.erase(results.begin() + place);
  trial.module->entry()->set_root(Builder(*root).Tuple(results));
  std::erase_if(trial.module->donations, [&](const Donation& d) { return d.result == place; });
  for (Donation& donation : trial.module->donations) donation.result -= donation.result > place;
  return true;
}

// Passes in what an op computed, latest first.
std::optional<bool> MakeArgument(Trial& trial, int64_t place) {
  const Instructions arrays = GlobalArrays(*trial.module);
  if (place >= arrays.size()) return std::nullopt;
  Instruction* op = arrays[arrays.size() - 1 - place];
  if (op->operands().empty() || op->is_root()) return false;
  Computation& entry = op->parent();
  Instruction* root = entry.root();
  entry.set_root(op);
  const absl::StatusOr<std::vector<Literal>> value =
      trial.full_size ? std::vector<Literal>(1) : Evaluate(*trial.module, trial.arguments);
  entry.set_root(root);
  if (!value.ok()) return false;
  Instruction* parameter = Builder(entry).Parameter(op->shape, "cut");
  const auto is_open = [](const DimSharding& dim) { return dim.open; };
  if (op->is(kShardingConstraint) && std::ranges::none_of(op->shardings[0]->dims, is_open)) {
    parameter->shardings = op->shardings;
  }
  op->ReplaceWith(parameter);
  trial.arguments.push_back(value->front());
  return true;
}

std::optional<bool> DropSharding(Trial& trial, int64_t place) {
  for (Computation* computation : trial.module->PostOrder()) {
    for (Instruction* op : computation->PostOrder()) {
      const bool annotated =
          op->is(kShardingConstraint) || (op->is(kParameter) && !op->shardings.empty());
      if (!annotated || place-- > 0) continue;
      op->shardings.clear();
      if (op->is(kShardingConstraint)) op->ReplaceWith(op->operand(0));
      return true;
    }
  }
  return std::nullopt;
}

}  // namespace

Trial Shrink(Trial trial, const std::function<bool(const Trial&)>& fails) {
  for (bool shrank = true; std::exchange(shrank, false);) {
    for (Edit edit : {DropOption, DropResult, ReturnOnly, MakeArgument, DropSharding}) {
      for (int64_t place = 0;;) {
        Trial smaller = trial.Clone();
        const std::optional<bool> changed = edit(smaller, place);
        if (!changed) break;
        Tidy(smaller);
        if (*changed && fails(smaller)) {
          trial = std::move(smaller);
          shrank = true;
        } else {
          ++place;
        }
      }
    }
  }
  return trial;
}

}  // namespace meshloom::random_programs
