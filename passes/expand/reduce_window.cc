#include "passes/expand/reduce_window.h"

#include <algorithm>
#include <optional>

#include "ir/analysis/queries.h"
#include "ir/partial_reduce.h"
#include "ir/rewrite.h"
#include "ir/running_reduction.h"
#include "passes/expand/cumulative.h"
#include "passes/expand/expand_each.h"

namespace meshloom {
namespace {

// (a, b) -> combiner(b, a)
Computation* Mirrored(Computation* combiner, const Builder& outer) {
  if (CombinerOpcode(*combiner)) return combiner;
  Builder b(*combiner->parent().AddComputation(combiner->name), outer.origin());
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

Instruction* ExpandReduceWindow(const Instruction& op, Builder& b) {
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

absl::StatusOr<bool> ExpandReduceWindows(Module& module, PassContext& /*context*/) {
  return ExpandEach(module, Opcode::kReduceWindow, ExpandReduceWindow);
}

}  // namespace meshloom
