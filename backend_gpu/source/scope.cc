#include "backend_gpu/source/scope.h"

#include <algorithm>
#include <cstdlib>

namespace meshloom::gpu {

using absl::StrAppend;
using absl::StrCat;

std::vector<Digit> PacketDigits(const Section& section, DimSpan order, Packet packet) {
  std::vector<Digit> digits;
  for (int64_t d : order) {
    const int width = d == packet.dim ? packet.width : 1;
    digits.push_back({StrCat("i", d), section.dims()[d] / width, width});
  }
  return digits;
}

void PrintDigits(absl::string_view type, absl::string_view number, absl::Span<const Digit> digits,
                 Writer& out) {
  int64_t weight = 1;
  for (const Digit& digit : digits) weight *= digit.radix;
  for (const Digit& digit : digits) {
    weight /= digit.radix;
    std::string value(number);
    if (weight > 1) StrAppend(&value, " / ", weight);
    if (&digit != digits.data()) StrAppend(&value, " % ", digit.radix);
    if (digit.scale > 1) StrAppend(&value, " * ", digit.scale);
    out.Line("const ", type, " ", digit.name, " = ", value, ";");
  }
}

std::string AllOf(absl::Span<const std::string> conditions) {
  std::string all;
  for (const std::string& condition : conditions) {
    if (!condition.empty()) StrAppend(&all, all.empty() ? "" : " && ", condition);
  }
  return all;
}

std::vector<ValueId> PacketWork::Roots() const {
  std::vector<ValueId> roots = values;
  for (const MemoryOp* store : stores) {
    roots.push_back(store->value);
    if (store->map.dynamic != kNoValue) roots.push_back(store->map.dynamic);
  }
  return roots;
}

std::string Scope::Coordinate(int64_t dim) const {
  return dim == packet_.dim ? StrCat("(i", dim, " + e)") : StrCat("i", dim);
}

std::string Scope::AffineExpression(const Affine& affine) const {
  std::string sum;
  const auto add = [&](int64_t factor, absl::string_view term) {
    StrAppend(&sum, sum.empty() ? (factor < 0 ? "-" : "") : (factor < 0 ? " - " : " + "), term);
  };
  for (size_t d = 0; d < affine.strides.size(); ++d) {
    const int64_t stride = affine.strides[d];
    if (stride == 0 || section_.dims()[d] == 1) continue;
    add(stride,
        std::abs(stride) == 1 ? Coordinate(d) : StrCat(Coordinate(d), " * ", std::abs(stride)));
  }
  if (affine.offset != 0 || sum.empty()) add(affine.offset, StrCat(std::abs(affine.offset)));
  return sum;
}

std::string Scope::Inside(const Box& box) const {
  std::vector<std::string> bounds;
  for (size_t d = 0; d < box.low.size(); ++d) {
    if (box.low[d] > 0) bounds.push_back(StrCat(Coordinate(d), " >= ", box.low[d]));
    if (box.high[d] < section_.dims()[d])
      bounds.push_back(StrCat(Coordinate(d), " < ", box.high[d]));
  }
  return AllOf(bounds);
}

std::string Scope::Pointer(const MemoryOp& op) const {
  const auto redirected = pointers_.find(&op);
  if (redirected != pointers_.end()) return redirected->second;
  const std::string pointer = section_.PointerName(op.map.parameter);
  return op.map.dynamic == kNoValue ? pointer
                                    : StrCat("(", pointer, " + ", name(op.map.dynamic), ")");
}

std::string Scope::Element(const MemoryOp& op) const {
  return StrCat(Pointer(op), "[", AffineExpression(op.map.affine), "]");
}

std::string Scope::Expression(ValueId id) const {
  const auto& op = section_.program().values[id].op;
  if (const auto* index = std::get_if<IndexOp>(&op)) return AffineExpression(index->affine);
  if (const auto* scalar = std::get_if<ScalarOp>(&op)) return section_.ScalarName(scalar->index);
  if (const auto* inside = std::get_if<InsideOp>(&op)) {
    const std::string condition = Inside(inside->box);
    return condition.empty() ? "true" : condition;
  }
  if (!std::holds_alternative<LoadOp>(op)) return scalars_.Expression(id);

  const MemoryOp& load = section_.LoadOf(id);
  if (section_.IsVector(load, packet_)) return StrCat("widen(in", id, ".at[e])");
  const std::string condition = Inside(*load.map.mask);
  const std::string value = StrCat("widen(", Element(load), ")");
  return condition.empty() ? value : StrCat(condition, " ? ", value, " : 0");
}

std::vector<ValueId> Scope::Missing(const PacketWork& work) const {
  const std::vector<Value>& values = section_.program().values;
  std::vector<bool> needed(values.size());
  for (ValueId id : work.Roots()) needed[id] = true;
  std::vector<ValueId> missing;
  for (ValueId id = values.size(); id-- > 0;) {
    if (!needed[id] || !name(id).empty()) continue;
    missing.push_back(id);
    for (ValueId operand : OperandsOf(values[id], section_.program().reductions)) {
      needed[operand] = true;
    }
  }
  std::ranges::reverse(missing);
  return missing;
}

void Scope::Hoist(const PacketWork& work, uint64_t dims) {
  for (ValueId id : Missing(work)) {
    if (!section_.Varies(id, dims)) scalars_.Define(id, Expression(id), out_);
  }
}

void Scope::PrintVectorLoad(ValueId id, int64_t length, absl::string_view function) {
  const MemoryOp& load = section_.LoadOf(id);
  const std::string condition = Inside(*load.map.mask);
  out_.Line("const auto in", id, " = ", function, "<", length, ">(&", Element(load),
            condition.empty() ? "" : ", ", condition, ");");
}

void Scope::PrintStore(const MemoryOp& op, absl::string_view statement) {
  const std::string condition = Inside(*op.map.mask);
  out_.Line(condition.empty() ? "" : StrCat("if (", condition, ") "), statement, ";");
}

void Scope::PrintPoint(const PacketWork& work, absl::string_view element) {
  Hoist(work, /*dims=*/0);
  for (size_t i = 0; i < work.stores.size(); ++i) {
    const MemoryOp& store = *work.stores[i];
    const std::string value = scalars_.Stored(store.value, store.parameter.type);
    if (section_.IsVector(store, packet_)) {
      out_.Line("out", i, ".at[e] = ", value, ";");
    } else {
      PrintStore(store, StrCat(Element(store), " = ", value));
    }
  }
  if (work.use) work.use(scalars_, element);
}

void Scope::Print(const PacketWork& work, Packet packet) {
  if (packet.width == 1) return PrintPoint(work, "0");

  Hoist(work, DimBit(packet.dim));
  for (ValueId id : Missing(work)) {
    if (!std::holds_alternative<LoadOp>(section_.program().values[id].op)) continue;
    if (section_.IsVector(section_.LoadOf(id), packet)) PrintVectorLoad(id, packet.width);
  }
  for (size_t i = 0; i < work.stores.size(); ++i) {
    if (!section_.IsVector(*work.stores[i], packet)) continue;
    out_.Line("Pack<", Name(work.stores[i]->parameter.type), ", ", packet.width, "> out", i, ";");
  }

  out_.OpenLoop("e", packet.width, packet.width);
  Scope point = *this;
  point.packet_ = packet;
  point.PrintPoint(work, "e");
  out_.Close();

  for (size_t i = 0; i < work.stores.size(); ++i) {
    const MemoryOp& store = *work.stores[i];
    if (!section_.IsVector(store, packet)) continue;
    PrintStore(store, StrCat("store(&", Element(store), ", out", i, ")"));
  }
}

}  // namespace meshloom::gpu
