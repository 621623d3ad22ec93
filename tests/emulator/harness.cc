#include "tests/emulator/harness.h"

#include <cstdlib>
#include <iostream>

#include <nvrtc.h>

#include "tests/emulator/core/machine.h"

namespace meshloom::emulator {

CUcontext UseGpu(int gpu) {
  CUcontext context = nullptr;
  EXPECT_EQ(cuInit(0), CUDA_SUCCESS);
  EXPECT_EQ(cuDevicePrimaryCtxRetain(&context, gpu), CUDA_SUCCESS);
  EXPECT_EQ(cuCtxSetCurrent(context), CUDA_SUCCESS);
  return context;
}

CUstream NewStream() {
  CUstream stream = nullptr;
  EXPECT_EQ(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  return stream;
}

CUevent Record(CUstream stream) {
  CUevent event = nullptr;
  EXPECT_EQ(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), CUDA_SUCCESS);
  EXPECT_EQ(cuEventRecord(event, stream), CUDA_SUCCESS);
  return event;
}

CUdeviceptr Allocate(size_t bytes) {
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, bytes), CUDA_SUCCESS);
  return address;
}

// Leaves the PTX in `text`, or else the log.
static bool RunNvrtc(const std::string& source, const std::string& arch, std::string& text) {
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, source.c_str(), "test.cu", 0, nullptr, nullptr);
  const std::string target = "--gpu-architecture=" + arch;
  const char* options[] = {target.c_str(), "--no-cache"};
  const bool compiled = nvrtcCompileProgram(program, 2, options) == NVRTC_SUCCESS;
  size_t size = 0;
  (compiled ? nvrtcGetPTXSize : nvrtcGetProgramLogSize)(program, &size);
  text.resize(size);
  (compiled ? nvrtcGetPTX : nvrtcGetProgramLog)(program, text.data());
  nvrtcDestroyProgram(&program);
  return compiled;
}

std::string CompileToPtx(const std::string& source, const std::string& arch) {
  std::string text;
  EXPECT_TRUE(RunNvrtc(source, arch, text)) << text;
  return text;
}

bool Compiles(const std::string& source, const std::string& arch) {
  std::string text;
  return RunNvrtc(source, arch, text);
}

CUfunction LoadPtx(const std::string& ptx, const std::string& name) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  if (cuModuleLoadData(&module, ptx.c_str()) == CUDA_SUCCESS) {
    EXPECT_EQ(cuModuleGetFunction(&function, module, name.c_str()), CUDA_SUCCESS);
  }
  return function;
}

CUfunction Kernel(const std::string& rest, const std::string& prelude) {
  return LoadPtx(CompileToPtx(prelude + "\nextern \"C\" __global__ void k" + rest));
}

void ExpectInNewProcess(const std::function<void()>& program, int status,
                        const std::string& pattern, const std::string& setting) {
  // This style starts the test program afresh, so the child has a machine of its own.
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const auto child = [&] {
    std::string variable = "MESHLOOM_EMULATOR_" + setting;
    if (!setting.empty()) putenv(variable.data());
    program();
    // GoogleTest keeps quiet in the child.
    const testing::TestResult& result =
        *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
    std::exit(status == 0 && testing::Test::HasFailure());
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(status), pattern);
}

// The program ignores every result, and would exit with 0.
TEST_P(FaultTest, IsCaught) {
  const Fault& fault = GetParam();
  const auto program = [&] {
    UseGpu(0);
    fault.program();
  };
  ExpectInNewProcess(program, kViolationExitStatus, "emulator: violation: [^\n]*" + fault.pattern,
                     fault.setting);
}

}  // namespace meshloom::emulator
