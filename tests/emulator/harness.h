// What the emulator's own tests share. They link the stand-ins as if they were NVIDIA's libraries.
#pragma once

#include <cstdint>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include <cuda.h>
#include <gtest/gtest.h>

namespace meshloom::emulator {

// Initialises the driver if need be, and makes a GPU's context current.
CUcontext UseGpu(int gpu);
CUstream NewStream();
CUevent Record(CUstream stream);
CUdeviceptr Allocate(size_t bytes);

// Compiles with the real NVRTC, whose assembler also checks any inline PTX.
std::string CompileToPtx(const std::string& source, const std::string& arch = "sm_90");
bool Compiles(const std::string& source, const std::string& arch);
CUfunction LoadPtx(const std::string& ptx, const std::string& name = "k");
// Compiles and loads `extern "C" __global__ void k` + `rest`.
CUfunction Kernel(const std::string& rest, const std::string& prelude = "");

struct Shape {
  unsigned grid = 1;
  unsigned block = 32;
  unsigned shared_bytes = 0;
  CUstream stream = nullptr;
};

template <typename... Arguments>
CUresult Launch(CUfunction function, Shape shape, Arguments... arguments) {
  void* pointers[] = {&arguments..., nullptr};
  return cuLaunchKernel(function, shape.grid, 1, 1, shape.block, 1, 1, shape.shared_bytes,
                        shape.stream, pointers, nullptr);
}

// These two wait for the current GPU.
template <typename T>
CUdeviceptr Upload(const std::vector<T>& values) {
  const CUdeviceptr address = Allocate(values.size() * sizeof(T));
  EXPECT_EQ(cuMemcpyHtoD(address, values.data(), values.size() * sizeof(T)), CUDA_SUCCESS);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
  return address;
}

template <typename T>
std::vector<T> Download(CUdeviceptr address, size_t count) {
  std::vector<T> values(count);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
  EXPECT_EQ(cuMemcpyDtoH(values.data(), address, count * sizeof(T)), CUDA_SUCCESS);
  return values;
}

inline void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

// Runs `program` in a new process, with MESHLOOM_EMULATOR_<setting> set if one is given. The
// process must print `pattern` and exit with `status`, which is 0 if its own expectations hold.
void ExpectInNewProcess(const std::function<void()>& program, int status,
                        const std::string& pattern, const std::string& setting = "");

// A program with one mistake, and what the emulator must say about it.
struct Fault {
  friend void PrintTo(const Fault& fault, std::ostream* out) { *out << fault.name; }

  std::string name;
  std::string pattern;
  std::function<void()> program;
  std::string setting;
};

class FaultTest : public testing::TestWithParam<Fault> {};

#define PLANT_FAULTS(group, faults)                                     \
  INSTANTIATE_TEST_SUITE_P(group, FaultTest, testing::ValuesIn(faults), \
                           testing::PrintToStringParamName())

}  // namespace meshloom::emulator
