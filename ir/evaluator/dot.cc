// Products are summed in 64 bits and rounded once.

#include <algorithm>
#include <vector>

#include "ir/evaluator/ops.h"
#include "ir/evaluator/scalar_op.h"

namespace meshloom::evaluator {
namespace {

// The elements of `array`, transposed, as they enter the products of a contraction that gives a
// `result_type`.
Words Arranged(const Literal& array, DimSpan permutation, ElementType result_type,
               const DotPrecision& precision, const Noise& noise) {
  Words words = ToWords(Transposed(array, permutation));
  ElementType type = array.shape().type();
  const auto convert = [&](ElementType to) {
    for (Word& word : words) word = ConvertWord(type, to, word);
    type = to;
  };
  const DotAlgorithmInfo& algorithm = precision.info();
  if (IsFloat(result_type) && algorithm.operands) convert(*algorithm.operands);
  if (IsFloat(result_type) && algorithm.tf32) {
    for (Word& word : words)
      word = ReducePrecision(type, {kTf32ExponentBits, kTf32MantissaBits}, word);
  }
  if (IsFloat(type) != IsFloat(result_type)) convert(result_type);
  for (Word& word : words) word = noise(word);
  return words;
}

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
  const Words a = Arranged(lhs, Concat(dot.lhs_batch, lhs_free, dot.lhs_contracting), op.type(),
                           dot.precision, noise);
  const Words b = Arranged(rhs, Concat(rhs_leading, rhs_free), op.type(), dot.precision, noise);
  Words sums(op.shape.element_count(), 0);
  for (int64_t i = 0; i < a.size(); ++i) {
    const int64_t row = i / k;
    AddScaled(op.type(), a[i], b.data() + (row / m * k + i % k) * n, sums.data() + row * n, n);
  }
  return FromSums(op.shape, std::move(sums), dot.precision, noise);
}

}  // namespace meshloom::evaluator
