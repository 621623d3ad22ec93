#include "passes/import/expand_scans.h"

#include <algorithm>
#include <optional>

#include "ir/partial_reduce.h"
#include "ir/rewrite.h"
#include "passes/dce.h"

namespace meshloom {
namespace {

// A scan, or a map as a scan over its elements.
struct ScanParts {
  const Computation& function;
  ScanAttrs attrs;
  Instructions inputs;
  Instructions starts;
  std::vector<Shape> outputs;

  int64_t dim() const { return attrs.dimensions[0]; }
  int64_t length() const { return inputs[0]->shape.dim(dim()); }
};

Instruction* WithoutDim(Builder& b, Instruction* x, int64_t dim) {
  return b.Reshape(x, Pick(x->dims(), Complement(x->shape.rank(), {dim})));
}

Instructions Joined(std::initializer_list<InstructionSpan> parts) {
  Instructions all;
  for (const InstructionSpan part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

// The loop's state is its counter, the inputs, the outputs and the carries.
Computation* StepOfLoop(const ScanParts& scan, const Shape& shape, const Builder& outer) {
  Builder b(*outer.computation().parent().AddComputation("scan_step"), outer.origin());
  Instructions state = ResultsOf(b, b.Parameter(shape, "state"));
  const absl::Span<Instruction*> results = absl::MakeSpan(state).subspan(1 + scan.inputs.size());
  Instruction* position = state[0];
  if (scan.attrs.reverse) {
    position =
        b.Binary(Opcode::kSubtract, b.FillInteger(position->shape, scan.length() - 1), position);
  }
  Instructions slices;
  for (Instruction* input : InstructionSpan(state).subspan(1, scan.inputs.size())) {
    slices.push_back(
        WithoutDim(b, b.DynamicSliceInDim(input, scan.dim(), position, 1), scan.dim()));
  }
  const Instructions returned =
      ResultsOf(b, InlineInto(b.computation(), scan.function,
                              Joined({slices, results.last(scan.starts.size())})));
  for (size_t i = 0; i < results.size(); ++i) {
    Instruction* value = returned[i];
    if (i < scan.outputs.size()) {
      value = b.Reshape(value, scan.outputs[i].WithDim(scan.dim(), 1).dims());
      value = b.DynamicUpdateInDim(results[i], value, scan.dim(), position);
    }
    results[i] = value;
  }
  state[0] = b.Binary(Opcode::kAdd, state[0], b.FillInteger(state[0]->shape, 1));
  b.computation().set_root(b.Tuple(state));
  return &b.computation();
}

Instructions AsLoop(const ScanParts& scan, Builder& b) {
  Instructions outputs;
  for (const Shape& shape : scan.outputs) outputs.push_back(b.FillInteger(shape, 0));
  if (scan.length() == 0) return Joined({outputs, scan.starts});

  const Shape counter =
      Shape::Scalar(scan.length() > INT32_MAX ? ElementType::kS64 : ElementType::kS32);
  Instruction* state =
      b.Tuple(Joined({{b.FillInteger(counter, 0)}, scan.inputs, outputs, scan.starts}));
  Builder test(*b.computation().parent().AddComputation("scan_test"), b.origin());
  Instruction* count = test.Element(test.Parameter(state->shape, "state"), 0);
  test.computation().set_root(
      test.Compare(Comparison::kLt, count, test.FillInteger(counter, scan.length())));
  const Instructions after =
      ResultsOf(b, b.Add(Opcode::kWhile, {state}, WhileAttrs{},
                         {&test.computation(), StepOfLoop(scan, state->shape, b)}));
  return {after.begin() + 1 + scan.inputs.size(), after.end()};
}

// For each output, the carry that it is a copy of, if the scan is a running reduction.
std::optional<Dims> CarriesOutput(const ScanParts& scan) {
  const Instructions& parameters = scan.function.parameters();
  const Instruction& root = *scan.function.root();
  const size_t count = scan.starts.size();
  if (!scan.attrs.associative || scan.length() == 0 || scan.inputs.size() != count ||
      !root.is(Opcode::kTuple) || !IsElementwiseFunction(scan.function, parameters[0]->dims())) {
    return std::nullopt;
  }
  for (size_t i = 0; i < count; ++i) {
    if (parameters[i]->shape != parameters[count + i]->shape) return std::nullopt;
  }
  const InstructionSpan carries = InstructionSpan(root.operands()).last(count);
  Dims copied;
  for (const Instruction* output : InstructionSpan(root.operands()).first(scan.outputs.size())) {
    copied.push_back(std::ranges::find(carries, output) - carries.begin());
  }
  return Contains(copied, count) ? std::nullopt : std::optional(copied);
}

// A combiner takes scalars, and what has accumulated first.
Computation* CombinerOf(const ScanParts& scan, const Builder& outer) {
  Builder b(*outer.computation().parent().AddComputation(scan.function.name), outer.origin());
  Instructions earlier, later;
  for (Instructions* side : {&earlier, &later}) {
    for (const Instruction* start : scan.starts) {
      side->push_back(b.Parameter(Shape::Scalar(start->type())));
    }
  }
  const Instructions results = ApplyElementwise(b, scan.function, Joined({later, earlier}));
  const InstructionSpan carries = InstructionSpan(results).last(earlier.size());
  b.computation().set_root(carries.size() == 1 ? carries[0] : b.Tuple(carries));
  RemoveDeadInstructions(b.computation());
  return &b.computation();
}

Instructions AsCumulative(const ScanParts& scan, DimSpan copied, Builder& b) {
  const Dims& dims = scan.inputs[0]->dims();
  Instructions starts;
  for (Instruction* start : scan.starts) {
    starts.push_back(b.Broadcast(start, dims, Complement(dims.size(), {scan.dim()})));
  }
  Computation* combiner = CombinerOf(scan, b);
  const CumulativeAttrs attrs = {scan.dim(), scan.attrs.reverse};
  const Instructions running =
      AfterStarts(b, *combiner, starts,
                  ResultsOf(b, b.Add(Opcode::kCumulative, scan.inputs, attrs, {combiner})));
  Instructions results;
  for (const int64_t carry : copied) results.push_back(running[carry]);
  const int64_t last = attrs.reverse ? 0 : scan.length() - 1;
  for (Instruction* x : running) {
    results.push_back(WithoutDim(b, b.SliceInDim(x, scan.dim(), last, last + 1), scan.dim()));
  }
  return results;
}

Instruction* ExpandScan(const Instruction& op, Builder& b) {
  const auto& attrs = op.as<ScanAttrs>();
  const Instructions& operands = op.operands();
  ScanParts scan = {*op.called[0],
                    attrs,
                    {operands.begin(), operands.end() - attrs.carries},
                    {operands.end() - attrs.carries, operands.end()},
                    op.shape.Leaves()};
  scan.outputs.resize(scan.outputs.size() - attrs.carries);
  const std::optional<Dims> copied = CarriesOutput(scan);
  return AsResultOf(op, copied ? AsCumulative(scan, *copied, b) : AsLoop(scan, b), b);
}

Instruction* ExpandMap(const Instruction& op, Builder& b) {
  const Computation& function = *op.called[0];
  if (IsElementwiseFunction(function)) return ApplyElementwise(b, function, op.operands())[0];
  const Dims flat = {op.shape.element_count()};
  ScanParts scan = {.function = function, .attrs = {{0}}, .outputs = {op.shape.WithDims(flat)}};
  for (Instruction* operand : op.operands()) scan.inputs.push_back(b.Reshape(operand, flat));
  return b.Reshape(AsLoop(scan, b)[0], op.dims());
}

}  // namespace

absl::StatusOr<bool> ExpandScans(Module& module, PassContext& /*context*/) {
  MESHLOOM_ASSIGN(const bool scans, ExpandEach(module, Opcode::kScan, ExpandScan));
  MESHLOOM_ASSIGN(const bool maps, ExpandEach(module, Opcode::kMap, ExpandMap));
  return scans || maps;
}

}  // namespace meshloom
