#include "ir/mesh/device_groups.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace meshloom {

struct DeviceGroups::Table {
  std::vector<Dims> groups;
  std::vector<Place> places;  // By device.
  int64_t group_size = 0;
};

DeviceGroups::DeviceGroups(std::vector<Dims> groups) {
  auto table = std::make_shared<Table>();
  for (int64_t group = 0; group < groups.size(); ++group) {
    table->group_size = std::max<int64_t>(table->group_size, groups[group].size());
    for (int64_t rank = 0; rank < groups[group].size(); ++rank) {
      const int64_t device = groups[group][rank];
      if (device < 0) continue;  // For the verifier to report.
      if (device >= table->places.size()) table->places.resize(device + 1);
      table->places[device] = {group, rank};
    }
  }
  table->groups = std::move(groups);
  table_ = std::move(table);
}

absl::Span<const Dims> DeviceGroups::groups() const {
  if (table_ == nullptr) return {};
  return table_->groups;
}

int64_t DeviceGroups::group_size() const { return table_ == nullptr ? 0 : table_->group_size; }

DeviceGroups::Place DeviceGroups::PlaceOf(int64_t device) const {
  if (table_ == nullptr || device < 0 || device >= table_->places.size()) return {};
  return table_->places[device];
}

std::string DeviceGroups::ToString() const {
  std::string text = "{";
  const char* separator = "";
  for (const Dims& group : groups()) {
    absl::StrAppend(&text, std::exchange(separator, ","), "{", absl::StrJoin(group, ","), "}");
  }
  return text + "}";
}

bool DeviceGroups::operator==(const DeviceGroups& other) const {
  return table_ == other.table_ || groups() == other.groups();
}

int64_t SentBytes(CollectiveKind kind, int64_t group_size, int64_t bytes) {
  if (kind == CollectiveKind::kPermute) return bytes;
  const int64_t moved = kind == CollectiveKind::kAllReduce ? 2 * bytes : bytes;
  return moved - CeilDiv(moved, group_size);
}

}  // namespace meshloom
