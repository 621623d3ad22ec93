#pragma once

#include "codegen/schedule/hide_latency.h"
#include "codegen/schedule/step_graph.h"
#include "runtime/host/host_program.h"

namespace meshloom {

// Puts a block's steps in `ordering`, its transfers on their streams, and adds the records and
// waits that its dependences call for. Allocates each of the block's temporaries just before its
// first use, and frees it as soon as the compute stream knows that all are done with it, so that
// whatever is allocated later may take its memory.
//
// A `nested` block cannot assume that the compute stream is idle when it starts. Every block ends
// with the compute stream having waited for all transfers.
void AssignStreams(Block& block, const StepGraph& graph, const Ordering& ordering, bool nested,
                   HostProgram& program);

}  // namespace meshloom
