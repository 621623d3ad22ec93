#pragma once

// The shape rules that the op table points at. Each may assume the arity, operand types, kind of
// attributes and number of called computations that its row gives.

#include <vector>

#include "ir/ops/op_table.h"

namespace meshloom::shape_rules {

using Rule = absl::StatusOr<Shape>(const ShapeQuery& query);

// elementwise.cc
Rule Declared, Constant, Iota, DeviceId, DeviceValue;
Rule Elementwise, Predicate, Part, Complex, Convert, ReducePrecision, Clamp, Select;

// movement.cc
Rule BitcastConvert, Broadcast, Concatenate, DynamicSlice, DynamicUpdateSlice, Pad, Reshape;
Rule Reverse, Slice, Transpose;

// indexing.cc
Rule Gather, Scatter;

// contraction.cc
Rule Dot;
// A contraction may accumulate in a type other than its operands'.
ElementType ContractionType(const ShapeQuery& query);
// `rhs_group` are dimensions of the right operand that do not reach the result.
absl::StatusOr<Dims> DotDims(const Shape& lhs, const Shape& rhs, const DotAttrs& dot,
                             DimSpan rhs_group = {});

// reduction.cc
Rule Reduce, Cumulative, Windows, Sort;
absl::Status CheckInit(const Instruction& init, const Instruction& array);
absl::Status CheckComparator(const Computation& comparator, InstructionSpan arrays);
// Checks operands that are some arrays and then an initial value for each, and returns the arrays.
absl::StatusOr<InstructionSpan> ReducedArrays(const ShapeQuery& query);
absl::StatusOr<Dims> CountWindows(const ShapeQuery& query);

// collective.cc
Rule AllGather, AllReduce, AllToAll, OperandShapes, RaggedAllToAll, ReduceScatter;

// structure.cc
Rule AfterAll, Call, Conditional, CustomCall, GetTupleElement, ManualEdge, Map, Scan, Tuple, While;

// What the rules share; checks.cc.

Rule DeclaredArray;  // The declared shape, which must be an array.
std::vector<Shape> ShapesOf(InstructionSpan values);
// The result of a variadic op: a tuple, unless there is just one.
Shape OneOrTuple(std::vector<Shape> shapes);
// The types of `arrays`, each with the sizes `dims`.
Shape OneOrTuple(InstructionSpan arrays, const Dims& dims);

absl::Status ExpectShape(absl::string_view what, const Shape& actual, const Shape& expected);
absl::Status ExpectCount(absl::string_view what, int64_t actual, int64_t expected);
// That `dims` are distinct and in [0, rank).
absl::Status CheckDims(absl::string_view what, DimSpan dims, int64_t rank);
// That `dims` is exactly one number, in [0, rank).
absl::Status CheckOneDim(DimSpan dims, int64_t rank);
// That there are some `arrays`, with equal sizes; their types may differ.
absl::Status CheckSameDims(InstructionSpan arrays);
absl::Status CheckSignature(const Computation& callee, absl::Span<const Shape> parameters,
                            const Shape& result);
// That `combiner` takes a scalar of each of `arrays`, twice over, and gives one of each.
absl::Status CheckCombiner(const Computation& combiner, InstructionSpan arrays);
// How many places `window` takes along each of `sizes`.
absl::StatusOr<Dims> WindowCounts(DimSpan sizes, const Window& window);

}  // namespace meshloom::shape_rules
