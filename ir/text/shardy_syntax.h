#pragma once

// Shardy's MLIR attributes, which HLO keeps as strings among its frontend attributes.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/string_view.h>

#include "ir/mesh/sharding.h"
#include "ir/ops/factors.h"

namespace meshloom {

using NamedMeshes = std::vector<std::pair<std::string, MeshPtr>>;

// {mesh = #sdy.mesh<["x"=2, "y"=4]>, one = #sdy.mesh<[], device_ids=[3]>}
absl::StatusOr<NamedMeshes> ParseShardyMeshes(absl::string_view text);

// #sdy.sharding<@mesh, [{"x", ?}p1, {"y":(1)2}], unreduced={"y":(2)2}>, or a list of such in
// #sdy.sharding_per_value<[...]>.
//
// Priorities only order Shardy's propagation, and ours goes by bytes, so they are dropped.
// Explicitly replicated axes close the open dimensions, which then cannot take them.
absl::StatusOr<std::vector<Sharding>> ParseShardyShardings(absl::string_view text,
                                                           const NamedMeshes& meshes);

// #sdy<manual_axes{"x", "y"}>, as positions in `mesh`.
absl::StatusOr<Dims> ParseShardyManualAxes(absl::string_view text, const Mesh& mesh);

// #sdy.op_sharding_rule<([i, k], [k, j])->([i, j]) {i=8, j=8, k=4} reduction={k}, custom>
//
// Dimensions made of several factors, and factors that need replication or permutation, are whole.
absl::StatusOr<ShardingRule> ParseShardyRule(absl::string_view text);

}  // namespace meshloom
