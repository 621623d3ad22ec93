#include "passes/import/cudnn_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "ir/builder.h"
#include "ir/limits.h"
#include "passes/import/cudnn_config.h"

namespace meshloom {
namespace {

// The first six are [examples, heads, positions, features]. Those that a call lacks are null.
struct CudnnOperands {
  Instruction* queries = nullptr;
  Instruction* keys = nullptr;
  Instruction* values = nullptr;
  Instruction* output = nullptr;
  Instruction* output_gradient = nullptr;
  Instruction* bias = nullptr;
  Instruction* log_sums = nullptr;
  Instruction* query_counts = nullptr;
  Instruction* key_counts = nullptr;
  Instructions of_edit;  // Arguments of the function that edits the scores.
};

// Hands out the operands of a call in turn. The first fault sticks.
class OperandReader {
 public:
  OperandReader(const Instruction& call, Builder& b) : rest_(call.operands()), b_(b) {}

  InstructionSpan rest() const { return rest_; }
  const absl::Status& status() const { return status_; }

  // Of this type and these sizes, once transposed to `order`. A size of -1 is any but zero.
  Instruction* Next(const char* name, ElementType type, const Dims& sizes, const Dims& order = {}) {
    if (rest_.empty()) return Fail(BadInput("it lacks its ", name), type, sizes);
    Instruction* x = rest_.front();
    rest_.remove_prefix(1);
    const Shape given = x->shape;
    if (!order.empty() && given.rank() == order.size()) x = b_.Transpose(x, order);
    const auto fits = [](int64_t size, int64_t wanted) {
      return wanted < 0 ? size > 0 : size == wanted;
    };
    if (x->type() == type && std::ranges::equal(x->dims(), sizes, fits)) return x;
    return Fail(BadInput("its ", name, " cannot be ", given.ToString()), type, sizes);
  }

  // From pages and the table that is next, [examples, 1, pages of each, 1].
  Instruction* Unpaged(Instruction* pages, int64_t examples) {
    Instruction* table = Next("page table", ElementType::kS32, {examples, 1, -1, 1});
    const int64_t count = table->shape.dim(2);
    const Dims& page = pages->dims();
    Instruction* gathered = b_.Add(Opcode::kGather, {pages, b_.Reshape(table, {examples, count})},
                                   GatherAttrs{.offset_dims = {1, 3, 4},
                                               .collapsed_slice_dims = {0},
                                               .start_index_map = {0},
                                               .index_vector_dim = 2,
                                               .slice_sizes = {1, page[1], page[2], page[3]}});
    return b_.Reshape(gathered, {examples, page[1], CappedProduct(count, page[2]), page[3]});
  }

 private:
  Instruction* Fail(const absl::Status& error, ElementType type, Dims sizes) {
    status_.Update(error);
    std::ranges::replace(sizes, -1, 1);
    return b_.Uninitialized({type, sizes});
  }

  InstructionSpan rest_;
  Builder& b_;
  absl::Status status_;
};

struct CudnnTarget {
  bool backward = false;
  bool has_bias = false;
};

absl::StatusOr<CudnnTarget> ParseCudnnTarget(absl::string_view name) {
  if (absl::EndsWith(name, "F8")) {
    return NotSupported("how it rounds its weights to 8-bit floats is cuDNN's own");
  }
  const CudnnTarget target = {.backward = absl::ConsumeSuffix(&name, "Backward"),
                              .has_bias = absl::StrContains(name, "ScaleBias")};
  absl::ConsumeSuffix(&name, "Dropout");
  if (name == "__cudnn$fmhaSoftmax" || name == "__cudnn$fmhaScaleBiasSoftmax") return target;
  return NotSupported("meshloom does not know this kind of attention");
}

absl::StatusOr<CudnnOperands> ReadCudnnOperands(const Instruction& call, const CudnnTarget& target,
                                                const CudnnAttentionConfig& config, Builder& b) {
  const bool is_f16 = !call.operands().empty() && call.operand(0)->type() == ElementType::kF16;
  const ElementType type = is_f16 ? ElementType::kF16 : ElementType::kBF16;
  OperandReader in(call, b);
  CudnnOperands x;
  x.queries = in.Next("queries", type, {-1, -1, -1, -1}, config.orders[0]);
  const Dims& q = x.queries->dims();
  const int64_t blocks = config.paged ? -1 : q[0];
  x.keys = in.Next("keys", type, {blocks, -1, -1, q[3]}, config.orders[1]);
  x.values = in.Next("values", type, {blocks, x.keys->shape.dim(1), -1, -1}, config.orders[2]);
  const Dims output = {q[0], q[1], q[2], x.values->shape.dim(3)};
  if (target.backward) {
    x.log_sums = in.Next("statistics", ElementType::kF32, {q[0], q[1], q[2]});
    x.output_gradient = in.Next("output's gradient", type, output, config.orders[3]);
  }
  if (target.has_bias) {
    const bool wide = !in.rest().empty() && in.rest()[0]->type() == ElementType::kF32;
    x.bias = in.Next("bias", wide ? ElementType::kF32 : type, {-1, -1, -1, -1});
  }
  if (target.backward) x.output = in.Next("output", type, output, config.orders[3]);
  if (config.padded) {
    x.query_counts = in.Next("query lengths", ElementType::kS32, {q[0]});
    x.key_counts = in.Next("key lengths", ElementType::kS32, {q[0]});
  }
  if (config.paged) {
    x.keys = in.Unpaged(x.keys, q[0]);
    x.values = in.Unpaged(x.values, q[0]);
  }
  MESHLOOM_TRY(in.status());
  x.of_edit.assign(in.rest().begin(), in.rest().end());

  const Shape scores(ElementType::kF32, {q[0], q[1], q[2], x.keys->shape.dim(2)});
  MESHLOOM_TRY(CheckLimits(scores));
  if (q[1] % x.keys->shape.dim(1) != 0) return BadInput("its keys' heads must divide its queries'");
  if (x.values->shape.dim(2) != scores.dim(3)) return BadInput("it needs a value for each key");
  const auto spreads = [](int64_t size, int64_t whole) { return size == 1 || size == whole; };
  if (x.bias != nullptr && !std::ranges::equal(x.bias->dims(), scores.dims(), spreads)) {
    return BadInput("its bias cannot be added to scores of ", scores.ToString());
  }
  if (call.called.empty()) {
    if (x.of_edit.empty()) return x;
    return BadInput("it has too many operands");
  }
  if (target.backward) {
    return NotSupported("it holds the gradient of a score_mod, but not the function itself");
  }
  const Instructions& takes = call.called[0]->parameters();
  if (call.called.size() == 1 && !takes.empty() && takes[0]->shape == scores &&
      call.called[0]->root()->shape == scores &&
      std::ranges::equal(InstructionSpan(takes).subspan(1), x.of_edit, {}, &Instruction::shape,
                         &Instruction::shape)) {
    return x;
  }
  return BadInput("its score_mod must take the scores and the last operands, and give scores");
}

// Scores are [examples, heads of keys, heads of queries for each, queries, keys].
class CudnnExpansion {
 public:
  CudnnExpansion(const CudnnOperands& x, const CudnnAttentionConfig& config, Builder& b)
      : x_(x), config_(config), b_(b) {
    const Dims& k = x.keys->dims();
    rows_ = {k[0], k[1], x.queries->shape.dim(1) / k[1], x.queries->shape.dim(2)};
    scores_ = Concat(rows_, {k[2]});
  }

  // The output and the log-sum-exp of each row.
  Instructions Forward(const Computation* edit) {
    using enum Opcode;
    Instruction* scores = Scores(edit);
    Instruction* shift = Finite(OverLast(kMaximum, scores, -HUGE_VAL));
    Instruction* weights = Weights(scores, shift);
    Instruction* sums = OverLast(kAdd, weights, 0);
    Instruction* output = ByKeys(Narrow(weights), x_.values);
    // The largest weight is 1, so this changes only the sums of rows that have no key.
    Instruction* divisors = b_.Binary(kMaximum, sums, b_.Fill(sums->shape, 1));
    output = b_.Binary(kDivide, output, AlongRows(divisors, output->dims()));
    return {Ungrouped(Narrow(output)), Ungrouped(b_.Binary(kAdd, shift, b_.Unary(kLog, sums)))};
  }

  // The gradients of the queries, the keys, the values and any bias.
  Instructions Backward() {
    using enum Opcode;
    Instruction* weights = Weights(Scores(nullptr), Finite(b_.Reshape(x_.log_sums, rows_)));
    Instruction* of_output = Grouped(x_.output_gradient);
    Instruction* means =
        OverLast(kAdd, b_.Binary(kMultiply, Wide(of_output), Wide(Grouped(x_.output))), 0);
    Instruction* of_scores =
        b_.Binary(kMultiply, weights,
                  b_.Binary(kSubtract, Pairs(of_output, x_.values), AlongRows(means, scores_)));
    Instruction* of_products = Narrow(Scaled(of_scores));
    Instructions gradients = {Ungrouped(Narrow(ByKeys(of_products, x_.keys))),
                              Narrow(ByQueries(of_products, Grouped(x_.queries))),
                              Narrow(ByQueries(Narrow(weights), of_output))};
    if (x_.bias != nullptr) {
      Instruction* total = Folded(kAdd, of_scores, 0, Complement(scores_.size(), DimsOfBias()));
      gradients.push_back(b_.Convert(b_.Reshape(total, x_.bias->dims()), x_.bias->type()));
    }
    return gradients;
  }

 private:
  Instruction* Scores(const Computation* edit) {
    Instruction* scores = Scaled(Pairs(Grouped(x_.queries), x_.keys));
    if (x_.bias != nullptr) {
      const Dims dims = DimsOfBias();
      Instruction* bias = b_.Broadcast(b_.Reshape(x_.bias, Pick(scores_, dims)), scores_, dims);
      scores = b_.Binary(Opcode::kAdd, scores, Wide(bias));
    }
    if (edit != nullptr) {
      Instructions arguments = x_.of_edit;
      arguments.insert(arguments.begin(), Ungrouped(scores));
      scores = b_.Reshape(InlineInto(b_.computation(), *edit, arguments), scores_);
    }
    Instruction* mask = Mask();
    return mask == nullptr ? scores : b_.Select(mask, scores, b_.Fill(scores->shape, -HUGE_VAL));
  }

  // Null if every query sees every key.
  Instruction* Mask() {
    using enum Comparison;
    const Shape positions(ElementType::kS32, scores_);
    Instruction* query = b_.Iota(positions, 3);
    Instruction* key = b_.Iota(positions, 4);
    Instruction* mask = nullptr;
    const auto require = [&](Comparison direction, Instruction* left, Instruction* right) {
      Instruction* holds = b_.Compare(direction, left, right);
      mask = mask == nullptr ? holds : b_.Binary(Opcode::kAnd, mask, holds);
    };
    if (config_.causal) require(kLe, key, query);
    if (config_.window > 0 && config_.window < rows_[3]) {
      require(kLt, b_.Binary(Opcode::kSubtract, query, key),
              b_.FillInteger(positions, config_.window));
    }
    if (config_.padded) {
      require(kLt, query, b_.Broadcast(x_.query_counts, scores_, {0}));
      require(kLt, key, b_.Broadcast(x_.key_counts, scores_, {0}));
    }
    return mask;
  }

  // Those of the scores along which the bias varies.
  Dims DimsOfBias() const {
    const Dims from = {0, 1, 1, 2, 3};
    Dims dims = Sequence(0, scores_.size());
    std::erase_if(dims, [&](int64_t dim) { return x_.bias->shape.dim(from[dim]) == 1; });
    return dims;
  }

  Instruction* Weights(Instruction* scores, Instruction* shift) {
    return b_.Unary(Opcode::kExp, b_.Binary(Opcode::kSubtract, scores, AlongRows(shift, scores_)));
  }
  // So that a row with no key has weights of 0, and not NaN.
  Instruction* Finite(Instruction* shift) {
    return b_.Binary(Opcode::kMaximum, shift,
                     b_.Fill(shift->shape, std::numeric_limits<float>::lowest()));
  }
  Instruction* Scaled(Instruction* x) {
    return b_.Binary(Opcode::kMultiply, x, b_.Fill(x->shape, config_.scale));
  }

  Instruction* Product(Instruction* lhs, const Dims& lhs_summed, Instruction* rhs,
                       const Dims& rhs_summed) {
    return b_.Dot(lhs, rhs, {{0, 1}, lhs_summed, {0, 1}, rhs_summed}, ElementType::kF32);
  }
  Instruction* Pairs(Instruction* of_queries, Instruction* of_keys) {
    return Product(of_queries, {4}, of_keys, {3});
  }
  Instruction* ByKeys(Instruction* scores, Instruction* x) { return Product(scores, {4}, x, {2}); }
  Instruction* ByQueries(Instruction* scores, Instruction* x) {
    return Product(scores, {2, 3}, x, {2, 3});
  }

  Instruction* Folded(Opcode opcode, Instruction* x, double identity, Dims dims) {
    return b_.Reduce(x, b_.Fill(Shape::Scalar(x->type()), identity), std::move(dims),
                     b_.Combiner(opcode, x->type()));
  }
  Instruction* OverLast(Opcode opcode, Instruction* x, double identity) {
    return Folded(opcode, x, identity, {4});
  }
  Instruction* AlongRows(Instruction* x, const Dims& sizes) {
    return b_.Broadcast(x, sizes, {0, 1, 2, 3});
  }
  Instruction* Grouped(Instruction* x) { return b_.Reshape(x, Concat(rows_, {x->shape.dim(3)})); }
  Instruction* Ungrouped(Instruction* x) {
    return b_.Reshape(x, Concat({rows_[0], rows_[1] * rows_[2]}, DimSpan(x->dims()).subspan(3)));
  }
  Instruction* Wide(Instruction* x) { return b_.Convert(x, ElementType::kF32); }
  Instruction* Narrow(Instruction* x) { return b_.Convert(x, x_.queries->type()); }

  const CudnnOperands& x_;
  const CudnnAttentionConfig& config_;
  Builder& b_;
  Dims rows_;
  Dims scores_;
};

// The call names the first few of `arrays`, at least `fewest`, and has a workspace among them.
absl::StatusOr<Instruction*> AsCudnnResult(const Instruction& call, InstructionSpan arrays,
                                           size_t fewest, Builder& b) {
  Instructions results;
  size_t taken = 0;
  for (const Shape& declared : call.shape.elements()) {
    if (declared.type() == ElementType::kU8) {
      results.push_back(b.FillInteger(declared, 0));
    } else if (taken < arrays.size() && arrays[taken]->shape == declared) {
      results.push_back(arrays[taken++]);
    } else {
      return BadInput("its result ", results.size(), " cannot be ", declared.ToString());
    }
  }
  if (taken < fewest)
    return BadInput("it must give a tuple with ", arrays[taken]->shape.ToString());
  return b.Tuple(results);
}

}  // namespace

absl::StatusOr<Instruction*> ExpandCudnnAttention(const Instruction& call) {
  const auto& attrs = call.as<CustomCallAttrs>();
  MESHLOOM_ASSIGN(const CudnnTarget target, ParseCudnnTarget(attrs.target));
  MESHLOOM_ASSIGN(const CudnnAttentionConfig config,
                  ParseCudnnAttentionConfig(attrs.backend_config, target.backward));
  if (config.paged && target.backward) return NotSupported("paged attention has no gradient");
  Builder b(call);
  MESHLOOM_ASSIGN(const CudnnOperands operands, ReadCudnnOperands(call, target, config, b));
  CudnnExpansion expansion(operands, config, b);
  const Instructions arrays =
      target.backward ? expansion.Backward()
                      : expansion.Forward(call.called.empty() ? nullptr : call.called[0]);
  MESHLOOM_TRY(b.status());
  return AsCudnnResult(call, arrays, target.backward ? 3 : 1, b);
}

}  // namespace meshloom
