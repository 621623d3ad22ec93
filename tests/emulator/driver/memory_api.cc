// Allocation and fills.
#include <cstring>

#include <cuda.h>

#include "tests/emulator/core/machine.h"

using namespace meshloom::emulator;

namespace {

// Runs the body of a call that changes the address space, and so may synchronise.
CUresult EnterAllocator(const char* function, absl::FunctionRef<void(Machine&, int gpu)> body) {
  return EnterInitialized(function, [&](Machine& machine) {
    const int gpu = machine.CurrentGpu();
    machine.ForbidDuringCapture();
    machine.ForbidDuringCollective(gpu);
    body(machine, gpu);
  });
}

CUresult Free(const char* function, Allocation::Kind kind, uint64_t address) {
  return EnterAllocator(function, [&](Machine& machine, int gpu) {
    if (address == 0) return;
    const Allocation* allocation = machine.memory.Find(address);
    machine.SynchronizeGpu(allocation == nullptr ? gpu : allocation->gpu);
    machine.memory.Free(kind, address);
  });
}

// Fills `rows` rows of `count` values each.
template <typename Value>
CUresult Fill(const char* function, CUdeviceptr address, Value value, size_t count, CUstream handle,
              size_t rows = 1, size_t pitch = 0) {
  return EnterInitialized(function, [&](Machine& machine) {
    Stream& stream = machine.GetCurrentStream(handle);
    if (count == 0 || rows == 0) return;
    const uint64_t row_bytes = count * sizeof(Value);
    Require((address | pitch) % sizeof(Value) == 0, "misaligned fill of ", sizeof(Value),
            "-byte values at 0x", absl::Hex(address));
    Require(rows == 1 || pitch >= row_bytes, "the pitch is less than a row");
    machine.memory.LocateFor(stream.gpu, address, (rows - 1) * pitch + row_bytes);
    GpuCounts& counts = machine.report.gpus[stream.gpu];
    machine.Enqueue(stream, {.name = function, .run = [=, &counts](Footprint& footprint) {
                               ++counts.fills;
                               for (size_t row = 0; row < rows; ++row) {
                                 uint8_t* data = footprint.Write(address + row * pitch, row_bytes);
                                 for (size_t i = 0; i < row_bytes; i += sizeof(Value)) {
                                   std::memcpy(data + i, &value, sizeof(Value));
                                 }
                               }
                             }});
  });
}

}  // namespace

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  return EnterInitialized(__func__, [&](Machine& machine) {
    Pointee(available) = machine.memory.available(machine.CurrentGpu());
    Pointee(total) = machine.settings.memory;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return EnterAllocator(__func__, [&](Machine& machine, int gpu) {
    Pointee(address) = machine.memory.Allocate(gpu, bytes);
    uint64_t& peak = machine.report.gpus[gpu].peak_bytes;
    peak = std::max(peak, machine.settings.memory - machine.memory.available(gpu));
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return EnterAllocator(__func__, [&](Machine& machine, int gpu) {
    Pointee(pointer) = reinterpret_cast<void*>(machine.memory.AllocatePinned(gpu, bytes));
    machine.report.gpus[gpu].pinned_bytes += bytes;
  });
}

CUresult cuMemAllocHost(void** pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

CUresult cuMemHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  return EnterAllocator(__func__, [&](Machine& machine, int gpu) {
    machine.memory.Register(gpu, reinterpret_cast<uint64_t>(pointer), bytes);
  });
}

CUresult cuMemFree(CUdeviceptr address) { return Free(__func__, Allocation::kDevice, address); }

CUresult cuMemFreeHost(void* pointer) {
  return Free(__func__, Allocation::kPinned, reinterpret_cast<uint64_t>(pointer));
}

CUresult cuMemHostUnregister(void* pointer) {
  return Free(__func__, Allocation::kRegistered, reinterpret_cast<uint64_t>(pointer));
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  return Fill(__func__, address, value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr address, unsigned short value, size_t count,
                          CUstream stream) {
  return Fill(__func__, address, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return Fill(__func__, address, value, count, stream);
}

CUresult cuMemsetD2D8Async(CUdeviceptr address, size_t pitch, unsigned char value, size_t width,
                           size_t height, CUstream stream) {
  return Fill(__func__, address, value, width, stream, height, pitch);
}

// These two go to the legacy stream, and do not wait for it.

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t count) {
  return Fill(__func__, address, value, count, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t count) {
  return Fill(__func__, address, value, count, nullptr);
}
