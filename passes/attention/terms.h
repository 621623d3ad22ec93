#pragma once

// A region's scores as scalar expressions, in which no transpose, reshape or broadcast is left.
// Equal expressions are one term, however they were spelt.

#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "passes/attention/region.h"

namespace meshloom::attention {

using TermId = int64_t;
using SinkSet = uint64_t;  // By position in the region's list.

struct Term {
  enum class Kind : uint8_t {
    kArray,        // An element of `source`.
    kLookup,       // The element of `source` at the nearest place to its operands.
    kPosition,     // The place along `axes`, in row-major order.
    kProduct,      // The sum, in f32, that the dot `source` makes.
    kExponential,  // What a softmax passes to its function.
    kOp,           // Elementwise, or a constant.
  };

  Kind kind = Kind::kOp;
  ElementType type = ElementType::kF32;
  Opcode opcode = Opcode::kConstant;
  Attrs attrs;
  Dims operands;
  Instruction* source = nullptr;
  Dims axes;              // That it varies along. For an array or a position, its layout.
  bool streamed = false;  // It follows from a product.
  SinkSet needs = 0;
  int64_t ops = 0;  // On the longest path that leads to it, of those that are done for each score.

  bool is(Opcode other) const { return kind == Kind::kOp && opcode == other; }
};

class Terms {
 public:
  // `needs` says, by instruction id, which sinks a value follows from.
  Terms(Region& region, std::vector<SinkSet> needs) : region_(region), needs_(std::move(needs)) {}

  const Term& operator[](TermId id) const { return terms_[id]; }
  const std::deque<Term>& all() const { return terms_; }
  SinkSet NeedsOf(const Instruction& value) const;

  TermId OfScores(Instruction& member) { return Of(member, region_.layouts.at(&member), 0); }
  TermId Array(Instruction* value, DimSpan layout);
  TermId Lookup(Instruction* value, Dims place);
  TermId Position(ElementType type, Dims axes);
  TermId Exponential();
  TermId Constant(const Literal& value);
  TermId Constant(ElementType type, double value);
  TermId Op(Opcode opcode, ElementType type, Dims operands, Attrs attrs = {});
  TermId Like(const Instruction& elementwise, Dims operands);
  TermId Convert(TermId id, ElementType type);
  // `id`, with `to` wherever it has `from`.
  TermId Substitute(TermId id, TermId from, TermId to);
  // `id`, in which `dot` is not rounded where it is only scaled and gated, and then widened again.
  TermId Unrounded(TermId id, const Instruction& dot);

  std::optional<double> ValueOf(TermId id) const;
  bool VariesByKey(TermId id) const;
  bool IsWide(TermId id) const { return IsWide(terms_[id].axes); }

  // Builds a term that is not streamed as an array of the axes that it varies along.
  OnAxes Materialize(Builder& b, TermId id);

 private:
  // Whether they run along both the queries and the keys.
  bool IsWide(DimSpan axes) const;
  TermId Of(Instruction& value, DimSpan layout, int depth);
  std::optional<TermId> Inside(Instruction& value, const Dims& layout, int depth);
  std::optional<TermId> WithoutDivision(const Dims& operands);
  TermId Substitute(TermId id, absl::flat_hash_map<TermId, TermId>& done);
  TermId Intern(Term term);

  Region& region_;
  std::vector<SinkSet> needs_;
  std::deque<Term> terms_;
  absl::flat_hash_map<std::pair<const Instruction*, Dims>, TermId> found_;
  absl::flat_hash_map<TermId, OnAxes> materialized_;
};

}  // namespace meshloom::attention
