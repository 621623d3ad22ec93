// Events order each pair of conflicting accesses on different streams.
//
// Each stream has a log of its accesses, and for each other stream the ranges of positions in that
// log which the other is not yet known to come after. A wait trims them, by all that the recording
// stream knew, and an access is held against what is left.

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/host/overlap.h"
#include "runtime/host/printer.h"
#include "runtime/verifier/offset_range.h"
#include "runtime/verifier/rules.h"

namespace meshloom::host_rules {
namespace {

constexpr int64_t kArena = -1;
constexpr int64_t kHostArena = -2;

struct LoggedAccess {
  int64_t space;  // An arena, or a buffer outside them.
  int64_t low;    // Bounds on its bytes there.
  int64_t high;
  bool writes;
  const View* view;
  const Step* step;
  std::shared_ptr<const std::vector<LoopScope>> loops;  // Around the step.
};

// Disjoint and in increasing order; each leaves its end out.
using Ranges = std::vector<std::pair<size_t, size_t>>;
// By the stream that may be ahead of the accesses, and then by the stream that made them.
using Unordered = std::array<std::array<Ranges, kStreamCount>, kStreamCount>;

void Append(Ranges& ranges, size_t begin, size_t end) {
  if (!ranges.empty() && ranges.back().second >= begin) {
    ranges.back().second = std::max(ranges.back().second, end);
  } else {
    ranges.emplace_back(begin, end);
  }
}

Ranges Intersection(const Ranges& a, const Ranges& b) {
  Ranges both;
  for (auto x = a.begin(), y = b.begin(); x != a.end() && y != b.end();
       ++(x->second < y->second ? x : y)) {
    const size_t begin = std::max(x->first, y->first), end = std::min(x->second, y->second);
    if (begin < end) both.emplace_back(begin, end);
  }
  return both;
}

void Merge(Unordered& into, const Unordered& other) {
  for (int stream = 0; stream < kStreamCount; ++stream) {
    for (int owner = 0; owner < kStreamCount; ++owner) {
      Ranges& ranges = into[stream][owner];
      Ranges all;
      std::ranges::merge(ranges, other[stream][owner], std::back_inserter(all));
      ranges.clear();
      for (const auto& [begin, end] : all) Append(ranges, begin, end);
    }
  }
}

class OrderChecker {
 public:
  explicit OrderChecker(const HostProgram& program)
      : program_(program), events_(program.event_count) {}

  absl::Status Check(const Block& block) {
    for (const Step& step : block) {
      if (const auto* loop = std::get_if<Loop>(&step.action)) {
        MESHLOOM_TRY(CheckLoop(step, *loop));
      } else if (const auto* branch = std::get_if<Branch>(&step.action)) {
        MESHLOOM_TRY(CheckBranch(step, *branch));
      } else if (const auto* record = std::get_if<Record>(&step.action)) {
        undo_.emplace_back(record->event, events_[record->event]);
        events_[record->event] = MarkOf(step.stream);
      } else if (const auto* wait = std::get_if<Wait>(&step.action)) {
        MESHLOOM_TRY(AtStep(step, program_, Await(step.stream, wait->event)));
      } else {
        MESHLOOM_TRY(CheckAccesses(step));
      }
    }
    return absl::OkStatus();
  }

 private:
  // What of each log is not behind a point in a stream, with all that is yet to come. After a
  // conditional that can have gaps: one branch waited for its own transfers, and another for none.
  using Mark = std::array<Ranges, kStreamCount>;

  Mark MarkOf(Stream stream) const {
    Mark mark = unordered_[static_cast<int>(stream)];
    for (int owner = 0; owner < kStreamCount; ++owner)
      Append(mark[owner], logs_[owner].size(), SIZE_MAX);
    return mark;
  }

  void OrderAfter(int stream, const Mark& mark) {
    for (int owner = 0; owner < kStreamCount; ++owner) {
      unordered_[stream][owner] = Intersection(unordered_[stream][owner], mark[owner]);
    }
  }

  absl::Status Await(Stream stream, int event) {
    if (!events_[event]) return InternalError("the event is not certain to have been recorded");
    OrderAfter(static_cast<int>(stream), *events_[event]);
    return absl::OkStatus();
  }

  // The host waits for the step's stream, so whatever it issues later comes after all of that.
  absl::Status ReadBack(const Step& step) {
    MESHLOOM_TRY(CheckAccesses(step));
    const Mark mark = MarkOf(step.stream);
    for (int stream = 0; stream < kStreamCount; ++stream) OrderAfter(stream, mark);
    return absl::OkStatus();
  }

  // Two trips show every conflict, since a stream keeps the later ones behind the second. Loops
  // inside are walked twice during the first only, so that nesting does not multiply the work.
  absl::Status CheckLoop(const Step& step, const Loop& loop) {
    const bool was_repeating = repeating_;
    const int64_t walks = std::min<int64_t>(was_repeating ? 1 : 2, loop.trips.value_or(2));
    const auto decide = [&]() -> absl::Status {
      if (loop.trips) return absl::OkStatus();
      MESHLOOM_TRY(Check(loop.condition));
      return ReadBack(step);
    };
    const auto outer_loops = loops_;
    std::vector<LoopScope> loops = *loops_;
    loops.push_back({loop.counter, loop.trips});
    loops_ = std::make_shared<const std::vector<LoopScope>>(std::move(loops));

    MESHLOOM_TRY(decide());
    const Unordered without_trips = unordered_;
    const size_t records = undo_.size();
    for (int64_t walk = 0; walk < walks; ++walk) {
      repeating_ = was_repeating || walk > 0;
      MESHLOOM_TRY(Check(loop.body));
      repeating_ = true;
      MESHLOOM_TRY(decide());
    }
    repeating_ = was_repeating;
    loops_ = outer_loops;
    if (!loop.trips) {
      Merge(unordered_, without_trips);
      ForgetRecordsAfter(records);
    }
    return absl::OkStatus();
  }

  absl::Status CheckBranch(const Step& step, const Branch& branch) {
    MESHLOOM_TRY(ReadBack(step));
    const Unordered before = unordered_;
    const size_t records = undo_.size();
    Unordered after;
    for (const Block& block : branch.branches) {
      unordered_ = before;
      MESHLOOM_TRY(Check(block));
      Merge(after, unordered_);
      ForgetRecordsAfter(records);
    }
    unordered_ = std::move(after);
    return absl::OkStatus();
  }

  // A wait cannot count on a record that may not have run.
  void ForgetRecordsAfter(size_t count) {
    for (; undo_.size() > count; undo_.pop_back())
      events_[undo_.back().first] = undo_.back().second;
  }

  int64_t BaseOf(const View& view) const {
    const Buffer& buffer = program_.buffers[view.buffer];
    return buffer.kind == Buffer::Kind::kTemporary ? buffer.arena_offset : 0;
  }

  LoggedAccess Describe(const Step& step, const View& view, Access access) const {
    const Buffer& buffer = program_.buffers[view.buffer];
    const std::optional<int64_t> offset = view.offset.AsConstant();
    const int64_t low = BaseOf(view) + offset.value_or(0);
    const int64_t arena = program_.OnHost(view.buffer) ? kHostArena : kArena;
    return {.space = buffer.kind == Buffer::Kind::kTemporary ? arena : view.buffer,
            .low = low,
            .high = low + (offset ? ByteExtent(view) : buffer.bytes),
            .writes = access != Access::kRead,
            .view = &view,
            .step = &step,
            .loops = loops_};
  }

  std::pair<int64_t, int64_t> BytesReached(const LoggedAccess& access) const {
    const View& view = *access.view;
    if (view.offset.AsConstant()) return {access.low, access.high};
    const auto [first, last] = Extremes(view.offset, program_.device_count, *access.loops);
    return {BaseOf(view) + first, BaseOf(view) + last + ByteExtent(view)};
  }

  bool Conflict(const LoggedAccess& a, const LoggedAccess& b) const {
    if (a.space != b.space || a.low >= b.high || b.low >= a.high || !(a.writes || b.writes)) {
      return false;
    }
    // Temporaries that borrow a result's buffer share it, and each keeps to its own part.
    if (a.view->offset.DependsOnCounters() || b.view->offset.DependsOnCounters()) {
      const auto [a_low, a_high] = BytesReached(a);
      const auto [b_low, b_high] = BytesReached(b);
      return a_low < b_high && b_low < a_high;
    }
    if (a.view->buffer == b.view->buffer) return MayOverlap(*a.view, *b.view);
    View rebased = *b.view;
    rebased.buffer = a.view->buffer;
    rebased.offset = rebased.offset + (BaseOf(*b.view) - BaseOf(*a.view));
    return MayOverlap(*a.view, rebased);
  }

  const LoggedAccess* FindConflict(const LoggedAccess& access, int stream) const {
    for (int owner = 0; owner < kStreamCount; ++owner) {
      const std::vector<LoggedAccess>& log = logs_[owner];
      for (const auto& [begin, end] : unordered_[stream][owner]) {
        for (size_t i = begin; i < end; ++i) {
          if (Conflict(log[i], access)) return &log[i];
        }
      }
    }
    return nullptr;
  }

  absl::Status CheckAccesses(const Step& step) {
    const int stream = static_cast<int>(step.stream);
    std::vector<LoggedAccess>& log = logs_[stream];
    const size_t first = log.size();
    ForEachView(step, program_.kernels, [&](const View& view, Access access) {
      if (view.element_count() > 0) log.push_back(Describe(step, view, access));
    });
    for (size_t i = first; i < log.size(); ++i) {
      const LoggedAccess* earlier = FindConflict(log[i], stream);
      if (earlier == nullptr) continue;
      return AtStep(
          step, program_,
          InternalError("no event orders the ", log[i].writes ? "write" : "read", " of ",
                        ViewText(*log[i].view), " after the ", earlier->writes ? "write" : "read",
                        " of ", ViewText(*earlier->view), " by step ", earlier->step->id, " on ",
                        Name(earlier->step->stream)));
    }
    for (int other = 0; other < kStreamCount && first < log.size(); ++other) {
      if (other != stream) Append(unordered_[other][stream], first, log.size());
    }
    return absl::OkStatus();
  }

  const HostProgram& program_;
  std::array<std::vector<LoggedAccess>, kStreamCount> logs_;
  Unordered unordered_;
  std::vector<std::optional<Mark>> events_;
  std::vector<std::pair<int, std::optional<Mark>>> undo_;  // Each record's event, as it was before.
  std::shared_ptr<const std::vector<LoopScope>> loops_ = std::make_shared<std::vector<LoopScope>>();
  bool repeating_ = false;
};

}  // namespace

absl::Status CheckStreamOrder(const HostProgram& program) {
  return OrderChecker(program).Check(program.steps);
}

}  // namespace meshloom::host_rules
