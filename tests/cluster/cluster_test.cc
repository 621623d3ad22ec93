// Jobs of several processes on this machine, under Open MPI's launcher.

#include <fstream>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "tests/backend_gpu/emulated_cli.h"

namespace meshloom {
namespace {

using absl::StrCat;
using testing::HasSubstr;

constexpr char kTool[] = "'" MESHLOOM_BINARY_DIR "/bin/meshloom' ";
constexpr char kEmulator[] = MESHLOOM_BINARY_DIR "/bin/with-emulator";

// It would take days.
constexpr char kEndlessLoop[] = R"(HloModule loop, replica_count=3
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
more {
  state = (s32[], f32[64]) parameter(0)
  trip = get-tuple-element(state), index=0
  ROOT go = compare(trip, s32[] constant(2000000000)), direction=LT
}
step {
  state = (s32[], f32[64]) parameter(0)
  trip = get-tuple-element(state), index=0
  x = get-tuple-element(state), index=1
  total = all-reduce(sine(x)), replica_groups={}, to_apply=sum
  ROOT next = tuple(add(trip, s32[] constant(1)), total)
}
ENTRY main {
  last = while(tuple(s32[] constant(0), f32[64] parameter(0))), condition=more, body=step
  ROOT x = get-tuple-element(last), index=1
})";

// The main thread wakes often in the loop, but also while MPI starts. That is over once another
// thread, which polls for messages, has woken often.
constexpr char kAwaitLoop[] = R"sh(
pause() { kill -0 $job || exit 0; sleep 0.1; }
wakes() { sed -n 's/^voluntary_ctxt_switches:\s*//p' /proc/$pid/task/$pid/status; }
until [ -s pid2 ]; do pause; done
pid=$(cat pid2)
until grep -lE '^voluntary.*[0-9]{4}' /proc/$pid/task/*/status | grep -qv task/$pid/; do pause; done
enough=$(($(wakes) + 500))
until [ "$(wakes)" -gt $enough ]; do pause; done
)sh";

class Job : public EmulatedCli {
 protected:
  static std::string Launcher() {
    return StrCat("timeout 100 '" MESHLOOM_MPIEXEC "' --oversubscribe ",
                  geteuid() == 0 ? "--allow-run-as-root " : "");
  }

  int Launch(int processes, absl::string_view command) {
    return Shell(StrCat(Launcher(), "-n ", processes, " ", command));
  }

  static std::string RunCase(absl::string_view name) {
    const std::string folder = StrCat("'" MESHLOOM_SOURCE_DIR "/tests/corpus/", name, "'");
    return StrCat(kTool, "run ", folder, "/module.hlo --inputs=", folder, "/inputs.safetensors ");
  }

  // Sends `signal` to rank 2 of an endless job, once it is in the loop.
  void ExpectEndAfter(absl::string_view signal, absl::string_view cause) {
    WriteModule(kEndlessLoop);
    EXPECT_NE(
        Shell(StrCat(Launcher(), "-n 3 sh -c 'echo $$ > pid$OMPI_COMM_WORLD_RANK; exec \"$@\"' sh ",
                     kTool, "run module.hlo --backend=cpu --timeout=1 --output=out.npz & job=$!\n",
                     kAwaitLoop, "kill -", signal, " $pid; wait $job")),
        0);
    EXPECT_THAT(output_, HasSubstr(std::string(cause)));
    EXPECT_THAT(output_, HasSubstr("the all-reduce of step"));
    EXPECT_THAT(output_, HasSubstr("no answer from rank 2"));
    EXPECT_FALSE(std::filesystem::exists(folder_ / "out.npz"));
  }
};

TEST_F(Job, GivesTheBitsOfOneProcess) {
  const struct {
    const char* name;
    int processes;
    const char* flags;
  } kCases[] = {
      {"core/mlp_single", 2, ""},
      {"core/mlp_train_dp2_tp2", 3, "--collective-matmul=never"},
      {"core/matmul_scatter_bf16_tp8", 3, "--collective-matmul=always"},
      {"models/experts_train_ep4", 2, "--collective-matmul=never"},
      {"models/ragged_two_experts_a_device_gradient", 3, ""},
  };
  for (const auto& [name, processes, flags] : kCases) {
    const std::string command =
        StrCat("env MESHLOOM_CPU_THREADS=1 ", RunCase(name), flags, " --target=cpu");
    ASSERT_EQ(Shell(command + " --output=one.safetensors"), 0) << output_;
    ASSERT_EQ(Launch(processes, command + " --output=many.safetensors"), 0) << output_;
    EXPECT_THAT(output_, HasSubstr(StrCat("of ", processes, " processes")));
    EXPECT_EQ(Shell("cmp one.safetensors many.safetensors"), 0) << name;
  }
}

TEST_F(Job, RunsOnEmulatedGpus) {
  if (!std::filesystem::exists(kEmulator)) GTEST_SKIP() << "built without CUDA";
  const std::string command =
      RunCase("core/mlp_train_tp4") + "--backend=cuda --collective-matmul=always ";
  EXPECT_EQ(Launch(3, StrCat("'", kEmulator, "' ", command,
                             "--expect='" MESHLOOM_SOURCE_DIR
                             "/tests/corpus/core/mlp_train_tp4/expected.safetensors'")),
            0)
      << output_;
  EXPECT_EQ(Launch(2, StrCat("'", kEmulator, "' --gpus=1 ", command)), 3);
  EXPECT_THAT(output_, HasSubstr("only in a job of one process"));
}

TEST_F(Job, ExchangesRaggedRowsWhateverTheListsHold) {
  const std::string run =
      StrCat(kTool, "run '" MESHLOOM_SOURCE_DIR
                    "/tests/backend_gpu/modules/ragged_exchanges.hlo' --check ");
  EXPECT_EQ(Launch(3, run + "--backend=cpu --repeat=2"), 0) << output_;
  if (!std::filesystem::exists(kEmulator)) return;
  EXPECT_EQ(Launch(2, StrCat("'", kEmulator, "' ", run, "--backend=cuda")), 0) << output_;
}

TEST_F(Job, MovesMessagesOfSeveralPieces) {
  WriteModule(R"(HloModule swap, num_partitions=2
    ENTRY main {
      x = s32[2,1200001] parameter(0), sharding={devices=[2,1]0,1}
      ROOT y = s32[2,1200001] reverse(x), dimensions={0}, sharding={devices=[2,1]0,1}
    })");
  ASSERT_EQ(Shell(StrCat(kTool, "run module.hlo --backend=cpu --output=one.npy")), 0) << output_;
  ASSERT_EQ(Launch(2, StrCat(kTool, "run module.hlo --backend=cpu --output=two.npy")), 0)
      << output_;
  EXPECT_EQ(Shell("cmp one.npy two.npy"), 0);
}

TEST_F(Job, RefusesProcessesThatDiffer) {
  const std::string run = RunCase("core/gather_matmul_tp4") + "--backend=cpu --collective-matmul=";
  for (const auto& [flags, message] :
       {std::pair{"always", "ranks 0 and 1 differ in their programs"},
        {"never --repeat=2", "differ in their backends or flags"},
        {"never --inputs=missing.npy", "(on rank 1)"}}) {
    EXPECT_EQ(Launch(1, StrCat(run, "never : -n 1 ", run, flags)), 2);
    EXPECT_THAT(output_, HasSubstr(message));
  }
}

TEST_F(Job, EndsWhenAProcessDies) { ExpectEndAfter("KILL", "meshloom: error"); }

TEST_F(Job, EndsWhenAProcessStalls) { ExpectEndAfter("STOP", "timed out after 1 s"); }

TEST_F(Job, EndsWhenAProcessNeverStartsMpi) {
  EXPECT_EQ(Launch(1, RunCase("core/mlp_train_tp4") + "--backend=cpu --timeout=1 : -n 1 sleep 90"),
            3);
  EXPECT_THAT(output_, HasSubstr("waiting for the job's other processes to start MPI"));
}

TEST_F(Job, TakesACommunicatorThroughTheApi) {
  EXPECT_EQ(Launch(4, "'" MESHLOOM_BINARY_DIR "/bin/under_mpi'"), 0);
  EXPECT_THAT(output_, HasSubstr("rank 1: 6\n"));
  EXPECT_THAT(output_, HasSubstr("rank 2: 106\n"));
}

TEST_F(Job, CalibratesATargetThatCompiles) {
  ASSERT_EQ(Launch(2, StrCat(kTool, "calibrate --backend=cpu --output=here.textproto")), 0)
      << output_;
  EXPECT_THAT(output_, HasSubstr("link between nodes"));
  ASSERT_EQ(Shell(RunCase("core/gather_matmul_tp4") + "--target=here.textproto --stats=stats.json"),
            0)
      << output_;
  const auto stats = nlohmann::json::parse(std::ifstream(folder_ / "stats.json"));
  EXPECT_GT(stats.at("predicted_communication_seconds"), 0);
}

}  // namespace
}  // namespace meshloom
