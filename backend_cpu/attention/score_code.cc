#include "backend_cpu/attention/score_code.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/kernel/editing.h"

namespace meshloom::cpu {
namespace {

std::optional<int> ArgumentAt(const TileProgram& program, ValueId id) {
  const auto* argument = std::get_if<ArgumentOp>(&program.values[id].op);
  return argument ? std::optional(argument->index) : std::nullopt;
}

bool WeightsRead(const ScoreProgram& scores, int argument) {
  return std::ranges::any_of(scores.weights, [&](ValueId weight) {
    TileProgram program = scores.matrix.program;
    RemoveAllBut(program, weight);
    return std::ranges::count(program.values, Value{ElementType::kF32, ArgumentOp{argument}}) > 0;
  });
}

const ScoreProgram& InFullBlocks(const AttentionKernel& kernel) {
  return kernel.map ? kernel.map->unmasked : kernel.scores;
}

}  // namespace

// Neighbouring blocks are summed together, so a weight has one layer whatever their states.
void ScoreCode::AssignLayers(const AttentionKernel& kernel) {
  const ScoreProgram &partial = kernel.scores, &full = InFullBlocks(kernel);
  const int products = layers_ = kernel.products.size();
  if (kernel.softmax)
    logit_layer_ = WeightsRead(partial, 0) || WeightsRead(full, 0) ? layers_++ : 0;

  // In the order of their values, early results take the layers that early ops have finished with.
  std::map<std::pair<ValueId, ValueId>, std::optional<int>> layer_of;
  Dims taken;
  for (size_t sum = 0; sum < kernel.sums.size(); ++sum) {
    std::optional<int>& layer = layer_of[{partial.weights[sum], full.weights[sum]}];
    const std::optional<int> argument = ArgumentAt(partial.matrix.program, partial.weights[sum]);
    if (!argument || argument != ArgumentAt(full.matrix.program, full.weights[sum])) continue;
    layer = argument == products ? kept_exponentials_ = logit_layer_ : argument;
    taken.push_back(*layer);
  }
  int next = 0;
  for (auto& [values, layer] : layer_of) {
    if (layer) continue;
    while (Contains(taken, next)) ++next;
    layer = next++;
  }
  layers_ = std::max(layers_, next);
  for (size_t sum = 0; sum < kernel.sums.size(); ++sum) {
    weight_layers_.push_back(*layer_of[{partial.weights[sum], full.weights[sum]}]);
  }
}

absl::StatusOr<ScoreCode> ScoreCode::Compile(const AttentionKernel& kernel,
                                             absl::Span<const KernelParameter> parameters,
                                             const MatrixBlock& largest) {
  ScoreCode code;
  code.AssignLayers(kernel);
  const auto compile = [&](const ScoreProgram& scores, Phase phase,
                           std::optional<BlockProgram>& into) {
    TileProgram program = scores.matrix.program;
    for (Value& value : program.values) {
      auto* argument = std::get_if<ArgumentOp>(&value.op);
      if (argument && argument->index == kernel.products.size())
        argument->index = code.logit_layer_;
    }
    std::map<int, ValueId> results;  // By layer.
    if (phase == kLogits && kernel.softmax) results[code.logit_layer_] = scores.matrix.element;
    for (size_t sum = 0; phase == kWeights && sum < kernel.sums.size(); ++sum) {
      results[code.weight_layers_[sum]] = scores.weights[sum];
    }
    for (const auto& [layer, value] : results) {
      if (ArgumentAt(program, value) == layer) continue;
      program.stores.push_back({{static_cast<int>(parameters.size()) + layer}, value});
    }
    if (program.stores.empty()) return absl::OkStatus();
    RemoveDeadValues(program);
    MESHLOOM_ASSIGN(into, BlockProgram::Compile(
                              std::move(program), {parameters.begin(), parameters.end()},
                              scores.matrix.column_rank, ElementType::kF32, largest, code.layers_));
    code.scratch_bytes_ = std::max(code.scratch_bytes_, into->scratch_bytes());
    return absl::OkStatus();
  };
  for (const Phase phase : {kLogits, kWeights}) {
    MESHLOOM_TRY(compile(kernel.scores, phase, code.partial_[phase]));
    if (kernel.map) MESHLOOM_TRY(compile(kernel.map->unmasked, phase, code.full_[phase]));
  }
  return code;
}

void ScoreCode::Run(Phase phase, BlockState state, StepOperands operands, const MatrixBlock& block,
                    std::byte* scratch) const {
  const std::optional<BlockProgram>& program =
      (state == BlockState::kFull ? full_ : partial_)[phase];
  if (program) program->Run(operands, block, scratch);
}

}  // namespace meshloom::cpu
