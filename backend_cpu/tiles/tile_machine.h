#pragma once

#include "backend_cpu/job.h"
#include "backend_cpu/tiles/tile_code.h"

namespace meshloom::cpu {

// Runs compiled tile code on one thread. Cheap to make.
class TileMachine {
 public:
  TileMachine(const TileCode& code, StepOperands operands, std::byte* scratch);
  ~TileMachine();

  // How many tiles cover the kept dimensions, and how many the reduced ones.
  static int64_t KeptTiles(const TileCode& code);
  static int64_t ReducedTiles(const TileCode& code);

  // Runs every pass for the kept tiles [begin, end).
  void RunKeptTiles(int64_t begin, int64_t end);

  // Runs one pass on one of `parts` ranges of a kept tile's reduced tiles. `partials` holds a
  // record for each: it reads those of earlier passes and writes its own.
  void RunPart(int pass, int64_t kept_tile, int64_t part, int64_t parts, std::byte* partials);

  // Runs code without reductions on a box of its space.
  void RunBox(const int64_t* low, const int64_t* high);

  static constexpr int kMaxRank = 64;

 private:
  // Some rows and columns of the current tile.
  struct Window {
    int64_t row = 0;
    int64_t col = 0;
    int64_t rows = 0;
    int64_t cols = 0;
  };

  void Seek(int first_dim, int last_dim, int64_t tile);
  uint64_t Advance(int first_dim, int last_dim);
  void Bind(const Pass& pass);
  void Walk(const Pass& pass, int64_t begin, int64_t end);
  void RunTile(const Pass& pass, uint64_t moved);

  absl::Span<Prefetcher> PrefetchNextTile(const Pass& pass);

  Tile Locate(const Address& address) const;
  Window Clip(const Address& address, int64_t rows, int64_t cols) const;
  void Index(const Instruction& instruction, int64_t rows, int64_t cols);
  void Inside(const Instruction& instruction, int64_t rows, int64_t cols);
  void Load(const Instruction& instruction, int64_t rows, int64_t cols);
  void Transfer(const Address& address, Tile memory, Tile lanes, Window window, bool load);

  void Reduce(const Reducer& reducer);
  void ReduceInOrder(const Reducer& reducer);
  void Combine(const Reducer& reducer, int64_t rows, int64_t cols, auto into, auto from);
  Window ResultWindow() const;
  Tile Partial(const Reducer::Part& part, std::byte* record) const;

  const TileCode& code_;
  const Tiling& tiling_;
  const int rank_;
  std::byte* const* parameters_;
  std::byte* scratch_;
  Tile* tiles_;

  Prefetcher prefetchers_[kMostPrefetched];

  const int64_t* low_;
  const int64_t* high_;
  int64_t origin_[kMaxRank];
  int64_t rows_ = 0;
  int64_t cols_ = 0;
  bool first_ = true;  // Of the reduced tiles that are being walked.
  bool last_ = true;
};

}  // namespace meshloom::cpu
