// Arrays that are changed in part and handed on: through branches, stacks and scans.

#include <utility>
#include <vector>

#include "ir/rewrite.h"
#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

Value Stateful(Scope& s, const Dims& sizes) {
  return s.Shaped(Shape(s.Any().type(), sizes), CarriedBound(s));
}

Dims StateSizes(Scope& s) {
  Dims sizes(s.draw.Integer(1, 3));
  for (int64_t& size : sizes) size = s.draw.Integer(1, 5);
  sizes[0] = s.draw.OneOf({2, 3, 4, 8, 9});
  return sizes;
}

// An index for a dimension of `size`, now and then out of bounds.
Instruction* SomeIndex(Scope& s, int64_t size) {
  if (s.draw.Chance(0.5)) return s.b.Index(s.draw.Integer(-1, size));
  return s.Indices(Shape::Scalar(ElementType::kS32), -1, size);
}

// `array` with one slice changed, often to something that it held elsewhere.
Instruction* WithNewSlice(Scope& s, Instruction* array) {
  const int64_t dim = s.draw.Integer(0, array->shape.rank() - 1);
  const int64_t size = array->shape.dim(dim);
  Instruction* slice = s.draw.Chance(0.4)
                           ? s.b.DynamicSliceInDim(array, dim, SomeIndex(s, size), 1)
                           : s.Shaped(array->shape.WithDim(dim, 1), CarriedBound(s)).op;
  if (s.draw.Chance(0.5)) return s.b.DynamicUpdateInDim(array, slice, dim, SomeIndex(s, size));
  auto [setter, arguments] = Function(s, {array->type(), array->type()});
  setter.computation().set_root(arguments[1]);
  const bool adds = IsInteger(array->type()) && s.draw.Chance(0.5);
  const ScatterAttrs attrs = {.update_window_dims = Sequence(0, array->shape.rank()),
                              .scatter_dims_to_operand_dims = {dim}};
  return s.b.Add(kScatter, {array, s.b.Reshape(SomeIndex(s, size), {1}), slice}, attrs,
                 {adds ? s.b.Combiner(kAdd, array->type()) : &setter.computation()});
}

Instruction* NewVersion(Scope& s, Instruction* array);

// Each branch returns a new version of one of two arrays, for each of them.
Instructions ThroughBranches(Scope& s, Instruction* first, Instruction* second) {
  const int64_t count = s.draw.Integer(2, 3);
  Instructions operands = {s.Indices(Shape::Scalar(ElementType::kS32), 0, count - 1)};
  std::vector<Computation*> branches;
  for (int64_t i = 0; i < count; ++i) {
    operands.push_back(s.b.Tuple({first, second}));
    Scope inner = s.Inner(*s.b.computation().parent().AddComputation("branch"));
    inner.place.in_step &= s.place.manual.empty();
    Instructions state = ResultsOf(inner.b, inner.b.Parameter(operands.back()->shape));
    for (Instruction* array : state) inner.Keep({array, CarriedBound(s)});
    if (s.draw.Chance(0.2)) std::swap(state[0], state[1]);
    for (Instruction*& array : state) array = NewVersion(inner, array);
    inner.b.computation().set_root(inner.b.Tuple(state));
    s.Adopt(inner);
    branches.push_back(&inner.b.computation());
  }
  return ResultsOf(s.b, s.b.Add(kConditional, operands, {}, branches));
}

// Takes `array` apart and stacks new versions of the parts, most often each in its own place.
Instruction* Restacked(Scope& s, Instruction* array) {
  const int64_t dim = s.draw.Chance(0.7) ? 0 : s.draw.Integer(0, array->shape.rank() - 1);
  const int64_t size = array->shape.dim(dim);
  Instructions parts;
  for (int64_t start = 0; start < size; start += parts.back()->shape.dim(dim)) {
    const int64_t length = s.draw.Integer(CeilDiv(size - start, 4), size - start);
    if (length == size && size > 1) return NewVersion(s, array);
    const int64_t from = s.draw.Chance(0.9) ? start : s.draw.Integer(0, size - length);
    Instruction* part = s.b.SliceInDim(array, dim, from, from + length);
    Dims squeezed = part->dims();
    if (squeezed.size() > 1 && length == 1) squeezed.erase(squeezed.begin() + dim);
    parts.push_back(s.b.Reshape(NewVersion(s, s.b.Reshape(part, squeezed)), part->dims()));
    if (s.draw.Chance(0.1)) s.Keep({s.draw.OneOf({part, parts.back()}), CarriedBound(s)});
  }
  return s.b.Concatenate(parts, dim);
}

Instruction* NewVersion(Scope& s, Instruction* array) {
  const auto other = [&] { return s.Shaped(array->shape, CarriedBound(s)).op; };
  const double choice = s.draw.Uniform();
  if (choice < 0.2) return array;
  if (choice < 0.3) {
    return s.b.Select(s.Shaped(array->shape.WithType(ElementType::kPred)).op, array, other());
  }
  if (choice < 0.4) {
    Instruction* test =
        s.b.Broadcast(s.Shaped(Shape::Scalar(ElementType::kPred)).op, array->dims());
    Instruction* changed = WithNewSlice(s, array);
    return s.draw.Chance(0.5) ? s.b.Select(test, changed, array) : s.b.Select(test, array, changed);
  }
  if (choice < 0.47 && s.place.depth < 2) return ThroughBranches(s, array, other())[0];
  if (choice < 0.57 && array->shape.element_count() > 1) return Restacked(s, array);
  array = WithNewSlice(s, array);
  return s.draw.Chance(0.2) ? WithNewSlice(s, array) : array;
}

// One that may be overwritten, more often than not.
Instruction* SomeState(Scope& s, const Dims& sizes) {
  Instruction* array = Stateful(s, sizes).op;
  return s.draw.Chance(0.6) ? WithNewSlice(s, array) : array;
}

void Branches(Scope& s) {
  if (s.place.depth >= 2) return;
  Instruction* first = SomeState(s, StateSizes(s));
  for (Instruction* result :
       ThroughBranches(s, first, s.Shaped(first->shape, CarriedBound(s)).op)) {
    s.Keep({result, CarriedBound(s)});
  }
}

void Restack(Scope& s) { s.Keep({Restacked(s, SomeState(s, StateSizes(s))), CarriedBound(s)}); }

// The state is two counters, a stack that is read, one that is written, and the last slice read.
void ScanOverStack(Scope& s) {
  if (s.place.depth >= 2) return;
  Instruction* stack = SomeState(s, StateSizes(s));
  const int64_t size = stack->shape.dim(0);
  const bool backwards = s.draw.Chance(0.3);
  Instruction* initial = s.b.Tuple({s.b.Index(0), s.b.Index(backwards ? size - 1 : 0), stack,
                                    s.Shaped(stack->shape, CarriedBound(s)).op,
                                    s.Shaped(stack->shape.WithDim(0, 1), CarriedBound(s)).op});
  Scope inner = s.Inner(*s.b.computation().parent().AddComputation("body"));
  Instructions state = ResultsOf(inner.b, inner.b.Parameter(initial->shape));
  inner.Keep({state[4], CarriedBound(s)});
  const bool carried = s.draw.Chance(0.3);
  Instruction* slice =
      inner.b.DynamicSliceInDim(state[carried ? 3 : 2], 0, state[s.draw.Chance(0.9) ? 1 : 0], 1);
  Dims squeezed = slice->dims();
  if (squeezed.size() > 1) squeezed.erase(squeezed.begin());
  Instruction* next =
      inner.b.Reshape(NewVersion(inner, inner.b.Reshape(slice, squeezed)), slice->dims());
  state[3] = inner.b.DynamicUpdateInDim(state[3], next, 0, state[1]);
  state[4] = s.draw.OneOf({slice, next, state[4]});
  state[0] = inner.b.Binary(kAdd, state[0], inner.b.Index(1));
  state[1] = inner.b.Binary(kAdd, state[1], inner.b.Index(backwards ? -1 : 1));
  inner.b.computation().set_root(inner.b.Tuple(state));
  s.Adopt(inner);
  Computation* test = CountsTo(s, initial->shape, 0, size + s.draw.OneOf({0, 0, 0, 0, 1, -1}), 1);
  Instruction* loop = s.b.Add(kWhile, {initial}, WhileAttrs{}, {test, &inner.b.computation()});
  for (const int64_t index : {4, 3}) s.Keep({s.b.Element(loop, index), CarriedBound(s)});
}

}  // namespace

Makers InPlaceMakers() { return {{2, Branches}, {3, Restack}, {3, ScanOverStack}}; }

}  // namespace meshloom::random_programs
