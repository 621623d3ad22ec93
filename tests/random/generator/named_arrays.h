#pragma once

// Arrays whose dimensions are letters, as in an einsum, so that code need not know their order.

#include <map>
#include <string>

#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {

struct Named {
  Instruction* op = nullptr;
  std::string letters;
};

// The letter `n` stands for `h` and `g` merged, and is split and merged as ops need.
class NamedOps {
 public:
  NamedOps(Scope& s, std::map<char, int64_t> sizes) : s(s), sizes(std::move(sizes)) {}

  Dims SizesOf(const std::string& letters) const;
  // The letters in any order, with `h` and `g` perhaps merged.
  std::string Shuffled(const std::string& letters);

  // Transposed, reshaped and broadcast to `letters`.
  Named To(Named x, const std::string& letters);
  Named Positions(char letter, const std::string& letters);
  Named Filled(const Named& like, double value);
  Named Convert(const Named& x, ElementType type);
  Named Unary(Opcode opcode, const Named& x);
  // The result is laid out as `a` is, which must have every letter.
  Named Binary(Opcode opcode, const Named& a, const Named& b);
  Named Binary(Opcode opcode, const Named& a, double b) { return Binary(opcode, a, Filled(a, b)); }
  Named Compare(Comparison direction, const Named& a, const Named& b);
  Named Select(const Named& condition, const Named& a, double otherwise);
  // By maximum or add.
  Named Reduce(Opcode opcode, Named x, const std::string& dropped);
  // Sums along the letters that `like` lacks, and takes its order and type.
  Named SumTo(Named x, const Named& like);
  // Either may be the left operand.
  Named Contract(Named a, Named b, const std::string& summed, ElementType type);

  Scope& s;
  const std::map<char, int64_t> sizes;

 private:
  Named Apart(const Named& x);
};

}  // namespace meshloom::random_programs
