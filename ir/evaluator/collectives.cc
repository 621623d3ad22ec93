#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "ir/analysis/queries.h"
#include "ir/evaluator/scalar_function.h"
#include "ir/evaluator/values.h"
#include "ir/mesh/ragged_exchange.h"

namespace meshloom::evaluator {
namespace {

using enum Opcode;

Literal Combined(ArraySpan inputs, ScalarFunction& combiner) {
  Words total = ToWords(inputs[0]);
  for (const Literal& input : inputs.subspan(1)) {
    for (size_t i = 0; i < total.size(); ++i) total[i] = combiner(total[i], WordAt(input, i));
  }
  return FromWords(inputs[0].shape(), total);
}

Literal Piece(const Literal& array, int64_t dim, int64_t index, int64_t count) {
  Dims sizes = array.shape().dims();
  sizes[dim] /= count;
  Dims starts(sizes.size(), 0);
  starts[dim] = index * sizes[dim];
  return Sliced(array, starts, sizes);
}

// Maps one input from each member of a group to one output for each.
Arrays Exchange(const Instruction& op, const Arrays& inputs, ScalarFunction* combiner) {
  const int64_t n = inputs.size();
  if (op.is(kCollectiveBroadcast)) return Arrays(n, inputs[0]);
  if (op.is(kAllReduce)) return Arrays(n, Combined(inputs, *combiner));
  const int64_t dim = op.as<CollectiveAttrs>().dimensions[0];
  if (op.is(kAllGather)) return Arrays(n, Concatenated(inputs, dim));

  const Arrays sources = op.is(kReduceScatter) ? Arrays{Combined(inputs, *combiner)} : inputs;
  Arrays outputs;
  for (int64_t rank = 0; rank < n; ++rank) {
    Arrays pieces;
    for (const Literal& source : sources) pieces.push_back(Piece(source, dim, rank, n));
    outputs.push_back(Concatenated(pieces, dim));
  }
  return outputs;
}

std::vector<Arrays> ExchangeRows(const Instruction& op, absl::Span<const PerDevice> operands,
                                 const Dims& group) {
  Dims lists;
  for (int64_t device : group) {
    for (const PerDevice& list : operands.subspan(2)) {
      const Words entries = ToWords(list[device]->array);
      lists.insert(lists.end(), entries.begin(), entries.end());
    }
  }
  const RaggedExchange exchange = {.lists = lists,
                                   .devices = std::ssize(group),
                                   .operand_rows = op.operand(0)->shape.dim(0),
                                   .output_rows = op.shape.dim(0),
                                   .row_size = op.shape.WithDim(0, 1).element_count()};
  std::vector<Arrays> results;
  for (int64_t rank = 0; rank < exchange.devices; ++rank) {
    const Literal before = operands[1][group[rank]]->array;  // Shared, so it is copied.
    Literal output = Writable(before);
    for (const RaggedExchange::Move& move : exchange.Into(rank)) {
      const Literal& source = operands[0][group[move.source]]->array;
      for (int64_t i = 0; i < move.size; ++i)
        output.SetBits(move.to + i, source.GetBits(move.from + i));
    }
    results.push_back({std::move(output)});
  }
  return results;
}

// The leaves of each member's result.
std::vector<Arrays> RunGroup(const Instruction& op, absl::Span<const PerDevice> operands,
                             const Dims& group, ScalarFunction* combiner) {
  if (op.is(kRaggedAllToAll)) return ExchangeRows(op, operands, group);
  const bool one_operand_a_peer = op.is(kAllToAll) && op.as<CollectiveAttrs>().dimensions.empty();
  std::vector<Arrays> leaves(group.size());
  for (size_t k = 0; k < operands.size(); ++k) {
    Arrays inputs;
    for (int64_t device : group) inputs.push_back(operands[k][device]->array);
    if (one_operand_a_peer) {
      leaves[k] = std::move(inputs);
      continue;
    }
    const Arrays outputs = Exchange(op, inputs, combiner);
    for (size_t rank = 0; rank < group.size(); ++rank) leaves[rank].push_back(outputs[rank]);
  }
  return leaves;
}

// Gives every running device the result of one that receives nothing.
PerDevice Unreached(const Instruction& op, size_t device_count, DimSpan running) {
  const bool zeros = op.is(kCollectivePermute) || op.is(kCollectiveBroadcast);
  Arrays leaves;
  for (const Shape& leaf : op.shape.Leaves()) {
    leaves.push_back(zeros ? Literal(leaf) : Poisoned(leaf));
  }
  const ValuePtr value = FromLeaves(op.shape, leaves);
  PerDevice result(device_count);
  for (int64_t device : running) result[device] = value;
  return result;
}

// Whether all of `devices` are running, or none.
absl::StatusOr<bool> AllPresent(DimSpan devices, const PerDevice& operand) {
  std::optional<int64_t> present;
  std::optional<int64_t> absent;
  for (int64_t device : devices) {
    if (device < 0 || device >= operand.size()) {
      return BadInput("there is no device ", device, " among ", operand.size());
    }
    (operand[device] != nullptr ? present : absent) = device;
  }
  if (present && absent) return NeverArrives(*present, *absent);
  return present.has_value();
}

absl::Status Permute(const Instruction& op, absl::Span<const PerDevice> operands,
                     PerDevice& result) {
  for (const DevicePair& pair : PairsInDeviceIds(op)) {
    MESHLOOM_ASSIGN(const bool present, AllPresent({pair.source, pair.target}, operands[0]));
    if (!present) continue;
    Arrays leaves;
    for (const PerDevice& operand : operands) leaves.push_back(operand[pair.source]->array);
    result[pair.target] = FromLeaves(op.shape, leaves);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PerDevice> EvaluateCollective(const Instruction& op,
                                             absl::Span<const PerDevice> operands, DimSpan running,
                                             const std::optional<Jitter>& jitter) {
  PerDevice result = Unreached(op, operands[0].size(), running);
  if (op.is(kCollectivePermute)) {
    MESHLOOM_TRY(Permute(op, operands, result));
    return result;
  }
  std::optional<ScalarFunction> combiner;
  if (!op.called.empty()) {
    MESHLOOM_ASSIGN(combiner, ScalarFunction::Compile(*op.called[0], RoundingIn(op, 0),
                                                      Noise::OfPartials(op, {}, jitter)));
  }
  const DeviceGroups groups = GroupsInDeviceIds(op);

  const bool same_for_all = !op.is(kAllToAll) && !op.is(kRaggedAllToAll) && !op.is(kReduceScatter);
  for (const Dims& group : groups.groups()) {
    MESHLOOM_ASSIGN(const bool present, AllPresent(group, operands[0]));
    if (!present) continue;
    if (op.is(kAllToAll) && op.as<CollectiveAttrs>().dimensions.empty() &&
        operands.size() != group.size()) {
      return BadInput("all-to-all has ", operands.size(), " operands for ", group.size(), " peers");
    }
    const std::vector<Arrays> leaves =
        RunGroup(op, operands, group, combiner ? &*combiner : nullptr);
    if (leaves[0][0].shape() != op.shape.Leaves()[0]) {
      return BadInput("a group of ", group.size(), " devices makes ",
                      leaves[0][0].shape().ToString(), ", not ", op.shape.ToString());
    }
    for (size_t rank = 0; rank < group.size(); ++rank) {
      result[group[rank]] =
          same_for_all && rank > 0 ? result[group[0]] : FromLeaves(op.shape, leaves[rank]);
    }
  }
  return result;
}

}  // namespace meshloom::evaluator
