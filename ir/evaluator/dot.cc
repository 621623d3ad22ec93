// Products are summed in 64 bits and rounded once.

#include <algorithm>
#include <vector>

#include "ir/evaluator/ops.h"
#include "ir/evaluator/scalar_op.h"

namespace meshloom::evaluator {
namespace {

// Reads an operand's elements as they enter the products of a dot that gives a `result_type`.
struct Factors {
  Word operator()(int64_t offset) const {
    Word word = WordAt(array, offset);
    ElementType type = array.shape().type();
    if (IsFloat(result_type) && algorithm.operands) {
      word = ConvertWord(type, *algorithm.operands, word);
      type = *algorithm.operands;
    }
    if (IsFloat(result_type) && algorithm.tf32) {
      word = ReducePrecision(type, {kTf32ExponentBits, kTf32MantissaBits}, word);
    }
    return noise(IsFloat(type) == IsFloat(result_type) ? word
                                                       : ConvertWord(type, result_type, word));
  }

  const Literal& array;
  ElementType result_type;
  const DotAlgorithmInfo& algorithm;
  const Noise& noise;
};

Literal FromSums(const Shape& shape, Words sums, const DotPrecision& precision,
                 const Noise& noise) {
  for (Word& sum : sums) sum = noise(sum);
  // A sum that is wider than the result is not rounded twice.
  const std::optional<ElementType> type = precision.info().sum;
  if (IsFloat(shape.type()) && type && IsNarrowFloat(*type)) {
    for (Word& sum : sums) sum = Narrow(*type, sum);
  }
  return FromWords(shape, sums);
}

// sum[j] += factor * row[j]
void AddScaled(ElementType type, Word factor, const Word* row, Word* sum, int64_t n) {
  if (!IsFloat(type)) {
    for (int64_t j = 0; j < n; ++j) sum[j] += factor * row[j];
    return;
  }
  for (int64_t j = 0; j < n; ++j) {
    sum[j] = AsWord(AsDouble(sum[j]) + AsDouble(factor) * AsDouble(row[j]));
  }
}

}  // namespace

// As [batch, m, k] x [batch, k, n].
Literal Dot(const Instruction& op, const Literal& lhs, const Literal& rhs,
            const std::optional<Jitter>& jitter) {
  const auto& dot = op.as<DotAttrs>();
  const Shape &left = lhs.shape(), &right = rhs.shape();
  const Dims lhs_free = Complement(left.rank(), Concat(dot.lhs_batch, dot.lhs_contracting));
  const Dims rhs_leading = Concat(dot.rhs_batch, dot.rhs_contracting);
  const Dims rhs_free = Complement(right.rank(), rhs_leading);
  const int64_t m = Product(Pick(left.dims(), lhs_free));
  const int64_t k = Product(Pick(left.dims(), dot.lhs_contracting));
  const int64_t n = Product(Pick(right.dims(), rhs_free));

  const Noise noise = Noise::OfProducts(op, lhs, rhs, k, jitter);
  const Factors a = {lhs, op.type(), dot.precision.info(), noise};
  const Literal matrices = Transposed(rhs, Concat(rhs_leading, rhs_free));
  Words b(right.element_count());
  const Factors of_matrices = {matrices, op.type(), a.algorithm, noise};
  for (int64_t i = 0; i < b.size(); ++i) b[i] = of_matrices(i);

  // The left side is read where it lies, since a convolution's windows make it large.
  const Dims rows = OffsetsAlong(left, Concat(dot.lhs_batch, lhs_free));
  const Dims terms = OffsetsAlong(left, dot.lhs_contracting);
  Words sums(op.shape.element_count(), 0);
  for (int64_t row = 0; row < rows.size(); ++row) {
    for (int64_t i = 0; i < k; ++i) {
      AddScaled(op.type(), a(rows[row] + terms[i]), b.data() + (row / m * k + i) * n,
                sums.data() + row * n, n);
    }
  }
  return FromSums(op.shape, std::move(sums), dot.precision, noise);
}

}  // namespace meshloom::evaluator
