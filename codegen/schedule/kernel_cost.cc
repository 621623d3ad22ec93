#include "codegen/schedule/kernel_cost.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>

#include "ir/ops/op_table.h"
#include "target/attention/attention_cost.h"

namespace meshloom {
namespace {

// A thread works out once, for about this many points, what does not vary along a row.
constexpr double kPointsAtOnce = 8;
// A thread's own coordinates and addresses.
constexpr double kIndexingInstructions = 16;
constexpr int64_t kShortestRun =
    32;  // Of terms, over which what stays the same costs next to nothing.
// One instruction rounds two elements for the tensor cores.
constexpr double kPairedNarrowingInstructions = 0.5;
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

double InstructionCount(const ComputeOp& op, ElementType type, absl::Span<const Value> values,
                        const Target& target) {
  const Value& last = values[op.operands.back()];
  const bool keeps_bits = op.opcode == Opcode::kBitcastConvert ||
                          (op.opcode == Opcode::kConvert && IsInteger(type) &&
                           IsInteger(last.type) && ByteWidth(type) <= ByteWidth(last.type));
  double count = keeps_bits ? 0 : Info(op.opcode).instructions;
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
    return InstructionCount(*op, value.type, values, target);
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
int64_t BytesMoved(absl::Span<const TileProgram> sections, const Launch& launch) {
  Dims elements(launch.arguments.size());
  int64_t bytes = 0;
  for (const TileProgram& section : sections) {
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

// How many elements of `map` one access can move.
int64_t ElementsInVector(const IndexMap& map, const View& view) {
  constexpr int64_t kVectorBytes = 16;
  const int64_t width = ByteWidth(view.type);
  int64_t bytes =
      std::gcd(view.offset.KnownDivisor(), std::gcd(kVectorBytes, map.affine.offset * width));
  for (const int64_t stride : map.affine.strides) {
    if (stride != 1) bytes = std::gcd(bytes, stride * width);
  }
  return std::max<int64_t>(bytes / width, 1);
}

// The extents of the packet of points that a thread takes, along the main stream.
Dims PacketOf(const MatrixProgram& matrix, const Launch& launch) {
  Dims extents(matrix.program.dims.size(), 1);
  const MatrixProgram::Stream stream = matrix.MainStream();
  if (stream.map == nullptr) return extents;
  const Dims dims = matrix.DimsOf(stream.axis);
  for (const int64_t d : std::views::reverse(dims)) {
    extents[d] = matrix.program.dims[d];
    if (stream.map->affine.strides[d] == 0) continue;
    extents[d] = std::gcd(extents[d],
                          ElementsInVector(*stream.map, launch.arguments[stream.map->parameter]));
    break;
  }
  return extents;
}

// A packet is unrolled, so a value is worked out once for each of its points at which it differs,
// and not at all if it follows from the place in the packet. An element of `type` that is only
// loaded, or masked, is copied without passing through registers.
ProgramDemand DemandOf(const MatrixProgram& matrix, ElementType type, const Launch& launch,
                       const Target& target) {
  const TileProgram& program = matrix.program;
  const Dims packet = PacketOf(matrix, launch);
  const std::vector<uint64_t> varying = VaryingDims(program);
  std::vector<bool> constant;
  double in_common = kIndexingInstructions;
  double by_point = Product(packet) * kPairedNarrowingInstructions;
  double by_run = 0;
  uint64_t run_dims = 0;
  for (int64_t d = program.dims.size(), run = 1; run < kShortestRun && d > 0;
       run *= program.dims[d]) {
    run_dims |= uint64_t{1} << --d;
  }
  bool copies = matrix.element != kNoValue;
  for (const Value& value : program.values) {
    const auto* load = std::get_if<LoadOp>(&value.op);
    const auto* compute = std::get_if<ComputeOp>(&value.op);
    const uint64_t dims = varying[constant.size()];
    int64_t points = 1;
    bool follows = load == nullptr && !std::holds_alternative<ScalarOp>(value.op);
    for (size_t d = 0; d < packet.size(); ++d) {
      if ((dims >> d & 1) == 0) continue;
      points *= packet[d];
      follows &= packet[d] == program.dims[d];
    }
    for (const ValueId operand : OperandsOf(value)) follows &= constant[operand];
    constant.push_back(follows);
    if (follows) continue;
    const double count = points * InstructionCount(value, program.values, launch.arguments, target);
    (points > 1 ? by_point : in_common) += count;
    if (points > 1 && (dims & run_dims) == 0) by_run += count;
    copies &= points == 1 || (compute != nullptr && compute->opcode == Opcode::kSelect) ||
              (load != nullptr && launch.arguments[load->from.parameter].type == type);
  }
  return {static_cast<double>(BytesMoved({&program, 1}, launch)),
          (in_common + (copies ? 0 : by_point)) / Product(packet),
          (copies ? 0 : by_run) / Product(packet)};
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
  KernelDemand demand = {.bytes = static_cast<double>(BytesMoved(kernel.sections, launch))};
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

ContractionShape ShapeOf(const ContractionKernel& kernel, const Launch& launch,
                         const Target& target) {
  const auto groups = [&](RowGroups::Cut cut) {
    return kernel.Cuts(cut) ? kernel.groups->count : 1;
  };
  const ElementType type = kernel.operand_type;
  return {.batch = kernel.groups ? 1 : kernel.result_batches(),
          .m = kernel.m(),
          .k = kernel.k(),
          .n = kernel.n(),
          .row_groups = groups(RowGroups::Cut::kRows),
          .depth_groups = groups(RowGroups::Cut::kDepth),
          .operand_type = type,
          .allow_tf32 = kernel.allow_tf32,
          .lhs = DemandOf(kernel.lhs, type, launch, target),
          .rhs = DemandOf(kernel.rhs, type, launch, target),
          .epilogue = DemandOf(kernel.epilogue, type, launch, target)};
}

double SecondsOf(const AttentionKernel& kernel, const Launch& launch, const Target& target) {
  AttentionShape shape = {.batch = kernel.batch(),
                          .rows = kernel.rows(),
                          .columns = kernel.columns(),
                          .operand_type = kernel.operand_type,
                          .allow_tf32 = kernel.allow_tf32,
                          .softmax = kernel.softmax.has_value()};
  for (const AttentionKernel::Product& product : kernel.products)
    shape.depths.push_back(product.rows.Size(Axis::kColumns));
  for (const AttentionKernel::Sum& sum : kernel.sums) {
    const bool shared = std::ranges::any_of(kernel.products, [&](const auto& product) {
      return sum.values == (sum.down ? product.rows : product.columns);
    });
    shape.sums.push_back({sum.values ? sum.width() : 0, sum.down, !shared});
  }
  const double scores = 1.0 * shape.batch * shape.rows * shape.columns;
  // Most of the blocks that are made are full.
  const TileProgram& usual = (kernel.map ? kernel.map->unmasked : kernel.scores).matrix.program;
  AttentionDemand demand = {.share = launch.flops / (2 * scores * shape.Terms()),
                            .instructions = InstructionCount(usual, launch, target) / scores};
  for (const View& view : launch.arguments) demand.bytes += view.byte_size();
  return AttentionSeconds(target, shape, {kernel.block_rows, kernel.block_columns, kernel.slices},
                          demand);
}

}  // namespace meshloom
