#include "passes/pairs/stream_pairs.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/analysis/queries.h"
#include "ir/analysis/reshapes.h"
#include "ir/rewrite.h"
#include "passes/dce.h"
#include "passes/matmul/canonicalize_dots.h"
#include "passes/pairs/pair_regions.h"

namespace meshloom {
namespace {

// For each dimension of an array, the one index that is wanted, or kAllIndices.
using Pins = Dims;
constexpr int64_t kAllIndices = -1;

Pins NoPins(const Instruction& array) { return Pins(array.shape.rank(), kAllIndices); }

Dims PinnedDims(const Pins& pins) {
  Dims dims = Sequence(0, pins.size());
  std::erase_if(dims, [&](int64_t d) { return pins[d] == kAllIndices; });
  return dims;
}

Dims PinnedSizes(const Instruction& array, const Pins& pins) {
  Dims sizes = array.dims();
  for (int64_t d : PinnedDims(pins)) sizes[d] = 1;
  return sizes;
}

// Pins of `array`, whose dimensions `dims` are those that `pins` are of.
Pins PinsAt(const Instruction& array, DimSpan dims, DimSpan pins) {
  Pins moved = NoPins(array);
  for (size_t i = 0; i < dims.size(); ++i) moved[dims[i]] = pins[i];
  return moved;
}

ElementType AccumulatorOf(const Instruction& reduce) {
  return IsNarrowFloat(reduce.type()) ? ElementType::kF32 : reduce.type();
}

// Builds what one kernel computes. Recursive: the number of ops is capped.
class PairSweep {
 public:
  // A sweep that is `apart` reads through barriers, so that cse leaves it its own ops.
  PairSweep(const PairRegions& found, const PairRegion& region, const Instruction& first,
            bool apart)
      : found_(found), pairs_(region.pairs), apart_(apart), b_(first) {}

  Instruction* Outer(const Instruction& reduce) {
    b_.set_origin(reduce.origin);
    const size_t count = reduce.operands().size() / 2;
    const std::optional<Dims>& short_dims = found_.short_dims[reduce.operand(0)->id()];
    if (short_dims && !short_dims->empty()) {
      return Outer(reduce, NoPins(*reduce.operand(0)), *short_dims, {});
    }
    Instructions operands = reduce.operands();
    for (size_t i = 0; i < count; ++i) operands[i] = At(*operands[i], NoPins(*operands[i]));
    return b_.computation().AddClone(reduce, operands);
  }

  bool FitsOneKernel() const { return ops_ <= kMostOps; }
  const absl::Status& status() const { return b_.status(); }

 private:
  static constexpr int kMostOps = 720;

  // Each of the short dimensions `left` is pinned in turn, or else `folded` before reducing.
  Instruction* Outer(const Instruction& reduce, Pins pins, DimSpan left, const Dims& folded) {
    const Dims& reduced = reduce.as<DimensionsAttrs>().dimensions;
    if (left.empty()) {
      const ElementType type = AccumulatorOf(reduce);
      Instruction* terms = Folded(reduce, std::move(pins), folded);
      Computation* combiner = b_.Combiner(*CombinerOpcode(*reduce.called[0]), type);
      return b_.Convert(b_.Reduce(terms, b_.Convert(reduce.operand(1), type), reduced, combiner),
                        reduce.type());
    }
    const int64_t dim = left[0];
    if (Contains(reduced, dim))
      return Outer(reduce, pins, left.subspan(1), Concat(folded, Dims{dim}));
    Instructions parts;
    for (pins[dim] = 0; pins[dim] < reduce.operand(0)->shape.dim(dim); ++pins[dim]) {
      parts.push_back(Outer(reduce, pins, left.subspan(1), folded));
    }
    return b_.Concatenate(parts,
                          dim - std::ranges::count_if(reduced, [&](int64_t d) { return d < dim; }));
  }

  // The terms of `reduce` combined along `dims`, in the type that it accumulates in.
  Instruction* Folded(const Instruction& reduce, Pins pins, DimSpan dims) {
    Instruction& terms = *reduce.operand(0);
    if (dims.empty()) return b_.Convert(At(terms, pins), AccumulatorOf(reduce));
    if (terms.shape.dim(dims[0]) == 1) return Folded(reduce, pins, dims.subspan(1));
    Instruction* total = nullptr;
    for (int64_t& i = pins[dims[0]] = 0; i < terms.shape.dim(dims[0]); ++i, ++ops_) {
      Instruction* term = Folded(reduce, pins, dims.subspan(1));
      total = total == nullptr ? term : b_.Binary(*CombinerOpcode(*reduce.called[0]), total, term);
    }
    return total;
  }

  Instruction* Inner(const Instruction& reduce, const Pins& pins) {
    const Instruction& terms = *reduce.operand(0);
    const Dims& reduced = reduce.as<DimensionsAttrs>().dimensions;
    Instruction* total =
        Folded(reduce, PinsAt(terms, Complement(terms.shape.rank(), reduced), pins), reduced);
    if (!IsIdentityFor(*reduce.called[0], *reduce.operand(1))) {
      total = b_.Binary(*CombinerOpcode(*reduce.called[0]),
                        b_.Convert(reduce.operand(1), total->type()), total);
    }
    return b_.Reshape(b_.Convert(total, reduce.type()), PinnedSizes(reduce, pins));
  }

  // The part of `value` that `pins` select, with the same rank.
  Instruction* At(Instruction& value, const Pins& pins) {
    const auto key = std::pair(&value, pins);
    if (const auto known = built_.find(key); known != built_.end()) return known->second;
    ++ops_;
    const OriginPtr outer = b_.origin();
    b_.set_origin(value.origin);
    Instruction* part =
        FitsOneKernel() && IsRecomputed(value, pins) ? Recomputed(value, pins) : nullptr;
    if (part == nullptr) part = Loaded(value, pins);
    b_.set_origin(outer);
    return built_[key] = part;
  }

  bool IsRecomputed(const Instruction& value, const Pins& pins) const {
    if (found_.short_dims[value.id()] || value.is(Opcode::kBroadcast)) return true;
    if (!IsPointwise(value) || value.shape.element_count() < pairs_) return false;
    return OutgrowsItsSources(value, found_.largest_sources) ||
           (!PinnedDims(pins).empty() && OnlyUser(value) != nullptr);
  }

  // Null if the pins cannot be followed.
  Instruction* Recomputed(const Instruction& op, const Pins& pins) {
    const Dims sizes = PinnedSizes(op, pins);
    if (op.is(Opcode::kReduce)) return Inner(op, pins);
    if (op.is(Opcode::kIota)) {
      const int64_t dim = op.as<IotaAttrs>().dimension;
      return pins[dim] == kAllIndices ? b_.Iota(op.shape.WithDims(sizes), dim) : nullptr;
    }
    Instruction& first = *op.operand(0);
    if (op.is(Opcode::kReshape)) {
      const Dims pinned = PinnedDims(pins);
      const std::optional<Dims> before = DimsAfterReshape(op.dims(), first.dims(), pinned);
      return before ? b_.Reshape(At(first, PinsAt(first, *before, Pick(pins, pinned))), sizes)
                    : nullptr;
    }
    if (!Has(op, kElementwise)) {
      const Dims& dims = op.as<DimensionsAttrs>().dimensions;
      return op.is(Opcode::kTranspose) ? b_.Transpose(At(first, PinsAt(first, dims, pins)), dims)
                                       : b_.Broadcast(At(first, Pick(pins, dims)), sizes, dims);
    }
    Instructions operands = op.operands();
    for (Instruction*& operand : operands) {
      if (operand->shape.rank() > 0) operand = At(*operand, pins);
    }
    return b_.Add(op.opcode(), op.shape.WithDims(sizes), operands, op.attrs);
  }

  Instruction* Loaded(Instruction& value, const Pins& pins) {
    if (value.shape.rank() == 0) return &value;
    const Dims pinned = PinnedDims(pins);
    Instruction*& array = arrays_[std::pair(&value, pinned)];
    if (array == nullptr) {
      array = &value;
      // A small array is stored with its pinned dimensions first, so that each part is contiguous.
      const Dims order = Concat(pinned, Complement(pins.size(), pinned));
      if (!pinned.empty() && 8 * value.shape.element_count() <= pairs_) {
        array = b_.Transpose(b_.Unary(Opcode::kCopy, b_.Transpose(array, order)),
                             InversePermutation(order));
      }
      if (apart_) array = b_.Unary(Opcode::kOptimizationBarrier, array);
    }
    Instruction* part = array;
    for (int64_t d : pinned) part = b_.SliceInDim(part, d, pins[d], pins[d] + 1);
    return part;
  }

  const PairRegions& found_;
  int64_t pairs_;
  bool apart_;
  Builder b_;
  int ops_ = 0;
  absl::flat_hash_map<std::pair<const Instruction*, Pins>, Instruction*> built_;
  absl::flat_hash_map<std::pair<const Instruction*, Dims>, Instruction*> arrays_;
};

using PairReplacements = std::vector<std::pair<Instruction*, Instruction*>>;

// None unless every sweep fits, since the array would still be stored for the others.
absl::StatusOr<PairReplacements> BuildSweeps(const PairRegions& found, const PairRegion& region) {
  PairReplacements replacements;
  for (const Instructions& outers : region.sweeps) {
    PairSweep sweep(found, region, *outers[0], /*apart=*/!replacements.empty());
    for (Instruction* outer : outers) replacements.emplace_back(outer, sweep.Outer(*outer));
    MESHLOOM_TRY(sweep.status());
    if (!sweep.FitsOneKernel()) return PairReplacements();
  }
  return replacements;
}

absl::StatusOr<bool> StreamPairsOf(Computation& computation) {
  PairRegions found = FindPairRegions(computation);
  if (found.regions.empty()) return false;
  for (const PairRegion& region : found.regions) {
    for (Instruction* dot : region.dots) {
      Builder b(*dot);
      ReplaceWithReduction(b, *dot);
      MESHLOOM_TRY(b.status());
    }
  }
  if (RemoveDeadInstructions(computation)) found = FindPairRegions(computation);
  PairReplacements replacements;
  for (const PairRegion& region : found.regions) {
    if (!region.dots.empty()) continue;
    MESHLOOM_ASSIGN(const PairReplacements more, BuildSweeps(found, region));
    replacements.insert(replacements.end(), more.begin(), more.end());
  }
  // Not before, since `found` knows none of the new instructions.
  for (const auto& [outer, streamed] : replacements) {
    streamed->name = outer->name;
    outer->ReplaceWith(streamed);
  }
  RemoveDeadInstructions(computation);
  return true;
}

}  // namespace

absl::StatusOr<bool> StreamPairs(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    MESHLOOM_ASSIGN(const bool streamed, StreamPairsOf(*computation));
    changed |= streamed;
  }
  return changed;
}

}  // namespace meshloom
