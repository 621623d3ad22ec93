#pragma once

// Sharding rules. A rule describes an op's dimensions as the letters of an einsum, called factors:
// a matmul is (i,k),(k,j)->(i,j). Dimensions with the same factor are split along the same mesh
// axes, and the factor's kind says what splitting it entails. Propagation and partitioning both
// read the rule.

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace meshloom {

struct Factor {
  enum class Kind : uint8_t {
    kParallel,   // Each device computes its own part.
    kSummed,     // Each device is left with a partial sum.
    kExchanged,  // The op communicates: it fetches a halo, say, or combines maxima.
  };

  Kind kind = Kind::kParallel;
  int64_t size = 1;
  bool must_divide = false;  // The op cannot cope with padding along it.

  bool operator==(const Factor&) const = default;
};

struct ShardingRule {
  // In place of a factor: the op needs all of this dimension on one device.
  static constexpr int64_t kWhole = -1;

  std::vector<Factor> factors;
  // The factor of each dimension of each array. Neighbouring dimensions may share one, as in a
  // reshape; it then counts through them in row-major order.
  std::vector<Dims> operands;
  std::vector<Dims> results;
  // The op is linear in these operands together: from partial sums it makes a partial sum.
  Dims linear;

  int64_t Add(Factor::Kind kind, int64_t size);  // Returns the new factor's number.

  bool operator==(const ShardingRule&) const = default;
};

// The op that a reduce, scatter or cumulative of one array combines with, if it has an identity.
std::optional<Opcode> MonoidOf(const Instruction& op);

// The rule in the op table, or WholeFactors if there is none.
ShardingRule RuleOf(const Instruction& op);

// Nothing can be split.
ShardingRule WholeFactors(const Instruction& op);
// Arrays of these sizes, passed through unchanged.
ShardingRule IdentityFactors(DimSpan sizes, int64_t operand_count, int64_t result_count);

// Parallel in all dimensions of the first operand but `skipped`.
ShardingRule ParallelExcept(const Instruction& op, DimSpan skipped);
// Pairs the batch and contracting dimensions, and gives the free ones to the result in order from
// `first_result_dim`. Dimensions of the right operand in `rhs_skipped` are left alone.
void AddDotFactors(ShardingRule& rule, const Instruction& op, const DotAttrs& dot,
                   int64_t first_result_dim, DimSpan rhs_skipped);

ShardingRule ElementwiseFactors(const Instruction& op);  // Also iota and bitcast-convert.
ShardingRule BroadcastFactors(const Instruction& op);
ShardingRule TransposeFactors(const Instruction& op);
ShardingRule ReshapeFactors(const Instruction& op);
ShardingRule ShiftFactors(const Instruction& op);  // concatenate, pad, reverse and slice.
ShardingRule WindowsFactors(const Instruction& op);
ShardingRule DynamicSliceFactors(const Instruction& op);
ShardingRule DynamicUpdateSliceFactors(const Instruction& op);
ShardingRule GatherFactors(const Instruction& op);
ShardingRule ScatterFactors(const Instruction& op);
ShardingRule DotFactors(const Instruction& op);
ShardingRule ReduceFactors(const Instruction& op);
ShardingRule CumulativeFactors(const Instruction& op);
ShardingRule SortFactors(const Instruction& op);
ShardingRule CollectiveFactors(const Instruction& op);

}  // namespace meshloom
