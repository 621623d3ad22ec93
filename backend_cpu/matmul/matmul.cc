#include "backend_cpu/matmul/matmul.h"

#include <algorithm>
#include <utility>

#include "backend_cpu/matmul/product.h"

namespace meshloom::cpu {
namespace {

// Taller bands pack the right operand less often; shorter ones keep the left in cache.
constexpr int64_t kTallestBand = 516;
constexpr int64_t kShortestBand = 48;
constexpr int64_t kNominalPanel = 64;

// Slices depend on the shape alone, since they change the order of the sums.
int64_t SliceLength(const Cut& cut, int64_t n, bool rhs_rows_are_dense) {
  constexpr int64_t kUnitsWanted = 32;
  // With few rows, a slice lets a thread read whole rows of the right operand.
  const bool streamed = cut.m <= Gemm::kFewRows && rhs_rows_are_dense;
  const int64_t units =
      cut.batches * CeilDiv(cut.m, kShortestBand) * CeilDiv(n, streamed ? 2048 : kNominalPanel);
  const int64_t shortest = streamed ? 128 : 2048;
  const int64_t slices = std::min(kUnitsWanted / units, cut.k / shortest);
  return slices < 2 ? cut.k : RoundUp(CeilDiv(cut.k, slices), kCacheLine);
}

Cut ChooseCut(absl::Span<const MatrixProduct> family, int seats) {
  const DimSpan dims = family[0].lhs.dims;
  Cut cut = {.batches = Product(dims.first(dims.size() - 2)),
             .m = dims[dims.size() - 2],
             .k = dims.back()};
  int64_t n = 0;
  for (const MatrixProduct& product : family) n += product.rhs.dims.back();
  cut.slice_length = SliceLength(cut, n, family[0].rhs.strides.back() == 1);

  const int64_t units_in_band = cut.batches * cut.slices() * CeilDiv(n, kNominalPanel);
  const int64_t for_balance = std::min(CeilDiv(4 * seats, units_in_band), cut.m / kShortestBand);
  const int64_t bands = std::max(CeilDiv(cut.m, kTallestBand), for_balance);
  cut.band_rows = std::min(cut.m, RoundUp(CeilDiv(cut.m, bands), kStripRows));
  return cut;
}

// Runs of products with one left operand.
std::vector<absl::Span<const MatrixProduct>> FamiliesOf(const Matmul& matmul) {
  std::vector<absl::Span<const MatrixProduct>> families;
  for (absl::Span<const MatrixProduct> rest = matmul.products; !rest.empty();) {
    size_t count = 1;
    while (count < rest.size() && rest[count].lhs == rest[0].lhs) ++count;
    families.push_back(rest.first(count));
    rest.remove_prefix(count);
  }
  return families;
}

// A unit is some columns of one product, in one slice of one band. Within a band the units run
// through every product of a family, so the band is fetched and packed once for all of them.
class MatmulJob : public Job {
 public:
  absl::Status AddFamily(absl::Span<const MatrixProduct> products, absl::Span<const Kernel> kernels,
                         int seats) {
    Family& family = families_.emplace_back();
    const Cut& cut = family.cut = ChooseCut(products, seats);
    for (const MatrixProduct& product : products) {
      MESHLOOM_ASSIGN(auto planned, PlannedProduct::Create(product, kernels, cut, offsets_));
      family.width += CeilDiv(planned.n(), planned.unit_cols());
      gemm_bytes_ = std::max(gemm_bytes_, RoundUp(planned.gemm_bytes(), kCacheLine));
      block_bytes_ = std::max(block_bytes_, planned.block_bytes());
      const double results = static_cast<double>(cut.batches) * cut.m * planned.n();
      // However few rows there are, the right operand has to be read.
      cycles_[0] +=
          results * std::max(1.0, 8.0 / cut.m) * cut.k / planned.work_per_cycle() + results;
      if (cut.slices() > 1) cycles_[1] += results * cut.slices() / 4;
      family.products.push_back(std::move(planned));
    }
    stages_.resize(2, {.units = 0});
    for (int stage = 0; stage < 2; ++stage) {
      const int64_t units = stages_[stage].units + UnitsOf(family, stage);
      stages_[stage] = Stage::Of(units, cycles_[stage] / std::max<int64_t>(units, 1));
    }
    shared_bytes_ = offsets_.shared;
    scratch_bytes_ = gemm_bytes_ + block_bytes_;
    return absl::OkStatus();
  }

  void Run(const Chunk& chunk) const override {
    int64_t first = 0;
    for (const Family& family : families_) {
      const int64_t units = UnitsOf(family, chunk.stage);
      const int64_t end = std::min(chunk.end - first, units);
      int64_t unit = std::max<int64_t>(chunk.begin - first, 0);
      if (unit < end && (!chunk.resumed || families_.size() > 1)) Gemm::Forget(chunk.scratch);
      while (unit < end) unit += RunUnits(chunk, family, unit, end - unit);
      first += units;
    }
  }

 private:
  struct Family {
    Cut cut;
    std::vector<PlannedProduct> products;
    int64_t width = 0;  // In units.
  };

  // The first stage multiplies, and the second adds up slices.
  static int64_t SlicesIn(const Cut& cut, int stage) {
    return stage == 0 ? cut.slices() : cut.slices() > 1;
  }

  static int64_t UnitsOf(const Family& family, int stage) {
    return family.cut.batches * family.cut.bands() * SlicesIn(family.cut, stage) * family.width;
  }

  // Runs as many of `limit` units as lie side by side in one product, and returns how many.
  int64_t RunUnits(const Chunk& chunk, const Family& family, int64_t unit, int64_t limit) const {
    const Cut& cut = family.cut;
    const int64_t slices = SlicesIn(cut, chunk.stage);
    const int64_t band = unit / family.width / slices;
    int64_t column = unit % family.width;
    const PlannedProduct* product = family.products.data();
    while (column * product->unit_cols() >= product->n()) {
      column -= CeilDiv(product->n(), product->unit_cols());
      ++product;
    }
    const int64_t col = column * product->unit_cols();
    const PlannedProduct::Place place = {
        .batch = band / cut.bands(),
        .row = band % cut.bands() * cut.band_rows,
        .slice = unit / family.width % slices,
        .col = col,
        .cols = std::min(limit * product->unit_cols(), product->n() - col)};
    if (chunk.stage == 0) {
      product->Multiply(chunk, place, chunk.scratch, chunk.scratch + gemm_bytes_);
    } else {
      product->Merge(chunk, place, chunk.scratch + gemm_bytes_);
    }
    return CeilDiv(place.cols, product->unit_cols());
  }

  std::vector<Family> families_;
  PlannedProduct::Offsets offsets_;
  double cycles_[2] = {};
  int64_t gemm_bytes_ = 0;
  int64_t block_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> MakeMatmulJob(const Matmul& matmul,
                                                   absl::Span<const Kernel> kernels, int seats) {
  auto job = std::make_unique<MatmulJob>();
  for (const auto family : FamiliesOf(matmul)) MESHLOOM_TRY(job->AddFamily(family, kernels, seats));
  return job;
}

int64_t MatmulSharedBytes(const Matmul& matmul, int seats) {
  int64_t bytes = 0;
  for (const auto family : FamiliesOf(matmul)) {
    const Cut cut = ChooseCut(family, seats);
    for (const MatrixProduct& product : family) Reserve(bytes, PartialSumBytes(product, cut));
  }
  return bytes;
}

}  // namespace meshloom::cpu
