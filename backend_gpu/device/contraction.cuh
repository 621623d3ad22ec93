// A contraction: which sums a block computes, the two ways of computing them, and their way out.

// `put(batch, row, column, sums)` finishes a packet of kWidth sums, down a column or along a row.
template <bool kDownwards, int kPacket, class Put> struct Epilogue {
  static constexpr bool kDown = kDownwards;
  static constexpr int kWidth = kPacket;
  Put put;
};

template <bool kDown, int kWidth, class Put> INLINE auto epilogue(Put put) {
  return Epilogue<kDown, kWidth, Put>{put};
}

// As `load`, when four neighbouring lanes want the same elements: each fetches a quarter. The whole
// warp must call it.
template <int kCount, class T>
INLINE Pack<T, kCount> load_in_quad(const T* from, bool wanted = true) {
  const auto own = load<kCount / 4>(from + threadIdx.x % 4 * (kCount / 4), wanted);
  return bit_cast<Pack<T, kCount>>(
      each<4>([&](int i) { return shuffle(own, threadIdx.x / 4 * 4 + i); }));
}

enum class Cut { kNone, kRows, kDepth };

// With a cut, `batches` counts the groups.
struct Sizes {
  u32 batches, m, n, k;
  const s32* groups;
};

// What one block multiplies.
struct Work {
  Span lhs, rhs;
  u32 result_batch;
  u32 slice;
};

// A block computes kRows x kColumns results, over one of kSlices ranges of the terms. Those start
// at multiples of kStep. With several slices, a second pass adds up their `partials` in order.
template <class T, class Sum, Cut kCut, int kThreads, int kRows, int kColumns, int kSlices,
          int kStep>
struct Contraction {
  Sizes sizes;
  Sum* partials;

  // The sum over this lane and those before it, up to `limit`.
  static INLINE u32 running_sum(u32 x, u32 limit) {
#pragma unroll
    for (u32 step = 1; step < 32; step *= 2) {
      const u32 earlier = shuffle(x, threadIdx.x - step);
      if (threadIdx.x % 32 >= step) x = min(x + earlier, limit);
    }
    return x;
  }

  struct Range {
    u32 begin, end;
  };

  // Gives each lane one of the 32 groups from `first` on, which starts at `begin`. What the last
  // group leaves of the axis is one more.
  INLINE Range groups_from(u32 first, u32 begin, u32 length) const {
    const u32 group = first + threadIdx.x % 32;
    const u32 size = group < sizes.batches ? min(u32(max(sizes.groups[group], 0)), length) : length;
    const u32 end = min(begin + running_sum(size, length), length),
              before = shuffle(end, threadIdx.x - 1);
    return {group == first ? begin : before, end};
  }

  INLINE Range terms_of(u32 group) const {
    Range own = {};
#pragma unroll 1
    for (u32 first = 0; first <= group; first += 32)
      own = groups_from(first, shuffle(own.end, 31), sizes.k);
    return shuffle(own, group);
  }

  // Finds the group with the row tile `tile`. The rows past the last have no terms.
  INLINE bool find_group(u32 tile, Span& rows) const {
    Range own = {};
#pragma unroll 1
    for (u32 first = 0; first <= sizes.batches; first += 32) {
      own = groups_from(first, shuffle(own.end, 31), sizes.m);
      const u32 tiles = (own.end - own.begin + kRows - 1) / kRows, so_far = running_sum(tiles, ~0u);
      const u32 lane = __popc(__ballot_sync(0xffffffff, so_far <= tile));
      if (lane < 32) {
        const bool real = first + lane < sizes.batches;
        rows = {real ? first + lane : 0, shuffle(own.begin + (tile + tiles - so_far) * kRows, lane),
                shuffle(own.end, lane), 0, real ? sizes.k : 0};
        return true;
      }
      tile -= shuffle(so_far, 31);
    }
    return false;
  }

  // Returns false for a block that the groups leave with nothing to do.
  INLINE bool find_work(Work& work) const {
    // Blocks that run together take bands of row tiles, so that they share both operands in cache.
    constexpr u32 kBand = 8;
    const u32 down = (sizes.m + kRows - 1) / kRows + (kCut == Cut::kRows ? sizes.batches : 0);
    const u32 across = (sizes.n + kColumns - 1) / kColumns;
    const u32 tile = blockIdx.x % (down * across), rest = blockIdx.x / (down * across);
    const u32 band = tile / (kBand * across) * kBand, in_band = tile % (kBand * across);
    const u32 height = min(kBand, down - band), row_tile = band + in_band % height;
    work.slice = rest % kSlices;
    work.result_batch = rest / kSlices;

    Span rows = {work.result_batch, row_tile * kRows, sizes.m, 0, sizes.k};
    if (kCut == Cut::kRows && !find_group(row_tile, rows)) return false;
    if constexpr (kCut == Cut::kDepth) {
      const Range terms = terms_of(rows.batch);
      rows.first = terms.begin, rows.last = terms.end;
    }
    if constexpr (kSlices > 1) {
      const u32 length = (rows.last - rows.first + kSlices * kStep - 1) / (kSlices * kStep) * kStep;
      rows.first = min(rows.first + work.slice * length, rows.last);
      rows.last = min(rows.first + length, rows.last);
    }
    work.lhs = rows;
    work.rhs = {rows.batch, in_band / height * kColumns, sizes.n, rows.first, rows.last};
    return true;
  }

  // Sums wait in shared memory, in lines along the epilogue's packets.
  template <bool kDown> static constexpr u32 kPitch = (kDown ? kRows : kColumns) + 4;

  INLINE u64 result_count() const {
    return u64(kCut == Cut::kRows ? 1 : sizes.batches) * sizes.m * sizes.n;
  }

  template <int kWidth>
  static INLINE Pack<Sum, kWidth> add_up(const Sum* first, u64 stride, int count) {
    Pack<Sum, kWidth> total = load<kWidth>(first);
#pragma unroll 4
    for (int part = 1; part < count; ++part) {
      const Pack<Sum, kWidth> more = load<kWidth>(first + part * stride);
#pragma unroll
      for (int e = 0; e < kWidth; ++e) total.at[e] = hlo::add(total.at[e], more.at[e]);
    }
    return total;
  }

  // Takes the sums out of shared memory, where they are in kParts parts.
  template <int kParts, class Out> INLINE void finish(const Work& work, const Out& out) const {
    constexpr u32 kLine = Out::kDown ? kRows : kColumns, kLines = Out::kDown ? kColumns : kRows;
    __syncthreads();
#pragma unroll 1
    for (u32 i = threadIdx.x * Out::kWidth; i < kRows * kColumns; i += kThreads * Out::kWidth) {
      const u32 row = work.lhs.top + (Out::kDown ? i % kLine : i / kLine);
      const u32 column = work.rhs.top + (Out::kDown ? i / kLine : i % kLine);
      if (row >= work.lhs.bottom || column >= sizes.n) continue;
      const auto sums =
          add_up<Out::kWidth>((Sum*)tile_memory + i / kLine * kPitch<Out::kDown> + i % kLine,
                              kLines * kPitch<Out::kDown>, kParts);
      if constexpr (kSlices == 1) {
        out.put(work.result_batch, row, column, sums);
      } else {
        const u64 within = Out::kDown ? u64(column) * sizes.m + row : u64(row) * sizes.n + column;
        store(partials + work.slice * result_count() + u64(work.result_batch) * sizes.m * sizes.n +
                  within,
              sums);
      }
    }
  }

  // The second pass, with a thread for each packet.
  template <class Out> INLINE void add_slices(const Out& out) const {
    const u64 i = (u64(blockIdx.x) * kThreads + threadIdx.x) * Out::kWidth;
    if (i >= result_count()) return;
    const u32 line = Out::kDown ? sizes.m : sizes.n, lines = Out::kDown ? sizes.n : sizes.m;
    const u32 along = i % line, across = i / line % lines;
    out.put(i / line / lines, Out::kDown ? along : across, Out::kDown ? across : along,
            add_up<Out::kWidth>(partials + i, result_count(), kSlices));
  }

  // Both operands go through kStages tiles of kStep terms. The warps share out the results, in
  // kWarpRows rows.
  template <bool kTensorCores, int kStages, int kWarpRows, class Lhs, class Rhs, class Out>
  INLINE void tiled(const Lhs& lhs, const Rhs& rhs, const Out& out) const {
    using LhsTile = SharedTile<T, kRows, kStep, Lhs::kAlongDepth>;
    using RhsTile = SharedTile<T, kColumns, kStep, Rhs::kAlongDepth>;
    constexpr int kWarpColumns = kThreads / 32 / kWarpRows;
    Work work;
    if (!find_work(work)) return;
    const u32 warp = threadIdx.x / 32;
    const u32 top = warp / kWarpColumns * (kRows / kWarpRows);
    const u32 left = warp % kWarpColumns * (kColumns / kWarpColumns);
    const auto lhs_tile = [](u32 step) {
      return LhsTile{tile_memory + step % kStages * LhsTile::kBytes};
    };
    const auto rhs_tile = [](u32 step) {
      return RhsTile{tile_memory + kStages * LhsTile::kBytes + step % kStages * RhsTile::kBytes};
    };

    WarpSums<T, Sum, kTensorCores, kRows / kWarpRows, kColumns / kWarpColumns> sums;
    const u32 steps = (work.lhs.last - work.lhs.first + kStep - 1) / kStep;
    // Each trip refills the stage that the trip before it multiplied.
#pragma unroll 1
    for (u32 step = 0; step < steps + kStages - 1; ++step) {
      await_copies<kStages - 2>();
      const u32 first = work.lhs.first + step * kStep;
      const auto finish_lhs = lhs_tile(step).template fill<kThreads>(lhs, work.lhs, first);
      const auto finish_rhs = rhs_tile(step).template fill<kThreads>(rhs, work.rhs, first);
      commit_copies();
      if (step >= kStages - 1)
        sums.template add<kStep>(lhs_tile(step + 1), top, rhs_tile(step + 1), left);
      finish_lhs();
      finish_rhs();
    }
    await_copies<0>();

    Sum* const results = (Sum*)tile_memory;
    sums.for_each_pair([&](u32 row, u32 column, Pack<Sum, 2> pair) {
      row += top, column += left;
      if constexpr (Out::kDown) {
        results[column * kPitch<true> + row] = pair.at[0];
        results[(column + 1) * kPitch<true> + row] = pair.at[1];
      } else {
        store(results + row * kPitch<false> + column, pair);
      }
    });
    finish<1>(work, out);
  }

  // For 8 or 16 rows of 16-bit floats. Those wait in shared memory, kHeld terms at a time, while
  // the right operand goes from memory through registers into the tensor cores, as their left side.
  //
  // mma does not care which terms and columns a lane has, if both sides agree. So a lane takes a
  // patch of kPatchColumns x kPatchDepth made of whole packets, and a warp 8 x 4 such patches. The
  // warps share out the columns, and then runs of kStep terms.
  template <int kPatchColumns, int kPatchDepth, int kHeld, class Lhs, class Rhs, class Out>
  INLINE void streamed(const Lhs& lhs, const Rhs& rhs, const Out& out) const {
    constexpr int kWarpColumns = kColumns / (8 * kPatchColumns),
                  kParts = kThreads / 32 / kWarpColumns;
    constexpr int kHeldPitch = kHeld + (kPatchDepth == 4 ? 16 : 8);
    constexpr int kLineWidth = Rhs::kAlongDepth ? 1 : Rhs::kWidth,
                  kLines = kPatchColumns / kLineWidth;
    constexpr int kPacketDepth = Rhs::kAlongDepth ? Rhs::kWidth : 1,
                  kInLine = kPatchDepth / kPacketDepth;
    constexpr bool kRunsAreWhole = Rhs::kRun == kStep;
    Work work;
    if (!find_work(work)) return;
    const Span span = work.lhs;
    const u32 warp = threadIdx.x / 32, quad = threadIdx.x % 32 / 4, lane_in_quad = threadIdx.x % 4;
    const u32 left = (warp % kWarpColumns * 8 + quad) * kPatchColumns, part = warp / kWarpColumns;
    const auto column_of = [&](int line) {
      return min(work.rhs.top + left + line * kLineWidth, sizes.n - kLineWidth);
    };
    T* const held = (T*)tile_memory;
    Sum sums[kRows / 8][kPatchColumns / 2][4] = {};

#pragma unroll 1
    for (u32 start = span.first; start < span.last; start += kHeld) {
      const u32 length = min(span.last - start, u32(kHeld));
      hold<kHeldPitch>(lhs, span, start, length);
#pragma unroll 1
      for (u32 run = part * kStep; run < length; run += kParts * kStep) {
        const auto runs = each<kLines>([&](int line) {
          return rhs.open(span.batch, column_of(line), kRunsAreWhole ? start + run : 0);
        });
#pragma unroll(kPatchColumns* kPatchDepth <= 64 ? 2 : 1)
        for (u32 step = 0; step < kStep / (4 * kPatchDepth); ++step) {
          const u32 offset = (4 * step + lane_in_quad) * kPatchDepth;
          const auto inside = [&](int term) {
            return kRunsAreWhole || run + offset + term < length;
          };
          const auto pending = each<kLines * kInLine>([&](int i) {
            const u32 term = i % kInLine * kPacketDepth;
            if constexpr (kRunsAreWhole) return runs.at[i / kInLine](offset, term);
            else
              return rhs.fetch(span.batch, column_of(i / kInLine),
                               inside(term) ? start + run + offset + term : 0);
          });
          const auto packets = each<kLines * kInLine>([&](int i) {
            return inside(i % kInLine * kPacketDepth) ? pending.at[i]()
                                                      : decltype(pending.at[i]()){};
          });
          const auto element = [&](int column, int term) {
            return packets.at[column / kLineWidth * kInLine + term / kPacketDepth]
                .at[column % kLineWidth + term % kPacketDepth];
          };
          multiply_patch<kPatchDepth>(sums, element, held + quad * kHeldPitch + run + offset,
                                      8 * kHeldPitch);
        }
      }
      __syncthreads();
    }

    Sum* const results = (Sum*)tile_memory + part * kRows * kPitch<false> + left;
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      const u32 row = i / 2 * 8 + 2 * lane_in_quad + i % 2;
      store_shared(results + row * kPitch<false>, each<kPatchColumns>([&](int column) {
                     return sums[i / 2][column / 2][column % 2 * 2 + i % 2];
                   }));
    }
    finish<kParts>(work, out);
  }

  // Copies `length` terms of the few rows to shared memory, with zeros up to a whole step.
  template <int kHeldPitch, class Lhs>
  INLINE void hold(const Lhs& lhs, Span span, u32 start, u32 length) const {
    const u32 packets = (length + kStep - 1) / kStep * kStep / Lhs::kWidth;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < kRows * packets; i += kThreads) {
      const u32 row = i / packets, k = i % packets * Lhs::kWidth;
      Pack<T, Lhs::kWidth> packet = {};
      if (span.top + row < span.bottom && k < length) {
        packet = narrow_all<T>(lhs.fetch(span.batch, span.top + row, start + k)());
      }
      store_shared((T*)tile_memory + row * kHeldPitch + k, packet);
    }
    __syncthreads();
  }

  template <int kPatchDepth, int kPairs, class Element>
  static INLINE void multiply_patch(Sum (&sums)[kRows / 8][kPairs][4], Element element,
                                    const T* rows, u32 to_lower_rows) {
    const auto words = each<kRows / 8>([&](int i) {
      return bit_cast<Pack<u32, kPatchDepth / 2>>(load<kPatchDepth>(rows + i * to_lower_rows));
    });
#pragma unroll
    for (int term = 0; term < kPatchDepth; term += 4) {
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        const Pack<u32, 4> fragment = each<4>([&](int i) {
          const int column = 2 * pair + i % 2, first = term + i / 2 * 2;
          return pair_of<T>(element(column, first), element(column, first + 1));
        });
#pragma unroll
        for (int i = 0; i < kRows / 8; ++i) {
          mma<T>(sums[i][pair], fragment, words.at[i].at[term / 2], words.at[i].at[term / 2 + 1]);
        }
      }
    }
  }
};
