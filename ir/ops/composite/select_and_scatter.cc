#include <algorithm>

#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/composite/parts.h"
#include "ir/partial_reduce.h"

namespace meshloom {
namespace {

using namespace shape_rules;

absl::StatusOr<Shape> SelectAndScatterShape(const ShapeQuery& query) {
  const InstructionSpan array = query.operands.first(1);
  const Shape& shape = array[0]->shape;
  MESHLOOM_ASSIGN(const Dims counts, CountWindows(query));
  MESHLOOM_TRY(ExpectShape("the source", query.operands[1]->shape, shape.WithDims(counts)));
  MESHLOOM_TRY(CheckInit(*query.operands[2], *array[0]));
  MESHLOOM_TRY(CheckComparator(*query.called[0], array));
  MESHLOOM_TRY(CheckCombiner(*query.called[1], array));
  return shape;
}

using enum Opcode;

constexpr int64_t kNoTap = -1;

int64_t DilatedSize(int64_t size, int64_t dilation) {
  return std::max<int64_t>((size - 1) * dilation + 1, 0);
}

// Numbers the taps of each window in row-major order. `sizes` are those of a `windows`.
Instruction* TapNumbers(const Dims& sizes, Builder& b) {
  Dims strides = RowMajorStrides(sizes);
  std::fill_n(strides.begin(), sizes.size() / 2, 0);
  return FlatPositions(Shape(ElementType::kS32, sizes), strides, b);
}

// Puts kNoTap where a tap meets padding or a hole. Iotas tell that with no communication.
Instruction* MaskTaps(Instruction* taps, const Window& window, DimSpan operand_sizes, Builder& b) {
  const Shape shape = taps->shape;
  const auto number = [&](int64_t value) { return b.FillInteger(shape, value); };
  const auto require = [&](Comparison direction, Instruction* value, int64_t bound) {
    taps = b.Select(b.Compare(direction, value, number(bound)), taps, number(kNoTap));
  };
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowDim& dim = window[i];
    if (dim.pad_low <= 0 && dim.pad_high <= 0 && dim.base_dilation == 1) continue;
    Dims strides(shape.rank(), 0);
    strides[i] = dim.stride;
    strides[window.size() + i] = dim.window_dilation;
    Instruction* position =
        b.Binary(kSubtract, FlatPositions(shape, strides, b), number(dim.pad_low));
    if (dim.pad_low > 0) require(Comparison::kGe, position, 0);
    if (dim.pad_high > 0) {
      require(Comparison::kLt, position, DilatedSize(operand_sizes[i], dim.base_dilation));
    }
    if (dim.base_dilation > 1) {
      require(Comparison::kEq, b.Binary(kRemainder, position, number(dim.base_dilation)), 0);
    }
  }
  return taps;
}

// Picks one of two (value, tap) pairs, of which the first has the earlier tap.
Computation* Chooser(const Computation& select, ElementType type, Builder& outer) {
  Computation* chooser = outer.computation().parent().AddComputation("choose");
  Builder b(*chooser, outer.origin());
  Instruction* a = b.Parameter(Shape::Scalar(type), "a");
  Instruction* a_tap = b.Parameter(Shape::Scalar(ElementType::kS32), "a_tap");
  Instruction* c = b.Parameter(Shape::Scalar(type), "b");
  Instruction* c_tap = b.Parameter(Shape::Scalar(ElementType::kS32), "b_tap");
  Instruction* no_tap = b.Index(kNoTap);
  Instruction* is_tap = b.Compare(Comparison::kNe, a_tap, no_tap);
  Instruction* wins = b.Binary(kAnd, is_tap, InlineInto(*chooser, select, {a, c}));
  Instruction* keep = b.Binary(kOr, wins, b.Compare(Comparison::kEq, c_tap, no_tap));
  chooser->set_root(b.Tuple({b.Select(keep, a, c), b.Select(keep, a_tap, c_tap)}));
  return chooser;
}

// Windows over the source, one for each element of x, of the positions whose own windows cover
// that element. Their taps come in the opposite order.
Window Transposed(const Window& window, DimSpan operand_sizes, DimSpan source_sizes) {
  Window transposed;
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowDim& dim = window[i];
    const int64_t reach = (dim.size - 1) * dim.window_dilation;
    transposed.push_back({.size = dim.size,
                          .stride = dim.base_dilation,
                          .pad_low = reach - dim.pad_low,
                          .pad_high = DilatedSize(operand_sizes[i], dim.base_dilation) +
                                      dim.pad_low - DilatedSize(source_sizes[i], dim.stride),
                          .base_dilation = dim.stride,
                          .window_dilation = dim.window_dilation});
  }
  return transposed;
}

// Turns a select-and-scatter into two reductions over windows.
//
//   Before:  y = select-and-scatter(x, source, init)
//   After:   chosen = for each window of x, the number of the tap that `select` picks
//            y = for each element of x, `scatter` over the windows that cover it, taking
//                the window's source if it chose this element
//
// Each result element gathers its own terms, so it needs no atomics, and only halos when sharded.
Instruction* ExpandSelectAndScatter(const Instruction& op, Builder& b) {
  Instruction* x = op.operand(0);
  Instruction* source = op.operand(1);
  Instruction* init = op.operand(2);
  if (op.shape.element_count() == 0) return b.Broadcast(init, op.dims());
  const Window& window = op.as<WindowAttrs>().window;
  const Dims tap_dims = Sequence(window.size(), 2 * window.size());
  Instruction* no_tap = b.Index(kNoTap);

  Instruction* values = b.Add(kWindows, {x, init}, op.attrs);
  if (!b.status().ok()) return values;
  Instruction* taps = MaskTaps(TapNumbers(values->dims(), b), window, op.dims(), b);
  Instruction* best = b.Add(kReduce, {values, taps, init, no_tap}, DimensionsAttrs{tap_dims},
                            {Chooser(*op.called[0], op.type(), b)});

  const Attrs covering = WindowAttrs{Transposed(window, op.dims(), source->dims())};
  Instruction* neutral = NeutralValue(*op.called[1], init, b);
  Instruction* choices = b.Add(kWindows, {b.Element(best, 1), no_tap}, covering);
  Instruction* terms = b.Add(kWindows, {source, neutral}, covering);
  Instruction* last_tap = b.Index(Product(Pick(values->dims(), tap_dims)) - 1);
  Instruction* own_taps = b.Binary(kSubtract, last_tap, TapNumbers(terms->dims(), b));
  Instruction* chosen = b.Compare(Comparison::kEq, choices, own_taps);
  return b.Reduce(b.Select(chosen, terms, neutral), init, tap_dims, op.called[1]);
}

}  // namespace

OpInfo SelectAndScatterOp() {
  return Op(kSelectAndScatter, "select-and-scatter", 3, SelectAndScatterShape)
      .With<WindowAttrs>()
      .Calls("select", "scatter")
      .Decomposes({"expand-select-and-scatter", ExpandSelectAndScatter});
}

}  // namespace meshloom
