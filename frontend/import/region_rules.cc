// Reductions and control flow.

#include <algorithm>
#include <utility>

#include "frontend/import/op_import.h"
#include "ir/ops/shape_rules/rules.h"
#include "ir/rewrite.h"

namespace meshloom::mlir {
namespace {

using enum Opcode;

// Of reduce and reduce_window: the arrays, and then their initial values.
Instruction* Reduction(OpImport& op, Opcode opcode, Attrs attrs) {
  Computation* combiner = op.RegionAsFunction(0);
  const size_t count = op.operands.size() / 2;
  for (const size_t first : {size_t{0}, count}) Promote(op, combiner, first, count);
  return op.Emit(opcode, std::move(attrs), {combiner});
}

WindowAttrs ReductionWindow(OpImport& op) {
  return {WindowOf(op, op.List("window_dimensions", op.operands[0]->shape.rank(), 1),
                   "base_dilations", "window_dilations")};
}

Instruction* Scatter(OpImport& op) {
  Computation* combiner = op.RegionAsFunction(0);
  const size_t count = op.operands.size() / 2;
  for (const size_t first : {size_t{0}, op.operands.size() - count})
    Promote(op, combiner, first, count);
  return op.Emit(
      kScatter,
      ScatterAttrs{op.List("update_window_dims"), op.List("inserted_window_dims"),
                   op.List("scatter_dims_to_operand_dims"), op.List("input_batching_dims"),
                   op.List("scatter_indices_batching_dims"), op.Integer("index_vector_dim", 0),
                   op.Flag("indices_are_sorted"), op.Flag("unique_indices")},
      {combiner});
}

Instruction* SelectAndScatter(OpImport& op) {
  return op.Emit(kSelectAndScatter, ReductionWindow(op),
                 {op.RegionAsFunction(0), op.RegionAsFunction(1)});
}

Instruction* Sort(OpImport& op) {
  const int64_t dim = op.Integer("dimension", -1);
  return op.Emit(
      kSort, SortAttrs{{dim < 0 ? dim + op.operands[0]->shape.rank() : dim}, op.Flag("is_stable")},
      {op.RegionAsFunction(0)});
}

Instruction* Scan(OpImport& op) {
  const Dims counts = op.List("operandSegmentSizes", 2, 0);
  op.Optional("resultSegmentSizes");
  op.Optional("scan_dim_size");
  return op.Emit(
      kScan,
      ScanAttrs{
          {op.Integer("dimension")}, counts[1], op.Flag("is_reverse"), op.Flag("is_associative")},
      {op.RegionAsFunction(0)});
}

// Makes `body` take one tuple of `state`, in which its parameters are at `positions`. Returns the
// tuple's elements.
Instructions TakeTuple(const Body& body, const Shape& state, DimSpan positions, Builder& inside) {
  const Instructions old = body.computation->parameters();
  Instructions elements = ResultsOf(inside, inside.Parameter(state, "state"));
  for (size_t i = old.size(); i-- > 0;) {
    Instruction* element = elements[positions[i]];
    element->name = old[i]->name;
    old[i]->ReplaceWith(element);
    body.computation->Remove(old[i]);
  }
  return elements;
}

Instruction* While(OpImport& op) {
  const Body bodies[] = {op.ImportRegion(0), op.ImportRegion(1)};
  if (!op.ok() || bodies[0].results.size() != 1) return nullptr;
  const int64_t count = op.operands.size();
  Instructions state = op.operands;
  absl::flat_hash_map<const Instruction*, int64_t> captures;
  Dims positions[2];
  for (const int i : {0, 1}) {
    const Instructions& parameters = bodies[i].computation->parameters();
    if (parameters.size() != count + bodies[i].captured.size() ||
        shape_rules::ShapesOf(InstructionSpan(parameters).first(count)) !=
            shape_rules::ShapesOf(op.operands)) {
      return nullptr;
    }
    positions[i] = Sequence(0, count);
    for (Instruction* value : bodies[i].captured) {
      const auto [at, is_new] = captures.try_emplace(value, state.size());
      if (is_new) state.push_back(value);
      positions[i].push_back(at->second);
    }
  }
  Instruction* start = op.b.Tuple(state);
  if (!op.b.status().ok() || bodies[1].results.size() != count) return nullptr;
  Builder test(*bodies[0].computation, op.b.origin()), trip(*bodies[1].computation, op.b.origin());
  test.computation().set_root(bodies[0].results[0]);
  TakeTuple(bodies[0], start->shape, positions[0], test);
  // A tuple holds the results, since some may be parameters that are about to be replaced.
  Instruction* own = trip.Tuple(bodies[1].results);
  trip.computation().set_root(own);
  Instructions next = TakeTuple(bodies[1], start->shape, positions[1], trip);
  std::ranges::copy(own->operands(), next.begin());
  trip.computation().set_root(trip.Tuple(next));
  trip.computation().Remove(own);

  Instruction* loop =
      op.Emit(kWhile, start->shape, {start}, {}, {&test.computation(), &trip.computation()});
  if (state.size() == count && count != 1) return loop;
  return OneOrTuple(op.b, InstructionSpan(ResultsOf(op.b, loop)).first(count));
}

// Of `case` and `if`.
Instruction* Branches(OpImport& op) {
  Instructions operands = {op.operands[0]};
  std::vector<Computation*> branches;
  for (size_t i = 0; i < op.source.regions.size(); ++i) {
    const Body body = op.ImportRegion(i);
    if (!op.ok() || body.computation->parameters().size() != body.captured.size()) return nullptr;
    Builder inside(*branches.emplace_back(body.computation), op.b.origin());
    body.computation->set_root(OneOrTuple(inside, body.results));
    const Shape& state = operands.emplace_back(op.b.Tuple(body.captured))->shape;
    if (!op.b.status().ok()) return nullptr;
    TakeTuple(body, state, Sequence(0, body.captured.size()), inside);
  }
  return op.Emit(kConditional, op.shape, operands, {}, std::move(branches));
}

constexpr OpRule kRegionRules[] = {
    {"chlo.scan", Scan},
    {"stablehlo.case", Branches},
    {"stablehlo.if", Branches},
    {"stablehlo.map",
     [](OpImport& op) {
       return op.Emit(kMap, DimensionsAttrs{op.List("dimensions")}, {op.RegionAsFunction(0)});
     }},
    {"stablehlo.reduce",
     [](OpImport& op) { return Reduction(op, kReduce, DimensionsAttrs{op.List("dimensions")}); }},
    {"stablehlo.reduce_window",
     [](OpImport& op) { return Reduction(op, kReduceWindow, ReductionWindow(op)); }},
    {"stablehlo.scatter", Scatter},
    {"stablehlo.select_and_scatter", SelectAndScatter},
    {"stablehlo.sort", Sort},
    {"stablehlo.while", While, 0},
};

}  // namespace

absl::Span<const OpRule> RegionRules() { return kRegionRules; }

void Promote(OpImport& op, const Computation* combiner, size_t first, size_t count) {
  if (combiner == nullptr || combiner->parameters().size() < count) return;
  for (size_t i = 0; i < count; ++i) {
    Instruction*& x = op.operands[first + i];
    const ElementType type = combiner->parameters()[i]->type();
    if (Info(type).kind == Info(x->type()).kind && BitWidth(type) > BitWidth(x->type()))
      x = op.b.Convert(x, type);
  }
}

}  // namespace meshloom::mlir
