#pragma once

// Files of whole, row-major arrays: safetensors, .npy and .npz.

#include <string>
#include <vector>

#include "ir/values/literal.h"
#include "runtime/files.h"

namespace meshloom {

struct NamedTensor {
  std::string name;  // Empty for the one array of a .npy file.
  Literal value;
};
using NamedTensors = std::vector<NamedTensor>;

// Tells the format from the contents. Arrays share the file's bytes where they can, and those that
// must be inflated may take `max_inflated_bytes` in all.
absl::StatusOr<NamedTensors> ParseTensorFile(const SharedBytes& file, int64_t max_inflated_bytes);

// `max_memory_bytes` bounds what cannot be mapped: piped files and compressed arrays.
absl::StatusOr<NamedTensors> ReadTensorFile(const std::string& path, int64_t max_memory_bytes);

// Writes .npz or .npy if the path ends so, and otherwise safetensors.
absl::Status WriteTensorFile(const std::string& path, const NamedTensors& tensors);

}  // namespace meshloom
