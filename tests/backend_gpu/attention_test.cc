// Attention kernels, by the evaluator, by the emulator's counts and by what ptxas makes of them.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>

#include "tests/backend_gpu/emulated_cli.h"

namespace meshloom {
namespace {

// Two groups of queries share the keys. Query i sees key j if j <= i + $LEAD.
constexpr char kAttentionForward[] = R"(
sum { ROOT r = add(f32[] parameter(0), f32[] parameter(1)) }
most { ROOT r = maximum(f32[] parameter(0), f32[] parameter(1)) }
ENTRY main {
  row = s32[$B,2,$R,$D] iota(), iota_dimension=2
  spoilt = compare(row, s32[$B,2,$R,$D] broadcast(s32[] constant($NAN))), direction=EQ
  q = select(spoilt, $T[$B,2,$R,$D] broadcast($T[] constant(nan)), $T[$B,2,$R,$D] parameter(0))
  k = transpose($T[$KEYS] parameter(1)), dimensions={$ORDER}
  v = transpose($T[$VALUES] parameter(2)), dimensions={$ORDER}
  zero = f32[] constant(0)
  i = s32[$S] iota(), iota_dimension=2
  j = s32[$S] iota(), iota_dimension=3
  seen = compare(j, add(i, s32[$S] broadcast(s32[] constant($LEAD)))), direction=LE
  scale = f32[$S] broadcast(f32[] constant(0.25))
  products = f32[$S] dot(q, k), lhs_batch_dims={0}, lhs_contracting_dims={3},
      rhs_batch_dims={0}, rhs_contracting_dims={2}
  logits = select(seen, multiply(products, scale), f32[$S] broadcast(f32[] constant($FILL)))
  maxima = reduce(logits, f32[] constant(-inf)), dimensions={3}, to_apply=most
  all_maxima = f32[$S] broadcast(maxima), dimensions={0,1,2}
  e = exponential(subtract(logits, all_maxima))
  totals = reduce(e, zero), dimensions={3}, to_apply=sum
  all_totals = f32[$S] broadcast(totals), dimensions={0,1,2}
  p = divide(e, all_totals)
  weights = $T[$S] convert(p)
  y = dot(weights, v), lhs_batch_dims={0}, lhs_contracting_dims={3},
      rhs_batch_dims={0}, rhs_contracting_dims={1}
)";

constexpr char kAttentionBackward[] = R"(
  dy = $T[$B,2,$R,$W] parameter(3)
  dp = f32[$S] dot(dy, v), lhs_batch_dims={0}, lhs_contracting_dims={3},
      rhs_batch_dims={0}, rhs_contracting_dims={2}
  means = reduce(multiply(p, dp), zero), dimensions={3}, to_apply=sum
  all_means = f32[$S] broadcast(means), dimensions={0,1,2}
  dlogits = select(seen, multiply(p, subtract(dp, all_means)), f32[$S] broadcast(zero))
  ds = $T[$S] convert(multiply(dlogits, scale))
  dq = dot(ds, k), lhs_batch_dims={0}, lhs_contracting_dims={3},
      rhs_batch_dims={0}, rhs_contracting_dims={1}
  dk = dot(ds, q), lhs_batch_dims={0}, lhs_contracting_dims={1,2},
      rhs_batch_dims={0}, rhs_contracting_dims={1,2}
  dv = dot(weights, dy), lhs_batch_dims={0}, lhs_contracting_dims={1,2},
      rhs_batch_dims={0}, rhs_contracting_dims={1,2}
  ROOT all = tuple(y, dq, dk, dv)
)";

struct AttentionProblem {
  const char* type = "bf16";
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  int64_t width = depth;
  int64_t lead = 8;
  const char* fill = "-3.40282347e38";
  int64_t nan_row = -1;
  bool transposed = false;  // The keys and values are stored a feature at a time.
  bool backward = false;
};

class EmulatedAttention : public EmulatedCli {
 protected:
  // With one multiprocessor to fill, small problems get the blocks of large ones.
  static constexpr char kLargeBlocks[] = "--target=one.textproto";

  void SetUp() override {
    EmulatedCli::SetUp();
    ASSERT_EQ(Shell("sed -e 's/^processors.*/processors: 1/' -e /collective_processors/d "
                    "'" MESHLOOM_SOURCE_DIR "/target/builtin/h100.textproto' > one.textproto"),
              0);
  }

  void Write(const AttentionProblem& p) const {
    using absl::StrCat;
    const auto stored = [&](int64_t size) {
      return p.transposed ? StrCat(p.batch, ",", size, ",", p.columns)
                          : StrCat(p.batch, ",", p.columns, ",", size);
    };
    WriteModule(
        absl::StrReplaceAll(StrCat(kAttentionForward, p.backward ? kAttentionBackward : "", "}"),
                            {{"$T", p.type},
                             {"$B", StrCat(p.batch)},
                             {"$R", StrCat(p.rows)},
                             {"$D", StrCat(p.depth)},
                             {"$W", StrCat(p.width)},
                             {"$S", StrCat(p.batch, ",2,", p.rows, ",", p.columns)},
                             {"$KEYS", stored(p.depth)},
                             {"$VALUES", stored(p.width)},
                             {"$ORDER", p.transposed ? "0,2,1" : "0,1,2"},
                             {"$LEAD", StrCat(p.lead)},
                             {"$FILL", p.fill},
                             {"$NAN", StrCat(p.nan_row)}}));
  }

  // No library multiplies, so attention kernels do.
  void Run(const AttentionProblem& problem, absl::string_view flags) {
    Write(problem);
    ASSERT_EQ(Meshloom("--gpus=1", absl::StrCat("run module.hlo --backend=cuda ", flags)), 0)
        << output_;
    EXPECT_EQ(GpuCount("matmuls"), 0);
    EXPECT_LE(KernelMaximum("/shared/worst_ways"), 2);
  }

  void Check(const AttentionProblem& problem, absl::string_view flags = kLargeBlocks) {
    Run(problem, absl::StrCat("--check ", flags));
  }

  // Of the kernels that the last problem gets on an H100.
  std::string Source() {
    EXPECT_EQ(Meshloom("", "compile module.hlo --target=h100 --emit=cuda"), 0) << output_;
    return output_;
  }
};

TEST_F(EmulatedAttention, OddSizesAgreeWithTheEvaluator) {
  Check({.rows = 75, .columns = 101, .depth = 80, .width = 33, .backward = true});
  Check({.type = "f16", .batch = 9, .rows = 20, .columns = 70, .depth = 3, .lead = 40});
  Check({.rows = 70, .columns = 104, .depth = 24, .transposed = true});
}

TEST_F(EmulatedAttention, F32UsesTensorCoresOnlyIfAllowed) {
  for (const bool transposed : {false, true}) {
    const AttentionProblem problem = {
        .type = "f32", .rows = 40, .columns = 68, .depth = 20, .transposed = transposed};
    Check(problem);
    EXPECT_EQ(KernelTotal("/multiply_adds/tensor"), 0);
    Check(problem, absl::StrCat(kLargeBlocks, " --allow-tf32"));
    EXPECT_GE(KernelTotal("/multiply_adds/tensor"), 2 * 40 * 20 * 20);
  }
}

TEST_F(EmulatedAttention, TheLargestHeadsFit) {
  Check({.rows = 40, .columns = 40, .depth = 256});
  Check({.type = "f32", .rows = 20, .columns = 40, .depth = 256, .backward = true});
}

// Such a row is the mean of all values, or NaN if its logits are infinite.
TEST_F(EmulatedAttention, RowsWithNoKeyVisitTheEmptyBlocks) {
  for (const char* fill : {"-3.40282347e38", "-inf"}) {
    Check({.rows = 150, .columns = 200, .depth = 16, .lead = -3, .fill = fill});
  }
  Check({.rows = 3, .columns = 1000, .depth = 64, .lead = -1}, "");
  EXPECT_THAT(Source(), testing::HasSubstr("pass == 1"));
}

TEST_F(EmulatedAttention, ANaNStaysInItsRow) {
  Check({.rows = 40, .columns = 70, .depth = 16, .nan_row = 39});
}

TEST_F(EmulatedAttention, DecodingReadsOnlyTheFilledCacheAndReadsItOnce) {
  constexpr int64_t kFilled = 1024, kFilledBytes = 2 * 2 * kFilled * 128 * 2;
  Check({.batch = 2, .rows = 2, .columns = 4001, .depth = 128, .lead = kFilled - 2}, "");
  Run({.batch = 32, .rows = 2, .columns = 2 * kFilled, .depth = 128, .lead = kFilled - 2}, "");
  EXPECT_THAT(KernelMaximum("/loads/bytes"),
              testing::AllOf(testing::Ge(16 * kFilledBytes), testing::Le(1.1 * 16 * kFilledBytes)));
  EXPECT_THAT(Source(), testing::HasSubstr("pass == 1"));
}

TEST_F(EmulatedAttention, ACausalMaskSkipsTwoFifthsOfTheWork) {
  for (const auto& [backward, products] : {std::pair(false, 2), std::pair(true, 2 + 7)}) {
    Run({.rows = 1024, .columns = 1024, .depth = 16, .lead = 0, .backward = backward},
        kLargeBlocks);
    const double unmasked = 2.0 * 1024 * 1024 * 16 * products;
    EXPECT_THAT(KernelTotal("/multiply_adds/tensor") / unmasked,
                testing::AllOf(testing::Gt(0.5), testing::Le(0.6)));
  }
}

TEST_F(EmulatedAttention, DoesNotSpillAtRealSizes) {
  if (Shell("command -v nvcc") != 0) GTEST_SKIP() << "needs nvcc";
  for (const int64_t depth : {64, 128}) {
    Write(
        {.batch = 16, .rows = 8192, .columns = 8192, .depth = depth, .lead = 0, .backward = true});
    ExpectNoSpills("attention_");
  }
}

}  // namespace
}  // namespace meshloom
