#include "runtime/host/steps.h"

#include <algorithm>
#include <variant>

namespace meshloom {

std::vector<const Step*> StepsById(const HostProgram& program) {
  std::vector<const Step*> steps(program.step_count);
  ForEachStep(program.steps, [&](const Step& step) { steps[step.id] = &step; });
  return steps;
}

int64_t TripsOf(const Step& step) {
  const auto* loop = std::get_if<Loop>(&step.action);
  return loop != nullptr ? loop->trips.value_or(1) : 1;
}

Stream UsualStream(const Step& step) {
  if (std::holds_alternative<HostCopy>(step.action)) return Stream::kCopy;
  return std::holds_alternative<Collective>(step.action) ? Stream::kCommunication
                                                         : Stream::kCompute;
}

int64_t CountedBytes(const Collective& collective, const Transfer& transfer) {
  const auto [smaller, larger] =
      std::minmax({transfer.send.byte_size(), transfer.receive.byte_size()});
  return collective.ragged_lists ? smaller : larger;
}

RaggedExchange RaggedExchangeOf(const Collective& collective, const void* lists) {
  const Transfer& transfer = collective.transfers[0];
  return {.lists =
              DimSpan(static_cast<const int64_t*>(lists), collective.ragged_lists->element_count()),
          .devices = collective.groups.group_size(),
          .operand_rows = transfer.send.dims[0],
          .output_rows = transfer.receive.dims[0],
          .row_size = transfer.send.dims[1] * ByteWidth(transfer.send.type)};
}

std::vector<const Launch*> LaunchesOf(const Step& step) {
  if (const auto* launch = std::get_if<Launch>(&step.action)) return {launch};
  std::vector<const Launch*> launches;
  if (const auto* matmul = std::get_if<Matmul>(&step.action)) {
    for (const MatrixProduct& product : matmul->products) {
      if (product.epilogue) launches.push_back(&*product.epilogue);
    }
  }
  return launches;
}

Work WorkOf(const Step& step, absl::Span<const Kernel> kernels) {
  Work work;
  ForEachView(step, kernels, [&](const View& view, Access access) {
    int64_t bytes = ByteWidth(view.type) * (access == Access::kReadWrite ? 2 : 1);
    for (size_t d = 0; d < view.dims.size(); ++d) {
      if (view.strides[d] != 0 || view.dims[d] == 0) bytes *= view.dims[d];
    }
    work.bytes += bytes;
  });
  if (const auto* matmul = std::get_if<Matmul>(&step.action)) {
    for (const MatrixProduct& product : matmul->products) {
      work.flops += 2.0 * product.lhs.element_count() * product.rhs.dims.back();
      work.operand_type = product.lhs.type;
    }
    work.allow_tf32 = matmul->allow_tf32;
    work.multiplies_matrices = true;
  } else if (const auto* launch = std::get_if<Launch>(&step.action)) {
    work.flops = launch->flops;
    const auto note_products = [&](const auto& kernel) {
      if constexpr (requires { kernel.operand_type; }) {
        work.operand_type = kernel.operand_type;
        work.allow_tf32 = kernel.allow_tf32;
        work.multiplies_matrices = true;
      }
    };
    std::visit(note_products, kernels[launch->kernel].body);
  }
  return work;
}

}  // namespace meshloom
