#include "ir/verifier.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/limits.h"
#include "ir/mesh/sharding.h"
#include "ir/ops/op_table.h"
#include "ir/values/nibbles.h"

namespace meshloom {
namespace {

// Until a module is partitioned, its device count may still come from outside.
int64_t DeviceBound(const Module& module) {
  return module.partitioned ? module.device_count() : kMaxDevices;
}

absl::Status CheckDistinctDevices(DimSpan devices, int64_t bound, absl::string_view role) {
  std::vector<char> seen;
  for (int64_t device : devices) {
    if (device < 0 || device >= std::min(bound, kMaxDevices)) {
      return BadInput("device ", device, " is not among the ", bound, " there can be");
    }
    if (device >= seen.size()) seen.resize(2 * device + 1);
    if (std::exchange(seen[device], true))
      return BadInput("device ", device, " appears twice ", role);
  }
  return absl::OkStatus();
}

absl::Status CheckGroups(const DeviceGroups& groups, int64_t bound) {
  Dims devices;
  for (const Dims& group : groups.groups()) {
    if (group.empty()) return BadInput("a group of devices is empty");
    devices.insert(devices.end(), group.begin(), group.end());
  }
  return CheckDistinctDevices(devices, bound, "in the groups");
}

absl::Status CheckPairs(const DevicePairs& pairs, int64_t bound) {
  Dims sources;
  Dims targets;
  for (const DevicePair& pair : pairs) {
    sources.push_back(pair.source);
    targets.push_back(pair.target);
  }
  MESHLOOM_TRY(CheckDistinctDevices(sources, bound, "as a source"));
  return CheckDistinctDevices(targets, bound, "as a target");
}

absl::Status CheckDevices(const Instruction& instruction) {
  const Module& module = instruction.parent().parent();
  const Attributes* attrs = &instruction.attrs.variant();
  if (const auto* collective = std::get_if<CollectiveAttrs>(attrs)) {
    return CheckGroups(collective->groups, DeviceBound(module));
  }
  if (const auto* attention = std::get_if<AttentionAttrs>(attrs)) {
    return CheckGroups(attention->row_groups, DeviceBound(module));
  }
  if (const auto* permute = std::get_if<PermuteAttrs>(attrs)) {
    return CheckPairs(permute->pairs, DeviceBound(module));
  }
  if (const auto* loop = std::get_if<WhileAttrs>(attrs); loop != nullptr && loop->ring) {
    if (loop->ring->groups.empty() || loop->ring->chunks < 1) {
      return BadInput("a ring needs groups and at least one chunk");
    }
    if (loop->ring->nodes < 1 || loop->ring->groups.group_size() % loop->ring->nodes != 0) {
      return BadInput("a ring's nodes must divide its groups");
    }
    return CheckGroups(loop->ring->groups, DeviceBound(module));
  }
  if (const auto* table = std::get_if<DeviceValueAttrs>(attrs)) {
    if (table->values.size() != module.device_count()) {
      return BadInput("device-value has ", table->values.size(), " values for ",
                      module.device_count(), " devices");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckShardings(const Instruction& instruction) {
  if (instruction.shardings.empty()) return absl::OkStatus();
  const std::vector<Shape> leaves = instruction.shape.Leaves();
  if (instruction.shardings.size() != leaves.size()) {
    return BadInput("there are ", instruction.shardings.size(), " shardings for ", leaves.size(),
                    " arrays");
  }
  for (size_t i = 0; i < leaves.size(); ++i) {
    const ShardingPtr& sharding = instruction.shardings[i];
    if (sharding != nullptr && sharding->dims.size() != leaves[i].rank()) {
      return BadInput("a sharding of rank ", sharding->dims.size(), " does not fit ",
                      leaves[i].ToString());
    }
  }
  return absl::OkStatus();
}

absl::Status CheckStage(const Instruction& instruction) {
  const OpInfo& info = Info(instruction.opcode());
  const ModuleStage stage = instruction.parent().parent().stage;
  if (stage >= ModuleStage::kLaidOut && HasNibbles(instruction.shape)) {
    return BadInput(instruction.shape.ToString(), " is still there, after 4-bit types are packed");
  }
  if (stage >= ModuleStage::kImported && IsComplex(instruction.type())) {
    return BadInput(instruction.shape.ToString(),
                    " is still there, after complex numbers are split");
  }
  if (!info.gone_by || stage < *info.gone_by) return absl::OkStatus();
  return BadInput(info.name, " is still there, after the stage that removes it");
}

// `defined` says which instructions of the computation come before this one.
absl::Status CheckInstruction(const Instruction& instruction, const std::vector<char>& defined) {
  for (const Instruction* operand : instruction.operands()) {
    if (&operand->parent() != &instruction.parent()) {
      return BadInput("an operand belongs to another computation, ", operand->parent().name);
    }
    if (!defined[operand->id()]) return BadInput("the instruction depends on itself");
  }
  MESHLOOM_ASSIGN(const Shape shape,
                  InferShape({instruction.opcode(), instruction.operands(), instruction.attrs,
                              instruction.called, &instruction.shape}));
  if (shape != instruction.shape) {
    return BadInput(Info(instruction.opcode()).name, " gives ", shape.ToString(),
                    ", but its shape is written as ", instruction.shape.ToString());
  }
  MESHLOOM_TRY(CheckStage(instruction));
  MESHLOOM_TRY(CheckDevices(instruction));
  return CheckShardings(instruction);
}

absl::Status CheckInterface(const Computation& computation) {
  if (computation.root() == nullptr || &computation.root()->parent() != &computation) {
    return BadInput("computation ", computation.name, " has no root of its own");
  }
  const Instructions& parameters = computation.parameters();
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i] == nullptr || parameters[i]->as<ParameterAttrs>().number != i) {
      return computation.root()->Error(
          BadInput("computation ", computation.name, " has no parameter ", i));
    }
  }
  return absl::OkStatus();
}

// How deeply calls nest below each computation that has been checked.
using Depths = absl::flat_hash_map<const Computation*, int>;

absl::Status CheckComputation(const Computation& computation, Depths& depths) {
  MESHLOOM_TRY(CheckInterface(computation));
  std::vector<char> defined(computation.id_bound());
  int depth = 0;
  for (const Instruction* instruction : computation.PostOrder()) {
    for (const Computation* callee : instruction->called) {
      const auto found = depths.find(callee);
      if (found == depths.end()) return instruction->Error(BadInput(callee->name, " calls itself"));
      depth = std::max(depth, found->second + 1);
    }
    if (depth > kMaxNesting) {
      return instruction->Error(BadInput("computations nest past the limit of ", kMaxNesting));
    }
    if (absl::Status status = CheckInstruction(*instruction, defined); !status.ok()) {
      return instruction->Error(status);
    }
    defined[instruction->id()] = true;
  }
  depths[&computation] = depth;
  return absl::OkStatus();
}

absl::Status CheckDonations(const Module& module) {
  if (module.donations.empty()) return absl::OkStatus();
  const Signature signature = SignatureOf(module);
  for (const Donation& donation : module.donations) {
    if (donation.argument < 0 || donation.argument >= signature.arguments.size() ||
        donation.result < -1 || donation.result >= std::ssize(signature.results)) {
      return BadInput("a donation names an argument or a result that does not exist");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Verify(const Module& module) {
  if (module.entry() == nullptr) return BadInput("the module has no entry computation");
  Depths depths;
  for (const Computation* computation : module.PostOrder()) {
    MESHLOOM_TRY(CheckComputation(*computation, depths));
  }
  return CheckDonations(module);
}

}  // namespace meshloom
