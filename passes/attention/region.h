#pragma once

// A streamed region: the arrays of scores that follow from a dot, and the ops that sum them up.

#include <optional>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "passes/attention/score_axes.h"

namespace meshloom::attention {

// A dot's operand, traced back through transposes, widening and the repeating of heads.
struct Matrix {
  Instruction* value = nullptr;
  Dims layout;
  Dims depth;  // The axes of the layout that the scores lack.
};

// A dot that makes scores.
struct ScoreProduct {
  Instruction* dot = nullptr;
  Matrix queries;
  Matrix keys;
};

// A reduction or a dot that reads scores.
struct Sink {
  Instruction* op = nullptr;
  Instruction* scores = nullptr;
  std::optional<Matrix> values;
  Dims swept;
  Dims layout;  // Of its result.
  bool is_maximum = false;
  bool over_keys = false;  // Otherwise it sweeps queries.
};

// A sharding that the program asks of some scores.
struct Constraint {
  const Instruction* op = nullptr;
  std::vector<Dims> axes_by_dim;
};

struct Region {
  ScoreAxes axes;
  Dims space;    // All the axes of the scores.
  Dims keys;     // Those that a softmax runs along.
  Dims queries;  // Those on the other side of the first product.
  absl::flat_hash_map<const Instruction*, Dims> layouts;  // Of each array of scores.
  Instructions members;                                   // Those arrays.
  std::vector<ScoreProduct> products;
  std::vector<Sink> sinks;
  std::optional<Constraint> constraint;  // The first.

  bool has_softmax = false;
  // Otherwise it is best left alone, as an MLP's hidden layer is, and the rest is incomplete.
  bool is_attention = false;
  // Why the scores must be stored. With one, the rest may be incomplete.
  std::string obstacle;
  bool is_only_stacked = false;  // There is no other obstacle than that.

  bool IsProduct(const Instruction& op) const {
    return op.is(Opcode::kDot) && layouts.contains(&op);
  }
};

// Whether the op gives its operand's elements unchanged, in the same places.
bool OnlyAnnotates(const Instruction& op);
bool KeepsPlaces(const Instruction& op);  // That, or it is elementwise.
bool Rearranges(const Instruction& op);   // A transpose or a reshape.

// Whether it is a dot that could be attention's first. One without a batch is a projection, unless
// it is as shallow as a head.
bool MayMakeScores(const Instruction& op);

Region FindRegion(Instruction& dot);

}  // namespace meshloom::attention
