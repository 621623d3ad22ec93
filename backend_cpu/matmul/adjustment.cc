#include "backend_cpu/matmul/adjustment.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace meshloom::cpu {
namespace {

class AdjustmentBuilder {
 public:
  AdjustmentBuilder(const MatrixProduct& product, ElementType type) : type_(type) {
    Dims& dims = result_.program.dims;
    dims = product.lhs.dims;
    dims.back() = product.rhs.dims.back();
    result_.parameters = {{product.lhs.type}, {product.rhs.type}};
  }

  IndexMap Parameter(const View& view, Access access = Access::kRead) {
    Dims strides(result_.program.dims.size());
    if (view.element_count() > 1) std::ranges::copy_backward(view.strides, strides.end());
    result_.parameters.push_back({view.type, access});
    return {static_cast<int>(result_.parameters.size() - 1), {0, strides}};
  }

  ValueId Add(decltype(Value::op) op) {
    result_.program.values.push_back({type_, std::move(op)});
    return result_.program.values.size() - 1;
  }

  ValueId Load(const View& view) { return Add(LoadOp{Parameter(view)}); }
  ValueId Apply(Opcode opcode, auto... operands) { return Add(ComputeOp{opcode, {operands...}}); }

  ValueId Constant(double x) {
    return Add(ConstantOp{type_ == ElementType::kF64   ? std::bit_cast<uint64_t>(x)
                          : type_ == ElementType::kF32 ? std::bit_cast<uint32_t, float>(x)
                                                       : static_cast<uint32_t>(int64_t(x))});
  }

  ValueId Activate(Activation activation, ValueId x) {
    using enum Opcode;
    if (activation == Activation::kNone) return x;
    if (activation == Activation::kRelu) return Apply(kMaximum, x, Constant(0));
    constexpr double kRootOfTwoOverPi = 0.7978845608028654;
    ValueId y = Apply(kMultiply, x, x);
    y = Apply(kMultiply, y, Constant(0.044715 * kRootOfTwoOverPi));
    y = Apply(kAdd, y, Constant(kRootOfTwoOverPi));
    y = Apply(kTanh, Apply(kMultiply, y, x));
    y = Apply(kAdd, y, Constant(1));
    y = Apply(kMultiply, y, Constant(0.5));
    return Apply(kMultiply, y, x);
  }

  Adjustment& result() { return result_; }

 private:
  ElementType type_;
  Adjustment result_;
};

}  // namespace

bool IsBare(const MatrixProduct& product) {
  return product.scale == 1 && !product.lhs_scale && !product.rhs_scale && !product.addend &&
         !product.bias && product.activation == Activation::kNone;
}

std::optional<Adjustment> AdjustmentOf(const MatrixProduct& product, ElementType accumulator) {
  if (IsBare(product) && !product.out) return std::nullopt;
  AdjustmentBuilder b(product, accumulator);
  // The addend may be `out`, which is safe: all that is stored is one value, computed from it.
  std::optional<IndexMap> out;
  if (product.out) out = b.Parameter(*product.out, Access::kWrite);
  ValueId x = b.Add(ArgumentOp{});
  if (product.scale != 1) x = b.Apply(Opcode::kMultiply, x, b.Constant(product.scale));
  if (product.lhs_scale) x = b.Apply(Opcode::kMultiply, x, b.Load(*product.lhs_scale));
  if (product.rhs_scale) x = b.Apply(Opcode::kMultiply, x, b.Load(*product.rhs_scale));
  if (product.addend) x = b.Apply(Opcode::kAdd, x, b.Load(*product.addend));
  if (product.bias) x = b.Apply(Opcode::kAdd, x, b.Load(*product.bias));
  x = b.Activate(product.activation, x);

  Adjustment& result = b.result();
  if (out) result.program.stores.push_back({*out, x});
  if (product.epilogue && !IsBare(product)) {
    result.program.stores.push_back({{static_cast<int>(result.parameters.size())}, x});
  }
  return std::move(result);
}

}  // namespace meshloom::cpu
