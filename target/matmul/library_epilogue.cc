#include "target/matmul/library_epilogue.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/analysis/queries.h"

namespace meshloom {
namespace {

// The operand of a binary op that is not `one`.
Instruction* OtherOperand(const Instruction& op, const Instruction& one) {
  return op.operand(op.operand(0) == &one ? 1 : 0);
}

// Follows a chain of ops that each have one user. Once a step fails, all later ones do.
class Chain {
 public:
  explicit Chain(Instruction* start) : at_(start) {}

  Instruction* end() const { return at_; }

  Chain& Then(Opcode opcode) {
    at_ = at_ != nullptr ? OnlyUser(*at_) : nullptr;
    if (at_ != nullptr && !at_->is(opcode)) at_ = nullptr;
    return *this;
  }

  Chain& ThenWith(Opcode opcode, const Instruction& other) {
    const Instruction* before = at_;
    if (Then(opcode).at_ != nullptr && OtherOperand(*at_, *before) != &other) at_ = nullptr;
    return *this;
  }

  Chain& ThenWith(Opcode opcode, double constant) {
    const Instruction* before = at_;
    if (Then(opcode).at_ == nullptr) return *this;
    const std::optional<Literal> value = SplatValue(*OtherOperand(*at_, *before));
    if (!value || *value != Literal::Scalar(at_->type(), constant)) at_ = nullptr;
    return *this;
  }

 private:
  Instruction* at_;
};

// x * 0.5 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))), as JAX writes it.
Instruction* MatchGelu(const Instruction& x) {
  constexpr size_t kUsesInGelu = 5;
  if (x.is_root() || x.users().size() != kUsesInGelu) return nullptr;
  const auto square = std::ranges::find_if(x.users(), [](const Instruction* user) {
    return user->is(Opcode::kMultiply) && user->operand(0) == user->operand(1);
  });
  if (square == x.users().end()) return nullptr;
  return Chain(*square)
      .ThenWith(Opcode::kMultiply, x)
      .ThenWith(Opcode::kMultiply, 0.044715)
      .ThenWith(Opcode::kAdd, x)
      .ThenWith(Opcode::kMultiply, std::sqrt(2 / std::numbers::pi))
      .Then(Opcode::kTanh)
      .ThenWith(Opcode::kAdd, 1.0)
      .ThenWith(Opcode::kMultiply, 0.5)
      .ThenWith(Opcode::kMultiply, x)
      .end();
}

void MatchScale(LibraryEpilogue& epilogue) {
  Instruction* product = Chain(epilogue.result).Then(Opcode::kMultiply).end();
  if (product == nullptr) return;
  const std::optional<Literal> scale = SplatValue(*OtherOperand(*product, *epilogue.result));
  // A library that is given zero skips the product, and with it any NaN.
  if (!scale || scale->GetDouble(0) == 0) return;
  epilogue.scale = scale->GetDouble(0);
  epilogue.result = product;
}

// The last dimension has to be a column of the product, so a free one of the right operand.
bool IsBias(const Instruction& value, const Instruction& dot) {
  const DotAttrs& attrs = dot.as<DotAttrs>();
  const int64_t columns =
      dot.operand(1)->shape.rank() - attrs.rhs_batch.size() - attrs.rhs_contracting.size();
  return columns == 1 && value.is(Opcode::kBroadcast) &&
         value.as<DimensionsAttrs>().dimensions == Dims{dot.shape.rank() - 1};
}

}  // namespace

LibraryEpilogue MatchLibraryEpilogue(Instruction& dot,
                                     const std::function<bool(const Instruction&)>& accept_addend) {
  LibraryEpilogue epilogue{.result = &dot};
  // Libraries have the full epilogue for these types only.
  const bool full =
      IsFloat(dot.type()) && dot.type() != ElementType::kF64 && !IsFloat8(dot.operand(0)->type());
  if (full) MatchScale(epilogue);
  while (Instruction* sum = Chain(epilogue.result).Then(Opcode::kAdd).end()) {
    Instruction* term = OtherOperand(*sum, *epilogue.result);
    if (full && epilogue.bias == nullptr && IsBias(*term, dot)) {
      epilogue.bias = term->operand(0);
    } else if (epilogue.addend == nullptr && term != epilogue.result && accept_addend(*term)) {
      epilogue.addend = term;
    } else {
      break;
    }
    epilogue.result = sum;
  }
  if (!full) return epilogue;
  if (Instruction* relu = Chain(epilogue.result).ThenWith(Opcode::kMaximum, 0.0).end()) {
    epilogue.activation = LibraryEpilogue::Activation::kRelu;
    epilogue.result = relu;
  } else if (Instruction* gelu = MatchGelu(*epilogue.result)) {
    epilogue.activation = LibraryEpilogue::Activation::kGeluTanh;
    epilogue.result = gelu;
  }
  return epilogue;
}

}  // namespace meshloom
