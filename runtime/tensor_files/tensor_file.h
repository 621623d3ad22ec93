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
  // NumPy saves ml_dtypes' types of one byte without their name. If every byte is below 16, `value`
  // is u4, but may stand for s4 as well.
  bool type_is_guessed = false;
};
using NamedTensors = std::vector<NamedTensor>;

inline constexpr absl::string_view kUnnamedByteType =
    "NumPy did not record which one-byte type this is; save it as safetensors, or name the type "
    "with x.view([(x.dtype.name, 'V1')])";

// Tells the format from the contents. Arrays share the file's bytes where they can, and those that
// must be inflated may take `max_inflated_bytes` in all.
absl::StatusOr<NamedTensors> ParseTensorFile(const SharedBytes& file, int64_t max_inflated_bytes);

// `max_memory_bytes` bounds what cannot be mapped: piped files and compressed arrays.
absl::StatusOr<NamedTensors> ReadTensorFile(const std::string& path, int64_t max_memory_bytes);

// Writes .npz or .npy if the path ends so, and otherwise safetensors. A 4-bit element takes a byte
// in either; safetensors has no name for its type, and gets I8 or U8.
absl::Status WriteTensorFile(const std::string& path, const NamedTensors& tensors);

}  // namespace meshloom
