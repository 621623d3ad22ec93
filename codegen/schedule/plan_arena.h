#pragma once

#include "runtime/host/host_program.h"

namespace meshloom {

// Gives each temporary an offset in the arena of its memory space. Two share memory only if one is
// freed before the other is allocated.
//
// A result's buffer is idle until it is first written. Temporaries that are gone by then are moved
// into it, if that makes the device's arena smaller; they are then views of that buffer and nothing
// more. Returns, by buffer, how many of its bytes are lent in that way.
Dims PlanArena(HostProgram& program);

}  // namespace meshloom
