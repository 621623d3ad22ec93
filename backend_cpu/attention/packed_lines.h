#pragma once

// Some lines of an attention kernel's matrix, packed once for many products.

#include "backend_cpu/contraction/operand_reader.h"
#include "backend_cpu/simd/gemm_kernels.h"

namespace meshloom::cpu {

// An operand as the innermost loops take it: words, and on the right a series of panels.
struct Panels {
  Tile first;
  int64_t apart = 0;  // In bytes.
};

// c[m, n] = a[m, k] . b[k, n], or adds that. Every sum takes its terms one after another.
struct PackedProduct {
  Tile a;
  Panels b;
  Tile c;
  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
  bool accumulate = false;
};

void MultiplyPacked(const GemmKernels& kernels, const PackedProduct& product, Prefetcher& ahead);

// Which matrices of the batch a thread is at, and its memory.
struct Site {
  StepOperands operands;
  std::byte* scratch = nullptr;
  int64_t batch = 0;
};

// A line is a query, a key or a value: one row of the matrix.
class PackedLines {
 public:
  enum class Side : uint8_t { kLeft, kRight };

  struct Use {
    Side side = Side::kLeft;
    bool sums_lines = false;  // If not, the products run along each line.
    int64_t capacity = 0;     // In lines.
  };

  // Reserves its place in `scratch_bytes`.
  static absl::StatusOr<PackedLines> Plan(const MatrixProgram& matrix,
                                          absl::Span<const KernelParameter> parameters,
                                          ElementType type, Use use, int64_t& scratch_bytes);

  const GemmKernels& kernels() const { return kernels_; }
  int64_t length() const { return length_; }  // Of a line.

  // Line i takes place i modulo the capacity, and these do not wrap around.
  void Pack(const Site& site, int64_t first, int64_t count) const;
  // On the right, `line` starts a panel.
  Panels From(const Site& site, int64_t line) const;
  // Fetches lines that will be packed next, while `rows` rows are multiplied by as many others.
  Prefetcher Fetch(const Site& site, int64_t first, int64_t count, int64_t rows) const;

 private:
  Tile Read(const Site& site, int64_t first, int64_t count) const;

  OperandReader reader_;
  GemmKernels kernels_;
  Use use_;
  int64_t length_ = 0;

  Panels layout_;
  int64_t packed_offset_ = 0;
  int64_t reader_offset_ = 0;
};

}  // namespace meshloom::cpu
