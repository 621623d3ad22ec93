#pragma once

// The values that the next op may read, and ways to fit them to its needs.
//
// Any difference between two runs must be a fault, so a float is one of two kinds. A whole one has
// a known bound, small enough that its type holds every sum on the way exactly, in any order. A
// real one may have any value, and meets only ops that define every bit of their result. An op that
// needs a bound makes its operands whole.

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "ir/builder.h"
#include "ir/ops/op_table.h"
#include "tests/random/generator/draw.h"

namespace meshloom::random_programs {

inline constexpr double kUnbounded = HUGE_VAL;  // In place of a bound.

struct Value {
  Instruction* op = nullptr;
  double bound = 0;  // Of a float's magnitude.

  bool real() const { return IsFloat(type()) && bound >= kUnbounded; }
  ElementType type() const { return op->type(); }
  const Shape& shape() const { return op->shape; }
  const Dims& dims() const { return op->dims(); }
  int64_t rank() const { return op->shape.rank(); }
};

// Up to this, `type` holds every whole number. Infinite for integers, which wrap alike everywhere.
double ExactLimit(ElementType type);

// Fits the narrowest float.
inline constexpr double kSmall = 6;

// The chain of effects so far.
struct Effects {
  Instruction* token = nullptr;
  std::vector<std::string> calls;  // The config of each, in the order in which they must run.
};

// Where in the program a scope is.
struct Place {
  std::vector<MeshPtr> meshes;  // Manual regions use the first, which has every device.
  Dims manual;                  // Its axes that are manual here.
  bool in_step = true;          // Whether all devices get here together.
  int depth = 0;
  std::vector<Literal>* arguments = nullptr;  // Where new parameters can be added.
  Effects* effects = nullptr;                 // Likewise.
};

class Scope {
 public:
  Scope(Computation& computation, Draw& draw, Place place);
  // Starts empty, one level deeper.
  Scope Inner(Computation& computation) const;
  // Takes on any error of a finished inner scope.
  void Adopt(const Scope& inner) { inner_status_.Update(inner.status()); }
  const absl::Status& status() const { return b.status().ok() ? inner_status_ : b.status(); }

  // Adds `steps` random ops.
  void Grow(int steps);
  bool Fits(const Dims& sizes) const;
  // Offers a result to later ops, now and then under a sharding constraint.
  void Keep(Value value);
  const std::vector<Value>& values() const { return values_; }

  // With `real`, the floats of a program that has real values are not held to the range.
  Value Parameter(const Shape& shape, int64_t low, int64_t high, bool real = false);
  // An earlier value, most often a recent one.
  Value Any();
  Value AnyOfRank(int64_t min_rank);
  // Some value of this shape, within `bound`.
  Value Shaped(const Shape& shape, double bound = kUnbounded);
  // Integers from `low` to `high`.
  Instruction* Indices(const Shape& shape, int64_t low, int64_t high);

  // Each of these makes a value that depends on `value`.
  Value Resized(Value value, const Dims& sizes);
  Value Cast(Value value, ElementType type);
  Value Bounded(Value value, double bound);
  Value Fitted(Value value, const Shape& shape, double bound);
  // In a type and within a bound such that any `terms` such values sum exactly.
  Value Summable(Value value, double terms);
  // For ops that see every bit. Left open otherwise are the sign of a whole zero, which depends on
  // the order of a sum, and the sign and payload of a NaN.
  Value Settled(Value value);
  Instruction* BitsOf(Value value);

  Instruction* Constrain(Instruction* op, Sharding sharding);
  Sharding AnyLayout(const Shape& shape);

  Builder b;
  Draw& draw;
  Place place;

 private:
  std::vector<Value> values_;
  absl::Status inner_status_;
};

// A way to add an op, and how often to take it.
struct Maker {
  int weight;
  void (*make)(Scope& s);
};
using Makers = std::vector<Maker>;

Makers ElementwiseMakers();
Makers MovementMakers();
Makers ReductionMakers();
Makers ContractionMakers();
Makers ComputedOperandMakers();
Makers ControlFlowMakers();
Makers ManualMakers();
Makers RealMakers();
Makers OrderedMakers();
Makers ScannedMakers();
Makers OffloadMakers();
Makers InPlaceMakers();
Makers PairMakers();
Makers WaitingMakers();
Makers ScienceMakers();

// A scalar computation with one parameter of each type.
std::pair<Builder, Instructions> Function(Scope& s, const std::vector<ElementType>& types);
// Any elementwise op of the table that takes `type`, keeps it, and passes `filter`.
Opcode AnyOp(Draw& draw, ElementType type, bool (*filter)(const OpInfo&));
Window AnyWindow(Scope& s, const Dims& sizes);
// Takes in all of `dim` up to each element, or from it on.
Window RunningWindow(Scope& s, const Dims& sizes, int64_t dim);
// A combiner that is associative, does not commute, and has the identity 0.
Computation* LastNonZero(Scope& s, ElementType type);
// A commutative op that `type` can be reduced by, exactly.
Opcode AnyCombiner(Draw& draw, ElementType type);

// The bound on what enters and leaves a loop or a branch.
double CarriedBound(const Scope& s);
// The condition of a loop whose state has a counter as its element number `counter`.
Computation* CountsTo(Scope& s, const Shape& state, int64_t counter, int64_t limit, int64_t step);

// A whole program of attention, whose results are defined only to within rounding.
Instructions AttentionResults(Scope& s);

// A dot of `lhs` with something new, after which `headroom` such results can still be summed.
Value RandomDot(Scope& s, Value lhs, double headroom = 1);

}  // namespace meshloom::random_programs
