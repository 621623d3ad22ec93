#pragma once

// Quantities as people write and read them.

#include <cstdint>
#include <string>
#include <vector>

#include "ir/status.h"

namespace meshloom {

std::string CountText(int64_t count);     // "88,080,384"
std::string BytesText(double bytes);      // "88.1 MB"
std::string FlopsText(double flops);      // "530 TFLOP"
std::string SecondsText(double seconds);  // "1.25 ms"

// "1 kernel", "2 kernels".
std::string Counted(int64_t count, absl::string_view noun);

// Takes "1000", "1.5GB" or "80 GiB": kB, MB, GB and TB are powers of 1000, KiB and so on of 1024.
absl::StatusOr<int64_t> ParseBytes(absl::string_view text);

absl::StatusOr<int64_t> ParseInteger(absl::string_view text, int64_t low, int64_t high);
// The position of `text` among `words`.
absl::StatusOr<int64_t> ParseChoice(absl::string_view text, const std::vector<std::string>& words);

}  // namespace meshloom
