// Walks the graph in dependency order, holding small collectives back for as long as anything else
// can go. Those held at one moment are independent, and the walk itself is an order in which the
// combined graph can run, so no cycle can form.

#include "spmd/collectives/combine_collectives.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "ir/analysis/queries.h"
#include "ir/builder.h"
#include "ir/ops/op_table.h"
#include "spmd/collectives/matching.h"

namespace meshloom {
namespace {

// Past this many small ones' worth of bytes, the launch no longer matters.
constexpr int64_t kBatchBytesFactor = 16;
constexpr int64_t kMaxOperands = 256;

struct Batch {
  Instructions members;
  int64_t bytes = 0;
  int64_t urgency = 0;
};

bool IsCombinable(const Instruction& op, int64_t small_bytes) {
  const bool can_be_variadic =
      op.is(Opcode::kAllReduce) || op.is(Opcode::kAllGather) || op.is(Opcode::kReduceScatter);
  return can_be_variadic && op.shape.is_array() && SentBytes(op) <= small_bytes &&
         !op.hints.windowed;
}

// By id: the most collectives on any path that starts at an instruction.
Dims CollectivesAhead(const Computation& computation, const Instructions& order) {
  Dims ahead(computation.id_bound(), 0);
  for (auto op = order.rbegin(); op != order.rend(); ++op) {
    int64_t& count = ahead[(*op)->id()];
    for (const Instruction* user : (*op)->users()) count = std::max(count, ahead[user->id()]);
    if (Has(**op, kCollective)) ++count;
  }
  return ahead;
}

class Batcher {
 public:
  Batcher(const Computation& computation, int64_t small_bytes)
      : small_bytes_(small_bytes), waiting_(computation.id_bound()) {
    const Instructions order = computation.PostOrder();
    ahead_ = CollectivesAhead(computation, order);
    for (Instruction* op : order) {
      waiting_[op->id()] = op->operands().size();
      if (op->operands().empty()) ready_.push_back(op);
    }
  }

  std::vector<Instructions> Run() && {
    for (size_t next = 0; next < ready_.size() || !held_.empty();) {
      if (next == ready_.size()) {
        // Releasing the batch with the most behind it gives the others time to grow.
        Release(std::ranges::max_element(held_, {}, &Batch::urgency));
      } else if (Instruction* op = ready_[next++]; IsCombinable(*op, small_bytes_)) {
        Hold(op);
      } else {
        Finish(*op);
      }
    }
    return std::move(released_);
  }

 private:
  void Finish(const Instruction& op) {
    for (Instruction* user : op.users()) {
      if (--waiting_[user->id()] == 0) ready_.push_back(user);
    }
  }

  void Hold(Instruction* op) {
    auto batch = std::ranges::find_if(
        held_, [&](const Batch& held) { return SameCollective(*held.members[0], *op); });
    if (batch == held_.end()) batch = held_.emplace(held_.end());
    batch->members.push_back(op);
    batch->bytes += SentBytes(*op);
    batch->urgency = std::max(batch->urgency, ahead_[op->id()]);
    if (batch->bytes >= kBatchBytesFactor * small_bytes_ || batch->members.size() == kMaxOperands) {
      Release(batch);
    }
  }

  void Release(std::vector<Batch>::iterator batch) {
    for (const Instruction* member : batch->members) Finish(*member);
    if (batch->members.size() > 1) released_.push_back(std::move(batch->members));
    held_.erase(batch);
  }

  int64_t small_bytes_;
  Dims waiting_;  // By id: operands not yet finished.
  Dims ahead_;
  Instructions ready_;
  std::vector<Batch> held_;
  std::vector<Instructions> released_;
};

absl::Status Combine(Instructions members) {
  std::ranges::sort(members, {}, &Instruction::id);
  const Instruction& first = *members[0];
  Instructions operands;
  for (const Instruction* member : members) operands.push_back(member->operand(0));
  Builder builder(first);
  if (first.origin != nullptr && !first.origin->cause.empty()) {
    builder.SetCause(
        absl::StrCat(first.origin->cause, " (combined with ", members.size() - 1, " more)"),
        first.origin->axes);
  }
  Instruction* combined = builder.Add(first.opcode(), operands, first.attrs, first.called);
  MESHLOOM_TRY(builder.status());
  for (size_t i = 0; i < members.size(); ++i) {
    members[i]->ReplaceWith(Builder(*members[i]).Element(combined, i));
    members[i]->parent().Remove(members[i]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> CombineCollectives(Module& module, PassContext& context) {
  const Target& target = context.target;
  const int64_t small_bytes = target.collective_launch_seconds * target.intra_node.bytes_per_second;
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    for (Instructions& members : Batcher(*computation, small_bytes).Run()) {
      MESHLOOM_TRY(Combine(std::move(members)));
      changed = true;
    }
  }
  return changed;
}

}  // namespace meshloom
