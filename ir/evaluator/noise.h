#pragma once

#include <optional>

#include "ir/evaluator/arrays.h"
#include "ir/evaluator/jitter.h"
#include "ir/graph.h"
#include "ir/values/word.h"

namespace meshloom::evaluator {

// A small relative error for floats that are about to be rounded. It depends only on the value and
// the seed, so values that are equal stay equal. Without a jitter there is none.
class Noise {
 public:
  Noise() = default;
  // For the result of an elementwise op.
  static Noise OfElementwise(const Instruction& op, const std::optional<Jitter>& jitter);
  // For each partial result that the combiner of `op` makes. `terms` may be left out.
  static Noise OfPartials(const Instruction& op, ArraySpan terms,
                          const std::optional<Jitter>& jitter);
  // For the factors and the sums of a contraction with `terms` products in each sum.
  static Noise OfProducts(const Instruction& op, const Literal& lhs, const Literal& rhs,
                          int64_t terms, const std::optional<Jitter>& jitter);

  Word operator()(Word value) const { return amplitude_ == 0 ? value : Perturbed(value); }

 private:
  Noise(const Jitter& jitter, double amplitude) : seed_(jitter.seed), amplitude_(amplitude) {}

  Word Perturbed(Word value) const;

  uint64_t seed_ = 0;
  double amplitude_ = 0;
  double least_error_ = 0;  // An absolute amplitude, for tiny positive values.
  // Values that every implementation gets exactly: whole numbers below this, and those of a type.
  double exact_below_ = 0;
  std::optional<ElementType> exact_in_;
};

}  // namespace meshloom::evaluator
