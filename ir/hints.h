#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "ir/ops/attributes.h"

namespace meshloom {

struct ShardingRule;

// Bits of Hints::allowed_directions.
inline constexpr int kForwardAllowed = 1;
inline constexpr int kBackwardAllowed = 2;

// What steers the passes without changing an instruction's value. In the text these are frontend
// attributes.
struct Hints {
  // The ways in which a dot may become a collective matmul. Naming one insists on it.
  enum class Windowing : uint8_t { kAlways, kNever, kLhsGather, kRhsGather, kScatter };

  // Of a sharding constraint. Those of one group get one sharding.
  std::optional<int64_t> sharding_group;
  std::optional<uint8_t> allowed_directions;  // In which shardings may pass it.

  // Of a dot, for its ring.
  std::optional<Windowing> windowing;
  std::optional<RingDescriptor::Direction> ring_direction;
  std::optional<uint8_t> ring_chunks;

  // Of a dot that we gave a wider result. No epilogue may see past a convert of the program's own.
  std::optional<bool> widened;
  // Of a dot or an attention that we, and not a checkpoint, have a later loop repeat.
  std::optional<bool> repeated;
  // Of a transfer that must stay apart: it is never combined, and merges only with its like.
  std::optional<int32_t> windowed;

  // Of an opaque call. The frontend attribute that it was parsed from stays, for printing.
  std::shared_ptr<const ShardingRule> rule;

  bool operator==(const Hints&) const = default;
};

}  // namespace meshloom
