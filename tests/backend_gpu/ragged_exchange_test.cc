// ragged-all-to-all through NCCL and through copies.

#include <string>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "tests/backend_gpu/emulated_cli.h"
#include "tests/support/support.h"

namespace meshloom {
namespace {

class RaggedExchangeOnGpus : public EmulatedCli {
 protected:
  static std::string Module() {
    return Contents(InSource("tests/backend_gpu/modules/ragged_exchanges.hlo"));
  }
};

TEST_F(RaggedExchangeOnGpus, IsRightWhateverTheListsHold) {
  WriteModule(Module());
  for (const char* gpus : {"--gpus=4", "--gpus=1 --seed=1", "--gpus=3 --peer-access=0 --seed=2"}) {
    EXPECT_EQ(Meshloom(gpus, "run module.hlo --backend=cuda --check --repeat=2"), 0) << output_;
  }
}

TEST_F(RaggedExchangeOnGpus, SendsOnlyTheRowsThatAreAskedFor) {
  WriteModule(absl::StrReplaceAll(Module(), {{"tuple(first, second)", "tuple(first)"}}));
  const auto sent_in = [&](int runs) {
    EXPECT_EQ(Meshloom("", absl::StrCat("run module.hlo --backend=cuda --repeat=", runs)), 0)
        << output_;
    return GpuCount("sent_bytes");
  };
  const int64_t rows = (1 + 2 + 3) * 1024, lists = 3 * (4 * 4 * 8);
  EXPECT_EQ(sent_in(2) - sent_in(1), rows + lists);
}

// After two warm-ups, the third launch gathers the lists that the host waits for.
TEST_F(RaggedExchangeOnGpus, TimesOutWhileTheHostWaitsForTheLists) {
  WriteModule(absl::StrReplaceAll(Module(), {{"tuple(first, second)", "tuple(first)"}}));
  for (const auto& [hang, culprit] :
       {std::pair{"--hang=3", "the all-gather"}, {"--hang=4", "the ragged-all-to-all"}}) {
    EXPECT_EQ(Meshloom(hang, "run module.hlo --backend=cuda --timeout=1"), 3);
    EXPECT_THAT(output_,
                testing::AllOf(testing::HasSubstr("timed out"), testing::HasSubstr(culprit)));
  }
}

}  // namespace
}  // namespace meshloom
