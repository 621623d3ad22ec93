// Runs each tests/golden/<pass>/<name>.hlo as the test <pass>.<name>. README.md has the format.

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <gtest/gtest.h>

#include "codegen/codegen.h"
#include "driver/options.h"
#include "driver/run/expectation.h"
#include "driver/run/run.h"
#include "ir/evaluator/evaluator.h"
#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "ir/values/random_literal.h"
#include "passes/order.h"
#include "runtime/host/printer.h"
#include "runtime/verifier/verifier.h"

namespace meshloom {
namespace {

namespace fs = std::filesystem;

constexpr absl::string_view kSeparator = "// ---- expected ----\n";
constexpr int kSeeds = 2;
constexpr int kCores = 4;  // Of a CPU target, so that plans do not depend on this machine.

struct Settings {
  Passes passes;
  std::string target = "h100";
  CompileOptions options;
  MemoryPlan memory;
  bool show_host = false;
  bool show_kernels = false;
  bool show_remarks = false;
  bool fails = false;
  bool hidden = false;
  bool in_order = false;
  bool evaluate = true;
  std::optional<std::pair<int64_t, int64_t>> integers;
};

absl::StatusOr<Passes> StageOrPass(absl::string_view name) {
  const std::pair<absl::string_view, Passes (*)()> stages[] = {
      {"@import", ImportPipeline},    {"@simplify", SimplifyStage},     {"@expand", ExpandStage},
      {"@partition", PartitionStage}, {"@collective", CollectiveStage}, {"@overlap", OverlapStage},
      {"@rings", RingStage},          {"@layout", LayoutStage},         {"@fusion", FusionStage},
      {"@compile", CompilePipeline},
  };
  for (const auto& [stage, passes] : stages) {
    if (name == stage) return passes();
  }
  return PassesNamed(name);
}

bool ParseOption(absl::string_view word, Settings& settings) {
  const auto [key, value] = std::pair<std::string, std::string>(absl::StrSplit(word, '='));
  const std::string keyword = absl::StrReplaceAll(key, {{"-", "_"}});
  const absl::Status set = SetOption(settings.options, keyword, value.empty() ? "true" : value);
  if (!absl::IsNotFound(set)) return set.ok();
  if (key == "integers") {
    const auto [low, high] = std::pair<std::string, std::string>(absl::StrSplit(value, ':'));
    auto& range = settings.integers.emplace();
    return absl::SimpleAtoi(low, &range.first) && absl::SimpleAtoi(high, &range.second);
  }
  if (key == "byte-price") return absl::SimpleAtod(value, &settings.memory.byte_price);
  if (key == "offload-share") return absl::SimpleAtod(value, &settings.memory.offload_share);
  if (key == "row-blocks") return absl::SimpleAtoi(value, &settings.memory.row_blocks);
  if (key == "target") {
    settings.target = value.ends_with(".textproto") ? MESHLOOM_SOURCE_DIR "/" + value : value;
  } else if (word == "host" || word == "kernels") {
    settings.show_host = true;
    settings.show_kernels |= word == "kernels";
  } else if (word == "remarks") {
    settings.show_remarks = true;
  } else if (word == "in-order") {
    settings.in_order = true;
  } else if (word == "hidden") {
    settings.hidden = true;
  } else if (word == "fails") {
    settings.fails = true;
  } else if (word == "no-evaluation") {
    settings.evaluate = false;
  } else {
    return false;
  }
  return true;
}

std::vector<absl::string_view> WordsOf(absl::string_view line) {
  return absl::StrSplit(line, absl::ByAnyChar(", "), absl::SkipEmpty());
}

absl::StatusOr<Settings> ParseSettings(absl::string_view input) {
  Settings settings;
  for (absl::string_view line : absl::StrSplit(input, '\n')) {
    if (absl::ConsumePrefix(&line, "// passes:")) {
      for (absl::string_view name : WordsOf(line)) {
        MESHLOOM_ASSIGN(const Passes passes, StageOrPass(name));
        settings.passes.insert(settings.passes.end(), passes.begin(), passes.end());
      }
    } else if (absl::ConsumePrefix(&line, "// options:")) {
      for (absl::string_view word : WordsOf(line)) {
        if (!ParseOption(word, settings)) return BadInput("bad option '", word, "'");
      }
    }
  }
  if (settings.passes.empty()) return BadInput("no '// passes:' line names a pass");
  return settings;
}

std::string RemarkLines(const Remarks& remarks) {
  constexpr const char* kKinds[] = {"applied", "declined", "warning"};
  std::string text;
  for (const Remark& remark : remarks) {
    absl::StrAppend(&text, "// ", kKinds[static_cast<int>(remark.kind)], " (", remark.pass, ") ",
                    remark.origin == nullptr ? "" : remark.origin->instruction, ": ",
                    remark.message, "\n");
  }
  return text;
}

// The copy of `op`, made after those of its operands.
Instruction* CopyDepthFirst(const Instruction& op, Computation& to, Instructions& copies) {
  if (copies[op.id()] != nullptr) return copies[op.id()];
  Instructions operands;
  for (const Instruction* operand : op.operands())
    operands.push_back(CopyDepthFirst(*operand, to, copies));
  return copies[op.id()] = to.AddClone(op, operands);
}

// Compilers evaluate a call's arguments in different orders, so the order in which a pass adds
// instructions is not portable. This one follows from the graph alone.
Computation* InDepthFirstOrder(const Computation& original) {
  Computation* copy = original.parent().AddComputation(original.name);
  Instructions copies(original.id_bound());
  for (const Instruction* parameter : original.parameters())
    CopyDepthFirst(*parameter, *copy, copies);
  for (const Instruction* op : original.PostOrder()) {
    if (op->users().empty() && !op->is_root()) CopyDepthFirst(*op, *copy, copies);
  }
  copy->set_root(CopyDepthFirst(*original.root(), *copy, copies));
  return copy;
}

std::unique_ptr<Module> InPortableOrder(const Module& original) {
  std::unique_ptr<Module> module = original.Clone();
  std::map<const Computation*, Computation*> copies;
  for (const Computation* computation : module->PostOrder()) {
    copies[computation] = InDepthFirstOrder(*computation);
    for (Instruction* op : copies[computation]->PostOrder()) {
      for (Computation*& callee : op->called) callee = copies[callee];
    }
  }
  module->set_entry(copies[module->entry()]);
  return module;
}

absl::Status CheckRoundTrip(const Module& module) {
  const std::string text = Print(module);
  MESHLOOM_ASSIGN(const std::unique_ptr<Module> parsed, ParseModule({"printed", text}));
  if (Print(*parsed) == text) return absl::OkStatus();
  return InternalError("printed as\n", text, "and after parsing that, as\n", Print(*parsed));
}

using Arrays = std::vector<Literal>;

Arrays ArgumentsFor(const Module& module, int seed, const Settings& settings) {
  Arrays arguments;
  for (const ArraySpec& spec : SignatureOf(module).arguments) {
    Random random(seed, arguments.size());
    const auto range = IsInteger(spec.shape.type()) ? settings.integers : std::nullopt;
    arguments.push_back(range ? IntegerLiteral(spec.shape, range->first, range->second, random)
                              : RandomLiteral(spec.shape, random));
  }
  return arguments;
}

// Imports no more than the evaluator needs, so that the import passes are checked too.
absl::StatusOr<Arrays> ImportAndEvaluate(const Module& original, int seed, const Settings& settings,
                                         PassContext& context,
                                         const std::optional<Jitter>& jitter = {}) {
  const std::unique_ptr<Module> module = original.Clone();
  if (!module->partitioned) MESHLOOM_TRY(RunPasses(ShardingImportStage(), *module, context));
  const Arrays arguments = ArgumentsFor(*module, seed, settings);
  absl::StatusOr<Arrays> results = Evaluate(*module, arguments, jitter);
  if (!absl::IsUnimplemented(results.status())) return results;
  MESHLOOM_TRY(RunPasses(ImportStage(), *module, context));
  return Evaluate(*module, arguments, jitter);
}

absl::Status CheckSame(const Arrays& actual, Expectation& expectation) {
  MESHLOOM_ASSIGN(const Verdict verdict, expectation.Judge(actual));
  if (!verdict.mismatches.empty()) return InternalError("changed: ", verdict.mismatches[0]);
  return verdict.passed() ? absl::OkStatus()
                          : InternalError("NaN proves nothing: ", verdict.unproven[0]);
}

absl::Status CheckValues(const Module& before, const Module& after,
                         const std::optional<Program>& program, const Settings& settings,
                         PassContext& context) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const auto reference = [&](const std::optional<Jitter>& jitter) {
      return ImportAndEvaluate(before, seed, settings, context, jitter);
    };
    MESHLOOM_ASSIGN(Expectation expected, Expectation::Of(reference, {}, {}));
    MESHLOOM_ASSIGN(const Arrays evaluated, ImportAndEvaluate(after, seed, settings, context));
    if (evaluated.size() != SignatureOf(before).results.size())
      return InternalError("the number of results changed");
    MESHLOOM_TRY(CheckSame(evaluated, expected));
    if (!program) continue;
    const RunOptions options = {.executor = {.poison = Poison::kEveryBuffer}, .check_copies = true};
    MESHLOOM_ASSIGN(const RunReport run,
                    Run(*program, BackendKind::kCpu, ArgumentsFor(after, seed, settings), options));
    const absl::Status same = CheckSame(run.results, expected);
    if (!same.ok()) return InternalError("on the CPU backend, ", same.message());
  }
  return absl::OkStatus();
}

// What belongs below the separator.
absl::StatusOr<std::string> RunFile(const fs::path& path, const std::string& input) {
  MESHLOOM_ASSIGN(const Settings settings, ParseSettings(input));
  MESHLOOM_ASSIGN(Target target, LoadTarget(settings.target));
  if (!target.is_cuda()) target.processors = kCores;
  const CompileJob job = {{path.filename().string(), input}, target, settings.options};
  MESHLOOM_ASSIGN(const auto before, job.module.NewGraph());
  Graph after = {before->Clone()};
  PassContext context = {job.target, job.options, after.remarks};
  context.plan.memory = settings.memory;
  for (const Instruction* op : after.module->entry()->PostOrder()) {
    if (settings.hidden) context.plan.exposed_shares[op->origin] = 0;
  }
  const absl::Status status = RunPasses(settings.passes, *after.module, context);
  if (settings.fails) {
    if (status.ok()) return InternalError("the passes were meant to fail");
    return absl::StrCat(absl::StripTrailingAsciiWhitespace(status.message()), "\n");
  }
  MESHLOOM_TRY(status);
  MESHLOOM_TRY(CheckRoundTrip(*after.module));
  if (!settings.in_order) after.module = InPortableOrder(*after.module);

  std::optional<Program> program;
  if (settings.show_host) {
    MESHLOOM_TRY(OrderInstructions(*after.module, context).status());
    program = {job};
    MESHLOOM_ASSIGN(program->host, GenerateProgram(*after.module, context));
    MESHLOOM_TRY(Verify(program->host, after.remarks));
  }
  std::string output = program ? Print(program->host) : Print(*after.module, {.metadata = false});
  if (program && !settings.show_kernels) {
    output.resize(std::min(output.find("\n\n"), output.size() - 1) + 1);
  }
  if (settings.show_remarks) output += RemarkLines(after.remarks);
  if (settings.evaluate) {
    const absl::Status same = CheckValues(*before, *after.module, program, settings, context);
    if (!same.ok()) return InternalError(same.message(), "\nThe passes made:\n", output);
  }
  return output;
}

class GoldenTest : public testing::Test {
 public:
  explicit GoldenTest(fs::path path) : path_(std::move(path)) {}

  void TestBody() override {
    std::ostringstream contents;
    contents << std::ifstream(path_).rdbuf();
    const auto [input, expected] = std::pair<std::string, std::string>(
        absl::StrSplit(contents.str(), absl::MaxSplits(kSeparator, 1)));
    const absl::StatusOr<std::string> output = RunFile(path_, input);
    ASSERT_TRUE(output.ok()) << path_.string() << ": " << output.status().message();
    if (*output != expected && std::getenv("MESHLOOM_UPDATE_GOLDEN") != nullptr) {
      ASSERT_TRUE(std::ofstream(path_) << input << kSeparator << *output << std::flush);
    } else {
      EXPECT_EQ(*output, expected) << "If the change is meant, run scripts/update-golden.";
    }
  }

 private:
  fs::path path_;
};

int RegisterFiles() {
  std::vector<fs::path> paths;
  for (const auto& entry : fs::recursive_directory_iterator(MESHLOOM_SOURCE_DIR "/tests/golden")) {
    if (entry.path().extension() == ".hlo") paths.push_back(entry.path());
  }
  std::sort(paths.begin(), paths.end());
  for (const fs::path& path : paths) {
    testing::RegisterTest(path.parent_path().filename().c_str(), path.stem().c_str(), nullptr,
                          nullptr, path.c_str(), 1, [path] { return new GoldenTest(path); });
  }
  return paths.size();
}

const int kFileCount = RegisterFiles();

TEST(GoldenFiles, AreFound) { EXPECT_GT(kFileCount, 0); }

}  // namespace
}  // namespace meshloom
