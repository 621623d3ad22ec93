// Single instructions, and CUDA's math library, against answers from elsewhere.
#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "absl/strings/str_cat.h"
#include "tests/emulator/core/formats.h"
#include "tests/emulator/core/violation.h"
#include "tests/emulator/harness.h"
#include "tests/emulator/ptx/kernel.h"

namespace meshloom::emulator {
namespace {

// NVIDIA's headers implement these conversions in software for the host.
TEST(Formats, RoundAsNvidiasHostCodeDoes) {
  std::mt19937 random(1);
  const auto bits = [](auto value) { return std::bit_cast<uint16_t>(value); };
  for (int i = 0; i < 100000; ++i) {
    // Clearing low bits makes ties common.
    const float x = std::bit_cast<float>(static_cast<uint32_t>(random() & (~0u << random() % 24)));
    if (std::isnan(x)) continue;
    ASSERT_EQ(Encode(Format::kF16, x), bits(__float2half_rn(x))) << x;
    ASSERT_EQ(Encode(Format::kF16, x, Rounding::kZero), bits(__float2half_rz(x))) << x;
    ASSERT_EQ(Encode(Format::kF16, x, Rounding::kDown), bits(__float2half_rd(x))) << x;
    ASSERT_EQ(Encode(Format::kBf16, x), bits(__float2bfloat16_rn(x))) << x;
    ASSERT_EQ(Encode(Format::kBf16, x, Rounding::kUp), bits(__float2bfloat16_ru(x))) << x;
    ASSERT_EQ(Encode(Format::kE4m3, x, Rounding::kNearestEven, true),
              __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E4M3))
        << x;
    ASSERT_EQ(Encode(Format::kE5m2, x), __nv_cvt_float_to_fp8(x, __NV_NOSAT, __NV_E5M2)) << x;
    const double wide = x * (1 + std::ldexp(random() % 5, -25));
    ASSERT_EQ(Encode(Format::kF32, wide), std::bit_cast<uint32_t>(static_cast<float>(wide))) << x;
  }
}

TEST(Formats, DecodeAsNvidiasHostCodeDoes) {
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  for (unsigned code = 0; code < 65536; ++code) {
    const auto half = static_cast<unsigned short>(code);
    ASSERT_TRUE(same(Decode(Format::kF16, code), __half2float(__half_raw{half}))) << code;
    ASSERT_TRUE(same(Decode(Format::kE4m3, code),
                     __half2float(__nv_cvt_fp8_to_halfraw(code & 255, __NV_E4M3))))
        << code;
  }
}

// `registers` has a letter for the result and each source: h, r and l are 16, 32 and 64 bits.
struct Case {
  const char* instruction;
  std::string registers;
  std::vector<uint64_t> sources;
  uint64_t expected;
};

constexpr uint64_t kOne = 0x3f800000, kNan = 0x7fffffff, kTiny = 0x30000000, kMinus = 0x80000000;
constexpr uint64_t kOne64 = 0x3ff0000000000000, kAllOnes = ~uint64_t{0};

const Case kCases[] = {
    {"mul.hi.s32 %0,%1,%2;", "rrr", {0xffffffff, 5}, 0xffffffff},
    {"mul.hi.u64 %0,%1,%2;", "lll", {kAllOnes, kAllOnes}, kAllOnes - 1},
    {"mul.hi.s64 %0,%1,%2;", "lll", {uint64_t{1} << 63, 4}, kAllOnes - 1},
    {"mul.wide.s16 %0,%1,%2;", "rhh", {0x8000, 2}, 0xffff0000},
    {"mad.wide.u32 %0,%1,%2,%3;", "lrrl", {0xffffffff, 2, 3}, 0x200000001},
    {"div.s32 %0,%1,%2;", "rrr", {0xfffffff9, 2}, 0xfffffffd},
    {"rem.s16 %0,%1,%2;", "hhh", {0xfff9, 2}, 0xffff},
    {"div.s64 %0,%1,%2;", "lll", {uint64_t{1} << 63, kAllOnes}, uint64_t{1} << 63},
    {"add.sat.s32 %0,%1,%2;", "rrr", {0x7fffffff, 1}, 0x7fffffff},
    {"min.s16 %0,%1,%2;", "hhh", {0x8000, 1}, 0x8000},
    {"min.u16 %0,%1,%2;", "hhh", {0x8000, 1}, 1},
    {"shl.b32 %0,%1,%2;", "rrr", {1, 32}, 0},
    {"shr.s32 %0,%1,%2;", "rrr", {kMinus, 99}, 0xffffffff},
    {"shr.u64 %0,%1,%2;", "llr", {kAllOnes, 64}, 0},
    {"shf.l.wrap.b32 %0,%1,%2,%3;", "rrrr", {0xf0000000, 1, 36}, 0x1f},
    {"shf.r.clamp.b32 %0,%1,%2,%3;", "rrrr", {5, 7, 40}, 7},
    {"bfe.s32 %0,%1,%2,%3;", "rrrr", {0x0f00, 8, 4}, 0xffffffff},
    {"bfe.u32 %0,%1,%2,%3;", "rrrr", {0xf0000000, 28, 8}, 15},
    {"bfi.b32 %0,%1,%2,%3,%4;", "rrrrr", {0xff, 0x10001, 4, 4}, 0x100f1},
    {"clz.b64 %0,%1;", "rl", {0}, 64},
    {"bfind.s32 %0,%1;", "rr", {0xffffff00}, 7},
    {"brev.b32 %0,%1;", "rr", {6}, 0x60000000},
    {"popc.b32 %0,%1;", "rr", {0xf000000f}, 8},
    {"prmt.b32 %0,%1,%2,%3;", "rrrr", {0x80332211, 0x77665544, 0xb740}, 0xff774411},
    {"lop3.b32 %0,%1,%2,%3,0xea;", "rrrr", {12, 10, 1}, 9},
    {"dp4a.s32.u32 %0,%1,%2,%3;", "rrrr", {0x01ff, 0x03ff, 1000}, 748},
    {"{.reg .b32 t; add.cc.u32 t,%1,%1; addc.u32 %0,%2,0;}", "rrr", {kMinus, 4}, 5},
    {"{.reg .b32 t; sub.cc.u32 t,0,%1; subc.u32 %0,%2,0;}", "rrr", {1, 4}, 3},
    {"{.reg .b16 a,b; mov.b32 {a,b},%1; mov.b32 %0,{b,a};}", "rr", {0x11112222}, 0x22221111},

    {"add.rn.f32 %0,%1,%2;", "rrr", {kOne, kTiny}, kOne},
    {"add.rp.f32 %0,%1,%2;", "rrr", {kOne, kTiny}, kOne + 1},
    {"sub.rz.f32 %0,%1,%2;", "rrr", {kOne, kTiny}, kOne - 1},
    {"sub.rm.f32 %0,%1,%1;", "rr", {kOne}, kMinus},
    {"fma.rm.f32 %0,%1,%2,%3;", "rrrr", {kTiny, kTiny | kMinus, kOne}, kOne - 1},
    {"fma.rn.f32 %0,%1,%1,%2;", "rrr", {kOne + 1, (kOne + 2) | kMinus}, 0x28800000},
    {"add.rp.f64 %0,%1,%2;", "lll", {kOne64, 1}, kOne64 + 1},
    {"add.f32 %0,%1,%1;", "rr", {1}, 2},
    {"add.ftz.f32 %0,%1,%1;", "rr", {kMinus | 1}, kMinus},
    {"add.sat.f32 %0,%1,%1;", "rr", {kNan}, 0},
    {"mul.f32 %0,%1,1.5;", "rr", {kOne}, 0x3fc00000},
    {"div.rn.f32 %0,%1,%1;", "rr", {0}, kNan},
    {"div.rz.f32 %0,%1,%2;", "rrr", {kOne, 0x40400000}, 0x3eaaaaaa},
    {"min.f32 %0,%1,%2;", "rrr", {kNan, kOne}, kOne},
    {"max.NaN.f32 %0,%1,%2;", "rrr", {kOne, 0xffc00000}, kNan},
    {"min.f32 %0,%1,%2;", "rrr", {0, kMinus}, kMinus},
    {"max.f32 %0,%1,%2;", "rrr", {kMinus, 0}, 0},
    {"copysign.f32 %0,%1,%2;", "rrr", {kMinus, kOne}, kMinus | kOne},
    {"rcp.approx.ftz.f64 %0,%1;", "ll", {0x4008000000000001}, 0x3fd5555500000000},
    {"add.f16x2 %0,%1,%2;", "rrr", {0x3c007bff, 0x3c007bff}, 0x40007c00},
    // The product is a tie, which the tiny addend breaks.
    {"fma.rn.bf16 %0,%1,%2,%3;", "hhhh", {0x3f88, 0x3f88, 0x0080}, 0x3f91},
    {"fma.rn.relu.f16 %0,%1,%1,%2;", "hhh", {0x3c00, 0xc000}, 0},
    {"neg.bf16x2 %0,%1;", "rr", {0x80003f80}, 0xbf80},
    {"sub.rn.bf16x2 %0,%1,%2;", "rrr", {0x43084000, 0x43003f80}, 0x41003f80},
    {"mul.rn.bf16x2 %0,%1,%2;", "rrr", {0x4040bf80, 0x40004000}, 0x40c0c000},
    {"fma.rn.f16x2 %0,%1,%1,%2;", "rrr", {0x40004200, 0x3c00bc00}, 0x45004800},
    {"min.bf16x2 %0,%1,%2;", "rrr", {0x7fff4000, 0x3f80bf80}, 0x3f80bf80},
    {"max.NaN.f16x2 %0,%1,%2;", "rrr", {0x7e004000, 0x3c00bc00}, 0x7fff4000},

    {"set.ltu.u32.f32 %0,%1,%2;", "rrr", {kNan, 0}, 0xffffffff},
    {"set.ne.f32.f32 %0,%1,%2;", "rrr", {kNan, 0}, 0},
    {"set.gt.f16x2.f16x2 %0,%1,%2;", "rrr", {0x3c000000, 0}, 0x3c000000},
    {"{.reg .pred p,q; setp.lt.s32 p|q,%1,0; setp.eq.and.s32 p,0,0,!q; selp.b32 %0,1,2,p;}",
     "rr",
     {kMinus},
     1},
    {"{.reg .pred p; testp.subnormal.f32 p,%1; mov.b32 %0,0; @p mov.b32 %0,1;}", "rr", {5}, 1},

    {"cvt.s32.s8 %0,%1;", "rr", {0x180}, 0xffffff80},
    {"cvt.sat.u8.s32 %0,%1;", "rr", {300}, 255},
    {"cvt.sat.s8.s32 %0,%1;", "rr", {0xfffffe00}, 0xffffff80},
    {"cvt.rni.s32.f32 %0,%1;", "rr", {0x40200000}, 2},
    {"cvt.rzi.s32.f32 %0,%1;", "rr", {0x7f800000}, 0x7fffffff},
    {"cvt.rzi.u32.f32 %0,%1;", "rr", {kOne | kMinus}, 0},
    {"cvt.rzi.s32.f32 %0,%1;", "rr", {kNan}, 0},
    {"cvt.rzi.s64.f32 %0,%1;", "lr", {kNan}, uint64_t{1} << 63},
    {"cvt.rzi.s32.f64 %0,%1;", "rl", {kAllOnes}, kMinus},
    {"cvt.rzi.u64.f64 %0,%1;", "ll", {0x43f0000000000000}, kAllOnes},
    {"cvt.rmi.f32.f32 %0,%1;", "rr", {kTiny | kMinus}, kOne | kMinus},
    {"cvt.rn.f32.u64 %0,%1;", "rl", {0x8000008000000001}, 0x5f000001},
    {"cvt.rz.f64.s64 %0,%1;", "ll", {kAllOnes >> 1}, 0x43dfffffffffffff},
    {"cvt.rn.f16.f64 %0,%1;", "hl", {0x3ff0020000000001}, 0x3c01},
    {"cvt.rn.bf16x2.f32 %0,%1,%2;", "rrr", {kOne, 0xffc00000}, 0x3f807fff},
    {"cvt.rna.tf32.f32 %0,%1;", "rr", {kOne + 0x1000}, kOne + 0x2000},
    {"cvt.rn.satfinite.e4m3x2.f32 %0,%1,%2;", "hrr", {0x7f800000, kOne}, 0x7e38},
    {"cvt.rn.f16x2.f32 %0,%1,%2;", "rrr", {kOne, kMinus}, 0x3c008000},
    {"cvt.rn.f16x2.e4m3x2 %0,%1;", "rh", {0x7e81}, 0x5f009800},
    {"cvt.rn.f16x2.e5m2x2 %0,%1;", "rh", {0x3c01}, 0x3c000100},
};

TEST(Instructions, GiveTheBitsThatPtxDefines) {
  UseGpu(0);
  const auto type = [](char c) {
    return c == 'h' ? "unsigned short" : c == 'r' ? "unsigned" : "U";
  };
  std::string body;
  for (const Case& c : kCases) {
    absl::StrAppend(&body, "{", type(c.registers[0]), " d; asm(\"", c.instruction,
                    "\" : \"=", c.registers.substr(0, 1), "\"(d) :");
    for (size_t i = 0; i < c.sources.size(); ++i) {
      absl::StrAppend(&body, i == 0 ? "\"" : ",\"", c.registers.substr(i + 1, 1), "\"((",
                      type(c.registers[i + 1]), ")", c.sources[i], "ull)");
    }
    body += "); *out++ = d;}\n";
  }
  const CUdeviceptr out = Allocate(8 * std::size(kCases));
  Launch(Kernel("(U* out) {" + body + "}", "using U = unsigned long long;"), {.block = 1}, out);
  const std::vector<uint64_t> results = Download<uint64_t>(out, std::size(kCases));
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_EQ(results[i], kCases[i].expected) << kCases[i].instruction;
  }
}

bool Decodes(const std::string& body, const std::string& arch) {
  const std::string text = absl::StrCat(".target ", arch, " .entry k() ", body);
  try {
    const ptx::ModuleSyntax module = ptx::Parse(text);
    ptx::DecodeKernel(module, module.functions[0]);
    return true;
  } catch (const Violation&) {
    return false;
  }
}

TEST(Instructions, ExistFromTheSameTargetAsInTheAssembler) {
  const std::pair<const char*, int> instructions[] = {
      {"mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {r,r,r,r},{r,r},{r},{r,r,r,r}", 75},
      {"mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {r,r},{r,r,r,r},{r,r},{r,r}", 80},
      {"mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {r,r,r,r},{r,r},{r},{r,r,r,r}", 80},
      {"mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {r,r,r,r},{r,r},{r},{r,r,r,r}", 80},
      {"mma.sync.aligned.m16n8k16.row.col.s32.s8.u8.s32 {r,r,r,r},{r,r},{r},{r,r,r,r}", 80},
      {"ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {r,r},[r]", 75},
      {"cp.async.wait_all", 80},
      {"add.f16x2 r,r,r", 75},
      {"min.f16x2 r,r,r", 80},
      {"max.NaN.f32 r,r,r", 80},
      {"fma.rn.relu.f16 h,h,h,h", 80},
      {"fma.rn.bf16x2 r,r,r,r", 80},
      {"neg.bf16 h,h", 80},
      {"max.bf16x2 r,r,r", 80},
      {"add.bf16x2 r,r,r", 90},
      {"sub.bf16 h,h,h", 90},
      {"mul.bf16x2 r,r,r", 90},
      {"ex2.approx.ftz.bf16 h,h", 90},
      {"set.lt.bf16x2.bf16x2 r,r,r", 90},
      {"red.shared.add.noftz.bf16 [r],h", 90},
      {"cvt.rn.bf16x2.f32 r,r,r", 80},
      {"cvt.rn.f16x2.f32 r,r,r", 80},
      {"cvt.f32.bf16 r,h", 80},
      {"cvt.rn.bf16.s32 h,r", 90},
      {"cvt.rna.tf32.f32 r,r", 80},
      {"cvt.rn.tf32.f32 r,r", 90},
      {"cvt.rn.f16x2.e4m3x2 r,h", 89},
      {"max.f32 r,r,r,r", 100}};
  const std::vector<int> targets = {75, 80, 89, 90, 100};
  for (const auto& [instruction, oldest] : instructions) {
    const std::string body = absl::StrCat("{.reg .b32 r; .reg .b16 h; ", instruction, ";}");
    const std::string source = absl::StrCat("__global__ void k() { asm(\"", body, "\"); }");
    for (size_t i = 0; i < targets.size() && targets[i] <= oldest; ++i) {
      if (targets[i] < oldest && targets[i + 1] < oldest) continue;
      const std::string arch = absl::StrCat("sm_", targets[i]);
      EXPECT_EQ(Compiles(source, arch), targets[i] == oldest) << instruction << " on " << arch;
      EXPECT_EQ(Decodes(body, arch), targets[i] == oldest) << instruction << " on " << arch;
    }
  }
}

struct MathFunction {
  const char* call;
  long double (*exact)(long double, long double);
};

#define MATH(call) \
  {#call, [](long double x, [[maybe_unused]] long double y) -> long double { return std::call; }}

const MathFunction kMath[] = {
    MATH(sin(x)),    MATH(cos(x)),     MATH(tan(x)),      MATH(exp(x)),   MATH(expm1(x)),
    MATH(log(x)),    MATH(log1p(x)),   MATH(tanh(x)),     MATH(erf(x)),   MATH(cbrt(x)),
    MATH(sqrt(x)),   MATH(round(x)),   MATH(asin(x)),     MATH(acosh(x)), MATH(sinh(x)),
    MATH(pow(x, y)), MATH(fmod(x, y)), MATH(atan2(x, y)),
};

// Huge arguments take the slow paths, with their tables, local arrays and calls.
template <typename T>
void ExpectAccurateMath(const std::string& type, const std::string& arch) {
  using Limits = std::numeric_limits<T>;
  const std::vector<T> values = {0,
                                 -0.0,
                                 1,
                                 -1,
                                 0.3,
                                 -0.7,
                                 2.5,
                                 -3,
                                 11.1,
                                 1e-9,
                                 123456.7,
                                 -3e30,
                                 Limits::max(),
                                 Limits::denorm_min(),
                                 Limits::infinity(),
                                 Limits::quiet_NaN()};
  std::string source = "extern \"C\" __global__ void k(const " + type + "* in, " + type +
                       "* out) { auto x = in[threadIdx.x / 16], y = in[threadIdx.x % 16];";
  for (const MathFunction& f : kMath) {
    absl::StrAppend(&source, "out[threadIdx.x] = ", f.call, "; out += 256;");
  }
  const size_t count = 256 * std::size(kMath);
  const CUdeviceptr out = Allocate(count * sizeof(T));
  Launch(LoadPtx(CompileToPtx(source + "}", arch)), {.block = 256}, Upload(values), out);
  const std::vector<T> results = Download<T>(out, count);
  for (size_t i = 0; i < count; ++i) {
    const T x = values[i / 16 % 16], y = values[i % 16], got = results[i];
    const T want = static_cast<T>(kMath[i / 256].exact(x, y));
    const T tolerance = 4 * std::max(Limits::epsilon() * std::abs(want), Limits::denorm_min());
    const bool close = std::isfinite(want) && std::abs(got - want) <= tolerance;
    EXPECT_TRUE(close || got == want || (std::isnan(got) && std::isnan(want)))
        << type << " " << kMath[i / 256].call << " of " << x << ", " << y << " is " << got;
  }
}

TEST(Instructions, RunTheMathLibrary) {
  const auto program = [] {
    UseGpu(0);
    // The compiler for sm_100 is a different one.
    for (const char* arch : {"compute_80", "compute_100"}) {
      ExpectAccurateMath<float>("float", arch);
      ExpectAccurateMath<double>("double", arch);
    }
  };
  ExpectInNewProcess(program, 0, "", "ARCH=sm_100");
}

}  // namespace
}  // namespace meshloom::emulator
