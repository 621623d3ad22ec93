// The evaluator runs composite ops by their decompositions, as the compiler does. This holds each
// decomposition to its op's definition, written out as plain loops over small whole numbers.

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

#include "ir/analysis/queries.h"
#include "ir/builder.h"
#include "ir/evaluator/evaluator.h"
#include "ir/ops/decompose.h"
#include "ir/values/random_literal.h"
#include "ir/values/strided_copy.h"
#include "tests/random/trial.h"
#include "tests/support/support.h"

namespace meshloom {
namespace {

using Values = std::vector<double>;
using Inputs = std::vector<Literal>;

void ForEachIndex(const Dims& sizes, const std::function<void(const Dims&)>& visit) {
  Dims index(sizes.size());
  for (int64_t left = Product(sizes); left > 0; --left, NextIndex(index, sizes)) visit(index);
}

int64_t OffsetOf(const Dims& index, const Dims& sizes) {
  return FlatOffset(index, RowMajorStrides(sizes));
}

double At(const Literal& array, const Dims& index) {
  return array.GetDouble(OffsetOf(index, array.shape().dims()));
}

// The element that a tap of the window at `position` meets, unless that is padding or a hole.
std::optional<Dims> Tapped(const Window& window, const Dims& position, const Dims& tap,
                           const Dims& sizes) {
  Dims index;
  for (const WindowDim& dim : window) {
    const size_t d = index.size();
    const int64_t at = position[d] * dim.stride + tap[d] * dim.window_dilation - dim.pad_low;
    if (at < 0 || at % dim.base_dilation != 0 || at / dim.base_dilation >= sizes[d])
      return std::nullopt;
    index.push_back(at / dim.base_dilation);
  }
  return index;
}

void ForEachTap(const Instruction& op, const Dims& position,
                const std::function<void(const Dims&)>& visit) {
  const Window& window = op.as<WindowAttrs>().window;
  Dims taps;
  for (const WindowDim& dim : window) taps.push_back(dim.size);
  ForEachIndex(taps, [&](const Dims& tap) {
    if (const auto index = Tapped(window, position, tap, op.operand(0)->dims())) visit(*index);
  });
}

Dims Spatial(const Dims& labelled) { return {labelled.begin() + 2, labelled.end()}; }

Values Convolution(const Instruction& op, const Inputs& in) {
  const auto& [window, labels, feature_groups, batch_groups, precision] = op.as<ConvolutionAttrs>();
  const Dims image = Pick(op.operand(0)->dims(), labels.input);
  const Dims kernel = Pick(op.operand(1)->dims(), labels.kernel);
  Values sums(op.shape.element_count());
  ForEachIndex(op.dims(), [&](const Dims& at) {
    const Dims out = Pick(at, labels.output);
    const int64_t group = out[1] / (kernel[0] / (feature_groups * batch_groups));
    ForEachIndex(Concat({1, kernel[1]}, Spatial(kernel)), [&](Dims weight) {
      const auto pixel = Tapped(window, Spatial(out), Spatial(weight), Spatial(image));
      if (!pixel) return;
      const int64_t batch = out[0] + (batch_groups > 1 ? group * image[0] / batch_groups : 0);
      const int64_t feature = weight[1] + (feature_groups > 1 ? group * kernel[1] : 0);
      weight[0] = out[1];
      for (size_t d = 0; d < window.size(); ++d) {
        if (window[d].reversed) weight[2 + d] = window[d].size - 1 - weight[2 + d];
      }
      sums[OffsetOf(at, op.dims())] +=
          At(in[0], Pick(Concat({batch, feature}, *pixel), InversePermutation(labels.input))) *
          At(in[1], Pick(weight, InversePermutation(labels.kernel)));
    });
  });
  return sums;
}

Values RaggedDot(const Instruction& op, const Inputs& in) {
  const auto& attrs = op.as<RaggedDotAttrs>();
  const DotAttrs& dot = attrs.dot;
  const Dims &lhs = op.operand(0)->dims(), &rhs = op.operand(1)->dims();
  const Dims lhs_free = Complement(lhs.size(), Concat(dot.lhs_batch, dot.lhs_contracting));
  const Dims rhs_bound = Concat(attrs.rhs_group, dot.rhs_batch, dot.rhs_contracting);
  const Dims rhs_free = Complement(rhs.size(), rhs_bound);
  const int64_t ragged = attrs.lhs_ragged[0];
  Values sums(op.shape.element_count());
  ForEachIndex(lhs, [&](const Dims& left) {
    Dims list = Pick(left, attrs.RowDims(lhs.size()));
    list.resize(in[2].shape().rank() - 1);
    int64_t group = 0;
    for (double end = 0; !Contains(dot.lhs_batch, ragged); ++group) {
      if (group == in[2].shape().dims().back()) return;
      end += std::max(0.0, At(in[2], Concat(list, {group})));
      if (left[ragged] < end) break;
    }
    ForEachIndex(Pick(rhs, rhs_free), [&](const Dims& column) {
      const Dims batch = Pick(left, dot.lhs_batch);
      const Dims right = Concat(Concat(Dims(attrs.rhs_group.size(), group), batch),
                                Pick(left, dot.lhs_contracting), column);
      const Dims out = Concat(Concat(Dims(attrs.contracts() ? 1 : 0, group), batch),
                              Pick(left, lhs_free), column);
      sums[OffsetOf(out, op.dims())] +=
          At(in[0], left) * At(in[1], Pick(right, InversePermutation(Concat(rhs_bound, rhs_free))));
    });
  });
  return sums;
}

Values ReduceWindow(const Instruction& op, const Inputs& in) {
  const bool sums = CombinerOpcode(*op.called[0]) == Opcode::kAdd;
  Values results;
  ForEachIndex(op.dims(), [&](const Dims& position) {
    double& total = results.emplace_back(in[1].GetDouble(0));
    ForEachTap(op, position, [&](const Dims& index) {
      total = sums ? total + At(in[0], index) : std::max(total, At(in[0], index));
    });
  });
  return results;
}

Values SelectAndScatter(const Instruction& op, const Inputs& in) {
  const Comparison keeps = op.called[0]->root()->as<CompareAttrs>().direction;
  const double sign = keeps == Comparison::kGe || keeps == Comparison::kGt ? 1 : -1;
  const bool keeps_ties = keeps == Comparison::kGe || keeps == Comparison::kLe;
  Values results(op.shape.element_count(), in[2].GetDouble(0));
  ForEachIndex(in[1].shape().dims(), [&](const Dims& position) {
    std::optional<Dims> chosen;
    ForEachTap(op, position, [&](const Dims& index) {
      const double lead = chosen ? sign * (At(in[0], *chosen) - At(in[0], index)) : -1;
      if (lead < 0 || (lead == 0 && !keeps_ties)) chosen = index;
    });
    if (chosen) results[OffsetOf(*chosen, op.dims())] += At(in[1], position);
  });
  return results;
}

Values Take(const Instruction& op, const Inputs& in) {
  const auto& attrs = op.as<TakeAttrs>();
  Values results;
  ForEachIndex(op.dims(), [&](Dims index) {
    index[attrs.dimension] = attrs.indices[index[attrs.dimension]];
    results.push_back(At(in[0], index));
  });
  return results;
}

// The positions, which are the last result.
Values TopK(const Instruction& op, const Inputs& in) {
  const auto& attrs = op.as<TopKAttrs>();
  const int64_t length = in[0].shape().dims().back();
  Values positions;
  for (int64_t row = 0; row < in[0].shape().element_count(); row += length) {
    Dims order = Sequence(0, length);
    std::ranges::stable_sort(
        order, {}, [&](int64_t i) { return (attrs.largest ? -1 : 1) * in[0].GetDouble(row + i); });
    positions.insert(positions.end(), order.begin(), order.begin() + attrs.k);
  }
  return positions;
}

const std::map<Opcode, Values (*)(const Instruction&, const Inputs&)> kDefinitions = {
    {Opcode::kConvolution, Convolution},
    {Opcode::kRaggedDot, RaggedDot},
    {Opcode::kReduceWindow, ReduceWindow},
    {Opcode::kSelectAndScatter, SelectAndScatter},
    {Opcode::kTake, Take},
    {Opcode::kTopK, TopK}};

// Taps on padding count, and those on the zeros that dilation inserts do not.
double FlopsOnRealInput(const Instruction& op) {
  const auto& attrs = op.as<ConvolutionAttrs>();
  const Dims results = Pick(op.dims(), attrs.labels.output);
  double flops = 2.0 * results[0] * results[1] * op.operand(1)->shape.dim(attrs.labels.kernel[1]);
  for (size_t d = 0; d < attrs.window.size(); ++d) {
    const WindowDim& dim = attrs.window[d];
    int64_t taps = 0;
    ForEachIndex({results[d + 2], dim.size}, [&](const Dims& at) {
      taps +=
          (at[0] * dim.stride + at[1] * dim.window_dilation - dim.pad_low) % dim.base_dilation == 0;
    });
    flops *= taps;
  }
  return flops;
}

// A module of just `op`, with its geometry but on s32.
std::unique_ptr<Module> Alone(const Instruction& op, int64_t seed, Inputs& inputs) {
  auto module = std::make_unique<Module>();
  Builder b(*module->AddComputation("main"));
  Random random(seed, op.id());
  Instructions operands;
  for (const Instruction* operand : op.operands()) {
    operands.push_back(b.Parameter(operand->shape.WithType(ElementType::kS32)));
    inputs.push_back(IntegerLiteral(operands.back()->shape, -1, 5, random));
  }
  std::vector<Computation*> called;
  if (op.is(Opcode::kSelectAndScatter)) {
    Builder select(*called.emplace_back(module->AddComputation("select")));
    Instruction* first = select.Parameter(Shape::Scalar(ElementType::kS32));
    const Comparison keeps[] = {Comparison::kGe, Comparison::kGt, Comparison::kLe};
    called[0]->set_root(select.Compare(keeps[seed % 3], first, select.Parameter(first->shape)));
  }
  if (!op.called.empty()) {
    const bool sums = op.is(Opcode::kSelectAndScatter) || seed % 2 == 0;
    called.push_back(b.Combiner(sums ? Opcode::kAdd : Opcode::kMaximum, ElementType::kS32));
  }
  b.computation().set_root(b.Add(op.opcode(), operands, op.attrs, called));
  module->set_entry(&b.computation());
  EXPECT_EQ(b.status(), absl::OkStatus());
  return module;
}

TEST(Decompositions, MatchTheirOpsDefinitions) {
  std::map<Opcode, int> checked;
  for (int64_t seed = 0; seed < 1500; ++seed) {
    const random_programs::Trial trial = Ok(random_programs::Generate(seed));
    for (const Instruction* op : trial.module->entry()->PostOrder()) {
      const bool is_variadic = !op->called.empty() && op->shape.is_tuple();
      if (!kDefinitions.contains(op->opcode()) || is_variadic) continue;
      if (Flops(*op) > 1e5) continue;  // The definitions are slow.
      Inputs inputs;
      const std::unique_ptr<Module> module = Alone(*op, seed, inputs);
      const Literal result = Ok(Evaluate(*module, inputs)).back();
      Values actual(result.shape().element_count());
      for (size_t i = 0; i < actual.size(); ++i) actual[i] = result.GetDouble(i);
      ASSERT_EQ(actual, kDefinitions.at(op->opcode())(*module->entry()->root(), inputs))
          << Info(op->opcode()).name << " of seed " << seed;
      ++checked[op->opcode()];
      if (!op->is(Opcode::kConvolution)) continue;
      const std::unique_ptr<Module> decomposed = Ok(FullyDecomposed(*module));
      double flops = 0;
      for (const Instruction* part : decomposed->entry()->PostOrder()) flops += Flops(*part);
      EXPECT_EQ(flops, FlopsOnRealInput(*op));
      EXPECT_EQ(flops, Flops(*op));
    }
  }
  for (const auto& [opcode, definition] : kDefinitions) {
    EXPECT_GE(checked[opcode], 20) << Info(opcode).name;
  }
}

}  // namespace
}  // namespace meshloom
