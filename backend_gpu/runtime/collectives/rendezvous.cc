#include "backend_gpu/runtime/collectives/rendezvous.h"

#include <algorithm>

#include "runtime/host/printer.h"

namespace meshloom::gpu {

using absl::StrCat;

// A longer timeout would overflow the clock's arithmetic.
Rendezvous::Rendezvous(int64_t device_count, int64_t own_devices, double timeout_seconds)
    : timeout_(std::min(timeout_seconds, 1e9)), changed_(device_count), own_devices_(own_devices) {}

void Rendezvous::Post(int64_t from, DimSpan to, const NoticePtr& notice) {
  const std::lock_guard lock(mutex_);
  for (int64_t device : to) {
    notices_[{from, device}].push_back(notice);
    changed_[device].notify_one();
  }
}

absl::StatusOr<Rendezvous::NoticePtr> Rendezvous::Take(int64_t from, int64_t to, const Step& step) {
  std::unique_lock lock(mutex_);
  const auto ready = [&] { return !status_.ok() || !notices_[{from, to}].empty(); };
  if (!changed_[to].wait_for(lock, timeout_, ready)) {
    return Stuck(
        StrCat(CollectiveTitle(step), ", where device ", to, " waits for device ", from, ","));
  }
  MESHLOOM_TRY(status_);
  std::deque<NoticePtr>& queue = notices_[{from, to}];
  NoticePtr notice = std::move(queue.front());
  queue.pop_front();
  return notice;
}

// It needs no timeout: a device that cannot get here fails, and so ends the wait.
absl::Status Rendezvous::Barrier() {
  std::unique_lock lock(mutex_);
  const int64_t everyone = RoundUp(++arrivals_, own_devices_);
  barrier_passed_.notify_all();
  barrier_passed_.wait(lock, [&] { return !status_.ok() || arrivals_ >= everyone; });
  return status_;
}

void Rendezvous::Fail(const absl::Status& reason) {
  const std::lock_guard lock(mutex_);
  status_.Update(reason);
  for (std::condition_variable& changed : changed_) changed.notify_all();
  barrier_passed_.notify_all();
}

absl::Status Rendezvous::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

absl::Status Rendezvous::Stuck(absl::string_view what) const {
  return absl::DeadlineExceededError(
      StrCat(what, " is stuck: it timed out after ", timeout_.count(), " s without progress"));
}

}  // namespace meshloom::gpu
