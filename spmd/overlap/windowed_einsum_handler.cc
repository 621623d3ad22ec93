#include "spmd/overlap/windowed_einsum_handler.h"

#include <algorithm>
#include <utility>

#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"
#include "ir/loop_building.h"
#include "spmd/collectives/loops.h"
#include "spmd/overlap/ring.h"
#include "spmd/overlap/site.h"

namespace meshloom {
namespace {

using overlap::Cut;
using overlap::Ring;

int64_t GatheredDim(const Instruction& gather) {
  return gather.as<CollectiveAttrs>().dimensions[0];
}

// Whether `op` is a ring that passes round the same shards as `gather`, in lanes that are parts of
// the gathered dimension.
bool CarriesShardsOf(Instruction& op, const Instruction& gather) {
  if (!op.is(Opcode::kWhile) || !op.as<WhileAttrs>().ring || !HasFlatState(op)) return false;
  const Ring ring(*op.as<WhileAttrs>().ring);
  const RepeatingLoop loop{&op};
  if (loop.inits().back() != gather.operand(0) || ring.lanes() + 1 >= loop.inits().size() ||
      ring.descriptor().groups != GroupsInDeviceIds(gather)) {
    return false;
  }
  const Shape lane =
      PieceShape(gather.shape, Cut::Along(gather, GatheredDim(gather)), ring.pieces());
  return std::ranges::all_of(
      InstructionSpan(loop.updates()).subspan(1, ring.lanes()), [&](const Instruction* update) {
        const bool passed = ring.descriptor().nodes == 1
                                ? update->is(Opcode::kCollectivePermute)
                                : update->is(Opcode::kGetTupleElement) &&
                                      update->operand(0)->is(Opcode::kConditional);
        return passed && update->shape == lane;
      });
}

Instruction* FindRing(const Instruction& gather, const overlap::Dependences& dependences) {
  Instructions rings;
  for (const Instruction* state : gather.operand(0)->users()) {
    if (!state->is(Opcode::kTuple)) continue;
    for (Instruction* op : state->users()) {
      if (CarriesShardsOf(*op, gather) && !dependences.AnyNeeds({op}, gather)) {
        rings.push_back(op);
      }
    }
  }
  return rings.empty() ? nullptr : *std::ranges::min_element(rings, {}, &Instruction::id);
}

// The gathered array as the ring keeps it: with the gathered dimension first, if its pieces would
// otherwise be in too many runs.
class Store {
 public:
  Store(const Instruction& gather, Ring ring)
      : ring_(std::move(ring)),
        order_(Sequence(0, gather.shape.rank())),
        cut_(Cut::Along(gather, GatheredDim(gather))) {
    if (Product(DimSpan(gather.dims()).first(cut_.dim)) > overlap::kMaxRuns) {
      order_ = Concat({cut_.dim}, Complement(order_.size(), {cut_.dim}));
      cut_.dim = 0;
    }
  }

  Instruction* Start(Builder& builder, Instruction* shard) const {
    shard = builder.Transpose(shard, order_);
    const Ring whole_shards({ring_.descriptor().groups});
    return WritePiece(builder, builder.Uninitialized(PieceShape(shard->shape, cut_, 1)), shard,
                      cut_, whole_shards.PieceAt(builder, 0, builder.Index(0)));
  }

  Instruction* Read(Builder& builder, Instruction* array, int64_t lane,
                    Instruction* distance) const {
    return ReadPiece(builder, array, cut_, ring_.PieceAt(builder, lane, distance));
  }

  Instruction* Write(Builder& builder, Instruction* array, Instruction* value, int64_t lane,
                     Instruction* distance) const {
    return WritePiece(builder, array, value, cut_, ring_.PieceAt(builder, lane, distance));
  }

  Instruction* InUsualOrder(Builder& builder, Instruction* value) const {
    return builder.Transpose(value, InversePermutation(order_));
  }

 private:
  Ring ring_;
  Dims order_;
  Cut cut_;
};

void ReplaceAll(const Instructions& readers, Instruction* value) {
  for (Instruction* reader : readers) {
    reader->ReplaceWith(value);
    reader->parent().Remove(reader);
  }
}

// The array takes the place of the shard in the state, and the lanes become idle.
absl::Status KeepGathered(const RepeatingLoop& loop, Instruction& gather) {
  const Ring ring(*loop.op->as<WhileAttrs>().ring);
  const Store store(gather, ring);
  Builder outside(*loop.op);
  Builder body(loop.body(), loop.op->origin);
  Instructions inits = loop.inits();
  Instructions updates = loop.updates();
  const int64_t slot = inits.size() - 1;
  inits[slot] = store.Start(outside, gather.operand(0));
  updates[slot]->shape = inits[slot]->shape;

  Instruction* distance = body.Element(loop.state(), 0);
  for (int64_t lane = 0; lane < ring.lanes(); ++lane) {
    Instruction* piece = store.Read(body, updates[slot], lane, distance);
    ReplaceAll(ReadersOf(*loop.state(), 1 + lane), store.InUsualOrder(body, piece));
    updates[slot] = store.Write(body, updates[slot], ring.Advance(body, piece, lane, distance),
                                lane, updates[0]);
    inits[1 + lane] = inits[0];
    updates[1 + lane] = distance;
  }
  SetLoopState(*loop.op, inits, updates);

  Instruction* gathered = outside.Element(loop.op, slot);
  for (int64_t lane = 0; lane < ring.lanes(); ++lane) {
    Instruction* last = store.Read(outside, gathered, lane, outside.Index(ring.size() - 1));
    ReplaceAll(ReadersOf(*loop.op, 1 + lane), store.InUsualOrder(outside, last));
  }
  ReplaceAll({&gather}, store.InUsualOrder(outside, gathered));
  MESHLOOM_TRY(body.status());
  return outside.status();
}

}  // namespace

absl::StatusOr<bool> HandleWindowedEinsums(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    Instructions gathers = computation->PostOrder();
    std::erase_if(gathers, [](const Instruction* op) {
      return !op->is(Opcode::kAllGather) || !overlap::CanBeWindowed(*op) ||
             (op->users().empty() && !op->is_root());
    });
    if (gathers.empty()) continue;
    overlap::Dependences dependences(*computation);
    for (Instruction* gather : gathers) {
      Instruction* ring = FindRing(*gather, dependences);
      if (ring == nullptr) continue;
      dependences.WillReplace({ring}, {gather});
      MESHLOOM_TRY(KeepGathered({ring}, *gather));
      changed = true;
    }
  }
  return changed;
}

}  // namespace meshloom
