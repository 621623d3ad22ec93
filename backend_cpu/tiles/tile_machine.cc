#include "backend_cpu/tiles/tile_machine.h"

#include <algorithm>
#include <cstring>

namespace meshloom::cpu {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t kZeros[TileMachine::kMaxRank] = {};
constexpr uint32_t kTrue = 1;
constexpr uint64_t kEverything = ~uint64_t{0};

// A tile of one value, which is only read.
Tile Uniform(const void* value) { return {static_cast<std::byte*>(const_cast<void*>(value))}; }

int64_t TileCount(const TileCode& code, int first_dim, int last_dim) {
  int64_t count = 1;
  for (int d = first_dim; d < last_dim; ++d) count *= CeilDiv(code.dims[d], code.tiling.extent(d));
  return count;
}

int64_t ReadIndex(const std::byte* lane, bool wide) {
  return wide ? *reinterpret_cast<const int64_t*>(lane) : *reinterpret_cast<const int32_t*>(lane);
}

// Moves `count` elements between a dense run and places that each have their own offset.
template <int kWidth>
void MoveScattered(Tile memory, Tile offsets, bool wide, std::byte* run, int64_t count, bool load) {
  for (int64_t c = 0; c < count; ++c, run += kWidth) {
    std::byte* element = memory.At(0, c).data + ReadIndex(offsets.At(0, c).data, wide) * kWidth;
    load ? std::memcpy(run, element, kWidth) : std::memcpy(element, run, kWidth);
  }
}

template <typename T>
void FillIndices(Tile tile, int64_t first, int64_t down, int64_t along, int64_t rows,
                 int64_t cols) {
  for (int64_t r = 0; r < rows; ++r) {
    T* lanes = As<T>(tile.At(r, 0).data);
    for (int64_t c = 0; c < cols; ++c) lanes[c] = first + r * down + c * along;
  }
}

}  // namespace

TileMachine::TileMachine(const TileCode& code, StepOperands operands, std::byte* scratch)
    : code_(code),
      tiling_(code.tiling),
      rank_(code.dims.size()),
      parameters_(operands.addresses.data()),
      scratch_(scratch),
      tiles_(As<Tile>(scratch + code.slots_offset)),
      low_(kZeros),
      high_(code.dims.data()) {
  for (const auto& [slot, bits] : code.constants) tiles_[slot] = Uniform(&bits);
  for (const auto& [slot, index] : code.scalars) tiles_[slot] = Uniform(&operands.scalars[index]);
  for (const auto& [slot, result] : code.results) tiles_[slot] = result.In(scratch);
  if (code.passes.size() == 1) Bind(code.passes[0]);
}

TileMachine::~TileMachine() {
  if (code_.streams) FinishStreaming();
}

int64_t TileMachine::KeptTiles(const TileCode& code) { return TileCount(code, 0, code.kept_rank); }

int64_t TileMachine::ReducedTiles(const TileCode& code) {
  return TileCount(code, code.kept_rank, code.dims.size());
}

// ---- Walking.

void TileMachine::Seek(int first_dim, int last_dim, int64_t tile) {
  for (int d = last_dim - 1; d >= first_dim; --d) {
    const int64_t count = CeilDiv(code_.dims[d], tiling_.extent(d));
    origin_[d] = tile % count * tiling_.extent(d);
    tile /= count;
  }
}

// Moves to the next tile. Returns the dimensions that it moved along, or none if it was the last.
uint64_t TileMachine::Advance(int first_dim, int last_dim) {
  uint64_t moved = 0;
  for (int d = last_dim - 1; d >= first_dim; --d) {
    if (high_[d] - low_[d] <= tiling_.extent(d)) continue;
    moved |= uint64_t{1} << d;
    origin_[d] += tiling_.extent(d);
    if (origin_[d] < high_[d]) return moved;
    origin_[d] = low_[d];
  }
  return 0;
}

void TileMachine::Bind(const Pass& pass) {
  for (const auto& [slot, home] : pass.registers) tiles_[slot] = home.In(scratch_);
}

void TileMachine::RunKeptTiles(int64_t begin, int64_t end) {
  Seek(0, code_.kept_rank, begin);
  Seek(code_.kept_rank, rank_, 0);
  const int64_t reduced_tiles = ReducedTiles(code_);
  for (uint64_t moved = kEverything; begin < end; ++begin, moved = Advance(0, code_.kept_rank)) {
    if (code_.passes.size() == 1) {
      RunTile(code_.passes[0], moved);
    } else {
      for (const Pass& pass : code_.passes)
        Walk(pass, 0, pass.first_point_only ? 1 : reduced_tiles);
    }
  }
}

void TileMachine::RunPart(int pass, int64_t kept_tile, int64_t part, int64_t parts,
                          std::byte* partials) {
  Seek(0, code_.kept_rank, kept_tile);
  const Window window = ResultWindow();
  const auto result = [&](const Reducer::Part& p) { return p.result.In(scratch_); };
  for (int earlier = 0; earlier < pass; ++earlier) {
    for (int index : code_.passes[earlier].reducers) {
      const Reducer& reducer = code_.reducers[index];
      for (const Reducer::Part& p : reducer.parts) {
        p.copy(Partial(p, partials), result(p), window.rows, window.cols);
      }
      for (int64_t other = 1; other < parts; ++other) {
        Combine(reducer, window.rows, window.cols, result, [&](const Reducer::Part& p) {
          return Partial(p, partials + other * code_.partial_bytes);
        });
      }
    }
  }
  const Pass& current = code_.passes[pass];
  const int64_t tiles = ReducedTiles(code_);
  const int64_t begin = part * tiles / parts;
  Walk(current, begin, current.first_point_only ? 1 : (part + 1) * tiles / parts);
  for (int index : current.reducers) {
    for (const Reducer::Part& p : code_.reducers[index].parts) {
      p.copy(result(p), Partial(p, partials + part * code_.partial_bytes), window.rows,
             window.cols);
    }
  }
}

void TileMachine::RunBox(const int64_t* low, const int64_t* high) {
  low_ = low;
  high_ = high;
  std::copy_n(low, rank_, origin_);
  for (uint64_t moved = kEverything; moved != 0; moved = Advance(0, rank_)) {
    RunTile(code_.passes[0], moved);
  }
}

void TileMachine::Walk(const Pass& pass, int64_t begin, int64_t end) {
  Bind(pass);
  Seek(code_.kept_rank, rank_, begin);
  uint64_t moved = kEverything;
  for (int64_t tile = begin; tile < end; ++tile, moved = Advance(code_.kept_rank, rank_)) {
    first_ = tile == begin;
    last_ = tile == end - 1;
    RunTile(pass, moved);
  }
}

void TileMachine::RunTile(const Pass& pass, uint64_t moved) {
  rows_ = std::min(tiling_.rows, high_[tiling_.row_dim] - origin_[tiling_.row_dim]);
  cols_ = std::min(tiling_.cols, high_[tiling_.lane_dim] - origin_[tiling_.lane_dim]);
  const absl::Span<Prefetcher> ahead = PrefetchNextTile(pass);
  for (const Instruction& instruction : pass.instructions) {
    if (instruction.TakesTime() && instruction.kind != Kind::kChain) StepAll(ahead);
    if ((instruction.depends & moved) == 0) continue;
    const int64_t rows = instruction.by_row ? rows_ : 1;
    const int64_t cols = instruction.by_lane ? cols_ : 1;
    switch (instruction.kind) {
      case Kind::kCompute:
        instruction.primitive(tiles_, instruction.slots.data(), rows, cols);
        break;
      case Kind::kChain:
        RunChain(code_.chains[instruction.detail], tiles_, rows, cols, ahead);
        break;
      case Kind::kIndex:
        Index(instruction, rows, cols);
        break;
      case Kind::kInside:
        Inside(instruction, rows, cols);
        break;
      case Kind::kLoad:
        Load(instruction, rows, cols);
        break;
      case Kind::kAim:
        tiles_[instruction.slots[0]] = Locate(code_.addresses[instruction.detail]);
        break;
      case Kind::kStore: {
        const Address& address = code_.addresses[instruction.detail];
        Transfer(address, Locate(address), tiles_[instruction.slots[0]], Clip(address, rows, cols),
                 /*load=*/false);
        break;
      }
      case Kind::kReduce:
        Reduce(code_.reducers[instruction.detail]);
        break;
    }
  }
}

absl::Span<Prefetcher> TileMachine::PrefetchNextTile(const Pass& pass) {
  if (pass.prefetched.empty()) return {};
  // The next tile is a step along one dimension, and back to the start of those after it.
  int next = rank_ - 1;
  while (next > 0 && origin_[next] + tiling_.extent(next) >= high_[next]) --next;
  if (next == 0) return {};
  for (size_t i = 0; i < pass.prefetched.size(); ++i) {
    const Address& address = code_.addresses[pass.prefetched[i]];
    Tile tile = Locate(address);
    tile.data += address.strides[next] * tiling_.extent(next);
    for (int d = next + 1; d < rank_; ++d) tile.data += address.strides[d] * (low_[d] - origin_[d]);
    prefetchers_[i] = Prefetcher(tile, tile.pitch == 0 ? 1 : tiling_.rows, tiling_.cols,
                                 address.width, pass.prefetch_steps);
  }
  return {prefetchers_, pass.prefetched.size()};
}

// ---- Memory and indices.

// Without the dynamic part.
Tile TileMachine::Locate(const Address& address) const {
  int64_t offset = address.offset;
  for (int d = 1; d < rank_; ++d) offset += address.strides[d] * origin_[d];
  return {parameters_[address.parameter] + offset, address.strides[tiling_.row_dim],
          address.strides[tiling_.lane_dim]};
}

// The part of the tile that is inside the mask; no rows if there is none.
TileMachine::Window TileMachine::Clip(const Address& address, int64_t rows, int64_t cols) const {
  Window window = {0, 0, rows, cols};
  for (int d = 0; address.mask && d < rank_; ++d) {
    const int64_t extent = d == tiling_.lane_dim ? cols : d == tiling_.row_dim ? rows : 1;
    const int64_t begin = std::max<int64_t>(address.mask->low[d] - origin_[d], 0);
    const int64_t count = std::min(address.mask->high[d] - origin_[d], extent) - begin;
    if (count <= 0) return {};
    if (d == tiling_.lane_dim) {
      window.col = begin;
      window.cols = count;
    } else if (d == tiling_.row_dim) {
      window.row = begin;
      window.rows = count;
    }
  }
  return window;
}

void TileMachine::Index(const Instruction& instruction, int64_t rows, int64_t cols) {
  const Address& address = code_.addresses[instruction.detail];
  int64_t first = address.offset;
  for (int d = 1; d < rank_; ++d) first += address.strides[d] * origin_[d];
  (instruction.lane_bytes == 8 ? FillIndices<int64_t>
                               : FillIndices<int32_t>)(tiles_[instruction.slots[0]], first,
                                                       address.strides[tiling_.row_dim],
                                                       address.strides[tiling_.lane_dim], rows,
                                                       cols);
}

void TileMachine::Inside(const Instruction& instruction, int64_t rows, int64_t cols) {
  const Window window = Clip(code_.addresses[instruction.detail], rows, cols);
  Tile& tile = tiles_[instruction.slots[0]];
  if (window.rows == 0 || (window.rows == rows && window.cols == cols)) {
    tile = window.rows == 0 ? Uniform(kZeros) : Uniform(&kTrue);
    return;
  }
  tile = instruction.home.In(scratch_);
  const Mover fill = Copier(sizeof(kTrue));
  fill(Uniform(kZeros), tile, rows, cols);
  fill(Uniform(&kTrue), tile.At(window.row, window.col), window.rows, window.cols);
}

void TileMachine::Load(const Instruction& instruction, int64_t rows, int64_t cols) {
  const Address& address = code_.addresses[instruction.detail];
  const Window window = Clip(address, rows, cols);
  const bool whole = window.rows == rows && window.cols == cols;
  Tile& tile = tiles_[instruction.slots[0]];
  if (window.rows == 0) {
    tile = Uniform(kZeros);
  } else if (whole && address.in_place) {
    tile = Locate(address);
    if (address.dynamic == kNoSlot) return;
    tile.data += ReadIndex(tiles_[address.dynamic].data, address.dynamic_is_wide) * address.width;
  } else {
    tile = instruction.home.In(scratch_);
    if (!whole) Copier(instruction.lane_bytes)(Uniform(kZeros), tile, rows, cols);
    Transfer(address, Locate(address), tile, window, /*load=*/true);
  }
}

void TileMachine::Transfer(const Address& address, Tile memory, Tile lanes, Window window,
                           bool load) {
  if (window.rows == 0) return;
  memory = memory.At(window.row, window.col);
  lanes = lanes.At(window.row, window.col);
  const auto convert = [&](const Tile& stored, const Tile& held, int64_t rows) {
    address.convert(load ? stored : held, load ? held : stored, rows, window.cols);
  };
  if (address.dynamic == kNoSlot) return convert(memory, lanes, window.rows);

  const Tile offsets = tiles_[address.dynamic].At(window.row, window.col);
  const int64_t rows_at_once = offsets.pitch == 0 && offsets.step == 0 ? window.rows : 1;
  const Tile spare = {scratch_ + code_.spare_offset, 0, address.width};
  const auto move = address.width == 1   ? MoveScattered<1>
                    : address.width == 2 ? MoveScattered<2>
                    : address.width == 4 ? MoveScattered<4>
                                         : MoveScattered<8>;
  for (int64_t r = 0; r < window.rows; r += rows_at_once) {
    Tile row = memory.At(r, 0);
    if (offsets.step == 0) {
      row.data += ReadIndex(offsets.At(r, 0).data, address.dynamic_is_wide) * address.width;
      convert(row, lanes.At(r, 0), rows_at_once);
      continue;
    }
    if (!load) convert(spare, lanes.At(r, 0), 1);
    move(row, offsets.At(r, 0), address.dynamic_is_wide, spare.data, window.cols, load);
    if (load) convert(spare, lanes.At(r, 0), 1);
  }
}

// ---- Reductions.

// into(part) = combiner(into(part), from(part)), for all parts together.
void TileMachine::Combine(const Reducer& reducer, int64_t rows, int64_t cols, auto into,
                          auto from) {
  const size_t count = reducer.parts.size();
  Tile* arguments = As<Tile>(scratch_ + code_.combiner_offset);
  for (size_t i = 0; i < count; ++i) {
    arguments[i] = into(reducer.parts[i]);
    arguments[count + i] = from(reducer.parts[i]);
  }
  reducer.combiner.Run(
      {arguments, 2 * count}, {arguments, count}, rows, cols,
      scratch_ + code_.combiner_offset + RoundUp(2 * count * sizeof(Tile), kCacheLine));
}

void TileMachine::ReduceInOrder(const Reducer& reducer) {
  int64_t rows = rows_;
  int64_t cols = cols_;
  int rounds = 0;
  const auto room = [&](const Reducer::Part& part, int which, int64_t width) {
    return Tile{scratch_ + part.pair_offsets[which], width * part.lane_bytes, part.lane_bytes};
  };
  const auto folded = [&](const Reducer::Part& part) {
    return rounds == 0 ? tiles_[part.input] : room(part, rounds % 2, cols);
  };
  // An element without a partner is the last, and moves on as it is.
  const auto pair_up = [&](int64_t down, int64_t along) {
    const int64_t next_rows = CeilDiv(rows, down);
    const int64_t next_cols = CeilDiv(cols, along);
    const auto firsts = [&](const Reducer::Part& p) {
      return room(p, (rounds + 1) % 2, next_cols);
    };
    const auto seconds = [&](const Reducer::Part& p) { return room(p, 2, next_cols); };
    for (const Reducer::Part& part : reducer.parts) {
      const Tile all = folded(part);
      Tile alternate = {all.data, all.pitch * down, all.step * along};
      part.copy(alternate, firsts(part), next_rows, next_cols);
      alternate.data = all.At(down - 1, along - 1).data;
      part.copy(alternate, seconds(part), rows / down, cols / along);
    }
    Combine(reducer, rows / down, cols / along, firsts, seconds);
    rows = next_rows;
    cols = next_cols;
    ++rounds;
  };
  while (cols > reducer.cols) pair_up(1, 2);
  while (rows > reducer.rows) pair_up(2, 1);

  const auto total = [&](const Reducer::Part& part) { return part.accumulator.In(scratch_); };
  if (!first_) return Combine(reducer, rows, cols, total, folded);
  for (const Reducer::Part& part : reducer.parts) part.copy(folded(part), total(part), rows, cols);
}

void TileMachine::Reduce(const Reducer& reducer) {
  if (reducer.ordered) return ReduceInOrder(reducer);
  const auto total = [&](const Reducer::Part& part) { return part.accumulator.In(scratch_); };
  if (first_) {
    for (const Reducer::Part& part : reducer.parts) {
      part.copy({tiles_[part.identity].data}, total(part), reducer.rows, reducer.cols);
    }
  }
  if (reducer.fold != nullptr) {
    const Slot input = reducer.parts[0].input;
    Apply(reducer.fold, rows_, cols_, total(reducer.parts[0]), tiles_[input],
          tiles_[reducer.factor == kNoSlot ? input : reducer.factor]);
  } else {
    Combine(reducer, rows_, cols_, total, [&](const Reducer::Part& p) { return tiles_[p.input]; });
  }
  if (!last_) return;

  const bool lanes_reduced = tiling_.lane_dim >= code_.kept_rank;
  const bool rows_reduced = tiling_.row_dim >= code_.kept_rank;
  int64_t rows = rows_reduced ? reducer.rows : rows_;
  int64_t cols = lanes_reduced ? reducer.cols : cols_;
  for (int64_t half; rows_reduced && (half = rows / 2) > 0; rows -= half) {
    Combine(reducer, half, cols, total, [&](const auto& p) { return total(p).At(rows - half, 0); });
  }
  for (int64_t half; lanes_reduced && (half = cols / 2) > 0; cols -= half) {
    Combine(reducer, rows, half, total, [&](const auto& p) { return total(p).At(0, cols - half); });
  }
}

// The size of the current kept tile's results.
TileMachine::Window TileMachine::ResultWindow() const {
  const auto extent = [&](int d) -> int64_t {
    return d < code_.kept_rank ? std::min(tiling_.extent(d), code_.dims[d] - origin_[d]) : 1;
  };
  return {0, 0, extent(tiling_.row_dim), extent(tiling_.lane_dim)};
}

Tile TileMachine::Partial(const Reducer::Part& part, std::byte* record) const {
  return {record + part.partial_offset, ResultWindow().cols * part.lane_bytes, part.lane_bytes};
}

}  // namespace meshloom::cpu
