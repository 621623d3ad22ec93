// Shape rules of gather and scatter, which describe their windows in the same way.

#include <algorithm>

#include "ir/ops/shape_rules/rules.h"

namespace meshloom::shape_rules {
namespace {

struct Indexing {
  const Dims& window_dims;   // Of gather's result, or of scatter's updates.
  const Dims& dropped_dims;  // Of the operand: size 1 in a window, and absent from window_dims.
  const Dims& index_map;
  const Dims& operand_batching;
  const Dims& indices_batching;
  int64_t index_vector_dim;

  // The operand dimensions that window_dims stand for.
  Dims KeptDims(int64_t rank) const {
    return Complement(rank, Concat(dropped_dims, operand_batching));
  }
};

// Checks `indexing` and returns the sizes of `indices` without the index vector.
absl::StatusOr<Dims> CheckIndexing(const Indexing& indexing, const Shape& operand,
                                   const Shape& indices) {
  if (!IsInteger(indices.type())) {
    return BadInput("the indices are ", indices.ToString(), ", but must be integers");
  }
  const int64_t vector_dim = indexing.index_vector_dim;
  MESHLOOM_TRY(CheckDims("index_vector_dim", {vector_dim}, indices.rank() + 1));
  MESHLOOM_TRY(ExpectCount("indexed dimensions", indexing.index_map.size(),
                           vector_dim == indices.rank() ? 1 : indices.dim(vector_dim)));
  MESHLOOM_TRY(CheckDims("indexed and batching dimensions",
                         Concat(indexing.index_map, indexing.operand_batching), operand.rank()));
  MESHLOOM_TRY(CheckDims("collapsed and batching dimensions",
                         Concat(indexing.dropped_dims, indexing.operand_batching), operand.rank()));
  MESHLOOM_TRY(
      CheckDims("batching dimensions of the indices", indexing.indices_batching, indices.rank()));
  if (Contains(indexing.indices_batching, vector_dim)) {
    return BadInput("index_vector_dim must not be a batching dimension");
  }
  if (Pick(operand.dims(), indexing.operand_batching) !=
      Pick(indices.dims(), indexing.indices_batching)) {
    return BadInput("the batching dimensions of ", operand.ToString(), " and ", indices.ToString(),
                    " differ in size");
  }
  Dims batch = Pick(indices.dims(), Complement(indices.rank(), {vector_dim}));
  const Dims& window = indexing.window_dims;
  MESHLOOM_TRY(
      ExpectCount("window dimensions", window.size(), indexing.KeptDims(operand.rank()).size()));
  MESHLOOM_TRY(CheckDims("window dimensions", window, batch.size() + window.size()));
  if (!std::is_sorted(window.begin(), window.end())) {
    return BadInput("the window dimensions must be in increasing order");
  }
  return batch;
}

}  // namespace

absl::StatusOr<Shape> Gather(const ShapeQuery& query) {
  const auto& attrs = query.attrs.as<GatherAttrs>();
  const Indexing indexing = {
      attrs.offset_dims,           attrs.collapsed_slice_dims,        attrs.start_index_map,
      attrs.operand_batching_dims, attrs.start_indices_batching_dims, attrs.index_vector_dim};
  const Shape& operand = query.operands[0]->shape;
  MESHLOOM_ASSIGN(Dims dims, CheckIndexing(indexing, operand, query.operands[1]->shape));
  MESHLOOM_TRY(ExpectCount("slice sizes", attrs.slice_sizes.size(), operand.rank()));
  const Dims kept = indexing.KeptDims(operand.rank());
  for (int64_t i = 0; i < operand.rank(); ++i) {
    const int64_t largest =
        Contains(kept, i) ? operand.dim(i) : std::min<int64_t>(operand.dim(i), 1);
    if (attrs.slice_sizes[i] < 0 || attrs.slice_sizes[i] > largest) {
      return BadInput("slice size ", attrs.slice_sizes[i], " in dimension ", i, " of ",
                      operand.ToString(), " must be from 0 to ", largest);
    }
  }
  for (size_t i = 0; i < kept.size(); ++i) {
    dims.insert(dims.begin() + attrs.offset_dims[i], attrs.slice_sizes[kept[i]]);
  }
  if (Contains(attrs.slice_sizes, 0) && !Contains(dims, 0)) {
    return BadInput("empty slices cannot fill a result that has elements");
  }
  return operand.WithDims(std::move(dims));
}

absl::StatusOr<Shape> Scatter(const ShapeQuery& query) {
  const size_t count = query.operands.size() / 2;
  if (query.operands.size() % 2 == 0) {
    return BadInput("the operands must be some arrays, the indices, and an update for each array");
  }
  const InstructionSpan arrays = query.operands.first(count);
  const InstructionSpan updates = query.operands.last(count);
  MESHLOOM_TRY(CheckSameDims(arrays));
  MESHLOOM_TRY(CheckCombiner(*query.called[0], arrays));

  const auto& attrs = query.attrs.as<ScatterAttrs>();
  const Indexing indexing = {attrs.update_window_dims,
                             attrs.inserted_window_dims,
                             attrs.scatter_dims_to_operand_dims,
                             attrs.input_batching_dims,
                             attrs.scatter_indices_batching_dims,
                             attrs.index_vector_dim};
  const Shape& operand = arrays[0]->shape;
  MESHLOOM_ASSIGN(Dims dims, CheckIndexing(indexing, operand, query.operands[count]->shape));
  const Dims kept = indexing.KeptDims(operand.rank());
  const Shape& update = updates[0]->shape;
  MESHLOOM_TRY(ExpectCount("dimensions of the updates", update.rank(), dims.size() + kept.size()));
  for (size_t i = 0; i < kept.size(); ++i) {
    const int64_t dim = attrs.update_window_dims[i];
    if (update.dim(dim) > operand.dim(kept[i])) {
      return BadInput("the windows of ", update.ToString(), " do not fit in ", operand.ToString());
    }
    dims.insert(dims.begin() + dim, update.dim(dim));
  }
  for (size_t i = 0; i < count; ++i) {
    MESHLOOM_TRY(ExpectShape("an update", updates[i]->shape, arrays[i]->shape.WithDims(dims)));
  }
  return OneOrTuple(ShapesOf(arrays));
}

}  // namespace meshloom::shape_rules
