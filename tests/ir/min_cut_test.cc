#include "ir/analysis/min_cut.h"

#include <algorithm>
#include <vector>

#include <gtest/gtest.h>

#include "ir/values/random_literal.h"

namespace meshloom {
namespace {

struct Penalty {
  int chosen;
  int not_chosen;
  double amount;
};

double CostOf(unsigned set, const std::vector<double>& prices,
              const std::vector<Penalty>& penalties) {
  auto has = [&](int item) { return (set >> item & 1) != 0; };
  double cost = 0;
  for (size_t item = 0; item < prices.size(); ++item) cost += has(item) ? prices[item] : 0;
  for (const Penalty& penalty : penalties) {
    if (has(penalty.chosen) && !has(penalty.not_chosen)) cost += penalty.amount;
  }
  return cost;
}

TEST(MinCut, FindsTheSmallestOfTheCheapestSets) {
  constexpr int kItems = 7;
  MinCut cut;
  for (int seed = 0; seed < 200; ++seed) {
    Random random(seed);
    std::vector<double> prices;
    std::vector<Penalty> penalties;
    cut.Clear();
    for (int i = 0; i < kItems; ++i) {
      cut.AddPrice(cut.AddItem(), prices.emplace_back(random.Integer(-9, 9)));
    }
    for (int i = 0; i < 2 * kItems; ++i) {
      const int from = random.Integer(0, kItems - 1);
      const int to = (from + random.Integer(1, kItems - 1)) % kItems;
      penalties.push_back({from, to, i == 0 ? MinCut::kForbidden : random.Integer(1, 6)});
      cut.AddPenalty(from, to, penalties.back().amount);
    }
    cut.Solve();
    unsigned found = 0;
    for (int item = 0; item < kItems; ++item) found |= cut.chosen(item) << item;

    // The cheapest sets are closed under intersection, so the first in this order is the smallest.
    unsigned best = 0;
    for (unsigned set = 0; set < 1U << kItems; ++set) {
      if (CostOf(set, prices, penalties) < CostOf(best, prices, penalties)) best = set;
    }
    EXPECT_EQ(found, best) << "seed " << seed;
  }
}

}  // namespace
}  // namespace meshloom
