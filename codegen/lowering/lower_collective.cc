#include <algorithm>

#include "codegen/lowering/lower_ops.h"
#include "codegen/lowering/placement.h"
#include "codegen/lowering/views.h"
#include "ir/analysis/dataflow.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/strides.h"

namespace meshloom {
namespace {

// Up to this many contiguous runs of one array go in a grouped call.
constexpr int64_t kMaxRuns = 8;

// The first dimension from which the view is one run.
size_t DenseFrom(const View& view) {
  size_t d = 0;
  while (!IsDense(DimSpan(view.dims).subspan(d), DimSpan(view.strides).subspan(d))) ++d;
  return d;
}

View RunAt(const View& view, DimSpan index) {
  const int64_t elements = Product(DimSpan(view.dims).subspan(index.size()));
  int64_t start = 0;
  for (size_t d = 0; d < index.size(); ++d) start += index[d] * view.strides[d];
  return {view.buffer, view.type, view.offset + start * ByteWidth(view.type), {elements}, {1}};
}

Collective::Combiner CombinerOf(const Instruction& collective) {
  const std::optional<Opcode> opcode =
      collective.called.empty() ? std::nullopt : CombinerOpcode(*collective.called[0]);
  if (opcode == Opcode::kMultiply) return Collective::Combiner::kProduct;
  if (opcode == Opcode::kMinimum) return Collective::Combiner::kMinimum;
  return opcode == Opcode::kMaximum ? Collective::Combiner::kMaximum : Collective::Combiner::kSum;
}

}  // namespace

absl::Status LowerCollective(Frame& frame, const Instruction& collective) {
  Collective step{.kind = KindOf(collective), .combiner = CombinerOf(collective)};
  DevicePairs pairs;
  std::optional<size_t> exchanged_dim;
  if (step.kind == Collective::Kind::kPermute) {
    pairs = collective.as<PermuteAttrs>().pairs;
  } else {
    const CollectiveAttrs& attrs = collective.as<CollectiveAttrs>();
    step.groups = attrs.groups;
    if (step.kind != Collective::Kind::kAllReduce) exchanged_dim = attrs.dimensions[0];
  }
  const auto in_few_runs = [&](const View& view) {
    return exchanged_dim ? DenseFrom(view) <= *exchanged_dim
                         : Product(DimSpan(view.dims).first(DenseFrom(view))) <= kMaxRuns;
  };

  std::vector<View> sent;
  for (const Instruction* operand : collective.operands()) {
    const View view = frame.ViewOf(*operand);
    sent.push_back(in_few_runs(view) ? view : frame.builder().Dense(view));
  }
  const std::vector<const Instruction*> results = ResultValues(collective);
  const std::vector<Shape> shapes = collective.shape.Leaves();
  std::vector<View> busy = sent;
  std::vector<View> received;
  for (size_t i = 0; i < sent.size(); ++i) {
    bool at_home = false;
    View view = Place(frame, results[i], shapes[i], busy,
                      [&](const View& home) { return at_home = in_few_runs(home); });
    const bool in_place = !at_home && step.kind == Collective::Kind::kAllReduce &&
                          std::ranges::count(sent, sent[i].buffer, &View::buffer) == 1 &&
                          frame.IsSpare(sent[i]);
    received.push_back(in_place ? sent[i] : view);
    if (view.element_count() == 0) continue;

    const DimSpan outer = DimSpan(view.dims).first(
        exchanged_dim.value_or(std::max(DenseFrom(sent[i]), DenseFrom(received[i]))));
    Dims index(outer.size());
    do {
      step.transfers.push_back({RunAt(sent[i], index), RunAt(received[i], index), pairs});
    } while (NextIndex(index, outer));
  }
  frame.DefineResults(collective, received);
  frame.builder().Emit(std::move(step));
  return absl::OkStatus();
}

}  // namespace meshloom
