#include "passes/memory/block_rows.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include <absl/container/flat_hash_set.h>

#include "ir/analysis/memory_spaces.h"
#include "ir/analysis/queries.h"
#include "ir/loop_building.h"
#include "ir/ops/factors.h"
#include "ir/ops/op_table.h"
#include "passes/memory/row_region.h"
#include "passes/simplify/simplify.h"
#include "target/cost_model.h"

namespace meshloom {
namespace memory {
namespace {

struct Blocking {
  RowRegion region;
  RowRegion::Extents extents;
  int64_t whole_blocks = INT64_MAX;
  bool has_rest = false;
  int64_t saved_bytes = 0;
};

// Whether it will be in memory however ops are fused.
bool IsMatmulArray(const Instruction& op) {
  const auto is_dot = [](const Instruction* x) { return x->is(Opcode::kDot); };
  return is_dot(&op) || (Has(op, kElementwise) && std::ranges::any_of(op.users(), is_dot));
}

// Blocks of up to `most_rows`: equal ones if they are not much smaller, and else aligned ones.
std::optional<RowRegion::Extents> ChooseExtents(const RowRegion& region, int64_t most_rows) {
  constexpr int64_t kAlignedRows = 128;
  const int64_t all = region.seed->shape.dim(region.members.at(region.seed).dim);
  Dims tries;
  for (int64_t count = CeilDiv(all, most_rows); count <= 2 * CeilDiv(all, most_rows); ++count) {
    if (all % count == 0) tries.push_back(all / count);
  }
  if (most_rows >= kAlignedRows) tries.push_back(most_rows / kAlignedRows * kAlignedRows);
  tries.push_back(most_rows);
  // Where a reshape splits the rows, a block has to be some of the outer dimension.
  for (const Instruction* op : region.ops) {
    const int64_t dim = region.members.at(op).dim;
    if (dim == RowRegion::kNoRows || all % RowsOf(*op, dim) != 0) continue;
    const int64_t unit = all / RowsOf(*op, dim);
    tries.push_back(std::max(unit, most_rows / unit * unit));
  }
  for (const int64_t rows : tries) {
    if (auto extents = region.ExtentsFor(rows)) return extents;
  }
  return std::nullopt;
}

std::optional<Blocking> BlockingOf(RowRegion region, int64_t most_elements) {
  const Shape& seed = region.seed->shape;
  const int64_t row_elements = seed.element_count() / seed.dim(region.members.at(region.seed).dim);
  auto extents = ChooseExtents(region, std::max<int64_t>(1, most_elements / row_elements));
  if (!extents) return std::nullopt;
  Blocking blocking = {std::move(region), *std::move(extents)};
  Dims left;
  for (const auto& [array, extent] : blocking.extents) {
    blocking.whole_blocks =
        std::min(blocking.whole_blocks, RowsOf(*array.first, array.second) / extent);
  }
  for (const auto& [array, extent] : blocking.extents) {
    left.push_back(RowsOf(*array.first, array.second) - blocking.whole_blocks * extent);
  }
  blocking.has_rest = std::ranges::max(left) > 0;
  // No array of the rest may be empty.
  if (blocking.has_rest && std::ranges::min(left) == 0) --blocking.whole_blocks;
  const int64_t blocks = blocking.whole_blocks + blocking.has_rest;
  if (blocks < 2) return std::nullopt;
  for (const Instruction* op : blocking.region.ops) {
    const int64_t bytes = op->shape.byte_size();
    if (blocking.region.members.at(op).dim == RowRegion::kNoRows) {
      blocking.saved_bytes -= op->shape.WithType(ComputeType(op->type())).byte_size();
    } else if (blocking.region.IsReadOutside(*op)) {
      if (!IsMatmulArray(*op)) blocking.saved_bytes -= bytes;
    } else if (IsMatmulArray(*op)) {
      blocking.saved_bytes += bytes - bytes / blocks;
    }
  }
  return blocking;
}

class BlockEmitter {
 public:
  explicit BlockEmitter(const Blocking& blocking) : blocking_(blocking), region_(blocking.region) {
    for (Instruction* op : region_.ops) {
      if (region_.IsReadOutside(*op)) outputs_.push_back(op);
      for (Instruction* x : op->operands()) {
        if (!region_.members.contains(x) && std::ranges::count(inputs_, x) == 0)
          inputs_.push_back(x);
      }
    }
  }

  absl::Status Run() {
    Builder b(*region_.seed);
    Instructions results;
    for (const Instruction* output : outputs_) results.push_back(Start(*output, b));
    results = Repeat(
        b, "rows", 0, blocking_.whole_blocks, results, inputs_,
        [&](Builder& body, Instruction* number, Instructions so_far, InstructionSpan inputs) {
          return Block(body, number, /*is_rest=*/false, std::move(so_far), inputs);
        });
    if (blocking_.has_rest) {
      results = Block(b, b.Index(blocking_.whole_blocks), /*is_rest=*/true, results, inputs_);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      b.set_origin(outputs_[i]->origin);
      outputs_[i]->ReplaceWith(b.Convert(results[i], outputs_[i]->type()));
    }
    return b.status();
  }

 private:
  int64_t DimOf(const Instruction& op) const { return region_.members.at(&op).dim; }

  static Opcode CombinerOf(const Instruction& sum) {
    return sum.is(Opcode::kDot) ? Opcode::kAdd : *MonoidOf(sum);
  }
  static ElementType SumType(const Instruction& sum) {
    return IsFloat(sum.type()) ? ComputeType(sum.type()) : sum.type();
  }

  Instruction* Start(const Instruction& output, Builder& b) const {
    b.set_origin(output.origin);
    if (DimOf(output) != RowRegion::kNoRows) return b.Uninitialized(output.shape);
    if (output.is(Opcode::kDot)) return b.Fill(output.shape.WithType(SumType(output)), 0);
    return b.Broadcast(b.Convert(output.operand(1), SumType(output)), output.dims());
  }

  Instructions Block(Builder& b, Instruction* number, bool is_rest, Instructions so_far,
                     InstructionSpan inputs) const {
    const auto start = [&](const Instruction& value, int64_t dim) {
      return b.Binary(Opcode::kMultiply, number, b.Index(blocking_.extents.at({&value, dim})));
    };
    const auto size = [&](const Instruction& value, int64_t dim) {
      const int64_t extent = blocking_.extents.at({&value, dim});
      return is_rest ? RowsOf(value, dim) - blocking_.whole_blocks * extent : extent;
    };
    absl::flat_hash_map<const Instruction*, Instruction*> made;
    for (size_t i = 0; i < inputs.size(); ++i) made[inputs_[i]] = inputs[i];
    for (const Instruction* op : region_.ops) {
      b.set_origin(op->origin);
      Instructions operands;
      for (const Instruction* x : op->operands()) {
        const int64_t dim = region_.members.at(op).operand_dims[operands.size()];
        operands.push_back(
            dim == RowRegion::kNoRows || region_.members.contains(x)
                ? made.at(x)
                : b.DynamicSliceInDim(made.at(x), dim, start(*x, dim), size(*x, dim)));
      }
      const int64_t dim = DimOf(*op);
      made[op] = dim == RowRegion::kNoRows ? PartialSum(*op, operands, b)
                                           : Shortened(*op, dim, size(*op, dim), operands, b);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Instruction& op = *outputs_[i];
      b.set_origin(op.origin);
      so_far[i] =
          DimOf(op) == RowRegion::kNoRows
              ? b.Binary(CombinerOf(op), so_far[i], made.at(&op))
              : b.DynamicUpdateInDim(so_far[i], made.at(&op), DimOf(op), start(op, DimOf(op)));
    }
    return so_far;
  }

  static Instruction* Shortened(const Instruction& op, int64_t dim, int64_t rows,
                                InstructionSpan operands, Builder& b) {
    Instruction* part = b.computation().AddClone(op, operands);
    std::vector<Shape> arrays = op.shape.Arrays();
    for (Shape& array : arrays) array = array.WithDim(dim, rows);
    part->shape = op.shape.is_tuple() ? Shape::Tuple(arrays) : arrays[0];
    if (op.is(Opcode::kSlice)) {
      SliceAttrs slice = op.as<SliceAttrs>();
      slice.ranges[dim].limit = rows;
      part->attrs = slice;
    } else if (op.is(Opcode::kPad)) {
      PadAttrs pad = op.as<PadAttrs>();
      pad.padding[dim].high = rows - operands[0]->shape.dim(dim);
      part->attrs = pad;
    }
    return part;
  }

  static Instruction* PartialSum(const Instruction& op, InstructionSpan operands, Builder& b) {
    const ElementType type = SumType(op);
    if (op.is(Opcode::kDot)) return b.Dot(operands[0], operands[1], op.as<DotAttrs>(), type);
    return b.Reduce(b.Convert(operands[0], type), b.Constant(*IdentityOf(CombinerOf(op), type)),
                    op.as<DimensionsAttrs>().dimensions, b.Combiner(CombinerOf(op), type));
  }

  const Blocking& blocking_;
  const RowRegion& region_;
  Instructions inputs_;
  Instructions outputs_;
};

// Each block reads the arrays that have no rows again, and reads and writes the sums.
double AddedSeconds(const Blocking& blocking, const Target& target) {
  double seconds = 0;
  for (const Instruction* op : blocking.region.ops) {
    if (!op->is(Opcode::kDot)) continue;
    const RowRegion::Member& member = blocking.region.members.at(op);
    int64_t bytes = 0;
    if (member.dim == RowRegion::kNoRows)
      bytes += 2 * op->shape.WithType(ComputeType(op->type())).byte_size();
    for (const int side : {0, 1}) {
      if (member.operand_dims[side] == RowRegion::kNoRows)
        bytes += op->operand(side)->shape.byte_size();
    }
    seconds += blocking.whole_blocks * KernelSeconds(target, bytes);
  }
  return seconds;
}

// By instruction id and dimension, the arrays whose region has been looked at.
using Visited = absl::flat_hash_set<std::pair<int, int64_t>>;

// Along the dimension that saves most.
std::optional<Blocking> BestBlocking(Instruction& seed, int64_t most_elements,
                                     InstructionSpan order, const MemorySpaces& spaces,
                                     Visited& visited) {
  std::optional<Blocking> best;
  for (int64_t dim = 0; dim < seed.shape.rank(); ++dim) {
    if (visited.contains(std::pair(seed.id(), dim))) continue;
    RowRegion region = RowRegion::Around(seed, dim);
    // Members of the seed's size would grow the same region again.
    for (const auto& [op, member] : region.members) {
      if (op->shape.is_array() && op->shape.element_count() == seed.shape.element_count())
        visited.emplace(op->id(), member.dim);
    }
    const auto on_host = [&](const Instruction* op) { return spaces.OnHost(*op); };
    if (!region.Complete(order) || std::ranges::any_of(region.ops, on_host)) continue;
    std::optional<Blocking> blocking = BlockingOf(std::move(region), most_elements);
    if (blocking && blocking->saved_bytes > (best ? best->saved_bytes : 0))
      best = std::move(blocking);
  }
  return best;
}

// Blocks the regions of one computation, the largest first.
absl::StatusOr<bool> BlockRegions(Computation& computation, int64_t most_elements,
                                  const MemorySpaces& spaces, PassContext& context) {
  Instructions order = computation.PostOrder();
  Dims seeds;  // Ids, which outlive the ops.
  for (const Instruction* op : order) {
    if (IsMatmulArray(*op) && op->shape.element_count() > most_elements) seeds.push_back(op->id());
  }
  std::ranges::stable_sort(seeds, std::greater(),
                           [&](int id) { return computation.Find(id)->shape.element_count(); });
  Visited visited;
  bool changed = false;
  for (const int64_t id : seeds) {
    Instruction* seed = computation.Find(id);
    if (seed == nullptr) continue;
    const std::optional<Blocking> best = BestBlocking(*seed, most_elements, order, spaces, visited);
    if (!best) continue;
    context.remarks.push_back(
        {.pass = "block-rows",
         .origin = seed->origin,
         .message = absl::StrCat("makes ", seed->shape.ToString(), " in ",
                                 best->whole_blocks + best->has_rest, " blocks"),
         .gain_seconds = -AddedSeconds(*best, context.target),
         .saved_bytes = best->saved_bytes});
    MESHLOOM_TRY(BlockEmitter(*best).Run());
    for (Instruction* op : std::views::reverse(best->region.ops)) computation.Remove(op);
    order = computation.PostOrder();
    changed = true;
  }
  return changed;
}

}  // namespace
}  // namespace memory

absl::StatusOr<bool> BlockRows(Module& module, PassContext& context) {
  if (context.plan.memory.row_blocks == 0) return false;
  const std::vector<Computation*> computations = module.ArrayComputations();
  int64_t largest = 0;
  for (const Computation* computation : computations) {
    for (const Instruction* op : computation->PostOrder()) {
      if (memory::IsMatmulArray(*op)) largest = std::max(largest, op->shape.element_count());
    }
  }
  const int64_t most_elements = largest / context.plan.memory.row_blocks;
  const MemorySpaces spaces(module);
  bool changed = false;
  for (Computation* computation : computations) {
    MESHLOOM_ASSIGN(const bool blocked,
                    memory::BlockRegions(*computation, most_elements, spaces, context));
    changed |= blocked;
  }
  if (changed) MESHLOOM_TRY(SimplifyAndShare(module, context));
  return changed;
}

}  // namespace meshloom
