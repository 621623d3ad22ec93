#include <optional>
#include <ranges>
#include <vector>

#include "ir/evaluator/ops.h"
#include "ir/running_reduction.h"

namespace meshloom::evaluator {
namespace {

// Past this length, the quadratic cost of reducing each window afresh is too slow to be useful.
constexpr int64_t kLongestPlainRunningWindow = 256;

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

  // Stores the fold of each suffix of these elements.
  void StoreSuffixes(DimSpan offsets) {
    Reset();
    Words suffix;
    for (const int64_t offset : std::views::reverse(offsets)) {
      Combine(ElementAt(offset), suffix, suffix);
      Combine(inits_, suffix, state_);
      StoreAt(offset);
    }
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

// Calls visit(n, taps) for the n-th window of `x`.
void ForEachWindow(const Instruction& op, const Literal& x, DimSpan counts, auto&& visit) {
  WindowTaps taps(op.as<WindowAttrs>().window, x.shape().dims());
  Dims position(counts.size(), 0);
  for (int64_t n = 0, count = Product(counts); n < count; ++n, NextIndex(position, counts)) {
    visit(n, taps.At(position));
  }
}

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

Arrays ReduceWindow(const Instruction& op, ArraySpan operands, ScalarFunction& combiner) {
  const Dims& sizes = operands[0].shape().dims();
  const std::optional<CumulativeAttrs> running =
      AsRunningReduction(op.as<WindowAttrs>().window, sizes);
  if (running && sizes[running->dimension] > kLongestPlainRunningWindow) {
    if (!running->reverse) return Cumulative(*running, operands, combiner);
    const Shape& shape = operands[0].shape();
    Accumulator accumulator(operands, sizes, combiner);
    for (int64_t start : OffsetsAlong(shape, Complement(shape.rank(), {running->dimension}))) {
      Dims line = OffsetsAlong(shape, {running->dimension});
      for (int64_t& offset : line) offset += start;
      accumulator.StoreSuffixes(line);
    }
    return accumulator.results();
  }
  const Dims counts = op.shape.Leaves()[0].dims();
  Accumulator accumulator(operands, counts, combiner);
  ForEachWindow(op, operands[0], counts, [&](int64_t n, const std::vector<Tap>& taps) {
    accumulator.Reset();
    for (const Tap& tap : taps) accumulator.Add(tap.operand);
    accumulator.StoreAt(n);
  });
  return accumulator.results();
}

Literal SelectAndScatter(const Instruction& op, ArraySpan operands, ScalarFunction& select,
                         ScalarFunction& scatter) {
  const Literal& x = operands[0];
  const Literal& source = operands[1];
  Words result(op.shape.element_count(), WordAt(operands[2], 0));
  ForEachWindow(op, x, source.shape().dims(), [&](int64_t n, const std::vector<Tap>& taps) {
    if (taps.empty()) return;
    int64_t chosen = taps[0].operand;
    for (const Tap& tap : taps) {
      if (select(WordAt(x, chosen), WordAt(x, tap.operand)) == 0) chosen = tap.operand;
    }
    result[chosen] = scatter(result[chosen], WordAt(source, n));
  });
  return FromWords(op.shape, result);
}

}  // namespace meshloom::evaluator
