#pragma once

#include <cstdint>

namespace meshloom {

// Has the evaluator round as some other correct implementation might, only more coarsely. How far
// that moves an element of a result says how much of a difference in it is no fault.
struct Jitter {
  uint64_t seed = 0;
  bool allow_tf32 = false;
  // Our backends differ from the evaluator only in sums and math functions. Another compiler may
  // also skip, merge or reorder the rounding of any op.
  bool any_compiler = false;
};

}  // namespace meshloom
