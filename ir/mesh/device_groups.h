#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ir/values/dims.h"

namespace meshloom {

// Disjoint ordered lists of devices: who takes part in a collective together. Cheap to copy.
// In HLO text no groups at all means everyone; import spells that out.
class DeviceGroups {
 public:
  struct Place {
    int64_t group = -1;  // -1 for a device in no group.
    int64_t rank = -1;
  };

  DeviceGroups() = default;
  explicit DeviceGroups(std::vector<Dims> groups);

  absl::Span<const Dims> groups() const;
  bool empty() const { return groups().empty(); }
  int64_t group_size() const;  // Of the largest group.
  Place PlaceOf(int64_t device) const;

  std::string ToString() const;  // "{{0,1},{2,3}}"
  bool operator==(const DeviceGroups& other) const;

 private:
  struct Table;
  std::shared_ptr<const Table> table_;
};

// One transfer of a collective-permute.
struct DevicePair {
  int64_t source = 0;
  int64_t target = 0;

  bool operator==(const DevicePair&) const = default;
};
using DevicePairs = std::vector<DevicePair>;

enum class CollectiveKind : uint8_t {
  kAllGather,
  kReduceScatter,
  kAllReduce,
  kAllToAll,
  kPermute,
  kRaggedAllToAll
};

// What one device of a group sends, by the ring formulas in docs/cli.md. `bytes` is the size of its
// larger side: the result of an all-gather, or else the operand. What a ragged all-to-all sends
// depends on data, so it counts as an all-to-all of its smaller side.
int64_t SentBytes(CollectiveKind kind, int64_t group_size, int64_t bytes);

}  // namespace meshloom
