#pragma once

#include "ir/remarks.h"
#include "ir/status.h"
#include "runtime/host/host_program.h"

namespace meshloom {

// Checks a host program before it runs:
//  - kernels are well formed, and stay inside the views that they are given;
//  - views are inside their buffers, and steps obey what host_program.h says of them;
//  - nothing is read before it is written, or used outside its life;
//  - events order conflicting accesses on different streams, across arena reuse and loop trips.
// It warns of a collective under control flow that may differ between the devices of a group.
absl::Status Verify(const HostProgram& program, Remarks& warnings);

}  // namespace meshloom
