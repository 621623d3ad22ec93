#pragma once

// Finds the sums that a running maximum can serve. For any u that is the same along a row,
//
//   sum(exp(x - u) * g * r) = exp(m - u) * r * sum(exp(x - m) * g),  where m = max(x)
//
// if r is too. The right side needs neither u nor r during the sweep, so the maximum, the sum and
// the weighted values all come from one. If g has a product as a factor, then also
//
//   sum(w * dot(a, b)) = dot(a, sum(w * b))
//
// which turns the gradient's rowsum(dP * P) into rowsum(dO * O).

#include <optional>

#include "passes/attention/terms.h"

namespace meshloom::attention {

struct SoftmaxForm {
  TermId logit = 0;
  double slope = 1;
  TermId weight = 0;  // In terms of the softmax's exponential.
  // The factors that are the same along a row, once the logit in them is replaced by its maximum.
  Dims row_factors;
  // If selects gate the weight: the exponential behind those alone. They give zeros whatever the
  // row factors are.
  std::optional<TermId> gated;
  const ScoreProduct* product = nullptr;  // The one taken out. Its keys are then the values.
};

// `id` without the conversions that widen it.
TermId Unwidened(const Terms& terms, TermId id);

// By logit: the sinks that take its maximum.
using Maxima = absl::flat_hash_map<TermId, SinkSet>;

// Rounding to `narrow` may be skipped, since the region's dots have no more precision.
std::optional<SoftmaxForm> FindSoftmaxForm(Terms& terms, const Region& region, const Sink& sink,
                                           const Maxima& maxima, ElementType narrow);

}  // namespace meshloom::attention
