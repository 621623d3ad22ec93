#include "backend_cpu/tiles/tile_job.h"

#include <algorithm>
#include <utility>

#include "backend_cpu/tiles/tile_machine.h"

namespace meshloom::cpu {
namespace {

constexpr int64_t kCachedBytes = 256 << 10;
// A kernel that moves more than this pushes its own results out of the caches.
constexpr int64_t kStreamingBytes = 24 << 20;

// A reduction with few results is cut into parts, for parallelism and for the accuracy of long
// sums. The cut depends on the shape alone, so the bits do not depend on the machine's size.
constexpr int64_t kUnitsWanted = 64;
constexpr double kFewestCyclesInPart = 30'000;

int64_t BytesMoved(const TileProgram& program, absl::Span<const KernelParameter> parameters) {
  int64_t total = 0;
  const auto add = [&](const IndexMap& map) {
    int64_t bytes = ByteWidth(parameters[map.parameter].type);
    for (size_t d = 0; d < program.dims.size(); ++d) {
      if (map.affine.strides[d] != 0) bytes *= program.dims[d];
    }
    total += bytes;
  };
  for (const Value& value : program.values) {
    if (const auto* load = std::get_if<LoadOp>(&value.op)) add(load->from);
  }
  for (const Store& store : program.stores) add(store.to);
  return total;
}

// A unit is a kept tile or, where reductions are cut, one part of one pass over a kept tile.
class TileJob : public Job {
 public:
  void Add(TileCode code) {
    const int64_t kept = TileMachine::KeptTiles(code);
    const int64_t reduced = TileMachine::ReducedTiles(code);
    const double cycles = code.tiling.cycles * reduced;
    const int64_t parts = std::clamp<int64_t>(
        std::min<int64_t>(kUnitsWanted / kept, cycles / kFewestCyclesInPart), 1, reduced);
    scratch_bytes_ = std::max(scratch_bytes_, code.scratch_bytes);
    const int64_t partials =
        Reserve(shared_bytes_, parts > 1 ? kept * parts * code.partial_bytes : 0);
    for (size_t pass = 0; pass < (parts > 1 ? code.passes.size() : 1); ++pass) {
      const bool whole = parts == 1 || code.passes[pass].first_point_only;
      AddSpan(pass, {sections_.size(), whole ? 1 : parts}, kept,
              parts > 1 && whole ? code.tiling.cycles : cycles);
    }
    sections_.push_back({std::move(code), parts, partials});
  }

  void Run(const Chunk& chunk) const override {
    const std::vector<Span>& spans = spans_[chunk.stage];
    auto span = std::ranges::upper_bound(spans, chunk.begin, {}, &Span::end);
    for (; span != spans.end() && span->begin < chunk.end; ++span) {
      const Section& section = sections_[span->section];
      const int64_t begin = std::max(chunk.begin, span->begin) - span->begin;
      const int64_t end = std::min(chunk.end, span->end) - span->begin;
      TileMachine machine(section.code, chunk.operands, chunk.scratch);
      if (section.parts == 1) {
        machine.RunKeptTiles(begin, end);
        continue;
      }
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t tile = unit / span->units_in_tile;
        machine.RunPart(
            chunk.stage, tile, unit % span->units_in_tile, section.parts,
            chunk.shared + section.partials + tile * section.parts * section.code.partial_bytes);
      }
    }
  }

 private:
  struct Section {
    TileCode code;
    int64_t parts = 1;
    int64_t partials = 0;  // In shared memory.
  };

  // The units of one section in one stage.
  struct Span {
    size_t section = 0;
    int64_t units_in_tile = 1;
    int64_t begin = 0;
    int64_t end = 0;
  };

  void AddSpan(size_t stage, Span span, int64_t tiles, double cycles_in_tile) {
    if (stage == stages_.size()) {
      stages_.push_back({.units = 0});
      spans_.emplace_back();
      cycles_.push_back(0);
    }
    span.begin = stages_[stage].units;
    span.end = span.begin + tiles * span.units_in_tile;
    spans_[stage].push_back(span);
    cycles_[stage] += tiles * cycles_in_tile;
    stages_[stage] = Stage::Of(span.end, cycles_[stage] / span.end);
  }

  std::vector<Section> sections_;
  std::vector<std::vector<Span>> spans_;  // By stage.
  std::vector<double> cycles_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> MakeJob(const TileKernel& kernel,
                                             absl::Span<const KernelParameter> parameters, int) {
  auto job = std::make_unique<TileJob>();
  for (TileProgram program : kernel.sections) {
    if (program.reductions.empty()) program.reduced_rank = 0;
    program = MergeDimensions(std::move(program));
    const int64_t bytes = BytesMoved(program, parameters);
    const Residence residence = bytes > kStreamingBytes ? Residence::kMemory
                                : bytes > kCachedBytes  ? Residence::kDistant
                                                        : Residence::kCache;
    MESHLOOM_ASSIGN(
        TileCode code,
        CompileTiles(program, parameters, ChooseTiling(program, program.dims, parameters.size()),
                     residence, parameters.size()));
    job->Add(std::move(code));
  }
  return job;
}

}  // namespace meshloom::cpu
