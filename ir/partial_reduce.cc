#include "ir/partial_reduce.h"

#include "ir/analysis/queries.h"
#include "ir/rewrite.h"

namespace meshloom {
namespace {

// `combiner`, with a flag after each side's values. A side without it is the identity.
Computation* WithPresence(const Computation& combiner, const Builder& outer) {
  Builder b(*outer.computation().parent().AddComputation(combiner.name), outer.origin());
  const size_t count = combiner.parameters().size() / 2;
  Instructions values, flags;
  for (const Instruction* parameter : combiner.parameters()) {
    values.push_back(b.Parameter(parameter->shape, parameter->name));
    if (values.size() % count != 0) continue;
    flags.push_back(b.Parameter(Shape::Scalar(ElementType::kPred), "present"));
  }
  Instructions results = ResultsOf(b, InlineInto(b.computation(), combiner, values));
  for (size_t i = 0; i < count; ++i) {
    results[i] = b.Select(flags[0], b.Select(flags[1], results[i], values[i]), values[count + i]);
  }
  results.push_back(b.Binary(Opcode::kOr, flags[0], flags[1]));
  b.computation().set_root(b.Tuple(results));
  return &b.computation();
}

}  // namespace

Instructions ReducePresent(Builder& b, InstructionSpan arrays, Instruction* present,
                           Dims dimensions, const Computation& combiner) {
  Instructions operands(arrays.begin(), arrays.end());
  operands.push_back(present);
  for (size_t i = 0; i <= arrays.size(); ++i) {
    operands.push_back(b.FillInteger(Shape::Scalar(operands[i]->type()), 0));
  }
  return ResultsOf(b, b.Add(Opcode::kReduce, operands, DimensionsAttrs{std::move(dimensions)},
                            {WithPresence(combiner, b)}));
}

Instruction* NeutralValue(const Computation& combiner, Instruction* init, Builder& b) {
  const std::optional<Literal> identity = IdentityOf(combiner);
  return !identity || identity == SplatValue(*init) ? init : b.Constant(*identity);
}

Instructions AfterStarts(Builder& b, const Computation& combiner, InstructionSpan starts,
                         InstructionSpan totals) {
  if (IsIdentityFor(combiner, *starts[0])) return {totals[0]};
  Instructions arguments;
  for (Instruction* start : starts) {
    arguments.push_back(start->dims().empty() ? b.Broadcast(start, totals[0]->dims()) : start);
  }
  arguments.insert(arguments.end(), totals.begin(), totals.end());
  return ApplyElementwise(b, combiner, arguments);
}

}  // namespace meshloom
