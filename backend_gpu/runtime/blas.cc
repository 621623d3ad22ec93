#include "backend_gpu/runtime/blas.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include <cublasLt.h>

#include "backend_gpu/runtime/collectives/turn.h"
#include "backend_gpu/source/workspace.h"

// clang-format off
#define MESHLOOM_BLAS_FUNCTIONS(F)                                                                 \
  F(cublasLtCreate) F(cublasLtDestroy) F(cublasLtGetStatusName) F(cublasLtMatmul)                  \
  F(cublasLtMatmulDescCreate) F(cublasLtMatmulDescDestroy) F(cublasLtMatmulDescSetAttribute)       \
  F(cublasLtMatrixLayoutCreate) F(cublasLtMatrixLayoutDestroy) F(cublasLtMatrixLayoutSetAttribute) \
  F(cublasLtMatmulPreferenceCreate) F(cublasLtMatmulPreferenceDestroy)                             \
  F(cublasLtMatmulPreferenceSetAttribute) F(cublasLtMatmulAlgoGetHeuristic)                        \
  F(cublasLtMatmulAlgoConfigGetAttribute)
// clang-format on

#define MESHLOOM_BLAS(name, ...) MESHLOOM_CALL(BlasApi, name, __VA_ARGS__)

namespace meshloom::gpu {

struct Blas::Plan {
  BlasProblem problem;
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a, b, c, d;
  cublasLtMatmulAlgo_t algorithm;
};

namespace {

struct BlasApi {
  static absl::StatusOr<BlasApi> Load() {
    MESHLOOM_ASSIGN(const Library library,
                    Library::Open({.title = "cuBLASLt",
                                   .file = absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR),
                                   .variable = "MESHLOOM_CUBLASLT",
                                   .package = "cublas",
                                   .remedy = "install the CUDA toolkit or pip's nvidia-cublas"}));
    BlasApi api;
    MESHLOOM_BLAS_FUNCTIONS(MESHLOOM_BIND_FUNCTION)
    return api;
  }

  absl::Status Check(cublasStatus_t status, const char* call) const {
    if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    if (status == CUBLAS_STATUS_ALLOC_FAILED) {
      return absl::ResourceExhaustedError(absl::StrCat(call, " failed: the GPU is out of memory"));
    }
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
        status == CUBLAS_STATUS_ARCH_MISMATCH) {
      return absl::FailedPreconditionError(
          absl::StrCat(call, " was refused: ", cublasLtGetStatusName(status)));
    }
    return InternalError(call, " failed: ", cublasLtGetStatusName(status));
  }

  MESHLOOM_BLAS_FUNCTIONS(MESHLOOM_DECLARE_FUNCTION)
};

// An attribute's size must be exact, so each caller spells the type that cublasLt.h gives.
template <class T>
absl::Status Set(cublasLtMatmulDesc_t object, cublasLtMatmulDescAttributes_t name, T value) {
  return MESHLOOM_BLAS(cublasLtMatmulDescSetAttribute, object, name, &value, sizeof(T));
}

template <class T>
absl::Status Set(cublasLtMatrixLayout_t object, cublasLtMatrixLayoutAttribute_t name, T value) {
  return MESHLOOM_BLAS(cublasLtMatrixLayoutSetAttribute, object, name, &value, sizeof(T));
}

template <class T>
absl::Status Set(cublasLtMatmulPreference_t object, cublasLtMatmulPreferenceAttributes_t name,
                 T value) {
  return MESHLOOM_BLAS(cublasLtMatmulPreferenceSetAttribute, object, name, &value, sizeof(T));
}

cudaDataType_t DataType(ElementType type) {
  switch (type) {
    case ElementType::kS8:
      return CUDA_R_8I;
    case ElementType::kS32:
      return CUDA_R_32I;
    case ElementType::kF8E4M3FN:
      return CUDA_R_8F_E4M3;
    case ElementType::kF8E5M2:
      return CUDA_R_8F_E5M2;
    case ElementType::kF16:
      return CUDA_R_16F;
    case ElementType::kBF16:
      return CUDA_R_16BF;
    case ElementType::kF64:
      return CUDA_R_64F;
    case ElementType::kF32:
      return CUDA_R_32F;
    default:
      throw std::logic_error(absl::StrCat("cuBLASLt has no ", Name(type)));
  }
}

cublasComputeType_t Arithmetic(const BlasProblem& problem) {
  if (problem.d.type == ElementType::kS32) return CUBLAS_COMPUTE_32I;
  if (problem.d.type == ElementType::kF64) return CUBLAS_COMPUTE_64F;
  return problem.allow_tf32 && problem.a.type == ElementType::kF32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                   : CUBLAS_COMPUTE_32F;
}

cublasLtEpilogue_t Epilogue(const BlasProblem& problem) {
  constexpr cublasLtEpilogue_t kEpilogues[][2] = {
      {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS},
      {CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_RELU_BIAS},
      {CUBLASLT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU_BIAS}};
  return kEpilogues[static_cast<int>(problem.activation)][problem.bias_alignment != 0];
}

absl::Status SetPointers(const Blas::Plan& plan, const BlasOperands& operands) {
  cublasLtMatmulDesc_t operation = plan.operation.get();
  if (plan.problem.bias_alignment != 0) {
    MESHLOOM_TRY(Set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias));
  }
  if (plan.problem.scales_a) {
    MESHLOOM_TRY(
        Set<const void*>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, operands.a_scale));
  }
  if (plan.problem.scales_b) {
    MESHLOOM_TRY(
        Set<const void*>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, operands.b_scale));
  }
  return absl::OkStatus();
}

absl::StatusOr<Owned<cublasLtMatmulDesc_t>> MakeOperation(const BlasProblem& problem) {
  cublasLtMatmulDesc_t operation = nullptr;
  MESHLOOM_TRY(MESHLOOM_BLAS(cublasLtMatmulDescCreate, &operation, Arithmetic(problem),
                             DataType(ComputeType(problem.d.type))));
  Owned<cublasLtMatmulDesc_t> owned(operation, Use<BlasApi>().cublasLtMatmulDescDestroy);
  const auto op = [](const BlasMatrix& matrix) {
    return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  MESHLOOM_TRY(Set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, op(problem.a)));
  MESHLOOM_TRY(Set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, op(problem.b)));
  MESHLOOM_TRY(Set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, Epilogue(problem)));
  // With 8-bit floats, the bias of an f32 result would otherwise be taken for bf16.
  if (problem.bias_alignment != 0 && IsFloat8(problem.a.type)) {
    MESHLOOM_TRY(
        Set<int32_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, DataType(problem.d.type)));
  }
  return owned;
}

absl::StatusOr<Owned<cublasLtMatrixLayout_t>> MakeLayout(const BlasMatrix& matrix,
                                                         const BlasProblem& problem) {
  cublasLtMatrixLayout_t layout = nullptr;
  MESHLOOM_TRY(MESHLOOM_BLAS(cublasLtMatrixLayoutCreate, &layout, DataType(matrix.type),
                             matrix.rows, matrix.columns, matrix.leading));
  Owned<cublasLtMatrixLayout_t> owned(layout, Use<BlasApi>().cublasLtMatrixLayoutDestroy);
  MESHLOOM_TRY(Set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, problem.batch));
  MESHLOOM_TRY(
      problem.pointer_arrays
          ? Set<uint32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_MODE,
                          CUBLASLT_BATCH_MODE_POINTER_ARRAY)
          : Set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride));
  return owned;
}

absl::StatusOr<Owned<cublasLtMatmulPreference_t>> MakePreference(const BlasProblem& problem,
                                                                 int64_t workspace_bytes) {
  cublasLtMatmulPreference_t preference = nullptr;
  MESHLOOM_TRY(MESHLOOM_BLAS(cublasLtMatmulPreferenceCreate, &preference));
  Owned<cublasLtMatmulPreference_t> owned(preference,
                                          Use<BlasApi>().cublasLtMatmulPreferenceDestroy);
  MESHLOOM_TRY(
      Set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes));
  // The other split-K schemes add partial sums in the result's type.
  MESHLOOM_TRY(Set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                             CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  for (const auto& [name, matrix] :
       {std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &problem.a},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &problem.b},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &problem.c},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &problem.d}}) {
    MESHLOOM_TRY(Set<uint32_t>(preference, name, matrix->alignment));
  }
  return owned;
}

// cuBLAS 13.1's algorithm 66 can give wrong results with leading dimensions of 2 GiB or more, or
// on Blackwell beside another kernel that uses Tensor Memory.
bool IsFaulty(const cublasLtMatmulAlgo_t& algorithm, const BlasProblem& problem,
              bool overlaps_tensor_memory) {
  const bool at_risk =
      overlaps_tensor_memory ||
      std::ranges::any_of(
          std::array{problem.a, problem.b, problem.c, problem.d}, [](const BlasMatrix& matrix) {
            return matrix.leading * ByteWidth(matrix.type) > std::numeric_limits<int32_t>::max();
          });
  if (!at_risk) return false;
  int32_t id = 0;
  size_t written = 0;
  Use<BlasApi>().cublasLtMatmulAlgoConfigGetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_ID, &id,
                                                      sizeof(id), &written);
  return id == 66;
}

// Alpha or beta, in the type that the product is computed in.
union Coefficient {
  Coefficient(ElementType result, double value) {
    if (result == ElementType::kF64) {
      f64 = value;
    } else if (result == ElementType::kS32) {
      s32 = static_cast<int32_t>(value);
    } else {
      f32 = static_cast<float>(value);
    }
  }

  double f64;
  int32_t s32;
  float f32;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Blas>> Blas::Make(Gpu& gpu, bool shares_gpu) {
  MESHLOOM_TRY(Loaded<BlasApi>().status());
  cublasLtHandle_t handle = nullptr;
  MESHLOOM_TRY(MESHLOOM_BLAS(cublasLtCreate, &handle));
  auto blas = std::make_unique<Blas>();
  blas->handle_ = gpu.Own(handle, [](cublasLtHandle_t created) {
    const Turn turn;
    Use<BlasApi>().cublasLtDestroy(created);
  });
  blas->workspace_bytes_ = BlasWorkspaceBytes(gpu.info().compute_capability);
  blas->overlaps_tensor_memory_ = shares_gpu && gpu.info().compute_capability >= 100;
  return blas;
}

absl::StatusOr<std::shared_ptr<Blas::Plan>> Blas::MakePlan(const BlasProblem& problem,
                                                           std::byte* workspace,
                                                           const Trial& try_out) const {
  auto plan = std::make_shared<Plan>(Plan{.problem = problem});
  MESHLOOM_ASSIGN(plan->operation, MakeOperation(problem));
  MESHLOOM_ASSIGN(plan->a, MakeLayout(problem.a, problem));
  MESHLOOM_ASSIGN(plan->b, MakeLayout(problem.b, problem));
  MESHLOOM_ASSIGN(plan->c, MakeLayout(problem.c, problem));
  MESHLOOM_ASSIGN(plan->d, MakeLayout(problem.d, problem));
  MESHLOOM_ASSIGN(const auto preference, MakePreference(problem, workspace_bytes_));
  // The heuristic reads these pointers' alignment, so it gets the worst that a run can pass.
  MESHLOOM_TRY(SetPointers(*plan, {.bias = workspace + problem.bias_alignment,
                                   .a_scale = workspace + 16,
                                   .b_scale = workspace + 16}));

  cublasLtMatmulHeuristicResult_t results[4] = {};
  int count = 0;
  const cublasStatus_t status = Use<BlasApi>().cublasLtMatmulAlgoGetHeuristic(
      static_cast<cublasLtHandle_t>(handle_.get()), plan->operation.get(), plan->a.get(),
      plan->b.get(), plan->c.get(), plan->d.get(), preference.get(), std::size(results), results,
      &count);
  // The library declines with several different statuses, or with no results.
  for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; ++i) {
    if (results[i].state != CUBLAS_STATUS_SUCCESS) continue;
    if (IsFaulty(results[i].algo, problem, overlaps_tensor_memory_)) continue;
    plan->algorithm = results[i].algo;
    const absl::Status tried = try_out(*plan);
    if (absl::IsFailedPrecondition(tried)) continue;
    MESHLOOM_TRY(tried);
    return plan;
  }
  return nullptr;
}

absl::StatusOr<const Blas::Plan*> Blas::PlanFor(const BlasProblem& problem, std::byte* workspace,
                                                const Trial& try_out) {
  if (const auto known = plans_.find(problem); known != plans_.end()) return known->second.get();
  // An older library refuses even the attributes that it does not know.
  absl::StatusOr<std::shared_ptr<Plan>> plan = MakePlan(problem, workspace, try_out);
  if (absl::IsFailedPrecondition(plan.status())) plan = nullptr;
  MESHLOOM_TRY(plan.status());
  return (plans_[problem] = *std::move(plan)).get();
}

absl::Status Blas::Run(const Plan& plan, const BlasOperands& operands, std::byte* workspace,
                       CUstream stream) const {
  MESHLOOM_TRY(SetPointers(plan, operands));
  const Coefficient alpha(plan.problem.d.type, operands.alpha);
  const Coefficient beta(plan.problem.d.type, operands.c != nullptr ? 1 : 0);
  return MESHLOOM_BLAS(cublasLtMatmul, static_cast<cublasLtHandle_t>(handle_.get()),
                       plan.operation.get(), &alpha, operands.a, plan.a.get(), operands.b,
                       plan.b.get(), &beta, operands.c != nullptr ? operands.c : operands.d,
                       plan.c.get(), operands.d, plan.d.get(), &plan.algorithm, workspace,
                       workspace_bytes_, stream);
}

}  // namespace meshloom::gpu
