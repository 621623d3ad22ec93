#include <algorithm>

#include "ir/evaluator/ops.h"
#include "ir/values/strided_copy.h"

namespace meshloom::evaluator {
namespace {

// One scalar a dimension, or one vector of them.
Dims ClampedStarts(ArraySpan indices, DimSpan sizes, DimSpan window) {
  Dims starts;
  for (const Literal& index : indices) {
    for (int64_t i = 0; i < index.shape().element_count(); ++i) {
      const size_t dim = starts.size();
      starts.push_back(std::clamp<int64_t>(IndexAt(index, i), 0, sizes[dim] - window[dim]));
    }
  }
  return starts;
}

}  // namespace

Literal BitcastConvert(const Instruction& op, const Literal& x) {
  const Literal result = x.WithShape(op.shape);
  return op.type() == ElementType::kPred ? FromWords(op.shape, ToWords(result)) : result;
}

Literal DynamicSlice(const Instruction& op, ArraySpan operands) {
  const Literal& x = operands[0];
  return Sliced(x, ClampedStarts(operands.subspan(1), x.shape().dims(), op.dims()), op.dims());
}

Literal DynamicUpdateSlice(ArraySpan operands) {
  const Dims& sizes = operands[0].shape().dims();
  const Dims& window = operands[1].shape().dims();
  const Dims origin(sizes.size(), 0);
  Literal result = Writable(operands[0]);
  CopyBox(operands[1], origin, result, ClampedStarts(operands.subspan(2), sizes, window), window);
  return result;
}

Literal Iota(const Instruction& op) {
  const int64_t dim = op.as<IotaAttrs>().dimension;
  const int64_t length = op.shape.element_count() == 0 ? 0 : op.shape.dim(dim);
  Literal line(op.shape.WithDims({length}));
  for (int64_t i = 0; i < length; ++i) line.SetInteger(i, i);
  return Broadcasted(line, op.dims(), {dim});
}

Literal Pad(const Literal& x, const Literal& fill, absl::Span<const Padding> padding) {
  Dims sizes;
  Dims first;  // The elements of x that negative padding does not crop.
  Dims kept;
  Dims starts;
  for (size_t d = 0; d < padding.size(); ++d) {
    const auto [low, high, interior] = padding[d];
    const int64_t n = x.shape().dim(d);
    const auto cropped = [step = interior + 1](int64_t edge) {
      return CeilDiv(std::max<int64_t>(-edge, 0), step);
    };
    sizes.push_back(std::max<int64_t>(low + n + std::max<int64_t>(n - 1, 0) * interior + high, 0));
    first.push_back(cropped(low));
    kept.push_back(std::max<int64_t>(n - cropped(low) - cropped(high), 0));
    starts.push_back(low + cropped(low) * (interior + 1));
  }
  Literal result = Broadcasted(fill, sizes, {});
  const Dims from_strides = RowMajorStrides(x.shape().dims());
  const Dims to_strides = RowMajorStrides(sizes);
  Dims to_steps = to_strides;
  for (size_t d = 0; d < padding.size(); ++d) to_steps[d] *= padding[d].interior + 1;
  StridedCopy(x.shape().type(), kept, from_strides, to_steps)
      .Run(x.data(), FlatOffset(first, from_strides), result.mutable_data(),
           FlatOffset(starts, to_strides));
  return result;
}

Literal Reverse(const Instruction& op, const Literal& x) {
  Dims strides = RowMajorStrides(op.dims());
  int64_t offset = 0;
  for (int64_t dim : op.as<DimensionsAttrs>().dimensions) {
    offset += (op.shape.dim(dim) - 1) * strides[dim];
    strides[dim] = -strides[dim];
  }
  return Strided(x, op.dims(), strides, offset);
}

Literal Slice(const Instruction& op, const Literal& x) {
  const std::vector<SliceRange>& ranges = op.as<SliceAttrs>().ranges;
  Dims strides = RowMajorStrides(x.shape().dims());
  int64_t offset = 0;
  for (size_t d = 0; d < ranges.size(); ++d) {
    offset += ranges[d].start * strides[d];
    strides[d] *= ranges[d].stride;
  }
  return Strided(x, op.dims(), strides, offset);
}

Literal Windows(const Instruction& op, const Literal& x, const Literal& fill) {
  const Window& window = op.as<WindowAttrs>().window;
  std::vector<Padding> padding;
  for (const WindowDim& dim : window) {
    padding.push_back({dim.pad_low, dim.pad_high, dim.base_dilation - 1});
  }
  const Literal padded = Pad(x, fill, padding);
  Dims between = RowMajorStrides(padded.shape().dims());
  Dims within = between;
  for (size_t d = 0; d < window.size(); ++d) {
    between[d] *= window[d].stride;
    within[d] *= window[d].window_dilation;
  }
  return Strided(padded, op.dims(), Concat(between, within));
}

}  // namespace meshloom::evaluator
