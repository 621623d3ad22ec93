// Every pattern in tests/corpus/overlap, from its text to its values on the CPU.

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "driver/run/check.h"
#include "driver/run/inputs.h"
#include "driver/run/run.h"
#include "runtime/host/statistics.h"

namespace meshloom {
namespace {

absl::StatusOr<Statistics> CompileAndCheck(const std::filesystem::path& path,
                                           CollectiveMatmul mode) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  MESHLOOM_ASSIGN(const Target target, LoadTarget("cpu"));
  MESHLOOM_ASSIGN(const Program program,
                  Compile({{path.string(), text.str()}, target, {.collective_matmul = mode}}));
  std::vector<std::string> notices;
  MESHLOOM_ASSIGN(const std::vector<Literal> arguments,
                  GatherArguments(program.host.signature.arguments, {}, notices));
  MESHLOOM_ASSIGN(const Graph imported, BuildGraph(program.job, ImportPipeline()));
  MESHLOOM_ASSIGN(const Verdict verdict,
                  CheckProgram(program, BackendKind::kCpu, *imported.module, arguments, {}, {}));
  if (!verdict.passed()) return InternalError(testing::PrintToString(verdict.mismatches));
  return CountStatistics(program.host);
}

TEST(OverlapPatterns, FormLoopsAndSendNoMore) {
  int cases = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(MESHLOOM_SOURCE_DIR "/tests/corpus/overlap")) {
    SCOPED_TRACE(entry.path().string());
    const auto plain = CompileAndCheck(entry.path() / "module.hlo", CollectiveMatmul::kNever);
    const auto windowed = CompileAndCheck(entry.path() / "module.hlo", CollectiveMatmul::kAlways);
    ASSERT_EQ(plain.status(), absl::OkStatus());
    ASSERT_EQ(windowed.status(), absl::OkStatus());
    EXPECT_EQ(plain->windowed_loops, 0);
    EXPECT_GT(windowed->windowed_loops, 0);
    EXPECT_GT(windowed->matmuls, plain->matmuls);
    EXPECT_LE(windowed->sent_bytes, plain->sent_bytes);
    ++cases;
  }
  EXPECT_GT(cases, 0);
}

}  // namespace
}  // namespace meshloom
