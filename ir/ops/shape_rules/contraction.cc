// Shape rules of dots.

#include "ir/limits.h"
#include "ir/ops/shape_rules/rules.h"

namespace meshloom::shape_rules {

ElementType ContractionType(const ShapeQuery& query) {
  const bool declared = query.declared != nullptr && query.declared->is_array();
  return declared ? query.declared->type() : query.operands[0]->type();
}

absl::StatusOr<Dims> DotDims(const Shape& lhs, const Shape& rhs, const DotAttrs& dot,
                             DimSpan rhs_group) {
  const Dims lhs_bound = Concat(dot.lhs_batch, dot.lhs_contracting);
  const Dims rhs_bound = Concat(dot.rhs_batch, dot.rhs_contracting, rhs_group);
  MESHLOOM_TRY(CheckDims("left batch and contracting dimensions", lhs_bound, lhs.rank()));
  MESHLOOM_TRY(CheckDims("right batch and contracting dimensions", rhs_bound, rhs.rank()));
  const Dims batch = Pick(lhs.dims(), dot.lhs_batch);
  const bool same_batch = batch == Pick(rhs.dims(), dot.rhs_batch);
  if (!same_batch ||
      Pick(lhs.dims(), dot.lhs_contracting) != Pick(rhs.dims(), dot.rhs_contracting)) {
    return BadInput("the ", same_batch ? "contracting" : "batch", " dimensions of ", lhs.ToString(),
                    " and ", rhs.ToString(), " differ in size");
  }
  return Concat(batch, Pick(lhs.dims(), Complement(lhs.rank(), lhs_bound)),
                Pick(rhs.dims(), Complement(rhs.rank(), rhs_bound)));
}

absl::StatusOr<Shape> Dot(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(Dims dims, DotDims(query.operands[0]->shape, query.operands[1]->shape,
                                     query.attrs.as<DotAttrs>()));
  return Shape(ContractionType(query), std::move(dims));
}

}  // namespace meshloom::shape_rules
