#include "target/op_seconds.h"

#include <algorithm>

#include "ir/analysis/dataflow.h"
#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"
#include "target/attention/op_cost.h"
#include "target/cost_model.h"

namespace meshloom {
namespace {

int64_t BytesRead(const Instruction& op) {
  int64_t bytes = 0;
  for (const Instruction* input : InputsOf(op)) bytes += input->shape.byte_size();
  return bytes;
}

TransferCost CostOfCollective(const Instruction& op, const Target& target) {
  const int64_t bytes = std::max(op.shape.byte_size(), BytesRead(op));
  if (op.is(Opcode::kCollectivePermute)) {
    return PermuteCost(target, op.parent().parent().device_count(), PairsInDeviceIds(op), bytes);
  }
  return CollectiveCost(target, KindOf(op), GroupsInDeviceIds(op), bytes);
}

double ArithmeticSeconds(const Instruction& op, const PassContext& context) {
  if (op.is(Opcode::kFusion)) {
    double seconds = 0;
    for (const Instruction* part : op.called[0]->PostOrder()) {
      seconds += ArithmeticSeconds(*part, context);
    }
    return seconds;
  }
  const DotPrecision* precision = PrecisionOf(op);
  if (precision == nullptr) return 0;
  const Target& target = context.target;
  const bool tf32 = precision->AllowsTf32(context.options.allow_tf32);
  return Flops(op) / PeakFlops(target, op.operand(0)->type(), tf32) / target.cublas.sustained_share;
}

// A loop's trips, or a conditional's branch with the most work.
OpSeconds EstimateInside(const Instruction& op, const HostScalars& host,
                         const PassContext& context) {
  const std::optional<CountedLoop> counted = AsCountedLoop(op);
  OpSeconds most;
  for (const Computation* called : op.called) {
    OpSeconds sum;
    for (const Instruction* inner : called->PostOrder()) {
      sum.Add(EstimateOp(*inner, host, context), counted ? counted->trips : 1);
    }
    if (sum.work + sum.LaneSeconds() > most.work + most.LaneSeconds()) most = sum;
  }
  return most;
}

}  // namespace

void OpSeconds::Add(const OpSeconds& other, double times) {
  work += times * other.work;
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += times * other.lanes[lane];
  interference += times * other.interference;
}

OpSeconds EstimateOp(const Instruction& op, const HostScalars& host, const PassContext& context) {
  const Target& target = context.target;
  if (Has(op, kControlFlow)) return EstimateInside(op, host, context);
  if (Has(op, kCollective)) {
    const TransferCost cost = CostOfCollective(op, target);
    return {.lanes = {cost.seconds, 0}, .interference = cost.interference_seconds};
  }
  if (Has(op, kHostCopy)) {
    const TransferCost cost = HostCopyCost(target, op.shape.byte_size());
    return {.lanes = {0, cost.seconds}, .interference = cost.interference_seconds};
  }
  if (op.is(Opcode::kAttention)) return {.work = EstimateSeconds(Attention::Of(op), context)};
  // An update is computed in its window.
  const bool takes_no_step = host.Contains(op) || host.IsAddressable(op) ||
                             op.is(Opcode::kDynamicUpdateSlice) ||
                             (InputsOf(op).empty() && !op.is(Opcode::kFusion));
  if (takes_no_step) return {};
  int64_t bytes = BytesRead(op) + op.shape.byte_size();
  if (const Instruction* kept = UpdatedInput(op, 0)) bytes -= 2 * kept->shape.byte_size();
  return {.work = std::max(KernelSeconds(target, bytes), ArithmeticSeconds(op, context))};
}

}  // namespace meshloom
