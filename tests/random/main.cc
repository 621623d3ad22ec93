// Tries many random programs, and saves each kind of failure as a small module with its inputs.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include <CLI/CLI.hpp>
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ir/text/printer.h"
#include "runtime/tensor_files/tensor_file.h"
#include "tests/random/trial.h"

namespace meshloom::random_programs {
namespace {

struct Settings {
  uint64_t first_seed = 1;
  int64_t count = 200;
  BackendKind backend = BackendKind::kCpu;
  std::string folder = "random-failures";
  bool full_size = false;
  bool only_attention = false;
  int examples = 1;
  int timeout_seconds = 120;
};

// What went wrong, or nothing. A child process does the work, so a crash or a hang is a finding.
std::string CheckApart(const Trial& trial, const Settings& settings) {
  int ends[2];
  std::fflush(stdout);
  const pid_t child = pipe(ends) == 0 ? fork() : -1;
  if (child < 0) {
    std::perror("random_programs");
    std::exit(3);
  }
  if (child == 0) {
    alarm(settings.timeout_seconds);
    const std::string message(Check(trial, settings.backend).message());
    // Not _exit: the emulator and the sanitizers report as the process ends.
    std::exit(write(ends[1], message.data(), message.size()) < 0 ? 3 : 0);
  }
  close(ends[1]);
  std::string message;
  char buffer[4096];
  for (ssize_t n; (n = read(ends[0], buffer, sizeof(buffer))) > 0;) message.append(buffer, n);
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) return absl::StrCat("killed: ", strsignal(WTERMSIG(status)));
  return message.empty() && status != 0 ? absl::StrCat("exit status ", WEXITSTATUS(status))
                                        : message;
}

// Failures are of one kind if their first lines have the same words, shapes and numbers aside.
std::string KindOf(absl::string_view message) {
  std::string kind;
  for (absl::string_view word : absl::StrSplit(message.substr(0, message.find('\n')), ' ')) {
    if (std::ranges::none_of(word, absl::ascii_isdigit)) absl::StrAppend(&kind, word, " ");
  }
  return kind;
}

absl::Status Save(const Trial& trial, const std::string& message, const Settings& settings) {
  MESHLOOM_TRY(CreateFolder(settings.folder));
  const std::string stem =
      absl::StrCat(settings.folder, "/", Name(settings.backend), "_", trial.seed);
  std::string text = absl::StrCat("// meshloom compile ", stem, ".hlo");
  if (!trial.full_size) {
    NamedTensors inputs;
    for (const Literal& value : trial.arguments)
      inputs.push_back({absl::StrCat("arg", inputs.size()), value});
    MESHLOOM_TRY(WriteTensorFile(stem + ".safetensors", inputs));
    text = absl::StrCat(
        "// meshloom run ", stem, ".hlo --inputs=", stem, ".safetensors --check",
        IsAttention(trial.seed) ? absl::StrCat(" --rtol=", kAttentionRtol) : " --rtol=0 --atol=0",
        " --seed=", trial.seed, " --backend=", Name(settings.backend));
  }
  absl::StrAppend(&text, " ", Flags(trial, settings.backend), "\n");
  for (absl::string_view line : absl::StrSplit(message, '\n'))
    absl::StrAppend(&text, "// ", line, "\n");
  std::printf("%s\n", text.c_str());
  return WriteFile(stem + ".hlo", {text, Print(*trial.module)});
}

absl::StatusOr<bool> TryAll(const Settings& settings) {
  std::map<std::string, int64_t> kinds;
  int64_t failures = 0;
  const uint64_t step = settings.only_attention ? kAttentionPeriod : 1;
  for (int64_t i = 0; i < settings.count; ++i) {
    const uint64_t seed = (settings.first_seed + step - 1) / step * step + i * step;
    absl::StatusOr<Trial> trial = Generate(seed, settings.full_size);
    if (!trial.ok()) return InternalError("seed ", seed, ": ", trial.status().message());
    std::string message = CheckApart(*trial, settings);
    if (message.empty()) continue;
    ++failures;
    const std::string kind = KindOf(message);
    if (++kinds[kind] > settings.examples) continue;
    const Trial small = Shrink(*std::move(trial), [&](const Trial& candidate) {
      const std::string outcome = CheckApart(candidate, settings);
      if (outcome.empty() || KindOf(outcome) != kind) return false;
      message = outcome;
      return true;
    });
    MESHLOOM_TRY(Save(small, message, settings));
  }
  std::string summary;
  for (const auto& [kind, count] : kinds) absl::StrAppend(&summary, count, " x ", kind, "\n");
  absl::StrAppend(
      &summary, settings.count - failures, " of ", settings.count, " programs ",
      settings.full_size ? "compile" : absl::StrCat("agree on ", Name(settings.backend)));
  std::puts(summary.c_str());
  return failures == 0;
}

}  // namespace
}  // namespace meshloom::random_programs

int main(int argc, char** argv) {
  using meshloom::BackendKind;
  meshloom::random_programs::Settings settings;
  const std::map<std::string, BackendKind> backends = {{"cpu", BackendKind::kCpu},
                                                       {"cuda", BackendKind::kCuda},
                                                       {"reference", BackendKind::kReference}};
  std::string backend = "cpu";
  CLI::App app("Holds random programs against the reference evaluator.");
  app.option_defaults()->always_capture_default()->take_last();
  app.add_option("--seed", settings.first_seed, "The first program's seed; the others count up");
  app.add_option("--count", settings.count, "How many programs")->check(CLI::PositiveNumber);
  app.add_option("--backend", backend, "Where to run; reference tries the passes alone")
      ->check(CLI::IsMember(backends));
  app.add_flag("--full-size", settings.full_size,
               "Only compile, at real sizes on up to 512 devices");
  app.add_flag("--attention", settings.only_attention, "Only the programs that are attention");
  app.add_option("--failures", settings.folder, "The folder for shrunk failures");
  app.add_option("--examples", settings.examples, "How many failures of each kind to shrink");
  app.add_option("--timeout", settings.timeout_seconds, "Seconds after which a program has hung");
  CLI11_PARSE(app, argc, argv);
  settings.backend = backends.at(backend);

  const absl::StatusOr<bool> agreed = meshloom::random_programs::TryAll(settings);
  if (agreed.ok()) return *agreed ? 0 : 1;
  std::fprintf(stderr, "error: %s\n", std::string(agreed.status().message()).c_str());
  return 3;
}
