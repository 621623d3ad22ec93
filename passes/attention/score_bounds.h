#pragma once

// Interval arithmetic on an attention op's function, built as ops on arrays with an element for
// each block of scores.

#include <optional>
#include <vector>

#include <absl/functional/function_ref.h>

#include "ir/ops/composite/attention.h"

namespace meshloom::attention {

// Inclusive. Integers are bounded in f32, and preds by false < true. NaN says nothing.
struct Bounds {
  Instruction* low = nullptr;
  Instruction* high = nullptr;
};

class ScoreBounds {
 public:
  // Gives the least and greatest of a parameter, by its number, in its own type.
  using Given = absl::FunctionRef<std::optional<Bounds>(int64_t parameter)>;

  ScoreBounds(Builder& b, const Attention& attention, Dims blocks, Given given);

  // Builds only what is asked for. Recursive: the size of a function is capped.
  Bounds Of(const Instruction& scalar);

  // Where a softmax's logits are so low that they are taken for masked, or else every weight is
  // zero. Zero times anything counts as zero.
  Instruction* IsEmpty();
  Instruction* IsAlways(const Instruction& condition, bool value);

 private:
  Bounds Infer(const Instruction& op);
  Bounds Anything(ElementType type);
  Bounds Entered(Bounds bounds);
  Bounds Compared(Comparison direction, Bounds x, Bounds y);
  Bounds Converted(const Instruction& convert);
  Bounds Selected(const Instruction& select);
  Bounds Arithmetic(const Instruction& op);
  Bounds Corners(Opcode opcode, Bounds x, Bounds y);
  Bounds Unwrapped(Bounds x, ElementType type);
  Bounds Either(Instruction* condition, Bounds on_true, Bounds on_false);
  Instruction* IsZero(Bounds x);
  Instruction* Holds(Instruction* x, Comparison direction, double number);

  Builder& b_;
  const Attention& attention_;
  Dims blocks_;
  Given given_;
  std::vector<Bounds> known_;  // By id.
};

}  // namespace meshloom::attention
