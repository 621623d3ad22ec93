// Plans the warps and the shared memory of device/attention.cuh, and prints the call.

#include <algorithm>
#include <cfloat>
#include <numbers>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "backend_gpu/source/kernel_code.h"
#include "backend_gpu/source/matrix_code.h"
#include "backend_gpu/source/schedule.h"
#include "backend_gpu/source/score_code.h"
#include "target/attention/gpu_blocks.h"
#include "target/gpu_limits.h"

namespace meshloom::gpu {
namespace {

using absl::StrCat;

// The distinct matrices over the rows or over the columns, each with a tile of `lines`.
class StagedMatrices {
 public:
  StagedMatrices(absl::string_view prefix, int64_t lines, ElementType type, const Kernel& kernel,
                 Writer& out)
      : prefix_(prefix), lines_(lines), type_(type), kernel_(kernel), out_(out) {}

  // Returns the variable for `matrix`, which it declares if no equal one has.
  std::string Declare(const MatrixProgram& matrix) {
    const size_t index = std::ranges::find(matrices_, matrix) - matrices_.begin();
    if (index < matrices_.size()) return names_[index];
    matrices_.push_back(matrix);
    const std::string name = names_.emplace_back(StrCat(prefix_, index));
    const int64_t widest = kVectorBytes / ByteWidth(type_), terms = matrix.Size(Axis::kColumns);
    const int64_t depth = AttentionTileDepth(type_, terms);
    OperandCode(matrix, kernel_, type_, {widest, widest}).Print(StrCat(name, "_source"), out_);
    out_.Line("const auto ", name, " = staged<", Name(type_), ", ",
              absl::StrJoin({lines_, terms, depth, bytes_}, ", "), ">(", name, "_source);");
    bytes_ += lines_ * depth * ByteWidth(type_);
    return name;
  }

  const std::vector<std::string>& names() const { return names_; }
  int64_t bytes() const { return bytes_; }

 private:
  const absl::string_view prefix_;
  const int64_t lines_;
  const ElementType type_;
  const Kernel& kernel_;
  Writer& out_;
  std::vector<MatrixProgram> matrices_;
  std::vector<std::string> names_;
  int64_t bytes_ = 0;
};

// The scores that a warp has in registers at once.
struct WarpTile {
  int64_t rows = kFragmentRows;
  int64_t step = kFragmentRows;
};

// The largest that leaves the score program registers enough. A taller one reads less of shared
// memory for each product, and a wider one rescales its sums less often.
WarpTile ChooseWarpTile(const AttentionKernel& body, int64_t parts, int64_t slots) {
  // Each with the most registers that its sums and products may take.
  constexpr std::pair<WarpTile, int64_t> kTiles[] = {
      {{32, 32}, 110}, {{16, 64}, 110}, {{16, 32}, 160}};
  // Bounds the length of the unrolled code.
  constexpr int64_t kMostValues = 2048;
  const int64_t length = body.scores.matrix.program.values.size();
  for (const auto& [tile, most_registers] : kTiles) {
    const int64_t lane_scores = tile.rows * tile.step / kWarpThreads;
    const bool fits_block = (tile.rows == kFragmentRows || body.block_rows >= 4 * tile.rows) &&
                            tile.step * parts <= body.block_columns;
    const int64_t registers = tile.rows / 8 * slots + lane_scores * std::ssize(body.products);
    if (fits_block && registers <= most_registers && lane_scores * length <= kMostValues)
      return tile;
  }
  return {};
}

std::string ListOf(absl::Span<const std::string> items) {
  return StrCat("list(", absl::StrJoin(items, ", "), ")");
}

std::string PointerTo(std::optional<int> parameter) {
  return parameter ? StrCat("p", *parameter) : "nullptr";
}

}  // namespace

void PrintBody(const AttentionKernel& body, const Kernel& kernel, KernelCode& code, Writer& out) {
  const ElementType type = body.operand_type;
  StagedMatrices rows("rows", body.block_rows, type, kernel, out);
  StagedMatrices columns("columns", body.block_columns, type, kernel, out);
  std::vector<std::string> products, sums;
  for (const AttentionKernel::Product& product : body.products) {
    const std::string first = rows.Declare(product.rows);
    products.push_back(StrCat("sides<", products.size(), ">(", first, ", ",
                              columns.Declare(product.columns), ")"));
  }
  int64_t slots = body.softmax ? 1 : 0;
  for (const AttentionKernel::Sum& sum : body.sums) {
    const KernelParameter& result = kernel.parameters[sum.result];
    const bool in_pairs = sum.width() % 2 == 0 && result.alignment >= 2 * ByteWidth(result.type);
    sums.push_back(StrCat("weighted_sum<", sums.size(), ", ", slots, ", ", in_pairs ? 2 : 1, ">(",
                          sum.values ? columns.Declare(*sum.values) : "NoValues()", ", p",
                          sum.result, ")"));
    slots += AttentionSlots(sum.values ? sum.width() : 0);
  }
  if (ByteWidth(type) == 2) out.Line("const QuickExp exp = {};");
  PrintScoreProgram(body.scores, body, kernel, "masked", out);
  if (body.map) PrintScoreProgram(body.map->unmasked, body, kernel, "unmasked", out);

  const int64_t parts = AttentionParts({body.block_rows, body.block_columns});
  const WarpTile tile = ChooseWarpTile(body, parts, slots);
  const int64_t stages = rows.bytes() + 2 * columns.bytes() <= kGpuSharedBytes ? 2 : 1;
  const std::optional<int> least = body.softmax ? body.softmax->least : std::nullopt;
  const std::optional<int> thresholds = body.map ? body.map->thresholds : std::nullopt;
  const std::pair<const char*, int64_t> plan[] = {
      {"kBatches", body.batch()},
      {"kRows", body.rows()},
      {"kColumns", body.columns()},
      {"kBlockRows", body.block_rows},
      {"kBlockColumns", body.block_columns},
      {"kWarpRows", tile.rows},
      {"kStep", tile.step},
      {"kParts", parts},
      {"kSlices", body.slices},
      {"kStages", stages},
      {"kRowBytes", rows.bytes()},
      {"kStageBytes", columns.bytes()},
      {"kSlots", slots},
      {"kTensorCores", ByteWidth(type) == 2 || body.allow_tf32},
      {"kSoftmax", body.softmax.has_value()},
      {"kLeast", least.has_value()},
      {"kMapped", body.map.has_value()},
      {"kThresholds", thresholds.has_value()}};
  out.Open("struct Plan");
  out.Open("enum : u32");
  for (const auto& [name, value] : plan) out.Line(name, " = ", value, ",");
  out.Close(";");
  out.Close(";");

  const int64_t row_blocks = body.batch() * CeilDiv(body.rows(), body.block_rows);
  const int64_t partial_bytes = body.block_rows * 4 * slots * sizeof(float);
  const bool sliced = body.slices > 1;
  code.headers = kAttentionHeaders;
  code.threads = body.block_rows / tile.rows * parts * kWarpThreads;
  code.min_resident_blocks = 1;  // Or ptxas spills, to fit more.
  code.shared_bytes =
      std::max(rows.bytes() + stages * columns.bytes(), parts > 1 ? partial_bytes : 0);
  code.blocks = {row_blocks * body.slices};
  if (sliced) {
    code.scratch_bytes = row_blocks * body.slices * partial_bytes;
    code.blocks.push_back(row_blocks);
  }

  const double rate = std::clamp<double>(
      (body.softmax ? body.softmax->slope : 1) * std::numbers::log2e, FLT_MIN, FLT_MAX);
  out.Line("Attention<", Name(type), ", Plan> attention = {", absl::StrFormat("%.9ef", rate), ", ",
           body.softmax ? PointerTo(body.softmax->maxima) : "nullptr", ", ", PointerTo(least), ", ",
           body.map ? PointerTo(body.map->states) : "nullptr", ", ", PointerTo(thresholds),
           sliced ? ", (f32*)scratch" : "", "};");
  out.Line("attention.run(attention_code(", ListOf(rows.names()), ", ", ListOf(columns.names()),
           ",");
  out.Line("    ", ListOf(products), ",");
  out.Line("    ", ListOf(sums), ",");
  out.Line("    masked, ", body.map ? "unmasked" : "masked", "), ", sliced ? "pass == 1" : "false",
           ");");
}

}  // namespace meshloom::gpu
