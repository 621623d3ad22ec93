#pragma once

// Formulas over a Builder, written as in NumPy. Operands broadcast from their last dimension, a
// number takes the type of the array beside it, a real array beside a complex one is converted, and
// negative dimension numbers count from the end.

#include <cstdint>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "ir/builder.h"

namespace meshloom::math {

class Expr {
 public:
  Expr(double number) : number_(number) {}  // Implicit. It can only be an operand beside an array.
  Expr(Builder& builder, Instruction* value) : builder_(&builder), value_(value) {}

  bool is_number() const { return value_ == nullptr; }
  double number() const { return number_; }
  Builder& builder() const { return *builder_; }
  Instruction* get() const { return value_; }
  Expr With(Instruction* other) const { return {*builder_, other}; }

  const Shape& shape() const { return value_->shape; }
  ElementType type() const { return value_->type(); }
  const Dims& dims() const { return value_->dims(); }
  int64_t rank() const { return shape().rank(); }
  int64_t Axis(int64_t dim) const { return dim < 0 ? dim + rank() : dim; }
  int64_t dim(int64_t dim) const { return shape().dim(Axis(dim)); }

  Expr As(ElementType type) const { return With(builder_->Convert(value_, type)); }
  Expr Bits() const;                // As signed integers.
  Expr Scalar(double value) const;  // Of this type.
  Expr Filled(double value) const { return With(builder_->Fill(shape(), value)); }

 private:
  Builder* builder_ = nullptr;
  Instruction* value_ = nullptr;
  double number_ = 0;
};
using Exprs = std::vector<Expr>;

Exprs ExprsOf(Builder& b, InstructionSpan values);
Instructions ValuesOf(const Exprs& exprs);

Expr Apply(Opcode opcode, const Exprs& operands);  // An elementwise op.
Expr Compare(Comparison direction, Expr a, Expr b);
Expr Where(Expr condition, Expr on_true, Expr on_false);

Expr operator-(Expr x);
Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
Expr operator/(Expr a, Expr b);
Expr operator!(Expr x);
Expr operator&(Expr a, Expr b);
Expr operator|(Expr a, Expr b);
Expr operator^(Expr a, Expr b);
inline Expr operator==(Expr a, Expr b) { return Compare(Comparison::kEq, a, b); }
inline Expr operator!=(Expr a, Expr b) { return Compare(Comparison::kNe, a, b); }
inline Expr operator<(Expr a, Expr b) { return Compare(Comparison::kLt, a, b); }
inline Expr operator<=(Expr a, Expr b) { return Compare(Comparison::kLe, a, b); }
inline Expr operator>(Expr a, Expr b) { return Compare(Comparison::kGt, a, b); }
inline Expr operator>=(Expr a, Expr b) { return Compare(Comparison::kGe, a, b); }

inline Expr Abs(Expr x) { return Apply(Opcode::kAbs, {x}); }
inline Expr Cos(Expr x) { return Apply(Opcode::kCos, {x}); }
inline Expr Exp(Expr x) { return Apply(Opcode::kExp, {x}); }
inline Expr Log(Expr x) { return Apply(Opcode::kLog, {x}); }
inline Expr Log1p(Expr x) { return Apply(Opcode::kLog1p, {x}); }
inline Expr Sin(Expr x) { return Apply(Opcode::kSin, {x}); }
inline Expr Sqrt(Expr x) { return Apply(Opcode::kSqrt, {x}); }
inline Expr Tan(Expr x) { return Apply(Opcode::kTan, {x}); }
inline Expr Atan2(Expr y, Expr x) { return Apply(Opcode::kAtan2, {y, x}); }
inline Expr Max(Expr a, Expr b) { return Apply(Opcode::kMaximum, {a, b}); }
inline Expr Min(Expr a, Expr b) { return Apply(Opcode::kMinimum, {a, b}); }
inline Expr Fma(Expr a, Expr b, Expr c) { return Apply(Opcode::kFma, {a, b, c}); }
inline Expr IsFinite(Expr x) { return Apply(Opcode::kIsFinite, {x}); }
inline Expr IsNan(Expr x) { return Compare(Comparison::kNe, x, x); }
Expr IsInf(Expr x);
Expr CopySign(Expr magnitude, Expr sign);  // `magnitude` must not be negative.

// These take real arrays too.
Expr Real(Expr x);
Expr Imag(Expr x);
Expr Conj(Expr x);
Expr SquaredAbs(Expr x);

// Between complex arrays and real ones whose last dimension is the two parts.
Expr ToPairs(Expr z);
Expr FromPairs(Expr pairs);

// Of the type, or of its parts.
double Epsilon(ElementType type);
double SmallestNormal(ElementType type);

Expr BroadcastTo(Expr x, const Dims& dims);
Expr Reshape(Expr x, Dims dims);
// Gives the last `count` dimensions these sizes, and keeps those before them.
Expr ReshapeLast(Expr x, int64_t count, DimSpan sizes);
Expr Slice(Expr x, int64_t dim, int64_t start, int64_t limit);
inline Expr SliceFrom(Expr x, int64_t dim, int64_t start) {
  return Slice(x, dim, start, x.dim(dim));
}
Expr At(Expr x, int64_t dim, Expr index);  // The dimension stays, with size 1.
Expr Join(const Exprs& parts, int64_t dim);
Expr PadTo(Expr x, int64_t dim, int64_t size);  // With zeros.
Expr Reverse(Expr x, DimSpan dims);
// The dimension stays, with size 1.
Expr ReduceOver(Opcode combiner, Expr x, int64_t dim);

// Builds one trip of a loop, and returns the next values of what is carried.
using LoopBody = absl::FunctionRef<Exprs(Expr trip, const Exprs& carried, const Exprs& fixed)>;
Exprs Loop(const std::string& name, int64_t trips, const Exprs& carried, const Exprs& fixed,
           LoopBody body);
// The same, but it also stops once the first carried value, a pred, is false.
Exprs LoopWhile(const std::string& name, int64_t most_trips, const Exprs& carried,
                const Exprs& fixed, LoopBody body);

}  // namespace meshloom::math
