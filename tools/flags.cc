#include "tools/flags.h"

#include <algorithm>
#include <functional>
#include <utility>

#include <CLI/CLI.hpp>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include "driver/near_miss.h"
#include "driver/options.h"
#include "driver/saved/build_identity.h"
#include "driver/units.h"
#include "ir/limits.h"

namespace meshloom {
namespace {

using Parse = std::function<absl::Status(const std::string&)>;

// Declares a command's flags. Values are parsed here and not by CLI11, so that every message has
// one style.
class FlagSet {
 public:
  explicit FlagSet(CLI::App& command) : command_(command) {}

  void Switch(const std::string& name, bool& value, const std::string& help) {
    command_.add_flag(name, value, help);
  }

  void Text(const std::string& name, const std::string& kind, std::string& value,
            const std::string& help) {
    Value(name, kind, help, [&value](const std::string& text) {
      value = text;
      return text.empty() ? BadInput("the value is empty") : absl::OkStatus();
    });
  }

  // Without a value, it is standard output.
  void OptionalFile(const std::string& name, std::string& path, const std::string& help) {
    command_.add_flag(name + "{-}", path, help);
  }

  void List(const std::string& name, const std::string& kind, std::vector<std::string>& values,
            const std::string& help) {
    command_.add_option(name, values, help)->type_name(kind)->allow_extra_args(false);
  }

  void Integer(const std::string& name, auto& value, int64_t low, int64_t high,
               const std::string& help) {
    Value(name, "N", help, [&value, low, high](const std::string& text) -> absl::Status {
      MESHLOOM_ASSIGN(value, ParseInteger(text, low, high));
      return absl::OkStatus();
    });
  }

  void Real(const std::string& name, auto& value, const std::string& help) {
    Value(name, "X", help, [&value](const std::string& text) {
      double number = 0;
      if (!absl::SimpleAtod(text, &number) || !(number >= 0)) {
        return BadInput("'", text, "' is not a number of zero or more");
      }
      value = number;
      return absl::OkStatus();
    });
  }

  // `words` name the values of `Enum`, from `first` on.
  template <typename Enum>
  void Choice(const std::string& name, auto& value, Enum first,
              const std::vector<std::string>& words, const std::string& help) {
    Value(name, absl::StrJoin(words, "|"), help,
          [&value, first, words](const std::string& text) -> absl::Status {
            MESHLOOM_ASSIGN(const int64_t position, ParseChoice(text, words));
            value = static_cast<Enum>(static_cast<int>(first) + position);
            return absl::OkStatus();
          });
  }

  void Option(const OptionInfo& row, std::map<std::string, std::string>& given) {
    const auto keep = [&given, name = row.name](const std::string& text) {
      CompileOptions scratch;
      return SetOption(scratch, name, given[name] = text);
    };
    if (row.kind == OptionInfo::kSwitch) {
      const auto turn = [keep](int64_t count) { keep(count > 0 ? "true" : "false").IgnoreError(); };
      command_.add_flag_function(FlagOf(row), turn, row.help);
    } else if (row.kind == OptionInfo::kChoice) {
      Value(FlagOf(row), row.choices, row.help, keep);
    } else {
      Value(FlagOf(row), row.kind == OptionInfo::kSize ? "SIZE" : "N", row.help, keep);
    }
  }

 private:
  void Value(const std::string& name, const std::string& kind, const std::string& help,
             const Parse& parse) {
    const auto apply = [name, parse](const CLI::results_t& texts) {
      const absl::Status status = parse(texts.back());
      if (!status.ok()) throw CLI::ValidationError(name, std::string(status.message()));
      return true;
    };
    command_.add_option(name, apply, help)->type_name(kind)->take_last();
  }

  CLI::App& command_;
};

void AddCommonFlags(FlagSet set, Flags& flags) {
  set.Text("--target", "cpu|a100|h100|h200|b200|FILE", flags.target,
           "The hardware to compile for (default: this machine)");
  for (const OptionInfo& row : AllOptions()) set.Option(row, flags.options);
  set.Text("--dump-dir", "DIR", flags.dump_dir, "Write the graph after each pass here");
  set.Text("--cache-dir", "DIR", flags.cache_dir, "Keep compiled programs here, and reuse them");
}

void AddRunFlags(FlagSet set, Flags& flags) {
  constexpr int64_t kMaxRuns = 100'000'000;
  set.Choice("--backend", flags.backend, BackendKind::kAuto, {"auto", "cpu", "cuda", "reference"},
             "What to run on (default: auto, CUDA if it is usable)");
  set.List("--inputs", "[NAME=]FILE", flags.inputs,
           "Arguments, in a safetensors, .npz or .npy file; may be repeated");
  set.List("--fill", "NAME=RECIPE", flags.fills,
           "Make the arguments that match NAME: zeros, ones, a number, uniform[:LOW,HIGH], "
           "normal[:MEAN,DEVIATION] or int:LOW,HIGH; may be repeated");
  set.Integer("--seed", flags.seed, 0, INT64_MAX,
              "Seeds random arguments and --check's stream orders (default: 0)");
  set.Text("--output", "FILE", flags.output, "Write the results: safetensors, .npz or .npy");
  set.Text("--expect", "FILE", flags.expect, "Compare the results with those in this file");
  set.Switch("--check", flags.check, "Compare with the unpartitioned reference evaluator");
  set.Real("--rtol", flags.rtol, "A relative tolerance, on top of the absolute one");
  set.Real("--atol", flags.atol,
           "An absolute tolerance, in place of each element's allowance for rounding");
  set.Integer("--repeat", flags.repeat, 1, kMaxRuns, "Run N times from the same arguments");
  set.Integer("--steps", flags.steps, 1, kMaxRuns,
              "Run N steps, feeding results back into the arguments donated to them");
  set.List("--feed", "ARGUMENT=RESULT", flags.feeds,
           "Feed that result back into that argument between steps; may be repeated");
  set.Text("--stats", "FILE", flags.stats, "Write counts and timings as JSON");
  set.Text("--trace", "FILE", flags.trace, "Write the last run's timeline for Perfetto");
  set.Switch("--profile", flags.profile, "Print the last run's slowest steps");
  set.Switch("--cuda-graphs", flags.load.replay_graphs, "Replay runs as CUDA graphs where safe");
  set.Real("--timeout", flags.load.timeout_seconds,
           "Seconds before a stuck collective fails the run (default: 120)");
}

void AddCompileFlags(FlagSet set, Flags& flags) {
  set.Text("--output", "FILE", flags.output, "Save the program, for `meshloom run`");
  set.Choice("--emit", flags.emit, Emit::kSignature, {"signature", "graph", "host", "cuda", "ptx"},
             "Print this form of the program");
  set.Text("--stats", "FILE", flags.stats, "Write counts and predicted times as JSON");
}

void AddOptFlags(FlagSet set, Flags& flags) {
  set.Text("--passes", "A,B", flags.passes, "The passes to run, in order");
  set.Switch("--list-passes", flags.list_passes, "Print the names of the passes");
  set.Choice("--emit", flags.emit, Emit::kDot, {"dot"}, "Print the graph for Graphviz");
}

void AddExplainFlags(FlagSet set, Flags& flags) {
  set.OptionalFile("--json", flags.json, "Print the report as JSON, or with =FILE write it");
  set.Switch("--all", flags.all_rows, "Print every row, however little it costs");
  set.Text("--html", "FILE", flags.html, "Write the report and its timelines as one page");
  set.Text("--trace", "FILE", flags.trace, "Write the predicted timeline for Perfetto");
  set.List("--require", "CONDITION", flags.requirements,
           "Exit with 1 unless it holds, such as 'sent_bytes<=1GB' or 'all-gather==0'; may be "
           "repeated");
}

void AddCalibrateFlags(FlagSet set, Flags& flags) {
  set.Choice("--backend", flags.backend, BackendKind::kAuto, {"auto", "cpu", "cuda"},
             "What to measure (default: auto, CUDA if it is usable)");
  set.Integer("--devices", flags.devices, 1, kMaxDevices,
              "The size of the mesh (default: every GPU, or one device for each process)");
  set.Text("--output", "FILE", flags.output, "Write the target here, for --target");
}

struct CommandRow {
  Command command;
  const char* name;
  const char* help;
  void (*add_flags)(FlagSet, Flags&);
};

constexpr CommandRow kCommands[] = {
    {Command::kRun, "run", "Compile and run a module, and summarize its results", AddRunFlags},
    {Command::kCompile, "compile", "Compile for hardware that need not be present",
     AddCompileFlags},
    {Command::kOpt, "opt", "Run the named passes and print the graph", AddOptFlags},
    {Command::kExplain, "explain", "Say what is communicated and overlapped, and why",
     AddExplainFlags},
    {Command::kCalibrate, "calibrate", "Measure this hardware, and print it as a target",
     AddCalibrateFlags},
};

absl::Status UnknownCommand(const std::string& word) {
  std::vector<std::string> names;
  for (const CommandRow& row : kCommands) names.emplace_back(row.name);
  return BadInput("'", word, "' is not a command", Suggestion(word, names),
                  "; start with one of: ", absl::StrJoin(names, ", "));
}

// The word after a bare --json is the module, unless `spare` leaves one of the two to be its file.
bool TakeJsonFile(const std::vector<std::string>& words, std::string spare, Flags& flags) {
  const auto flag = std::ranges::find(words, "--json");
  if (flags.json != "-" || words.end() - flag < 2 || spare.starts_with('-')) return false;
  if (flag[1] == flags.module) std::swap(flags.module, spare);
  if (flag[1] == spare) flags.json = spare;
  return flags.json != "-";
}

absl::Status UnknownWord(const CLI::App& command, const std::string& word) {
  if (!word.starts_with('-') || word == "-") {
    return BadInput("unexpected argument '", word, "'; `meshloom ", command.get_name(),
                    "` takes one module, and each file of tensors needs its own --inputs");
  }
  const std::string flag = word.substr(0, word.find('='));
  for (const CommandRow& row : kCommands) {
    CLI::App other;
    Flags unused;
    row.add_flags(FlagSet(other), unused);
    if (other.get_option_no_throw(flag) == nullptr) continue;
    return BadInput(flag, " is a flag of `meshloom ", row.name, "`, not of `meshloom ",
                    command.get_name(), "`");
  }
  std::vector<std::string> known;
  for (const CLI::Option* option : command.get_options()) known.push_back(option->get_name());
  return BadInput("there is no flag ", flag, Suggestion(flag, known), "; `meshloom ",
                  command.get_name(), " --help` lists them");
}

}  // namespace

absl::StatusOr<Flags> ParseFlags(int argc, const char* const* argv) {
  Flags flags;
  CLI::App app("A graph compiler for sharded ML programs", "meshloom");
  app.set_version_flag("--version", absl::StrCat("meshloom ", kRelease));
  app.allow_extras()->require_subcommand(0, 1);
  for (const CommandRow& row : kCommands) {
    CLI::App& command = *app.add_subcommand(row.name, row.help);
    const bool takes_module = row.command != Command::kCalibrate;
    if (takes_module) {
      command
          .add_option("MODULE", flags.module,
                      "HLO, StableHLO, a saved program, or - for standard input")
          ->type_name("");
    }
    // Declaring every command's flags would be a tenth of a small compile.
    if (argc < 2 || absl::string_view(argv[1]) != row.name) continue;
    command.preparse_callback([&flags, &row](size_t /*words*/) { flags.command = row.command; });
    row.add_flags(FlagSet(command), flags);
    if (takes_module) AddCommonFlags(FlagSet(command), flags);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Flags{};
  } catch (const CLI::Error& error) {
    return BadInput(error.what());
  }
  if (!app.remaining().empty()) return UnknownCommand(app.remaining().front());
  if (flags.command == Command::kNone) return BadInput("no command was given\n\n", app.help());
  const CLI::App& command = *app.get_subcommands().front();
  for (const std::string& word : command.remaining()) {
    if (word != "--" && !TakeJsonFile({argv, argv + argc}, word, flags))
      return UnknownWord(command, word);
  }
  if (flags.module.empty() && !flags.list_passes && flags.command != Command::kCalibrate) {
    return BadInput("`meshloom ", command.get_name(),
                    "` needs a module: HLO, StableHLO, a saved program, or - for standard input");
  }
  return flags;
}

}  // namespace meshloom
