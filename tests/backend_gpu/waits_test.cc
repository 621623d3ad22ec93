// Takes one wait at a time out of a ring's host program.

#include <cstdlib>

#include "driver/run/run.h"
#include "driver/saved/saved_program.h"
#include "runtime/verifier/verifier.h"
#include "tests/backend_gpu/hand_program.h"

namespace meshloom {
namespace {

// Runs the program unverified in a child process, since a violation poisons the emulator.
void ExpectRace(const Program& program) {
  const auto run = [&] {
    Random random(0);
    std::vector<Literal> arguments;
    for (const ArraySpec& spec : program.host.signature.arguments) {
      arguments.push_back(RandomLiteral(spec.shape, random));
    }
    std::_Exit(Run(program, BackendKind::kCuda, arguments, {}).ok() ? 0 : 3);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(3), "race between streams");
}

class EmulatedWaits : public testing::TestWithParam<const char*> {};

TEST_P(EmulatedWaits, AreEachNeededAndMissed) {
  if (std::getenv("MESHLOOM_EMULATOR_SEED") == nullptr) GTEST_SKIP() << "needs the emulator";
  const std::string path =
      absl::StrCat(MESHLOOM_SOURCE_DIR "/tests/corpus/core/", GetParam(), "/module.hlo");
  absl::StatusOr<Program> whole = Compile({ReadModuleOrProgram(path)->job.module,
                                           *LoadTarget("h100"),
                                           {.collective_matmul = CollectiveMatmul::kAlways}});
  ASSERT_EQ(whole.status(), absl::OkStatus());
  ASSERT_EQ(CompileKernels(*whole), absl::OkStatus());
  ASSERT_GT(whole->host.windowed_loops, 0);

  int waits = 0;
  for (size_t i = 0; i < whole->host.steps.size(); ++i) {
    if (!std::holds_alternative<Wait>(whole->host.steps[i].action)) continue;
    SCOPED_TRACE(absl::StrCat("without step ", whole->host.steps[i].id));
    ++waits;
    Program program = *whole;
    program.host.steps.erase(program.host.steps.begin() + i);
    EXPECT_FALSE(Verify(program.host, program.remarks).ok());
    ExpectRace(program);
  }
  EXPECT_GE(waits, whole->host.device_count - 1);
}

INSTANTIATE_TEST_SUITE_P(Rings, EmulatedWaits,
                         testing::Values("gather_matmul_tp4", "matmul_scatter_tp4",
                                         "shared_gather_tp4"));

}  // namespace
}  // namespace meshloom
