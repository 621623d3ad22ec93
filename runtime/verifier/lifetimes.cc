// Temporaries are used only while they live, and have their part of the arena to themselves.
// Nothing is read before it is written, on any device or path.

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "runtime/host/printer.h"
#include "runtime/verifier/coverage.h"
#include "runtime/verifier/rules.h"

namespace meshloom::host_rules {
namespace {

struct Piece {
  Pattern pattern;
  HostExpr offset;

  bool operator==(const Piece&) const = default;
};

// The parts of a buffer that are certain to have been written.
struct Written {
  bool whole = false;
  std::vector<Piece> pieces;  // Their offsets need no counter.
  size_t pieces_tried = 0;    // How many there were when they last fell short of the whole.
};

// A device on which `pieces` leave part of `wanted` out. Counters are taken on their first trip.
std::optional<int64_t> DeviceLacking(absl::Span<const Piece> pieces, const Piece& wanted,
                                     const HostProgram& program) {
  if (std::find(pieces.rbegin(), pieces.rend(), wanted) != pieces.rend()) return std::nullopt;
  const bool by_device =
      wanted.offset.DependsOnDevice() || std::ranges::any_of(pieces, [](const Piece& piece) {
        return piece.offset.DependsOnDevice();
      });
  const Dims counters(wanted.offset.DependsOnCounters() ? program.counter_count : 0);
  std::vector<Region> given(pieces.size());
  Dims starts(pieces.size() + 1);
  absl::flat_hash_set<Dims> tried;
  for (int64_t device = 0; device < (by_device ? program.device_count : 1); ++device) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      starts[i] = pieces[i].offset.Evaluate(device, {});
      given[i] = {&pieces[i].pattern, starts[i]};
    }
    starts.back() = wanted.offset.Evaluate(device, counters);
    if (tried.insert(starts).second && !Covers(given, {&wanted.pattern, starts.back()})) {
      return device;
    }
  }
  return std::nullopt;
}

class LifetimeChecker {
 public:
  explicit LifetimeChecker(const HostProgram& program)
      : program_(program), written_(program.buffers.size()), owner_(program.buffers.size(), kDead) {
    for (BufferId id = 0; id < written_.size(); ++id) {
      written_[id].whole = program.buffers[id].kind == Buffer::Kind::kConstant;
    }
  }

  // A block whose temporaries must all be freed inside it.
  absl::Status CheckScope(const Block& block) {
    const int64_t live_before = live_count_;
    ++depth_;
    MESHLOOM_TRY(Check(block));
    if (live_count_ > live_before) {
      const BufferId leaked = std::ranges::find(owner_, depth_) - owner_.begin();
      return InternalError("b", leaked, " is not freed in the block that allocates it");
    }
    --depth_;
    return absl::OkStatus();
  }

 private:
  static constexpr int kDead = -1;
  // For each buffer that a block writes, what was written of it at one end of the block.
  using Changes = std::map<BufferId, Written>;

  absl::Status Check(const Block& block) {
    for (const Step& step : block) {
      const auto* loop = std::get_if<Loop>(&step.action);
      if (loop != nullptr && !loop->trips) MESHLOOM_TRY(CheckCondition(loop->condition));
      MESHLOOM_TRY(AtStep(step, program_, Check(step)));
      if (loop != nullptr && loop->trips > 0) {
        MESHLOOM_TRY(CheckScope(loop->body));
      } else if (loop != nullptr) {
        MESHLOOM_TRY(CheckAndUndo(loop->body).status());
      } else if (const auto* branch = std::get_if<Branch>(&step.action)) {
        MESHLOOM_TRY(CheckBranches(branch->branches));
      }
    }
    return absl::OkStatus();
  }

  // What a condition leaves allocated, such as its predicate, passes to the block around the loop.
  absl::Status CheckCondition(const Block& condition) {
    ++depth_;
    MESHLOOM_TRY(Check(condition));
    --depth_;
    for (const Step& step : condition) {
      const auto* allocate = std::get_if<Allocate>(&step.action);
      if (allocate != nullptr && owner_[allocate->buffer] != kDead)
        owner_[allocate->buffer] = depth_;
    }
    return absl::OkStatus();
  }

  // Checks a block that may not run. Returns what it would have written.
  absl::StatusOr<Changes> CheckAndUndo(const Block& block) {
    undo_.emplace_back();
    MESHLOOM_TRY(CheckScope(block));
    Changes changes = std::move(undo_.back());
    undo_.pop_back();
    for (auto& [buffer, state] : changes) std::swap(state, written_[buffer]);
    return changes;
  }

  absl::Status CheckBranches(absl::Span<const Block> branches) {
    std::vector<Changes> outcomes;
    for (const Block& block : branches) {
      MESHLOOM_ASSIGN(outcomes.emplace_back(), CheckAndUndo(block));
    }
    for (const auto& [buffer, state] : outcomes.front()) KeepCommonWrites(buffer, outcomes);
    return absl::OkStatus();
  }

  void KeepCommonWrites(BufferId buffer, absl::Span<const Changes> outcomes) {
    std::vector<Piece> candidates = {Whole(buffer)};
    for (const Changes& outcome : outcomes) {
      if (!outcome.contains(buffer)) return;
      std::ranges::copy(outcome.at(buffer).pieces, std::back_inserter(candidates));
    }
    for (const Piece& piece : candidates) {
      const auto has_it = [&](const Changes& outcome) {
        const Written& state = outcome.at(buffer);
        return state.whole || !DeviceLacking(state.pieces, piece, program_);
      };
      if (std::ranges::all_of(outcomes, has_it)) Write(buffer, piece);
    }
  }

  absl::Status Check(const Step& step) {
    if (const auto* allocate = std::get_if<Allocate>(&step.action)) return Begin(allocate->buffer);
    if (const auto* free = std::get_if<Free>(&step.action)) return End(free->buffer);
    if (const auto* upload = std::get_if<Upload>(&step.action)) {
      Write(upload->buffer, Whole(upload->buffer));
    } else if (const auto* download = std::get_if<Download>(&step.action)) {
      const int64_t bytes = program_.buffers[download->buffer].bytes;
      return CheckRead({download->buffer, ElementType::kU8, 0, {bytes}, {1}});
    }
    absl::Status status;
    ForEachView(step, program_.kernels, [&](const View& view, Access access) {
      if (status.ok()) status = CheckLive(view);
      if (status.ok() && access != Access::kWrite) status = CheckRead(view);
    });
    ForEachView(step, program_.kernels, [&](const View& view, Access access) {
      if (access == Access::kRead || view.element_count() == 0) return;
      Write(view.buffer, {Pattern::Of(view), view.offset});
    });
    return status;
  }

  absl::Status Begin(BufferId id) {
    if (owner_[id] != kDead) return InternalError("b", id, " is allocated twice");
    owner_[id] = depth_;
    ++live_count_;
    Edit(id) = {};
    const Buffer& buffer = program_.buffers[id];
    if (buffer.bytes == 0) return absl::OkStatus();
    std::map<int64_t, BufferId>& arena = arenas_[buffer.space];
    if (const auto after = arena.lower_bound(buffer.arena_offset + buffer.bytes);
        after != arena.begin()) {
      const auto [offset, neighbour] = *std::prev(after);
      if (offset + program_.buffers[neighbour].bytes > buffer.arena_offset) {
        return InternalError("b", id, " shares memory with b", neighbour, ", which is still live");
      }
    }
    arena[buffer.arena_offset] = id;
    return absl::OkStatus();
  }

  absl::Status End(BufferId id) {
    if (owner_[id] != depth_) return InternalError("b", id, " is not live, or not this block's");
    owner_[id] = kDead;
    --live_count_;
    const Buffer& buffer = program_.buffers[id];
    if (buffer.bytes > 0) arenas_[buffer.space].erase(buffer.arena_offset);
    return absl::OkStatus();
  }

  absl::Status CheckLive(const View& view) const {
    if (program_.buffers[view.buffer].kind != Buffer::Kind::kTemporary ||
        owner_[view.buffer] != kDead || view.element_count() == 0) {
      return absl::OkStatus();
    }
    return InternalError("b", view.buffer, " is used before it is allocated or after it is freed");
  }

  absl::Status CheckRead(const View& view) {
    Written& state = written_[view.buffer];
    if (state.whole || program_.buffers[view.buffer].may_be_unwritten ||
        view.element_count() == 0) {
      return absl::OkStatus();
    }
    const Piece wanted = {Pattern::Of(view), view.offset};
    if (!state.pieces.empty() && state.pieces.back() == wanted) return absl::OkStatus();
    if (std::exchange(state.pieces_tried, state.pieces.size()) < state.pieces.size() &&
        !DeviceLacking(state.pieces, Whole(view.buffer), program_)) {
      Write(view.buffer, Whole(view.buffer));
      return absl::OkStatus();
    }
    const std::optional<int64_t> device = DeviceLacking(state.pieces, wanted, program_);
    if (!device) return absl::OkStatus();
    return InternalError(
        ViewText(view), " is read before it is written",
        state.pieces.empty() ? "" : absl::StrCat(", in part, on device ", *device));
  }

  Piece Whole(BufferId buffer) const { return {{.run = program_.buffers[buffer].bytes}, 0}; }

  // A loop that writes at offsets that move with its counter is taken to fill the buffer.
  void Write(BufferId buffer, Piece piece) {
    if (written_[buffer].whole) return;
    Written& state = Edit(buffer);
    if (!state.pieces.empty() && Adjoin(state.pieces.back(), piece)) {
      piece = {{.run = state.pieces.back().pattern.run + piece.pattern.run},
               state.pieces.back().offset};
      state.pieces.pop_back();
    }
    if (piece.offset.DependsOnCounters() || piece == Whole(buffer)) {
      state = {.whole = true};
    } else {
      state.pieces.push_back(std::move(piece));
    }
  }

  static bool Adjoin(const Piece& first, const Piece& second) {
    return first.pattern.repeats.empty() && second.pattern.repeats.empty() &&
           first.offset.AsConstant() &&
           second.offset.AsConstant() == first.offset.value() + first.pattern.run;
  }

  Written& Edit(BufferId buffer) {
    if (!undo_.empty()) undo_.back().try_emplace(buffer, written_[buffer]);
    return written_[buffer];
  }

  const HostProgram& program_;
  std::vector<Written> written_;
  std::vector<Changes> undo_;
  std::vector<int> owner_;  // Of a live temporary: the depth of its block.
  std::map<MemorySpace, std::map<int64_t, BufferId>> arenas_;  // The live temporaries, by offset.
  int64_t live_count_ = 0;
  int depth_ = 0;
};

}  // namespace

absl::Status CheckLifetimes(const HostProgram& program) {
  return LifetimeChecker(program).CheckScope(program.steps);
}

}  // namespace meshloom::host_rules
