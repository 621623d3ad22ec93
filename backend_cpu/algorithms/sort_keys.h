#pragma once

// Sees through a comparator that compares keys, so that a sort can compute each key once.
//
//   f(a) < f(b)                             one key
//   f(a) > f(b) or (f(a) == f(b) and ...)   a descending key, and then the rest

#include <optional>
#include <vector>

#include "runtime/kernel/tile_program.h"

namespace meshloom::cpu {

struct SortKeys {
  ScalarFunction keys;  // Of one element of each array, most significant first.
  std::vector<bool> descending;
};

std::optional<SortKeys> FindSortKeys(const ScalarFunction& less);

}  // namespace meshloom::cpu
