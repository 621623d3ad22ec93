#include "tests/emulator/ptx/kernel_memory.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "tests/emulator/core/violation.h"

namespace meshloom::emulator::ptx {
namespace {

constexpr uint32_t kTick = 64;
constexpr uint32_t kSeveralLanes = 32;
// In place of a write's stamp, in shared memory.
constexpr uint32_t kOutsideVariables = 0xffffffff;
constexpr uint32_t kBeingCopied = 0xfffffffe;

constexpr uint64_t kSectorBytes = 32;
constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

constexpr uint8_t Bit(Access access) { return 1 << static_cast<int>(access); }
constexpr uint8_t kReads = Bit(Access::kLoad) | Bit(Access::kReadOnlyLoad);
constexpr uint8_t kWrites = Bit(Access::kStore) | Bit(Access::kAtomic);

[[noreturn]] void OutOfBounds(const char* space, uint64_t address, int bytes) {
  Fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out-of-bounds access of ", bytes, " bytes at ", space,
       " address 0x", absl::Hex(address));
}

inline void CheckAlignment(uint64_t address, int bytes) {
  if ((address & (bytes - 1)) == 0) return;
  Fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access of ", bytes, " bytes at 0x",
       absl::Hex(address));
}

bool Changes(const uint8_t* data, const uint8_t* stored, int bytes) {
  for (int i = 0; stored != nullptr && i < bytes; ++i) {
    if (data[i] != stored[i]) return true;
  }
  return false;
}

// Moves the distinct ones among the first `count` values to the front, and returns them.
std::span<const uint64_t> Distinct(std::array<uint64_t, kWarpSize>& values, int count) {
  const auto begin = values.begin(), end = begin + count;
  if (!std::is_sorted(begin, end)) std::sort(begin, end);
  return {begin, std::unique(begin, end)};
}

}  // namespace

uint64_t GenericBase(Space space) {
  const bool windowed = space >= Space::kShared && space <= Space::kParameter;
  return windowed ? static_cast<uint64_t>(space) << 36 : 0;
}

KernelMemory::KernelMemory(const Kernel& kernel, Memory& memory, int gpu,
                           std::vector<uint8_t> parameters, uint64_t dynamic_shared_bytes,
                           KernelCounts& counts)
    : kernel_(kernel),
      memory_(memory),
      gpu_(gpu),
      counts_(counts),
      parameters_(std::move(parameters)),
      shared_extents_(kernel.shared_variables),
      shared_(kernel.dynamic_shared_offset + dynamic_shared_bytes),
      shared_shadows_(shared_.size(), {.write = kOutsideVariables}) {
  shared_extents_.push_back({kernel.dynamic_shared_offset, dynamic_shared_bytes});
}

KernelMemory::Stamp KernelMemory::Advance() {
  if (now_ >= kBeingCopied - 2 * kTick) {
    Fail(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the launch is too large to emulate");
  }
  return now_ += kTick;
}

void KernelMemory::BeginBlock() {
  block_start_ = barrier_start_ = Advance();
  for (const Extent& extent : shared_extents_) {
    std::fill_n(shared_.begin() + extent.offset, extent.bytes, kPoison);
    std::fill_n(shared_shadows_.begin() + extent.offset, extent.bytes, Shadow{});
  }
}

inline const char* KernelMemory::Rival(Stamp earlier, Stamp current) const {
  if (earlier == 0 || earlier == current) return nullptr;
  // With fences a kernel can order its own threads, in ways that are not followed here.
  if (earlier < block_start_) return kernel_.has_fence ? nullptr : "another block";
  if (earlier < barrier_start_) return nullptr;
  if (earlier < warp_start_) return kernel_.has_fence ? nullptr : "another warp";
  return earlier < now_ ? nullptr : "another lane of its warp";
}

// A store that changes nothing is harmless, such as when many threads raise one flag.
void KernelMemory::CheckRaces(Shadow* shadows, int bytes, int lane, Access access, bool changes,
                              const char* space) {
  const Stamp current = now_ + lane;
  const bool stores = access == Access::kStore;
  const auto fail = [&](const char* rival, const char* verb) {
    Fail(CUDA_ERROR_LAUNCH_FAILED, "race in ", space, " memory: it ", stores ? "writes" : "reads",
         " bytes that ", rival, " ", verb, ", with no barrier in between");
  };
  Shadow before, after;
  for (int i = 0; i < bytes; ++i) {
    // The bytes of one access nearly always share their past.
    if (i == 0 || shadows[i] != before) {
      before = after = shadows[i];
      if (before.write == kBeingCopied) {
        Fail(CUDA_ERROR_LAUNCH_FAILED, "it touches shared memory that a cp.async is still filling");
      }
      if (before.write == kOutsideVariables) {
        Fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out-of-bounds access next to a shared variable");
      }
      const char* writer = Rival(before.write, current);
      const char* reader = Rival(before.read, current);
      if (writer != nullptr && (changes || !stores)) fail(writer, "wrote");
      if (reader != nullptr && changes) fail(reader, "read");
      if (stores) {
        after.write = current;
      } else {
        // Of two unordered readers, the earlier races with whatever the later would.
        after.read = reader == nullptr ? current : before.read | kSeveralLanes;
      }
    }
    shadows[i] = after;
  }
}

inline KernelMemory::Page& KernelMemory::PageAt(uint64_t address, int bytes) {
  const uint64_t number = address / kPageBytes;
  Page*& recent = recent_pages_[(number ^ number >> 7) % recent_pages_.size()];
  if (recent == nullptr || address < recent->begin || address + bytes > recent->end) {
    recent = &FindOrAddPage(address, bytes);
  }
  return *recent;
}

KernelMemory::Page& KernelMemory::FindOrAddPage(uint64_t address, int bytes) {
  Allocation& allocation = memory_.LocateFor(gpu_, address, bytes);
  const uint64_t aligned = address / kPageBytes * kPageBytes;
  const uint64_t begin = std::max(aligned, allocation.address);
  Page& page = pages_[begin];
  if (page.allocation == nullptr) {
    page.begin = begin;
    page.end = std::min(aligned + kPageBytes, allocation.address + allocation.size);
    page.allocation = &allocation;
    page.data = allocation.Data(begin, page.end - begin);
  }
  return page;
}

uint8_t* KernelMemory::TouchGlobal(int lane, uint64_t address, int bytes, Access access,
                                   const uint8_t* stored) {
  Page& page = PageAt(address, bytes);
  const uint64_t offset = address - page.begin;
  uint8_t* data = page.data + offset;
  uint8_t seen = 0;
  for (uint8_t& accesses : std::span(&page.accesses[offset], bytes)) {
    seen |= std::exchange(accesses, accesses | Bit(access));
  }
  const bool writes = Bit(access) & kWrites;
  if (seen & (writes ? Bit(Access::kReadOnlyLoad) : access == Access::kLoad ? 0 : kWrites)) {
    Fail(CUDA_ERROR_LAUNCH_FAILED,
         "ld.global.nc reads bytes that the same launch writes, at offset ",
         address - page.allocation->address, " of ", page.allocation->Describe());
  }
  if (access != Access::kReadOnlyLoad) {
    if (page.shadows.empty()) page.shadows.resize(page.end - page.begin);
    CheckRaces(&page.shadows[offset], bytes, lane, access, Changes(data, stored, bytes), "global");
  }
  sectors_[global_lanes_++] = address / kSectorBytes;
  return data;
}

uint8_t* KernelMemory::LocateShared(int lane, uint64_t address, int bytes) {
  if (address + bytes > shared_.size()) OutOfBounds("shared", address, bytes);
  shared_addresses_[lane] = address;
  shared_lanes_ |= Lanes{1} << lane;
  return &shared_[address];
}

uint8_t* KernelMemory::Touch(Warp& warp, Space space, uint64_t address, int bytes, Access access,
                             const uint8_t* stored) {
  if (space == Space::kGeneric) {
    space = Space::kGlobal;
    for (const Space windowed : {Space::kShared, Space::kLocal, Space::kParameter}) {
      if ((address - GenericBase(windowed)) >> 32 == 0) space = windowed;
    }
    address -= GenericBase(space);
  }
  CheckAlignment(address, bytes);
  // Addresses in the small spaces may come in 32-bit registers.
  const uint64_t offset = static_cast<uint32_t>(address);
  switch (space) {
    case Space::kShared: {
      uint8_t* data = LocateShared(warp.lane, offset, bytes);
      CheckRaces(&shared_shadows_[offset], bytes, warp.lane, access, Changes(data, stored, bytes),
                 "shared");
      return data;
    }
    case Space::kLocal:
      if (offset + bytes > kernel_.local_bytes) OutOfBounds("local", offset, bytes);
      return &warp.local[warp.lane * kernel_.local_bytes + offset];
    case Space::kParameter:
      if (offset + bytes > parameters_.size() || (Bit(access) & kWrites)) {
        OutOfBounds("parameter", offset, bytes);
      }
      return &parameters_[offset];
    case Space::kConstant:
      return memory_.LocateFor(gpu_, address, bytes).Data(address, bytes);
    default:
      return TouchGlobal(warp.lane, address, bytes, access, stored);
  }
}

const uint8_t* KernelMemory::ReadForWarp(int lane, Space space, uint64_t address, int bytes) {
  if (space == Space::kGeneric && (address - GenericBase(Space::kShared)) >> 32 != 0) {
    Fail(CUDA_ERROR_ILLEGAL_ADDRESS, "generic address 0x", absl::Hex(address),
         " is not in shared memory");
  }
  CheckAlignment(address, bytes);
  const uint32_t offset = static_cast<uint32_t>(address);
  const uint8_t* data = LocateShared(lane, offset, bytes);
  CheckRaces(&shared_shadows_[offset], bytes, kSeveralLanes, Access::kLoad, /*changes=*/false,
             "shared");
  return data;
}

void KernelMemory::BeginCopy(Warp& warp, uint64_t source, int source_bytes, AsyncCopy& copy) {
  CheckAlignment(source, copy.bytes);
  if (source_bytes != 0) {
    std::memcpy(copy.data.data(),
                TouchGlobal(warp.lane, source, source_bytes, Access::kLoad, nullptr), source_bytes);
  }
  CheckAlignment(copy.destination, copy.bytes);
  LocateShared(warp.lane, copy.destination, copy.bytes);
  // Even a copy of the same values races with earlier readers, so that test data cannot hide it.
  CheckRaces(&shared_shadows_[copy.destination], copy.bytes, warp.lane, Access::kStore,
             /*changes=*/true, "shared");
  std::fill_n(&shared_shadows_[copy.destination], copy.bytes, Shadow{.write = kBeingCopied});
}

void KernelMemory::EndCopy(const Warp& warp, const AsyncCopy& copy) {
  std::memcpy(&shared_[copy.destination], copy.data.data(), copy.bytes);
  std::fill_n(&shared_shadows_[copy.destination], copy.bytes, Shadow{.write = now_ + warp.lane});
}

// Shared memory serves 128 bytes at a time: a whole warp, or a half or a quarter of one for wider
// accesses. Within such a phase, distinct words in one bank take a turn each.
void KernelMemory::CountBankConflicts(int bytes) {
  const int phase_lanes = kBanks * kBankBytes / std::max(bytes, kBankBytes);
  ++counts_.shared.requests;
  for (int first = 0; first < kWarpSize; first += phase_lanes) {
    std::array<uint64_t, kWarpSize> words;
    int count = 0;
    for (int lane = first; lane < first + phase_lanes; ++lane) {
      if (shared_lanes_ >> lane & 1) words[count++] = shared_addresses_[lane] / kBankBytes;
    }
    if (count == 0) continue;
    std::array<uint8_t, kBanks> turns = {};
    for (const uint64_t word : Distinct(words, count)) ++turns[word % kBanks];
    const uint64_t ways = *std::max_element(turns.begin(), turns.end());
    counts_.shared.conflicts += ways - 1;
    counts_.shared.worst_ways = std::max(counts_.shared.worst_ways, ways);
  }
}

void KernelMemory::EndRequest(int bytes, bool writes) {
  if (shared_lanes_ != 0) CountBankConflicts(bytes);
  if (global_lanes_ != 0) {
    GlobalCounts& counts = writes ? counts_.stores : counts_.loads;
    ++counts.requests;
    counts.sectors += Distinct(sectors_, global_lanes_).size();
    counts.accesses_by_width[std::countr_zero(static_cast<unsigned>(bytes))] += global_lanes_;
  }
  shared_lanes_ = 0;
  global_lanes_ = 0;
}

void KernelMemory::AddTo(Footprint& footprint) {
  for (const auto& [begin, page] : pages_) {
    for (const bool writes : {false, true}) {
      const auto touched = [&](uint8_t accesses) { return accesses & (writes ? kWrites : kReads); };
      const uint8_t *first = page.accesses.data(), *last = first + (page.end - begin);
      for (const uint8_t* run = std::find_if(first, last, touched); run != last;) {
        const uint8_t* end = std::find_if_not(run, last, touched);
        footprint.Note(*page.allocation, {begin + (run - first), begin + (end - first)}, writes);
        (writes ? counts_.stores : counts_.loads).distinct_bytes += end - run;
        run = std::find_if(end, last, touched);
      }
    }
  }
}

}  // namespace meshloom::emulator::ptx
