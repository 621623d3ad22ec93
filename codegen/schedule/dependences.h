#pragma once

#include <vector>

#include "runtime/host/host_program.h"

namespace meshloom {

struct ViewAccess {
  View view;
  bool writes = false;
};

// What a step touches. A loop or branch touches the whole of each buffer that its steps use.
std::vector<ViewAccess> AccessesOf(const Step& step, const HostProgram& program);

// For each step, the earlier ones that must finish first: one of the two writes memory that the
// other touches. Some that follow by transitivity are left out, and a buffer that is written in
// hundreds of pieces adds some that are not needed.
std::vector<std::vector<int>> Predecessors(const Block& block, const HostProgram& program);

void ForEachMutableView(Step& step, absl::Span<const Kernel> kernels,
                        absl::FunctionRef<void(View&)> visit);

}  // namespace meshloom
