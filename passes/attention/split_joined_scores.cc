#include "passes/attention/split_joined_scores.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/analysis/contractions.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/reshapes.h"
#include "ir/ops/op_table.h"
#include "passes/attention/pieces.h"
#include "passes/attention/softmaxes.h"
#include "passes/dce.h"

namespace meshloom {
namespace {

// Each part becomes kernels of its own.
constexpr size_t kMostJoinedParts = 8;

// Where the parts of a joined array meet.
struct Seams {
  int64_t dim = 0;
  Dims cuts;  // Increasing, inside the dimension. Empty if the array is not joined.

  bool empty() const { return cuts.empty(); }
  void Add(DimSpan more, int64_t offset) {
    for (const int64_t cut : more) cuts.push_back(cut + offset);
  }
};

std::vector<Stretch> PartsOf(const Instruction& value, const Seams& seams) {
  const Dims edges = Concat({0}, seams.cuts, {value.shape.dim(seams.dim)});
  std::vector<Stretch> parts;
  for (size_t i = 1; i < edges.size(); ++i) parts.push_back({seams.dim, edges[i - 1], edges[i]});
  return parts;
}

class JoinedScores {
 public:
  explicit JoinedScores(InstructionSpan order)
      : seams_(order[0]->parent().id_bound()), b_(*order[0]), pieces_(b_) {
    const std::vector<char> made_of_dots = MadeOfDots(order);
    for (const Instruction* op : order) {
      if (made_of_dots[op->id()]) seams_[op->id()] = FindSeams(*op);
    }
  }

  // Marks, by id, the ops that read the joined arrays around `exponential` and give no such array,
  // if all of them can work part by part.
  void MarkReaders(const Instruction& exponential, std::vector<char>& readers) const {
    if (SeamsOf(exponential).empty()) return;
    std::vector<const Instruction*> joined = {&exponential};
    Instructions found;
    std::vector<char> seen(seams_.size());
    const auto visit = [&](const Instruction* x) {
      if (!SeamsOf(*x).empty() && !std::exchange(seen[x->id()], true)) joined.push_back(x);
    };
    while (!joined.empty()) {
      const Instruction& value = *joined.back();
      joined.pop_back();
      if (value.is_root()) return;
      std::ranges::for_each(value.operands(), visit);
      std::ranges::for_each(value.users(), visit);
      for (Instruction* user : value.users()) {
        if (!SeamsOf(*user).empty()) continue;
        if (!ReadsByPart(*user, value)) return;
        found.push_back(user);
      }
    }
    for (const Instruction* reader : found) readers[reader->id()] = true;
  }

  absl::Status Split(Instruction& reader) {
    b_.set_origin(reader.origin);
    reader.ReplaceWith(reader.is(Opcode::kSlice) ? SplitSlice(reader)
                       : reader.is(Opcode::kDot) ? SplitDot(reader)
                                                 : SplitReduce(reader));
    return b_.status();
  }

 private:
  const Seams& SeamsOf(const Instruction& value) const {
    static const Seams* const none = new Seams;
    return value.id() < seams_.size() ? seams_[value.id()] : *none;
  }

  Seams FindSeams(const Instruction& op) const {
    if (!ActsOnElements(op)) return {};
    Seams seams = InheritedSeams(op);
    std::erase_if(seams.cuts,
                  [&](int64_t cut) { return cut <= 0 || cut >= op.shape.dim(seams.dim); });
    std::ranges::sort(seams.cuts);
    seams.cuts.erase(std::unique(seams.cuts.begin(), seams.cuts.end()), seams.cuts.end());
    return seams.cuts.size() < kMostJoinedParts ? seams : Seams();
  }

  // In any order, and perhaps outside the result.
  Seams InheritedSeams(const Instruction& op) const {
    using enum Opcode;
    if (const std::optional<int64_t> dim = JoinedDim(op)) return SeamsOfJoin(op, *dim);
    Seams seams;
    if (Has(op, kElementwise) || op.is(kShardingConstraint)) {
      for (const Instruction* operand : op.operands()) {
        const Seams& inherited = SeamsOf(*operand);
        if (inherited.empty()) continue;
        if (!seams.empty() && seams.dim != inherited.dim) return {};
        seams.dim = inherited.dim;
        seams.Add(inherited.cuts, 0);
      }
      return seams;
    }
    const Seams& inherited = SeamsOf(*op.operand(0));
    if (inherited.empty()) return {};
    if (op.is(kTranspose)) {
      return {InversePermutation(op.as<DimensionsAttrs>().dimensions)[inherited.dim],
              inherited.cuts};
    }
    if (op.is(kReshape)) {
      const std::optional<Dims> to =
          DimsAfterReshape(op.operand(0)->dims(), op.dims(), {inherited.dim});
      return to ? Seams{to->front(), inherited.cuts} : Seams();
    }
    if (op.is(kSlice) && op.as<SliceAttrs>().ranges[inherited.dim].stride == 1) {
      seams.dim = inherited.dim;
      seams.Add(inherited.cuts, -op.as<SliceAttrs>().ranges[seams.dim].start);
    }
    return seams;
  }

  Seams SeamsOfJoin(const Instruction& op, int64_t dim) const {
    Seams seams = {.dim = dim};
    int64_t offset = op.is(Opcode::kPad) ? op.as<PadAttrs>().padding[dim].low : 0;
    for (const Instruction* part : op.operands()) {
      if (part->shape.rank() == 0) continue;  // A pad's fill.
      const Seams& inherited = SeamsOf(*part);
      if (!inherited.empty() && inherited.dim != dim) return {};
      seams.Add(Concat({0, part->shape.dim(dim)}, inherited.cuts), offset);
      offset += part->shape.dim(dim);
    }
    return seams;
  }

  bool ReadsByPart(const Instruction& reader, const Instruction& joined) const {
    const Seams& seams = SeamsOf(joined);
    if (reader.is(Opcode::kSlice)) return reader.as<SliceAttrs>().ranges[seams.dim].stride == 1;
    if (reader.is(Opcode::kReduce)) {
      return reader.shape.is_array() && IdentityOf(*reader.called[0]).has_value();
    }
    return reader.is(Opcode::kDot);
  }

  // It lies within one part.
  Instruction* SplitSlice(const Instruction& slice) {
    const int64_t dim = SeamsOf(*slice.operand(0)).dim;
    std::vector<SliceRange> ranges = slice.as<SliceAttrs>().ranges;
    Instruction* piece = pieces_.Of(slice.operand(0), {dim, ranges[dim].start, ranges[dim].limit});
    ranges[dim] = {0, slice.shape.dim(dim), 1};
    return b_.Slice(piece, ranges);
  }

  Instruction* SplitReduce(const Instruction& reduce) {
    Instruction* x = reduce.operand(0);
    const Seams& seams = SeamsOf(*x);
    const Dims& dims = reduce.as<DimensionsAttrs>().dimensions;
    Instructions results;
    if (!Contains(dims, seams.dim)) {
      for (const Stretch& part : PartsOf(*x, seams)) {
        results.push_back(
            b_.Reduce(pieces_.Of(x, part), reduce.operand(1), dims, reduce.called[0]));
      }
      const int64_t before = std::ranges::count_if(dims, [&](int64_t d) { return d < seams.dim; });
      return b_.Concatenate(results, seams.dim - before);
    }
    const Opcode opcode = *CombinerOpcode(*reduce.called[0]);
    const bool rounds = opcode == Opcode::kAdd || opcode == Opcode::kMultiply;
    const ElementType type = rounds ? SumType(reduce) : reduce.type();
    Computation* combiner = b_.Combiner(opcode, type);
    Instruction* identity = b_.Constant(*IdentityOf(opcode, type));
    if (!IsIdentityFor(*reduce.called[0], *reduce.operand(1))) {
      results.push_back(b_.Convert(reduce.operand(1), type));
    }
    for (const Stretch& part : PartsOf(*x, seams)) {
      results.push_back(b_.Reduce(b_.Convert(pieces_.Of(x, part), type), identity, dims, combiner));
    }
    return Combined(opcode, results, reduce.type());
  }

  Instruction* SplitDot(Instruction& dot) {
    const int side = SeamsOf(*dot.operand(0)).empty() ? 1 : 0;
    const Seams& seams = SeamsOf(*dot.operand(side));
    const Dims contracting = DimsOfOperand(dot, side).contracting;
    const int64_t pair = std::ranges::find(contracting, seams.dim) - contracting.begin();
    if (pair == contracting.size()) return SplitProducts(dot, side);
    Instructions results;
    const int64_t other_dim = DimsOfOperand(dot, 1 - side).contracting[pair];
    for (const Stretch& part : PartsOf(*dot.operand(side), seams)) {
      Instructions operands = dot.operands();
      operands[side] = pieces_.Of(operands[side], part);
      operands[1 - side] =
          pieces_.Of(operands[1 - side], {other_dim, part.start, part.limit}, Pieces::Redo::kMoves);
      results.push_back(b_.Dot(operands[0], operands[1], dot.as<DotAttrs>(), SumType(dot)));
    }
    return Combined(Opcode::kAdd, results, dot.type());
  }

  // The joined dimension is one of the result's.
  Instruction* SplitProducts(Instruction& dot, int side) {
    const Seams& seams = SeamsOf(*dot.operand(side));
    const int64_t dim = DimAfterDot(dot, side, seams.dim);
    Instructions results;
    for (const Stretch& part : PartsOf(*dot.operand(side), seams)) {
      pieces_.Of(dot.operand(side),
                 part);  // Now, since a dot's operands are otherwise only sliced.
      results.push_back(pieces_.Of(&dot, {dim, part.start, part.limit}));
    }
    return b_.Concatenate(results, dim);
  }

  static ElementType SumType(const Instruction& op) {
    return IsNarrowFloat(op.type()) ? ElementType::kF32 : op.type();
  }

  Instruction* Combined(Opcode opcode, InstructionSpan results, ElementType type) {
    Instruction* total = results[0];
    for (Instruction* result : results.subspan(1)) total = b_.Binary(opcode, total, result);
    return b_.Convert(total, type);
  }

  std::vector<Seams> seams_;  // By id.
  Builder b_;
  Pieces pieces_;
};

}  // namespace

absl::StatusOr<bool> SplitJoinedScores(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    const Instructions order = computation->PostOrder();
    const Instructions exponentials = SoftmaxExponentials(order);
    if (exponentials.empty()) continue;
    JoinedScores scores(order);
    std::vector<char> readers(computation->id_bound());
    for (const Instruction* exponential : exponentials) scores.MarkReaders(*exponential, readers);
    for (Instruction* op : order) {
      if (!readers[op->id()]) continue;
      MESHLOOM_TRY(scores.Split(*op));
    }
    changed |= RemoveDeadInstructions(*computation);
  }
  return changed;
}

}  // namespace meshloom
