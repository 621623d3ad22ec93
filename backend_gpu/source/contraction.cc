// Plans the warps and the shared memory of device/contraction.cuh, and prints the call.

#include <algorithm>

#include <absl/strings/str_join.h>

#include "backend_gpu/source/kernel_code.h"
#include "backend_gpu/source/matrix_code.h"
#include "backend_gpu/source/schedule.h"
#include "target/gpu_limits.h"

namespace meshloom::gpu {
namespace {

using absl::StrCat;

constexpr int64_t kLineBytes = 128;  // Of each row, in one stage.
constexpr int64_t kMostStages = 4;
constexpr int64_t kWidestPacketBytes = 64;
constexpr int64_t kWidestResultPacket = 8;
constexpr int64_t kResultPadding = 4;

// What the template Contraction takes.
struct Blocks {
  ElementType type;
  int64_t threads;
  int64_t rows;
  int64_t columns;
  int64_t step;

  int64_t ResultBytes(bool down) const {
    return (rows * columns + kResultPadding * (down ? columns : rows)) *
           ByteWidth(ComputeType(type));
  }

  std::string Type(const char* cut, int64_t slices) const {
    return StrCat("Contraction<", Name(type), ", ", Name(ComputeType(type)), ", Cut::", cut, ", ",
                  absl::StrJoin({threads, rows, columns, slices, step}, ", "), ">");
  }
};

struct TiledPlan {
  Blocks blocks;
  std::string method;
  int64_t shared_bytes;
};

// Warps halve the longer side of their share, down to one mma's.
TiledPlan PlanTiles(ElementType type, bool allow_tf32, int64_t rows, int64_t columns) {
  constexpr int64_t kFragmentSide = 16;
  const int64_t warps = rows * columns > 64 * 64 ? 8 : 4;
  int64_t down = 1, across = 1;
  while (down * across < warps && std::max(rows / down, columns / across) > kFragmentSide) {
    (rows / down > columns / across ? down : across) *= 2;
  }
  const int64_t stage_bytes = (rows + columns) * kLineBytes;
  const int64_t stages = std::min(kMostStages, kGpuSharedBytes / stage_bytes);
  const bool tensor_cores = ByteWidth(type) < 4 || allow_tf32;
  return {{type, down * across * kWarpThreads, rows, columns, kLineBytes / ByteWidth(type)},
          StrCat("tiled<", tensor_cores ? "true" : "false", ", ", stages, ", ", down, ">"),
          stages * stage_bytes};
}

class ContractionPrinter {
 public:
  ContractionPrinter(const ContractionKernel& body, const Kernel& kernel, KernelCode& code,
                     Writer& out)
      : body_(body), kernel_(kernel), code_(code), out_(out), type_(body.operand_type) {}

  void PrintTiled() {
    const TiledPlan plan = PlanTiles(type_, body_.allow_tf32, body_.tile_rows, body_.tile_columns);
    // A group may start anywhere, so no packet runs along the axis that groups cut.
    const auto limits = [&](int64_t rows) {
      const int64_t widest = kWidestPacketBytes / ByteWidth(type_);
      return PacketLimits{std::min(rows, widest), body_.Cuts(RowGroups::Cut::kDepth) ? 1 : widest};
    };
    const bool cuts_rows = body_.Cuts(RowGroups::Cut::kRows);
    OperandCode(body_.lhs, kernel_, type_, limits(cuts_rows ? 1 : body_.tile_rows))
        .Print("lhs", out_);
    OperandCode(body_.rhs, kernel_, type_, limits(body_.tile_columns)).Print("rhs", out_);
    const EpiloguePacket packet = PrintOut(/*columns_only=*/cuts_rows);
    code_.shared_bytes = std::max(plan.shared_bytes, plan.blocks.ResultBytes(packet.down));
    PrintCall(plan.blocks, plan.method, packet);
  }

  void PrintStreamed() {
    constexpr int64_t kWarps = 8;
    constexpr int64_t kPatchSums = 256;  // With more, a lane's sums would not fit its registers.
    constexpr int64_t kHeldElements = 32 << 10;
    const int64_t rows = body_.tile_rows;
    OperandCode(body_.lhs, kernel_, type_, {1, kVectorBytes / 2, /*columns_only=*/true})
        .Print("lhs", out_);
    const OperandCode rhs(
        body_.rhs, kernel_, type_,
        {std::min(body_.tile_columns / 8, kPatchSums / rows), kWidestPacketBytes / 2});
    const int64_t patch_columns = rhs.along_depth() ? 8 : std::max<int64_t>(rhs.width(), 4);
    const int64_t patch_depth = rhs.along_depth() ? std::max<int64_t>(rhs.width(), 4) : 4;
    rhs.Print("rhs", out_, /*quads_share_runs=*/rhs.run() >= 4 * patch_depth);
    const EpiloguePacket packet = PrintOut(/*columns_only=*/true);

    const int64_t warp_columns = std::min(body_.tile_columns / (8 * patch_columns), kWarps);
    const Blocks blocks = {type_, kWarps * kWarpThreads, rows, warp_columns * 8 * patch_columns,
                           std::max(rhs.run(), 4 * patch_depth)};
    const int64_t held =
        std::min(kHeldElements / rows, RoundUp(CeilDiv(body_.k(), body_.slices), kLongestRun));
    code_.shared_bytes = std::max(rows * (held + 16) * ByteWidth(type_),
                                  kWarps / warp_columns * blocks.ResultBytes(/*down=*/false));
    PrintCall(blocks,
              StrCat("streamed<", absl::StrJoin({patch_columns, patch_depth, held}, ", "), ">"),
              packet);
  }

 private:
  EpiloguePacket PrintOut(bool columns_only) {
    return PrintEpilogue(body_.epilogue, kernel_, ComputeType(type_),
                         {kWidestResultPacket, kWidestResultPacket, columns_only}, out_);
  }

  void PrintCall(const Blocks& blocks, absl::string_view method, EpiloguePacket packet) {
    const bool cuts_rows = body_.Cuts(RowGroups::Cut::kRows);
    const int64_t batches = body_.groups ? body_.groups->count : body_.result_batches();
    // Each group can end in a partial tile, and so can the rows after the last.
    const int64_t row_tiles = CeilDiv(body_.m(), blocks.rows) + (cuts_rows ? batches : 0);
    code_.headers = kContractionHeaders;
    code_.threads = blocks.threads;
    code_.min_resident_blocks = 1;  // Or ptxas spills, to fit more.
    code_.blocks = {body_.result_batches() * body_.slices * row_tiles *
                    CeilDiv(body_.n(), blocks.columns)};
    const ElementType sum = ComputeType(type_);
    out_.Line("const ",
              blocks.Type(!body_.groups ? "kNone"
                          : cuts_rows   ? "kRows"
                                        : "kDepth",
                          body_.slices),
              " contraction = {{", absl::StrJoin({batches, body_.m(), body_.n(), body_.k()}, ", "),
              body_.groups ? StrCat(", p", body_.groups->sizes) : "", "}",
              body_.slices > 1 ? StrCat(", (", Name(sum), "*)scratch") : "", "};");
    if (body_.slices > 1) {
      const int64_t results = body_.result_batches() * body_.m() * body_.n();
      code_.scratch_bytes = body_.slices * results * ByteWidth(sum);
      code_.blocks.push_back(CeilDiv(results / packet.width, blocks.threads));
      out_.Line("if (pass == 1) return contraction.add_slices(out);");
    }
    out_.Line("contraction.", method, "(lhs, rhs, out);");
  }

  const ContractionKernel& body_;
  const Kernel& kernel_;
  KernelCode& code_;
  Writer& out_;
  const ElementType type_;
};

}  // namespace

void PrintBody(const ContractionKernel& body, const Kernel& kernel, KernelCode& code, Writer& out) {
  ContractionPrinter printer(body, kernel, code, out);
  body.streams_rhs ? printer.PrintStreamed() : printer.PrintTiled();
}

KernelCode FallbackMatmul(const MatrixProduct& product) {
  const absl::string_view types[] = {Name(product.lhs.type), Name(product.rhs.type),
                                     Name(product.out->type)};
  const ElementType type = IsFloat8(product.lhs.type) ? ElementType::kBF16 : product.lhs.type;
  const TiledPlan plan = PlanTiles(type, /*allow_tf32=*/false, kProductTile, kProductTile);
  const absl::string_view sum = Name(ComputeType(type));
  Writer out(/*depth=*/1);
  out.Line(plan.blocks.Type("kNone", /*slices=*/1), "{product.sizes()}.", plan.method, "(");
  out.Line("    product.side<", sum, ", false>(), product.side<", sum, ", true>(), product.finish<",
           sum, ">());");
  return {.name = StrCat("matmul_", absl::StrJoin(types, "_")),
          .parameters = StrCat("const Product<", absl::StrJoin(types, ", "), "> product"),
          .body = out.text(),
          .headers = kContractionHeaders | kMatmulHeader,
          .threads = static_cast<int>(plan.blocks.threads),
          .shared_bytes = std::max(plan.shared_bytes, plan.blocks.ResultBytes(/*down=*/false))};
}

}  // namespace meshloom::gpu
