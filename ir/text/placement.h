#pragma once

// Shardings and groups of devices in HLO text, in all their spellings.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/mesh/sharding.h"
#include "ir/text/reader.h"

namespace meshloom::text {

struct WrittenShardings {
  std::vector<ShardingPtr> leaves;  // Null for `{unknown}`.
  std::optional<int64_t> group;     // From `shard_as` or `shard_like`.
};

// A module repeats a few spellings thousands of times, and each may stand for thousands of devices,
// so equal spellings share one value.
class PlacementReader {
 public:
  explicit PlacementReader(Reader& in) : in_(in) {}

  WrittenShardings ReadShardings(const Shape& shape);
  DeviceGroups ReadGroups();

 private:
  struct Leaf {
    ShardingPtr sharding;
    std::optional<int64_t> group;
  };

  Leaf ReadLeaf(int64_t rank);
  ShardingPtr ReadPlacement(int64_t rank);
  Sharding ReadTiled(int64_t rank);
  Sharding ReadNamed(int64_t rank);
  MeshPtr ReadMesh();
  Axes ReadAxes(const Mesh& mesh, bool* open = nullptr);
  int64_t ReadDevice();
  Dims ReadIota();
  // Checks the size of a grid of devices that is about to be listed.
  int64_t CountDevices(size_t offset, const Dims& grid);
  DeviceGroups ReadIotaGroups();

  Reader& in_;
  absl::flat_hash_map<std::pair<absl::string_view, int64_t>, Leaf> leaves_;  // By text and rank.
  absl::flat_hash_map<absl::string_view, MeshPtr> meshes_;
  absl::flat_hash_map<absl::string_view, DeviceGroups> groups_;
  int64_t listed_devices_ = 0;
};

// A tile assignment if that reads back as exactly `sharding`, and otherwise the named form.
std::string ShardingText(const Sharding& sharding);

}  // namespace meshloom::text
