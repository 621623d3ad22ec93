// What the cost model, the scheduler and the plan search make of programs sized for H100s.
#include <cstdio>
#include <fstream>
#include <sstream>

#include <absl/strings/substitute.h>
#include <gmock/gmock.h>

#include "codegen/timeline.h"
#include "driver/program.h"
#include "runtime/host/statistics.h"

namespace meshloom {
namespace {

using testing::Contains;
using testing::Field;
using testing::HasSubstr;

constexpr CollectiveMatmul kAuto = CollectiveMatmul::kAuto, kAlways = CollectiveMatmul::kAlways,
                           kNever = CollectiveMatmul::kNever;

std::string Workload(const std::string& name) {
  std::stringstream text;
  text << std::ifstream(MESHLOOM_SOURCE_DIR "/benchmarks/h100/" + name + ".hlo").rdbuf();
  return text.str();
}

absl::StatusOr<Program> ForH100(const std::string& text, CompileOptions options) {
  return Compile({{"test.hlo", text}, *LoadTarget("h100"), options});
}

struct Outcome {
  Outcome(const std::string& text, CollectiveMatmul mode, std::optional<int64_t> limit = {}) {
    const absl::StatusOr<Program> compiled =
        ForH100(text, {.collective_matmul = mode, .memory_limit = limit});
    EXPECT_TRUE(compiled.ok()) << compiled.status();
    if (!compiled.ok()) return;
    counts = CountStatistics(compiled->host);
    timeline = PredictTimeline(compiled->host, compiled->job.target);
    remarks = compiled->remarks;
  }

  Statistics counts;
  Timeline timeline;
  Remarks remarks;
};

// Measurements and lower bounds from JAX's guide to collective matmuls in Pallas.
TEST(Predictions, AgreeWithPublishedGatherMatmuls) {
  const struct {
    const char* name;
    double measured;
    double bound;
  } published[] = {{"gather_matmul_tp2", 147e-6, 92e-6},
                   {"gather_matmul_tp4", 290e-6, 190e-6},
                   {"gather_matmul_tp8", 565e-6, 386e-6}};
  for (const auto& [name, measured, bound] : published) {
    const double plain = Outcome(Workload(name), kNever).timeline.seconds;
    const double overlapped = Outcome(Workload(name), kAuto).timeline.seconds;
    EXPECT_NEAR(plain, measured, 0.2 * measured) << name;
    EXPECT_GE(overlapped, bound) << name;
    EXPECT_LT(overlapped, 0.9 * plain) << name;
  }
}

TEST(PlanSearch, HidesTheCommunicationOfTransformerLayers) {
  for (const char* name : {"gpt3_shared_gather_tp8", "gpt3_mlp_train_tp8", "gpt3_block_train_tp8",
                           "llama70b_block_train_tp8"}) {
    SCOPED_TRACE(name);
    const std::string text = Workload(name);
    const Outcome chosen(text, kAuto), never(text, kNever), always(text, kAlways);
    EXPECT_LE(chosen.timeline.exposed_seconds, 0.15 * chosen.timeline.communication_seconds);
    EXPECT_LE(chosen.counts.temp_bytes, 1.15 * never.counts.temp_bytes);
    EXPECT_LT(chosen.timeline.seconds, never.timeline.seconds);
    EXPECT_LE(chosen.timeline.seconds, always.timeline.seconds);
  }
}

// x is gathered for a dot. Beside it is an independent matmul.
std::string GatherBesideWork(int64_t rows, int64_t side) {
  return absl::Substitute(R"(
    ENTRY main {
      x = bf16[$0,4096] parameter(0), sharding={devices=[8,1]<=[8]}
      w = bf16[4096,32768] parameter(1), sharding={devices=[1,8]<=[8]}
      a = bf16[$1,32768] parameter(2), sharding={replicated}
      y = bf16[$0,32768] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0},
        sharding={devices=[1,8]<=[8]}
      b = bf16[$1,$1] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={1}
      ROOT t = (bf16[$0,32768], bf16[$1,$1]) tuple(y, b)
    })",
                          rows, side);
}

TEST(PlanSearch, DeclinesWhereALoopDoesNotPay) {
  EXPECT_EQ(Outcome(GatherBesideWork(8192, 8), kAuto).counts.windowed_loops, 1);

  const Outcome hidden(GatherBesideWork(8192, 4096), kAuto);
  EXPECT_EQ(hidden.counts.windowed_loops, 0);
  EXPECT_LT(hidden.timeline.exposed_seconds, 1e-6);
  EXPECT_THAT(hidden.remarks, Contains(Field(&Remark::message, HasSubstr("already hides"))));

  const Outcome small(GatherBesideWork(16, 8), kAuto);
  EXPECT_EQ(small.counts.windowed_loops, 0);
  EXPECT_THAT(small.remarks, Contains(Field(&Remark::message, HasSubstr("too small"))));
}

// The bytes that the error asks for when the limit is hopeless.
int64_t NeededBytes(const std::string& text, CollectiveMatmul mode) {
  const std::string message(
      ForH100(text, {.collective_matmul = mode, .memory_limit = 1}).status().message());
  int64_t needed = 0;
  EXPECT_EQ(std::sscanf(message.c_str(), "each device needs %ld bytes", &needed), 1) << message;
  return needed;
}

TEST(MemoryLimit, CostsTimeAndThenFailsWithTheSizeNeeded) {
  const std::string text = Workload("gpt3_mlp_train_tp8");
  const int64_t needed = NeededBytes(text, kAuto);
  const Outcome free(text, kAuto), tight(text, kAuto, needed);
  EXPECT_LT(needed, free.counts.memory_bytes());
  EXPECT_LE(tight.counts.memory_bytes(), needed);
  EXPECT_GT(tight.timeline.seconds, free.timeline.seconds);
  EXPECT_FALSE(ForH100(text, {.memory_limit = needed - 1}).ok());
}

// Other work hides the gather, so a ring gains no time. But only a ring fits.
TEST(MemoryLimit, IsMetWhateverTheSizeOfTheModule) {
  std::string text = R"(ENTRY main {
    x = bf16[16384,8192] parameter(0), sharding={devices=[4,1]<=[4]}
    w = bf16[8192,8192] parameter(1), sharding={devices=[1,4]<=[4]}
    a = bf16[8192,8192] parameter(2), sharding={replicated}
    b = dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    g = copy(x), sharding={replicated}
    y = dot(g, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}, sharding={devices=[1,4]<=[4]}
    s0 = f32[8] parameter(3))";
  for (int i = 1; i <= 5000; ++i) absl::StrAppend(&text, "\n s", i, " = sine(s", i - 1, ")");
  text += "\n ROOT t = tuple(y, b, s5000) }";
  const Outcome free(text, kAuto);
  EXPECT_EQ(free.counts.windowed_loops, 0);
  EXPECT_EQ(Outcome(text, kAuto, 600'000'000 + free.counts.workspace_bytes).counts.windowed_loops,
            1);
}

// Without a loop, the gathered array fits in the memory of the result that is computed last.
TEST(MemoryLimit, OverridesAlwaysWithAWarning) {
  const std::string text = GatherBesideWork(16384, 16384);
  const Outcome tight(text, kAlways, NeededBytes(text, kAlways));
  EXPECT_EQ(tight.counts.windowed_loops, 0);
  EXPECT_THAT(tight.remarks, Contains(Field(&Remark::kind, Remark::Kind::kWarning)));
}

}  // namespace
}  // namespace meshloom
