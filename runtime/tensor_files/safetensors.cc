// safetensors: the length of a JSON header, the header, then the arrays' bytes.

#include <algorithm>
#include <optional>
#include <utility>

#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

#include "runtime/tensor_files/formats.h"

namespace meshloom {
namespace {

using Json = nlohmann::json;

constexpr int kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 32 << 20;

std::optional<Dims> NaturalNumbers(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Dims numbers;
  for (const Json& number : *list) {
    if (!number.is_number_unsigned() || number.get<int64_t>() < 0) return std::nullopt;
    numbers.push_back(number.get<int64_t>());
  }
  return numbers;
}

absl::StatusOr<Literal> ParseEntry(const Json& entry, const SharedBytes& data) {
  const auto dtype = entry.find("dtype");
  std::optional<Dims> dims = NaturalNumbers(entry, "shape");
  const std::optional<Dims> range = NaturalNumbers(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !dims || !range || range->size() != 2 ||
      range->front() > range->back()) {
    return BadInput("its entry needs a dtype, a shape and two data_offsets");
  }
  const auto& name = dtype->get_ref<const std::string&>();
  const auto type = ElementTypeNamed(name, &TypeInfo::safetensors_name);
  if (!type) return BadInput("the dtype ", name, " is not supported");
  if (range->back() > data.size) {
    return BadInput("it ends ", range->back() - data.size,
                    " bytes past the end of the file; is the file truncated?");
  }
  return ArrayFromBytes(*type, *std::move(dims),
                        data.Slice(range->front(), range->back() - range->front()));
}

}  // namespace

absl::StatusOr<NamedTensors> ParseSafetensors(const SharedBytes& file) {
  const uint64_t length = ReadLittleEndian(file.text(), 0, kLengthBytes);
  if (length > file.size - kLengthBytes) {
    return BadInput("the safetensors header runs past the end of the file; is it truncated?");
  }
  if (length > kMaxHeaderBytes) {
    return BadInput("the safetensors header is above the limit of ", kMaxHeaderBytes >> 20, " MiB");
  }
  const absl::string_view text = file.text().substr(kLengthBytes, length);
  const Json header = Json::parse(text.begin(), text.end(), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return BadInput("the safetensors header is not a JSON object");
  const SharedBytes data = file.Slice(kLengthBytes + length, file.size - kLengthBytes - length);
  NamedTensors tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    absl::StatusOr<Literal> array = ParseEntry(entry, data);
    if (!array.ok()) return BadInput("tensor '", name, "': ", array.status().message());
    tensors.push_back({name, *std::move(array)});
  }
  return tensors;
}

std::string SafetensorsHeader(const NamedTensors& tensors) {
  std::vector<std::string> entries;
  int64_t offset = 0;
  for (const NamedTensor& tensor : tensors) {
    const Literal& value = tensor.value;
    entries.push_back(
        absl::StrCat(Json(tensor.name).dump(-1, ' ', false, Json::error_handler_t::replace),
                     R"(:{"dtype":")", Info(value.shape().type()).safetensors_name,
                     R"(","shape":[)", absl::StrJoin(value.shape().dims(), ","),
                     R"(],"data_offsets":[)", offset, ",", offset + value.byte_size(), "]}"));
    offset += value.byte_size();
  }
  std::string text = absl::StrCat("{", absl::StrJoin(entries, ","), "}");
  text.resize(RoundUp(text.size(), kLengthBytes), ' ');
  std::string header;
  AppendLittleEndian(header, text.size(), kLengthBytes);
  return header + text;
}

}  // namespace meshloom
