#pragma once

// The two phases that give every node its split.

#include <cstdint>

#include "spmd/propagation/flow_graph.h"

namespace meshloom::propagation {

// Spreads the declared shardings to their neighbours, first through ops that merely pass them on.
// Where two meet, whichever came first stays.
void SpreadShardings(FlowGraph& graph, Splits& splits);

// Moves those meetings to where they cost least, or removes them.
//
// Wherever an array is resharded, it proposes that one side take the other's layout, and carries
// that proposal to the neighbours, and theirs, up to a fixed number. A minimum cut then picks the
// best subset of them to change. Regions are bounded, so the time is linear in the program.
//
// A loop's stacked state pays dearly for growing. But stacks that are split along the very
// dimension that is scanned may be gathered before their loops, up to `room` bytes in all.
void MinimizeCost(FlowGraph& graph, Splits& splits, Layouts& layouts, int64_t room);

}  // namespace meshloom::propagation
