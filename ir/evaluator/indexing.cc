// Gather and scatter.

#include <algorithm>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/evaluator/ops.h"
#include "ir/values/strided_copy.h"

namespace meshloom::evaluator {
namespace {

// How an array of indices addresses the operand.
struct Addressing {
  int64_t operand_rank = 0;
  int64_t index_vector_dim = 0;
  DimSpan indexed_dims;
  DimSpan operand_batching_dims;
  DimSpan indices_batching_dims;
};

// Calls visit(n, start) with the operand position that the n-th index vector names.
void ForEachStart(const Literal& indices, const Addressing& addressing, auto&& visit) {
  Dims sizes = indices.shape().dims();
  if (addressing.index_vector_dim == sizes.size()) sizes.push_back(1);
  const Dims strides = RowMajorStrides(sizes);
  sizes[addressing.index_vector_dim] = 1;

  Dims position(sizes.size(), 0);
  Dims start;
  for (int64_t n = 0, count = Product(sizes); n < count; ++n, NextIndex(position, sizes)) {
    start.assign(addressing.operand_rank, 0);
    const int64_t offset = FlatOffset(position, strides);
    for (size_t k = 0; k < addressing.indexed_dims.size(); ++k) {
      start[addressing.indexed_dims[k]] =
          IndexAt(indices, offset + k * strides[addressing.index_vector_dim]);
    }
    for (size_t k = 0; k < addressing.operand_batching_dims.size(); ++k) {
      start[addressing.operand_batching_dims[k]] = position[addressing.indices_batching_dims[k]];
    }
    visit(n, start);
  }
}

}  // namespace

Literal Gather(const Instruction& op, const Literal& x, const Literal& indices) {
  const auto& attrs = op.as<GatherAttrs>();
  Literal result(op.shape);
  if (op.shape.element_count() == 0 || x.shape().element_count() == 0) return result;

  const int64_t rank = x.shape().rank();
  const Dims strides = RowMajorStrides(x.shape().dims());
  const Dims window_dims =
      Complement(rank, Concat(attrs.collapsed_slice_dims, attrs.operand_batching_dims));
  const StridedCopy copy(op.type(), Pick(attrs.slice_sizes, window_dims),
                         Pick(strides, window_dims),
                         Pick(RowMajorStrides(op.dims()), attrs.offset_dims));
  const Dims targets = OffsetsAlong(op.shape, Complement(op.shape.rank(), attrs.offset_dims));
  const Addressing addressing = {rank, attrs.index_vector_dim, attrs.start_index_map,
                                 attrs.operand_batching_dims, attrs.start_indices_batching_dims};
  ForEachStart(indices, addressing, [&](int64_t n, Dims& start) {
    for (int64_t d = 0; d < rank; ++d) {
      const int64_t last = x.shape().dim(d) - std::max<int64_t>(attrs.slice_sizes[d], 1);
      start[d] = std::clamp<int64_t>(start[d], 0, last);
    }
    copy.Run(x.data(), FlatOffset(start, strides), result.mutable_data(), targets[n]);
  });
  return result;
}

Arrays Scatter(const Instruction& op, ArraySpan operands, ScalarFunction& combiner) {
  const auto& attrs = op.as<ScatterAttrs>();
  const size_t count = operands.size() / 2;
  const ArraySpan updates = operands.subspan(count + 1);
  const Shape& shape = operands[0].shape();
  const Shape& update_shape = updates[0].shape();

  const Dims window_dims =
      Complement(shape.rank(), Concat(attrs.inserted_window_dims, attrs.input_batching_dims));
  Dims window(shape.rank(), 1);
  for (size_t k = 0; k < window_dims.size(); ++k) {
    window[window_dims[k]] = update_shape.dim(attrs.update_window_dims[k]);
  }
  const Dims strides = RowMajorStrides(shape.dims());
  const Dims targets = Offsets(window, strides);
  const Dims sources = OffsetsAlong(update_shape, attrs.update_window_dims);
  const Dims source_starts =
      OffsetsAlong(update_shape, Complement(update_shape.rank(), attrs.update_window_dims));

  // By offset: the elements that updates have reached, not yet rounded.
  std::vector<absl::flat_hash_map<int64_t, Word>> values(count);
  const Addressing addressing = {shape.rank(), attrs.index_vector_dim,
                                 attrs.scatter_dims_to_operand_dims, attrs.input_batching_dims,
                                 attrs.scatter_indices_batching_dims};
  ForEachStart(operands[count], addressing, [&](int64_t n, const Dims& start) {
    for (int64_t d = 0; d < shape.rank(); ++d) {
      if (start[d] < 0 || start[d] + window[d] > shape.dim(d)) return;
    }
    const int64_t offset = FlatOffset(start, strides);
    for (size_t w = 0; w < targets.size(); ++w) {
      for (size_t k = 0; k < count; ++k) {
        const int64_t at = offset + targets[w];
        combiner.argument(k) = values[k].try_emplace(at, WordAt(operands[k], at)).first->second;
        combiner.argument(count + k) = WordAt(updates[k], source_starts[n] + sources[w]);
      }
      combiner.Run();
      for (size_t k = 0; k < count; ++k) values[k][offset + targets[w]] = combiner.result(k);
    }
  });

  Arrays results;
  for (size_t k = 0; k < count; ++k) {
    Literal& result = results.emplace_back(Writable(operands[k]));
    for (const auto& [offset, value] : values[k]) SetWord(result, offset, value);
  }
  return results;
}

}  // namespace meshloom::evaluator
