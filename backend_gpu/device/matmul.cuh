// The matrix products that cuBLASLt has no algorithm for, with any strides.

template <class T> struct Matrices {
  T* data;
  s64 row_stride;
  s64 column_stride;
  s64 batch_stride;

  INLINE T& operator()(s64 batch, s64 row, s64 column) const {
    return data[batch * batch_stride + row * row_stride + column * column_stride];
  }
};

// The host fills this in, eight bytes a field. Absent operands are null.
template <class A, class B, class Out> struct Product {
  Matrices<const A> lhs;
  Matrices<const B> rhs;
  Matrices<Out> out;
  Matrices<const Out> addend;
  const Out* bias;
  const f32* lhs_scale;
  const f32* rhs_scale;
  s64 m, n, k;
  f64 scale;
  enum : s64 { kNone, kRelu, kGeluTanh } activation;

  INLINE Sizes sizes() const { return {0, u32(m), u32(n), u32(k)}; }

  // An element at a time, since strides and alignments are not known when this is compiled.
  template <class Sum, bool kRight> INLINE auto side() const {
    return operand<!kRight, 1, 1>([*this](u32 batch, u32 row, u32 k) {
      return [=](u32, u32) {
        return [=] {
          if constexpr (kRight) return Pack<Sum, 1>{{widen(rhs(batch, k, row))}};
          else return Pack<Sum, 1>{{widen(lhs(batch, row, k))}};
        };
      };
    });
  }

  template <class Sum> INLINE auto finish() const {
    Sum factor = scale;
    if (lhs_scale) factor *= *lhs_scale;
    if (rhs_scale) factor *= *rhs_scale;
    return epilogue<false, 1>([*this, factor](u32 batch, u32 row, u32 column, Pack<Sum, 1> sum) {
      Sum x = hlo::multiply(sum.at[0], factor);
      if (addend.data) x = hlo::add(x, Sum(widen(addend(batch, row, column))));
      if (bias) x = hlo::add(x, Sum(widen(bias[column])));
      if (activation == kRelu) x = hlo::maximum(x, Sum(0));
      if constexpr (hlo::kIsFloat<Sum>) {
        if (activation == kGeluTanh) {
          x *= Sum(0.5) * (1 + tanh(Sum(0.7978845608028654) * x * (1 + Sum(0.044715) * x * x)));
        }
      }
      out(batch, row, column) = narrow<Out>(x);
    });
  }
};
