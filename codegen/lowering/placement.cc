#include "codegen/lowering/placement.h"

#include <algorithm>

#include "codegen/lowering/views.h"
#include "ir/analysis/dataflow.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/strides.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

bool NeedsDenseOperands(const Instruction& op) {
  return Has(op, kCollective) || op.is(Opcode::kSort) || op.is(Opcode::kCumulative) ||
         op.is(Opcode::kCustomCall);
}

// Follows a value forward to where it is wanted, and maps that place back.
class HomeFinder {
 public:
  explicit HomeFinder(Frame& frame, bool any_strides = false)
      : frame_(frame), any_strides_(any_strides) {}

  std::optional<View> Of(const Instruction& value) {
    if (const View* output = frame_.OutputFor(value); output && frame_.CanOverwrite(*output)) {
      return *output;
    }
    for (const Instruction* user : value.users()) {
      if (--budget_ < 0) break;
      std::optional<View> home = Via(value, *user);
      if (home && (Suits(*home) || OthersTakeStrides(value, *user))) return home;
    }
    return std::nullopt;
  }

 private:
  bool Suits(const View& home) const { return any_strides_ || home.is_dense(); }

  // A ring's transfers and matmuls take the strides of the array that they gather into.
  static bool OthersTakeStrides(const Instruction& value, const Instruction& leading) {
    return value.is(Opcode::kCollectivePermute) ||
           std::ranges::all_of(value.users(), [&](const Instruction* user) {
             return user == &leading || IsFusion(*user, FusionKind::kLoop);
           });
  }

  std::optional<View> DenseHome(const Instruction* value) {
    std::optional<View> home = value != nullptr ? Of(*value) : std::nullopt;
    return home && Suits(*home) ? home : std::nullopt;
  }

  View DenseHomeOrNew(const Instruction& value) {
    std::optional<View> home = DenseHome(&value);
    return home ? *home : frame_.builder().NewTemporary(value.shape, value.name);
  }

  std::optional<View> Via(const Instruction& value, const Instruction& user) {
    if (user.is(Opcode::kCopy)) return DenseHomeOrNew(user);
    if (IsView(value) && NeedsDenseOperands(user)) {
      return frame_.builder().NewTemporary(value.shape, value.name);
    }
    if (user.is(Opcode::kReshape) || user.is(Opcode::kTranspose)) {
      const std::optional<View> home = Of(user);
      if (!home) return std::nullopt;
      if (user.is(Opcode::kReshape)) return Reshaped(*home, value.dims());
      return Transposed(*home, InversePermutation(user.as<DimensionsAttrs>().dimensions));
    }
    if (user.is(Opcode::kDynamicUpdateSlice) && user.operand(1) == &value) return WindowOf(user);
    const bool feeds_loop = user.is(Opcode::kTuple) && user.users().size() == 1;
    const Instruction& updater = feeds_loop ? *user.users()[0] : user;
    if (updater.is(Opcode::kTuple)) return std::nullopt;
    const std::vector<const Instruction*> results = ResultValues(updater);
    for (size_t i = 0; i < results.size(); ++i) {
      if (UpdatedInput(updater, i) == &value) return DenseHome(results[i]);
    }
    return std::nullopt;
  }

  // Updates that have yet to run, and that only lead to the next, will leave `array` where it is.
  const Instruction& LatestVersion(const Instruction& array) const {
    constexpr int kMostUpdates = 1024;
    const Instruction* version = &array;
    for (int i = 0; i < kMostUpdates && !frame_.IsDefined(*version); ++i) {
      if (!version->is(Opcode::kDynamicUpdateSlice) || OnlyUser(*version) == nullptr) return array;
      version = version->operand(0);
    }
    return frame_.IsDefined(*version) ? *version : array;
  }

  std::optional<View> WindowOf(const Instruction& update) {
    const Instruction& array = LatestVersion(*update.operand(0));
    std::optional<View> whole;
    if (array.is(Opcode::kUninitialized)) {
      whole = frame_.Reservation(update);
      if (!whole) whole = DenseHomeOrNew(update);
      frame_.Reservation(update) = whole;
      frame_.builder().program().buffers[whole->buffer].may_be_unwritten = true;
    } else if (frame_.IsDefined(array) && frame_.UsesLeft(array) == 1) {
      whole = frame_.ViewOf(array);
    }
    if (!whole || !whole->is_dense()) return std::nullopt;
    View window = frame_.WindowOf(update, *whole, update.operand(1)->dims());
    return frame_.CanOverwrite(window, &array) ? std::optional(window) : std::nullopt;
  }

  Frame& frame_;
  bool any_strides_;
  int budget_ = 256;  // Bounds both the time and the recursion.
};

// Whether `held` is a window of a larger array, and `result` is to go back into just that window.
bool GoesBackTo(Frame& frame, const View& held, const Instruction* result) {
  if (result == nullptr || IsWholeBuffer(held, frame.builder().program())) return false;
  const std::optional<View> home = HomeFinder(frame, /*any_strides=*/true).Of(*result);
  return home && SameElements(*home, held);
}

}  // namespace

std::optional<View> FindHome(Frame& frame, const Instruction& value) {
  return HomeFinder(frame).Of(value);
}

View Place(Frame& frame, const Instruction* value, const Shape& shape, std::vector<View>& busy,
           absl::FunctionRef<bool(const View&)> accept) {
  const std::optional<View> home = value != nullptr ? FindHome(frame, *value) : std::nullopt;
  if (home && !MayOverlapAny(*home, busy) && accept(*home)) return busy.emplace_back(*home);
  if (value == nullptr) return busy.emplace_back(frame.builder().NewTemporary(shape, "unused"));
  return busy.emplace_back(
      frame.builder().NewTemporary(shape, value->name, frame.spaces().Of(*value)));
}

View TakeOver(Frame& frame, const Instruction& old, const Instruction* result,
              std::vector<View>& busy) {
  return TakeOverAll(frame, {&old}, {result}, busy)[0];
}

View TakeOverToUpdate(Frame& frame, const Instruction& old, const Instruction& update,
                      std::vector<View>& busy) {
  if (frame.IsDefined(old)) {
    const View held = frame.ViewOf(old);
    if (!MayOverlapAny(held, busy) && GoesBackTo(frame, held, &update)) {
      return busy.emplace_back(held);
    }
  }
  return TakeOver(frame, old, &update, busy);
}

void ClearForUpdate(Frame& frame, const Instruction& old, const Instruction& update) {
  if (!frame.IsDefined(old) || !frame.ViewOf(old).is_dense()) return;
  Instructions others = update.operands();
  others.erase(std::ranges::find(others, &old));
  frame.Vacate(frame.ViewOf(old), old.shape.byte_size(), others);
}

std::vector<View> TakeOverAll(Frame& frame, absl::Span<const Instruction* const> olds,
                              absl::Span<const Instruction* const> results,
                              std::vector<View>& busy) {
  std::vector<View> views(olds.size());
  std::vector<bool> in_place(olds.size());
  for (size_t i = 0; i < olds.size(); ++i) {
    if (olds[i]->is(Opcode::kUninitialized) || frame.host().Contains(*olds[i])) continue;
    const View& held = views[i] = frame.ViewOf(*olds[i]);
    in_place[i] = held.is_dense() && !MayOverlapAny(held, busy) &&
                  (frame.CanOverwrite(held) || GoesBackTo(frame, held, results[i]));
    busy.push_back(held);
  }
  for (size_t i = 0; i < olds.size(); ++i) {
    if (in_place[i]) continue;
    const View held = std::exchange(views[i], Place(frame, results[i], olds[i]->shape, busy));
    if (olds[i]->is(Opcode::kUninitialized)) {
      frame.builder().program().buffers[views[i].buffer].may_be_unwritten = true;
    } else if (frame.host().Contains(*olds[i])) {
      frame.builder().Fill(frame.ExprOf(*olds[i]), views[i]);
    } else {
      frame.builder().Copy(held, views[i]);
    }
  }
  return views;
}

std::vector<View> PlaceResults(Frame& frame, const Instruction& op, std::vector<View> inputs) {
  const std::vector<const Instruction*> values = ResultValues(op);
  const std::vector<Shape> shapes = op.shape.Leaves();
  std::vector<View> views;
  for (size_t i = 0; i < values.size(); ++i) {
    views.push_back(Place(frame, values[i], shapes[i], inputs));
  }
  frame.DefineResults(op, views);
  return views;
}

}  // namespace meshloom
