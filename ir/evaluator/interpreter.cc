#include "ir/evaluator/interpreter.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>
#include <unistd.h>

#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"
#include "ir/evaluator/ops.h"
#include "ir/evaluator/routine.h"
#include "ir/evaluator/stepping.h"
#include "ir/ops/op_table.h"

namespace meshloom::evaluator {
namespace {

using enum Opcode;

absl::Status CheckFitsInMemory(const Shape& shape) {
  // Reductions and dots hold several 64-bit copies beside the result.
  static const int64_t limit = sysconf(_SC_PHYS_PAGES) / 16 * sysconf(_SC_PAGESIZE);
  if (shape.byte_size() <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(shape.ToString(), " is too large for the reference evaluator on this machine"));
}

ValuePtr ScalarValue(const Instruction& op, int64_t value) {
  return ArrayValue(Literal::IntegerScalar(op.type(), value));
}

// An op that needs no other device and calls no array computation.
absl::StatusOr<ValuePtr> EvaluateLocal(const Instruction& op, std::vector<ValuePtr> operands,
                                       int64_t device, const std::optional<Jitter>& jitter) {
  const int64_t partitions = op.parent().parent().num_partitions;
  switch (op.opcode()) {
    case kPartitionId:
      return ScalarValue(op, device % partitions);
    case kReplicaId:
      return ScalarValue(op, device / partitions);
    case kDeviceValue:
      if (device >= op.as<DeviceValueAttrs>().values.size()) {
        return BadInput("device-value has no value for device ", device);
      }
      return ScalarValue(op, op.as<DeviceValueAttrs>().values[device]);
    case kAfterAll:
      return std::make_shared<const Value>();
    case kCopy:
    case kOptimizationBarrier:
    case kShardingConstraint:
    case kToDevice:
    case kToHost:
      return operands[0];
    case kGetTupleElement:
      return operands[0]->elements[op.as<TupleIndexAttrs>().index];
    case kTuple:
      return std::make_shared<const Value>(Value{{}, std::move(operands)});
    case kCustomCall:
      return NotSupported("cannot run the custom call \"", op.as<CustomCallAttrs>().target, "\"");
    default:
      break;
  }
  MESHLOOM_TRY(CheckFitsInMemory(op.shape));
  Arrays arrays;
  for (const ValuePtr& operand : operands) arrays.push_back(operand->array);
  operands.clear();  // So that an update can be done in place.
  MESHLOOM_ASSIGN(const Arrays leaves, EvaluateOp(op, std::move(arrays), jitter));
  return FromLeaves(op.shape, leaves);
}

absl::StatusOr<PerDevice> EvaluateOnDevices(const Instruction& op, std::vector<PerDevice> operands,
                                            DimSpan running, const std::optional<Jitter>& jitter) {
  if (Has(op, kCollective)) return EvaluateCollective(op, operands, running, jitter);
  if (op.is(kToLocal) || op.is(kToGlobal)) return EvaluateManualEdge(op, operands[0], running);

  const bool reads_device = op.is(kPartitionId) || op.is(kReplicaId) || op.is(kDeviceValue);
  PerDevice result(op.parent().parent().device_count());
  // Devices with the same operands leave the work to the first of them.
  absl::flat_hash_map<std::vector<const Value*>, int64_t> first_with;
  Dims leader(result.size());
  for (int64_t device : running) {
    std::vector<const Value*> own;
    for (const PerDevice& operand : operands) own.push_back(operand[device].get());
    leader[device] = reads_device ? device : first_with.try_emplace(own, device).first->second;
    if (leader[device] == device) continue;
    for (PerDevice& operand : operands) operand[device] = nullptr;
  }
  for (int64_t device : running) {
    if (leader[device] != device) {
      result[device] = result[leader[device]];
      continue;
    }
    std::vector<ValuePtr> own;
    for (PerDevice& operand : operands) own.push_back(std::move(operand[device]));
    MESHLOOM_ASSIGN(result[device], EvaluateLocal(op, std::move(own), device, jitter));
  }
  return result;
}

// A request to run a computation on some devices.
struct Call {
  const Computation* computation = nullptr;
  std::vector<PerDevice> arguments;
  Dims devices;
};

// An op that calls array computations, in progress. Devices may take different paths through it.
class ControlFlow {
 public:
  ControlFlow(const Instruction& op, std::vector<PerDevice> operands, Dims devices,
              const std::optional<Jitter>& jitter)
      : op_(op),
        jitter_(jitter && op.is(kWhile) && !AsCountedLoop(op) ? &*jitter : nullptr),
        operands_(std::move(operands)),
        devices_(std::move(devices)),
        result_(op.parent().parent().device_count()) {}

  // Takes what the previous call returned, if there was one. Returns nothing once it is done.
  std::optional<Call> Next(const PerDevice& returned) {
    if (op_.is(kWhile)) return NextOfLoop(returned);
    if (op_.is(kScan) || op_.is(kMap)) return NextStep(returned);
    for (size_t device = 0; device < returned.size(); ++device) {
      if (returned[device] != nullptr) result_[device] = returned[device];
    }
    if (op_.is(kConditional)) return NextBranch();
    if (calls_++ > 0) return std::nullopt;
    return Call{op_.called[0], std::move(operands_), devices_};
  }

  PerDevice TakeResult() { return std::move(result_); }

 private:
  std::optional<Call> NextOfLoop(const PerDevice& returned) {
    if (calls_++ % 2 == 0) {
      const PerDevice& state = returned.empty() ? operands_[0] : returned;
      for (int64_t device : devices_) result_[device] = state[device];
      operands_.clear();
      return Call{op_.called[0], {result_}, devices_};
    }
    std::erase_if(devices_,
                  [&](int64_t device) { return returned[device]->array.GetBits(0) == 0; });
    if (devices_.empty() || !AllowsTrip(calls_ / 2)) return std::nullopt;
    // The body is left as the only holder of the state.
    PerDevice state(result_.size());
    for (int64_t device : devices_) state[device] = std::move(result_[device]);
    return Call{op_.called[1], {std::move(state)}, devices_};
  }

  bool AllowsTrip(int64_t trip) const {
    if (jitter_ == nullptr) return true;
    int64_t& longest = *jitter_->longest_loop;
    if (jitter_->seed == 0) longest = std::max(longest, trip);
    return trip <= 2 * longest + 8;
  }

  std::optional<Call> NextStep(const PerDevice& returned) {
    std::vector<PerDevice> arguments(operands_.size(), PerDevice(result_.size()));
    for (size_t i = 0; i < devices_.size(); ++i) {
      const int64_t device = devices_[i];
      if (returned.empty()) {
        Arrays own;
        for (const PerDevice& operand : operands_) own.push_back(operand[device]->array);
        steppings_.emplace_back(op_, std::move(own));
      } else {
        steppings_[i].Take(LeavesOf(*returned[device]));
      }
      if (steppings_[i].done()) {
        result_[device] = FromLeaves(op_.shape, steppings_[i].Results());
        continue;
      }
      const Arrays next = steppings_[i].Arguments();
      for (size_t k = 0; k < next.size(); ++k) arguments[k][device] = ArrayValue(next[k]);
    }
    if (steppings_[0].done()) return std::nullopt;
    return Call{op_.called[0], std::move(arguments), devices_};
  }

  int64_t BranchOf(int64_t device) const {
    const Literal& selector = operands_[0][device]->array;
    const int64_t index = selector.GetInteger(0);
    if (selector.shape().type() == ElementType::kPred) return 1 - index;
    const int64_t last = op_.called.size() - 1;
    return index < 0 || index > last ? last : index;
  }

  std::optional<Call> NextBranch() {
    while (calls_ < op_.called.size()) {
      const int64_t branch = calls_++;
      Dims takers = devices_;
      std::erase_if(takers, [&](int64_t device) { return BranchOf(device) != branch; });
      if (takers.empty()) continue;
      // The branch is left as the only holder of what these devices pass.
      Call call = {op_.called[branch], {operands_[branch + 1]}, takers};
      for (PerDevice& operand : absl::MakeSpan(operands_).subspan(1)) {
        for (const int64_t device : takers) operand[device] = nullptr;
      }
      return call;
    }
    return std::nullopt;
  }

  const Instruction& op_;
  const Jitter* jitter_;  // Only for a loop that is not counted.
  std::vector<PerDevice> operands_;
  Dims devices_;
  PerDevice result_;
  int64_t calls_ = 0;
  std::vector<Stepping> steppings_;  // One for each of the devices.
};

// One activation of a computation.
class Frame {
 public:
  Frame(Call call, Routine& routine)
      : routine_(routine),
        root_(call.computation->root()),
        devices_(std::move(call.devices)),
        values_(call.computation->id_bound()),
        reads_(values_.size(), 0) {
    const Instructions& parameters = call.computation->parameters();
    for (size_t i = 0; i < parameters.size(); ++i) {
      PerDevice& value = values_[parameters[i]->id()];
      value.resize(call.arguments[i].size());
      for (int64_t device : devices_) value[device] = call.arguments[i][device];
    }
  }

  // Runs until it needs another computation, or to the end.
  absl::StatusOr<std::optional<Call>> Resume(PerDevice returned,
                                             const std::optional<Jitter>& jitter) {
    for (; next_ < routine_.order().size(); ++next_) {
      const Instruction& op = *routine_.order()[next_];
      if (op.is(kParameter)) continue;
      if (!Has(op, kControlFlow) && !op.is(kFusion)) {
        absl::StatusOr<PerDevice> value = ValueOf(op, jitter);
        if (!value.ok()) return op.Error(value.status());
        values_[op.id()] = *std::move(value);
        continue;
      }
      if (!control_) control_.emplace(op, TakeOperands(op), devices_, jitter);
      if (std::optional<Call> call = control_->Next(std::exchange(returned, {}))) return call;
      values_[op.id()] = control_->TakeResult();
      control_.reset();
    }
    return std::nullopt;
  }

  PerDevice TakeResult() { return std::move(values_[root_->id()]); }

 private:
  absl::StatusOr<PerDevice> ValueOf(const Instruction& op, const std::optional<Jitter>& jitter) {
    std::vector<PerDevice> operands = TakeOperands(op);
    PerDevice* kept = routine_.Recall(op, operands, devices_);
    if (kept != nullptr && !kept->empty()) return *kept;
    MESHLOOM_ASSIGN(PerDevice value, EvaluateOnDevices(op, std::move(operands), devices_, jitter));
    if (kept != nullptr) *kept = value;
    return value;
  }

  // A value is given up at its last read.
  std::vector<PerDevice> TakeOperands(const Instruction& op) {
    std::vector<PerDevice> operands;
    for (const Instruction* operand : op.operands()) {
      PerDevice& value = values_[operand->id()];
      const bool last = ++reads_[operand->id()] == operand->users().size() && operand != root_;
      operands.push_back(last ? std::exchange(value, {}) : value);
    }
    return operands;
  }

  Routine& routine_;
  const Instruction* root_;
  Dims devices_;
  std::vector<PerDevice> values_;
  std::vector<size_t> reads_;
  size_t next_ = 0;
  std::optional<ControlFlow> control_;
};

}  // namespace

absl::StatusOr<PerDevice> Interpret(const Module& module, std::vector<PerDevice> arguments,
                                    const std::optional<Jitter>& jitter) {
  absl::node_hash_map<const Computation*, Routine> routines;
  std::deque<Frame> stack;
  std::optional<Call> call =
      Call{module.entry(), std::move(arguments), Sequence(0, module.device_count())};
  while (true) {
    PerDevice returned;
    if (call) {
      Routine& routine = routines.try_emplace(call->computation, *call->computation).first->second;
      stack.emplace_back(*std::move(call), routine);
    } else {
      returned = stack.back().TakeResult();
      stack.pop_back();
      if (stack.empty()) return returned;
    }
    MESHLOOM_ASSIGN(call, stack.back().Resume(std::move(returned), jitter));
  }
}

}  // namespace meshloom::evaluator
