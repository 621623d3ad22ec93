#include "spmd/dim_map.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "ir/analysis/queries.h"

namespace meshloom {
namespace {

int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

DimMap MapDim(const Instruction& op, const Instruction& operand, int64_t dim) {
  DimMap map = DimMap::Identity(operand.dims()[dim]);
  if (op.is(Opcode::kConcatenate)) return map;
  map.size = op.dims()[dim];
  if (op.is(Opcode::kSlice)) {
    const SliceRange& range = op.as<SliceAttrs>().ranges[dim];
    map.offset = range.start;
    map.stride = map.size > 1 ? range.stride : 1;
  } else if (op.is(Opcode::kPad)) {
    const Padding& padding = op.as<PadAttrs>().padding[dim];
    map.offset = -padding.low;
    map.dilation = padding.interior + 1;
  } else if (op.is(Opcode::kWindows)) {
    const WindowDim& window = op.as<WindowAttrs>().window[dim];
    map.offset = -window.pad_low;
    map.stride = window.stride;
    map.window = window.size;
    map.window_dilation = window.window_dilation;
    map.dilation = window.base_dilation;
  } else if (Contains(op.as<DimensionsAttrs>().dimensions, dim) && map.size > 1) {
    map.offset = map.size - 1;
    map.stride = -1;
  }
  return map;
}

// Where `op` starts in its operand, if it only trims that.
std::optional<Dims> CropStart(const Instruction& op) {
  Dims start;
  if (op.is(Opcode::kSlice)) {
    for (const SliceRange& range : op.as<SliceAttrs>().ranges) {
      if (range.stride != 1) return std::nullopt;
      start.push_back(range.start);
    }
  } else if (op.is(Opcode::kPad)) {
    for (const Padding& padding : op.as<PadAttrs>().padding) {
      if (padding.low > 0 || padding.high > 0 || padding.interior > 0) return std::nullopt;
      start.push_back(-padding.low);
    }
  } else {
    return std::nullopt;
  }
  return start;
}

void FoldCrop(OperandMap& map, absl::FunctionRef<bool(const Instruction&, int64_t)> is_split) {
  const Instruction& crop = *map.source;
  const std::optional<Dims> start = CropStart(crop);
  if (!start || OnlyUser(crop) == nullptr) return;
  const Instruction& whole = *crop.operand(0);
  Dims cut = Sequence(0, start->size());
  std::erase_if(cut, [&](int64_t dim) { return crop.dims()[dim] == whole.dims()[dim]; });
  if (std::ranges::none_of(cut, [&](int64_t dim) { return is_split(whole, dim); })) return;
  map.source = &whole;
  for (int64_t dim : cut) {
    DimMap& folded = map.dims[dim];
    folded.offset += (*start)[dim] * folded.dilation;
    folded.begin += (*start)[dim];
    folded.end += (*start)[dim];
    folded.cropped = true;
  }
}

}  // namespace

std::vector<OperandMap> MapOperands(const Instruction& op, bool whole_parts,
                                    absl::FunctionRef<bool(const Instruction&, int64_t)> is_split) {
  const bool concatenates = op.is(Opcode::kConcatenate);
  std::vector<OperandMap> maps;
  int64_t position = 0;
  for (size_t i = 0; i < (concatenates ? op.operands().size() : 1); ++i) {
    OperandMap map{.source = op.operand(i)};
    if (concatenates && map.source->shape.element_count() == 0) continue;
    for (int64_t dim = 0; dim < map.source->shape.rank(); ++dim) {
      map.dims.push_back(MapDim(op, *map.source, dim));
    }
    if (concatenates && !whole_parts) {
      const int64_t dim = op.as<DimensionsAttrs>().dimensions[0];
      map.dims[dim].size = op.dims()[dim];
      map.dims[dim].offset = -position;
      position += map.dims[dim].end;
    }
    FoldCrop(map, is_split);
    maps.push_back(std::move(map));
  }
  return maps;
}

TileReads ReadsOf(const DimMap& map, int64_t tiles, int64_t window_tiles) {
  const int64_t tile = CeilDiv(map.size, tiles);
  const int64_t window_tile = CeilDiv(map.window, window_tiles);
  auto reach = [&](int64_t count, int64_t window) {
    return (count - 1) * std::abs(map.stride) + (window - 1) * map.window_dilation + 1;
  };
  TileReads reads{.span = reach(tile, window_tile)};
  for (int64_t i = 0; i < tiles * tile; i += tile) {
    for (int64_t w = 0; w < window_tiles * window_tile; w += window_tile) {
      const int64_t count = std::min(tile, map.size - i);
      const int64_t window = std::min(window_tile, map.window - w);
      // The span takes in the result's padding too, but only the rest of it is needed.
      const int64_t needed = count > 0 && window > 0 ? reach(count, window) : 0;
      int64_t start = map.offset + i * map.stride + w * map.window_dilation;
      int64_t first = start;
      if (map.stride < 0) {
        first = start - needed + 1;
        start -= reads.span - 1;
      }
      const int64_t origin = FloorDiv(start, map.dilation);
      const int64_t begin = FloorDiv(first - 1, map.dilation) + 1;
      const int64_t end = FloorDiv(first + needed - 1, map.dilation) + 1;
      reads.reads_before |= needed > 0 && begin < map.begin;
      reads.reads_after |= needed > 0 && end > map.end;
      reads.intervals.push_back({origin, std::max(begin, map.begin), std::min(end, map.end)});
      reads.phases.push_back(start - origin * map.dilation);
    }
  }
  const int64_t last = std::ranges::max(reads.phases) + reads.span - 1;
  reads.buffer = last / map.dilation + 1;
  return reads;
}

}  // namespace meshloom
