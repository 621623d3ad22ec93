#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace meshloom {

// Adds instructions to a computation, inferring their shapes.
//
// The first error sticks: later calls return placeholders, so a caller checks status() once, at
// the end. Calls that would change nothing, such as a reshape to the same shape, return their
// operand.
class Builder {
 public:
  explicit Builder(Computation& computation, OriginPtr origin = nullptr);
  // Builds in the computation of `neighbour`, with its origin.
  explicit Builder(const Instruction& neighbour);

  Computation& computation() const { return *computation_; }
  const absl::Status& status() const { return status_; }
  // Makes `error` the status, for a fault in what was to be built from. Returns a placeholder.
  Instruction* Refuse(const absl::Status& error, const Shape& shape);
  const OriginPtr& origin() const { return origin_; }
  void set_origin(OriginPtr origin) { origin_ = std::move(origin); }
  // Says why the collectives built from now on exist, and along which mesh axes.
  void SetCause(std::string cause, std::string axes = "");

  Instruction* Add(Opcode opcode, InstructionSpan operands, Attrs attrs = {},
                   std::vector<Computation*> called = {});
  // For ops whose shape does not follow from their operands.
  Instruction* Add(Opcode opcode, const Shape& shape, InstructionSpan operands, Attrs attrs = {},
                   std::vector<Computation*> called = {});

  Instruction* Parameter(const Shape& shape, std::string name = "");  // The next number.
  Instruction* Constant(Literal value);
  Instruction* Index(int64_t value);       // An s32 scalar.
  Instruction* IndexList(DimSpan values);  // An s32 vector.
  Instruction* Fill(const Shape& shape, double value);
  Instruction* FillInteger(const Shape& shape, int64_t value);
  Instruction* Iota(const Shape& shape, int64_t dimension);
  Instruction* DeviceValue(Dims values);  // A constant if they are all equal.
  Instruction* Uninitialized(const Shape& shape);

  // A scalar operand beside an array is broadcast.
  Instruction* Unary(Opcode opcode, Instruction* x);
  Instruction* Binary(Opcode opcode, Instruction* a, Instruction* b);
  Instruction* Compare(Comparison direction, Instruction* a, Instruction* b);
  Instruction* Select(Instruction* condition, Instruction* on_true, Instruction* on_false);
  Instruction* Clamp(Instruction* low, Instruction* x, Instruction* high);
  Instruction* Convert(Instruction* x, ElementType type);
  Instruction* BitcastConvert(Instruction* x, ElementType type);

  // Dimension i of x becomes dimension `dimensions[i]` of the result.
  Instruction* Broadcast(Instruction* x, Dims sizes, Dims dimensions = {});
  Instruction* Reshape(Instruction* x, Dims sizes);
  // Dimension i of the result is dimension `permutation[i]` of x.
  Instruction* Transpose(Instruction* x, Dims permutation);
  Instruction* Reverse(Instruction* x, Dims dimensions);
  Instruction* Slice(Instruction* x, std::vector<SliceRange> ranges);
  Instruction* SliceInDim(Instruction* x, int64_t dim, int64_t start, int64_t limit);
  Instruction* DynamicSlice(Instruction* x, InstructionSpan starts, Dims sizes);
  Instruction* DynamicSliceInDim(Instruction* x, int64_t dim, Instruction* start, int64_t size);
  Instruction* DynamicUpdateSlice(Instruction* x, Instruction* update, InstructionSpan starts);
  Instruction* DynamicUpdateInDim(Instruction* x, Instruction* update, int64_t dim,
                                  Instruction* start);
  Instruction* Pad(Instruction* x, Instruction* fill, std::vector<Padding> padding);
  Instruction* PadInDim(Instruction* x, Instruction* fill, int64_t dim, int64_t low, int64_t high);
  // `x` at each of `indices` along `dim`: a list known now, or a vector known at run time.
  Instruction* Take(Instruction* x, int64_t dim, Dims indices);
  Instruction* GatherInDim(Instruction* x, int64_t dim, Instruction* indices);
  Instruction* Concatenate(InstructionSpan parts, int64_t dim);

  Instruction* Dot(Instruction* lhs, Instruction* rhs, DotAttrs dims, ElementType result_type);
  Instruction* Reduce(Instruction* x, Instruction* init, Dims dimensions, Computation* combiner);
  // A new scalar computation, (a, b) -> opcode(a, b).
  Computation* Combiner(Opcode opcode, ElementType type);

  Instruction* AllGather(Instruction* x, int64_t dim, DeviceGroups groups);
  Instruction* AllReduce(Instruction* x, Computation* combiner, DeviceGroups groups);
  Instruction* ReduceScatter(Instruction* x, Computation* combiner, int64_t dim,
                             DeviceGroups groups);
  Instruction* AllToAll(Instruction* x, int64_t dim, DeviceGroups groups);
  Instruction* CollectivePermute(Instruction* x, DevicePairs pairs);

  Instruction* Tuple(InstructionSpan elements);
  Instruction* Element(Instruction* tuple, int64_t index);  // Sees through a tuple instruction.

 private:
  Instruction* Infer(Opcode opcode, const Shape* declared, InstructionSpan operands, Attrs attrs,
                     std::vector<Computation*> called);
  Instruction* Fail(absl::string_view message, const Shape& shape);  // Returns a placeholder.
  bool HasDim(const Instruction& x, int64_t dim);                    // Fails if not.

  Computation* computation_;
  OriginPtr origin_;
  absl::Status status_;
};

}  // namespace meshloom
