#pragma once

// The rewrites of localize-indexing. Each returns a value to stand for `op`, or null, having built
// nothing. They are right however the arrays are split in the end.

#include <cstdint>

#include <absl/functional/function_ref.h>

#include "ir/builder.h"
#include "spmd/indexing/known_values.h"

namespace meshloom::indexing {

struct Respelling {
  const Instruction& op;
  Builder& b;
  KnownValues& known;
  // Into how many tiles an operand of `op` is expected to be split along a dimension.
  absl::FunctionRef<int64_t(const Instruction& operand, int64_t dim)> tiles;
};

// fixed_rows.cc
Instruction* RespellGather(const Respelling& site);
Instruction* RespellScatter(const Respelling& site);

// fixed_windows.cc
Instruction* RespellDynamicSlice(const Respelling& site);
Instruction* RespellDynamicUpdateSlice(const Respelling& site);
Instruction* RespellSlice(const Respelling& site);
Instruction* RespellWindows(const Respelling& site);

// Whether it pays to send parts of `update` to where they land, and not all of it to everyone.
bool IsSpreadAlong(const Respelling& site, const Instruction& update, int64_t dim);

// `x` with `update` at `starts`, where it fits: in place of what is there, or combined with it.
Instruction* Overlay(Builder& b, Instruction* x, Instruction* update, DimSpan starts,
                     const Computation* combiner = nullptr);

}  // namespace meshloom::indexing
