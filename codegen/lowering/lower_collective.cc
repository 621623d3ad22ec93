#include <algorithm>

#include "codegen/lowering/lower_ops.h"
#include "codegen/lowering/placement.h"
#include "codegen/lowering/views.h"
#include "ir/analysis/dataflow.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/strides.h"
#include "ir/mesh/ragged_exchange.h"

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

// Gives each device the offsets and sizes of its whole group.
View GatherLists(Frame& frame, const Instruction& exchange, const DeviceGroups& groups) {
  ProgramBuilder& builder = frame.builder();
  const int64_t slices = exchange.operand(2)->shape.dim(0);
  const Shape lists(ElementType::kS64, {RaggedExchange::kListCount * slices});
  const View own = builder.NewTemporary(lists, "lists");
  for (int64_t list = 0; list < RaggedExchange::kListCount; ++list) {
    builder.Copy(frame.ViewOf(*exchange.operand(2 + list)),
                 Windowed(own, {HostExpr(list * slices)}, {slices}));
  }
  View all = builder.NewTemporary(lists.WithDim(0, lists.dim(0) * groups.group_size()), "lists");
  builder.Emit(Collective{
      .kind = Collective::Kind::kAllGather, .groups = groups, .transfers = {{own, all}}});
  return all;
}

View AsRows(const View& dense) {
  return *Reshaped(dense, {dense.dims[0], Product(DimSpan(dense.dims).subspan(1))});
}

void LowerRaggedExchange(Frame& frame, const Instruction& exchange) {
  const bool moves_nothing = std::ranges::any_of(
      exchange.operands(), [](const Instruction* x) { return x->shape.element_count() == 0; });
  if (moves_nothing) return frame.Define(exchange, frame.ViewOf(*exchange.operand(1)));
  Collective step{.kind = KindOf(exchange), .groups = exchange.as<CollectiveAttrs>().groups};
  step.ragged_lists = GatherLists(frame, exchange, step.groups);
  std::vector<View> busy = {frame.builder().Dense(frame.ViewOf(*exchange.operand(0)))};
  const View output = TakeOver(frame, *exchange.operand(1), &exchange, busy);
  frame.Define(exchange, output);
  step.transfers = {{AsRows(busy[0]), AsRows(output)}};
  frame.builder().Emit(std::move(step));
}

}  // namespace

absl::Status LowerCollective(Frame& frame, const Instruction& collective) {
  if (collective.is(Opcode::kRaggedAllToAll)) {
    LowerRaggedExchange(frame, collective);
    return absl::OkStatus();
  }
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
