// Intersects the boxes with the source's tiles, and packs the resulting blocks into rounds.

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "spmd/axes.h"
#include "spmd/exchange.h"

namespace meshloom {
namespace {

constexpr int64_t kNone = -1;

// The part of one box that lies in one tile of the source.
struct Block {
  int64_t box = 0;
  int64_t receiver = 0;
  int64_t holders = 0;  // An index into Holders::sets.
  int64_t volume = 0;
  Dims size;
  Dims start;
  Dims position;
};
using Blocks = std::vector<const Block*>;

Dims DevicesOf(const Mesh& mesh, int64_t device_count) {
  return mesh.devices.empty() ? Sequence(0, device_count) : mesh.devices;
}

// Who has what. A lane is a set of devices that agree along the manual and unreduced axes.
struct Holders {
  Holders(const Sharding& sharding, int64_t device_count)
      : tile_count(AxesSize(TilingAxes(sharding))),
        set_of(device_count, kNone),
        copy_of(device_count, 0) {
    const Axes digits =
        JoinAxes(JoinAxes(sharding.manual, sharding.unreduced), TilingAxes(sharding));
    sets.resize(AxesSize(digits));
    const Dims devices = DevicesOf(*sharding.mesh, device_count);
    for (size_t position = 0; position < devices.size(); ++position) {
      const int64_t device = devices[position];
      set_of[device] = sharding.mesh->Coordinate(position, digits);
      copy_of[device] = sets[set_of[device]].size();
      sets[set_of[device]].push_back(device);
    }
  }

  int64_t SetFor(int64_t receiver, int64_t tile) const {
    return std::max<int64_t>(set_of[receiver], 0) / tile_count * tile_count + tile;
  }
  int64_t copies() const { return sets[0].size(); }

  int64_t tile_count;
  std::vector<Dims> sets;  // The devices with one tile in one lane.
  Dims set_of;             // By device.
  Dims copy_of;            // By device: its place in its set.
};

// Appends the blocks of one device's box. Returns false if there are more than `limit`.
bool CutBox(const Layout& source, const Holders& holders, const Intervals& box, Block block,
            int64_t limit, std::vector<Block>& blocks) {
  const int64_t rank = box.size();
  Dims first(rank);
  Dims counts(rank);
  for (int64_t dim = 0; dim < rank; ++dim) {
    if (box[dim].begin >= box[dim].end) return true;
    first[dim] = box[dim].begin / source.tile[dim];
    counts[dim] = CeilDiv(box[dim].end, source.tile[dim]) - first[dim];
  }
  if (Product(counts) > limit) return false;
  block.size = block.start = block.position = Dims(rank);
  Dims index(rank, 0);
  do {
    int64_t tile = 0;
    for (int64_t dim = 0; dim < rank; ++dim) {
      tile = tile * source.sharding.TileCount(dim) + first[dim] + index[dim];
      const int64_t offset = (first[dim] + index[dim]) * source.tile[dim];
      const int64_t begin = std::max(box[dim].begin, offset);
      block.size[dim] = std::min(box[dim].end, offset + source.tile[dim]) - begin;
      block.start[dim] = begin - offset;
      block.position[dim] = begin - box[dim].origin;
    }
    block.holders = holders.SetFor(block.receiver, tile);
    block.volume = Product(block.size);
    blocks.push_back(block);
  } while (NextIndex(index, counts));
  return true;
}

std::optional<std::vector<Block>> CutBoxes(const Layout& source, const Holders& holders,
                                           const Demand& demand, int64_t limit) {
  const Sharding& sharding = demand.buffers.sharding;
  const Dims devices = DevicesOf(*sharding.mesh, holders.set_of.size());
  std::vector<Block> blocks;
  Intervals box(sharding.dims.size());
  for (int64_t number = 0; number < demand.boxes.size(); ++number) {
    for (size_t position = 0; position < devices.size(); ++position) {
      for (size_t dim = 0; dim < box.size(); ++dim) {
        const int64_t tile = sharding.mesh->Coordinate(position, sharding.dims[dim].axes);
        box[dim] = demand.boxes[number][dim][tile];
      }
      const Block blank{.box = number, .receiver = devices[position]};
      if (!CutBox(source, holders, box, blank, limit, blocks)) return std::nullopt;
    }
  }
  return blocks;
}

// A maximum matching of receivers to blocks, in which each set of holders sends no more blocks
// than it has devices.
class Matching {
 public:
  Matching(const Holders& holders, const Blocks& candidates)
      : copies_(holders.copies()),
        options_(holders.set_of.size()),
        chosen_(holders.set_of.size(), nullptr),
        served_(holders.sets.size()),
        reached_by_(holders.sets.size(), nullptr) {
    Dims receivers;
    for (const Block* block : candidates) {
      if (options_[block->receiver].empty()) receivers.push_back(block->receiver);
      options_[block->receiver].push_back(block);
    }
    for (int64_t receiver : receivers) Augment(receiver);
  }

  const Blocks& chosen() const { return chosen_; }  // By receiver; null for those left out.

 private:
  // Searches breadth-first for holders with a device to spare, displacing others on the way.
  void Augment(int64_t receiver) {
    Dims queue = {receiver};
    for (size_t next = 0; next < queue.size(); ++next) {
      for (const Block* block : options_[queue[next]]) {
        if (reached_by_[block->holders] != nullptr) continue;
        reached_by_[block->holders] = block;
        reached_.push_back(block->holders);
        const Dims& served = served_[block->holders];
        if (served.size() < copies_) return Reassign(block);
        queue.insert(queue.end(), served.begin(), served.end());
      }
    }
    // What a failed search reached cannot help the next one either, so it stays marked.
  }

  void Reassign(const Block* block) {
    while (block != nullptr) {
      const Block* previous = std::exchange(chosen_[block->receiver], block);
      served_[block->holders].push_back(block->receiver);
      if (previous != nullptr) std::erase(served_[previous->holders], block->receiver);
      block = previous != nullptr ? reached_by_[previous->holders] : nullptr;
    }
    for (int64_t set : reached_) reached_by_[set] = nullptr;
    reached_.clear();
  }

  int64_t copies_;
  std::vector<Blocks> options_;  // By receiver.
  Blocks chosen_;
  std::vector<Dims> served_;  // By set of holders, like reached_by_.
  Blocks reached_by_;
  Dims reached_;
};

struct Packing {
  std::vector<Blocks> rounds;
  int64_t volume = 0;
};

Dims BoundingSize(const Blocks& blocks) {
  Dims size = blocks.front()->size;
  for (const Block* block : blocks) {
    for (size_t dim = 0; dim < size.size(); ++dim)
      size[dim] = std::max(size[dim], block->size[dim]);
  }
  return size;
}

// Which blocks may share a round with the largest one left.
enum class Company : uint8_t { kAny, kNoLarger, kSamePosition };

// Gives up past `budget` elements.
std::optional<Packing> Pack(const Holders& holders, Blocks left, Company company, int64_t budget) {
  Packing packing;
  while (!left.empty()) {
    const Block& leader = *left.front();
    Blocks candidates = left;
    std::erase_if(candidates, [&](const Block* block) {
      if (company == Company::kAny) return false;
      return !std::ranges::equal(block->size, leader.size, std::less_equal()) ||
             (company == Company::kSamePosition && block->position != leader.position);
    });
    Blocks round = Matching(holders, candidates).chosen();
    std::erase_if(left, [&](const Block* block) { return round[block->receiver] == block; });
    std::erase(round, nullptr);
    packing.volume += Product(BoundingSize(round));
    if (packing.volume > budget) return std::nullopt;
    packing.rounds.push_back(std::move(round));
  }
  return packing;
}

// Ties go to blocks that land at one place on all devices, which need no run-time offsets.
Packing PackCheapest(const Holders& holders, Blocks blocks) {
  std::ranges::stable_sort(blocks, [](const Block* a, const Block* b) {
    return std::tie(b->volume, a->position) < std::tie(a->volume, b->position);
  });
  Packing best = *Pack(holders, blocks, Company::kAny, std::numeric_limits<int64_t>::max());
  auto try_with = [&](Company company, auto Block::* field) {
    auto differs = [&](const Block* block) { return block->*field != blocks.front()->*field; };
    if (std::ranges::none_of(blocks, differs)) return;
    if (auto packing = Pack(holders, blocks, company, best.volume)) best = *std::move(packing);
  };
  try_with(Company::kNoLarger, &Block::size);
  try_with(Company::kSamePosition, &Block::position);
  return best;
}

// A receiver is served by the copy that matches its own, where that one is free, so that replicas
// of a program keep to themselves.
Dims ChooseSenders(const Holders& holders, const Blocks& blocks) {
  Dims senders(blocks.size(), kNone);
  std::vector<bool> busy(holders.set_of.size(), false);
  for (bool any_copy : {false, true}) {
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (senders[i] != kNone) continue;
      const Dims& set = holders.sets[blocks[i]->holders];
      int64_t copy = holders.copy_of[blocks[i]->receiver];
      while (any_copy && busy[set[copy]]) copy = (copy + 1) % set.size();
      if (busy[set[copy]]) continue;
      senders[i] = set[copy];
      busy[senders[i]] = true;
    }
  }
  return senders;
}

// A block smaller than the round's grows to take in its neighbours in the tile. They are true
// elements of the array, so they do no harm wherever they land.
ExchangeRound MakeRound(const Blocks& blocks, DimSpan senders, DimSpan tile) {
  ExchangeRound round{.block = BoundingSize(blocks), .is_local = senders.empty()};
  for (size_t i = 0; i < blocks.size(); ++i) {
    const Block& block = *blocks[i];
    ExchangeRound::Delivery delivery{
        .box = block.box,
        .devices = {round.is_local ? block.receiver : senders[i], block.receiver},
        .start = block.start,
        .position = block.position};
    for (size_t dim = 0; dim < tile.size(); ++dim) {
      const int64_t excess = std::max<int64_t>(block.start[dim] + round.block[dim] - tile[dim], 0);
      delivery.start[dim] -= excess;
      delivery.position[dim] -= excess;
    }
    round.deliveries.push_back(std::move(delivery));
  }
  return round;
}

}  // namespace

Layout Layout::Of(const Shape& shape, const Sharding& sharding) {
  return {sharding, sharding.LocalShape(shape).dims()};
}

Intervals TileIntervals(int64_t size, int64_t count, int64_t tile) {
  Intervals intervals;
  for (int64_t i = 0; i < count; ++i) {
    intervals.push_back({i * tile, i * tile, std::min(size, (i + 1) * tile)});
  }
  return intervals;
}

std::optional<BlockExchange> PlanExchange(ElementType type, const Layout& source,
                                          const Demand& demand, int64_t device_count,
                                          int64_t max_blocks) {
  const Holders holders(source.sharding, device_count);
  const std::optional<std::vector<Block>> blocks = CutBoxes(source, holders, demand, max_blocks);
  if (!blocks) return std::nullopt;

  Blocks local;
  Blocks remote;
  Dims sends(holders.sets.size(), 0);
  for (const Block& block : *blocks) {
    const bool is_local = holders.set_of[block.receiver] == block.holders;
    (is_local ? local : remote).push_back(&block);
    if (!is_local && sends[block.holders]++ / holders.copies() >= max_blocks) return std::nullopt;
  }

  BlockExchange exchange{.buffer = demand.buffers.tile,
                         .box_count = static_cast<int64_t>(demand.boxes.size())};
  if (!local.empty()) exchange.rounds.push_back(MakeRound(local, {}, source.tile));
  const Packing packing = PackCheapest(holders, std::move(remote));
  for (const Blocks& round : packing.rounds) {
    exchange.rounds.push_back(MakeRound(round, ChooseSenders(holders, round), source.tile));
  }
  exchange.traffic = {ByteCount(type, packing.volume), std::ssize(packing.rounds)};
  return exchange;
}

}  // namespace meshloom
