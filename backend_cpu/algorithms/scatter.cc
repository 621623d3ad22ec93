// Scatter. Each unit owns a range of the target and applies, in row order, the updates that fall
// in it, so the result needs no atomics and is the same for any number of units. Updates that
// never meet are shared out by row instead. Narrow floats accumulate in f32, so their updates are
// first grouped by the block of the target that they fall in.

#include <algorithm>
#include <cstring>
#include <utility>

#include "backend_cpu/algorithms/algorithms.h"
#include "backend_cpu/algorithms/array.h"
#include "backend_cpu/vector_function.h"

namespace meshloom::cpu {
namespace {

constexpr int64_t kWidenedAtOnce = 512;

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

// Scatters updates of one element each.
using ElementLoop = void (*)(std::byte* target, const int64_t* offsets, const std::byte* updates,
                             Range rows, Range owned);

template <typename T, bool kAdds>
void ScatterElements(std::byte* target, const int64_t* offsets, const std::byte* updates,
                     Range rows, Range owned) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    if (offsets[row] < owned.begin || offsets[row] >= owned.end) continue;
    const T update = reinterpret_cast<const T*>(updates)[row];
    T& element = As<T>(target)[offsets[row]];
    element = kAdds ? element + update : update;
  }
}

bool Overwrites(const ScalarFunction& combiner) {
  const size_t n = combiner.results.size();
  for (size_t i = 0; i < n; ++i) {
    const auto* argument = std::get_if<ArgumentOp>(&combiner.values[combiner.results[i]].op);
    if (argument == nullptr || argument->index != n + i) return false;
  }
  return true;
}

ElementLoop FindElementLoop(const ScalarFunction& combiner, ElementType type) {
  const bool adds = CombinerOpcode(combiner) == Opcode::kAdd;
  if (adds && type == ElementType::kF32) return ScatterElements<float, true>;
  if (adds && type == ElementType::kF64) return ScatterElements<double, true>;
  if (adds ? !IsInteger(type) : !Overwrites(combiner)) return nullptr;
  const auto pick = [adds]<typename T>(T) {
    return adds ? ScatterElements<T, true> : ScatterElements<T, false>;
  };
  const int width = ByteWidth(type);
  return width == 1   ? pick(uint8_t{})
         : width == 2 ? pick(uint16_t{})
         : width == 4 ? pick(uint32_t{})
                      : pick(uint64_t{});
}

class ScatterJob : public Job {
 public:
  ScatterJob(const ScatterKernel& kernel, absl::Span<const KernelParameter> targets,
             VectorFunction combiner, int seats)
      : kernel_(kernel),
        arrays_(ArraysOf(targets)),
        combiner_(std::move(combiner)),
        overwrites_(Overwrites(kernel.combiner)),
        accumulates_wide_(!overwrites_ && !kernel.unique &&
                          std::ranges::any_of(targets, IsNarrowFloat, &KernelParameter::type)),
        window_elements_(Product(kernel.window)) {
    FindRuns();
    if (window_elements_ == 1 && arrays_.size() == 1) {
      element_loop_ = FindElementLoop(kernel.combiner, targets[0].type);
    }
    Reserve(scratch_bytes_, 3 * arrays_.size() * kWidenedAtOnce * sizeof(uint64_t));
    tiles_offset_ = Reserve(scratch_bytes_, 2 * arrays_.size() * sizeof(Tile));
    combiner_offset_ = Reserve(scratch_bytes_, combiner_.scratch_bytes());
    const double row_cycles = element_loop_ != nullptr ? 4 : 40 + window_elements_ / 2.0;
    const int64_t units = window_elements_ == 0 ? 0 : kernel.unique ? kernel.rows : 2 * seats;
    stages_ = {Stage::Of(units, row_cycles * kernel.rows / std::max<int64_t>(units, 1))};
  }

  void Run(const Chunk& chunk) const override {
    Range rows = {0, kernel_.rows};
    Range owned = {0, kernel_.target_elements};
    if (kernel_.unique) {
      rows = {chunk.begin, chunk.end};
    } else {
      const int64_t share = CeilDiv(owned.end, stages_[0].units);
      owned = {chunk.begin * share, std::min(chunk.end * share, owned.end)};
    }
    std::byte* const* addresses = chunk.operands.addresses.data();
    const int64_t* offsets = As<int64_t>(addresses[arrays_.size()]);
    if (element_loop_ != nullptr)
      return element_loop_(addresses[0], offsets, addresses[2], rows, owned);
    if (!accumulates_wide_) {
      return ForEachPiece(offsets, rows, owned, [&](const Piece& piece) { Apply(chunk, piece); });
    }
    std::vector<Piece> pieces;
    ForEachPiece(offsets, rows, owned, [&](const Piece& piece) { pieces.push_back(piece); });
    std::ranges::stable_sort(pieces, {}, &Piece::block);
    for (auto first = pieces.begin(); first != pieces.end();) {
      const auto end =
          std::ranges::upper_bound(first, pieces.end(), first->block(), {}, &Piece::block);
      AccumulateBlock(chunk, {&*first, static_cast<size_t>(end - first)});
      first = end;
    }
  }

 private:
  // Part of a run: at most kWidenedAtOnce updates, and within one block if they accumulate wide.
  struct Piece {
    int64_t target = 0;
    int64_t update = 0;
    int64_t count = 0;

    int64_t block() const { return target / kWidenedAtOnce; }
  };

  // The window's trailing dimensions make up equally spaced runs.
  void FindRuns() {
    outer_rank_ = kernel_.window.size();
    for (int d = outer_rank_ - 1; d >= 0; --d) {
      reach_ += (kernel_.window[d] - 1) * kernel_.strides[d];
      if (d + 1 != outer_rank_) continue;
      if (run_length_ == 1 && kernel_.window[d] > 1) run_stride_ = kernel_.strides[d];
      if (kernel_.window[d] > 1 && kernel_.strides[d] != run_length_ * run_stride_) continue;
      run_length_ *= kernel_.window[d];
      outer_rank_ = d;
    }
  }

  int64_t RunOffset(int64_t run) const {
    int64_t offset = 0;
    for (int d = outer_rank_ - 1; d >= 0; run /= kernel_.window[d--]) {
      offset += run % kernel_.window[d] * kernel_.strides[d];
    }
    return offset;
  }

  void ForEachPiece(const int64_t* offsets, Range rows, Range owned, auto visit) const {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (offsets[row] < 0 || offsets[row] >= owned.end || offsets[row] + reach_ < owned.begin)
        continue;
      for (int64_t run = 0; run * run_length_ < window_elements_; ++run) {
        const int64_t target = offsets[row] + RunOffset(run);
        const auto before = [&](int64_t bound) {
          return std::clamp<int64_t>(CeilDiv(bound - target, run_stride_), 0, run_length_);
        };
        for (int64_t i = before(owned.begin), end = before(owned.end); i < end;) {
          Piece piece = {target + i * run_stride_, row * window_elements_ + run * run_length_ + i};
          const int64_t limit =
              accumulates_wide_ ? before((piece.block() + 1) * kWidenedAtOnce) : i + kWidenedAtOnce;
          piece.count = std::min(limit, end) - i;
          visit(piece);
          i += piece.count;
        }
      }
    }
  }

  // Registers hold the combiner's arguments, and then a block of each target.
  Tile Register(const Chunk& chunk, size_t number) const {
    return arrays_[number % arrays_.size()].Held(chunk.scratch +
                                                 number * kWidenedAtOnce * sizeof(uint64_t));
  }

  void AccumulateBlock(const Chunk& chunk, absl::Span<const Piece> pieces) const {
    Range touched = {pieces[0].target, 0};
    for (const Piece& piece : pieces) {
      touched.begin = std::min(touched.begin, piece.target);
      touched.end = std::max(touched.end, piece.target + (piece.count - 1) * run_stride_ + 1);
    }
    const size_t n = arrays_.size();
    const auto stored = [&](size_t i) {
      return arrays_[i].Stored(chunk.operands.addresses[i], touched.begin, 0, 1);
    };
    const auto held = [&](size_t i) {
      return Register(chunk, 2 * n + i).At(0, touched.begin % kWidenedAtOnce);
    };
    for (size_t i = 0; i < n; ++i)
      arrays_[i].widen(stored(i), held(i), 1, touched.end - touched.begin);
    for (const Piece& piece : pieces) Apply(chunk, piece);
    for (size_t i = 0; i < n; ++i)
      arrays_[i].narrow(held(i), stored(i), 1, touched.end - touched.begin);
  }

  void Apply(const Chunk& chunk, const Piece& piece) const {
    const size_t n = arrays_.size();
    const auto in_block = [&](size_t argument) { return accumulates_wide_ && argument < n; };
    const auto home = [&](size_t argument) {
      const Array& array = arrays_[argument % n];
      if (in_block(argument)) {
        const Tile first = Register(chunk, 2 * n + argument).At(0, piece.target % kWidenedAtOnce);
        return Tile{first.data, 0, first.step * run_stride_};
      }
      return argument < n
                 ? array.Stored(chunk.operands.addresses[argument], piece.target, 0, run_stride_)
                 : array.Stored(chunk.operands.addresses[argument + 1], piece.update, 0, 1);
    };
    if (overwrites_) {
      for (size_t i = 0; i < n; ++i) Copier(arrays_[i].width)(home(n + i), home(i), 1, piece.count);
      return;
    }
    Tile* tiles = As<Tile>(chunk.scratch + tiles_offset_);
    for (size_t argument = 0; argument < 2 * n; ++argument) {
      const Array& array = arrays_[argument % n];
      tiles[argument] = home(argument);
      const bool is_lanes = in_block(argument) || array.width == array.lane_bytes;
      if (is_lanes && tiles[argument].step == array.lane_bytes) continue;
      tiles[argument] = Register(chunk, argument);
      (is_lanes ? array.copy_lanes : array.widen)(home(argument), tiles[argument], 1, piece.count);
    }
    combiner_.Run({tiles, 2 * n}, {tiles, n}, 1, piece.count, chunk.scratch + combiner_offset_);
    for (size_t i = 0; i < n; ++i) {
      if (tiles[i].data == home(i).data) continue;
      (in_block(i) ? arrays_[i].copy_lanes : arrays_[i].narrow)(tiles[i], home(i), 1, piece.count);
    }
  }

  const ScatterKernel& kernel_;
  std::vector<Array> arrays_;
  VectorFunction combiner_;
  bool overwrites_;
  bool accumulates_wide_;
  int64_t window_elements_;
  ElementLoop element_loop_ = nullptr;
  int outer_rank_ = 0;
  int64_t run_length_ = 1;
  int64_t run_stride_ = 1;
  int64_t reach_ = 0;  // From a window's first element to its last.
  int64_t tiles_offset_ = 0;
  int64_t combiner_offset_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> MakeJob(const ScatterKernel& kernel,
                                             absl::Span<const KernelParameter> parameters,
                                             int seats) {
  MESHLOOM_ASSIGN(VectorFunction combiner, VectorFunction::Compile(kernel.combiner));
  return std::make_unique<ScatterJob>(kernel, parameters.first(parameters.size() / 2),
                                      std::move(combiner), seats);
}

}  // namespace meshloom::cpu
