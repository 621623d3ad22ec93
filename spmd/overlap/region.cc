#include "spmd/overlap/region.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"

namespace meshloom::overlap {
namespace {

using Node = Region::Node;
using Kind = Node::Kind;

// Bounds the search around one collective.
constexpr int64_t kMaxNodes = 256;

// The dimension that one index of a dot is in the left operand, the right one and the result.
using DotIndex = std::array<std::optional<int64_t>, 3>;
constexpr int kResult = 2;

DotIndex FindIndex(const Instruction& dot, int array, int64_t dim) {
  const DotAttrs& attrs = dot.as<DotAttrs>();
  std::vector<DotIndex> indices;
  int64_t next = 0;
  for (size_t i = 0; i < attrs.lhs_batch.size(); ++i) {
    indices.push_back({attrs.lhs_batch[i], attrs.rhs_batch[i], next++});
  }
  const Dims paired[] = {Concat(attrs.lhs_batch, attrs.lhs_contracting),
                         Concat(attrs.rhs_batch, attrs.rhs_contracting)};
  for (int side : {0, 1}) {
    for (int64_t free : Complement(dot.operand(side)->shape.rank(), paired[side])) {
      indices.push_back({std::nullopt, std::nullopt, next++});
      indices.back()[side] = free;
    }
  }
  for (size_t i = 0; i < attrs.lhs_contracting.size(); ++i) {
    indices.push_back({attrs.lhs_contracting[i], attrs.rhs_contracting[i], std::nullopt});
  }
  return *std::ranges::find_if(indices, [&](const DotIndex& index) { return index[array] == dim; });
}

std::optional<Cut> CutAt(const Cut& cut, std::optional<int64_t> dim) {
  return dim ? std::optional(cut.At(*dim)) : std::nullopt;
}

bool IsSplat(const Instruction& op) {
  return op.is(Opcode::kBroadcast) && op.operand(0)->dims().empty();
}

// Makes `op` the next operand of node `user`. A splat is rebuilt at the size of a piece.
void AddInput(Region& region, int64_t user, Instruction* op, std::optional<Cut> cut) {
  if (op->dims().empty()) cut = std::nullopt;
  const int64_t next = region.nodes.size();
  region.nodes[user].operands.push_back(next);
  if (cut && IsSplat(*op) && !region.nodes[user].op->is(Opcode::kDot)) {
    region.nodes.push_back({Kind::kComputed, op, cut, {next + 1}});
    region.nodes.push_back({Kind::kInput, op->operand(0)});
  } else {
    region.nodes.push_back({Kind::kInput, op, cut});
  }
}

// A value that can be computed from the collective's result a piece at a time.
struct Link {
  Instruction* op = nullptr;
  Cut cut;
  int64_t previous = -1;
};

Region RegionOfDot(Instruction* dot, const std::vector<Link>& links, int64_t last) {
  const Link* link = &links[last];
  const int side = dot->operand(0) == link->op ? 0 : 1;
  const DotIndex index = FindIndex(*dot, side, link->cut.dim);
  Region region{{{Kind::kComputed, dot, CutAt(link->cut, index[kResult])}}};
  for (int64_t user = 0; link != nullptr;) {
    const int64_t node = region.nodes.size();
    region.nodes.push_back(
        {link->previous < 0 ? Kind::kArriving : Kind::kComputed, link->op, link->cut});
    const Instructions& operands = region.nodes[user].op->operands();
    for (int64_t i = 0; i < operands.size(); ++i) {
      if (user == 0 ? i == side : operands[i] == link->op) {
        region.nodes[user].operands.push_back(node);
      } else {
        AddInput(region, user, operands[i], user == 0 ? CutAt(link->cut, index[i]) : link->cut);
      }
    }
    user = node;
    link = link->previous < 0 ? nullptr : &links[link->previous];
  }
  return region;
}

bool OnlyScales(const Instruction& op, const Instruction& value) {
  return std::ranges::all_of(op.operands(), [&](const Instruction* operand) {
    return operand == &value || operand->is(Opcode::kBroadcast);
  });
}

// Turns the computed nodes that lead to no dot back into inputs, and drops what lies below them.
Region Pruned(const Region& region) {
  std::vector<bool> has_dot(region.nodes.size());
  for (int64_t i = region.nodes.size() - 1; i >= 0; --i) {
    const Node& node = region.nodes[i];
    has_dot[i] = node.kind == Kind::kComputed &&
                 (node.op->is(Opcode::kDot) ||
                  std::ranges::any_of(node.operands, [&](int64_t j) { return has_dot[j]; }));
  }
  if (!has_dot[0]) return {};
  Region pruned{{region.nodes[0]}};
  for (Dims pending = {0}; !pending.empty();) {
    const int64_t user = pending.back();
    pending.pop_back();
    for (int64_t operand : std::exchange(pruned.nodes[user].operands, {})) {
      const Node& node = region.nodes[operand];
      if (!has_dot[operand]) {
        AddInput(pruned, user, node.op, node.cut);
        continue;
      }
      pending.push_back(pruned.nodes.size());
      pruned.nodes[user].operands.push_back(pruned.nodes.size());
      pruned.nodes.push_back(node);
    }
  }
  return pruned;
}

// The piece with `fill` in place of whatever lies past the end of `whole`.
Instruction* MaskEnd(Builder& builder, Instruction* value, Instruction* fill,
                     const Instruction& whole, const Cut& cut, const Piece& piece) {
  Instruction* start =
      builder.Binary(Opcode::kMultiply, piece.number, builder.Index(cut.size / piece.count));
  Instruction* valid =
      builder.Binary(Opcode::kSubtract, builder.Index(whole.dims()[cut.dim]), start);
  Instruction* index = builder.Iota(value->shape.WithType(ElementType::kS32), cut.dim);
  return builder.Select(builder.Compare(Comparison::kLt, index, valid), value, fill);
}

}  // namespace

Instructions Region::Dots() const {
  Instructions dots;
  for (const Node& node : nodes) {
    if (node.kind == Kind::kComputed && node.op->is(Opcode::kDot)) dots.push_back(node.op);
  }
  return dots;
}

Instructions Region::Inputs() const {
  Instructions inputs;
  for (const Node& node : nodes) {
    if (node.kind == Kind::kInput) inputs.push_back(node.op);
  }
  return inputs;
}

int64_t Region::MaxPieces() const {
  int64_t pieces = 0;
  for (const Node& node : nodes) {
    if (node.cut) pieces = std::gcd(pieces, node.cut->extent());
  }
  return pieces;
}

Shape Region::ShapeOf(int64_t node, int64_t count) const {
  const Shape& whole = nodes[node].op->shape;
  return nodes[node].cut ? PieceShape(whole, *nodes[node].cut, count) : whole;
}

Instructions Region::PadInputs(Builder& builder) const {
  Instructions inputs;
  for (const Node& node : nodes) {
    if (node.kind != Kind::kInput) continue;
    inputs.push_back(node.op);
    if (!node.cut || !node.cut->IsPadded(*node.op)) continue;
    inputs.back() =
        builder.PadInDim(node.op, builder.Fill(Shape::Scalar(node.op->type()), 0), node.cut->dim, 0,
                         node.cut->size - node.op->dims()[node.cut->dim]);
  }
  return inputs;
}

Instruction* Region::Emit(Builder& builder, InstructionSpan inputs, Instruction* arriving,
                          const Piece& piece, ElementType type) const {
  Instructions values(nodes.size(), arriving);
  size_t inputs_left = inputs.size();
  for (int64_t i = nodes.size() - 1; i >= 0; --i) {
    const Node& node = nodes[i];
    if (node.kind == Kind::kInput) {
      values[i] = inputs[--inputs_left];
      if (node.cut) values[i] = ReadPiece(builder, values[i], *node.cut, piece);
    }
    if (node.kind != Kind::kComputed) continue;

    Instructions operands;
    for (int64_t j : node.operands) {
      operands.push_back(values[j]);
      // What the collective delivers past the end is not part of the sum, and may be NaN.
      if (!node.cut && nodes[j].kind != Kind::kInput && nodes[j].cut->IsPadded(*nodes[j].op)) {
        operands.back() =
            MaskEnd(builder, values[j], builder.Fill(Shape::Scalar(values[j]->type()), 0),
                    *nodes[j].op, *nodes[j].cut, piece);
      }
    }
    if (node.op->is(Opcode::kSlice)) {
      values[i] = operands[0];
    } else if (node.op->is(Opcode::kPad)) {
      values[i] =
          MaskEnd(builder, operands[0], operands[1], *node.op->operand(0), *node.cut, piece);
    } else {
      values[i] = builder.computation().AddClone(*node.op, operands);
      values[i]->shape = ShapeOf(i, piece.count).WithType(i == 0 ? type : node.op->type());
    }
  }
  return values[0];
}

std::vector<Region> RegionsAfter(Instruction& collective, const Cut& cut) {
  std::vector<Region> regions;
  std::vector<Link> links = {{&collective, cut}};
  for (int64_t i = 0; i < links.size() && i < kMaxNodes; ++i) {
    const Link link = links[i];
    Instructions users = link.op->users();
    std::ranges::sort(users, {}, &Instruction::id);
    users.erase(std::unique(users.begin(), users.end()), users.end());
    for (Instruction* user : users) {
      if (user->is(Opcode::kDot)) {
        regions.push_back(RegionOfDot(user, links, i));
      } else if (user->shape.is_array() && OnlyScales(*user, *link.op)) {
        if (std::optional<Cut> next = CutOfResult(*user, link.cut))
          links.push_back({user, *next, i});
      }
    }
  }
  return regions;
}

std::optional<Region> RegionBefore(const Instruction& collective, const Cut& cut,
                                   absl::FunctionRef<bool(const Instruction&)> is_free) {
  Region region{{{Kind::kInput, collective.operand(0), cut}}};
  for (int64_t i = 0; i < region.nodes.size() && i < kMaxNodes; ++i) {
    const Node node = region.nodes[i];
    const auto& users = node.op->users();
    if (!node.cut || users.size() != 1 || users[0]->is(Opcode::kDot) || node.op->is_root())
      continue;
    std::vector<std::optional<Cut>> cuts;
    if (node.op->is(Opcode::kDot) && is_free(*node.op)) {
      const DotIndex index = FindIndex(*node.op, kResult, node.cut->dim);
      cuts = {CutAt(*node.cut, index[0]), CutAt(*node.cut, index[1])};
    } else if (std::optional<Cut> before = CutOfOperands(*node.op, *node.cut)) {
      for (const Instruction* operand : node.op->operands()) {
        cuts.push_back(operand->dims().empty() ? std::nullopt : before);
      }
    }
    for (size_t j = 0; j < cuts.size(); ++j) {
      region.nodes[i].kind = Kind::kComputed;
      region.nodes[i].operands.push_back(region.nodes.size());
      region.nodes.push_back({Kind::kInput, node.op->operand(j), cuts[j]});
    }
  }
  region = Pruned(region);
  return region.nodes.empty() ? std::nullopt : std::optional(std::move(region));
}

}  // namespace meshloom::overlap
