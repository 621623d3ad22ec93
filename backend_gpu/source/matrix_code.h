#pragma once

// Prints a contraction's programs, as the Operand and the Epilogue that the device headers take.

#include "backend_gpu/source/section.h"
#include "backend_gpu/source/writer.h"

namespace meshloom::gpu {

inline constexpr int64_t kLongestRun = 128;  // Of terms. Shorter runs divide it.

// Declares the coordinates that the variable `batch`, `row` or `column` stands for.
void PrintCoordinates(const MatrixProgram& matrix, const Section& section, Axis axis, Writer& out);

// What `id` rounds to `type`, or else `id`. Kernels round for themselves, two elements at a time.
ValueId BeforeRounding(const TileProgram& program, ValueId id, ElementType type);

// The packets that the kernel around a program can take.
struct PacketLimits {
  int64_t along_rows = 1;
  int64_t along_columns = 1;  // Of an operand, these are its terms.
  bool columns_only = false;
};

class OperandCode {
 public:
  OperandCode(const MatrixProgram& matrix, const Kernel& kernel, ElementType type,
              PacketLimits limits);

  bool along_depth() const { return axis_ == Axis::kColumns; }
  int64_t width() const { return Product(packet_); }
  // Terms over which all the loads but the packet's own stay the same.
  int64_t run() const { return Product(run_); }

  // Declares the variable `name`. With `quads_share_runs`, whole warps open runs, and four
  // neighbouring lanes the same one.
  void Print(absl::string_view name, Writer& out, bool quads_share_runs = false) const;

 private:
  void ChoosePacket(PacketLimits limits);
  void ChooseRun();
  // The load that is the element as it is, where `condition` holds, if the rest is zeros.
  const MemoryOp* CopiedLoad(ValueId& condition) const;

  const MatrixProgram& matrix_;
  Section section_;
  ElementType type_;
  ValueId element_;
  Axis axis_ = Axis::kRows;
  // The extents of two boxes of points.
  Dims packet_;
  Dims run_;
};

// Declares the variable `out`. Returns whether its packets run down columns, and their width.
struct EpiloguePacket {
  bool down = false;
  int64_t width = 1;
};
EpiloguePacket PrintEpilogue(const MatrixProgram& matrix, const Kernel& kernel, ElementType sum,
                             PacketLimits limits, Writer& out);

}  // namespace meshloom::gpu
