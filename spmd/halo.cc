#include "spmd/halo.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"
#include "spmd/axes.h"
#include "spmd/fetch.h"
#include "spmd/reshape_move.h"
#include "spmd/reshard_plan.h"

namespace meshloom {
namespace {

using ShardingOf = absl::FunctionRef<Sharding(const Instruction&)>;
using ValueOf = absl::FunctionRef<ShardedValue(const Instruction&)>;

struct Part {
  const Instruction* source = nullptr;
  Fetch fetch;
};

// The op runs in the sharding `work`, and its result is resharded from there.
struct MovePlan {
  Sharding work;
  Sharding readers;  // `work`, on the operands' dimensions.
  std::vector<Part> parts;
  Traffic traffic;
};

bool HasFill(const Instruction& op) { return op.is(Opcode::kPad) || op.is(Opcode::kWindows); }
int64_t ConcatenatedDim(const Instruction& op) { return op.as<DimensionsAttrs>().dimensions[0]; }
bool IsEmpty(const Instruction& op) { return op.shape.element_count() == 0; }

std::vector<OperandMap> MapsOf(const Instruction& op, ShardingOf sharding_of, bool whole_parts) {
  return MapOperands(op, whole_parts, [&](const Instruction& whole, int64_t dim) {
    return sharding_of(whole).TileCount(dim) > 1;
  });
}

// Partial sums pass through where every operand has them, and no fill would be counted twice.
Axes KeptUnreduced(const Instruction& op, const std::vector<OperandMap>& maps,
                   ShardingOf sharding_of, const Sharding& work) {
  Axes kept = work.unreduced;
  if (kept.empty() || (HasFill(op) && !IsSplatOf(*op.operand(1), 0))) return {};
  for (const OperandMap& map : maps) {
    const Sharding sharding = sharding_of(*map.source);
    kept = SameMesh(sharding, work) ? Intersect(kept, sharding.unreduced) : Axes();
  }
  return kept;
}

// Along `summed_dims`, devices contribute what they hold to a result that is whole but unreduced.
MovePlan PlanIn(Resharder& resharder, const Instruction& op, ShardingOf sharding_of, Sharding work,
                const Sharding& to, const Dims& summed_dims = {}) {
  const bool whole_parts = op.is(Opcode::kConcatenate) && work.TileCount(ConcatenatedDim(op)) == 1;
  const std::vector<OperandMap> maps = MapsOf(op, sharding_of, whole_parts);
  const int64_t rank = op.operand(0)->shape.rank();
  work.unreduced = KeptUnreduced(op, maps, sharding_of, work);

  FetchRequest request{.readers = work,
                       .window_tiles = Dims(rank, 1),
                       .summed_dims = summed_dims,
                       .may_subsample = op.is(Opcode::kSlice)};
  request.readers.dims.resize(rank);
  for (int64_t dim = 0; rank + dim < work.dims.size(); ++dim) {
    request.readers.dims[dim].axes = JoinAxes(work.dims[dim].axes, work.dims[rank + dim].axes);
    request.window_tiles[dim] = work.TileCount(rank + dim);
  }
  for (int64_t dim : summed_dims) {
    work.unreduced = JoinAxes(work.unreduced, std::exchange(work.dims[dim].axes, {}));
  }

  MovePlan plan{.work = work, .readers = request.readers};
  for (size_t i = 0; i < maps.size();) {
    const Instruction* source = maps[i].source;
    request.shape = source->shape;
    request.sharding = sharding_of(*source);
    request.views.clear();
    do {
      request.views.push_back(maps[i++].dims);
    } while (!whole_parts && i < maps.size() && maps[i].source == source);
    plan.parts.push_back({source, PlanFetch(resharder, request)});
    plan.traffic += plan.parts.back().fetch.traffic;
  }
  plan.traffic +=
      resharder.Plan(op.shape, Layout::Of(op.shape, work), Layout::Of(op.shape, to)).traffic;
  return plan;
}

// Works in the result's sharding or in that of the largest operand, whichever sends less.
MovePlan PlanMove(Resharder& resharder, const Instruction& op, ShardingOf sharding_of,
                  const Sharding& to) {
  MovePlan best = PlanIn(resharder, op, sharding_of, to, to);
  if (best.traffic.bytes == 0) return best;
  auto offer = [&](MovePlan plan) {
    if (plan.traffic.CheaperThan(best.traffic)) best = std::move(plan);
  };
  const Instruction& largest = *std::ranges::max_element(best.parts, {}, [](const Part& part) {
                                  return part.source->shape.element_count();
                                })->source;
  Sharding held = sharding_of(largest);
  held.dims.resize(op.shape.rank());
  if (!SamePlacement(held, to, resharder.device_count())) {
    offer(PlanIn(resharder, op, sharding_of, held, to));
  }
  if (op.is(Opcode::kSlice)) {
    Dims summed = Sequence(0, op.shape.rank());
    std::erase_if(summed, [&](int64_t dim) {
      return op.dims()[dim] == largest.dims()[dim] || held.TileCount(dim) == 1;
    });
    if (!summed.empty()) offer(PlanIn(resharder, op, sharding_of, held, to, summed));
  }
  return best;
}

// Turns fetched buffers into the device's tile of the result.
class Finisher {
 public:
  Finisher(Builder& builder, const Instruction& op, const MovePlan& plan)
      : builder_(builder), op_(op), plan_(plan), tile_(plan.work.LocalShape(op.shape).dims()) {}

  Instruction* Concatenate(const Instructions& buffers) {
    const int64_t dim = ConcatenatedDim(op_);
    if (plan_.work.TileCount(dim) == 1) return builder_.Concatenate(buffers, dim);
    // Each part overwrites everything from its own start on.
    Instruction* result = nullptr;
    auto buffer = buffers.begin();
    for (const Part& part : plan_.parts) {
      for (const auto& reads : part.fetch.reads) {
        result = result == nullptr
                     ? *buffer
                     : builder_.Select(Past(*buffer, dim, *reads[dim], &Interval::begin), *buffer,
                                       result);
        ++buffer;
      }
    }
    return result;
  }

  Instruction* Apply(Instruction* x, Instruction* fill) {
    const Fetch& fetch = plan_.parts[0].fetch;
    for (int64_t dim = 0; dim < x->shape.rank(); ++dim) {
      if (!fetch.IsFetched(dim)) continue;
      const TileReads& reads = *fetch.reads[0][dim];
      x = Spread(Mask(x, fill, dim, reads), fill, dim, fetch.views[0][dim], reads);
    }
    if (op_.is(Opcode::kSlice)) return Stride(x, fetch);
    if (op_.is(Opcode::kPad)) return Pad(x, fill, fetch);
    if (op_.is(Opcode::kWindows)) return Windows(x, fill, fetch);
    return builder_.Reverse(x, op_.as<DimensionsAttrs>().dimensions);
  }

 private:
  Instruction* ByTile(int64_t dim, const Dims& values) {
    const Mesh& mesh = *plan_.readers.mesh;
    Dims table(builder_.computation().parent().device_count(), values[0]);
    for (size_t position = 0; position < mesh.devices.size(); ++position) {
      table[mesh.devices[position]] =
          values[mesh.Coordinate(position, plan_.readers.dims[dim].axes)];
    }
    return builder_.DeviceValue(std::move(table));
  }

  // Which elements of a buffer lie at or past one edge of the device's interval.
  Instruction* Past(Instruction* buffer, int64_t dim, const TileReads& reads,
                    int64_t Interval::* edge) {
    Dims edges;
    for (const Interval& interval : reads.intervals) {
      edges.push_back(std::clamp<int64_t>(interval.*edge - interval.origin, 0, reads.buffer));
    }
    Instruction* index = builder_.Iota(buffer->shape.WithType(ElementType::kS32), dim);
    return builder_.Compare(Comparison::kGe, index, ByTile(dim, edges));
  }

  Instruction* Mask(Instruction* x, Instruction* fill, int64_t dim, const TileReads& reads) {
    if (reads.reads_before) {
      x = builder_.Select(Past(x, dim, reads, &Interval::begin), x, fill);
    }
    if (reads.reads_after) x = builder_.Select(Past(x, dim, reads, &Interval::end), fill, x);
    return x;
  }

  Instruction* Spread(Instruction* x, Instruction* fill, int64_t dim, const DimMap& map,
                      const TileReads& reads) {
    if (map.dilation == 1) return x;
    const auto [least, greatest] = std::ranges::minmax(reads.phases);
    std::vector<Padding> padding(x->shape.rank());
    padding[dim] = {.high = greatest + reads.span - (reads.buffer - 1) * map.dilation - 1,
                    .interior = map.dilation - 1};
    x = builder_.Pad(x, fill, std::move(padding));
    if (least == greatest) return builder_.SliceInDim(x, dim, least, least + reads.span);
    return builder_.DynamicSliceInDim(x, dim, ByTile(dim, reads.phases), reads.span);
  }

  Instruction* Stride(Instruction* x, const Fetch& fetch) {
    std::vector<SliceRange> ranges;
    for (int64_t dim = 0; dim < x->shape.rank(); ++dim) {
      ranges.push_back({0, x->dims()[dim], fetch.views[0][dim].stride});
    }
    return builder_.Slice(x, std::move(ranges));
  }

  Instruction* Pad(Instruction* x, Instruction* fill, const Fetch& fetch) {
    std::vector<Padding> padding = op_.as<PadAttrs>().padding;
    for (int64_t dim = 0; dim < x->shape.rank(); ++dim) {
      if (fetch.IsFetched(dim)) padding[dim] = {};
    }
    return builder_.Pad(x, fill, std::move(padding));
  }

  Instruction* Windows(Instruction* x, Instruction* fill, const Fetch& fetch) {
    Window window = op_.as<WindowAttrs>().window;
    for (int64_t dim = 0; dim < window.size(); ++dim) {
      if (!fetch.IsFetched(dim)) continue;
      window[dim].size = tile_[window.size() + dim];
      window[dim].pad_low = window[dim].pad_high = 0;
      window[dim].base_dilation = 1;
    }
    return builder_.Add(Opcode::kWindows, {x, fill}, WindowAttrs{std::move(window)});
  }

  Builder& builder_;
  const Instruction& op_;
  const MovePlan& plan_;
  Dims tile_;
};

// The scalar that the op pads with, on every device that works on it.
Sharding FillSharding(const Sharding& work) { return {.mesh = work.mesh, .manual = work.manual}; }

Instruction* FillOf(Resharder& resharder, Builder& builder, const Instruction& op, ValueOf value_of,
                    const Sharding& work) {
  return resharder.Reshard(builder, value_of(*op.operand(1)), FillSharding(work), "padding value")
      .local;
}

std::string CauseOf(const Instruction& op, const Sharding& from, const Sharding& to) {
  const char* what = op.is(Opcode::kWindows) ? "sliding window" : Info(op.opcode()).name;
  return absl::StrCat(what, " needs elements of other shards: ", ShardingText(from), " to ",
                      ShardingText(to));
}

}  // namespace

bool MovesBoundaries(const Instruction& op) {
  return HasFill(op) || op.is(Opcode::kSlice) || op.is(Opcode::kConcatenate) ||
         op.is(Opcode::kReverse) || op.is(Opcode::kReshape);
}

ShardedValue PartitionMove(Resharder& resharder, Builder& builder, const Instruction& op,
                           ValueOf value_of, const Sharding& to) {
  if (IsEmpty(op)) return {builder.Fill(to.LocalShape(op.shape), 0), op.shape, to};
  if (op.is(Opcode::kReshape)) {
    return PartitionReshape(resharder, builder, value_of(*op.operand(0)), op.shape, to);
  }
  if (HasFill(op) && IsEmpty(*op.operand(0))) {
    Instruction* fill = builder.Broadcast(FillOf(resharder, builder, op, value_of, to),
                                          to.LocalShape(op.shape).dims());
    return {OnFirstDevice(builder, fill, SumIdentity(builder, op.type()), *to.mesh, to.unreduced),
            op.shape, to};
  }

  const MovePlan plan = PlanMove(
      resharder, op, [&](const Instruction& operand) { return value_of(operand).sharding; }, to);
  Instructions buffers;
  for (const Part& part : plan.parts) {
    const ShardedValue value = value_of(*part.source);
    const std::string cause = plan.traffic.bytes > 0 ? CauseOf(op, value.sharding, to) : "";
    const Instructions fetched = EmitFetch(resharder, builder, part.fetch, value.local, cause);
    buffers.insert(buffers.end(), fetched.begin(), fetched.end());
  }
  Finisher finisher(builder, op, plan);
  Instruction* result =
      op.is(Opcode::kConcatenate)
          ? finisher.Concatenate(buffers)
          : finisher.Apply(buffers[0], HasFill(op)
                                           ? FillOf(resharder, builder, op, value_of, plan.work)
                                           : SumIdentity(builder, op.type()));
  return resharder.Reshard(builder, {result, op.shape, plan.work}, to,
                           absl::StrCat("result of ", Info(op.opcode()).name));
}

int64_t MoveBytes(Resharder& resharder, const Instruction& op, ShardingOf sharding_of,
                  const Sharding& to) {
  const Instruction& operand = *op.operand(0);
  if (IsEmpty(op) || (HasFill(op) && IsEmpty(operand))) return 0;
  if (op.is(Opcode::kReshape)) {
    return ReshapeBytes(resharder, operand.shape, sharding_of(operand), op.shape, to);
  }
  return PlanMove(resharder, op, sharding_of, to).traffic.bytes;
}

}  // namespace meshloom
