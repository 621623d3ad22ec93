#include "tests/random/generator/named_arrays.h"

#include <algorithm>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

namespace meshloom::random_programs {
namespace {

using absl::StrContains;

std::string Unmerged(const std::string& letters) {
  return absl::StrReplaceAll(letters, {{"n", "hg"}});
}

std::string Without(std::string letters, const std::string& dropped) {
  std::erase_if(letters, [&](char letter) { return StrContains(dropped, letter); });
  return letters;
}

std::string Among(const std::string& letters, const std::string& kept) {
  return Without(letters, Without(letters, kept));
}

Dims PlacesOf(const std::string& wanted, const std::string& letters) {
  Dims places;
  for (const char letter : wanted) places.push_back(letters.find(letter));
  return places;
}

}  // namespace

Dims NamedOps::SizesOf(const std::string& letters) const {
  Dims dims;
  for (const char letter : letters) {
    dims.push_back(letter == 'n' ? sizes.at('h') * sizes.at('g') : sizes.at(letter));
  }
  return dims;
}

std::string NamedOps::Shuffled(const std::string& letters) {
  std::string from = Unmerged(letters);
  if (s.draw.Chance(0.4)) from = absl::StrReplaceAll(from, {{"hg", "n"}});
  if (s.draw.Chance(0.5)) return from;
  std::string shuffled;
  for (const int64_t place : s.draw.Permutation(from.size())) shuffled += from[place];
  return shuffled;
}

Named NamedOps::Apart(const Named& x) {
  const std::string letters = Unmerged(x.letters);
  return {s.b.Reshape(x.op, SizesOf(letters)), letters};
}

Named NamedOps::To(Named x, const std::string& letters) {
  std::string wide = letters;
  if (!Without(x.letters, letters).empty()) {
    x = Apart(x);
    wide = Unmerged(letters);
  }
  const std::string order = Among(wide, x.letters);
  Instruction* ordered = s.b.Transpose(x.op, PlacesOf(order, x.letters));
  Instruction* spread = s.b.Broadcast(ordered, SizesOf(wide), PlacesOf(order, wide));
  return {s.b.Reshape(spread, SizesOf(letters)), letters};
}

Named NamedOps::Positions(char letter, const std::string& letters) {
  return {s.b.Iota({ElementType::kS32, SizesOf(letters)}, letters.find(letter)), letters};
}

Named NamedOps::Filled(const Named& like, double value) {
  return {s.b.Fill(like.op->shape, value), like.letters};
}

Named NamedOps::Convert(const Named& x, ElementType type) {
  return {s.b.Convert(x.op, type), x.letters};
}

Named NamedOps::Unary(Opcode opcode, const Named& x) {
  return {s.b.Unary(opcode, x.op), x.letters};
}

Named NamedOps::Binary(Opcode opcode, const Named& a, const Named& b) {
  return {s.b.Binary(opcode, a.op, To(Convert(b, a.op->type()), a.letters).op), a.letters};
}

Named NamedOps::Compare(Comparison direction, const Named& a, const Named& b) {
  return {s.b.Compare(direction, a.op, To(b, a.letters).op), a.letters};
}

Named NamedOps::Select(const Named& condition, const Named& a, double otherwise) {
  return {s.b.Select(To(condition, a.letters).op, a.op, Filled(a, otherwise).op), a.letters};
}

Named NamedOps::Reduce(Opcode opcode, Named x, const std::string& dropped) {
  if (dropped.empty()) return x;
  if (!Without(dropped, x.letters).empty()) x = Apart(x);
  const ElementType type = x.op->type();
  Instruction* init = s.b.Fill(Shape::Scalar(type), opcode == Opcode::kAdd ? 0 : -HUGE_VAL);
  return {s.b.Reduce(x.op, init, PlacesOf(Among(x.letters, dropped), x.letters),
                     s.b.Combiner(opcode, type)),
          Without(x.letters, dropped)};
}

Named NamedOps::SumTo(Named x, const Named& like) {
  x = Reduce(Opcode::kAdd, x, Without(Unmerged(x.letters), Unmerged(like.letters)));
  return Convert(To(x, like.letters), like.op->type());
}

Named NamedOps::Contract(Named a, Named b, const std::string& summed, ElementType type) {
  if (!StrContains(a.letters, 'n') || !StrContains(b.letters, 'n')) a = Apart(a), b = Apart(b);
  if (s.draw.Chance(0.4)) std::swap(a, b);
  const std::string shared = Among(a.letters, b.letters);
  const std::string batch = Without(shared, summed);
  const std::string contracted = Among(shared, summed);
  const DotAttrs dot = {PlacesOf(batch, a.letters), PlacesOf(contracted, a.letters),
                        PlacesOf(batch, b.letters), PlacesOf(contracted, b.letters)};
  return {s.b.Dot(a.op, b.op, dot, type),
          batch + Without(a.letters, shared) + Without(b.letters, shared)};
}

}  // namespace meshloom::random_programs
