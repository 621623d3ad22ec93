#include "codegen/lowering/lower.h"

#include <algorithm>

#include "codegen/lowering/lower_ops.h"
#include "codegen/lowering/placement.h"
#include "codegen/lowering/views.h"
#include "ir/analysis/dataflow.h"
#include "ir/analysis/donations.h"
#include "ir/ops/op_table.h"
#include "runtime/host/overlap.h"

namespace meshloom {
namespace {

// A copy, or a view that its operand's strides cannot express.
void LowerCopy(Frame& frame, const Instruction& op) {
  const View from = frame.ViewOf(*op.operand(0));
  if (from.is_dense()) return frame.Define(op, *Reshaped(from, op.dims()));
  std::vector<View> busy = {from};
  const View to = Place(frame, &op, op.shape, busy);
  frame.builder().Copy(from, *Reshaped(to, from.dims));
  frame.Define(op, to);
}

void LowerHostCopy(Frame& frame, const Instruction& op) {
  const Instruction& operand = *op.operand(0);
  std::vector<View> busy;
  const View to = Place(frame, &op, op.shape, busy, [&](const View& home) {
    return op.is(Opcode::kToHost) || home.is_dense();
  });
  if (operand.is(Opcode::kUninitialized)) {
    frame.builder().program().buffers[to.buffer].may_be_unwritten = true;
  } else {
    frame.builder().Copy(frame.ViewOf(operand), to);
  }
  frame.Define(op, to);
}

void LowerUpdate(Frame& frame, const Instruction& op) {
  const Instruction& old = *op.operand(0);
  View update = frame.ViewOf(*op.operand(1));
  const auto window_in = [&](const View& array) { return frame.WindowOf(op, array, update.dims); };
  std::optional<View> array =
      old.is(Opcode::kUninitialized) ? frame.Reservation(op) : frame.ViewOf(old);
  if (array && SameElements(update, window_in(*array))) return frame.Define(op, *array);
  if (!array || !array->is_dense() || !frame.Vacate(window_in(*array), array->byte_size())) {
    std::vector<View> busy = {update};
    array = TakeOverToUpdate(frame, old, op, busy);
  }
  if (MayOverlap(update, window_in(*array))) {
    const View saved = frame.builder().NewTemporary(op.operand(1)->shape, "saved");
    frame.builder().Copy(std::exchange(update, saved), saved);
  }
  frame.builder().Copy(update, window_in(*array));
  frame.Define(op, *array);
}

// Between types of different widths, so the bytes stay as they are.
void LowerBitcast(Frame& frame, const Instruction& op) {
  View view = frame.builder().Dense(frame.ViewOf(*op.operand(0)));
  if (view.offset.KnownDivisor() % ByteWidth(op.type()) != 0) {
    const View aligned = frame.builder().NewTemporary(op.operand(0)->shape, op.name);
    frame.builder().Copy(std::exchange(view, aligned), aligned);
  }
  View retyped = DenseView(view.buffer, op.shape);
  retyped.offset = view.offset;
  frame.Define(op, retyped);
}

absl::Status LowerInstruction(Frame& frame, const Instruction& op) {
  if (op.shape.byte_size() == 0 && !HasSideEffect(op)) {
    PlaceResults(frame, op, {});
    return absl::OkStatus();
  }
  switch (op.opcode()) {
    case Opcode::kDot:
      return LowerMatmul(frame, op);
    case Opcode::kFusion:
      if (IsFusion(op, FusionKind::kLoop)) return LowerLoopFusion(frame, op);
      return FindContraction(op) != nullptr ? LowerContraction(frame, op) : LowerMatmul(frame, op);
    case Opcode::kAttention:
      return LowerAttention(frame, op);
    case Opcode::kCustomCall:
      return LowerCustomCall(frame, op);
    case Opcode::kWhile:
      return LowerWhile(frame, op);
    case Opcode::kConditional:
      return LowerConditional(frame, op);
    case Opcode::kCopy:
    case Opcode::kReshape:
      LowerCopy(frame, op);
      break;
    case Opcode::kDynamicUpdateSlice:
      LowerUpdate(frame, op);
      break;
    case Opcode::kToDevice:
    case Opcode::kToHost:
      LowerHostCopy(frame, op);
      break;
    case Opcode::kBitcastConvert:
      LowerBitcast(frame, op);
      break;
    default:
      return Has(op, kCollective) ? LowerCollective(frame, op) : LowerAlgorithm(frame, op);
  }
  return absl::OkStatus();
}

// Those that get a view from something else, or when one is first asked for.
bool NeedsNoStep(const Instruction& op, const Frame& frame) {
  return frame.IsDefined(op) || frame.host().Contains(op) || op.is(Opcode::kParameter) ||
         op.is(Opcode::kTuple) || op.is(Opcode::kGetTupleElement) || op.is(Opcode::kConstant) ||
         op.is(Opcode::kUninitialized);
}

}  // namespace

absl::Status LowerFrame(Frame& frame) {
  for (const Instruction* op : frame.post_order()) {
    frame.builder().set_origin(op->origin);
    // An operand that gets its memory only now defines its views along with it.
    if (frame.host().IsAddressable(*op) && !frame.IsDefined(*op)) frame.ViewOf(*op->operand(0));
    if (NeedsNoStep(*op, frame)) continue;
    frame.Consume(*op);
    if (const absl::Status status = LowerInstruction(frame, *op); !status.ok()) {
      return op->Error(status);
    }
  }
  frame.Finish();
  return absl::OkStatus();
}

absl::StatusOr<HostProgram> Lower(const Module& module, const PassContext& context) {
  const Computation& entry = *module.entry();
  const Instructions results = OutputsOf(entry);
  HostProgram program{.name = module.name,
                      .device_count = module.device_count(),
                      .signature = SignatureOf(module),
                      .donations = DonatedBuffers(module)};
  ProgramBuilder builder(program);

  std::vector<View> arguments;
  for (const Instruction* parameter : entry.parameters()) {
    arguments.push_back(builder.NewBuffer(Buffer::Kind::kArgument, parameter->shape,
                                          parameter->name,
                                          program.signature.arguments[arguments.size()].space));
    builder.Emit(Upload{static_cast<int64_t>(arguments.size()) - 1, arguments.back().buffer});
  }
  std::vector<std::optional<View>> outputs(results.size());
  for (const Donation& donation : program.donations) {
    outputs[donation.result] = arguments[donation.argument];
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (outputs[i]) continue;
    outputs[i] = builder.NewBuffer(Buffer::Kind::kResult, results[i]->shape, absl::StrCat("out", i),
                                   program.signature.results[i].space);
  }

  const HostScalars host(module);
  const MemorySpaces spaces(module);
  const Lowering lowering{builder, host, context, spaces};
  Frame frame(lowering, entry, outputs);
  for (size_t i = 0; i < arguments.size(); ++i) frame.Define(*entry.parameters()[i], arguments[i]);
  MESHLOOM_TRY(LowerFrame(frame));
  builder.set_origin(nullptr);
  for (size_t i = 0; i < outputs.size(); ++i) {
    builder.Emit(Download{static_cast<int64_t>(i), outputs[i]->buffer});
  }
  return program;
}

}  // namespace meshloom
