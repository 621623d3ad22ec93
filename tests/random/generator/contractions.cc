#include <algorithm>
#include <cmath>
#include <utility>

#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

// Operands whose products can be summed exactly.
struct Factors {
  Value lhs;
  Value rhs;
  ElementType result_type;
  double bound;
};

Factors FactorsFor(Scope& s, Value lhs, const Dims& rhs_sizes, double terms) {
  if (lhs.type() == ElementType::kPred) lhs = s.Cast(lhs, ElementType::kBF16);
  ElementType type = lhs.type();
  terms = std::max(terms, 1.0);
  if (4 * terms > ExactLimit(type) || s.draw.Chance(0.3)) type = ComputeType(type);
  const double bound = std::sqrt(ExactLimit(type) / terms);
  lhs = s.Bounded(lhs, bound);
  const Value rhs = s.Shaped(lhs.shape().WithDims(rhs_sizes), bound);
  return {lhs, rhs, type, lhs.bound * rhs.bound * terms};
}

DotAttrs DrawLeftDims(Scope& s, int64_t rank) {
  DotAttrs dot;
  for (int64_t dim : s.draw.Permutation(rank)) {
    if (s.draw.Chance(dot.lhs_contracting.empty() ? 0.9 : 0.15)) {
      dot.lhs_contracting.push_back(dim);
    } else if (s.draw.Chance(0.25)) {
      dot.lhs_batch.push_back(dim);
    }
  }
  return dot;
}

// Returns where the right operand has its batch dimensions, its contracting ones, and the rest.
Dims DrawRightDims(Scope& s, int64_t rank, DotAttrs& dot) {
  Dims places = s.draw.Permutation(rank);
  const int64_t batch = dot.lhs_batch.size();
  dot.rhs_batch = Pick(places, Sequence(0, batch));
  dot.rhs_contracting = Pick(places, Sequence(batch, batch + dot.lhs_contracting.size()));
  return places;
}

void Dot(Scope& s) {
  const Value lhs = s.AnyOfRank(s.draw.OneOf({1, 2, 2, 3}));
  Value product = RandomDot(s, lhs, 2);
  // What libraries fuse into a matmul: a bias, then a ReLU.
  if (product.rank() > 0 && s.draw.Chance(0.3)) {
    const Value bias = s.Shaped(product.shape().WithDims({product.dims().back()}), 3);
    product.op =
        s.b.Binary(kAdd, product.op, s.b.Broadcast(bias.op, product.dims(), {product.rank() - 1}));
    product.bound += bias.bound;
    if (s.draw.Chance(0.5))
      product.op = s.b.Binary(kMaximum, product.op, s.b.Fill(product.shape(), 0));
  }
  s.Keep(product);
}

// A tensor-parallel layer, with shardings that call for an all-gather before its dots or a
// reduce-scatter after them.
void ParallelLayer(Scope& s) {
  const MeshPtr& mesh = s.place.meshes[0];
  const Dims free_axes = Complement(mesh->axes.size(), s.place.manual);
  if (free_axes.empty()) return;
  const Axes ring = WholeAxes(*mesh, {s.draw.OneOf(free_axes)});
  const auto split = [&](Instruction* x, int64_t dim) {
    Sharding sharding = {mesh, std::vector<DimSharding>(x->shape.rank()),
                         WholeAxes(*mesh, s.place.manual)};
    sharding.dims[dim].axes = MergeAxes(ring);
    return s.Constrain(x, std::move(sharding));
  };
  const auto size = [&] {
    return AxesSize(ring) * s.draw.Integer(1, 2 + std::min<int64_t>(s.draw.scale(), 512)) +
           s.draw.Chance(0.05);
  };
  const Dims sizes =
      s.draw.Chance(0.5) ? Dims{size(), size()} : Dims{s.draw.Integer(1, 3), size(), size()};
  const int64_t last = sizes.size() - 1;
  const bool gathers = s.draw.Chance(0.6);

  Value x = s.Shaped(
      Shape(s.draw.OneOf({ElementType::kF32, ElementType::kBF16, ElementType::kS32}), sizes), 2);
  x.op = split(x.op, gathers ? s.draw.Integer(0, last) : last);
  for (int64_t dots = gathers ? s.draw.Integer(1, 3) : 1; dots > 0; --dots) {
    const int64_t contracted = s.draw.Integer(0, 1);
    Dims weight_sizes(2, size());
    weight_sizes[contracted] = sizes[last];
    const Factors f = FactorsFor(s, x, weight_sizes, sizes[last]);
    Instruction* weights = split(f.rhs.op, gathers ? 1 - contracted : contracted);
    Instruction* y =
        s.b.Dot(f.lhs.op, weights, {.lhs_contracting = {last}, .rhs_contracting = {contracted}},
                f.result_type);
    s.Keep({split(y, gathers ? last : s.draw.Integer(0, last)), f.bound});
  }
}

void Convolution(Scope& s) {
  const int64_t rank = 2 + s.draw.OneOf({1, 1, 2});
  const Value x = s.Resized(s.Any(), s.draw.Sizes(rank, 500));
  if (x.shape().element_count() == 0) return;
  ConvolutionAttrs attrs = {
      .labels = {s.draw.Permutation(rank), s.draw.Permutation(rank), s.draw.Permutation(rank)}};
  const Dims input = Pick(x.dims(), attrs.labels.input);
  const int64_t groups = s.draw.OneOf({int64_t{1}, int64_t{1}, int64_t{2}, input[1]});
  if (input[0] % groups == 0 && s.draw.Chance(0.4)) {
    attrs.batch_group_count = groups;
  } else if (input[1] % groups == 0) {
    attrs.feature_group_count = groups;
  }
  Dims kernel = {groups * s.draw.Integer(1, 3), input[1] / attrs.feature_group_count};
  for (int64_t i = 2; i < rank; ++i) {
    attrs.window.push_back(s.draw.Sliding(input[i]));
    attrs.window.back().reversed = s.draw.Chance(0.15);
    kernel.push_back(attrs.window.back().size);
  }
  if (Product(kernel) > 3000) return;
  const int64_t terms = Product(kernel) / kernel[0];
  const Factors f = FactorsFor(s, x, Pick(kernel, InversePermutation(attrs.labels.kernel)), terms);
  s.Keep(
      {s.b.Add(kConvolution, Shape::Scalar(f.result_type), {f.lhs.op, f.rhs.op}, attrs), f.bound});
}

// Ragged along any dimension. The groups never overrun, but may fall short.
void RaggedDot(Scope& s) {
  const Value x = s.Resized(s.Any(), s.draw.Sizes(s.draw.OneOf({2, 2, 3, 3, 4}), 600));
  RaggedDotAttrs attrs = {DrawLeftDims(s, x.rank()), {s.draw.Integer(0, x.rank() - 1)}};
  DotAttrs& dot = attrs.dot;
  const int64_t ragged = attrs.lhs_ragged[0];
  const int64_t groups = s.draw.Integer(1, 4);
  const Dims bound = Concat(dot.lhs_batch, dot.lhs_contracting);
  Dims rhs_sizes = Concat(Pick(x.dims(), bound), {s.draw.Integer(1, 9)});
  if (!Contains(bound, ragged)) rhs_sizes.push_back(groups);
  const Dims places = DrawRightDims(s, rhs_sizes.size(), dot);
  if (!Contains(bound, ragged)) attrs.rhs_group = {places.back()};

  Dims lists = attrs.RowDims(x.rank());
  lists.erase(s.draw.Chance(0.3) ? lists.begin() : std::ranges::find(lists, ragged), lists.end());
  Instruction* sizes = s.Indices(Shape(ElementType::kS32, Concat(Pick(x.dims(), lists), {groups})),
                                 0, x.dims()[ragged] / groups);
  const Factors f = FactorsFor(s, x, Pick(rhs_sizes, InversePermutation(places)),
                               Product(Pick(x.dims(), dot.lhs_contracting)));
  s.Keep({s.b.Add(kRaggedDot, Shape::Scalar(f.result_type), {f.lhs.op, f.rhs.op, sizes}, attrs),
          f.bound});
}

}  // namespace

Value RandomDot(Scope& s, Value lhs, double headroom) {
  DotAttrs dot = DrawLeftDims(s, lhs.rank());
  const Dims bound = Pick(lhs.dims(), Concat(dot.lhs_batch, dot.lhs_contracting));
  int64_t room = std::max<int64_t>(3000 / std::max<int64_t>(Product(bound), 1), 1);
  if (s.draw.full_size()) room = 1;  // The scale alone leaves a model's width.
  const Dims sizes = Concat(bound, s.draw.Sizes(s.draw.OneOf({0, 1, 1, 1, 1, 2}), room));
  const Dims places = DrawRightDims(s, sizes.size(), dot);

  const double terms = std::max<double>(Product(Pick(lhs.dims(), dot.lhs_contracting)), 1);
  const Factors f = FactorsFor(s, lhs, Pick(sizes, InversePermutation(places)), terms * headroom);
  return {s.b.Dot(f.lhs.op, f.rhs.op, dot, f.result_type), f.bound / headroom};
}

Makers ContractionMakers() {
  return {{12, Dot}, {6, ParallelLayer}, {3, Convolution}, {1, RaggedDot}};
}

}  // namespace meshloom::random_programs
