#include "runtime/tensor_files/tensor_file.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "ir/values/nibbles.h"
#include "ir/values/pairs.h"
#include "runtime/tensor_files/formats.h"

namespace meshloom {
namespace {

constexpr size_t kMaxRank = 64;

absl::StatusOr<NamedTensors> ParseNpz(const SharedBytes& file, int64_t max_inflated_bytes) {
  MESHLOOM_ASSIGN(const std::vector<ZipMember> members, ParseZip(file, max_inflated_bytes));
  NamedTensors tensors;
  for (const ZipMember& member : members) {
    if (absl::EndsWith(member.name, "data.pkl")) {
      return BadInput(
          "this is a PyTorch pickle; save the tensors with safetensors.torch.save_file");
    }
    // Archivers add folders and resource forks.
    if (absl::EndsWith(member.name, "/") || absl::StartsWith(member.name, "__MACOSX/")) continue;
    absl::StatusOr<NamedTensor> array = ParseNpy(member.contents);
    if (!array.ok()) return BadInput("member '", member.name, "': ", array.status().message());
    array->name = std::string(absl::StripSuffix(member.name, ".npy"));
    tensors.push_back(*std::move(array));
  }
  return tensors;
}

absl::Status WriteNpz(const std::string& path, const NamedTensors& tensors) {
  std::deque<std::string> headers;
  std::vector<Literal> contents;
  std::vector<absl::string_view> pieces;
  ZipWriter zip;
  for (const NamedTensor& tensor : tensors) {
    const absl::string_view npy[] = {headers.emplace_back(NpyHeader(tensor.value.shape())),
                                     BytesOf(contents.emplace_back(NpyContents(tensor.value)))};
    pieces.push_back(headers.emplace_back(zip.Add(tensor.name + ".npy", npy)));
    pieces.insert(pieces.end(), std::begin(npy), std::end(npy));
  }
  pieces.push_back(headers.emplace_back(zip.Finish()));
  return WriteFile(path, pieces);
}

absl::Status WriteNpy(const std::string& path, const NamedTensors& tensors) {
  if (tensors.size() != 1) {
    return BadInput(path, ": a .npy file holds one array, not ", tensors.size(),
                    "; name the file .npz or .safetensors");
  }
  const Literal& array = tensors[0].value;
  return WriteFile(path, {NpyHeader(array.shape()), BytesOf(NpyContents(array))});
}

// For a type that the format has no name for: one that has all of its values.
ElementType StandIn(ElementType type) {
  return IsFloat(type) ? ElementType::kBF16 : IsSigned(type) ? ElementType::kS8 : ElementType::kU8;
}

absl::Status WriteSafetensors(const std::string& path, NamedTensors tensors) {
  for (NamedTensor& tensor : tensors) {
    const ElementType type = tensor.value.shape().type();
    if (*Info(type).safetensors_name != '\0') continue;
    tensor.value =
        IsComplex(type) ? AsPairs(tensor.value) : ConvertArray(tensor.value, StandIn(type));
  }
  // The format allows no gaps, so the widest types go first, which aligns them all.
  std::ranges::stable_sort(tensors, std::greater(), [](const NamedTensor& tensor) {
    return ByteWidth(tensor.value.shape().type());
  });
  const std::string header = SafetensorsHeader(tensors);
  std::vector<absl::string_view> pieces = {header};
  for (const NamedTensor& tensor : tensors) pieces.push_back(BytesOf(tensor.value));
  return WriteFile(path, pieces);
}

}  // namespace

uint64_t ReadLittleEndian(absl::string_view bytes, size_t offset, int width) {
  uint64_t value = 0;
  std::memcpy(&value, bytes.data() + offset, width);
  return value;
}

void AppendLittleEndian(std::string& bytes, uint64_t value, int width) {
  bytes.append(reinterpret_cast<const char*>(&value), width);
}

absl::string_view BytesOf(const Literal& array) {
  return {reinterpret_cast<const char*>(array.data()), static_cast<size_t>(array.byte_size())};
}

absl::StatusOr<Literal> ArrayFromBytes(ElementType type, Dims dims, const SharedBytes& data) {
  if (dims.size() > kMaxRank) return BadInput("its rank is above the limit of ", kMaxRank);
  int64_t bytes = ByteWidth(type);
  for (int64_t size : dims) {
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      return BadInput("its shape [", absl::StrJoin(dims, ","), "] is impossible");
    }
  }
  Shape shape(type, std::move(dims));
  if (shape.byte_size() != data.size) {
    return BadInput(shape.ToString(), " takes ", shape.byte_size(), " bytes, but ", data.size,
                    " are stored", data.size < shape.byte_size() ? "; is the file truncated?" : "");
  }
  const bool aligned = reinterpret_cast<uintptr_t>(data.data.get()) % ByteWidth(type) == 0;
  if (aligned && type != ElementType::kPred) return Literal(std::move(shape), data.data);
  Literal copy(std::move(shape));
  std::transform(data.data.get(), data.data.get() + data.size, copy.mutable_data(),
                 [type](std::byte byte) {
                   return type == ElementType::kPred ? std::min(byte, std::byte{1}) : byte;
                 });
  return copy;
}

absl::StatusOr<NamedTensors> ParseTensorFile(const SharedBytes& file, int64_t max_inflated_bytes) {
  const absl::string_view text = file.text();
  if (text.empty()) return BadInput("the file is empty");
  if (absl::StartsWith(text, kNpyMagic)) {
    MESHLOOM_ASSIGN(NamedTensor array, ParseNpy(file));
    return NamedTensors{std::move(array)};
  }
  if (absl::StartsWith(text, "PK\3\4") || absl::StartsWith(text, "PK\5\6")) {
    return ParseNpz(file, max_inflated_bytes);
  }
  if (absl::StartsWith(text, "version https://git-lfs")) {
    return BadInput("this is a Git LFS pointer, not the data; run `git lfs pull`");
  }
  if (text.size() > 8 && text[8] == '{') return ParseSafetensors(file);
  if (absl::StartsWith(text, "\x1f\x8b")) return BadInput("the file is gzipped; unpack it first");
  return BadInput("this is not a safetensors, .npy or .npz file; write one with numpy.savez");
}

absl::StatusOr<NamedTensors> ReadTensorFile(const std::string& path, int64_t max_memory_bytes) {
  MESHLOOM_ASSIGN(const SharedBytes file, MapFile(path, max_memory_bytes));
  absl::StatusOr<NamedTensors> tensors = ParseTensorFile(file, max_memory_bytes);
  if (!tensors.ok()) return BadInput(path, ": ", tensors.status().message());
  return tensors;
}

absl::Status WriteTensorFile(const std::string& path, const NamedTensors& tensors) {
  if (absl::EndsWithIgnoreCase(path, ".npz")) return WriteNpz(path, tensors);
  if (absl::EndsWithIgnoreCase(path, ".npy")) return WriteNpy(path, tensors);
  return WriteSafetensors(path, tensors);
}

}  // namespace meshloom
