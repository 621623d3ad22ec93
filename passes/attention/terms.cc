#include "passes/attention/terms.h"

#include <algorithm>
#include <cmath>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"
#include "passes/attention/moved_masks.h"

namespace meshloom::attention {
namespace {

// Past these, what does not follow from a product is read from memory. Dropout's random bits fit.
constexpr int kDeepestTerm = 400;
constexpr size_t kMostTerms = 1024;

bool HasWholeBytes(const Instruction* value) { return BitWidth(value->type()) >= 8; }

Instruction* GatherAt(Builder& b, Instruction* table, Instructions place) {
  if (place.empty()) return table;
  const int64_t rank = place[0]->shape.rank();
  for (Instruction*& coordinate : place)
    coordinate = b.Reshape(coordinate, Concat(coordinate->dims(), {1}));
  const Dims dims = Sequence(0, place.size());
  return b.Add(Opcode::kGather, {table, b.Concatenate(place, rank)},
               GatherAttrs{.collapsed_slice_dims = dims,
                           .start_index_map = dims,
                           .index_vector_dim = rank,
                           .slice_sizes = Dims(dims.size(), 1)});
}

}  // namespace

SinkSet Terms::NeedsOf(const Instruction& value) const {
  return value.id() < std::ssize(needs_) ? needs_[value.id()] : 0;
}

TermId Terms::Intern(Term term) {
  const ScoreAxes& axes = region_.axes;
  for (const TermId operand : term.operands) {
    term.axes = axes.Union(term.axes, terms_[operand].axes);
    term.streamed |= terms_[operand].streamed;
    term.needs |= terms_[operand].needs;
    term.ops = std::max(term.ops, terms_[operand].ops);
  }
  term.ops += IsWide(term.axes);
  const auto same = std::ranges::find_if(terms_, [&](const Term& other) {
    return other.kind == term.kind && other.opcode == term.opcode && other.type == term.type &&
           other.operands == term.operands && other.source == term.source &&
           other.attrs == term.attrs && axes.Refined(other.axes) == axes.Refined(term.axes);
  });
  if (same != terms_.end()) return same - terms_.begin();
  terms_.push_back(std::move(term));
  return terms_.size() - 1;
}

TermId Terms::Array(Instruction* value, DimSpan layout) {
  return Intern({.kind = Term::Kind::kArray,
                 .type = value->type(),
                 .source = value,
                 .axes = {layout.begin(), layout.end()},
                 .needs = NeedsOf(*value)});
}

TermId Terms::Lookup(Instruction* value, Dims place) {
  return Intern({.kind = Term::Kind::kLookup,
                 .type = value->type(),
                 .operands = std::move(place),
                 .source = value,
                 .needs = NeedsOf(*value)});
}

TermId Terms::Position(ElementType type, Dims axes) {
  return Intern({.kind = Term::Kind::kPosition, .type = type, .axes = std::move(axes)});
}

TermId Terms::Exponential() {
  return Intern({.kind = Term::Kind::kExponential, .axes = region_.space, .streamed = true});
}

TermId Terms::Constant(const Literal& value) {
  return Op(Opcode::kConstant, value.shape().type(), {}, ConstantAttrs{value});
}

TermId Terms::Constant(ElementType type, double value) {
  return Constant(Literal::Scalar(type, value));
}

TermId Terms::Like(const Instruction& elementwise, Dims operands) {
  if (OnlyAnnotates(elementwise)) return operands[0];
  return Op(elementwise.opcode(), elementwise.type(), std::move(operands), elementwise.attrs);
}

TermId Terms::Op(Opcode opcode, ElementType type, Dims operands, Attrs attrs) {
  if (opcode == Opcode::kDivide && type == ElementType::kF32) {
    if (const std::optional<TermId> product = WithoutDivision(operands)) return *product;
  }
  return Intern(
      {.type = type, .opcode = opcode, .attrs = std::move(attrs), .operands = std::move(operands)});
}

// A division costs as much as the rest of a softmax, so scores are multiplied by the reciprocal of
// a constant or of a row's sum.
std::optional<TermId> Terms::WithoutDivision(const Dims& operands) {
  constexpr ElementType kType = ElementType::kF32;
  if (!terms_[operands[0]].streamed) return std::nullopt;
  const TermId divisor = operands[1];
  TermId reciprocal = 0;
  if (const std::optional<double> value = ValueOf(divisor)) {
    if (!std::isnormal(1 / static_cast<float>(*value))) return std::nullopt;
    reciprocal = Constant(kType, 1 / *value);
  } else if (terms_[divisor].needs != 0 && !VariesByKey(divisor)) {
    reciprocal = Op(Opcode::kDivide, kType, {Constant(kType, 1), divisor});
  } else {
    return std::nullopt;
  }
  return Op(Opcode::kMultiply, kType, {operands[0], reciprocal});
}

TermId Terms::Convert(TermId id, ElementType type) {
  return terms_[id].type == type ? id : Op(Opcode::kConvert, type, {id});
}

TermId Terms::Substitute(TermId id, TermId from, TermId to) {
  absl::flat_hash_map<TermId, TermId> done = {{from, to}};
  return Substitute(id, done);
}

TermId Terms::Substitute(TermId id, absl::flat_hash_map<TermId, TermId>& done) {
  if (const auto known = done.find(id); known != done.end()) return known->second;
  const Term& term = terms_[id];
  if (!term.streamed || term.kind != Term::Kind::kOp) return id;
  Dims operands = term.operands;
  for (TermId& operand : operands) operand = Substitute(operand, done);
  return done[id] = Op(term.opcode, term.type, std::move(operands), term.attrs);
}

TermId Terms::Unrounded(TermId id, const Instruction& dot) {
  using enum Opcode;
  constexpr Opcode kScaling[] = {kConvert, kDivide, kMultiply, kSelect};
  absl::flat_hash_map<TermId, TermId> wide, widened;
  const auto is_ready = [&](TermId x) { return !terms_[x].streamed || wide.contains(x); };
  // Operands come before their readers.
  for (TermId each = 0; each <= id; ++each) {
    const Term& term = terms_[each];
    if (term.kind == Term::Kind::kProduct && term.source == &dot) wide[each] = each;
    if (!term.streamed || std::ranges::count(kScaling, term.opcode) == 0 ||
        !IsAttentionType(term.type) || !std::ranges::all_of(term.operands, is_ready)) {
      continue;
    }
    Dims operands = term.operands;
    for (TermId& x : operands) {
      if (IsFloat(terms_[x].type)) x = wide.contains(x) ? wide[x] : Convert(x, ElementType::kF32);
    }
    wide[each] = term.is(kConvert) ? operands[0] : Op(term.opcode, ElementType::kF32, operands);
    if (term.type == ElementType::kF32) widened[each] = wide[each];
  }
  return Substitute(id, widened);
}

std::optional<double> Terms::ValueOf(TermId id) const {
  if (!terms_[id].is(Opcode::kConstant)) return std::nullopt;
  return terms_[id].attrs.as<ConstantAttrs>().value->GetDouble(0);
}

bool Terms::VariesByKey(TermId id) const {
  return region_.axes.Meet(terms_[id].axes, region_.keys);
}

bool Terms::IsWide(DimSpan axes) const {
  return region_.axes.Meet(axes, region_.keys) && region_.axes.Meet(axes, region_.queries);
}

// Recursive, to a fixed depth beyond the region's members.
TermId Terms::Of(Instruction& value, DimSpan layout, int depth) {
  const Dims refined = region_.axes.Refined(layout);
  if (const auto known = found_.find({&value, refined}); known != found_.end())
    return known->second;
  const std::optional<TermId> inside = Inside(value, refined, depth + 1);
  return found_[{&value, refined}] = inside ? *inside : Array(&value, refined);
}

std::optional<TermId> Terms::Inside(Instruction& value, const Dims& layout, int depth) {
  ScoreAxes& axes = region_.axes;
  if (region_.IsProduct(value)) {
    return Convert(Intern({.kind = Term::Kind::kProduct,
                           .source = &value,
                           .axes = region_.space,
                           .streamed = true,
                           .needs = NeedsOf(value)}),
                   value.type());
  }
  if (const std::optional<Literal> splat = SplatValue(value)) return Constant(*splat);
  const bool is_worth_it = (IsWide(layout) || value.is(Opcode::kBroadcast)) &&
                           depth < kDeepestTerm && terms_.size() < kMostTerms &&
                           std::ranges::all_of(value.operands(), HasWholeBytes);
  if (!is_worth_it && !region_.layouts.contains(&value)) return std::nullopt;

  if (Rearranges(value) || value.is(Opcode::kBroadcast)) {
    const std::optional<Dims> before = axes.OfOperand(value, layout);
    return before ? std::optional(Of(*value.operand(0), *before, depth)) : std::nullopt;
  }
  if (!KeepsPlaces(value)) {
    if (!value.is(Opcode::kIota) && !Has(value, kMovesData)) return std::nullopt;
    const std::optional<std::vector<Dims>> by_dim = axes.ByDim(layout, value.dims());
    if (!by_dim) return std::nullopt;
    return value.is(Opcode::kIota)
               ? Position(value.type(), (*by_dim)[value.as<IotaAttrs>().dimension])
               : TraceMovedMask(*this, value, *by_dim);
  }
  Dims operands;
  for (Instruction* operand : value.operands()) {
    operands.push_back(Of(*operand, operand->shape.rank() > 0 ? layout : Dims(), depth));
  }
  return Like(value, std::move(operands));
}

OnAxes Terms::Materialize(Builder& b, TermId id) {
  if (const auto known = materialized_.find(id); known != materialized_.end()) return known->second;
  const ScoreAxes& axes = region_.axes;
  const Term& term = terms_[id];
  OnAxes made = {.axes = axes.Refined(term.axes)};
  if (term.kind == Term::Kind::kArray) {
    made = axes.Unfold(b, term.source, term.axes);
  } else if (term.kind == Term::Kind::kPosition) {
    made = axes.Unfold(b, b.Iota({term.type, {axes.SizeOf(term.axes)}}, 0), term.axes);
  } else {
    Instructions operands;
    for (const TermId operand : term.operands) {
      operands.push_back(Materialize(b, operand).Spread(b, made.axes, axes.sizes()));
    }
    const Shape shape = {term.type, Pick(axes.sizes(), made.axes)};
    made.value = term.kind == Term::Kind::kLookup ? GatherAt(b, term.source, operands)
                                                  : b.Add(term.opcode, shape, operands, term.attrs);
  }
  return materialized_[id] = made;
}

}  // namespace meshloom::attention
