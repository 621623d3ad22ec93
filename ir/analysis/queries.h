#pragma once

// Small questions about a graph that several passes ask.

#include <cstdint>
#include <optional>

#include "ir/graph.h"

namespace meshloom {

// The scalar that fills `value`, if it is a constant with equal elements or a broadcast of one.
std::optional<Literal> SplatValue(const Instruction& value);
bool IsSplatOf(const Instruction& value, double number);

// The op, if `computation` just applies one commutative binary op to its two parameters.
std::optional<Opcode> CombinerOpcode(const Computation& computation);

// The value that `opcode` leaves other values unchanged by, if it has one.
std::optional<Literal> IdentityOf(Opcode opcode, ElementType type);

// The same for a combiner, if it just applies such an op.
std::optional<Literal> IdentityOf(const Computation& combiner);
bool IsIdentityFor(const Computation& combiner, const Instruction& value);

// When the floats in a scalar function take on their declared types.
enum class Rounding : uint8_t {
  kEveryOp,
  kAtTheEnd,  // It is the inside of a sum, which may be wider: only a `convert` rounds.
};
// Of the computation `op.called[callee]`.
Rounding RoundingIn(const Instruction& op, int callee);

// Whether `op` computes a float that may need rounding, and does not just pick or convert one.
bool IsFloatArithmetic(const Instruction& op);

// The one instruction that reads `value`, if there is only one and `value` is not the root.
Instruction* OnlyUser(const Instruction& value);

// Whether two computations have the same instructions, names aside.
bool SameComputation(const Computation& a, const Computation& b);

// Whether a channel makes the collective's groups list partitions, and not replicas.
bool ChannelCountsPartitions(const Instruction& collective);

// The groups of a collective, or the pairs of a permute, in device ids, however the text spelt
// them. The module's replica_count and num_partitions must be settled.
DeviceGroups GroupsInDeviceIds(const Instruction& collective);
DevicePairs PairsInDeviceIds(const Instruction& permute);

// A collective-broadcast runs as a permute.
CollectiveKind KindOf(const Instruction& collective);

// Bytes that one device sends.
int64_t SentBytes(const Instruction& collective);

}  // namespace meshloom
