#include "spmd/overlap/pipelines.h"

#include <algorithm>
#include <string>
#include <utility>

#include "ir/analysis/queries.h"

namespace meshloom::overlap {
namespace {

// The dots that read arriving pieces, and their results so far.
class Readers {
 public:
  Readers(Builder& builder, const Site& site, const Ring& ring) : regions_(site.regions) {
    for (const Region& region : regions_) {
      const Instructions own = region.PadInputs(builder);
      inputs_.insert(inputs_.end(), own.begin(), own.end());
      results_.push_back(Start(builder, region.root(), ring));
    }
  }

  const Instructions& inputs() const { return inputs_; }
  Instructions& results() { return results_; }

  // The inputs and results are passed in because a loop body has its own.
  void Read(Builder& builder, InstructionSpan inputs, absl::Span<Instruction*> results,
            Instruction* arriving, const Piece& piece) const {
    for (size_t i = 0; i < regions_.size(); ++i) {
      const Region& region = regions_[i];
      const size_t used = region.Inputs().size();
      Instruction* product =
          region.Emit(builder, inputs.first(used), arriving, piece, results[i]->type());
      inputs.remove_prefix(used);
      results[i] = region.root().cut
                       ? WritePiece(builder, results[i], product, *region.root().cut, piece)
                       : builder.Binary(Sum(product->type()), product, results[i]);
    }
  }

  void Read(Builder& builder, Instruction* arriving, const Piece& piece) {
    Read(builder, inputs_, absl::MakeSpan(results_), arriving, piece);
  }

  void ReplaceDots(Builder& builder) const {
    for (size_t i = 0; i < regions_.size(); ++i) {
      Instruction& dot = *regions_[i].root().op;
      Instruction* result = results_[i];
      if (const std::optional<Cut>& cut = regions_[i].root().cut) {
        result = builder.SliceInDim(result, cut->dim, 0, dot.dims()[cut->dim]);
      }
      dot.ReplaceWith(builder.Convert(result, dot.type()));
    }
  }

 private:
  static Opcode Sum(ElementType type) {
    return type == ElementType::kPred ? Opcode::kOr : Opcode::kAdd;
  }

  static Instruction* Start(Builder& builder, const Region::Node& dot, const Ring& ring) {
    if (dot.cut) return builder.Uninitialized(PieceShape(dot.op->shape, *dot.cut, 1));
    // A bf16 sum may round once for each device, as a reduce-scatter would, and no more often. In a
    // type with less range, a part of it could overflow.
    ElementType type = dot.op->type();
    if (IsNarrowFloat(type) && (type != ElementType::kBF16 || ring.lanes() > 1))
      type = ElementType::kF32;
    // Unrolling folds this away.
    return builder.Fill(dot.op->shape.WithType(type), 0);
  }

  const std::vector<Region>& regions_;
  Instructions inputs_;
  Instructions results_;
};

// The handler relies on this state: the counter, the lanes, ..., and last the device's shard.
Instruction* GatherRing(Builder& builder, const Site& site, const Ring& ring) {
  const int64_t lanes = ring.lanes();
  Instruction* shard = site.collective->operand(0);
  const int64_t chunk = site.cut.size / ring.pieces();
  Readers readers(builder, site, ring);
  Instructions carried;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    carried.push_back(builder.SliceInDim(shard, site.cut.dim, lane * chunk, (lane + 1) * chunk));
  }
  carried.insert(carried.end(), readers.results().begin(), readers.results().end());
  Instructions fixed = readers.inputs();
  fixed.push_back(shard);

  auto step = [&](Builder& body, Instruction* distance, Instructions state,
                  InstructionSpan inputs) {
    for (int64_t lane = 0; lane < lanes; ++lane) {
      Instruction* held =
          std::exchange(state[lane], ring.Advance(body, state[lane], lane, distance));
      readers.Read(body, inputs, absl::MakeSpan(state).subspan(lanes), held,
                   ring.PieceAt(body, lane, distance));
    }
    return state;
  };
  carried = ring.Loop(builder, "gather_ring", 0, carried, fixed, step);
  readers.results().assign(carried.begin() + lanes, carried.end());
  for (int64_t lane = 0; lane < lanes; ++lane) {
    readers.Read(builder, carried[lane],
                 ring.PieceAt(builder, lane, builder.Index(ring.size() - 1)));
  }
  readers.ReplaceDots(builder);
  return carried[0]->operand(0);
}

// A partial sum starts next to the device that it is for, and goes the long way round.
Instruction* ScatterRing(Builder& builder, const Site& site, const Ring& ring) {
  const Region& region = site.regions[0];
  const Instruction& scatter = *site.collective;
  const Instructions fixed = region.PadInputs(builder);
  auto partial = [&](Builder& at, InstructionSpan inputs, int64_t lane, Instruction* distance) {
    return region.Emit(at, inputs, nullptr, ring.PieceAt(at, lane, distance), scatter.type());
  };
  Instructions sums;
  for (int64_t lane = 0; lane < ring.lanes(); ++lane) {
    sums.push_back(partial(builder, fixed, lane, builder.Index(1)));
  }
  auto step = [&](Builder& body, Instruction* distance, Instructions state,
                  InstructionSpan inputs) {
    for (int64_t lane = 0; lane < ring.lanes(); ++lane) {
      Instruction* received = ring.Advance(body, state[lane], lane, distance);
      state[lane] = body.Binary(*CombinerOpcode(*scatter.called[0]), received,
                                partial(body, inputs, lane, distance));
    }
    return state;
  };
  sums = ring.Loop(builder, "scatter_ring", 2, sums, fixed, step);
  Instruction* result = builder.Uninitialized(scatter.shape);
  for (int64_t lane = 0; lane < ring.lanes(); ++lane) {
    result = WritePiece(builder, result, sums[lane], Cut::Along(scatter, site.cut.dim),
                        {builder.Index(lane), ring.lanes()});
  }
  return result;
}

// Each piece goes straight to its peer. The device's own piece needs no transfer, so its matmul
// covers the first transfer in, or the last one out.
Instruction* PairwiseExchange(Builder& builder, const Site& site, const Ring& ring) {
  const Instruction& exchange = *site.collective;
  std::optional<Readers> readers;
  if (site.arrives) readers.emplace(builder, site, ring);
  const Instructions inputs = site.arrives ? Instructions() : site.regions[0].PadInputs(builder);
  Instruction* result = builder.Uninitialized(exchange.shape);
  for (int64_t step = 0; step < ring.size(); ++step) {
    const int64_t distance = site.arrives ? step : (step + 1) % ring.size();
    for (int64_t lane = 0; lane < ring.lanes(); ++lane) {
      const Piece out = ring.PieceAt(builder, lane, builder.Index(ring.size() - distance));
      const Piece in = ring.PieceAt(builder, lane, builder.Index(distance));
      Instruction* value =
          site.arrives ? ReadPiece(builder, exchange.operand(0), site.cut, out)
                       : site.regions[0].Emit(builder, inputs, nullptr, out, exchange.type());
      if (distance > 0) value = ring.Pass(builder, value, lane, distance);
      if (readers) readers->Read(builder, value, in);
      result = WritePiece(builder, result, value, site.cut, in);
    }
  }
  if (readers) readers->ReplaceDots(builder);
  return result;
}

// Each piece is reduced while the next is multiplied.
Instruction* ChunkedAllReduce(Builder& builder, const Site& site, int64_t count) {
  const Instruction& reduce = *site.collective;
  const Instructions inputs = site.regions[0].PadInputs(builder);
  Instruction* result = builder.Uninitialized(reduce.shape);
  for (int64_t i = 0; i < count; ++i) {
    const Piece piece{builder.Index(i), count};
    Instruction* partial = site.regions[0].Emit(builder, inputs, nullptr, piece, reduce.type());
    Instruction* sum = builder.AllReduce(partial, reduce.called[0], site.groups);
    sum->hints.windowed = 1;
    result = WritePiece(builder, result, sum, site.cut, piece);
  }
  return result;
}

// Later sites must not take what is left of this one for readers or for dots.
void RemoveReplaced(const Site& site) {
  Instructions replaced;
  for (const Region& region : site.regions) {
    for (const Region::Node& node : region.nodes) {
      if (node.kind == Region::Node::Kind::kComputed) replaced.push_back(node.op);
    }
  }
  if (!site.collective->is(Opcode::kAllGather)) replaced.push_back(site.collective);
  std::ranges::sort(replaced, {}, &Instruction::id);
  replaced.erase(std::unique(replaced.begin(), replaced.end()), replaced.end());
  auto remove_if_dead = [](Instruction* op) {
    const bool dead = op->users().empty() && !op->is_root();
    if (dead) op->parent().Remove(op);
    return dead;
  };
  while (std::erase_if(replaced, remove_if_dead) > 0) {
  }
}

}  // namespace

int64_t PieceCount(const Site& site, const Ring& ring) {
  return site.collective->is(Opcode::kAllReduce) ? ring.lanes() : ring.pieces();
}

absl::StatusOr<Instruction*> Pipeline(const Site& site, const Ring& ring) {
  Instruction& collective = *site.collective;
  Builder builder(collective);
  Instruction* loop = nullptr;
  if (collective.is(Opcode::kAllGather)) {
    loop = GatherRing(builder, site, ring);
  } else if (collective.is(Opcode::kReduceScatter)) {
    collective.ReplaceWith(ScatterRing(builder, site, ring));
  } else if (collective.is(Opcode::kAllToAll)) {
    collective.ReplaceWith(PairwiseExchange(builder, site, ring));
  } else {
    collective.ReplaceWith(ChunkedAllReduce(builder, site, PieceCount(site, ring)));
  }
  MESHLOOM_TRY(builder.status());
  RemoveReplaced(site);
  return loop;
}

}  // namespace meshloom::overlap
