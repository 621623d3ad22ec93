#include "ir/analysis/host_scalars.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>
#include <vector>

#include "ir/analysis/loops.h"
#include "ir/analysis/strides.h"

namespace meshloom {
namespace {

using Range = HostScalars::Range;

Range Spanning(std::initializer_list<int64_t> values) {
  return {std::min(values), std::max(values)};
}

// Ranges stay within 32 bits, so that their own arithmetic cannot overflow.
bool Fits(Range range, ElementType type) {
  if (type == ElementType::kPred) return range.low >= 0 && range.high <= 1;
  const int bits = std::min(BitWidth(type), 32);
  const int64_t half = int64_t{1} << (bits - 1);
  if (IsSigned(type)) return range.low >= -half && range.high < half;
  return range.low >= 0 && range.high < (bits == 32 ? half : 2 * half);
}

// The test and the increment must be host scalars too. Otherwise they would be fused, and the
// loop would no longer look counted.
bool HostCanCount(const Instruction& loop, const CountedLoop& counted) {
  const Instruction& increment = *loop.called[1]->root()->operand(counted.index);
  const auto fits = [&](int64_t value) { return Fits({value, value}, increment.type()); };
  for (const Instruction* op : {&increment, &std::as_const(*loop.called[0]->root())}) {
    for (const Instruction* operand : op->operands()) {
      const std::optional<Literal> constant = SplatValue(*operand);
      if (constant && !fits(constant->GetInteger(0))) return false;
    }
  }
  return fits(counted.start) && counted.trips > 0 && counted.trips <= UINT32_MAX &&
         fits(counted.start + counted.step * counted.trips);
}

Range CompareRange(Comparison direction, Range a, Range b) {
  const bool less = a.high < b.low;
  const bool not_less = a.low >= b.high;
  if (direction == Comparison::kLt) return {less, !not_less};
  if (direction == Comparison::kGe) return {not_less, !less};
  return {0, 1};
}

std::optional<Range> ArithmeticRange(const Instruction& op, const std::vector<Range>& operands) {
  const Range a = operands.front();
  const Range b = operands.back();
  switch (op.opcode()) {
    case Opcode::kConvert:
      return a;
    case Opcode::kAdd:
      return Range{a.low + b.low, a.high + b.high};
    case Opcode::kSubtract:
      return Range{a.low - b.high, a.high - b.low};
    case Opcode::kMultiply:
      return Spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    case Opcode::kDivide:
      if (b.low <= 0) return std::nullopt;
      return Spanning({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
    case Opcode::kRemainder:
      if (b.low <= 0) return std::nullopt;
      return Range{a.low < 0 ? 1 - b.high : 0, b.high - 1};
    case Opcode::kMinimum:
      return Range{std::min(a.low, b.low), std::min(a.high, b.high)};
    case Opcode::kMaximum:
      return Range{std::max(a.low, b.low), std::max(a.high, b.high)};
    case Opcode::kClamp:
      return Range{std::min(b.low, std::max(a.low, operands[1].low)),
                   std::min(b.high, std::max(a.high, operands[1].high))};
    case Opcode::kCompare:
      return CompareRange(op.as<CompareAttrs>().direction, a, b);
    case Opcode::kSelect:
      if (a.low == a.high) return a.low != 0 ? operands[1] : b;
      return Spanning({operands[1].low, operands[1].high, b.low, b.high});
    default:
      return std::nullopt;
  }
}

}  // namespace

HostScalars::HostScalars(const Module& module) {
  const std::vector<Computation*> computations = module.ArrayComputations();
  for (const Computation* computation : std::views::reverse(computations)) {
    for (const Instruction* value : computation->PostOrder()) {
      if (value->is(Opcode::kWhile)) {
        const std::optional<CountedLoop> loop = AsCountedLoop(*value);
        if (!loop || !HostCanCount(*value, *loop)) continue;
        const int64_t end = loop->start + loop->step * loop->trips;
        const int64_t last = end - loop->step;
        counters_[value] = {loop->index, {end, end}};
        counters_[value->called[0]->parameters()[0]] = {loop->index, Spanning({loop->start, end})};
        counters_[value->called[1]->parameters()[0]] = {loop->index, Spanning({loop->start, last})};
      }
      const bool integral = IsInteger(value->type()) || value->type() == ElementType::kPred;
      if (!integral || value->shape.rank() != 0) continue;
      const std::optional<Range> range = Infer(*value);
      if (range && Fits(*range, value->type())) ranges_[value] = *range;
    }
  }
}

std::optional<Range> HostScalars::Infer(const Instruction& value) const {
  if (value.is(Opcode::kConstant)) {
    const std::optional<Literal>& literal = value.as<ConstantAttrs>().value;
    if (!literal) return std::nullopt;
    return Range{literal->GetInteger(0), literal->GetInteger(0)};
  }
  if (value.is(Opcode::kDeviceValue)) {
    const auto [low, high] = std::ranges::minmax(value.as<DeviceValueAttrs>().values);
    return Range{low, high};
  }
  if (value.is(Opcode::kPartitionId)) return Range{0, value.parent().parent().device_count() - 1};
  if (value.is(Opcode::kGetTupleElement)) return InferElement(value);
  std::vector<Range> operands;
  int terms = 0;
  for (const Instruction* operand : value.operands()) {
    if (!Contains(*operand)) return std::nullopt;
    operands.push_back(RangeOf(*operand));
    terms += operands.back().counter_terms;
  }
  if (operands.empty() || terms > kMaxCounterTerms) return std::nullopt;
  std::optional<Range> range = ArithmeticRange(value, operands);
  if (range) range->counter_terms = terms == 0 || range->low == range->high ? 0 : 2 * terms;
  return range;
}

std::optional<Range> HostScalars::InferElement(const Instruction& element) const {
  const auto counter = counters_.find(element.operand(0));
  if (counter == counters_.end()) return std::nullopt;
  const auto& [index, range] = counter->second;
  if (index != element.as<TupleIndexAttrs>().index) return std::nullopt;
  return Range{range.low, range.high, /*counter_terms=*/1};
}

bool HostScalars::KnowsStart(const Instruction& slice) const {
  const int first = slice.is(Opcode::kDynamicUpdateSlice) ? 2 : 1;
  return std::all_of(slice.operands().begin() + first, slice.operands().end(),
                     [&](const Instruction* start) { return Contains(*start); });
}

bool HostScalars::IsAddressable(const Instruction& op) const {
  return IsView(op) && KnowsStart(op);
}

}  // namespace meshloom
