#include "driver/run/check.h"

#include <algorithm>
#include <utility>

#include "driver/plan/plan_search.h"
#include "ir/evaluator/evaluator.h"
#include "ir/text/printer.h"

namespace meshloom {
namespace {

constexpr int kShuffledRuns = 2;

// Follows the overlap plan that Compile picks, so that the passes are the ones that made the
// program.
absl::StatusOr<Graph> Rebuild(const CompileJob& job, const Passes& pipeline,
                              const PassHooks& hooks = {}) {
  if (!pipeline.empty()) return BuildGraph(job, pipeline, hooks);
  MESHLOOM_ASSIGN(PlannedGraph planned, BuildPlannedGraph(job, hooks));
  return std::move(planned.graph);
}

// Judges runs of one program on one set of arguments.
class Judge {
 public:
  static absl::StatusOr<Judge> Make(const Module& reference, absl::Span<const Literal> arguments,
                                    const Tolerances& tolerances, const CompileOptions& options) {
    MESHLOOM_TRY(CheckEvaluable(reference));
    const auto evaluate = [&reference, arguments](const std::optional<Jitter>& jitter) {
      return Evaluate(reference, arguments, jitter);
    };
    MESHLOOM_ASSIGN(Expectation expectation,
                    Expectation::Of(evaluate, tolerances, {.allow_tf32 = options.allow_tf32}));
    return Judge(arguments, std::move(expectation));
  }

  // Copies that disagree fail a run with DataLoss; that is a verdict, not an error.
  absl::StatusOr<Verdict> Assess(const absl::StatusOr<RunReport>& run) {
    if (absl::IsDataLoss(run.status())) {
      return Verdict{.mismatches = {std::string(run.status().message())}};
    }
    MESHLOOM_TRY(run.status());
    return expectation_.Judge(run->results);
  }

  absl::StatusOr<Verdict> Assess(const Module& module) {
    MESHLOOM_TRY(CheckEvaluable(module));
    return Assess(Run(module, arguments_, {}));
  }

  // Compiles again, evaluating the graph after each pass that changes it.
  std::string Blame(const CompileJob& job, const Passes& pipeline) {
    const size_t import_passes = ImportPipeline().size();
    size_t count = 0;
    std::string previous;
    std::string blame;
    const auto assess = [&](const Pass& pass, const Module& module) -> absl::Status {
      if (++count < import_passes) return absl::OkStatus();
      std::string text = Print(module, {.metadata = false});
      if (text == previous) return absl::OkStatus();
      previous = std::move(text);
      MESHLOOM_ASSIGN(const Verdict verdict, Assess(module));
      if (verdict.mismatches.empty()) return absl::OkStatus();
      blame = absl::StrCat("the results first differ after the pass '", pass.name, "' (number ",
                           count, " in --dump-dir)");
      return absl::CancelledError();
    };
    const absl::Status status = Rebuild(job, pipeline, {.after_each = assess}).status();
    if (!blame.empty()) return blame;
    if (!status.ok()) {
      return absl::StrCat("the results agree up to pass number ", count,
                          ", which cannot be evaluated: ", status.message());
    }
    return "the results agree after every pass, so they first differ in code generation or in the "
           "backend";
  }

 private:
  Judge(absl::Span<const Literal> arguments, Expectation expectation)
      : arguments_(arguments), expectation_(std::move(expectation)) {}

  absl::Span<const Literal> arguments_;
  Expectation expectation_;
};

}  // namespace

absl::StatusOr<Verdict> CheckProgram(const Program& program, BackendKind backend,
                                     const Module& reference, absl::Span<const Literal> arguments,
                                     const Tolerances& tolerances, const CheckOptions& options) {
  MESHLOOM_ASSIGN(Judge judge, Judge::Make(reference, arguments, tolerances, program.job.options));
  Verdict verdict;
  // Poisoning each fresh buffer makes the streams take turns, so shuffling gets runs of its own.
  for (int attempt = 0; attempt <= kShuffledRuns; ++attempt) {
    RunOptions run = {.executor = {.load = options.load, .custom_calls = options.custom_calls},
                      .check_copies = true};
    run.executor.poison = attempt == 0 ? Poison::kEveryBuffer : Poison::kOnce;
    if (attempt > 0) run.executor.load.shuffle_seed = options.seed * kShuffledRuns + attempt;
    MESHLOOM_ASSIGN(verdict, judge.Assess(Run(program, backend, arguments, run)));
    if (verdict.mismatches.empty()) continue;
    verdict.blame = attempt == 0 ? judge.Blame(program.job, options.pipeline)
                                 : "the results differ only when the streams overlap, so the fault "
                                   "is in the schedule or in the backend";
    break;
  }
  return verdict;
}

absl::StatusOr<Verdict> CheckPasses(const CompileJob& job, const Module& reference,
                                    absl::Span<const Literal> arguments,
                                    const Tolerances& tolerances, const CheckOptions& options) {
  MESHLOOM_ASSIGN(Judge judge, Judge::Make(reference, arguments, tolerances, job.options));
  MESHLOOM_ASSIGN(const Graph graph, Rebuild(job, options.pipeline));
  MESHLOOM_ASSIGN(Verdict verdict, judge.Assess(*graph.module));
  if (!verdict.mismatches.empty()) verdict.blame = judge.Blame(job, options.pipeline);
  return verdict;
}

}  // namespace meshloom
