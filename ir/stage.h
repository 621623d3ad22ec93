#pragma once

#include <cstdint>

namespace meshloom {

// How far a module has come. The op table says which ops each stage leaves, and the verifier holds
// the module to that.
enum class ModuleStage : uint8_t {
  kParsed,
  kImported,
  kExpanded,
  kPartitioned,
  kLaidOut,  // A copy now means "dense, in memory", so nothing may simplify it away.
  kFused,
};

}  // namespace meshloom
