#include "passes/attention/block_map.h"

#include <algorithm>

#include "ir/analysis/queries.h"
#include "ir/analysis/score_masks.h"
#include "ir/ops/block_state.h"
#include "passes/attention/score_bounds.h"

namespace meshloom::attention {
namespace {

// exp(-x) is zero in f32 from here on.
constexpr double kVanishingExponent = 104;

Instruction* Extreme(Builder& b, Opcode opcode, Instruction* x, Dims dims) {
  return b.Reduce(x, b.Constant(*IdentityOf(opcode, x->type())), std::move(dims),
                  b.Combiner(opcode, x->type()));
}

class BlockMapper {
 public:
  BlockMapper(Builder& b, const Attention& attention, bool bound_products)
      : b_(b), attention_(attention), bound_products_(bound_products) {
    blocks_ = Pick(attention.sizes, attention.batch_axes());
    for (const Side& side : sides_)
      blocks_.push_back(CeilDiv(attention.SizeOf(side.axes), side.block));
  }

  void Build(Attention::Blocks& into) {
    const auto given = [&](int64_t parameter) { return Given(parameter); };
    ScoreBounds bounds(b_, attention_, blocks_, given);
    const auto state = [&](BlockState value) {
      return b_.FillInteger({ElementType::kU8, blocks_}, static_cast<int>(value));
    };
    Instruction* states = state(BlockState::kFull);
    for (const ScoreMask& mask : MasksOf(attention_)) {
      states = b_.Select(bounds.IsAlways(*mask.condition, mask.open), states,
                         state(BlockState::kPartial));
    }
    Instruction* empty = bounds.IsEmpty();
    const int64_t batch = attention_.SizeOf(attention_.batch_axes()), rank = blocks_.size();
    into.states = b_.Reshape(b_.Select(empty, state(BlockState::kEmpty), states),
                             {batch, blocks_[rank - 2], blocks_[rank - 1]});
    if (!attention_.softmax) return;

    const Shape number = Shape::Scalar(ElementType::kF32);
    Instruction* highest = bounds.Of(*attention_.function->root()->operand(0)).high;
    highest =
        Extreme(b_, Opcode::kMaximum,
                b_.Select(empty, highest, b_.Constant(Literal::Lowest(number.type()))), {rank - 1});
    into.thresholds =
        b_.Reshape(b_.Binary(Opcode::kAdd, highest,
                             b_.Fill(number, kVanishingExponent / attention_.softmax->slope)),
                   {batch, blocks_[rank - 2]});
  }

 private:
  struct Side {
    Dims axes;
    int64_t block;
  };

  std::optional<Bounds> Given(int64_t parameter) {
    if (parameter < std::ssize(attention_.products)) {
      return bound_products_ ? std::optional(OfProduct(attention_.products[parameter]))
                             : std::nullopt;
    }
    if (parameter < attention_.first_side()) return std::nullopt;
    const OnAxes& side = attention_.sides[parameter - attention_.first_side()];
    // Reading it again would cost as much as skipping could save.
    const bool is_bulky = ByteWidth(side.value->type()) > 1 && attention_.row_rank > 0 &&
                          side.axes.size() == attention_.sizes.size();
    if (is_bulky || IsFloat8(side.value->type())) return std::nullopt;
    return Bounds{ByBlock(Opcode::kMinimum, side), ByBlock(Opcode::kMaximum, side)};
  }

  Bounds OfProduct(const Attention::Product& product) {
    constexpr double kRoomForRounding = 1.01;
    Instruction* limit = b_.Fill(Shape::Scalar(ElementType::kF32),
                                 kRoomForRounding * product.rows.value->dims().back());
    for (Instruction* matrix : {product.rows.value, product.columns.value}) {
      Instruction* largest = Extreme(b_, Opcode::kMaximum, b_.Unary(Opcode::kAbs, matrix),
                                     Sequence(0, matrix->shape.rank()));
      limit = b_.Binary(Opcode::kMultiply, limit, b_.Convert(largest, ElementType::kF32));
    }
    return {b_.Broadcast(b_.Unary(Opcode::kNegate, limit), blocks_), b_.Broadcast(limit, blocks_)};
  }

  Instruction* ByBlock(Opcode opcode, const OnAxes& array) {
    Dims places = array.axes;
    std::erase_if(places, [&](int64_t axis) { return axis >= attention_.batch_rank; });
    Dims axes = places, flat = Pick(attention_.sizes, places), cut = flat, within;
    std::vector<Padding> padding(flat.size());
    for (int64_t i = 0; i < std::ssize(sides_); ++i) {
      const Side& side = sides_[i];
      if (std::ranges::none_of(side.axes, [&](int64_t axis) { return Contains(array.axes, axis); }))
        continue;
      const int64_t size = attention_.SizeOf(side.axes), block = std::min(side.block, size);
      axes = Concat(axes, side.axes);
      flat.push_back(size);
      padding.push_back({.high = RoundUp(size, block) - size});
      cut.insert(cut.end(), {CeilDiv(size, block), block});
      within.push_back(cut.size() - 1);
      places.push_back(attention_.batch_rank + i);
    }
    if (array.value->type() == ElementType::kPred)
      opcode = opcode == Opcode::kMinimum ? Opcode::kAnd : Opcode::kOr;
    Instruction* x = b_.Reshape(array.Spread(b_, axes, attention_.sizes), flat);
    x = b_.Reshape(b_.Pad(x, b_.Constant(*IdentityOf(opcode, x->type())), padding), cut);
    return b_.Broadcast(within.empty() ? x : Extreme(b_, opcode, x, within), blocks_, places);
  }

  Builder& b_;
  const Attention& attention_;
  const bool bound_products_;
  const std::array<Side, 2> sides_ = {{{attention_.row_axes(), attention_.blocks->rows},
                                       {attention_.column_axes(), attention_.blocks->columns}}};
  Dims blocks_;  // The batch's sizes, and how many there are down and across.
};

}  // namespace

bool AddsToScores(const Attention& attention) {
  enum Source : uint8_t { kFromProduct = 1, kFromKeys = 2 };
  std::vector<int> sources(attention.function->id_bound());
  for (const Instruction* op : attention.function->PostOrder()) {
    int& own = sources[op->id()];
    if (op->is(Opcode::kParameter)) {
      const int64_t side = op->as<ParameterAttrs>().number - attention.first_side();
      own = side < 0                                                             ? kFromProduct
            : Contains(attention.sides[side].axes, attention.last_column_axis()) ? kFromKeys
                                                                                 : 0;
    }
    bool reads_bias = false;
    for (const Instruction* operand : op->operands()) {
      own |= sources[operand->id()];
      reads_bias |= sources[operand->id()] == kFromKeys;
    }
    if ((op->is(Opcode::kAdd) || op->is(Opcode::kSubtract)) && reads_bias &&
        (own & kFromProduct) != 0)
      return true;
  }
  return false;
}

void AddBlockMap(Builder& b, Attention& attention, bool bound_products) {
  Attention::Blocks& blocks = *attention.blocks;
  const bool is_one_block = attention.SizeOf(attention.row_axes()) <= blocks.rows &&
                            attention.SizeOf(attention.column_axes()) <= blocks.columns;
  if (is_one_block || (!bound_products && MasksOf(attention).empty())) return;
  BlockMapper(b, attention, bound_products).Build(blocks);
}

}  // namespace meshloom::attention
