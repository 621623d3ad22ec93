#pragma once

// What rng-bit-generator computes: the counter-based generators of Salmon et al., "Parallel random
// numbers: as easy as 1, 2, 3", laid out as XLA lays them out. Element 0 of the state is the key.
//
// Philox4x32-10, the default: the 128-bit counter is (state[1], state[2]), low half first, or
// (state[1], state[0]) if the state has two elements. Block n of it gives elements 4n to 4n + 3 in
// row-major order, or 2n and 2n + 1 if they have 64 bits.
//
// Threefry2x32-20: the counter is state[1]. A block gives one 64-bit element, or two narrower ones
// that are neighbours along ThreefryPairDim.
//
// Elements narrower than 32 bits keep the low bits. The counter advances by the blocks used.

#include <algorithm>
#include <array>
#include <cstdint>

#include "ir/values/dims.h"

namespace meshloom {

inline constexpr int kPhiloxRounds = 10;
inline constexpr std::array<uint32_t, 2> kPhiloxMultipliers = {0xD2511F53, 0xCD9E8D57};
inline constexpr std::array<uint32_t, 2> kPhiloxKeySteps = {0x9E3779B9, 0xBB67AE85};

inline constexpr int kThreefryRounds = 20;
inline constexpr uint32_t kThreefryParity = 0x1BD11BDA;
inline constexpr std::array<int, 8> kThreefryRotations = {13, 15, 26, 6, 17, 29, 16, 24};

// The first even dimension, or else the first of the longest. `sizes` is not empty.
inline int64_t ThreefryPairDim(DimSpan sizes) {
  const auto* even = std::find_if(sizes.begin(), sizes.end(), [](int64_t n) { return n % 2 == 0; });
  return (even != sizes.end() ? even : std::max_element(sizes.begin(), sizes.end())) -
         sizes.begin();
}

}  // namespace meshloom
