#include "ir/ops/op_table.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "ir/enums.h"
#include "ir/limits.h"
#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/factors.h"
#include "ir/ops/shape_rules/rules.h"

namespace meshloom {
namespace {

using enum ModuleStage;
using enum Opcode;
namespace rules = shape_rules;

constexpr TypeSet kIntegers(IsInteger);
constexpr TypeSet kFloats(IsFloat);
constexpr TypeSet kNumbers([](ElementType type) { return IsInteger(type) || IsFloat(type); });
constexpr TypeSet kInexact(IsInexact);
constexpr TypeSet kAllNumbers([](ElementType type) { return IsInteger(type) || IsInexact(type); });
constexpr TypeSet kParts([](ElementType type) { return IsFloat(type) && !IsNarrowFloat(type); });
constexpr TypeSet kBits([](ElementType type) { return IsArrayType(type) && !IsInexact(type); });
constexpr TypeSet kArrays(IsArrayType);
constexpr TypeSet kAnything([](ElementType /*type*/) { return true; });
constexpr int kVariadic = OpInfo::kVariadic;

Op Elementwise(Opcode opcode, const char* name, int arity, TypeSet types,
               rules::Rule* shape_rule = rules::Elementwise) {
  return Op(opcode, name, arity, shape_rule).Is(kElementwise).On(types).Splits(ElementwiseFactors);
}

Op Transcendental(Opcode opcode, const char* name, int instructions) {
  return Elementwise(opcode, name, 1, kInexact).Is(kExpensive).Takes(instructions);
}

Op Movement(Opcode opcode, const char* name, int arity, rules::Rule* shape_rule) {
  return Op(opcode, name, arity, shape_rule).Is(kMovesData);
}

Op Collective(Opcode opcode, const char* name, rules::Rule* shape_rule) {
  return Op(opcode, name, kVariadic, shape_rule)
      .Is(kCollective | kDeviceDependent)
      .With<CollectiveAttrs>()
      .Splits(CollectiveFactors);
}

Op Structural(Opcode opcode, const char* name, int arity, rules::Rule* shape_rule) {
  return Op(opcode, name, arity, shape_rule).On(kAnything);
}

double DotFlops(const Instruction& op) {
  const Dims terms = Pick(op.operand(0)->dims(), op.as<DotAttrs>().lhs_contracting);
  return 2.0 * op.shape.element_count() * Product(terms);
}

bool CallHasEffect(const Instruction& call) { return call.as<CustomCallAttrs>().has_side_effect; }

// clang-format off
std::vector<OpInfo> PrimitiveOps() {
  return {
    Op(kParameter, "parameter", 0, rules::Declared).With<ParameterAttrs>(),
    Op(kConstant, "constant", 0, rules::Constant).With<ConstantAttrs>(),
    Op(kIota, "iota", 0, rules::Iota).With<IotaAttrs>().Splits(ElementwiseFactors),
    Op(kPartitionId, "partition-id", 0, rules::DeviceId).Is(kDeviceDependent),
    Op(kReplicaId, "replica-id", 0, rules::DeviceId).Is(kDeviceDependent),
    Op(kDeviceValue, "device-value", 0, rules::DeviceValue)
        .Is(kDeviceDependent).With<DeviceValueAttrs>(),
    Op(kUninitialized, "uninitialized", 0, rules::DeclaredArray),

    Elementwise(kAbs, "abs", 1, kAllNumbers, rules::Part),
    Transcendental(kAcos, "acos", 26),
    Transcendental(kAcosh, "acosh", 44),
    Transcendental(kAsin, "asin", 25),
    Transcendental(kAsinh, "asinh", 43),
    Transcendental(kAtan, "atan", 19),
    Transcendental(kAtanh, "atanh", 40),
    Transcendental(kCbrt, "cbrt", 16),
    Elementwise(kCeil, "ceil", 1, kFloats),
    Elementwise(kClz, "count-leading-zeros", 1, kIntegers),
    Elementwise(kConvert, "convert", 1, kArrays, rules::Convert),
    Elementwise(kCopy, "copy", 1, kAnything),
    Transcendental(kCos, "cosine", 30),
    Transcendental(kCosh, "cosh", 16),
    Transcendental(kErf, "erf", 28).On(kFloats),
    Transcendental(kExp, "exponential", 10),
    Transcendental(kExp2, "exp2", 4),
    Transcendental(kExpm1, "exponential-minus-one", 29),
    Elementwise(kFloor, "floor", 1, kFloats),
    Elementwise(kImag, "imag", 1, kInexact, rules::Part).GoneBy(kImported),
    Elementwise(kIsFinite, "is-finite", 1, kFloats, rules::Predicate),
    Transcendental(kLog, "log", 26),
    Transcendental(kLog1p, "log-plus-one", 31),
    Transcendental(kLog2, "log2", 28),
    Transcendental(kLogistic, "logistic", 21),
    Elementwise(kNegate, "negate", 1, kAllNumbers),
    Elementwise(kNot, "not", 1, kBits),
    Elementwise(kPopcnt, "popcnt", 1, kIntegers),
    Elementwise(kReal, "real", 1, kInexact, rules::Part).GoneBy(kImported),
    Elementwise(kReducePrecision, "reduce-precision", 1, kFloats, rules::ReducePrecision)
        .With<ReducePrecisionAttrs>(),
    Elementwise(kRoundNearestAfz, "round-nearest-afz", 1, kFloats).Takes(4),
    Elementwise(kRoundNearestEven, "round-nearest-even", 1, kFloats),
    Transcendental(kRsqrt, "rsqrt", 4),
    Elementwise(kSign, "sign", 1, kAllNumbers),
    Transcendental(kSin, "sine", 30),
    Transcendental(kSinh, "sinh", 25),
    Elementwise(kSqrt, "sqrt", 1, kInexact).Is(kExpensive).Takes(10),
    Transcendental(kTan, "tan", 30),
    Transcendental(kTanh, "tanh", 17),

    Elementwise(kAdd, "add", 2, kArrays).Is(kCommutative),
    Elementwise(kAnd, "and", 2, kBits).Is(kCommutative),
    Elementwise(kAtan2, "atan2", 2, kInexact).Is(kExpensive).Takes(49),
    Elementwise(kCompare, "compare", 2, kArrays, rules::Predicate).With<CompareAttrs>(),
    Elementwise(kComplex, "complex", 2, kParts, rules::Complex).GoneBy(kImported),
    Elementwise(kDivide, "divide", 2, kAllNumbers).Is(kExpensive).Takes(10),
    Elementwise(kMaximum, "maximum", 2, kArrays).Is(kCommutative),
    Elementwise(kMinimum, "minimum", 2, kArrays).Is(kCommutative),
    Elementwise(kMulHi, "mulhi", 2, kIntegers).Is(kCommutative),
    Elementwise(kMultiply, "multiply", 2, kArrays).Is(kCommutative),
    Elementwise(kOr, "or", 2, kBits).Is(kCommutative),
    Elementwise(kPower, "power", 2, kAllNumbers).Is(kExpensive).Takes(93),
    Elementwise(kRemainder, "remainder", 2, kNumbers).Is(kExpensive).Takes(40),
    Elementwise(kShiftLeft, "shift-left", 2, kIntegers),
    Elementwise(kShiftRightArithmetic, "shift-right-arithmetic", 2, kIntegers),
    Elementwise(kShiftRightLogical, "shift-right-logical", 2, kIntegers),
    Elementwise(kSubtract, "subtract", 2, kAllNumbers),
    Elementwise(kXor, "xor", 2, kBits).Is(kCommutative),
    Elementwise(kClamp, "clamp", 3, kArrays, rules::Clamp),
    Elementwise(kFma, "fma", 3, kFloats),
    Elementwise(kSelect, "select", 3, kArrays, rules::Select),

    Op(kBitcastConvert, "bitcast-convert", 1, rules::BitcastConvert).On(kNumbers)
        .Splits(ElementwiseFactors),
    Movement(kBroadcast, "broadcast", 1, rules::Broadcast).With<DimensionsAttrs>()
        .Splits(BroadcastFactors),
    Movement(kConcatenate, "concatenate", kVariadic, rules::Concatenate).With<DimensionsAttrs>()
        .Splits(ShiftFactors),
    Movement(kDynamicSlice, "dynamic-slice", kVariadic, rules::DynamicSlice)
        .With<DynamicSliceAttrs>().Splits(DynamicSliceFactors),
    Movement(kDynamicUpdateSlice, "dynamic-update-slice", kVariadic, rules::DynamicUpdateSlice)
        .Splits(DynamicUpdateSliceFactors),
    Movement(kGather, "gather", 2, rules::Gather).With<GatherAttrs>().Splits(GatherFactors),
    Movement(kPad, "pad", 2, rules::Pad).With<PadAttrs>().Splits(ShiftFactors),
    Movement(kReshape, "reshape", 1, rules::Reshape).Splits(ReshapeFactors),
    Movement(kReverse, "reverse", 1, rules::Reverse).With<DimensionsAttrs>().Splits(ShiftFactors),
    Movement(kSlice, "slice", 1, rules::Slice).With<SliceAttrs>().Splits(ShiftFactors),
    Movement(kTranspose, "transpose", 1, rules::Transpose).With<DimensionsAttrs>()
        .Splits(TransposeFactors),
    Movement(kWindows, "windows", 2, rules::Windows).With<WindowAttrs>().Splits(WindowsFactors),

    Op(kCumulative, "cumulative", kVariadic, rules::Cumulative)
        .With<CumulativeAttrs>().Calls("to_apply").Splits(CumulativeFactors),
    Op(kDot, "dot", 2, rules::Dot).With<DotAttrs>().Contracts<DotAttrs>(DotFlops)
        .Splits(DotFactors),
    Op(kReduce, "reduce", kVariadic, rules::Reduce).With<DimensionsAttrs>().Calls("to_apply")
        .Splits(ReduceFactors),
    Op(kScatter, "scatter", kVariadic, rules::Scatter).With<ScatterAttrs>().Calls("to_apply")
        .Splits(ScatterFactors),
    Op(kSort, "sort", kVariadic, rules::Sort).With<SortAttrs>().Calls("to_apply")
        .Splits(SortFactors),

    Collective(kAllGather, "all-gather", rules::AllGather),
    Collective(kAllReduce, "all-reduce", rules::AllReduce).Calls("to_apply"),
    Collective(kAllToAll, "all-to-all", rules::AllToAll),
    Collective(kCollectiveBroadcast, "collective-broadcast", rules::OperandShapes),
    Collective(kCollectivePermute, "collective-permute", rules::OperandShapes).With<PermuteAttrs>(),
    Collective(kRaggedAllToAll, "ragged-all-to-all", rules::RaggedAllToAll),
    Collective(kReduceScatter, "reduce-scatter", rules::ReduceScatter).Calls("to_apply"),

    Op(kToDevice, "to-device", 1, rules::Elementwise).Is(kHostCopy).Splits(ElementwiseFactors),
    Op(kToHost, "to-host", 1, rules::Elementwise).Is(kHostCopy).Splits(ElementwiseFactors),

    Structural(kAfterAll, "after-all", kVariadic, rules::AfterAll),
    Structural(kCall, "call", kVariadic, rules::Call).Is(kControlFlow).Calls("to_apply")
        .GoneBy(kImported),
    Structural(kConditional, "conditional", kVariadic, rules::Conditional)
        .Is(kControlFlow).CallsList("branch_computations"),
    Structural(kCustomCall, "custom-call", kVariadic, rules::CustomCall)
        .With<CustomCallAttrs>().CallsList("called_computations").HasEffectIf(CallHasEffect),
    Structural(kFusion, "fusion", kVariadic, rules::Call).With<FusionAttrs>().Calls("calls"),
    Structural(kGetTupleElement, "get-tuple-element", 1, rules::GetTupleElement)
        .With<TupleIndexAttrs>(),
    Op(kMap, "map", kVariadic, rules::Map).Is(kControlFlow).With<DimensionsAttrs>()
        .Calls("to_apply").GoneBy(kImported),
    Structural(kOptimizationBarrier, "opt-barrier", 1, rules::Elementwise).GoneBy(kFused),
    Op(kScan, "scan", kVariadic, rules::Scan).Is(kControlFlow).With<ScanAttrs>().Calls("to_apply")
        .GoneBy(kImported),
    Structural(kTuple, "tuple", kVariadic, rules::Tuple),
    Structural(kWhile, "while", 1, rules::While)
        .Is(kControlFlow).With<WhileAttrs>().Calls("condition", "body"),

    Op(kShardingConstraint, "sharding-constraint", 1, rules::Elementwise)
        .Splits(ElementwiseFactors).GoneBy(kPartitioned),
    Op(kToLocal, "to-local", 1, rules::ManualEdge).Is(kDeviceDependent).With<ManualAttrs>()
        .GoneBy(kPartitioned),
    Op(kToGlobal, "to-global", 1, rules::ManualEdge).Is(kDeviceDependent).With<ManualAttrs>()
        .GoneBy(kPartitioned),
  };
}
// clang-format on

using Table = std::array<OpInfo, EnumSize<Opcode>()>;

Table MakeTable() {
  Table table = {};
  for (const OpInfo& row : PrimitiveOps()) table[static_cast<int>(row.opcode)] = row;
  for (const auto define : kCompositeOps) table[static_cast<int>(define().opcode)] = define();
  return table;
}

absl::StatusOr<Shape> CheckAndInfer(const OpInfo& info, const ShapeQuery& query) {
  if (info.arity != kVariadic) {
    MESHLOOM_TRY(rules::ExpectCount("operands", query.operands.size(), info.arity));
  }
  for (const Instruction* operand : query.operands) {
    if (info.types.contains(operand->type())) continue;
    return BadInput("an operand cannot be ", operand->shape.ToString());
  }
  const size_t kind = info.default_attrs != nullptr ? info.default_attrs->variant().index()
                                                    : kAttributesIndex<NoAttrs>;
  if (query.attrs.variant().index() != kind) {
    return InternalError("it has the attributes of another op");
  }
  if (!info.calls_list) {
    const int callees = (info.called[0] != nullptr) + (info.called[1] != nullptr);
    MESHLOOM_TRY(rules::ExpectCount("called computations", query.called.size(), callees));
  }
  MESHLOOM_ASSIGN(Shape shape, info.infer_shape(query));
  MESHLOOM_TRY(CheckLimits(shape));
  return shape;
}

bool IsEffect(const Instruction& instruction) {
  const auto has_effect = Info(instruction.opcode()).has_effect;
  return has_effect != nullptr && has_effect(instruction);
}

}  // namespace

absl::Span<const OpInfo> AllOps() {
  static const Table table = MakeTable();
  return table;
}

const OpInfo& Info(Opcode opcode) { return AllOps()[static_cast<int>(opcode)]; }

std::optional<Opcode> OpcodeNamed(absl::string_view name) {
  static const auto* const by_name = [] {
    auto* map = new absl::flat_hash_map<absl::string_view, Opcode>();
    for (const OpInfo& info : AllOps()) map->emplace(info.name, info.opcode);
    return map;
  }();
  const auto found = by_name->find(name);
  if (found == by_name->end()) return std::nullopt;
  return found->second;
}

void Unhandled(Opcode opcode) {
  throw std::logic_error(absl::StrCat(Info(opcode).name, " reached code that has no case for it"));
}

double Flops(const Instruction& op) {
  const auto count = Info(op.opcode()).flops;
  return count != nullptr ? count(op) : 0;
}

const DotPrecision* PrecisionOf(const Instruction& op) {
  return Has(op, kContraction) ? &Info(op.opcode()).precision(op) : nullptr;
}

absl::StatusOr<Shape> InferShape(const ShapeQuery& query) {
  const OpInfo& info = Info(query.opcode);
  absl::StatusOr<Shape> shape = CheckAndInfer(info, query);
  if (shape.ok()) return shape;
  return absl::Status(shape.status().code(),
                      absl::StrCat(info.name, ": ", shape.status().message()));
}

bool HasSideEffect(const Instruction& instruction) {
  if (IsEffect(instruction)) return true;
  if (instruction.called.empty()) return false;
  std::vector<Computation*> pending = instruction.called;
  absl::flat_hash_set<const Computation*> seen;
  while (!pending.empty()) {
    const Computation* callee = pending.back();
    pending.pop_back();
    if (!seen.insert(callee).second) continue;
    for (const Instruction* inner : callee->PostOrder()) {
      if (IsEffect(*inner)) return true;
      pending.insert(pending.end(), inner->called.begin(), inner->called.end());
    }
  }
  return false;
}

bool HasSideEffect(const Computation& computation) {
  const Instructions all = computation.PostOrder();
  return std::any_of(all.begin(), all.end(),
                     [](const Instruction* x) { return HasSideEffect(*x); });
}

}  // namespace meshloom
