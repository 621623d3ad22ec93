#pragma once

// The general way to move data: each device names a box of an array, and the parts of it that
// other devices hold arrive in rounds of collective-permutes. Halos, shifted slices, rolls,
// shards that do not nest and unrelated meshes are all cases of it.

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/builder.h"
#include "ir/mesh/sharding.h"
#include "spmd/costs.h"

namespace meshloom {

// A sharding whose tiles may be larger than they need to be. Tile i starts at i * tile[dim].
struct Layout {
  Sharding sharding;
  Dims tile;

  // With the usual tiles of ceil(n / t) elements.
  static Layout Of(const Shape& shape, const Sharding& sharding);
};

// Along one dimension: a buffer starts at index `origin` of the array and must hold [begin, end).
// The rest of the buffer is undefined.
struct Interval {
  int64_t origin = 0;
  int64_t begin = 0;
  int64_t end = 0;
};
using Intervals = std::vector<Interval>;  // One for each tile.

// The tiles themselves, of a dimension with `size` elements.
Intervals TileIntervals(int64_t size, int64_t count, int64_t tile);

// What every device asks for. It may ask for several boxes, which then share rounds.
struct Demand {
  Layout buffers;                             // Which tile a device is, and its buffers' sizes.
  std::vector<std::vector<Intervals>> boxes;  // [box][dim][tile]
};

// The devices that receive in one round, or in none for what they already hold.
struct ExchangeRound {
  struct Delivery {
    int64_t box = 0;
    DevicePair devices;
    Dims start;     // In the sender's tile.
    Dims position;  // In the receiver's buffer, which the block may overhang.
  };

  Dims block;  // Every sender sends a block of this size.
  std::vector<Delivery> deliveries;
  bool is_local = false;
};

struct BlockExchange {
  Dims buffer;
  int64_t box_count = 0;
  std::vector<ExchangeRound> rounds;
  Traffic traffic;
};

// Past this many blocks for one device, collectives on groups do better than permutes.
inline constexpr int64_t kMaxExchangeBlocks = 32;

// Data never crosses the manual or unreduced axes of `source`. Returns nothing if a device would
// send or receive more than `max_blocks` blocks.
std::optional<BlockExchange> PlanExchange(ElementType type, const Layout& source,
                                          const Demand& demand, int64_t device_count,
                                          int64_t max_blocks = kMaxExchangeBlocks);

// Returns a buffer for each box, given the device's tile of the source.
Instructions EmitExchange(Builder& builder, const BlockExchange& exchange, Instruction* tile);

}  // namespace meshloom
