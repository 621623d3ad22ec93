// Tensor cores: mma.sync and ldmatrix.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tests/emulator/core/violation.h"
#include "tests/emulator/ptx/form.h"
#include "tests/emulator/ptx/kernel_memory.h"
#include "tests/emulator/ptx/warp.h"

namespace meshloom::emulator::ptx {
namespace {

void RequireWholeWarp(Warp& warp, Lanes lanes, const char* name) {
  if (lanes == ~Lanes{0}) return;
  warp.lane = std::countr_zero(lanes);
  Fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, name, " needs all 32 lanes; present are 0x",
       absl::Hex(lanes));
}

// Element types. `Read` takes the low bits of its argument. Sums are kept in doubles.

struct F64 {
  static constexpr int kBits = 64;
  static double Read(uint64_t bits) { return std::bit_cast<double>(bits); }
  static uint64_t Write(double sum, const Instruction&) { return std::bit_cast<uint64_t>(sum); }
};

struct F32 {
  static constexpr int kBits = 32;
  static double Read(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
  // PTX leaves the rounding open. Truncation is the worse choice, since its errors add up.
  static uint64_t Write(double sum, const Instruction&) {
    if (std::isnan(sum)) return 0x7fffffff;
    const double truncated = std::bit_cast<double>(std::bit_cast<uint64_t>(sum) >> 29 << 29);
    return std::bit_cast<uint32_t>(static_cast<float>(truncated));
  }
};

struct Tf32 {
  static constexpr int kBits = 32;
  static double Read(uint64_t bits) { return F32::Read(bits >> 13 << 13); }
};

struct Bf16 {
  static constexpr int kBits = 16;
  static double Read(uint64_t bits) { return F32::Read(bits << 16); }
};

struct F16 {
  static constexpr int kBits = 16;
  static double Read(uint64_t bits) {
    if ((bits & 0x7c00) == 0x7c00) return Decode(Format::kF16, bits);
    // In a double's fields, a finite value is off by the difference between the exponents' biases.
    return std::bit_cast<double>((bits & 0x8000) << 48 | (bits & 0x7fff) << 42) * 0x1p1008;
  }
  static uint64_t Write(double sum, const Instruction&) { return Encode(Format::kF16, sum); }
};

struct S32 {
  static constexpr int kBits = 32;
  static double Read(uint64_t bits) { return static_cast<int32_t>(bits); }
  static uint64_t Write(double sum, const Instruction& instruction) {
    using Limits = std::numeric_limits<int32_t>;
    if (instruction.saturate_finite) sum = std::clamp<double>(sum, Limits::min(), Limits::max());
    return static_cast<int64_t>(sum);
  }
};

template <typename Byte>
struct Integer8 {
  static constexpr int kBits = 8;
  static double Read(uint64_t bits) { return static_cast<Byte>(bits); }
};
using S8 = Integer8<int8_t>;
using U8 = Integer8<uint8_t>;

template <typename Element>
constexpr int kPerRegister = std::max(1, 32 / Element::kBits);

// Fragments. Each matrix is cut into tiles of 8 rows, and a tile's row is shared by four lanes in a
// row, each of which holds `run` adjacent elements. Tiles are numbered down first, then across.
// That gives all of the PTX ISA's "Matrix Fragments for mma" if B is read as N x K.
//
//   matrix   size    run
//   A        M x K   the elements of one register
//   B        N x K   the elements of one register
//   C, D     M x N   2
struct Position {
  int row;
  int column;
};

constexpr Position Locate(int rows, int run, int lane, int element) {
  const int tile = element / run, tiles_down = rows / 8;
  return {8 * (tile % tiles_down) + lane / 4,
          run * (4 * (tile / tiles_down) + lane % 4) + element % run};
}

template <typename Element, int kRows, int kColumns, int kRun = kPerRegister<Element>>
struct Fragment {
  static constexpr int kPacked = kPerRegister<Element>;
  static constexpr int kRegisters = kRows * kColumns / kWarpSize / kPacked;

  // Calls visit(position, value) for the whole matrix.
  template <typename Visit>
  static void Read(Warp& warp, const int32_t* registers, Visit visit) {
    for (int r = 0; r < kRegisters; ++r) {
      const uint64_t* words = warp[registers[r]];
      for (int lane = 0; lane < kWarpSize; ++lane) {
        for (int i = 0; i < kPacked; ++i) {
          visit(Locate(kRows, kRun, lane, r * kPacked + i),
                Element::Read(words[lane] >> (i * Element::kBits)));
        }
      }
    }
  }

  static void Write(const Instruction& instruction, Warp& warp,
                    const double (&matrix)[kRows][kColumns]) {
    for (int r = 0; r < kRegisters; ++r) {
      uint64_t* words = warp[instruction.operands[r]];
      for (int lane = 0; lane < kWarpSize; ++lane) {
        uint64_t word = 0;
        for (int i = 0; i < kPacked; ++i) {
          const Position at = Locate(kRows, kRun, lane, r * kPacked + i);
          word |= Element::Write(matrix[at.row][at.column], instruction) << (i * Element::kBits);
        }
        words[lane] = word;
      }
    }
  }
};

constexpr int kN = 8;

struct MmaForm {
  absl::string_view types;  // Of D, A, B and C.
  int m;
  int k;
  int target;
  std::array<int, 4> registers;
  Handler run;
};

template <int kM, int kK, typename Sum, typename Left, typename Right = Left>
struct Mma {
  using A = Fragment<Left, kM, kK>;
  using B = Fragment<Right, kN, kK>;
  using C = Fragment<Sum, kM, kN, 2>;

  // Products of the narrow types are exact in a double.
  static void Run(const Instruction& instruction, Warp& warp, Lanes lanes) {
    RequireWholeWarp(warp, lanes, "mma");
    double a[kM][kK], b[kK][kN], c[kM][kN];
    const int32_t* sources = &instruction.operands[C::kRegisters];
    A::Read(warp, sources, [&](Position at, double x) { a[at.row][at.column] = x; });
    sources += A::kRegisters;
    B::Read(warp, sources, [&](Position at, double x) { b[at.column][at.row] = x; });
    sources += B::kRegisters;
    C::Read(warp, sources, [&](Position at, double x) { c[at.row][at.column] = x; });
    for (int m = 0; m < kM; ++m) {
      for (int k = 0; k < kK; ++k) {
#pragma GCC unroll 8
        for (int n = 0; n < kN; ++n) {
          c[m][n] = std::is_same_v<Sum, F64> ? std::fma(a[m][k], b[k][n], c[m][n])
                                             : a[m][k] * b[k][n] + c[m][n];
        }
      }
    }
    C::Write(instruction, warp, c);
    warp.counts->multiply_adds.tensor += uint64_t{kM} * kN * kK;
  }

  static constexpr MmaForm As(absl::string_view types, int target) {
    return {types, kM, kK, target, {C::kRegisters, A::kRegisters, B::kRegisters, C::kRegisters},
            Run};
  }
};

constexpr MmaForm kMmaForms[] = {
    Mma<16, 8, F32, F16>::As("f32.f16.f16.f32", 75),
    Mma<16, 16, F32, F16>::As("f32.f16.f16.f32", 80),
    Mma<16, 8, F16, F16>::As("f16.f16.f16.f16", 75),
    Mma<16, 16, F16, F16>::As("f16.f16.f16.f16", 80),
    Mma<16, 8, F32, Bf16>::As("f32.bf16.bf16.f32", 80),
    Mma<16, 16, F32, Bf16>::As("f32.bf16.bf16.f32", 80),
    Mma<16, 4, F32, Tf32>::As("f32.tf32.tf32.f32", 80),
    Mma<16, 8, F32, Tf32>::As("f32.tf32.tf32.f32", 80),
    Mma<16, 16, S32, S8, S8>::As("s32.s8.s8.s32", 80),
    Mma<16, 16, S32, S8, U8>::As("s32.s8.u8.s32", 80),
    Mma<16, 16, S32, U8, S8>::As("s32.u8.s8.s32", 80),
    Mma<16, 16, S32, U8, U8>::As("s32.u8.u8.s32", 80),
    Mma<16, 32, S32, S8, S8>::As("s32.s8.s8.s32", 80),
    Mma<16, 32, S32, S8, U8>::As("s32.s8.u8.s32", 80),
    Mma<16, 32, S32, U8, S8>::As("s32.u8.s8.s32", 80),
    Mma<16, 32, S32, U8, U8>::As("s32.u8.u8.s32", 80),
    Mma<8, 4, F64, F64>::As("f64.f64.f64.f64", 80),
};

int SelectMma(Form& form, Instruction& instruction) {
  // A's layout comes first, and Take does not mind the order.
  if (!absl::StrContains(form.text, ".row.col") || !form.Take("row") || !form.Take("col")) return 0;
  instruction.saturate_finite = !instruction.type.is_float() && form.Take("satfinite");
  for (const MmaForm& known : kMmaForms) {
    if (form.type_names == known.types && std::ranges::equal(form.group_sizes, known.registers) &&
        form.Take(absl::StrCat("m", known.m, "n", kN, "k", known.k))) {
      form.target = known.target;
      instruction.run = known.run;
      return instruction.operand_count;
    }
  }
  return 0;
}

// `count` is the number of 8x8 matrices. Lanes 8i to 8i + 7 give the rows of matrix i, and each
// lane receives two adjacent elements of row lane / 4 or, transposed, of that column.
template <bool kTransposed>
void LoadMatrices(const Instruction& instruction, Warp& warp, Lanes lanes) {
  RequireWholeWarp(warp, lanes, "ldmatrix");
  constexpr int kRowBytes = 16;
  const uint64_t* addresses = warp[instruction.operands[instruction.count]];
  uint16_t rows[kWarpSize][8];
  for (int lane = 0; lane < 8 * instruction.count; ++lane) {
    warp.lane = lane;
    std::memcpy(rows[lane],
                warp.memory->ReadForWarp(lane, instruction.space,
                                         addresses[lane] + instruction.offsets[0], kRowBytes),
                kRowBytes);
  }
  warp.memory->EndRequest(kRowBytes, /*writes=*/false);
  for (int i = 0; i < instruction.count; ++i) {
    const auto* matrix = &rows[8 * i];
    uint64_t* result = warp[instruction.operands[i]];
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int line = lane / 4, first = 2 * (lane % 4);
      result[lane] = kTransposed ? matrix[first][line] | uint64_t{matrix[first + 1][line]} << 16
                                 : matrix[line][first] | uint64_t{matrix[line][first + 1]} << 16;
    }
  }
}

int SelectLoadMatrices(Form& form, Instruction& instruction) {
  const int log_count = form.TakeOneOf({"x1", "x2", "x4"});
  instruction.space = form.TakeSpace();
  if (log_count < 0 || !form.Take("m8n8") || form.type_names != "b16") return 0;
  if (instruction.space != Space::kShared && instruction.space != Space::kGeneric) return 0;
  form.target = 75;
  instruction.count = 1 << log_count;
  instruction.run = form.Take("trans") ? LoadMatrices<true> : LoadMatrices<false>;
  return instruction.count + 1;
}

}  // namespace

int SelectMatrix(Form& form, Instruction& instruction) {
  if (form.name != "mma" && form.name != "ldmatrix") return 0;
  if (!form.Take("sync") || !form.Take("aligned")) return 0;
  return form.name == "mma" ? SelectMma(form, instruction) : SelectLoadMatrices(form, instruction);
}

}  // namespace meshloom::emulator::ptx
