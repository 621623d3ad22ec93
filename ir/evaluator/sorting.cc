#include <algorithm>
#include <compare>
#include <vector>

#include <absl/functional/function_ref.h>

#include "ir/evaluator/ops.h"

namespace meshloom::evaluator {
namespace {

// Positions in the row that starts at `start`, in stable sorted order. `less` takes flat offsets.
Dims SortedRow(int64_t start, const Dims& offsets, absl::FunctionRef<bool(int64_t, int64_t)> less) {
  Dims order = Sequence(0, offsets.size());
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return less(start + offsets[a], start + offsets[b]);
  });
  return order;
}

}  // namespace

Arrays Sort(const Instruction& op, ArraySpan operands, ScalarFunction& comparator) {
  const Shape& shape = operands[0].shape();
  const Dims& sorted_dims = op.as<SortAttrs>().dimensions;
  std::vector<Words> keys;
  Arrays results;
  for (const Literal& operand : operands) {
    keys.push_back(ToWords(operand));
    results.emplace_back(operand.shape());
  }
  const auto less = [&](int64_t a, int64_t b) {
    for (size_t k = 0; k < keys.size(); ++k) {
      comparator.argument(2 * k) = keys[k][a];
      comparator.argument(2 * k + 1) = keys[k][b];
    }
    comparator.Run();
    return comparator.result(0) != 0;
  };
  const Dims offsets = OffsetsAlong(shape, sorted_dims);
  for (int64_t start : OffsetsAlong(shape, Complement(shape.rank(), sorted_dims))) {
    const Dims order = SortedRow(start, offsets, less);
    for (size_t k = 0; k < keys.size(); ++k) {
      for (size_t i = 0; i < order.size(); ++i) {
        SetWord(results[k], start + offsets[i], keys[k][start + offsets[order[i]]]);
      }
    }
  }
  return results;
}

}  // namespace meshloom::evaluator
