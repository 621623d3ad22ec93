#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>

#include "benchmarks/cases.h"
#include "codegen/codegen.h"
#include "driver/pipeline.h"
#include "frontend/read_module.h"
#include "ir/text/printer.h"

namespace meshloom {
namespace {

// Times `work` on a fresh copy of `input` each time.
void RegisterOnModule(const std::string& name, std::shared_ptr<const Module> input,
                      const Target& target,
                      std::function<absl::Status(Module&, PassContext&)> work) {
  benchmark::RegisterBenchmark(name.c_str(), [=](benchmark::State& state) {
    const CompileOptions options;
    for ([[maybe_unused]] auto iteration : state) {
      state.PauseTiming();
      const std::unique_ptr<Module> module = input->Clone();
      Remarks remarks;
      PassContext context{target, options, remarks};
      state.ResumeTiming();
      if (!Succeeded(state, work(*module, context))) break;
    }
  })->Unit(benchmark::kMicrosecond);
}

SourceText Contents(const std::string& path) {
  return {path, (std::ostringstream() << std::ifstream(path).rdbuf()).str()};
}

}  // namespace

void RegisterReading(const std::string& path) {
  const std::string name = "read/" + std::filesystem::path(path).filename().string();
  benchmark::RegisterBenchmark(name.c_str(), [source = Contents(path)](benchmark::State& state) {
    for ([[maybe_unused]] auto iteration : state) {
      absl::StatusOr<std::unique_ptr<Module>> module = ReadModule(source);
      if (!Succeeded(state, module.status())) break;
      state.PauseTiming();
      module->reset();
      state.ResumeTiming();
    }
    state.SetBytesProcessed(state.iterations() * source.text.size());
  })->Unit(benchmark::kMicrosecond);
}

absl::Status RegisterCompilerCases() {
  const std::string path = MESHLOOM_SOURCE_DIR "/benchmarks/h100/llama70b_block_train_tp8.hlo";
  RegisterReading(path);

  MESHLOOM_ASSIGN(const Target target, LoadTarget("h100"));
  MESHLOOM_ASSIGN(const std::unique_ptr<Module> module, ReadModule(Contents(path)));
  RegisterOnModule("print", module->Clone(), target, [](Module& parsed, PassContext&) {
    benchmark::DoNotOptimize(Print(parsed));
    return absl::OkStatus();
  });

  // Each pass is timed on the graph that the pipeline hands it.
  const CompileOptions options;
  Remarks remarks;
  PassContext context{target, options, remarks};
  int number = 0;
  for (const Pass& pass : CompilePipeline()) {
    RegisterOnModule(
        absl::StrCat("pass/", ++number, "/", pass.name), module->Clone(), target,
        [pass](Module& input, PassContext& own) { return pass.run(input, own).status(); });
    MESHLOOM_TRY(pass.run(*module, context).status());
  }
  RegisterOnModule(
      "generate-program", module->Clone(), target,
      [](Module& fused, PassContext& own) { return GenerateProgram(fused, own).status(); });
  return absl::OkStatus();
}

}  // namespace meshloom
