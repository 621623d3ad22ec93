#pragma once

// The partitioner's one scale of cost: bytes sent. It is the same for every target, so a program is
// partitioned the same way wherever it runs. Seconds are for target/cost_model.h.

#include <cstdint>

namespace meshloom {

// What work and memory are worth.
inline constexpr double kCostPerByteTouched = 1.0 / 256;
inline constexpr double kCostPerMultiply = 1.0 / 128;
// Even where a matmul is tiny, repeating it on every device has to save a real share of the bytes.
inline constexpr double kRepeatedMatmulCostPerByte = 1.0 / 4;

// What one way of moving an array costs each device.
struct Traffic {
  int64_t bytes = 0;
  int64_t collectives = 0;

  Traffic& operator+=(const Traffic& other) {
    bytes += other.bytes;
    collectives += other.collectives;
    return *this;
  }

  // Bytes decide, except that each further collective has to save 2% of them.
  bool CheaperThan(const Traffic& other) const { return Weight() < other.Weight(); }

 private:
  double Weight() const { return static_cast<double>(bytes) * (50 + collectives); }
};

}  // namespace meshloom
