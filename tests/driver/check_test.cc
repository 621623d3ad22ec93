#include "driver/run/check.h"

#include <algorithm>
#include <variant>

#include "codegen/codegen.h"
#include "ir/builder.h"
#include "runtime/verifier/verifier.h"
#include "tests/driver/jobs.h"

namespace meshloom {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Verdict Check(const Program& program, const CheckOptions& options = {},
              const InputSources& sources = {}) {
  const Graph imported = Ok(BuildGraph(program.job, ImportPipeline()));
  return Ok(CheckProgram(program, BackendKind::kCpu, *imported.module,
                         ArgumentsFor(program, sources), {}, options));
}

// Compiles with `pass` planted after partitioning.
Verdict CheckWith(const Pass& pass, const std::string& path) {
  CheckOptions options = {.pipeline = PipelineBeforeOverlap()};
  options.pipeline.push_back(pass);
  std::ranges::copy(PipelineAfterOverlap(), std::back_inserter(options.pipeline));
  Program program = {.job = JobFor(path)};
  const Graph graph = Ok(BuildGraph(program.job, options.pipeline));
  PassContext context = {program.job.target, program.job.options, program.remarks};
  program.host = Ok(GenerateProgram(*graph.module, context));
  return Check(program, options);
}

absl::StatusOr<bool> LogisticToTanh(Module& module, PassContext& /*context*/) {
  for (Instruction* op : module.entry()->PostOrder()) {
    if (op->is(Opcode::kLogistic))
      op->ReplaceWith(Builder(*op).Unary(Opcode::kTanh, op->operand(0)));
  }
  return true;
}

absl::StatusOr<bool> DropAllReduces(Module& module, PassContext& /*context*/) {
  for (Instruction* op : module.entry()->PostOrder()) {
    if (op->is(Opcode::kAllReduce)) op->ReplaceWith(op->operand(0));
  }
  return true;
}

TEST(Check, NamesThePassThatPlantedAWrongRewrite) {
  const Verdict verdict = CheckWith({"logistic-to-tanh", LogisticToTanh}, "examples/mlp.hlo");
  EXPECT_THAT(verdict.mismatches,
              ElementsAre(AllOf(HasSubstr("out0 f32[256,128]: "),
                                ContainsRegex("at .[0-9]+,[0-9]+. is .*, expected "))));
  EXPECT_THAT(verdict.blame, HasSubstr("first differ after the pass 'logistic-to-tanh'"));
}

TEST(Check, FindsCopiesThatDisagree) {
  const Verdict verdict = CheckWith({"drop-sums", DropAllReduces}, "examples/train_step.hlo");
  EXPECT_THAT(verdict.mismatches, ElementsAre(HasSubstr("on device 1 differs")));
  EXPECT_THAT(verdict.blame, HasSubstr("'drop-sums'"));
}

TEST(Check, PoisonExposesAMissingStep) {
  Program program = Ok(Compile(JobFor("examples/mlp.hlo")));
  EXPECT_THAT(Check(program).mismatches, IsEmpty());
  Block& steps = program.host.steps;
  steps.erase(std::ranges::find_if(
      steps, [](const Step& step) { return std::holds_alternative<Collective>(step.action); }));
  const Verdict verdict = Check(program);
  EXPECT_THAT(verdict.mismatches, ElementsAre(HasSubstr("is nan")));
  EXPECT_THAT(verdict.blame, HasSubstr("code generation"));
}

TEST(Check, SaysWhenNansProvedNothing) {
  const Verdict verdict =
      Check(Ok(Compile(JobFor("examples/mlp.hlo"))), {}, {.fills = {Ok(ParseFill("x=nan"))}});
  EXPECT_THAT(verdict.mismatches, IsEmpty());
  EXPECT_FALSE(verdict.passed());
  EXPECT_THAT(verdict.unproven, ElementsAre(HasSubstr("NaN on both sides")));
}

TEST(HostVerifier, MissesNoWaitThatARingNeeds) {
  const Program program = Ok(Compile(JobFor("tests/corpus/core/gather_matmul_tp4/module.hlo")));
  ASSERT_EQ(program.host.windowed_loops, 1);
  int waits = 0;
  for (size_t i = 0; i < program.host.steps.size(); ++i) {
    if (!std::holds_alternative<Wait>(program.host.steps[i].action)) continue;
    HostProgram faulty = program.host;
    faulty.steps.erase(faulty.steps.begin() + i);
    Remarks warnings;
    EXPECT_THAT(ErrorOf(Verify(faulty, warnings)), HasSubstr("no event orders")) << "step " << i;
    ++waits;
  }
  EXPECT_GE(waits, 2);
}

}  // namespace
}  // namespace meshloom
