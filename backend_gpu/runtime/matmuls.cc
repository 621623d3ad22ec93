// Our matrices are row-major and cuBLASLt's column-major. It computes the transposed product on the
// same bytes, so A is the right operand and B the left.

#include "backend_gpu/runtime/matmuls.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace meshloom::gpu {
namespace {

// Some kernels put the batch in a grid's z, which holds no more.
constexpr int64_t kMaxBatch = 65535;
constexpr int64_t kScaleAlignment = 16;

int64_t BatchCount(const View& view) { return view.dims.size() > 2 ? view.dims[0] : 1; }
int64_t BatchStride(const View& view) { return BatchCount(view) > 1 ? view.strides[0] : 0; }
int64_t BatchBytes(const View& view) { return BatchStride(view) * ByteWidth(view.type); }
int64_t Rows(const View& view) { return view.dims.end()[-2]; }
int64_t RowStride(const View& view) { return view.strides.end()[-2]; }
const View& Addend(const MatrixProduct& product) {
  return *(product.addend ? product.addend : product.out);
}

int64_t Alignment(const View& view) {
  return std::gcd(view.offset.KnownDivisor(), kBufferAlignment);
}

// The four matrices of a product, in the order A, B, C, D.
std::array<const View*, 4> Views(const MatrixProduct& product) {
  return {&product.rhs, &product.lhs, &Addend(product), &*product.out};
}

std::array<BlasMatrix*, 4> Matrices(BlasProblem& problem) {
  return {&problem.a, &problem.b, &problem.c, &problem.d};
}

BlasMatrix MatrixOf(const View& view) {
  BlasMatrix matrix = {.type = view.type,
                       .rows = view.dims.back(),
                       .columns = Rows(view),
                       .leading = RowStride(view),
                       .batch_stride = BatchStride(view)};
  if (view.strides.back() != 1 || matrix.leading < matrix.rows) {
    std::swap(matrix.rows, matrix.columns);
    matrix.leading = view.strides.back();
    matrix.transposed = true;
  }
  matrix.alignment =
      std::gcd(Alignment(view), std::gcd(matrix.leading * ByteWidth(view.type), BatchBytes(view)));
  return matrix;
}

BlasProblem ProblemOf(const MatrixProduct& product, bool allow_tf32) {
  return {.a = MatrixOf(product.rhs),
          .b = MatrixOf(product.lhs),
          .c = MatrixOf(Addend(product)),
          .d = MatrixOf(*product.out),
          .batch = BatchCount(*product.out),
          .allow_tf32 = allow_tf32,
          .activation = product.activation,
          .bias_alignment = product.bias ? Alignment(*product.bias) : 0,
          .scales_a = product.rhs_scale.has_value(),
          .scales_b = product.lhs_scale.has_value()};
}

bool ScalesAreAligned(const MatrixProduct& product) {
  return (!product.lhs_scale || Alignment(*product.lhs_scale) >= kScaleAlignment) &&
         (!product.rhs_scale || Alignment(*product.rhs_scale) >= kScaleAlignment);
}

// Whether two products differ only in where their four matrices are.
bool AreAlike(const MatrixProduct& a, const MatrixProduct& b) {
  return std::ranges::equal(Views(a), Views(b),
                            [](const View* x, const View* y) {
                              return x->type == y->type && x->dims == y->dims &&
                                     x->strides == y->strides;
                            }) &&
         a.addend.has_value() == b.addend.has_value() && a.scale == b.scale && a.bias == b.bias &&
         a.activation == b.activation && a.lhs_scale == b.lhs_scale && a.rhs_scale == b.rhs_scale;
}

// How many bytes after `from` the view `to` starts, if that is the same in every run.
std::optional<int64_t> Distance(const HostProgram& program, const View& from, const View& to) {
  const Buffer& first = program.buffers[from.buffer];
  const Buffer& second = program.buffers[to.buffer];
  const bool in_arena = first.kind == Buffer::Kind::kTemporary && second.kind == first.kind;
  if (from.buffer != to.buffer && !in_arena) return std::nullopt;
  const std::optional<int64_t> within =
      from.offset == to.offset
          ? 0
          : HostExpr::Binary(HostExpr::Kind::kSubtract, to.offset, from.offset).AsConstant();
  if (!within) return std::nullopt;
  return *within + (in_arena ? second.arena_offset - first.arena_offset : 0);
}

// The stride, in bytes, that continues a batch from each product's matrix `which` into the next's.
std::optional<int64_t> CommonStride(const HostProgram& program, const Matmul& matmul, int which) {
  const View& first = *Views(matmul.products[0])[which];
  const int64_t batch = BatchCount(first);
  const std::optional<int64_t> step = Distance(program, first, *Views(matmul.products[1])[which]);
  if (!step || *step < 0 || (batch > 1 && *step != batch * BatchBytes(first))) return std::nullopt;
  for (int64_t i = 2; i < matmul.products.size(); ++i) {
    if (Distance(program, first, *Views(matmul.products[i])[which]) != i * *step)
      return std::nullopt;
  }
  return *step / batch;
}

// The ways to do all of a step's products in one call, best first.
std::vector<BlasProblem> BatchedProblems(const HostProgram& program, const Matmul& matmul) {
  const MatrixProduct& first = matmul.products[0];
  BlasProblem strided = ProblemOf(first, matmul.allow_tf32);
  strided.batch *= matmul.products.size();
  if (matmul.products.size() == 1 || strided.batch > kMaxBatch) return {};
  for (const MatrixProduct& product : matmul.products) {
    if (!AreAlike(first, product)) return {};
    for (int i = 0; i < 4; ++i) {
      int64_t& alignment = Matrices(strided)[i]->alignment;
      alignment = std::min(alignment, Alignment(*Views(product)[i]));
    }
  }

  std::vector<BlasProblem> problems;
  if (4 * strided.batch <= PointerTables::kCapacity) {
    problems.push_back(strided);
    problems.back().pointer_arrays = true;
  }
  for (int i = 0; i < 4; ++i) {
    const std::optional<int64_t> bytes = CommonStride(program, matmul, i);
    if (!bytes) return problems;
    BlasMatrix& matrix = *Matrices(strided)[i];
    matrix.batch_stride = *bytes / ByteWidth(matrix.type);
  }
  problems.insert(problems.begin(), strided);
  return problems;
}

std::vector<BlasOperands> OperandsOf(const Matmul& matmul, absl::Span<std::byte* const> addresses) {
  size_t taken = 0;
  const auto next = [&](bool present) { return present ? addresses[taken++] : nullptr; };
  std::vector<BlasOperands> products;
  for (const MatrixProduct& product : matmul.products) {
    BlasOperands& operands = products.emplace_back(BlasOperands{.alpha = product.scale});
    operands.b = next(true);
    operands.a = next(true);
    operands.d = next(true);
    operands.b_scale = next(product.lhs_scale.has_value());
    operands.a_scale = next(product.rhs_scale.has_value());
    operands.c = next(product.addend.has_value());
    operands.bias = next(product.bias.has_value());
  }
  return products;
}

// The operands of a product from its batch index `batch` on.
BlasOperands FromBatch(const MatrixProduct& product, BlasOperands operands, int64_t batch) {
  operands.a += batch * BatchBytes(product.rhs);
  operands.b += batch * BatchBytes(product.lhs);
  if (product.addend) operands.c += batch * BatchBytes(*product.addend);
  operands.d += batch * BatchBytes(*product.out);
  return operands;
}

// With `only_epilogue`, the result already holds everything but the bias and the activation.
absl::Status LaunchGenerated(const Function& function, const MatrixProduct& product,
                             const BlasOperands& operands, int64_t batch, bool only_epilogue,
                             CUstream stream) {
  std::vector<uint64_t> fields;  // A Product of device/matmul.cuh.
  const auto add_matrix = [&](const std::byte* address, const View& view) {
    fields.push_back(DevicePointer(address));
    for (int64_t stride : {RowStride(view), view.strides.back(), BatchStride(view)}) {
      fields.push_back(stride);
    }
  };
  const int64_t m = Rows(*product.out), n = product.out->dims.back();
  add_matrix(operands.b, product.lhs);
  add_matrix(operands.a, product.rhs);
  add_matrix(operands.d, *product.out);
  add_matrix(only_epilogue ? operands.d : operands.c,
             only_epilogue ? *product.out : Addend(product));
  for (const std::byte* address : {operands.bias, operands.b_scale, operands.a_scale}) {
    fields.push_back(DevicePointer(address));
  }
  for (int64_t field :
       {m, n, only_epilogue ? 0 : Rows(product.rhs), std::bit_cast<int64_t>(product.scale),
        int64_t{static_cast<int>(product.activation)}}) {
    fields.push_back(field);
  }
  void* argument = fields.data();
  return function.Launch(stream, batch * CeilDiv(m, kProductTile) * CeilDiv(n, kProductTile),
                         &argument);
}

}  // namespace

absl::Status Matmuls::Plan(const Step& step, Call& call, absl::Span<const BlasOperands> products) {
  if (!ScalesAreAligned(std::get<Matmul>(step.action).products[call.product])) {
    return absl::OkStatus();
  }
  const auto try_out = [&](const Blas::Plan& plan) -> absl::Status {
    if (call.problem.pointer_arrays) MESHLOOM_TRY(tables_.Reserve());
    return Warm(step, {call.product, /*first_batch=*/0, call.problem, &plan},
                {products.begin(), products.end()});
  };
  MESHLOOM_ASSIGN(call.plan, blas_->PlanFor(call.problem, queues_.workspace(step.stream), try_out));
  return absl::OkStatus();
}

absl::Status Matmuls::AddCalls(const Step& step, int index, absl::Span<const BlasOperands> products,
                               std::vector<Call>& calls) {
  const auto& matmul = std::get<Matmul>(step.action);
  const MatrixProduct& product = matmul.products[index];
  const int64_t batch = BatchCount(*product.out);
  for (int64_t first = 0; first < batch; first += kMaxBatch) {
    Call& call = calls.emplace_back(Call{index, first, ProblemOf(product, matmul.allow_tf32)});
    call.problem.batch = std::min(batch - first, kMaxBatch);
    MESHLOOM_TRY(Plan(step, call, products));
    if (call.plan != nullptr) continue;
    call.function = &queues_.functions().Named(FallbackMatmul(product).name);
    call.problem.activation = Activation::kNone;
    call.problem.bias_alignment = 0;
    MESHLOOM_TRY(Plan(step, call, products));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Matmuls::Call>> Matmuls::ChooseCalls(
    const Step& step, absl::Span<const BlasOperands> products) {
  const auto& matmul = std::get<Matmul>(step.action);
  for (const MatrixProduct& product : matmul.products) {
    if (product.epilogue || product.out->dims.size() > 3) {
      return BadInput("this matmul was compiled for the CPU, and cannot run on CUDA");
    }
  }
  for (const BlasProblem& problem : BatchedProblems(program_, matmul)) {
    Call call = {.problem = problem};
    MESHLOOM_TRY(Plan(step, call, products));
    if (call.plan != nullptr) return std::vector{call};
  }
  std::vector<Call> calls;
  for (size_t i = 0; i < matmul.products.size(); ++i)
    MESHLOOM_TRY(AddCalls(step, i, products, calls));
  return calls;
}

absl::Status Matmuls::CallBlas(const Step& step, const Call& call,
                               absl::Span<const BlasOperands> products) {
  const MatrixProduct& product = std::get<Matmul>(step.action).products[call.product];
  BlasOperands operands = FromBatch(product, products[call.product], call.first_batch);
  if (call.problem.pointer_arrays) {
    const int64_t batch = call.problem.batch, each = BatchCount(*product.out);
    std::vector<uint64_t> table(4 * batch);
    for (int64_t i = 0; i < batch; ++i) {
      const BlasOperands matrices = FromBatch(product, products[i / each], i % each);
      table[i] = DevicePointer(matrices.a);
      table[batch + i] = DevicePointer(matrices.b);
      table[2 * batch + i] = DevicePointer(matrices.c);
      table[3 * batch + i] = DevicePointer(matrices.d);
    }
    MESHLOOM_ASSIGN(std::byte * arrays, tables_.Place(step.stream, std::move(table)));
    const int64_t array_bytes = batch * sizeof(uint64_t);
    operands.a = arrays;
    operands.b = arrays + array_bytes;
    if (product.addend) operands.c = arrays + 2 * array_bytes;
    operands.d = arrays + 3 * array_bytes;
  }
  return blas_->Run(*call.plan, operands, queues_.workspace(step.stream),
                    queues_.stream(step.stream));
}

absl::Status Matmuls::Warm(const Step& step, Call call, std::vector<BlasOperands> products) {
  const auto writes_an_argument = [&](const MatrixProduct& product) {
    return program_.buffers[product.out->buffer].kind == Buffer::Kind::kArgument;
  };
  if (std::ranges::none_of(std::get<Matmul>(step.action).products, writes_an_argument)) {
    MESHLOOM_TRY(CallBlas(step, call, products));
    return queues_.Synchronize();
  }
  const BlasMatrix& d = call.problem.d;
  const int64_t copies = call.problem.pointer_arrays ? products.size() : 1;
  const int64_t elements =
      (call.problem.batch / copies - 1) * d.batch_stride + d.columns * d.leading;
  const int64_t bytes = RoundUp(elements * ByteWidth(d.type), kBufferAlignment);
  absl::StatusOr<DeviceMemory> scratch = queues_.gpu().Allocate(copies * bytes);
  // A program that only just fits should still run. Its first run then loads the kernels.
  if (absl::IsResourceExhausted(scratch.status())) return absl::OkStatus();
  MESHLOOM_TRY(scratch.status());
  for (int64_t i = 0; i < copies; ++i) products[call.product + i].d = scratch->get() + i * bytes;
  MESHLOOM_TRY(CallBlas(step, call, products));
  MESHLOOM_TRY(queues_.Synchronize());
  scratch->reset();
  queues_.gpu().ReleaseFreeBlocks();
  return absl::OkStatus();
}

absl::Status Matmuls::Prepare(const Step& step, absl::Span<std::byte* const> addresses) {
  if (blas_ == nullptr) {
    MESHLOOM_ASSIGN(blas_, Blas::Make(queues_.gpu(), shares_gpu_));
  }
  const auto& matmul = std::get<Matmul>(step.action);
  std::vector<Call>& calls = calls_[step.id];
  MESHLOOM_ASSIGN(calls, ChooseCalls(step, OperandsOf(matmul, addresses)));

  const bool without_library = std::ranges::count(calls, nullptr, &Call::plan) > 0;
  const char* outcome = nullptr;
  if (without_library) {
    outcome = "this matmul, so a generated kernel for any strides runs it, many times slower";
  } else if (std::ranges::any_of(calls,
                                 [](const Call& call) { return call.function != nullptr; })) {
    outcome = "this matmul's bias or activation, so a generated kernel applies that";
  }
  if (outcome != nullptr) {
    fallbacks_.push_back(
        {&step, without_library, absl::StrCat("fallback: cuBLASLt declined ", outcome)});
  }
  return absl::OkStatus();
}

absl::Status Matmuls::Multiply(const Step& step, absl::Span<std::byte* const> addresses) {
  const auto calls = calls_.find(step.id);
  if (calls == calls_.end()) return InternalError("step ", step.id, " was not prepared");
  const auto& matmul = std::get<Matmul>(step.action);
  const std::vector<BlasOperands> products = OperandsOf(matmul, addresses);
  for (const Call& call : calls->second) {
    if (call.plan != nullptr) MESHLOOM_TRY(CallBlas(step, call, products));
    if (call.function == nullptr) continue;
    const MatrixProduct& product = matmul.products[call.product];
    MESHLOOM_TRY(LaunchGenerated(
        *call.function, product, FromBatch(product, products[call.product], call.first_batch),
        call.problem.batch, /*only_epilogue=*/call.plan != nullptr, queues_.stream(step.stream)));
  }
  return absl::OkStatus();
}

}  // namespace meshloom::gpu
