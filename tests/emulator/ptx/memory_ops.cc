// Loads, stores, atomics, cp.async and address conversions.
#include <algorithm>
#include <bit>
#include <cstring>

#include "tests/emulator/core/violation.h"
#include "tests/emulator/ptx/form.h"
#include "tests/emulator/ptx/kernel_memory.h"
#include "tests/emulator/ptx/warp.h"

namespace meshloom::emulator::ptx {
namespace {

constexpr int kMaxAccessBytes = 32;

// Calls `visit` with a zero of the unsigned type that has `bytes` bytes.
template <typename Visit>
auto WithWord(int bytes, Visit visit) {
  return bytes == 1   ? visit(uint8_t{})
         : bytes == 2 ? visit(uint16_t{})
         : bytes == 4 ? visit(uint32_t{})
                      : visit(uint64_t{});
}

template <typename Word>
uint64_t ReadWord(const uint8_t* from) {
  Word word;
  std::memcpy(&word, from, sizeof(word));
  return word;
}

// In loads and stores, `count` is the vector length and `mode` the Access.
template <typename Word>
void Load(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const int count = instruction.count, bytes = count * sizeof(Word);
  const uint64_t* base = warp[instruction.operands[count]];
  const uint64_t sign = instruction.type.is_signed() ? instruction.type.top_bit() : 0;
  const bool uniform = instruction.space == Space::kParameter && instruction.operands[count] < 0;
  const uint8_t* data = nullptr;
  ForEachLane(lanes, [&](int lane) {
    if (data == nullptr || !uniform) {
      warp.lane = lane;
      data = warp.memory->Touch(warp, instruction.space, base[lane] + instruction.offsets[0], bytes,
                                static_cast<Access>(instruction.mode));
    }
    for (int i = 0; i < count; ++i) {
      warp[instruction.operands[i]][lane] = (ReadWord<Word>(data + i * sizeof(Word)) ^ sign) - sign;
    }
  });
  warp.memory->EndRequest(bytes, /*writes=*/false);
}

template <typename Word>
void Store(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const int count = instruction.count, bytes = count * sizeof(Word);
  const auto access = static_cast<Access>(instruction.mode);
  ForEachLane(lanes, [&](int lane) {
    warp.lane = lane;
    uint8_t stored[kMaxAccessBytes];
    for (int i = 0; i < count; ++i) {
      std::memcpy(stored + i * sizeof(Word), &warp[instruction.operands[1 + i]][lane],
                  sizeof(Word));
    }
    const uint64_t address = warp[instruction.operands[0]][lane] + instruction.offsets[0];
    std::memcpy(warp.memory->Touch(warp, instruction.space, address, bytes, access,
                                   access == Access::kStore ? stored : nullptr),
                stored, bytes);
  });
  warp.memory->EndRequest(bytes, /*writes=*/true);
}

enum AtomicMode : uint8_t {
  kAdd,
  kMin,
  kMax,
  kAnd,
  kOr,
  kXor,
  kInc,
  kDec,
  kExchange,
  kCompareSwap
};

// atom.add.f32 flushes subnormals in global memory, but not in shared memory.
uint64_t AddFloats(const Instruction& instruction, uint64_t a, uint64_t b) {
  const Type type = instruction.type;
  const bool flush = type.format == Format::kF32 && instruction.space != Space::kShared;
  const auto flushed = [&](double x) { return flush ? FlushSubnormal(type.format, x) : x; };
  uint64_t sum = 0;
  for (int shift = 0; shift < type.bits * type.elements; shift += type.bits) {
    const double exact =
        flushed(Decode(type.format, a >> shift)) + flushed(Decode(type.format, b >> shift));
    sum |= Encode(type.format, flushed(exact)) << shift;
  }
  return sum;
}

uint64_t AtomicResult(const Instruction& instruction, uint64_t old, uint64_t b, uint64_t c) {
  const Type type = instruction.type;
  switch (static_cast<AtomicMode>(instruction.mode)) {
    case kAdd:
      return type.is_float() ? AddFloats(instruction, old, b) : old + b;
    case kMin:
      return type.Rank(old) < type.Rank(b) ? old : b;
    case kMax:
      return type.Rank(old) > type.Rank(b) ? old : b;
    case kAnd:
      return old & b;
    case kOr:
      return old | b;
    case kXor:
      return old ^ b;
    case kInc:
      return old >= type.Extend(b) ? 0 : old + 1;
    case kDec:
      return old == 0 || old > type.Extend(b) ? b : old - 1;
    case kCompareSwap:
      return old == type.Extend(b) ? c : old;
    case kExchange:
      break;
  }
  return b;
}

// `count` is the number of results: 1 for atom and 0 for red.
void Atomic(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const int32_t* sources = &instruction.operands[instruction.count];
  const int bytes = instruction.type.bytes();
  ForEachLane(lanes, [&](int lane) {
    warp.lane = lane;
    uint8_t* data =
        warp.memory->Touch(warp, instruction.space, warp[sources[0]][lane] + instruction.offsets[0],
                           bytes, Access::kAtomic);
    uint64_t old = 0;
    std::memcpy(&old, data, bytes);
    const uint64_t result =
        AtomicResult(instruction, old, warp[sources[1]][lane], warp[sources[2]][lane]);
    std::memcpy(data, &result, bytes);
    if (instruction.count == 1) warp[instruction.operands[0]][lane] = old;
  });
  warp.memory->EndRequest(bytes, /*writes=*/true);
}

// cp.async [shared], [global], size, source size. `mode` is set for .cg. In place of the source
// size there may be a predicate, which says to read nothing.
template <bool kPredicated>
void BeginAsyncCopy(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const auto& operands = instruction.operands;
  const int bytes = static_cast<int>(warp[operands[2]][0]);
  if (bytes != 16 && (instruction.mode != 0 || (bytes != 4 && bytes != 8))) {
    Fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "cp.async cannot copy ", bytes, " bytes");
  }
  ForEachLane(lanes, [&](int lane) {
    warp.lane = lane;
    const uint32_t last = warp[operands[instruction.operand_count - 1]][lane];
    const uint32_t wanted = !kPredicated ? last : last & 1 ? 0 : bytes;
    if (wanted > bytes) {
      Fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "cp.async's source size ", wanted, " exceeds ", bytes);
    }
    AsyncCopy copy = {static_cast<uint32_t>(warp[operands[0]][lane] + instruction.offsets[0]),
                      bytes,
                      warp.committed_groups[lane],
                      {}};
    warp.memory->BeginCopy(warp, warp[operands[1]][lane] + instruction.offsets[1], wanted, copy);
    warp.copies[lane].push_back(copy);
  });
  warp.memory->EndRequest(bytes, /*writes=*/false);
}

void CommitCopies(const Instruction&, Warp& warp, Lanes lanes) {
  ForEachLane(lanes, [&](int lane) { ++warp.committed_groups[lane]; });
}

// Data lands at the last moment allowed. Without an operand, this is cp.async.wait_all.
void WaitForCopies(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const bool all = instruction.operand_count == 0;
  const int may_remain = all ? -1 : static_cast<int>(warp[instruction.operands[0]][0]);
  ForEachLane(lanes, [&](int lane) {
    warp.lane = lane;
    std::erase_if(warp.copies[lane], [&](const AsyncCopy& copy) {
      const bool due = copy.group < warp.committed_groups[lane] - may_remain;
      if (due) warp.memory->EndCopy(warp, copy);
      return due;
    });
  });
}

void DoNothing(const Instruction&, Warp&, Lanes) {}

// Takes .relaxed.gpu and its like, and says whether the access is one of those.
bool TakeOrdering(Form& form) {
  form.TakeOneOf({"cta", "cluster", "gpu", "sys"});
  if (form.TakeOneOf({"acquire", "release", "acq_rel", "sc"}) >= 0) form.orders_memory = true;
  return form.TakeOneOf({"volatile", "relaxed"}) >= 0 || form.orders_memory;
}

void TakeCacheHints(Form& form) {
  form.TakeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  form.TakeOneOf({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
                  "L1::no_allocate"});
  form.TakeOneOf({"L2::64B", "L2::128B", "L2::256B"});
}

int SelectLoadOrStore(Form& form, Instruction& instruction) {
  instruction.space = form.TakeSpace();
  instruction.count = 1 << (form.TakeOneOf({"v2", "v4", "v8"}) + 1);
  TakeCacheHints(form);
  const bool strong = TakeOrdering(form), stores = form.name == "st";
  const int bytes = instruction.type.bytes();
  if (form.types.size() != 1 || bytes == 0 || bytes * instruction.count > kMaxAccessBytes) return 0;
  Access access = strong ? Access::kAtomic : Access::kStore;
  if (!stores) access = form.Take("nc") ? Access::kReadOnlyLoad : Access::kLoad;
  instruction.mode = static_cast<uint8_t>(access);
  instruction.run = WithWord(
      bytes, [&]<typename Word>(Word) -> Handler { return stores ? Store<Word> : Load<Word>; });
  return instruction.count + 1;
}

int SelectAtomic(Form& form, Instruction& instruction) {
  instruction.space = form.TakeSpace();
  TakeOrdering(form);
  form.Take("noftz");
  const int mode =
      form.TakeOneOf({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
  if (mode < 0 || (instruction.type.is_float() && mode != kAdd)) return 0;
  if (instruction.type.format == Format::kBf16) form.target = 90;
  instruction.mode = mode;
  instruction.count = form.name == "atom" ? 1 : 0;
  instruction.run = Atomic;
  return instruction.count + (mode == kCompareSwap ? 3 : 2);
}

int SelectAsyncCopy(Form& form, Instruction& instruction) {
  form.target = 80;
  if (const int kind = form.TakeOneOf({"commit_group", "wait_all", "wait_group"}); kind >= 0) {
    instruction.run = kind == 0 ? CommitCopies : WaitForCopies;
    return kind == 2 ? 1 : 0;
  }
  instruction.mode = form.Take("cg");
  TakeCacheHints(form);
  if (form.TakeSpace() == Space::kShared && form.TakeSpace() == Space::kGlobal) {
    instruction.run = form.ends_in_predicate ? BeginAsyncCopy<true> : BeginAsyncCopy<false>;
  }
  return std::clamp<int>(instruction.operand_count, 3, 4);
}

int SelectAddressConversion(Form& form, Instruction& instruction) {
  const bool from_generic = form.Take("to");
  const uint64_t base = GenericBase(form.TakeSpace());
  instruction.offsets[0] = from_generic ? -base : base;
  instruction.run = PerLane([](Sources x) { return x.a + x.instruction.offsets[0]; });
  return 2;
}

}  // namespace

int SelectMemory(Form& form, Instruction& instruction) {
  if (form.name == "ld" || form.name == "st") return SelectLoadOrStore(form, instruction);
  if (form.name == "atom" || form.name == "red") return SelectAtomic(form, instruction);
  if (form.name == "cp" && form.Take("async")) return SelectAsyncCopy(form, instruction);
  if (form.name == "cvta") return SelectAddressConversion(form, instruction);
  if (form.name == "membar" || form.name == "fence") {
    form.Take("gl");
    TakeOrdering(form);
    form.orders_memory = true;
    instruction.run = DoNothing;
  }
  return 0;
}

}  // namespace meshloom::emulator::ptx
