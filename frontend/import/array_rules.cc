// Constants, data movement, and the other ops that have neither regions nor sums.

#include <utility>

#include "frontend/import/op_import.h"

namespace meshloom::mlir {
namespace {

using enum Opcode;

template <Opcode kOpcode>
Instruction* Plain(OpImport& op) {
  return op.Emit(kOpcode);
}

Instruction* Constant(OpImport& op) {
  const Attribute* value = op.Optional("value");
  if (value == nullptr || value->kind != Attribute::Kind::kElements ||
      value->type->shape != op.shape || !op.shape.is_array()) {
    return op.Fail(BadInput(op.name, " needs a value of its own type"));
  }
  if (value->elements == nullptr) return op.Emit(kConstant, ConstantAttrs{});
  Instruction* constant =
      op.Emit(kConstant, value->elements->shape(), {}, ConstantAttrs{*value->elements});
  return constant->shape == op.shape ? constant : op.Emit(kBroadcast, op.shape, {constant});
}

// To its own type, even a pred or a complex number can be cast.
Instruction* Bitcast(OpImport& op) {
  return op.operands[0]->shape == op.shape ? op.operands[0] : op.Emit(kBitcastConvert);
}

// The dynamic forms of these three are fine where the result's sizes are fixed.
Instruction* Iota(OpImport& op) {
  return op.Emit(kIota, op.shape, {}, IotaAttrs{op.Integer("iota_dimension")});
}

Instruction* Reshape(OpImport& op) { return op.Emit(kReshape, op.shape, {op.operands[0]}); }

Instruction* BroadcastInDim(OpImport& op) {
  op.Optional("known_expanding_dimensions");
  op.Optional("known_nonexpanding_dimensions");
  return Stretch(op, op.operands[0], op.shape.dims(), op.List("broadcast_dimensions"));
}

Instruction* Broadcast(OpImport& op) {
  const int64_t added = op.List("broadcast_sizes").size();
  return op.Emit(kBroadcast,
                 DimensionsAttrs{Sequence(added, added + op.operands[0]->shape.rank())});
}

Instruction* DimensionSize(OpImport& op) {
  const int64_t dim = op.Integer("dimension");
  const Shape& shape = op.operands[0]->shape;
  return dim >= 0 && dim < shape.rank() ? op.b.Index(shape.dim(dim)) : nullptr;
}

Instruction* Compare(OpImport& op) {
  const auto direction =
      op.Choice<Comparison>("comparison_direction", {"EQ", "NE", "LT", "LE", "GT", "GE"});
  const int order = op.Choice<int>(
      "compare_type", {"FLOAT", "TOTALORDER", "WEAKORDER", "SIGNED", "UNSIGNED", "NOTYPE", ""});
  return op.Emit(kCompare, CompareAttrs{direction, order <= static_cast<int>(FloatOrder::kWeak)
                                                       ? FloatOrder(order)
                                                       : FloatOrder::kPartial});
}

Instruction* Slice(OpImport& op) {
  const int64_t rank = op.operands[0]->shape.rank();
  const Dims starts = op.List("start_indices", rank, 0), limits = op.List("limit_indices", rank, 0),
             strides = op.List("strides", rank, 1);
  SliceAttrs attrs;
  for (int64_t d = 0; d < rank; ++d) attrs.ranges.push_back({starts[d], limits[d], strides[d]});
  return op.Emit(kSlice, std::move(attrs));
}

Instruction* Pad(OpImport& op) {
  const int64_t rank = op.operands[0]->shape.rank();
  const Dims low = op.List("edge_padding_low", rank, 0),
             high = op.List("edge_padding_high", rank, 0),
             interior = op.List("interior_padding", rank, 0);
  PadAttrs attrs;
  for (int64_t d = 0; d < rank; ++d) attrs.padding.push_back({low[d], high[d], interior[d]});
  return op.Emit(kPad, std::move(attrs));
}

Instruction* Gather(OpImport& op) {
  return op.Emit(kGather, GatherAttrs{op.List("offset_dims"), op.List("collapsed_slice_dims"),
                                      op.List("start_index_map"), op.List("operand_batching_dims"),
                                      op.List("start_indices_batching_dims"),
                                      op.Integer("index_vector_dim", 0), op.List("slice_sizes"),
                                      op.Flag("indices_are_sorted")});
}

Instruction* Barrier(OpImport& op) {
  return op.Emit(kOptimizationBarrier, op.shape, {OneOrTuple(op.b, op.operands)});
}

Instruction* TriangularSolve(OpImport& op) {
  return op.Emit(kTriangularSolve,
                 SolveAttrs{op.Flag("left_side"), op.Flag("lower"), op.Flag("unit_diagonal"),
                            op.Choice<Transposition>("transpose_a",
                                                     {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"})});
}

Instruction* Fft(OpImport& op) {
  return op.Emit(kFft, FftAttrs{op.Choice<FftType>("fft_type", {"FFT", "IFFT", "RFFT", "IRFFT"}),
                                op.List("fft_length")});
}

Instruction* Element(OpImport& op) {
  return op.Emit(kGetTupleElement, TupleIndexAttrs{op.Integer("index")});
}

Instruction* ReducePrecision(OpImport& op) {
  return op.Emit(kReducePrecision,
                 ReducePrecisionAttrs{op.Integer("exponent_bits"), op.Integer("mantissa_bits")});
}

Instruction* RandomBits(OpImport& op) {
  return op.Emit(kRngBitGenerator, RngAttrs{op.Choice<RngAlgorithm>(
                                       "rng_algorithm", {"DEFAULT", "PHILOX", "THREE_FRY"})});
}

constexpr OpRule kArrayRules[] = {
    {"builtin.unrealized_conversion_cast", [](OpImport& op) { return op.operands[0]; }},
    {"chlo.constant", Constant, 0},
    {"sdy.constant", Constant, 0},
    {"stablehlo.after_all", Plain<kAfterAll>, 0},
    {"stablehlo.bitcast_convert", Bitcast},
    {"stablehlo.broadcast", Broadcast},
    {"stablehlo.broadcast_in_dim", BroadcastInDim},
    {"stablehlo.cholesky",
     [](OpImport& op) { return op.Emit(kCholesky, TriangleAttrs{op.Flag("lower")}); }},
    {"stablehlo.compare", Compare},
    {"stablehlo.concatenate",
     [](OpImport& op) {
       return op.Emit(kConcatenate, DimensionsAttrs{{op.Integer("dimension")}});
     }},
    {"stablehlo.constant", Constant, 0},
    {"stablehlo.create_token", Plain<kAfterAll>, 0},
    {"stablehlo.dynamic_broadcast_in_dim", BroadcastInDim},
    {"stablehlo.dynamic_iota", Iota},
    {"stablehlo.dynamic_reshape", Reshape},
    {"stablehlo.dynamic_slice",
     [](OpImport& op) {
       return op.Emit(kDynamicSlice, DynamicSliceAttrs{op.List("slice_sizes")});
     }},
    {"stablehlo.dynamic_update_slice", Plain<kDynamicUpdateSlice>},
    {"stablehlo.fft", Fft},
    {"stablehlo.gather", Gather},
    {"stablehlo.get_dimension_size", DimensionSize},
    {"stablehlo.get_tuple_element", Element},
    {"stablehlo.iota", Iota, 0},
    {"stablehlo.optimization_barrier", Barrier, 0},
    {"stablehlo.pad", Pad},
    {"stablehlo.partition_id", Plain<kPartitionId>, 0},
    {"stablehlo.reduce_precision", ReducePrecision},
    {"stablehlo.replica_id", Plain<kReplicaId>, 0},
    {"stablehlo.reshape", Reshape},
    {"stablehlo.reverse",
     [](OpImport& op) { return op.Emit(kReverse, DimensionsAttrs{op.List("dimensions")}); }},
    {"stablehlo.rng_bit_generator", RandomBits},
    {"stablehlo.slice", Slice},
    {"stablehlo.transpose",
     [](OpImport& op) { return op.Emit(kTranspose, DimensionsAttrs{op.List("permutation")}); }},
    {"stablehlo.triangular_solve", TriangularSolve},
    {"stablehlo.tuple", Plain<kTuple>, 0},
};

}  // namespace

absl::Span<const OpRule> ArrayRules() { return kArrayRules; }

Instruction* Stretch(OpImport& op, Instruction* x, const Dims& sizes, const Dims& dimensions) {
  if (dimensions.size() != x->shape.rank())
    return op.Fail(BadInput(op.name, " needs a dimension for each of ", x->shape.ToString()));
  Dims kept, places;
  for (size_t d = 0; d < dimensions.size(); ++d) {
    const int64_t place = dimensions[d];
    if (x->shape.dim(d) == 1 && place >= 0 && place < sizes.size() && sizes[place] != 1) continue;
    kept.push_back(x->shape.dim(d));
    places.push_back(place);
  }
  if (kept != x->dims()) x = op.Emit(Opcode::kReshape, x->shape.WithDims(std::move(kept)), {x});
  return op.Emit(Opcode::kBroadcast, x->shape.WithDims(sizes), {x},
                 DimensionsAttrs{std::move(places)});
}

}  // namespace meshloom::mlir
