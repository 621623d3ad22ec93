#pragma once

#include <functional>

#include "ir/graph.h"

namespace meshloom {

// The ops after a dot that a matmul library can apply itself:
//
//   result = activation(scale * dot + addend + bias)
struct LibraryEpilogue {
  enum class Activation : uint8_t { kNone, kRelu, kGeluTanh };

  double scale = 1;
  Instruction* addend = nullptr;
  Instruction* bias = nullptr;  // Runs along the dot's last dimension.
  Activation activation = Activation::kNone;

  Instruction* result = nullptr;  // The dot itself, if nothing matched.
};

// The longest epilogue whose intermediate values nothing else reads.
LibraryEpilogue MatchLibraryEpilogue(Instruction& dot,
                                     const std::function<bool(const Instruction&)>& accept_addend);

}  // namespace meshloom
