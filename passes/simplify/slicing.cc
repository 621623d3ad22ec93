// Ops that take or place part of an array: slice, pad, concatenate, their dynamic forms, windows.

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/analysis/queries.h"
#include "passes/simplify/rules.h"

namespace meshloom::simplify {
namespace {

using enum Opcode;
using Ranges = std::vector<SliceRange>;

// Flattening a chain of concatenates without a limit would take quadratic time.
constexpr size_t kMaxFlattenedParts = 64;

const Ranges& RangesOf(const Instruction& slice) { return slice.as<SliceAttrs>().ranges; }
const std::vector<Padding>& PaddingOf(const Instruction& pad) { return pad.as<PadAttrs>().padding; }

SliceRange RangeOf(int64_t start, int64_t count, int64_t stride) {
  return {start, start + (count - 1) * stride + 1, count == 1 ? 1 : stride};
}

// The range of `slice` in `dim`, for an operand that starts `offset` later.
SliceRange Shifted(const Instruction& slice, int64_t dim, int64_t offset) {
  const SliceRange& range = RangesOf(slice)[dim];
  return RangeOf(range.start - offset, slice.shape.dim(dim), range.stride);
}

bool SameScalar(const Instruction* a, const Instruction* b) {
  if (a == nullptr || b == nullptr) return false;
  return a == b || (SplatValue(*a) && SplatValue(*a) == SplatValue(*b));
}

Instruction* SameShape(const Instruction& op, Builder& /*b*/) {
  Instruction* source = op.operand(op.is(kDynamicUpdateSlice) ? 1 : 0);
  return source->shape == op.shape ? source : nullptr;
}

Instruction* MergeSlices(const Instruction& op, Builder& b) {
  const Instruction* inner = OperandIf(op, kSlice);
  if (inner == nullptr) return nullptr;
  Ranges ranges;
  for (int64_t dim = 0; dim < op.shape.rank(); ++dim) {
    const SliceRange& first = RangesOf(*inner)[dim];
    const SliceRange second = Shifted(op, dim, 0);
    ranges.push_back(RangeOf(first.start + second.start * first.stride, op.shape.dim(dim),
                             first.stride * second.stride));
  }
  return b.Slice(inner->operand(0), ranges);
}

// slice(broadcast(x)) => broadcast(slice(x)), and the same for dynamic-slice.
Instruction* SliceOfBroadcast(const Instruction& op, Builder& b) {
  const Instruction* broadcast = OperandIf(op, kBroadcast);
  if (broadcast == nullptr) return nullptr;
  const Dims& dims = DimensionsOf(*broadcast);
  Instruction* x = broadcast->operand(0);
  if (op.is(kSlice)) {
    Ranges ranges;
    for (int64_t dim : dims) ranges.push_back(RangesOf(op)[dim]);
    return b.Broadcast(b.Slice(x, ranges), op.dims(), dims);
  }
  Instructions starts;
  for (int64_t dim : dims) starts.push_back(op.operand(1 + dim));
  return b.Broadcast(b.DynamicSlice(x, starts, Pick(op.dims(), dims)), op.dims(), dims);
}

Instruction* SliceOfIota(const Instruction& op, Builder& b) {
  const Instruction* iota = OperandIf(op, kIota);
  if (iota == nullptr) return nullptr;
  const int64_t dim = iota->as<IotaAttrs>().dimension;
  const SliceRange& range = RangesOf(op)[dim];
  return range.start == 0 && range.stride == 1 ? b.Iota(op.shape, dim) : nullptr;
}

// A slice that lies within one part reads that part.
Instruction* SliceOfConcatenate(const Instruction& op, Builder& b) {
  const Instruction* whole = OperandIf(op, kConcatenate);
  if (whole == nullptr) return nullptr;
  const int64_t dim = DimensionsOf(*whole)[0];
  Ranges ranges = RangesOf(op);
  int64_t offset = 0;
  for (Instruction* part : whole->operands()) {
    ranges[dim] = Shifted(op, dim, offset);
    if (ranges[dim].start < 0) break;
    if (ranges[dim].limit <= part->shape.dim(dim)) return b.Slice(part, ranges);
    offset += part->shape.dim(dim);
  }
  return nullptr;
}

// A slice that meets only the padding, or none of it.
Instruction* SliceOfPad(const Instruction& op, Builder& b) {
  const Instruction* pad = OperandIf(op, kPad);
  if (pad == nullptr) return nullptr;
  Ranges ranges;
  for (int64_t dim = 0; dim < op.shape.rank(); ++dim) {
    const Padding& padding = PaddingOf(*pad)[dim];
    if (padding.interior != 0) continue;
    const SliceRange range = Shifted(op, dim, padding.low);
    const int64_t size = pad->operand(0)->shape.dim(dim);
    if (range.limit <= 0 || range.start >= size) return b.Broadcast(pad->operand(1), op.dims());
    if (range.start >= 0 && range.limit <= size) ranges.push_back(range);
  }
  return ranges.size() == op.shape.rank() ? b.Slice(pad->operand(0), ranges) : nullptr;
}

Instruction* ConstantStarts(const Instruction& op, Builder& b) {
  Ranges ranges;
  for (int64_t dim = 0; dim < op.shape.rank(); ++dim) {
    const int64_t slack = op.operand(0)->shape.dim(dim) - op.shape.dim(dim);
    const std::optional<Literal> index = SplatValue(*op.operand(1 + dim));
    if (!index && slack > 0) return nullptr;
    const int64_t start = index ? std::clamp<double>(index->GetDouble(0), 0, slack) : 0;
    ranges.push_back(RangeOf(start, op.shape.dim(dim), 1));
  }
  return b.Slice(op.operand(0), ranges);
}

// dynamic-slice(dynamic-update-slice(x, u, i), i) => u
Instruction* ReadWhatWasWritten(const Instruction& op, Builder& /*b*/) {
  const Instruction* write = OperandIf(op, kDynamicUpdateSlice);
  if (write == nullptr || write->operand(1)->shape != op.shape) return nullptr;
  const bool same_place = std::equal(op.operands().begin() + 1, op.operands().end(),
                                     write->operands().begin() + 2, SameScalar);
  return same_place ? write->operand(1) : nullptr;
}

// Padding that only crops, or does nothing.
Instruction* PadAsSlice(const Instruction& op, Builder& b) {
  Ranges ranges;
  for (int64_t dim = 0; dim < op.shape.rank(); ++dim) {
    const auto [low, high, interior] = PaddingOf(op)[dim];
    if (low > 0 || high > 0 || (interior > 0 && op.operand(0)->shape.dim(dim) > 1)) return nullptr;
    ranges.push_back(RangeOf(-low, op.shape.dim(dim), 1));
  }
  return b.Slice(op.operand(0), ranges);
}

Instruction* MergePads(const Instruction& op, Builder& b) {
  const Instruction* inner = OperandIf(op, kPad);
  if (inner == nullptr || !SameScalar(inner->operand(1), op.operand(1))) return nullptr;
  std::vector<Padding> padding = PaddingOf(*inner);
  for (size_t dim = 0; dim < padding.size(); ++dim) {
    const Padding& outer = PaddingOf(op)[dim];
    // What the inner pad cropped must not come back.
    if (outer.interior != 0 || padding[dim].low < 0 || padding[dim].high < 0) return nullptr;
    padding[dim].low += outer.low;
    padding[dim].high += outer.high;
  }
  return b.Pad(inner->operand(0), op.operand(1), padding);
}

// Parts, fills and updates that are all the same scalar.
Instruction* PlaceUniform(const Instruction& op, Builder& b) {
  Instruction* scalar = ScalarSource(op.operand(0));
  const size_t sources = op.is(kConcatenate) ? op.operands().size() : 2;
  for (size_t i = 0; i < sources; ++i) {
    if (!SameScalar(scalar, ScalarSource(op.operand(i)))) return nullptr;
  }
  return b.Broadcast(scalar, op.dims());
}

Instruction* FlattenConcatenate(const Instruction& op, Builder& b) {
  Instructions parts;
  for (Instruction* part : op.operands()) {
    if (part->is(kConcatenate) && part->attrs == op.attrs && part->users().size() == 1) {
      parts.insert(parts.end(), part->operands().begin(), part->operands().end());
    } else {
      parts.push_back(part);
    }
  }
  if (parts.size() == op.operands().size() || parts.size() > kMaxFlattenedParts) return nullptr;
  return b.Concatenate(parts, DimensionsOf(op)[0]);
}

// concatenate(x[0:2], x[2:5]) => x[0:5]
Instruction* RejoinSlices(const Instruction& op, Builder& b) {
  const Instruction* first = OperandIf(op, kSlice);
  const int64_t dim = DimensionsOf(op)[0];
  if (first == nullptr || RangesOf(*first)[dim].stride != 1) return nullptr;
  Ranges next = RangesOf(*first);
  for (const Instruction* part : op.operands()) {
    next[dim].limit = next[dim].start + part->shape.dim(dim);
    if (!part->is(kSlice) || part->operand(0) != first->operand(0) || RangesOf(*part) != next) {
      return nullptr;
    }
    next[dim].start = next[dim].limit;
  }
  next[dim].start = RangesOf(*first)[dim].start;
  return b.Slice(first->operand(0), next);
}

// Windows of one element are a strided slice of the padded array.
Instruction* UnitWindows(const Instruction& op, Builder& b) {
  const Window& window = op.as<WindowAttrs>().window;
  std::vector<Padding> padding;
  Ranges ranges;
  for (size_t i = 0; i < window.size(); ++i) {
    if (window[i].size != 1) return nullptr;
    padding.push_back({window[i].pad_low, window[i].pad_high, window[i].base_dilation - 1});
    ranges.push_back(RangeOf(0, op.shape.dim(i), window[i].stride));
  }
  return b.Reshape(b.Slice(b.Pad(op.operand(0), op.operand(1), padding), ranges), op.dims());
}

}  // namespace

Rules SlicingRules() {
  return {
      {{kConcatenate, kDynamicSlice, kDynamicUpdateSlice, kSlice}, SameShape},
      {{kSlice}, MergeSlices},
      {{kDynamicSlice, kSlice}, SliceOfBroadcast},
      {{kSlice}, SliceOfIota},
      {{kSlice}, SliceOfConcatenate},
      {{kSlice}, SliceOfPad},
      {{kDynamicSlice}, ReadWhatWasWritten},
      {{kDynamicSlice}, ConstantStarts},
      {{kPad}, PadAsSlice},
      {{kPad}, MergePads},
      {{kConcatenate, kDynamicUpdateSlice, kPad, kWindows}, PlaceUniform},
      {{kConcatenate}, FlattenConcatenate},
      {{kConcatenate}, RejoinSlices},
      {{kWindows}, UnitWindows},
  };
}

}  // namespace meshloom::simplify
