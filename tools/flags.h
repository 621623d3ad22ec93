#pragma once

// The command line, parsed. docs/cli.md describes it.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "driver/hardware.h"
#include "target/pass.h"

namespace meshloom {

enum class Command : uint8_t { kNone, kRun, kCompile, kOpt, kExplain, kCalibrate };
enum class Emit : uint8_t { kNone, kSignature, kGraph, kHost, kCuda, kPtx, kDot };

// Whatever is not given is empty, so that a saved program's own setting can stand.
struct Flags {
  Command command = Command::kNone;  // None after --help or --version.
  std::string module;

  std::string target;
  std::map<std::string, std::string> options;  // By keyword, for SetOption.
  std::optional<int64_t> devices;              // To calibrate on.
  std::string dump_dir;
  std::string cache_dir;

  std::string output;
  std::string stats;
  Emit emit = Emit::kNone;

  BackendKind backend = BackendKind::kAuto;
  std::vector<std::string> inputs;
  std::vector<std::string> fills;
  uint64_t seed = 0;
  std::string expect;
  bool check = false;
  std::optional<double> rtol;
  std::optional<double> atol;
  int64_t repeat = 1;
  int64_t steps = 1;
  std::vector<std::string> feeds;
  std::string trace;
  bool profile = false;
  LoadOptions load;

  std::string passes;
  bool list_passes = false;

  std::string json;
  std::string html;
  bool all_rows = false;
  std::vector<std::string> requirements;
};

// Prints the help or the version itself, when asked for.
absl::StatusOr<Flags> ParseFlags(int argc, const char* const* argv);

}  // namespace meshloom
