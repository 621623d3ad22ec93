// Shape rules of collectives.

#include <algorithm>

#include "ir/limits.h"
#include "ir/mesh/ragged_exchange.h"
#include "ir/ops/shape_rules/rules.h"

namespace meshloom::shape_rules {
namespace {

// The operands of a variadic reduction share one scalar combiner.
absl::Status CheckReduction(const ShapeQuery& query) {
  for (Instruction* operand : query.operands) {
    MESHLOOM_TRY(CheckCombiner(*query.called[0], {operand}));
  }
  return absl::OkStatus();
}

absl::Status CheckEqualGroups(const DeviceGroups& groups) {
  for (const Dims& group : groups.groups()) {
    if (group.size() != groups.group_size()) return BadInput("the groups differ in size");
  }
  return absl::OkStatus();
}

// The dimension that a collective gathers, scatters or exchanges.
absl::StatusOr<int64_t> CheckedDimension(const ShapeQuery& query) {
  const auto& attrs = query.attrs.as<CollectiveAttrs>();
  if (query.operands.empty()) return BadInput("there must be an operand");
  for (const Instruction* operand : query.operands) {
    MESHLOOM_TRY(CheckOneDim(attrs.dimensions, operand->shape.rank()));
  }
  MESHLOOM_TRY(CheckEqualGroups(attrs.groups));
  return attrs.dimensions[0];
}

// How many devices take part together. Where the text leaves that to the size of the mesh, which
// is not known until import, the declared shape tells.
int64_t GroupSize(const ShapeQuery& query, int64_t dim) {
  const auto& attrs = query.attrs.as<CollectiveAttrs>();
  const int64_t listed = std::max<int64_t>(attrs.groups.group_size(), 1);
  const bool spans_partitions = attrs.channel_id && !attrs.use_global_device_ids;
  if ((!attrs.groups.empty() && !spans_partitions) || query.declared == nullptr) return listed;
  const Shape& declared = *query.declared;
  const Shape& result = declared.elements().empty() ? declared : declared.elements()[0];
  if (dim >= result.rank()) return listed;
  const int64_t before = query.operands[0]->shape.dim(dim);
  const int64_t after = result.dim(dim);
  if (before == 0 || after == 0) return listed;
  return std::max(before / after, after / before);
}

absl::Status CheckDivides(const Shape& shape, int64_t dim, int64_t parts) {
  if (shape.dim(dim) % parts == 0) return absl::OkStatus();
  return BadInput("dimension ", dim, " of ", shape.ToString(), " does not divide among ", parts,
                  " devices");
}

}  // namespace

absl::StatusOr<Shape> OperandShapes(const ShapeQuery& query) {
  if (query.operands.empty()) return BadInput("there must be an operand");
  return OneOrTuple(ShapesOf(query.operands));
}

absl::StatusOr<Shape> AllGather(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const int64_t dim, CheckedDimension(query));
  const int64_t parts = GroupSize(query, dim);
  std::vector<Shape> shapes = ShapesOf(query.operands);
  for (Shape& shape : shapes) shape = shape.WithDim(dim, CappedProduct(shape.dim(dim), parts));
  return OneOrTuple(std::move(shapes));
}

absl::StatusOr<Shape> AllReduce(const ShapeQuery& query) {
  MESHLOOM_TRY(CheckReduction(query));
  return OperandShapes(query);
}

absl::StatusOr<Shape> ReduceScatter(const ShapeQuery& query) {
  MESHLOOM_TRY(CheckReduction(query));
  MESHLOOM_ASSIGN(const int64_t dim, CheckedDimension(query));
  const int64_t parts = GroupSize(query, dim);
  std::vector<Shape> shapes = ShapesOf(query.operands);
  for (Shape& shape : shapes) {
    MESHLOOM_TRY(CheckDivides(shape, dim, parts));
    shape = shape.WithDim(dim, shape.dim(dim) / parts);
  }
  return OneOrTuple(std::move(shapes));
}

absl::StatusOr<Shape> AllToAll(const ShapeQuery& query) {
  const auto& attrs = query.attrs.as<CollectiveAttrs>();
  if (attrs.dimensions.empty()) {  // The tuple form: an operand for each peer.
    MESHLOOM_TRY(CheckSameDims(query.operands));
    MESHLOOM_TRY(Elementwise(query).status());
    for (const Dims& group : attrs.groups.groups()) {
      MESHLOOM_TRY(ExpectCount("operands", query.operands.size(), group.size()));
    }
    return Tuple(query);
  }
  MESHLOOM_ASSIGN(const int64_t dim, CheckedDimension(query));
  const int64_t parts = std::max<int64_t>(attrs.groups.group_size(), 1);
  for (const Instruction* operand : query.operands) {
    MESHLOOM_TRY(CheckDivides(operand->shape, dim, parts));
  }
  return OperandShapes(query);
}

absl::StatusOr<Shape> RaggedAllToAll(const ShapeQuery& query) {
  MESHLOOM_TRY(ExpectCount("operands", query.operands.size(), 2 + RaggedExchange::kListCount));
  const Shape& operand = query.operands[0]->shape;
  const Shape& output = query.operands[1]->shape;
  if (operand.rank() == 0 || output.rank() == 0 || operand.WithDim(0, output.dim(0)) != output) {
    return BadInput("the rows of ", operand.ToString(), " are not rows of ", output.ToString());
  }
  const InstructionSpan lists = query.operands.subspan(2);
  for (const Instruction* list : lists) {
    if (list->shape.rank() == 1 && IsInteger(list->type())) continue;
    return BadInput("offsets and sizes must be lists of integers, not ", list->shape.ToString());
  }
  MESHLOOM_TRY(CheckSameDims(lists));
  const auto& attrs = query.attrs.as<CollectiveAttrs>();
  if (Dims{0} != attrs.dimensions && !attrs.dimensions.empty()) {
    return BadInput("only dimension 0 can be ragged");
  }
  MESHLOOM_TRY(CheckEqualGroups(attrs.groups));
  MESHLOOM_TRY(CheckDivides(lists[0]->shape, 0, std::max<int64_t>(attrs.groups.group_size(), 1)));
  return output;
}

}  // namespace meshloom::shape_rules
