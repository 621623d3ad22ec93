#include "ir/mesh/shards.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "ir/mesh/sharding.h"
#include "ir/values/compare.h"
#include "ir/values/pairs.h"
#include "ir/values/strided_copy.h"

namespace meshloom {
namespace {

// The part of the whole array that a device holds.
struct Holding {
  Dims starts;
  Dims sizes;        // Without padding.
  int64_t term = 0;  // Which of the partial sums, if the array is unreduced.
};

std::optional<Holding> HoldingOf(const ArraySpec& spec, int64_t device) {
  Holding holding = {Dims(spec.shape.rank(), 0), spec.shape.dims()};
  if (spec.sharding == nullptr) return holding;
  const Sharding& sharding = *spec.sharding;
  const std::optional<Dims> tile = sharding.TileOf(device);
  if (!tile) return std::nullopt;

  const Shape shard = ShardShape(spec);
  for (int64_t i = 0; i < shard.rank(); ++i) {
    holding.starts[i] = (*tile)[i] * shard.dim(i);
    holding.sizes[i] = std::clamp<int64_t>(spec.shape.dim(i) - holding.starts[i], 0, shard.dim(i));
  }
  if (!sharding.unreduced.empty()) {
    const Dims& devices = sharding.mesh->devices;
    const int64_t position = std::find(devices.begin(), devices.end(), device) - devices.begin();
    holding.term = sharding.mesh->Coordinate(position, sharding.unreduced);
  }
  return holding;
}

Literal WithoutPadding(const Literal& shard, const Dims& sizes) {
  if (shard.shape().dims() == sizes) return shard;
  Literal trimmed(shard.shape().WithDims(sizes));
  const Dims origin(sizes.size(), 0);
  CopyBox(shard, origin, trimmed, origin, sizes);
  return trimmed;
}

absl::Status CheckCopy(absl::Span<const Literal> shards, const ArraySpec& spec, int64_t original,
                       int64_t copy, const Dims& sizes) {
  const Literal expected = WithoutPadding(shards[original], sizes);
  const Literal actual = WithoutPadding(shards[copy], sizes);
  if (actual == expected) return absl::OkStatus();
  const ArrayComparison comparison = CompareArrays(actual, expected, Tolerance{});
  if (!comparison.mismatch) return absl::OkStatus();
  if (spec.sharding != nullptr && !spec.sharding->manual.empty()) {
    return BadInput(spec.name, " differs between devices ", original, " and ", copy, " (",
                    *comparison.mismatch,
                    "), and the module does not say how their parts make one array. Declare its "
                    "sharding on the entry's ROOT, such as sharding={devices=[",
                    shards.size(), "]<=[", shards.size(), "]} for a vector");
  }
  return absl::DataLossError(absl::StrCat("the copy of ", spec.name, " on device ", copy,
                                          " differs from that on device ", original, ": ",
                                          *comparison.mismatch));
}

}  // namespace

Shape ShardShape(const ArraySpec& spec) {
  return spec.sharding == nullptr ? spec.shape : spec.sharding->LocalShape(spec.shape);
}

Literal ExtractShard(const Literal& whole, const ArraySpec& spec, int64_t device, uint8_t padding) {
  const Shape shape = ShardShape(spec);
  const std::optional<Holding> holding = HoldingOf(spec, device);
  if (holding && holding->term > 0) return Literal(shape);
  if (holding && holding->sizes == spec.shape.dims()) return whole;

  Literal shard(shape);
  if (!holding || holding->sizes != shape.dims()) {
    const int byte = shape.type() == ElementType::kPred ? padding & 1 : padding;
    std::memset(shard.mutable_data(), byte, shard.byte_size());
  }
  if (holding) CopyBox(whole, holding->starts, shard, Dims(shape.rank(), 0), holding->sizes);
  return shard;
}

Literal CopyOfShards(const Literal& whole, const ArraySpec& spec,
                     const std::optional<Dims>& devices) {
  Literal copy(whole.shape());
  if (!devices) std::copy_n(whole.data(), whole.byte_size(), copy.mutable_data());
  for (const int64_t device : devices.value_or(Dims())) {
    const std::optional<Holding> holding = HoldingOf(spec, device);
    if (holding) CopyBox(whole, holding->starts, copy, holding->starts, holding->sizes);
  }
  return copy;
}

Literal SumArrays(absl::Span<const Literal> terms) {
  if (terms.size() == 1) return terms[0];
  const Shape shape = PairedShape(terms[0].shape());
  std::vector<Literal> reals;
  for (const Literal& term : terms) reals.push_back(AsPairs(term));
  Literal sum(shape);
  for (int64_t i = 0, n = shape.element_count(); i < n; ++i) {
    if (IsFloat(shape.type())) {
      double total = 0;
      for (const Literal& term : reals) total += term.GetDouble(i);
      sum.SetDouble(i, total);
    } else {
      uint64_t total = 0;
      for (const Literal& term : reals) total += term.GetInteger(i);
      sum.SetInteger(i, total);
    }
  }
  return sum.WithShape(terms[0].shape());
}

absl::StatusOr<Literal> AssembleShards(absl::Span<const Literal> shards, const ArraySpec& spec,
                                       bool check_copies) {
  const Shape shard_shape = ShardShape(spec);
  const bool split = shard_shape != spec.shape;
  // Nothing says how to join what devices hold along manual axes, so they must always agree.
  check_copies |= spec.sharding != nullptr && !spec.sharding->manual.empty();
  std::vector<Literal> terms(spec.sharding == nullptr ? 1 : AxesSize(spec.sharding->unreduced));
  if (split) std::generate(terms.begin(), terms.end(), [&] { return Literal(spec.shape); });

  std::map<std::pair<int64_t, Dims>, int64_t> first_holder;
  int64_t elements = 0;
  for (int64_t device = 0; device < shards.size(); ++device) {
    const std::optional<Holding> holding = HoldingOf(spec, device);
    if (!holding || Product(holding->sizes) == 0) continue;
    if (shards[device].shape() != shard_shape) {
      return InternalError("device ", device, " holds ", shards[device].shape().ToString(), " of ",
                           spec.name, ", whose shards are ", shard_shape.ToString());
    }
    const auto [holder, is_first] = first_holder.insert({{holding->term, holding->starts}, device});
    if (!is_first) {
      if (check_copies)
        MESHLOOM_TRY(CheckCopy(shards, spec, holder->second, device, holding->sizes));
      continue;
    }
    elements += Product(holding->sizes);
    if (split) {
      CopyBox(shards[device], Dims(spec.shape.rank(), 0), terms[holding->term], holding->starts,
              holding->sizes);
    } else {
      terms[holding->term] = shards[device];
    }
  }
  if (elements != spec.shape.element_count() * terms.size()) {
    return InternalError("the shards of ", shards.size(), " devices do not cover ", spec.name);
  }
  return elements == 0 ? Literal(spec.shape) : SumArrays(terms);
}

}  // namespace meshloom
