#include "tests/emulator/ptx/launch.h"

#include <algorithm>
#include <bit>
#include <string>

#include "absl/strings/str_join.h"
#include "tests/emulator/core/violation.h"
#include "tests/emulator/ptx/kernel_memory.h"
#include "tests/emulator/ptx/warp.h"

namespace meshloom::emulator::ptx {
namespace {

Dimensions Unflatten(uint64_t index, const Dimensions& size) {
  return {index % size[0], index / size[0] % size[1], index / size[0] / size[1]};
}

// Visits 0 to count - 1 from a seeded start, in a seeded direction.
uint64_t Shuffled(uint64_t i, uint64_t count, uint64_t seed) {
  return ((seed & 1 ? count - 1 - i : i) + seed / 2 % count) % count;
}

// Sends lanes to an instruction, where they join any that are there already.
void AddPath(Warp& warp, int32_t next, Lanes lanes, bool blocked = false) {
  if (lanes == 0) return;
  const auto place = std::find_if(warp.paths.begin(), warp.paths.end(),
                                  [&](const Warp::Path& path) { return path.next <= next; });
  if (place != warp.paths.end() && place->next == next) {
    *place = {next, place->lanes | lanes};
  } else {
    warp.paths.insert(place, {next, lanes, blocked});
  }
}

// Those of `lanes` whose partners in a shuffle or a vote have all arrived.
Lanes ReadyLanes(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const uint64_t* masks = warp[instruction.operands[instruction.operand_count - 1]];
  Lanes ready = 0;
  ForEachLane(lanes, [&](int lane) {
    const Lanes mask = static_cast<Lanes>(masks[lane]);
    if ((mask >> lane & 1) == 0) {
      warp.lane = lane;
      Fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the lane is not in its own mask 0x", absl::Hex(mask));
    }
    if ((mask & warp.alive & ~lanes) == 0) ready |= Lanes{1} << lane;
  });
  return ready;
}

class Grid {
 public:
  Grid(const Kernel& kernel, const Launch& launch, Memory& memory, KernelCounts& counts)
      : kernel_(kernel),
        launch_(launch),
        counts_(counts),
        memory_(kernel, memory, launch.gpu, launch.parameters, launch.dynamic_shared_bytes, counts),
        threads_(Volume(launch.block)),
        warp_count_((threads_ + kWarpSize - 1) / kWarpSize),
        // Without barriers each warp runs to its end, so they can all use the same registers.
        warps_(kernel.has_barrier ? warp_count_ : 1) {
    for (Warp& warp : warps_) Prepare(warp);
  }

  void Run(Footprint& footprint) {
    const uint64_t blocks = Volume(launch_.grid);
    // A kernel with fences may have later blocks wait for earlier ones.
    const uint64_t seed = kernel_.has_fence ? 0 : launch_.seed;
    try {
      for (uint64_t i = 0; i < blocks; ++i) {
        block_ = Unflatten(Shuffled(i, blocks, seed), launch_.grid);
        RunBlock(seed >> 16);
      }
    } catch (const Violation& violation) {
      const Dimensions thread = Unflatten(warp_->index * kWarpSize + warp_->lane, launch_.block);
      Fail(violation.code, "block (", absl::StrJoin(block_, ","), "), thread (",
           absl::StrJoin(thread, ","), "), PTX line ", kernel_.code[next_].line, ": ",
           violation.message);
    }
    memory_.AddTo(footprint);
  }

 private:
  // Sets the registers that are the same for the whole launch. The others start as poison.
  void Prepare(Warp& warp) {
    Register poison;
    poison.fill(~uint64_t{0});
    warp.storage.assign(kernel_.constants.size() + kernel_.registers, poison);
    warp.registers = warp.storage.data() + kernel_.constants.size();
    warp.memory = &memory_;
    warp.counts = &counts_;
    for (int i = 0; i < kernel_.constants.size(); ++i) {
      const auto [value, variable] = kernel_.constants[i];
      warp.registers[-1 - i].fill(value +
                                  (variable < 0 ? 0 : launch_.variable_addresses[variable]));
    }
    for (int axis = 0; axis < 3; ++axis) {
      warp.registers[kBlockSizeX + axis].fill(launch_.block[axis]);
      warp.registers[kGridSizeX + axis].fill(launch_.grid[axis]);
    }
    for (int lane = 0; lane < kWarpSize; ++lane) {
      warp[kLaneId][lane] = lane;
      warp[kLanesBelow][lane] = (uint64_t{1} << lane) - 1;
    }
  }

  void Begin(Warp& warp, int index) {
    const uint64_t first = uint64_t{kWarpSize} * index;
    warp.index = index;
    warp.launched = warp.alive =
        ~Lanes{0} >> (kWarpSize - std::min<uint64_t>(kWarpSize, threads_ - first));
    warp.paths = {{0, warp.alive}};
    warp.local.assign(kWarpSize * kernel_.local_bytes, kPoison);
    warp.registers[kWarpId].fill(index);
    Dimensions thread = Unflatten(first, launch_.block);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      warp.copies[lane].clear();
      for (int axis = 0; axis < 3; ++axis) {
        warp[kThreadX + axis][lane] = thread[axis];
        warp[kBlockX + axis][lane] = block_[axis];
      }
      for (int axis = 0; ++thread[axis] == launch_.block[axis] && axis < 2; ++axis)
        thread[axis] = 0;
    }
  }

  void RunBlock(uint64_t seed) {
    warp_ = &warps_[0];
    memory_.BeginBlock();
    bool first_round = true;
    do {
      for (uint64_t i = 0; i < warp_count_; ++i) {
        const int index = static_cast<int>(Shuffled(i, warp_count_, seed));
        Warp& warp = warps_[kernel_.has_barrier ? index : 0];
        if (first_round) Begin(warp, index);
        RunWarp(warp);
      }
      first_round = false;
    } while (PassBarrier());
  }

  // Releases the warps that wait at a barrier. Returns false if all have exited.
  bool PassBarrier() {
    int32_t barrier = -1;
    uint64_t threads = 0, ayes = 0;
    for (Warp& warp : warps_) {
      if (warp.alive == 0) continue;
      Blame(warp, warp.paths[0]);
      if (barrier >= 0 && barrier != next_) {
        Fail(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: another warp waits at PTX line ",
             kernel_.code[barrier].line);
      }
      barrier = next_;
      threads += std::popcount(warp.alive);
      ayes += std::popcount(WhereTrue(warp[kernel_.code[barrier].operands[2]], warp.alive));
    }
    if (barrier < 0) return false;
    memory_.PassBarrier();
    for (Warp& warp : warps_) {
      if (warp.alive == 0) continue;
      warp.barrier_threads = threads;
      warp.barrier_ayes = ayes;
      kernel_.code[barrier].run(kernel_.code[barrier], warp, warp.alive);
      warp.paths = {{barrier + 1, warp.alive}};
    }
    return true;
  }

  // Points a coming message at a path.
  void Blame(Warp& warp, const Warp::Path& path) {
    warp_ = &warp;
    warp.lane = std::countr_zero(path.lanes);
    next_ = path.next;
  }

  // Runs until the warp has exited or is at a barrier.
  void RunWarp(Warp& warp) {
    warp_ = &warp;
    memory_.ResumeWarp();
    back_jumps_ = 0;
    while (true) {
      const auto behind = std::find_if(warp.paths.rbegin(), warp.paths.rend(),
                                       [](const Warp::Path& path) { return !path.blocked; });
      if (behind == warp.paths.rend()) break;
      const Warp::Path path = *behind;
      const int32_t meeting = behind + 1 == warp.paths.rend() ? -1 : behind[1].next;
      warp.paths.erase(behind.base() - 1);
      RunPath(warp, path, meeting);
    }
    if (warp.paths.empty()) return;
    const Warp::Path& last = warp.paths.back();
    Blame(warp, last);
    if (kernel_.code[last.next].control == Control::kWarpSync) {
      Fail(CUDA_ERROR_LAUNCH_FAILED, "lanes named in the mask never arrive; present are 0x",
           absl::Hex(last.lanes));
    }
    if (last.lanes != warp.launched) {
      Fail(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: only lanes 0x", absl::Hex(last.lanes),
           " of the warp reach it");
    }
  }

  // Runs straight-line code, up to a change of control or the lanes that wait at `meeting`.
  void RunPath(Warp& warp, const Warp::Path& path, int32_t meeting) {
    const Lanes lanes = path.lanes;
    const Instruction* code = kernel_.code.data();
    uint64_t multiply_adds = 0;
    for (next_ = path.next; next_ != meeting && code[next_].control == Control::kNone; ++next_) {
      code[next_].run(code[next_], warp, lanes);
      multiply_adds += code[next_].multiply_adds;
    }
    counts_.multiply_adds.scalar += multiply_adds * std::popcount(lanes);
    counts_.warp_instructions += next_ - path.next;
    if (next_ == meeting) return AddPath(warp, next_, lanes);

    const Instruction& instruction = code[next_];
    ++counts_.warp_instructions;
    if (instruction.control == Control::kBranch) {
      Branch(instruction, warp, lanes);
    } else if (instruction.control == Control::kWarpSync) {
      const Lanes ready = ReadyLanes(instruction, warp, lanes);
      if (ready != 0) instruction.run(instruction, warp, ready);
      AddPath(warp, next_ + 1, ready);
      AddPath(warp, next_, lanes & ~ready, /*blocked=*/true);
    } else if (instruction.control == Control::kBarrier) {
      AddPath(warp, next_, lanes, /*blocked=*/true);
    } else {
      warp.alive &= ~lanes;
      for (Warp::Path& other : warp.paths) other.blocked = false;
    }
  }

  void Branch(const Instruction& instruction, Warp& warp, Lanes lanes) {
    Lanes taken = lanes;
    if (instruction.guard != kSink) {
      taken = WhereTrue(warp[instruction.guard], lanes) ^ (instruction.guard_negated ? lanes : 0);
    }
    AddPath(warp, instruction.target, taken);
    AddPath(warp, next_ + 1, lanes & ~taken);

    constexpr uint64_t kJumpsPerLook = 1 << 14;
    if (instruction.target > next_ || ++back_jumps_ % kJumpsPerLook != 0) return;
    const auto now = std::chrono::steady_clock::now();
    if (back_jumps_ == kJumpsPerLook) deadline_ = now + launch_.timeout;
    if (now > deadline_) {
      Fail(CUDA_ERROR_LAUNCH_TIMEOUT, "it has looped for ", launch_.timeout.count(), " s");
    }
  }

  const Kernel& kernel_;
  const Launch& launch_;
  KernelCounts& counts_;
  KernelMemory memory_;
  const uint64_t threads_;
  const uint64_t warp_count_;
  std::vector<Warp> warps_;

  // What is running.
  Dimensions block_ = {};
  Warp* warp_ = nullptr;
  int32_t next_ = 0;
  uint64_t back_jumps_ = 0;
  std::chrono::steady_clock::time_point deadline_;
};

}  // namespace

void RunKernel(const Kernel& kernel, const Launch& launch, Memory& memory, Footprint& footprint,
               KernelCounts& counts) {
  ++counts.launches;
  Grid(kernel, launch, memory, counts).Run(footprint);
}

}  // namespace meshloom::emulator::ptx
