#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/substitute.h>
#include <nlohmann/json.hpp>

#include "driver/explain/graphviz.h"
#include "driver/explain/reports.h"
#include "driver/explain/requirements.h"
#include "driver/explain/unrolled.h"
#include "tests/support/support.h"

namespace meshloom {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

Program ForH100(std::string text, CompileOptions options = {}) {
  return Ok(Compile({{"folder/model.hlo", std::move(text)}, Ok(LoadTarget("h100")), options}));
}

std::string Example() { return Contents(InSource("examples/needless_gather.hlo")); }

// The example with its constraint's op under another name, as the text would quote it.
std::string ExampleWithOp(const std::string& name) {
  return absl::StrReplaceAll(Example(), {{"jit(log_normalizer)/sharding_constraint", name}});
}

TEST(Explain, FindsTheNeedlessGatherByItsPythonLine) {
  const Program program = ForH100(Example());
  EXPECT_THAT(ExplanationText(Explain(program)),
              AllOf(HasSubstr("mesh tp=8"),
                    HasSubstr("1.88 GB      1  all-gather along tp, needless_gather.py:14\n"),
                    HasSubstr("'dot_general.1' met the sharding declared at"),
                    HasSubstr("2.15 GB  temporary"), Not(HasSubstr("debug_info"))));
}

TEST(Explain, ShowsTheGainOnceTheAnnotationIsFixed) {
  const Program program = ForH100(absl::StrReplaceAll(
      Example(), {{R"(<[<@mesh, [{}, {}]>]>)", R"(<[<@mesh, [{}, {\"tp\"}]>]>)"}}));
  const nlohmann::json json = nlohmann::json::parse(ExplanationJson(Explain(program)));
  EXPECT_EQ(json["statistics"]["sent_bytes"], 8192 * 4096 * 2 * 7 / 8 + 2 * (2 * 8192 * 4 * 7 / 8));
  ASSERT_EQ(json["dots"].size(), 1);
  EXPECT_EQ(json["dots"][0]["overlapped"], true);
  EXPECT_GT(json["dots"][0]["predicted_gain_seconds"], 0);
  EXPECT_EQ(json["dots"][0]["source"]["user_line"], 13);
}

TEST(Explain, CountsLoopsFoldsLayersAndMarksOpaqueCalls) {
  const Program program = ForH100(R"(
condition {
  s = (s32[], f32[2048,1024]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  ROOT more = pred[] compare(i, s32[] constant(3)), direction=LT
}
body {
  s = (s32[], f32[2048,1024]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  h = f32[2048,1024] get-tuple-element(s), index=1
  rows.1 = f32[2048,1024] tanh(h), sharding={devices=[4,1]<=[4]}
  columns.1 = f32[2048,1024] sine(rows.1), sharding={devices=[1,4]<=[4]}
  rows.2 = f32[2048,1024] tanh(columns.1), sharding={devices=[4,1]<=[4]}
  columns.2 = f32[2048,1024] sine(rows.2), sharding={devices=[1,4]<=[4]}
  ROOT t = (s32[], f32[2048,1024]) tuple(add(i, s32[] constant(1)), columns.2)
}
ENTRY main {
  p = f32[2048,1024] parameter(0), sharding={devices=[1,4]<=[4]}
  w = (s32[], f32[2048,1024]) while(tuple(s32[] constant(0), p)), condition=condition, body=body
  last = f32[2048,1024] get-tuple-element(w), index=1
  ROOT r = f32[8] custom-call(last), custom_call_target="mystery"
})");
  const Explanation explanation = Explain(program);
  EXPECT_EQ(explanation.collectives.size(), 5);
  EXPECT_LT(FoldLayers(explanation.collectives).size(), 5);
  EXPECT_THAT(
      ExplanationText(explanation),
      AllOf(
          HasSubstr("r at model.hlo:21\n      not costed: the work of the opaque call to mystery"),
          HasSubstr("wrap the call in a shard_map"), HasSubstr(" like it"),
          HasSubstr("debug_info=True")));

  const std::vector<StepTiming> timings = Unroll(program.host, explanation.timeline).timings;
  const Statistics& counts = explanation.counts;
  EXPECT_EQ(counts.collectives, 13);
  EXPECT_GE(timings.size(), counts.collectives + counts.kernels);
  EXPECT_NEAR(std::ranges::max(timings, {}, &StepTiming::end_seconds).end_seconds,
              explanation.timeline.seconds, explanation.timeline.seconds / 20);
}

nlohmann::json JsonOf(const Program& program) {
  return nlohmann::json::parse(ExplanationJson(Explain(program)));
}

std::string Conditional(const char* first, const char* second) {
  return absl::Substitute(R"(HloModule m, replica_count=4
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
idle { ROOT x = f32[4096,4096] parameter(0) }
cheap {
  part = f32[1,4096] slice(f32[4096,4096] parameter(0)), slice={[0:1], [0:4096]}
  all = f32[4,4096] all-gather(part), dimensions={0}, replica_groups={}
  ROOT y = f32[4096,4096] pad(all, f32[] constant(0)), padding=0_4092x0_0
}
dear {
  x = f32[4096,4096] parameter(0)
  d = f32[4096,4096] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT y = all-reduce(tanh(d)), replica_groups={}, to_apply=sum
}
ENTRY main {
  x = f32[4096,4096] parameter(0)
  ROOT c = f32[4096,4096] conditional(s32[] parameter(1), x, x), branch_computations={$0, $1}
})",
                          first, second);
}

TEST(Explain, CostsTheDearestBranchAndListsTheCollectivesOfAll) {
  const nlohmann::json alone = JsonOf(ForH100(Conditional("dear", "idle")))["statistics"];
  EXPECT_GT(alone["predicted_seconds"], 2e-3);
  for (const std::string& text : {Conditional("cheap", "dear"), Conditional("dear", "cheap")}) {
    const Program program = ForH100(text);
    const nlohmann::json json = JsonOf(program);
    for (const char* key : {"predicted_seconds", "flops", "sent_bytes"}) {
      EXPECT_EQ(json["statistics"][key], alone[key]) << key;
    }
    ASSERT_EQ(json["collectives"].size(), 2);
    for (const nlohmann::json& row : json["collectives"]) {
      const bool gathers = row["kind"] == "all-gather";
      EXPECT_EQ(row["sent_bytes_if_taken"], gathers ? 3 * 4096 * 4 : 6 * 4096 * 4096);
      EXPECT_EQ(row["sent_bytes"], gathers ? 0 : 6 * 4096 * 4096);
    }
    EXPECT_THAT(ExplanationText(Explain(program)), HasSubstr("in another branch"));
    EXPECT_TRUE(Violation(Ok(ParseRequirement("all-gather==0")), Explain(program)));
  }
}

// Each trip makes a large temporary and lets it go.
std::string LoopUntil(const char* bound) {
  return absl::Substitute(R"(
condition {
  s = (s32[], f32[64,64], s32[]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  n = s32[] get-tuple-element(s), index=2
  ROOT more = pred[] compare(i, $0), direction=LT
}
body {
  s = (s32[], f32[64,64], s32[]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  h = f32[64,64] get-tuple-element(s), index=1
  n = s32[] get-tuple-element(s), index=2
  a = f32[64,64] dot(h, h), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  b = f32[64,64] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT t = tuple(add(i, s32[] constant(1)), tanh(b), n)
}
ENTRY main {
  start = tuple(s32[] constant(0), f32[64,64] parameter(0), s32[] parameter(1))
  w = while(start), condition=condition, body=body
  ROOT last = f32[64,64] get-tuple-element(w), index=1
})",
                          bound);
}

TEST(Explain, WarnsOfWhatItCannotCost) {
  const Requirement none = Ok(ParseRequirement("warnings==0"));
  EXPECT_FALSE(Violation(none, Explain(ForH100(LoopUntil("s32[] constant(5)")))));
  const std::pair<std::string, const char*> cases[] = {
      {LoopUntil("n"), "length is unknown"},
      {R"(ENTRY e { ROOT r = f32[8] custom-call(), custom_call_target="mystery" })", "mystery"},
      {R"(ENTRY e { ROOT r = f32[2] dynamic-slice(f32[8]{0:S(5)} parameter(0), s32[] parameter(1)), dynamic_slice_sizes={2} })",
       "all of the host array"}};
  for (const auto& [text, cause] : cases) {
    const Program program = ForH100(text);
    EXPECT_THAT(Violation(none, Explain(program)).value_or(""), HasSubstr(cause));
    const std::string report = ExplanationText(Explain(program));
    EXPECT_LT(report.find(cause), report.find("Peak memory"));
  }
}

TEST(Explain, DrawsTheMemoryOfEveryTrip) {
  const Program program = ForH100(LoopUntil("s32[] constant(5)"));
  const std::vector<MemoryLevel> levels = Unroll(program.host, Explain(program).timeline).memory;
  const int64_t most = std::ranges::max(levels, {}, &MemoryLevel::temporary_bytes).temporary_bytes;
  EXPECT_EQ(std::ranges::count(levels, most, &MemoryLevel::temporary_bytes), 5);
  EXPECT_TRUE(std::ranges::is_sorted(levels, {}, &MemoryLevel::seconds));
}

TEST(Explain, TimesTheSlowestBranchAndDrawsTheLargest) {
  const Program program = ForH100(R"(
    large {
      x = f32[4096,4096] parameter(0)
      row = f32[8,4096] slice(x), slice={[0:8], [0:4096]}
      a = f32[4096,4096] dot(row, row), lhs_contracting_dims={0}, rhs_contracting_dims={0}
      t = f32[4096,4096] transpose(a), dimensions={1,0}
      ROOT r = add(a, t)
    }
    slow {
      x = f32[4096,4096] parameter(0)
      ROOT r = power(asinh(power(asinh(power(asinh(x), erf(x))), erf(x))), tan(x))
    }
    ENTRY e {
      x = f32[4096,4096] parameter(0)
      ROOT r = f32[4096,4096] conditional(s32[] parameter(1), x, x), branch_computations={large, slow}
    })");
  const Explanation explanation = Explain(program);
  EXPECT_GT(explanation.counts.flops, 0);
  EXPECT_THAT(ExplanationText(explanation), HasSubstr("for 0 FLOP"));
  EXPECT_THAT(Unroll(program.host, explanation.timeline).memory,
              Contains(testing::Field(&MemoryLevel::temporary_bytes, 4096 * 4096 * 4)));
}

TEST(Explain, CountsTheFlopsOfEveryContraction) {
  EXPECT_EQ(Explain(ForH100(LoopUntil("s32[] constant(5)"))).counts.flops,
            5 * 2 * 2 * 64 * 64 * 64);
  // These are too small for the library. The sum of squares is no dot.
  EXPECT_EQ(Explain(ForH100(R"(
    sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
    ENTRY e {
      x = f32[100,2,3] parameter(0)
      d = f32[100,2,2] dot(x, x), lhs_batch_dims={0}, rhs_batch_dims={0},
        lhs_contracting_dims={2}, rhs_contracting_dims={2}
      ROOT r = f32[100] reduce(multiply(d, d), f32[] constant(0)), dimensions={1,2}, to_apply=sum
    })"))
                .counts.flops,
            2 * 100 * 2 * 2 * 3);
}

TEST(Explain, CostsAKernelByItsInstructionsWhereTheyTakeLonger) {
  const auto seconds = [](const char* expression) {
    const std::string text =
        absl::StrCat("ENTRY e { x = bf16[8192,8192] parameter(0)  ROOT y = ", expression, " }");
    return Explain(ForH100(text)).timeline.kernel_seconds;
  };
  EXPECT_EQ(seconds("exponential(x)"), seconds("negate(x)"));
  EXPECT_GT(seconds("power(asinh(x), erf(x))"), 3 * seconds("negate(x)"));
}

TEST(Explain, SaysFirstWhetherItFitsAndSpendsLinesOnWhatCosts) {
  const auto first_line = [](const std::string& text) { return text.substr(0, text.find('\n')); };
  const std::string train = Contents(InSource("benchmarks/h100/gpt3_mlp_train_tp8.hlo"));
  const Program program = ForH100(train);
  const Explanation explanation = Explain(program);
  const Timeline& time = explanation.timeline;
  EXPECT_GT(time.matmul_seconds, 0.8 * time.seconds);
  EXPECT_LT(time.waiting_seconds(), 0.02 * time.seconds);
  const std::string brief = ExplanationText(explanation);
  EXPECT_THAT(first_line(brief), HasSubstr(": fits, needing "));
  EXPECT_THAT(brief, AllOf(HasSubstr("under 1% of the step\n"), Not(HasSubstr("along tp"))));
  EXPECT_THAT(ExplanationText(explanation, /*all_rows=*/true), HasSubstr("along tp"));

  CompileJob job = program.job;
  job.options.memory_limit = 1'000'000;
  const Program large = Ok(CompileWhetherItFits(job));
  EXPECT_THAT(first_line(ExplanationText(Explain(large))),
              AllOf(HasSubstr("does not fit"), HasSubstr("1 MB limit")));
  EXPECT_EQ(JsonOf(large)["fits"], false);
}

TEST(Explain, PointsAtTheUsersOwnFrame) {
  const nlohmann::json work = JsonOf(ForH100(R"hlo(HloModule m
FileNames
1 "/home/me/model.py"
2 "/venv/lib/python3.12/site-packages/flax/linen/linear.py"
FunctionNames
1 "f"
FileLocations
1 {file_name_id=1 function_name_id=1 line=30}
2 {file_name_id=1 function_name_id=1 line=12}
3 {file_name_id=2 function_name_id=1 line=287}
StackFrames
1 {file_location_id=1 parent_frame_id=1}
2 {file_location_id=2 parent_frame_id=2}
3 {file_location_id=3 parent_frame_id=3}

silu { ROOT y = exponential(f32[64,64] parameter(0)), metadata={op_name="exp"} }
ENTRY e {
  x = f32[64,64] parameter(0)
  d = f32[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0},
    metadata={op_name="Dense_0/dot_general" stack_frame_id=3}
  ROOT s = f32[64,64] call(d), to_apply=silu, metadata={op_name="jit(silu)" stack_frame_id=1}
})hlo"))["work"];
  ASSERT_EQ(work.size(), 2);
  EXPECT_EQ(work[0]["source"]["user_file"], "/home/me/model.py");
  EXPECT_EQ(work[0]["source"]["user_line"], 12);
  EXPECT_EQ(work[1]["source"]["op"], "jit(silu)/exp");
  EXPECT_EQ(work[1]["source"]["user_line"], 30);
}

TEST(Explain, AccountsForEveryByteOfTheCorpus) {
  int64_t collectives = 0;
  for (const char* suite : {"core", "spmd", "overlap"}) {
    for (const auto& entry :
         std::filesystem::directory_iterator(InSource("tests/corpus/") + suite)) {
      SCOPED_TRACE(entry.path().string());
      const Program program = ForH100(Contents(entry.path() / "module.hlo"),
                                      {.collective_matmul = CollectiveMatmul::kAlways});
      const nlohmann::json json = nlohmann::json::parse(ExplanationJson(Explain(program)));
      int64_t bytes = 0;
      for (const nlohmann::json& row : json["collectives"]) {
        ++collectives;
        bytes += row["sent_bytes"].get<int64_t>();
        EXPECT_NE(row["cause"], "") << row;
        EXPECT_GT(row["source"]["line"], 0) << row;
      }
      EXPECT_EQ(bytes, json["statistics"]["sent_bytes"]);
    }
  }
  EXPECT_GT(collectives, 20);
}

TEST(Explain, ChecksRequirements) {
  const Program program = ForH100(Example(), {.collective_matmul = CollectiveMatmul::kNever});
  const Explanation explanation = Explain(program);
  const std::pair<const char*, const char*> cases[] = {
      {"sent_bytes<=2GB", "holds"},
      {"sent_bytes == 1937768448", "holds"},
      {"sent_bytes<1937768448", "needless_gather.py:14"},
      {"all-gather==0", "all-gather is 2"},
      {"all-gather!=2", "all-gather is 2"},
      {"all-reduce_bytes<=0", "holds"},
      {"devices>=8", "holds"},
      {"devices>8", "devices is 8"},
      {"temp_bytes<1GiB", "2.15 GB  temporary"},
      {"argument_bytes<1MB", "argument table.1"},
      {"matmuls==0", "1 matmul for"},
      {"windowed_loops>0", "turned off"},
      {"predicted_seconds<1s", "holds"},
      {"predicted_exposed_seconds<1ms", "all-gather along tp"},
      {"sent_byte<1", "did you mean 'sent_bytes'"},
      {"sent_bytes=1", "is not a condition"},
      {"sent_bytes", "is not a condition"},
      {"kernels<1GB", "is not a count"},
      {"predicted_seconds<nan", "is not a time"},
  };
  for (const auto& [text, expected] : cases) {
    const absl::StatusOr<Requirement> requirement = ParseRequirement(text);
    EXPECT_THAT(requirement.ok() ? Violation(*requirement, explanation).value_or("holds")
                                 : ErrorOf(requirement),
                HasSubstr(expected))
        << text;
  }
}

TEST(Explain, KeepsNamesAsText) {
  const Program program = ForH100(ExampleWithOp(R"(\033[2J\377)"));
  EXPECT_THAT(ExplanationText(Explain(program)), HasSubstr("?[2J"));
  EXPECT_TRUE(nlohmann::json::accept(ExplanationJson(Explain(program))));

  Graph graph = Ok(BuildGraph(program.job, PipelineBeforeOverlap()));
  graph.module->entry()->name = R"(a"&b\)";
  EXPECT_THAT(Graphviz(*graph.module), AllOf(HasSubstr(R"(label="a\"&amp;b\\";)"),
                                             HasSubstr("along tp"), HasSubstr(" -> ")));
}

TEST(Explain, PageWorksInChromium) {
  if (std::system("command -v chromium-headless-shell >/dev/null") != 0) {
    GTEST_SKIP() << "needs chromium-headless-shell";
  }
  const std::string name = "</script><b>";
  const Program program = ForH100(ExampleWithOp(name));
  const Scratch scratch;
  scratch.Write("page.html",
                absl::StrCat(Ok(ExplanationHtml(Explain(program))), "<script>",
                             Contents(InSource("tests/explain/drive_page.js")), "</script>"));
  // Chromium's sandbox cannot start as root, which CI is. No host name resolves: the page is
  // offline.
  const std::string command = absl::StrCat(
      "cd '", scratch.path(), "' && chromium-headless-shell --no-sandbox --user-data-dir=profile ",
      "--host-resolver-rules='MAP * ~NOTFOUND' --window-size=1280,900 --dump-dom ",
      "\"file://$PWD/page.html\" >dom 2>log");
  ASSERT_EQ(std::system(command.c_str()), 0) << Contents(scratch / "log");
  const std::vector<std::string> parts = absl::StrSplit(Contents(scratch / "dom"), ':');
  std::string text;
  ASSERT_TRUE(parts.size() == 3 && absl::Base64Unescape(parts[1], &text))
      << Contents(scratch / "log");

  const nlohmann::json seen = nlohmann::json::parse(text);
  EXPECT_THAT(seen["ops"].get<std::vector<std::string>>(), Contains(name));
  EXPECT_EQ(seen["bold"], 0);
  EXPECT_THAT(seen["largestFirst"], ElementsAre("1.88 GB", "58.7 MB"));
  EXPECT_THAT(seen["smallestFirst"], ElementsAre("58.7 MB", "1.88 GB"));
  EXPECT_THAT(seen["tip"].get<std::string>(), AllOf(HasSubstr("all-gather"), HasSubstr(name)));
  EXPECT_EQ(seen["zoomsIn"], true);
  EXPECT_EQ(seen["zoomsOut"], true);
}

}  // namespace
}  // namespace meshloom
