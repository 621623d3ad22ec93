// An attention instruction as an Attention, and back.

#include <algorithm>

#include "ir/ops/composite/attention.h"

namespace meshloom {
namespace {

std::vector<OnAxes*> MatricesOf(Attention& attention, bool of_rows) {
  std::vector<OnAxes*> matrices;
  for (Attention::Product& product : attention.products) {
    matrices.push_back(of_rows ? &product.rows : &product.columns);
  }
  for (Attention::Sum& sum : attention.sums) {
    if (sum.values && sum.down == of_rows) matrices.push_back(&*sum.values);
  }
  return matrices;
}

}  // namespace

std::optional<int64_t> OnAxes::DimOf(int64_t axis) const {
  const auto found = std::ranges::find(axes, axis);
  return found != axes.end() ? std::optional(found - axes.begin()) : std::nullopt;
}

Instruction* OnAxes::Spread(Builder& b, DimSpan wanted, DimSpan sizes) const {
  Dims order, places, dims = Pick(sizes, wanted);
  for (size_t place = 0; place < wanted.size(); ++place) {
    const std::optional<int64_t> dim = DimOf(wanted[place]);
    if (!dim) continue;
    order.push_back(*dim);
    places.push_back(place);
  }
  if (value->shape.rank() > std::ssize(axes)) {
    order.push_back(axes.size());
    places.push_back(wanted.size());
    dims.push_back(value->dims().back());
  }
  return b.Broadcast(b.Transpose(value, order), dims, places);
}

Attention Attention::Of(const Instruction& op) {
  const auto& attrs = op.as<AttentionAttrs>();
  Attention form = {.sizes = attrs.sizes,
                    .batch_rank = attrs.batch_rank,
                    .row_rank = attrs.row_rank,
                    .function = op.called[0],
                    .precision = attrs.precision,
                    .visibility = {attrs.visible, attrs.edges},
                    .row_groups = attrs.row_groups};
  size_t next = 0;
  const auto take = [&] {
    ++next;
    return OnAxes{op.operand(next - 1), attrs.operand_axes[next - 1]};
  };
  const auto take_if_any = [&] {
    return next < op.operands().size() ? op.operand(next++) : nullptr;
  };
  if (attrs.slope) form.softmax = {*attrs.slope};
  while (std::ssize(form.products) < attrs.products) form.products.push_back({take(), take()});
  const std::vector<Shape> results = op.shape.Leaves();
  for (size_t i = 0; i < attrs.values.size(); ++i) {
    form.sums.push_back(
        {.down = Contains(attrs.down, i), .type = results[form.first_sum() + i].type()});
    if (attrs.values[i] != AttentionAttrs::kNoValues) form.sums.back().values = take();
  }
  while (next < attrs.operand_axes.size()) form.sides.push_back(take());
  if (attrs.has_least) form.softmax->least = take_if_any();
  if (!attrs.block.empty()) {
    form.blocks = {attrs.block[0], attrs.block[1], attrs.block[2], take_if_any(), take_if_any()};
  }
  return form;
}

Instruction* Attention::Build(Builder& b) const {
  AttentionAttrs attrs = {.sizes = sizes,
                          .batch_rank = batch_rank,
                          .row_rank = row_rank,
                          .products = std::ssize(products),
                          .precision = precision,
                          .visible = visibility.bands,
                          .edges = visibility.edges,
                          .row_groups = row_groups};
  Instructions operands;
  const auto add = [&](const OnAxes& array) {
    operands.push_back(array.value);
    attrs.operand_axes.push_back(array.axes);
  };
  for (const Product& product : products) {
    add(product.rows);
    add(product.columns);
  }
  std::vector<Shape> types(first_sum(), Shape::Scalar(ElementType::kF32));
  for (const Sum& sum : sums) {
    if (sum.down) attrs.down.push_back(attrs.values.size());
    attrs.values.push_back(sum.values ? std::ssize(operands) : AttentionAttrs::kNoValues);
    if (sum.values) add(*sum.values);
    types.push_back(Shape::Scalar(sum.type));
  }
  std::ranges::for_each(sides, add);
  if (softmax) {
    attrs.slope = softmax->slope;
    attrs.has_least = softmax->least != nullptr;
    operands.push_back(softmax->least);
  }
  if (blocks) {
    attrs.block = {blocks->rows, blocks->columns, blocks->slices};
    operands.insert(operands.end(), {blocks->states, blocks->thresholds});
  }
  std::erase(operands, nullptr);
  return b.Add(Opcode::kAttention, Shape::Tuple(types), operands, std::move(attrs), {function});
}

Dims Attention::ResultAxes(int64_t result) const {
  return Concat(batch_axes(), IsDown(result) ? column_axes() : row_axes());
}

std::vector<OnAxes*> Attention::RowMatrices() { return MatricesOf(*this, /*of_rows=*/true); }
std::vector<OnAxes*> Attention::ColumnMatrices() { return MatricesOf(*this, /*of_rows=*/false); }

}  // namespace meshloom
