#include "codegen/lowering/frame.h"

#include <algorithm>

#include "codegen/kernels/fusion_emitter.h"
#include "codegen/lowering/host_values.h"
#include "codegen/lowering/views.h"
#include "ir/analysis/dataflow.h"
#include "ir/analysis/strides.h"

namespace meshloom {

Frame::Frame(const Lowering& lowering, const Computation& computation,
             std::vector<std::optional<View>> outputs, const HostExpr& induction)
    : lowering_(lowering),
      post_order_(computation.PostOrder()),
      results_(OutputsOf(computation)),
      outputs_(std::move(outputs)),
      first_own_buffer_(builder().program().buffers.size()),
      expressions_(HostExpressions(post_order_, host(), induction)),
      views_(computation.id_bound()),
      uses_left_(computation.id_bound()),
      output_number_(computation.id_bound(), -1) {
  for (const Instruction* op : post_order_) {
    for (const Instruction* input : InputsOf(*op)) ++uses_left_[input->id()];
  }
  for (size_t i = results_.size(); i-- > 0;) {
    ++uses_left_[results_[i]->id()];
    if (!outputs_[i]) continue;
    output_number_[results_[i]->id()] = i;
    outputs_by_buffer_[outputs_[i]->buffer].push_back(*outputs_[i]);
  }
}

View Frame::ViewOf(const Instruction& value) {
  if (IsDefined(value)) return *views_[value.id()];
  View view;
  if (value.is(Opcode::kConstant)) {
    view = builder().NewBuffer(Buffer::Kind::kConstant, value.shape, value.name);
    builder().program().buffers.back().contents = value.as<ConstantAttrs>().value;
  } else {
    view = builder().NewTemporary(value.shape, value.name);
    builder().Fill(ExprOf(value), view);
  }
  Define(value, view);
  return view;
}

View Frame::WindowOf(const Instruction& op, const View& array, const Dims& sizes) const {
  std::vector<HostExpr> starts;
  for (size_t d = 0; d < sizes.size(); ++d) {
    const Instruction& start = *op.operand(op.operands().size() - sizes.size() + d);
    const HostScalars::Range range = host().RangeOf(start);
    const int64_t last = array.dims[d] - sizes[d];
    HostExpr clamped = last == 0 ? 0 : ExprOf(start);
    if (range.low < 0) clamped = HostExpr::Binary(HostExpr::Kind::kMaximum, clamped, 0);
    if (range.high > last) clamped = HostExpr::Binary(HostExpr::Kind::kMinimum, clamped, last);
    starts.push_back(clamped);
  }
  return Windowed(array, starts, sizes);
}

std::optional<View> Frame::Through(const Instruction& op, const View& operand) const {
  std::optional<Dims> strides = ViewStrides(op, operand.strides);
  if (!strides) return std::nullopt;
  View view = operand;
  if (op.is(Opcode::kDynamicSlice)) view = WindowOf(op, operand, op.dims());
  if (op.is(Opcode::kSlice)) {
    std::vector<HostExpr> starts;
    for (const SliceRange& range : op.as<SliceAttrs>().ranges) starts.emplace_back(range.start);
    view = Windowed(operand, starts, op.dims());
  }
  view.dims = op.dims();
  view.strides = *std::move(strides);
  return view;
}

void Frame::Define(const Instruction& value, const View& view) {
  views_[value.id()] = view;
  for (std::vector<const Instruction*> defined = {&value}; !defined.empty();) {
    const Instruction& array = *defined.back();
    defined.pop_back();
    residents_[views_[array.id()]->buffer].push_back(&array);
    for (const Instruction* user : array.users()) {
      if (!host().IsAddressable(*user) || user->operand(0) != &array || IsDefined(*user)) continue;
      views_[user->id()] = Through(*user, *views_[array.id()]);
      if (!IsDefined(*user)) continue;
      Consume(*user);
      defined.push_back(user);
    }
  }
}

void Frame::DefineResults(const Instruction& op, absl::Span<const View> views) {
  if (!op.shape.is_tuple()) return Define(op, views[0]);
  for (const Instruction* element : op.users()) {
    const View& view = views[element->as<TupleIndexAttrs>().index];
    if (view.buffer >= 0) Define(*element, view);
  }
}

void Frame::Consume(const Instruction& op) {
  for (const Instruction* input : InputsOf(op)) --uses_left_[input->id()];
}

bool Frame::IsOwnTemporary(BufferId buffer) const {
  return buffer >= first_own_buffer_ &&
         builder().program().buffers[buffer].kind == Buffer::Kind::kTemporary;
}

bool Frame::MayWrite(const View& view) {
  return IsOwnTemporary(view.buffer) ||
         (MayOverlapAny(view, outputs_by_buffer_[view.buffer]) && !MayOverlapAny(view, protected_));
}

bool Frame::CanOverwrite(const View& view, const Instruction* except) {
  if (!MayWrite(view)) return false;
  std::vector<const Instruction*>& residents = residents_[view.buffer];
  std::erase_if(residents, [&](const Instruction* value) { return UsesLeft(*value) == 0; });
  return std::ranges::none_of(residents, [&](const Instruction* value) {
    return value != except && MayOverlapInOneTrip(*views_[value->id()], view);
  });
}

bool Frame::Vacate(const View& view, int64_t worth, InstructionSpan inputs) {
  if (!MayWrite(view)) return false;
  std::vector<const Instruction*> moving = residents_[view.buffer];
  std::erase_if(moving, [&](const Instruction* value) { return UsesLeft(*value) == 0; });
  for (const Instruction* input : inputs) {
    if (IsDefined(*input) && std::ranges::count(moving, input) == 0) moving.push_back(input);
  }
  std::erase_if(
      moving, [&](const auto* value) { return !MayOverlapInOneTrip(*views_[value->id()], view); });
  for (const Instruction* value : moving) worth -= value->shape.byte_size();
  if (worth <= 0 && !moving.empty()) return false;
  for (const Instruction* value : moving) {
    const View moved = builder().NewTemporary(value->shape, value->name, spaces().Of(*value));
    builder().Copy(*std::exchange(views_[value->id()], moved), moved);
    std::erase(residents_[view.buffer], value);
    residents_[moved.buffer].push_back(value);
  }
  return true;
}

bool Frame::IsSpare(const View& view) {
  return IsOwnTemporary(view.buffer) && IsWholeBuffer(view, builder().program()) &&
         CanOverwrite(view);
}

const View* Frame::OutputFor(const Instruction& value) const {
  const int number = output_number_[value.id()];
  return number < 0 ? nullptr : &*outputs_[number];
}

void Frame::Finish() {
  std::vector<std::pair<View, View>> copies;
  std::vector<std::pair<HostExpr, View>> fills;
  absl::flat_hash_map<BufferId, std::vector<View>> written;
  for (size_t i = 0; i < results_.size(); ++i) {
    if (!outputs_[i]) continue;
    if (host().Contains(*results_[i])) {
      fills.emplace_back(ExprOf(*results_[i]), *outputs_[i]);
    } else {
      const View view = ViewOf(*results_[i]);
      if (SameElements(view, *outputs_[i])) continue;
      copies.emplace_back(view, *outputs_[i]);
    }
    written[outputs_[i]->buffer].push_back(*outputs_[i]);
  }
  // The writes happen as if at once, so a source that one of them hits is saved first.
  for (auto& [from, to] : copies) {
    if (!MayOverlapAny(from, written[from.buffer])) continue;
    const View saved = builder().NewTemporary({from.type, from.dims}, "saved",
                                              builder().program().buffers[from.buffer].space);
    builder().Copy(std::exchange(from, saved), saved);
  }
  for (const auto& [from, to] : copies) builder().Copy(from, to);
  for (const auto& [value, to] : fills) builder().Fill(value, to);
}

}  // namespace meshloom
