#include "passes/in_place/ancestry.h"

#include <algorithm>

#include "ir/analysis/dataflow.h"
#include "ir/analysis/donations.h"
#include "ir/analysis/strides.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

Instructions EarlierVersions(const Instruction& value) {
  using enum Opcode;
  if (Has(value, kElementwise) || value.is(kConcatenate)) return value.operands();
  if (value.is(kReshape) || value.is(kSlice)) return value.operands();
  Instruction* old = UpdatedBy(value);
  return old != nullptr ? Instructions{old} : Instructions{};
}

}  // namespace

Instruction* FindAncestor(Instruction& value, absl::FunctionRef<bool(const Instruction&)> wanted) {
  constexpr size_t kMostVisited = 128;
  Instructions seen = {&value};
  for (size_t i = 0; i < seen.size() && i < kMostVisited; ++i) {
    if (wanted(*seen[i])) return seen[i];
    for (Instruction* earlier : EarlierVersions(*seen[i])) {
      if (std::ranges::find(seen, earlier) == seen.end()) seen.push_back(earlier);
    }
  }
  return nullptr;
}

Ownership::Ownership(const Module& module) : spaces_(module) {
  for (const Donation& donation : DonatedBuffers(module)) {
    donated_[module.entry()->parameters()[donation.argument]] = donation.result;
  }
}

bool Ownership::MayOverwrite(const Instruction& array) const {
  const Instruction& whole = BehindViews(array);
  if (std::ranges::any_of(whole.users(), &Instruction::is_root)) return false;
  if (whole.is(Opcode::kParameter)) return donated_.contains(&whole);
  return whole.is(Opcode::kGetTupleElement) || whole.is(Opcode::kDot) ||
         UpdatedBy(whole) != nullptr;
}

const Instruction* Ownership::HeirOf(const Instruction& array) const {
  const auto found = donated_.find(&array);
  return found == donated_.end() ? nullptr : OutputsOf(array.parent())[found->second];
}

}  // namespace meshloom
