#pragma once

#include <cstdint>

namespace meshloom {

// How much of a block of attention scores the masks let through.
enum class BlockState : uint8_t { kEmpty, kPartial, kFull };

}  // namespace meshloom
