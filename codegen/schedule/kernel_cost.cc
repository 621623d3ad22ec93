#include "codegen/schedule/kernel_cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

// A thread works out once, for about this many points, what does not vary along a row.
constexpr double kPointsAtOnce = 8;
// A thread's own coordinates and addresses.
constexpr double kIndexingInstructions = 16;
// Dividing an integer by a constant is a multiplication and some shifts.
constexpr double kConstantDivisionInstructions = 4;
constexpr double kIntegerDivisionInstructions = 35;

// To or from f32, with the care for NaN and overflow that backend_gpu/device/prelude.cuh takes.
double WideningInstructions(ElementType stored) {
  return IsFloat8(stored) ? 8 : stored == ElementType::kF16 ? 5 : 1;
}
double NarrowingInstructions(ElementType stored, const Target& target) {
  if (IsFloat8(stored)) return target.has_fp8_units() ? 6 : 14;
  return stored == ElementType::kF16 ? 8 : 1;
}

double InstructionCount(const ComputeOp& op, absl::Span<const Value> values, const Target& target) {
  const Value& last = values[op.operands.back()];
  double count = Info(op.opcode).instructions;
  if (IsInteger(last.type) && (op.opcode == Opcode::kDivide || op.opcode == Opcode::kRemainder)) {
    count = std::holds_alternative<ConstantOp>(last.op) ? kConstantDivisionInstructions
                                                        : kIntegerDivisionInstructions;
  }
  if (ByteWidth(last.type) < 8) return count;
  const bool slow_doubles = IsFloat(last.type) && target.f64_flops > 0;
  return count * std::max(2.0, slow_doubles ? target.f32_flops / target.f64_flops : 0);
}

// For one point. A scalar function has no `arguments`.
double InstructionCount(const Value& value, absl::Span<const Value> values,
                        absl::Span<const View> arguments, const Target& target) {
  if (const auto* op = std::get_if<ComputeOp>(&value.op))
    return InstructionCount(*op, values, target);
  if (const auto* load = std::get_if<LoadOp>(&value.op)) {
    return WideningInstructions(arguments[load->from.parameter].type);
  }
  if (const auto* op = std::get_if<NarrowOp>(&value.op)) {
    return (op->mode != NarrowOp::Mode::kDecode ? NarrowingInstructions(op->narrow, target) : 0) +
           (op->mode != NarrowOp::Mode::kEncode ? WideningInstructions(op->narrow) : 0);
  }
  return std::holds_alternative<IndexOp>(value.op) || std::holds_alternative<InsideOp>(value.op);
}

double InstructionCount(const ScalarFunction& function, const Target& target) {
  double count = 0;
  for (const Value& value : function.values) {
    count += InstructionCount(value, function.values, {}, target);
  }
  return count;
}

double InstructionCount(const TileProgram& section, const Launch& launch, const Target& target) {
  const std::vector<uint64_t> varying = VaryingDims(section);
  const auto share = [&](ValueId id) {
    const bool along_rows = section.dims.empty() || varying[id] >> (section.dims.size() - 1) != 0;
    return along_rows ? 1 : 1 / kPointsAtOnce;
  };
  double count = kIndexingInstructions / kPointsAtOnce;
  for (ValueId id = 0; id < section.values.size(); ++id) {
    count +=
        share(id) * InstructionCount(section.values[id], section.values, launch.arguments, target);
  }
  for (const Reduction& each : section.reductions) count += InstructionCount(each.combiner, target);
  for (const Store& store : section.stores) {
    count += share(store.value) *
             NarrowingInstructions(launch.arguments[store.to.parameter].type, target);
  }
  return count * Product(section.dims);
}

// A gather's view of its table, say, covers far more than the kernel reads.
int64_t BytesMoved(const TileKernel& kernel, const Launch& launch) {
  Dims elements(launch.arguments.size());
  int64_t bytes = 0;
  for (const TileProgram& section : kernel.sections) {
    const auto touched = [&](const IndexMap& map) {
      int64_t count = 1;
      for (size_t d = 0; d < section.dims.size(); ++d) {
        if (map.dynamic != kNoValue || map.affine.strides[d] != 0) count *= section.dims[d];
      }
      return std::min(count, launch.arguments[map.parameter].element_count());
    };
    for (const Value& value : section.values) {
      const auto* load = std::get_if<LoadOp>(&value.op);
      if (load != nullptr) elements[load->from.parameter] += touched(load->from);
    }
    for (const Store& store : section.stores) {
      bytes += touched(store.to) * ByteWidth(launch.arguments[store.to.parameter].type);
    }
  }
  for (size_t i = 0; i < elements.size(); ++i) {
    const View& view = launch.arguments[i];
    bytes += std::min(elements[i], view.element_count()) * ByteWidth(view.type);
  }
  return bytes;
}

// `passes` times over every array, with `calls` of a function for each element of the first.
KernelDemand InPasses(const Launch& launch, double passes, const ScalarFunction& function,
                      double calls, const Target& target) {
  double bytes = 0;
  for (const View& view : launch.arguments) bytes += view.byte_size();
  const double each_call = InstructionCount(function, target) + launch.arguments.size();
  return {passes * bytes, calls * each_call * launch.arguments[0].element_count()};
}

}  // namespace

KernelDemand DemandOf(const TileKernel& kernel, const Launch& launch, const Target& target) {
  KernelDemand demand = {.bytes = static_cast<double>(BytesMoved(kernel, launch))};
  for (const TileProgram& section : kernel.sections) {
    demand.instructions += InstructionCount(section, launch, target);
  }
  return demand;
}

KernelDemand DemandOf(const SortKernel& kernel, const Launch& launch, const Target& target) {
  const double levels = std::bit_width<uint64_t>(kernel.lines.length);
  const double comparisons =
      target.capabilities().sorts_by_network ? levels * (levels + 1) / 4 : levels;
  return InPasses(launch, levels, kernel.less, comparisons, target);
}

KernelDemand DemandOf(const ScanKernel& kernel, const Launch& launch, const Target& target) {
  return InPasses(launch, /*passes=*/1, kernel.combiner, /*calls=*/2, target);
}

KernelDemand DemandOf(const ScatterKernel& kernel, const Launch& launch, const Target& target) {
  // Each update is read, and so is the element that it is combined into and written back to.
  const View& updates = launch.arguments.back();
  const double arrays = launch.arguments.size() >> 1;
  return {3 * arrays * updates.byte_size(),
          (InstructionCount(kernel.combiner, target) + 3 * arrays) * updates.element_count()};
}

}  // namespace meshloom
