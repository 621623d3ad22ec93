#include "passes/pack_nibbles.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "ir/analysis/queries.h"
#include "ir/builder.h"
#include "ir/ops/op_table.h"
#include "ir/rewrite.h"
#include "ir/values/nibbles.h"
#include "passes/dce.h"

namespace meshloom {
namespace {
namespace nibbles {

using enum Opcode;

// A 4-bit array is rebuilt in one of two forms, which its new type tells apart.
constexpr ElementType kPacked = ElementType::kU8;  // Its bytes.
constexpr ElementType kWide =
    ElementType::kS8;  // Its values. Matmul libraries take s8, and not u8.

Instruction* Apply(Builder& b, Opcode opcode, Instruction* x, int64_t number) {
  return b.Binary(opcode, x, b.FillInteger(x->shape, number));
}

Instruction* LowNibble(Builder& b, Instruction* x) { return Apply(b, kAnd, x, kNibbleMask); }

// The value of `type` that has the low four bits of x.
Instruction* Wrap(Builder& b, Instruction* x, ElementType type) {
  if (IsUnsigned(type)) return LowNibble(b, x);
  return Apply(b, kShiftRightArithmetic, Apply(b, kShiftLeft, x, kNibbleBits), kNibbleBits);
}

// The `convert` op to a 4-bit type: floats saturate, and integers wrap.
Instruction* ConvertToWide(Builder& b, Instruction* x, ElementType type) {
  Instruction* wide = b.Convert(x, kWide);
  if (!IsFloat(x->type())) return Wrap(b, wide, type);
  return b.Clamp(b.FillInteger(wide->shape, Literal::Lowest(type).GetInteger(0)), wide,
                 b.FillInteger(wide->shape, Literal::Highest(type).GetInteger(0)));
}

// The simplifier has run for the last time, so this keeps reshapes from piling up.
Instruction* ReshapeOnce(Builder& b, Instruction* x, const Dims& dims) {
  return b.Reshape(x->is(kReshape) ? x->operand(0) : x, dims);
}

// The values of an array of `shape`, in 32 bits. Matmul kernels are tuned for this spelling.
Instruction* Unpack(Builder& b, Instruction* bytes, const Shape& shape) {
  const int64_t rank = bytes->shape.rank();
  Instruction* pairs = b.Convert(b.Broadcast(bytes, Concat(bytes->dims(), {2}), Sequence(0, rank)),
                                 ComputeType(shape.type()));
  Instruction* position = Apply(b, kMultiply, b.Iota(pairs->shape, rank), kNibbleBits);
  if (IsSigned(shape.type())) {
    constexpr int kTop = 32 - kNibbleBits;
    Instruction* to_top = b.Binary(kSubtract, b.FillInteger(pairs->shape, kTop), position);
    pairs = Apply(b, kShiftRightArithmetic, b.Binary(kShiftLeft, pairs, to_top), kTop);
  } else {
    pairs = LowNibble(b, b.Binary(kShiftRightLogical, pairs, position));
  }
  if (shape.element_count() % 2 != 0) {
    pairs =
        b.SliceInDim(b.Reshape(pairs, {shape.element_count() + 1}), 0, 0, shape.element_count());
  }
  return b.Reshape(pairs, shape.dims());
}

// `x`, an array or a tuple in any mix of forms, as PackedShape(shape).
Instruction* Pack(Builder& b, Instruction* x, const Shape& shape) {
  const Shape packed = PackedShape(shape);
  if (x->shape == packed) return x;
  if (shape.is_tuple()) {
    Instructions elements = ResultsOf(b, x);
    for (size_t i = 0; i < elements.size(); ++i) {
      elements[i] = Pack(b, elements[i], shape.elements()[i]);
    }
    return b.Tuple(elements);
  }
  if (shape.element_count() % 2 != 0) {
    x = b.PadInDim(b.Reshape(x, {shape.element_count()}), b.FillInteger(Shape::Scalar(kWide), 0), 0,
                   0, 1);
  }
  Instruction* pairs = b.Reshape(x, Concat(packed.dims(), {2}));
  const auto half = [&](int64_t i) {
    return b.Convert(b.Reshape(b.SliceInDim(pairs, packed.rank(), i, i + 1), packed.dims()),
                     kPacked);
  };
  Instruction* low = LowNibble(b, half(0));
  return b.Binary(kOr, low, Apply(b, kShiftLeft, half(1), kNibbleBits));
}

// Whether `op` is an integer scalar that is always even, given that of the instructions before it.
bool IsEven(const Instruction& op, const std::vector<bool>& even) {
  if (!IsInteger(op.type()) || op.shape.rank() > 0) return false;
  const auto is_even = [&](const Instruction* x) -> bool { return even[x->id()]; };
  switch (op.opcode()) {
    case kConstant: {
      const std::optional<Literal> value = SplatValue(op);
      return value && value->GetBits(0) % 2 == 0;
    }
    case kDeviceValue:
      return std::ranges::all_of(op.as<DeviceValueAttrs>().values,
                                 [](int64_t value) { return value % 2 == 0; });
    case kMultiply:
      return std::ranges::any_of(op.operands(), is_even);
    case kSelect:
      return is_even(op.operand(1)) && is_even(op.operand(2));
    case kAdd:
    case kClamp:
    case kConvert:
    case kMaximum:
    case kMinimum:
    case kRemainder:
    case kSubtract:
      return std::ranges::all_of(op.operands(), is_even);
    default:
      return false;
  }
}

bool OverwritesWholeRows(const Instruction& scatter) {
  const Computation& combiner = *scatter.called[0];
  const auto& attrs = scatter.as<ScatterAttrs>();
  const Shape& updates = scatter.operand(2)->shape;
  return combiner.root() == combiner.parameters()[1] &&
         !Contains(Concat(attrs.inserted_window_dims, attrs.input_batching_dims),
                   scatter.shape.rank() - 1) &&
         Contains(attrs.update_window_dims, updates.rank() - 1) &&
         updates.dims().back() == scatter.dims().back();
}

// Whether what each peer gets of `x` is whole bytes.
bool SendsWholeBytes(const Instruction& collective, const Shape& x) {
  if (collective.is(kCollectivePermute) || collective.is(kCollectiveBroadcast)) return true;
  if (!HasWholeByteRows(x)) return false;
  if (collective.is(kRaggedAllToAll)) return x.rank() > 1;
  const auto& attrs = collective.as<CollectiveAttrs>();
  const bool splits_rows = collective.is(kAllToAll) && Contains(attrs.dimensions, x.rank() - 1);
  return !splits_rows || x.dims().back() % (2 * GroupsInDeviceIds(collective).group_size()) == 0;
}

bool TouchesNibbles(const Instruction& op) {
  return HasNibbles(op.shape) || std::ranges::any_of(op.operands(), [](const Instruction* x) {
           return HasNibbles(x->shape);
         });
}

absl::Status CheckRowMajor(absl::Span<const Dims> layouts, const Shape& arrays) {
  const std::vector<Shape> leaves = arrays.Arrays();
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (IsNibble(leaves[i].type()) &&
        !IsIdentityPermutation(MemoryOrder(layouts, i, leaves[i].rank()))) {
      return NotSupported("a custom call takes and gives ", leaves[i].ToString(),
                          " only in row-major layout; transpose it instead");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckLayouts(const Instruction& call) {
  std::vector<Shape> operands;
  for (const Instruction* operand : call.operands()) operands.push_back(operand->shape);
  const auto& attrs = call.as<CustomCallAttrs>();
  MESHLOOM_TRY(CheckRowMajor(attrs.operand_layouts, Shape::Tuple(std::move(operands))));
  return CheckRowMajor(attrs.result_layouts, call.shape);
}

using Rebuilt = absl::flat_hash_map<const Computation*, Computation*>;

// Builds a computation again without 4-bit types. A value changes form only for a reader that
// needs the other one.
class Rebuilder {
 public:
  // The scalar function of a reduction or a sort has nothing `in_memory`, so all of it is wide.
  Rebuilder(const Computation& old, bool in_memory, const Rebuilt& callees)
      : old_(old),
        in_memory_(in_memory),
        callees_(callees),
        b_(*old.parent().AddComputation(old.name)),
        values_(old.id_bound()),
        even_(old.id_bound()) {}

  absl::StatusOr<Computation*> Run() {
    for (const Instruction* op : old_.PostOrder()) {
      if (op->is(kCustomCall)) {
        if (const absl::Status status = CheckLayouts(*op); !status.ok()) return op->Error(status);
      }
      b_.set_origin(op->origin);
      Instruction* value = TouchesNibbles(*op) ? Rebuild(*op) : PassOn(*op);
      if (value->name.empty()) value->name = op->name;
      values_[op->id()] = value;
      even_[op->id()] = IsEven(*op, even_);
    }
    b_.computation().set_root(Stored(*old_.root()));
    MESHLOOM_TRY(b_.status());
    RemoveDeadInstructions(b_.computation());
    return &b_.computation();
  }

 private:
  Instruction* AnyForm(const Instruction& old) const { return values_[old.id()]; }

  bool IsPacked(const Instruction& old) const {
    return IsNibble(old.type()) && AnyForm(old)->type() == kPacked;
  }

  Instruction* Packed(const Instruction& old) { return Pack(b_, AnyForm(old), old.shape); }

  Instruction* Wide(const Instruction& old) {
    return IsPacked(old) ? b_.Convert(Unpack(b_, AnyForm(old), old.shape), kWide) : AnyForm(old);
  }

  // The form that crosses the edges of computations.
  Instruction* Stored(const Instruction& old) {
    return in_memory_ && HasNibbles(old.shape) ? Packed(old) : AnyForm(old);
  }

  Instructions WideOperands(const Instruction& op) {
    Instructions operands;
    for (const Instruction* operand : op.operands()) operands.push_back(Wide(*operand));
    return operands;
  }

  Instruction* Clone(const Instruction& op, InstructionSpan operands, Shape shape) {
    Instruction* clone = b_.computation().AddClone(op, operands);
    if (shape != op.shape) clone->shardings.clear();
    clone->shape = std::move(shape);
    for (Computation*& callee : clone->called) callee = callees_.at(callee);
    return clone;
  }

  Instruction* Rebuild(const Instruction& op) {
    switch (op.opcode()) {
      case kConditional:
      case kCustomCall:
      case kOptimizationBarrier:
      case kParameter:
      case kToDevice:
      case kToHost:
      case kTuple:
      case kWhile:
        return PassOn(op);
      case kGetTupleElement:
        return b_.Element(AnyForm(*op.operand(0)), op.as<TupleIndexAttrs>().index);
      case kCopy:
        return Clone(op, {AnyForm(*op.operand(0))}, AnyForm(*op.operand(0))->shape);
      case kConstant:
        return Constant(op);
      case kUninitialized:  // Writing half of a byte reads the other half.
        return b_.FillInteger(PackedShape(op.shape), 0);
      case kBitcastConvert:
        return Bitcast(op);
      case kConvert:
        return Convert(op);
      default:
        break;
    }
    if (Has(op, kCollective) && op.called.empty()) return Exchange(op);
    if (Has(op, kElementwise)) return Arithmetic(op);
    if (Has(op, kContraction) || op.is(kIota)) return ComputeAndWrap(op);
    if (Instruction* moved = MoveBytes(op)) return moved;
    return Has(op, kMovesData) ? OnWideValues(op, WideOperands(op)) : Combine(op);
  }

  Instruction* PassOn(const Instruction& op) {
    Instructions operands;
    for (const Instruction* operand : op.operands()) operands.push_back(Stored(*operand));
    return Clone(op, operands, in_memory_ ? PackedShape(op.shape) : WidenedShape(op.shape, kWide));
  }

  Instruction* OnWideValues(const Instruction& op, InstructionSpan operands) {
    return Clone(op, operands, WidenedShape(op.shape, kWide));
  }

  Instruction* Constant(const Instruction& op) {
    const bool packs = in_memory_ && op.shape.rank() > 0;
    Instruction* constant = Clone(op, {}, packs ? PackedShape(op.shape) : op.shape.WithType(kWide));
    if (const std::optional<Literal>& value = op.as<ConstantAttrs>().value) {
      constant->attrs =
          ConstantAttrs{packs ? value->WithShape(constant->shape) : ConvertArray(*value, kWide)};
    }
    return constant;
  }

  Instruction* Bitcast(const Instruction& op) {
    const Instruction& x = *op.operand(0);
    if (!IsNibble(x.type())) {
      return ReshapeOnce(b_, b_.BitcastConvert(AnyForm(x), kPacked), PackedShape(op.shape).dims());
    }
    if (IsNibble(op.type())) return IsPacked(x) ? AnyForm(x) : Wrap(b_, AnyForm(x), op.type());
    Instruction* bytes = Packed(x);
    if (ByteWidth(op.type()) == 1) bytes = ReshapeOnce(b_, bytes, op.dims());
    return b_.BitcastConvert(bytes, op.type());
  }

  Instruction* Convert(const Instruction& op) {
    const Instruction& x = *op.operand(0);
    if (IsNibble(op.type())) return ConvertToWide(b_, Wide(x), op.type());
    // An integer comes by way of s8, in which a library may multiply it.
    const bool direct = IsPacked(x) && IsFloat(op.type());
    return b_.Convert(direct ? Unpack(b_, AnyForm(x), x.shape) : Wide(x), op.type());
  }

  Instruction* Arithmetic(const Instruction& op) {
    Instructions operands = WideOperands(op);
    Instruction*& x = operands[0];
    switch (op.opcode()) {
      case kAnd:
      case kClamp:
      case kCompare:
      case kMaximum:
      case kMinimum:
      case kOr:
      case kRemainder:
      case kSelect:
      case kSign:
      case kXor:
        return OnWideValues(op, operands);
      case kClz:
        return Apply(b_, kSubtract, b_.Unary(kClz, LowNibble(b_, x)), kNibbleBits);
      case kPopcnt:
        return b_.Unary(kPopcnt, LowNibble(b_, x));
      case kMulHi: {
        const Opcode shift = IsSigned(op.type()) ? kShiftRightArithmetic : kShiftRightLogical;
        return Apply(b_, shift, b_.Binary(kMultiply, x, operands[1]), kNibbleBits);
      }
      case kShiftRightArithmetic:
        if (IsUnsigned(op.type())) x = Wrap(b_, x, ElementType::kS4);
        break;
      case kShiftRightLogical:
        if (IsSigned(op.type())) x = LowNibble(b_, x);
        break;
      default:
        break;
    }
    return Wrap(b_, OnWideValues(op, operands), op.type());
  }

  Instruction* ComputeAndWrap(const Instruction& op) {
    Instructions operands = WideOperands(op);
    if (!IsNibble(op.type())) return OnWideValues(op, operands);
    for (Instruction*& factor : operands) {
      if (IsFloat(factor->type())) factor = ConvertToWide(b_, factor, op.type());
    }
    return Wrap(b_, OnWideValues(op, operands), op.type());
  }

  // An op with a scalar function. Sums and products wrap once, at the end, so that later passes
  // still know their combiner.
  Instruction* Combine(const Instruction& op) {
    Instruction* combined = OnWideValues(op, WideOperands(op));
    if (op.called.empty()) return combined;
    const ElementType type = op.called[0]->root()->type();
    const std::optional<Opcode> combiner = CombinerOpcode(*op.called[0]);
    if (!IsNibble(type) || (combiner != kAdd && combiner != kMultiply)) return combined;
    combined->called = {b_.Combiner(*combiner, kWide)};
    Instructions results = ResultsOf(b_, combined);
    for (Instruction*& result : results) result = Wrap(b_, result, type);
    return AsResultOf(op, results, b_);
  }

  // A collective that computes nothing.
  Instruction* Exchange(const Instruction& op) {
    Instructions operands;
    for (const Instruction* x : op.operands()) {
      operands.push_back(SendsWholeBytes(op, x->shape) ? Packed(*x) : Wide(*x));
    }
    std::vector<Shape> results = op.shape.Leaves();
    for (size_t i = 0; i < results.size(); ++i) {
      const bool packs = SendsWholeBytes(op, op.operand(i)->shape);
      results[i] = packs ? PackedShape(results[i]) : WidenedShape(results[i], kWide);
    }
    return Clone(op, operands, op.shape.is_tuple() ? Shape::Tuple(results) : results[0]);
  }

  // `op` on packed arrays. Null if it would split bytes, or has nothing packed to begin with.
  Instruction* MoveBytes(const Instruction& op) {
    const auto is_packed = [&](const Instruction* x) { return IsPacked(*x); };
    if (!IsNibble(op.type()) || std::ranges::none_of(op.operands(), is_packed)) return nullptr;
    const Instruction& x = *op.operand(0);
    if (op.is(kReshape)) return ReshapeOnce(b_, Packed(x), PackedShape(op.shape).dims());
    if (!HasWholeByteRows(op.shape) || !HasWholeByteRows(x.shape)) return nullptr;
    const int64_t last = op.shape.rank() - 1;
    switch (op.opcode()) {
      case kBroadcast:
      case kTranspose:
        return op.as<DimensionsAttrs>().dimensions.back() == last ? OnBytes(op, {Packed(x)})
                                                                  : nullptr;
      case kReverse:
        return Contains(op.as<DimensionsAttrs>().dimensions, last) ? nullptr
                                                                   : OnBytes(op, {Packed(x)});
      case kConcatenate:
        return ConcatenateBytes(op);
      case kSlice:
        return SliceBytes(op);
      case kPad:
        return PadBytes(op);
      case kDynamicSlice:
      case kDynamicUpdateSlice:
        return MoveWindowOfBytes(op);
      case kGather:
        return GatherBytes(op);
      case kScatter:
        return ScatterBytes(op);
      default:
        return nullptr;
    }
  }

  Instruction* OnBytes(const Instruction& op, InstructionSpan operands,
                       std::optional<Attrs> attrs = std::nullopt) {
    Instruction* moved = Clone(op, operands, PackedShape(op.shape));
    if (attrs) moved->attrs = *std::move(attrs);
    return moved;
  }

  Instruction* ConcatenateBytes(const Instruction& op) {
    Instructions parts;
    for (const Instruction* part : op.operands()) {
      if (!HasWholeByteRows(part->shape)) return nullptr;
      parts.push_back(Packed(*part));
    }
    return OnBytes(op, parts);
  }

  Instruction* SliceBytes(const Instruction& op) {
    SliceAttrs attrs = op.as<SliceAttrs>();
    SliceRange& row = attrs.ranges.back();
    if (row.start % 2 != 0 || row.stride != 1) return nullptr;
    row = {row.start / 2, row.limit / 2};
    return OnBytes(op, {Packed(*op.operand(0))}, attrs);
  }

  Instruction* PadBytes(const Instruction& op) {
    PadAttrs attrs = op.as<PadAttrs>();
    Padding& row = attrs.padding.back();
    if (row.low % 2 != 0 || row.interior != 0) return nullptr;
    row = {row.low / 2, row.high / 2};
    Instruction* fill = Pack(b_, b_.Broadcast(Wide(*op.operand(1)), {2}), op.shape.WithDims({2}));
    return OnBytes(op, {Packed(*op.operand(0)), ReshapeOnce(b_, fill, {})}, attrs);
  }

  Instruction* MoveWindowOfBytes(const Instruction& op) {
    const bool updates = op.is(kDynamicUpdateSlice);
    const Shape& window = updates ? op.operand(1)->shape : op.shape;
    const bool whole_rows = window.dims().back() == op.operand(0)->dims().back();
    if (!HasWholeByteRows(window) || !(whole_rows || even_[op.operands().back()->id()])) {
      return nullptr;
    }
    Instructions operands;
    for (const Instruction* x : op.operands()) {
      operands.push_back(x->shape.rank() > 0 ? Packed(*x) : Wide(*x));
    }
    if (!whole_rows) operands.back() = Apply(b_, kDivide, operands.back(), 2);
    return OnBytes(op, operands,
                   updates ? op.attrs : DynamicSliceAttrs{PackedShape(window).dims()});
  }

  Instruction* GatherBytes(const Instruction& op) {
    GatherAttrs attrs = op.as<GatherAttrs>();
    int64_t& row = attrs.slice_sizes.back();
    const bool rows_stay_last = row > 1 && attrs.offset_dims.back() == op.shape.rank() - 1;
    if (!rows_stay_last || row != op.operand(0)->dims().back()) return nullptr;
    row /= 2;
    return OnBytes(op, {Packed(*op.operand(0)), Wide(*op.operand(1))}, attrs);
  }

  Instruction* ScatterBytes(const Instruction& op) {
    if (!OverwritesWholeRows(op)) return nullptr;
    Instruction* scatter =
        OnBytes(op, {Packed(*op.operand(0)), Wide(*op.operand(1)), Packed(*op.operand(2))});
    Builder inside(*old_.parent().AddComputation("overwrite"), op.origin);
    inside.Parameter(Shape::Scalar(kPacked), "old");
    inside.computation().set_root(inside.Parameter(Shape::Scalar(kPacked), "new"));
    scatter->called = {&inside.computation()};
    return scatter;
  }

  const Computation& old_;
  bool in_memory_;
  const Rebuilt& callees_;
  Builder b_;
  // By the ids of the old instructions.
  Instructions values_;
  std::vector<bool> even_;
};

bool UsesNibbles(const Computation* computation) {
  return std::ranges::any_of(computation->PostOrder(),
                             [](const Instruction* op) { return HasNibbles(op->shape); });
}

}  // namespace nibbles
}  // namespace

absl::StatusOr<bool> PackNibbles(Module& module, PassContext& /*context*/) {
  const std::vector<Computation*> computations = module.PostOrder();
  if (std::ranges::none_of(computations, nibbles::UsesNibbles)) return false;
  // Only then does the module keep a signature apart from its entry's shapes.
  if (!module.partitioned) return BadInput("4-bit types are packed after the pass 'partition'");
  const std::vector<Computation*> on_arrays = module.ArrayComputations();
  const absl::flat_hash_set<const Computation*> in_memory(on_arrays.begin(), on_arrays.end());
  nibbles::Rebuilt rebuilt;
  for (const Computation* old : computations) {
    MESHLOOM_ASSIGN(Computation * packed,
                    nibbles::Rebuilder(*old, in_memory.contains(old), rebuilt).Run());
    rebuilt[old] = packed;
  }
  module.set_entry(rebuilt.at(module.entry()));
  module.RemoveUnreachableComputations();
  return true;
}

}  // namespace meshloom
