#include <algorithm>
#include <vector>

#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

void Broadcast(Scope& s) {
  const Value x = s.Any();
  const int64_t rank = x.rank() + s.draw.Integer(1, 2);
  Dims sizes = s.draw.Sizes(rank, 200);
  Dims dims = s.draw.Choose(rank, x.rank());
  if (s.draw.Chance(0.1)) dims = Pick(dims, s.draw.Permutation(x.rank()));
  for (int64_t i = 0; i < x.rank(); ++i) sizes[dims[i]] = x.dims()[i];
  if (s.Fits(sizes)) s.Keep({s.b.Broadcast(x.op, sizes, dims), x.bound});
}

// Regroups the prime factors of the sizes, mostly in their own order.
void Reshape(Scope& s) {
  const Value x = s.Any();
  Dims factors;
  for (int64_t size : x.dims()) {
    if (size == 0) factors.push_back(0);
    for (int64_t prime = 2; size > 1; ++prime) {
      for (; size % prime == 0; size /= prime) factors.push_back(prime);
    }
  }
  if (s.draw.Chance(0.25)) factors = Pick(factors, s.draw.Permutation(factors.size()));
  Dims sizes;
  for (int64_t factor : factors) {
    if (s.draw.Chance(0.1)) sizes.push_back(1);
    if (sizes.empty() || s.draw.Chance(0.45)) sizes.push_back(1);
    sizes.back() *= factor;
  }
  s.Keep({s.b.Reshape(x.op, sizes), x.bound});
}

void Transpose(Scope& s) {
  const Value x = s.AnyOfRank(2);
  s.Keep({s.b.Transpose(x.op, s.draw.Permutation(x.rank())), x.bound});
}

void Reverse(Scope& s) {
  const Value x = s.AnyOfRank(1);
  s.Keep({s.b.Reverse(x.op, s.draw.Subset(x.rank(), 0.6)), x.bound});
}

void Slice(Scope& s) {
  const Value x = s.AnyOfRank(1);
  std::vector<SliceRange> ranges;
  for (int64_t size : x.dims()) {
    SliceRange& range = ranges.emplace_back(SliceRange{0, size, 1});
    if (size == 0 || s.draw.Chance(0.4)) continue;
    range.start = s.draw.Integer(0, size / 2);
    range.limit = s.draw.Integer(range.start + 1, size);
    range.stride = s.draw.OneOf({1, 1, 1, 2, 3});
  }
  s.Keep({s.b.Slice(x.op, ranges), x.bound});
}

void Pad(Scope& s) {
  const Value x = s.AnyOfRank(1);
  std::vector<Padding> padding(x.rank());
  for (int64_t dim : s.draw.Subset(x.rank(), 0.6)) {
    const int64_t least = -std::min<int64_t>(x.dims()[dim] / 2, 3);
    padding[dim] = {s.draw.Integer(least, 4), s.draw.Integer(least, 4),
                    s.draw.OneOf({0, 0, 0, 1, 2})};
  }
  const Value fill = s.Shaped(Shape::Scalar(x.type()));
  s.Keep({s.b.Pad(x.op, fill.op, padding), std::max(x.bound, fill.bound)});
}

void Concatenate(Scope& s) {
  Value x = s.AnyOfRank(1);
  const int64_t dim = s.draw.Integer(0, x.rank() - 1);
  Instructions parts = {x.op};
  for (int64_t more = s.draw.OneOf({1, 1, 2, 3}); more > 0; --more) {
    const Value part =
        s.Shaped(s.draw.Chance(0.4) ? x.shape() : x.shape().WithDim(dim, s.draw.Integer(0, 7)));
    parts.insert(parts.begin() + s.draw.Integer(0, parts.size()), part.op);
    x.bound = std::max(x.bound, part.bound);
  }
  s.Keep({s.b.Concatenate(parts, dim), x.bound});
}

// Starts may lie out of range. A loop's counter, if there is one, is often among them.
Instructions Starts(Scope& s, const Dims& sizes, const Dims& window) {
  const Shape scalar = Shape::Scalar(s.draw.IndexType());
  const Value& first = s.values().front();
  Instructions starts;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (window[dim] == sizes[dim] || s.draw.Chance(0.2)) {
      starts.push_back(s.b.FillInteger(scalar, s.draw.OneOf({0, 0, 1, 3})));
    } else if (first.shape() == scalar && s.draw.Chance(0.7)) {
      starts.push_back(s.b.Binary(kMultiply, first.op, s.b.FillInteger(scalar, window[dim])));
    } else {
      starts.push_back(s.Indices(scalar, -1, sizes[dim] - window[dim] + 1));
    }
  }
  return starts;
}

Dims PartOf(Scope& s, Dims sizes) {
  for (int64_t dim : s.draw.Subset(sizes.size())) {
    if (sizes[dim] > 0) sizes[dim] = s.draw.Chance(0.4) ? 1 : s.draw.Integer(1, sizes[dim]);
  }
  return sizes;
}

void DynamicSlice(Scope& s) {
  const Value x = s.AnyOfRank(1);
  const Dims window = PartOf(s, x.dims());
  s.Keep({s.b.DynamicSlice(x.op, Starts(s, x.dims(), window), window), x.bound});
}

void DynamicUpdate(Scope& s) {
  const Value x = s.AnyOfRank(1);
  const Value update = s.Shaped(x.shape().WithDims(PartOf(s, x.dims())));
  s.Keep({s.b.DynamicUpdateSlice(x.op, update.op, Starts(s, x.dims(), update.dims())),
          std::max(x.bound, update.bound)});
}

// A gather, which is also the reverse of a scatter.
struct Addressing {
  GatherAttrs attrs;
  Instruction* indices = nullptr;
};

// A constant that runs from about one end of `size` to the other, along some of its dimensions.
Instruction* FixedIndices(Scope& s, const Shape& shape, int64_t size) {
  const Dims varying = s.draw.Subset(shape.rank(), 0.7);
  const Shape part = shape.WithDims(Pick(shape.dims(), varying));
  const int64_t count = part.element_count(), shift = s.draw.Integer(-1, 2);
  const bool backwards = s.draw.Chance(0.2);
  Literal indices(part);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = s.draw.Chance(0.1) ? s.draw.Integer(-1, size) : i * size / count + shift;
    indices.SetInteger(backwards ? count - 1 - i : i, index);
  }
  return s.b.Broadcast(s.b.Constant(indices), shape.dims(), varying);
}

Addressing AnyAddressing(Scope& s, const Dims& sizes) {
  GatherAttrs attrs = {.slice_sizes = s.draw.Chance(0.7) ? sizes : PartOf(s, sizes)};
  const Dims order = s.draw.Permutation(sizes.size());
  for (int64_t dim : order) {
    const bool indexed = dim == order[0] || s.draw.Chance(0.25);
    if (indexed) attrs.start_index_map.push_back(dim);
    if (indexed ? s.draw.Chance(0.3) : s.draw.Chance(0.75)) continue;
    attrs.slice_sizes[dim] = 1;
    (indexed ? attrs.collapsed_slice_dims : attrs.operand_batching_dims).push_back(dim);
  }
  std::ranges::sort(attrs.collapsed_slice_dims);
  std::ranges::sort(attrs.operand_batching_dims);

  const int64_t batching = attrs.operand_batching_dims.size();
  const int64_t batch_rank = batching + s.draw.Integer(0, 2);
  Dims index_sizes = s.draw.Sizes(batch_rank, 60);
  attrs.index_vector_dim = s.draw.Chance(0.7) ? batch_rank : s.draw.Integer(0, batch_rank);
  const Dims places = s.draw.Permutation(batch_rank);
  for (int64_t i = 0; i < batching; ++i) {
    index_sizes[places[i]] = sizes[attrs.operand_batching_dims[i]];
    attrs.start_indices_batching_dims.push_back(places[i] + (places[i] >= attrs.index_vector_dim));
  }
  if (attrs.start_index_map.size() > 1 || attrs.index_vector_dim < batch_rank ||
      s.draw.Chance(0.7)) {
    index_sizes.insert(index_sizes.begin() + attrs.index_vector_dim, attrs.start_index_map.size());
  }
  const int64_t window_rank = sizes.size() - attrs.collapsed_slice_dims.size() - batching;
  attrs.offset_dims = s.draw.Choose(batch_rank + window_rank, window_rank);
  const Shape shape(s.draw.IndexType(), index_sizes);
  const int64_t size = sizes[order[0]];
  return {attrs, s.draw.Chance(0.5) ? FixedIndices(s, shape, size) : s.Indices(shape, -1, size)};
}

void Take(Scope& s) {
  const Value x = s.AnyOfRank(1);
  if (x.shape().element_count() == 0) return;
  const int64_t dim = s.draw.Integer(0, x.rank() - 1);
  Dims indices(s.draw.Integer(1, x.dims()[dim] + 2));
  for (int64_t& index : indices) index = s.draw.Integer(0, x.dims()[dim] - 1);
  s.Keep({s.b.Take(x.op, dim, indices), x.bound});
}

void Gather(Scope& s) {
  const Value x = s.AnyOfRank(1);
  if (x.shape().element_count() == 0) return;
  const auto [attrs, indices] = AnyAddressing(s, x.dims());
  s.Keep({s.b.Add(kGather, {x.op, indices}, attrs), x.bound});
}

void Scatter(Scope& s) {
  Value x = s.AnyOfRank(1);
  if (x.shape().element_count() == 0) return;
  const auto [gather, indices] = AnyAddressing(s, x.dims());
  const Dims update_sizes = s.b.Add(kGather, {x.op, indices}, gather)->dims();
  if (Product(update_sizes) > 4000 * s.draw.scale()) return;
  const double terms = indices->shape.element_count() + 1.0;
  x = s.Summable(x, terms);
  Value updates = s.Shaped(x.shape().WithDims(update_sizes), ExactLimit(x.type()) / terms);

  Computation* combiner = s.b.Combiner(AnyCombiner(s.draw, x.type()), x.type());
  if (s.draw.Chance(0.25)) {
    // Overwriting has no set order, so every update is the same.
    combiner->set_root(combiner->parameters()[1]);
    updates = {s.b.FillInteger(updates.shape(), 1), 1};
  }
  const ScatterAttrs attrs = {
      gather.offset_dims,           gather.collapsed_slice_dims,        gather.start_index_map,
      gather.operand_batching_dims, gather.start_indices_batching_dims, gather.index_vector_dim};
  s.Keep({s.b.Add(kScatter, {x.op, indices, updates.op}, attrs, {combiner}),
          terms * std::max(x.bound, updates.bound)});
}

// Overwrites rows, each at most once, some of them out of bounds.
void ScatterRows(Scope& s) {
  const Value x = s.AnyOfRank(1);
  const int64_t dim = s.draw.Integer(0, x.rank() - 1);
  const int64_t count = s.draw.Integer(1, x.dims()[dim] + 1);
  if (x.shape().element_count() == 0) return;
  Literal rows(Shape(ElementType::kS32, {count}));
  const Dims order = s.draw.Permutation(x.dims()[dim] + 1);
  for (int64_t i = 0; i < count; ++i) rows.SetInteger(i, order[i]);
  Instruction* shift = s.Indices(Shape::Scalar(ElementType::kS32), -1, 0);
  Instruction* indices = s.b.Binary(kAdd, s.b.Constant(rows), shift);
  const Value updates = s.Shaped(x.shape().WithDim(dim, count));
  Computation* overwrite = s.b.Combiner(kMaximum, x.type());
  overwrite->set_root(overwrite->parameters()[1]);
  const ScatterAttrs attrs = {.update_window_dims = Complement(x.rank(), {dim}),
                              .inserted_window_dims = {dim},
                              .scatter_dims_to_operand_dims = {dim},
                              .index_vector_dim = 1,
                              .unique_indices = s.draw.Chance(0.5)};
  s.Keep({s.b.Add(kScatter, {x.op, indices, updates.op}, attrs, {overwrite}),
          std::max(x.bound, updates.bound)});
}

}  // namespace

Makers MovementMakers() {
  return {{4, Broadcast}, {8, Reshape},     {6, Transpose},    {3, Reverse},       {6, Slice},
          {4, Pad},       {4, Concatenate}, {4, DynamicSlice}, {5, DynamicUpdate}, {4, Gather},
          {4, Scatter},   {1, ScatterRows}, {2, Take}};
}

}  // namespace meshloom::random_programs
