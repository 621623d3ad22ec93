#include "spmd/overlap/ring.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace meshloom::overlap {

int64_t Ring::lanes() const {
  const bool both_ways = descriptor_.direction == RingDescriptor::Direction::kBidirectional;
  return descriptor_.chunks * (both_ways ? 2 : 1);
}

Piece Ring::PieceAt(Builder& builder, int64_t lane, Instruction* distance) const {
  auto apply = [&](Opcode opcode, Instruction* x, int64_t constant, int64_t identity) {
    return constant == identity ? x : builder.Binary(opcode, x, builder.Index(constant));
  };
  // The digit of the upstream rank that has this weight and base.
  auto digit = [&](Instruction* steps, int64_t weight, int64_t base) {
    Dims own(builder.computation().parent().device_count());
    for (int64_t device = 0; device < own.size(); ++device) {
      own[device] = descriptor_.groups.PlaceOf(device).rank / weight;
    }
    Instruction* sum = builder.Binary(Opcode::kAdd, builder.DeviceValue(std::move(own)),
                                      apply(Opcode::kMultiply, steps, Stride(lane), 1));
    return apply(Opcode::kMultiply, builder.Binary(Opcode::kRemainder, sum, builder.Index(base)),
                 weight, 1);
  };
  Instruction* owner = digit(distance, 1, node_size());
  if (descriptor_.nodes > 1) {
    // A sum is a node away from the start, so that it too crosses only nodes - 1 times.
    Instruction* ahead = apply(Opcode::kAdd, distance, first_distance_ * (node_size() - 1), 0);
    Instruction* laps = apply(Opcode::kDivide, ahead, node_size(), 1);
    owner = builder.Binary(Opcode::kAdd, owner, digit(laps, node_size(), descriptor_.nodes));
  }
  return {apply(Opcode::kAdd, apply(Opcode::kMultiply, owner, lanes(), 1), lane, 0), pieces()};
}

Instruction* Ring::Advance(Builder& builder, Instruction* value, int64_t lane,
                           Instruction* counter) const {
  if (descriptor_.nodes == 1) return Pass(builder, value, lane);
  // Unrolling leaves each step its own branch.
  Instruction* sent = builder.Tuple({value});
  std::vector<Computation*> branches;
  for (const int64_t nodes : {1, 0}) {
    Builder branch(*builder.computation().parent().AddComputation(nodes > 0 ? "between" : "within"),
                   builder.origin());
    Instruction* x = branch.Element(branch.Parameter(sent->shape, "sent"), 0);
    branch.computation().set_root(
        branch.Tuple({branch.CollectivePermute(x, Pairs(lane, 1, nodes))}));
    branches.push_back(&branch.computation());
  }
  // A gather counts the distance that it leaves, and a sum the one that it reaches.
  Instruction* place = builder.Binary(Opcode::kRemainder, counter, builder.Index(node_size()));
  Instruction* crosses = builder.Compare(Comparison::kEq, place,
                                         builder.Index(first_distance_ > 0 ? 1 : node_size() - 1));
  return builder.Element(builder.Add(Opcode::kConditional, {crosses, sent, sent}, {}, branches), 0);
}

DevicePairs Ring::Pairs(int64_t lane, int64_t distance, int64_t nodes) const {
  // By source, which spares a sort on large meshes.
  DevicePairs pairs(descriptor_.groups.groups().size() * size(), {.source = -1});
  const int64_t shift = distance * Stride(lane);
  for (const Dims& group : descriptor_.groups.groups()) {
    const int64_t count = group.size() / descriptor_.nodes;
    for (int64_t rank = 0; rank < group.size(); ++rank) {
      const int64_t node = (rank / count + nodes * Stride(lane)) % descriptor_.nodes;
      const int64_t source = group[node * count + (rank + shift) % count];
      if (source >= pairs.size()) pairs.resize(source + 1, {.source = -1});
      pairs[source] = {source, group[rank]};
    }
  }
  std::erase_if(pairs, [](const DevicePair& pair) { return pair.source < 0; });
  return pairs;
}

Instructions Ring::Loop(Builder& builder, const std::string& name, int64_t first,
                        InstructionSpan carried, InstructionSpan fixed, TripFunction step) const {
  return Repeat(builder, name, first, first + size() - 1, carried, fixed, step, {descriptor_});
}

}  // namespace meshloom::overlap
