#include "codegen/schedule/step_cost.h"

#include <algorithm>

#include "codegen/schedule/kernel_cost.h"
#include "runtime/host/copy_planes.h"
#include "runtime/host/steps.h"

namespace meshloom {
namespace {

bool HasAlignedRows(const View& matrix) {
  constexpr int64_t kVectorBytes = 16;
  const int64_t pitch = std::max(matrix.strides.end()[-1], matrix.strides.end()[-2]);
  return (pitch * ByteWidth(matrix.type) | matrix.offset.KnownDivisor()) % kVectorBytes == 0;
}

bool IsOneMatrix(const View& batch) {
  for (size_t d = 0; d + 2 < batch.dims.size(); ++d) {
    if (batch.dims[d] > 1 && batch.strides[d] != 0) return false;
  }
  return true;
}

MatmulShape ShapeOf(const MatrixProduct& product, bool allow_tf32) {
  const int64_t m = product.lhs.dims.end()[-2], k = product.lhs.dims.back();
  return {.batch = product.lhs.element_count() / (m * k),
          .m = m,
          .k = k,
          .n = product.rhs.dims.back(),
          .operand_type = product.lhs.type,
          .result_type = product.out ? product.out->type : ComputeType(product.lhs.type),
          .allow_tf32 = allow_tf32,
          .shares_lhs = IsOneMatrix(product.lhs),
          .shares_rhs = IsOneMatrix(product.rhs),
          .accumulates = product.addend.has_value(),
          .aligned = HasAlignedRows(product.lhs) && HasAlignedRows(product.rhs) &&
                     (!product.out || HasAlignedRows(*product.out))};
}

// A step or kernel without a price fails to compile.
struct Pricer {
  TransferCost operator()(const Matmul& matmul) const {
    // Siblings then have one geometry and run as a batch.
    if (target.capabilities().one_batch_stride) {
      const MatrixProduct &first = matmul.products.front(), &last = matmul.products.back();
      MatmulShape shape = ShapeOf(first, matmul.allow_tf32);
      shape.shares_lhs &= first.lhs == last.lhs;
      shape.shares_rhs &= first.rhs == last.rhs;
      shape.batch *= matmul.products.size();
      return {MatmulSeconds(target, shape)};
    }
    double seconds = 0;
    for (const MatrixProduct& product : matmul.products) {
      seconds += MatmulSeconds(target, ShapeOf(product, matmul.allow_tf32));
      if (!product.epilogue) continue;
      const auto& kernel = std::get<TileKernel>(program.kernels[product.epilogue->kernel].body);
      seconds +=
          InstructionSeconds(target, DemandOf(kernel, *product.epilogue, target).instructions);
    }
    return {seconds};
  }

  TransferCost operator()(const Launch& launch) const {
    return {std::visit([&](const auto& kernel) { return Seconds(kernel, launch); },
                       program.kernels[launch.kernel].body)};
  }

  TransferCost operator()(const Collective& collective) const {
    int64_t bytes = 0;
    for (const Transfer& transfer : collective.transfers) {
      bytes += CountedBytes(collective, transfer);
    }
    if (collective.kind != Collective::Kind::kPermute) {
      return CollectiveCost(target, collective.kind, collective.groups, bytes);
    }
    if (collective.transfers.empty()) return {};
    return PermuteCost(target, program.device_count, collective.transfers.front().pairs, bytes);
  }

  TransferCost operator()(const HostCopy& copy) const {
    return HostCopyCost(target, copy.to.byte_size(), CopyPlanes(copy).count());
  }

  // All that is known of it is that it touches its arrays.
  TransferCost operator()(const CustomCall& /*call*/) const {
    return {KernelSeconds(target, WorkOf(step, program.kernels).bytes)};
  }

  TransferCost operator()(const Wait& /*wait*/) const { return {WaitSeconds(target)}; }
  TransferCost operator()(const Branch& /*branch*/) const { return {target.read_back_seconds}; }
  TransferCost operator()(const Loop& loop) const {
    return {loop.trips ? 0 : target.read_back_seconds};
  }

  template <typename Action>
    requires std::is_constructible_v<std::variant<Upload, Download, Allocate, Free, Record>, Action>
  TransferCost operator()(const Action& /*bookkeeping*/) const {
    return {};
  }

  double Seconds(const auto& kernel, const Launch& launch) const {
    const KernelDemand demand = DemandOf(kernel, launch, target);
    return KernelSeconds(target, demand.bytes, demand.instructions);
  }
  double Seconds(const ContractionKernel& kernel, const Launch& launch) const {
    return BestTiles(target, ShapeOf(kernel, launch, target)).seconds;
  }
  double Seconds(const AttentionKernel& kernel, const Launch& launch) const {
    return SecondsOf(kernel, launch, target);
  }

  const Step& step;
  const HostProgram& program;
  const Target& target;
};

}  // namespace

TransferCost StepCost(const Step& step, const HostProgram& program, const Target& target) {
  return std::visit(Pricer{step, program, target}, step.action);
}

double PaceBeside(const TransferCost& transfer) {
  return transfer.seconds > 0 ? 1 - transfer.interference_seconds / transfer.seconds : 1;
}

}  // namespace meshloom
