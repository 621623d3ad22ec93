#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include <gtest/gtest.h>

#include "backend_cpu/attention/attention_job.h"
#include "tests/backend_cpu/harness.h"

namespace meshloom::cpu {
namespace {

using enum ElementType;

constexpr double kMaskedScore = std::numeric_limits<float>::lowest();

struct Problem {
  enum Layout : uint8_t { kLinesFirst, kPositionsFirst, kElementsFirst };

  ElementType type = kF32;
  int64_t batch = 2;
  int64_t groups = 1;
  int64_t positions = 70;
  int64_t columns = 70;
  int64_t depth = 16;
  int64_t width = 16;
  // A position sees the `window` columns up to itself plus `shift`.
  int64_t shift = 0;
  int64_t window = 1 << 20;
  Layout layout = kLinesFirst;
  bool has_map = true;

  int64_t rows() const { return groups * positions; }
  bool Sees(int64_t row, int64_t column) const {
    const int64_t behind = row % positions + shift - column;
    return behind >= 0 && behind < window;
  }
};

// Builds a kernel and its arrays, and works out in f64 what it should give.
class AttentionCheck {
 public:
  // Gives a value for [batch * rows, columns].
  using Formula = std::function<double(int64_t row, int64_t column)>;

  struct Matrix {
    MatrixProgram program;
    int parameter = 0;
    int64_t lines = 0;
    int64_t length = 0;
    Dims offsets;  // Of every element, in order.
  };

  explicit AttentionCheck(const Problem& problem) : p(problem) {
    kernel = {.operand_type = p.type, .block_rows = 64, .block_columns = 64};
    kernel.scores.matrix.program.dims = {p.batch, p.groups, p.positions, p.columns};
    if (!p.has_map) return;
    const int64_t down = CeilDiv(p.rows(), 64), across = CeilDiv(p.columns, 64);
    std::vector<uint8_t> seen(p.batch * down * across);  // A bit for each answer.
    for (int64_t i = 0; i < p.batch * p.rows() * p.columns; ++i) {
      const int64_t row = i / p.columns % p.rows(), column = i % p.columns;
      seen[(i / p.columns / p.rows() * down + row / 64) * across + column / 64] |=
          1 << p.Sees(row, column);
    }
    Literal states({kU8, {std::ssize(seen)}});
    for (size_t i = 0; i < seen.size(); ++i) {
      using enum BlockState;
      states.SetBits(i, static_cast<int>(seen[i] == 1 ? kEmpty : seen[i] == 2 ? kFull : kPartial));
    }
    kernel.map = {.states = Add(states), .unmasked = kernel.scores};
  }

  int Add(Literal array) {
    arrays.push_back(std::move(array));
    return arrays.size() - 1;
  }
  int AddNormal(ElementType type, int64_t count, double deviation = 1) {
    return Add(NormalLiteral({type, {count}}, 0, deviation, random_));
  }

  Matrix NewMatrix(bool of_rows, int64_t length, double deviation = 1) {
    const int64_t groups = of_rows ? p.groups : 1, positions = of_rows ? p.positions : p.columns;
    Matrix matrix = {.lines = groups * positions, .length = length};
    const int64_t size = matrix.lines * length;
    Dims dims = {p.batch, groups, positions, length};
    Dims strides = p.layout == Problem::kLinesFirst ? RowMajorStrides(dims)
                   : p.layout == Problem::kPositionsFirst
                       ? Dims{groups * length, length, p.batch * groups * length, 1}
                       : Dims{size, positions, 1, matrix.lines};
    Dims index(dims.size());
    do {
      matrix.offsets.push_back(
          std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}));
    } while (NextIndex(index, dims));
    if (groups == 1) {
      dims.erase(dims.begin() + 1);
      strides.erase(strides.begin() + 1);
    }
    matrix.parameter = AddNormal(p.type, p.batch * size, deviation);
    matrix.program = {.program = {dims, 0, {{kF32, LoadOp{{matrix.parameter, {0, strides}}}}}},
                      .element = 0};
    return matrix;
  }

  std::vector<double> Read(const Matrix& matrix) const {
    std::vector<double> elements;
    for (const int64_t at : matrix.offsets) {
      elements.push_back(arrays[matrix.parameter].GetDouble(at));
    }
    return elements;
  }

  Formula AddProduct(const Matrix& rows, const Matrix& columns) {
    kernel.products.push_back({rows.program, columns.program});
    const std::vector<double> a = Read(rows), b = Read(columns);
    std::vector<double> products(p.batch * p.rows() * p.columns);
    for (int64_t i = 0; i < products.size(); ++i) {
      const double* row = &a[i / p.columns * rows.length];
      const double* column =
          &b[(i / p.columns / p.rows() * p.columns + i % p.columns) * rows.length];
      products[i] = std::inner_product(row, row + rows.length, column, 0.0);
    }
    return [products, n = p.columns](int64_t row, int64_t column) {
      return products[row * n + column];
    };
  }

  // `write` is given a function that masks a value, or in a full block does not.
  void WriteScores(auto write) {
    for (ScoreProgram* scores : {&kernel.scores, kernel.map ? &kernel.map->unmasked : nullptr}) {
      if (scores == nullptr) continue;
      ValueList list{scores->matrix.program.values};
      write(*scores, list, [&](ValueId value, double fill) {
        if (scores != &kernel.scores) return value;
        const ValueId behind = list.Add(kS32, IndexOp{{p.shift, {0, 0, 1, -1}}});
        const ValueId sees = list.Apply(
            Opcode::kAnd, {list.Compare(Comparison::kGe, behind, list.Constant(kS32, 0)),
                           list.Compare(Comparison::kLt, behind, list.Constant(kS32, p.window))});
        return list.Apply(Opcode::kSelect, {sees, value, list.Constant(kF32, fill)});
      });
    }
  }

  void AddSum(const Matrix* values, bool down, const Formula& weight, ElementType type = kF32) {
    const int64_t width = values ? values->length : 1, lines = down ? p.columns : p.rows();
    const int result = AddNormal(type, p.batch * lines * width);
    kernel.sums.push_back({values ? std::optional(values->program) : std::nullopt, down, result});
    const std::vector<double> elements = values ? Read(*values) : std::vector<double>();
    std::vector<double> sums(p.batch * lines * width);
    for (int64_t i = 0; i < p.batch * p.rows() * p.columns; ++i) {
      const int64_t row = i / p.columns, column = row / p.rows() * p.columns + i % p.columns;
      const double factor = weight(row, i % p.columns);
      const double one = 1, *from = values ? &elements[(down ? row : column) * width] : &one;
      double* to = &sums[(down ? column : row) * width];
      for (int64_t j = 0; j < width; ++j) to[j] += factor * from[j];
    }
    expected_.emplace_back(result, std::move(sums));
  }

  // Returns the exponentials.
  Formula AddSoftmax(const Formula& logit, double slope, std::optional<int> least = {}) {
    std::vector<double> maxima(p.batch * p.rows(), -INFINITY);
    for (int64_t row = 0; row < maxima.size(); ++row) {
      if (least) maxima[row] = arrays[*least].GetDouble(row);
      for (int64_t column = 0; column < p.columns; ++column) {
        const double x = logit(row, column);
        if (std::isnan(x) || x > maxima[row]) maxima[row] = x;
      }
    }
    kernel.softmax = {slope, AddNormal(kF32, maxima.size()), least};
    expected_.emplace_back(kernel.softmax->maxima, maxima);
    if (kernel.map) {
      kernel.map->thresholds = Add(ConstantLiteral({kF32, {std::ssize(maxima)}}, kMaskedScore / 2));
    }
    return [=](int64_t row, int64_t column) {
      return std::exp(std::fmin(slope * (logit(row, column) - maxima[row]), 0));
    };
  }

  // With the first product, masked, as the logit, and the exponential as every weight.
  Formula AddPlainSoftmax(const Formula& product, int sums) {
    WriteScores([&](ScoreProgram& scores, ValueList& list, auto mask) {
      scores.matrix.element = mask(list.Argument(kF32, 0), kMaskedScore);
      scores.weights.assign(sums, list.Argument(kF32, 1));
    });
    return AddSoftmax(Masked(product, kMaskedScore), 0.5);
  }

  Formula Masked(const Formula& value, double fill) const {
    return [=, this](int64_t row, int64_t column) {
      return p.Sees(row, column) ? value(row, column) : fill;
    };
  }

  void Run(int seats = 1) {
    const std::vector<KernelParameter> parameters = ParametersOf(arrays);
    RunJob(MakeJob(kernel, parameters, seats), absl::MakeSpan(arrays));
  }

  void RunAndCompare() {
    Run();
    for (const auto& [result, expected] : expected_) {
      const double rounding = arrays[result].shape().type() == kF32 ? 1e-4 : 1e-2;
      for (size_t i = 0; i < expected.size(); ++i) {
        const double actual = arrays[result].GetDouble(i);
        if (std::isnan(expected[i]) && std::isnan(actual)) continue;
        ASSERT_NEAR(actual, expected[i], rounding * (1 + std::abs(expected[i])))
            << "element " << i << " of parameter " << result;
      }
    }
    const std::vector<Literal> alone = std::move(arrays);
    for (const Literal& array : alone) {
      Literal& copy = arrays.emplace_back(array.shape());
      std::copy_n(array.data(), array.byte_size(), copy.mutable_data());
    }
    Run(/*seats=*/64);
    EXPECT_TRUE(arrays == alone) << "the result depends on the number of threads";
  }

  const Problem p;
  AttentionKernel kernel;
  std::vector<Literal> arrays;

 private:
  Random random_{1};
  std::vector<std::pair<int, std::vector<double>>> expected_;
};

using Formula = AttentionCheck::Formula;
using Lines = AttentionCheck::Matrix;

class AttentionShapes : public testing::TestWithParam<Problem> {
 protected:
  AttentionCheck check_{GetParam()};
  const Problem& p_ = check_.p;
  const Lines q_ = check_.NewMatrix(/*of_rows=*/true, p_.depth, 2 / std::sqrt(p_.depth));
  const Lines k_ = check_.NewMatrix(/*of_rows=*/false, p_.depth);
  const Lines v_ = check_.NewMatrix(/*of_rows=*/false, p_.width);
  const Formula score_ = check_.AddProduct(q_, k_);
};

TEST_P(AttentionShapes, Forward) {
  const Formula exponential = check_.AddPlainSoftmax(score_, 2);
  check_.AddSum(nullptr, /*down=*/false, exponential);
  check_.AddSum(&v_, /*down=*/false, exponential, p_.type);
  check_.RunAndCompare();
}

TEST_P(AttentionShapes, WeightsMayReadProductsAndMaximaMayStartHigh) {
  const int least = check_.AddNormal(kF32, p_.batch * p_.rows(), 4);
  check_.WriteScores([&](ScoreProgram& scores, ValueList& list, auto mask) {
    const ValueId score = list.Argument(kF32, 0), exponential = list.Argument(kF32, 1);
    scores.matrix.element = mask(list.Apply(Opcode::kNegate, {score}), kMaskedScore);
    const ValueId scaled = list.Apply(Opcode::kMultiply, {score, exponential});
    scores.weights = {scaled, mask(exponential, 0), scaled};
  });
  const Formula exponential = check_.AddSoftmax(
      check_.Masked([&](int64_t r, int64_t c) { return -score_(r, c); }, kMaskedScore), 1, least);
  const Formula scaled = [&](int64_t r, int64_t c) { return score_(r, c) * exponential(r, c); };
  check_.AddSum(nullptr, /*down=*/false, scaled);
  check_.AddSum(&v_, /*down=*/false, exponential);
  check_.AddSum(&k_, /*down=*/false, scaled);
  check_.RunAndCompare();
}

TEST_P(AttentionShapes, Backward) {
  const Lines gradient = check_.NewMatrix(/*of_rows=*/true, p_.width, 1 / std::sqrt(p_.width));
  const Formula change = check_.AddProduct(gradient, v_);
  const int offsets = check_.AddNormal(kF32, p_.batch * p_.rows());
  check_.WriteScores([&](ScoreProgram& scores, ValueList& list, auto mask) {
    const ValueId offset = list.Add(kF32, LoadOp{{offsets, {0, {p_.rows(), p_.positions, 1, 0}}}});
    const ValueId weight = mask(list.Apply(Opcode::kTanh, {list.Argument(kF32, 0)}), 0);
    const ValueId slope = list.Apply(
        Opcode::kMultiply, {weight, list.Apply(Opcode::kAdd, {list.Argument(kF32, 1), offset})});
    scores.weights = {slope, slope, weight, weight, slope};
  });
  const Formula weight =
      check_.Masked([&](int64_t r, int64_t c) { return std::tanh(score_(r, c)); }, 0);
  const Formula slope = [&](int64_t r, int64_t c) {
    return weight(r, c) * (change(r, c) + check_.arrays[offsets].GetDouble(r));
  };
  check_.AddSum(&k_, /*down=*/false, slope, p_.type);
  check_.AddSum(&q_, /*down=*/true, slope, p_.type);
  check_.AddSum(nullptr, /*down=*/true, weight);
  check_.AddSum(&gradient, /*down=*/true, weight);
  check_.AddSum(nullptr, /*down=*/false, slope);
  check_.RunAndCompare();
}

INSTANTIATE_TEST_SUITE_P(
    Cpu, AttentionShapes,
    testing::Values(
        Problem{.batch = 1, .positions = 1, .columns = 1, .depth = 1, .width = 1},
        Problem{.positions = 130, .columns = 333, .depth = 7, .width = 21, .has_map = false},
        Problem{.type = kBF16, .groups = 3, .depth = 33, .layout = Problem::kPositionsFirst},
        Problem{.type = kF16, .groups = 2, .width = 5, .layout = Problem::kElementsFirst},
        Problem{.batch = 1, .columns = 140, .depth = 256, .width = 256, .shift = 70},
        // Some rows have no key, and then whole blocks of them.
        Problem{.positions = 200, .columns = 300, .shift = -90, .layout = Problem::kElementsFirst},
        // Slices of rows, slices of columns, and both.
        Problem{.batch = 1, .groups = 4, .positions = 290, .columns = 290, .depth = 3, .width = 4},
        Problem{.groups = 2, .positions = 1, .columns = 2100, .shift = 1500, .window = 700},
        Problem{.type = kBF16, .positions = 3, .columns = 1100, .shift = -1},
        Problem{
            .batch = 1, .positions = 1024, .columns = 1030, .depth = 2, .width = 2, .window = 200}),
    [](const auto& info) { return std::to_string(info.index); });

TEST(Attention, NanReachesTheMaximumOfItsRowsOnly) {
  for (const int64_t columns : {70, 1100}) {
    AttentionCheck check({.columns = columns, .shift = columns - 70});
    const Lines q = check.NewMatrix(/*of_rows=*/true, 16), k = check.NewMatrix(false, 16);
    check.arrays[q.parameter].SetDouble(q.offsets[3 * 16], NAN);
    check.arrays[k.parameter].SetDouble(k.offsets[(2 * columns - 30) * 16], NAN);
    check.AddPlainSoftmax(check.AddProduct(q, k), 0);
    check.RunAndCompare();
  }
}

TEST(Attention, EmptyBlocksAreNotRead) {
  AttentionCheck check({.batch = 1, .columns = 200});
  const Lines q = check.NewMatrix(/*of_rows=*/true, 16), k = check.NewMatrix(false, 16);
  const Lines v = check.NewMatrix(/*of_rows=*/false, 16);
  check.AddSum(&v, /*down=*/false, check.AddPlainSoftmax(check.AddProduct(q, k), 1));
  check.arrays[v.parameter].SetDouble(v.offsets[128 * 16], NAN);
  check.RunAndCompare();
}

TEST(Attention, AProductHasTheSameBitsWhicheverSideTheRowsAre) {
  for (const ElementType type : {kF32, kBF16}) {
    // With one column, the maxima are the products.
    AttentionCheck tall({.type = type, .batch = 1, .columns = 1, .has_map = false});
    const Lines q = tall.NewMatrix(/*of_rows=*/true, 77), k = tall.NewMatrix(false, 77);
    tall.AddPlainSoftmax(tall.AddProduct(q, k), 0);
    tall.Run();

    AttentionCheck wide({.type = type, .batch = 1, .positions = 1, .has_map = false});
    wide.arrays = {tall.arrays[q.parameter], tall.arrays[k.parameter]};
    wide.WriteScores([](ScoreProgram& scores, ValueList& list, auto) {
      scores.weights = {list.Argument(kF32, 0)};
    });
    wide.AddSum(nullptr, /*down=*/true, wide.AddProduct(k, q));
    wide.Run();
    EXPECT_EQ(wide.arrays.back(), tall.arrays.back());
  }
}

TEST(Attention, SubnormalsAreFlushedOnlyInsideTheKernel) {
  AttentionCheck check({.has_map = false});
  const Lines q = check.NewMatrix(/*of_rows=*/true, 16), k = check.NewMatrix(false, 16);
  const Lines huge = check.NewMatrix(/*of_rows=*/false, 16, 1e37);
  check.AddProduct(q, k);
  check.WriteScores([](ScoreProgram& scores, ValueList& list, auto) {
    scores.weights = {list.Apply(Opcode::kExp, {list.Constant(kF32, -88)})};
  });
  check.AddSum(&huge, /*down=*/false, [](int64_t, int64_t) { return 0; });
  check.RunAndCompare();
  const volatile float smallest = std::numeric_limits<float>::min();
  EXPECT_GT(smallest / 2, 0);
}

}  // namespace
}  // namespace meshloom::cpu
