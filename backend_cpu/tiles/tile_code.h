#pragma once

// A tile program compiled to lists of primitives, which TileMachine runs on one tile after another.

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "backend_cpu/primitives.h"
#include "backend_cpu/simd/chain.h"
#include "backend_cpu/tiles/tiling.h"
#include "backend_cpu/vector_function.h"

namespace meshloom::cpu {

// Each value has a slot, which says where its tile is: in a register, or wherever it was found.
using Slot = int32_t;
inline constexpr Slot kNoSlot = -1;

// A tile in the scratch memory of the thread that runs the code.
struct Register {
  int64_t offset = 0;
  int64_t pitch = 0;
  int64_t step = 0;

  Tile In(std::byte* scratch) const { return {scratch + offset, pitch, step}; }
};

// An index map, in bytes.
struct Address {
  int parameter = 0;
  int64_t width = 1;
  int64_t offset = 0;
  Dims strides;
  Slot dynamic = kNoSlot;
  bool dynamic_is_wide = false;
  std::optional<Box> mask;

  Mover convert = nullptr;
  bool streams = false;   // It is written past the cache.
  bool in_place = false;  // The elements can be used as lanes where they are.
};

// Counts as a dimension that the tile moves along when a pass starts.
inline constexpr uint64_t kFirstTile = uint64_t{1} << 63;

struct Instruction {
  enum class Kind : uint8_t {
    kCompute,
    kChain,
    kIndex,
    kInside,
    kLoad,
    kAim,  // Points a slot at the memory that its value is stored to.
    kStore,
    kReduce,
  };

  bool TakesTime() const {
    return by_lane && kind != Kind::kAim && kind != Kind::kInside &&
           !(kind == Kind::kLoad && in_place);
  }

  Kind kind = Kind::kCompute;
  bool in_place = false;
  bool by_row = true;  // If not, the result is the same in every row and only one is computed.
  bool by_lane = true;
  uint8_t lane_bytes = 4;
  int32_t detail = 0;  // Which address, chain or reducer.
  // It is skipped if the tile has moved along none of these dimensions.
  uint64_t depends = ~uint64_t{0};
  Primitive primitive = nullptr;
  std::array<Slot, kMaxInputs + 1> slots = {};  // The result, or what is stored; then inputs.
  Register home;                                // For a result that is not always there.
};

// Accumulators start as tiles of identities and take in one input tile after another. At the end
// they are folded in half, again and again, along each axis that is reduced. If the order matters,
// each input tile is folded first, by neighbouring pairs.
struct Reducer {
  struct Part {
    Slot input = kNoSlot;
    Slot identity = kNoSlot;
    Register result;
    Register accumulator;
    std::array<int64_t, 3> pair_offsets = {};  // Of room for the pairs: two in turn, and one.
    int64_t lane_bytes = 0;
    Mover copy = nullptr;
    int64_t partial_offset = 0;  // In a record of partial results.
  };

  std::vector<Part> parts;
  int64_t rows = 1;  // Of the accumulators.
  int64_t cols = 1;
  bool ordered = false;
  VectorFunction combiner;
  // If present, it takes the place of the combiner and folds one axis as it goes.
  Primitive fold = nullptr;
  Slot factor = kNoSlot;  // The fold's second input.
};

inline constexpr size_t kMostPrefetched = 12;

// One walk over the reduced dimensions.
struct Pass {
  std::vector<std::pair<Slot, Register>> registers;  // Of the results of its computations.
  std::vector<Instruction> instructions;
  std::vector<int> reducers;        // Those that it completes.
  std::vector<int32_t> prefetched;  // Addresses whose next tiles are fetched during this one.
  int64_t prefetch_steps = 0;
  bool first_point_only = false;
};

struct TileCode {
  Dims dims;
  int kept_rank = 0;
  Tiling tiling;
  int fastest_dim = -1;  // The last that has more than one tile.

  int slot_count = 0;
  std::vector<std::pair<Slot, Register>> results;  // Of the reductions.
  std::vector<std::pair<Slot, uint64_t>> constants;
  std::vector<std::pair<Slot, int>> scalars;
  std::vector<Address> addresses;
  std::vector<std::vector<Link>> chains;
  std::vector<Reducer> reducers;
  std::vector<Pass> passes;
  bool streams = false;

  // Places in scratch memory.
  int64_t slots_offset = 0;
  int64_t spare_offset = 0;     // One row of elements on their way to or from scattered places.
  int64_t combiner_offset = 0;  // Tiles for a combiner's arguments, and then its scratch.
  int64_t scratch_bytes = 0;
  int64_t partial_bytes = 0;  // Of every reduction's results for one tile.
};

// Where a program's arrays are expected to be.
enum class Residence : uint8_t {
  kCache,
  kDistant,  // Worth prefetching.
  kMemory,   // And too large for what it stores to stay in cache.
};

// `program` is merged. The parameters from `first_cached` on are in cache in any case.
absl::StatusOr<TileCode> CompileTiles(const TileProgram& program,
                                      absl::Span<const KernelParameter> parameters,
                                      const Tiling& tiling, Residence residence, int first_cached);

}  // namespace meshloom::cpu
