#pragma once

#include <absl/container/flat_hash_map.h>

#include "target/pass.h"

namespace meshloom {

// Gives every instruction a sharding that suits its op, and puts a constraint wherever an array has
// to move. Declared shardings are obeyed; the rest are chosen to send the fewest bytes.
//
//   Before:  x = parameter(0), sharding=[{tp}, {}]
//            w = parameter(1), sharding=[{}, {tp}]
//            y = dot(x, w)
//            c = sharding-constraint(y), sharding=[{}, {tp}]
//   After:   g = sharding-constraint(x), sharding=[{}, {}]
//            y = dot(g, w), sharding=[{}, {tp}]
//
// An op whose contraction is split gets an unreduced sharding, and the constraint that reduces it
// comes as late as pays. Warns wherever an op forces a split array to be gathered.
absl::StatusOr<bool> PropagateShardings(Module& module, PassContext& context);

// For each operand in the module, how many ways each dimension is split once the declared shardings
// have spread, and before any has been traded for a cheaper one. Constants and iotas are left out.
using TileCounts = absl::flat_hash_map<const Instruction*, Dims>;
absl::StatusOr<TileCounts> ExpectedTileCounts(Module& module);

}  // namespace meshloom
