// Which matmuls reach cuBLASLt, and what users are told of those that do not.

#include <fstream>

#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/backend_gpu/emulated_cli.h"

namespace meshloom {
namespace {

using testing::HasSubstr;
using testing::Not;

class EmulatedFallbacks : public EmulatedCli {
 protected:
  // Checks the module against the evaluator, and returns its library_fallbacks.
  int64_t Fallbacks(absl::string_view options, absl::string_view body) {
    WriteModule(absl::StrCat("ENTRY main {\n", body, "\n}"));
    EXPECT_EQ(Meshloom(options, "run module.hlo --backend=cuda --check --stats=stats.json"), 0)
        << body << output_;
    return nlohmann::json::parse(std::ifstream(folder_ / "stats.json")).at("library_fallbacks");
  }

  void ExpectInTheLibrary(absl::string_view body, absl::string_view options = "") {
    SCOPED_TRACE(body);
    EXPECT_EQ(Fallbacks(options, body), 0);
    EXPECT_GT(GpuCount("matmuls"), 0);
    EXPECT_THAT(output_, Not(HasSubstr("warning")));
  }
};

struct Types {
  const char* lhs;
  const char* rhs;
  const char* result;
};

std::string Dot(Types types, int lhs_contracting, int rhs_contracting, int m, int k, int n) {
  const auto dims = [&](int free, int contracting) {
    return contracting == 0 ? absl::StrCat(k, ",", free) : absl::StrCat(free, ",", k);
  };
  return absl::Substitute(
      "ROOT c = $2[$3,$4] dot($0[$5] parameter(0), $1[$6] parameter(1)), "
      "lhs_contracting_dims={$7}, rhs_contracting_dims={$8}",
      types.lhs, types.rhs, types.result, m, n, dims(m, lhs_contracting), dims(n, rhs_contracting),
      lhs_contracting, rhs_contracting);
}

TEST_F(EmulatedFallbacks, EightBitMatmulsReachTheLibraryInEveryLayout) {
  for (const Types types : {Types{"f8e4m3fn", "f8e4m3fn", "bf16"}, {"s8", "s8", "s32"}}) {
    for (int layout = 0; layout < 4; ++layout) {
      ExpectInTheLibrary(Dot(types, layout / 2, layout % 2, 32, 48, 16));
    }
  }
}

TEST_F(EmulatedFallbacks, AndInEveryTypeAndSize) {
  for (const Types types : {Types{"f8e4m3fn", "f8e5m2", "f32"},
                            {"f8e5m2", "f8e5m2", "bf16"},
                            {"f8e4m3fn", "f8e4m3fn", "f8e4m3fn"},
                            {"s8", "s8", "s8"}}) {
    ExpectInTheLibrary(Dot(types, 1, 0, 7, 21, 5));
  }
  ExpectInTheLibrary(Dot({"f8e4m3fn", "f8e4m3fn", "f16"}, 1, 0, 7, 21, 5), "--arch=sm_80");
  ExpectInTheLibrary(Dot({"s8", "s8", "s32"}, 1, 1, 65540, 2, 2));
  ExpectInTheLibrary(R"(ROOT c = s32[40] dot(s8[40,9] parameter(0), s8[9] parameter(1)),
                          lhs_contracting_dims={1}, rhs_contracting_dims={0})");
}

TEST_F(EmulatedFallbacks, AndFromViewsThatStartAnywhere) {
  ExpectInTheLibrary(R"(
    a = f8e4m3fn[2,8,32] slice(f8e4m3fn[2,8,48] parameter(0)), slice={[0:2], [0:8], [3:35]}
    d = f32[2,8,8] dot(a, f8e4m3fn[2,8,32] parameter(1)), lhs_batch_dims={0}, rhs_batch_dims={0},
      lhs_contracting_dims={2}, rhs_contracting_dims={2}
    s = f32[2,8,8] slice(f32[2,8,12] parameter(2)), slice={[0:2], [0:8], [1:9]}
    one = s32[] constant(1)
    ROOT u = dynamic-update-slice(f32[3,9,12] parameter(3), add(d, s), one, one, one))");
}

constexpr char kBiasedDot[] = R"(
  d = f32[8,8] dot(f32[8,8] parameter(0), f32[8,8] parameter(1)),
    lhs_contracting_dims={1}, rhs_contracting_dims={0}
  bias = f32[8,8] broadcast(f32[8] parameter(2)), dimensions={1}
  ROOT r = add(d, bias))";

TEST_F(EmulatedFallbacks, NoneIsSilent) {
  ExpectInTheLibrary(kBiasedDot);

  EXPECT_EQ(Fallbacks("--heuristics=none", kBiasedDot), 1);
  EXPECT_THAT(output_, testing::ContainsRegex("module.hlo:[0-9:]+ warning: .* many times slower"));

  for (const char* options : {"--heuristics=plain", "--heuristics=rash"}) {
    EXPECT_EQ(Fallbacks(options, kBiasedDot), 0);
    EXPECT_GT(GpuCount("matmuls"), 0);
    EXPECT_THAT(output_, HasSubstr("warning: fallback: cuBLASLt declined this matmul's bias"));
  }

  Fallbacks("env -u CUDA_FORCE_PTX_JIT", kBiasedDot);
  EXPECT_THAT(output_, HasSubstr("the driver compiled the PTX instead"));
}

}  // namespace
}  // namespace meshloom
