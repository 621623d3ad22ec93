#include "backend_gpu/source/section.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <utility>

#include <absl/strings/str_cat.h>

#include "runtime/kernel/editing.h"

namespace meshloom::gpu {
namespace {

// Leaves room for the threads of a last, partial block.
constexpr double kNarrowLimit = std::numeric_limits<int32_t>::max() - (1 << 20);

// Below this, wider accesses save less time than they take to compile.
constexpr int64_t kMinVectorPoints = 1024;

// Bounds the statements of one packet. Longer bodies are limited by arithmetic, not by memory.
constexpr int64_t kMaxPacketValues = 512;

int TrailingZeros(int64_t value) { return std::countr_zero(static_cast<uint64_t>(value)); }

int TrailingZeros(const Value& value, absl::Span<const int> earlier) {
  if (!IsInteger(value.type)) return 0;
  if (const auto* constant = std::get_if<ConstantOp>(&value.op)) {
    return std::countr_zero(constant->bits);
  }
  if (const auto* index = std::get_if<IndexOp>(&value.op)) {
    int64_t bits = index->affine.offset;
    for (int64_t stride : index->affine.strides) bits |= stride;
    return TrailingZeros(bits);
  }
  const auto* compute = std::get_if<ComputeOp>(&value.op);
  if (compute == nullptr) return 0;
  const int first = earlier[compute->operands.front()];
  const int last = earlier[compute->operands.back()];
  switch (compute->opcode) {
    case Opcode::kMultiply:
      return std::min(first + last, 64);
    case Opcode::kSelect:
      return std::min(earlier[compute->operands[1]], last);
    case Opcode::kAdd:
    case Opcode::kSubtract:
    case Opcode::kMinimum:
    case Opcode::kMaximum:
    case Opcode::kNegate:
    case Opcode::kConvert:
      return std::min(first, last);
    default:
      return 0;
  }
}

bool NeedsWideIndex(const Affine& affine, DimSpan dims) {
  double reach = std::abs(static_cast<double>(affine.offset));
  for (size_t d = 0; d < dims.size(); ++d) {
    reach += std::abs(static_cast<double>(affine.strides[d])) * (dims[d] - 1);
  }
  return reach > kNarrowLimit;
}

}  // namespace

Section::Section(TileProgram program, absl::Span<const KernelParameter> parameters, bool alone)
    : program_(std::move(program)), parameters_(parameters), alone_(alone) {
  if (program_.reductions.empty()) program_.reduced_rank = 0;
  if (dims().empty() || (!program_.reductions.empty() && program_.reduced_rank == 0)) {
    AppendDimension(program_, 1);
    program_.reduced_rank = program_.reductions.empty() ? 0 : 1;
  }
  for (int i = 1; i <= program_.reduced_rank; ++i) reduced_dims_ |= DimBit(dims().size() - i);
  varying_ = VaryingDims(program_);
  wide_ = points() > kNarrowLimit;
  for (ValueId id = 0; id < program_.values.size(); ++id) {
    const Value& value = program_.values[id];
    trailing_zeros_.push_back(TrailingZeros(value, trailing_zeros_));
    if (const auto* load = std::get_if<LoadOp>(&value.op)) {
      AddMemoryOp(load->from, id, /*is_store=*/false);
    } else if (const auto* index = std::get_if<IndexOp>(&value.op)) {
      wide_ |= NeedsWideIndex(index->affine, dims());
    } else if (const auto* scalar = std::get_if<ScalarOp>(&value.op)) {
      if (std::ranges::count(used_scalars_, scalar->index) == 0)
        used_scalars_.push_back(scalar->index);
    }
  }
  for (const Store& store : program_.stores) AddMemoryOp(store.to, store.value, /*is_store=*/true);
}

void Section::AddMemoryOp(IndexMap map, ValueId value, bool is_store) {
  if (!map.mask) map.mask = Box{Dims(dims().size(), 0), dims()};
  Box& mask = *map.mask;
  uint64_t address_dims = map.dynamic == kNoValue ? 0 : varying_[map.dynamic];
  for (size_t d = 0; d < dims().size(); ++d) {
    mask.low[d] = std::max<int64_t>(mask.low[d], 0);
    mask.high[d] = std::min(mask.high[d], dims()[d]);
    if (is_store && mask.low[d] >= mask.high[d]) return;
    if (map.affine.strides[d] != 0) address_dims |= DimBit(d);
  }

  // A row's result is stored outside the loop along the row, so it has no reduced coordinates.
  const bool per_row = is_store && ((address_dims | varying_[value]) & reduced_dims_) == 0;
  MemoryOp op{.value = value, .is_store = is_store, .parameter = parameters_[map.parameter]};
  op.bytes = op.width();
  for (size_t d = 0; d < dims().size(); ++d) {
    if ((address_dims & DimBit(d)) != 0) {
      op.bytes *= std::max<int64_t>(mask.high[d] - mask.low[d], 0);
    } else if (per_row && (reduced_dims_ & DimBit(d)) != 0) {
      mask.low[d] = 0;
      mask.high[d] = dims()[d];
    } else if (is_store) {
      mask.high[d] = mask.low[d] + 1;
    }
    if (mask.high[d] - mask.low[d] < dims()[d]) op.dims |= DimBit(d);
  }
  op.dims |= address_dims;
  wide_ |= NeedsWideIndex(map.affine, dims());
  heaviest_bytes_ = std::max(heaviest_bytes_, op.bytes);
  if (std::ranges::count(used_parameters_, map.parameter) == 0)
    used_parameters_.push_back(map.parameter);
  op.map = std::move(map);
  memory_ops_.push_back(std::move(op));
}

std::string Section::PointerName(int parameter) const {
  if (alone_) return absl::StrCat("p", parameter);
  return absl::StrCat("q",
                      std::ranges::find(used_parameters_, parameter) - used_parameters_.begin());
}

std::string Section::ScalarName(int scalar) const {
  if (alone_) return absl::StrCat("scalar", scalar);
  return absl::StrCat("given", std::ranges::find(used_scalars_, scalar) - used_scalars_.begin());
}

const MemoryOp& Section::LoadOf(ValueId id) const {
  return *std::ranges::partition_point(
      memory_ops_, [&](const MemoryOp& op) { return !op.is_store && op.value < id; });
}

std::vector<const MemoryOp*> Section::Stores() const {
  std::vector<const MemoryOp*> stores;
  for (const MemoryOp& op : memory_ops_) {
    if (op.is_store) stores.push_back(&op);
  }
  return stores;
}

bool Section::IsHeavy(const MemoryOp& op) const { return 8 * op.bytes >= heaviest_bytes_; }

bool Section::IsContiguous(const MemoryOp& op, int64_t dim) const {
  return std::abs(op.stride(dim)) == 1 && dims()[dim] > 1 &&
         (op.map.dynamic == kNoValue || !Varies(op.map.dynamic, DimBit(dim)));
}

int64_t Section::VectorLength(const MemoryOp& op, DimSpan extents) const {
  const Box& mask = *op.map.mask;
  int64_t length = 1;
  int64_t terms = op.map.affine.offset;
  for (size_t d = dims().size(); d-- > 0;) {
    if (dims()[d] > extents[d]) terms |= op.stride(d) * extents[d];
    if (extents[d] == 1) continue;
    const bool indirect = op.map.dynamic != kNoValue && Varies(op.map.dynamic, DimBit(d));
    if (indirect || (mask.low[d] | mask.high[d]) % extents[d] != 0) return 0;
    if (op.stride(d) == 0) continue;
    if (op.stride(d) != length) return 0;
    length *= extents[d];
  }
  const int bytes = std::min<int64_t>(length * op.width(), kVectorBytes);
  const int zeros = TrailingZeros(bytes / op.width());
  const bool aligned = op.parameter.alignment % bytes == 0 && TrailingZeros(terms) >= zeros &&
                       (op.map.dynamic == kNoValue || trailing_zeros_[op.map.dynamic] >= zeros);
  return aligned ? length : 0;
}

bool Section::IsVector(const MemoryOp& op, Packet packet) const {
  if (packet.width == 1) return false;
  Dims extents(dims().size(), 1);
  extents[packet.dim] = packet.width;
  return VectorLength(op, extents) == packet.width;
}

Packet Section::WidestPacket(int64_t dim) const {
  // A thread that moved more than one vector, or a vector's worth of scalars, would leave gaps
  // between the bytes that a warp requests together.
  const auto fits = [&](Packet packet) {
    bool gains = false;
    for (const MemoryOp& op : memory_ops_) {
      if (!IsHeavy(op) || !IsContiguous(op, dim)) continue;
      if (packet.width * op.width() > kVectorBytes || !IsVector(op, packet)) return false;
      gains = true;
    }
    const bool too_long =
        packet.width > 4 && packet.width * program_.values.size() > kMaxPacketValues;
    return gains && !too_long && dims()[dim] % packet.width == 0;
  };
  Packet packet = {dim, points() < kMinVectorPoints ? 1 : kVectorBytes};
  while (packet.width > 1 && !fits(packet)) packet.width /= 2;
  return packet;
}

Dims Section::MemoryOrder(const MemoryOp& op, Dims order) const {
  std::ranges::stable_sort(order, std::greater(), [&](int64_t d) {
    return op.stride(d) == 0 || dims()[d] == 1 ? std::numeric_limits<int64_t>::max()
                                               : std::abs(op.stride(d));
  });
  return order;
}

std::optional<Run> Section::AlignedRun(const MemoryOp& op, DimSpan order) const {
  Run run = {op.map.affine.offset, 1};
  for (size_t i = order.size(); i-- > 0;) {
    const int64_t d = order[i];
    const int64_t size = op.map.mask->high[d] - op.map.mask->low[d];
    if (size <= 0 || (size > 1 && op.stride(d) != run.count)) return std::nullopt;
    run.first += op.map.mask->low[d] * op.stride(d);
    run.count *= size;
  }
  const bool aligned = (op.parameter.alignment | run.first * op.width()) % kVectorBytes == 0;
  return aligned && op.map.dynamic == kNoValue ? std::optional(run) : std::nullopt;
}

}  // namespace meshloom::gpu
