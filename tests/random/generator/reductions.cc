// Reductions, windows and sorts.

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "ir/analysis/queries.h"
#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

// Adds a reduction of `x` that meets up to `terms` elements at a time.
void AddReduction(Scope& s, Value x, Opcode opcode, const Attrs& attrs, int64_t terms) {
  const Opcode combine = AnyCombiner(s.draw, x.type());
  if (combine == kAdd) x = s.Summable(x, terms + 1);
  Instruction* init = s.b.Constant(*IdentityOf(combine, x.type()));
  // Only reduce promises to count any other initial value once.
  if (opcode == kReduce && s.draw.Chance(0.2)) init = s.b.FillInteger(init->shape, 1);
  Instruction* y = s.b.Add(opcode, {x.op, init}, attrs, {s.b.Combiner(combine, x.type())});
  if (combine == kAdd) return s.Keep({y, x.bound * terms + 1});
  x.bound = std::max(x.bound, 1.0);
  if (IsFloat(x.type()) && !x.real() && (terms == 0 || opcode == kReduceWindow)) {
    // With nothing to reduce, the result is infinite.
    Instruction* high = s.b.Fill(init->shape, x.bound);
    y = s.b.Clamp(s.b.Unary(kNegate, high), y, high);
    x.bound = std::ceil(x.bound * 1.25);
    y = s.b.Unary(kFloor, y);
  }
  s.Keep({y, x.bound});
}

void Reduce(Scope& s) {
  const Value x = s.AnyOfRank(1);
  const Dims dims = s.draw.Choose(x.rank(), s.draw.Chance(0.6) ? 1 : s.draw.Integer(0, x.rank()));
  AddReduction(s, x, kReduce, DimensionsAttrs{dims}, Product(Pick(x.dims(), dims)));
}

// The shape of softmax and layer norm: a reduction that is broadcast back over its input.
void Normalize(Scope& s) {
  const Value x = s.AnyOfRank(1);
  const int64_t dim = s.draw.Chance(0.7) ? x.rank() - 1 : s.draw.Integer(0, x.rank() - 1);
  const int64_t terms = x.dims()[dim] + 1;
  const Value y = s.Summable(s.Cast(x, IsFloat(x.type()) ? x.type() : ElementType::kF32), terms);
  Instruction* zero = s.b.Fill(Shape::Scalar(y.type()), 0);
  Instruction* sum = s.b.Reduce(y.op, zero, {dim}, s.b.Combiner(kAdd, y.type()));
  if (s.draw.Chance(0.3)) s.Keep({sum, y.bound * terms});
  Instruction* spread = s.b.Broadcast(sum, y.dims(), Complement(y.rank(), {dim}));
  s.Keep({s.b.Binary(kSubtract, y.op, spread), y.bound * terms});
}

int64_t TapCount(const Window& window) {
  int64_t taps = 1;
  for (const WindowDim& dim : window) taps *= dim.size;
  return taps;
}

void ReduceWindow(Scope& s) {
  const Value x = s.AnyOfRank(1);
  if (x.shape().element_count() == 0) return;
  const Window window = AnyWindow(s, x.dims());
  AddReduction(s, x, kReduceWindow, WindowAttrs{window}, TapCount(window));
}

void RunningReduction(Scope& s) {
  const Value x = s.AnyOfRank(1);
  const int64_t dim = s.draw.Integer(0, x.rank() - 1);
  const int64_t size = x.dims()[dim];
  if (size == 0) return;
  AddReduction(s, x, kReduceWindow, WindowAttrs{RunningWindow(s, x.dims(), dim)}, size);
}

void ArgMax(Scope& s) {
  const Value x = s.AnyOfRank(1);
  const int64_t dim = s.draw.Integer(0, x.rank() - 1);
  if (x.dims()[dim] == 0) return;
  constexpr ElementType kIndex = ElementType::kS32;
  auto [b, p] = Function(s, {x.type(), kIndex, x.type(), kIndex});
  Instruction* tied = b.Compare(Comparison::kEq, p[0], p[2]);
  Instruction* earlier = b.Binary(kAnd, tied, b.Compare(Comparison::kLt, p[1], p[3]));
  // As in JAX, the first NaN wins.
  Instruction* above =
      b.Binary(kOr, b.Compare(Comparison::kGt, p[0], p[2]), b.Compare(Comparison::kNe, p[0], p[0]));
  Instruction* first = b.Binary(kOr, earlier, above);
  b.computation().set_root(b.Tuple({b.Select(first, p[0], p[2]), b.Select(first, p[1], p[3])}));
  Instruction* best =
      s.b.Add(kReduce,
              {x.op, s.b.Iota(x.shape().WithType(kIndex), dim),
               s.b.Constant(Literal::Lowest(x.type())), s.b.Constant(Literal::Highest(kIndex))},
              DimensionsAttrs{{dim}}, {&b.computation()});
  if (s.draw.Chance(0.5)) s.Keep({s.b.Element(best, 0), x.bound});
  s.Keep({s.b.Element(best, 1)});
}

void SelectAndScatter(Scope& s) {
  Value x = s.AnyOfRank(1);
  if (x.shape().element_count() == 0) return;
  const Attrs attrs = WindowAttrs{AnyWindow(s, x.dims())};
  const double taps = TapCount(attrs.as<WindowAttrs>().window);
  x = s.Summable(x, taps);
  auto [b, p] = Function(s, {x.type(), x.type()});
  b.computation().set_root(
      b.Compare(s.draw.OneOf({Comparison::kGe, Comparison::kLe, Comparison::kGt}), p[0], p[1]));
  Computation* add = s.b.Combiner(kAdd, x.type());
  Instruction* zero = s.b.FillInteger(Shape::Scalar(x.type()), 0);
  const Shape windows = s.b.Add(kReduceWindow, {x.op, zero}, attrs, {add})->shape;
  const Value source = s.Shaped(windows, ExactLimit(x.type()) / taps);
  s.Keep({s.b.Add(kSelectAndScatter, {x.op, source.op, zero}, attrs, {&b.computation(), add}),
          source.bound * taps});
}

void Sort(Scope& s) {
  std::vector<Value> arrays = {s.AnyOfRank(1)};
  const Shape shape = arrays[0].shape();
  for (int64_t more = s.draw.Integer(0, 2); more > 0; --more) {
    arrays.push_back(s.Shaped(shape.WithType(s.draw.Type())));
  }
  std::vector<ElementType> types;
  Instructions operands;
  for (const Value& array : arrays) {
    types.insert(types.end(), 2, array.type());
    operands.push_back(array.op);
  }
  auto [b, p] = Function(s, types);
  const auto compare = [&b, &p, &arrays](Comparison direction, int key) {
    const FloatOrder order = arrays[key].real() ? FloatOrder::kWeak : FloatOrder::kPartial;
    return b.Add(kCompare, {p[2 * key], p[2 * key + 1]}, CompareAttrs{direction, order});
  };
  Instruction* less = compare(s.draw.OneOf({Comparison::kLt, Comparison::kGt}), 0);
  if (arrays.size() > 1 && s.draw.Chance(0.4)) {
    less = b.Binary(kOr, less,
                    b.Binary(kAnd, compare(Comparison::kEq, 0), compare(Comparison::kLt, 1)));
  }
  b.computation().set_root(less);
  const SortAttrs attrs = {{s.draw.Integer(0, shape.rank() - 1)},
                           /*is_stable=*/arrays.size() > 1 || arrays[0].real()};
  Instruction* sorted = s.b.Add(kSort, operands, attrs, {&b.computation()});
  for (size_t i = 0; i < arrays.size(); ++i) {
    s.Keep({arrays.size() == 1 ? sorted : s.b.Element(sorted, i), arrays[i].bound});
  }
}

void TopK(Scope& s) {
  const Value x = s.Settled(s.AnyOfRank(1));
  if (x.dims().back() == 0) return;
  const TopKAttrs attrs = {s.draw.Integer(1, x.dims().back()), s.draw.Chance(0.8)};
  Instruction* top = s.b.Add(kTopK, {x.op}, attrs);
  s.Keep({s.b.Element(top, 1)});
  s.Keep({s.b.Element(top, 0), x.bound});
}

}  // namespace

Window AnyWindow(Scope& s, const Dims& sizes) {
  Window window(sizes.size());
  const int64_t count = s.draw.Integer(1, std::min<int64_t>(sizes.size(), 2));
  for (int64_t dim : s.draw.Choose(sizes.size(), count)) window[dim] = s.draw.Sliding(sizes[dim]);
  return window;
}

Window RunningWindow(Scope& s, const Dims& sizes, int64_t dim) {
  Window window(sizes.size());
  window[dim].size = sizes[dim];
  (s.draw.Chance(0.7) ? window[dim].pad_low : window[dim].pad_high) = sizes[dim] - 1;
  return window;
}

Makers ReductionMakers() {
  return {{10, Reduce}, {4, Normalize},        {3, ReduceWindow}, {3, RunningReduction},
          {2, ArgMax},  {1, SelectAndScatter}, {2, Sort},         {1, TopK}};
}

}  // namespace meshloom::random_programs
