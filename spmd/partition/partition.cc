#include "spmd/partition/partition.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/ops/op_table.h"
#include "spmd/axes.h"
#include "spmd/halo.h"
#include "spmd/partition/partition_op.h"

namespace meshloom {
namespace {

bool IsAnnotation(const Instruction& op) {
  return op.is(Opcode::kShardingConstraint) || op.is(Opcode::kToLocal) || op.is(Opcode::kToGlobal);
}

// The sharding of the array `value`, or null if it has none.
ShardingPtr ShardingOf(const Instruction* value) {
  int64_t leaf = 0;
  while (value->is(Opcode::kGetTupleElement)) {
    leaf = value->as<TupleIndexAttrs>().index;
    value = value->operand(0);
    if (value->is(Opcode::kTuple)) value = value->operand(std::exchange(leaf, 0));
  }
  if (value->is(Opcode::kToLocal)) return std::make_shared<Sharding>(LocalSide(*value));
  return leaf < value->shardings.size() ? value->shardings[leaf] : nullptr;
}

class Partitioner {
 public:
  explicit Partitioner(Module& module) : module_(module), resharder_(module.device_count()) {}

  absl::Status Run() {
    for (const Computation* computation : module_.ArrayComputations()) {
      MESHLOOM_TRY(PartitionComputation(*computation));
    }
    module_.set_entry(partitioned_[module_.entry()]);
    module_.RemoveUnreachableComputations();
    return absl::OkStatus();
  }

 private:
  absl::Status PartitionComputation(const Computation& whole) {
    Builder builder(*module_.AddComputation(whole.name));
    locals_.assign(whole.id_bound(), nullptr);
    for (const Instruction* op : whole.PostOrder()) {
      const bool structural = op->is(Opcode::kTuple) || op->is(Opcode::kGetTupleElement);
      if (!structural && (op->shardings.size() != op->shape.leaf_count() ||
                          std::ranges::count(op->shardings, nullptr) > 0)) {
        return op->Error(BadInput("this has no sharding; run propagate-shardings first"));
      }
      builder.set_origin(op->origin);
      locals_[op->id()] = structural ? Restructure(builder, *op) : PartitionOne(builder, *op);
      MESHLOOM_TRY(op->Error(builder.status()));
    }
    builder.computation().set_root(locals_[whole.root()->id()]);
    partitioned_[&whole] = &builder.computation();
    return absl::OkStatus();
  }

  Instruction* Restructure(Builder& builder, const Instruction& op) {
    Instructions operands;
    for (const Instruction* operand : op.operands()) operands.push_back(locals_[operand->id()]);
    Instruction* local = builder.Add(op.opcode(), operands, op.attrs);
    local->name = op.name;
    return local;
  }

  // A tuple gets no shape or sharding: only ops that are cloned as they are take one.
  ShardedValue ValueOf(const Instruction& op) const {
    if (op.shape.is_tuple())
      return {.local = locals_[op.id()], .sharding = Sharding::Replicated(0)};
    return {locals_[op.id()], op.shape, *ShardingOf(&op)};
  }

  Instruction* PartitionOne(Builder& builder, const Instruction& op) {
    if (op.is(Opcode::kShardingConstraint)) {
      const absl::string_view reason = op.origin != nullptr ? op.origin->cause.c_str() : "";
      return resharder_.Reshard(builder, ValueOf(*op.operand(0)), *op.shardings[0], reason).local;
    }
    if (IsAnnotation(op)) return locals_[op.operand(0)->id()];

    ShardedOp sharded{resharder_, builder, op};
    for (const Instruction* operand : op.operands()) sharded.operands.push_back(ValueOf(*operand));
    for (const ShardingPtr& sharding : op.shardings) sharded.results.push_back(*sharding);
    auto is_split = [](const ShardedValue& value) { return !TilingAxes(value.sharding).empty(); };
    if (MovesBoundaries(op) && (!TilingAxes(sharded.results[0]).empty() ||
                                std::ranges::any_of(sharded.operands, is_split))) {
      auto value_of = [&](const Instruction& value) { return ValueOf(value); };
      return PartitionMove(resharder_, builder, op, value_of, sharded.results[0]).local;
    }
    Instruction* local = PartitionOp(sharded);
    if (Has(op, kControlFlow)) {
      for (Computation*& callee : local->called) callee = partitioned_[callee];
    }
    return local;
  }

  Module& module_;
  Resharder resharder_;
  absl::flat_hash_map<const Computation*, Computation*> partitioned_;
  Instructions locals_;  // By the id of an instruction in the computation at hand.
};

Signature ShardedSignature(const Module& module) {
  Signature signature = SignatureOf(module);
  const Instruction* root = module.entry()->root();
  for (size_t i = 0; i < signature.results.size(); ++i) {
    signature.results[i].sharding = ShardingOf(root->is(Opcode::kTuple) ? root->operand(i) : root);
    FitSharding(signature.results[i]);
  }
  return signature;
}

bool SameShards(const ArraySpec& a, const ArraySpec& b, int64_t device_count) {
  auto tiling = [](const ArraySpec& spec) {
    Sharding sharding = *spec.sharding;
    sharding.manual.clear();
    return sharding;
  };
  if (a.shape == b.shape) return SamePlacement(tiling(a), tiling(b), device_count);
  return a.sharding->LocalShape(a.shape).byte_size() == b.sharding->LocalShape(b.shape).byte_size();
}

// A result can only take the memory of an argument that is sharded the same way.
void ReleaseUnfitDonations(Module& module, Remarks& remarks) {
  for (Donation& donation : module.donations) {
    if (donation.result < 0) continue;
    const ArraySpec& argument = module.partitioned->arguments[donation.argument];
    const ArraySpec& result = module.partitioned->results[donation.result];
    if (SameShards(argument, result, module.device_count())) continue;
    const std::string written = ShardingText(*result.sharding);
    std::string donated = ShardingText(*argument.sharding);
    if (donated == written) donated += " on a mesh of another shape or device order";
    remarks.push_back(
        {.kind = Remark::Kind::kWarning,
         .pass = "partition",
         .origin = module.entry()->parameters()[donation.argument]->origin,
         .message = absl::StrCat("result ", donation.result, " cannot reuse donated argument '",
                                 argument.name, "': it is sharded ", written, ", and the argument ",
                                 donated)});
    donation.result = -1;
  }
}

void RemoveAnnotations(Module& module) {
  for (Computation* computation : module.PostOrder()) {
    for (Instruction* op : computation->PostOrder()) {
      op->shardings.clear();
      if (!IsAnnotation(*op)) continue;
      op->ReplaceWith(op->operand(0));
      computation->Remove(op);
    }
  }
}

// A sum to which only the first of each group contributes.
Instruction* BroadcastBySum(Builder& builder, Instruction* x, const DeviceGroups& groups) {
  Dims ranks = Sequence(0, builder.computation().parent().device_count());
  for (int64_t& device : ranks) device = groups.PlaceOf(device).rank;
  Instruction* rank = builder.DeviceValue(std::move(ranks));
  auto is = [&](Comparison comparison) {
    return builder.Compare(comparison, rank, builder.Index(0));
  };
  Instruction* term = builder.Select(is(Comparison::kEq), x, SumIdentity(builder, x->type()));
  const Opcode sum = x->type() == ElementType::kPred ? Opcode::kOr : Opcode::kAdd;
  Instruction* total = builder.AllReduce(term, builder.Combiner(sum, x->type()), groups);
  return builder.Select(is(Comparison::kGe), total, builder.Fill(x->shape, 0));
}

absl::StatusOr<bool> ExpandCollectiveBroadcasts(Module& module) {
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    for (Instruction* op : computation->PostOrder()) {
      if (!op->is(Opcode::kCollectiveBroadcast)) continue;
      Builder builder(*op);
      Instructions results;
      for (Instruction* operand : op->operands()) {
        results.push_back(BroadcastBySum(builder, operand, op->as<CollectiveAttrs>().groups));
      }
      op->ReplaceWith(op->shape.is_tuple() ? builder.Tuple(results) : results[0]);
      MESHLOOM_TRY(op->Error(builder.status()));
      computation->Remove(op);
      changed = true;
    }
  }
  return changed;
}

}  // namespace

absl::StatusOr<bool> Partition(Module& module, PassContext& context) {
  if (module.partitioned) return ExpandCollectiveBroadcasts(module);
  if (module.device_count() == 1) {
    RemoveAnnotations(module);
    module.partitioned = SignatureOf(module);
  } else {
    Signature signature = ShardedSignature(module);
    MESHLOOM_TRY(Partitioner(module).Run());
    module.partitioned = std::move(signature);
    ReleaseUnfitDonations(module, context.remarks);
  }
  module.complex_arguments = module.complex_results = {};
  MESHLOOM_TRY(ExpandCollectiveBroadcasts(module).status());
  return true;
}

}  // namespace meshloom
