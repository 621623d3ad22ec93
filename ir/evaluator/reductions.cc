#include <optional>
#include <vector>

#include "ir/evaluator/ops.h"

namespace meshloom::evaluator {
namespace {

// Folds elements of several arrays at once. Operands are the arrays, then any initial values.
class Accumulator {
 public:
  Accumulator(ArraySpan operands, const Dims& result_sizes, ScalarFunction& combiner)
      : operands_(operands), count_(combiner.result_count()), combiner_(combiner) {
    for (size_t k = 0; k < count_; ++k) {
      results_.emplace_back(operands[k].shape().WithDims(result_sizes));
    }
    for (const Literal& init : operands.subspan(count_)) inits_.push_back(WordAt(init, 0));
  }

  void Reset() { state_ = inits_; }
  void Add(int64_t offset) { Combine(state_, ElementAt(offset), state_); }
  void StoreAt(int64_t offset) {
    for (size_t k = 0; k < count_; ++k) SetWord(results_[k], offset, state_[k]);
  }

  const Arrays& results() const { return results_; }

 private:
  const Words& ElementAt(int64_t offset) {
    element_.resize(count_);
    for (size_t k = 0; k < count_; ++k) element_[k] = WordAt(operands_[k], offset);
    return element_;
  }

  // Either side may be empty, for the fold of nothing.
  void Combine(const Words& first, const Words& second, Words& result) {
    if (first.empty() || second.empty()) {
      result = first.empty() ? second : first;
      return;
    }
    for (size_t k = 0; k < count_; ++k) {
      combiner_.argument(k) = first[k];
      combiner_.argument(count_ + k) = second[k];
    }
    combiner_.Run();
    for (size_t k = 0; k < count_; ++k) result[k] = combiner_.result(k);
  }

  ArraySpan operands_;
  size_t count_;
  ScalarFunction& combiner_;
  Words inits_;
  Words state_;
  Words element_;
  Arrays results_;
};

}  // namespace

Arrays Reduce(const Instruction& op, ArraySpan operands, ScalarFunction& combiner) {
  const Shape& shape = operands[0].shape();
  const Dims kept = Complement(shape.rank(), op.as<DimensionsAttrs>().dimensions);
  const Dims starts = OffsetsAlong(shape, kept);
  const Dims offsets = OffsetsAlong(shape, Complement(shape.rank(), kept));
  Accumulator accumulator(operands, Pick(shape.dims(), kept), combiner);
  for (size_t n = 0; n < starts.size(); ++n) {
    accumulator.Reset();
    for (int64_t offset : offsets) accumulator.Add(starts[n] + offset);
    accumulator.StoreAt(n);
  }
  return accumulator.results();
}

Arrays Cumulative(const CumulativeAttrs& attrs, ArraySpan operands, ScalarFunction& combiner) {
  const Shape& shape = operands[0].shape();
  Dims offsets = OffsetsAlong(shape, {attrs.dimension});
  if (attrs.reverse) offsets = Dims(offsets.rbegin(), offsets.rend());
  Accumulator accumulator(operands, shape.dims(), combiner);
  for (int64_t start : OffsetsAlong(shape, Complement(shape.rank(), {attrs.dimension}))) {
    accumulator.Reset();
    for (int64_t offset : offsets) {
      accumulator.Add(start + offset);
      accumulator.StoreAt(start + offset);
    }
  }
  return accumulator.results();
}

}  // namespace meshloom::evaluator
