#include "passes/memory/row_region.h"

#include <algorithm>
#include <ranges>

#include "ir/ops/factors.h"
#include "ir/ops/op_table.h"

namespace meshloom::memory {
namespace {

using Member = RowRegion::Member;
constexpr int64_t kNoRows = RowRegion::kNoRows;

// Of a slice or pad, whether it changes only the end of this dimension.
bool OnlyChangesEnd(const Instruction& op, int64_t dim) {
  if (op.is(Opcode::kSlice)) {
    const SliceRange& range = op.as<SliceAttrs>().ranges[dim];
    return range.start == 0 && range.stride == 1;
  }
  if (!op.is(Opcode::kPad)) return false;
  const Padding& padding = op.as<PadAttrs>().padding[dim];
  return padding.low == 0 && padding.interior == 0 && padding.high >= 0;
}

// Whether a block's op is the same op on smaller arrays, given that its rule is parallel.
bool TakesBlocks(const Instruction& op, const Member& member) {
  using enum Opcode;
  if (op.is(kIota)) return op.as<IotaAttrs>().dimension != member.dim;
  if (op.is(kGather)) {
    return !Contains(op.as<GatherAttrs>().offset_dims, member.dim);
  }
  if (op.is(kScatter)) {
    return member.operand_dims[1] != kNoRows && member.operand_dims[2] != kNoRows;
  }
  constexpr Opcode kPlain[] = {
      kBitcastConvert, kBroadcast, kConcatenate, kCumulative, kDot,  kPad,      kTopK,
      kReduce,         kReshape,   kReverse,     kSlice,      kSort, kTranspose};
  return Has(op, kElementwise) || Has(op, kCollective) ||
         std::ranges::count(kPlain, op.opcode()) > 0;
}

// The member that `op` is, if dimension `dim` of operand `slot`, or of its result if there is no
// slot, has the rows.
std::optional<Member> AsMember(const Instruction& op, std::optional<int64_t> slot, int64_t dim) {
  const bool has_several = op.is(Opcode::kReduce) || op.is(Opcode::kSort) || op.is(Opcode::kTopK);
  if ((!op.shape.is_array() && !has_several) || HasSideEffect(op)) return std::nullopt;
  const ShardingRule rule = RuleOf(op);
  if (rule.operands.size() != op.operands().size()) return std::nullopt;
  const Dims& known = slot ? rule.operands[*slot] : rule.results[0];
  const int64_t factor = known[dim];
  // Of the dimensions that a reshape merges, blocks are whole only along the first.
  const auto first_dim = [&](const Dims& factors) -> int64_t {
    const auto found = std::ranges::find(factors, factor);
    return found == factors.end() ? kNoRows : found - factors.begin();
  };
  if (factor == ShardingRule::kWhole || first_dim(known) != dim) return std::nullopt;
  Member member = {.dim = first_dim(rule.results[0])};
  for (const Dims& factors : rule.operands) member.operand_dims.push_back(first_dim(factors));
  if (member.dim == kNoRows) {
    const bool sums =
        op.is(Opcode::kDot) || (op.is(Opcode::kReduce) && op.shape.is_array() && MonoidOf(op));
    return sums ? std::optional(member) : std::nullopt;
  }
  const bool keeps_rows = rule.factors[factor].kind == Factor::Kind::kParallel ||
                          op.is(Opcode::kReshape) || OnlyChangesEnd(op, member.dim);
  return keeps_rows && TakesBlocks(op, member) ? std::optional(member) : std::nullopt;
}

std::optional<Member> AsReader(const Instruction& op, const RowRegion& region) {
  for (int64_t slot = 0; slot < std::ssize(op.operands()); ++slot) {
    const auto source = region.members.find(op.operand(slot));
    if (source != region.members.end() && source->second.dim != kNoRows) {
      const int64_t dim = source->second.dim;
      const bool passes_on = op.is(Opcode::kGetTupleElement) ||
                             (op.is(Opcode::kOptimizationBarrier) && op.shape.is_array());
      return passes_on ? Member{dim, {dim}} : AsMember(op, slot, dim);
    }
  }
  return std::nullopt;
}

void Grow(RowRegion& region) {
  const auto is_large = [&](const Instruction& value) {
    return value.shape.is_tuple() ||
           2 * value.shape.element_count() >= region.seed->shape.element_count();
  };
  Instructions pending = {region.seed};
  const auto admit = [&](Instruction* op, const std::optional<Member>& member) {
    if (member && region.members.try_emplace(op, *member).second) pending.push_back(op);
  };
  while (!pending.empty()) {
    Instruction& op = *pending.back();
    pending.pop_back();
    const Member member = region.members.at(&op);
    for (int64_t slot = 0; slot < std::ssize(op.operands()); ++slot) {
      Instruction* source = op.operand(slot);
      if (member.operand_dims[slot] != kNoRows && is_large(*source)) {
        admit(source, AsMember(*source, std::nullopt, member.operand_dims[slot]));
      }
    }
    if (member.dim == kNoRows || !is_large(op)) continue;
    for (Instruction* user : op.users()) admit(user, AsReader(*user, region));
  }
}

// Takes in the ops that lie between members, such as those on each row's maximum.
bool FillIn(RowRegion& region, InstructionSpan order) {
  std::vector<bool> precedes(order[0]->parent().id_bound()), follows(precedes.size());
  for (const Instruction* op : std::views::reverse(order)) {
    if (!region.members.contains(op) && !precedes[op->id()]) continue;
    for (const Instruction* operand : op->operands()) precedes[operand->id()] = true;
  }
  for (Instruction* op : order) {
    const auto does_follow = [&](const Instruction* x) { return follows[x->id()]; };
    follows[op->id()] =
        region.members.contains(op) || std::ranges::any_of(op->operands(), does_follow);
    if (!region.members.contains(op)) {
      if (!follows[op->id()] || !precedes[op->id()]) continue;
      const std::optional<Member> member = AsReader(*op, region);
      if (!member) return false;
      region.members[op] = *member;
    }
    region.ops.push_back(op);
  }
  return true;
}

// Whether each member reads just its own block of the others, and no sum that is still growing.
bool IsConsistent(const RowRegion& region) {
  for (const auto& [op, member] : region.members) {
    for (int64_t slot = 0; slot < std::ssize(op->operands()); ++slot) {
      const auto source = region.members.find(op->operand(slot));
      if (source == region.members.end()) continue;
      const int64_t dim = source->second.dim;
      if (dim == kNoRows || dim != member.operand_dims[slot]) return false;
    }
  }
  return true;
}

}  // namespace

int64_t RowsOf(const Instruction& op, int64_t dim) {
  return (op.shape.is_tuple() ? op.shape.elements()[0] : op.shape).dim(dim);
}

RowRegion RowRegion::Around(Instruction& seed, int64_t dim) {
  const std::optional<Member> first = AsMember(seed, std::nullopt, dim);
  if (!first) return {};
  RowRegion region = {.seed = &seed, .members = {{&seed, *first}}};
  Grow(region);
  return region;
}

bool RowRegion::Complete(InstructionSpan order) {
  return !members.empty() && IsConsistent(*this) && FillIn(*this, order) && IsConsistent(*this);
}

bool RowRegion::IsReadOutside(const Instruction& member) const {
  return member.is_root() || !std::ranges::all_of(member.users(), [&](const Instruction* user) {
           return members.contains(user);
         });
}

std::optional<RowRegion::Extents> RowRegion::ExtentsFor(int64_t rows) const {
  // The arrays that each member ties together: its own and its operands'.
  using Array = Extents::key_type;
  const auto arrays_of = [&](const Instruction& op) {
    const Member& member = members.at(&op);
    std::vector<Array> arrays = {{&op, member.dim}};
    for (const Instruction* x : op.operands()) {
      arrays.emplace_back(x, member.operand_dims[arrays.size() - 1]);
    }
    std::erase_if(arrays, [](const Array& array) { return array.second == kNoRows; });
    return arrays;
  };
  const auto size_of = [](const Array& array) { return RowsOf(*array.first, array.second); };
  Extents extents = {{{seed, members.at(seed).dim}, rows}};
  for (size_t known = 0; known != extents.size();) {
    known = extents.size();
    for (const Instruction* op : ops) {
      const std::vector<Array> arrays = arrays_of(*op);
      const auto from =
          std::ranges::find_if(arrays, [&](const Array& x) { return extents.contains(x); });
      if (from == arrays.end()) continue;
      for (const Array& to : arrays) {
        int64_t extent = extents.at(*from);
        if (op->is(Opcode::kReshape)) {
          if (extent * size_of(to) % size_of(*from) != 0) return std::nullopt;
          extent = extent * size_of(to) / size_of(*from);
        }
        if (extents.try_emplace(to, extent).first->second != extent) return std::nullopt;
      }
    }
  }
  return extents;
}

}  // namespace meshloom::memory
