#include "ir/evaluator/routine.h"

#include <set>
#include <utility>

#include "ir/ops/op_table.h"

namespace meshloom::evaluator {
namespace {

Instructions OrderOf(const Computation& computation) {
  const Instructions plain = computation.PostOrder();
  Dims place(computation.id_bound());
  Dims waiting(computation.id_bound());
  std::set<std::pair<bool, int64_t>> ready;
  const auto offer = [&](const Instruction& op) {
    const bool updates =
        op.is(Opcode::kDynamicUpdateSlice) || op.is(Opcode::kScatter) || Has(op, kControlFlow);
    if (waiting[op.id()] == 0) ready.emplace(updates, place[op.id()]);
  };
  for (size_t i = 0; i < plain.size(); ++i) {
    place[plain[i]->id()] = i;
    waiting[plain[i]->id()] = plain[i]->operands().size();
    offer(*plain[i]);
  }
  Instructions order;
  while (!ready.empty()) {
    order.push_back(plain[ready.extract(ready.begin()).value().second]);
    for (const Instruction* user : order.back()->users()) {
      --waiting[user->id()];
      offer(*user);
    }
  }
  return order;
}

}  // namespace

Routine::Routine(const Computation& computation)
    : order_(OrderOf(computation)), memories_(computation.id_bound()) {}

PerDevice* Routine::Recall(const Instruction& op, absl::Span<const PerDevice> operands,
                           const Dims& devices) {
  Memory& memory = memories_[op.id()];
  bool same = std::exchange(memory.devices, devices) == devices;
  memory.operands.resize(operands.size() * devices.size());
  auto known = memory.operands.begin();
  for (const PerDevice& operand : operands) {
    for (const int64_t device : devices) {
      same &= std::exchange(*known++, operand[device]).lock() == operand[device];
    }
  }
  if (same) return &memory.result;
  memory.result.clear();
  return nullptr;
}

}  // namespace meshloom::evaluator
