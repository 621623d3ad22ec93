// Whole kernels: their answers, their counts and their faults.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include <gmock/gmock.h>

#include "tests/emulator/core/machine.h"
#include "tests/emulator/harness.h"

namespace meshloom::emulator {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr char kAsyncCopy[] = R"(
  __device__ void Copy(void* to, const void* from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from), "r"(bytes) : "memory");
    asm volatile("cp.async.commit_group;");
  }
  template <int n> __device__ void Wait() { asm volatile("cp.async.wait_group %0;" :: "n"(n) : "memory"); }
)";

std::vector<int> Iota(int count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

class KernelTest : public testing::Test {
 protected:
  void SetUp() override {
    UseGpu(0);
    counts() = {};
  }

  static KernelCounts& counts() { return TheMachine().report.kernels["k"]; }

  // Runs k(const int* in, int* out) on `in` and returns `count` results.
  static std::vector<int> Run(const std::string& body, Shape shape, const std::vector<int>& in,
                              size_t count, const std::string& prelude = "") {
    const CUdeviceptr out = Upload(std::vector<int>(count));
    const CUfunction kernel =
        Kernel("(const int* in, int* out) { const int t = threadIdx.x;" + body + "}", prelude);
    EXPECT_EQ(Launch(kernel, shape, Upload(in), out), CUDA_SUCCESS);
    return Download<int>(out, count);
  }
};

TEST_F(KernelTest, ReducesWithShufflesBarriersAndAtomics) {
  EXPECT_THAT(Run(R"(
    __shared__ int sums[4];
    int x = in[blockIdx.x * 128 + t];
    for (int step = 16; step > 0; step /= 2) x += __shfl_down_sync(~0u, x, step);
    if (t % 32 == 0) sums[t / 32] = x;
    __syncthreads();
    if (t == 0) atomicAdd(out, sums[0] + sums[1] + sums[2] + sums[3]);
    for (int old = out[1], seen; (seen = atomicCAS(out + 1, old, old + 2)) != old;) old = seen;
  )",
                  {.grid = 3, .block = 128}, Iota(384), 2),
              ElementsAre(383 * 384 / 2, 768));
}

TEST_F(KernelTest, ExchangesWithinPartsOfAWarp) {
  const std::vector<int> out = Run(R"(
    int x = t + 1;
    for (int step = 1; step < 8; step *= 2) {
      const int below = __shfl_up_sync(0xffu << (t & 24), x, step, 8);
      if (t % 8 >= step) x += below;
    }
    out[t] = x;
    if (t % 2) out[32] = __ballot_sync(0xaaaaaaaa, t < 8);
    out[33] = __reduce_max_sync(~0u, 5 - t) + 10 * __syncthreads_count(t > 28);
    out[34] = __shfl_sync(~0u, t, 9) + 100 * __all_sync(~0u, t) + 1000 * __any_sync(~0u, t);
    if (t == 4) out[35] = 0;
    out[36 + t] = __match_any_sync(~0u, t / 4);
  )",
                                   {}, {0}, 68);
  EXPECT_THAT((std::vector{out[7], out[8], out[31], out[32], out[33], out[34], out[41]}),
              ElementsAre(36, 9, 228, 0xaa, 35, 1009, 0xf0));
}

TEST_F(KernelTest, SortsInDynamicSharedMemory) {
  std::vector<int> values = Iota(256);
  std::shuffle(values.begin(), values.end(), std::mt19937(1));
  EXPECT_EQ(Run(R"(
    extern __shared__ int s[];
    s[t] = in[t];
    for (int size = 2; size <= blockDim.x; size *= 2) {
      for (int step = size / 2; step > 0; step /= 2) {
        __syncthreads();
        const int other = t ^ step;
        if (other > t && (s[t] > s[other]) == !(t & size)) {
          const int x = s[t]; s[t] = s[other]; s[other] = x;
        }
      }
    }
    __syncthreads();
    out[t] = s[t];
  )",
                {.block = 256, .shared_bytes = 1024}, values, 256),
            Iota(256));
}

TEST_F(KernelTest, ReconvergesAfterLoopsOfDifferentLengths) {
  const std::vector<int> out =
      Run(R"(
    int steps = 0;
    for (int x = in[t] + 1; x != 1; ++steps) {
      if (steps == 100) break;
      x = x % 2 ? Triple(x) + 1 : x / 2;
    }
    out[t] = steps;
  )",
          {}, Iota(32), 32, "__device__ __noinline__ int Triple(int x) { return 3 * x; }");
  EXPECT_THAT((std::vector{out[0], out[5], out[6], out[26]}), ElementsAre(0, 8, 16, 100));
  EXPECT_EQ(counts().stores.requests, 1);
}

TEST_F(KernelTest, UsesTablesLocalArraysAndGenericPointers) {
  EXPECT_THAT(Run(R"(
    __shared__ int s[4];
    int local[5];
    for (int i = 0; i < 5; ++i) local[i] = kTable[i] + table[in[t]];
    Bump(local + in[t]); s[t] = 7; Bump(s + t); Bump(out + t);
    out[t] += local[in[t]] + s[t];
  )",
                  {.block = 4}, Iota(4), 4, R"(
    __constant__ int kTable[5] = {10, 20, 30};
    __device__ int table[4] = {100, 200, 300, 400};
    __device__ __noinline__ void Bump(int* p) { ++*p; }
  )"),
              ElementsAre(120, 230, 340, 410));
}

TEST_F(KernelTest, AsyncCopiesZeroFill) {
  EXPECT_THAT(Run(R"(
    __shared__ __align__(16) int s[8];
    if (t < 2) Copy(s + 4 * t, in + 4 * t, t == 0 ? 16 : 8);
    Wait<0>();
    __syncthreads();
    out[t] = s[7 - t];
  )",
                  {.block = 8}, {1, 2, 3, 4, 5, 6}, 8, kAsyncCopy),
              ElementsAre(0, 0, 6, 5, 4, 3, 2, 1));
}

TEST_F(KernelTest, AsyncCopiesOfNothingNeedNoSource) {
  EXPECT_THAT(Run(R"(
    __shared__ __align__(16) int s[8];
    const unsigned to = __cvta_generic_to_shared(s);
    Copy(s, in + 4096, 0);
    asm volatile("{.reg .pred p; setp.eq.s32 p, %2, 1;"
                 "cp.async.ca.shared.global [%0 + 16], [%1], 8, p;"
                 "cp.async.ca.shared.global [%0 + 24], [%1], 4, !p;"
                 "cp.async.ca.shared.global [%0 + 28], [%1 + 4], 4;"
                 "cp.async.wait_all;}" :: "r"(to), "l"(in), "r"(in[0]) : "memory");
    for (int i = 0; i < 8; ++i) out[i] = s[i];
  )",
                  {.block = 1}, {1, 2}, 8, kAsyncCopy),
              ElementsAre(0, 0, 0, 0, 0, 0, 1, 2));
}

TEST_F(KernelTest, PipelinesAsyncCopies) {
  EXPECT_THAT(Run(R"(
    __shared__ int4 s[3][64];
    const auto fetch = [&](int i) { Copy(&s[i % 3][t], in + 256 * i + 4 * t, i < 5 ? 16 : 0); };
    fetch(0);
    fetch(1);
    for (int i = 0; i < 5; ++i) {
      Wait<1>();
      __syncthreads();
      fetch(i + 2);
      out[t] += s[i % 3][63 - t].x + 4 * t;
    }
    Wait<0>();
  )",
                  {.block = 64}, Iota(5 * 256), 64, kAsyncCopy),
              Each(5 * 252 + 10 * 256));
}

TEST(SharedMemory, OptsInUpToTheArchitecturesLimit) {
  for (const auto& [arch, kibibytes] : {std::pair{80, 163}, {86, 99}, {90, 227}, {120, 99}}) {
    const auto program = [bytes = kibibytes << 10] {
      UseGpu(0);
      int limit = 0;
      cuDeviceGetAttribute(&limit, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0);
      EXPECT_EQ(limit, bytes);
      const CUfunction kernel = LoadPtx(CompileToPtx(
          "extern \"C\" __global__ void k(int i) { extern __shared__ char s[]; s[i] = 1; }",
          "sm_80"));
      cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, limit);
      Launch(kernel, {.shared_bytes = static_cast<unsigned>(limit)}, limit - 1);
      EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
    };
    ExpectInNewProcess(program, 0, "", "ARCH=sm_" + std::to_string(arch));
  }
}

TEST_F(KernelTest, NumbersThreadsAndBlocksInThreeDimensions) {
  CUdeviceptr out = Allocate(4 * 30 * 24);
  void* arguments[] = {&out};
  cuLaunchKernel(Kernel(R"((int* out) {
    const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const int i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out[i] = i;
  })"),
                 2, 3, 2, 5, 4, 3, 0, nullptr, arguments, nullptr);
  EXPECT_EQ(Download<int>(out, 720), Iota(720));
}

TEST_F(KernelTest, PoisonsWhatNobodyWrote) {
  EXPECT_TRUE(std::isnan(Download<float>(Allocate(1 << 20) + 500000, 1)[0]));
  EXPECT_THAT(Run(R"(
    __shared__ int s[64];
    s[t] = 0;
    out[t] = s[in[t] + 32];
    out[t + 16] = __shfl_xor_sync(0xffff, t, 16);
  )",
                  {.block = 16}, Iota(16), 32),
              Each(-1));
}

TEST_F(KernelTest, CountsSectorsAndWidths) {
  Run(R"(
    const int sum = in[t] + in[t + 33] + in[8 * t] + in[300];
    reinterpret_cast<int4*>(out)[t] = {sum, sum, sum, sum};
  )",
      {}, Iota(512), 128);
  EXPECT_EQ(counts().loads.requests, 4);
  EXPECT_EQ(counts().loads.sectors, 4 + 5 + 32 + 1);
  EXPECT_THAT(counts().loads.accesses_by_width, ElementsAre(0, 0, 128, 0, 0, 0));
  EXPECT_EQ(counts().stores.sectors, 16);
  EXPECT_EQ(counts().stores.distinct_bytes, 512);
  EXPECT_THAT(counts().stores.accesses_by_width, ElementsAre(0, 0, 0, 0, 32, 0));
}

TEST_F(KernelTest, CountsBankConflicts) {
  const std::pair<const char*, int> patterns[] = {
      {"s[t].x", 4},         {"s[0].x", 1},    {"((int*)s)[32 * t]", 32}, {"((int*)s)[33 * t]", 1},
      {"((short*)s)[t]", 1}, {"Sum(s[t])", 1}, {"Sum(s[2 * t])", 2}};
  for (const auto& [read, ways] : patterns) {
    counts() = {};
    Run(std::string("extern __shared__ int4 s[]; out[t] = ") + read + ";", {.shared_bytes = 8192},
        {0}, 32, "__device__ int Sum(int4 v) { return v.x + v.y + v.z + v.w; }");
    EXPECT_EQ(counts().shared.worst_ways, ways) << read;
  }
}

// Launches k(int* a, const int* __restrict__ b), where both point to the same 1,024 bytes.
Fault InKernel(const char* name, const char* pattern, const char* body, Shape shape = {.block = 64},
               const char* setting = "") {
  const auto program = [=] {
    const CUdeviceptr data = Upload(Iota(256));
    const std::string head = "(int* a, const int* __restrict__ b) { const int t = threadIdx.x;";
    Launch(Kernel(head + body + "}", kAsyncCopy), shape, data, data);
    EXPECT_NE(cuCtxSynchronize(), CUDA_SUCCESS);
  };
  return {name, pattern, program, setting};
}

const Fault kKernelFaults[] = {
    InKernel("GlobalOverrun", "thread .63,0,0.*out-of-bounds.*offset 1024", "a[193 + t] = 0;"),
    InKernel("GlobalUnderrun", "out-of-bounds", "a[t - 1] = 0;"),
    InKernel("SharedOverrun", "out-of-bounds",
             "__shared__ int s[64]; s[a[t] + 1] = 1; a[t] = s[0];"),
    InKernel("DynamicSharedOverrun", "out-of-bounds", "extern __shared__ int s[]; s[t] = 1;",
             {.shared_bytes = 124}),
    InKernel("LocalOverrun", "out-of-bounds.*local",
             "int l[8] = {}; l[a[t]] = 1; a[t] = l[a[t] / 9];"),
    InKernel("MisalignedVector", "misaligned access of 16", "((int4*)(a + 2))[t] = {};", {}),
    InKernel("MissingBarrier", "race in shared memory.*another warp",
             "__shared__ int s[64]; s[t] = t; __syncwarp(); a[t] = s[63 - t];"),
    InKernel("AssumedLockstep", "race in shared memory.*another lane",
             "__shared__ int s[64]; s[t] = t; a[t] = s[t ^ 1];"),
    InKernel("OverwriteBeforeAllHaveRead", "race in shared memory: it writes.*read",
             "extern __shared__ int s[]; s[t] = t; __syncthreads(); a[t] = s[5]; s[t] = 99;",
             {.shared_bytes = 128}),
    InKernel("BlocksRace", "race in global memory.*another block", "a[t] += 1;", {.grid = 2}),
    InKernel("ReadOnlyDataIsWritten", "ld.global.nc", "a[t] = b[t] + 1;"),
    InKernel("BarrierInBranch", "divergent barrier: only lanes",
             "if (t < 40) __syncthreads(); a[t] = 0;"),
    InKernel("TwoBarriers", "divergent barrier: another warp",
             "if (t < 32) a[t] = __syncthreads_or(t); else __syncthreads();"),
    InKernel("LaneOutsideItsMask", "not in its own mask", "a[t] = __shfl_sync(0xffff, t, 0);"),
    InKernel("LanesNeverArrive", "never arrive",
             "if (t < 16) a[t] = __shfl_sync(~0u, t, 0); __syncthreads();"),
    InKernel("AsyncCopyNotAwaited", "cp.async is still filling",
             "__shared__ int4 s[64]; Copy(s + t, b + 4 * t, 16); Wait<1>(); a[t] = s[t].x;",
             {.block = 1}),
    InKernel("AsyncCopyWithoutBarrier", "race in shared memory",
             "__shared__ int4 s[64]; Copy(s + t, b + 4 * t, 16); Wait<0>(); if (t == 0) a[255] = "
             "s[1].x;",
             {}),
    InKernel("BarrierBeforeTheWait", "(race in shared memory|still filling)",
             "__shared__ int4 s[64]; Copy(s + t, b + 4 * t, 16); __syncthreads(); Wait<0>();"
             "if (s[t ^ 32].x < 0) __trap();"),
    InKernel("StageRefilledTooEarly", "(another warp read|still filling)",
             "__shared__ int4 s[64]; Copy(s + t, b, 16); Wait<0>(); __syncthreads();"
             "if (s[t % 32].x < 0) __trap(); __syncwarp(); if (t / 32) Copy(s + t - 32, b, 16);"),
    InKernel("AsyncCopyTooLarge", "source size 20",
             "__shared__ int4 s[64]; Copy(s + t, b, a[20]);"),
    InKernel("Trap", "trap", "if (t == 3) __trap();"),
    InKernel("EndlessLoop", "looped", "while (*(volatile int*)a == 0) {}", {}, "TIMEOUT=0"),
    InKernel("UnknownInstruction", "unknown instruction 'pmevent'",
             R"(asm volatile("pmevent 1;");)"),
    InKernel("UnknownModifier", "unknown instruction 'prmt.b32.f4e'",
             R"(asm("prmt.b32.f4e %0, %0, %0, %0;" : "+r"(a[t]));)"),
    InKernel("EmptyGrid", "grid 0x1x1 is out of range", "", {.grid = 0}),
    InKernel("HugeBlock", "block 1025x1x1 is out of range", "", {.block = 1025}),
    InKernel("NoLaunchBounds", "without __launch_bounds__", "", {.block = 512}),
    InKernel("SharedMemoryWithoutOptIn", "exceed its limit of 49152", "", {.shared_bytes = 49153}),
    {"TooMuchSharedMemory", "that the GPU allows",
     [] {
       cuFuncSetAttribute(Kernel("() {}"), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                          228 << 10);
     }},
    {"StaticSharedMemoryCountsTowardsTheLimit", "exceed the 100352 that the GPU allows",
     [] {
       const CUfunction kernel = LoadPtx(CompileToPtx(
           "extern \"C\" __global__ void k(int i) { __shared__ volatile int s[256]; s[i] = 1; }",
           "sm_80"));
       cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 99 << 10);
     },
     "ARCH=sm_86"},
    {"BeyondLaunchBounds", "launch bounds of 64",
     [] {
       Launch(LoadPtx(CompileToPtx("extern \"C\" __global__ __launch_bounds__(64) void k() {}")),
              {.block = 65});
     }},
    {"NewerArchitecture", "sm_90 cannot run on sm_80", [] { Kernel("() {}"); }, "ARCH=sm_80"},
    {"FunctionOfAnotherGpu", "wrong context: the function",
     [] {
       const CUfunction kernel = Kernel("() {}");
       UseGpu(1);
       Launch(kernel, {});
     }},
    {"MemoryOfAnotherGpu", "GPU 1 has no peer access",
     [] {
       const CUdeviceptr data = Allocate(4);
       const CUcontext second = UseGpu(1);
       UseGpu(0);
       cuCtxEnablePeerAccess(second, 0);  // The wrong direction.
       UseGpu(1);
       Launch(Kernel("(int* a) { *a = 0; }"), {}, data);
     }},
};

PLANT_FAULTS(Kernels, kKernelFaults);

}  // namespace
}  // namespace meshloom::emulator
