#include "driver/run/profile.h"

#include <variant>

#include "runtime/host/steps.h"
#include "tests/driver/jobs.h"

namespace meshloom {
namespace {

// Each of four devices does 2 * 128^3 flops in a second, which is half of one core's peak.
std::string TableWithCores(int cores) {
  CompileJob job = {{"module.hlo", R"(HloModule m, num_partitions=4
    ENTRY main {
      x = f32[512,128] parameter(0), sharding={devices=[4,1]<=[4]}
      w = f32[128,128] parameter(1), sharding={replicated}
      ROOT y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    })"},
                    Ok(LoadTarget("cpu"))};
  Program program = Ok(Compile(job));
  program.job.target.processors = cores;
  program.job.target.f32_flops = 4 * 128 * 128 * 128;
  DeviceTimings timings;
  for (const Step* step : StepsById(program.host)) {
    if (std::holds_alternative<Matmul>(step->action)) timings.steps.push_back({step->id, 0, 1});
  }
  return ProfileTable(program, {timings});
}

TEST(Profile, HoldsAStepAgainstTheCoresThatItCanUse) {
  EXPECT_THAT(TableWithCores(8), testing::HasSubstr(" 25%  matmul"));
  EXPECT_THAT(TableWithCores(4), testing::HasSubstr(" 50%  matmul"));
  EXPECT_THAT(TableWithCores(2), testing::HasSubstr(" 50%  matmul"));
}

}  // namespace
}  // namespace meshloom
