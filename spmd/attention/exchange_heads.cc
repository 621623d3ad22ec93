#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "ir/rewrite.h"
#include "spmd/attention/split_sequence.h"

namespace meshloom {
namespace {

// The batch axes become one, which the devices share out.
class HeadExchange {
 public:
  HeadExchange(Builder& b, const SplitSequence& split)
      : b_(b),
        split_(split),
        old_(split.shards),
        devices_(split.devices()),
        heads_(old_.SizeOf(old_.batch_axes())) {}

  Instructions Build() {
    if (heads_ % devices_ != 0) return {};
    Attention form = old_;
    for (OnAxes* matrix : form.RowMatrices())
      *matrix = Moved(*matrix, old_.last_row_axis(), old_.sizes);
    for (OnAxes* matrix : form.ColumnMatrices())
      *matrix = Moved(*matrix, old_.last_column_axis(), old_.sizes);
    Dims with_all_columns = old_.sizes;
    with_all_columns.back() *= devices_;
    for (OnAxes& side : form.sides) side = Moved(side, old_.last_row_axis(), with_all_columns);
    form.sizes = Concat({heads_ / devices_}, DimSpan(with_all_columns).subspan(old_.batch_rank));
    form.batch_rank = 1;
    form.sizes[form.last_row_axis()] *= devices_;
    form.row_groups = {};

    Instructions results = ResultsOf(b_, form.Build(b_));
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = Returned(results[i], form.ResultAxes(i).size() - 1);
    return results;
  }

 private:
  // `array` for the device's heads, with the whole of `sequence`.
  OnAxes Moved(const OnAxes& array, int64_t sequence, DimSpan sizes) {
    Dims others = array.axes;
    const bool has_heads =
        std::erase_if(others, [&](int64_t axis) { return axis < old_.batch_rank; }) > 0;
    OnAxes moved = {array.value, has_heads ? Dims{0} : Dims()};
    for (const int64_t axis : others) moved.axes.push_back(axis - old_.batch_rank + 1);
    const std::optional<int64_t> dim = moved.DimOf(sequence - old_.batch_rank + 1);
    Instruction*& made = made_[array.value][array.axes];
    if (made == nullptr && has_heads) {
      Instruction* all = array.Spread(b_, Concat(old_.batch_axes(), others), sizes);
      all = b_.Reshape(all, Concat({heads_}, DimSpan(all->dims()).subspan(old_.batch_rank)));
      made = dim ? Exchanged(all, *dim) : OwnHeads(all);
    } else if (made == nullptr) {
      made = dim ? b_.AllGather(array.value, *dim, old_.row_groups) : array.value;
    }
    moved.value = made;
    return moved;
  }

  Instruction* OwnHeads(Instruction* x) {
    Dims starts = Sequence(0, devices_);
    for (int64_t& start : starts) start *= heads_ / devices_;
    return b_.DynamicSliceInDim(x, 0, split_.ByRank(b_, starts), heads_ / devices_);
  }

  // Takes the outer part of dimension `from`, one for each device, and makes it that of `to`.
  Instruction* MoveDevices(Instruction* x, int64_t from, int64_t to) {
    Dims sizes = x->dims();
    sizes[from] /= devices_;
    Dims cut = sizes;
    cut.insert(cut.begin() + from, devices_);
    Dims order = Complement(cut.size(), {from});
    order.insert(order.begin() + to, from);
    sizes[to] *= devices_;
    return b_.Reshape(b_.Transpose(b_.Reshape(x, cut), order), sizes);
  }

  Instruction* Exchanged(Instruction* x, int64_t sequence) {
    return MoveDevices(b_.AllToAll(x, 0, old_.row_groups), 0, sequence);
  }

  Instruction* Returned(Instruction* x, int64_t sequence) {
    x = b_.AllToAll(MoveDevices(x, sequence, 0), 0, old_.row_groups);
    return b_.Reshape(x,
                      Concat(Pick(old_.sizes, old_.batch_axes()), DimSpan(x->dims()).subspan(1)));
  }

  Builder& b_;
  const SplitSequence& split_;
  const Attention& old_;
  const int64_t devices_;
  const int64_t heads_;
  absl::flat_hash_map<const Instruction*, absl::flat_hash_map<Dims, Instruction*>> made_;
};

}  // namespace

Instructions ExchangeHeads(Builder& b, const SplitSequence& split) {
  return HeadExchange(b, split).Build();
}

}  // namespace meshloom
