// What a program takes of the device's memory and the host's is what its statistics say.

#include <fstream>
#include <string>

#include <nlohmann/json.hpp>

#include "tests/backend_gpu/emulated_cli.h"
#include "tests/support/support.h"

namespace meshloom {
namespace {

class MemoryOnGpus : public EmulatedCli {
 protected:
  nlohmann::json Statistics(const std::string& module) {
    WriteModule(Contents(InSource(module)));
    EXPECT_EQ(Meshloom("", "run module.hlo --backend=cuda --stats=stats.json"), 0) << output_;
    return nlohmann::json::parse(std::ifstream(folder_ / "stats.json"));
  }
};

TEST_F(MemoryOnGpus, HostCopiesAreOrderedWithTheWork) {
  WriteModule(Contents(InSource("tests/backend_gpu/modules/offloaded.hlo")));
  for (const char* options : {"--seed=1", "--seed=2"}) {
    EXPECT_EQ(Meshloom(options, "run module.hlo --backend=cuda --check --repeat=2"), 0) << output_;
  }
}

TEST_F(MemoryOnGpus, HostArraysArePinned) {
  const nlohmann::json counts = Statistics("tests/backend_gpu/modules/offloaded.hlo");
  const int64_t weights = 6 * 128 * 128 * 4, results = 6 * 64 * 128 * 4;
  EXPECT_EQ(counts.at("host_bytes"), weights + results);
  EXPECT_EQ(counts.at("host_copy_bytes"), weights + results);
  EXPECT_GE(GpuCount("pinned_bytes"), weights + results);
  EXPECT_LT(GpuCount("peak_bytes") - counts.at("workspace_bytes").get<int64_t>(), weights);
}

TEST_F(MemoryOnGpus, NothingIsAllocatedThatIsNotCounted) {
  constexpr int64_t kAlignmentSlack = 16 << 10;
  for (const char* module :
       {"tests/backend_gpu/modules/sorts.hlo", "tests/backend_gpu/modules/scatters.hlo",
        "tests/backend_gpu/modules/ragged_exchanges.hlo", "examples/mlp.hlo"}) {
    const int64_t counted = Statistics(module).at("memory_bytes");
    EXPECT_LE(GpuCount("peak_bytes"), counted + kAlignmentSlack) << module;
  }
}

}  // namespace
}  // namespace meshloom
