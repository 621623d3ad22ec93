// The heuristic and the matmul. The heuristic's algorithm assumes all that it is allowed to.
#include <algorithm>
#include <bit>
#include <memory>
#include <string>

#include <cublasLt.h>

#include "tests/emulator/cublaslt/library.h"

using namespace meshloom::emulator;
using namespace meshloom::emulator::cublaslt;

namespace {

constexpr uint64_t kMaxAlignment = 256;
constexpr uint64_t kVectorBytes = 16;
constexpr uint64_t kWorkspaceUsed = 4096;
constexpr int32_t kAlgorithmId = 0;

const Algorithm& AlgorithmOf(const cublasLtMatmulAlgo_t& opaque) {
  return *TheLibrary().algorithms.Get(reinterpret_cast<void*>(opaque.data[0]));
}

uint64_t AlignmentOf(uint64_t value, uint64_t limit) {
  return uint64_t{1} << std::countr_zero(value | limit);
}

Problem Describe(Machine& machine, cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                 const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
  const Library& library = TheLibrary();
  if (machine.sticky_error() != CUDA_SUCCESS) throw Refusal{machine.sticky_error()};
  machine.RequireCurrent(*library.handles.Get(handle), "the cuBLASLt handle");
  Problem problem = {*library.descriptions.Get(description)};
  for (const Matrix matrix : {kA, kB, kC, kD}) {
    problem.layouts[matrix] = *library.layouts.Get(layouts[matrix]);
  }
  problem.Validate();
  return problem;
}

// What selects a kernel, apart from the sizes and the pointers' alignment.
std::string KernelFamily(const Problem& problem) {
  const Description& d = problem.description;
  std::string family =
      absl::StrCat(d.compute_type, ",", d.transpose_a, ",", d.transpose_b, ",", d.epilogue);
  for (const Layout& layout : problem.layouts) {
    const uint64_t strides = (layout.ld | layout.batch_stride) * ElementOf(layout.type).bytes;
    absl::StrAppend(&family, ";", layout.type, ",", layout.order, ",", layout.batch_mode, ",",
                    AlignmentOf(strides, kVectorBytes));
  }
  return family;
}

Algorithm Choose(const Problem& problem, const Preference& preference) {
  constexpr uint32_t kNarrowSchemes =
      CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE;
  Algorithm algorithm = {
      .problem = problem,
      .alignments = {preference.alignment_a, preference.alignment_b, preference.alignment_c,
                     preference.alignment_d},
      .workspace_bytes = std::min(preference.max_workspace_bytes, kWorkspaceUsed),
      .splits_in_output_type = (preference.reduction_schemes & kNarrowSchemes) != 0 &&
                               ElementOf(problem.layouts[kD].type).bytes == 2};
  for (uint64_t& alignment : algorithm.alignments) {
    Require(std::has_single_bit(alignment), "alignment ", alignment, " is not a power of two");
    alignment = std::min(alignment, kMaxAlignment);
  }
  return algorithm;
}

bool IsPlain(const Problem& problem) {
  return problem.description.epilogue == CUBLASLT_EPILOGUE_DEFAULT &&
         problem.layouts[kD].batch_mode == CUBLASLT_BATCH_MODE_STRIDED;
}

bool IsOffered(const Algorithm& algorithm, Heuristics heuristics) {
  const Problem& problem = algorithm.problem;
  const bool plain = IsPlain(problem);
  if (heuristics == Heuristics::kNone || (heuristics == Heuristics::kPlain && !plain)) return false;
  const uint64_t needed = problem.is_fp8() ? 16 : problem.layouts[kA].type == CUDA_R_8I ? 4 : 1;
  return *std::min_element(algorithm.alignments.begin(), algorithm.alignments.end()) >= needed;
}

double ReadScalar(const Machine& machine, const void* pointer, int32_t type) {
  Require(
      pointer != nullptr && !machine.memory.IsDeviceAddress(reinterpret_cast<uint64_t>(pointer)),
      "alpha and beta must be in host memory");
  const Element element = ElementOf(type);
  const uint64_t bits = element.LoadBits(static_cast<const uint8_t*>(pointer));
  return element.kind == Element::kFloat ? Decode(element.format, bits)
                                         : static_cast<double>(static_cast<int64_t>(bits));
}

void CheckPointers(const Matmul& matmul, const Algorithm& algorithm) {
  const Problem& problem = matmul.problem;
  const char* names[] = {"A", "B", "C", "D"};
  for (const Matrix matrix : {kA, kB, kC, kD}) {
    const Layout& layout = problem.layouts[matrix];
    const uint64_t address = matmul.addresses[matrix];
    const uint64_t alignment =
        layout.batch_mode == CUBLASLT_BATCH_MODE_STRIDED
            ? std::max<uint64_t>(matmul.alignments[matrix], ElementOf(layout.type).bytes)
            : sizeof(void*);
    Require(address != 0 || (matrix == kC && matmul.beta == 0), names[matrix], " is null");
    Require(address % alignment == 0, "misaligned ", names[matrix], " at 0x", absl::Hex(address),
            ": the algorithm assumes ", alignment, " bytes");
  }
  Require(
      matmul.addresses[kC] != matmul.addresses[kD] || problem.layouts[kC] == problem.layouts[kD],
      "C and D are the same pointer with different layouts");
  if (problem.description.has_bias()) {
    const uint64_t alignment = AlignmentOf(algorithm.problem.description.bias, kVectorBytes);
    Require(problem.description.bias != 0, "the epilogue needs a bias pointer");
    Require(problem.description.bias % alignment == 0, "misaligned bias: the algorithm assumes ",
            alignment, " bytes");
  }
}

}  // namespace

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* count) {
  return EnterCublasLt(__func__, [&](Machine& machine) {
    Pointee(count) = 0;
    Require(wanted > 0, "at least one algorithm must be requested");
    Pointee(results) = {.state = CUBLAS_STATUS_NOT_SUPPORTED};
    const Problem problem = Describe(machine, handle, description, {a, b, c, d});
    if (problem.WhyUnsupported(machine.settings.arch)) throw Refusal{CUDA_ERROR_NOT_SUPPORTED};
    const Algorithm algorithm = Choose(problem, *TheLibrary().preferences.Get(preference));
    if (!IsOffered(algorithm, machine.settings.heuristics)) return;
    // A rash heuristic's first choice never runs, and its second only if the problem is plain.
    const bool rash = machine.settings.heuristics == Heuristics::kRash;
    for (; *count < std::min(wanted, rash ? 2 : 1); ++*count) {
      const auto offered = std::make_shared<Algorithm>(algorithm);
      offered->refuses = rash && (*count == 0 || !IsPlain(problem));
      results[*count] = {.workspaceSize = algorithm.workspace_bytes, .wavesCount = 1};
      results[*count].algo.data[0] =
          reinterpret_cast<uint64_t>(TheLibrary().algorithms.Add(offered));
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algorithm,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    void* value, size_t size, size_t* written) {
  return EnterCublasLt(__func__, [&](Machine&) {
    AlgorithmOf(Pointee(algorithm));
    if (attribute != CUBLASLT_ALGO_CONFIG_ID) {
      Fail(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attribute, " is not emulated");
    }
    Require(size == sizeof(kAlgorithmId), "the id takes 4 bytes, not ", size);
    Pointee(static_cast<int32_t*>(value)) = kAlgorithmId;
    if (written != nullptr) *written = size;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream_handle) {
  return EnterCublasLt(__func__, [&](Machine& machine) {
    const Problem problem =
        Describe(machine, handle, description, {a_layout, b_layout, c_layout, d_layout});
    if (const auto why = problem.WhyUnsupported(machine.settings.arch)) {
      Fail(CUDA_ERROR_NOT_SUPPORTED, *why);
    }
    const Algorithm algorithm = chosen == nullptr
                                    ? Choose(problem, {.max_workspace_bytes = workspace_bytes})
                                    : AlgorithmOf(*chosen);
    if (algorithm.refuses) throw Refusal{CUDA_ERROR_NOT_SUPPORTED};
    const std::string family = KernelFamily(problem);
    Require(family == KernelFamily(algorithm.problem), "the algorithm was chosen for other types, ",
            "transpositions, epilogues or stride alignments");

    Stream& stream = machine.GetCurrentStream(stream_handle);
    const auto address = [](const void* pointer) { return reinterpret_cast<uint64_t>(pointer); };
    const Matmul matmul = {.problem = problem,
                           .gpu = stream.gpu,
                           .addresses = {address(a), address(b), address(c), address(d)},
                           .alignments = algorithm.alignments,
                           .alpha = ReadScalar(machine, alpha, problem.description.scale_type),
                           .beta = ReadScalar(machine, beta, problem.description.scale_type),
                           .splits_in_output_type = algorithm.splits_in_output_type,
                           .workspace = address(workspace),
                           .workspace_bytes = algorithm.workspace_bytes};
    CheckPointers(matmul, algorithm);
    Require(workspace_bytes >= algorithm.workspace_bytes && matmul.workspace % kMaxAlignment == 0,
            "the algorithm needs ", algorithm.workspace_bytes,
            " bytes of workspace, aligned to 256");
    if (workspace_bytes != 0)
      machine.memory.LocateFor(stream.gpu, matmul.workspace, workspace_bytes);

    const std::string name =
        absl::StrCat("matmul m=", problem.m(), " n=", problem.n(), " k=", problem.k());
    // The first call of a kind loads its kernel.
    if (TheLibrary().loaded_kernels.insert(absl::StrCat(stream.gpu, name, family)).second) {
      machine.ForbidDuringCollective(stream.gpu);
    }
    machine.Enqueue(stream, {.name = name, .run = [&machine, matmul](Footprint& footprint) {
                               ++machine.report.gpus[matmul.gpu].matmuls;
                               Run(matmul, machine.memory, footprint);
                             }});
  });
}
