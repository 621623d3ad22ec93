#pragma once

// Prints an attention's score program, as the ScoreProgram that device/attention.cuh takes.

#include "backend_gpu/source/writer.h"
#include "runtime/kernel/kernel.h"

namespace meshloom::gpu {

// Declares the variable `name`.
void PrintScoreProgram(const ScoreProgram& scores, const AttentionKernel& body,
                       const Kernel& kernel, absl::string_view name, Writer& out);

}  // namespace meshloom::gpu
