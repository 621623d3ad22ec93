#include "backend_cpu/matmul/matmul.h"

#include <cmath>

#include <gtest/gtest.h>

#include "backend_cpu/matmul/library_choice.h"
#include "tests/backend_cpu/harness.h"

namespace meshloom::cpu {
namespace {

using enum ElementType;

View MatrixView(ElementType type, int64_t batches, int64_t rows, int64_t cols, bool transposed) {
  const int64_t pitch = (transposed ? rows : cols) + 1;
  return {.type = type,
          .dims = {batches, rows, cols},
          .strides = {pitch * (transposed ? cols : rows), transposed ? 1 : pitch,
                      transposed ? pitch : 1}};
}

std::vector<double> Read(const View& view, const Literal& array) {
  std::vector<double> values;
  Dims index(view.dims.size());
  do {
    int64_t at = 0;
    for (size_t d = 0; d < index.size(); ++d) at += index[d] * view.strides[d];
    values.push_back(array.GetDouble(at));
  } while (NextIndex(index, view.dims));
  return values;
}

std::vector<double> Multiply(const MatrixProduct& product, const Literal& lhs, const Literal& rhs) {
  const std::vector<double> a = Read(product.lhs, lhs), b = Read(product.rhs, rhs);
  const int64_t m = product.lhs.dims[1], k = product.lhs.dims[2], n = product.rhs.dims[2];
  std::vector<double> c(product.lhs.dims[0] * m * n);
  for (int64_t i = 0; i < a.size(); ++i) {
    const double factor = a[i];
    const double* from = &b[(i / k / m * k + i % k) * n];
    double* to = &c[i / k * n];
    for (int64_t j = 0; j < n; ++j) to[j] += factor * from[j];
  }
  return c;
}

class Matmuls : public testing::Test {
 protected:
  Literal For(const View& view, int64_t limit = 3) {
    return SmallIntegers(view.type, view.dims[0] * view.strides[0], random_, limit);
  }

  static Literal Dense(const View& view, const Literal& array) {
    const std::vector<double> values = Read(view, array);
    Literal dense({view.type, {view.element_count()}});
    for (size_t i = 0; i < values.size(); ++i) dense.SetDouble(i, values[i]);
    return dense;
  }

  void Check(ElementType in, ElementType out, DimSpan size, int transposes) {
    SCOPED_TRACE(testing::Message()
                 << Name(in) << " " << testing::PrintToString(size) << " " << transposes);
    const MatrixProduct product = {MatrixView(in, size[0], size[1], size[2], transposes % 2 != 0),
                                   MatrixView(in, size[0], size[2], size[3], transposes / 2 != 0),
                                   MatrixView(out, size[0], size[1], size[3], false)};
    // The whole range of int8, where some instruction sets saturate.
    const int64_t limit = in == kS8 ? 127 : 3;
    std::vector<Literal> arrays = {For(product.lhs, limit), For(product.rhs, limit),
                                   For(*product.out)};
    const Matmul matmul = {{product}};
    RunJob(MakeMatmulJob(matmul, {}, 2), absl::MakeSpan(arrays));
    ExpectSame(Dense(*product.out, arrays[2]), Multiply(product, arrays[0], arrays[1]));
  }

  Random random_{1};
};

TEST_F(Matmuls, EveryTypeAndLayout) {
  const std::pair<ElementType, ElementType> types[] = {
      {kF32, kF32}, {kBF16, kBF16}, {kBF16, kF32}, {kF16, kF16}, {kF8E4M3FN, kBF16},
      {kF64, kF64}, {kS8, kS32},    {kS32, kS32},  {kS64, kS64}};
  const Dims sizes[] = {{1, 1, 1, 1}, {2, 3, 37, 70}, {1, 35, 34, 83}, {2, 17, 5, 2}};
  for (const auto& [in, out] : types) {
    for (const Dims& size : sizes) {
      for (int transposes = 0; transposes < 4; ++transposes) Check(in, out, size, transposes);
    }
  }
}

TEST_F(Matmuls, ShapesThatAreCutDifferently) {
  const Dims sizes[] = {
      {1, 400, 9, 300}, {1, 9, 4501, 5},   {1, 4, 300, 130},  {1, 1, 20, 2100},
      {33, 2, 4200, 1}, {1, 11, 1600, 17}, {1, 13, 1023, 131}};  // Rows that are 4,096 bytes apart.
  int transposes = 0;
  for (const Dims& size : sizes) {
    Check(kF32, kF32, size, 0);
    Check(kF32, kF32, size, 3);
    Check(kBF16, kF32, size, ++transposes % 4);
    Check(kS8, kS32, size, (transposes + 1) % 4);
  }
}

TEST_F(Matmuls, ScaleAddendBiasAndActivation) {
  for (Activation activation : {Activation::kRelu, Activation::kGeluTanh}) {
    MatrixProduct product = {MatrixView(kF32, 2, 13, 7, false), MatrixView(kF32, 2, 7, 70, false),
                             MatrixView(kF32, 2, 13, 70, false), 0.5};
    product.addend = product.out;
    product.bias = View{.dims = {70}, .strides = {1}};
    product.activation = activation;
    const Literal out = For(*product.out);
    const std::vector<double> addend = Read(*product.out, out);
    std::vector<Literal> arrays = {For(product.lhs), For(product.rhs), For(*product.out), out,
                                   SmallIntegers(kF32, 70, random_)};
    const Matmul matmul = {{product}};
    RunJob(MakeMatmulJob(matmul, {}, 2), absl::MakeSpan(arrays));
    const std::vector<double> actual = Read(*product.out, arrays[2]);
    const std::vector<double> sums = Multiply(product, arrays[0], arrays[1]);
    for (size_t i = 0; i < sums.size(); ++i) {
      const double x = 0.5 * sums[i] + addend[i] + arrays[4].GetDouble(i % 70);
      const double gelu = x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
      ASSERT_NEAR(actual[i], activation == Activation::kRelu ? std::max(x, 0.0) : gelu, 1e-5) << i;
    }
  }
}

// The second sibling scales, adds a host scalar and stores [b, m1, m2, h, d] as [h, d, b, m1, m2].
TEST_F(Matmuls, SiblingsAndEpilogues) {
  for (int64_t k : {9, 4200}) {
    const int64_t m1 = k == 9 ? 57 : 1, rows = 2 * m1 * 7, heads = k == 9 ? 13 : 2, n = heads * 23;
    Kernel kernel = {.parameters = {{kF32, Access::kWrite}}, .scalar_count = 1};
    TileProgram program = {.dims = {2, m1, 7, heads, 23}};
    ValueList list{program.values};
    const ValueId scalar =
        list.Add(kF32, ComputeOp{Opcode::kConvert, {list.Add(kS64, ScalarOp{})}});
    program.stores = {{{0, {0, {m1 * 7, 7, 1, 23 * rows, rows}}},
                       list.Apply(Opcode::kAdd, {list.Argument(kF32, 0), scalar})}};
    kernel.body = TileKernel{{program}};

    const View lhs = MatrixView(kBF16, 2, m1 * 7, k, true);
    Matmul matmul = {
        {{lhs, MatrixView(kBF16, 2, k, 5, false), MatrixView(kF32, 2, m1 * 7, 5, false)},
         {lhs, MatrixView(kBF16, 2, k, n, true), std::nullopt, 2}}};
    matmul.products[1].epilogue = Launch{0, {View()}, {0}};
    matmul.products[1].epilogue_column_rank = 2;
    const MatrixProduct& plain = matmul.products[0];
    const Literal shared = For(lhs);
    std::vector<Literal> arrays = {shared,
                                   For(plain.rhs),
                                   For(*plain.out),
                                   shared,
                                   For(matmul.products[1].rhs),
                                   Literal({kF32, {rows * n}})};
    RunJob(MakeMatmulJob(matmul, {kernel}, 2), absl::MakeSpan(arrays), {100});
    ExpectSame(Dense(*plain.out, arrays[2]), Multiply(plain, shared, arrays[1]));
    std::vector<double> expected = Multiply(matmul.products[1], shared, arrays[4]);
    for (double& x : expected) x = 2 * x + 100;
    ExpectSame(Dense({.dims = {rows, n}, .strides = {1, rows}}, arrays[5]), expected);
  }
}

TEST(LibraryChoice, TakesOneDnnOnlyForInstructionsThatOurKernelsLack) {
  const InstructionSets amx = {.wide_vectors = true, .matrix_unit = true};
  EXPECT_FALSE(OneDnnIsFaster(ElementType::kBF16, {.wide_vectors = true}));
  EXPECT_TRUE(OneDnnIsFaster(ElementType::kBF16, amx));
  EXPECT_FALSE(OneDnnIsFaster(ElementType::kF32, amx));
  EXPECT_TRUE(OneDnnIsFaster(ElementType::kF32, {}));
}

}  // namespace
}  // namespace meshloom::cpu
