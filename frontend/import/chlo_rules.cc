// CHLO's ops that HLO lacks, as formulas of those that it has.

#include <cmath>

#include "frontend/import/op_import.h"
#include "ir/math/special_functions.h"

namespace meshloom::mlir {
namespace {

using math::Expr;

bool AreAlike(const OpImport& op, size_t count, bool (*takes)(ElementType)) {
  return op.operands.size() == count && takes(op.operands[0]->type()) &&
         op.operands.back()->shape == op.operands[0]->shape;
}

template <Expr (*kFunction)(Expr), bool (*kTakes)(ElementType) = IsFloat>
Instruction* Unary(OpImport& op) {
  return AreAlike(op, 1, kTakes) ? kFunction({op.b, op.operands[0]}).get() : nullptr;
}

template <Expr (*kFunction)(Expr, Expr)>
Instruction* Binary(OpImport& op) {
  return AreAlike(op, 2, IsFloat) ? kFunction({op.b, op.operands[0]}, {op.b, op.operands[1]}).get()
                                  : nullptr;
}

Expr Square(Expr x) {
  if (!IsComplex(x.type())) return x * x;
  const Expr re = Real(x), im = Imag(x);
  // Equal parts cancel, even where their sum overflows.
  const Expr difference = Where(IsFinite(re) & (Abs(re) == Abs(im)), 0, (re - im) * (re + im));
  return math::Apply(Opcode::kComplex, {difference, 2 * (re * im)});
}

Expr IsPositiveInf(Expr x) { return x == HUGE_VAL; }
Expr IsNegativeInf(Expr x) { return x == -HUGE_VAL; }

// Neighbouring floats of one sign have neighbouring bits.
Expr NextAfter(Expr x, Expr toward) {
  Builder& b = x.builder();
  const auto as_float = [&](Expr bits) { return x.With(b.BitcastConvert(bits.get(), x.type())); };
  const Expr bits = x.Bits();
  const FloatFormat format = FormatOf(x.type());
  const Expr grows = format.has_zero() ? (toward > x) == (x > 0) : toward > x;
  Expr next = as_float(Where(grows, bits + 1, bits - 1));
  if (format.has_zero()) {
    const Expr smallest = as_float(bits.Filled(1));
    next = Where(x == 0, Where(toward > 0, smallest, -smallest), next);
    // Where there is no -0, its bits are a NaN.
    if (!format.has_minus_zero()) next = Where(IsNan(next), 0, next);
  }
  return Where(IsNan(x) | IsNan(toward), NAN, Where(x == toward, toward, next));
}

Instruction* TopK(OpImport& op) {
  op.Optional("is_stable");
  return op.Emit(Opcode::kTopK, TopKAttrs{op.Integer("k"), op.Integer("largest", 1) != 0});
}

Instruction* ConstantLike(OpImport& op) {
  const Attribute* value = op.Optional("value");
  if (value == nullptr || !op.shape.is_array()) return nullptr;
  if (value->kind == Attribute::Kind::kFloat) return op.b.Fill(op.shape, value->number);
  return value->kind == Attribute::Kind::kInteger ? op.b.FillInteger(op.shape, value->integer)
                                                  : nullptr;
}

// chlo.broadcast_add is stablehlo.add, once its operands have one size.
Instruction* Broadcasting(OpImport& op) {
  const Dims places = op.List("broadcast_dimensions");
  const int64_t rank = op.shape.rank();
  for (Instruction*& x : op.operands) {
    const int64_t own = x->shape.rank();
    if (own > rank || !op.ok()) return nullptr;
    x = Stretch(op, x, op.shape.dims(),
                own < rank && places.size() == own ? places : Sequence(rank - own, rank));
  }
  Fields others = op.source.attributes;
  std::erase_if(others, [](const Field& field) { return field.name == "broadcast_dimensions"; });
  const absl::string_view base = op.name.substr(op.name.find('_') + 1);
  const bool is_chlo = base == "next_after" || base == "polygamma" || base == "zeta";
  return op.ok() ? *op.RunAs(absl::StrCat(is_chlo ? "chlo." : "stablehlo.", base), others)
                 : nullptr;
}

constexpr OpRule kChloRules[] = {
    {"chlo.bessel_i1e", Unary<math::BesselI1e>},
    {"chlo.broadcast_add", Broadcasting},
    {"chlo.broadcast_and", Broadcasting},
    {"chlo.broadcast_atan2", Broadcasting},
    {"chlo.broadcast_compare", Broadcasting},
    {"chlo.broadcast_complex", Broadcasting},
    {"chlo.broadcast_divide", Broadcasting},
    {"chlo.broadcast_maximum", Broadcasting},
    {"chlo.broadcast_minimum", Broadcasting},
    {"chlo.broadcast_multiply", Broadcasting},
    {"chlo.broadcast_next_after", Broadcasting},
    {"chlo.broadcast_or", Broadcasting},
    {"chlo.broadcast_polygamma", Broadcasting},
    {"chlo.broadcast_power", Broadcasting},
    {"chlo.broadcast_remainder", Broadcasting},
    {"chlo.broadcast_select", Broadcasting},
    {"chlo.broadcast_shift_left", Broadcasting},
    {"chlo.broadcast_shift_right_arithmetic", Broadcasting},
    {"chlo.broadcast_shift_right_logical", Broadcasting},
    {"chlo.broadcast_subtract", Broadcasting},
    {"chlo.broadcast_xor", Broadcasting},
    {"chlo.broadcast_zeta", Broadcasting},
    {"chlo.conj", Unary<math::Conj, IsArrayType>},
    {"chlo.constant_like", ConstantLike},
    {"chlo.digamma", Unary<math::Digamma>},
    {"chlo.erf_inv", Unary<math::ErfInverse>},
    {"chlo.erfc", Unary<math::Erfc>},
    {"chlo.is_inf", Unary<math::IsInf>},
    {"chlo.is_neg_inf", Unary<IsNegativeInf>},
    {"chlo.is_pos_inf", Unary<IsPositiveInf>},
    {"chlo.lgamma", Unary<math::LogGamma>},
    {"chlo.next_after", Binary<NextAfter>},
    {"chlo.polygamma", Binary<math::Polygamma>},
    {"chlo.square", Unary<Square, IsArrayType>},
    {"chlo.top_k", TopK},
    {"chlo.zeta", Binary<math::Zeta>},
};

}  // namespace

absl::Span<const OpRule> ChloRules() { return kChloRules; }

}  // namespace meshloom::mlir
