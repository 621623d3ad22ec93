#pragma once

#include <limits>
#include <vector>

namespace meshloom {

// Chooses the set of items that costs least, where each item has a price and choosing one without
// another may carry a penalty. That is a minimum cut.
class MinCut {
 public:
  static constexpr double kForbidden = std::numeric_limits<double>::infinity();

  void Clear();
  int AddItem();
  void AddPrice(int item, double price) { items_[item].price += price; }  // It may be negative.
  void AddPenalty(int chosen, int not_chosen, double penalty);

  // Of equally cheap sets, finds the smallest.
  void Solve();
  bool chosen(int item) const { return items_[item].chosen; }

 private:
  struct Item {
    double price = 0;  // While solving: what has not been cancelled by flow.
    int first_arc = -1;
    int reached_by = -1;  // An arc.
    int search = 0;       // The last one that reached it.
    bool chosen = false;
  };
  struct Arc {
    int to;
    int next;
    double capacity;
  };

  // An item with a positive price that flow can reach from `source`, or -1.
  int FindSink(int source);

  std::vector<Item> items_;
  std::vector<Arc> arcs_;  // Arc i ^ 1 is the reverse of arc i.
  std::vector<int> reached_;
  int searches_ = 0;
};

}  // namespace meshloom
