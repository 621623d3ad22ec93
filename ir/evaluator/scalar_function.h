#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "ir/analysis/queries.h"
#include "ir/evaluator/arrays.h"
#include "ir/evaluator/noise.h"
#include "ir/evaluator/scalar_op.h"

namespace meshloom::evaluator {

// A combiner or comparator, flattened so that calling it for every element is cheap.
class ScalarFunction {
 public:
  static absl::StatusOr<ScalarFunction> Compile(const Computation& computation, Rounding rounding,
                                                Noise noise = {});

  Word& argument(int64_t i) { return registers_[i]; }
  void Run();
  size_t result_count() const { return results_.size(); }
  Word result(int64_t i) const { return registers_[results_[i]]; }

  // For a function of two scalars.
  Word operator()(Word a, Word b) {
    argument(0) = a;
    argument(1) = b;
    Run();
    return result(0);
  }

 private:
  struct Step {
    ScalarOp op;
    ElementType type;
    std::array<int64_t, 3> operands;
    int64_t result;
    bool noisy;
  };

  // Adds the steps of `computation`. Values are lists of registers, one for each leaf.
  absl::StatusOr<Dims> Inline(const Computation& computation, const std::vector<Dims>& arguments);
  absl::StatusOr<Dims> Translate(const Instruction& op, const std::vector<Dims>& operands);
  int64_t NewRegister(Word value = 0);

  Rounding rounding_ = Rounding::kEveryOp;
  Noise noise_;
  std::vector<Step> steps_;
  Words registers_;
  Dims results_;
};

}  // namespace meshloom::evaluator
