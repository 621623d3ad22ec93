#include "passes/repack.h"

#include <algorithm>

#include "passes/dce.h"

namespace meshloom {
namespace {

Instruction* OldElement(int64_t index, Instruction* tuple, const Repacking& repacking, Builder& b) {
  const auto place = std::ranges::lower_bound(repacking.kept, index);
  if (place == repacking.kept.end() || *place != index) return repacking.remake(index, tuple, b);
  return b.Element(tuple, place - repacking.kept.begin());
}

Instruction* KeptAnd(const Instruction& tuple, DimSpan kept, InstructionSpan added, Builder& b) {
  Instructions elements;
  for (int64_t index : kept) elements.push_back(tuple.operand(index));
  elements.insert(elements.end(), added.begin(), added.end());
  return b.Tuple(elements);
}

}  // namespace

Instruction* Repacked(const Instruction& tuple, const Repacking& repacking, Builder& b) {
  return KeptAnd(tuple, repacking.kept, repacking.added, b);
}

Instruction* Unpacked(Instruction* tuple, int64_t old_size, const Repacking& repacking,
                      Builder& b) {
  Instructions elements;
  for (int64_t i = 0; i < old_size; ++i) elements.push_back(OldElement(i, tuple, repacking, b));
  return b.Tuple(elements);
}

Computation* WithRepackedParameter(const Computation& original, const Shape& shape,
                                   const Repacking& repacking) {
  Computation* copy = original.parent().CloneComputation(original);
  Instruction* old_tuple = copy->parameters()[0];
  Builder b(*old_tuple);
  Instruction* tuple = b.Parameter(shape, old_tuple->name);
  for (Instruction* reader : Instructions(old_tuple->users())) {
    Instruction* element = OldElement(reader->as<TupleIndexAttrs>().index, tuple, repacking, b);
    element->name = reader->name;
    reader->ReplaceWith(element);
    copy->Remove(reader);
  }
  copy->Remove(old_tuple);
  return copy;
}

Instruction* RepackedLoop(const Instruction& loop, const Repacking& repacking, Builder& b) {
  Instruction* initial = Repacked(*loop.operand(0), repacking, b);
  Computation* condition = WithRepackedParameter(*loop.called[0], initial->shape, repacking);
  Computation* body = WithRepackedParameter(*loop.called[1], initial->shape, repacking);
  Instruction* state = body->parameters()[0];
  Builder inside(*state);
  Instructions handed_on;
  for (size_t i = 0; i < repacking.added.size(); ++i) {
    handed_on.push_back(inside.Element(state, repacking.kept.size() + i));
  }
  body->set_root(KeptAnd(*body->root(), repacking.kept, handed_on, inside));
  RemoveDeadInstructions(*condition);
  RemoveDeadInstructions(*body);
  Instruction* repacked = b.Add(Opcode::kWhile, {initial}, loop.attrs, {condition, body});
  repacked->name = loop.name;
  return repacked;
}

}  // namespace meshloom
