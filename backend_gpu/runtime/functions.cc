#include "backend_gpu/runtime/functions.h"

#include <cstdlib>
#include <limits>

#include <absl/container/inlined_vector.h>

#include "backend_gpu/runtime/collectives/turn.h"

namespace meshloom::gpu {
namespace {

// The driver refuses a cubin for another architecture, and can then compile the PTX itself.
absl::StatusOr<Owned<CUmodule>> LoadModule(Gpu& gpu, const CodeObject& object,
                                           absl::Status& refusal) {
  const DriverApi& driver = Use<DriverApi>();
  CUmodule module = nullptr;
  // The driver's own variable for ignoring machine code.
  const bool wants_ptx = absl::NullSafeStringView(std::getenv("CUDA_FORCE_PTX_JIT")) == "1";
  if (!object.binary.empty() && !wants_ptx) {
    refusal.Update(
        driver.Check(driver.cuModuleLoadData(&module, object.binary.data()), "loading a cubin"));
  }
  if (module == nullptr) {
    const CUresult result = driver.cuModuleLoadData(&module, object.portable.c_str());
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
      return absl::FailedPreconditionError(absl::StrCat(
          "the kernels were not compiled for ", gpu.info().name,
          ", and the CUDA driver is too old to read their PTX; compile for this GPU, or update the "
          "driver"));
    }
    MESHLOOM_TRY(driver.Check(result, "loading the kernels"));
  }
  return gpu.Own(module, [](CUmodule loaded) {
    const Turn turn;
    Use<DriverApi>().cuModuleUnload(loaded);
  });
}

}  // namespace

absl::Status Function::Launch(CUstream stream, int64_t blocks, void** arguments) const {
  if (blocks == 0) return absl::OkStatus();
  if (blocks > std::numeric_limits<int32_t>::max()) {
    return NotSupported(code->name, " needs ", blocks, " blocks, which is more than a grid holds");
  }
  return MESHLOOM_CU(cuLaunchKernel, handle, blocks, 1, 1, code->threads, 1, 1, code->shared_bytes,
                     stream, arguments, nullptr);
}

absl::Status Function::Launch(CUstream stream, int64_t blocks,
                              absl::Span<const uint64_t> arguments) const {
  absl::InlinedVector<void*, 16> pointers;
  for (const uint64_t& argument : arguments) pointers.push_back(const_cast<uint64_t*>(&argument));
  return Launch(stream, blocks, pointers.data());
}

absl::StatusOr<std::shared_ptr<const Functions>> Functions::Load(
    Gpu& gpu, const ProgramCode& code, absl::Span<const CodeObject> objects) {
  const Gpu::Current current(gpu);
  std::shared_ptr<Functions> loaded(new Functions(code));
  for (size_t i = 0; i < objects.size(); ++i) {
    MESHLOOM_ASSIGN(loaded->modules_.emplace_back(), LoadModule(gpu, objects[i], loaded->refusal_));
    for (int number : code.FunctionsIn(objects, i)) {
      Function& function = loaded->functions_[number];
      function.code = &code.functions[number];
      // This also loads the function, which the driver would otherwise do lazily, during a run.
      MESHLOOM_TRY(MESHLOOM_CU(cuModuleGetFunction, &function.handle, loaded->modules_.back().get(),
                               function.code->name.c_str()));
      if (function.code->shared_bytes > 0) {
        MESHLOOM_TRY(MESHLOOM_CU(cuFuncSetAttribute, function.handle,
                                 CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                 function.code->shared_bytes));
      }
      loaded->numbers_[function.code->name] = number;
    }
  }
  for (size_t number = 0; number < code.functions.size(); ++number) {
    if (loaded->functions_[number].handle != nullptr) continue;
    return BadInput("the program has no machine code for ", code.functions[number].name);
  }
  return loaded;
}

}  // namespace meshloom::gpu
