#include "ir/ops/factors.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

using enum Factor::Kind;
constexpr int64_t kWhole = ShardingRule::kWhole;

// Gives dimension `dim` of every array that has one the same new factor.
void ShareDim(ShardingRule& rule, int64_t dim, Factor::Kind kind, int64_t size) {
  const int64_t factor = rule.Add(kind, size);
  for (std::vector<Dims>* arrays : {&rule.operands, &rule.results}) {
    for (Dims& array : *arrays) {
      if (dim < array.size()) array[dim] = factor;
    }
  }
}

// Scaling by anything else could turn partial sums into infinities of opposite signs.
bool IsModestScale(const Instruction& value) {
  const std::optional<Literal> scale = SplatValue(value);
  return scale && std::isnormal(scale->GetDouble(0));
}

Dims LinearOperands(const Instruction& op) {
  if (op.type() == ElementType::kPred) return {};
  if (op.is(Opcode::kAdd) || op.is(Opcode::kSubtract)) return {0, 1};
  if (op.is(Opcode::kNegate) || op.is(Opcode::kCopy)) return {0};
  if (op.is(Opcode::kSelect)) return {1, 2};
  const bool divides = op.is(Opcode::kDivide) && IsFloat(op.type());
  if ((divides || op.is(Opcode::kMultiply)) && IsModestScale(*op.operand(1))) return {0};
  if (op.is(Opcode::kMultiply) && IsModestScale(*op.operand(0))) return {1};
  return {};
}

bool Sums(const Instruction& op) {
  return MonoidOf(op) == Opcode::kAdd && op.type() != ElementType::kPred;
}

bool ShiftsDim(const Instruction& op, int64_t dim) {
  if (op.is(Opcode::kSlice)) return op.shape.dim(dim) != op.operand(0)->shape.dim(dim);
  if (op.is(Opcode::kPad)) return op.as<PadAttrs>().padding[dim] != Padding{};
  return Contains(op.as<DimensionsAttrs>().dimensions, dim);
}

// Position of `value` in `values`, which contains it.
int64_t PositionIn(DimSpan values, int64_t value) {
  return std::ranges::find(values, value) - values.begin();
}

}  // namespace

int64_t ShardingRule::Add(Factor::Kind kind, int64_t size) {
  factors.push_back({.kind = kind, .size = size});
  return factors.size() - 1;
}

std::optional<Opcode> MonoidOf(const Instruction& op) {
  return IdentityOf(*op.called[0]) ? CombinerOpcode(*op.called[0]) : std::nullopt;
}

ShardingRule RuleOf(const Instruction& op) {
  const auto factors = Info(op.opcode()).factors;
  return factors != nullptr ? factors(op) : WholeFactors(op);
}

ShardingRule WholeFactors(const Instruction& op) {
  ShardingRule rule;
  auto add_leaves = [](const Shape& shape, std::vector<Dims>& arrays) {
    if (shape.is_array()) return void(arrays.emplace_back(shape.rank(), kWhole));
    for (const Shape& leaf : shape.Arrays()) arrays.emplace_back(leaf.rank(), kWhole);
  };
  for (const Instruction* operand : op.operands()) add_leaves(operand->shape, rule.operands);
  add_leaves(op.shape, rule.results);
  return rule;
}

ShardingRule IdentityFactors(DimSpan sizes, int64_t operand_count, int64_t result_count) {
  ShardingRule rule;
  for (int64_t size : sizes) rule.Add(kParallel, size);
  rule.operands.assign(operand_count, Sequence(0, sizes.size()));
  rule.results.assign(result_count, Sequence(0, sizes.size()));
  return rule;
}

ShardingRule ParallelExcept(const Instruction& op, DimSpan skipped) {
  ShardingRule rule = WholeFactors(op);
  const Dims& sizes = op.operand(0)->dims();
  for (int64_t dim : Complement(sizes.size(), skipped)) ShareDim(rule, dim, kParallel, sizes[dim]);
  return rule;
}

void AddDotFactors(ShardingRule& rule, const Instruction& op, const DotAttrs& dot,
                   int64_t first_result_dim, DimSpan rhs_skipped) {
  Dims& lhs = rule.operands[0];
  Dims& rhs = rule.operands[1];
  int64_t next = first_result_dim;
  auto next_result_factor = [&] {
    const int64_t dim = next++;
    return rule.results[0][dim] = rule.Add(kParallel, op.shape.dim(dim));
  };
  for (size_t i = 0; i < dot.lhs_batch.size(); ++i) {
    lhs[dot.lhs_batch[i]] = rhs[dot.rhs_batch[i]] = next_result_factor();
  }
  for (int64_t dim : Complement(lhs.size(), Concat(dot.lhs_batch, dot.lhs_contracting))) {
    lhs[dim] = next_result_factor();
  }
  for (int64_t dim :
       Complement(rhs.size(), Concat(dot.rhs_batch, dot.rhs_contracting, rhs_skipped))) {
    rhs[dim] = next_result_factor();
  }
  for (size_t i = 0; i < dot.lhs_contracting.size(); ++i) {
    const int64_t size = op.operand(0)->shape.dim(dot.lhs_contracting[i]);
    lhs[dot.lhs_contracting[i]] = rhs[dot.rhs_contracting[i]] = rule.Add(kSummed, size);
  }
}

ShardingRule ElementwiseFactors(const Instruction& op) {
  ShardingRule rule = WholeFactors(op);
  int64_t rank = op.shape.rank();
  // Between types of different widths, the narrower side has an extra dimension.
  if (op.is(Opcode::kBitcastConvert)) rank = std::min(rank, op.operand(0)->shape.rank());
  for (int64_t dim = 0; dim < rank; ++dim) ShareDim(rule, dim, kParallel, op.shape.dim(dim));
  rule.linear = LinearOperands(op);
  return rule;
}

ShardingRule BroadcastFactors(const Instruction& op) {
  ShardingRule rule = IdentityFactors(op.dims(), 0, 1);
  Dims& operand = rule.operands.emplace_back(op.as<DimensionsAttrs>().dimensions);
  for (size_t dim = 0; dim < operand.size(); ++dim) {
    if (op.operand(0)->shape.dim(dim) != op.shape.dim(operand[dim])) operand[dim] = kWhole;
  }
  return rule;
}

ShardingRule TransposeFactors(const Instruction& op) {
  ShardingRule rule = IdentityFactors(op.operand(0)->dims(), 1, 0);
  rule.results = {op.as<DimensionsAttrs>().dimensions};
  rule.linear = {0};
  return rule;
}

// One factor for each shortest run of dimensions that has the same elements on both sides.
ShardingRule ReshapeFactors(const Instruction& op) {
  ShardingRule rule = WholeFactors(op);
  if (op.shape.element_count() == 0) return rule;
  rule.linear = {0};
  const Dims& from = op.operand(0)->dims();
  const Dims& to = op.dims();
  for (size_t i = 0, j = 0; i < from.size();) {
    if (from[i] == 1) {
      ++i;
      continue;
    }
    const int64_t factor = rule.factors.size();
    int64_t dim_count = 0;
    auto take = [&](const Dims& sizes, size_t& dim, Dims& factors) {
      if (sizes[dim] != 1) {
        factors[dim] = factor;
        ++dim_count;
      }
      return sizes[dim++];
    };
    int64_t from_size = take(from, i, rule.operands[0]);
    for (int64_t to_size = 1; to_size != from_size;) {
      if (to_size < from_size) {
        to_size *= take(to, j, rule.results[0]);
      } else {
        from_size *= take(from, i, rule.operands[0]);
      }
    }
    rule.Add(dim_count == 2 ? kParallel : kExchanged, from_size);
  }
  return rule;
}

ShardingRule ShiftFactors(const Instruction& op) {
  ShardingRule rule = WholeFactors(op);
  for (int64_t dim = 0; dim < op.shape.rank(); ++dim) {
    ShareDim(rule, dim, ShiftsDim(op, dim) ? kExchanged : kParallel, op.shape.dim(dim));
  }
  const bool fills = op.is(Opcode::kPad);
  if (!fills) rule.linear = Sequence(0, op.operands().size());
  return rule;
}

ShardingRule WindowsFactors(const Instruction& op) {
  ShardingRule rule = WholeFactors(op);
  const Window& window = op.as<WindowAttrs>().window;
  for (size_t dim = 0; dim < window.size(); ++dim) {
    // In a kernel's gradient it is the taps that run across the operand, and the windows are few.
    const WindowDim& along = window[dim];
    const bool by_taps =
        (along.size - 1) * along.window_dilation > (op.shape.dim(dim) - 1) * along.stride;
    const int64_t result_dim = by_taps ? window.size() + dim : dim;
    rule.operands[0][dim] = rule.results[0][result_dim] =
        rule.Add(along == WindowDim{} ? kParallel : kExchanged, op.shape.dim(result_dim));
  }
  return rule;
}

// Along a sliced dimension each device contributes the elements that it has, and zeros.
ShardingRule DynamicSliceFactors(const Instruction& op) {
  ShardingRule rule = WholeFactors(op);
  for (int64_t dim = 0; dim < op.shape.rank(); ++dim) {
    const int64_t size = op.operand(0)->shape.dim(dim);
    if (size == op.shape.dim(dim)) {
      ShareDim(rule, dim, kParallel, size);
    } else if (op.shape.element_count() > 0) {
      rule.operands[0][dim] = rule.Add(kSummed, size);
    }
  }
  return rule;
}

// Along a dimension that the update does not fill, each device writes the part that it holds.
ShardingRule DynamicUpdateSliceFactors(const Instruction& op) {
  ShardingRule rule = WholeFactors(op);
  for (int64_t dim = 0; dim < op.shape.rank(); ++dim) {
    ShareDim(rule, dim, kParallel, op.shape.dim(dim));
    if (op.operand(1)->shape.dim(dim) != op.shape.dim(dim)) rule.operands[1][dim] = kWhole;
  }
  return rule;
}

ShardingRule GatherFactors(const Instruction& op) {
  ShardingRule rule = WholeFactors(op);
  const auto& gather = op.as<GatherAttrs>();
  Dims& table = rule.operands[0];
  Dims& indices = rule.operands[1];
  Dims& result = rule.results[0];

  const Dims index_dims = Complement(indices.size(), {gather.index_vector_dim});
  const Dims batch_dims = Complement(result.size(), gather.offset_dims);
  for (size_t i = 0; i < index_dims.size(); ++i) {
    indices[index_dims[i]] = result[batch_dims[i]] =
        rule.Add(kParallel, op.shape.dim(batch_dims[i]));
  }
  for (size_t i = 0; i < gather.operand_batching_dims.size(); ++i) {
    table[gather.operand_batching_dims[i]] = indices[gather.start_indices_batching_dims[i]];
  }

  const Dims window_dims =
      Complement(table.size(), Concat(gather.collapsed_slice_dims, gather.operand_batching_dims));
  for (int64_t dim : Complement(table.size(), gather.operand_batching_dims)) {
    const int64_t size = op.operand(0)->shape.dim(dim);
    if (gather.slice_sizes[dim] == size && Contains(window_dims, dim)) {
      table[dim] = result[gather.offset_dims[PositionIn(window_dims, dim)]] =
          rule.Add(kParallel, size);
    } else if (gather.slice_sizes[dim] == 1 && Contains(gather.start_index_map, dim)) {
      table[dim] = rule.Add(kSummed, size);  // One device has the row; the others give zeros.
    }
  }
  return rule;
}

ShardingRule ScatterFactors(const Instruction& op) {
  ShardingRule rule = WholeFactors(op);
  const auto& scatter = op.as<ScatterAttrs>();
  const int64_t count = rule.results.size();
  const Shape& target_shape = op.operand(0)->shape;
  const Shape& update_shape = op.operand(count + 1)->shape;
  Dims target = rule.operands[0];
  Dims& indices = rule.operands[count];
  Dims update = rule.operands[count + 1];

  const Dims index_dims = Complement(indices.size(), {scatter.index_vector_dim});
  const Dims scatter_dims = Complement(update.size(), scatter.update_window_dims);
  for (size_t i = 0; i < index_dims.size(); ++i) {
    const bool batch = Contains(scatter.scatter_indices_batching_dims, index_dims[i]);
    if (!batch && !MonoidOf(op)) continue;
    const Factor::Kind across_devices = Sums(op) ? kSummed : kExchanged;
    indices[index_dims[i]] = update[scatter_dims[i]] =
        rule.Add(batch ? kParallel : across_devices, update_shape.dim(scatter_dims[i]));
  }
  for (size_t i = 0; i < scatter.input_batching_dims.size(); ++i) {
    target[scatter.input_batching_dims[i]] = indices[scatter.scatter_indices_batching_dims[i]];
  }

  const Dims window_dims =
      Complement(target.size(), Concat(scatter.inserted_window_dims, scatter.input_batching_dims));
  for (int64_t dim : Complement(target.size(), scatter.input_batching_dims)) {
    const bool in_window = Contains(window_dims, dim);
    const int64_t update_dim =
        in_window ? scatter.update_window_dims[PositionIn(window_dims, dim)] : 0;
    const int64_t extent = in_window ? update_shape.dim(update_dim) : 1;
    if (Contains(scatter.scatter_dims_to_operand_dims, dim)) {
      // Each device drops the updates that belong to others.
      if (extent == 1) target[dim] = rule.Add(kParallel, target_shape.dim(dim));
    } else if (in_window && extent == target_shape.dim(dim)) {
      target[dim] = update[update_dim] = rule.Add(kParallel, extent);
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    rule.operands[i] = rule.results[i] = target;
    rule.operands[count + 1 + i] = update;
  }
  if (Sums(op)) rule.linear = {0, 2};
  return rule;
}

ShardingRule DotFactors(const Instruction& op) {
  ShardingRule rule = WholeFactors(op);
  AddDotFactors(rule, op, op.as<DotAttrs>(), /*first_result_dim=*/0, /*rhs_skipped=*/{});
  return rule;
}

ShardingRule ReduceFactors(const Instruction& op) {
  ShardingRule rule = WholeFactors(op);
  const Dims& reduced = op.as<DimensionsAttrs>().dimensions;
  const Dims& sizes = op.operand(0)->dims();
  const bool sums = Sums(op);
  const Factor::Kind across_devices = sums ? kSummed : kExchanged;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    rule.Add(Contains(reduced, dim) ? across_devices : kParallel, sizes[dim]);
  }
  for (size_t i = 0; i < rule.results.size(); ++i) {
    rule.operands[i] = Sequence(0, sizes.size());
    rule.results[i] = Complement(sizes.size(), reduced);
  }
  if (sums) rule.linear = {0};
  return rule;
}

ShardingRule CumulativeFactors(const Instruction& op) {
  const int64_t dim = op.as<CumulativeAttrs>().dimension;
  ShardingRule rule = ParallelExcept(op, {dim});
  if (MonoidOf(op)) ShareDim(rule, dim, kExchanged, op.shape.dim(dim));
  return rule;
}

ShardingRule SortFactors(const Instruction& op) {
  return ParallelExcept(op, op.as<SortAttrs>().dimensions);
}

ShardingRule CollectiveFactors(const Instruction& op) {
  if (!op.shape.is_array()) return WholeFactors(op);
  if (op.is(Opcode::kCollectivePermute)) return ParallelExcept(op, {});
  if (op.is(Opcode::kRaggedAllToAll)) return ParallelExcept(op, {0});
  return ParallelExcept(op, op.as<CollectiveAttrs>().dimensions);
}

}  // namespace meshloom
