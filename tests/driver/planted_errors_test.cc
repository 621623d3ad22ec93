// Allowances are wide enough for every right result, and narrow enough to catch a wrong one.
// MESHLOOM_CORPUS names other folders of cases than the project's, with colons between them.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <set>

#include <absl/strings/str_split.h>

#include "driver/run/expectation.h"
#include "driver/run/run.h"
#include "ir/evaluator/evaluator.h"
#include "ir/mesh/shards.h"
#include "ir/values/narrow_float.h"
#include "tests/driver/jobs.h"

namespace meshloom {
namespace {

std::set<std::string> CaseFolders() {
  const char* given = std::getenv("MESHLOOM_CORPUS");
  const std::string roots = given != nullptr ? given : InSource("tests/corpus");
  std::set<std::string> folders;
  for (const absl::string_view root : absl::StrSplit(roots, ':')) {
    for (const auto& file : std::filesystem::recursive_directory_iterator(std::string(root))) {
      if (file.path().filename() == "case.json") folders.insert(file.path().parent_path());
    }
  }
  return folders;
}

// With the median of its finite, non-zero elements off by 1%, or by 25% in a type of 16 bits.
std::optional<Literal> WithPlantedError(const Literal& result) {
  const ElementType type = result.shape().type();
  if (!IsFloat(type) || IsFloat8(type)) return std::nullopt;
  Dims places = Sequence(0, result.shape().element_count());
  std::erase_if(places, [&](int64_t i) { return !std::isnormal(result.GetDouble(i)); });
  if (places.empty()) return std::nullopt;
  std::ranges::stable_sort(places, {}, [&](int64_t i) { return std::abs(result.GetDouble(i)); });
  const int64_t median = places[places.size() / 2];
  Literal wrong = CopyOfShards(result, {}, std::nullopt);
  wrong.SetDouble(median, result.GetDouble(median) * (IsNarrowFloat(type) ? 1.25 : 1.01));
  return wrong;
}

// The parameter is whether to compare as --expect does, with XLA's results, or as --check does.
class Allowances : public testing::TestWithParam<bool> {};

TEST_P(Allowances, PassRightResultsAndCatchPlantedErrors) {
  int planted = 0;
  int missed = 0;
  for (const std::string& folder : CaseFolders()) {
    SCOPED_TRACE(folder);
    const CompileJob job = {{folder, Contents(folder + "/module.hlo")}, Ok(LoadTarget("cpu"))};
    const absl::StatusOr<Program> compiled = Compile(job);
    if (absl::IsUnimplemented(compiled.status()) ||
        absl::StrContains(ErrorOf(compiled), "not supported"))
      continue;
    const Program program = Ok(compiled);
    const Graph imported = Ok(BuildGraph(job, ImportPipeline()));
    const std::vector<Literal> arguments =
        ArgumentsFor(program, {.files = {folder + "/inputs.safetensors"}});
    const auto reference = [&](const std::optional<Jitter>& jitter) {
      return Evaluate(*imported.module, arguments, jitter);
    };
    std::vector<std::string> notices;
    Expectation expectation =
        GetParam() ? Expectation(Ok(ReadExpected(program.host.signature.results,
                                                 folder + "/expected.safetensors", notices)),
                                 {}, reference, {.any_compiler = true})
                   : Ok(Expectation::Of(reference, {}, {}));

    std::vector<Literal> results =
        Ok(meshloom::Run(program, BackendKind::kCpu, arguments, {})).results;
    const Verdict verdict = Ok(expectation.Judge(results));
    EXPECT_TRUE(verdict.passed()) << testing::PrintToString(verdict.mismatches);
    for (size_t i = 0; i < results.size(); ++i) {
      std::optional<Literal> wrong = WithPlantedError(results[i]);
      if (!wrong) continue;
      ++planted;
      std::swap(results[i], *wrong);
      if (Ok(expectation.Judge(results)).passed()) {
        ++missed;
        std::cout << "missed in out" << i << " " << wrong->shape().ToString() << " of " << folder
                  << "\n";
      }
      std::swap(results[i], *wrong);
    }
  }
  std::cout << "caught " << planted - missed << " of " << planted << "\n";
  EXPECT_GT(planted, 100);
  EXPECT_LE(100 * missed, planted);
}

INSTANTIATE_TEST_SUITE_P(CheckAndExpect, Allowances, testing::Bool());

}  // namespace
}  // namespace meshloom
