// Complex numbers, transforms and factorizations, of values for which every step is exact.

#include <algorithm>

#include "ir/ops/linalg/matrices.h"
#include "ir/rewrite.h"
#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using math::Expr;

Expr Whole(Scope& s, const Dims& sizes) {
  return {s.b, s.Shaped(Shape(ElementType::kF32, sizes), kSmall).op};
}

// Some batch dimensions, and then `last`.
Dims BatchOf(Scope& s, const Dims& last) {
  Dims sizes = s.draw.Sizes(s.draw.Integer(0, 2));
  for (int64_t& size : sizes) size = std::min<int64_t>(size, 6);
  return Concat(sizes, last);
}

Expr Constrained(Scope& s, Expr x) {
  return s.draw.Chance(0.5) ? x.With(s.Constrain(x.get(), s.AnyLayout(x.shape()))) : x;
}

// The roots of unity of these lengths are whole.
void Transforms(Scope& s) {
  const Dims lengths = {s.draw.OneOf<int64_t>({1, 2, 4}), s.draw.OneOf<int64_t>({2, 4})};
  const Dims sizes = BatchOf(s, lengths);
  const Expr re = Whole(s, sizes), im = Whole(s, sizes);
  const Expr z = Constrained(s, math::Apply(Opcode::kComplex, {re, im}));
  const FftType type = s.draw.OneOf({FftType::kForward, FftType::kInverse});
  const Expr spectrum = Constrained(
      s, z.With(s.b.Add(Opcode::kFft, {(z * Conj(z + re)).get()}, FftAttrs{type, lengths})));
  s.Keep({((Real(spectrum) - Imag(spectrum)) * 16).get(), 2 * 16 * 16 * 4 * kSmall * kSmall});
}

void Substitution(Scope& s) {
  const int64_t n = s.draw.Integer(1, 3), count = s.draw.Integer(1, 6);
  const SolveAttrs attrs = {s.draw.Chance(0.5), s.draw.Chance(0.5), /*unit_diagonal=*/true,
                            s.draw.OneOf({Transposition::kNone, Transposition::kTranspose})};
  const Dims batch = BatchOf(s, {});
  const Expr a = Whole(s, Concat(batch, {n, n}));
  const Expr b = Whole(s, Concat(batch, attrs.left_side ? Dims{n, count} : Dims{count, n}));
  s.Keep({s.b.Add(Opcode::kTriangularSolve, {a.get(), b.get()}, attrs), std::pow(kSmall + 1, n)});
}

// Of diagonal matrices.
void Factorization(Scope& s) {
  const int64_t n = s.draw.Integer(1, 4);
  const Expr roots = Abs(Whole(s, BatchOf(s, {1, n}))) + 1;
  Instruction* a = Constrained(s, math::Identity(roots, n, n) * roots * roots).get();
  const Opcode opcode =
      s.draw.OneOf({Opcode::kCholesky, Opcode::kEigh, Opcode::kLu, Opcode::kQr, Opcode::kSvd});
  Instructions results = ResultsOf(s.b, s.b.Add(opcode, {a}));
  if (opcode == Opcode::kQr) results[1] = s.b.Add(Opcode::kReflect, {results[0], results[1], a});
  for (Instruction* result : results) s.Keep({result, (kSmall + 1) * (kSmall + 1)});
}

}  // namespace

Makers ScienceMakers() { return {{3, Transforms}, {2, Substitution}, {5, Factorization}}; }

}  // namespace meshloom::random_programs
