#pragma once

// Everything that is true of an op in general. Passes ask here and do not list opcodes.

#include <array>
#include <cstdint>
#include <optional>

#include "ir/graph.h"

namespace meshloom {

class Builder;
struct ShardingRule;  // ir/ops/factors.h

enum OpTrait : uint32_t {
  // Result element i depends only on element i of each operand.
  kElementwise = 1 << 0,
  kCommutative = 1 << 1,
  // Costs many instructions an element, so is worth not recomputing.
  kExpensive = 1 << 2,
  // Each result element is a copy of an operand element.
  kMovesData = 1 << 3,
  kCollective = 1 << 4,
  // Its value differs between devices that have the same operands.
  kDeviceDependent = 1 << 5,
  // Calls computations on whole arrays, not on scalars.
  kControlFlow = 1 << 6,
  // Sums products of its first two operands. It has FLOPs and a precision.
  kContraction = 1 << 7,
  // Copies its operand between the device's memory and the host's.
  kHostCopy = 1 << 8,
};

// What a shape rule reads. `declared` is the shape in the text, if any: ops such as reshape and
// convert take part of their result from it.
struct ShapeQuery {
  Opcode opcode;
  InstructionSpan operands;
  const Attrs& attrs;
  absl::Span<Computation* const> called;
  const Shape* declared = nullptr;
};

// An op's meaning in terms of other ops. It is all that the evaluator, the partitioner and the
// backends need.
struct Decomposition {
  const char* pass;  // The name of the pass that applies it.
  // What it builds may hold the op again, in a simpler form.
  Instruction* (*build)(const Instruction& op, Builder& b);
  // The stage whose passes apply it. An op that waits past kExpanded needs factors.
  ModuleStage stage = ModuleStage::kExpanded;
  bool (*has_kernel)(const Instruction& op) = nullptr;  // Then only the evaluator decomposes it.
};

struct OpInfo {
  static constexpr int kVariadic = -1;

  Opcode opcode;
  const char* name;
  int arity = kVariadic;
  uint32_t traits = 0;
  TypeSet types;         // Of its operands.
  int instructions = 1;  // For one f32 element, as compiled for an H100.
  const Attrs* default_attrs = nullptr;
  std::array<const char*, 2> called = {};  // The attributes that name its computations.
  bool calls_list = false;                 // called[0] names any number of them.
  absl::StatusOr<Shape> (*infer_shape)(const ShapeQuery&) = nullptr;
  ShardingRule (*factors)(const Instruction&) = nullptr;  // Null for structural ops.
  double (*flops)(const Instruction&) = nullptr;
  const DotPrecision& (*precision)(const Instruction&) = nullptr;
  bool (*has_effect)(const Instruction&) = nullptr;
  std::optional<Decomposition> decomposition;
  std::optional<ModuleStage> gone_by;  // No module at this stage or a later one has it.
};

absl::Span<const OpInfo> AllOps();
const OpInfo& Info(Opcode opcode);
std::optional<Opcode> OpcodeNamed(absl::string_view name);

inline bool Has(Opcode opcode, OpTrait trait) { return (Info(opcode).traits & trait) != 0; }
inline bool Has(const Instruction& op, OpTrait trait) { return Has(op.opcode(), trait); }

// For the default of a switch over ops.
[[noreturn]] void Unhandled(Opcode opcode);

// Zero for an op that multiplies no matrices.
double Flops(const Instruction& op);
// Null for any op but a contraction.
const DotPrecision* PrecisionOf(const Instruction& op);

// Checks arity and types, then applies the op's shape rule.
absl::StatusOr<Shape> InferShape(const ShapeQuery& query);

// Whether it must run even if nothing reads it. Looks inside the computations it calls.
bool HasSideEffect(const Instruction& instruction);
bool HasSideEffect(const Computation& computation);

}  // namespace meshloom
