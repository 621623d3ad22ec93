#include "backend_cpu/matmul/product.h"

#include <algorithm>
#include <utility>

#include "backend_cpu/machine.h"
#include "backend_cpu/matmul/library_choice.h"

namespace meshloom::cpu {
namespace {

// A block of accumulators stays in cache, but is wide enough for its epilogue to write long runs.
constexpr int64_t kBlockElements = 132 << 10;
constexpr int64_t kWidestBlock = 2048;
// oneDNN packs both operands on every call, so it needs wide blocks.
constexpr int64_t kLibraryCols = 256;

bool PrefersOneDnn(ElementType type, const Cut& cut, int64_t n) {
  const absl::string_view choice = Environment("MESHLOOM_CPU_MATMUL");
  if (!choice.empty()) return choice == "onednn";
  static const InstructionSets available = DetectInstructionSets();
  return cut.band_rows >= 32 && cut.slice_length >= 32 && n >= 32 &&
         OneDnnIsFaster(type, available);
}

}  // namespace

int64_t PartialSumBytes(const MatrixProduct& product, const Cut& cut) {
  if (cut.slices() == 1) return 0;
  return cut.slices() * cut.batches * cut.m * product.rhs.dims.back() *
         LaneBytes(AccumulatorType(product.lhs.type));
}

absl::StatusOr<PlannedProduct> PlannedProduct::Create(const MatrixProduct& product,
                                                      absl::Span<const Kernel> kernels,
                                                      const Cut& cut, Offsets& offsets) {
  PlannedProduct p;
  p.product_ = &product;
  p.cut_ = cut;
  p.offsets_ = offsets;
  p.n_ = product.rhs.dims.back();
  p.accumulator_ = AccumulatorType(product.lhs.type);
  p.lane_bytes_ = LaneBytes(p.accumulator_);
  p.direct_ = IsBare(product) && !product.epilogue && product.out->type == p.accumulator_;
  p.gemm_ =
      Gemm(product.lhs.type, product.rhs.type, cut.m, p.n_, p.Matrix(product.rhs, nullptr, 0));
  if (PrefersOneDnn(product.lhs.type, cut, p.n_)) p.PlanOneDnn();
  if (p.library_.empty()) p.ChooseWidths();

  p.helper_offset_ =
      p.direct_ ? 0 : RoundUp(cut.band_rows * p.block_pitch_ * p.lane_bytes_, kCacheLine);
  p.scratch_bytes_ += p.helper_offset_;
  MESHLOOM_TRY(p.PlanEpilogues(kernels, offsets));
  Reserve(offsets.shared, PartialSumBytes(product, cut));
  return p;
}

void PlannedProduct::ChooseWidths() {
  const int64_t panel = gemm_.panel_cols();
  const int64_t widest =
      std::clamp(kBlockElements / cut_.band_rows / panel * panel, panel, kWidestBlock);
  block_cols_ = std::min(RoundUp(n_, panel), widest);
  block_pitch_ = block_cols_;
  unit_cols_ = panel;
  if (gemm_.streams_rhs()) {
    unit_cols_ = block_cols_ = RoundUp(CeilDiv(n_, CeilDiv(n_, widest)), panel);
  }
}

void PlannedProduct::PlanOneDnn() {
  unit_cols_ = block_cols_ = block_pitch_ = std::min(n_, kLibraryCols);
  const int64_t pitch = cut_.slices() > 1 ? n_
                        : direct_         ? product_->out->strides.end()[-2]
                                          : block_pitch_;
  const Tile c = {nullptr, pitch * lane_bytes_, lane_bytes_};
  const auto sizes = [](int64_t total, int64_t piece) {
    return std::array{std::min(piece, total), (total - 1) % piece + 1};
  };
  for (int64_t m : sizes(cut_.m, cut_.band_rows)) {
    for (int64_t k : sizes(cut_.k, cut_.slice_length)) {
      for (int64_t n : sizes(n_, unit_cols_)) {
        std::unique_ptr<OneDnnProduct>& planned = library_[{m, k, n}];
        if (planned != nullptr) continue;
        planned = OneDnnProduct::Create(
            product_->lhs.type,
            {Matrix(product_->lhs, nullptr, 0), Matrix(product_->rhs, nullptr, 0), c, m, k, n});
        if (planned == nullptr) return library_.clear();
        scratch_bytes_ = std::max(scratch_bytes_, planned->scratch_bytes());
      }
    }
  }
}

absl::Status PlannedProduct::PlanEpilogues(absl::Span<const Kernel> kernels, Offsets& offsets) {
  const MatrixBlock largest = {.tile = {nullptr, block_pitch_ * lane_bytes_, lane_bytes_},
                               .rows = cut_.band_rows,
                               .cols = std::min(block_cols_, n_)};
  const auto compile = [&](std::optional<BlockProgram>& into, const TileProgram& program,
                           const std::vector<KernelParameter>& parameters, int column_rank) {
    MESHLOOM_ASSIGN(into,
                    BlockProgram::Compile(program, parameters, column_rank, accumulator_, largest));
    scratch_bytes_ = std::max(scratch_bytes_, helper_offset_ + into->scratch_bytes());
    return absl::OkStatus();
  };
  const std::optional<Adjustment> adjustment = AdjustmentOf(*product_, accumulator_);
  offsets.address += adjustment ? adjustment->parameters.size() : 2;
  if (adjustment && !direct_) {
    MESHLOOM_TRY(compile(adjustment_, adjustment->program, adjustment->parameters, 1));
  }
  if (!product_->epilogue) return absl::OkStatus();
  const Kernel& kernel = kernels[product_->epilogue->kernel];
  epilogue_address_ = offsets.address;
  offsets.address += product_->epilogue->arguments.size();
  offsets.scalar += product_->epilogue->scalars.size();
  return compile(epilogue_, std::get<TileKernel>(kernel.body).sections[0], kernel.parameters,
                 product_->epilogue_column_rank);
}

Tile PlannedProduct::Matrix(const View& view, std::byte* address, int64_t batch) const {
  const int64_t width = ByteWidth(view.type);
  const int rank = view.dims.size();
  for (int d = rank - 3; d >= 0; batch /= product_->lhs.dims[d--]) {
    address += batch % product_->lhs.dims[d] * view.strides[d] * width;
  }
  return {address, view.strides[rank - 2] * width, view.strides[rank - 1] * width};
}

Tile PlannedProduct::Partial(std::byte* shared, int64_t slice, const Place& place) const {
  const Tile all = {shared + offsets_.shared, n_ * lane_bytes_, lane_bytes_};
  return all.At((slice * cut_.batches + place.batch) * cut_.m + place.row, place.col);
}

Tile PlannedProduct::Accumulators(const Chunk& chunk, const Place& place,
                                  std::byte* scratch) const {
  if (!direct_) return {scratch, block_pitch_ * lane_bytes_, lane_bytes_};
  return Matrix(*product_->out, chunk.operands.addresses[offsets_.address + 2], place.batch)
      .At(place.row, place.col);
}

void PlannedProduct::Multiply(const Chunk& chunk, const Place& place, std::byte* gemm_scratch,
                              std::byte* scratch) const {
  std::byte* const* addresses = &chunk.operands.addresses[offsets_.address];
  const int64_t k = place.slice * cut_.slice_length;
  const Tile a = Matrix(product_->lhs, addresses[0], place.batch).At(place.row, k);
  const Tile b = Matrix(product_->rhs, addresses[1], place.batch).At(k, 0);
  const bool sliced = cut_.slices() > 1;
  Place block = place;
  for (const int64_t end = place.col + place.cols; block.col < end; block.col += block.cols) {
    block.cols = std::min(block_cols_, end - block.col);
    GemmOperands operands = {.a = a,
                             .b = b.At(0, block.col),
                             .c = sliced ? Partial(chunk.shared, place.slice, block)
                                         : Accumulators(chunk, block, scratch),
                             .m = RowsAt(place),
                             .k = std::min(cut_.slice_length, cut_.k - k),
                             .n = block.cols,
                             .next_b = b.At(0, block.col + block.cols),
                             .next_n = n_ - block.col - block.cols};
    if (operands.next_n == 0) {
      const bool last_slice = k + operands.k == cut_.k;
      const int64_t batch = place.batch + (last_slice && place.row + operands.m == cut_.m);
      operands.next_b =
          Matrix(product_->rhs, addresses[1], batch).At(last_slice ? 0 : k + operands.k, 0);
      operands.next_n = batch < cut_.batches ? n_ : 0;
    }
    if (library_.empty() || !library_.at({operands.m, operands.k, operands.n})
                                 ->Multiply(operands, scratch + helper_offset_)) {
      gemm_.Multiply(operands, gemm_scratch);
    }
    if (!sliced) Finish(chunk, block, scratch);
  }
}

void PlannedProduct::Merge(const Chunk& chunk, const Place& place, std::byte* scratch) const {
  const Primitive add = FindPrimitive(Opcode::kAdd, accumulator_);
  Place block = place;
  for (const int64_t end = place.col + place.cols; block.col < end; block.col += block.cols) {
    block.cols = std::min(block_cols_, end - block.col);
    const Tile total = Accumulators(chunk, block, scratch);
    for (int64_t slice = 1; slice < cut_.slices(); ++slice) {
      Apply(add, RowsAt(place), block.cols, total,
            slice == 1 ? Partial(chunk.shared, 0, block) : total,
            Partial(chunk.shared, slice, block));
    }
    Finish(chunk, block, scratch);
  }
}

void PlannedProduct::Finish(const Chunk& chunk, const Place& place, std::byte* scratch) const {
  const MatrixBlock block = {{scratch, block_pitch_ * lane_bytes_, lane_bytes_},
                             place.batch * cut_.m + place.row,
                             place.col,
                             RowsAt(place),
                             place.cols};
  const StepOperands& all = chunk.operands;
  if (adjustment_) {
    adjustment_->Run({all.addresses.subspan(offsets_.address)}, block, scratch + helper_offset_);
  }
  if (epilogue_) {
    epilogue_->Run({all.addresses.subspan(epilogue_address_), all.scalars.subspan(offsets_.scalar)},
                   block, scratch + helper_offset_);
  }
}

}  // namespace meshloom::cpu
