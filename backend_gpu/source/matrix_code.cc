#include "backend_gpu/source/matrix_code.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include <absl/strings/str_join.h>

#include "backend_gpu/source/scope.h"

namespace meshloom::gpu {
namespace {

using absl::StrCat;

constexpr int64_t kShortestRun = 16;  // The terms of one mma.

// The extents of the boxes that aligned runs of `count` points along `axis` fill, if they do.
std::optional<Dims> BoxOfRun(const MatrixProgram& matrix, Axis axis, int64_t count) {
  Dims extents(matrix.program.dims.size(), 1);
  const Dims dims = matrix.DimsOf(axis);
  for (const int64_t d : std::views::reverse(dims)) {
    const int64_t size = matrix.program.dims[d];
    extents[d] = std::min(size, count);
    if (std::max(size, count) % extents[d] != 0) return std::nullopt;
    count /= extents[d];
  }
  return count == 1 ? std::optional(extents) : std::nullopt;
}

uint64_t DimsSpanned(DimSpan extents) {
  uint64_t dims = 0;
  for (size_t d = 0; d < extents.size(); ++d) dims |= extents[d] > 1 ? DimBit(d) : 0;
  return dims;
}

// Runs `open`, which starts a block with the variables `numbers`, which have no bit in common.
// There the coordinates move from the corner of a box to the point whose number is their sum.
void EnterBox(const Section& section, DimSpan extents, absl::Span<const char* const> numbers,
              absl::FunctionRef<void()> open, Writer& out) {
  const auto outermost = std::ranges::find_if(extents, [](int64_t extent) { return extent > 1; });
  if (outermost == extents.end()) return open();
  const int64_t first = outermost - extents.begin();
  const char* type = section.index_type();
  out.Line("const ", type, " before_", numbers[0], " = i", first, ";");
  open();
  const Dims weights = RowMajorStrides(extents);
  for (int64_t d = first; d < std::ssize(extents); ++d) {
    if (extents[d] == 1) continue;
    std::vector<std::string> terms;
    if (d == first) terms.push_back(StrCat("before_", numbers[0]));
    for (const char* number : numbers) {
      terms.push_back(StrCat(number, weights[d] > 1 ? StrCat(" / ", weights[d]) : "",
                             d > first ? StrCat(" % ", extents[d]) : ""));
    }
    out.Line("const ", type, " i", d, " = ", absl::StrJoin(terms, " + "), ";");
  }
}

// Where point `e` of a packet is in the vector that `load` fetches for it.
std::string PlaceInVector(const Section& section, const MemoryOp& load, DimSpan packet) {
  const Dims weights = RowMajorStrides(packet);
  if (section.VectorLength(load, packet) == Product(packet)) return "e";
  std::string place = "0";
  for (size_t d = 0; d < packet.size(); ++d) {
    if (packet[d] == 1 || load.stride(d) == 0) continue;
    absl::StrAppend(&place, " + e / ", weights[d], " % ", packet[d], " * ", load.stride(d));
  }
  return place;
}

// Prints what `work` needs of a packet and can have already, as it varies along none of `later`:
// the values that are the same for all its points, and the loads that move vectors.
void PrintFetches(const Section& section, const PacketWork& work, DimSpan packet, uint64_t later,
                  bool in_quads, Scope& scope) {
  scope.Hoist(work, DimsSpanned(packet) | later);
  for (const ValueId id : scope.Missing(work)) {
    if (!std::holds_alternative<LoadOp>(section.program().values[id].op)) continue;
    const MemoryOp& load = section.LoadOf(id);
    const int64_t length = section.VectorLength(load, packet);
    if (length == 0 || section.Varies(id, later)) continue;
    scope.PrintVectorLoad(
        id, length, in_quads && length * load.width() >= kVectorBytes ? "load_in_quad" : "load");
    scope.Bind(id, StrCat(RegisterType(section.program().values[id].type), "(widen(in", id, ".at[",
                          PlaceInVector(section, load, packet), "]))"));
  }
}

}  // namespace

void PrintCoordinates(const MatrixProgram& matrix, const Section& section, Axis axis, Writer& out) {
  constexpr const char* kNames[] = {"batch", "row", "column"};
  PrintDigits(section.index_type(), kNames[static_cast<int>(axis)],
              PacketDigits(section, matrix.DimsOf(axis), {}), out);
}

ValueId BeforeRounding(const TileProgram& program, ValueId id, ElementType type) {
  const auto* narrow = std::get_if<NarrowOp>(&program.values[id].op);
  const bool rounds =
      narrow != nullptr && narrow->mode == NarrowOp::Mode::kRound && narrow->narrow == type;
  return rounds ? narrow->operand : id;
}

OperandCode::OperandCode(const MatrixProgram& matrix, const Kernel& kernel, ElementType type,
                         PacketLimits limits)
    : matrix_(matrix),
      section_(matrix.program, kernel.parameters, /*alone=*/true),
      type_(type),
      element_(BeforeRounding(matrix.program, matrix.element, type)) {
  ChoosePacket(limits);
  ChooseRun();
}

// The widest of which one vector holds the main stream's part.
void OperandCode::ChoosePacket(PacketLimits limits) {
  const MatrixProgram::Stream stream = matrix_.MainStream();
  axis_ = limits.columns_only ? Axis::kColumns : stream.axis;
  packet_.assign(section_.dims().size(), 1);
  if (stream.map == nullptr || axis_ != stream.axis) return;
  const absl::Span<const MemoryOp> loads = section_.memory_ops();
  const MemoryOp& main = *std::ranges::find_if(loads, [&](const MemoryOp& op) {
    return op.map.parameter == stream.map->parameter && op.map.affine == stream.map->affine;
  });
  for (int64_t width = along_depth() ? limits.along_columns : limits.along_rows; width > 1;
       width /= 2) {
    const std::optional<Dims> box = BoxOfRun(matrix_, axis_, width);
    const int64_t length = box ? section_.VectorLength(main, *box) : 0;
    if (length == 0 || length * main.width() > kVectorBytes) continue;
    packet_ = *box;
    return;
  }
}

// The longest over which as many loads stay the same as over the shortest.
void OperandCode::ChooseRun() {
  const auto changing_loads = [&](DimSpan box) {
    return std::ranges::count_if(section_.memory_ops(), [&](const MemoryOp& op) {
      return (op.dims & DimsSpanned(box)) != 0;
    });
  };
  run_ = along_depth() ? packet_ : Dims(packet_.size(), 1);
  for (int64_t length = std::max(run(), kShortestRun); length <= kLongestRun; length *= 2) {
    const std::optional<Dims> box = BoxOfRun(matrix_, Axis::kColumns, length);
    if (!box || (run() >= kShortestRun && changing_loads(*box) > changing_loads(run_))) return;
    run_ = *box;
  }
}

const MemoryOp* OperandCode::CopiedLoad(ValueId& condition) const {
  const std::vector<Value>& values = section_.program().values;
  ValueId id = element_;
  if (const auto* select = std::get_if<ComputeOp>(&values[id].op);
      select != nullptr && select->opcode == Opcode::kSelect) {
    const auto* otherwise = std::get_if<ConstantOp>(&values[select->operands[2]].op);
    condition = select->operands[0];
    id = select->operands[1];
    if (otherwise == nullptr || otherwise->bits != 0 ||
        section_.Varies(condition, DimsSpanned(packet_))) {
      return nullptr;
    }
  }
  if (!std::holds_alternative<LoadOp>(values[id].op)) return nullptr;
  const MemoryOp& load = section_.LoadOf(id);
  constexpr int kSmallestCopy = 4;  // Bytes, of a cp.async.
  const bool copies = load.parameter.type == type_ && width() * load.width() >= kSmallestCopy &&
                      section_.VectorLength(load, packet_) == width();
  return copies ? &load : nullptr;
}

void OperandCode::Print(absl::string_view name, Writer& out, bool quads_share_runs) const {
  ValueId condition = kNoValue;
  const MemoryOp* copied = CopiedLoad(condition);
  PacketWork work = {.values = {element_}};
  if (copied != nullptr) {
    work.values = {condition, copied->map.dynamic};
    std::erase(work.values, kNoValue);
  }

  Scope scope(section_, out);
  out.Open("const auto ", name, " = operand<", along_depth() ? "true" : "false", ", ", width(),
           ", ", run(), ">([=](u32 batch, u32 row, u32 column)");
  for (const Axis axis : kAxes) PrintCoordinates(matrix_, section_, axis, out);
  PrintFetches(section_, work, packet_, DimsSpanned(run_), quads_share_runs, scope);
  EnterBox(
      section_, run_, {"term", "more"}, [&] { out.Open("return [=](u32 term, u32 more)"); }, out);
  PrintFetches(section_, work, packet_, /*later=*/0, /*in_quads=*/false, scope);
  if (copied != nullptr) {
    const std::string wanted = AllOf(
        {scope.Inside(*copied->map.mask), condition == kNoValue ? "" : scope.name(condition)});
    out.Line("return Stored<", Name(type_), ", ", width(), ">{&", scope.Element(*copied), ", ",
             wanted.empty() ? "true" : wanted, "};");
  } else {
    out.Open("return [=]");
    out.Line("Pack<", Name(ComputeType(type_)), ", ", width(), "> packet;");
    EnterBox(section_, packet_, {"e"}, [&] { out.OpenLoop("e", width(), width()); }, out);
    scope.Hoist(work, /*dims=*/0);
    out.Line("packet.at[e] = ", scope.name(element_), ";");
    out.Close();
    out.Line("return packet;");
    out.Close(";");
  }
  out.Close(";");
  out.Close(");");
}

EpiloguePacket PrintEpilogue(const MatrixProgram& matrix, const Kernel& kernel, ElementType sum,
                             PacketLimits limits, Writer& out) {
  const Section section(matrix.program, kernel.parameters, /*alone=*/true);
  const MatrixProgram::Stream stream = matrix.MainStream();
  const bool down = !limits.columns_only && stream.map != nullptr && stream.axis == Axis::kRows;
  Packet packet = section.WidestPacket(matrix.DimsOf(down ? Axis::kRows : Axis::kColumns).back());
  packet.width = std::min<int64_t>(packet.width, down ? limits.along_rows : limits.along_columns);

  out.Open("const auto out = epilogue<", down ? "true" : "false", ", ", packet.width,
           ">([=](u32 batch, u32 row, u32 column, Pack<", Name(sum), ", ", packet.width, "> sums)");
  for (const Axis axis : kAxes) PrintCoordinates(matrix, section, axis, out);
  Scope scope(section, out);
  for (ValueId id = 0; id < std::ssize(matrix.program.values); ++id) {
    if (!std::holds_alternative<ArgumentOp>(matrix.program.values[id].op)) continue;
    scope.Bind(id, packet.width > 1 ? "sums.at[e]" : "sums.at[0]");
  }
  scope.Print({.stores = section.Stores()}, packet);
  out.Close(");");
  return {down, packet.width};
}

}  // namespace meshloom::gpu
