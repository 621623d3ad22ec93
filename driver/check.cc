#include "driver/check.h"

#include <algorithm>
#include <utility>

#include "driver/plan_search.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "ir/queries.h"

namespace meshloom {
namespace {

constexpr int kShuffledRuns = 2;

Tolerance Looser(const Tolerance& a, const Tolerance& b) {
  return {std::max(a.relative, b.relative), std::max(a.absolute, b.absolute),
          std::max(a.of_largest, b.of_largest)};
}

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
                                    const Tolerances& tolerances) {
    MESHLOOM_TRY(CheckEvaluable(reference));
    MESHLOOM_ASSIGN(const std::vector<Literal> expected, Evaluate(reference, arguments));
    return Judge(arguments, {expected.begin(), expected.end()}, tolerances);
  }

  // Copies that disagree fail a run with DataLoss; that is a verdict, not an error.
  absl::StatusOr<Verdict> Assess(const absl::StatusOr<RunReport>& run) const {
    if (absl::IsDataLoss(run.status())) {
      return Verdict{.mismatches = {std::string(run.status().message())}};
    }
    MESHLOOM_TRY(run.status());
    return CompareResults(run->results, expected_, tolerances_);
  }

  absl::StatusOr<Verdict> Assess(const Module& module) const {
    MESHLOOM_TRY(CheckEvaluable(module));
    return Assess(Run(module, arguments_, {}));
  }

  // Compiles again, evaluating the graph after each pass that changes it.
  std::string Blame(const CompileJob& job, const Passes& pipeline) const {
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
  Judge(absl::Span<const Literal> arguments, std::vector<std::optional<Literal>> expected,
        const Tolerances& tolerances)
      : arguments_(arguments), expected_(std::move(expected)), tolerances_(tolerances) {}

  absl::Span<const Literal> arguments_;
  std::vector<std::optional<Literal>> expected_;
  Tolerances tolerances_;
};

}  // namespace

Tolerances::Tolerances(const Module& module, const CompileOptions& options,
                       std::optional<double> relative, std::optional<double> absolute) {
  if (relative || absolute) given_ = {relative.value_or(0), absolute.value_or(0)};
  for (const Computation* computation : module.PostOrder()) {
    for (const Instruction* instruction : computation->PostOrder()) {
      const ElementType type = instruction->type();
      if (IsFloat(type) && !IsFloat8(type)) coarsest_ = Looser(coarsest_, DefaultTolerance(type));
      // TF32 has the precision of f16.
      const DotPrecision* precision = PrecisionOf(*instruction);
      if (precision != nullptr && precision->AllowsTf32(options.allow_tf32)) {
        coarsest_ = Looser(coarsest_, DefaultTolerance(ElementType::kF16));
      }
    }
  }
}

Tolerance Tolerances::For(ElementType result) const {
  if (!IsFloat(result)) return {};
  return given_.value_or(Looser(coarsest_, DefaultTolerance(result)));
}

Verdict CompareResults(absl::Span<const Literal> actual,
                       absl::Span<const std::optional<Literal>> expected,
                       const Tolerances& tolerances) {
  Verdict verdict;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!expected[i]) continue;
    ++verdict.compared;
    const Shape& shape = expected[i]->shape();
    const ArrayComparison comparison =
        CompareArrays(actual[i], *expected[i], tolerances.For(shape.type()));
    const std::string name = absl::StrCat("out", i, " ", shape.ToString());
    if (comparison.mismatch) {
      verdict.mismatches.push_back(absl::StrCat(name, ": ", *comparison.mismatch));
    } else if (comparison.mostly_nan()) {
      verdict.unproven.push_back(absl::StrCat(name, ": ", comparison.both_nan, " of ",
                                              comparison.elements,
                                              " values are NaN on both sides"));
    }
  }
  return verdict;
}

absl::StatusOr<Verdict> CheckProgram(const Program& program, BackendKind backend,
                                     const Module& reference, absl::Span<const Literal> arguments,
                                     const Tolerances& tolerances, const CheckOptions& options) {
  MESHLOOM_ASSIGN(const Judge judge, Judge::Make(reference, arguments, tolerances));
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
  MESHLOOM_ASSIGN(const Judge judge, Judge::Make(reference, arguments, tolerances));
  MESHLOOM_ASSIGN(const Graph graph, Rebuild(job, options.pipeline));
  MESHLOOM_ASSIGN(Verdict verdict, judge.Assess(*graph.module));
  if (!verdict.mismatches.empty()) verdict.blame = judge.Blame(job, options.pipeline);
  return verdict;
}

}  // namespace meshloom
