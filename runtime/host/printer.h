#pragma once

// Host programs and kernels as text, for people. docs/cli.md explains the notation.

#include <string>

#include "runtime/host/host_program.h"

namespace meshloom {

// The steps, one a line with its stream, and then the kernels.
std::string Print(const HostProgram& program);
std::string Print(const Kernel& kernel);

// A step's line, without the steps inside it.
std::string StepText(const Step& step, const HostProgram& program);
// A word or two: "matmul", "all-gather", a kernel's name.
std::string StepTitle(const Step& step, const HostProgram& program);
// The op that a step came from, and its line; empty if that is unknown.
std::string SourceOp(const Step& step);

// Such as "the all-gather of step 3, for dot.2 (line 6)", for errors.
std::string CollectiveTitle(const Step& step);

std::string ViewText(const View& view);
absl::string_view Name(Stream stream);
absl::string_view Name(Collective::Kind kind);

}  // namespace meshloom
