// Windows at fixed places. A padded array's tiles are longer than those of the array, and so drift
// ever further from them: it is better never made.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ir/analysis/queries.h"
#include "ir/evaluator/arrays.h"
#include "ir/ops/factors.h"
#include "ir/rewrite.h"
#include "spmd/indexing/respelling.h"

namespace meshloom::indexing {
namespace {

using enum Opcode;

// Takes `length` elements along a dimension from what a value was made of, and not from the value.
class Cropper {
 public:
  Cropper(Builder& b, int64_t length) : b_(b), length_(length) {}

  // Whether that leads only to ops that can make the part directly. Recursive, up to kMaxDepth.
  bool Helps(const Instruction& x, int64_t dim, int depth = 0) const {
    if (x.is(kConcatenate) && x.as<DimensionsAttrs>().dimensions[0] == dim) {
      // If the whole is needed anyway, a longer part would move its elements a second time.
      const auto is_long = [&](const Instruction* part) { return part->shape.dim(dim) >= length_; };
      return OnlyUser(x) != nullptr || std::ranges::any_of(x.operands(), is_long);
    }
    if (x.is(kPad) && x.as<PadAttrs>().padding[dim] != Padding{}) return true;
    if (x.is(kWindows) && dim < x.operand(0)->shape.rank() &&
        x.as<WindowAttrs>().window[dim] != WindowDim{}) {
      return OnlyUser(x) != nullptr;
    }
    if (depth == kMaxDepth || !PassesOn(x, dim) || !IsReadOnceOver(x, dim)) return false;
    bool helps = false;
    for (const auto& [operand, operand_dim] : OperandsAlong(x, dim)) {
      if (IsMadeInPlace(*x.operand(operand), operand_dim, depth + 1)) continue;
      if (!Helps(*x.operand(operand), operand_dim, depth + 1)) return false;
      helps = true;
    }
    return helps;
  }

  // For an `x` that it helps with.
  Instruction* Crop(const Instruction& x, int64_t dim, int64_t start) const {
    const int64_t dropped = x.shape.dim(dim) - start - length_;
    if (x.is(kConcatenate)) return CropParts(x, dim, start);
    if (x.is(kIota)) {
      Instruction* iota = b_.Iota(x.shape.WithDim(dim, length_), x.as<IotaAttrs>().dimension);
      if (x.as<IotaAttrs>().dimension != dim || start == 0) return iota;
      return b_.Binary(kAdd, iota, b_.FillInteger(iota->shape, start));
    }
    Instructions operands = x.operands();
    Attrs attrs = x.attrs;
    if (x.is(kPad)) {
      PadAttrs pad = x.as<PadAttrs>();
      pad.padding[dim].low -= start;
      pad.padding[dim].high -= dropped;
      attrs = std::move(pad);
    } else if (x.is(kWindows)) {
      WindowAttrs windows = x.as<WindowAttrs>();
      windows.window[dim].pad_low -= start * windows.window[dim].stride;
      windows.window[dim].pad_high -= dropped * windows.window[dim].stride;
      attrs = std::move(windows);
    } else {
      for (const auto& [operand, operand_dim] : OperandsAlong(x, dim)) {
        operands[operand] = Crop(*operands[operand], operand_dim, start);
      }
    }
    return b_.Add(x.opcode(), x.shape.WithDim(dim, length_), operands, std::move(attrs), x.called);
  }

 private:
  static constexpr int kMaxDepth = 8;

  static bool PassesOn(const Instruction& x, int64_t dim) {
    const bool cheap =
        Has(x, kElementwise) || x.is(kBroadcast) || x.is(kReduce) || x.is(kTranspose);
    return cheap && x.shape.is_array() && x.shape.dim(dim) > 1;
  }

  // The operands that run along `dim` of `x`, and their own dimensions there.
  static std::vector<std::pair<int64_t, int64_t>> OperandsAlong(const Instruction& x, int64_t dim) {
    const ShardingRule rule = RuleOf(x);
    std::vector<std::pair<int64_t, int64_t>> found;
    for (size_t i = 0; i < rule.operands.size(); ++i) {
      const auto at = std::ranges::find(rule.operands[i], rule.results[0][dim]);
      if (at != rule.operands[i].end()) found.emplace_back(i, at - rule.operands[i].begin());
    }
    return found;
  }

  // Whether only iotas and broadcasts run along `dim`, as in a mask.
  static bool IsMadeInPlace(const Instruction& x, int64_t dim, int depth) {
    if (x.is(kIota)) return IsInteger(x.type());
    return depth < kMaxDepth && PassesOn(x, dim) &&
           std::ranges::all_of(
               OperandsAlong(x, dim),
               [&](const auto& along) {
                 return IsMadeInPlace(*x.operand(along.first), along.second, depth + 1);
               });
  }

  // Whether no element would be worked out twice, or only a few.
  static bool IsReadOnceOver(const Instruction& x, int64_t dim) {
    if (x.is_root()) return false;
    int64_t read = 0;
    for (const Instruction* user : x.users()) read += (user->is(kSlice) ? *user : x).shape.dim(dim);
    return read < 2 * x.shape.dim(dim) - x.shape.dim(dim) / 2;
  }

  // Each part is a slice that nothing else reads, which the partitioner folds into the concatenate.
  Instruction* CropParts(const Instruction& x, int64_t dim, int64_t start) const {
    Instructions parts;
    for (Instruction* part : x.operands()) {
      int64_t begin = std::max<int64_t>(start, 0);
      const int64_t length = std::min(start + length_, part->shape.dim(dim)) - begin;
      start -= part->shape.dim(dim);
      if (length <= 0) continue;
      std::vector<SliceRange> ranges;
      for (const int64_t size : part->dims()) ranges.push_back({0, size});
      if (part->is(kSlice)) {
        ranges = part->as<SliceAttrs>().ranges;
        part = part->operand(0);
      }
      const int64_t stride = ranges[dim].stride;
      begin = ranges[dim].start + begin * stride;
      ranges[dim] = {begin, begin + (length - 1) * stride + 1, stride};
      parts.push_back(b_.Slice(part, std::move(ranges)));
    }
    return b_.Concatenate(parts, dim);
  }

  Builder& b_;
  int64_t length_;
};

// Where the `window` of a dynamic slice or update starts along `dim`, if that is known.
std::optional<int64_t> FixedStart(const Respelling& site, const Shape& window, int64_t dim) {
  const Instruction& start = *InstructionSpan(site.op.operands()).last(window.rank())[dim];
  const std::optional<Literal> known = site.known.Of(start);
  if (!known) return std::nullopt;
  return std::clamp<int64_t>(evaluator::IndexAt(*known, 0), 0,
                             site.op.operand(0)->shape.dim(dim) - window.dim(dim));
}

}  // namespace

bool IsSpreadAlong(const Respelling& site, const Instruction& update, int64_t dim) {
  const int64_t tiles = site.tiles(update, dim);
  return tiles > 1 && update.shape.dim(dim) >= tiles;
}

Instruction* Overlay(Builder& b, Instruction* x, Instruction* update, DimSpan starts,
                     const Computation* combiner) {
  std::vector<Padding> padding;
  Instruction* inside = b.FillInteger(x->shape.WithType(ElementType::kPred), 1);
  for (int64_t dim = 0; dim < x->shape.rank(); ++dim) {
    const int64_t end = starts[dim] + update->shape.dim(dim);
    padding.push_back({.low = starts[dim], .high = x->shape.dim(dim) - end});
    const auto require = [&](Comparison direction, int64_t bound) {
      Instruction* index = b.Iota(x->shape.WithType(ElementType::kS32), dim);
      inside = b.Binary(kAnd, inside, b.Compare(direction, index, b.Index(bound)));
    };
    if (padding[dim].low > 0) require(Comparison::kGe, starts[dim]);
    if (padding[dim].high > 0) require(Comparison::kLt, end);
  }
  update = b.Pad(update, b.FillInteger(Shape::Scalar(x->type()), 0), std::move(padding));
  if (combiner != nullptr) update = ApplyElementwise(b, *combiner, {x, update})[0];
  return b.Select(inside, update, x);
}

// With other starts that are not fixed; if all are, the simplifier has made it a slice.
Instruction* RespellDynamicSlice(const Respelling& site) {
  const Instruction& op = site.op;
  Instruction* x = op.operand(0);
  for (int64_t dim = 0; dim < op.shape.rank(); ++dim) {
    const int64_t size = x->shape.dim(dim), tiles = site.tiles(*x, dim);
    if (tiles == 1 || op.shape.dim(dim) == size || op.shape.dim(dim) < tiles) continue;
    const std::optional<int64_t> start = FixedStart(site, op.shape, dim);
    if (!start) continue;
    Instruction* whole = site.b.DynamicSlice(x, InstructionSpan(op.operands()).subspan(1),
                                             op.shape.WithDim(dim, size).dims());
    return site.b.SliceInDim(whole, dim, *start, *start + op.shape.dim(dim));
  }
  return nullptr;
}

// The update grows to fill the dimensions along which it is split.
Instruction* RespellDynamicUpdateSlice(const Respelling& site) {
  Instruction *x = site.op.operand(0), *update = site.op.operand(1);
  Dims sizes = update->dims(), offsets(sizes.size(), 0);
  for (int64_t dim = 0; dim < x->shape.rank(); ++dim) {
    if (sizes[dim] == x->shape.dim(dim) || !IsSpreadAlong(site, *update, dim)) continue;
    if (const std::optional<int64_t> start = FixedStart(site, update->shape, dim)) {
      sizes[dim] = x->shape.dim(dim);
      offsets[dim] = *start;
    }
  }
  if (sizes == update->dims()) return nullptr;
  Builder& b = site.b;
  if (sizes == x->dims()) return Overlay(b, x, update, offsets);
  const InstructionSpan starts = InstructionSpan(site.op.operands()).subspan(2);
  return b.DynamicUpdateSlice(x, Overlay(b, b.DynamicSlice(x, starts, sizes), update, offsets),
                              starts);
}

Instruction* RespellSlice(const Respelling& site) {
  const Instruction& x = *site.op.operand(0);
  std::vector<SliceRange> ranges = site.op.as<SliceAttrs>().ranges;
  for (int64_t dim = 0; dim < x.shape.rank(); ++dim) {
    const auto [start, limit, stride] = ranges[dim];
    const Cropper cropper(site.b, limit - start);
    if (limit - start == x.shape.dim(dim) || site.tiles(x, dim) == 1 || !cropper.Helps(x, dim))
      continue;
    ranges[dim] = {0, limit - start, stride};
    return site.b.Slice(cropper.Crop(x, dim, start), std::move(ranges));
  }
  return nullptr;
}

// Windows that add no padding of their own take over that of their operand.
Instruction* RespellWindows(const Respelling& site) {
  const Instruction& pad = *site.op.operand(0);
  if (!pad.is(kPad)) return nullptr;
  WindowAttrs attrs = site.op.as<WindowAttrs>();
  bool split = false;
  for (size_t dim = 0; dim < attrs.window.size(); ++dim) {
    WindowDim& window = attrs.window[dim];
    if (window.pad_low != 0 || window.pad_high != 0 || window.base_dilation != 1) return nullptr;
    const Padding& padding = pad.as<PadAttrs>().padding[dim];
    split |= padding != Padding{} && site.tiles(pad, dim) > 1;
    window.pad_low = padding.low;
    window.pad_high = padding.high;
    window.base_dilation = padding.interior + 1;
  }
  return split ? site.b.Add(kWindows, pad.operands(), std::move(attrs)) : nullptr;
}

}  // namespace meshloom::indexing
