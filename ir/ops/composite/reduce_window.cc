#include <algorithm>
#include <optional>

#include "ir/analysis/queries.h"
#include "ir/ops/composite/composite_ops.h"
#include "ir/partial_reduce.h"
#include "ir/rewrite.h"
#include "ir/wide_sums.h"

namespace meshloom {
namespace {

using namespace shape_rules;

absl::StatusOr<Shape> ReduceWindowShape(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const InstructionSpan arrays, ReducedArrays(query));
  MESHLOOM_ASSIGN(const Dims counts, CountWindows(query));
  return OneOrTuple(arrays, counts);
}

// The `cumulative` that reduce-window over an array of `sizes` amounts to, if any. JAX writes
// cumsum and its kin as a window that is as long as the array and padded on one side.
std::optional<CumulativeAttrs> AsRunningReduction(const Window& window, DimSpan sizes) {
  std::optional<CumulativeAttrs> found;
  for (int64_t i = 0; i < window.size(); ++i) {
    const int64_t size = window[i].size;
    if (window[i] == WindowDim{}) continue;
    if (found || size < sizes[i]) return std::nullopt;
    const bool reverse = window[i] == WindowDim{.size = size, .pad_high = size - 1};
    if (!reverse && window[i] != WindowDim{.size = size, .pad_low = size - 1}) return std::nullopt;
    found = {.dimension = i, .reverse = reverse};
  }
  return found;
}

// (a, b) -> combiner(b, a)
Computation* Mirrored(Computation* combiner, const Builder& outer) {
  if (CombinerOpcode(*combiner)) return combiner;
  Builder b(*outer.computation().parent().AddComputation(combiner->name), outer.origin());
  Instructions arguments;
  for (const Instruction* each : combiner->parameters())
    arguments.push_back(b.Parameter(each->shape));
  std::ranges::rotate(arguments, arguments.begin() + arguments.size() / 2);
  b.computation().set_root(InlineInto(b.computation(), *combiner, arguments));
  return &b.computation();
}

bool ReadsPadding(const WindowDim& dim) {
  return dim.pad_low > 0 || dim.pad_high > 0 || dim.base_dilation > 1;
}

// Turns a reduce-window into a reduction over every window.
//
//   Before:  y = f32[4] reduce-window(f32[8] x, init), window={size=2 stride=2}
//   After:   w = f32[4,2] windows(x, identity), window={size=2 stride=2}
//            y = f32[4] reduce(w, init), dimensions={1}
//
// One that is a running reduction becomes `cumulative` instead, which takes linear time.
Instruction* ExpandReduceWindow(const Instruction& op, Builder& b) {
  if (Instruction* wide = WidenedSum(op, b)) return wide;
  const size_t count = op.operands().size() / 2;
  const InstructionSpan arrays = InstructionSpan(op.operands()).first(count);
  const InstructionSpan inits = InstructionSpan(op.operands()).last(count);
  const Window& window = op.as<WindowAttrs>().window;
  Computation* combiner = op.called[0];

  if (const auto running = AsRunningReduction(window, arrays[0]->dims())) {
    // A window's terms go from left to right, even if they accumulate from the right.
    Instruction* totals = b.Add(Opcode::kCumulative, arrays, *running,
                                {running->reverse ? Mirrored(combiner, b) : combiner});
    return AsResultOf(op, AfterStarts(b, *combiner, inits, ResultsOf(b, totals)), b);
  }

  const Dims taps = Sequence(window.size(), 2 * window.size());
  Instructions windows;
  for (size_t k = 0; k < count; ++k) {
    Instruction* fill = NeutralValue(*combiner, inits[k], b);
    windows.push_back(b.Add(Opcode::kWindows, {arrays[k], fill}, op.attrs));
  }
  if (IdentityOf(*combiner) || std::ranges::none_of(window, ReadsPadding)) {
    windows.insert(windows.end(), inits.begin(), inits.end());
    return b.Add(Opcode::kReduce, windows, DimensionsAttrs{taps}, op.called);
  }

  Instruction* inside = b.FillInteger(arrays[0]->shape.WithType(ElementType::kPred), 1);
  Instruction* outside = b.FillInteger(Shape::Scalar(ElementType::kPred), 0);
  const Instructions totals = ReducePresent(
      b, windows, b.Add(Opcode::kWindows, {inside, outside}, op.attrs), taps, *combiner);
  Instructions results = AfterStarts(b, *combiner, inits, InstructionSpan(totals).first(count));
  for (size_t k = 0; k < count; ++k) results[k] = b.Select(totals.back(), results[k], inits[k]);
  return AsResultOf(op, results, b);
}

}  // namespace

OpInfo ReduceWindowOp() {
  return Op(Opcode::kReduceWindow, "reduce-window", OpInfo::kVariadic, ReduceWindowShape)
      .With<WindowAttrs>()
      .Calls("to_apply")
      .Decomposes({"expand-reduce-window", ExpandReduceWindow});
}

}  // namespace meshloom
