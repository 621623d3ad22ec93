#include "driver/saved/saved_program.h"

#include <filesystem>
#include <set>

#include <nlohmann/json.hpp>

#include "driver/run/run.h"
#include "ir/values/compare.h"
#include "runtime/host/printer.h"
#include "tests/driver/jobs.h"

namespace meshloom {
namespace {

std::set<std::string> CorpusCases() {
  std::set<std::string> cases;
  for (const auto& file : std::filesystem::recursive_directory_iterator(InSource("tests/corpus"))) {
    if (file.path().filename() != "case.json") continue;
    cases.insert(file.path().parent_path().lexically_relative(MESHLOOM_SOURCE_DIR));
  }
  return cases;
}

TEST(SavedProgram, EveryCorpusCaseIsRightAndKeepsItsBits) {
  ASSERT_GT(CorpusCases().size(), 50);
  for (const std::string& folder : CorpusCases()) {
    SCOPED_TRACE(folder);
    const Program program = Ok(Compile(JobFor(folder + "/module.hlo", CollectiveMatmul::kAuto)));
    const Program loaded = Ok(ParseSavedProgram(Ok(SerializeProgram(program)))).program.value();
    EXPECT_EQ(Print(loaded.host), Print(program.host));

    const std::vector<Literal> arguments =
        ArgumentsFor(program, {.files = {InSource(folder + "/inputs.safetensors")}});
    const std::vector<Literal> results =
        Ok(meshloom::Run(program, BackendKind::kCpu, arguments, {})).results;
    EXPECT_TRUE(Ok(meshloom::Run(loaded, BackendKind::kCpu, arguments, {.repeats = 2})).results ==
                results);

    std::vector<std::string> notices;
    const auto expected = Ok(ReadExpected(program.host.signature.results,
                                          InSource(folder + "/expected.safetensors"), notices));
    const auto limits =
        nlohmann::json::parse(Contents(InSource(folder + "/case.json")))["tolerance"];
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& limit = limits.at(absl::StrCat("out", i));
      EXPECT_EQ(CompareArrays(results[i], expected[i].value(), {limit[0], limit[1]}).mismatch,
                std::nullopt);
    }
  }
}

TEST(SavedProgram, RefusesDamageAndNewerVersions) {
  const std::string bytes = Ok(SerializeProgram(Ok(Compile(JobFor("examples/train_step.hlo")))));
  for (size_t i = 12; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 4;
    ASSERT_THAT(ErrorOf(ParseSavedProgram(flipped)), testing::HasSubstr("damaged")) << i;
    ASSERT_THAT(ErrorOf(ParseSavedProgram(bytes.substr(0, i))), testing::HasSubstr("damaged")) << i;
  }
  std::string newer = bytes;
  newer[8] = 2;
  EXPECT_THAT(ErrorOf(ParseSavedProgram(newer)), testing::HasSubstr("from a newer meshloom"));
}

TEST(SavedProgram, IsVerifiedAgain) {
  Program program = Ok(Compile(JobFor("examples/mlp.hlo")));
  std::erase_if(program.host.steps,
                [](const Step& step) { return std::holds_alternative<Wait>(step.action); });
  EXPECT_THAT(ErrorOf(ParseSavedProgram(Ok(SerializeProgram(program)))),
              testing::HasSubstr("no event orders"));
}

// The fixture is examples/train_step.hlo, saved by release 0.1.0 with --collective-matmul=never.
TEST(SavedProgram, RecompilesFormatVersionOne) {
  SavedProgram saved = Ok(ReadModuleOrProgram(InSource("tests/driver/version1.meshloom")));
  EXPECT_EQ(saved.job.options.collective_matmul, CollectiveMatmul::kNever);
  std::string notice;
  EXPECT_FALSE(TakeIfCurrent(saved, saved.job, notice));
  EXPECT_THAT(notice, testing::HasSubstr("another build of meshloom (release 0.1.0)"));
  const Program program = Ok(Compile(saved.job));
  const std::vector<Literal> ones = ArgumentsFor(program, {.fills = {Ok(ParseFill("*=ones"))}});
  // Each of 32 rows guesses 4 for a target of 1.
  EXPECT_EQ(Ok(meshloom::Run(program, BackendKind::kCpu, ones, {})).results[1].GetDouble(0),
            32 * 9);
}

}  // namespace
}  // namespace meshloom
