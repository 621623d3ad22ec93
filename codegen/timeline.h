#pragma once

// What the cost model predicts for one run of a host program.

#include <vector>

#include "runtime/host/host_program.h"
#include "target/target.h"

namespace meshloom {

struct PredictedStep {
  // Of its first run, since the program began.
  double start_seconds = 0;
  double end_seconds = 0;
  double runs = 1;  // Zero in a branch that is not the dearest.
  // The rest are summed over its runs. Of work, which transfers beside it slow down:
  double compute_seconds = 0;
  // Of a collective or a host copy:
  double link_seconds = 0;
  double exposed_seconds = 0;
};

struct Timeline {
  double seconds = 0;
  double matmul_seconds = 0;
  double kernel_seconds = 0;
  double communication_seconds = 0;  // While the link is busy.
  double exposed_seconds = 0;        // While the link is busy and nothing computes.
  double host_copy_seconds = 0;
  double exposed_host_copy_seconds = 0;  // While nothing else runs.
  double flops = 0;                      // Of the contractions on the predicted path.
  double seconds_at_peak = 0;            // What they would take at the target's peaks.
  std::vector<PredictedStep> steps;      // By step id.

  // For another stream, or for the host.
  double waiting_seconds() const {
    const double rest =
        seconds - matmul_seconds - kernel_seconds - exposed_seconds - exposed_host_copy_seconds;
    return rest > 1e-9 * seconds ? rest : 0;  // Less is the sums' rounding.
  }
  double peak_share() const { return seconds > 0 ? seconds_at_peak / seconds : 0; }
};

// Plays the streams of one device against each other; all devices are taken to keep pace. A
// loop's body counts once a trip, or once if the trips are unknown, and of a conditional the branch
// that takes longest.
Timeline PredictTimeline(const HostProgram& program, const Target& target);

// When steps would start and end if each waited for the one before.
Timeline SerialTimeline(const HostProgram& program, const Target& target);

}  // namespace meshloom
