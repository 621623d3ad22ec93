#pragma once

// An attention kernel's score programs, compiled to work on the layers of a block in cache.

#include <array>
#include <optional>
#include <vector>

#include "backend_cpu/tiles/block_program.h"
#include "runtime/kernel/attention.h"

namespace meshloom::cpu {

// Product i starts in layer i. Results overwrite layers that are no longer needed, and a value that
// is already in a layer stays there, so often there is nothing to run.
class ScoreCode {
 public:
  static absl::StatusOr<ScoreCode> Compile(const AttentionKernel& kernel,
                                           absl::Span<const KernelParameter> parameters,
                                           const MatrixBlock& largest);

  int layers() const { return layers_; }
  // Of a softmax's logits, which the caller turns into exponentials.
  int logit_layer() const { return logit_layer_; }
  int weight_layer(int sum) const { return weight_layers_[sum]; }
  bool WeighsByExponential(int sum) const { return weight_layers_[sum] == kept_exponentials_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }

  enum Phase : uint8_t { kLogits, kWeights };
  // The block is not empty.
  void Run(Phase phase, BlockState state, StepOperands operands, const MatrixBlock& block,
           std::byte* scratch) const;

 private:
  void AssignLayers(const AttentionKernel& kernel);

  int layers_ = 0;
  int logit_layer_ = -1;
  std::optional<int> kept_exponentials_;  // Their layer, if they are weights as they are.
  std::vector<int> weight_layers_;
  std::array<std::optional<BlockProgram>, 2> partial_;  // By phase.
  std::array<std::optional<BlockProgram>, 2> full_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace meshloom::cpu
