#pragma once

#include "ir/ops/op_table.h"
#include "ir/ops/shape_rules/rules.h"

namespace meshloom {

// A row of the table. Each method sets one of the columns that most ops leave at its default.
struct Op : OpInfo {
  Op(Opcode opcode, const char* name, int arity, shape_rules::Rule* shape_rule)
      : OpInfo{.opcode = opcode,
               .name = name,
               .arity = arity,
               .types = TypeSet(IsArrayType),
               .infer_shape = shape_rule} {}

  Op& Is(uint32_t more) {
    traits |= more;
    return *this;
  }
  Op& Takes(int count) {
    instructions = count;
    return *this;
  }
  Op& On(TypeSet operand_types) {
    types = operand_types;
    return *this;
  }
  template <typename T>
  Op& With() {
    static const auto* const defaults = new Attrs(T());
    default_attrs = defaults;
    return *this;
  }
  Op& Splits(ShardingRule (*rule)(const Instruction&)) {
    factors = rule;
    return *this;
  }
  Op& Calls(const char* first, const char* second = nullptr) {
    called = {first, second};
    return *this;
  }
  Op& CallsList(const char* list) {
    calls_list = true;
    return Calls(list);
  }
  template <typename T>
  Op& Contracts(double (*count)(const Instruction&)) {
    precision = [](const Instruction& op) -> const DotPrecision& {
      if constexpr (requires { &T::dot; }) {
        return op.as<T>().dot.precision;
      } else {
        return op.as<T>().precision;
      }
    };
    return Multiplies(count).Is(kContraction);
  }
  Op& Multiplies(double (*count)(const Instruction&)) {
    flops = count;
    return *this;
  }
  Op& HasEffectIf(bool (*condition)(const Instruction&)) {
    has_effect = condition;
    return *this;
  }
  Op& Decomposes(Decomposition how) {
    decomposition = how;
    return how.has_kernel != nullptr ? *this : GoneBy(how.stage);
  }
  Op& GoneBy(ModuleStage stage) {
    gone_by = stage;
    return *this;
  }
};

}  // namespace meshloom
