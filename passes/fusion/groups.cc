#include "passes/fusion/groups.h"

#include <algorithm>
#include <ranges>

#include "ir/analysis/strides.h"
#include "passes/fusion/contracting_dag.h"
#include "passes/fusion/reads.h"

namespace meshloom {
namespace {

constexpr int kMaxKernelOps = 768;
constexpr size_t kMaxKernelReads = 96;
// How many earlier readers of an array a reader tries to join.
constexpr size_t kSiblingWindow = 4;

// From this size on, an array is not kept waiting only to save a launch.
constexpr int64_t kLargeHistoryBytes = 1 << 20;

struct Group {
  Instructions members;
  int64_t points = 0;
  std::optional<Projection> reduction;
  int ops = 0;
  size_t reads = 0;
  bool has_dot = false;
  bool mergeable = false;
  bool awaits_transfer = false;
  const Instruction* history = nullptr;  // A loop of which it reduces a large result.
};

class Grouper {
 public:
  Grouper(InstructionSpan post_order, const std::vector<Role>& roles, bool attach_to_dots)
      : roles_(roles),
        dag_(roles.size()),
        groups_(roles.size()),
        reads_(roles.size()),
        readers_(roles.size()) {
    for (Instruction* op : post_order) {
      if (!roles[op->id()].inlined || roles[op->id()].anchored || op->operands().empty() ||
          op->is_root()) {
        AddVertex(op, attach_to_dots);
      }
    }
  }

  // The rounds go from the merges that save the most traffic to those that save the least.
  std::vector<FusionGroup> Run() {
    MergeProducers([](const Instruction& reader, const Instruction& source) {
      return reader.is(Opcode::kGetTupleElement) && source.is(Opcode::kReduce);
    });
    MergeProducers([&](const Instruction& reader, const Instruction& source) {
      return !IsProduct(source) && !IsReadOutside(source, GroupOf(reader));
    });
    MergeProducers([](const Instruction& /*reader*/, const Instruction& source) {
      return !IsProduct(source);
    });
    MergeSiblings();
    MergeProducers(
        [](const Instruction& /*reader*/, const Instruction& source) { return IsProduct(source); });
    return Collect();
  }

 private:
  void AddVertex(Instruction* op, bool attach_to_dots) {
    const Role& role = roles_[op->id()];
    Group& group = groups_[op->id()];
    std::vector<int> sources;
    for (const Read& read : reads_[op->id()] = ReadsOf(*op, roles_)) {
      sources.push_back(read.source->id());
      readers_[read.source->id()].push_back(op);
      const Instruction& array = BehindViews(*read.source);
      group.awaits_transfer |= array.is(Opcode::kCollectivePermute);
      if (op->is(Opcode::kReduce) && array.is(Opcode::kGetTupleElement) &&
          array.operand(0)->is(Opcode::kWhile) && array.shape.byte_size() >= kLargeHistoryBytes) {
        group.history = array.operand(0);
      }
    }
    dag_.AddVertex(op->id(), sources);
    vertices_.push_back(op);

    group.members = {op};
    group.has_dot = IsProduct(*op);
    group.awaits_transfer &= !group.has_dot;
    group.mergeable =
        !role.alone && (group.has_dot ? attach_to_dots || !op->is(Opcode::kDot)
                                      : role.anchored && !op->is(Opcode::kDynamicUpdateSlice));
    group.points = IterationSize(*op);
    group.ops = role.size;
    group.reads = sources.size();
    if (op->is(Opcode::kReduce) && !Projection::OfReduce(*op).is_identity()) {
      group.reduction = Projection::OfReduce(*op);
    }
  }

  int GroupOf(const Instruction& op) { return dag_.Find(op.id()); }

  bool IsReadOutside(const Instruction& op, int group) {
    return op.is_root() || std::ranges::any_of(readers_[op.id()], [&](const Instruction* reader) {
             return GroupOf(*reader) != group;
           });
  }

  void MergeProducers(absl::FunctionRef<bool(const Instruction&, const Instruction&)> wanted) {
    for (const Instruction* reader : std::views::reverse(vertices_)) {
      for (const Read& read : std::views::reverse(reads_[reader->id()])) {
        if (read.access && groups_[GroupOf(*read.source)].mergeable &&
            wanted(*reader, *read.source)) {
          TryMerge(GroupOf(*read.source), GroupOf(*reader));
        }
      }
    }
  }

  // Whether `op` reduces many more points than it reads, as a sum over all pairs does.
  bool ReducesPairs(const Instruction& op) const {
    return op.is(Opcode::kReduce) && std::ranges::all_of(reads_[op.id()], [&](const Read& read) {
             return 4 * read.source->shape.element_count() <= IterationSize(op);
           });
  }

  // Kernels that go through the same array from end to end can share the pass, and those that go
  // through the same pairs can share the arithmetic.
  void MergeSiblings() {
    for (const Instruction* source : vertices_) {
      Instructions earlier;
      for (Instruction* reader : readers_[source->id()]) {
        if (!roles_[reader->id()].anchored || source->shape.rank() == 0 ||
            (IterationSize(*reader) != source->shape.element_count() && !ReducesPairs(*reader))) {
          continue;
        }
        for (const Instruction* other :
             earlier | std::views::reverse | std::views::take(kSiblingWindow)) {
          if (TryMerge(GroupOf(*other), GroupOf(*reader))) break;
        }
        earlier.push_back(reader);
      }
    }
  }

  bool TryMerge(int into, int from) {
    Group& a = groups_[into];
    Group& b = groups_[from];
    if (into == from || !CanShareSpace(a, b)) return false;
    const int64_t points = a.reduction ? a.points : b.points;
    const std::optional<Projection> reduction = a.reduction ? a.reduction : b.reduction;
    if (!ReadsInStep(a, from, points, reduction) || !ReadsInStep(b, into, points, reduction) ||
        !dag_.TryMerge(into, from)) {
      return false;
    }
    a.members.insert(a.members.end(), b.members.begin(), b.members.end());
    a.points = points;
    a.reduction = reduction;
    a.ops += b.ops;
    a.reads += b.reads;
    a.has_dot |= b.has_dot;
    a.awaits_transfer |= b.awaits_transfer;
    if (a.history == nullptr) a.history = b.history;
    return true;
  }

  static bool CanShareSpace(const Group& a, const Group& b) {
    if (!a.mergeable || !b.mergeable) return false;
    // The elements of a reduce's tuple always go with it.
    if (b.members.size() == 1 && b.members[0]->is(Opcode::kGetTupleElement) &&
        a.members[0] == b.members[0]->operand(0)) {
      return true;
    }
    if (a.ops + b.ops > kMaxKernelOps || a.reads + b.reads > kMaxKernelReads) return false;
    if (a.points == 0 || b.points == 0) return false;
    if (a.history != nullptr && b.history != nullptr && a.history != b.history) return false;
    if (a.has_dot || b.has_dot) {
      // A matmul that waited for a ring transfer could no longer hide it.
      return a.has_dot != b.has_dot && !a.reduction && !b.reduction && a.points == b.points &&
             !a.awaits_transfer && !b.awaits_transfer;
    }
    if (a.reduction && b.reduction) return a.reduction == b.reduction;
    return a.points == b.points || (a.reduction && a.reduction->kept() == b.points) ||
           (b.reduction && b.reduction->kept() == a.points);
  }

  // Whether `readers` need the members of the group `sources` only at their own point.
  bool ReadsInStep(const Group& readers, int sources, int64_t points,
                   const std::optional<Projection>& reduction) {
    for (const Instruction* reader : readers.members) {
      for (const Read& read : reads_[reader->id()]) {
        if (GroupOf(*read.source) != sources || reader->is(Opcode::kGetTupleElement)) continue;
        if (!read.access) return false;
        // Reusing a reduction needs its whole input at hand, which holds only for rows.
        const bool spreads_row =
            IterationSize(*reader) == points && read.access == reduction && reduction->drops_rows();
        if (!read.access->is_identity() && !spreads_row) return false;
      }
    }
    return true;
  }

  std::vector<FusionGroup> Collect() {
    std::vector<FusionGroup> result;
    std::vector<int> index(groups_.size(), -1);
    for (Instruction* op : vertices_) {
      const int id = GroupOf(*op);
      if (!roles_[op->id()].anchored && groups_[id].members.size() == 1) continue;
      if (index[id] < 0) {
        index[id] = result.size();
        result.push_back({.has_dot = groups_[id].has_dot});
      }
      result[index[id]].members.push_back(op);
      if (IsReadOutside(*op, id)) result[index[id]].outputs.push_back(op);
    }
    return result;
  }

  const std::vector<Role>& roles_;
  ContractingDag dag_;
  Instructions vertices_;
  // All by instruction id. A group is kept under the id that the dag finds for its members.
  std::vector<Group> groups_;
  std::vector<std::vector<Read>> reads_;
  std::vector<Instructions> readers_;
};

}  // namespace

std::vector<FusionGroup> FormGroups(InstructionSpan post_order, const std::vector<Role>& roles,
                                    bool attach_to_dots) {
  return Grouper(post_order, roles, attach_to_dots).Run();
}

}  // namespace meshloom
