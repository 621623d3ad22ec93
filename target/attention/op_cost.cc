#include "target/attention/op_cost.h"

#include <algorithm>
#include <numeric>

namespace meshloom {

AttentionShape ShapeOf(const Attention& attention, const PassContext& context) {
  AttentionShape shape = {.batch = attention.SizeOf(attention.batch_axes()),
                          .rows = attention.SizeOf(attention.row_axes()),
                          .columns = attention.SizeOf(attention.column_axes()),
                          .operand_type = attention.operand_type(),
                          .softmax = attention.softmax.has_value()};
  shape.allow_tf32 = context.target.capabilities().has_tf32 &&
                     shape.operand_type == ElementType::kF32 &&
                     attention.precision.AllowsTf32(context.options.allow_tf32);
  for (const Attention::Product& product : attention.products)
    shape.depths.push_back(product.rows.value->dims().back());
  for (const Attention::Sum& sum : attention.sums) {
    const bool shared =
        std::ranges::any_of(attention.products, [&](const Attention::Product& product) {
          return sum.values == (sum.down ? product.rows : product.columns);
        });
    shape.sums.push_back({sum.values ? sum.values->value->dims().back() : 0, sum.down, !shared});
  }
  return shape;
}

double ExecutedShare(const Attention& attention, const AttentionBlocks& blocks) {
  const DimSpan bands = attention.visibility.bands;
  if (bands.empty()) return 1;
  const int64_t devices = attention.row_groups.empty() ? 1 : attention.row_groups.group_size();
  double busiest = 0;
  for (int64_t device = 0; device < devices; ++device) {
    const int64_t first = device * std::ssize(bands) / devices;
    const DimSpan own =
        bands.subspan(first, CeilDiv((device + 1) * std::ssize(bands), devices) - first);
    busiest = std::max(busiest, std::reduce(own.begin(), own.end(), 0.0) / own.size());
  }
  // A block that an edge crosses is made whole.
  const double waste = attention.visibility.edges * std::max(blocks.rows, blocks.columns) / 2.0 /
                       attention.sizes.back();
  return std::min(1.0, busiest / Attention::Visibility::kAll + waste);
}

double EstimateSeconds(const Attention& attention, const PassContext& context) {
  AttentionShape all = ShapeOf(attention, context);
  std::vector<AttentionShape> kernels = {all};
  if (!context.target.capabilities().attention_sums_down) {
    AttentionShape& down = kernels.emplace_back(all);
    std::swap(down.rows, down.columns);
    std::erase_if(kernels[0].sums, [](const AttentionShape::Sum& sum) { return sum.down; });
    std::erase_if(down.sums, [](const AttentionShape::Sum& sum) { return !sum.down; });
    for (AttentionShape::Sum& sum : down.sums) sum.down = false;
    if (down.sums.empty()) kernels.pop_back();
  }
  double seconds = 0;
  for (const AttentionShape& shape : kernels) {
    const AttentionBlocks blocks =
        BestBlocks(context.target, shape).value_or(AttentionBlocks{shape.rows, shape.columns});
    const double bytes = 1.0 * shape.batch * (shape.rows + shape.columns) * shape.Terms() *
                         ByteWidth(shape.operand_type);
    seconds += AttentionSeconds(context.target, shape, blocks,
                                {ExecutedShare(attention, blocks), 0, bytes});
  }
  return seconds;
}

double EstimateStoredSeconds(const Attention& attention, const PassContext& context) {
  const AttentionShape shape = ShapeOf(attention, context);
  const auto matmul = [&](int64_t m, int64_t k, int64_t n) {
    return MatmulSeconds(context.target, {.batch = shape.batch,
                                          .m = m,
                                          .k = k,
                                          .n = n,
                                          .operand_type = shape.operand_type,
                                          .allow_tf32 = shape.allow_tf32});
  };
  double seconds = 0, bytes_for_score = 0;
  for (const int64_t depth : shape.depths) {
    seconds += matmul(shape.rows, depth, shape.columns);
    bytes_for_score += ByteWidth(ElementType::kF32);
  }
  for (const AttentionShape::Sum& sum : shape.sums) {
    if (sum.width > 0) {
      seconds += sum.down ? matmul(shape.columns, shape.rows, sum.width)
                          : matmul(shape.rows, shape.columns, sum.width);
    }
    bytes_for_score += ByteWidth(shape.operand_type);
  }
  return seconds + KernelSeconds(context.target, bytes_for_score * Product(attention.sizes));
}

}  // namespace meshloom
