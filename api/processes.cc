#include "api/internals.h"
#include "runtime/cluster/cluster.h"

namespace meshloom {

namespace {

absl::StatusOr<ProcessGroup> JoinGroup(std::optional<int> communicator) {
  return Guarded([&]() -> absl::StatusOr<ProcessGroup> {
    MESHLOOM_ASSIGN(std::shared_ptr<Cluster> cluster,
                    Cluster::Join(communicator, LoadOptions().timeout_seconds));
    return Internals::Make<ProcessGroup>(OwnedByThisProcess(std::move(cluster)));
  });
}

}  // namespace

bool ProcessGroup::WasLaunched() { return Cluster::WasLaunched(); }

absl::StatusOr<ProcessGroup> ProcessGroup::World() {
  // MPI starts only once, so this lasts until the process exits.
  static const absl::StatusOr<ProcessGroup> world = JoinGroup(std::nullopt);
  return world;
}

absl::StatusOr<ProcessGroup> ProcessGroup::FromMpi(int communicator) {
  return JoinGroup(communicator);
}

int ProcessGroup::rank() const { return state_->cluster->rank(); }
int ProcessGroup::size() const { return state_->cluster->size(); }

}  // namespace meshloom
