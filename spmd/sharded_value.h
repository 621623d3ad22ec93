#pragma once

// An array as a partitioned program sees it, and what each device can tell about its own shard.
// The builder's module must already have its device count.

#include <cstdint>

#include "ir/builder.h"
#include "ir/mesh/sharding.h"

namespace meshloom {

struct ShardedValue {
  Instruction* local = nullptr;  // Of shape sharding.LocalShape(shape).
  Shape shape;                   // Of the whole array.
  Sharding sharding;
};

// An s32 scalar: the device's coordinate along `axes`, times `scale`. Zero outside the mesh.
Instruction* AxisIndex(Builder& builder, const Mesh& mesh, const Axes& axes, int64_t scale = 1);

// An s32 scalar: where the device's shard starts along `dim`. It can lie past the end.
Instruction* ShardOffset(Builder& builder, const Shape& shape, const Sharding& sharding,
                         int64_t dim);

// The shard with the scalar `fill` in place of its padding along `dims`.
Instruction* MaskPadding(Builder& builder, const ShardedValue& value, Instruction* fill,
                         DimSpan dims);

// `x` on the first device along `axes`, and the scalar `fill` on the others.
Instruction* OnFirstDevice(Builder& builder, Instruction* x, Instruction* fill, const Mesh& mesh,
                           const Axes& axes);

// The scalar that a sum ignores. For floats it is minus zero, which preserves the sign of a zero.
Instruction* SumIdentity(Builder& builder, ElementType type);

}  // namespace meshloom
