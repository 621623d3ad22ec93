#pragma once

#include <cstdint>
#include <vector>

#include "ir/evaluator/arrays.h"
#include "ir/graph.h"

namespace meshloom::evaluator {

// One device's progress through a scan, or through a map, which steps over single elements and
// carries nothing.
class Stepping {
 public:
  Stepping(const Instruction& op, Arrays operands);

  bool done() const { return taken_ == length_; }
  // Of the next call of the op's function.
  Arrays Arguments() const;
  void Take(const Arrays& returned);
  Arrays Results() const;

 private:
  int64_t position() const { return attrs_.reverse ? length_ - 1 - taken_ : taken_; }

  std::vector<Shape> shapes_;  // Of the results.
  ScanAttrs attrs_;
  Arrays inputs_;
  Arrays carries_;
  Arrays outputs_;
  int64_t length_ = 0;
  int64_t taken_ = 0;
};

}  // namespace meshloom::evaluator
