// .npy: a magic string, a version, a Python dictionary that describes the array, then its bytes.

#include <algorithm>
#include <optional>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "ir/values/nibbles.h"
#include "ir/values/strided_copy.h"
#include "runtime/tensor_files/formats.h"

namespace meshloom {
namespace {

// A dozen types are stored as one raw byte, so a field's name has to say which this is.
bool IsRawByte(ElementType type) { return IsFloat8(type) || IsNibble(type); }

std::string Descriptor(ElementType type) {
  return IsRawByte(type) ? absl::StrCat("[('", Info(type).numpy_name, "', '|V1')]")
                         : absl::StrCat("'<", Info(type).npy_code, "'");
}

struct Header {
  ElementType type = ElementType::kF32;
  bool big_endian = false;
  bool fortran_order = false;
  Dims dims;
  bool type_is_guessed = false;
};

// The dictionary's text from the value of `key` on; empty if there is no such key.
absl::string_view ValueOf(absl::string_view dictionary, absl::string_view key) {
  const size_t colon = dictionary.find(':', dictionary.find(key));
  if (colon == absl::string_view::npos) return {};
  return absl::StripLeadingAsciiWhitespace(dictionary.substr(colon + 1));
}

std::optional<Dims> ParseTuple(absl::string_view text) {
  if (!absl::ConsumePrefix(&text, "(") || !absl::StrContains(text, ')')) return std::nullopt;
  Dims dims;
  for (absl::string_view number :
       absl::StrSplit(text.substr(0, text.find(')')), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(number, &dims.emplace_back())) return std::nullopt;
  }
  return dims;
}

absl::StatusOr<Header> ParseHeader(absl::string_view dictionary) {
  absl::string_view code = ValueOf(dictionary, "descr");
  const absl::string_view order = ValueOf(dictionary, "fortran_order");
  const std::optional<Dims> dims = ParseTuple(ValueOf(dictionary, "shape"));
  if (code.size() < 3 || !dims ||
      !(absl::StartsWith(order, "True") || absl::StartsWith(order, "False"))) {
    return BadInput("the .npy header is damaged");
  }
  for (const TypeInfo& row : kTypes) {
    if (IsRawByte(row.type) && absl::StartsWith(code, Descriptor(row.type))) {
      return Header{row.type, false, order[0] == 'T', *dims};
    }
  }
  if (absl::StartsWith(code, "[")) return BadInput("structured arrays are not supported");
  code = code.substr(1, code.find(code[0], 1) - 1);
  if (code == "|O") {
    return BadInput(
        "it holds pickled Python objects; save each array by itself, as in "
        "numpy.savez(path, **arrays)");
  }
  if (absl::EndsWith(code, "V1")) {
    return Header{ElementType::kU4, false, order[0] == 'T', *dims, /*type_is_guessed=*/true};
  }
  const auto type = ElementTypeNamed(absl::ClippedSubstr(code, 1), &TypeInfo::npy_code);
  if (!type) return BadInput("the dtype '", code, "' is not supported");
  return Header{
      .type = *type, .big_endian = code[0] == '>', .fortran_order = order[0] == 'T', .dims = *dims};
}

// A row-major, little-endian copy of `stored`.
Literal Rearrange(const Literal& stored, const Header& header) {
  Dims strides = RowMajorStrides(header.dims);
  if (header.fortran_order) {
    strides = RowMajorStrides(Dims(header.dims.rbegin(), header.dims.rend()));
    std::ranges::reverse(strides);
  }
  const int width = ByteWidth(PartType(header.type));
  Literal array(stored.shape());
  std::byte* bytes = array.mutable_data();
  StridedCopy(stored.shape().type(), header.dims, strides, RowMajorStrides(header.dims))
      .Run(stored.data(), 0, bytes, 0);
  for (int64_t i = 0, end = array.byte_size(); header.big_endian && i < end; i += width) {
    std::reverse(bytes + i, bytes + i + width);
  }
  return array;
}

}  // namespace

absl::StatusOr<NamedTensor> ParseNpy(const SharedBytes& file) {
  const absl::string_view text = file.text();
  if (!absl::StartsWith(text, kNpyMagic)) return BadInput("this is not a .npy array");
  constexpr size_t kLengthOffset = 8;
  const absl::Status truncated = BadInput("the .npy header is cut short; is the file truncated?");
  if (text.size() < kLengthOffset + 4) return truncated;
  const int version = text[kNpyMagic.size()];
  if (version < 1 || version > 3) return BadInput(".npy version ", version, " is not supported");
  const int length_bytes = version == 1 ? 2 : 4;
  const size_t start = kLengthOffset + length_bytes;
  const size_t end = start + ReadLittleEndian(text, kLengthOffset, length_bytes);
  if (end > text.size()) return truncated;
  MESHLOOM_ASSIGN(const Header header, ParseHeader(text.substr(start, end - start)));
  const ElementType stored = IsNibble(header.type) ? ElementType::kU8 : header.type;
  MESHLOOM_ASSIGN(Literal array,
                  ArrayFromBytes(stored, header.dims, file.Slice(end, file.size - end)));
  const auto above_nibble = [](uint8_t byte) { return byte > kNibbleMask; };
  if (header.type_is_guessed && std::ranges::any_of(BytesOf(array), above_nibble)) {
    return BadInput(kUnnamedByteType);
  }
  if (array.byte_size() > 0 && (header.big_endian || header.fortran_order)) {
    array = Rearrange(array, header);
  }
  if (stored != header.type) array = ConvertArray(array, header.type);
  return NamedTensor{.value = std::move(array), .type_is_guessed = header.type_is_guessed};
}

Literal NpyContents(const Literal& array) {
  const Shape& shape = array.shape();
  if (!IsNibble(shape.type())) return array;
  // ml_dtypes leaves the high half of each byte clear, also for a negative number.
  return ConvertArray(array.WithShape(shape.WithType(ElementType::kU4)), ElementType::kU8);
}

std::string NpyHeader(const Shape& shape) {
  constexpr int kPreambleBytes = 10;
  constexpr int kDataAlignment = 64;
  std::string dictionary =
      absl::StrCat("{'descr': ", Descriptor(shape.type()), ", 'fortran_order': False, 'shape': (",
                   absl::StrJoin(shape.dims(), ", "), shape.rank() == 1 ? "," : "", "), }");
  dictionary.resize(
      RoundUp(kPreambleBytes + dictionary.size() + 1, kDataAlignment) - kPreambleBytes, ' ');
  dictionary.back() = '\n';
  std::string header(kNpyMagic);
  AppendLittleEndian(header, /*value=*/1, 2);  // Version 1.0.
  AppendLittleEndian(header, dictionary.size(), 2);
  return header + dictionary;
}

}  // namespace meshloom
