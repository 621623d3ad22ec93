#pragma once

// The kernel language's core: scalar SSA values, defined at every point of an iteration space.
//
// Values have one of seven types: pred, s32, u32, s64, u64, f32, f64. Loads widen narrower stored
// types to their ComputeType, and stores round or truncate, so backends do no narrow arithmetic.

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "ir/ops/attributes.h"
#include "ir/ops/opcode.h"
#include "ir/values/dims.h"
#include "ir/values/element_type.h"

namespace meshloom {

// A position in the list of values. Operands come before their users.
using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

// offset + the sum of strides[d] * point[d]. Strides may be zero or negative.
struct Affine {
  int64_t offset = 0;
  Dims strides;

  bool operator==(const Affine&) const = default;
};

// The points with low[d] <= point[d] < high[d].
struct Box {
  Dims low;
  Dims high;

  bool operator==(const Box&) const = default;
};

// An element of a kernel parameter, counted from the address that the launch passes.
struct IndexMap {
  int parameter = 0;
  Affine affine;
  ValueId dynamic = kNoValue;  // An s32 or s64 value to add; always keeps the access in bounds.
  // Outside the box nothing is accessed, and a load gives zero.
  std::optional<Box> mask;

  bool operator==(const IndexMap&) const = default;
};

struct ConstantOp {
  uint64_t bits = 0;  // Of the value's type, zero-extended.
  bool operator==(const ConstantOp&) const = default;
};

// An s32 or s64 function of the point.
struct IndexOp {
  Affine affine;
  bool operator==(const IndexOp&) const = default;
};

// A pred: whether the point is in the box.
struct InsideOp {
  Box box;
  bool operator==(const InsideOp&) const = default;
};

// An s64 that the host passes with the launch.
struct ScalarOp {
  int index = 0;
  bool operator==(const ScalarOp&) const = default;
};

// An argument of a scalar function, or the accumulator in a matmul's epilogue.
struct ArgumentOp {
  int index = 0;
  bool operator==(const ArgumentOp&) const = default;
};

struct LoadOp {
  IndexMap from;
  bool operator==(const LoadOp&) const = default;
};

// An elementwise op with HLO's semantics, or a bitcast-convert between types of one width. Never
// clamp, copy, is-finite, logistic, reduce-precision, sign or a compare by another order, which are
// spelt with simpler ops. On pred only and, or, xor, not, select and convert appear.
struct ComputeOp {
  Opcode opcode = Opcode::kAdd;
  std::vector<ValueId> operands;
  Comparison direction = Comparison::kEq;  // Of a compare.
  bool operator==(const ComputeOp&) const = default;
};

// Passes through a narrow float type.
struct NarrowOp {
  enum class Mode : uint8_t {
    kRound,   // f32 to the nearest narrow value, as an f32.
    kEncode,  // f32 to the bits of the nearest narrow value, as a u32.
    kDecode,  // The reverse.
  };

  Mode mode = Mode::kRound;
  ElementType narrow = ElementType::kBF16;
  ValueId operand = kNoValue;
  bool operator==(const NarrowOp&) const = default;
};

// One result of a reduction. It is the same all along the reduced dimensions, and later values
// may combine it with ones that are not, as softmax does.
struct ReduceOp {
  int reduction = 0;
  int result = 0;
  bool operator==(const ReduceOp&) const = default;
};

struct Value {
  ElementType type = ElementType::kF32;
  std::variant<ConstantOp, IndexOp, InsideOp, ScalarOp, ArgumentOp, LoadOp, ComputeOp, NarrowOp,
               ReduceOp>
      op;

  bool operator==(const Value&) const = default;
};

// Made of arguments, constants, compute and narrow ops only.
struct ScalarFunction {
  std::vector<Value> values;
  std::vector<ValueId> results;

  bool operator==(const ScalarFunction&) const = default;
};

// Combines `inputs` over the reduced dimensions. The combiner takes n values and then n more.
//
// With `identities` it commutes: the order is any fixed one, and those, which do not vary, may join
// in any number of times. Without, only neighbours in row-major order are combined, earlier first.
struct Reduction {
  std::vector<ValueId> inputs;
  std::vector<ValueId> identities;
  ScalarFunction combiner;

  bool ordered() const { return identities.empty(); }
  bool operator==(const Reduction&) const = default;
};

// Points that differ only along dimensions of stride zero store one value to one element, so one
// of them is enough.
struct Store {
  IndexMap to;
  ValueId value = kNoValue;

  bool operator==(const Store&) const = default;
};

// A parameter may be both loaded and stored, to update in place. An element that is stored is then
// loaded only at the point that stores it, and that load sees the old contents.
struct TileProgram {
  Dims dims;             // None is zero.
  int reduced_rank = 0;  // Reductions run over this many trailing dimensions.
  std::vector<Value> values;
  std::vector<Reduction> reductions;
  std::vector<Store> stores;

  bool HasOrderedReduction() const;
  bool operator==(const TileProgram&) const = default;
};

// The values that `value` reads. Those of a reduction's result are its inputs and identities.
std::vector<ValueId> OperandsOf(const Value& value, absl::Span<const Reduction> reductions = {});

// For each value, the dimensions that it varies along, as a bit set.
std::vector<uint64_t> VaryingDims(const TileProgram& program);

// For each value, how many reductions must finish, one after another, before it is known.
std::vector<int> Phases(const TileProgram& program);

// The op, if `function` just applies one to its two arguments.
std::optional<Opcode> CombinerOpcode(const ScalarFunction& function);

}  // namespace meshloom
