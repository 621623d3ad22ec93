// Sort, scan and scatter: each prints the record type and the lambdas that the
// template in device/ needs, and plans its passes.

#include <algorithm>
#include <bit>
#include <cmath>

#include <absl/strings/str_join.h>

#include "backend_gpu/source/kernel_code.h"
#include "backend_gpu/source/scalar_code.h"
#include "backend_gpu/source/schedule.h"

namespace meshloom::gpu {
namespace {

using absl::StrCat;

// Threads that keep a large GPU busy.
constexpr int64_t kEnoughThreads = 1 << 17;

std::string Arguments(DimSpan values) { return absl::StrJoin(values, ", "); }

const char* PassAndScratch(const KernelCode& code) {
  return code.takes_pass() ? "pass, (Item*)scratch" : "0, nullptr";
}

// The offset of element `position` of line `line`.
std::string LineOffset(const Lines& lines, absl::string_view position) {
  if (lines.inner == 1) return StrCat("line * ", lines.length, " + ", position);
  return StrCat("(line / ", lines.inner, " * ", lines.length, " + ", position, ") * ", lines.inner,
                " + line % ", lines.inner);
}

// Declares a lambda that reads an Item from `count` parameters, starting with `first`.
void PrintGetter(absl::string_view name, absl::string_view parameters, absl::string_view offset,
                 int first, int count, Writer& out) {
  std::vector<std::string> fields;
  for (int i = 0; i < count; ++i) fields.push_back(StrCat("widen(p", first + i, "[", offset, "])"));
  out.Line("const auto ", name, " = [=](", parameters, ") { return Item{",
           absl::StrJoin(fields, ", "), "}; };");
}

// Declares `put`, which writes an Item to the parameters from `first` on.
void PrintPutter(const Kernel& kernel, absl::string_view parameters, absl::string_view offset,
                 int first, int count, Writer& out) {
  out.Open("const auto put = [=](", parameters, ", Item item)");
  for (int i = 0; i < count; ++i) {
    const ElementType type = kernel.parameters[first + i].type;
    out.Line("p", first + i, "[", offset, "] = narrow<", Name(type), ">(",
             RegisterType(ComputeType(type)), "(item.x", i, "));");
  }
  out.Close(";");
}

// Adds the passes and scratch memory of device/sort.cuh to `code`, and returns the Sort type.
std::string PlanSort(absl::string_view item, int64_t item_bytes, int64_t lines, int64_t length,
                     int64_t keep, KernelCode& code) {
  constexpr int64_t kMergeWidth = 8;
  const int64_t capacity =
      std::bit_floor<uint64_t>(std::min<int64_t>(kSharedBudget / item_bytes, 2048));
  const int64_t run = std::min<int64_t>(std::bit_ceil<uint64_t>(length), capacity);
  const int64_t tile = std::clamp<int64_t>(2 * code.threads, run, capacity);
  code.blocks.push_back(CeilDiv(lines * CeilDiv(length, run), tile / run));
  int64_t half = 0;
  for (int64_t span = run; span < length; span *= 2) {
    half = std::max(half, lines * CeilDiv(length, span) * std::min(span, keep));
    const int64_t pieces = CeilDiv(std::min(2 * span, keep), kMergeWidth);
    code.blocks.push_back(CeilDiv(lines * CeilDiv(length, 2 * span) * pieces, code.threads));
  }
  code.scratch_bytes += 2 * half * item_bytes;
  code.headers |= kSortHeader;
  return StrCat("Sort<", item, ", ",
                Arguments({lines, length, keep, run, tile, code.threads, kMergeWidth, half}), ">");
}

// The inputs of a sort that its comparator reads, with `less` cut down to what it needs.
std::vector<bool> SortKeys(ScalarFunction& less, int inputs) {
  std::vector<bool> keys(inputs);
  std::vector<bool> live(less.values.size());
  live[less.results[0]] = true;
  for (ValueId id = less.values.size(); id-- > 0;) {
    Value& value = less.values[id];
    if (!live[id]) value.op = ConstantOp{};
    for (ValueId operand : OperandsOf(value)) live[operand] = true;
    if (const auto* argument = std::get_if<ArgumentOp>(&value.op)) keys[argument->index / 2] = true;
  }
  return keys;
}

bool IsAssociative(const ScalarFunction& combiner) {
  constexpr Opcode kOpcodes[] = {Opcode::kAdd,     Opcode::kMultiply, Opcode::kMinimum,
                                 Opcode::kMaximum, Opcode::kAnd,      Opcode::kOr,
                                 Opcode::kXor};
  const std::optional<Opcode> opcode = CombinerOpcode(combiner);
  return opcode && std::ranges::count(kOpcodes, *opcode) > 0;
}

// Declares `place`, which gives the offset of a window's element within the target.
void PrintPlace(const ScatterKernel& scatter, Writer& out) {
  const Dims weights = RowMajorStrides(scatter.window);
  std::string sum = "s64(0)";
  for (size_t d = 0; d < weights.size(); ++d) {
    absl::StrAppend(&sum, " + i / ", weights[d], " % ", scatter.window[d], " * ",
                    scatter.strides[d]);
  }
  out.Line("const auto place = [](s64 i) { return ", sum, "; };");
}

}  // namespace

// Only the keys and their positions are sorted. The last pass gathers every input.
void PrintBody(const SortKernel& body, const Kernel& kernel, KernelCode& code, Writer& out) {
  const int count = kernel.parameters.size() / 2;
  const Lines& lines = body.lines;
  if (lines.outer * lines.inner * body.keep == 0) return;
  ScalarFunction less = body.less;
  const std::vector<bool> keys = SortKeys(less, count);

  std::vector<ElementType> types = {lines.length >> 31 == 0 ? ElementType::kS32
                                                            : ElementType::kS64};
  std::string fields = StrCat(Name(types[0]), " index; ");
  std::string values = StrCat(Name(types[0]), "(i)");
  std::vector<std::string> arguments;
  for (int i = 0; i < count; ++i) {
    arguments.push_back(StrCat("widen(a.x", i, ")"));
    arguments.push_back(StrCat("widen(b.x", i, ")"));
    if (!keys[i]) continue;
    types.push_back(kernel.parameters[i].type);
    absl::StrAppend(&fields, Name(types.back()), " x", i, "; ");
    absl::StrAppend(&values, ", p", i, "[", LineOffset(lines, "i"), "]");
  }
  out.Line("struct Item { ", fields, "};");
  out.Line("const auto get = [=](s64 line, s64 i) { return Item{", values, "}; };");
  out.Open("const auto less = [](Item a, Item b)");
  const std::string result = PrintFunction(less, arguments, out)[0];
  out.Line("return ", result, ";");
  out.Close(";");
  out.Open("const auto put = [=](s64 line, s64 i, Item item)");
  for (int i = 0; i < count; ++i) {
    out.Line(
        "p", count + i, "[", LineOffset({lines.outer, body.keep, lines.inner}, "i"), "] = ",
        keys[i] ? StrCat("item.x", i) : StrCat("p", i, "[", LineOffset(lines, "item.index"), "]"),
        ";");
  }
  out.Close(";");
  const std::string sort = PlanSort("Item", RecordBytes(types), lines.outer * lines.inner,
                                    lines.length, body.keep, code);
  out.Line(sort, "::run(", PassAndScratch(code), ", get, less, put);");
}

void PrintBody(const ScanKernel& body, const Kernel& kernel, KernelCode& code, Writer& out) {
  const int count = kernel.parameters.size() / 2;
  const int64_t lines = body.lines.outer * body.lines.inner;
  const int64_t length = body.lines.length;
  if (lines * length == 0) return;

  // Threads run along a line only if they cannot run across neighbouring lines.
  const int64_t team = body.lines.inner < 8 && length > 8 ? kWarpThreads : 1;
  // With at most sqrt(length) chunks, the totals before a chunk are no more work than the chunk.
  const int64_t wanted = std::min({kEnoughThreads / (lines * team), length / (16 * team),
                                   static_cast<int64_t>(std::sqrt(length))});
  const int64_t chunk = RoundUp(CeilDiv(length, wanted < 4 ? 1 : wanted), team);
  const int64_t teams = lines * CeilDiv(length, chunk);

  const int64_t item_bytes = PrintCombiner(body.combiner, "Item", "combine", out);
  const std::string offset =
      LineOffset(body.lines, body.reverse ? StrCat(length - 1, " - i") : "i");
  PrintGetter("get", "s64 line, s64 i", offset, 0, count, out);
  PrintPutter(kernel, "s64 line, s64 i", offset, count, count, out);
  code.headers = kScanHeader;
  code.blocks.assign(teams > lines ? 2 : 1, CeilDiv(teams * team, code.threads));
  code.scratch_bytes = teams > lines ? teams * item_bytes : 0;
  out.Line("Scan<Item, ", Arguments({lines, length, chunk, team, code.threads}), ">().run(",
           PassAndScratch(code), ", get, combine, put);");
}

void PrintBody(const ScatterKernel& body, const Kernel& kernel, KernelCode& code, Writer& out) {
  const int count = kernel.parameters.size() / 2;
  const int64_t size = Product(body.window);
  const int64_t updates = body.rows * size;
  if (updates == 0) return;

  const int64_t item_bytes = PrintCombiner(body.combiner, "Item", "combine", out);
  PrintGetter("get", "s64 i", "i", 0, count, out);
  PrintGetter("update", "s64 i", "i", count + 1, count, out);
  PrintPutter(kernel, "s64 i", "i", 0, count, out);
  PrintPlace(body, out);
  const std::string offset = StrCat("p", count, "[i / ", size, "]");
  const std::string destination = StrCat(offset, " + place(i % ", size, ")");
  if (body.unique || body.rows == 1) {
    out.Line("const s64 i = s64(blockIdx.x) * ", code.threads, " + threadIdx.x;");
    out.Line("if (i >= ", updates, " || ", offset, " < 0) return;");
    out.Line("const s64 to = ", destination, ";");
    out.Line("put(to, combine(get(to), update(i)));");
    code.blocks = {CeilDiv(updates, code.threads)};
    return;
  }

  // Windows that may partly overlap are taken apart: each element becomes a row.
  const int64_t window = body.aligned ? size : 1;
  const int64_t rows = updates / window;
  const int64_t group = IsAssociative(body.combiner) && rows >= 1024 ? 128 : 0;
  constexpr int64_t kDestinationBytes = 16;
  const std::string sort = PlanSort("Destination", kDestinationBytes, 1, rows, rows, code);
  code.headers |= kScatterHeader;
  out.Line("Destination* const sorted = (Destination*)(scratch + ", code.scratch_bytes, ");");
  code.scratch_bytes += rows * kDestinationBytes;
  out.Line("const Scatter<Item, ", Arguments({rows, window, group, code.threads}),
           "> scatter = {sorted, (Item*)(scratch + ", code.scratch_bytes, ")};");

  out.Open("if (pass < ", code.blocks.size(), ")");
  out.Line("const auto key = [=](s64, s64 i) { return Destination{",
           body.aligned ? StrCat("p", count, "[i]") : StrCat(offset, " < 0 ? -1 : ", destination),
           ", i}; };");
  out.Line("const auto less = [](Destination a, Destination b) { return a.offset < b.offset; };");
  out.Line("const auto keep = [=](s64, s64 i, Destination to) { sorted[i] = to; };");
  out.Line("return ", sort, "::run(pass, (Destination*)scratch, key, less, keep);");
  out.Close();
  if (group > 0) {
    out.Line("if (pass == ", code.blocks.size(),
             ") return scatter.combine_groups(update, combine);");
    code.blocks.push_back(CeilDiv(rows / group * window, code.threads));
    code.scratch_bytes += rows / group * window * item_bytes;
  }
  out.Line("scatter.apply(place, get, update, combine, put);");
  code.blocks.push_back(CeilDiv(updates, code.threads));
}

}  // namespace meshloom::gpu
