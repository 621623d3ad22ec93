#include "ir/analysis/stacks.h"

#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"

namespace meshloom {
namespace {

// Recursive: the size of a host scalar's expression is capped.
std::optional<Progression> OverTrips(const Instruction& scalar, const CountedLoop& loop,
                                     const HostScalars& host) {
  using enum Opcode;
  if (!host.Contains(scalar)) return std::nullopt;
  const HostScalars::Range range = host.RangeOf(scalar);
  if (range.low == range.high) return Progression{range.low, 0};
  if (range.counter_terms == 0) return std::nullopt;
  if (StateIndex(scalar)) return Progression{loop.start, loop.step};
  const auto operand = [&](int64_t i) { return OverTrips(*scalar.operand(i), loop, host); };
  if (scalar.is(kConvert)) return operand(0);
  if (scalar.is(kSelect)) {
    const HostScalars::Range test = host.RangeOf(*scalar.operand(0));
    return test.low == test.high ? operand(test.low != 0 ? 1 : 2) : std::nullopt;
  }
  if (!scalar.is(kAdd) && !scalar.is(kSubtract) && !scalar.is(kMultiply)) return std::nullopt;
  const std::optional<Progression> a = operand(0), b = operand(1);
  if (!a || !b) return std::nullopt;
  if (scalar.is(kAdd)) return Progression{a->start + b->start, a->step + b->step};
  if (scalar.is(kSubtract)) return Progression{a->start - b->start, a->step - b->step};
  if (a->step != 0 && b->step != 0) return std::nullopt;
  return Progression{a->start * b->start, a->start * b->step + a->step * b->start};
}

// The body's one name for an element of the state that the condition ignores.
const Instruction* ElementOfBody(const Instruction& loop, int64_t index) {
  const Instructions elements = ElementsOfParameter(*loop.called[1], index);
  const bool tested = !ElementsOfParameter(*loop.called[0], index).empty();
  return elements.size() == 1 && !tested ? elements[0] : nullptr;
}

}  // namespace

std::optional<SliceOrder> OrderOfAccess(const Instruction& access, const Instruction& loop,
                                        const HostScalars& host) {
  const std::optional<CountedLoop> counted = AsCountedLoop(loop);
  if (!counted) return std::nullopt;
  const Dims& whole = access.operand(0)->dims();
  const Dims& slice = access.is(Opcode::kDynamicSlice) ? access.dims() : access.operand(1)->dims();
  Dims cut = Sequence(0, whole.size());
  std::erase_if(cut, [&](int64_t d) { return slice[d] == whole[d]; });
  if (cut.size() != 1) return std::nullopt;
  const int64_t dim = cut[0], size = slice[dim];
  if (size == 0 || whole[dim] % size != 0 || whole[dim] / size != counted->trips) {
    return std::nullopt;
  }
  const std::optional<Progression> start =
      OverTrips(*access.operand(access.operands().size() - whole.size() + dim), *counted, host);
  if (start == Progression{0, size}) return SliceOrder{dim, false};
  if (start == Progression{whole[dim] - size, -size}) return SliceOrder{dim, true};
  return std::nullopt;
}

Instructions ElementsOfParameter(const Computation& computation, int64_t index) {
  Instructions elements = computation.parameters()[0]->users();
  std::erase_if(elements, [&](const Instruction* each) { return StateIndex(*each) != index; });
  return elements;
}

std::optional<SliceOrder> OrderOfWrites(const Instruction& loop, int64_t index,
                                        const HostScalars& host) {
  const Instruction& write = *loop.called[1]->root()->operand(index);
  if (!write.is(Opcode::kDynamicUpdateSlice) || OnlyUser(write) == nullptr ||
      write.operand(0) != ElementOfBody(loop, index) || OnlyUser(*write.operand(0)) == nullptr) {
    return std::nullopt;
  }
  return OrderOfAccess(write, loop, host);
}

std::optional<SliceOrder> OrderOfReads(const Instruction& loop, int64_t index,
                                       const HostScalars& host) {
  const Instruction* array = IsLoopInvariant(loop, index) ? ElementOfBody(loop, index) : nullptr;
  if (array == nullptr) return std::nullopt;
  std::optional<SliceOrder> order;
  size_t reads = 0;
  for (const Instruction* reader : array->users()) {
    if (!reader->is(Opcode::kDynamicSlice)) continue;
    const std::optional<SliceOrder> own = OrderOfAccess(*reader, loop, host);
    if (!own || (order && order != own)) return std::nullopt;
    order = own;
    ++reads;
  }
  const bool also_handed_on_only = reads + 1 == array->users().size();
  return also_handed_on_only ? order : std::nullopt;
}

}  // namespace meshloom
