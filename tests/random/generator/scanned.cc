// A loop over stacked layers whose weights are split, as in fully sharded training.

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/rewrite.h"
#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

// Small enough that bf16 holds every sum of a layer.
constexpr double kEntry = 2;
constexpr int64_t kWidest = 16;

class Layers {
 public:
  Layers(Scope& s, Axes axes)
      : s_(s),
        axes_(std::move(axes)),
        type_(s.draw.OneOf({ElementType::kF32, ElementType::kBF16, ElementType::kS32})),
        width_(AxesSize(axes_) * s.draw.Integer(1, kWidest / AxesSize(axes_))),
        trips_(s.draw.OneOf({0, 1, 2, 3, 4, 5, 6, 7, 8})),
        step_(s.draw.OneOf({1, 1, 2, -1})) {}

  void Build() {
    const Shape matrix(type_, {width_, width_});
    const Shape stack(type_, {std::max<int64_t>(trips_, 1), width_, width_});
    const int64_t dim = s_.draw.Integer(0, 1);
    const auto start = [&](const Shape& shape, int64_t split) {
      return Split(s_, s_.Shaped(shape, kEntry).op, split);
    };
    Instruction* initial = s_.b.Tuple({s_.b.Index(0), start(matrix, 0), start(stack, dim + 1),
                                       start(stack, dim + 1), start(matrix, dim)});
    Scope inner = s_.Inner(*s_.b.computation().parent().AddComputation("layer"));
    Layer(inner, ResultsOf(inner.b, inner.b.Parameter(initial->shape)), dim);
    s_.Adopt(inner);
    Computation* test = CountsTo(s_, initial->shape, 0, trips_ * step_, step_);
    Instruction* loop = s_.b.Add(kWhile, {initial}, WhileAttrs{}, {test, &inner.b.computation()});
    for (const int64_t index : {1, 3, 4}) {
      s_.Keep({s_.b.Element(loop, index), kEntry * (trips_ + 1)});
    }
  }

 private:
  // Whole if `dim` is negative.
  Instruction* Split(Scope& s, Instruction* x, int64_t dim) const {
    const MeshPtr& mesh = s.place.meshes[0];
    Sharding sharding = {mesh, std::vector<DimSharding>(x->shape.rank()),
                         WholeAxes(*mesh, s.place.manual)};
    if (dim >= 0) sharding.dims[dim].axes = MergeAxes(axes_);
    return s.Constrain(x, std::move(sharding));
  }

  // The state is the counter, the rows, the weights, a stack of gradients and their running sum.
  void Layer(Scope& s, Instructions state, int64_t dim) const {
    Builder& b = s.b;
    const Shape matrix = state[1]->shape;
    const auto product = [&](Instruction* lhs, Instruction* rhs, int64_t contracted,
                             int64_t split) {
      Instruction* dot =
          b.Dot(lhs, rhs, {.lhs_contracting = {contracted}, .rhs_contracting = {0}}, type_);
      return s.Bounded({Split(s, dot, split), width_ * kEntry * kEntry}, kEntry).op;
    };
    Instruction* layer = b.Binary(kDivide, state[0], b.Index(step_));
    if (s.draw.Chance(0.5)) layer = b.Binary(kSubtract, b.Index(trips_ - 1), layer);
    Instruction* shard = b.Reshape(b.DynamicSliceInDim(state[2], 0, layer, 1), matrix.dims());
    Instruction* weights = Split(s, Split(s, shard, dim), -1);

    Instruction* rows = Split(s, state[1], 0);
    s.Keep({product(rows, weights, 1, 0), kEntry});
    s.Grow(s.draw.Integer(0, 3));
    Instruction* next = Split(s, s.Fitted(s.Any(), matrix, kEntry).op, 0);
    if (s.draw.Chance(0.3)) next = product(next, weights, 1, 0);
    state[1] = next;
    if (s.draw.Chance(0.7)) {
      Instruction* gradient = b.Reshape(product(rows, next, 0, dim), {1, width_, width_});
      state[3] = b.DynamicUpdateInDim(state[3], gradient, 0, layer);
    }
    if (s.draw.Chance(0.5)) {
      state[4] = b.Binary(kAdd, state[4], product(next, rows, 0, s.draw.Chance(0.7) ? dim : -1));
    }
    state[0] = b.Binary(kAdd, state[0], b.Index(step_));
    b.computation().set_root(b.Tuple(state));
  }

  Scope& s_;
  const Axes axes_;
  const ElementType type_;
  const int64_t width_;
  const int64_t trips_;
  const int64_t step_;
};

void ScannedLayers(Scope& s) {
  const Mesh& mesh = *s.place.meshes[0];
  Dims free_axes = Complement(mesh.axes.size(), s.place.manual);
  if (free_axes.empty() || s.place.depth >= 2 || !s.place.in_step) return;
  if (s.draw.Chance(0.4)) free_axes = {s.draw.OneOf(free_axes)};
  Axes axes = WholeAxes(mesh, free_axes);
  if (AxesSize(axes) <= kWidest) Layers(s, std::move(axes)).Build();
}

}  // namespace

Makers ScannedMakers() { return {{4, ScannedLayers}}; }

}  // namespace meshloom::random_programs
