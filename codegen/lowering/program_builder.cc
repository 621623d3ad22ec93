#include "codegen/lowering/program_builder.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "codegen/kernels/utility_kernels.h"
#include "codegen/lowering/views.h"

namespace meshloom {
namespace {

// Its dimensions as they lie in memory, after those of one element.
Dims MajorToMinor(const View& view) {
  Dims order = Sequence(0, view.dims.size());
  std::ranges::stable_sort(order, std::greater(), [&](int64_t d) {
    return view.dims[d] == 1 ? INT64_MAX : view.strides[d];
  });
  return order;
}

}  // namespace

int Bind(const View& view, Access access, Kernel& kernel, Launch& launch) {
  // No access is wider. Claiming more would only make equal kernels look different.
  constexpr int64_t kWidestAccess = 16;
  kernel.parameters.push_back(
      {view.type, access, std::gcd(view.offset.KnownDivisor(), kWidestAccess)});
  launch.arguments.push_back(view);
  return launch.arguments.size() - 1;
}

TileProgram Bind(KernelDraft draft, Kernel& kernel, Launch& launch) {
  std::vector<int> parameters(draft.views.size(), -1);
  ForEachAccess(draft.program, [&](IndexMap& map, bool is_store) {
    const Access access = is_store ? Access::kWrite : Access::kRead;
    int& parameter = parameters[map.parameter];
    if (parameter < 0) parameter = Bind(draft.views[map.parameter], access, kernel, launch);
    Access& so_far = kernel.parameters[parameter].access;
    if (so_far != access) so_far = Access::kReadWrite;
    map.parameter = parameter;
  });
  for (Value& value : draft.program.values) {
    if (auto* scalar = std::get_if<ScalarOp>(&value.op)) {
      launch.scalars.push_back(draft.scalars[std::exchange(scalar->index, kernel.scalar_count++)]);
    }
  }
  return std::move(draft.program);
}

View ProgramBuilder::NewBuffer(Buffer::Kind kind, const Shape& shape, std::string name,
                               MemorySpace space) {
  program_.buffers.push_back(
      {.kind = kind, .name = std::move(name), .bytes = shape.byte_size(), .space = space});
  return DenseView(program_.buffers.size() - 1, shape);
}

View ProgramBuilder::NewTemporary(const Shape& shape, std::string name, MemorySpace space) {
  // A token is held as an empty array, which no step needs to move.
  if (shape.is_token()) return NewTemporary({ElementType::kPred, {0}}, std::move(name));
  View view = NewBuffer(Buffer::Kind::kTemporary, shape, std::move(name), space);
  Emit(Allocate{view.buffer});
  return view;
}

Launch ProgramBuilder::Enter(Kernel kernel, Launch launch) {
  launch.kernel = program_.kernels.size();
  program_.kernels.push_back(std::move(kernel));
  return launch;
}

Launch ProgramBuilder::AlgorithmLaunch(Kernel kernel, const std::vector<View>& views,
                                       size_t first_written, size_t end_written, Access written) {
  Launch launch;
  for (size_t i = 0; i < views.size(); ++i) {
    Bind(views[i], i >= first_written && i < end_written ? written : Access::kRead, kernel, launch);
  }
  return Enter(std::move(kernel), std::move(launch));
}

Launch ProgramBuilder::TileLaunch(KernelDraft draft, std::string name) {
  Kernel kernel{.name = std::move(name)};
  Launch launch;
  kernel.body = TileKernel{{Bind(std::move(draft), kernel, launch)}};
  return Enter(std::move(kernel), std::move(launch));
}

void ProgramBuilder::Copy(const View& from, const View& to) {
  if (to.element_count() == 0 || SameElements(from, to)) return;
  if (program_.OnHost(from.buffer) || program_.OnHost(to.buffer)) return CopyWithHost(from, to);
  Emit(TileLaunch(CopyKernel(from, to), "copy"));
}

// Copy engines are quick only on long runs, so anything else is rearranged on the device.
void ProgramBuilder::CopyWithHost(const View& from, const View& to) {
  const bool stores = program_.OnHost(to.buffer);
  const Dims order = MajorToMinor(stores ? to : from);
  const View source = Transposed(from, order), target = Transposed(to, order);
  const View& other = stores ? source : target;
  const bool in_order =
      program_.OnHost(other.buffer) ? MajorToMinor(from) == order : other.is_dense();
  if (in_order) return Emit(HostCopy{source, target});
  const View staged = NewTemporary({to.type, target.dims}, "staged");
  Copy(source, staged);
  Copy(staged, target);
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
