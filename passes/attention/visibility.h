#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "ir/ops/composite/attention.h"

namespace meshloom::attention {

// Tries the masks that follow from constants alone on a grid of scores. Those that depend on data
// are taken to be open.
class VisibilityEstimator {
 public:
  Attention::Visibility Of(const Attention& attention);

 private:
  // Which of the grid's scores are hidden. Layers ask the same, so each answer is kept.
  std::optional<Literal> Answer(std::unique_ptr<Module> question);

  std::vector<std::pair<std::unique_ptr<Module>, Literal>> answered_;
};

}  // namespace meshloom::attention
