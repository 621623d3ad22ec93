// What follows from the tables of ops and options, and from a module's stage.

#include <cstring>
#include <set>

#include "driver/options.h"
#include "driver/pipeline.h"
#include "driver/program.h"
#include "ir/ops/op_table.h"
#include "ir/verifier.h"
#include "tests/support/support.h"

namespace meshloom {
namespace {

using testing::HasSubstr;

TEST(Ops, EveryOpcodeHasOneRow) {
  std::set<std::string> names;
  for (const OpInfo& row : AllOps()) {
    ASSERT_NE(row.name, nullptr) << "opcode " << &row - AllOps().data();
    EXPECT_TRUE(names.insert(row.name).second) << row.name;
    if (!row.decomposition) continue;
    EXPECT_EQ(Ok(PassesNamed(row.decomposition->pass)).size(), 1);
    EXPECT_TRUE(row.decomposition->stage <= ModuleStage::kExpanded || row.factors != nullptr);
  }
}

TEST(Options, EachIsSetFromTextAndSaved) {
  std::set<std::string> saved = {SaveOptions({})};
  for (const OptionInfo& row : AllOptions()) {
    CompileOptions options;
    const char* value = row.kind == OptionInfo::kChoice ? strrchr(row.choices, '|') + 1 : "1";
    ASSERT_EQ(SetOption(options, row.name, value), absl::OkStatus());
    EXPECT_TRUE(saved.insert(SaveOptions(options)).second) << row.name;
    EXPECT_EQ(Ok(LoadSavedOptions(SaveOptions(options))), options) << row.name;
    EXPECT_THAT(SetOption(options, row.name, "-3").message(), HasSubstr("'-3'"));
  }
}

// As 0.1.0 wrote them.
TEST(Options, KeepTheirSavedNumbers) {
  const CompileOptions options = {4, CollectiveMatmul::kNever, true, true, true, 300};
  EXPECT_EQ(SaveOptions(options), "\x08\x04\x10\x02\x18\x01\x20\x01\x28\x01\x30\xAC\x02");
  EXPECT_FALSE(LoadSavedOptions("\x10\x03").ok());
}

TEST(Stages, HoldAModuleToWhatTheyPromise) {
  const CompileJob job = {{"m.hlo", "ENTRY e { ROOT t = topk(f32[8] parameter(0)), k=2 }"},
                          Ok(LoadTarget("cpu"))};
  Graph graph = Ok(BuildGraph(job, PipelineBeforeOverlap()));
  EXPECT_EQ(graph.module->stage, ModuleStage::kPartitioned);
  graph.module->stage = ModuleStage::kLaidOut;
  EXPECT_THAT(Verify(*graph.module).message(), HasSubstr("topk is still there"));

  graph = Ok(BuildGraph(job, CompilePipeline()));
  EXPECT_EQ(graph.module->stage, ModuleStage::kFused);
  PassContext context = {job.target, job.options, graph.remarks};
  EXPECT_THAT(RunPasses(SimplifyStage(), *graph.module, context).message(), HasSubstr("layouts"));
  EXPECT_EQ(Ok(BuildGraph(job, FusionStage())).module->stage, ModuleStage::kParsed);
}

}  // namespace
}  // namespace meshloom
