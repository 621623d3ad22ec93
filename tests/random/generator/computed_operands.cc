// Products whose operands a contraction kernel works out, at sizes that reach its vector paths.

#include <algorithm>
#include <utility>

#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

// No dequantized weight is larger, so every 16-bit float holds them.
constexpr double kLargestWeight = 64;

Instruction* Stored(Scope& s, ElementType type, const Dims& sizes, int64_t low, int64_t high) {
  return s.Parameter({type, sizes}, low, high).op;
}

int64_t AlignedOrNot(Draw& draw, int64_t most_vectors) {
  return draw.Integer(1, most_vectors) * draw.OneOf({8, 16, 32}) +
         (draw.Chance(0.15) ? draw.Integer(1, 7) : 0);
}

// Two codes from each byte, side by side or in the two halves of dimension `dim`.
Instruction* NibblesByHand(Scope& s, const Dims& sizes, int64_t dim) {
  Shape packed = Shape(ElementType::kU8, sizes).WithDim(dim, sizes[dim] / 2);
  Instruction* bytes = Stored(s, ElementType::kU8, packed.dims(), 0, 255);
  Instructions parts = {s.b.Binary(kAnd, bytes, s.b.FillInteger(packed, 15)),
                        s.b.Binary(kShiftRightLogical, bytes, s.b.FillInteger(packed, 4))};
  if (s.draw.Chance(0.3)) std::swap(parts[0], parts[1]);
  if (s.draw.Chance(0.3)) return s.b.Concatenate(parts, dim);
  Dims apart = packed.dims();
  apart.insert(apart.begin() + dim + 1, 1);
  for (Instruction*& part : parts) part = s.b.Reshape(part, apart);
  return s.b.Reshape(s.b.Concatenate(parts, dim + 1), sizes);
}

Instruction* LookUp(Scope& s, Instruction* codes, ElementType type) {
  return s.b.Add(kGather, {Stored(s, type, {16}, -9, 9), s.b.Convert(codes, ElementType::kS32)},
                 GatherAttrs{.collapsed_slice_dims = {0},
                             .start_index_map = {0},
                             .index_vector_dim = codes->shape.rank(),
                             .slice_sizes = {1}});
}

// From -16 to 16, as `type`.
Instruction* Codes(Scope& s, const Dims& sizes, ElementType type) {
  const int64_t dim = s.draw.Integer(sizes.size() - 2, sizes.size() - 1);
  if (sizes[dim] % 2 == 0 && s.draw.Chance(0.35)) {
    Instruction* codes = NibblesByHand(s, sizes, dim);
    return s.draw.Chance(0.3) ? LookUp(s, codes, type) : s.b.Convert(codes, type);
  }
  const ElementType stored = s.draw.OneOf({ElementType::kS8, ElementType::kS8, ElementType::kU8,
                                           ElementType::kS4, ElementType::kS4, ElementType::kU4,
                                           ElementType::kF8E4M3FN, ElementType::kF8E5M2});
  Instruction* codes =
      IsUnsigned(stored) ? Stored(s, stored, sizes, 0, 15) : Stored(s, stored, sizes, -8, 7);
  if (stored == ElementType::kU8 && s.draw.Chance(0.2)) return LookUp(s, codes, type);
  return s.b.Convert(codes, type);
}

// [experts, groups * run, columns], or without the first if there are none.
Instruction* QuantizedWeights(Scope& s, const Dims& experts, int64_t groups, int64_t run,
                              int64_t columns, ElementType type) {
  const int64_t first = experts.size();
  const Dims sizes = Concat(experts, {groups * run, columns});
  const Dims swap = Concat(Sequence(0, first), {first + 1, first});
  const ElementType wide = s.draw.Chance(0.2) ? ElementType::kF32 : type;
  Instruction* w = s.draw.Chance(0.35) ? s.b.Transpose(Codes(s, Pick(sizes, swap), wide), swap)
                                       : Codes(s, sizes, wide);
  w = s.b.Reshape(w, Concat(experts, {groups, run, columns}));
  const auto apply = [&](Opcode opcode, ElementType stored) {
    Dims dims = Concat(Sequence(0, first), {first, first + 2});
    std::erase_if(dims, [&](int64_t /*dim*/) { return s.draw.Chance(0.25); });
    Instruction* factor = s.b.Convert(Stored(s, stored, Pick(w->dims(), dims), -3, 3), wide);
    w = s.b.Binary(opcode, w, s.b.Broadcast(factor, w->dims(), dims));
  };
  if (s.draw.Chance(0.4))
    apply(s.draw.OneOf({kSubtract, kAdd}), s.draw.OneOf({ElementType::kS8, wide}));
  if (s.draw.Chance(0.85)) apply(kMultiply, wide);
  if (s.draw.Chance(0.15)) apply(kAdd, wide);
  return s.b.Convert(s.b.Reshape(w, sizes), type);
}

// [rows, columns] from -2 to 2, now and then gathered from a shorter table.
Instruction* Tokens(Scope& s, int64_t rows, int64_t columns, ElementType type) {
  if (s.draw.Chance(0.6)) return Stored(s, type, {rows, columns}, -2, 2);
  const int64_t table = s.draw.Integer(1, rows);
  return s.b.Add(
      kGather,
      {Stored(s, type, {table, columns}, -2, 2), Stored(s, ElementType::kS32, {rows}, -1, table)},
      GatherAttrs{.offset_dims = {1},
                  .collapsed_slice_dims = {0},
                  .start_index_map = {0},
                  .index_vector_dim = 1,
                  .slice_sizes = {1, columns}});
}

// They may overrun the rows, and some are negative.
Instruction* GroupSizes(Scope& s, int64_t groups, int64_t rows) {
  return Stored(s, ElementType::kS32, {groups}, s.draw.Chance(0.3) ? -2 : 0, 2 * rows / groups);
}

// These products are larger than most values, so later ops see only part of one.
void KeepProduct(Scope& s, Instruction* product, double bound) {
  if (s.draw.Chance(0.3))
    product = s.b.Transpose(product, s.draw.Permutation(product->shape.rank()));
  if (s.draw.Chance(0.4)) {
    product = s.b.Binary(kAdd, product, Stored(s, product->type(), product->dims(), -2, 2));
    bound += 2;
  }
  while (!s.Fits(product->dims())) {
    const int64_t dim = std::ranges::max_element(product->dims()) - product->dims().begin();
    product = s.b.Reduce(product, s.b.Fill(Shape::Scalar(product->type()), -bound), {dim},
                         s.b.Combiner(kMaximum, product->type()));
  }
  s.Keep({product, bound});
}

void QuantizedDot(Scope& s) {
  if (s.place.arguments == nullptr) return;
  const ElementType type =
      s.draw.OneOf({ElementType::kBF16, ElementType::kBF16, ElementType::kF16, ElementType::kF32});
  const int64_t rows = s.draw.OneOf({1, 1, 3, 8, 13, 16, 17, 40, 130});
  const int64_t groups = s.draw.Integer(1, s.draw.Chance(0.2) ? 48 : 9),
                run = s.draw.OneOf({1, 5, 8, 16, 32, 64, 128});
  const Dims experts = s.draw.Chance(0.25) ? Dims{s.draw.Integer(1, 4)} : Dims{};
  Instruction* w = QuantizedWeights(s, experts, groups, run, AlignedOrNot(s.draw, 6), type);
  Instruction* x = Tokens(s, rows, groups * run, type);
  const DotAttrs dot = {.lhs_contracting = {1}, .rhs_contracting = {std::ssize(experts)}};
  Instruction* product = nullptr;
  if (!experts.empty() && s.draw.Chance(0.7)) {
    product = s.b.Add(kRaggedDot, Shape::Scalar(ElementType::kF32),
                      {x, w, GroupSizes(s, experts[0], rows)}, RaggedDotAttrs{dot, {0}, {0}});
  } else if (s.draw.Chance(0.2)) {
    product = s.b.Dot(w, x, {.lhs_contracting = dot.rhs_contracting, .rhs_contracting = {1}},
                      ElementType::kF32);
  } else {
    product = s.b.Dot(x, w, dot, ElementType::kF32);
  }
  KeepProduct(s, product, 2 * kLargestWeight * groups * run);
}

// An expert layer's product, or one of its two gradients.
void ExpertDot(Scope& s) {
  if (s.place.arguments == nullptr) return;
  const ElementType type =
      s.draw.OneOf({ElementType::kBF16, ElementType::kBF16, ElementType::kF16, ElementType::kF32,
                    ElementType::kF64, ElementType::kS8, ElementType::kU8, ElementType::kF8E4M3FN});
  const int64_t rows = s.draw.OneOf({7, 64, 150, 700, 3000}),
                groups = s.draw.Integer(1, s.draw.Chance(0.2) ? 70 : 5);
  const int64_t depth = AlignedOrNot(s.draw, 5), columns = AlignedOrNot(s.draw, 5);
  Instruction* lhs = Tokens(s, rows, depth, type);
  const int64_t contracted = s.draw.Integer(0, 2);
  Instruction* rhs = contracted == 0 ? Tokens(s, rows, columns, type)
                                     : Stored(s, type,
                                              contracted == 1 ? Dims{groups, depth, columns}
                                                              : Dims{groups, columns, depth},
                                              -2, 2);
  const RaggedDotAttrs attrs = {
      {.lhs_contracting = {contracted == 0 ? 0 : 1}, .rhs_contracting = {contracted}},
      {0},
      contracted == 0 ? Dims{} : Dims{0}};
  KeepProduct(s,
              s.b.Add(kRaggedDot, Shape::Scalar(ComputeType(type)),
                      {lhs, rhs, GroupSizes(s, groups, rows)}, attrs),
              4.0 * std::max(rows, depth));
}

// Features are last, as in most models. With the other labels it is a kernel's gradient.
void ConvolutionLayer(Scope& s) {
  if (s.place.arguments == nullptr) return;
  const ElementType type = s.draw.OneOf({ElementType::kBF16, ElementType::kBF16, ElementType::kF16,
                                         ElementType::kF32, ElementType::kS8});
  const Dims image = {s.draw.Integer(1, 3), s.draw.Integer(3, 12), s.draw.Integer(3, 12),
                      AlignedOrNot(s.draw, 2)};
  const bool gradient = s.draw.Chance(0.35);
  ConvolutionAttrs attrs = {
      .window = {s.draw.Sliding(image[1]), s.draw.Sliding(image[2])},
      .labels = gradient ? ConvolutionLabels{{3, 0, 1, 2}, {3, 0, 1, 2}, {2, 3, 0, 1}}
                         : ConvolutionLabels{{0, 3, 1, 2}, {3, 2, 0, 1}, {0, 3, 1, 2}}};
  const bool depthwise = s.draw.Chance(0.2);
  if (depthwise) (gradient ? attrs.batch_group_count : attrs.feature_group_count) = image[3];
  const int64_t inputs = gradient ? image[0] : depthwise ? 1 : image[3];
  const Dims labelled = {depthwise ? image[3] : AlignedOrNot(s.draw, 2), inputs,
                         attrs.window[0].size, attrs.window[1].size};
  Instruction* kernel =
      Stored(s, type, Pick(labelled, InversePermutation(attrs.labels.kernel)), -2, 2);
  KeepProduct(s,
              s.b.Add(kConvolution, Shape::Scalar(ComputeType(type)),
                      {Stored(s, type, image, -2, 2), kernel}, attrs),
              4.0 * Product(labelled) / labelled[0]);
}

}  // namespace

Makers ComputedOperandMakers() {
  return {{4, QuantizedDot}, {2, ExpertDot}, {2, ConvolutionLayer}};
}

}  // namespace meshloom::random_programs
