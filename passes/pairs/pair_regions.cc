#include "passes/pairs/pair_regions.h"

#include <algorithm>
#include <utility>

#include "ir/analysis/contractions.h"
#include "ir/analysis/projection.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/reshapes.h"
#include "ir/ops/op_table.h"
#include "passes/matmul/dot_shape.h"

namespace meshloom {
namespace {

// A smaller array stays in the cache.
constexpr int64_t kFewestPairs = 1 << 14;
// How long a short dimension may be: in general, and where unrolling it would read a large array
// by strides or take work from the matrix units.
constexpr int64_t kLongestShortDim = 64;
constexpr int64_t kLongestCostlyDim = 8;
// A matrix product that makes the pairs is repeated for each sweep, so it must be shorter still.
constexpr int64_t kLongestInnerProduct = 4;

int64_t TermsOf(const Instruction& op) {
  if (op.is(Opcode::kDot)) return SizeAlong(*op.operand(0), op.as<DotAttrs>().lhs_contracting);
  return SizeAlong(*op.operand(0), op.as<DimensionsAttrs>().dimensions);
}

bool IsPlainDot(const Instruction& op) {
  return op.is(Opcode::kDot) && op.as<DotAttrs>().precision.algorithm == DotAlgorithm::kUnset;
}

bool IsCommutativeReduce(const Instruction& op) {
  return op.is(Opcode::kReduce) && CombinerOpcode(*op.called[0]).has_value();
}

Dims WithoutUnitDims(Dims dims, const Instruction& array) {
  std::erase_if(dims, [&](int64_t d) { return array.shape.dim(d) == 1; });
  return dims;
}

// Where the short dimensions `dims` of its operand are in the result of a pointwise `op`.
std::optional<Dims> ShortDimsAfter(const Instruction& op, const Dims& dims) {
  if (op.is(Opcode::kReshape)) return DimsAfterReshape(op.operand(0)->dims(), op.dims(), dims);
  if (Has(op, kElementwise)) return dims;
  const Dims& moved = op.as<DimensionsAttrs>().dimensions;
  Dims after =
      op.is(Opcode::kTranspose)
          ? Pick(InversePermutation(moved), dims)
          : WithoutUnitDims(Concat(Pick(moved, dims), Complement(op.shape.rank(), moved)), op);
  std::ranges::sort(after);
  return SizeAlong(op, after) <= kLongestShortDim ? std::optional(after) : std::nullopt;
}

class PairFinder {
 public:
  explicit PairFinder(const Computation& computation)
      : order_(computation.PostOrder()),
        found_{.short_dims = std::vector<std::optional<Dims>>(computation.id_bound()),
               .largest_sources = LargestSources(order_)},
        nodes_(computation.id_bound()) {}

  PairRegions Run() && {
    for (Instruction* op : order_) Visit(*op);
    std::vector<PairRegion> by_leader(nodes_.size());
    for (Instruction* op : order_) {
      const Node& node = nodes_[op->id()];
      if (node.leader < 0) continue;
      PairRegion& region = by_leader[Leader(op->id())];
      if (op->is(Opcode::kDot)) region.dots.push_back(op);
      if (node.is_outer) AddToSweep(*op, region);
      if (region.pairs == 0) region.pairs = op->shape.element_count();
    }
    for (size_t id = 0; id < nodes_.size(); ++id) {
      const size_t sweeps = by_leader[id].sweeps.size();
      if (sweeps == 0 || nodes_[id].escapes || (sweeps > 1 && nodes_[id].reads_much)) continue;
      found_.regions.push_back(std::move(by_leader[id]));
    }
    return std::move(found_);
  }

 private:
  struct Node {
    int leader = -1;  // Of its region, by union and find.
    bool is_outer = false;
    int outers_before = 0;  // Along the longest path.
    // Of a leader.
    bool escapes = false;
    bool reads_much = false;
  };

  int Leader(int id) {
    while (nodes_[id].leader != id) id = nodes_[id].leader = nodes_[nodes_[id].leader].leader;
    return id;
  }

  const std::optional<Dims>& ShortDims(const Instruction& op) const {
    return found_.short_dims[op.id()];
  }

  void Visit(const Instruction& op) {
    Node& node = nodes_[op.id()];
    Instructions inside;
    for (Instruction* operand : op.operands()) {
      const Node& before = nodes_[operand->id()];
      node.outers_before = std::max(node.outers_before, before.outers_before + before.is_outer);
      if (ShortDims(*operand)) inside.push_back(operand);
    }
    if (inside.empty() ? !Starts(op) : !Continues(op, inside)) {
      for (const Instruction* operand : inside) nodes_[Leader(operand->id())].escapes = true;
      return;
    }
    node.leader = op.id();
    node.escapes = op.is_root() && !node.is_outer;
    for (const Instruction* operand : inside) {
      Node& other = nodes_[Leader(operand->id())];
      other.leader = op.id();
      node.escapes |= other.escapes;
      node.reads_much |= other.reads_much;
    }
  }

  // Whether `op` is an inner reduction.
  bool Starts(const Instruction& op) {
    if ((!IsCommutativeReduce(op) && !IsPlainDot(op)) || op.shape.element_count() < kFewestPairs) {
      return false;
    }
    const int64_t terms = TermsOf(op);
    const bool product = op.is(Opcode::kDot) && IsMatrixProduct(op);
    const bool reads_much = !std::ranges::all_of(op.operands(), [&](const Instruction* operand) {
      return 4 * found_.largest_sources[operand->id()] <= terms * op.shape.element_count();
    });
    const int64_t longest = reads_much ? kLongestCostlyDim : kLongestShortDim;
    if (terms < 2 || terms > (product ? kLongestInnerProduct : longest)) return false;
    nodes_[op.id()].reads_much = reads_much;
    found_.short_dims[op.id()] = Dims();
    return true;
  }

  // Whether `op` can take its operands from `inside` regions a pair at a time.
  bool Continues(const Instruction& op, const Instructions& inside) {
    const Instruction& first = *inside[0];
    const Dims& dims = *ShortDims(first);
    std::optional<Dims>& own = found_.short_dims[op.id()];
    bool& is_outer = nodes_[op.id()].is_outer;
    if (IsPlainDot(op)) {
      const Dims columns = DimsOfOperand(op, &first == op.operand(0) ? 1 : 0).free;
      if (SizeAlong(*op.operand(&first == op.operand(0) ? 1 : 0), columns) > kLongestCostlyDim) {
        return false;
      }
      is_outer = TermsOf(op) > SizeAlong(first, dims);
      if (!is_outer) own = Dims();
      return true;
    }
    if (std::ranges::any_of(inside, [&](const auto* each) { return ShortDims(*each) != dims; })) {
      return false;
    }
    if (IsPointwise(op)) return (own = ShortDimsAfter(op, dims)).has_value();
    if (!op.is(Opcode::kReduce) || (!dims.empty() && !IsCommutativeReduce(op))) return false;
    const Dims& reduced = op.as<DimensionsAttrs>().dimensions;
    is_outer = !IsCommutativeReduce(op) ||
               std::ranges::any_of(WithoutUnitDims(reduced, first),
                                   [&](int64_t d) { return !Contains(dims, d); });
    if (is_outer) return true;
    const Dims kept = Complement(first.shape.rank(), reduced);
    own = Sequence(0, kept.size());
    std::erase_if(*own, [&](int64_t i) { return !Contains(dims, kept[i]); });
    return true;
  }

  // How `outer` reduces the pairs, whatever it does with the short dimensions.
  std::optional<Projection> ProjectionOfPairs(const Instruction& outer) const {
    if (outer.is(Opcode::kDot)) return std::nullopt;
    Dims sizes = outer.operand(0)->dims();
    for (int64_t d : ShortDims(*outer.operand(0)).value_or(Dims())) sizes[d] = 1;
    return Projection(sizes, outer.as<DimensionsAttrs>().dimensions);
  }

  void AddToSweep(Instruction& outer, PairRegion& region) const {
    const auto alike = std::ranges::find_if(region.sweeps, [&](const Instructions& sweep) {
      return nodes_[sweep[0]->id()].outers_before == nodes_[outer.id()].outers_before &&
             ProjectionOfPairs(*sweep[0]) == ProjectionOfPairs(outer);
    });
    (alike != region.sweeps.end() ? *alike : region.sweeps.emplace_back()).push_back(&outer);
  }

  Instructions order_;
  PairRegions found_;
  std::vector<Node> nodes_;
};

}  // namespace

bool IsPointwise(const Instruction& op) {
  return Has(op, kElementwise) || op.is(Opcode::kBroadcast) || op.is(Opcode::kReshape) ||
         op.is(Opcode::kTranspose) || op.is(Opcode::kIota);
}

Dims LargestSources(InstructionSpan post_order) {
  Dims largest(post_order[0]->parent().id_bound());
  for (const Instruction* op : post_order) {
    int64_t& own = largest[op->id()];
    if (!IsPointwise(*op) && !op->is(Opcode::kSlice)) {
      own = op->shape.element_count();
      continue;
    }
    for (const Instruction* operand : op->operands()) own = std::max(own, largest[operand->id()]);
    own = std::min(own, op->shape.element_count());
  }
  return largest;
}

bool OutgrowsItsSources(const Instruction& value, DimSpan largest_sources) {
  return 4 * largest_sources[value.id()] <= value.shape.element_count();
}

PairRegions FindPairRegions(const Computation& computation) {
  return PairFinder(computation).Run();
}

}  // namespace meshloom
