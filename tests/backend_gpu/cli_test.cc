// What users of the tool see of the CUDA backend, on the emulator.

#include <algorithm>
#include <fstream>
#include <map>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/backend_gpu/emulated_cli.h"

namespace meshloom {
namespace {

using absl::StrCat;
using testing::HasSubstr;

// Arguments that run a case of the corpus and compare its results.
std::string RunCase(const std::string& name, const std::string& module = "") {
  const std::string folder = MESHLOOM_SOURCE_DIR "/tests/corpus/" + name;
  return StrCat("run '", module.empty() ? folder + "/module.hlo" : module,
                "' --backend=cuda --inputs='", folder, "/inputs.safetensors' --expect='", folder,
                "/expected.safetensors' ");
}

TEST_F(EmulatedCli, FailuresNameTheirCause) {
  const struct {
    const char* options;
    const char* message;
  } kFailures[] = {
      {"env MESHLOOM_CUDA_DRIVER=missing.so",
       "cannot load the CUDA driver from MESHLOOM_CUDA_DRIVER"},
      {"env MESHLOOM_NVRTC=missing.so", "cannot load NVRTC from MESHLOOM_NVRTC"},
      {"env MESHLOOM_CUBLASLT=missing.so", "cannot load cuBLASLt from MESHLOOM_CUBLASLT"},
      {"env MESHLOOM_NCCL=missing.so", "cannot load NCCL from MESHLOOM_NCCL"},
      {"env MESHLOOM_NCCL=libm.so.6", "NCCL (libm.so.6) has no function nccl"},
      {"--gpus=0", "finds no GPU"},
      {"--driver-version=11080", "too old: it supports CUDA 11.8"},
      {"--memory=2000000", "is out of memory: 32.0 MiB more are needed"},
      {"--hang=1", "is stuck: it timed out after 1 s"},
      {"--hang=2", "the all-gather of step"},
      {"--async-error=2", "NCCL_DEBUG"},
  };
  for (const auto& [options, message] : kFailures) {
    EXPECT_EQ(Meshloom(options, RunCase("core/gather_matmul_tp4") +
                                    "--collective-matmul=never --timeout=1 --output=out.npz"),
              3)
        << options;
    EXPECT_THAT(output_, HasSubstr(message));
    EXPECT_FALSE(std::filesystem::exists(folder_ / "out.npz")) << options;
  }
}

TEST_F(EmulatedCli, WaitsForCallsThatTheEnvironmentMakesNonBlocking) {
  EXPECT_EQ(
      Meshloom("env NCCL_COMM_BLOCKING=0",
               RunCase("core/gather_matmul_tp4") + "--collective-matmul=never --check --repeat=20"),
      0)
      << output_;
}

TEST_F(EmulatedCli, FindsLibrariesInPipPackages) {
  // The emulator's NCCL, under the real one's name.
  ASSERT_EQ(
      Shell("mkdir -p venv/lib/python3.12/site-packages/nvidia/nccl/lib && '" MESHLOOM_BINARY_DIR
            "/bin/with-emulator' sh -c 'ln -s \"$MESHLOOM_NCCL\" "
            "venv/lib/python3.12/site-packages/nvidia/nccl/lib/libnccl.so.2'"),
      0);
  EXPECT_EQ(Meshloom("env -u MESHLOOM_NCCL VIRTUAL_ENV=\"$PWD/venv\"",
                     RunCase("core/gather_matmul_tp4") + "--collective-matmul=never"),
            0)
      << output_;
  EXPECT_GT(GpuCount("collectives"), 0);
}

TEST_F(EmulatedCli, PrefersTheLibrariesBesideItsPackageToTheSystems) {
  ASSERT_EQ(
      Shell("mkdir -p site/meshloom site/nvidia/nccl/lib system && cp '" MESHLOOM_BINARY_DIR
            "/bin/meshloom' site/meshloom && '" MESHLOOM_BINARY_DIR
            "/bin/with-emulator' sh -c 'ln -s \"$MESHLOOM_NCCL\" site/nvidia/nccl/lib/libnccl.so.2"
            " && ln -s \"$MESHLOOM_CUBLASLT\" system/libnccl.so.2'"),
      0);
  EXPECT_EQ(Shell("'" MESHLOOM_BINARY_DIR "/bin/with-emulator' env -u MESHLOOM_NCCL -u VIRTUAL_ENV "
                  "LD_LIBRARY_PATH=system \"$PWD/site/meshloom/meshloom\" " +
                  RunCase("core/gather_matmul_tp4") + "--collective-matmul=never"),
            0)
      << output_;
}

TEST_F(EmulatedCli, CollectivesStartNoThreads) {
  std::vector<int64_t> threads;
  for (const char* repeats : {"1", "4"}) {
    ASSERT_EQ(Meshloom("", RunCase("core/gather_matmul_tp4") +
                               "--collective-matmul=never --repeat=" + repeats),
              0);
    threads.push_back(GpuCount("nccl_threads"));
  }
  EXPECT_THAT(threads, testing::ElementsAre(2, 2));  // To join, and to split.
}

TEST_F(EmulatedCli, OneRankReachesNccl) {
  EXPECT_NE(Shell("'" MESHLOOM_BINARY_DIR
                  "/bin/with-emulator' env MESHLOOM_NCCL=missing.so '" MESHLOOM_BINARY_DIR
                  "/bin/backend_gpu_test' --gtest_filter='DeviceNccl.*'"),
            0);
  EXPECT_THAT(output_, HasSubstr("cannot load NCCL"));
}

TEST_F(EmulatedCli, DescribesCardsThatHaveNoTarget) {
  WriteModule(R"(HloModule m, replica_count=8
    ENTRY e {
      x = bf16[1024,8192] parameter(0)
      g = bf16[8192,8192] all-gather(x), dimensions={0}, replica_groups={}
      ROOT y = bf16[8192,8192] dot(g, g), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    })");
  // The datasheets' dense bf16 peaks, and what NCCL gets of a link.
  const struct {
    const char* arch;
    double flops;
    double link;
    bool estimated;
  } kCards[] = {{"sm_80", 312e12, 240e9, false},    {"sm_90", 989e12, 370e9, false},
                {"sm_100", 2250e12, 720e9, false},  {"sm_89", 362e12, 24e9, true},
                {"sm_90-pcie", 756e12, 48e9, true}, {"sm_120", 209.5e12, 48e9, true}};
  for (const auto& [arch, flops, link, estimated] : kCards) {
    SCOPED_TRACE(arch);
    EXPECT_EQ(Meshloom(StrCat("--arch=", arch),
                       "explain module.hlo --collective-matmul=never "
                       "--json=out.json --require='warnings==0'"),
              estimated);
    EXPECT_EQ(absl::StrContains(output_, "no built-in target describes"), estimated);
    const auto stats = nlohmann::json::parse(std::ifstream(folder_ / "out.json"))["statistics"];
    const auto figure = [&](const char* key) { return stats[key].get<double>(); };
    const double at_peak = figure("predicted_peak_share") * figure("predicted_seconds");
    EXPECT_NEAR(figure("flops") / at_peak / flops, 1, 0.1);
    EXPECT_NEAR(figure("sent_bytes") / figure("predicted_communication_seconds") / link, 0.8, 0.2);
  }
}

TEST_F(EmulatedCli, SavedProgramMultipliesWithNeitherNvrtcNorAnAlgorithm) {
  ASSERT_EQ(
      Meshloom("", "compile '" MESHLOOM_SOURCE_DIR
                   "/tests/corpus/core/mlp_train_tp4/module.hlo' --target=h100 --output=saved"),
      0);
  EXPECT_EQ(Meshloom("--heuristics=none --gpus=1 env MESHLOOM_NVRTC=missing.so",
                     RunCase("core/mlp_train_tp4", "saved")),
            0)
      << output_;
  EXPECT_EQ(GpuCount("matmuls"), 0);
}

TEST_F(EmulatedCli, ReplaysGraphsOnlyWhereSafe) {
  for (const auto& [name, replays] :
       {std::pair{"core/mlp_single", 3}, {"core/mlp_forward_tp4", 0}, {"ops/conditionals", 0}}) {
    EXPECT_EQ(Meshloom("", RunCase(name) + "--cuda-graphs --repeat=4"), 0) << output_;
    EXPECT_EQ(GpuCount("graph_launches"), replays) << name;
  }
}

TEST_F(EmulatedCli, TimesStepsOnBothStreams) {
  EXPECT_EQ(Meshloom("", RunCase("core/gather_matmul_tp4") + "--trace=trace.json --profile"), 0);
  EXPECT_THAT(output_, HasSubstr("matmul"));
  EXPECT_GT(nlohmann::json::parse(std::ifstream(folder_ / "trace.json"))["traceEvents"].size(), 8);
}

TEST_F(EmulatedCli, KernelsAssembleForEveryArchitecture) {
  for (const char* target : {"a100", "h100", "b200"}) {
    for (const char* name : {"fusion/pad_int8", "models/experts_train_ep4"}) {
      EXPECT_EQ(Meshloom("", StrCat("compile '" MESHLOOM_SOURCE_DIR "/tests/corpus/", name,
                                    "/module.hlo' --emit=ptx --target=", target)),
                0)
          << output_;
      EXPECT_THAT(output_, HasSubstr(".entry"));
    }
  }
}

TEST_F(EmulatedCli, AlgorithmsMatchTheEvaluator) {
  for (const std::string name : {"sorts", "scans", "scatters", "ragged_dots", "narrow_floats"}) {
    const std::string run =
        "run '" MESHLOOM_SOURCE_DIR "/tests/backend_gpu/modules/" + name + ".hlo' ";
    ASSERT_EQ(Meshloom("", run + "--backend=reference --output=expected.safetensors"), 0)
        << output_;
    EXPECT_EQ(Meshloom("", run + "--backend=cuda --expect=expected.safetensors --rtol=0 --atol=" +
                               (name == "ragged_dots" ? "1e-4" : "0")),
              0)
        << name << output_;
  }
}

// Before sm_89 there is no instruction for it.
TEST_F(EmulatedCli, RoundsToEightBitsAlikeInSoftware) {
  EXPECT_EQ(Meshloom("--arch=sm_80",
                     "run '" MESHLOOM_SOURCE_DIR "/tests/backend_gpu/modules/narrow_floats.hlo' "
                     "--backend=cuda --check --atol=0"),
            0)
      << output_;
}

TEST_F(EmulatedCli, SectionsShareCodeWhateverScalarsTheyRead) {
  const std::string module = "'" MESHLOOM_SOURCE_DIR "/tests/backend_gpu/modules/counters.hlo' ";
  ASSERT_EQ(Meshloom("", "compile " + module + "--target=h100 --emit=cuda"), 0) << output_;
  EXPECT_THAT(output_, testing::ContainsRegex("else block = .* given0 = scalar1;"));
  EXPECT_EQ(Meshloom("", "run " + module + "--backend=cuda --check"), 0) << output_;
}

TEST_F(EmulatedCli, IndexesHugeArraysWith64Bits) {
  WriteModule(
      "ENTRY main { x = s8[70000,70000] parameter(0)  ROOT y = transpose(x), dimensions={1,0} }");
  ASSERT_EQ(Meshloom("", "compile module.hlo --target=h100 --emit=cuda"), 0) << output_;
  EXPECT_THAT(output_, HasSubstr("const s64 i0 ="));
}

TEST_F(EmulatedCli, KernelsOfATransformerBlockDoNotSpill) {
  if (Shell("command -v nvcc") != 0) GTEST_SKIP() << "needs nvcc";
  ASSERT_EQ(Meshloom("env MESHLOOM_NVRTC=unused", "compile '" MESHLOOM_SOURCE_DIR
                                                  "/benchmarks/h100/llama70b_block_train_tp8.hlo' "
                                                  "--target=h100 --emit=cuda > kernels.cu"),
            0)
      << output_;
  ASSERT_EQ(Shell("nvcc -cubin -arch=sm_90 -std=c++17 --fmad=false -w -Xptxas -v kernels.cu"), 0)
      << output_;
  EXPECT_THAT(output_, HasSubstr(" 0 bytes spill stores"));
  EXPECT_THAT(output_, testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes spill")));
}

// The case's own tolerances. The flags hold for all results, so they are the widest of them.
std::string ToleranceFlags(const std::string& name) {
  const auto description = nlohmann::json::parse(
      std::ifstream(MESHLOOM_SOURCE_DIR "/tests/corpus/" + name + "/case.json"));
  double relative = 0, absolute = 0;
  for (const auto& tolerance : description.at("tolerance")) {
    relative = std::max(relative, tolerance[0].get<double>());
    absolute = std::max(absolute, tolerance[1].get<double>());
  }
  return StrCat("--rtol=", relative, " --atol=", absolute);
}

class EmulatedCounts : public EmulatedCli, public testing::WithParamInterface<std::string> {
 protected:
  // The report includes the warm-up, so one run is the difference between two and one.
  void ExpectStatsOfOneRun(const std::string& options, const std::string& flags) {
    const std::map<std::string, std::string> keys = {{"kernels", "launches"},
                                                     {"matmuls", "matmuls"},
                                                     {"collectives", "collectives"},
                                                     {"sent_bytes", "sent_bytes"}};
    ASSERT_EQ(Meshloom("", StrCat("compile '" MESHLOOM_SOURCE_DIR "/tests/corpus/core/", GetParam(),
                                  "/module.hlo' --target=h100 --output=saved ", flags)),
              0);
    std::map<std::string, int64_t> counts;
    for (int repeats : {1, 2}) {
      ASSERT_EQ(Meshloom(options, StrCat(RunCase("core/" + GetParam(), "saved"),
                                         ToleranceFlags("core/" + GetParam()),
                                         " --stats=stats.json --repeat=", repeats)),
                0)
          << output_;
      for (const auto& [ours, theirs] : keys) counts[ours] = GpuCount(theirs) - counts[ours];
    }
    const auto stats = nlohmann::json::parse(std::ifstream(folder_ / "stats.json"));
    for (const auto& [key, count] : counts) EXPECT_EQ(stats.at(key), count) << key << " " << flags;
  }
};

// Without peer access ring steps go through NCCL, where the emulator counts a group as one call.
TEST_P(EmulatedCounts, EqualTheStats) {
  ExpectStatsOfOneRun("", "--collective-matmul=never");
  ExpectStatsOfOneRun("--peer-access=0", "--collective-matmul=always");
}

std::vector<std::string> CoreCases() {
  std::vector<std::string> names;
  for (const auto& entry :
       std::filesystem::directory_iterator(MESHLOOM_SOURCE_DIR "/tests/corpus/core")) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

INSTANTIATE_TEST_SUITE_P(Core, EmulatedCounts, testing::ValuesIn(CoreCases()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace meshloom
