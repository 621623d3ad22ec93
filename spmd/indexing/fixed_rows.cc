// Gathers and scatters whose indices along a split dimension are known. A `take` brings each row to
// the device that needs it, and what is left of the op runs on shards.

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "ir/evaluator/arrays.h"
#include "ir/ops/factors.h"
#include "spmd/exchange.h"
#include "spmd/indexing/respelling.h"
#include "spmd/row_fetch.h"

namespace meshloom::indexing {
namespace {

// One component of a gather's or scatter's index vectors.
struct FixedColumn {
  int64_t number = 0;
  // The dimensions of the indices along which it changes. The longest, being the one most likely
  // to be split, is first.
  Dims varying;
  Dims starts;  // Row-major over those.
};

// The array that holds a column, and its number there. Its neighbours may be unknown.
std::pair<const Instruction*, int64_t> HolderOf(const Instruction& indices, int64_t vector_dim,
                                                int64_t number) {
  if (indices.is(Opcode::kConcatenate) &&
      indices.as<DimensionsAttrs>().dimensions[0] == vector_dim) {
    for (const Instruction* part : indices.operands()) {
      if (number < part->shape.dim(vector_dim)) return {part, number};
      number -= part->shape.dim(vector_dim);
    }
  }
  return {&indices, number};
}

// Nothing if it is unknown, or changes along `batching` dimensions.
std::optional<FixedColumn> FindColumn(const Respelling& site, int64_t vector_dim, int64_t number,
                                      DimSpan batching) {
  const auto [holder, place] = HolderOf(*site.op.operand(1), vector_dim, number);
  const std::optional<Literal> all = site.known.Of(*holder);
  if (!all) return std::nullopt;
  const Shape& shape = all->shape();
  const Dims strides = RowMajorStrides(shape.dims());
  const int64_t first = vector_dim < shape.rank() ? place * strides[vector_dim] : 0;
  const auto at = [&](int64_t offset) { return evaluator::IndexAt(*all, first + offset); };
  FixedColumn column = {.number = number, .varying = Complement(shape.rank(), {vector_dim})};
  const Dims offsets = evaluator::OffsetsAlong(shape, column.varying);
  std::erase_if(column.varying, [&](int64_t dim) {
    return std::ranges::all_of(offsets, [&](int64_t offset) {
      return offset / strides[dim] % shape.dim(dim) == 0 || at(offset) == at(offset - strides[dim]);
    });
  });
  if (std::ranges::find_first_of(column.varying, batching) != column.varying.end())
    return std::nullopt;
  std::ranges::stable_sort(column.varying, {}, [&](int64_t dim) { return -shape.dim(dim); });
  for (int64_t offset : evaluator::OffsetsAlong(shape, column.varying))
    column.starts.push_back(at(offset));
  return column;
}

// Whether taking `rows` of `x` sends less than a collective on `rival_elements` would.
bool TakeSendsLess(const Shape& x, int64_t dim, DimSpan rows, int64_t tiles,
                   int64_t rival_elements) {
  const RowFetch fetch = PlanRowFetch(rows, x.dim(dim), tiles);
  const Traffic taken = {fetch.SentRows() * x.WithDim(dim, 1).element_count(),
                         std::ssize(fetch.rounds)};
  return taken.collectives <= kMaxExchangeBlocks &&
         taken.CheaperThan({SentBytes(CollectiveKind::kAllGather, tiles, rival_elements), 1});
}

// `dims`, once `count` new ones come before `dim`.
Dims MovedUp(Dims dims, int64_t dim, int64_t count) {
  for (int64_t& other : dims) other += other >= dim ? count : 0;
  return dims;
}

// `sizes`, with `parts` in place of the one at `dim`.
Dims SplitSize(DimSpan sizes, int64_t dim, DimSpan parts) {
  return Concat(sizes.first(dim), parts, sizes.subspan(dim + 1));
}

// The table becomes one window for each index, and the gather is batched over those. Whatever the
// column then holds is clamped to zero.
Instruction* GatherTakenRows(const Respelling& site, const FixedColumn& column) {
  GatherAttrs attrs = site.op.as<GatherAttrs>();
  Instruction *table = site.op.operand(0), *indices = site.op.operand(1);
  const int64_t dim = attrs.start_index_map[column.number], window = attrs.slice_sizes[dim];
  const int64_t tiles = site.tiles(*table, dim), count = std::ssize(column.starts) * window;
  const auto [smaller, larger] =
      std::minmax({table->shape.element_count(), site.op.shape.element_count()});
  if (count < tiles || table->shape.WithDim(dim, count).element_count() > larger) return nullptr;
  Dims rows;
  for (int64_t start : column.starts) {
    start = std::clamp<int64_t>(start, 0, table->shape.dim(dim) - window);
    for (int64_t i = 0; i < window; ++i) rows.push_back(start + i);
  }
  if (!TakeSendsLess(table->shape, dim, rows, tiles, smaller)) return nullptr;

  Builder& b = site.b;
  const Dims sizes = Pick(indices->dims(), column.varying);
  const int64_t added = std::ssize(sizes);
  table = b.Reshape(b.Take(table, dim, std::move(rows)),
                    SplitSize(table->dims(), dim, Concat(sizes, {window})));
  attrs.slice_sizes = SplitSize(attrs.slice_sizes, dim, Concat(Dims(added, 1), {window}));
  for (Dims* dims :
       {&attrs.collapsed_slice_dims, &attrs.start_index_map, &attrs.operand_batching_dims}) {
    *dims = MovedUp(*dims, dim, added);
  }
  attrs.operand_batching_dims = Concat(attrs.operand_batching_dims, Sequence(dim, dim + added));
  attrs.start_indices_batching_dims = Concat(attrs.start_indices_batching_dims, column.varying);
  attrs.indices_are_sorted = false;
  if (attrs.start_index_map.size() == 1) indices = b.FillInteger(indices->shape, 0);
  return b.Add(Opcode::kGather, {table, indices}, std::move(attrs));
}

// A scatter's updates as rows along one dimension of its target: a row for each start in a fixed
// column, and each place in the window there.
class ScatteredRows {
 public:
  ScatteredRows(const Respelling& site, FixedColumn column)
      : site_(site),
        b_(site.b),
        attrs_(site.op.as<ScatterAttrs>()),
        indices_(site.op.operand(1)),
        updates_(site.op.operand(2)),
        column_(std::move(column)),
        dim_(attrs_.scatter_dims_to_operand_dims[column_.number]),
        others_(Complement(indices_->shape.rank(),
                           Concat(column_.varying, {attrs_.index_vector_dim}))) {
    const Dims kept = Complement(site.op.shape.rank(),
                                 Concat(attrs_.inserted_window_dims, attrs_.input_batching_dims));
    row_dims_ = InUpdates(column_.varying);
    for (size_t i = 0; i < kept.size(); ++i) {
      (kept[i] == dim_ ? row_dims_ : window_dims_).push_back(attrs_.update_window_dims[i]);
    }
    window_ = Product(Pick(updates_->dims(), row_dims_)) / std::ssize(column_.starts);
  }

  Instruction* Respell() const {
    if (!KeepsOrder()) return nullptr;
    const Shape& target = site_.op.shape;
    const int64_t target_tiles = site_.tiles(*site_.op.operand(0), dim_);
    if (!row_dims_.empty() && IsSpreadAlong(site_, *updates_, row_dims_[0])) {
      const int64_t tiles = target_tiles > 1 ? target_tiles : site_.tiles(*updates_, row_dims_[0]);
      const Deal deal = DealRows(tiles);
      const int64_t elements = updates_->shape.element_count();
      const int64_t rival =
          MonoidOf(site_.op) ? std::min(elements, target.element_count()) : elements;
      const Shape rows(updates_->type(), {RowCount(), elements / RowCount()});
      if (TakeSendsLess(rows, 0, deal.rows, tiles, rival)) return Scatter(deal);
    }
    // A target can be split only where the windows are single rows.
    return target_tiles > 1 && window_ > 1 ? Scatter(DealRows(1)) : nullptr;
  }

 private:
  // Equally many rows for each tile of the target, in their old order.
  struct Deal {
    int64_t tiles = 1;
    Dims rows;
    Dims places;  // In the tile, or -1 for a row that only makes up the number.
  };

  int64_t RowCount() const { return std::ssize(column_.starts) * window_; }

  // The dimensions of the updates that go with these of the indices.
  Dims InUpdates(Dims dims) const {
    for (int64_t& dim : dims) dim -= dim > attrs_.index_vector_dim ? 1 : 0;
    return Pick(Complement(updates_->shape.rank(), attrs_.update_window_dims), dims);
  }

  // Whether updates of one element still come in their order, where that matters.
  bool KeepsOrder() const {
    Dims order = Concat(column_.varying, others_);
    std::erase_if(order, [&](int64_t dim) { return indices_->shape.dim(dim) == 1; });
    return attrs_.unique_indices || MonoidOf(site_.op) || std::ranges::is_sorted(order);
  }

  Deal DealRows(int64_t tiles) const {
    const int64_t size = site_.op.shape.dim(dim_), tile = CeilDiv(size, tiles);
    const auto place_of = [&](int64_t row) {
      return column_.starts[row / window_] + row % window_;
    };
    std::vector<Dims> hands(tiles);
    for (int64_t row = 0; row < RowCount(); ++row) {
      const int64_t start = column_.starts[row / window_];
      if (start >= 0 && start + window_ <= size) hands[place_of(row) / tile].push_back(row);
    }
    const int64_t most = std::max<int64_t>(std::ranges::max(hands, {}, &Dims::size).size(), 1);
    Deal deal = {.tiles = tiles};
    for (int64_t t = 0; t < tiles; ++t) {
      const int64_t own_row = std::min(t * CeilDiv(RowCount(), tiles), RowCount() - 1);
      for (int64_t i = 0; i < most; ++i) {
        const bool real = i < std::ssize(hands[t]);
        deal.rows.push_back(real ? hands[t][i] : own_row);
        deal.places.push_back(real ? place_of(hands[t][i]) % tile : -1);
      }
    }
    return deal;
  }

  // From [the dimensions that count rows..., `rest`...] to [tile, row, `rest`...].
  Instruction* Dealt(Instruction* x, size_t rest, const Deal& deal) const {
    const DimSpan tail = DimSpan(x->dims()).last(rest);
    x = b_.Take(b_.Reshape(x, Concat({RowCount()}, tail)), 0, deal.rows);
    return b_.Reshape(x, Concat({deal.tiles, std::ssize(deal.rows) / deal.tiles}, tail));
  }

  // As [tile, row, others..., index vector].
  Instruction* Indices(const Deal& deal) const {
    const Dims rows = {deal.tiles, std::ssize(deal.rows) / deal.tiles};
    const int64_t columns = std::ssize(attrs_.scatter_dims_to_operand_dims);
    const Dims rest = Concat(Pick(indices_->dims(), others_), {columns});
    Instruction* places =
        b_.Broadcast(b_.Reshape(b_.IndexList(deal.places), rows), Concat(rows, rest), {0, 1});
    if (columns == 1) return places;
    const ElementType type =
        indices_->type() == ElementType::kS32 ? ElementType::kS32 : ElementType::kS64;
    Instruction* old =
        b_.Transpose(indices_, Concat(column_.varying, others_, {attrs_.index_vector_dim}));
    const Dims sizes = Concat(Pick(indices_->dims(), column_.varying), {window_}, rest);
    old = b_.Broadcast(old, sizes, Complement(sizes.size(), {std::ssize(column_.varying)}));
    Instruction* number = b_.Iota(places->shape, places->shape.rank() - 1);
    return b_.Select(b_.Compare(Comparison::kEq, number, b_.Index(column_.number)),
                     b_.Convert(places, type), b_.Convert(Dealt(old, rest.size(), deal), type));
  }

  // Batched over the tiles of the target.
  Instruction* Scatter(const Deal& deal) const {
    const Dims rest = Concat(InUpdates(others_), window_dims_);
    Instruction* updates =
        Dealt(b_.Transpose(updates_, Concat(row_dims_, rest)), rest.size(), deal);
    ScatterAttrs attrs = {
        .update_window_dims = Sequence(2 + others_.size(), 2 + rest.size()),
        .inserted_window_dims = MovedUp(attrs_.inserted_window_dims, dim_, 1),
        .scatter_dims_to_operand_dims = MovedUp(attrs_.scatter_dims_to_operand_dims, dim_, 1),
        .input_batching_dims = Concat({dim_}, MovedUp(attrs_.input_batching_dims, dim_, 1)),
        .scatter_indices_batching_dims = {0},
        .index_vector_dim = 2 + std::ssize(others_),
        .unique_indices = attrs_.unique_indices && !Contains(deal.places, -1)};
    if (!Contains(attrs.inserted_window_dims, dim_ + 1))
      attrs.inserted_window_dims.push_back(dim_ + 1);
    std::ranges::sort(attrs.inserted_window_dims);
    for (int64_t dim : attrs_.scatter_indices_batching_dims) {
      attrs.scatter_indices_batching_dims.push_back(
          2 + (std::ranges::find(others_, dim) - others_.begin()));
    }
    const Dims& sizes = site_.op.dims();
    const int64_t tile = CeilDiv(sizes[dim_], deal.tiles);
    Instruction* padded =
        b_.PadInDim(site_.op.operand(0), b_.FillInteger(Shape::Scalar(site_.op.type()), 0), dim_, 0,
                    tile * deal.tiles - sizes[dim_]);
    Instruction* tiled = b_.Reshape(padded, SplitSize(sizes, dim_, {deal.tiles, tile}));
    tiled = b_.Add(Opcode::kScatter, {tiled, Indices(deal), updates}, std::move(attrs),
                   site_.op.called);
    return b_.SliceInDim(b_.Reshape(tiled, padded->dims()), dim_, 0, sizes[dim_]);
  }

  const Respelling& site_;
  Builder& b_;
  const ScatterAttrs& attrs_;
  Instruction* indices_;
  Instruction* updates_;
  FixedColumn column_;
  int64_t dim_;  // Of the target.
  Dims others_;  // The dimensions of the indices along which the column stays the same.
  // Of the updates: those that count rows, and the window's others.
  Dims row_dims_;
  Dims window_dims_;
  int64_t window_ = 1;  // Along dim_.
};

// A scatter of one window that is itself split, as JAX writes x.at[1:].set(y).
Instruction* OverlayOneWindow(const Respelling& site) {
  const auto& attrs = site.op.as<ScatterAttrs>();
  Instruction *target = site.op.operand(0), *update = site.op.operand(2);
  const Dims window = Pick(update->dims(), attrs.update_window_dims);
  if (Product(window) != update->shape.element_count()) return nullptr;
  const Dims kept = Complement(target->shape.rank(),
                               Concat(attrs.inserted_window_dims, attrs.input_batching_dims));
  Dims sizes(target->shape.rank(), 1), starts(sizes.size(), 0);
  bool spread = false;
  for (size_t i = 0; i < kept.size(); ++i) {
    sizes[kept[i]] = window[i];
    spread |= window[i] < target->shape.dim(kept[i]) &&
              IsSpreadAlong(site, *update, attrs.update_window_dims[i]);
  }
  const std::optional<Literal> index = spread ? site.known.Of(*site.op.operand(1)) : std::nullopt;
  if (!index) return nullptr;
  for (size_t i = 0; i < attrs.scatter_dims_to_operand_dims.size(); ++i) {
    const int64_t dim = attrs.scatter_dims_to_operand_dims[i];
    starts[dim] = evaluator::IndexAt(*index, i);
    if (starts[dim] < 0 || starts[dim] + sizes[dim] > target->shape.dim(dim)) return target;
  }
  return Overlay(site.b, target, site.b.Reshape(update, sizes), starts, site.op.called[0]);
}

bool IsSplit(const Respelling& site, const Instruction& operand) {
  return std::ranges::any_of(Sequence(0, operand.shape.rank()),
                             [&](int64_t dim) { return site.tiles(operand, dim) > 1; });
}

}  // namespace

Instruction* RespellGather(const Respelling& site) {
  const auto& attrs = site.op.as<GatherAttrs>();
  const Instruction& table = *site.op.operand(0);
  for (size_t number = 0; number < attrs.start_index_map.size(); ++number) {
    const int64_t dim = attrs.start_index_map[number];
    if (site.tiles(table, dim) == 1 || attrs.slice_sizes[dim] == table.shape.dim(dim)) continue;
    const std::optional<FixedColumn> column =
        FindColumn(site, attrs.index_vector_dim, number, attrs.start_indices_batching_dims);
    if (Instruction* local = column ? GatherTakenRows(site, *column) : nullptr) return local;
  }
  return nullptr;
}

Instruction* RespellScatter(const Respelling& site) {
  const auto& attrs = site.op.as<ScatterAttrs>();
  if (site.op.shape.is_tuple() ||
      (!IsSplit(site, *site.op.operand(0)) && !IsSplit(site, *site.op.operand(2))))
    return nullptr;
  if (Instruction* overlaid = OverlayOneWindow(site)) return overlaid;
  for (size_t number = 0; number < attrs.scatter_dims_to_operand_dims.size(); ++number) {
    std::optional<FixedColumn> column =
        FindColumn(site, attrs.index_vector_dim, number, attrs.scatter_indices_batching_dims);
    if (Instruction* local = column ? ScatteredRows(site, *std::move(column)).Respell() : nullptr)
      return local;
  }
  return nullptr;
}

}  // namespace meshloom::indexing
