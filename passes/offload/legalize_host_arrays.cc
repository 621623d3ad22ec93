#include "passes/offload/legalize_host_arrays.h"

#include <algorithm>
#include <optional>

#include <absl/container/flat_hash_map.h>

#include "ir/analysis/host_scalars.h"
#include "ir/analysis/memory_spaces.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/strides.h"
#include "ir/loop_building.h"
#include "ir/rewrite.h"
#include "passes/dce.h"
#include "passes/offload/place_arrays.h"

namespace meshloom {
namespace {

// A fill goes in so many pieces, unless they would be too short for the link, or hold much memory.
constexpr int64_t kFillPieces = 16;
constexpr int64_t kShortestPieceBytes = 64 << 10;
constexpr int64_t kLongestPieceBytes = 16 << 20;

Instruction* BlankOnHost(Builder& b, const Shape& shape) {
  return b.Unary(Opcode::kToHost, b.Uninitialized(shape));
}

// Returns null if one piece would be all of it.
Instruction* FilledOnHost(Builder& b, const Shape& shape, const Literal& value) {
  const int64_t count = shape.element_count();
  const int64_t piece =
      std::clamp(shape.byte_size() / kFillPieces, kShortestPieceBytes, kLongestPieceBytes) /
      ByteWidth(shape.type());
  if (piece >= count) return nullptr;
  const auto trip = [&](Builder& in, Instruction* counter, Instructions array, InstructionSpan) {
    Instruction* start = in.Binary(Opcode::kMultiply, in.Convert(counter, ElementType::kS64),
                                   in.FillInteger(Shape::Scalar(ElementType::kS64), piece));
    Instruction* part = in.Unary(Opcode::kToHost, in.Broadcast(in.Constant(value), {piece}));
    return Instructions{in.DynamicUpdateSlice(array[0], part, {start})};
  };
  Instruction* flat = BlankOnHost(b, Shape(shape.type(), {count}));
  return b.Reshape(Repeat(b, "fill", 0, CeilDiv(count, piece), {flat}, {}, trip)[0], shape.dims());
}

// Each reader gets an array of its own, which it may then update in place.
bool FillOnHost(Builder& b, Instruction& copy) {
  const std::optional<Literal> value = SplatValue(*copy.operand(0));
  if (!value) return false;
  bool changed = false;
  for (Instruction* user : Instructions(copy.users())) {
    Instruction* filled = FilledOnHost(b, copy.shape, *value);
    if (filled == nullptr) return false;
    user->SetOperand(std::ranges::find(user->operands(), &copy) - user->operands().begin(), filled);
    changed = true;
  }
  Instruction* root = copy.is_root() ? FilledOnHost(b, copy.shape, *value) : nullptr;
  if (root != nullptr) b.computation().set_root(root);
  return changed || root != nullptr;
}

// Writes the parts side by side into `array`, whose dimensions after the first `outer_starts` are
// theirs.
Instruction* StoreParts(Builder& b, const Instruction& concatenate, Instruction* array,
                        InstructionSpan outer_starts = {}) {
  const int64_t outer = std::ssize(outer_starts),
                dim = concatenate.as<DimensionsAttrs>().dimensions[0];
  const Shape index = outer > 0 ? outer_starts[0]->shape : Shape::Scalar(ElementType::kS64);
  Instructions starts(outer_starts.begin(), outer_starts.end());
  starts.resize(array->shape.rank(), b.FillInteger(index, 0));
  int64_t start = 0;
  for (Instruction* part : concatenate.operands()) {
    starts[outer + dim] = b.FillInteger(index, start);
    array =
        b.DynamicUpdateSlice(array, b.Reshape(part, Concat(Dims(outer, 1), part->dims())), starts);
    start += part->shape.dim(dim);
  }
  return array;
}

// The update that makes `value` one whole slice of a stack, if that is all that reads it.
Instruction* StackerOf(const Instruction& value) {
  if (OnlyUser(value) == nullptr) return nullptr;
  const Instruction& slice = *value.users()[0];
  if (!slice.is(Opcode::kReshape) || slice.dims() != Concat({1}, value.dims()) ||
      OnlyUser(slice) == nullptr)
    return nullptr;
  Instruction* update = slice.users()[0];
  const bool stacks = update->is(Opcode::kDynamicUpdateSlice) && update->operand(0) != &slice &&
                      update->shape.WithDim(0, 1) == slice.shape &&
                      update->operand(2)->type() == ElementType::kS32;
  return stacks ? update : nullptr;
}

// Moves to the device the views and updates that are more than an address.
class HostOpLegalizer {
 public:
  HostOpLegalizer(const Module& module, Remarks& remarks)
      : spaces_(module), scalars_(module), remarks_(remarks) {}

  bool Rewrite(Builder& b, Instruction& op) {
    if (!spaces_.OnHost(op)) return false;
    if (op.is(Opcode::kConcatenate)) {
      if (Instruction* update = StackerOf(op); update != nullptr && scalars_.KnowsStart(*update)) {
        update->ReplaceWith(StoreParts(b, op, update->operand(0), {update->operand(2)}));
      } else {
        op.ReplaceWith(StoreParts(b, op, BlankOnHost(b, op.shape)));
      }
      return true;
    }
    const bool updates = op.is(Opcode::kDynamicUpdateSlice);
    if (!scalars_.KnowsStart(op)) {
      remarks_.push_back(
          {.kind = Remark::Kind::kWarning,
           .pass = "legalize-host-arrays",
           .origin = op.origin,
           .message = absl::StrCat("all of the host array ", op.operand(0)->shape.ToString(),
                                   " is copied to the device here, because this "
                                   "offset is not known until the program runs")});
    } else if (updates || KeepsStrides(op)) {
      return false;
    }
    for (int slot = 0; slot < (updates ? 2 : 1); ++slot) {
      op.SetOperand(slot, b.Unary(Opcode::kToDevice, op.operand(slot)));
    }
    return true;
  }

 private:
  bool KeepsStrides(const Instruction& view) {
    const Instruction& array = *view.operand(0);
    const auto known = strides_.find(&array);
    const std::optional<Dims> strides =
        ViewStrides(view, known != strides_.end() ? known->second : RowMajorStrides(array.dims()));
    if (strides) strides_[&view] = *strides;
    return strides.has_value();
  }

  const MemorySpaces spaces_;
  const HostScalars scalars_;
  Remarks& remarks_;
  absl::flat_hash_map<const Instruction*, Dims> strides_;
};

}  // namespace

absl::StatusOr<bool> LegalizeHostArrays(Module& module, PassContext& context) {
  // First, so that a loop's state stays on the host whatever becomes of the ops in its body.
  MESHLOOM_ASSIGN(const bool placed, InsertHostCopies(module));
  if (!MemorySpaces(module).AnyOnHost()) return placed;
  MESHLOOM_TRY(RemoveDeadCode(module, context).status());
  HostOpLegalizer legalizer(module, context.remarks);
  const auto legalize = [&](Builder& b, Instruction& op) { return legalizer.Rewrite(b, op); };
  MESHLOOM_TRY(RewriteEach(module, kMovesData, legalize).status());
  MESHLOOM_TRY(InsertHostCopies(module).status());
  MESHLOOM_TRY(RewriteEach(module, Opcode::kToHost, FillOnHost).status());
  MESHLOOM_TRY(RemoveDeadCode(module, context).status());
  return true;
}

}  // namespace meshloom
