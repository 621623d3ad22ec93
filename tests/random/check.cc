#include "driver/run/check.h"

#include <absl/strings/str_join.h>

#include "ir/rewrite.h"
#include "ir/text/printer.h"
#include "tests/random/trial.h"

namespace meshloom::random_programs {
namespace {

const char* TargetName(const Trial& trial, BackendKind backend) {
  if (trial.small_nodes) return kSmallNodes;
  return trial.for_gpu || backend == BackendKind::kCuda ? "h100" : "cpu";
}

// What each device called, over all runs.
class EffectLog {
 public:
  explicit EffectLog(const Trial& trial) : calls_(trial.module->num_partitions) {}

  CallHandler Handler() {
    return [this](const CustomCall& call, int64_t device, absl::Span<std::byte* const>, void*) {
      calls_[device].push_back(call.config);
      return absl::OkStatus();
    };
  }

  absl::Status ExpectRunsOf(const std::vector<std::string>& effects) const {
    for (const std::vector<std::string>& calls : calls_) {
      std::vector<std::string> runs = effects;
      while (!effects.empty() && runs.size() < calls.size()) {
        runs.insert(runs.end(), effects.begin(), effects.end());
      }
      if (calls == runs) continue;
      return InternalError("the effects are out of order\n", absl::StrJoin(calls, " "),
                           ", expected runs of ", absl::StrJoin(effects, " "));
    }
    return absl::OkStatus();
  }

 private:
  std::vector<std::vector<std::string>> calls_;
};

absl::StatusOr<Verdict> Judge(const Trial& trial, BackendKind backend) {
  MESHLOOM_ASSIGN(const Target target, LoadTarget(TargetName(trial, backend)));
  CompileJob job = {{"random.hlo", Print(*trial.module)}, target, trial.options};
  if (trial.full_size) {
    MESHLOOM_TRY(Compile(job).status());
    return Verdict();
  }
  Trial pure = trial.Clone();
  const bool has_effects = pure.DropEffects();
  const Tolerances allowed =
      IsAttention(trial.seed) ? Tolerances{kAttentionRtol} : Tolerances{0, 0};
  CheckOptions options = {.seed = trial.seed, .load = {.timeout_seconds = 30}};
  if (backend == BackendKind::kReference) {
    job.module = {"random.hlo", Print(*pure.module)};
    return CheckPasses(job, *pure.module, trial.arguments, allowed, options);
  }
  MESHLOOM_ASSIGN(Program program, Compile(job));
  if (backend == BackendKind::kCuda) MESHLOOM_TRY(CompileKernels(program));
  EffectLog log(trial);
  options.custom_calls[kRecordTarget] = log.Handler();
  MESHLOOM_ASSIGN(const Verdict verdict,
                  CheckProgram(program, backend, *pure.module, trial.arguments, allowed, options));
  if (verdict.mismatches.empty()) {
    MESHLOOM_TRY(log.ExpectRunsOf(trial.effects));
    return verdict;
  }
  if (!has_effects) return verdict;
  // The pass at fault can be found only in a program that the evaluator can run.
  MESHLOOM_ASSIGN(const Verdict without, Judge(pure, backend));
  return without.mismatches.empty() ? verdict : without;
}

}  // namespace

bool Trial::DropEffects() {
  effects.clear();
  return *RewriteEach(*module, Opcode::kCustomCall, [](Builder& b, Instruction& call) {
    call.ReplaceWith(call.operand(0));
    b.computation().Remove(&call);
    return true;
  });
}

absl::Status Check(const Trial& trial, BackendKind backend) {
  MESHLOOM_ASSIGN(const Verdict verdict, Judge(trial, backend));
  if (!verdict.mismatches.empty()) {
    return absl::DataLossError(absl::StrCat(verdict.blame, "\n", verdict.mismatches[0]));
  }
  if (!verdict.unproven.empty())
    return InternalError("the program makes NaN: ", verdict.unproven[0]);
  return absl::OkStatus();
}

std::string Flags(const Trial& trial, BackendKind backend) {
  const CollectiveMatmul mode = trial.options.collective_matmul;
  return absl::StrCat("--target=", TargetName(trial, backend),
                      mode == CollectiveMatmul::kAlways ? " --collective-matmul=always" : "",
                      mode == CollectiveMatmul::kNever ? " --collective-matmul=never" : "",
                      trial.options.duplicate_windowed_loops ? " --duplicate-windowed-loops" : "");
}

}  // namespace meshloom::random_programs
