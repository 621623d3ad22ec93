#include "ir/rng.h"

#include <array>
#include <bit>

#include "ir/evaluator/ops.h"
#include "ir/values/strided_copy.h"

namespace meshloom::evaluator {
namespace {

uint32_t Low(uint64_t x) { return x; }
uint32_t High(uint64_t x) { return x >> 32; }
uint64_t Join(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

std::array<uint32_t, 4> PhiloxBlock(uint64_t key, uint64_t low, uint64_t high) {
  std::array<uint32_t, 4> x = {Low(low), High(low), Low(high), High(high)};
  for (uint32_t round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t first = uint64_t{x[0]} * kPhiloxMultipliers[0];
    const uint64_t second = uint64_t{x[2]} * kPhiloxMultipliers[1];
    x = {High(second) ^ x[1] ^ (Low(key) + round * kPhiloxKeySteps[0]), Low(second),
         High(first) ^ x[3] ^ (High(key) + round * kPhiloxKeySteps[1]), Low(first)};
  }
  return x;
}

uint64_t ThreefryBlock(uint64_t key, uint64_t counter) {
  const std::array<uint32_t, 3> keys = {Low(key), High(key),
                                        kThreefryParity ^ Low(key) ^ High(key)};
  uint32_t a = Low(counter) + keys[0];
  uint32_t b = High(counter) + keys[1];
  for (int round = 0; round < kThreefryRounds; ++round) {
    a += b;
    b = a ^ std::rotl(b, kThreefryRotations[round % 8]);
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    a += keys[injection % 3];
    b += keys[(injection + 1) % 3] + injection;
  }
  return Join(a, b);
}

void Philox(Words& state, Literal& bits) {
  const int64_t count = bits.shape().element_count();
  const bool wide = ByteWidth(bits.shape().type()) == 8;
  const int per_block = wide ? 2 : 4;
  uint64_t high = state[state.size() > 2 ? 2 : 0];
  for (int64_t first = 0; first < count; first += per_block) {
    const std::array<uint32_t, 4> block = PhiloxBlock(state[0], state[1], high);
    for (int i = 0; i < per_block && first + i < count; ++i) {
      bits.SetBits(first + i, wide ? Join(block[2 * i], block[2 * i + 1]) : block[i]);
    }
    if (++state[1] == 0) ++high;
  }
  if (state.size() > 2) state[2] = high;
}

void Threefry(Words& state, Literal& bits) {
  const Dims sizes = bits.shape().rank() == 0 ? Dims{1} : bits.shape().dims();
  const int64_t per_block = ByteWidth(bits.shape().type()) == 8 ? 1 : 2;
  const int64_t dim = ThreefryPairDim(sizes);
  Dims blocks = sizes;
  blocks[dim] = CeilDiv(sizes[dim], per_block);
  const Dims strides = RowMajorStrides(blocks);

  Dims index(sizes.size(), 0);
  Dims block;
  for (int64_t i = 0, count = Product(sizes); i < count; ++i, NextIndex(index, sizes)) {
    block = index;
    block[dim] /= per_block;
    const uint64_t pair = ThreefryBlock(state[0], state[1] + FlatOffset(block, strides));
    bits.SetBits(i, pair >> (32 * (index[dim] % per_block)));
  }
  state[1] += Product(blocks);
}

}  // namespace

Arrays RngBitGenerator(const Instruction& op, const Literal& state) {
  Words words = ToWords(state);
  Literal bits(op.shape.elements()[1]);
  if (op.as<RngAttrs>().algorithm == RngAlgorithm::kThreeFry) {
    Threefry(words, bits);
  } else {
    Philox(words, bits);
  }
  return {FromWords(state.shape(), words), bits};
}

}  // namespace meshloom::evaluator
