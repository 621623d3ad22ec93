#pragma once

// One pass over a region's scores, which becomes one attention op.

#include <optional>
#include <vector>

#include "passes/attention/terms.h"
#include "passes/attention/visibility.h"

namespace meshloom::attention {

struct Sweep {
  struct Sum {
    TermId weight = 0;
    const Matrix* values = nullptr;
    std::optional<Dims> down;  // If it sweeps queries, which axes.
    ElementType type = ElementType::kF32;
  };

  std::optional<TermId> logit;
  std::optional<double> slope;  // Settled by a softmax's first sum.
  std::vector<Sum> sums;
};

// What the sweeps of a region share.
struct SweepContext {
  Builder& b;
  const Region& region;
  Terms& terms;
  VisibilityEstimator& estimator;
  ElementType operand_type;
  DotPrecision precision;
  std::optional<Attention::Visibility> visibility;  // Set by the first that is built.
};

// `matrix` with a dimension for each of its axes that is among `order`, in that order, and one for
// its depth.
OnAxes ArrangeMatrix(const SweepContext& context, const Matrix& matrix, DimSpan order);

// Returns the op's results, on the region's axes. A sum of values has one more dimension.
std::vector<OnAxes> BuildSweep(SweepContext& context, const Sweep& sweep);

}  // namespace meshloom::attention
