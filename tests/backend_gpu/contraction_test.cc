// Contraction kernels, by the emulator's counts and by what ptxas makes of them.

#include <fstream>

#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/backend_gpu/emulated_cli.h"

namespace meshloom {
namespace {

constexpr char kColumnScales[] = R"(ENTRY main {
  x = bf16[$M,$K] parameter(0)
  w = bf16[$K,$N] convert(s8[$K,$N] parameter(1))
  scales = bf16[$K,$N] broadcast(bf16[$N] parameter(2)), dimensions={1}
  ROOT y = dot(x, multiply(w, scales)), lhs_contracting_dims={1}, rhs_contracting_dims={0}
})";

constexpr char kStoredByColumn[] = R"(ENTRY main {
  x = f16[$M,$K] parameter(0)
  w = f16[$N,$K] convert(f8e4m3fn[$N,$K] parameter(1))
  ROOT y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}
})";

constexpr char kGroupedNibbles[] = R"(ENTRY main {
  x = bf16[$M,$G,64] reshape(bf16[$M,$K] parameter(0))
  w = bf16[$G,64,$N] convert(s4[$G,64,$N] parameter(1))
  scales = bf16[$G,64,$N] broadcast(bf16[$G,$N] parameter(2)), dimensions={0,2}
  ROOT y = dot(x, multiply(w, scales)), lhs_contracting_dims={1,2}, rhs_contracting_dims={0,1}
})";

constexpr char kNibblesByHand[] = R"(ENTRY main {
  x = bf16[$M,$K] parameter(0)
  bytes = u8[$G,32,1,$N] parameter(1)
  low = and(bytes, u8[$G,32,1,$N] broadcast(u8[] constant(15)))
  high = shift-right-logical(bytes, u8[$G,32,1,$N] broadcast(u8[] constant(4)))
  both = concatenate(low, high), dimensions={2}
  w = bf16[$K,$N] convert(u8[$K,$N] reshape(both))
  ROOT y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
})";

// Gathered rows times their experts, and both gradients.
constexpr char kExperts[] = R"(ENTRY main {
  x = bf16[$M,$K] gather(bf16[50,$K] parameter(0), s32[$M] parameter(1)), offset_dims={1},
      collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,$K}
  w = bf16[4,$K,$N] parameter(2)
  dy = bf16[$M,$N] parameter(3)
  sizes = s32[4] constant({100, 0, 27, $M})
  y = ragged-dot(x, w, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1},
      lhs_ragged_dims={0}, rhs_group_dims={0}
  dx = ragged-dot(dy, w, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={2},
      lhs_ragged_dims={0}, rhs_group_dims={0}
  dw = ragged-dot(x, dy, sizes), lhs_contracting_dims={0}, rhs_contracting_dims={0},
      lhs_ragged_dims={0}
  ROOT all = tuple(y, dx, dw)
})";

// With stride 2, and both gradients.
constexpr char kConvolutions[] = R"(ENTRY main {
  x = bf16[$M,16,16,$K] parameter(0)
  w = bf16[4,4,$K,$N] parameter(1)
  dy = bf16[$M,8,8,$N] parameter(2)
  y = convolution(x, w), window={size=4x4 stride=2x2 pad=1_1x1_1}, dim_labels=b01f_01io->b01f
  dx = convolution(dy, w), window={size=4x4 pad=2_2x2_2 lhs_dilate=2x2 rhs_reversal=1x1},
      dim_labels=b01f_01oi->b01f
  dw = convolution(x, dy), window={size=8x8 pad=1_1x1_1 rhs_dilate=2x2}, dim_labels=f01b_i01o->01bf
  ROOT all = tuple(y, dx, dw)
})";

constexpr const char* kQuantized[] = {kColumnScales, kStoredByColumn, kGroupedNibbles,
                                      kNibblesByHand};

class EmulatedContractions : public EmulatedCli {
 protected:
  void Write(const char* text, int64_t m, int64_t k, int64_t n) const {
    WriteModule(absl::StrReplaceAll(text, {{"$M", absl::StrCat(m)},
                                           {"$K", absl::StrCat(k)},
                                           {"$N", absl::StrCat(n)},
                                           {"$G", absl::StrCat(k / 64)}}));
  }

  // Returns the statistics of a run in which tensor cores do all the multiplying.
  nlohmann::json Run(absl::string_view flags = "") {
    EXPECT_EQ(Meshloom("--gpus=1",
                       absl::StrCat("run module.hlo --backend=cuda --stats=stats.json ", flags)),
              0)
        << output_;
    EXPECT_EQ(GpuCount("matmuls"), 0);
    EXPECT_EQ(KernelTotal("/multiply_adds/scalar"), 0);
    EXPECT_LE(KernelMaximum("/shared/worst_ways"), 2);
    return nlohmann::json::parse(std::ifstream(folder_ / "stats.json"));
  }
};

TEST_F(EmulatedContractions, QuantizedWeightsAreNeverStored) {
  for (const char* text : kQuantized) {
    for (const int64_t rows : {11, 70}) {
      SCOPED_TRACE(absl::StrCat(rows, " rows of ", text));
      Write(text, rows, 576, 288);
      EXPECT_EQ(Run("--check").at("temp_bytes"), 0);
    }
  }
}

TEST_F(EmulatedContractions, FewRowsReadTheWeightsOnce) {
  for (const char* text : kQuantized) {
    SCOPED_TRACE(text);
    Write(text, 3, 4096, 14336);
    const double bytes = Run().at("argument_bytes");
    EXPECT_LE(32 * KernelTotal("/loads/sectors"), 1.1 * bytes);
    EXPECT_LE(KernelTotal("/loads/bytes"), 1.1 * bytes);
  }
}

// Each of the four groups may end in a partial tile.
TEST_F(EmulatedContractions, ExpertsWorkInProportionToTheRows) {
  Write(kExperts, 1024, 64, 128);
  EXPECT_LT(Run().at("temp_bytes"), 1024 * 64);
  EXPECT_GE(KernelTotal("/multiply_adds/tensor"), 3 * 1024 * 64 * 128);
  EXPECT_LE(KernelTotal("/multiply_adds/tensor"), 1.25 * 3 * 1024 * 64 * 128);
  Run("--check");
}

TEST_F(EmulatedContractions, ConvolutionsSkipInsertedZeros) {
  Write(kConvolutions, 2, 32, 64);
  Run();
  EXPECT_EQ(KernelTotal("/multiply_adds/tensor"), 3 * (2 * 8 * 8) * (4 * 4 * 32) * 64);
  Run("--check");
}

TEST_F(EmulatedContractions, DepthwiseConvolutionsWriteWholeSectors) {
  WriteModule(R"(ENTRY main {
    ROOT y = convolution(bf16[2,14,14,64] parameter(0), bf16[3,3,1,64] parameter(1)),
        window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f, feature_group_count=64
  })");
  ASSERT_EQ(Meshloom("--gpus=1", "run module.hlo --backend=cuda"), 0) << output_;
  EXPECT_EQ(GpuCount("launches"), 1);
  EXPECT_EQ(32 * KernelTotal("/stores/sectors"), 2 * 14 * 14 * 64 * 2);
}

TEST_F(EmulatedContractions, DoNotSpillAtRealSizes) {
  if (Shell("command -v nvcc") != 0) GTEST_SKIP() << "needs nvcc";
  for (const int64_t rows : {4, 16, 128}) {
    Write(kGroupedNibbles, rows, 4096, 14336);
    ExpectNoSpills("contraction_");
  }
  Write(kExperts, 32768, 4096, 14336);
  ExpectNoSpills("contraction_");
  Write(kConvolutions, 256, 256, 256);
  ExpectNoSpills("contraction_");
}

}  // namespace
}  // namespace meshloom
