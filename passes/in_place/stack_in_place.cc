#include "passes/in_place/stack_in_place.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <vector>

#include "ir/analysis/dataflow.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/strides.h"
#include "ir/rewrite.h"
#include "passes/in_place/ancestry.h"

namespace meshloom {
namespace {

Dims LongDims(DimSpan sizes) {
  Dims dims = Sequence(0, sizes.size());
  std::erase_if(dims, [&](int64_t d) { return sizes[d] == 1; });
  return dims;
}

bool ChangesOnlyUnitDims(const Instruction& op) {
  if (!op.is(Opcode::kReshape)) return false;
  const Dims& before = op.operand(0)->dims();
  return Pick(before, LongDims(before)) == Pick(op.dims(), LongDims(op.dims()));
}

Instruction* BehindUnitDims(Instruction* value) {
  while (ChangesOnlyUnitDims(*value)) value = value->operand(0);
  return value;
}

// A box of an array. The value that holds it may have more or fewer dimensions of size one.
struct Extent {
  Dims starts;
  Dims sizes;

  static Extent AllOf(const Instruction& array) { return {Dims(array.shape.rank()), array.dims()}; }

  // Keeps `size` elements from `start` along `dim` of `holder`.
  void Narrow(const Instruction& holder, const Extent& held, int64_t dim, int64_t start,
              int64_t size) {
    const Dims long_dims = LongDims(holder.dims());
    const auto place = std::ranges::find(long_dims, dim);
    if (place == long_dims.end()) return;
    const int64_t own = LongDims(held.sizes)[place - long_dims.begin()];
    starts[own] += start;
    sizes[own] = size;
  }

  bool operator==(const Extent&) const = default;
};

struct StackPart {
  Instruction* value = nullptr;
  Extent extent;
};

// In the order in which they were computed. Nested concatenations are opened.
std::vector<StackPart> PartsOfStack(Instruction& stack, DimSpan positions) {
  std::vector<StackPart> parts;
  for (std::vector<StackPart> open = {{&stack, Extent::AllOf(stack)}}; !open.empty();) {
    const StackPart whole = std::move(open.back());
    open.pop_back();
    const int64_t dim = whole.value->as<DimensionsAttrs>().dimensions[0];
    int64_t start = 0;
    for (Instruction* operand : whole.value->operands()) {
      StackPart part = {BehindUnitDims(operand), whole.extent};
      part.extent.Narrow(*whole.value, whole.extent, dim, start, operand->shape.dim(dim));
      start += operand->shape.dim(dim);
      if (operand->shape.element_count() == 0) continue;
      const bool nested = part.value->is(Opcode::kConcatenate) &&
                          OnlyUser(*part.value) != nullptr && OnlyUser(*operand) != nullptr;
      (nested ? open : parts).push_back(std::move(part));
    }
  }
  std::ranges::stable_sort(parts, {}, [&](const StackPart& part) {
    return part.value->id() < std::ssize(positions) ? positions[part.value->id()] : 0;
  });
  return parts;
}

// The array of the form of `stack` of which `value` is this extent, if there is one.
Instruction* SlicedArray(const Instruction& value, const Extent& extent, const Instruction& stack) {
  std::vector<const Instruction*> slices;
  Instruction* array = nullptr;
  for (const Instruction* view = &value; array == nullptr; view = view->operand(0)) {
    if (view->is(Opcode::kSlice)) {
      slices.push_back(view);
    } else if (!ChangesOnlyUnitDims(*view)) {
      return nullptr;
    }
    const Instruction& source = *view->operand(0);
    if (source.type() == stack.type() && Pick(source.dims(), LongDims(source.dims())) ==
                                             Pick(stack.dims(), LongDims(stack.dims()))) {
      array = BehindUnitDims(view->operand(0));
    }
  }
  Extent found = Extent::AllOf(stack);
  for (const Instruction* slice : std::views::reverse(slices)) {
    const Extent held = found;
    for (int64_t d = 0; d < slice->shape.rank(); ++d) {
      const SliceRange& range = slice->as<SliceAttrs>().ranges[d];
      if (range.stride != 1) return nullptr;
      found.Narrow(*slice->operand(0), held, d, range.start, slice->shape.dim(d));
    }
  }
  return found == extent ? array : nullptr;
}

bool MultipliesMatrices(const Instruction* op) {
  return op->is(Opcode::kDot) || op->is(Opcode::kAttention);
}

bool IsStoredAnyway(const Instruction& value) {
  if (IsView(value) || value.operands().empty()) return false;
  return UpdatedBy(value) != nullptr || MultipliesMatrices(&value) ||
         std::ranges::any_of(value.users(), MultipliesMatrices);
}

// The slice of `array` that `value` is a new version of, or of a part of.
Instruction* SliceBehind(Instruction& value, const Instruction& array) {
  return FindAncestor(value, [&](const Instruction& each) {
    return (each.is(Opcode::kSlice) || each.is(Opcode::kDynamicSlice)) &&
           BehindUnitDims(each.operand(0)) == &array;
  });
}

// Kernels read a static slice by index, and so hold the whole array. They are given a dynamic one
// as an address, which holds only its window.
void AddressSlices(Builder& b, Instruction& array) {
  for (Instructions pending = {&array}; !pending.empty();) {
    Instruction* whole = pending.back();
    pending.pop_back();
    for (Instruction* view : Instructions(whole->users())) {
      if (ChangesOnlyUnitDims(*view) || view->is(Opcode::kDynamicSlice)) pending.push_back(view);
      if (!view->is(Opcode::kSlice)) continue;
      const std::vector<SliceRange>& ranges = view->as<SliceAttrs>().ranges;
      if (std::ranges::any_of(ranges, [](const SliceRange& r) { return r.stride != 1; })) continue;
      Instructions starts;
      for (const SliceRange& range : ranges) starts.push_back(b.Index(range.start));
      view->ReplaceWith(pending.emplace_back(b.DynamicSlice(whole, starts, view->dims())));
    }
  }
}

// If `update` puts back a new version of a slice of its array, as in `x.at[i].set(f(x[i]))`, that
// can be computed over the slice.
bool AddressUpdatedSlices(Builder& b, Instruction& update) {
  Instruction& part = *BehindUnitDims(update.operand(1));
  if (!IsStoredAnyway(part) || SliceBehind(part, *update.operand(0)) == nullptr) return false;
  AddressSlices(b, *update.operand(0));
  return true;
}

class Restacker {
 public:
  Restacker(Instruction& stack, DimSpan positions)
      : stack_(stack), b_(stack), parts_(PartsOfStack(stack, positions)), last_(&stack) {
    while (OnlyUser(*last_) != nullptr && ChangesOnlyUnitDims(*OnlyUser(*last_))) {
      last_ = OnlyUser(*last_);
    }
  }

  absl::StatusOr<bool> Run(const Ownership& ownership) {
    if (!MustBeStored() || std::ranges::max(stack_.dims()) > INT32_MAX) return false;
    Instruction* update = EnclosingUpdate();
    Instruction* original = Original();
    if (update != nullptr && ComesFrom(*update->operand(0))) {
      UpdatePartByPart(*update);
    } else if (original != nullptr && ownership.MayOverwrite(*original) &&
               GainsInPlace(*original)) {
      DropUnchangedParts(*original);
      stack_.ReplaceWith(Assembled(b_.Reshape(original, stack_.dims())));
      AddressSlices(b_, *original);
    } else if (std::ranges::all_of(
                   parts_, [](const StackPart& part) { return IsStoredAnyway(*part.value); }) &&
               AreRuns()) {
      stack_.ReplaceWith(Assembled(b_.Uninitialized(stack_.shape)));
    } else {
      return false;
    }
    MESHLOOM_TRY(b_.status());
    return true;
  }

 private:
  bool MustBeStored() const {
    return last_->is_root() || std::ranges::any_of(last_->users(), [](const Instruction* user) {
             return user->is(Opcode::kTuple) || user->is(Opcode::kDynamicUpdateSlice) ||
                    user->is(Opcode::kScatter);
           });
  }

  // The array of which some part is a new version of its own window.
  Instruction* Original() const {
    Instruction* array = nullptr;
    for (size_t i = 0; i < parts_.size() && array == nullptr; ++i) {
      FindAncestor(*parts_[i].value, [&](const Instruction& each) {
        return (array = SlicedArray(each, parts_[i].extent, stack_)) != nullptr;
      });
    }
    return array;
  }

  bool ComesFrom(const Instruction& array) const {
    return std::ranges::any_of(parts_, [&](const StackPart& part) {
      return IsStoredAnyway(*part.value) && SliceBehind(*part.value, array) != nullptr;
    });
  }

  bool IsUnchanged(const StackPart& part, const Instruction& original) const {
    return SlicedArray(*part.value, part.extent, stack_) == &original;
  }

  void DropUnchangedParts(const Instruction& original) {
    std::erase_if(parts_, [&](const StackPart& part) { return IsUnchanged(part, original); });
  }

  // Otherwise one kernel computes all the parts, and is worth a second copy of a small array.
  bool GainsInPlace(const Instruction& original) const {
    constexpr int64_t kLargePartBytes = 1 << 20;
    return (AreRuns() && stack_.shape.byte_size() >= kLargePartBytes * std::ssize(parts_)) ||
           std::ranges::any_of(parts_, [&](const StackPart& part) {
             return IsStoredAnyway(*part.value) || IsUnchanged(part, original);
           });
  }

  // Whether each part is contiguous.
  bool AreRuns() const {
    return std::ranges::all_of(parts_, [&](const StackPart& part) {
      return IsDense(part.extent.sizes, RowMajorStrides(stack_.dims()));
    });
  }

  Instruction* Assembled(Instruction* array) {
    for (const StackPart& part : parts_) {
      Instructions starts;
      for (int64_t start : part.extent.starts) starts.push_back(b_.Index(start));
      array = b_.DynamicUpdateSlice(array, b_.Reshape(part.value, part.extent.sizes), starts);
    }
    return array;
  }

  // The update that puts the stack into a window of a larger array, if that is its only reader, and
  // if the window is whole along the stack's dimensions, so that no start there is clamped.
  Instruction* EnclosingUpdate() const {
    Instruction* update = OnlyUser(*last_);
    if (update == nullptr || !update->is(Opcode::kDynamicUpdateSlice) ||
        update->operand(1) != last_ || ByteWidth(update->operand(2)->type()) < 4) {
      return nullptr;
    }
    const Dims along = LongDims(last_->dims());
    return Pick(update->dims(), along) == Pick(last_->dims(), along) ? update : nullptr;
  }

  void UpdatePartByPart(Instruction& update) {
    const Dims from = LongDims(stack_.dims()), to = LongDims(last_->dims());
    Instruction* array = update.operand(0);
    for (const StackPart& part : parts_) {
      Instructions starts(update.operands().begin() + 2, update.operands().end());
      Dims sizes = last_->dims();
      for (size_t i = 0; i < from.size(); ++i) {
        starts[to[i]] = b_.FillInteger(starts[to[i]]->shape, part.extent.starts[from[i]]);
        sizes[to[i]] = part.extent.sizes[from[i]];
      }
      array = b_.DynamicUpdateSlice(array, b_.Reshape(part.value, sizes), starts);
    }
    update.ReplaceWith(array);
  }

  Instruction& stack_;
  Builder b_;
  std::vector<StackPart> parts_;
  Instruction* last_;  // The stack as its readers see it.
};

}  // namespace

absl::StatusOr<bool> StackInPlace(Module& module, PassContext& /*context*/) {
  const Ownership ownership(module);
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    const Instructions order = computation->PostOrder();
    Dims positions(computation->id_bound());
    for (size_t i = 0; i < order.size(); ++i) positions[order[i]->id()] = i;
    for (Instruction* op : order) {
      if (!op->is(Opcode::kConcatenate) || op->shape.element_count() < 2 ||
          ownership.spaces().OnHost(*op))
        continue;
      MESHLOOM_ASSIGN(const bool restacked, Restacker(*op, positions).Run(ownership));
      changed |= restacked;
    }
  }
  MESHLOOM_ASSIGN(const bool addressed,
                  RewriteEach(module, Opcode::kDynamicUpdateSlice, AddressUpdatedSlices));
  return changed || addressed;
}

}  // namespace meshloom
