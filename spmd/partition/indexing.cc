// Ops that index with values known only at run time. Along a split dimension each device
// translates the indices to its own shard, and keeps to the elements that it holds.

#include <algorithm>
#include <limits>
#include <utility>

#include "ir/analysis/queries.h"
#include "ir/ops/factors.h"
#include "spmd/axes.h"
#include "spmd/partition/handlers.h"
#include "spmd/row_fetch.h"

namespace meshloom {
namespace {

using enum Opcode;

// The same numbers in s32 or s64, so that offsets can be subtracted.
Instruction* SignedIndices(Builder& builder, Instruction* indices) {
  const ElementType type = indices->type();
  if (type == ElementType::kU64) {
    Instruction* most = builder.FillInteger(indices->shape, std::numeric_limits<int64_t>::max());
    indices = builder.Binary(kMinimum, indices, most);
  }
  const bool fits = ByteWidth(type) < 4 || type == ElementType::kS32;
  return builder.Convert(indices, fits ? ElementType::kS32 : ElementType::kS64);
}

Instruction* ClampIndex(Builder& builder, Instruction* index, int64_t last) {
  return builder.Clamp(builder.FillInteger(index->shape, 0), index,
                       builder.FillInteger(index->shape, last));
}

Instruction* InRange(Builder& builder, Instruction* index, int64_t size) {
  return builder.Binary(
      kAnd, builder.Compare(Comparison::kGe, index, builder.FillInteger(index->shape, 0)),
      builder.Compare(Comparison::kLt, index, builder.FillInteger(index->shape, size)));
}

// `index`, counted from the start of the device's shard.
Instruction* InShard(Builder& builder, Instruction* index, const ShardedValue& array, int64_t dim) {
  Instruction* offset = ShardOffset(builder, array.shape, array.sharding, dim);
  return builder.Binary(kSubtract, index, builder.Convert(offset, index->type()));
}

// The part of a shard that a dynamic window can touch, along one dimension.
struct Overlap {
  int64_t size;
  Instruction* start;  // In the shard.
  Instruction* lead;   // How far the window starts after it. It may be negative.
};

Overlap FindOverlap(Builder& builder, const ShardedValue& array, int64_t dim, Instruction* start,
                    int64_t window) {
  const int64_t shard = array.local->shape.dim(dim);
  const int64_t size = std::min(window, shard);
  Instruction* clamped =
      ClampIndex(builder, SignedIndices(builder, start), array.shape.dim(dim) - window);
  Instruction* relative = InShard(builder, builder.Convert(clamped, ElementType::kS32), array, dim);
  Instruction* first = ClampIndex(builder, relative, shard - size);
  return {size, first, builder.Binary(kSubtract, relative, first)};
}

// The starts of a dynamic slice or update, and the overlaps of those that fall in split dimensions.
struct LocalWindow {
  Instructions starts;
  Dims sizes;
  std::vector<std::pair<int64_t, Overlap>> overlaps;
};

LocalWindow FindLocalWindow(const ShardedOp& sharded, int64_t first_start, const Dims& window) {
  Builder& builder = sharded.builder;
  const ShardedValue& array = sharded.operands[0];
  LocalWindow local{.sizes = window};
  for (int64_t dim = 0; dim < window.size(); ++dim) {
    local.starts.push_back(sharded.operands[first_start + dim].local);
    if (window[dim] == array.shape.dim(dim)) {
      local.sizes[dim] = array.local->shape.dim(dim);
    } else if (array.sharding.TileCount(dim) > 1) {
      const Overlap overlap = FindOverlap(builder, array, dim, local.starts[dim], window[dim]);
      local.starts[dim] = overlap.start;
      local.sizes[dim] = overlap.size;
      local.overlaps.emplace_back(dim, overlap);
    }
  }
  if (local.overlaps.empty()) return local;
  for (int64_t dim = 0; dim < window.size(); ++dim) {  // The starts must have one type.
    Instruction*& start = local.starts[dim];
    if (start->type() == ElementType::kS32) continue;
    start = ClampIndex(builder, SignedIndices(builder, start), array.local->shape.dim(dim));
    start = builder.Convert(start, ElementType::kS32);
  }
  return local;
}

// Gather's and scatter's indices, as one array for each dimension that they index.
class IndexColumns {
 public:
  IndexColumns(Builder& builder, Instruction* indices, int64_t vector_dim)
      : builder_(builder), vector_dim_(vector_dim) {
    Instruction* all = SignedIndices(builder, indices);
    if (vector_dim == all->shape.rank()) {
      columns_ = {all};
      return;
    }
    for (int64_t i = 0; i < all->shape.dim(vector_dim); ++i) {
      columns_.push_back(builder.SliceInDim(all, vector_dim, i, i + 1));
    }
  }

  Instruction*& operator[](int64_t i) { return columns_[i]; }
  Instruction* Joined() const {
    return columns_.size() == 1 ? columns_[0] : builder_.Concatenate(columns_, vector_dim_);
  }

 private:
  Builder& builder_;
  int64_t vector_dim_;
  Instructions columns_;
};

// The positions in `indexed_dims` of the dimensions that `array` is split along.
Dims SplitColumns(const ShardedValue& array, const Dims& indexed_dims) {
  Dims columns = Sequence(0, indexed_dims.size());
  std::erase_if(columns, [&](int64_t i) { return array.sharding.TileCount(indexed_dims[i]) == 1; });
  return columns;
}

bool HasPadding(const ShardedValue& value) {
  return value.local->shape.element_count() * AxesSize(TilingAxes(value.sharding)) !=
         value.shape.element_count();
}

}  // namespace

Instruction* Shift(Builder& builder, Instruction* x, int64_t dim, Instruction* offset,
                   int64_t size) {
  Instruction* zero = SumIdentity(builder, x->type());
  if (size == 1 && x->shape.dim(dim) == 1) {
    return builder.Select(builder.Compare(Comparison::kEq, offset, builder.Index(0)), x, zero);
  }
  // An offset beyond the margins is clamped into them.
  Instruction* padded = builder.PadInDim(x, zero, dim, size, size);
  return builder.DynamicSliceInDim(padded, dim, builder.Binary(kAdd, offset, builder.Index(size)),
                                   size);
}

Instruction* PartitionDynamicSlice(const ShardedOp& sharded) {
  Builder& builder = sharded.builder;
  const Dims& window = sharded.op.dims();
  const LocalWindow local = FindLocalWindow(sharded, /*first_start=*/1, window);
  Instruction* slice = builder.DynamicSlice(sharded.operands[0].local, local.starts, local.sizes);
  for (const auto& [dim, overlap] : local.overlaps) {
    slice = Shift(builder, slice, dim, overlap.lead, window[dim]);
  }
  return slice;
}

Instruction* PartitionDynamicUpdateSlice(const ShardedOp& sharded) {
  Builder& builder = sharded.builder;
  Instruction* array = sharded.operands[0].local;
  Instruction* update = sharded.operands[1].local;
  const Dims& window = sharded.operands[1].shape.dims();
  const LocalWindow local = FindLocalWindow(sharded, /*first_start=*/2, window);
  if (local.overlaps.empty()) return sharded.Clone(sharded.LocalOperands());

  Instruction* old = builder.DynamicSlice(array, local.starts, local.sizes);
  Instruction* written = nullptr;
  for (const auto& [dim, overlap] : local.overlaps) {
    Instruction* offset = builder.Unary(kNegate, overlap.lead);
    if (window[dim] > 1) update = Shift(builder, update, dim, offset, overlap.size);
    Instruction* index = builder.Iota(old->shape.WithType(ElementType::kS32), dim);
    Instruction* inside = InRange(builder, builder.Binary(kAdd, index, offset), window[dim]);
    written = written == nullptr ? inside : builder.Binary(kAnd, written, inside);
  }
  return builder.DynamicUpdateSlice(array, builder.Select(written, update, old), local.starts);
}

Instruction* PartitionGather(const ShardedOp& sharded) {
  Builder& builder = sharded.builder;
  const ShardedValue& table = sharded.operands[0];
  const ShardedValue& indices = sharded.operands[1];
  const ShardingRule rule = RuleOf(sharded.op);
  GatherAttrs attrs = sharded.op.as<GatherAttrs>();
  attrs.indices_are_sorted &= !HasPadding(indices);
  for (int64_t dim = 0; dim < table.shape.rank(); ++dim) {
    attrs.slice_sizes[dim] = std::min(attrs.slice_sizes[dim], table.local->shape.dim(dim));
  }
  Dims split_columns = SplitColumns(table, attrs.start_index_map);
  std::erase_if(split_columns, [&](int64_t i) {
    return rule.factors[rule.operands[0][attrs.start_index_map[i]]].kind != Factor::Kind::kSummed;
  });
  if (split_columns.empty()) return sharded.Clone({table.local, indices.local}, std::move(attrs));

  IndexColumns columns(builder, indices.local, attrs.index_vector_dim);
  Instruction* held = nullptr;
  for (int64_t i : split_columns) {
    const int64_t dim = attrs.start_index_map[i];
    columns[i] = ClampIndex(builder, columns[i], table.shape.dim(dim) - 1);
    columns[i] = InShard(builder, columns[i], table, dim);
    Instruction* inside = InRange(builder, columns[i], table.local->shape.dim(dim));
    held = held == nullptr ? inside : builder.Binary(kAnd, held, inside);
  }
  attrs.indices_are_sorted &= attrs.start_index_map.size() == 1;
  Instruction* rows = sharded.Clone({table.local, columns.Joined()}, attrs);
  const Dims batch_dims = Complement(rows->shape.rank(), attrs.offset_dims);
  held = builder.Reshape(held, Pick(rows->dims(), batch_dims));
  return builder.Select(builder.Broadcast(held, rows->dims(), batch_dims), rows,
                        SumIdentity(builder, rows->type()));
}

Instruction* PartitionScatter(const ShardedOp& sharded) {
  Builder& builder = sharded.builder;
  const int64_t count = sharded.results.size();
  const ShardedValue& target = sharded.operands[0];
  const ShardedValue& indices = sharded.operands[count];
  ScatterAttrs attrs = sharded.op.as<ScatterAttrs>();
  attrs.indices_are_sorted &= !HasPadding(indices);
  attrs.unique_indices &= !HasPadding(indices);
  Instructions operands = sharded.LocalOperands();

  // Updates for other shards fall out of bounds, and are dropped.
  const Dims split_columns = SplitColumns(target, attrs.scatter_dims_to_operand_dims);
  if (!split_columns.empty()) {
    IndexColumns columns(builder, indices.local, attrs.index_vector_dim);
    for (int64_t i : split_columns) {
      columns[i] = InShard(builder, columns[i], target, attrs.scatter_dims_to_operand_dims[i]);
    }
    operands[count] = columns.Joined();
  }

  const Axes sharers = AxesOfDims(
      indices.sharding, Complement(indices.shape.rank(), attrs.scatter_indices_batching_dims));
  if (sharers.empty()) return sharded.Clone(operands, std::move(attrs));

  // These devices each apply some of the updates to the same target, which must count only once.
  const ShardedValue& updates = sharded.operands[2];
  Instruction* identity = sharded.Identity();
  operands[2] = MaskPadding(builder, updates, identity,
                            Complement(updates.shape.rank(), attrs.update_window_dims));
  if (!IsSplatOf(*sharded.op.operand(0), SplatValue(*identity)->GetDouble(0))) {
    operands[0] = OnFirstDevice(builder, operands[0], identity, *indices.sharding.mesh, sharers);
  }
  Instruction* result = sharded.Clone(operands, std::move(attrs));
  return sharded.results[0].unreduced.empty()
             ? sharded.CombineAlong(result, sharers, sharded.op.called[0])
             : result;
}

Instruction* PartitionTake(const ShardedOp& sharded) {
  const auto& [dim, indices] = sharded.op.as<TakeAttrs>();
  const ShardedValue& x = sharded.operands[0];
  if (x.sharding.TileCount(dim) == 1) return sharded.Clone({x.local});
  Builder& builder = sharded.builder;
  builder.SetCause("fixed indices name rows of other shards",
                   AxesText(*x.sharding.mesh, x.sharding.dims[dim].axes));
  return FetchRows(builder, x, dim, indices);
}

}  // namespace meshloom
