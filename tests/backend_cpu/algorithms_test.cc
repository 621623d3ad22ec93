#include "backend_cpu/algorithms/algorithms.h"

#include <algorithm>

#include <gtest/gtest.h>

#include "backend_cpu/algorithms/sort_keys.h"
#include "tests/backend_cpu/harness.h"

namespace meshloom::cpu {
namespace {

using enum ElementType;

int64_t Size(const Lines& lines) { return lines.outer * lines.length * lines.inner; }

int64_t At(const Lines& lines, int64_t line, int64_t position) {
  return (line / lines.inner * lines.length + position) * lines.inner + line % lines.inner;
}

template <typename Body>
void RunKernel(const Body& body, std::vector<Literal>& arrays) {
  RunJob(MakeJob(body, ParametersOf(arrays), 3), absl::MakeSpan(arrays));
}

enum class Order { kDescending, kLexicographic, kByDifference };

// On an f32 and an s32. The difference is an order too, but does not look like one.
ScalarFunction Comparator(Order order) {
  ScalarFunction less;
  ValueList list{less.values};
  const ValueId a = list.Argument(kF32, 0), b = list.Argument(kF32, 1);
  ValueId result = list.Compare(Comparison::kLt, list.Apply(Opcode::kNegate, {a}),
                                list.Apply(Opcode::kNegate, {b}));
  if (order == Order::kLexicographic) {
    const ValueId tie = list.Compare(Comparison::kEq, a, b);
    const ValueId rest =
        list.Compare(Comparison::kGt, list.Argument(kS32, 3), list.Argument(kS32, 2));
    result = list.Apply(
        Opcode::kOr, {list.Compare(Comparison::kGt, a, b), list.Apply(Opcode::kAnd, {tie, rest})});
  } else if (order == Order::kByDifference) {
    result = list.Compare(Comparison::kLt, list.Apply(Opcode::kSubtract, {b, a}),
                          list.Constant(kF32, 0));
  }
  less.results = {result};
  return less;
}

TEST(Algorithms, SortIsStableAndKeepsAPrefix) {
  Random random(1);
  const std::pair<Lines, int64_t> cases[] = {{{3, 1, 2}, 1},         {{2, 50, 3}, 50},
                                             {{2, 300, 1}, 3},       {{1, 700, 2}, 600},
                                             {{1, 17000, 1}, 17000}, {{1, 8200, 2}, 20}};
  for (Order order : {Order::kDescending, Order::kLexicographic, Order::kByDifference}) {
    EXPECT_EQ(FindSortKeys(Comparator(order)).has_value(), order != Order::kByDifference);
    for (const auto& [lines, keep] : cases) {
      const Lines kept = {lines.outer, keep, lines.inner};
      std::vector<Literal> arrays = {SmallIntegers(kBF16, Size(lines), random, 40),
                                     SmallIntegers(kS16, Size(lines), random, 999),
                                     Literal({kBF16, {Size(kept)}}), Literal({kS16, {Size(kept)}})};
      RunKernel(SortKernel{lines, keep, Comparator(order)}, arrays);
      std::vector<double> keys(Size(kept)), payloads(Size(kept));
      for (int64_t line = 0; line < lines.outer * lines.inner; ++line) {
        std::vector<std::pair<double, double>> pairs;
        for (int64_t i = 0; i < lines.length; ++i) {
          pairs.emplace_back(arrays[0].GetDouble(At(lines, line, i)),
                             arrays[1].GetDouble(At(lines, line, i)));
        }
        std::stable_sort(pairs.begin(), pairs.end(), [order](const auto& a, const auto& b) {
          return a.first > b.first ||
                 (order == Order::kLexicographic && a.first == b.first && a.second < b.second);
        });
        for (int64_t i = 0; i < keep; ++i)
          std::tie(keys[At(kept, line, i)], payloads[At(kept, line, i)]) = pairs[i];
      }
      ExpectSame(arrays[2], keys);
      ExpectSame(arrays[3], payloads);
    }
  }
}

// The second result is the earliest value, which only the right order of operands gives.
TEST(Algorithms, ScanRunsBothWaysWithSeveralArrays) {
  ScalarFunction combiner;
  ValueList list{combiner.values};
  combiner.results = {list.Apply(Opcode::kAdd, {list.Argument(kF32, 0), list.Argument(kF32, 2)}),
                      list.Argument(kS32, 1)};
  Random random(2);
  for (const Lines& lines :
       {Lines{1, 1, 1}, {300, 21, 1}, {2, 33, 270}, {20, 5, 3}, {2, 2448, 2}, {1, 71000, 1}}) {
    for (bool reverse : {false, true}) {
      std::vector<Literal> arrays = {SmallIntegers(kF32, Size(lines), random),
                                     SmallIntegers(kS8, Size(lines), random, 99),
                                     Literal({kF32, {Size(lines)}}), Literal({kS8, {Size(lines)}})};
      RunKernel(ScanKernel{lines, reverse, combiner}, arrays);
      std::vector<double> sums(Size(lines)), firsts(Size(lines));
      for (int64_t line = 0; line < lines.outer * lines.inner; ++line) {
        const auto at = [&](int64_t i) {
          return At(lines, line, reverse ? lines.length - 1 - i : i);
        };
        double sum = 0;
        for (int64_t i = 0; i < lines.length; ++i) {
          sums[at(i)] = sum += arrays[0].GetDouble(at(i));
          firsts[at(i)] = arrays[1].GetDouble(at(0));
        }
      }
      ExpectSame(arrays[2], sums);
      ExpectSame(arrays[3], firsts);
    }
  }
}

TEST(Algorithms, ScatterAppliesOverlappingUpdatesInOrder) {
  constexpr int64_t kTarget = 2000, kRows = 30;
  const std::pair<Dims, Dims> windows[] = {
      {{}, {}}, {{600}, {1}}, {{3, 1, 5}, {100, 7, 2}}, {{4, 20}, {20, 1}}};
  Random random(3);
  for (const auto& [window, strides] : windows) {
    for (ElementType type : {kF32, kBF16, kS64}) {
      for (Opcode opcode : {Opcode::kAdd, Opcode::kMaximum, Opcode::kCopy}) {
        ScatterKernel kernel = {kTarget,
                                kRows,
                                window,
                                strides,
                                false,
                                false,
                                Combiner(Opcode::kAdd, ComputeType(type))};
        if (opcode == Opcode::kMaximum) kernel.combiner = Combiner(opcode, ComputeType(type));
        if (opcode == Opcode::kCopy) kernel.combiner.results = {1};
        std::vector<Literal> arrays = {SmallIntegers(type, kTarget, random),
                                       Literal({kS64, {kRows}}),
                                       SmallIntegers(type, kRows * Product(window), random)};
        std::vector<double> expected;
        for (int64_t i = 0; i < kTarget; ++i) expected.push_back(arrays[0].GetDouble(i));
        for (int64_t row = 0; row < kRows; ++row) {
          const int64_t offset = random.Integer(-1, 12) * 101;
          arrays[1].SetInteger(row, offset);
          Dims index(window.size());
          for (int64_t w = 0; w < Product(window) && offset >= 0; ++w, NextIndex(index, window)) {
            int64_t at = offset;
            for (size_t d = 0; d < index.size(); ++d) at += index[d] * strides[d];
            const double update = arrays[2].GetDouble(row * Product(window) + w);
            expected[at] = opcode == Opcode::kAdd    ? expected[at] + update
                           : opcode == Opcode::kCopy ? update
                                                     : std::max(expected[at], update);
          }
        }
        RunKernel(kernel, arrays);
        ExpectSame(arrays[0], expected);
      }
    }
  }
}

}  // namespace
}  // namespace meshloom::cpu
