#include "passes/memory/loop_pairs.h"

#include <algorithm>
#include <iterator>

#include "ir/analysis/loops.h"
#include "ir/analysis/stacks.h"
#include "ir/loop_building.h"

namespace meshloom::memory {
namespace {

bool CountsByOne(const Instruction& op) {
  if (!op.is(Opcode::kWhile) || op.as<WhileAttrs>().ring || !HasFlatState(op)) return false;
  const std::optional<CountedLoop> counted = AsCountedLoop(op);
  return counted && std::abs(counted->step) == 1 &&
         op.shape.elements()[counted->index].type() == ElementType::kS32;
}

Instruction* BehindReshapes(Instruction* value) {
  while (value->is(Opcode::kReshape)) value = value->operand(0);
  return value;
}

// The number of the current trip, in the body of `loop`.
Instruction* TripNumber(const Instruction& loop, Builder& b) {
  const CountedLoop counted = *AsCountedLoop(loop);
  Instruction* counter = b.Element(loop.called[1]->parameters()[0], counted.index);
  return counted.step > 0 ? b.Binary(Opcode::kSubtract, counter, b.Index(counted.start))
                          : b.Binary(Opcode::kSubtract, b.Index(counted.start), counter);
}

// Makes `writer` stack `value` by trip, and returns the stack.
Instruction* AddStack(Instruction& writer, Instruction* value, bool on_host) {
  Builder outside(writer), inside(*value);
  outside.set_origin(value->origin);
  const int64_t index = writer.shape.elements().size();
  const Dims& dims = value->dims();
  Instruction* stack = AddLoopState(
      writer,
      outside.Uninitialized(value->shape.WithDims(Concat({AsCountedLoop(writer)->trips}, dims))));
  if (on_host) value = inside.Add(Opcode::kToHost, {value});
  writer.called[1]->root()->SetOperand(
      index, inside.DynamicUpdateInDim(stack, inside.Reshape(value, Concat({1}, dims)), 0,
                                       TripNumber(writer, inside)));
  return outside.Element(&writer, index);
}

}  // namespace

std::vector<LoopPair> LoopPair::In(const Computation& computation, const HostScalars& host,
                                   const MemorySpaces& spaces) {
  std::vector<LoopPair> pairs;
  for (Instruction* reader : computation.PostOrder()) {
    if (!CountsByOne(*reader)) continue;
    const Instructions& inits = reader->operand(0)->operands();
    for (int64_t slot = 0; slot < std::ssize(inits); ++slot) {
      const Instruction& stack = *inits[slot];
      if (!stack.is(Opcode::kGetTupleElement) || !CountsByOne(*stack.operand(0))) continue;
      Instruction* writer = stack.operand(0);
      const int64_t index = stack.as<TupleIndexAttrs>().index;
      const std::optional<SliceOrder> writes = OrderOfWrites(*writer, index, host),
                                      reads = OrderOfReads(*reader, slot, host);
      if (!writes || !reads || writes->dim != reads->dim ||
          AsCountedLoop(*writer)->trips != AsCountedLoop(*reader)->trips) {
        continue;
      }
      const bool reversed = writes->backwards != reads->backwards;
      auto pair = std::ranges::find_if(pairs, [&](const LoopPair& each) {
        return each.writer == writer && each.reader == reader && each.reversed == reversed;
      });
      if (pair == pairs.end()) pair = pairs.insert(pair, {writer, reader, reversed});
      Instructions slices = ElementsOfParameter(*reader->called[1], slot)[0]->users();
      std::erase_if(slices, [](const Instruction* user) { return user->is_root(); });
      const auto is_reader = [&](const Instruction* user) { return user == reader->operand(0); };
      pair->stacks.push_back(
          {.value = BehindReshapes(writer->called[1]->root()->operand(index)->operand(1)),
           .slices = slices,
           .stays = stack.is_root() || !std::ranges::all_of(stack.users(), is_reader) ||
                    spaces.OnHost(stack)});
    }
  }
  return pairs;
}

std::vector<LoopPair> LoopPair::AllIn(const Module& module) {
  const std::vector<Computation*> computations = module.ArrayComputations();
  if (computations.size() == 1) return {};
  const HostScalars host(module);
  const MemorySpaces spaces(module);
  std::vector<LoopPair> pairs;
  for (const Computation* computation : computations) {
    std::ranges::move(In(*computation, host, spaces), std::back_inserter(pairs));
  }
  return pairs;
}

Gap LoopPair::AsGap() const {
  const CountedLoop counted = *AsCountedLoop(*writer);
  Gap gap = {.trips = counted.trips};
  InstructionSet staying;
  for (const Stack& stack : stacks) {
    if (!stack.stays) {
      gap.needed.push_back(stack.value);
    } else if (!stack.value->is(Opcode::kToHost)) {
      staying.insert(stack.value);
    }
  }
  gap.fate = [staying, counted, loop = writer](const Instruction& value) {
    const std::optional<int64_t> index = StateIndex(value);
    const bool known = index && (index == counted.index || IsLoopInvariant(*loop, *index));
    if (known || staying.contains(&value)) return Fate::kAtHand;
    // A slice may be worth a stack of its own. Any other view is as large as its operand.
    return value.is(Opcode::kReshape) || value.is(Opcode::kTranspose) ? Fate::kRemade
                                                                      : Fate::kEither;
  };
  return gap;
}

// `b` builds in the reader's body, and `trip` is the writer's.
Instruction* LoopPair::AtHand(const Instruction& value, Instruction* trip, Builder& b) const {
  const CountedLoop counted = *AsCountedLoop(*writer);
  const std::optional<int64_t> index = StateIndex(value);
  if (index == counted.index) {
    return b.Binary(counted.step > 0 ? Opcode::kAdd : Opcode::kSubtract, b.Index(counted.start),
                    trip);
  }
  if (index && IsLoopInvariant(*writer, *index)) {
    Instruction* outer = writer->operand(0)->operand(*index);
    const Instructions& inits = reader->operand(0)->operands();
    for (int64_t slot = 0; slot < std::ssize(inits); ++slot) {
      if (inits[slot] == outer && IsLoopInvariant(*reader, slot)) {
        return b.Element(reader->called[1]->parameters()[0], slot);
      }
    }
    return AddLoopState(*reader, outer);
  }
  const auto stack = std::ranges::find_if(
      stacks, [&](const Stack& each) { return each.stays && each.value == &value; });
  return b.Reshape(stack->slices[0], value.dims());
}

absl::Status LoopPair::Restack(const Cut& cut, const InstructionSet& offloaded) const {
  Builder b(*reader->called[1], reader->origin);
  Instruction* trip = TripNumber(*reader, b);
  if (reversed) {
    trip = b.Binary(Opcode::kSubtract, b.Index(AsCountedLoop(*reader)->trips - 1), trip);
  }
  StandIns stand_ins;
  for (const Instruction* value : cut.at_hand) stand_ins[value] = AtHand(*value, trip, b);
  for (Instruction* value : cut.kept) {
    const bool on_host = offloaded.contains(value);
    Instruction* stack = AddLoopState(*reader, AddStack(*writer, value, on_host));
    b.set_origin(value->origin);
    Instruction* slice = b.Reshape(b.DynamicSliceInDim(stack, 0, trip, 1), value->dims());
    stand_ins[value] = on_host ? b.Add(Opcode::kToDevice, {slice}) : slice;
  }
  Remake(cut, stand_ins, b.computation());
  for (const Stack& stack : stacks) {
    if (stack.stays) continue;
    for (Instruction* slice : stack.slices) {
      slice->ReplaceWith(b.Reshape(stand_ins.at(stack.value), slice->dims()));
    }
  }
  return b.status();
}

}  // namespace meshloom::memory
