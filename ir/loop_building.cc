#include "ir/loop_building.h"

#include <algorithm>
#include <utility>

namespace meshloom {

Instructions Repeat(Builder& b, const std::string& name, int64_t first, int64_t limit,
                    InstructionSpan carried, InstructionSpan fixed, TripFunction trip,
                    WhileAttrs attrs) {
  Instructions state = {b.Index(first)};
  state.insert(state.end(), carried.begin(), carried.end());
  state.insert(state.end(), fixed.begin(), fixed.end());
  Instruction* start = b.Tuple(state);
  Module& module = b.computation().parent();

  Builder test(*module.AddComputation(name + "_condition"), b.origin());
  Instruction* counted = test.Element(test.Parameter(start->shape, "state"), 0);
  test.computation().set_root(test.Compare(Comparison::kLt, counted, test.Index(limit)));

  Builder body(*module.AddComputation(name + "_body"), b.origin());
  Instruction* parameter = body.Parameter(start->shape, "state");
  for (size_t i = 0; i < state.size(); ++i) state[i] = body.Element(parameter, i);
  state[0]->name = "step";
  const auto first_fixed = state.begin() + 1 + carried.size();
  const Instructions next = trip(body, state[0], {state.begin() + 1, first_fixed},
                                 InstructionSpan(state).last(fixed.size()));
  std::ranges::copy(next, state.begin() + 1);
  state[0] = body.Binary(Opcode::kAdd, state[0], body.Index(1));
  body.computation().set_root(body.Tuple(state));
  if (!body.status().ok()) b.Refuse(body.status(), start->shape);

  Instruction* loop =
      b.Add(Opcode::kWhile, {start}, std::move(attrs), {&test.computation(), &body.computation()});
  loop->name = name;
  Instructions results;
  for (size_t i = 0; i < carried.size(); ++i) results.push_back(b.Element(loop, 1 + i));
  return results;
}

void SetLoopState(Instruction& loop, InstructionSpan inits, InstructionSpan updates) {
  Computation& body = *loop.called[1];
  loop.SetOperand(0, Builder(loop).Tuple(inits));
  Instruction* old_root = body.root();
  body.set_root(Builder(*old_root).Tuple(updates));
  if (old_root->users().empty()) body.Remove(old_root);
  loop.shape = loop.operand(0)->shape;
  for (const Computation* called : loop.called) called->parameters()[0]->shape = loop.shape;
}

Instruction* AddLoopState(Instruction& loop, Instruction* initial) {
  Computation& body = *loop.called[1];
  Instructions inits = loop.operand(0)->operands(), updates = body.root()->operands();
  Instruction* element = body.Add(Opcode::kGetTupleElement, initial->shape, body.parameters(),
                                  TupleIndexAttrs{std::ssize(inits)});
  element->name = initial->name;
  element->origin = initial->origin;
  inits.push_back(initial);
  updates.push_back(element);
  SetLoopState(loop, inits, updates);
  return element;
}

}  // namespace meshloom
