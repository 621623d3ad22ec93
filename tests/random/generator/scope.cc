#include "tests/random/generator/scope.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "ir/ops/composite/parts.h"
#include "ir/values/narrow_float.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

// Keeps each program to milliseconds.
constexpr int64_t kMaxElements = 6000;

const Makers& AllMakers() {
  static const auto* const all = [] {
    auto* makers = new Makers();
    for (const Makers& family :
         {ElementwiseMakers(), MovementMakers(), ReductionMakers(), ContractionMakers(),
          ComputedOperandMakers(), ControlFlowMakers(), ManualMakers(), RealMakers(),
          OrderedMakers(), ScannedMakers(), OffloadMakers(), InPlaceMakers(), PairMakers(),
          WaitingMakers(), ScienceMakers()}) {
      for (const Maker& maker : family) makers->insert(makers->end(), maker.weight, maker);
    }
    return makers;
  }();
  return *all;
}

}  // namespace

double ExactLimit(ElementType type) {
  return IsFloat(type) ? std::ldexp(2, std::min(FormatOf(type).mantissa_bits, 21)) : HUGE_VAL;
}

Scope::Scope(Computation& computation, Draw& draw, Place place)
    : b(computation), draw(draw), place(std::move(place)) {}

Scope Scope::Inner(Computation& computation) const {
  return {computation, draw, {place.meshes, place.manual, place.in_step, place.depth + 1}};
}

void Scope::Grow(int steps) {
  const size_t goal = values_.size() + steps;
  // A maker declines where its op does not fit.
  for (int tries = 0; tries < 4 * steps && values_.size() < goal && status().ok(); ++tries) {
    AllMakers()[draw.Integer(0, AllMakers().size() - 1)].make(*this);
  }
}

bool Scope::Fits(const Dims& sizes) const {
  return sizes.size() <= 6 && Product(sizes) <= kMaxElements * draw.scale();
}

void Scope::Keep(Value value) {
  if (!values_.empty() && !Fits(value.dims())) return;
  // It may be joined to a real value, whose zeros have a known sign.
  if (draw.real() && !value.real()) value = Settled(value);
  if (draw.Chance(0.25)) {
    Sharding sharding = AnyLayout(value.shape());
    for (DimSharding& dim : sharding.dims) dim.open = draw.Chance(0.1);
    value.op = Constrain(value.op, std::move(sharding));
  }
  values_.push_back(value);
}

Instruction* Scope::Constrain(Instruction* op, Sharding sharding) {
  if (place.meshes[0]->devices.size() == 1) return op;
  Instruction* constraint = b.Unary(kShardingConstraint, op);
  constraint->shardings = {std::make_shared<Sharding>(std::move(sharding))};
  return constraint;
}

Sharding Scope::AnyLayout(const Shape& shape) {
  const bool main_mesh = !place.manual.empty() || draw.Chance(0.7);
  const MeshPtr mesh = main_mesh ? place.meshes[0] : draw.OneOf(place.meshes);
  Sharding sharding = draw.Layout(mesh, shape.rank(), place.manual);
  const bool summable = IsFloat(shape.type()) ? !draw.real() : shape.type() != ElementType::kPred;
  if (shape.rank() > 0 && summable && draw.Chance(0.04)) {
    sharding.unreduced = std::exchange(sharding.dims[0].axes, {});
    std::ranges::sort(sharding.unreduced);
    sharding.unreduced = MergeAxes(sharding.unreduced);
  }
  return sharding;
}

Value Scope::Parameter(const Shape& shape, int64_t low, int64_t high, bool real) {
  Instruction* parameter = b.Parameter(shape, absl::StrCat("arg", place.arguments->size()));
  if (shape.type() == ElementType::kPred) low = 0, high = 1;
  real &= draw.real() && IsFloat(shape.type());
  Literal& data = place.arguments->emplace_back();
  if (!draw.full_size()) data = real ? draw.Reals(shape) : IntegerLiteral(shape, low, high, draw);
  if (place.meshes[0]->devices.size() > 1 && draw.Chance(0.8)) {
    parameter->shardings = {std::make_shared<Sharding>(AnyLayout(shape))};
  }
  return {parameter, real ? kUnbounded : static_cast<double>(std::max(-low, high))};
}

Value Scope::Any() {
  const int64_t last = values_.size() - 1;
  return values_[draw.Chance(0.55) ? last : draw.Integer(0, last)];
}

Value Scope::AnyOfRank(int64_t min_rank) {
  const Value value = Any();
  return value.rank() >= min_rank ? value : Resized(value, draw.Sizes(min_rank));
}

Value Scope::Shaped(const Shape& shape, double bound) {
  std::vector<Value> matches = values_;
  std::erase_if(matches, [&](const Value& value) { return value.dims() != shape.dims(); });
  if (!matches.empty() && draw.Chance(0.6)) return Fitted(draw.OneOf(matches), shape, bound);
  if (draw.Chance(0.1)) {
    const int64_t scalar = draw.Integer(-2, 4);
    return Bounded({b.FillInteger(shape, scalar), 4}, bound);
  }
  if (place.arguments != nullptr && draw.Chance(0.8)) {
    const int64_t largest = IsFloat(shape.type()) ? std::min(bound, 4.0) : 9;
    return Parameter(shape, -largest, largest, /*real=*/bound >= kUnbounded);
  }
  return Fitted(Any(), shape, bound);
}

Instruction* Scope::Indices(const Shape& shape, int64_t low, int64_t high) {
  if (place.arguments != nullptr && draw.Chance(0.6)) return Parameter(shape, low, high).op;
  const Shape words = shape.WithType(ElementType::kU32);
  Instruction* seed = Shaped(words).op;
  Instruction* mixed = b.Binary(kAdd, seed, FlatPositions(words, RowMajorStrides(shape.dims()), b));
  mixed = b.Binary(kMultiply, mixed, b.FillInteger(words, 2654435761));
  mixed = b.Binary(kRemainder, mixed, b.FillInteger(words, high - low + 1));
  mixed = b.Convert(mixed, shape.type());
  return b.Binary(kAdd, mixed, b.FillInteger(shape, low));
}

Value Scope::Resized(Value value, const Dims& sizes) {
  if (value.dims() == sizes) return value;
  if (value.shape().element_count() == 0 || Product(sizes) == 0) {
    return {b.FillInteger(value.shape().WithDims(sizes), 1), 1};
  }
  Instruction* x = value.op;
  const int64_t common = std::min<int64_t>(value.rank(), sizes.size());
  const Dims from = draw.Choose(value.rank(), common);
  const Dims to = draw.Choose(sizes.size(), common);
  std::vector<SliceRange> ranges(value.rank(), {0, 1, 1});
  for (int64_t i = 0; i < common; ++i)
    ranges[from[i]].limit = std::min(x->shape.dim(from[i]), sizes[to[i]]);
  x = b.Slice(x, ranges);
  x = b.Reshape(x, Pick(x->dims(), from));
  for (int64_t dim = 0; dim < common; ++dim) {
    const int64_t size = sizes[to[dim]];
    const int64_t copies = std::min<int64_t>(CeilDiv(size, x->shape.dim(dim)), 3);
    x = b.Concatenate(Instructions(copies, x), dim);
    x = b.PadInDim(x, b.FillInteger(Shape::Scalar(x->type()), 1), dim, size - x->shape.dim(dim), 0);
  }
  return {b.Broadcast(x, sizes, to), std::max(value.bound, 1.0)};
}

Value Scope::Cast(Value value, ElementType type) {
  if (value.type() == type) return value;
  if (!IsFloat(type)) return {b.Convert(value.op, type)};
  if (value.type() == ElementType::kPred) return {b.Convert(value.op, type), 1};
  if (IsInteger(value.type())) {
    const int64_t modulus = std::min<int64_t>(ExactLimit(type), 23);
    Instruction* small = b.Binary(kRemainder, value.op, b.FillInteger(value.shape(), modulus));
    return {b.Convert(small, type), modulus - 1.0};
  }
  if (value.real()) return {b.Convert(value.op, type), kUnbounded};
  // A convert always rounds, and rounds one way, so it may go past what is exact.
  const double largest = IsFloat8(type) ? 256 : 30000;
  if (value.bound > largest) value = Bounded(value, ExactLimit(type));
  return {b.Convert(value.op, type), value.bound * (value.bound > ExactLimit(type) ? 1.25 : 1)};
}

Value Scope::Bounded(Value value, double bound) {
  if (!IsFloat(value.type()) || value.bound <= bound) return value;
  if (value.real()) return Bounded(Cast({BitsOf(value)}, value.type()), bound);
  bound = std::floor(std::min(bound, kSmall));
  return {b.Binary(kRemainder, value.op, b.Fill(value.shape(), bound + 1)), bound};
}

Value Scope::Fitted(Value value, const Shape& shape, double bound) {
  return Bounded(Cast(Resized(value, shape.dims()), shape.type()), bound);
}

Value Scope::Summable(Value value, double terms) {
  if (2 * terms > ExactLimit(value.type())) value = Cast(value, ElementType::kF32);
  return Bounded(value, ExactLimit(value.type()) / std::max(terms, 1.0));
}

Value Scope::Settled(Value value) {
  if (!IsFloat(value.type())) return value;
  if (value.real()) {
    Instruction* is_nan = b.Compare(Comparison::kNe, value.op, value.op);
    return {b.Select(is_nan, b.Fill(value.shape(), NAN), value.op), kUnbounded};
  }
  Instruction* zero = b.Fill(value.shape(), 0);
  return {b.Select(b.Compare(Comparison::kEq, value.op, zero), zero, value.op), value.bound};
}

Instruction* Scope::BitsOf(Value value) {
  if (IsNibble(value.type())) return b.BitcastConvert(value.op, ElementType::kS4);
  // A NaN that passes through arithmetic may change, so it is replaced after the cast.
  const ElementType bits = SignedOfWidth(ByteWidth(value.type()));
  if (!value.real()) return b.BitcastConvert(Settled(value).op, bits);
  return b.Select(b.Compare(Comparison::kNe, value.op, value.op),
                  b.FillInteger(value.shape().WithType(bits), -1),
                  b.BitcastConvert(value.op, bits));
}

Opcode AnyOp(Draw& draw, ElementType type, bool (*filter)(const OpInfo&)) {
  std::vector<Opcode> opcodes;
  for (const OpInfo& info : AllOps()) {
    const bool plain = info.arity <= 2 && info.default_attrs == nullptr &&
                       info.opcode != kConvert && info.opcode != kIsFinite && !info.gone_by;
    const bool takes_type = info.types.contains(type);
    if (Has(info.opcode, kElementwise) && plain && takes_type && filter(info)) {
      opcodes.push_back(info.opcode);
    }
  }
  return draw.OneOf(opcodes);
}

std::pair<Builder, Instructions> Function(Scope& s, const std::vector<ElementType>& types) {
  Builder b(*s.b.computation().parent().AddComputation("function"));
  Instructions parameters;
  for (ElementType type : types) parameters.push_back(b.Parameter(Shape::Scalar(type)));
  return {b, parameters};
}

Opcode AnyCombiner(Draw& draw, ElementType type) {
  if (type == ElementType::kPred) return draw.OneOf({kAnd, kOr, kXor, kMaximum});
  if (IsFloat(type) || draw.Chance(0.7)) return draw.OneOf({kAdd, kAdd, kAdd, kMaximum, kMinimum});
  return draw.OneOf({kMultiply, kAnd, kOr, kXor});
}

}  // namespace meshloom::random_programs
