#include "backend_cpu/host_copy_job.h"

#include <algorithm>
#include <cstring>

#include "runtime/host/copy_planes.h"

namespace meshloom::cpu {
namespace {

// A unit is one piece of one row.
class HostCopyJob : public Job {
 public:
  explicit HostCopyJob(const HostCopy& copy)
      : planes_(copy), pieces_(CeilDiv(planes_.row_bytes(), kPieceBytes)) {
    constexpr double kBytesPerCycle = 8;
    stages_ = {Stage::Of(planes_.count() * planes_.rows() * pieces_,
                         std::min(planes_.row_bytes(), kPieceBytes) / kBytesPerCycle)};
  }

  void Run(const Chunk& chunk) const override {
    const CopyPlanes::Offsets pitch = planes_.pitch();
    for (int64_t unit = chunk.begin; unit < chunk.end; ++unit) {
      const CopyPlanes::Offsets start = planes_.StartOf(unit / pieces_ / planes_.rows());
      const int64_t row = unit / pieces_ % planes_.rows(), first = unit % pieces_ * kPieceBytes;
      std::memcpy(chunk.operands.addresses[1] + start.to + row * pitch.to + first,
                  chunk.operands.addresses[0] + start.from + row * pitch.from + first,
                  std::min(kPieceBytes, planes_.row_bytes() - first));
    }
  }

 private:
  static constexpr int64_t kPieceBytes = 256 << 10;

  const CopyPlanes planes_;
  const int64_t pieces_;
};

}  // namespace

std::unique_ptr<Job> MakeHostCopyJob(const HostCopy& copy) {
  return std::make_unique<HostCopyJob>(copy);
}

}  // namespace meshloom::cpu
