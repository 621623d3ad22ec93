#pragma once

#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "codegen/kernels/draft.h"
#include "ir/values/shape.h"
#include "runtime/host/host_program.h"

namespace meshloom {

// Gives `kernel` a parameter for `view`, and `launch` its argument. Returns their position.
int Bind(const View& view, Access access, Kernel& kernel, Launch& launch);
// Does that for the views and scalars that the draft uses, and returns its program in their terms.
TileProgram Bind(KernelDraft draft, Kernel& kernel, Launch& launch);

// Appends to a host program that runs on one stream. An allocate only says which block a temporary
// belongs to; scheduling moves it, and adds the free.
class ProgramBuilder {
 public:
  explicit ProgramBuilder(HostProgram& program) : program_(program), block_(&program.steps) {}

  HostProgram& program() { return program_; }
  const OriginPtr& origin() const { return origin_; }
  void set_origin(OriginPtr origin) { origin_ = std::move(origin); }

  View NewBuffer(Buffer::Kind kind, const Shape& shape, std::string name,
                 MemorySpace space = MemorySpace::kDevice);
  View NewTemporary(const Shape& shape, std::string name, MemorySpace space = MemorySpace::kDevice);

  template <typename Action>
  void Emit(Action action) {
    Step& step = block_->emplace_back();
    step.origin = origin_;
    step.action = std::move(action);
  }

  // These enter a kernel in the program. Views in [first_written, end_written) are its outputs.
  Launch AlgorithmLaunch(Kernel kernel, const std::vector<View>& views, size_t first_written,
                         size_t end_written, Access written = Access::kWrite);
  Launch TileLaunch(KernelDraft draft, std::string name);
  // Enters `kernel`, whose programs have been bound to `launch`.
  Launch Enter(Kernel kernel, Launch launch);

  // Within a memory space, or between the two.
  void Copy(const View& from, const View& to);
  void Fill(const HostExpr& value, const View& to);
  // `view` itself if it is dense, and otherwise a copy.
  View Dense(const View& view) { return DenseAs(view, view.type); }
  View DenseAs(const View& view, ElementType type);

  // Sends the steps that `fill` emits to `block`.
  absl::Status Within(Block& block, absl::FunctionRef<absl::Status()> fill);

 private:
  void CopyWithHost(const View& from, const View& to);

  HostProgram& program_;
  Block* block_;
  OriginPtr origin_;
};

}  // namespace meshloom
