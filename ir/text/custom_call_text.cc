#include "ir/text/custom_call_text.h"

#include <algorithm>

#include "ir/ops/shape_rules/rules.h"

namespace meshloom::text {
namespace {

// The numbers of the arrays at the end of `path`, among all those of `shape`.
absl::StatusOr<Dims> ArraysAt(const Shape& shape, DimSpan path) {
  const Shape* part = &shape;
  int64_t first = 0;
  for (const int64_t index : path) {
    if (index < 0 || index >= part->elements().size()) {
      return BadInput("output_to_operand_aliasing names a part that ", shape.ToString(), " lacks");
    }
    for (const Shape& before : part->elements().first(index)) first += before.Arrays().size();
    part = &part->elements()[index];
  }
  return Sequence(first, first + part->Arrays().size());
}

std::vector<Dims> UnlessRowMajor(const std::vector<Dims>& layouts) {
  return std::ranges::all_of(layouts, &Dims::empty) ? std::vector<Dims>() : layouts;
}

}  // namespace

bool MemoryContract::Read(Reader& in, absl::string_view key) {
  if (key == "operand_layout_constraints") {
    std::vector<Dims>& layouts = operand_layouts.emplace();
    in.List("{}", [&] { std::ranges::move(ReadShape(in).layouts, std::back_inserter(layouts)); });
    return true;
  }
  if (key != "output_to_operand_aliasing") return false;
  in.List("{}", [&] {  // `{0}: (1, {})`
    Alias& alias = aliases.emplace_back(Alias{in.Integers("{}")});
    in.Expect(":");
    in.Expect("(");
    const int64_t operand = in.Integer();
    in.Expect(",");
    alias.operand = Concat({operand}, in.Integers("{}"));
    in.Expect(")");
  });
  return true;
}

absl::Status MemoryContract::Apply(InstructionSpan operands, const WrittenShape& result,
                                   CustomCallAttrs& attrs) const {
  // As in XLA, the result's layout binds only if the operands' are given.
  if (operand_layouts) {
    attrs.operand_layouts = UnlessRowMajor(*operand_layouts);
    attrs.result_layouts = UnlessRowMajor(result.layouts);
  }
  if (aliases.empty()) return absl::OkStatus();
  const Shape inputs = Shape::Tuple(shape_rules::ShapesOf(operands));
  attrs.aliased_operands.assign(result.layouts.size(), CustomCallAttrs::kNoAlias);
  for (const Alias& alias : aliases) {
    MESHLOOM_ASSIGN(const Dims outputs, ArraysAt(result.shape, alias.result));
    MESHLOOM_ASSIGN(const Dims overwritten, ArraysAt(inputs, alias.operand));
    if (outputs.size() != overwritten.size()) {
      return BadInput("output_to_operand_aliasing pairs values of different shapes");
    }
    for (size_t i = 0; i < outputs.size(); ++i) attrs.aliased_operands[outputs[i]] = overwritten[i];
  }
  return absl::OkStatus();
}

}  // namespace meshloom::text
