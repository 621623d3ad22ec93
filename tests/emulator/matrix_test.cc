// Tensor-core instructions, one at a time.
#include <bit>
#include <cmath>
#include <tuple>

#include <gmock/gmock.h>

#include "absl/strings/substitute.h"
#include "tests/emulator/core/machine.h"
#include "tests/emulator/harness.h"

namespace meshloom::emulator {
namespace {

class MatrixTest : public testing::Test {
 protected:
  void SetUp() override {
    UseGpu(0);
    counts() = {};
  }

  static KernelCounts& counts() { return TheMachine().report.kernels["k"]; }
};

// Runs one mma in which all of A's registers hold `a`, and so on, and returns one register of D.
uint32_t UniformMma(const std::string& form, int a_registers, uint32_t a, uint32_t b, uint32_t c) {
  const CUdeviceptr out = Allocate(4);
  const std::string source = absl::Substitute(
      R"((unsigned a, unsigned b, unsigned c, unsigned* d) {
        asm("{.reg .b32 x, y, z; mma.sync.aligned.$0 {%0, x, y, z}, $1, {%3, %3, %3, %3};}"
            : "=r"(*d) : "r"(a), "r"(b), "r"(c));
      })",
      form, a_registers == 2 ? "{%1, %1}, {%2}" : "{%1, %1, %1, %1}, {%2, %2}");
  Launch(Kernel(source), {}, a, b, c, out);
  return Download<uint32_t>(out, 1)[0];
}

uint32_t FloatBits(float x) { return std::bit_cast<uint32_t>(x); }

TEST_F(MatrixTest, Tf32IgnoresTheLowBits) {
  EXPECT_EQ(UniformMma("m16n8k4.row.col.f32.tf32.tf32.f32", 2, FloatBits(1) + 0x1fff,
                       FloatBits(3) + 0x1fff, FloatBits(0.5)),
            FloatBits(12.5));
  EXPECT_EQ(counts().multiply_adds.tensor, 16 * 8 * 4);
  EXPECT_EQ(counts().multiply_adds.scalar, 0);
}

TEST_F(MatrixTest, SumsAreTruncated) {
  // Sixteen products make 1.5, and 2^24 has steps of 2.
  EXPECT_EQ(UniformMma("m16n8k16.row.col.f32.bf16.bf16.f32", 4, 0x3fc03fc0, 0x3d803d80,
                       FloatBits(0x1p24)),
            FloatBits(0x1p24));
}

TEST_F(MatrixTest, KeepsSubnormalsInfinitiesAndNans) {
  const std::string f16 = "m16n8k8.row.col.f32.f16.f16.f32";
  EXPECT_EQ(UniformMma(f16, 2, 0x80010000, 0x3c003c00, 0), FloatBits(-0x1p-22));
  EXPECT_EQ(UniformMma(f16, 2, 0xfc000000, 0x3c003c00, 0), FloatBits(-INFINITY));
  EXPECT_EQ(UniformMma(f16, 2, 0xffff0000, 0, 0), 0x7fffffff);
  EXPECT_EQ(UniformMma("m16n8k8.row.col.f32.bf16.bf16.f32", 2, 0x7f00, 0x7f00, 0),
            FloatBits(INFINITY));
}

TEST_F(MatrixTest, IntegersHaveSignsAndWrapUnlessTheySaturate) {
  EXPECT_EQ(UniformMma("m16n8k16.row.col.s32.s8.u8.s32", 2, ~0u, 0xfefefefe, 0), -16u * 254);
  EXPECT_EQ(UniformMma("m16n8k32.row.col.s32.u8.s8.s32", 4, ~0u, 0xfefefefe, 0), -64u * 255);
  EXPECT_EQ(UniformMma("m16n8k16.row.col.s32.s8.s8.s32", 2, ~0u, ~0u, 0x7fffffff), 0x8000000f);
  EXPECT_EQ(UniformMma("m16n8k16.row.col.satfinite.s32.s8.s8.s32", 2, ~0u, ~0u, 0x7fffffff),
            0x7fffffff);
}

// `Rows` loads four matrices, and `First` one through a generic address.
constexpr char kMatrixHelpers[] = R"(
  __device__ unsigned Shared(const void* p) { return __cvta_generic_to_shared(p); }
  #define LOAD(name, modifier) __device__ uint4 name(const void* row) {                          \
    uint4 r;                                                                                     \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];"  \
                 : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w) : "r"(Shared(row)) : "memory");    \
    return r;                                                                                    \
  }
  LOAD(Rows, "")
  LOAD(Columns, ".trans")
  __device__ unsigned First(const void* row) {
    unsigned r;
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];" : "=r"(r) : "l"(row) : "memory");
    return r;
  }
  __device__ void Mma(double& d) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %0}, {%0}, {%0}, {%0, %0};"
                 : "+d"(d));
  }
)";

// Runs `body` with `t`, dynamic shared memory `s` and room for 64 results in `out`.
CUdeviceptr LaunchOnRows(const std::string& body, Shape shape) {
  const CUdeviceptr out = Allocate(64 * 16);
  const std::string head = "(uint4* out) { extern __shared__ uint4 s[]; const int t = threadIdx.x;";
  Launch(Kernel(head + body + "}", kMatrixHelpers), shape, out);
  return out;
}

TEST_F(MatrixTest, LoadsRowsAndColumns) {
  const CUdeviceptr out = LaunchOnRows(R"(
    for (int i = t; i < 256; i += 32) ((short*)s)[i] = i;
    __syncwarp();
    out[t] = Rows(s + 31 - t);
    out[32 + t] = Columns(s + t);
  )",
                                       {.shared_bytes = 512});
  const std::vector<uint16_t> got = Download<uint16_t>(out, 512);
  EXPECT_THAT(std::vector(&got[8 * 6], &got[8 * 7]),
              testing::ElementsAre(244, 245, 180, 181, 116, 117, 52, 53));
  EXPECT_THAT(std::vector(&got[8 * 38], &got[8 * 39]),
              testing::ElementsAre(33, 41, 97, 105, 161, 169, 225, 233));
}

TEST_F(MatrixTest, CountsBankConflictsForEachMatrix) {
  const std::tuple<const char*, int, int> patterns[] = {
      {"out[t] = Rows(s + t);", 1, 0},
      {"out[t] = Rows(s + t % 8);", 1, 0},
      {"out[t] = Rows(s + 4 * t);", 4, 4 * 3},
      {"out[t] = Columns(s + 8 * t);", 8, 4 * 7},
      {"out[t] = Rows(s + 8 * t + t % 8);", 1, 0},
      // The addresses of the other lanes play no part.
      {"out[t].x = First(s + (t < 8 ? 2 * t : 9999));", 2, 1}};
  for (const auto& [body, ways, conflicts] : patterns) {
    counts() = {};
    LaunchOnRows(body, {.shared_bytes = 4096});
    EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
    EXPECT_EQ(counts().shared.requests, 1) << body;
    EXPECT_EQ(counts().shared.worst_ways, ways) << body;
    EXPECT_EQ(counts().shared.conflicts, conflicts) << body;
  }
}

TEST_F(MatrixTest, CountsScalarMultiplyAddsOfActiveLanes) {
  LaunchOnRows(R"(
    if (t < 5) asm volatile("fma.rn.f32 %0, %0, %0, %0;" : "+r"(out[t].x));
    if (t < 7) asm volatile("fma.rn.bf16x2 %0, %0, %0, %0;" : "+r"(out[t].y));
    asm volatile("mad.lo.s32 %0, %0, %0, %0;" : "+r"(out[t].z));
  )",
               {});
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
  EXPECT_EQ(counts().multiply_adds.scalar, 5 + 2 * 7);
  EXPECT_THAT(TheMachine().report.ToJson(),
              testing::ContainsRegex("\"tensor\": 0,\\s*\"scalar\": 19"));
}

Fault OnRows(const char* name, const char* pattern, const char* body, unsigned threads = 32) {
  return {name, pattern, [=] {
            LaunchOnRows(body, {.block = threads, .shared_bytes = 1024});
            EXPECT_NE(cuCtxSynchronize(), CUDA_SUCCESS);
          }};
}

const Fault kMatrixFaults[] = {
    OnRows("MmaInBranch", "mma needs all 32 lanes; present are 0xffff",
           "if (t < 16) Mma(((double*)out)[t]);"),
    OnRows("MmaInPartialWarp", "thread .32,0,0.*mma needs all 32", "Mma(((double*)out)[t]);", 48),
    OnRows("LoadAfterExit", "ldmatrix needs all 32 lanes",
           "if (t == 31) return; out[t].x = First(s);"),
    OnRows("MisalignedRow", "thread .1,0,0.*misaligned access of 16",
           "out[t] = Rows((char*)s + 24 * t);"),
    OnRows("RowOutOfBounds", "thread .31,0,0.*out-of-bounds", "out[t] = Rows(s + 33 + t);"),
    OnRows("RowInGlobalMemory", "is not in shared memory", "out[t].x = First(out);"),
    // A lane's own row goes to other lanes.
    OnRows("RowsWithoutSyncwarp", "it reads bytes that another lane of its warp wrote",
           "s[t] = {}; out[t] = Rows(s + t);"),
    OnRows("RowsOfAnotherWarp", "race in shared memory.*another warp",
           "s[t] = {}; __syncwarp(); out[t] = Rows(s + (t ^ 32));", 64),
    OnRows("RowsOverwritten", "it writes bytes that another lane of its warp read",
           "out[t] = Rows(s + t); s[t] = {};"),
    OnRows("RowsStillInFlight", "cp.async is still filling", R"(
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(Shared(s + t)), "l"(out + 32));
      __syncthreads();
      out[t] = Rows(s + t);)"),
    OnRows("UnknownShape", "unknown instruction 'mma.sync.aligned.m8n8k16", R"(
      asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%0}, {%0}, {%0, %1};"
                   : "+r"(out[t].x), "+r"(out[t].y));)"),
    {"ShapeThatTheTargetLacks", "m8n8k4.*needs sm_80, and the target is sm_75",
     [] {
       LoadPtx(R"(.version 8.0 .target sm_75 .address_size 64 .entry k() {
         .reg .f64 d;
         mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {d, d}, {d}, {d}, {d, d};
       })");
     }},
};

PLANT_FAULTS(Matrices, kMatrixFaults);

}  // namespace
}  // namespace meshloom::emulator
