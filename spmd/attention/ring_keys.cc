#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "ir/rewrite.h"
#include "spmd/attention/split_sequence.h"
#include "spmd/overlap/ring.h"
#include "target/attention/op_cost.h"

namespace meshloom {
namespace {

constexpr int64_t kLargestRing = 128;  // Its steps are unrolled.
constexpr double kImbalanceWorthMoving = 1.2;

class KeyRing {
 public:
  KeyRing(Builder& b, const SplitSequence& split, int32_t mark)
      : b_(b), split_(split), form_(split.shards), devices_(split.devices()), mark_(mark) {}

  Instructions Build() {
    if (devices_ > kLargestRing) return {};
    Attention even = form_;
    even.row_groups = {};
    balances_ = form_.sizes[form_.last_row_axis()] % 2 == 0 && form_.sizes.back() % 2 == 0 &&
                ExecutedShare(form_, {}) > kImbalanceWorthMoving * ExecutedShare(even, {});
    if (balances_) Balance();
    for (Attention::Sum& sum : form_.sums) sum.type = ElementType::kF32;

    Instructions totals;
    for (int64_t step = 0; step < devices_; ++step) {
      if (step > 0)
        ReplaceAll(form_.ColumnMatrices(),
                   [&](const OnAxes& matrix) { return PassOn(matrix.value); });
      Attention part = form_;
      for (OnAxes& side : part.sides) side.value = ColumnsAt(side, step);
      if (part.softmax && step > 0) part.softmax->least = totals[0];
      const Instructions results = ResultsOf(b_, part.Build(b_));
      totals = step > 0 ? Accumulated(totals, results) : results;
    }
    for (int64_t i = 0; i < std::ssize(totals); ++i) {
      if (i >= form_.first_sum())
        totals[i] = b_.Convert(totals[i], split_.shards.sums[i - form_.first_sum()].type);
      if (form_.IsDown(i))
        totals[i] = ring_.Pass(b_, totals[i], /*lane=*/0);  // The last hop, home.
      if (balances_) totals[i] = TradeHalves(totals[i], form_.ResultAxes(i).size() - 1);
    }
    return totals;
  }

 private:
  // Equal arrays stay equal.
  static void ReplaceAll(const std::vector<OnAxes*>& arrays,
                         absl::FunctionRef<Instruction*(const OnAxes&)> replace) {
    absl::flat_hash_map<std::pair<const Instruction*, Dims>, Instruction*> made;
    for (OnAxes* array : arrays) {
      Instruction*& value = made[{array->value, array->axes}];
      if (value == nullptr) value = replace(*array);
      array->value = value;
    }
  }

  // Of 2n half shards, a device then has the i-th from the front and the i-th from the back. Under
  // a causal mask, any two such pairs have the same work.
  void Balance() {
    std::vector<OnAxes*> with_rows = form_.RowMatrices();
    for (OnAxes& side : form_.sides) with_rows.push_back(&side);
    const auto along = [&](int64_t axis) {
      return [this, axis](const OnAxes& array) {
        return array.DimOf(axis) ? TradeHalves(array.value, *array.DimOf(axis)) : array.value;
      };
    };
    ReplaceAll(with_rows, along(form_.last_row_axis()));
    ReplaceAll(form_.ColumnMatrices(), along(form_.last_column_axis()));
    form_.row_groups = {};
  }

  // Doing it twice undoes it.
  Instruction* TradeHalves(Instruction* x, int64_t dim) {
    DevicePairs pairs;
    for (const Dims& group : ring_.descriptor().groups.groups()) {
      for (int64_t rank = 0; rank < devices_; ++rank)
        pairs.push_back({group[rank], group[devices_ - 1 - rank]});
    }
    const int64_t half = x->shape.dim(dim) / 2;
    return b_.Concatenate({b_.SliceInDim(x, dim, 0, half),
                           b_.CollectivePermute(b_.SliceInDim(x, dim, half, 2 * half), pairs)},
                          dim);
  }

  Instruction* PassOn(Instruction* x) {
    Instruction* passed = ring_.Pass(b_, x, /*lane=*/0);
    passed->hints.windowed = mark_;
    return passed;
  }

  // The part of a side that goes with the keys which are here at `step`.
  Instruction* ColumnsAt(const OnAxes& side, int64_t step) {
    const std::optional<int64_t> dim = side.DimOf(form_.last_column_axis());
    if (!dim) return side.value;
    const int64_t parts = balances_ ? 2 : 1, length = form_.sizes.back() / parts;
    Instructions slices;
    for (int64_t part = 0; part < parts; ++part) {
      Dims starts;
      for (int64_t rank = 0; rank < devices_; ++rank) {
        const int64_t owner = (rank + step) % devices_;
        starts.push_back(((part == 0 ? owner : devices_ - 1 - owner) * parts + part) * length);
      }
      slices.push_back(b_.DynamicSliceInDim(side.value, *dim, split_.ByRank(b_, starts), length));
    }
    return b_.Concatenate(slices, *dim);
  }

  Instructions Accumulated(const Instructions& before, Instructions results) {
    for (size_t i = form_.first_sum(); i < results.size(); ++i) {
      Instruction* earlier =
          form_.softmax     ? RescaleSum(b_, before[i], before[0], results[0], form_.softmax->slope)
          : form_.IsDown(i) ? PassOn(before[i])
                            : before[i];
      results[i] = b_.Binary(Opcode::kAdd, earlier, results[i]);
    }
    return results;
  }

  Builder& b_;
  const SplitSequence& split_;
  Attention form_;
  const overlap::Ring ring_{{form_.row_groups}};
  const int64_t devices_;
  const int32_t mark_;
  bool balances_ = false;
};

}  // namespace

Instructions RingKeys(Builder& b, const SplitSequence& split, int32_t mark) {
  return KeyRing(b, split, mark).Build();
}

}  // namespace meshloom
