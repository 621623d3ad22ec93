#include <algorithm>

#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/composite/parts.h"
#include "ir/ops/factors.h"
#include "ir/rewrite.h"

namespace meshloom {
namespace {

using namespace shape_rules;

absl::StatusOr<Shape> RaggedDotShape(const ShapeQuery& query) {
  const auto& attrs = query.attrs.as<RaggedDotAttrs>();
  const Shape& lhs = query.operands[0]->shape;
  const Shape& rhs = query.operands[1]->shape;
  const Shape& sizes = query.operands[2]->shape;
  MESHLOOM_TRY(CheckOneDim(attrs.lhs_ragged, lhs.rank()));
  MESHLOOM_ASSIGN(Dims dims, DotDims(lhs, rhs, attrs.dot, attrs.rhs_group));
  if (sizes.rank() == 0 || !IsInteger(sizes.type())) {
    return BadInput("the group sizes are ", sizes.ToString(), ", but must be a list of integers");
  }

  const int64_t ragged = attrs.lhs_ragged[0];
  const int64_t groups = sizes.dims().back();
  Dims expected;
  for (int64_t dim : attrs.RowDims(lhs.rank())) {
    if (dim == ragged || sizes.rank() == 1) break;
    expected.push_back(lhs.dim(dim));
  }
  expected.push_back(groups);
  MESHLOOM_TRY(ExpectShape("the list of group sizes", sizes, sizes.WithDims(expected)));

  const bool has_group_dim = !attrs.contracts() && !Contains(attrs.dot.lhs_batch, ragged);
  MESHLOOM_TRY(ExpectCount("rhs_group_dims", attrs.rhs_group.size(), has_group_dim ? 1 : 0));
  if (has_group_dim) MESHLOOM_TRY(ExpectCount("groups", rhs.dim(attrs.rhs_group[0]), groups));
  if (attrs.contracts()) dims.insert(dims.begin(), groups);
  return Shape(ContractionType(query), std::move(dims));
}

// A list of group sizes stays whole: each device works out its own from it. With several lists,
// devices divide the lists among them, and neither the rows of one nor its groups.
ShardingRule RaggedDotFactors(const Instruction& op) {
  ShardingRule rule = WholeFactors(op);
  const auto& ragged = op.as<RaggedDotAttrs>();
  const Shape& sizes = op.operand(2)->shape;
  const int64_t row_dim = ragged.lhs_ragged[0];
  AddDotFactors(rule, op, ragged.dot, ragged.contracts() ? 1 : 0, ragged.rhs_group);
  if (sizes.rank() > 1 || Contains(ragged.dot.lhs_batch, row_dim)) {
    const Dims lists = Pick(rule.operands[0], ragged.RowDims(op.operand(0)->shape.rank()));
    std::copy_n(lists.begin(), sizes.rank() - 1, rule.operands[2].begin());
    const int64_t rows = rule.operands[0][row_dim];
    for (Dims& array : rule.operands) std::ranges::replace(array, rows, ShardingRule::kWhole);
    std::ranges::replace(rule.results[0], rows, ShardingRule::kWhole);
  } else if (ragged.contracts()) {
    rule.results[0][0] = rule.Add(Factor::Kind::kParallel, sizes.dim(0));
  } else {
    rule.operands[1][ragged.rhs_group[0]] = rule.Add(Factor::Kind::kSummed, sizes.dim(0));
  }
  return rule;
}

// Each element on the left meets one row of one matrix on the right.
double RaggedDotFlops(const Instruction& op) {
  const auto& attrs = op.as<RaggedDotAttrs>();
  const Shape& rhs = op.operand(1)->shape;
  const Dims bound = Concat(attrs.dot.rhs_batch, attrs.dot.rhs_contracting, attrs.rhs_group);
  return 2.0 * op.operand(0)->shape.element_count() *
         Product(Pick(rhs.dims(), Complement(rhs.rank(), bound)));
}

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

// Makes a ragged dot with one dimension of rows and one list of group sizes.
//
//   Before:  y[b, m, n] = ragged-dot(x[b, m, k], w[b, g, k, n], sizes[b, g])
//   After:   order = the b * m rows, sorted by batch and group, with those of no group last
//            z = ragged-dot(x[order], w as [b * g, k, n], sizes as [b * g])
//            y = z, back in the rows' own order
//
// Rows are moved and weights are not, so the work stays in proportion to the rows. A ragged batch
// dimension changes nothing about a product, which becomes a plain dot.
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

// The state of the loop over groups.
enum Slot : uint8_t { kGroup, kStart, kLhs, kRhs, kSizes, kResult };

Instruction* SizeOfGroup(Builder& b, InstructionSpan state, int64_t rows) {
  Instruction* size = b.Reshape(b.DynamicSliceInDim(state[kSizes], 0, state[kGroup], 1), {});
  return b.Binary(Opcode::kMinimum, size,
                  b.Binary(Opcode::kSubtract, b.Index(rows), state[kStart]));
}

// Adds to the result the product of a group that has at most `window` rows.
Computation* GroupProduct(const Instruction& op, const Shape& state_shape, int64_t window) {
  const auto& attrs = op.as<RaggedDotAttrs>();
  const int64_t row_dim = attrs.lhs_ragged[0], rows = op.operand(0)->shape.dim(row_dim);
  Builder b(*op.parent().parent().AddComputation("group"), op.origin);
  const Instructions state = ResultsOf(b, b.Parameter(state_shape));
  Instruction* first = b.Binary(Opcode::kMinimum, state[kStart], b.Index(rows - window));
  Instruction* size = SizeOfGroup(b, state, rows);
  const auto in_window = [&](Slot slot, int64_t dim) {
    return b.DynamicSliceInDim(state[slot], dim, first, window);
  };
  const auto in_group = [&](Instruction* x, int64_t dim, Instruction* otherwise) {
    Instruction* row = b.Binary(Opcode::kAdd, b.Iota(x->shape.WithType(ElementType::kS32), dim),
                                b.Binary(Opcode::kSubtract, first, state[kStart]));
    x = b.Select(b.Compare(Comparison::kGe, row, b.Index(0)), x, otherwise);
    return b.Select(b.Compare(Comparison::kLt, row, size), x, otherwise);
  };
  Instruction* part = nullptr;
  if (attrs.contracts()) {
    const auto masked = [&](Slot slot, int64_t dim) {
      return in_group(in_window(slot, dim), dim, b.Fill(Shape::Scalar(state[slot]->type()), 0));
    };
    Instruction* lhs = masked(kLhs, row_dim);
    part = b.Dot(lhs, masked(kRhs, attrs.dot.rhs_contracting[0]), attrs.dot, op.type());
    part = b.Reshape(part, op.shape.WithDim(0, 1).dims());
  } else {
    Instruction* matrix = b.DynamicSliceInDim(state[kRhs], attrs.rhs_group[0], state[kGroup], 1);
    part = b.Dot(in_window(kLhs, row_dim), matrix, attrs.dot, op.type());
    part = b.Reshape(part, op.shape.WithDim(0, window).dims());
    part = in_group(part, 0, in_window(kResult, 0));
  }
  b.computation().set_root(
      b.DynamicUpdateInDim(state[kResult], part, 0, attrs.contracts() ? state[kGroup] : first));
  return &b.computation();
}

// What a flat ragged dot means: a plain dot for each group. Shapes are static, so each takes the
// smallest power of two of rows that holds it, which at most doubles the work.
Instruction* GroupByGroup(Builder& b, const Instruction& op) {
  const int64_t rows = op.operand(0)->shape.dim(op.as<RaggedDotAttrs>().lhs_ragged[0]);
  const Shape wide = Shape::Scalar(ElementType::kS64);
  Instruction* sizes = b.Convert(op.operand(2), ElementType::kS64);
  sizes = b.Clamp(b.FillInteger(wide, 0), sizes, b.FillInteger(wide, rows));
  Instruction* start = b.Tuple({b.Index(0), b.Index(0), op.operand(0), op.operand(1),
                                b.Convert(sizes, ElementType::kS32), b.Fill(op.shape, 0)});

  Builder test(*op.parent().parent().AddComputation("more_groups"), op.origin);
  Instruction* group = test.Element(test.Parameter(start->shape), kGroup);
  test.computation().set_root(
      test.Compare(Comparison::kLt, group, test.Index(sizes->shape.dim(0))));

  Builder body(*op.parent().parent().AddComputation("next_group"), op.origin);
  Instructions state = ResultsOf(body, body.Parameter(start->shape));
  Instruction* size = SizeOfGroup(body, state, rows);
  Instruction* doublings = body.Index(0);
  std::vector<Computation*> branches;
  for (int64_t window = 1; window < 2 * rows; window *= 2) {
    branches.push_back(GroupProduct(op, start->shape, std::min(window, rows)));
    Instruction* larger = body.Compare(Comparison::kGt, size, body.Index(std::min(window, rows)));
    doublings = body.Binary(Opcode::kAdd, doublings, body.Convert(larger, ElementType::kS32));
  }
  Instructions operands(1 + branches.size(), body.Tuple(state));
  operands[0] = doublings;
  state[kResult] = body.Add(Opcode::kConditional, operands, {}, branches);
  state[kGroup] = body.Binary(Opcode::kAdd, state[kGroup], body.Index(1));
  state[kStart] = body.Binary(Opcode::kAdd, state[kStart], size);
  body.computation().set_root(body.Tuple(state));
  return b.Element(b.Add(Opcode::kWhile, {start}, {}, {&test.computation(), &body.computation()}),
                   kResult);
}

bool IsFlatRaggedDot(const Instruction& op) {
  return op.as<RaggedDotAttrs>().IsFlat(op.operand(0)->shape.rank());
}

Instruction* ExpandRaggedDot(const Instruction& op, Builder& b) {
  const auto is_empty = [](const Instruction* x) { return x->shape.element_count() == 0; };
  if (std::ranges::any_of(op.operands(), is_empty)) return b.Fill(op.shape, 0);
  return IsFlatRaggedDot(op) ? GroupByGroup(b, op) : Flatten(b, op);
}

}  // namespace

Dims RaggedDotAttrs::RowDims(int64_t lhs_rank) const {
  const Dims bound = Concat(dot.lhs_batch, dot.lhs_contracting);
  return contracts() ? bound : Concat(dot.lhs_batch, Complement(lhs_rank, bound));
}

OpInfo RaggedDotOp() {
  return Op(Opcode::kRaggedDot, "ragged-dot", 3, RaggedDotShape)
      .With<RaggedDotAttrs>()
      .Contracts<RaggedDotAttrs>(RaggedDotFlops)
      .Splits(RaggedDotFactors)
      // So that each device sorts only its own rows.
      .Decomposes(
          {"flatten-ragged-dots", ExpandRaggedDot, ModuleStage::kPartitioned, IsFlatRaggedDot});
}

}  // namespace meshloom
