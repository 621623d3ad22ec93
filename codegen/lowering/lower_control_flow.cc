#include <algorithm>

#include "codegen/lowering/lower_ops.h"
#include "codegen/lowering/placement.h"
#include "codegen/lowering/views.h"
#include "ir/analysis/dataflow.h"
#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"

namespace meshloom {
namespace {

absl::Status LowerBlock(Frame& outer, const Computation& computation, absl::Span<const View> inputs,
                        std::vector<std::optional<View>> outputs, Block& block,
                        const HostExpr& induction = 0, absl::Span<const View> read_only = {}) {
  return outer.builder().Within(block, [&] {
    Frame frame(outer.lowering(), computation, std::move(outputs), induction);
    for (const View& view : read_only) frame.Protect(view);
    frame.DefineResults(*computation.parameters()[0], inputs);
    return LowerFrame(frame);
  });
}

// A result goes where it will be wanted, even over the inputs, or else stays in an input that a
// branch hands on. Each branch then checks its writes as the body of a loop does.
std::vector<View> PlaceBranchResults(Frame& frame, const Instruction& conditional,
                                     const View& selector) {
  const std::vector<const Instruction*> results = ResultValues(conditional);
  std::vector<View> busy = {selector};
  const auto is_clear = [&](const View& view) {
    return view.is_dense() && !MayOverlapAny(view, busy);
  };
  const auto place = [&](size_t i) {
    const std::optional<View> home = results[i] ? FindHome(frame, *results[i]) : std::nullopt;
    if (home && is_clear(*home)) return *home;
    for (const Instruction* input : HandedOn(conditional, i)) {
      const View held = frame.ViewOf(*input);
      if (is_clear(held) && frame.CanOverwrite(held)) return held;
    }
    return frame.builder().NewTemporary(conditional.shape.elements()[i],
                                        results[i] ? results[i]->name : "unused",
                                        frame.spaces().Of(conditional, i));
  };
  for (size_t i = 0; i < results.size(); ++i) busy.push_back(place(i));
  busy.erase(busy.begin());
  frame.DefineResults(conditional, busy);
  return busy;
}

// Those of a branch's inputs that may reach outside its outputs.
std::vector<View> ReadOnlyInputs(std::vector<View> inputs, absl::Span<const View> outputs,
                                 const HostProgram& program) {
  std::erase_if(inputs, [&](const View& input) {
    return std::ranges::any_of(outputs, [&](const View& output) {
      return input.buffer == output.buffer &&
             (IsWholeBuffer(output, program) || SameElements(input, output));
    });
  });
  return inputs;
}

}  // namespace

// The state stays in one place from trip to trip. What the body only reads is not even copied in.
absl::Status LowerWhile(Frame& frame, const Instruction& loop) {
  const Computation& body = *loop.called[1];
  const Instructions& initial = loop.operand(0)->operands();
  const std::vector<const Instruction*> results = ResultValues(loop);
  const std::optional<CountedLoop> counted = AsCountedLoop(loop);

  std::vector<View> state(initial.size());
  std::vector<View> busy;
  Dims changing;
  std::vector<const Instruction*> olds, news;
  for (size_t i = 0; i < initial.size(); ++i) {
    if (counted && counted->index == i && frame.host().Contains(*body.root()->operand(i))) continue;
    if (IsLoopInvariant(loop, i)) {
      busy.push_back(state[i] = frame.ViewOf(*initial[i]));
    } else {
      changing.push_back(i);
      olds.push_back(initial[i]);
      news.push_back(results[i]);
    }
  }
  const std::vector<View> taken = TakeOverAll(frame, olds, news, busy);
  std::vector<std::optional<View>> outputs(initial.size());
  for (size_t i = 0; i < taken.size(); ++i) outputs[changing[i]] = state[changing[i]] = taken[i];
  frame.DefineResults(loop, state);

  Loop step{.counter = frame.builder().program().counter_count++};
  HostExpr induction;
  if (counted) {
    step.trips = counted->trips;
    induction = HostExpr::Counter(step.counter) * counted->step + counted->start;
  } else {
    step.predicate = frame.builder().NewTemporary(Shape::Scalar(ElementType::kPred), "predicate");
    MESHLOOM_TRY(LowerBlock(frame, *loop.called[0], state, {step.predicate}, step.condition));
  }
  if (step.trips == 0) return absl::OkStatus();
  MESHLOOM_TRY(LowerBlock(frame, body, state, std::move(outputs), step.body, induction));
  frame.builder().Emit(std::move(step));
  return absl::OkStatus();
}

absl::Status LowerConditional(Frame& frame, const Instruction& conditional) {
  Branch step{.selector = frame.ViewOf(*conditional.operand(0))};
  std::vector<std::vector<View>> inputs(conditional.called.size());
  for (size_t branch = 0; branch < inputs.size(); ++branch) {
    for (const Instruction* input : conditional.operand(branch + 1)->operands()) {
      inputs[branch].push_back(frame.ViewOf(*input));
    }
  }
  const std::vector<View> outputs = PlaceBranchResults(frame, conditional, step.selector);
  for (size_t branch = 0; branch < inputs.size(); ++branch) {
    MESHLOOM_TRY(LowerBlock(frame, *conditional.called[branch], inputs[branch],
                            {outputs.begin(), outputs.end()}, step.branches.emplace_back(), 0,
                            ReadOnlyInputs(inputs[branch], outputs, frame.builder().program())));
  }
  frame.builder().Emit(std::move(step));
  return absl::OkStatus();
}

}  // namespace meshloom
