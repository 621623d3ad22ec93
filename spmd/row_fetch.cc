#include "spmd/row_fetch.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

namespace meshloom {
namespace {

// The rows that one tile needs of another, in increasing order.
struct RowRequest {
  DevicePair tiles;
  Dims rows;
  int64_t position = 0;  // Of the first, at the receiver.
};

// By receiver, and then by how far before it the sender is: a shift's requests come out alike.
using RowRequests = std::map<std::pair<int64_t, int64_t>, RowRequest>;

// Large requests go first, since a round is as long as its longest message.
std::vector<RowFetch::Round> PackRequests(RowRequests& requests, int64_t tile) {
  std::vector<std::pair<int64_t, RowRequest*>> left;
  for (auto& [key, request] : requests) left.emplace_back(key.second, &request);
  std::ranges::stable_sort(left, {}, [](const auto& entry) {
    return std::pair(-std::ssize(entry.second->rows), entry.first);
  });
  std::vector<RowFetch::Round> rounds;
  for (int64_t position = tile; !left.empty(); position += std::ssize(rounds.back().rows[0])) {
    RowFetch::Round& round = rounds.emplace_back();
    std::vector<std::pair<int64_t, RowRequest*>> later;
    for (const auto& entry : left) {
      RowRequest& request = *entry.second;
      const auto clashes = [&](const DevicePair& pair) {
        return pair.source == request.tiles.source || pair.target == request.tiles.target;
      };
      if (std::ranges::any_of(round.tiles, clashes)) {
        later.push_back(entry);
        continue;
      }
      round.tiles.push_back(request.tiles);
      round.rows.push_back(request.rows);
      request.position = position;
    }
    left = std::move(later);
  }
  return rounds;
}

// `x` at the `length` rows that `lists` gives the device's tile. Those that a list lacks are
// anything.
Instruction* RowsByTile(Builder& builder, Instruction* x, const Sharding& sharding, int64_t dim,
                        std::vector<Dims> lists, int64_t length) {
  const Dims longest = *std::ranges::max_element(lists, {}, &Dims::size);
  Dims table;
  for (Dims& list : lists) {
    list.insert(list.end(), longest.begin() + std::ssize(list), longest.end());
    table.insert(table.end(), list.begin(), list.end());
  }
  if (std::ranges::count(lists, longest) == std::ssize(lists)) return builder.Take(x, dim, longest);
  Instruction* start = AxisIndex(builder, *sharding.mesh, sharding.dims[dim].axes, length);
  return builder.GatherInDim(x, dim,
                             builder.DynamicSliceInDim(builder.IndexList(table), 0, start, length));
}

}  // namespace

int64_t RowFetch::SentRows() const {
  int64_t rows = 0;
  for (const Round& round : rounds) rows += std::ssize(round.rows[0]);
  return rows;
}

RowFetch PlanRowFetch(DimSpan indices, int64_t size, int64_t tiles) {
  const int64_t tile = CeilDiv(size, tiles), result_tile = CeilDiv(std::ssize(indices), tiles);
  RowRequests requests;
  const auto request_for = [&](int64_t i) -> RowRequest* {
    const DevicePair pair = {indices[i] / tile, i / result_tile};
    if (pair.source == pair.target) return nullptr;
    const std::pair key(pair.target, (pair.target - pair.source + tiles) % tiles);
    return &requests.try_emplace(key, RowRequest{pair}).first->second;
  };
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    if (RowRequest* request = request_for(i)) request->rows.push_back(indices[i] % tile);
  }
  for (auto& [key, request] : requests) {
    std::ranges::sort(request.rows);
    request.rows.erase(std::unique(request.rows.begin(), request.rows.end()), request.rows.end());
  }

  RowFetch fetch = {PackRequests(requests, tile), std::vector<Dims>(tiles)};
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    int64_t row = indices[i] % tile;
    if (const RowRequest* request = request_for(i)) {
      row = request->position +
            (std::ranges::lower_bound(request->rows, row) - request->rows.begin());
    }
    fetch.positions[i / result_tile].push_back(row);
  }
  return fetch;
}

Instruction* FetchRows(Builder& builder, const ShardedValue& x, int64_t dim, DimSpan indices) {
  const int64_t tiles = x.sharding.TileCount(dim);
  const RowFetch fetch = PlanRowFetch(indices, x.shape.dim(dim), tiles);
  const DeviceGroups groups = x.sharding.mesh->GroupsAlong(x.sharding.dims[dim].axes);
  Instructions parts = {x.local};
  for (const RowFetch::Round& round : fetch.rounds) {
    std::vector<Dims> sent(tiles);
    DevicePairs pairs;
    for (size_t i = 0; i < round.tiles.size(); ++i) {
      const auto [source, target] = round.tiles[i];
      sent[source] = round.rows[i];
      for (const Dims& group : groups.groups()) pairs.push_back({group[source], group[target]});
    }
    std::ranges::sort(pairs, {}, &DevicePair::source);
    Instruction* message =
        RowsByTile(builder, x.local, x.sharding, dim, std::move(sent), std::ssize(round.rows[0]));
    parts.push_back(builder.CollectivePermute(message, std::move(pairs)));
  }
  return RowsByTile(builder, builder.Concatenate(parts, dim), x.sharding, dim, fetch.positions,
                    std::ssize(fetch.positions[0]));
}

}  // namespace meshloom
