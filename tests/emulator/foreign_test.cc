// Matmuls that CuTe and Triton laid out, against plain loops. A mistake about fragments that the
// emulator shared with the product's kernels would show here.
#include <array>
#include <cstring>
#include <fstream>
#include <map>
#include <optional>
#include <random>
#include <sstream>

#include <nlohmann/json.hpp>

#include "tests/emulator/core/formats.h"
#include "tests/emulator/core/machine.h"
#include "tests/emulator/harness.h"

namespace meshloom::emulator {
namespace {

std::string ReadForeignFile(const std::string& name) {
  std::ostringstream text;
  text << std::ifstream(MESHLOOM_SOURCE_DIR "/tests/emulator/foreign/" + name).rdbuf();
  return text.str();
}

// Values are integers, from a range that keeps every sum exact.
struct ForeignType {
  int bytes;
  int low;
  int high;
  std::optional<Format> format;

  uint64_t Bits(int64_t value) const {
    return format ? Encode(*format, static_cast<double>(value)) : value;
  }
};

const std::map<std::string, ForeignType> kForeignTypes = {
    {"s8", {1, -128, 127}},
    {"u8", {1, 0, 255}},
    {"s32", {4, -999, 999}},
    {"f16", {2, -3, 3, Format::kF16}},
    {"bf16", {2, -99, 99, Format::kBf16}},
    {"tf32", {4, -99, 99, Format::kTf32}},
    {"f32", {4, -999, 999, Format::kF32}},
    {"f64", {8, -999999, 999999, Format::kF64}}};

struct ForeignMatrix {
  ForeignMatrix(const std::string& type_name, int rows, int columns, const std::string& layout,
                std::mt19937& random)
      : type(kForeignTypes.at(type_name)),
        row_stride(layout == "row" ? columns : 1),
        column_stride(layout == "row" ? 1 : rows),
        values(rows * columns) {
    for (int64_t& value : values)
      value = std::uniform_int_distribution(type.low, type.high)(random);
  }

  int64_t& at(int row, int column) { return values[row * row_stride + column * column_stride]; }

  std::vector<uint8_t> Bytes() const {
    std::vector<uint8_t> bytes(values.size() * type.bytes);
    for (size_t i = 0; i < values.size(); ++i) {
      const uint64_t bits = type.Bits(values[i]);
      std::memcpy(&bytes[i * type.bytes], &bits, type.bytes);
    }
    return bytes;
  }

  ForeignType type;
  int row_stride;
  int column_stride;
  std::vector<int64_t> values;
};

// One entry of kernels.json. Each kernel computes c += a @ b.
struct ForeignKernel {
  friend void PrintTo(const ForeignKernel& kernel, std::ostream* out) { *out << kernel.name; }

  std::string name;
  std::string file;
  std::array<int, 3> mnk;
  std::array<std::string, 3> types;
  std::array<std::string, 2> layouts;
  unsigned blocks;
  unsigned threads;
  unsigned shared_bytes;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ForeignKernel, name, file, mnk, types, layouts, blocks, threads,
                                   shared_bytes)

std::vector<ForeignKernel> ForeignKernels() {
  return nlohmann::json::parse(ReadForeignFile("kernels.json"));
}

class ForeignTest : public testing::TestWithParam<ForeignKernel> {};

TEST_P(ForeignTest, AgreesWithPlainLoops) {
  const ForeignKernel& kernel = GetParam();
  const auto [m, n, k] = kernel.mnk;
  std::mt19937 random(1);
  ForeignMatrix a(kernel.types[0], m, k, kernel.layouts[0], random);
  ForeignMatrix b(kernel.types[1], k, n, kernel.layouts[1], random);
  ForeignMatrix c(kernel.types[2], m, n, "row", random);

  UseGpu(0);
  KernelCounts& counts = TheMachine().report.kernels[kernel.name] = {};
  const CUfunction function = LoadPtx(ReadForeignFile(kernel.file), kernel.name);
  const CUdeviceptr result = Upload(c.Bytes());
  // Triton's kernels end in two pointers to scratch memory, which these do not use.
  ASSERT_EQ(Launch(function, {kernel.blocks, kernel.threads, kernel.shared_bytes},
                   Upload(a.Bytes()), Upload(b.Bytes()), result, CUdeviceptr{0}, CUdeviceptr{0}),
            CUDA_SUCCESS);

  for (int row = 0; row < m; ++row) {
    for (int column = 0; column < n; ++column) {
      for (int i = 0; i < k; ++i) c.at(row, column) += a.at(row, i) * b.at(i, column);
    }
  }
  const std::vector<uint8_t> expected = c.Bytes();
  EXPECT_EQ(Download<uint8_t>(result, expected.size()), expected);
  // A partial last step is padded, to at most 32.
  EXPECT_GE(counts.multiply_adds.tensor, m * n * k);
  EXPECT_LE(counts.multiply_adds.tensor, m * n * (k <= 32 ? k : (k + 31) / 32 * 32));
  EXPECT_EQ(counts.multiply_adds.scalar, 0);
  // Triton chooses its swizzles to avoid bank conflicts.
  if (kernel.name.starts_with("triton")) {
    EXPECT_EQ(counts.shared.worst_ways, 1);
  }
}

INSTANTIATE_TEST_SUITE_P(Matmuls, ForeignTest, testing::ValuesIn(ForeignKernels()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace meshloom::emulator
