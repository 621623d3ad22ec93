// Dots and convolutions. Products are summed in 64 bits and rounded once.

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

// A dot as [batch, m, k] x [group, batch, k, n]. A plain dot has no group dimension.
class MatrixProduct {
 public:
  MatrixProduct(const Instruction& op, const DotAttrs& dot, DimSpan rhs_group, const Literal& lhs,
                const Literal& rhs, const std::optional<Jitter>& jitter)
      : shape_(op.shape),
        precision_(dot.precision),
        k_(Product(Pick(lhs.shape().dims(), dot.lhs_contracting))),
        noise_(Noise::OfProducts(op, lhs, rhs, k_, jitter)) {
    const Shape& left = lhs.shape();
    const Shape& right = rhs.shape();
    const Dims lhs_free = Complement(left.rank(), Concat(dot.lhs_batch, dot.lhs_contracting));
    const Dims rhs_leading = Concat(rhs_group, dot.rhs_batch, dot.rhs_contracting);
    const Dims rhs_free = Complement(right.rank(), rhs_leading);
    lhs_order_ = Concat(dot.lhs_batch, lhs_free, dot.lhs_contracting);
    lhs_ = Arranged(lhs, lhs_order_, op.type(), precision_, noise_);
    rhs_ = Arranged(rhs, Concat(rhs_leading, rhs_free), op.type(), precision_, noise_);
    batch_ = Product(Pick(left.dims(), dot.lhs_batch));
    m_ = Product(Pick(left.dims(), lhs_free));
    n_ = Product(Pick(right.dims(), rhs_free));
  }

  const Dims& lhs_order() const { return lhs_order_; }

  // `groups` gives each left element a group, or -1 to leave it out. The group picks a right
  // matrix if there is one for each, and otherwise a result matrix.
  Literal Multiply(const Words& groups = {}, bool grouped_rhs = false) const {
    Words sums(shape_.element_count(), 0);
    for (int64_t i = 0; i < lhs_.size(); ++i) {
      const int64_t group = groups.empty() ? 0 : groups[i];
      if (group < 0) continue;
      const int64_t row = i / k_;
      const int64_t rhs_row = ((grouped_rhs ? group : 0) * batch_ + row / m_) * k_ + i % k_;
      const int64_t sum_row = (grouped_rhs ? 0 : group) * batch_ * m_ + row;
      AddScaled(shape_.type(), lhs_[i], rhs_.data() + rhs_row * n_, sums.data() + sum_row * n_, n_);
    }
    return FromSums(shape_, std::move(sums), precision_, noise_);
  }

 private:
  Shape shape_;
  DotPrecision precision_;
  int64_t k_;
  Noise noise_;
  Dims lhs_order_;
  Words lhs_;
  Words rhs_;
  int64_t batch_ = 0;
  int64_t m_ = 0;
  int64_t n_ = 0;
};

// From sizes [..., groups], the group of each of `length` positions: [..., length].
Literal GroupOfEachPosition(const Literal& sizes, int64_t length) {
  const int64_t last = sizes.shape().rank() - 1;
  const int64_t group_count = sizes.shape().dim(last);
  const Shape shape = sizes.shape().WithType(ElementType::kS64).WithDim(last, length);
  Words groups(shape.element_count(), -1);
  for (int64_t row = 0; row * length < groups.size(); ++row) {
    int64_t position = 0;
    for (int64_t group = 0; group < group_count; ++group) {
      const int64_t size =
          std::clamp<int64_t>(IndexAt(sizes, row * group_count + group), 0, length - position);
      std::fill_n(groups.begin() + row * length + position, size, group);
      position += size;
    }
  }
  return FromWords(shape, groups);
}

Dims Spatial(const Dims& labels) { return {labels.begin() + 2, labels.end()}; }

}  // namespace

Literal Dot(const Instruction& op, const Literal& lhs, const Literal& rhs,
            const std::optional<Jitter>& jitter) {
  return MatrixProduct(op, op.as<DotAttrs>(), {}, lhs, rhs, jitter).Multiply();
}

Literal RaggedDot(const Instruction& op, ArraySpan operands, const std::optional<Jitter>& jitter) {
  const auto& attrs = op.as<RaggedDotAttrs>();
  const DotAttrs& dot = attrs.dot;
  const MatrixProduct product(op, dot, attrs.rhs_group, operands[0], operands[1], jitter);
  const int64_t ragged = attrs.lhs_ragged[0];
  if (Contains(dot.lhs_batch, ragged)) return product.Multiply();

  const Shape& lhs = operands[0].shape();
  Dims dims = attrs.RowDims(lhs.rank());
  dims.resize(operands[2].shape().rank() - 1);
  dims.push_back(ragged);
  const Literal groups =
      Broadcasted(GroupOfEachPosition(operands[2], lhs.dim(ragged)), lhs.dims(), dims);
  return product.Multiply(ToWords(Transposed(groups, product.lhs_order())), !attrs.contracts());
}

Literal Convolution(const Instruction& op, const Literal& input, const Literal& kernel,
                    const std::optional<Jitter>& jitter) {
  const auto& attrs = op.as<ConvolutionAttrs>();
  const auto& [in, weights, out] = attrs.labels;
  const int64_t terms =
      Product(Pick(kernel.shape().dims(), Concat({weights[1]}, Spatial(weights))));
  const Noise noise = Noise::OfProducts(op, input, kernel, terms, jitter);
  const Words image =
      Arranged(input, Concat({in[0]}, Spatial(in), {in[1]}), op.type(), attrs.precision, noise);
  const Words filter = Arranged(kernel, Concat(Spatial(weights), {weights[1], weights[0]}),
                                op.type(), attrs.precision, noise);
  const Dims order = Concat({out[0]}, Spatial(out), {out[1]});

  const Dims image_sizes = Pick(input.shape().dims(), Spatial(in));
  const Dims counts = Pick(op.dims(), Spatial(out));
  const int64_t pixels = Product(image_sizes);
  const int64_t positions = Product(counts);
  const int64_t batch = op.shape.dim(out[0]);
  const int64_t in_features = input.shape().dim(in[1]);
  const int64_t out_features = op.shape.dim(out[1]);
  const int64_t groups = attrs.feature_group_count * attrs.batch_group_count;
  const int64_t group_in = kernel.shape().dim(weights[1]);
  const int64_t group_out = out_features / groups;
  // How far apart in the image the inputs of consecutive groups lie.
  const int64_t group_step = attrs.batch_group_count > 1 ? batch * pixels * in_features : group_in;

  Words sums(op.shape.element_count(), 0);
  WindowTaps taps(attrs.window, image_sizes);
  Dims position(counts.size(), 0);
  for (int64_t n = 0; n < batch * positions; ++n, NextIndex(position, counts)) {
    for (const Tap& tap : taps.At(position)) {
      const int64_t pixel = (n / positions * pixels + tap.operand) * in_features;
      for (int64_t group = 0; group < groups; ++group) {
        for (int64_t i = 0; i < group_in; ++i) {
          const int64_t row = (tap.window * group_in + i) * out_features + group * group_out;
          AddScaled(op.type(), image[pixel + group * group_step + i], filter.data() + row,
                    sums.data() + n * out_features + group * group_out, group_out);
        }
      }
    }
  }
  return Transposed(
      FromSums(op.shape.WithDims(Pick(op.dims(), order)), std::move(sums), attrs.precision, noise),
      InversePermutation(order));
}

}  // namespace meshloom::evaluator
