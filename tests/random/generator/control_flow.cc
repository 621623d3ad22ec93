#include <string>
#include <vector>

#include "ir/rewrite.h"
#include "tests/random/generator/scope.h"
#include "tests/random/trial.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

constexpr int kMaxDepth = 2;

std::vector<Value> SomeValues(Scope& s) {
  std::vector<Value> values(s.draw.Integer(1, 3));
  for (Value& value : values) value = s.Bounded(s.Any(), CarriedBound(s));
  return values;
}

Instruction* TupleOf(Scope& s, const std::vector<Value>& values) {
  Instructions elements;
  for (const Value& value : values) elements.push_back(value.op);
  return s.b.Tuple(elements);
}

void KeepElements(Scope& s, Instruction* tuple) {
  for (size_t i = 0; i < tuple->shape.elements().size(); ++i)
    s.Keep({s.b.Element(tuple, i), CarriedBound(s)});
}

// A computation that takes a tuple and makes `results` from it with a few ops. With `counter`, it
// is a loop body: element 0 counts by that step, and some of the others are passed on unchanged.
Computation* Body(Scope& s, const Shape& input, const Shape& results, bool in_step,
                  int64_t counter = 0) {
  Scope inner = s.Inner(*s.b.computation().parent().AddComputation("body"));
  inner.place.in_step &= in_step;
  Instruction* tuple = inner.b.Parameter(input);
  KeepElements(inner, tuple);
  inner.Grow(s.draw.Integer(1, 4));
  Instructions next;
  for (const Shape& shape : results.elements()) {
    if (counter != 0 && next.empty()) {
      Instruction* count = inner.b.Element(tuple, 0);
      next.push_back(inner.b.Binary(kAdd, count, inner.b.Index(counter)));
    } else if (counter != 0 && s.draw.Chance(0.25)) {
      next.push_back(inner.b.Element(tuple, next.size()));
    } else {
      next.push_back(inner.Fitted(inner.Any(), shape, CarriedBound(s)).op);
    }
  }
  inner.b.computation().set_root(inner.b.Tuple(next));
  s.Adopt(inner);
  return &inner.b.computation();
}

void While(Scope& s) {
  if (s.place.depth >= kMaxDepth) return;
  const int64_t step = s.draw.OneOf({1, 1, 1, 2, -1});
  const int64_t limit = s.draw.OneOf({0, 1, 2, 3, 3, 4, 9}) * step;
  const bool counted = s.draw.Chance(0.7);
  std::vector<Value> state = SomeValues(s);
  Instruction* start = counted ? s.b.Index(0) : s.Indices(Shape::Scalar(ElementType::kS32), -1, 1);
  state.insert(state.begin(), {start});
  Instruction* initial = TupleOf(s, state);

  Computation* test = CountsTo(s, initial->shape, 0, limit, step);
  Computation* body =
      Body(s, initial->shape, initial->shape, counted || s.place.manual.empty(), step);
  KeepElements(s, s.b.Add(kWhile, {initial}, WhileAttrs{}, {test, body}));
}

void Conditional(Scope& s) {
  if (s.place.depth >= kMaxDepth) return;
  const bool two_way = s.draw.Chance(0.4);
  const int64_t count = two_way ? 2 : s.draw.Integer(1, 3);
  const Shape results = TupleOf(s, SomeValues(s))->shape;
  Instructions operands = {two_way ? s.Shaped(Shape::Scalar(ElementType::kPred)).op
                                   : s.Indices(Shape::Scalar(ElementType::kS32), -1, count - 1)};
  std::vector<Computation*> branches;
  for (int64_t i = 0; i < count; ++i) {
    operands.push_back(TupleOf(s, SomeValues(s)));
    branches.push_back(Body(s, operands.back()->shape, results, s.place.manual.empty()));
  }
  KeepElements(s, s.b.Add(kConditional, operands, {}, branches));
}

void Call(Scope& s) {
  if (s.place.depth >= kMaxDepth) return;
  Instruction* input = TupleOf(s, SomeValues(s));
  KeepElements(s, s.b.Add(kCall, {input}, {}, {Body(s, input->shape, input->shape, true)}));
}

// Each function calls the one before twice, so that inlining has copies to merge.
void RepeatedCalls(Scope& s) {
  if (s.place.depth > 0 || !s.draw.Chance(0.5)) return;
  Instruction* input = TupleOf(s, SomeValues(s));
  Computation* callee = Body(s, input->shape, input->shape, true);
  for (int level = 0; level < 4; ++level) {
    Builder b(*s.b.computation().parent().AddComputation("twice"));
    Instruction* argument = b.Parameter(input->shape);
    Instruction* first = b.Add(kCall, {argument}, {}, {callee});
    Instruction* second = b.Add(kCall, {s.draw.Chance(0.85) ? argument : first}, {}, {callee});
    Instructions results = ResultsOf(b, first);
    results.back() = b.Element(second, results.size() - 1);
    b.computation().set_root(b.Tuple(results));
    callee = &b.computation();
  }
  KeepElements(s, s.b.Add(kCall, {input}, {}, {callee}));
}

// Its operand is ready at some time that has nothing to do with its place in the chain.
Instruction* Record(Scope& s, Instruction* token, const std::string& config) {
  const CustomCallAttrs attrs = {kRecordTarget, /*has_side_effect=*/true, config};
  return s.b.Add(kCustomCall, token->shape, {token, s.Any().op}, attrs);
}

// Lengthens the chain of effects by a call, or by a loop of two.
void Effect(Scope& s) {
  if (s.place.effects == nullptr) return;
  auto& [token, calls] = *s.place.effects;
  if (token == nullptr) token = s.b.Add(kAfterAll, InstructionSpan());
  const std::string name = absl::StrCat("call", token->id());
  if (s.draw.Chance(0.7)) {
    calls.push_back(name);
    token = Record(s, token, name);
    return;
  }
  const Value x = s.Any();
  Instruction* initial = s.b.Tuple({s.b.Index(0), token, x.op});
  Scope inner = s.Inner(*s.b.computation().parent().AddComputation("body"));
  const Instructions state = ResultsOf(inner.b, inner.b.Parameter(initial->shape));
  inner.Keep({state[2], x.bound});
  inner.Grow(2);
  Instruction* last = Record(inner, Record(inner, state[1], name + "a"), name + "b");
  Instruction* count = inner.b.Binary(kAdd, state[0], inner.b.Index(1));
  inner.b.computation().set_root(inner.b.Tuple({count, last, state[2]}));
  s.Adopt(inner);
  const int64_t trips = s.draw.Integer(0, 3);
  for (int64_t i = 0; i < trips; ++i) calls.insert(calls.end(), {name + "a", name + "b"});
  token = s.b.Element(s.b.Add(kWhile, {initial}, WhileAttrs{},
                              {CountsTo(s, initial->shape, 0, trips, 1), &inner.b.computation()}),
                      1);
}

void Barrier(Scope& s) {
  KeepElements(s, s.b.Unary(kOptimizationBarrier, TupleOf(s, SomeValues(s))));
}

}  // namespace

double CarriedBound(const Scope& s) { return s.draw.real() ? kUnbounded : kSmall; }

Computation* CountsTo(Scope& s, const Shape& state, int64_t counter, int64_t limit, int64_t step) {
  Builder test(*s.b.computation().parent().AddComputation("test"));
  Instruction* count = test.Element(test.Parameter(state), counter);
  test.computation().set_root(
      test.Compare(step > 0 ? Comparison::kLt : Comparison::kGt, count, test.Index(limit)));
  return &test.computation();
}

Makers ControlFlowMakers() {
  return {{5, While}, {3, Conditional}, {1, Call}, {1, RepeatedCalls}, {1, Barrier}, {5, Effect}};
}

}  // namespace meshloom::random_programs
