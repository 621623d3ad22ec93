#pragma once

// What a compiled program communicates, computes and holds, and why. The reasons are those that the
// passes recorded; the figures are counted from the host program or predicted by the cost model.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "codegen/timeline.h"
#include "driver/program.h"
#include "runtime/host/statistics.h"

namespace meshloom {

// One row of any of the tables below.
struct Finding {
  std::string kind;    // Such as "all-gather", "matmul", "temporary" or "overlapped".
  std::string detail;  // The array that a collective delivers, or the name of a buffer or step.
  std::string reason;  // Of work: the shapes that it is on.
  OriginPtr origin;

  int64_t places = 1;  // In the program's text. More than one once layers are folded.
  int64_t calls = 0;
  int64_t bytes = 0;  // Sent, or held.
  double seconds = 0;
  double exposed_seconds = 0;
  std::optional<double> gain_seconds;
  bool in_sent_bytes = true;  // False for a collective in a branch that sends less than another.
};
using Findings = std::vector<Finding>;

struct Explanation {
  const Program& program;
  Statistics counts;
  Timeline timeline;

  Findings collectives;  // Of every branch.
  Findings host_copies;
  Findings work;  // Matmuls and kernels that take predicted time.
  Findings opaque_calls;
  Findings holders;          // The buffers that are live when the most is.
  Findings dots;             // Those next to a collective.
  Findings attention;        // What is fused, and which scores are stored.
  Findings transfers;        // Whether they cross trips, and run in two levels.
  Findings savings;          // What is recomputed, offloaded or made in blocks.
  std::string plan_summary;  // What those save and cost together.
  Findings warnings;
};

Explanation Explain(const Program& program);

// Adds up the rows that differ only in the numbers in their names, as a model's layers do, and
// puts the costliest first.
Findings FoldLayers(const Findings& findings);

// The op as the exporter named it, else as the text does.
std::string OpName(const Finding& finding);
// "model.py:12" if the export has debug information, else "model.hlo:340"; without the folder.
std::string ShortPlace(const Finding& finding);
// "dp=2, tp=4", for the mesh of the first argument or result that has one.
std::string MeshText(const HostProgram& program);

}  // namespace meshloom
