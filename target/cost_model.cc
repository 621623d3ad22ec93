#include "target/cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace meshloom {
namespace {

// A GPU target gives the datasheet's rate, and our kernels reach this share. A CPU target gives
// rates that are reached.
constexpr double kGpuMemoryEfficiency = 0.85;
// Filling a tile's pipeline and storing its results take as long as this much more of K.
constexpr int64_t kTileOverheadK = 128;
// Without 16-byte loads, tensor cores starve.
constexpr double kUnalignedEfficiency = 0.3;
// NCCL sends up to this much to a peer with its LL protocol.
constexpr double kLowLatencySendBytes = 16 << 10;

constexpr double kNever = std::numeric_limits<double>::infinity();

constexpr int64_t kTileSides[] = {16, 64, 128, 192, 256};
constexpr int64_t kMaxTileElements = 128 * 256;
constexpr int64_t kMaxSplitK = 64;
// A CPU kernel keeps this many rows and columns of the result in registers.
constexpr int64_t kCpuTileRows = 4;
constexpr int64_t kCpuTileColumns = 16;

double MemorySeconds(const Target& target, double bytes) {
  return bytes / (target.memory_bytes_per_second * (target.is_cuda() ? kGpuMemoryEfficiency : 1));
}

double LibraryMemorySeconds(const Target& target, double bytes) {
  return bytes / (target.memory_bytes_per_second * target.cublas.memory_share);
}

double Pieces(double size, double piece) { return std::ceil(size / piece); }

// Tiles run in waves, one on each SM. The library picks the tile, and how far to split K.
double GpuArithmeticSeconds(const Target& target, const MatmulShape& shape) {
  double peak = PeakFlops(target, shape.operand_type, shape.allow_tf32);
  if (!shape.aligned)
    peak = std::max(peak * kUnalignedEfficiency, std::min(peak, target.f32_flops));
  const double results = static_cast<double>(shape.batch) * shape.m * shape.n;
  double best = kNever;
  for (const int64_t rows : kTileSides) {
    for (const int64_t columns : kTileSides) {
      const double elements = rows * columns, intensity = elements / (rows + columns);
      if (elements > kMaxTileElements) continue;
      const double rate =
          peak / target.processors * intensity / (intensity + target.cublas.half_rate_intensity);
      const double tiles = shape.batch * Pieces(shape.m, rows) * Pieces(shape.n, columns);
      for (int64_t split = 1; split <= kMaxSplitK; split *= 2) {
        const double tile_flops = 2 * elements * (Pieces(shape.k, split) + kTileOverheadK);
        const double partial_sums = split == 1 ? 0 : 2 * sizeof(float) * split * results;
        best = std::min(best, Pieces(tiles * split, target.processors) * tile_flops / rate +
                                  LibraryMemorySeconds(target, partial_sums));
        if (tiles * split >= target.processors) break;
      }
    }
  }
  // However good the tiles, the clock falls until the GPU is within its power limit.
  return std::max(best, 2 * results * shape.k / (peak * target.cublas.sustained_share));
}

double CpuArithmeticSeconds(const Target& target, const MatmulShape& shape) {
  return 2.0 * shape.batch * shape.k * Pieces(shape.m, kCpuTileRows) * kCpuTileRows *
         Pieces(shape.n, kCpuTileColumns) * kCpuTileColumns /
         PeakFlops(target, shape.operand_type, shape.allow_tf32);
}

int64_t NodeOf(const Target& target, int64_t device) { return device / target.devices_per_node; }

// The most nodes that any group spans.
int64_t NodesSpanned(const Target& target, const DeviceGroups& groups) {
  int64_t most = 1;
  for (Dims nodes : groups.groups()) {
    for (int64_t& device : nodes) device = NodeOf(target, device);
    std::ranges::sort(nodes);
    most = std::max<int64_t>(most, std::unique(nodes.begin(), nodes.end()) - nodes.begin());
  }
  return most;
}

// What is sent is read from memory, and what arrives is written there.
TransferCost WithInterference(const Target& target, double seconds, double sent_bytes,
                              bool within_node, bool takes_processors) {
  // Within a CPU node, transfers are copies by the cores that would otherwise compute.
  if (!target.is_cuda() && within_node) return {seconds, seconds};
  const double taken = takes_processors ? target.collective_processors : 0;
  const double lost = seconds * taken / target.processors;
  return {seconds, std::min(seconds, std::max(lost, MemorySeconds(target, 2 * sent_bytes)))};
}

// A ring of `size` devices on `nodes` nodes passes blocks on, `laps` times round.
double RingLapsSeconds(const Target& target, double size, double nodes, double laps, double block) {
  const Link &intra = target.intra_node, &inter = target.inter_node;
  const CollectiveLibrary& nccl = target.nccl;
  const double per_node = size / nodes;
  const double channels = target.collective_processors * nccl.channel_bytes_per_second;
  const auto with_protocol = [&](double hop_seconds, double share) {
    // Each member of a node carries a ring of its own through its network card.
    double rate = nodes > 1 ? per_node * inter.bytes_per_second : kNever;
    if (per_node > 1 || nodes == 1) rate = std::min(rate, share * intra.bytes_per_second);
    // The last block leaves the link idle, which costs a small group most.
    const double last_block = channels > 0 ? block / (share * channels) : 0;
    return last_block + laps * ((size - nodes) * hop_seconds + (nodes - 1) * inter.latency_seconds +
                                (size - 1) * block / rate);
  };
  if (!target.is_cuda()) return with_protocol(intra.latency_seconds, 1);
  return std::min(with_protocol(intra.latency_seconds, nccl.low_latency_share),
                  with_protocol(std::max(nccl.bulk_hop_seconds, intra.latency_seconds), 1));
}

// A device sends the switch all its blocks to add up, and then its own block of sums to hand round.
double SwitchReductionSeconds(const Target& target, double size, double block) {
  const double rate = target.nccl.switch_share * target.intra_node.bytes_per_second;
  return rate > 0 ? target.nccl.switch_latency_seconds + (size + 1) * block / rate : kNever;
}

// A block goes straight to each of `near` peers in the node and `far` ones outside it, all at once.
double SendSeconds(const Target& target, double near, double far, double block) {
  Link intra = target.intra_node;
  if (target.is_cuda()) {
    const CollectiveLibrary& nccl = target.nccl;
    intra.bytes_per_second *= std::min(nccl.send_share, near * nccl.peer_share);
    if (block > kLowLatencySendBytes) {
      intra.latency_seconds = std::max(intra.latency_seconds, nccl.send_latency_seconds);
    }
  }
  const auto over = [&](const Link& link, double peers) {
    return peers == 0 ? 0 : link.latency_seconds + peers * block / link.bytes_per_second;
  };
  return std::max(over(intra, near), over(target.inter_node, far));
}

}  // namespace

double PeakFlops(const Target& target, ElementType type, bool allow_tf32) {
  const double half = std::max(target.half_flops, target.f32_flops);
  if (ByteWidth(type) == 8) return target.f64_flops > 0 ? target.f64_flops : target.f32_flops / 2;
  if (IsInteger(type) && ByteWidth(type) == 1) return std::max(target.int8_flops, target.f32_flops);
  if (!IsFloat(type)) return target.f32_flops;
  if (ByteWidth(type) == 1) return std::max(target.f8_flops, half);
  if (ByteWidth(type) == 2) return half;
  return std::max(allow_tf32 ? target.tf32_flops : 0, target.f32_flops);
}

double MatmulSeconds(const Target& target, const MatmulShape& shape) {
  const double m = shape.m, k = shape.k, n = shape.n;
  const double operands =
      m * k * (shape.shares_lhs ? 1 : shape.batch) + k * n * (shape.shares_rhs ? 1 : shape.batch);
  const double results = shape.batch * m * n * (shape.accumulates ? 2 : 1);
  const double bytes =
      operands * ByteWidth(shape.operand_type) + results * ByteWidth(shape.result_type);
  if (!target.is_cuda()) {
    return target.kernel_launch_seconds +
           std::max(CpuArithmeticSeconds(target, shape), MemorySeconds(target, bytes));
  }
  // Where loads and arithmetic take about as long, each sometimes waits for the other: the 4-norm.
  const double arithmetic = GpuArithmeticSeconds(target, shape);
  const double memory = LibraryMemorySeconds(target, bytes);
  return std::max(target.kernel_launch_seconds, target.cublas.latency_seconds) +
         std::sqrt(std::hypot(arithmetic * arithmetic, memory * memory));
}

double InstructionSeconds(const Target& target, double instructions) {
  const double given = target.instructions_per_second;
  return instructions / (given > 0 ? given : target.f32_flops / 2);
}

double KernelSeconds(const Target& target, double bytes_moved, double instructions) {
  return target.kernel_launch_seconds +
         std::max(MemorySeconds(target, bytes_moved), InstructionSeconds(target, instructions));
}

double WaitSeconds(const Target& target) { return target.kernel_launch_seconds; }

TransferCost CollectiveCost(const Target& target, CollectiveKind exchange,
                            const DeviceGroups& groups, int64_t bytes) {
  const double size = std::max<int64_t>(groups.group_size(), 1), block = bytes / size;
  const double nodes = NodesSpanned(target, groups), per_node = size / nodes;
  const double laps = exchange == CollectiveKind::kAllReduce ? 2 : 1;
  const bool ragged = exchange == CollectiveKind::kRaggedAllToAll;
  double seconds = exchange == CollectiveKind::kAllToAll || ragged
                       ? SendSeconds(target, per_node - 1, size - per_node, block)
                       : RingLapsSeconds(target, size, nodes, laps, block);
  if (ragged) seconds += target.read_back_seconds;  // The host needs the sizes.
  if (exchange == CollectiveKind::kAllReduce && nodes == 1) {
    seconds = std::min(seconds, SwitchReductionSeconds(target, size, block));
  }
  return WithInterference(target, target.collective_launch_seconds + seconds,
                          SentBytes(exchange, groups.group_size(), bytes), nodes == 1,
                          /*takes_processors=*/true);
}

TransferCost PermuteCost(const Target& target, int64_t device_count, const DevicePairs& pairs,
                         int64_t bytes) {
  const auto within_node = [&](const DevicePair& pair) {
    return NodeOf(target, pair.source) == NodeOf(target, pair.target);
  };
  const bool near = std::ranges::all_of(pairs, within_node);
  const int per_process =
      target.devices_per_process > 0 ? target.devices_per_process : target.devices_per_node;
  // Between the GPUs of a job's only process, copy engines do the work.
  const bool copies = near && device_count <= per_process;
  const Link& intra = target.intra_node;
  const double seconds = copies ? intra.latency_seconds + bytes / intra.bytes_per_second
                                : SendSeconds(target, near ? 1 : 0, near ? 0 : 1, bytes);
  return WithInterference(target, target.collective_launch_seconds + seconds, bytes, near,
                          /*takes_processors=*/!copies);
}

TransferCost HostCopyCost(const Target& target, int64_t bytes, int64_t calls) {
  const Link& link = target.host_link;
  const double seconds = calls * link.latency_seconds + bytes / link.bytes_per_second;
  // Only one end of it is in the device's memory.
  return WithInterference(target, seconds, bytes / 2.0, /*within_node=*/true,
                          /*takes_processors=*/false);
}

double RingSeconds(const Target& target, int64_t ring_size, int64_t chunks, double piece_seconds,
                   const TransferCost& transfer) {
  const double transfers = (ring_size - 1) * chunks, wait = WaitSeconds(target);
  const double compute_bound =
      ring_size * chunks * piece_seconds + transfers * (transfer.interference_seconds + wait);
  // One piece comes after the last transfer, or before the first.
  const double link_bound = transfers * transfer.seconds + 2 * wait + piece_seconds;
  return std::max(compute_bound, link_bound);
}

double AddedSeconds(const Target& target, const TransferCost& collective, double exposed_share) {
  return WaitSeconds(target) + exposed_share * collective.seconds +
         (1 - exposed_share) * collective.interference_seconds;
}

}  // namespace meshloom
