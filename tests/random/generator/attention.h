#pragma once

// Attention, forward and with the gradient that autodiff writes, and programs that only look like
// it.
//
// The letters are examples `b`, heads of keys `h`, heads of queries for each `g`, queries `q`, keys
// `k`, keys and a sink `j`, the features of queries `d` and those of values `e`.

#include <vector>

#include "tests/random/generator/named_arrays.h"

namespace meshloom::random_programs {

// An elementwise change to the scores or to the weights.
struct Edit {
  enum class Kind : uint8_t { kAdd, kMultiply, kSelect, kSoftCap };

  Kind kind;
  Named operand;         // The addend, the factor, the condition or the cap.
  double fill = 0;       // Where the condition fails.
  bool learned = false;  // Whether an addend's gradient is a result.
};

enum class NearMiss : uint8_t {
  kNone,
  kWeightsReturned,
  kMaximumOfRawScores,
  kMaximumOfColumns,
  kSumOfColumns,
  kSumOfSquares,
};

struct Attention {
  Named queries;
  Named keys;
  Named values;
  Named output_gradient;  // These two may have no op.
  Named sinks;
  std::vector<Edit> of_scores;
  std::vector<Edit> of_exponentials;
  std::vector<Edit> of_weights;
  ElementType score_type = ElementType::kF32;
  ElementType softmax_type = ElementType::kF32;
  NearMiss near_miss = NearMiss::kNone;

  std::vector<Named*> Arrays();
};

// The results, in a spelling that is drawn anew each time.
Instructions SpellAttention(NamedOps& ops, const Attention& attention);

}  // namespace meshloom::random_programs
