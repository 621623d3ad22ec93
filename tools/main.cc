#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <new>
#include <tuple>

#include <unistd.h>

#include "ir/guarded.h"
#include "runtime/cluster/cluster.h"
#include "runtime/cluster/courier.h"
#include "tools/commands.h"
#include "tools/console.h"

namespace meshloom {
namespace {

// MPI's start-up waits for every process and cannot be cancelled, so giving up means exiting.
absl::StatusOr<std::shared_ptr<Cluster>> JoinOrExit(double timeout_seconds) {
  // A launch is slower than any collective. A day is as good as for ever, and cannot overflow.
  const double seconds = std::clamp(timeout_seconds, 10.0, 86400.0);
  std::promise<void> joined;
  const std::future<void> watchdog =
      std::async(std::launch::async, [seconds, done = joined.get_future()] {
        if (done.wait_for(std::chrono::duration<double>(seconds)) == std::future_status::ready)
          return;
        PrintError(absl::DeadlineExceededError(absl::StrCat(
            "timed out after ", seconds, " s waiting for the job's other processes to start MPI")));
        std::_Exit(static_cast<int>(ExitCode::kRunFailed));
      });
  absl::StatusOr<std::shared_ptr<Cluster>> cluster = Cluster::Join(std::nullopt, timeout_seconds);
  joined.set_value();
  return cluster;
}

// Under mpirun or srun, the commands that run programs spread them over the job's processes.
absl::Status JoinJob(Flags& flags) {
  const bool runs = flags.command == Command::kRun || flags.command == Command::kCalibrate;
  if (!runs || !Cluster::WasLaunched()) return absl::OkStatus();
  MESHLOOM_ASSIGN(flags.load.cluster, JoinOrExit(flags.load.timeout_seconds));
  // A launcher sends this when another process has died. The survivors then say where they were.
  std::signal(SIGTERM, [](int /*signal*/) { Courier::Interrupt(); });
  if (flags.load.cluster->rank() == 0) return absl::OkStatus();
  Mute();
  flags.output = flags.stats = flags.trace = flags.dump_dir = flags.expect = "";
  return absl::OkStatus();
}

absl::StatusOr<ExitCode> Dispatch(int argc, const char* const* argv, Flags& flags) {
  MESHLOOM_ASSIGN(flags, ParseFlags(argc, argv));
  MESHLOOM_TRY(JoinJob(flags));
  switch (flags.command) {
    case Command::kRun:
      return RunCommand(flags);
    case Command::kCompile:
      return CompileCommand(flags);
    case Command::kOpt:
      return OptCommand(flags);
    case Command::kExplain:
      return ExplainCommand(flags);
    case Command::kCalibrate:
      return CalibrateCommand(flags);
    default:
      return ExitCode::kSuccess;
  }
}

ExitCode Fail(const absl::Status& status, Cluster* cluster) {
  const bool bad_input =
      absl::IsInvalidArgument(status) || absl::IsNotFound(status) || absl::IsUnimplemented(status);
  const ExitCode code = bad_input ? ExitCode::kBadInput : ExitCode::kRunFailed;
  if (cluster == nullptr || cluster->failed_together()) {
    if (cluster == nullptr || cluster->rank() == 0) PrintError(status);
    return code;
  }
  PrintError({status.code(), absl::StrCat(status.message(), " (on rank ", cluster->rank(), ")")});
  cluster->Abort(static_cast<int>(code));
  return code;
}

// Tensor files are mapped for as long as it takes to copy what a run needs of them.
void OnShrunkFile(int /*signal*/) {
  constexpr absl::string_view kMessage =
      "meshloom: error: an input file was cut short while it was being read\n";
  std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  std::_Exit(static_cast<int>(ExitCode::kBadInput));
}

ExitCode Main(int argc, const char* const* argv) {
  // A file-size limit then fails a write, like a full disk, and does not kill the process.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGBUS, OnShrunkFile);
  Flags flags;
  const absl::StatusOr<ExitCode> code = Guarded([&] { return Dispatch(argc, argv, flags); });
  return code.ok() ? *code : Fail(code.status(), flags.load.cluster.get());
}

}  // namespace
}  // namespace meshloom

int main(int argc, char** argv) { return static_cast<int>(meshloom::Main(argc, argv)); }
