#pragma once

// What a while does with its state.

#include <optional>

#include "ir/graph.h"

namespace meshloom {

// The element of its loop's state that `value` reads, if it reads one.
std::optional<int64_t> StateIndex(const Instruction& value);

// Whether a loop, whose body ends in a tuple, hands this element of its state on unchanged.
bool IsLoopInvariant(const Instruction& loop, int64_t index);

// Whether the state is a flat tuple, built where it starts and where it is updated, and read
// element by element.
bool HasFlatState(const Instruction& loop);

// The values start, start + step, ... on successive trips.
struct Progression {
  int64_t start = 0;
  int64_t step = 0;

  bool operator==(const Progression&) const = default;
};
// Of an element of the state that starts as an integer constant and grows by another.
std::optional<Progression> ProgressionOf(const Instruction& loop, int64_t index);

// A while whose state element `index` takes the values start, start + step, ... for `trips` trips.
struct CountedLoop {
  int64_t index = 0;
  int64_t start = 0;
  int64_t step = 1;
  int64_t trips = 0;
};
std::optional<CountedLoop> AsCountedLoop(const Instruction& loop);

}  // namespace meshloom
