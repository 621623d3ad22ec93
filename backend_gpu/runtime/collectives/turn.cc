#include "backend_gpu/runtime/collectives/turn.h"

#include <condition_variable>
#include <mutex>

namespace meshloom::gpu {
namespace {

struct Floor {
  std::mutex mutex;
  std::condition_variable vacated;
  const void* party = nullptr;
  int holders = 0;
};

// Never destroyed, since memory may be freed during exit.
Floor& TheFloor() {
  static auto* const floor = new Floor;
  return *floor;
}

}  // namespace

Turn::Turn(const void* party) {
  Floor& floor = TheFloor();
  std::unique_lock lock(floor.mutex);
  floor.vacated.wait(lock, [&] { return floor.holders == 0 || floor.party == party; });
  floor.party = party;
  ++floor.holders;
}

Turn::~Turn() {
  Floor& floor = TheFloor();
  const std::lock_guard lock(floor.mutex);
  if (--floor.holders == 0) floor.vacated.notify_all();
}

}  // namespace meshloom::gpu
