#include "codegen/kernels/movement.h"

#include <algorithm>
#include <ranges>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"

namespace meshloom {

namespace {

// What is left of `value` after looking through arithmetic with constants. Recursive: the size of a
// fusion is capped.
const Instruction& SourceOf(const Instruction& value) {
  if (!Has(value, kElementwise) && !value.is(Opcode::kReshape)) return value;
  const Instruction* source = nullptr;
  for (const Instruction* operand : value.operands()) {
    if (SplatValue(*operand)) continue;
    const Instruction* own = &SourceOf(*operand);
    if (source != nullptr && source != own) return value;
    source = own;
  }
  return source != nullptr ? *source : value;
}

// Whether the parts of a concatenation are fields of the same integers, as nibbles are.
bool JoinsFields(const Instruction& op) {
  const Instruction& source = SourceOf(*op.operand(0));
  return IsInteger(source.type()) &&
         std::ranges::all_of(op.operands(), [&](const Instruction* part) {
           return part->shape == op.operand(0)->shape && &SourceOf(*part) == &source;
         });
}

}  // namespace

ValueId MovementEmitter::Emit(const Instruction& op, const Index& at) {
  if (op.is(Opcode::kReshape) ||
      (op.is(Opcode::kBroadcast) && op.operand(0)->shape.element_count() == 1)) {
    return emit_(*op.operand(0), at);
  }
  const Index own = math_.Reshaped(at, op.dims());
  switch (op.opcode()) {
    case Opcode::kIota:
      return Iota(op, own);
    case Opcode::kPad:
      return Pad(op, own);
    case Opcode::kWindows:
      return Windows(op, own);
    case Opcode::kConcatenate:
      return JoinsFields(op) ? Fields(op, own) : Concatenate(op, own);
    case Opcode::kGather:
      return emit_(*op.operand(0), InGatherOperand(op, own));
    case Opcode::kDynamicSlice:
      return emit_(*op.operand(0), Offset(op, op.dims(), own));
    case Opcode::kBroadcast:
    case Opcode::kReverse:
    case Opcode::kSlice:
    case Opcode::kTranspose:
      return emit_(*op.operand(0), InOperand(op, own));
    default:
      Unhandled(op.opcode());
  }
}

// Of a slice, broadcast, transpose or reverse.
Index MovementEmitter::InOperand(const Instruction& op, const Index& at) {
  const Dims& dims = op.operand(0)->dims();
  Index index{dims, std::vector(dims.size(), math_.Fixed(0)), at.needed};
  for (size_t d = 0; d < dims.size(); ++d) {
    if (op.is(Opcode::kSlice)) {
      const SliceRange& range = op.as<SliceAttrs>().ranges[d];
      index.coordinates[d] = math_.AddScaled(math_.Fixed(range.start), at.coordinates[d],
                                             op.shape.dim(d) > 1 ? range.stride : 0);
      continue;
    }
    const Dims& dimensions = op.as<DimensionsAttrs>().dimensions;
    if (op.is(Opcode::kTranspose)) {
      index.coordinates[dimensions[d]] = at.coordinates[d];
    } else if (op.is(Opcode::kBroadcast)) {
      if (dims[d] > 1) index.coordinates[d] = at.coordinates[dimensions[d]];
    } else {
      index.coordinates[d] = Contains(dimensions, d)
                                 ? math_.AddScaled(math_.Fixed(dims[d] - 1), at.coordinates[d], -1)
                                 : at.coordinates[d];
    }
  }
  return index;
}

Index MovementEmitter::Offset(const Instruction& op, const Dims& window, const Index& at) {
  Index index = math_.Reshaped(at, window);
  index.shape = op.operand(0)->dims();
  const size_t first_start = op.operands().size() - window.size();
  for (size_t d = 0; d < window.size(); ++d) {
    const Instruction& start = *op.operand(first_start + d);
    const int64_t last = index.shape[d] - window[d];
    index.coordinates[d] =
        math_.AddScaled(index.coordinates[d], math_.ClampedStart(emit_(start, at), last));
  }
  return index;
}

ValueId MovementEmitter::Iota(const Instruction& op, const Index& at) {
  const ValueId position = math_.Evaluate(at.coordinates[op.as<IotaAttrs>().dimension]);
  return values_.AsStored(values_.Convert(position, ComputeType(op.type())), op.type());
}

Index MovementEmitter::InGatherOperand(const Instruction& op, const Index& at) {
  const GatherAttrs& attrs = op.as<GatherAttrs>();
  const Instruction& indices = *op.operand(1);
  Index vector{indices.dims(), {}, at.needed};
  for (int64_t d : Complement(op.shape.rank(), attrs.offset_dims)) {
    vector.coordinates.push_back(at.coordinates[d]);
  }
  const bool has_vector_dim = attrs.index_vector_dim < indices.shape.rank();
  if (has_vector_dim) {
    vector.coordinates.insert(vector.coordinates.begin() + attrs.index_vector_dim, math_.Fixed(0));
  }

  const Dims& dims = op.operand(0)->dims();
  Index index{dims, std::vector(dims.size(), math_.Fixed(0)), at.needed};
  const Dims window =
      Complement(dims.size(), Concat(attrs.collapsed_slice_dims, attrs.operand_batching_dims));
  for (size_t i = 0; i < window.size(); ++i) {
    index.coordinates[window[i]] = at.coordinates[attrs.offset_dims[i]];
  }
  for (size_t i = 0; i < attrs.operand_batching_dims.size(); ++i) {
    index.coordinates[attrs.operand_batching_dims[i]] =
        vector.coordinates[attrs.start_indices_batching_dims[i]];
  }
  for (size_t i = 0; i < attrs.start_index_map.size(); ++i) {
    if (has_vector_dim) vector.coordinates[attrs.index_vector_dim] = math_.Fixed(i);
    const int64_t d = attrs.start_index_map[i];
    const int64_t last = dims[d] - std::max<int64_t>(attrs.slice_sizes[d], 1);
    index.coordinates[d] =
        math_.AddScaled(index.coordinates[d], math_.ClampedStart(emit_(indices, vector), last));
  }
  return index;
}

ValueId MovementEmitter::Pad(const Instruction& op, const Index& at) {
  Index inner = at;
  IndexMath::Presence presence;
  for (int64_t d = 0; d < op.shape.rank(); ++d) {
    const Padding& padding = op.as<PadAttrs>().padding[d];
    math_.Unpad(inner, d, padding.low, padding.interior + 1, op.operand(0)->shape.dim(d), presence);
  }
  return WherePresent(*op.operand(0), inner, at.needed, presence, emit_(*op.operand(1), at));
}

ValueId MovementEmitter::Windows(const Instruction& op, const Index& at) {
  const Window& window = op.as<WindowAttrs>().window;
  const size_t rank = window.size();
  Index inner{{}, {}, at.needed};
  for (size_t d = 0; d < rank; ++d) {
    const WindowDim& w = window[d];
    inner.shape.push_back((op.shape.dim(d) - 1) * w.stride + (w.size - 1) * w.window_dilation + 1);
    inner.coordinates.push_back(
        math_.AddScaled(math_.AddScaled(math_.Fixed(0), at.coordinates[d], w.stride),
                        at.coordinates[rank + d], w.window_dilation));
  }
  IndexMath::Presence presence;
  for (size_t d = 0; d < rank; ++d) {
    math_.Unpad(inner, d, window[d].pad_low, window[d].base_dilation, op.operand(0)->shape.dim(d),
                presence);
  }
  return WherePresent(*op.operand(0), inner, at.needed, presence, emit_(*op.operand(1), at));
}

ValueId MovementEmitter::Concatenate(const Instruction& op, const Index& at) {
  const int64_t dim = op.as<DimensionsAttrs>().dimensions[0];
  int64_t start = op.shape.dim(dim);
  ValueId result = kNoValue;
  for (const Instruction* part : std::views::reverse(op.operands())) {
    start -= part->shape.dim(dim);
    Index inner = at;
    IndexMath::Presence presence;
    math_.Unpad(inner, dim, start, 1, part->shape.dim(dim), presence);
    result = WherePresent(*part, inner, at.needed, presence, result);
  }
  return result;
}

// Every part is taken at the same index, so that they share their load.
ValueId MovementEmitter::Fields(const Instruction& op, const Index& at) {
  const int64_t dim = op.as<DimensionsAttrs>().dimensions[0];
  Dims by_part = op.operand(0)->dims();
  by_part.insert(by_part.begin() + dim, op.operands().size());
  Index inner = math_.Reshaped(at, by_part);
  const ValueId part = math_.Evaluate(inner.coordinates[dim]);
  inner.coordinates.erase(inner.coordinates.begin() + dim);
  inner.shape = op.operand(0)->dims();
  ValueId result = emit_(*op.operand(0), inner);
  for (size_t i = 1; i < op.operands().size(); ++i) {
    const ValueId is_wanted =
        values_.Compare(Comparison::kEq, part, values_.Integer(values_.TypeOf(part), i));
    result = values_.Select(is_wanted, emit_(*op.operand(i), inner), result);
  }
  return result;
}

ValueId MovementEmitter::WherePresent(const Instruction& array, const Index& inner,
                                      const Box& outer, IndexMath::Presence presence,
                                      ValueId otherwise) {
  if (presence.never) return otherwise;
  const ValueId value = emit_(array, inner);
  if (otherwise == kNoValue) return value;
  ValueId condition = presence.condition;
  if (inner.needed != outer) {
    const auto* load = std::get_if<LoadOp>(&values_[value].op);
    const auto* fill = std::get_if<ConstantOp>(&values_[otherwise].op);
    const bool mask_gives_zero = condition == kNoValue && load != nullptr && fill != nullptr &&
                                 load->from.mask == inner.needed && fill->bits == 0;
    if (mask_gives_zero) return value;
    const ValueId inside = values_.Add({ElementType::kPred, InsideOp{inner.needed}});
    condition = condition == kNoValue ? inside : values_.Binary(Opcode::kAnd, condition, inside);
  }
  return condition == kNoValue ? value : values_.Select(condition, value, otherwise);
}

}  // namespace meshloom
