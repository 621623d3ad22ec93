#include "ir/text/xla_ops.h"

#include <absl/strings/strip.h>

#include "ir/ops/op_table.h"

namespace meshloom::text {
namespace {

using Form = OpSpelling::Form;

struct Refusal {
  absl::string_view op;
  absl::string_view kind;
};
constexpr absl::string_view kDynamic = "dynamic shapes";
constexpr absl::string_view kTransfers = "host callbacks and explicit transfers";
constexpr absl::string_view kBatchNorm = "batch-normalization ops; write them as reductions";
constexpr absl::string_view kStatefulRandom = "stateful random numbers; use jax.random";
constexpr Refusal kRefusals[] = {
    {"dynamic-reshape", kDynamic},
    {"get-dimension-size", kDynamic},
    {"set-dimension-size", kDynamic},
    {"infeed", kTransfers},
    {"outfeed", kTransfers},
    {"send", kTransfers},
    {"recv", kTransfers},
    {"batch-norm-grad", kBatchNorm},
    {"batch-norm-inference", kBatchNorm},
    {"batch-norm-training", kBatchNorm},
    {"rng", kStatefulRandom},
    {"rng-get-and-update-state", kStatefulRandom},
    {"stochastic-convert", "stochastic rounding"},
    {"scaled-dot", "block-scaled matmuls"},
};

// Where the result is in the tuple that a start gives. The operands are in the other of 0 and 1.
int64_t ResultIndex(Opcode opcode) { return opcode == Opcode::kCopy ? 0 : 1; }

// `x` as elements of `type`, in the same order but in no particular shape.
Instruction* Reinterpret(Builder& builder, Instruction* x, ElementType type) {
  if (x->type() == type) return x;
  if (x->type() == ElementType::kPred) x = builder.Convert(x, ElementType::kU8);
  const int64_t merged = BitWidth(type) / BitWidth(x->type());
  if (merged > 1) x = builder.Reshape(x, {x->shape.element_count() / merged, merged});
  x = builder.BitcastConvert(x, type == ElementType::kPred ? ElementType::kU8 : type);
  return builder.Convert(x, type);
}

}  // namespace

absl::StatusOr<OpSpelling> ResolveOp(absl::string_view name) {
  if (const std::optional<Opcode> opcode = OpcodeNamed(name)) return OpSpelling{*opcode};
  if (name == "bitcast") return OpSpelling{.form = Form::kBitcast};
  if (name == "add-dependency" || name == "domain") return OpSpelling{.form = Form::kFirstOperand};

  absl::string_view base = name;
  const Form form = absl::ConsumeSuffix(&base, "-start")    ? Form::kStart
                    : absl::ConsumeSuffix(&base, "-done")   ? Form::kDone
                    : absl::ConsumeSuffix(&base, "-update") ? Form::kFirstOperand
                                                            : Form::kPlain;
  for (const Refusal& refusal : kRefusals) {
    if (refusal.op != base) continue;
    return NotSupported(name, " is not supported: meshloom leaves out ", refusal.kind);
  }
  const std::optional<Opcode> opcode = base == "async" ? Opcode::kCall : OpcodeNamed(base);
  if (form == Form::kPlain || !opcode || Info(*opcode).arity == 0) {
    return BadInput(
        "unknown op '", name,
        "'; if it is spelt right, it may come from a newer JAX than this meshloom knows");
  }
  return OpSpelling{*opcode, form};
}

absl::StatusOr<Shape> ShapeOfStarted(Opcode opcode, const Shape& start) {
  if (opcode == Opcode::kAllReduce) return start;
  if (start.elements().size() < 2) {
    return BadInput("an asynchronous start gives a tuple of operands, result and context");
  }
  return start.elements()[ResultIndex(opcode)];
}

absl::StatusOr<Instruction*> BuildStart(Builder& builder, Instruction* result, const Shape& start) {
  if (result->is(Opcode::kAllReduce)) return result;
  const int64_t index = ResultIndex(result->opcode());
  const Instructions& operands = result->operands();
  const bool is_bare = operands.size() == 1 && start.elements()[1 - index] == operands[0]->shape;
  Instructions elements(2, result);
  elements[1 - index] = is_bare ? operands[0] : builder.Tuple(operands);
  for (const Shape& context : start.elements().subspan(2)) {
    if (!context.is_array()) return BadInput("the context of an asynchronous op must be arrays");
    elements.push_back(builder.FillInteger(context, 0));
  }
  return builder.Tuple(elements);
}

absl::StatusOr<Instruction*> BuildDone(Builder& builder, Opcode opcode, Instruction* start) {
  MESHLOOM_TRY(ShapeOfStarted(opcode, start->shape).status());
  return opcode == Opcode::kAllReduce ? start : builder.Element(start, ResultIndex(opcode));
}

absl::StatusOr<Instruction*> BuildBitcast(Builder& builder, Instruction* x,
                                          absl::Span<const Dims> layouts, const WrittenShape& to) {
  const Shape& shape = to.shape;
  if (!shape.is_array() && shape == x->shape) return x;
  const auto bits = [](const Shape& array) {
    return array.element_count() * BitWidth(array.type());
  };
  if (!shape.is_array() || !x->shape.is_array() || bits(shape) != bits(x->shape)) {
    return BadInput("bitcast: ", x->shape.ToString(), " and ", shape.ToString(),
                    " are not arrays of the same size");
  }
  const Dims order = MemoryOrder(to.layouts, 0, shape.rank());
  x = builder.Transpose(x, MemoryOrder(layouts, 0, x->shape.rank()));
  x = builder.Reshape(Reinterpret(builder, x, shape.type()), Pick(shape.dims(), order));
  return builder.Transpose(x, InversePermutation(order));
}

}  // namespace meshloom::text
