#pragma once

// Lists of mesh axes and sub-axes. Everything here compares by meaning: {x} equals
// {x:(1)2, x:(2)2} when x has size 4, and axes of size one count for nothing.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "ir/mesh/sharding.h"

namespace meshloom {

// Whether any two of their axes do.
bool Overlaps(const Axes& a, const Axes& b);

// `axes`, cut into sub-axes wherever one of `others` begins or ends inside them.
Axes Refine(const Axes& axes, const Axes& others);

// The parts of `axes` that are, or are not, in `others`, in the order of `axes`. A part that
// overlaps `others` without nesting is in neither.
Axes Intersect(const Axes& axes, const Axes& others);
Axes Subtract(const Axes& axes, const Axes& others);

Axes JoinAxes(const Axes& major, const Axes& minor);
Axes CommonPrefix(const Axes& a, const Axes& b);
bool IsPrefix(const Axes& prefix, const Axes& axes);

// {major, minor} with a major part of `major_size` devices, if `axes` can be cut there.
std::optional<std::pair<Axes, Axes>> SplitAxes(const Axes& axes, int64_t major_size);

Axes MeshAxes(const Mesh& mesh);                // Every axis, whole.
Axes TilingAxes(const Sharding& sharding);      // Those that split dimensions.
Axes UsedAxes(const Sharding& sharding);        // Those, the manual and the unreduced ones.
Axes ReplicatedAxes(const Sharding& sharding);  // All the rest.

bool SameMesh(const Sharding& a, const Sharding& b);

// For messages: "data,model:(1)2" and "[{data}, {}] unreduced={model}".
std::string AxesText(const Mesh& mesh, const Axes& axes);
std::string ShardingText(const Sharding& sharding);

}  // namespace meshloom
