// Values that are known when compiling, on all devices or on each.

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "ir/analysis/queries.h"
#include "ir/evaluator/ops.h"
#include "passes/simplify/rules.h"

namespace meshloom::simplify {
namespace {

using enum Opcode;

// Larger results are cheaper to compute in a kernel than to store.
constexpr int64_t kMaxFoldedElements = 256;
constexpr int64_t kMaxOperandElements = 4096;

const Literal* ConstantValue(const Instruction& value) {
  if (!value.is(kConstant) || !value.as<ConstantAttrs>().value) return nullptr;
  return &*value.as<ConstantAttrs>().value;
}

bool IsSmallConstant(const Instruction* value) {
  return ConstantValue(value->is(kBroadcast) ? *value->operand(0) : *value) != nullptr &&
         value->shape.element_count() <= kMaxOperandElements;
}

// constant({2, 2, 2}) => broadcast(2)
Instruction* SplatConstant(const Instruction& op, Builder& b) {
  std::optional<Literal> scalar = op.dims().empty() ? std::nullopt : SplatValue(op);
  return scalar ? b.Broadcast(b.Constant(*std::move(scalar)), op.dims()) : nullptr;
}

Instruction* Fold(const Instruction& op, Builder& b) {
  if (op.is(kBroadcast) || !std::ranges::all_of(op.operands(), IsSmallConstant) ||
      !op.shape.is_array() || op.shape.element_count() > kMaxFoldedElements) {
    return nullptr;
  }
  evaluator::Arrays operands;
  for (const Instruction* operand : op.operands()) {
    operands.push_back(operand->is(kBroadcast)
                           ? evaluator::Broadcasted(*ConstantValue(*operand->operand(0)),
                                                    operand->dims(), DimensionsOf(*operand))
                           : *ConstantValue(*operand));
  }
  const absl::StatusOr<evaluator::Arrays> result = evaluator::EvaluateOp(op, operands);
  return result.ok() ? b.Constant(result->front()) : nullptr;
}

// A device-value, in the type that it is converted to. This is the form that folding ends in.
const Instruction* DeviceTable(const Instruction& value) {
  const Instruction* source = value.is(kConvert) ? value.operand(0) : &value;
  return source->is(kDeviceValue) ? source : nullptr;
}

bool IsKnownScalar(const Instruction* value) {
  return value->dims().empty() &&
         (ConstantValue(*value) != nullptr || DeviceTable(*value) != nullptr);
}

Word WordOn(const Instruction& scalar, int64_t device) {
  const Instruction* table = DeviceTable(scalar);
  if (table == nullptr) return evaluator::WordAt(*ConstantValue(scalar), 0);
  return ConvertWord(ElementType::kS32, scalar.type(),
                     table->as<DeviceValueAttrs>().values[device]);
}

// The scalar that is word_on(device) on each device, if a device-value can hold that.
Instruction* Tabulate(const Instruction& op, Builder& b, auto&& word_on) {
  const Module& module = op.parent().parent();
  // Until then, the number of devices may change.
  if (!module.partitioned || IsFloat(op.type())) return nullptr;
  Dims values;
  for (int64_t device = 0; device < module.device_count(); ++device) {
    const Word word = Narrow(op.type(), word_on(device));
    values.push_back(Narrow(ElementType::kS32, word));
    if (ConvertWord(ElementType::kS32, op.type(), values.back()) != word) return nullptr;
  }
  return b.Convert(b.DeviceValue(std::move(values)), op.type());
}

// partition-id() => convert(device-value({0, 1, ...}))
Instruction* DeviceId(const Instruction& op, Builder& b) {
  const int64_t partitions = op.parent().parent().num_partitions;
  return Tabulate(op, b, [&](int64_t device) {
    return op.is(kPartitionId) ? device % partitions : device / partitions;
  });
}

// multiply(device-value({0, 1}), 4) => device-value({0, 4})
Instruction* DeviceArithmetic(const Instruction& op, Builder& b) {
  if (DeviceTable(op) != nullptr || !std::ranges::all_of(op.operands(), IsKnownScalar)) {
    return nullptr;
  }
  const evaluator::ScalarOp scalar(op);
  return Tabulate(op, b, [&](int64_t device) {
    std::array<Word, 3> in = {};
    for (size_t i = 0; i < op.operands().size(); ++i) in[i] = WordOn(*op.operand(i), device);
    return scalar.Apply(in[0], in[1], in[2]);
  });
}

// reshape(dynamic-slice(constant, device-value)) => device-value. XLA looks up offsets this way.
Instruction* DeviceLookup(const Instruction& op, Builder& b) {
  const Instruction* slice = OperandIf(op, kDynamicSlice);
  if (slice == nullptr || !op.dims().empty() || slice->operands().size() != 2) return nullptr;
  const Literal* table = ConstantValue(*slice->operand(0));
  const Instruction* index = slice->operand(1);
  if (table == nullptr || !IsKnownScalar(index)) return nullptr;
  return Tabulate(op, b, [&](int64_t device) {
    const Word word = WordOn(*index, device);
    const bool negative = IsSigned(index->type()) && static_cast<int64_t>(word) < 0;
    return evaluator::WordAt(*table,
                             negative ? 0 : std::min<Word>(word, table->shape().dim(0) - 1));
  });
}

Instruction* SameOnAllDevices(const Instruction& op, Builder& b) {
  const Dims& values = op.as<DeviceValueAttrs>().values;
  return std::ranges::count(values, values[0]) == values.size() ? b.Index(values[0]) : nullptr;
}

}  // namespace

Rules ConstantRules() {
  return {
      {{kConstant}, SplatConstant},
      {OpsWith(OpTrait(kElementwise | kMovesData), {kBitcastConvert, kDot, kReduce, kScatter}),
       Fold},
      {{kPartitionId, kReplicaId}, DeviceId},
      {OpsWith(kElementwise), DeviceArithmetic},
      {{kReshape}, DeviceLookup},
      {{kDeviceValue}, SameOnAllDevices},
  };
}

}  // namespace meshloom::simplify
