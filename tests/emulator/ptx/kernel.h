// A kernel, decoded for execution: calls are inlined, operands are register numbers, and each
// instruction carries the function that runs it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/emulator/ptx/syntax.h"
#include "tests/emulator/ptx/types.h"

namespace meshloom::emulator::ptx {

inline constexpr int kWarpSize = 32;

// Bit i stands for lane i.
using Lanes = uint32_t;

// Registers that every kernel has. Constants have negative numbers.
enum FixedRegister : int32_t {
  kSink,  // `_`, and operands that an instruction lacks.
  kCarry,
  kThreadX,
  kThreadY,
  kThreadZ,
  kBlockX,
  kBlockY,
  kBlockZ,
  kBlockSizeX,
  kBlockSizeY,
  kBlockSizeZ,
  kGridSizeX,
  kGridSizeY,
  kGridSizeZ,
  kLaneId,
  kWarpId,
  kLanesBelow,
  kFirstFreeRegister,
};

enum class Control : uint8_t {
  kNone,
  kBranch,
  kExit,
  kWarpSync,  // Runs once the lanes that its last operand names have arrived.
  kBarrier,
};

struct Instruction;
struct Warp;
using Handler = void (*)(const Instruction&, Warp&, Lanes);

struct Instruction {
  Handler run = nullptr;
  Handler inner = nullptr;  // What `run` calls, if it is a wrapper.
  Control control = Control::kNone;
  bool guard_negated = false;
  Type type;
  Type source_type;
  Space space = Space::kGeneric;
  Rounding rounding = Rounding::kNearestEven;
  bool flush = false;            // .ftz
  bool saturate = false;         // .sat
  bool saturate_finite = false;  // .satfinite
  bool relu = false;
  uint8_t mode = 0;  // Each handler gives these two its own meaning.
  uint8_t count = 1;
  uint8_t operand_count = 0;
  uint8_t multiply_adds = 0;  // In each lane, for the report.
  int32_t guard = kSink;
  std::array<int32_t, 14> operands = {};  // Groups are flattened.
  int32_t target = 0;                     // Of a branch.
  int32_t line = 0;
  std::array<uint64_t, 2> offsets = {};  // Of the operands in brackets, in order.
};

struct Extent {
  uint64_t offset;
  uint64_t bytes;
};

struct Kernel {
  struct Constant {
    uint64_t value;
    int variable = -1;  // A module variable whose address is added to `value`.
  };

  std::string name;
  std::vector<Instruction> code;
  std::vector<Constant> constants;  // Register -1 - i holds constants[i].
  int32_t registers = kFirstFreeRegister;
  std::vector<Extent> parameters;
  uint64_t parameter_bytes = 0;
  std::vector<Extent> shared_variables;  // With gaps between them, to catch overruns.
  uint64_t static_shared_bytes = 0;
  uint64_t dynamic_shared_offset = 0;
  uint64_t local_bytes = 0;
  uint64_t max_threads = 0;  // 0 without __launch_bounds__.
  bool has_barrier = false;
  bool has_fence = false;
};

// Fails with CUDA_ERROR_INVALID_PTX on an instruction or a modifier that it does not know.
Kernel DecodeKernel(const ModuleSyntax& module, const Function& entry);

// Reorders basic blocks so that a block comes after those that lead to it, and a loop's exits after
// the loop. Always running the lanes that are furthest behind then makes a warp reconverge.
void OrderBlocks(std::vector<Instruction>& code);

}  // namespace meshloom::emulator::ptx
