#pragma once

// What the schedules ask about a tile program: which accesses matter, and how wide they can be.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/kernel/kernel.h"

namespace meshloom::gpu {

inline constexpr int kVectorBytes = 16;

constexpr uint64_t DimBit(int64_t dim) { return dim < 0 ? 0 : uint64_t{1} << dim; }

// A load or a store.
struct MemoryOp {
  IndexMap map;
  ValueId value = kNoValue;  // The one loaded or stored.
  bool is_store = false;
  KernelParameter parameter;
  uint64_t dims = 0;  // That its address or its mask varies along.
  double bytes = 0;   // Over the whole iteration space, counting repeats once.

  int width() const { return ByteWidth(parameter.type); }
  int64_t stride(int64_t dim) const { return map.affine.strides[dim]; }
};

// A run of consecutive points along one dimension, which one thread computes together.
struct Packet {
  int64_t dim = -1;
  int width = 1;
};

// Consecutive elements of a parameter.
struct Run {
  int64_t first = 0;
  int64_t count = 0;
};

// A tile program with at least one dimension, a reduced one if it has reductions. Every memory op
// has a mask, and of the points that store to one element, only the first is in the store's.
class Section {
 public:
  Section(TileProgram program, absl::Span<const KernelParameter> parameters, bool alone);

  const TileProgram& program() const { return program_; }
  absl::Span<const KernelParameter> parameters() const { return parameters_; }
  const Dims& dims() const { return program_.dims; }
  int64_t points() const { return Product(dims()); }
  uint64_t reduced_dims() const { return reduced_dims_; }
  bool Varies(ValueId id, uint64_t dims) const { return (varying_[id] & dims) != 0; }

  // Whether it is its kernel's only section. If not, it numbers the parameters and host scalars
  // that it uses afresh.
  bool alone() const { return alone_; }
  const std::vector<int>& used_parameters() const { return used_parameters_; }
  const std::vector<int>& used_scalars() const { return used_scalars_; }
  std::string PointerName(int parameter) const;
  std::string ScalarName(int scalar) const;

  // Loads first, in the order of their values.
  absl::Span<const MemoryOp> memory_ops() const { return memory_ops_; }
  const MemoryOp& LoadOf(ValueId id) const;
  std::vector<const MemoryOp*> Stores() const;

  // The C++ types of coordinates and of counts: 32 bits wide wherever that is enough.
  const char* index_type() const { return wide_ ? "s64" : "s32"; }
  const char* count_type() const { return wide_ ? "u64" : "u32"; }

  // Whether `op` moves enough of the section's bytes to steer the schedule.
  bool IsHeavy(const MemoryOp& op) const;
  // Whether consecutive points along `dim` access consecutive elements.
  bool IsContiguous(const MemoryOp& op, int64_t dim) const;
  // How many elements `op` touches in a box of points with these extents, if in every aligned box
  // they are a run that aligned vector accesses can move. Otherwise zero.
  int64_t VectorLength(const MemoryOp& op, DimSpan extents) const;
  // Whether `op` can move every such packet with aligned vector accesses.
  bool IsVector(const MemoryOp& op, Packet packet) const;
  // The widest packet along `dim` that the heavy contiguous ops all move as vectors.
  Packet WidestPacket(int64_t dim) const;
  // `dims`, reordered so that the last is the one along which `op` has its smallest stride.
  Dims MemoryOrder(const MemoryOp& op, Dims dims) const;
  // The elements that `op` accesses, if they are a 16-byte aligned run that it visits once, in
  // order, as the dimensions in `order` advance.
  std::optional<Run> AlignedRun(const MemoryOp& op, DimSpan order) const;

 private:
  void AddMemoryOp(IndexMap map, ValueId value, bool is_store);

  TileProgram program_;
  absl::Span<const KernelParameter> parameters_;
  bool alone_;
  std::vector<int> used_parameters_;
  std::vector<int> used_scalars_;
  uint64_t reduced_dims_ = 0;
  std::vector<uint64_t> varying_;
  std::vector<int> trailing_zeros_;  // For each integer value, how many low bits are always zero.
  std::vector<MemoryOp> memory_ops_;
  double heaviest_bytes_ = 0;
  bool wide_ = false;
};

}  // namespace meshloom::gpu
