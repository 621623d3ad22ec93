// Tiles of matrices in shared memory, how they get there, and how a warp multiplies them.

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;

template <int... kIndices> struct Indices {};
template <int kCount, int... kAfter> struct UpTo : UpTo<kCount - 1, kCount - 1, kAfter...> {};
template <int... kAll> struct UpTo<0, kAll...> : Indices<kAll...> {};

template <class Make, int... kIndices> INLINE auto each(Make make, Indices<kIndices...>) {
  return Pack<decltype(make(0)), sizeof...(kIndices)>{{make(kIndices)...}};
}

// {make(0), make(1), ...}, which may be closures.
template <int kCount, class Make> INLINE auto each(Make make) { return each(make, UpTo<kCount>()); }

// Operands.

// Elements that are in memory as they will be multiplied, or zeros if not `wanted`.
template <class T, int kCount> struct Stored {
  const T* from;
  bool wanted;

  INLINE Pack<T, kCount> operator()() const { return load<kCount>(from, wanted); }
};

// A batch of [rows, depth] matrices, made in packets of kWidth along one of the two.
//
// `open(batch, row, first)` loads what stays the same for kRun terms from `first` on. Its result,
// given an offset in that run, starts the packet's own loads. The result of that is a Stored, or
// computes the packet when called. Registers hold what each step hands to the next.
//
// The offset comes as its high bits and its low ones. Where the low ones are constants, the
// compiler sees which packets come from the same bytes.
template <bool kDepthwise, int kPacket, int kSameFor, class Open> struct Operand {
  static constexpr bool kAlongDepth = kDepthwise;
  static constexpr int kWidth = kPacket;
  static constexpr int kRun = kSameFor;
  Open open;

  INLINE auto fetch(u32 batch, u32 row, u32 k) const {
    return open(batch, row, k / kRun * kRun)(k % kRun, 0);
  }
};

template <bool kAlongDepth, int kWidth, int kRun, class Open> INLINE auto operand(Open open) {
  return Operand<kAlongDepth, kWidth, kRun, Open>{open};
}

// Two neighbouring terms as one word.
template <class T> INLINE u32 pair_of(T first, T second) { return first.bits | second.bits << 16; }

template <class T> INLINE u32 pair_of(f32 first, f32 second) {
  u32 word;
  if constexpr (kSame<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  }
  return word;
}

template <class T, class Wide, int kCount> INLINE Pack<T, kCount> narrow_all(Pack<Wide, kCount> x) {
  if constexpr (kSame<T, Wide>) {
    return x;
  } else if constexpr (sizeof(T) == 2 && kCount > 1) {
    return bit_cast<Pack<T, kCount>>(
        each<kCount / 2>([&](int i) { return pair_of<T>(x.at[2 * i], x.at[2 * i + 1]); }));
  } else {
    return each<kCount>([&](int i) { return narrow<T>(x.at[i]); });
  }
}

// Shared memory.

extern __shared__ __align__(128) char tile_memory[];

INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Left to itself, the compiler breaks some 16-byte stores into words, which conflict.
template <class T, int kCount> INLINE void store_shared(T* to, Pack<T, kCount> pack) {
  if constexpr (sizeof(pack) < 16) {
    store(to, pack);
  } else {
    const auto chunks = bit_cast<Pack<uint4, sizeof(pack) / 16>>(pack);
#pragma unroll
    for (u32 i = 0; i < sizeof(pack) / 16; ++i) {
      const uint4 chunk = chunks.at[i];
      asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(to) + 16 * i),
                   "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w)
                   : "memory");
    }
  }
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but the last kLeft groups of copies, those of the whole block.
template <int kLeft> INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLeft) : "memory");
  __syncthreads();
}

// The rows and terms of an operand that a block multiplies. The others count as zero.
struct Span {
  u32 batch;
  u32 top, bottom;
  u32 first, last;
};

// kRows x kDepth elements, contiguous the way that their packets run. The 16-byte chunks of each
// line are permuted, so that eight lines can be read at one position without a bank conflict. A
// line's bytes are a power of two, or a multiple of 128.
template <class T, int kRows, int kDepth, bool kAlongDepth> struct SharedTile {
  static constexpr u32 kBytes = kRows * kDepth * sizeof(T);
  static constexpr u32 kLine = kAlongDepth ? kDepth : kRows;
  static constexpr u32 kChunk = 16 / sizeof(T);
  char* data;

  static INLINE u32 offset(u32 row, u32 k) {
    constexpr u32 kLineBytes = kLine * sizeof(T);
    const u32 line = kAlongDepth ? row : k, byte = (kAlongDepth ? k : row) * sizeof(T);
    if constexpr (kLineBytes >= 128) return line * kLineBytes + (byte ^ line % 8 * 16);
    else return (line * kLineBytes + byte) ^ line / (128 / kLineBytes) % 8 * 16;
  }

  INLINE T* at(u32 row, u32 k) const { return (T*)(data + offset(row, k)); }

  // That of the sum of two places that have no bit in common, of which the second is a constant.
  // The compiler would keep each in a register, unless it cannot see into the part that they share.
  INLINE u32 address(u32 row, u32 k, u32 more_rows, u32 more_k) const {
    const u32 more = offset(more_rows, more_k);
    u32 base = shared_address(data) + (offset(row, k) ^ more % 128);
    asm("" : "+r"(base));
    return base + more / 128 * 128;
  }

  INLINE auto transposed() const { return SharedTile<T, kDepth, kRows, !kAlongDepth>{data}; }

  template <int kCount> INLINE Pack<T, kCount> terms(u32 row, u32 k) const {
    if constexpr (kAlongDepth) return load<kCount>(at(row, k));
    else return each<kCount>([&](int i) { return *at(row, k + i); });
  }

  // 16 rows by 32 bytes of terms, as a warp holds them for mma. With g = lane / 4, a lane has word
  // lane % 4 of the first 16 bytes of rows g and g + 8, and then that of the second 16 bytes. For
  // mma's right side, whose words must be neighbouring registers, both of row g come first.
  // The corner is in two parts, as for `address`.
  template <bool kRight>
  INLINE Pack<u32, 4> fragment(u32 row, u32 k, u32 more_rows, u32 more_k) const {
    const u32 lane = threadIdx.x % 32;
    const auto row_of = [=](u32 word) { return row + (kRight ? word / 2 : word % 2) * 8; };
    const auto k_of = [=](u32 word) { return k + (kRight ? word % 2 : word / 2) * kChunk; };
    Pack<u32, 4> words;
    if constexpr (kAlongDepth) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                   : "r"(address(row_of(lane / 8) + lane % 8, k_of(lane / 8), more_rows, more_k)));
    } else if constexpr (sizeof(T) == 2) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                   : "r"(address(row_of(lane / 8), k_of(lane / 8) + lane % 8, more_rows, more_k)));
    } else {
      words = each<4>([&](int i) {
        return bit_cast<u32>(terms<kChunk / 4>(row_of(i) + more_rows + lane / 4,
                                               k_of(i) + more_k + lane % 4 * (kChunk / 4)));
      });
    }
    return words;
  }

  // Starts to put a packet in place, and returns what finishes doing so.
  template <int kCount>
  INLINE auto put(u32 row, u32 k, Stored<T, kCount> packet, bool inside) const {
    constexpr int kSize = kCount * sizeof(T);
    const u32 to = shared_address(at(row, k)), size = inside && packet.wanted ? kSize : 0;
    const u64 from = __cvta_generic_to_global(packet.from);
    if constexpr (kSize == 16) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(size));
    } else {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kSize),
                   "r"(size));
    }
    return [] {};
  }

  template <class Compute> INLINE auto put(u32 row, u32 k, Compute compute, bool inside) const {
    return [=, *this] {
      const auto packet = inside ? narrow_all<T>(compute()) : decltype(narrow_all<T>(compute())){};
      constexpr int kCount = sizeof(packet) / sizeof(T), kPart = kCount < kChunk ? kCount : kChunk;
      const auto parts = bit_cast<Pack<Pack<T, kPart>, kCount / kPart>>(packet);
#pragma unroll
      for (int i = 0; i < kCount; i += kPart) {
        store_shared(kAlongDepth ? at(row, k + i) : at(row + i, k), parts.at[i / kPart]);
      }
    };
  }

  // The block starts to fill the tile with the terms from `first` on, and returns what finishes
  // doing so. Work between the two hides the wait for what is computed. Without kRagged, the span
  // has all the tile's rows.
  template <int kThreads, bool kRagged = true, class Source>
  INLINE auto fill(const Source& source, Span span, u32 first) const {
    constexpr u32 kWidth = Source::kWidth, kPackets = kRows * kDepth / kWidth;
    const auto start = [&](u32 packet) {
      const u32 along = packet * kWidth % kLine, across = packet * kWidth / kLine;
      const u32 row = kAlongDepth ? across : along, k = kAlongDepth ? along : across;
      const bool inside = (!kRagged || span.top + row < span.bottom) && first + k < span.last;
      return put(row, k,
                 source.fetch(span.batch, inside ? span.top + row : 0, inside ? first + k : 0),
                 inside);
    };
    if constexpr (kPackets % kThreads == 0 && kPackets <= 8 * kThreads && kWidth > 1) {
      const auto pending = each<kPackets / kThreads>(
          [&](int i) { return start(threadIdx.x % kThreads + i * kThreads); });
      return [=] {
#pragma unroll
        for (const auto& finish : pending.at) finish();
      };
    } else {
#pragma unroll 2
      for (u32 packet = threadIdx.x; packet < kPackets; packet += kThreads) start(packet)();
      return [] {};
    }
  }
};

// Products. A warp holds sums in tiles of 16 x 8: a lane has columns 2 * (lane % 4) and the next,
// of row lane / 4 and then of the row 8 below.

#define MMA(types, sum)                                            \
  asm("mma.sync.aligned." types                                    \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "            \
      "{%0, %1, %2, %3};"                                          \
      : "+" sum(c[0]), "+" sum(c[1]), "+" sum(c[2]), "+" sum(c[3]) \
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1))

// c += a . b, for a fragment and half of one. f32 is taken as TF32.
template <class T, class Sum> INLINE void mma(Sum (&c)[4], Pack<u32, 4> a, u32 b0, u32 b1) {
  if constexpr (kSame<T, bf16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "f");
  else if constexpr (kSame<T, f16>) MMA("m16n8k16.row.col.f32.f16.f16.f32", "f");
  else if constexpr (kSame<T, f32>) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "f");
  else if constexpr (kSame<T, s8>) MMA("m16n8k32.row.col.s32.s8.s8.s32", "r");
  else MMA("m16n8k32.row.col.s32.u8.u8.s32", "r");
}

// Tensor cores would cut the low bits off.
template <class T> INLINE Pack<u32, 4> rounded_for_mma(Pack<u32, 4> fragment) {
  if constexpr (kSame<T, f32>) {
#pragma unroll
    for (u32& word : fragment.at)
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
  }
  return fragment;
}

// The kRows x kColumns sums of one warp.
template <class T, class Sum, bool kTensorCores, int kRows, int kColumns> struct WarpSums {
  Sum sums[kRows / 16][kColumns / 8][4] = {};

  // Adds the products of kDepth terms, for the rows from `top` of `a` and from `left` of `b`.
  template <int kDepth, class A, class B> INLINE void add(A a, u32 top, B b, u32 left) {
    if constexpr (kTensorCores) {
#pragma unroll
      for (u32 k = 0; k < kDepth; k += 32 / sizeof(T)) add_fragments(a, top, b, left, k);
    } else {
#pragma unroll 1
      for (u32 k = 0; k < kDepth; k += 2) add_terms(a, top, b, left, k);
    }
  }

  // Calls `visit(row, column, pair)` for each pair of neighbouring sums that this lane has.
  template <class Visit> INLINE void for_each_pair(Visit visit) const {
    const u32 row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / 8; ++j) {
        const Sum* pair = &sums[i / 2][j][i % 2 * 2];
        visit(row + 8 * i, column + 8 * j, Pack<Sum, 2>{{pair[0], pair[1]}});
      }
    }
  }

  template <class A, class B> INLINE void add_fragments(A a, u32 top, B b, u32 left, u32 k) {
    const auto columns = each<kColumns / 16>(
        [&](int j) { return rounded_for_mma<T>(b.template fragment<true>(left, 0, 16 * j, k)); });
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) {
      const Pack<u32, 4> rows = rounded_for_mma<T>(a.template fragment<false>(top, 0, 16 * i, k));
#pragma unroll
      for (int j = 0; j < kColumns / 8; ++j) {
        mma<T>(sums[i][j], rows, columns.at[j / 2].at[j % 2 * 2],
               columns.at[j / 2].at[j % 2 * 2 + 1]);
      }
    }
  }

  template <class A, class B> INLINE void add_terms(A a, u32 top, B b, u32 left, u32 k) {
    top += threadIdx.x % 32 / 4, left += threadIdx.x % 4 * 2;
    const auto columns =
        each<kColumns / 4>([&](int j) { return b.template terms<2>(left + j / 2 * 8 + j % 2, k); });
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) {
      const Pack<T, 2> row = a.template terms<2>(top + 8 * i, k);
#pragma unroll
      for (int j = 0; j < kColumns / 2; ++j) {
        Sum& sum = sums[i / 2][j / 4][i % 2 * 2 + j / 2 % 2];
        const T u = row.at[j % 2], v = columns.at[j / 2].at[j % 2];
        if constexpr (hlo::kIsFloat<Sum>) sum = fma(u, v, sum);
        else sum = hlo::add(sum, hlo::multiply(u, v));
      }
    }
  }
};
