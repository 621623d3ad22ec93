#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/kernel/integer_range.h"

namespace meshloom {

// Appends kernel values, reusing one that is already there.
class ValueBuilder {
 public:
  ValueId Add(Value value);
  const Value& operator[](ValueId id) const { return values_[id]; }
  ElementType TypeOf(ValueId id) const { return values_[id].type; }

  // These take a stored type, and give a value of its compute type.
  ValueId Constant(const Literal& scalar);
  ValueId Argument(int index, ElementType stored);
  ValueId Load(IndexMap from, ElementType stored);

  ValueId Float(ElementType type, double value);
  ValueId Integer(ElementType type, int64_t value);

  ValueId Unary(Opcode opcode, ValueId x);
  ValueId Binary(Opcode opcode, ValueId a, ValueId b);
  ValueId WithInteger(Opcode opcode, ValueId a, int64_t b);
  ValueId Compare(Comparison direction, ValueId a, ValueId b);
  ValueId Select(ValueId condition, ValueId on_true, ValueId on_false);
  ValueId Clamp(ValueId x, int64_t low, int64_t high);
  ValueId Convert(ValueId x, ElementType type);
  ValueId Bitcast(ValueId x, ElementType type);
  ValueId Narrow(NarrowOp::Mode mode, ValueId x, ElementType narrow);

  // `x` as it would be after being stored as `stored` and loaded again.
  ValueId AsStored(ValueId x, ElementType stored);
  // Notes that `stored` holds the value exactly.
  ValueId Holding(ValueId id, ElementType stored);
  bool Holds(ValueId id, ElementType stored) const;
  bool IsWithin(ValueId id, IntegerRange range) const {
    return ranges_[id] && ranges_[id]->Within(range);
  }
  // The value to hand to a store of `stored`, which does its own rounding.
  ValueId ForStore(ValueId x, ElementType stored) const;

  std::vector<Value> Take() { return std::move(values_); }

 private:
  std::vector<Value> values_;
  // A type that holds the value exactly, so that rounding to it can be skipped.
  std::vector<ElementType> exact_in_;
  std::vector<std::optional<IntegerRange>> ranges_;
};

}  // namespace meshloom
