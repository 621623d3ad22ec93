// Initialisation, devices, contexts and error strings.
#include <cstdio>
#include <iterator>
#include <utility>

#include <cuda.h>

#include "tests/emulator/core/machine.h"

using namespace meshloom::emulator;

namespace {

#define NAMED(code) code, #code

constexpr struct {
  CUresult code;
  const char* name;
  const char* text;
} kErrors[] = {
    {NAMED(CUDA_SUCCESS), "no error"},
    {NAMED(CUDA_ERROR_INVALID_VALUE), "invalid argument"},
    {NAMED(CUDA_ERROR_OUT_OF_MEMORY), "out of memory"},
    {NAMED(CUDA_ERROR_NOT_INITIALIZED), "the driver is not initialised"},
    {NAMED(CUDA_ERROR_NO_DEVICE), "there is no GPU"},
    {NAMED(CUDA_ERROR_INVALID_DEVICE), "there is no such GPU"},
    {NAMED(CUDA_ERROR_INVALID_CONTEXT), "wrong context"},
    {NAMED(CUDA_ERROR_NO_BINARY_FOR_GPU), "the image holds no code for this GPU"},
    {NAMED(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED), "these GPUs cannot reach each other"},
    {NAMED(CUDA_ERROR_INVALID_PTX), "invalid PTX"},
    {NAMED(CUDA_ERROR_UNSUPPORTED_PTX_VERSION), "the PTX is too new for this driver"},
    {NAMED(CUDA_ERROR_INVALID_HANDLE), "invalid handle"},
    {NAMED(CUDA_ERROR_ILLEGAL_STATE), "not possible in this state"},
    {NAMED(CUDA_ERROR_NOT_FOUND), "there is no such symbol"},
    {NAMED(CUDA_ERROR_NOT_READY), "not finished yet"},
    {NAMED(CUDA_ERROR_ILLEGAL_ADDRESS), "illegal memory access"},
    {NAMED(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES), "the launch needs too many resources"},
    {NAMED(CUDA_ERROR_LAUNCH_TIMEOUT), "work on the GPU did not finish"},
    {NAMED(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED), "peer access is already enabled"},
    {NAMED(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED), "peer access is not enabled"},
    {NAMED(CUDA_ERROR_CONTEXT_IS_DESTROYED), "the context is destroyed"},
    {NAMED(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED), "the memory is already registered"},
    {NAMED(CUDA_ERROR_ILLEGAL_INSTRUCTION), "illegal instruction"},
    {NAMED(CUDA_ERROR_MISALIGNED_ADDRESS), "misaligned address"},
    {NAMED(CUDA_ERROR_LAUNCH_FAILED), "work on the GPU failed"},
    {NAMED(CUDA_ERROR_NOT_PERMITTED), "not permitted"},
    {NAMED(CUDA_ERROR_NOT_SUPPORTED), "not supported"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED), "not permitted during a capture"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_MERGE), "two captures would merge"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED), "the capture began on another stream"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_UNJOINED), "the capture has an unjoined fork"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_ISOLATION), "a wait crosses the capture's boundary"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT), "the legacy stream would wait for a capture"},
    {NAMED(CUDA_ERROR_CAPTURED_EVENT), "the event was recorded in a capture"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD), "the capture began on another thread"},
};

CUresult DescribeError(CUresult code, const char** result, bool as_name) {
  *result = nullptr;
  for (const auto& error : kErrors) {
    if (error.code == code) *result = as_name ? error.name : error.text;
  }
  return *result == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

int CheckedGpu(const Machine& machine, CUdevice device) {
  if (device < 0 || device >= machine.settings.gpus) {
    Fail(CUDA_ERROR_INVALID_DEVICE, "there is no GPU ", device);
  }
  return device;
}

int Attribute(const Architecture& arch, CUdevice_attribute attribute, int gpu) {
  const std::pair<CUdevice_attribute, int> attributes[] = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, arch.sm / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, arch.sm % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, arch.multiprocessors},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1000 * arch.megahertz},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1000 * arch.memory_megahertz},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, arch.bus_bits},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 0x7fffffff},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
      {CU_DEVICE_ATTRIBUTE_MAX_PITCH, 0x7fffffff},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, arch.max_shared_bytes},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, arch.max_shared_bytes + 1024},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, gpu},
  };
  for (const auto& [known, value] : attributes) {
    if (known == attribute) return value;
  }
  Fail(CUDA_ERROR_NOT_SUPPORTED, "device attribute ", attribute, " is not emulated");
}

CUcontext HandleOf(Machine& machine, int gpu) {
  return reinterpret_cast<CUcontext>(&machine.contexts[gpu]);
}

void Push(Machine& machine, CUcontext context) {
  ContextStack& stack = Machine::CurrentContexts();
  Require(stack.depth < std::size(stack.gpus), "contexts are pushed and never popped");
  const int gpu = machine.GpuOf(context);
  stack.gpus[stack.depth++] = gpu;
}

CUcontext Top(Machine& machine) {
  const ContextStack& stack = Machine::CurrentContexts();
  return stack.depth == 0 ? nullptr : HandleOf(machine, stack.gpus[stack.depth - 1]);
}

CUresult SetPeerAccess(const char* function, CUcontext peer, bool enabled) {
  return EnterInitialized(function, [&](Machine& machine) {
    const int from = machine.CurrentGpu(), to = machine.GpuOf(peer);
    Require(from != to, "a GPU is not its own peer");
    if (!machine.settings.peer_access) throw Refusal{CUDA_ERROR_PEER_ACCESS_UNSUPPORTED};
    if (std::exchange(machine.memory.peer_enabled[from][to], enabled) != enabled) return;
    throw Refusal{enabled ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
                          : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED};
  });
}

}  // namespace

CUresult cuGetErrorName(CUresult error, const char** name) {
  return DescribeError(error, name, /*as_name=*/true);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return DescribeError(error, text, /*as_name=*/false);
}

CUresult cuInit(unsigned flags) {
  return Enter(__func__, [&](Machine& machine) {
    Require(flags == 0, "the flags must be 0");
    if (machine.settings.gpus == 0) throw Refusal{CUDA_ERROR_NO_DEVICE};
    machine.initialized = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return Enter(__func__,
               [&](Machine& machine) { Pointee(version) = machine.settings.driver_version; });
}

CUresult cuDeviceGetCount(int* count) {
  return EnterInitialized(__func__,
                          [&](Machine& machine) { Pointee(count) = machine.settings.gpus; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return EnterInitialized(
      __func__, [&](Machine& machine) { Pointee(device) = CheckedGpu(machine, ordinal); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return EnterInitialized(__func__, [&](Machine& machine) {
    CheckedGpu(machine, device);
    Require(length > 0, "the buffer is empty");
    std::snprintf(&Pointee(name), length, "%s", machine.settings.arch.name);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return EnterInitialized(__func__, [&](Machine& machine) {
    CheckedGpu(machine, device);
    Pointee(bytes) = machine.settings.memory;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return EnterInitialized(__func__, [&](Machine& machine) {
    Pointee(value) = Attribute(machine.settings.arch, attribute, CheckedGpu(machine, device));
  });
}

CUresult cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute attribute, CUdevice device,
                                 CUdevice peer) {
  return EnterInitialized(__func__, [&](Machine& machine) {
    Require(CheckedGpu(machine, device) != CheckedGpu(machine, peer), "a GPU is not its own peer");
    if (attribute != CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED) {
      Fail(CUDA_ERROR_NOT_SUPPORTED, "peer attribute ", attribute, " is not emulated");
    }
    Pointee(value) = machine.settings.arch.has_nvlink;
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return EnterInitialized(__func__, [&](Machine& machine) {
    Pointee(can) =
        CheckedGpu(machine, device) != CheckedGpu(machine, peer) && machine.settings.peer_access;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return EnterInitialized(__func__, [&](Machine& machine) {
    Pointee(context) = HandleOf(machine, CheckedGpu(machine, device));
    ++machine.contexts[device].retained;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return EnterInitialized(
      __func__, [&](Machine& machine) { machine.ReleaseContext(CheckedGpu(machine, device)); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return Enter(__func__, [&](Machine& machine) {
    if (Top(machine) != nullptr) --Machine::CurrentContexts().depth;
    if (context != nullptr) Push(machine, context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return Enter(__func__, [&](Machine& machine) { Pointee(context) = Top(machine); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return Enter(__func__, [&](Machine& machine) { Push(machine, context); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return Enter(__func__, [&](Machine& machine) {
    if (Top(machine) == nullptr) Fail(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    if (context != nullptr) *context = Top(machine);
    --Machine::CurrentContexts().depth;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return EnterInitialized(__func__,
                          [&](Machine& machine) { Pointee(device) = machine.CurrentGpu(); });
}

CUresult cuCtxSynchronize() {
  return EnterInitialized(__func__,
                          [&](Machine& machine) { machine.SynchronizeGpu(machine.CurrentGpu()); });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned /*flags*/) {
  return SetPeerAccess(__func__, peer, /*enabled=*/true);
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  return SetPeerAccess(__func__, peer, /*enabled=*/false);
}
