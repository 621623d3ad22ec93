#include "ir/builder.h"

#include <algorithm>
#include <utility>

#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

// With a channel, ids count partitions, and after partitioning those are the devices.
constexpr int64_t kChannel = 1;

CollectiveAttrs AmongDevices(DeviceGroups groups, Dims dimensions = {}) {
  return {.channel_id = kChannel,
          .groups = std::move(groups),
          .use_global_device_ids = true,
          .dimensions = std::move(dimensions)};
}

// Broadcasts the scalars among `operands` to the size of the others.
Instructions Matched(Builder& builder, Instructions operands) {
  const auto array = std::find_if(operands.begin(), operands.end(),
                                  [](const Instruction* x) { return x->shape.rank() > 0; });
  if (array == operands.end()) return operands;
  const Dims& sizes = (*array)->dims();
  for (Instruction*& operand : operands) {
    if (operand->shape.rank() == 0) operand = builder.Broadcast(operand, sizes);
  }
  return operands;
}

// Start indices that are zero except in `dim`.
Instructions StartsInDim(Builder& builder, int64_t rank, int64_t dim, Instruction* start) {
  Instructions starts(rank, rank > 1 ? builder.FillInteger(start->shape, 0) : nullptr);
  starts[dim] = start;
  return starts;
}

}  // namespace

Builder::Builder(Computation& computation, OriginPtr origin)
    : computation_(&computation), origin_(std::move(origin)) {}

Builder::Builder(const Instruction& neighbour) : Builder(neighbour.parent(), neighbour.origin) {}

void Builder::SetCause(std::string cause, std::string axes) {
  Origin origin = origin_ == nullptr ? Origin() : *origin_;
  origin.cause = std::move(cause);
  origin.axes = std::move(axes);
  origin_ = std::make_shared<const Origin>(std::move(origin));
}

Instruction* Builder::Refuse(const absl::Status& error, const Shape& shape) {
  status_.Update(error);
  return computation_->Add(Opcode::kUninitialized, shape, {});
}

Instruction* Builder::Fail(absl::string_view message, const Shape& shape) {
  return Refuse(Locate(origin_, InternalError("built an invalid ", message)), shape);
}

bool Builder::HasDim(const Instruction& x, int64_t dim) {
  if (dim >= 0 && dim < x.shape.rank()) return true;
  Fail(absl::StrCat("use of dimension ", dim, " of ", x.shape.ToString()), x.shape);
  return false;
}

Instruction* Builder::Infer(Opcode opcode, const Shape* declared, InstructionSpan operands,
                            Attrs attrs, std::vector<Computation*> called) {
  const Attrs* default_attrs = Info(opcode).default_attrs;
  if (default_attrs != nullptr && std::holds_alternative<NoAttrs>(attrs.variant())) {
    attrs = *default_attrs;
  }
  absl::StatusOr<Shape> shape = InferShape({opcode, operands, attrs, called, declared});
  if (!shape.ok()) {
    const Shape fallback = operands.empty() ? Shape() : operands[0]->shape;
    return Fail(shape.status().message(), declared == nullptr ? fallback : *declared);
  }
  Instruction* added =
      computation_->Add(opcode, *std::move(shape), operands, std::move(attrs), std::move(called));
  added->origin = origin_;
  return added;
}

Instruction* Builder::Add(Opcode opcode, InstructionSpan operands, Attrs attrs,
                          std::vector<Computation*> called) {
  return Infer(opcode, nullptr, operands, std::move(attrs), std::move(called));
}

Instruction* Builder::Add(Opcode opcode, const Shape& shape, InstructionSpan operands, Attrs attrs,
                          std::vector<Computation*> called) {
  return Infer(opcode, &shape, operands, std::move(attrs), std::move(called));
}

Instruction* Builder::Parameter(const Shape& shape, std::string name) {
  const int64_t number = computation_->parameters().size();
  Instruction* parameter = Add(Opcode::kParameter, shape, {}, ParameterAttrs{number});
  parameter->name = std::move(name);
  return parameter;
}

Instruction* Builder::Constant(Literal value) {
  return Add(Opcode::kConstant, InstructionSpan(), ConstantAttrs{std::move(value)});
}

Instruction* Builder::Index(int64_t value) {
  return Constant(Literal::IntegerScalar(ElementType::kS32, value));
}

Instruction* Builder::IndexList(DimSpan values) {
  Literal list(Shape(ElementType::kS32, {std::ssize(values)}));
  for (size_t i = 0; i < values.size(); ++i) list.SetInteger(i, values[i]);
  return Constant(std::move(list));
}

Instruction* Builder::Fill(const Shape& shape, double value) {
  return Broadcast(Constant(Literal::Scalar(shape.type(), value)), shape.dims());
}

Instruction* Builder::FillInteger(const Shape& shape, int64_t value) {
  return Broadcast(Constant(Literal::IntegerScalar(shape.type(), value)), shape.dims());
}

Instruction* Builder::Iota(const Shape& shape, int64_t dimension) {
  return Add(Opcode::kIota, shape, {}, IotaAttrs{dimension});
}

Instruction* Builder::DeviceValue(Dims values) {
  if (!values.empty() && std::count(values.begin(), values.end(), values[0]) == values.size()) {
    return Index(values[0]);
  }
  return Add(Opcode::kDeviceValue, InstructionSpan(), DeviceValueAttrs{std::move(values)});
}

Instruction* Builder::Uninitialized(const Shape& shape) {
  return Add(Opcode::kUninitialized, shape, {});
}

Instruction* Builder::Unary(Opcode opcode, Instruction* x) { return Add(opcode, {x}); }

Instruction* Builder::Binary(Opcode opcode, Instruction* a, Instruction* b) {
  return Add(opcode, Matched(*this, {a, b}));
}

Instruction* Builder::Compare(Comparison direction, Instruction* a, Instruction* b) {
  return Add(Opcode::kCompare, Matched(*this, {a, b}), CompareAttrs{.direction = direction});
}

Instruction* Builder::Select(Instruction* condition, Instruction* on_true, Instruction* on_false) {
  return Add(Opcode::kSelect, Matched(*this, {condition, on_true, on_false}));
}

Instruction* Builder::Clamp(Instruction* low, Instruction* x, Instruction* high) {
  return Add(Opcode::kClamp, Matched(*this, {low, x, high}));
}

Instruction* Builder::Convert(Instruction* x, ElementType type) {
  return x->type() == type ? x : Add(Opcode::kConvert, x->shape.WithType(type), {x});
}

Instruction* Builder::BitcastConvert(Instruction* x, ElementType type) {
  return x->type() == type ? x : Add(Opcode::kBitcastConvert, x->shape.WithType(type), {x});
}

Instruction* Builder::Broadcast(Instruction* x, Dims sizes, Dims dimensions) {
  if (sizes == x->dims() && IsIdentityPermutation(dimensions)) return x;
  return Add(Opcode::kBroadcast, x->shape.WithDims(std::move(sizes)), {x},
             DimensionsAttrs{std::move(dimensions)});
}

Instruction* Builder::Reshape(Instruction* x, Dims sizes) {
  return sizes == x->dims() ? x : Add(Opcode::kReshape, x->shape.WithDims(std::move(sizes)), {x});
}

Instruction* Builder::Transpose(Instruction* x, Dims permutation) {
  if (permutation == Sequence(0, x->shape.rank())) return x;
  return Add(Opcode::kTranspose, {x}, DimensionsAttrs{std::move(permutation)});
}

Instruction* Builder::Reverse(Instruction* x, Dims dimensions) {
  if (dimensions.empty()) return x;
  return Add(Opcode::kReverse, {x}, DimensionsAttrs{std::move(dimensions)});
}

Instruction* Builder::Slice(Instruction* x, std::vector<SliceRange> ranges) {
  const auto is_whole = [](const SliceRange& range, int64_t size) {
    return range == SliceRange{0, size, 1};
  };
  if (std::equal(ranges.begin(), ranges.end(), x->dims().begin(), x->dims().end(), is_whole)) {
    return x;
  }
  return Add(Opcode::kSlice, {x}, SliceAttrs{std::move(ranges)});
}

Instruction* Builder::SliceInDim(Instruction* x, int64_t dim, int64_t start, int64_t limit) {
  if (!HasDim(*x, dim)) return x;
  std::vector<SliceRange> ranges;
  for (int64_t size : x->dims()) ranges.push_back({0, size, 1});
  ranges[dim] = {start, limit, 1};
  return Slice(x, std::move(ranges));
}

Instruction* Builder::DynamicSlice(Instruction* x, InstructionSpan starts, Dims sizes) {
  if (sizes == x->dims()) return x;
  Instructions operands = {x};
  operands.insert(operands.end(), starts.begin(), starts.end());
  return Add(Opcode::kDynamicSlice, operands, DynamicSliceAttrs{std::move(sizes)});
}

Instruction* Builder::DynamicSliceInDim(Instruction* x, int64_t dim, Instruction* start,
                                        int64_t size) {
  if (!HasDim(*x, dim) || size == x->shape.dim(dim)) return x;
  return DynamicSlice(x, StartsInDim(*this, x->shape.rank(), dim, start),
                      x->shape.WithDim(dim, size).dims());
}

Instruction* Builder::DynamicUpdateSlice(Instruction* x, Instruction* update,
                                         InstructionSpan starts) {
  if (update->shape == x->shape) return update;
  Instructions operands = {x, update};
  operands.insert(operands.end(), starts.begin(), starts.end());
  return Add(Opcode::kDynamicUpdateSlice, operands);
}

Instruction* Builder::DynamicUpdateInDim(Instruction* x, Instruction* update, int64_t dim,
                                         Instruction* start) {
  if (!HasDim(*x, dim) || update->shape == x->shape) return update;
  return DynamicUpdateSlice(x, update, StartsInDim(*this, x->shape.rank(), dim, start));
}

Instruction* Builder::Pad(Instruction* x, Instruction* fill, std::vector<Padding> padding) {
  if (padding == std::vector<Padding>(x->shape.rank())) return x;
  return Add(Opcode::kPad, {x, fill}, PadAttrs{std::move(padding)});
}

Instruction* Builder::PadInDim(Instruction* x, Instruction* fill, int64_t dim, int64_t low,
                               int64_t high) {
  if (!HasDim(*x, dim)) return x;
  std::vector<Padding> padding(x->shape.rank());
  padding[dim] = {.low = low, .high = high};
  return Pad(x, fill, std::move(padding));
}

Instruction* Builder::Take(Instruction* x, int64_t dim, Dims indices) {
  if (!HasDim(*x, dim) || indices == Sequence(0, x->shape.dim(dim))) return x;
  return Add(Opcode::kTake, {x}, TakeAttrs{dim, std::move(indices)});
}

Instruction* Builder::GatherInDim(Instruction* x, int64_t dim, Instruction* indices) {
  if (!HasDim(*x, dim)) return x;
  return Add(Opcode::kGather, {x, indices},
             GatherAttrs{.offset_dims = Complement(x->shape.rank(), {dim}),
                         .collapsed_slice_dims = {dim},
                         .start_index_map = {dim},
                         .index_vector_dim = 1,
                         .slice_sizes = x->shape.WithDim(dim, 1).dims()});
}

Instruction* Builder::Concatenate(InstructionSpan parts, int64_t dim) {
  return parts.size() == 1 ? parts[0] : Add(Opcode::kConcatenate, parts, DimensionsAttrs{{dim}});
}

Instruction* Builder::Dot(Instruction* lhs, Instruction* rhs, DotAttrs dims,
                          ElementType result_type) {
  return Add(Opcode::kDot, Shape::Scalar(result_type), {lhs, rhs}, std::move(dims));
}

Instruction* Builder::Reduce(Instruction* x, Instruction* init, Dims dimensions,
                             Computation* combiner) {
  return Add(Opcode::kReduce, {x, init}, DimensionsAttrs{std::move(dimensions)}, {combiner});
}

Computation* Builder::Combiner(Opcode opcode, ElementType type) {
  Computation* combiner =
      computation_->parent().AddComputation(absl::StrCat(Info(opcode).name, "_", Name(type)));
  Builder inside(*combiner);
  Instruction* a = inside.Parameter(Shape::Scalar(type), "a");
  Instruction* b = inside.Parameter(Shape::Scalar(type), "b");
  combiner->set_root(inside.Binary(opcode, a, b));
  status_.Update(inside.status());
  return combiner;
}

Instruction* Builder::AllGather(Instruction* x, int64_t dim, DeviceGroups groups) {
  if (groups.group_size() == 1) return x;
  return Add(Opcode::kAllGather, {x}, AmongDevices(std::move(groups), {dim}));
}

Instruction* Builder::AllReduce(Instruction* x, Computation* combiner, DeviceGroups groups) {
  if (groups.group_size() == 1) return x;
  return Add(Opcode::kAllReduce, {x}, AmongDevices(std::move(groups)), {combiner});
}

Instruction* Builder::ReduceScatter(Instruction* x, Computation* combiner, int64_t dim,
                                    DeviceGroups groups) {
  if (groups.group_size() == 1) return x;
  return Add(Opcode::kReduceScatter, {x}, AmongDevices(std::move(groups), {dim}), {combiner});
}

Instruction* Builder::AllToAll(Instruction* x, int64_t dim, DeviceGroups groups) {
  if (groups.group_size() == 1) return x;
  return Add(Opcode::kAllToAll, {x}, AmongDevices(std::move(groups), {dim}));
}

Instruction* Builder::CollectivePermute(Instruction* x, DevicePairs pairs) {
  return Add(Opcode::kCollectivePermute, {x},
             PermuteAttrs{.channel_id = kChannel, .pairs = std::move(pairs)});
}

Instruction* Builder::Tuple(InstructionSpan elements) { return Add(Opcode::kTuple, elements); }

Instruction* Builder::Element(Instruction* tuple, int64_t index) {
  if (tuple->is(Opcode::kTuple) && index >= 0 && index < tuple->operands().size()) {
    return tuple->operand(index);
  }
  return Add(Opcode::kGetTupleElement, {tuple}, TupleIndexAttrs{index});
}

}  // namespace meshloom
