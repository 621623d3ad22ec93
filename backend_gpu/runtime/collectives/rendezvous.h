#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "backend_gpu/runtime/gpu.h"

namespace meshloom::gpu {

// Where the threads of a program's devices tell each other things, and learn of a failure.
class Rendezvous {
 public:
  // A point on a device's stream, and the addresses that peers may use after it. A wait binds to
  // the event's latest record, which is why an event travels only once it is recorded.
  struct Notice {
    Owned<CUevent> event;
    std::vector<std::byte*> addresses;
  };
  using NoticePtr = std::shared_ptr<const Notice>;

  Rendezvous(int64_t device_count, int64_t own_devices, double timeout_seconds);

  void Post(int64_t from, DimSpan to, const NoticePtr& notice);
  // Blocks for the next notice between two devices. `step` is the collective that needs it.
  absl::StatusOr<NoticePtr> Take(int64_t from, int64_t to, const Step& step);
  // Blocks until every device of this process has called it.
  absl::Status Barrier();

  // The first reason wins, and ends every wait.
  void Fail(const absl::Status& reason);
  absl::Status status() const;

  std::chrono::duration<double> timeout() const { return timeout_; }
  // The error for something that has not happened within the timeout.
  absl::Status Stuck(absl::string_view what) const;

 private:
  const std::chrono::duration<double> timeout_;
  mutable std::mutex mutex_;
  std::vector<std::condition_variable> changed_;  // For each device.
  std::condition_variable barrier_passed_;
  absl::flat_hash_map<std::pair<int64_t, int64_t>, std::deque<NoticePtr>> notices_;
  const int64_t own_devices_;
  int64_t arrivals_ = 0;
  absl::Status status_;
};

}  // namespace meshloom::gpu
