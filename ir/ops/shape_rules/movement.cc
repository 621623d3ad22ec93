// Shape rules of the ops that move data.

#include <algorithm>

#include "ir/limits.h"
#include "ir/ops/shape_rules/rules.h"

namespace meshloom::shape_rules {
namespace {

const Dims& Dimensions(const ShapeQuery& query) {
  return query.attrs.as<DimensionsAttrs>().dimensions;
}

// Checks the start indices of a dynamic slice or update, and that its `sizes` fit in `shape`.
absl::Status CheckDynamicWindow(const Shape& shape, InstructionSpan starts, const Dims& sizes) {
  MESHLOOM_TRY(ExpectCount("start indices", starts.size(), shape.rank()));
  MESHLOOM_TRY(ExpectCount("slice dimensions", sizes.size(), shape.rank()));
  for (int64_t i = 0; i < shape.rank(); ++i) {
    if (starts[i]->shape.rank() != 0 || !IsInteger(starts[i]->type())) {
      return BadInput("start index ", i, " is ", starts[i]->shape.ToString(),
                      ", but must be an integer scalar");
    }
    if (sizes[i] < 0 || sizes[i] > shape.dim(i)) {
      return BadInput("size ", sizes[i], " does not fit in dimension ", i, " of ",
                      shape.ToString());
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Shape> BitcastConvert(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const Shape declared, DeclaredArray(query));
  const Shape& operand = query.operands[0]->shape;
  if (IsComplex(declared.type())) return BadInput("the result cannot be complex");
  const int from = BitWidth(operand.type());
  const int to = BitWidth(declared.type());
  Dims dims = operand.dims();
  if (from > to) dims.push_back(from / to);
  if (from < to) {
    if (dims.empty() || dims.back() != to / from) {
      return BadInput("to make ", Name(declared.type()), ", the last dimension of ",
                      operand.ToString(), " must be ", to / from);
    }
    dims.pop_back();
  }
  return Shape(declared.type(), std::move(dims));
}

absl::StatusOr<Shape> Broadcast(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const Shape declared, DeclaredArray(query));
  const Shape& operand = query.operands[0]->shape;
  const Dims& dimensions = Dimensions(query);
  MESHLOOM_TRY(ExpectCount("dimensions", dimensions.size(), operand.rank()));
  MESHLOOM_TRY(CheckDims("dimensions", dimensions, declared.rank()));
  for (int64_t i = 0; i < operand.rank(); ++i) {
    if (operand.dim(i) == declared.dim(dimensions[i])) continue;
    return BadInput("dimension ", i, " of ", operand.ToString(), " does not match dimension ",
                    dimensions[i], " of ", declared.ToString());
  }
  return declared.WithType(operand.type());
}

absl::StatusOr<Shape> Concatenate(const ShapeQuery& query) {
  if (query.operands.empty()) return BadInput("there must be an operand");
  const Shape& first = query.operands[0]->shape;
  MESHLOOM_TRY(CheckOneDim(Dimensions(query), first.rank()));
  const int64_t dim = Dimensions(query)[0];
  int64_t size = 0;
  for (const Instruction* part : query.operands) {
    if (part->shape.rank() != first.rank() || part->shape.WithDim(dim, first.dim(dim)) != first) {
      return BadInput("operands ", first.ToString(), " and ", part->shape.ToString(),
                      " may differ only in dimension ", dim);
    }
    size = CappedSum(size, part->shape.dim(dim));
  }
  return first.WithDim(dim, size);
}

absl::StatusOr<Shape> DynamicSlice(const ShapeQuery& query) {
  if (query.operands.empty()) return BadInput("there must be an operand");
  const Shape& operand = query.operands[0]->shape;
  const Dims& sizes = query.attrs.as<DynamicSliceAttrs>().sizes;
  MESHLOOM_TRY(CheckDynamicWindow(operand, query.operands.subspan(1), sizes));
  return operand.WithDims(sizes);
}

absl::StatusOr<Shape> DynamicUpdateSlice(const ShapeQuery& query) {
  if (query.operands.size() < 2) return BadInput("there must be an operand and an update");
  const Shape& operand = query.operands[0]->shape;
  const Shape& update = query.operands[1]->shape;
  MESHLOOM_TRY(ExpectShape("the update", update, update.WithType(operand.type())));
  MESHLOOM_TRY(CheckDynamicWindow(operand, query.operands.subspan(2), update.dims()));
  return operand;
}

absl::StatusOr<Shape> Pad(const ShapeQuery& query) {
  const Shape& operand = query.operands[0]->shape;
  const std::vector<Padding>& padding = query.attrs.as<PadAttrs>().padding;
  MESHLOOM_TRY(ExpectShape("the fill", query.operands[1]->shape, Shape::Scalar(operand.type())));
  MESHLOOM_TRY(ExpectCount("padding entries", padding.size(), operand.rank()));
  Dims dims = operand.dims();
  for (size_t i = 0; i < dims.size(); ++i) {
    if (padding[i].interior < 0) return BadInput("interior padding must not be negative");
    dims[i] += CappedProduct(std::max<int64_t>(dims[i] - 1, 0), padding[i].interior);
    if (dims[i] <= kMaxElements) dims[i] += padding[i].low + padding[i].high;
  }
  return operand.WithDims(std::move(dims));
}

absl::StatusOr<Shape> Reshape(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const Shape declared, DeclaredArray(query));
  const Shape& operand = query.operands[0]->shape;
  if (CappedProduct(declared.dims()) != operand.element_count()) {
    return BadInput(operand.ToString(), " and ", declared.ToString(),
                    " have different numbers of elements");
  }
  return declared.WithType(operand.type());
}

absl::StatusOr<Shape> Reverse(const ShapeQuery& query) {
  MESHLOOM_TRY(CheckDims("dimensions", Dimensions(query), query.operands[0]->shape.rank()));
  return query.operands[0]->shape;
}

absl::StatusOr<Shape> Slice(const ShapeQuery& query) {
  const Shape& operand = query.operands[0]->shape;
  const std::vector<SliceRange>& ranges = query.attrs.as<SliceAttrs>().ranges;
  MESHLOOM_TRY(ExpectCount("ranges", ranges.size(), operand.rank()));
  Dims dims;
  for (int64_t i = 0; i < operand.rank(); ++i) {
    const auto [start, limit, stride] = ranges[i];
    if (start < 0 || start > limit || limit > operand.dim(i) || stride < 1) {
      return BadInput("[", start, ":", limit, ":", stride, "] is not a range in dimension ", i,
                      " of ", operand.ToString());
    }
    dims.push_back(CeilDiv(limit - start, stride));
  }
  return operand.WithDims(std::move(dims));
}

absl::StatusOr<Shape> Transpose(const ShapeQuery& query) {
  const Shape& operand = query.operands[0]->shape;
  MESHLOOM_TRY(ExpectCount("dimensions", Dimensions(query).size(), operand.rank()));
  MESHLOOM_TRY(CheckDims("dimensions", Dimensions(query), operand.rank()));
  return operand.WithDims(Pick(operand.dims(), Dimensions(query)));
}

}  // namespace meshloom::shape_rules
