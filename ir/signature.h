#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ir/values/shape.h"

namespace meshloom {

struct Sharding;

// Host memory belongs to one device too, which reaches it only by copying.
enum class MemorySpace : uint8_t { kDevice, kHost };

// An argument or result as the caller sees it: a whole array, and how the devices hold it.
struct ArraySpec {
  std::string name;
  Shape shape;
  std::shared_ptr<const Sharding> sharding;  // Null: a whole copy on every device.
  MemorySpace space = MemorySpace::kDevice;
};

// An argument that the caller gives up, so that a result can take its memory.
struct Donation {
  int64_t argument = 0;
  int64_t result = -1;  // -1: any result that fits.

  bool operator==(const Donation&) const = default;
};

// Arguments and results are the leaves of the entry computation's parameters and root.
struct Signature {
  std::vector<ArraySpec> arguments;
  std::vector<ArraySpec> results;
};

}  // namespace meshloom
