#include "ir/analysis/loops.h"

#include <algorithm>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

std::optional<int64_t> IntegerConstant(const Instruction& value) {
  const std::optional<Literal> splat = SplatValue(value);
  if (!splat || !IsInteger(value.type())) return std::nullopt;
  const int64_t number = splat->GetInteger(0);
  // Small enough that counting trips cannot overflow.
  constexpr int64_t kLargest = int64_t{1} << 60;
  if (number > kLargest || number < (IsSigned(value.type()) ? -kLargest : 0)) return std::nullopt;
  return number;
}

// A constant, written in place or passed around `loop` unchanged.
std::optional<int64_t> InvariantInteger(const Instruction& loop, const Instruction& value) {
  const std::optional<int64_t> index = StateIndex(value);
  if (!index) return IntegerConstant(value);
  if (!IsLoopInvariant(loop, *index)) return std::nullopt;
  return IntegerConstant(*loop.operand(0)->operand(*index));
}

std::optional<int64_t> StepOf(const Instruction& loop, int64_t index) {
  const Instruction& next = *loop.called[1]->root()->operand(index);
  if (!next.is(Opcode::kAdd) && !next.is(Opcode::kSubtract)) return std::nullopt;
  if (StateIndex(*next.operand(0)) == index) {
    const std::optional<int64_t> step = InvariantInteger(loop, *next.operand(1));
    return step && next.is(Opcode::kSubtract) ? -*step : step;
  }
  if (next.is(Opcode::kSubtract) || StateIndex(*next.operand(1)) != index) return std::nullopt;
  return InvariantInteger(loop, *next.operand(0));
}

// The comparison that holds of (b, a), and of (-a, -b), when this one holds of (a, b).
Comparison Mirrored(Comparison direction) {
  using enum Comparison;
  constexpr Comparison kMirrors[] = {kEq, kNe, kGt, kGe, kLt, kLe};
  return kMirrors[static_cast<int>(direction)];
}

// How often `direction` holds between 0, step, 2 * step, ... and `limit`, if it ever stops.
std::optional<int64_t> CountTrips(Comparison direction, int64_t step, int64_t limit) {
  if (step == 0) return std::nullopt;
  if (step < 0) return CountTrips(Mirrored(direction), -step, -limit);
  if (direction == Comparison::kLt) return limit <= 0 ? 0 : CeilDiv(limit, step);
  if (direction == Comparison::kLe) return limit < 0 ? 0 : limit / step + 1;
  if (direction == Comparison::kNe && limit >= 0 && limit % step == 0) return limit / step;
  return std::nullopt;
}

std::optional<CountedLoop> CountBy(const Instruction& loop, const Instruction& counter,
                                   Comparison direction, const Instruction& bound) {
  const std::optional<int64_t> index = StateIndex(counter);
  if (!index) return std::nullopt;
  const std::optional<Progression> values = ProgressionOf(loop, *index);
  const std::optional<int64_t> limit = InvariantInteger(loop, bound);
  if (!values || !limit) return std::nullopt;
  const auto [start, step] = *values;
  const std::optional<int64_t> trips = CountTrips(direction, step, *limit - start);
  if (!trips) return std::nullopt;
  const int64_t last = start + *trips * step;
  const bool wraps = Literal::IntegerScalar(counter.type(), last).GetInteger(0) != last ||
                     (last < 0 && IsUnsigned(counter.type()));
  if (wraps) return std::nullopt;
  return CountedLoop{.index = *index, .start = start, .step = step, .trips = *trips};
}

bool IsReadByElement(const Instruction& tuple) {
  return !tuple.is_root() && std::ranges::all_of(tuple.users(), [](const Instruction* user) {
    return user->is(Opcode::kGetTupleElement);
  });
}

}  // namespace

std::optional<int64_t> StateIndex(const Instruction& value) {
  if (!value.is(Opcode::kGetTupleElement) || !value.operand(0)->is(Opcode::kParameter)) {
    return std::nullopt;
  }
  return value.as<TupleIndexAttrs>().index;
}

bool IsLoopInvariant(const Instruction& loop, int64_t index) {
  return StateIndex(*loop.called[1]->root()->operand(index)) == index;
}

bool HasFlatState(const Instruction& loop) {
  return loop.operand(0)->is(Opcode::kTuple) && loop.called[1]->root()->is(Opcode::kTuple) &&
         IsReadByElement(loop) && IsReadByElement(*loop.called[0]->parameters()[0]) &&
         IsReadByElement(*loop.called[1]->parameters()[0]);
}

std::optional<Progression> ProgressionOf(const Instruction& loop, int64_t index) {
  const std::optional<int64_t> start = IntegerConstant(*loop.operand(0)->operand(index));
  const std::optional<int64_t> step = start ? StepOf(loop, index) : std::nullopt;
  return step ? std::optional(Progression{*start, *step}) : std::nullopt;
}

std::optional<CountedLoop> AsCountedLoop(const Instruction& loop) {
  if (!loop.is(Opcode::kWhile)) return std::nullopt;
  const Instruction& test = *loop.called[0]->root();
  if (!test.is(Opcode::kCompare) || !loop.operand(0)->is(Opcode::kTuple) ||
      !loop.called[1]->root()->is(Opcode::kTuple) || HasSideEffect(*loop.called[0])) {
    return std::nullopt;
  }
  const Comparison direction = test.as<CompareAttrs>().direction;
  if (auto counted = CountBy(loop, *test.operand(0), direction, *test.operand(1))) return counted;
  return CountBy(loop, *test.operand(1), Mirrored(direction), *test.operand(0));
}

}  // namespace meshloom
