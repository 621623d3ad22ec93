#include "passes/attention/moved_masks.h"

#include <algorithm>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"

namespace meshloom::attention {
namespace {

constexpr ElementType kCoordinate = ElementType::kS32;
constexpr int kMostTracedOps = 128;

// Follows an element back from op to op. A place has a term for each dimension.
class PlaceTracer {
 public:
  explicit PlaceTracer(Terms& terms) : terms_(terms) {}

  // Recursive, within a budget.
  std::optional<TermId> At(Instruction& value, const Dims& place) {
    if (const std::optional<Literal> splat = SplatValue(value)) return terms_.Constant(*splat);
    const auto is_traceable = [](const Instruction* x) {
      return BitWidth(x->type()) >= 8 && std::ranges::all_of(x->dims(), [](int64_t size) {
               return size > 0 && size <= INT32_MAX / 2;
             });
    };
    if (--budget_ < 0 || !is_traceable(&value)) return std::nullopt;
    if (value.is(Opcode::kIota))
      return terms_.Convert(place[value.as<IotaAttrs>().dimension], value.type());
    const TermId looked_up = terms_.Lookup(&value, place);
    if (!terms_.IsWide(looked_up) && !value.is(Opcode::kBroadcast)) return looked_up;
    if (!std::ranges::all_of(value.operands(), is_traceable)) return std::nullopt;
    return KeepsPlaces(value) ? Elementwise(value, place) : Moved(value, place);
  }

  TermId Number(int64_t value) { return terms_.Constant(kCoordinate, value); }

 private:
  TermId Apply(Opcode opcode, TermId a, TermId b) { return terms_.Op(opcode, kCoordinate, {a, b}); }
  TermId Plus(TermId x, int64_t offset) {
    return offset == 0 ? x : Apply(Opcode::kAdd, x, Number(offset));
  }

  std::optional<TermId> Elementwise(Instruction& op, const Dims& place) {
    Dims operands;
    for (Instruction* operand : op.operands()) {
      const std::optional<TermId> term = At(*operand, operand->shape.rank() > 0 ? place : Dims());
      if (!term) return std::nullopt;
      operands.push_back(*term);
    }
    return terms_.Like(op, operands);
  }

  std::optional<TermId> Moved(Instruction& op, Dims place) {
    if (op.operands().empty()) return std::nullopt;
    Instruction& source = *op.operand(0);
    switch (op.opcode()) {
      case Opcode::kBroadcast:
        place = Pick(place, op.as<DimensionsAttrs>().dimensions);
        for (size_t dim = 0; dim < place.size(); ++dim) {
          if (source.shape.dim(dim) == 1) place[dim] = Number(0);
        }
        return At(source, place);
      case Opcode::kTranspose:
        return At(source, Pick(place, InversePermutation(op.as<DimensionsAttrs>().dimensions)));
      case Opcode::kReshape:
        return Reshaped(op, place);
      case Opcode::kReverse:
        for (const int64_t dim : op.as<DimensionsAttrs>().dimensions) {
          place[dim] = Apply(Opcode::kSubtract, Number(op.shape.dim(dim) - 1), place[dim]);
        }
        return At(source, place);
      case Opcode::kSlice:
        for (size_t dim = 0; dim < place.size(); ++dim) {
          const SliceRange& range = op.as<SliceAttrs>().ranges[dim];
          if (range.stride > 1 && op.shape.dim(dim) > 1)
            place[dim] = Apply(Opcode::kMultiply, place[dim], Number(range.stride));
          place[dim] = Plus(place[dim], range.start);
        }
        return At(source, place);
      case Opcode::kDynamicSlice:
        return DynamicallySliced(op, place);
      case Opcode::kPad:
        return Padded(op, place);
      case Opcode::kConcatenate:
        return Joined(op, place);
      default:
        return std::nullopt;
    }
  }

  // Only dimensions of size one may come or go.
  std::optional<TermId> Reshaped(Instruction& op, const Dims& place) {
    Dims before;
    int64_t dim = 0;
    for (const int64_t size : op.operand(0)->dims()) {
      while (size > 1 && op.shape.dim(dim) == 1) ++dim;
      if (size > 1 && op.shape.dim(dim) != size) return std::nullopt;
      before.push_back(size > 1 ? place[dim++] : Number(0));
    }
    return At(*op.operand(0), before);
  }

  std::optional<TermId> DynamicallySliced(Instruction& op, Dims place) {
    for (size_t dim = 0; dim < place.size(); ++dim) {
      const int64_t last = op.operand(0)->shape.dim(dim) - op.shape.dim(dim);
      Instruction* given = op.operand(1 + dim);
      if (last == 0) continue;
      if (ByteWidth(given->type()) < 4) return std::nullopt;  // It may not hold `last`.
      const TermId start = terms_.Op(Opcode::kClamp, given->type(),
                                     {terms_.Constant(given->type(), 0), terms_.Array(given, {}),
                                      terms_.Constant(given->type(), last)});
      place[dim] = Apply(Opcode::kAdd, place[dim], terms_.Convert(start, kCoordinate));
    }
    return At(*op.operand(0), place);
  }

  TermId Choose(TermId coordinate, int64_t limit, TermId below, TermId otherwise) {
    const TermId is_below = terms_.Op(Opcode::kCompare, ElementType::kPred,
                                      {coordinate, Number(limit)}, CompareAttrs{Comparison::kLt});
    return terms_.Op(Opcode::kSelect, terms_[below].type, {is_below, below, otherwise});
  }

  std::optional<TermId> Padded(Instruction& op, Dims place) {
    const std::vector<Padding>& padding = op.as<PadAttrs>().padding;
    for (size_t dim = 0; dim < place.size(); ++dim) {
      if (padding[dim].interior != 0 || std::abs(padding[dim].low) > INT32_MAX / 2)
        return std::nullopt;
      place[dim] = Plus(place[dim], -padding[dim].low);
    }
    std::optional<TermId> element = At(*op.operand(0), place);
    const std::optional<TermId> fill = At(*op.operand(1), {});
    if (!element || !fill) return std::nullopt;
    for (size_t dim = 0; dim < place.size(); ++dim) {
      if (padding[dim].low > 0) element = Choose(place[dim], 0, *fill, *element);
      if (padding[dim].high > 0)
        element = Choose(place[dim], op.operand(0)->shape.dim(dim), *element, *fill);
    }
    return element;
  }

  std::optional<TermId> Joined(Instruction& op, Dims place) {
    const int64_t dim = op.as<DimensionsAttrs>().dimensions[0];
    const TermId coordinate = place[dim];
    std::optional<TermId> so_far;
    int64_t start = 0;
    for (Instruction* part : op.operands()) {
      place[dim] = Plus(coordinate, -start);
      const std::optional<TermId> element = At(*part, place);
      if (!element) return std::nullopt;
      so_far = so_far ? Choose(coordinate, start, *so_far, *element) : element;
      start += part->shape.dim(dim);
    }
    return so_far;
  }

  Terms& terms_;
  int budget_ = kMostTracedOps;
};

}  // namespace

std::optional<TermId> TraceMovedMask(Terms& terms, Instruction& mask,
                                     const std::vector<Dims>& axes_by_dim) {
  PlaceTracer tracer(terms);
  Dims place;
  for (const Dims& axes : axes_by_dim)
    place.push_back(axes.empty() ? tracer.Number(0) : terms.Position(kCoordinate, axes));
  return tracer.At(mask, place);
}

}  // namespace meshloom::attention
