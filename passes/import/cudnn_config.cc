#include "passes/import/cudnn_config.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <nlohmann/json.hpp>

#include "ir/limits.h"

namespace meshloom {
namespace {

using Json = nlohmann::json;

// The product whose dimension numbers describe an array, and how it reads that array.
struct ArrayInProduct {
  const char* product;
  const char* side;
  bool contracts_positions;
};
constexpr ArrayInProduct kForwardArrays[] = {
    {"bmm1", "lhs", false}, {"bmm1", "rhs", false}, {"bmm2", "rhs", true}};
constexpr ArrayInProduct kBackwardArrays[] = {{"bmm1_grad_gemm1", "rhs", true},
                                              {"bmm1_grad_gemm2", "rhs", true},
                                              {"bmm2_grad_gemm2", "rhs", false},
                                              {"bmm2_grad_gemm1", "rhs", true}};
constexpr absl::string_view kProductSuffix = "_dot_dimension_numbers";

// They choose a kernel, repeat what the shapes say, or matter only to dropout.
constexpr absl::string_view kFieldsWithoutEffect[] = {
    "algorithm", "force_deterministic", "intermediate_tensor_shape", "is_flash_attention", "seed"};

// Null if there is none.
const Json& Member(const Json& object, const std::string& key) {
  static const Json* const none = new Json;
  const auto found = object.find(key);
  return found == object.end() ? *none : *found;
}

// Protocol buffers write some numbers as strings.
std::optional<double> NumberIn(const Json& value) {
  double number = 0;
  if (value.is_number()) return value.get<double>();
  if (value.is_string() && absl::SimpleAtod(value.get_ref<const std::string&>(), &number)) {
    return number;
  }
  return std::nullopt;
}

std::optional<int64_t> CountIn(const Json& value) {
  const double number = NumberIn(value).value_or(-1);
  if (!(number >= 0 && number <= kMaxElements) || number != std::floor(number)) return std::nullopt;
  return number;
}

absl::StatusOr<Dims> OrderOf(const Json& fields, const ArrayInProduct& array) {
  const std::string name = absl::StrCat(array.product, kProductSuffix);
  const auto list = [&](const char* kind) {
    Dims dims;
    for (const Json& dim : Member(Member(fields, name), absl::StrCat(array.side, kind))) {
      dims.push_back(CountIn(dim).value_or(-1));
    }
    return dims;
  };
  const Dims batch = list("_batch_dimensions");
  const Dims contracting = list("_contracting_dimensions");
  Dims free = Sequence(0, 4);
  std::erase_if(free, [&](int64_t dim) { return Contains(Concat(batch, contracting), dim); });
  if (batch.size() != 2 || contracting.size() != 1 || free.size() != 1) {
    return BadInput("its ", name, " must name two batch dimensions and a contracting one, of four");
  }
  return array.contracts_positions ? Concat(batch, contracting, free)
                                   : Concat(batch, free, contracting);
}

absl::Status ReadMaskType(const std::string& type, CudnnAttentionConfig& config) {
  const bool causal = type == "CAUSAL" || type == "PADDING_CAUSAL";
  const bool padded = type == "PADDING" || type == "PADDING_CAUSAL";
  if (!causal && !padded && type != "NO_MASK") {
    return NotSupported("the text does not say what the mask ", type, " is; pass it as a bias");
  }
  config.causal |= causal;
  config.padded |= padded;
  return absl::OkStatus();
}

absl::Status ReadField(const std::string& key, const Json& value, CudnnAttentionConfig& config) {
  const std::optional<double> number = NumberIn(value);
  const std::optional<int64_t> count = CountIn(value);
  if (key == "mask_type" && value.is_string()) {
    return ReadMaskType(value.get_ref<const std::string&>(), config);
  }
  if (key == "fmha_scale" && number) {
    config.scale = *number;
  } else if (key == "sliding_window_length" && count) {
    config.window = *count;
  } else if (key == "is_causal_mask" && value.is_boolean()) {
    config.causal |= value.get<bool>();
  } else if (key == "is_paged_attention" && value.is_boolean()) {
    config.paged = value.get<bool>();
  } else if (key == "dropout_rate" && number) {
    if (*number != 0) return NotSupported("the random bits of its dropout are cuDNN's own");
  } else if (key == "max_seg_per_batch" && count) {
    if (*count > 1) {
      return NotSupported("it packs sequences by offsets; mask them by their segment ids instead");
    }
  } else if (std::ranges::count(kFieldsWithoutEffect, key) == 0 &&
             !absl::EndsWith(key, kProductSuffix)) {
    return NotSupported("meshloom cannot tell what its field '", key, "' does to the values");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CudnnAttentionConfig> ParseCudnnAttentionConfig(absl::string_view text,
                                                               bool backward) {
  const Json whole = Json::parse(text.begin(), text.end(), nullptr, /*allow_exceptions=*/false);
  const Json& fields = Member(whole, "cudnn_fmha_backend_config");
  if (!fields.contains("fmha_scale")) {
    return BadInput("its backend_config must be JSON with cudnn_fmha_backend_config.fmha_scale");
  }
  CudnnAttentionConfig config;
  for (const auto& [key, value] : fields.get_ref<const Json::object_t&>()) {
    MESHLOOM_TRY(ReadField(key, value, config));
  }
  config.padded |= config.paged;
  if (config.window > 0 && !config.causal) {
    return NotSupported(
        "cuDNN and JAX disagree on what a sliding window without a causal mask hides");
  }
  using Arrays = absl::Span<const ArrayInProduct>;
  for (const ArrayInProduct& array : backward ? Arrays(kBackwardArrays) : Arrays(kForwardArrays)) {
    MESHLOOM_ASSIGN(config.orders.emplace_back(), OrderOf(fields, array));
  }
  return config;
}

}  // namespace meshloom
