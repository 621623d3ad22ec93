#pragma once

// The formats behind tensor_file.h.

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/tensor_files/tensor_file.h"

namespace meshloom {

static_assert(std::endian::native == std::endian::little, "the formats are little-endian");

inline constexpr absl::string_view kNpyMagic = "\x93NUMPY";

// `bytes` must hold `width` bytes at `offset`.
uint64_t ReadLittleEndian(absl::string_view bytes, size_t offset, int width);
void AppendLittleEndian(std::string& bytes, uint64_t value, int width);

// The array that `data` holds, once its size is checked against dimensions that a file claims.
absl::StatusOr<Literal> ArrayFromBytes(ElementType type, Dims dims, const SharedBytes& data);
absl::string_view BytesOf(const Literal& array);

absl::StatusOr<NamedTensors> ParseSafetensors(const SharedBytes& file);
// The arrays' bytes follow this, in order.
std::string SafetensorsHeader(const NamedTensors& tensors);

absl::StatusOr<NamedTensor> ParseNpy(const SharedBytes& file);
std::string NpyHeader(const Shape& shape);
// The array whose bytes follow that header.
Literal NpyContents(const Literal& array);

struct ZipMember {
  std::string name;
  SharedBytes contents;
};
absl::StatusOr<std::vector<ZipMember>> ParseZip(const SharedBytes& file,
                                                int64_t max_inflated_bytes);

// Lays out an uncompressed zip archive without holding its members' contents.
class ZipWriter {
 public:
  // Returns the header to write before the member's pieces.
  std::string Add(absl::string_view name, absl::Span<const absl::string_view> pieces);
  // What to write after the last member.
  std::string Finish() const;

 private:
  std::string directory_;
  uint64_t offset_ = 0;
  uint64_t count_ = 0;
};

}  // namespace meshloom
