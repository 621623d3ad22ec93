// The memory of one launch. It checks every access, finds races between the launch's threads, and
// counts traffic.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/ptx/kernel.h"
#include "tests/emulator/ptx/warp.h"

namespace meshloom::emulator::ptx {

enum class Access : uint8_t {
  kLoad,
  kReadOnlyLoad,  // ld.global.nc: nothing in the launch may write these bytes.
  kStore,
  kAtomic,  // Atomics and volatile stores, which race only with plain stores.
};

// Where a space lies among generic addresses. Global addresses are their own generic form.
uint64_t GenericBase(Space space);

class KernelMemory {
 public:
  KernelMemory(const Kernel& kernel, Memory& memory, int gpu, std::vector<uint8_t> parameters,
               uint64_t dynamic_shared_bytes, KernelCounts& counts);

  // Checks one lane's access and returns the bytes. `stored` is what a kStore will write.
  uint8_t* Touch(Warp& warp, Space space, uint64_t address, int bytes, Access access,
                 const uint8_t* stored = nullptr);
  // Checks a read of shared memory whose address one lane gives, and whose bytes go to others.
  const uint8_t* ReadForWarp(int lane, Space space, uint64_t address, int bytes);
  // Counts the accesses since the last call as one request by a warp.
  void EndRequest(int bytes, bool writes);

  // The first reads the source into `copy`. Until the second, its destination must not be touched.
  void BeginCopy(Warp& warp, uint64_t source, int source_bytes, AsyncCopy& copy);
  void EndCopy(const Warp& warp, const AsyncCopy& copy);

  // Blocks run one after another, and so do a block's warps between barriers. These calls mark the
  // boundaries; an access races with an earlier one unless the right kind lies between them.
  void BeginBlock();
  void PassBarrier() { barrier_start_ = Advance(); }
  void ResumeWarp() { warp_start_ = Advance(); }
  void SynchronizeWarp() { Advance(); }

  void AddTo(Footprint& footprint);

 private:
  // A time, with a lane in its low bits. 0 means never.
  using Stamp = uint32_t;

  struct Shadow {
    Stamp write = 0;
    Stamp read = 0;

    bool operator==(const Shadow&) const = default;
  };

  static constexpr uint64_t kPageBytes = 1024;

  // What the launch has done to some global memory.
  struct Page {
    uint64_t begin = 0;
    uint64_t end = 0;
    Allocation* allocation = nullptr;
    uint8_t* data = nullptr;
    std::vector<Shadow> shadows;  // Empty while it has only been read with ld.global.nc.
    std::array<uint8_t, kPageBytes> accesses = {};  // A bit for each Access.
  };

  Stamp Advance();
  // Says who made an access that is not ordered before the current one, or returns null.
  const char* Rival(Stamp earlier, Stamp current) const;
  void CheckRaces(Shadow* shadows, int bytes, int lane, Access access, bool changes,
                  const char* space);
  Page& PageAt(uint64_t address, int bytes);
  Page& FindOrAddPage(uint64_t address, int bytes);
  uint8_t* TouchGlobal(int lane, uint64_t address, int bytes, Access access, const uint8_t* stored);
  uint8_t* LocateShared(int lane, uint64_t address, int bytes);
  void CountBankConflicts(int bytes);

  const Kernel& kernel_;
  Memory& memory_;
  const int gpu_;
  KernelCounts& counts_;
  std::vector<uint8_t> parameters_;
  std::vector<Extent> shared_extents_;
  std::vector<uint8_t> shared_;
  std::vector<Shadow> shared_shadows_;
  std::map<uint64_t, Page> pages_;
  std::array<Page*, 256> recent_pages_ = {};

  Stamp now_ = 0;
  Stamp block_start_ = 0;
  Stamp barrier_start_ = 0;
  Stamp warp_start_ = 0;

  // The request being served.
  std::array<uint64_t, kWarpSize> sectors_;
  int global_lanes_ = 0;
  std::array<uint64_t, kWarpSize> shared_addresses_;
  Lanes shared_lanes_ = 0;
};

}  // namespace meshloom::emulator::ptx
