#include "backend_gpu/source/program_code.h"

#include <utility>

#include <absl/container/flat_hash_map.h>

#include "backend_gpu/cuda_backend.h"
#include "backend_gpu/device_headers.h"

namespace meshloom {
namespace gpu {

ProgramCode::ProgramCode(const HostProgram& program) {
  absl::flat_hash_map<std::pair<std::string, Dims>, int> numbers;
  const auto add = [&](KernelCode code) {
    const auto [entry, added] = numbers.try_emplace(
        {absl::StrCat(code.threads, code.parameters, code.body), code.blocks}, functions.size());
    if (added) functions.push_back(std::move(code));
    return entry->second;
  };
  for (const Kernel& kernel : program.kernels) function_of_kernel.push_back(add(CodeFor(kernel)));

  ForEachStep(program.steps, [&](const Step& step) {
    if (const auto* matmul = std::get_if<Matmul>(&step.action)) {
      for (const MatrixProduct& product : matmul->products) {
        if (product.out) add(FallbackMatmul(product));
      }
    }
    const auto* collective = std::get_if<Collective>(&step.action);
    if (collective == nullptr || !Reduces(*collective)) return;
    for (const Transfer& transfer : collective->transfers) {
      add(CombineParts(transfer.send.type, collective->combiner));
    }
  });
}

std::vector<int> ProgramCode::FunctionsIn(absl::Span<const CodeObject> objects, int index) const {
  std::vector<bool> present(functions.size(), index == 0);
  for (int function : function_of_kernel) present[function] = false;
  for (int kernel : objects[index].kernels) {
    if (kernel >= 0 && kernel < function_of_kernel.size())
      present[function_of_kernel[kernel]] = true;
  }
  std::vector<int> numbers;
  for (size_t function = 0; function < functions.size(); ++function) {
    if (present[function]) numbers.push_back(function);
  }
  return numbers;
}

std::string TranslationUnit(absl::Span<const KernelCode* const> functions) {
  constexpr std::pair<unsigned, const char*> kOptional[] = {
      {kSortHeader, kSortSource},
      {kScanHeader, kScanSource},
      {kScatterHeader, kScatterSource},
      {kContractionHeaders | kAttentionHeaders, kTilesSource},
      {kContractionHeaders, kContractionSource},
      {kMatmulHeader, kMatmulSource},
      {kAttentionHeaders, kAttentionSource}};
  unsigned headers = 0;
  for (const KernelCode* function : functions) headers |= function->headers;
  std::string source = kPreludeSource;
  for (const auto& [header, text] : kOptional) {
    if ((headers & header) != 0) absl::StrAppend(&source, "\n", text);
  }
  for (const KernelCode* function : functions) {
    absl::StrAppend(&source, "\n", function->Definition());
  }
  return source;
}

}  // namespace gpu

absl::StatusOr<std::string> CudaSource(const HostProgram& program, const Target& target) {
  if (!target.is_cuda()) {
    return BadInput("target ", target.name, " runs no CUDA; choose a GPU, such as --target=h100");
  }
  const gpu::ProgramCode code(program);
  std::vector<const gpu::KernelCode*> functions;
  for (const gpu::KernelCode& function : code.functions) functions.push_back(&function);
  return absl::StrCat("// Compile with -arch=sm_", target.compute_capability,
                      " -std=c++17 --fmad=false.\n\n", gpu::TranslationUnit(functions));
}

}  // namespace meshloom
