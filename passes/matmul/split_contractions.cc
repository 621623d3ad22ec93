#include "passes/matmul/split_contractions.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "passes/matmul/dot_shape.h"

namespace meshloom {
namespace {

constexpr int64_t kTileSide = 128;
constexpr int64_t kShortestPiece = 2048;
// Below this the partial results would cost about as much as the split saves.
constexpr int64_t kFewestPieces = 8;

// Merges an operand's contracting dimensions, if they follow one another; null otherwise.
Instruction* WithOneContractingDim(Builder& b, Instruction* x, const Dims& contracting) {
  if (contracting != Sequence(contracting.front(), contracting.back() + 1)) return nullptr;
  const DimSpan dims = x->dims();
  return b.Reshape(x, Concat(dims.first(contracting.front()), {Product(Pick(dims, contracting))},
                             dims.subspan(contracting.back() + 1)));
}

Instruction* InPieces(Builder& b, Instruction* x, int64_t dim, int64_t pieces, int64_t length) {
  Dims dims = x->shape.WithDim(dim, length).dims();
  dims.insert(dims.begin() + dim, pieces);
  return b.Reshape(b.SliceInDim(x, dim, 0, pieces * length), dims);
}

bool SplitContraction(Builder& b, Instruction& dot, const PassContext& context) {
  const std::optional<MatmulShape> shape = LibraryShapeOf(dot, context.options);
  const DotAttrs& attrs = dot.as<DotAttrs>();
  if (!shape || !attrs.lhs_batch.empty() || shape->m * shape->n == 1) return false;
  const int64_t tiles = CeilDiv(shape->m, kTileSide) * CeilDiv(shape->n, kTileSide);
  const int64_t pieces = std::min(context.target.processors / tiles, shape->k / kShortestPiece);
  if (pieces < kFewestPieces) return false;
  Instruction* lhs = WithOneContractingDim(b, dot.operand(0), attrs.lhs_contracting);
  Instruction* rhs = WithOneContractingDim(b, dot.operand(1), attrs.rhs_contracting);
  if (lhs == nullptr || rhs == nullptr) return false;

  const int64_t left = attrs.lhs_contracting[0];
  const int64_t right = attrs.rhs_contracting[0];
  const int64_t length = shape->k / pieces / kMatrixAlignment * kMatrixAlignment;
  const ElementType wide = ComputeType(dot.type());
  Instruction* partial =
      b.Dot(InPieces(b, lhs, left, pieces, length), InPieces(b, rhs, right, pieces, length),
            {{left}, {left + 1}, {right}, {right + 1}, attrs.precision}, wide);
  Instruction* sum =
      b.Reduce(partial, b.Fill(Shape::Scalar(wide), 0), {0}, b.Combiner(Opcode::kAdd, wide));
  if (const int64_t done = pieces * length; done < shape->k) {
    sum = b.Binary(
        Opcode::kAdd, sum,
        b.Dot(b.SliceInDim(lhs, left, done, shape->k), b.SliceInDim(rhs, right, done, shape->k),
              {{}, {left}, {}, {right}, attrs.precision}, wide));
  }
  dot.ReplaceWith(b.Convert(sum, dot.type()));
  return true;
}

}  // namespace

absl::StatusOr<bool> SplitContractions(Module& module, PassContext& context) {
  if (context.target.capabilities().splits_long_contractions) return false;
  return RewriteEach(module, Opcode::kDot, [&](Builder& b, Instruction& dot) {
    return SplitContraction(b, dot, context);
  });
}

}  // namespace meshloom
