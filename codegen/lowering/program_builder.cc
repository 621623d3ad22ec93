#include "codegen/lowering/program_builder.h"

#include <algorithm>
#include <numeric>

#include "codegen/kernels/utility_kernels.h"
#include "codegen/lowering/views.h"

namespace meshloom {
namespace {

KernelParameter ParameterFor(const View& view, Access access) {
  // No access is wider. Claiming more would only make equal kernels look different.
  constexpr int64_t kWidestAccess = 16;
  return {view.type, access, std::gcd(view.offset.KnownDivisor(), kWidestAccess)};
}

}  // namespace

View ProgramBuilder::NewBuffer(Buffer::Kind kind, const Shape& shape, std::string name) {
  program_.buffers.push_back({kind, std::move(name), shape.byte_size()});
  return DenseView(program_.buffers.size() - 1, shape);
}

View ProgramBuilder::NewTemporary(const Shape& shape, std::string name) {
  // A token is held as an empty array, which no step needs to move.
  if (shape.is_token()) return NewTemporary({ElementType::kPred, {0}}, std::move(name));
  View view = NewBuffer(Buffer::Kind::kTemporary, shape, std::move(name));
  Emit(Allocate{view.buffer});
  return view;
}

Launch ProgramBuilder::AlgorithmLaunch(Kernel kernel, std::vector<View> views, size_t first_written,
                                       size_t end_written, Access written) {
  for (size_t i = 0; i < views.size(); ++i) {
    const bool output = i >= first_written && i < end_written;
    kernel.parameters.push_back(ParameterFor(views[i], output ? written : Access::kRead));
  }
  program_.kernels.push_back(std::move(kernel));
  return {static_cast<int>(program_.kernels.size()) - 1, std::move(views)};
}

Launch ProgramBuilder::TileLaunch(KernelDraft draft, std::string name) {
  Kernel kernel{.name = std::move(name)};
  Launch launch{.kernel = static_cast<int>(program_.kernels.size())};
  std::vector<int> parameters(draft.views.size(), -1);
  ForEachAccess(draft.program, [&](IndexMap& map, bool is_store) {
    const Access access = is_store ? Access::kWrite : Access::kRead;
    int& parameter = parameters[map.parameter];
    if (parameter < 0) {
      parameter = launch.arguments.size();
      launch.arguments.push_back(draft.views[map.parameter]);
      kernel.parameters.push_back(ParameterFor(launch.arguments.back(), access));
    }
    Access& so_far = kernel.parameters[parameter].access;
    if (so_far != access) so_far = Access::kReadWrite;
    map.parameter = parameter;
  });
  for (Value& value : draft.program.values) {
    if (auto* scalar = std::get_if<ScalarOp>(&value.op)) {
      launch.scalars.push_back(draft.scalars[std::exchange(scalar->index, kernel.scalar_count++)]);
    }
  }
  kernel.body = TileKernel{{std::move(draft.program)}};
  program_.kernels.push_back(std::move(kernel));
  return launch;
}

void ProgramBuilder::Copy(const View& from, const View& to) {
  if (to.element_count() == 0 || SameElements(from, to)) return;
  Emit(TileLaunch(CopyKernel(from, to), "copy"));
}

void ProgramBuilder::Fill(const HostExpr& value, const View& to) {
  if (to.element_count() > 0) Emit(TileLaunch(FillKernel(value, to), "fill"));
}

View ProgramBuilder::DenseAs(const View& view, ElementType type) {
  if (view.is_dense() && view.type == type) return view;
  View dense = NewTemporary({type, view.dims}, "dense");
  Copy(view, dense);
  return dense;
}

absl::Status ProgramBuilder::Within(Block& block, absl::FunctionRef<absl::Status()> fill) {
  Block* outer = std::exchange(block_, &block);
  OriginPtr origin = origin_;
  absl::Status status = fill();
  block_ = outer;
  origin_ = std::move(origin);
  return status;
}

}  // namespace meshloom
