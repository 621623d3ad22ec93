// Attention. A thread block keeps some rows in shared memory and walks the blocks of columns.
// Scores live only in registers: a lane has them where mma left the products, and where it takes
// weights.

// 2 to the power x, to 2 ulp. It is exactly 1 at zero, and 0 below the normal numbers.
INLINE f32 quick_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Takes the place of `exp` where weights are rounded to 16 bits anyway.
struct QuickExp {
  INLINE f32 operator()(f32 x) const { return quick_exp2(x * 1.44269504f); }
  INLINE f64 operator()(f64 x) const { return ::exp(x); }
};

INLINE f32 minus_infinity() { return __uint_as_float(0xff800000); }

// What a kernel is made of.

// Items that each have a type of their own.
template <class... Items> struct List : Items... {};

template <class... Items> INLINE auto list(Items... items) { return List<Items...>{items...}; }

// An operand with kTerms terms, and its tile of kRows x kDepth, kOffset bytes into a stage.
template <class T, int kRows, int kTerms, int kDepth, int kOffset, class Source> struct Staged {
  static constexpr u32 kLength = kTerms;
  static constexpr u32 kMultiplied = (kTerms + 15) / 16 * 16;
  Source source;

  INLINE auto tile(char* stage) const {
    return SharedTile<T, kRows, kDepth, Source::kAlongDepth>{stage + kOffset};
  }

  template <int kThreads, u32 kAllRows> INLINE void fill(char* stage, u32 batch, u32 top) const {
    tile(stage).template fill<kThreads, kAllRows % kRows != 0>(
        source, {batch, top, kAllRows, 0, kTerms}, 0)();
  }
};

template <class T, int kRows, int kTerms, int kDepth, int kOffset, class Source>
INLINE auto staged(Source source) {
  return Staged<T, kRows, kTerms, kDepth, kOffset, Source>{source};
}

template <int kIndex, class Rows, class Columns> struct Sides {
  Rows rows;
  Columns columns;
};

template <int kIndex, class Rows, class Columns> INLINE auto sides(Rows rows, Columns columns) {
  return Sides<kIndex, Rows, Columns>{rows, columns};
}

struct NoValues {};

// A lane keeps its part of each row of sum kIndex from kSlot on: a quarter of the results, or
// without values a share of the one. Results are stored kPacket at a time.
template <int kIndex, int kSlot, int kPacket, class Values, class Result> struct WeightedSum {
  static constexpr int kWeight = kIndex, kFirstSlot = kSlot;
  Values values;
  Result* result;
};

template <int kIndex, int kSlot, int kPacket, class Values, class Result>
INLINE auto weighted_sum(Values values, Result* result) {
  return WeightedSum<kIndex, kSlot, kPacket, Values, Result>{values, result};
}

// `column(batch, column)` works out what varies only by column. `row(batch, row)` does so for a
// row, and returns a function of a column, what is known of it and the products, which gives a
// Score.
template <class Column, class Row> struct ScoreProgram {
  Column column;
  Row row;
};

template <class Column, class Row> INLINE auto score_program(Column column, Row row) {
  return ScoreProgram<Column, Row>{column, row};
}

// `weights(exponential)` gives one for each sum.
template <class Weights> struct Score {
  f32 logit;
  Weights weights;
};

template <class Weights> INLINE auto score(f32 logit, Weights weights) {
  return Score<Weights>{logit, weights};
}

// The block map.

enum BlockState : u8 { kEmptyBlock, kPartialBlock, kFullBlock };

struct ColumnBlock {
  bool exists;
  bool full;
  u32 index;
};

// Gives the blocks `first`, `first + stride` and so on that are empty, or else those that are not.
// Each lane looks up one of the next 32, so the whole warp must call it.
template <u32 kCount, bool kMapped> struct ColumnBlocks {
  const u8* states;
  u32 first, stride;
  bool empty;
  u32 seen = 0, pending = 0, full = 0;

  INLINE ColumnBlock next() {
    if constexpr (!kMapped) {
      const u32 index = first + seen++ * stride;
      return {index < kCount, false, index};
    }
    for (; pending == 0; seen += 32) {
      if (first + seen * stride >= kCount) return {};
      const u32 index = first + (seen + threadIdx.x % 32) * stride;
      const u8 state = states[min(index, kCount - 1)];
      pending = __ballot_sync(0xffffffff, index < kCount && (state == kEmptyBlock) == empty);
      full = __ballot_sync(0xffffffff, state == kFullBlock);
    }
    const u32 lane = __ffs(pending) - 1;
    pending &= pending - 1;
    return {true, (full >> lane & 1) != 0, first + (seen - 32 + lane) * stride};
  }
};

// The enumerators of `Plan` are:
//   kBatches, kRows, kColumns    the sizes of the scores
//   kBlockRows, kBlockColumns    those of a block
//   kWarpRows, kStep             the scores that a warp has in registers at once
//   kParts, kSlices              the warps, and the thread blocks, that share out a row's columns
//   kStages                      the blocks of columns that shared memory holds: one or two
//   kRowBytes, kStageBytes       the tiles of the rows, which come first, and those of a stage
//   kSlots                       the numbers that a lane keeps for each of its rows
//   kTensorCores, kSoftmax, kLeast, kMapped, kThresholds
template <class T, class Plan> struct Attention {
  static constexpr u32 kRows = Plan::kRows, kColumns = Plan::kColumns;
  static constexpr u32 kRowBlocks = (kRows - 1) / Plan::kBlockRows + 1;
  static constexpr u32 kColumnBlocks = (kColumns - 1) / Plan::kBlockColumns + 1;
  static constexpr bool kRagged = kColumns % Plan::kBlockColumns != 0;
  static constexpr u32 kRowWarps = Plan::kBlockRows / Plan::kWarpRows;
  static constexpr u32 kThreads = 32 * kRowWarps * Plan::kParts;
  static constexpr int kLaneRows = Plan::kWarpRows / 8, kLaneColumns = Plan::kStep / 4;
  static constexpr u32 kWarpSlots = 32 * kLaneRows * Plan::kSlots;

  // The exponential is 2 to the power of `rate` times the difference.
  f32 rate;
  f32* maxima;
  const f32* least;
  const u8* states;
  const f32* thresholds;
  f32* partials;

  u32 batch, row_block;
  f32 slots[kLaneRows][Plan::kSlots];  // With a softmax, the first of a row is its maximum.

  static INLINE u32 lane() { return threadIdx.x % 32; }
  static INLINE u32 row_warp() { return threadIdx.x / 32 % kRowWarps; }
  static INLINE u32 part() { return Plan::kParts > 1 ? threadIdx.x / 32 / kRowWarps : 0; }
  // In a step, the column of the lane's score `j`.
  static INLINE u32 lane_column(int j) { return j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }

  INLINE u32 warp_top() const {
    return row_block * Plan::kBlockRows + row_warp() * Plan::kWarpRows;
  }
  INLINE u32 lane_row(int i) const { return warp_top() + 8 * i + lane() / 4; }
  INLINE bool is_real(u32 row) const { return kRows % Plan::kBlockRows == 0 || row < kRows; }
  INLINE u32 nearest_real(u32 row) const { return is_real(row) ? row : kRows - 1; }
  INLINE u64 block_number() const { return u64(batch) * kRowBlocks + row_block; }

  // The difference comes first, so that huge equal logits give exactly 1. fminf drops a NaN.
  INLINE f32 exponential(f32 logit, f32 maximum) const {
    return quick_exp2(fminf(logit - maximum, 0) * rate);
  }

  // Thread blocks that run together take a band of batches, whose columns then stay in cache. If
  // the first rows do not see the last columns, later rows likely have more work, so they start
  // first.
  INLINE void find_rows(u32 number) {
    constexpr u32 kBand = 8;
    const u32 band = number / (kBand * kRowBlocks) * kBand, in_band = number % (kBand * kRowBlocks);
    const u32 height = min(kBand, Plan::kBatches - band);
    batch = band + in_band % height;
    row_block = in_band / height;
    if constexpr (Plan::kMapped && kRowBlocks > 1) {
      const u8 corner = states[u64(batch) * kRowBlocks * kColumnBlocks + kColumnBlocks - 1];
      if (corner == kEmptyBlock) row_block = kRowBlocks - 1 - row_block;
    }
  }

  INLINE void clear() {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
#pragma unroll
      for (f32& slot : slots[i]) slot = 0;
      if constexpr (Plan::kSoftmax) {
        slots[i][0] =
            Plan::kLeast ? least[u64(batch) * kRows + nearest_real(lane_row(i))] : minus_infinity();
      }
    }
  }

  // Raises the maximum of row `i` to at least `logit`, and rescales its sums.
  INLINE void raise_maximum(int i, f32 logit) {
    const f32 maximum = hlo::maximum(slots[i][0], logit);
    const f32 factor = exponential(slots[i][0], maximum);
    slots[i][0] = maximum;
#pragma unroll
    for (int slot = 1; slot < Plan::kSlots; ++slot) slots[i][slot] *= factor;
  }

  template <u32 kAllRows, class... Matrices>
  INLINE void fill(const List<Matrices...>& matrices, char* stage, u32 top) const {
    (matrices.Matrices::template fill<kThreads, kAllRows>(stage, batch, top), ...);
  }

  using Made = WarpSums<T, f32, Plan::kTensorCores, Plan::kWarpRows, Plan::kStep>;

  // With the kStep columns at `left` in the stage.
  template <int kIndex, class Rows, class Columns>
  static INLINE Made multiply(const Sides<kIndex, Rows, Columns>& product, char* stage, u32 left) {
    Made made;
    made.template add<Rows::kMultiplied>(product.rows.tile(tile_memory),
                                         row_warp() * Plan::kWarpRows, product.columns.tile(stage),
                                         left);
    return made;
  }

  template <class... Products>
  static INLINE auto multiply_all(const List<Products...>& products, char* stage, u32 left) {
    return Pack<Made, sizeof...(Products)>{
        {multiply(static_cast<const Products&>(products), stage, left)...}};
  }

  // Adding to a sum. `weight(i, j)` is that of the lane's row `i` and column `j`, and the step
  // starts at row `left` of the values' tile.

  template <class Weight> INLINE void add_to(u32 slot, NoValues, char*, u32, Weight weight) {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
#pragma unroll
      for (int j = 0; j < kLaneColumns; ++j) slots[i][slot] += weight(i, j);
    }
  }

  template <class Values, class Weight>
  INLINE void add_to(u32 slot, const Values& values, char* stage, u32 left, Weight weight) {
    if constexpr (Plan::kTensorCores) {
      add_fragments<Values::kMultiplied>(slot, values.tile(stage).transposed(), left, weight);
    } else {
      add_terms<Values::kMultiplied>(slot, values.tile(stage), left, weight);
    }
  }

  // In TF32, mma expects terms t and t + 4 of a lane that has weights 2 t and 2 t + 1. It does not
  // care which terms they are, so the values are read to match.
  template <int kWidth, class Tile, class Weight>
  INLINE void add_fragments(u32 slot, Tile tile, u32 left, Weight weight) {
#pragma unroll
    for (int k = 0; k < Plan::kStep; k += 32 / sizeof(T)) {
      const auto weights = each<kLaneRows / 2>([&](int m) {
        return rounded_for_mma<T>(each<4>([&](int word) {
          const int i = 2 * m + word % 2, j = k / 4 + word / 2 * (4 / sizeof(T));
          if constexpr (sizeof(T) == 2) return pair_of<T>(weight(i, j), weight(i, j + 1));
          else return __float_as_uint(weight(i, j));
        }));
      });
#pragma unroll
      for (int n = 0; n < kWidth; n += 16) {
        Pack<u32, 4> values;
        if constexpr (sizeof(T) == 2) {
          values = tile.template fragment<true>(0, left, n, k);
        } else {
          const auto pairs = each<2>([&](int half) {
            return tile.template terms<2>(n + 8 * half + lane() / 4, left + k + lane_column(0));
          });
          values = rounded_for_mma<T>(bit_cast<Pack<u32, 4>>(pairs));
        }
#pragma unroll
        for (int index = 0; index < kLaneRows; ++index) {
          const int m = index / 2, half = index % 2;
          f32* const upper = &slots[2 * m][slot + n / 4 + 2 * half];
          f32* const lower = &slots[2 * m + 1][slot + n / 4 + 2 * half];
          f32 sums[4] = {upper[0], upper[1], lower[0], lower[1]};
          mma<T>(sums, weights.at[m], values.at[2 * half], values.at[2 * half + 1]);
          upper[0] = sums[0], upper[1] = sums[1], lower[0] = sums[2], lower[1] = sums[3];
        }
      }
    }
  }

  // Each lane of a quad in turn hands its weights to all four.
  template <int kWidth, class Tile, class Weight>
  INLINE void add_terms(u32 slot, Tile tile, u32 left, Weight weight) {
#pragma unroll 1
    for (u32 giver = 0; giver < 4; ++giver) {
#pragma unroll
      for (int j = 0; j < kLaneColumns; ++j) {
        const auto weights =
            each<kLaneRows>([&](int i) { return shuffle(weight(i, j), lane() / 4 * 4 + giver); });
        const u32 column = left + j / 2 * 8 + 2 * giver + j % 2;
#pragma unroll
        for (int n = 0; n < kWidth / 4; n += 2) {
          const Pack<f32, 2> pair = tile.template terms<2>(column, lane_column(n));
#pragma unroll
          for (int index = 0; index < 2 * kLaneRows; ++index) {
            f32& sum = slots[index / 2][slot + n + index % 2];
            sum = fma(weights.at[index / 2], pair.at[index % 2], sum);
          }
        }
      }
    }
  }

  // What a program knows of the lane's rows.
  template <class Program> INLINE auto open_rows(const Program& program) const {
    return each<kLaneRows>([&](int i) { return program.row(batch, nearest_real(lane_row(i))); });
  }

  // The same for the kStep columns from `first` on, of which each lane takes one or two.
  template <class Program> INLINE auto open_columns(const Program& program, u32 first) const {
    return each<(Plan::kStep + 31) / 32>([&](int i) {
      const u32 column = first + (32 * i + lane()) % Plan::kStep;
      return program.column(batch, kRagged ? min(column, kColumns - 1) : column);
    });
  }

  // Scores those columns, which are at `left` in the stage, and adds them to the sums. With kCut
  // some may not exist: those repeat the last, and weigh nothing.
  template <bool kCut, int kProducts, class Rows, class Columns, class... Sums>
  INLINE void add_scores(const Pack<Made, kProducts>& made, const Rows& rows,
                         const Columns& columns, const List<Sums...>& sums, char* stage, u32 left,
                         u32 first) {
    const s32 room = kColumns - first - lane_column(0);
    const auto exists = [&](int j) { return !kCut || j / 2 * 8 + j % 2 < room; };
    const auto scores = each<kLaneColumns>([&](int j) {
      auto known = columns.at[j / 8];
      if constexpr (sizeof(known) >= 4) known = shuffle(known, lane_column(j));
      return each<kLaneRows>([&](int i) {
        return rows.at[i](exists(j) ? first + lane_column(j) : kColumns - 1, known,
                          each<kProducts>([&](int index) {
                            return made.at[index].sums[i / 2][j / 2][i % 2 * 2 + j % 2];
                          }));
      });
    });

    if constexpr (Plan::kSoftmax) {
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
        f32 most = minus_infinity();
#pragma unroll
        for (int j = 0; j < kLaneColumns; ++j) {
          most = hlo::maximum(most, exists(j) ? scores.at[j].at[i].logit : minus_infinity());
        }
        most = hlo::maximum(most, shuffle(most, lane() ^ 1));
        raise_maximum(i, hlo::maximum(most, shuffle(most, lane() ^ 2)));
      }
    }

    const auto weights = each<kLaneColumns>([&](int j) {
      return each<kLaneRows>([&](int i) {
        const auto& point = scores.at[j].at[i];
        return point.weights(Plan::kSoftmax ? exponential(point.logit, slots[i][0]) : 0);
      });
    });
    const auto weights_of = [&](int sum) {
      return [&, sum](int i, int j) { return exists(j) ? weights.at[j].at[i].at[sum] : 0; };
    };
    (add_to(Sums::kFirstSlot, sums.Sums::values, stage, left, weights_of(Sums::kWeight)), ...);
  }

  // Adds `blocks` to the sums. Shared memory is free before and after.
  template <class Blocks, class Code> INLINE void sweep(Blocks blocks, const Code& code) {
    ColumnBlock now = {}, next = blocks.next();
    if (!next.exists) return;
    fill<kRows>(code.rows, tile_memory, row_block * Plan::kBlockRows);
    const auto masked_rows = open_rows(code.masked);
    const auto unmasked_rows = open_rows(code.unmasked);
    const auto stage_at = [](u32 trip) {
      return tile_memory + Plan::kRowBytes + trip % Plan::kStages * Plan::kStageBytes;
    };

    // Each trip refills the stage that the trip before it multiplied.
#pragma unroll 1
    for (u32 trip = 0;; ++trip) {
      await_copies<0>();
      if (next.exists) {
        fill<kColumns>(code.columns, stage_at(trip + 1), next.index * Plan::kBlockColumns);
        commit_copies();
      }
      if constexpr (Plan::kStages == 1) {
        await_copies<0>();
        now = next;
      }
      if (now.exists && is_real(warp_top())) {
        const bool is_cut = kRagged && now.index == kColumnBlocks - 1;
#pragma unroll 1
        for (u32 left = part() * Plan::kStep; left < Plan::kBlockColumns;
             left += Plan::kParts * Plan::kStep) {
          const u32 first = now.index * Plan::kBlockColumns + left;
          if (kRagged && first >= kColumns) break;
          // The columns' loads arrive during the products.
          const auto masked_columns = open_columns(code.masked, first);
          const auto unmasked_columns = open_columns(code.unmasked, first);
          char* const stage = stage_at(trip);
          const auto made = multiply_all(code.products, stage, left);
          if (Plan::kMapped && now.full && !is_cut) {
            add_scores<false>(made, unmasked_rows, unmasked_columns, code.sums, stage, left, first);
          } else {
            add_scores<kRagged>(made, masked_rows, masked_columns, code.sums, stage, left, first);
          }
        }
      }
      if (!next.exists) break;
      now = next;
      next = blocks.next();
    }
    __syncthreads();
  }

  // Partial sums pass between warps as they lie in the lanes: kWarpSlots numbers at `place`.

  INLINE void save(f32* place) const {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      if (!is_real(lane_row(i))) continue;
#pragma unroll
      for (int slot = 0; slot < Plan::kSlots; ++slot) {
        place[(i * Plan::kSlots + slot) * 32 + lane()] = slots[i][slot];
      }
    }
  }

  INLINE void merge(const f32* place) {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      if (!is_real(lane_row(i))) continue;
      const f32* const other = place + i * Plan::kSlots * 32 + lane();
      f32 factor = 1;
      if constexpr (Plan::kSoftmax) {
        raise_maximum(i, other[0]);
        factor = exponential(other[0], slots[i][0]);
      }
#pragma unroll
      for (int slot = Plan::kSoftmax; slot < Plan::kSlots; ++slot) {
        slots[i][slot] = fma(other[slot * 32], factor, slots[i][slot]);
      }
    }
  }

  INLINE f32* partials_of(u32 slice) const {
    return partials +
           ((block_number() * Plan::kSlices + slice) * kRowWarps + row_warp()) * kWarpSlots;
  }

  // Moves the sums of all parts to the first, in order.
  INLINE void gather_parts() {
    f32* const place = (f32*)tile_memory + row_warp() * kWarpSlots;
#pragma unroll 1
    for (u32 giver = 1; giver < Plan::kParts; ++giver) {
      if (part() == giver) {
        save(place);
        clear();
      }
      __syncthreads();
      if (part() == 0) merge(place);
      __syncthreads();
    }
  }

  // Whether some row has no logit so far that makes the empty blocks negligible.
  INLINE bool needs_empty_blocks() const {
    const f32 threshold = thresholds[block_number()];
    bool needs = false;
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) needs |= is_real(lane_row(i)) && !(slots[i][0] > threshold);
    return __syncthreads_or(needs && part() == 0);
  }

  template <int kIndex, int kSlot, int kPacket, class Values, class Result>
  INLINE void store_row(const WeightedSum<kIndex, kSlot, kPacket, Values, Result>& sum,
                        int i) const {
    const u64 row = u64(batch) * kRows + lane_row(i);
    if constexpr (kSame<Values, NoValues>) {
      f32 total = slots[i][kSlot];
      total += shuffle(total, lane() ^ 1);
      total += shuffle(total, lane() ^ 2);
      if (is_real(lane_row(i)) && lane() % 4 == 0) sum.result[row] = narrow<Result>(total);
    } else if (is_real(lane_row(i))) {
#pragma unroll
      for (int j = 0; j < Values::kMultiplied / 4; j += kPacket) {
        if (lane_column(j) >= Values::kLength) continue;
        store(sum.result + row * Values::kLength + lane_column(j),
              narrow_all<Result>(each<kPacket>([&](int e) { return slots[i][kSlot + j + e]; })));
      }
    }
  }

  template <class... Sums> INLINE void store_results(const List<Sums...>& sums) const {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      (store_row(static_cast<const Sums&>(sums), i), ...);
      if (Plan::kSoftmax && is_real(lane_row(i)) && lane() % 4 == 0) {
        maxima[u64(batch) * kRows + lane_row(i)] = slots[i][0];
      }
    }
  }

  // With slices there are two passes. The first leaves partial sums, and the second merges them and
  // alone knows whether the empty blocks count.
  template <class Code> INLINE void run(const Code& code, bool merges_slices) {
    const bool is_slice = Plan::kSlices > 1 && !merges_slices;
    const u32 stride = is_slice ? Plan::kSlices : 1, slice = blockIdx.x % stride;
    find_rows(blockIdx.x / stride);
    clear();
#pragma unroll 1
    for (bool empty = false;; empty = true) {
      if (merges_slices && !empty) {
#pragma unroll 1
        for (u32 other = part(); other < Plan::kSlices; other += Plan::kParts) {
          merge(partials_of(other));
        }
      } else {
        sweep(ColumnBlocks<kColumnBlocks, Plan::kMapped>{states + block_number() * kColumnBlocks,
                                                         slice, stride, empty},
              code);
      }
      gather_parts();
      if (!Plan::kThresholds || is_slice || empty || !needs_empty_blocks()) break;
    }

    if (part() > 0) return;
    if (is_slice) return save(partials_of(slice));
    store_results(code.sums);
  }
};

// Lists of the Staged matrices over rows and over columns, of Sides and of WeightedSums; and the
// ScorePrograms for partial and for full blocks.
template <class Rows, class Columns, class Products, class Sums, class Masked, class Unmasked>
struct AttentionCode {
  Rows rows;
  Columns columns;
  Products products;
  Sums sums;
  Masked masked;
  Unmasked unmasked;
};

template <class... Parts> INLINE auto attention_code(Parts... parts) {
  return AttentionCode<Parts...>{parts...};
}
