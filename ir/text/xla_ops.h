#pragma once

// Ops of XLA's that have no opcode here. The parser rewrites them into ops that do, or refuses
// them.

#include <optional>

#include "ir/builder.h"
#include "ir/text/values.h"

namespace meshloom::text {

// What the name of an op in the text stands for.
struct OpSpelling {
  enum class Form : uint8_t {
    kPlain,
    kBitcast,
    kFirstOperand,  // Such as add-dependency, and the updates of an asynchronous op.
    kStart,         // Starts `opcode` asynchronously.
    kDone,
  };

  Opcode opcode = Opcode::kCopy;
  Form form = Form::kPlain;
};
absl::StatusOr<OpSpelling> ResolveOp(absl::string_view name);

// The shape of the synchronous op, from that of its start.
absl::StatusOr<Shape> ShapeOfStarted(Opcode opcode, const Shape& start);
// Makes the value of a start, a tuple that holds `result`, the synchronous op, already finished.
// That tuple may then go wherever XLA's schedule takes it, even around a loop.
absl::StatusOr<Instruction*> BuildStart(Builder& builder, Instruction* result, const Shape& start);
absl::StatusOr<Instruction*> BuildDone(Builder& builder, Opcode opcode, Instruction* start);

// The array of shape and layout `to` that has the same bytes as `x`, laid out by `layouts`.
absl::StatusOr<Instruction*> BuildBitcast(Builder& builder, Instruction* x,
                                          absl::Span<const Dims> layouts, const WrittenShape& to);

}  // namespace meshloom::text
