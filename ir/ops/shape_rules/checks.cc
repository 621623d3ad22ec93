#include <algorithm>

#include <absl/strings/str_join.h>

#include "ir/limits.h"
#include "ir/ops/shape_rules/rules.h"

namespace meshloom::shape_rules {
namespace {

int64_t Dilated(int64_t size, int64_t dilation) {
  return size == 0 ? 0 : CappedProduct(size - 1, dilation) + 1;
}

}  // namespace

absl::StatusOr<Shape> DeclaredArray(const ShapeQuery& query) {
  if (query.declared == nullptr) return BadInput("the result shape must be given");
  if (!query.declared->is_array()) {
    return BadInput("the result must be an array, not ", query.declared->ToString());
  }
  return *query.declared;
}

std::vector<Shape> ShapesOf(InstructionSpan values) {
  std::vector<Shape> shapes;
  shapes.reserve(values.size());
  for (const Instruction* value : values) shapes.push_back(value->shape);
  return shapes;
}

Shape OneOrTuple(std::vector<Shape> shapes) {
  return shapes.size() == 1 ? std::move(shapes[0]) : Shape::Tuple(std::move(shapes));
}

Shape OneOrTuple(InstructionSpan arrays, const Dims& dims) {
  std::vector<Shape> shapes;
  for (const Instruction* array : arrays) shapes.emplace_back(array->type(), dims);
  return OneOrTuple(std::move(shapes));
}

absl::Status ExpectShape(absl::string_view what, const Shape& actual, const Shape& expected) {
  if (actual == expected) return absl::OkStatus();
  return BadInput(what, " is ", actual.ToString(), ", but must be ", expected.ToString());
}

absl::Status ExpectCount(absl::string_view what, int64_t actual, int64_t expected) {
  if (actual == expected) return absl::OkStatus();
  return BadInput("the number of ", what, " is ", actual, ", but must be ", expected);
}

absl::Status CheckDims(absl::string_view what, DimSpan dims, int64_t rank) {
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] < 0 || dims[i] >= rank) {
      return BadInput(what, " {", absl::StrJoin(dims, ","), "}: ", dims[i],
                      " is out of range for rank ", rank);
    }
    if (Contains(dims.first(i), dims[i])) {
      return BadInput(what, " {", absl::StrJoin(dims, ","), "}: ", dims[i], " appears twice");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckOneDim(DimSpan dims, int64_t rank) {
  MESHLOOM_TRY(ExpectCount("dimensions", dims.size(), 1));
  return CheckDims("dimensions", dims, rank);
}

absl::Status CheckSameDims(InstructionSpan arrays) {
  if (arrays.empty()) return BadInput("there are too few operands");
  for (const Instruction* array : arrays) {
    if (array->dims() != arrays[0]->dims()) {
      return BadInput("operands ", arrays[0]->shape.ToString(), " and ", array->shape.ToString(),
                      " differ in size");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSignature(const Computation& callee, absl::Span<const Shape> parameters,
                            const Shape& result) {
  const Instructions& actual = callee.parameters();
  if (actual.size() != parameters.size()) {
    return ExpectCount(absl::StrCat("parameters of ", callee.name), actual.size(),
                       parameters.size());
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (actual[i]->shape == parameters[i]) continue;
    return ExpectShape(absl::StrCat("parameter ", i, " of ", callee.name), actual[i]->shape,
                       parameters[i]);
  }
  if (callee.root()->shape == result) return absl::OkStatus();
  return ExpectShape(absl::StrCat("the result of ", callee.name), callee.root()->shape, result);
}

absl::Status CheckCombiner(const Computation& combiner, InstructionSpan arrays) {
  std::vector<Shape> parameters;
  for (size_t i = 0; i < 2 * arrays.size(); ++i) {
    parameters.push_back(Shape::Scalar(arrays[i % arrays.size()]->type()));
  }
  return CheckSignature(combiner, parameters, OneOrTuple(arrays, {}));
}

absl::StatusOr<Dims> WindowCounts(DimSpan sizes, const Window& window) {
  MESHLOOM_TRY(ExpectCount("window dimensions", window.size(), sizes.size()));
  Dims counts;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const WindowDim& dim = window[i];
    if (dim.size < 0 || std::min({dim.stride, dim.base_dilation, dim.window_dilation}) < 1) {
      return BadInput("window dimension ", i, " needs a positive size, stride and dilation");
    }
    const int64_t dilated = Dilated(sizes[i], dim.base_dilation);
    const int64_t span = Dilated(dim.size, dim.window_dilation);
    if (std::max(dilated, span) > kMaxElements) {
      return BadInput("window dimension ", i, " is dilated past the limit of ", kMaxElements);
    }
    const int64_t padded = dilated + dim.pad_low + dim.pad_high;
    counts.push_back(padded <= 0 || padded < span ? 0 : (padded - span) / dim.stride + 1);
  }
  return counts;
}

}  // namespace meshloom::shape_rules
