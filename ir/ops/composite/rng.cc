#include "ir/ops/composite/rng.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/composite/parts.h"

namespace meshloom {
namespace {

using namespace shape_rules;

absl::StatusOr<Shape> RngBitGeneratorShape(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const Shape declared, Declared(query));
  if (declared.elements().size() != 2 || !declared.elements()[1].is_array()) {
    return BadInput("the result must be a tuple of the new state and an array");
  }
  const Shape& state = query.operands[0]->shape;
  if (state != Shape(ElementType::kU64, {2}) && state != Shape(ElementType::kU64, {3})) {
    return BadInput("the state is ", state.ToString(), ", but must be u64[2] or u64[3]");
  }
  return Shape::Tuple({state, declared.elements()[1]});
}

constexpr int kPhiloxRounds = 10;
constexpr std::array<uint32_t, 2> kPhiloxMultipliers = {0xD2511F53, 0xCD9E8D57};
constexpr std::array<uint32_t, 2> kPhiloxKeySteps = {0x9E3779B9, 0xBB67AE85};

constexpr int kThreefryRounds = 20;
constexpr uint32_t kThreefryParity = 0x1BD11BDA;
constexpr std::array<int, 8> kThreefryRotations = {13, 15, 26, 6, 17, 29, 16, 24};

// The first even dimension, or else the first of the longest. `sizes` is not empty.
int64_t ThreefryPairDim(DimSpan sizes) {
  const auto* even = std::find_if(sizes.begin(), sizes.end(), [](int64_t n) { return n % 2 == 0; });
  return (even != sizes.end() ? even : std::max_element(sizes.begin(), sizes.end())) -
         sizes.begin();
}

using enum Opcode;

// Unsigned arithmetic with operators, so that the generators read as they do in their paper.
// Braced lists are evaluated in order but operands are not, so no expression builds on both sides.
class Bits {
 public:
  Bits(Builder& b, Instruction* value) : b_(&b), value_(value) {}

  Instruction* value() const { return value_; }

  Bits Apply(Opcode opcode, const Bits& other) const {
    return {*b_, b_->Binary(opcode, value_, other.value_)};
  }
  Bits Apply(Opcode opcode, uint64_t number) const { return Apply(opcode, Number(number)); }
  Bits operator+(const auto& other) const { return Apply(kAdd, other); }
  Bits operator*(const auto& other) const { return Apply(kMultiply, other); }
  Bits operator^(const auto& other) const { return Apply(kXor, other); }
  Bits operator|(const auto& other) const { return Apply(kOr, other); }
  Bits operator<<(int count) const { return Apply(kShiftLeft, count); }
  Bits operator>>(int count) const { return Apply(kShiftRightLogical, count); }

  Bits As(ElementType type) const { return {*b_, b_->Convert(value_, type)}; }
  Bits Low() const { return As(ElementType::kU32); }
  Bits High() const { return (*this >> 32).Low(); }

  Bits JoinedWith(const Bits& high) const {
    const Bits upper = high.As(ElementType::kU64) << 32;
    return As(ElementType::kU64) | upper;
  }
  Bits RotatedLeft(int count) const {
    const Bits upper = *this << count;
    return upper | *this >> (32 - count);
  }
  // One if this is less than `other`, as it is when adding to `other` wrapped around.
  Bits CarryFrom(const Bits& other) const {
    return Bits(*b_, b_->Compare(Comparison::kLt, value_, other.value_)).As(ElementType::kU64);
  }
  // Chooses by one bit of this value.
  Bits Choose(int bit, const Bits& if_clear, const Bits& if_set) const {
    const Bits set = Low().Apply(kAnd, uint64_t{1} << bit).As(ElementType::kPred);
    return {*b_, b_->Select(set.value_, if_set.value_, if_clear.value_)};
  }

 private:
  Bits Number(uint64_t number) const {
    return {*b_, b_->FillInteger(Shape::Scalar(value_->type()), number)};
  }

  Builder* b_;
  Instruction* value_;
};

using State = std::vector<Bits>;

Bits Philox(State& state, const Shape& shape, Builder& b) {
  const bool wide = ByteWidth(shape.type()) == 8;
  const int block_bits = wide ? 1 : 2;
  const Bits position(
      b, FlatPositions(shape.WithType(ElementType::kU64), RowMajorStrides(shape.dims()), b));
  const Bits low = state[1] + (position >> block_bits);
  const Bits high = state[state.size() > 2 ? 2 : 0] + low.CarryFrom(state[1]);

  std::array<Bits, 4> x = {low.Low(), low.High(), high.Low(), high.High()};
  std::array<Bits, 2> key = {state[0].Low(), state[0].High()};
  for (int round = 0; round < kPhiloxRounds; ++round) {
    if (round > 0) key = {key[0] + kPhiloxKeySteps[0], key[1] + kPhiloxKeySteps[1]};
    x = {x[2].Apply(kMulHi, kPhiloxMultipliers[1]) ^ x[1] ^ key[0], x[2] * kPhiloxMultipliers[1],
         x[0].Apply(kMulHi, kPhiloxMultipliers[0]) ^ x[3] ^ key[1], x[0] * kPhiloxMultipliers[0]};
  }

  const Bits advanced = state[1] + CeilDiv(shape.element_count(), 1 << block_bits);
  if (state.size() > 2) state[2] = state[2] + advanced.CarryFrom(state[1]);
  state[1] = advanced;

  const Bits first = wide ? x[0].JoinedWith(x[1]) : position.Choose(0, x[0], x[1]);
  const Bits second = wide ? x[2].JoinedWith(x[3]) : position.Choose(0, x[2], x[3]);
  return position.Choose(block_bits - 1, first, second);
}

using Pair = std::array<Bits, 2>;

Pair Halves(const Bits& wide) { return {wide.Low(), wide.High()}; }

Pair ThreefryBlock(const Pair& key, const Pair& counter) {
  const std::array<Bits, 3> keys = {key[0], key[1], key[0] ^ key[1] ^ kThreefryParity};
  Pair x = {counter[0] + keys[0], counter[1] + keys[1]};
  for (int round = 0; round < kThreefryRounds; ++round) {
    x[0] = x[0] + x[1];
    x[1] = x[0] ^ x[1].RotatedLeft(kThreefryRotations[round % 8]);
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    x = {x[0] + keys[injection % 3], x[1] + (keys[(injection + 1) % 3] + injection)};
  }
  return x;
}

Bits Threefry(State& state, const Shape& shape, Builder& b) {
  const Shape counters = shape.WithType(ElementType::kU64);
  const bool wide = ByteWidth(shape.type()) == 8;
  const Pair key = Halves(state[0]);
  const Bits start = state[1];
  if (wide || shape.rank() == 0) {
    const Bits position(b, FlatPositions(counters, RowMajorStrides(shape.dims()), b));
    const Pair x = ThreefryBlock(key, Halves(start + position));
    state[1] = start + shape.element_count();
    return wide ? x[0].JoinedWith(x[1]) : x[0];
  }

  const int64_t dim = ThreefryPairDim(shape.dims());
  const Shape blocks = shape.WithDim(dim, CeilDiv(shape.dim(dim), 2));
  Dims strides = RowMajorStrides(blocks.dims());
  const Bits index(b, b.Iota(counters, dim));
  const Bits along = (index >> 1) * std::exchange(strides[dim], 0);
  const Bits across(b, FlatPositions(counters, strides, b));
  const Pair x = ThreefryBlock(key, Halves(start + (along + across)));
  state[1] = start + blocks.element_count();
  return index.Choose(0, x[0], x[1]);
}

// Turns rng-bit-generator into elementwise arithmetic on iotas, giving the bits in rng.h.
//
//   Before:  r = (u64[2], u32[8,4]) rng-bit-generator(state)
//   After:   n = the flat position of each element
//            r = tuple(advanced state, word n % 4 of philox(key, counter + n / 4))
//
// Each element computes its whole block. That repeats work, but it fuses into its reader and can be
// sharded in any way with no communication.
Instruction* ExpandRng(const Instruction& op, Builder& b) {
  State state;
  for (int64_t i = 0; i < op.operand(0)->shape.dim(0); ++i) {
    state.emplace_back(b, b.Reshape(b.SliceInDim(op.operand(0), 0, i, i + 1), {}));
  }
  const Shape& shape = op.shape.elements()[1];
  const bool threefry = op.as<RngAttrs>().algorithm == RngAlgorithm::kThreeFry;
  const Bits words = threefry ? Threefry(state, shape, b) : Philox(state, shape, b);
  Instruction* bits = words.As(UnsignedOfWidth(ByteWidth(shape.type()))).value();
  bits =
      IsFloat(shape.type()) ? b.BitcastConvert(bits, shape.type()) : b.Convert(bits, shape.type());

  Instructions parts;
  for (const Bits& part : state) parts.push_back(b.Reshape(part.value(), {1}));
  return b.Tuple({b.Concatenate(parts, 0), bits});
}

}  // namespace

Instructions Threefry2x32(Builder& b, InstructionSpan words) {
  const Pair x = ThreefryBlock({{{b, words[0]}, {b, words[1]}}}, {{{b, words[2]}, {b, words[3]}}});
  return {x[0].value(), x[1].value()};
}

OpInfo RngBitGeneratorOp() {
  return Op(kRngBitGenerator, "rng-bit-generator", 1, RngBitGeneratorShape)
      .With<RngAttrs>()
      .Decomposes({"expand-rng", ExpandRng});
}

}  // namespace meshloom
