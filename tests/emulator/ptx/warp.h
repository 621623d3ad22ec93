// The state that instruction handlers work on.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "tests/emulator/core/report.h"
#include "tests/emulator/ptx/kernel.h"

namespace meshloom::emulator::ptx {

class KernelMemory;

using Register = std::array<uint64_t, kWarpSize>;

// A cp.async that has been issued and not yet waited for.
struct AsyncCopy {
  uint64_t destination;
  int bytes;
  int group;
  std::array<uint8_t, 16> data;
};

struct Warp {
  // Lanes that are at the same instruction.
  struct Path {
    int32_t next;
    Lanes lanes;
    bool blocked = false;
  };

  uint64_t* operator[](int32_t number) { return registers[number].data(); }

  Register* registers = nullptr;  // Points into `storage`, after the constants.
  std::vector<Register> storage;
  KernelMemory* memory = nullptr;
  KernelCounts* counts = nullptr;
  int index = 0;
  int lane = 0;  // The one being served, for messages.
  Lanes launched = 0;
  Lanes alive = 0;
  std::vector<Path> paths;       // Furthest ahead first.
  uint64_t barrier_threads = 0;  // How many threads met at the last barrier,
  uint64_t barrier_ayes = 0;     // and how many of them gave bar.red a true predicate.
  std::vector<uint8_t> local;
  std::array<std::vector<AsyncCopy>, kWarpSize> copies;
  std::array<int, kWarpSize> committed_groups = {};
};

template <typename Visit>
inline void ForEachLane(Lanes lanes, Visit visit) {
  if (lanes == ~Lanes{0}) {
    for (int lane = 0; lane < kWarpSize; ++lane) visit(lane);
  } else {
    for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
  }
}

// Those of `lanes` in which a predicate register is true.
inline Lanes WhereTrue(const uint64_t* predicate, Lanes lanes) {
  Lanes result = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) result |= (predicate[lane] & 1) << lane;
  return result & lanes;
}

// One lane's source operands.
struct Sources {
  const Instruction& instruction;
  Type type;
  uint64_t a, b, c, d;
};

// Makes a handler from a lambda that computes one lane's result from its Sources.
template <typename Compute>
constexpr Handler PerLane(Compute) {
  return [](const Instruction& instruction, Warp& warp, Lanes lanes) {
    const auto& operands = instruction.operands;
    uint64_t* result = warp[operands[0]];
    const uint64_t *a = warp[operands[1]], *b = warp[operands[2]];
    const uint64_t *c = warp[operands[3]], *d = warp[operands[4]];
    const Type type = instruction.type;
    ForEachLane(lanes, [&](int i) {
      result[i] = Compute{}(Sources{instruction, type, a[i], b[i], c[i], d[i]});
    });
  };
}

}  // namespace meshloom::emulator::ptx
