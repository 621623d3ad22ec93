// Compiles a program's functions with NVRTC, in batches on a few threads.

#include <algorithm>
#include <atomic>
#include <memory>
#include <system_error>
#include <thread>

#include <cuda.h>
#include <nvrtc.h>

#include "backend_gpu/cuda_backend.h"
#include "backend_gpu/runtime/api.h"
#include "backend_gpu/source/program_code.h"

// clang-format off
#define MESHLOOM_NVRTC_FUNCTIONS(F)                                                           \
  F(nvrtcGetErrorString) F(nvrtcCreateProgram) F(nvrtcDestroyProgram) F(nvrtcCompileProgram)  \
  F(nvrtcGetProgramLogSize) F(nvrtcGetProgramLog) F(nvrtcGetCUBINSize) F(nvrtcGetCUBIN)       \
  F(nvrtcGetPTXSize) F(nvrtcGetPTX)
// clang-format on

namespace meshloom {
namespace gpu {
namespace {

using absl::StrCat;

// A call of NVRTC costs about as much as one kernel, and more batches share the work more evenly.
constexpr int64_t kFunctionsPerBatch = 10;

struct NvrtcApi {
  static absl::StatusOr<NvrtcApi> Load() {
    MESHLOOM_ASSIGN(const Library library,
                    Library::Open({.title = "NVRTC",
                                   .file = StrCat("libnvrtc.so.", CUDA_VERSION / 1000),
                                   .variable = "MESHLOOM_NVRTC",
                                   .package = "cuda_nvrtc",
                                   .remedy = "install the CUDA toolkit or pip's nvidia-cuda-nvrtc",
                                   .companion = "libnvrtc-builtins.so."}));
    NvrtcApi api;
    MESHLOOM_NVRTC_FUNCTIONS(MESHLOOM_BIND_FUNCTION)
    return api;
  }

  absl::Status Check(nvrtcResult result, const char* call) const {
    if (result == NVRTC_SUCCESS) return absl::OkStatus();
    return InternalError(call, " failed: ", nvrtcGetErrorString(result));
  }

  MESHLOOM_NVRTC_FUNCTIONS(MESHLOOM_DECLARE_FUNCTION)
};

// Reads one of a program's outputs. Text comes with a final NUL, which is dropped.
absl::StatusOr<std::string> Output(nvrtcProgram program, decltype(&nvrtcGetPTXSize) get_size,
                                   decltype(&nvrtcGetPTX) get, bool is_text) {
  const NvrtcApi& nvrtc = Use<NvrtcApi>();
  size_t size = 0;
  MESHLOOM_TRY(nvrtc.Check(get_size(program, &size), "reading NVRTC's output"));
  std::string output(size, '\0');
  MESHLOOM_TRY(nvrtc.Check(get(program, output.data()), "reading NVRTC's output"));
  if (is_text && size > 0) output.pop_back();
  return output;
}

absl::Status CompileSource(const std::string& source, int compute_capability, CodeObject& object) {
  const NvrtcApi& nvrtc = Use<NvrtcApi>();
  nvrtcProgram program = nullptr;
  MESHLOOM_TRY(MESHLOOM_CALL(NvrtcApi, nvrtcCreateProgram, &program, source.c_str(), "kernels.cu",
                             0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(
      &program, nvrtc.nvrtcDestroyProgram);

  const std::string arch = StrCat("-arch=sm_", compute_capability);
  std::vector<const char*> options = {
      arch.c_str(), "-std=c++17", "-w",
      // A value then has the same bits wherever it is recomputed, whatever was fused around it.
      "--fmad=false"};
  if (CUDA_VERSION >= 12040) options.push_back("-minimal");
  // Otherwise NVRTC initializes the driver, to look for its cache.
  if (CUDA_VERSION >= 12090) options.push_back("--no-cache");
  const nvrtcResult result = nvrtc.nvrtcCompileProgram(program, options.size(), options.data());
  if (result == NVRTC_ERROR_INVALID_OPTION) {
    return NotSupported("this NVRTC cannot compile for sm_", compute_capability);
  }
  if (result != NVRTC_SUCCESS) {
    MESHLOOM_ASSIGN(const std::string log, Output(program, nvrtc.nvrtcGetProgramLogSize,
                                                  nvrtc.nvrtcGetProgramLog, /*is_text=*/true));
    return InternalError("NVRTC failed: ", nvrtc.nvrtcGetErrorString(result), "\n",
                         log.substr(0, 2000));
  }
  MESHLOOM_ASSIGN(object.binary, Output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN,
                                        /*is_text=*/false));
  MESHLOOM_ASSIGN(object.portable,
                  Output(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX, /*is_text=*/true));
  return absl::OkStatus();
}

// The caller works too, so a machine that refuses more threads is only slower.
void RunInParallel(int count, absl::FunctionRef<void(int)> task) {
  std::atomic<int> next = 0;
  const auto work = [&] {
    for (int i = next++; i < count; i = next++) task(i);
  };
  std::vector<std::jthread> threads;
  try {
    while (threads.size() + 1 < std::min<size_t>(count, std::thread::hardware_concurrency())) {
      threads.emplace_back(work);
    }
  } catch (const std::system_error&) {
    return work();
  }
  work();
}

// The batch of each function. The longest go first, each to the batch that has least so far.
std::vector<int> ShareOut(absl::Span<const KernelCode> functions, int batch_count) {
  Dims longest_first = Sequence(0, functions.size());
  std::ranges::sort(longest_first, {},
                    [&](int64_t i) { return std::pair(-std::ssize(functions[i].body), i); });
  Dims lengths(batch_count);
  std::vector<int> batches(functions.size());
  for (int64_t i : longest_first) {
    batches[i] = std::ranges::min_element(lengths) - lengths.begin();
    lengths[batches[i]] += functions[i].body.size();
  }
  return batches;
}

class NvrtcCompiler : public KernelCompiler {
 public:
  explicit NvrtcCompiler(int compute_capability) : compute_capability_(compute_capability) {}

  absl::StatusOr<std::vector<CodeObject>> Compile(const HostProgram& program) override {
    const ProgramCode code(program);
    // With no code object, a program would seem not to have been compiled.
    const int batch_count = std::max<int>(CeilDiv(code.functions.size(), kFunctionsPerBatch), 1);
    const std::vector<int> batch_of_function = ShareOut(code.functions, batch_count);
    std::vector<CodeObject> objects(batch_count);
    for (size_t kernel = 0; kernel < program.kernels.size(); ++kernel) {
      objects[batch_of_function[code.function_of_kernel[kernel]]].kernels.push_back(kernel);
    }
    std::vector<absl::Status> statuses(batch_count);
    RunInParallel(batch_count, [&](int batch) {
      std::vector<const KernelCode*> functions;
      for (int function : code.FunctionsIn(objects, batch)) {
        functions.push_back(&code.functions[function]);
      }
      statuses[batch] =
          CompileSource(TranslationUnit(functions), compute_capability_, objects[batch]);
    });
    for (const absl::Status& status : statuses) MESHLOOM_TRY(status);
    return objects;
  }

 private:
  int compute_capability_;
};

}  // namespace
}  // namespace gpu

absl::StatusOr<std::unique_ptr<KernelCompiler>> MakeCudaCompiler(const Target& target) {
  if (target.compute_capability < gpu::kMinComputeCapability) {
    return NotSupported("target ", target.name, " has compute capability ",
                        target.compute_capability, "; the CUDA backend needs ",
                        gpu::kMinComputeCapability, " or more");
  }
  MESHLOOM_TRY(gpu::Loaded<gpu::NvrtcApi>().status());
  return std::make_unique<gpu::NvrtcCompiler>(target.compute_capability);
}

}  // namespace meshloom
