#pragma once

// One product of a matmul step, computed a block at a time.

#include <array>
#include <map>
#include <memory>
#include <optional>

#include "backend_cpu/job.h"
#include "backend_cpu/matmul/adjustment.h"
#include "backend_cpu/matmul/gemm.h"
#include "backend_cpu/matmul/onednn.h"
#include "backend_cpu/tiles/block_program.h"

namespace meshloom::cpu {

// How the products that share a left operand are cut: its rows into bands, and the contraction
// into slices whose partial results are added in order.
struct Cut {
  int64_t batches = 1;
  int64_t m = 1;
  int64_t k = 1;
  int64_t band_rows = 1;
  int64_t slice_length = 1;

  int64_t bands() const { return CeilDiv(m, band_rows); }
  int64_t slices() const { return CeilDiv(k, slice_length); }
};

class PlannedProduct {
 public:
  // Some columns of one band of one batch.
  struct Place {
    int64_t batch = 0;
    int64_t row = 0;
    int64_t slice = 0;
    int64_t col = 0;
    int64_t cols = 0;
  };

  // Where a step's products are in its operands and in its shared memory; each moves these on.
  struct Offsets {
    size_t address = 0;
    size_t scalar = 0;
    int64_t shared = 0;
  };

  static absl::StatusOr<PlannedProduct> Create(const MatrixProduct& product,
                                               absl::Span<const Kernel> kernels, const Cut& cut,
                                               Offsets& offsets);

  int64_t n() const { return n_; }
  // A place starts at a multiple of this.
  int64_t unit_cols() const { return unit_cols_; }
  double work_per_cycle() const { return gemm_.work_per_cycle(); }
  // The part of scratch memory that siblings share, and the part that they reuse in turn.
  int64_t gemm_bytes() const { return gemm_.ScratchBytes(cut_.band_rows, cut_.slice_length); }
  int64_t block_bytes() const { return scratch_bytes_; }

  // With one slice this finishes the place. With more, Merge does once all are multiplied.
  void Multiply(const Chunk& chunk, const Place& place, std::byte* gemm_scratch,
                std::byte* scratch) const;
  void Merge(const Chunk& chunk, const Place& place, std::byte* scratch) const;

 private:
  void ChooseWidths();
  void PlanOneDnn();
  absl::Status PlanEpilogues(absl::Span<const Kernel> kernels, Offsets& offsets);

  Tile Matrix(const View& view, std::byte* address, int64_t batch) const;
  Tile Partial(std::byte* shared, int64_t slice, const Place& place) const;
  Tile Accumulators(const Chunk& chunk, const Place& place, std::byte* scratch) const;
  void Finish(const Chunk& chunk, const Place& place, std::byte* scratch) const;
  int64_t RowsAt(const Place& place) const { return std::min(cut_.band_rows, cut_.m - place.row); }

  const MatrixProduct* product_ = nullptr;
  Cut cut_;
  Offsets offsets_;
  int64_t n_ = 0;
  ElementType accumulator_ = ElementType::kF32;
  int64_t lane_bytes_ = 0;
  bool direct_ = false;  // The accumulators are `out` itself.

  Gemm gemm_;
  std::map<std::array<int64_t, 3>, std::unique_ptr<OneDnnProduct>> library_;  // By m, k and n.
  int64_t unit_cols_ = 0;
  int64_t block_cols_ = 0;
  int64_t block_pitch_ = 0;  // In lanes.

  std::optional<BlockProgram> adjustment_;
  std::optional<BlockProgram> epilogue_;
  size_t epilogue_address_ = 0;
  int64_t helper_offset_ = 0;  // In scratch memory, after the block: for oneDNN or an epilogue.
  int64_t scratch_bytes_ = 0;
};

// Of every slice, if there are several.
int64_t PartialSumBytes(const MatrixProduct& product, const Cut& cut);

}  // namespace meshloom::cpu
