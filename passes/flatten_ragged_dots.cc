#include "passes/flatten_ragged_dots.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "passes/argsort.h"

namespace meshloom {
namespace {

// Rows as [batch, outer, ragged, inner]. Each outer position cuts its rows into groups of its own,
// but those of one batch meet the same matrices.
struct RaggedRows {
  int64_t batch;
  int64_t outer;
  int64_t ragged;
  int64_t inner;

  int64_t count() const { return batch * outer * ragged * inner; }
};

struct RowGroups {
  Instruction* of_row;  // [rows]. One past the last group for a row that is in none.
  Instruction* sizes;   // [batch * groups]
};

Instruction* SumAlong(Builder& b, Instruction* x, int64_t dim) {
  return b.Reduce(x, b.Index(0), {dim}, b.Combiner(Opcode::kAdd, ElementType::kS32));
}

// `sizes` is s32[batch, outer, groups].
RowGroups FindRowGroups(Builder& b, Instruction* sizes, const RaggedRows& rows) {
  const int64_t groups = sizes->dims().back();
  Instruction* length = b.Index(rows.ragged);
  sizes = b.Clamp(b.Index(0), sizes, length);
  Instruction* totals = b.Add(Opcode::kCumulative, {sizes}, CumulativeAttrs{.dimension = 2},
                              {b.Combiner(Opcode::kAdd, ElementType::kS32)});
  Instruction* starts =
      b.Binary(Opcode::kMinimum, b.Binary(Opcode::kSubtract, totals, sizes), length);
  Instruction* ends = b.Binary(Opcode::kMinimum, totals, length);
  Instruction* counts =
      b.Binary(Opcode::kMultiply, SumAlong(b, b.Binary(Opcode::kSubtract, ends, starts), 1),
               b.Index(rows.inner));

  ends = b.Broadcast(ends, {rows.batch, rows.outer, rows.ragged, groups}, {0, 1, 3});
  Instruction* has_ended = b.Compare(Comparison::kLe, ends, b.Iota(ends->shape, 2));
  Instruction* group = SumAlong(b, b.Convert(has_ended, ElementType::kS32), 3);
  Instruction* first_of_batch =
      b.Binary(Opcode::kMultiply, b.Iota(group->shape, 0), b.Index(groups));
  group = b.Select(b.Compare(Comparison::kLt, group, b.Index(groups)),
                   b.Binary(Opcode::kAdd, first_of_batch, group), b.Index(rows.batch * groups));
  group = b.Broadcast(group, Concat(group->dims(), {rows.inner}), {0, 1, 2});
  return {b.Reshape(group, {rows.count()}), b.Reshape(counts, {rows.batch * groups})};
}

// Merges each of `parts` into one dimension. Together they name every dimension of x.
Instruction* MergeDims(Builder& b, Instruction* x, const std::vector<Dims>& parts) {
  Dims order, sizes;
  for (const Dims& part : parts) {
    order = Concat(order, part);
    sizes.push_back(Product(Pick(x->dims(), part)));
  }
  return b.Reshape(b.Transpose(x, order), sizes);
}

Instruction* TakeRows(Builder& b, Instruction* matrix, Instruction* rows) {
  return b.Add(Opcode::kGather, {matrix, rows},
               GatherAttrs{.offset_dims = {1},
                           .collapsed_slice_dims = {0},
                           .start_index_map = {0},
                           .index_vector_dim = 1,
                           .slice_sizes = {1, matrix->shape.dim(1)}});
}

Instruction* Flatten(Builder& b, const Instruction& op) {
  const auto& attrs = op.as<RaggedDotAttrs>();
  const DotAttrs& dot = attrs.dot;
  Instruction* lhs = op.operand(0);
  Instruction* rhs = op.operand(1);
  if (Contains(dot.lhs_batch, attrs.lhs_ragged[0])) return b.Dot(lhs, rhs, dot, op.type());

  const Dims row_dims = attrs.RowDims(lhs->shape.rank());
  const Dims row_sizes = Pick(lhs->dims(), row_dims);
  const int64_t batch_rank = dot.lhs_batch.size();
  const int64_t place = std::ranges::find(row_dims, attrs.lhs_ragged[0]) - row_dims.begin();
  const DimSpan before = DimSpan(row_sizes).first(place);
  const RaggedRows rows = {Product(before.first(batch_rank)), Product(before.subspan(batch_rank)),
                           row_sizes[place], Product(DimSpan(row_sizes).subspan(place + 1))};

  Instruction* sizes = b.Convert(op.operand(2), ElementType::kS32);
  const int64_t groups = sizes->dims().back();
  if (sizes->shape.rank() == 1) sizes = b.Broadcast(sizes, Concat(before, {groups}), {place});
  const RowGroups found =
      FindRowGroups(b, b.Reshape(sizes, {rows.batch, rows.outer, groups}), rows);
  Instruction* order = Argsort(b, found.of_row, /*descending=*/false)[1];
  const Dims lhs_columns =
      attrs.contracts() ? Complement(lhs->shape.rank(), row_dims) : dot.lhs_contracting;
  lhs = TakeRows(b, MergeDims(b, lhs, {row_dims, lhs_columns}), order);
  const Dims rhs_bound = Concat(dot.rhs_batch, attrs.rhs_group, dot.rhs_contracting);
  const Dims rhs_free = Complement(rhs->shape.rank(), rhs_bound);

  const auto multiply = [&](RaggedDotAttrs flat) {
    flat.dot.precision = dot.precision;
    return b.Add(Opcode::kRaggedDot, Shape::Scalar(op.type()), {lhs, rhs, found.sizes}, flat);
  };
  if (attrs.contracts()) {
    rhs = TakeRows(b, MergeDims(b, rhs, {rhs_bound, rhs_free}), order);
    Instruction* product = multiply({{.lhs_contracting = {0}, .rhs_contracting = {0}}, {0}});
    product = b.Reshape(product, {rows.batch, groups, lhs->shape.dim(1), rhs->shape.dim(1)});
    return b.Reshape(b.Transpose(product, {1, 0, 2, 3}), op.dims());
  }
  rhs = MergeDims(b, rhs, {Concat(dot.rhs_batch, attrs.rhs_group), dot.rhs_contracting, rhs_free});
  Instruction* product = multiply({{.lhs_contracting = {1}, .rhs_contracting = {1}}, {0}, {0}});
  return b.Reshape(TakeRows(b, product, Argsort(b, order, /*descending=*/false)[1]), op.dims());
}

}  // namespace

absl::StatusOr<bool> FlattenRaggedDots(Module& module, PassContext& /*context*/) {
  return RewriteEach(module, Opcode::kRaggedDot, [](Builder& b, Instruction& op) {
    if (op.as<RaggedDotAttrs>().IsFlat(op.operand(0)->shape.rank())) return false;
    const bool empty = std::ranges::any_of(op.operands(), [](const Instruction* operand) {
      return operand->shape.element_count() == 0;
    });
    ReplaceResults(b, op, {empty ? b.Fill(op.shape, 0) : Flatten(b, op)});
    return true;
  });
}

}  // namespace meshloom
