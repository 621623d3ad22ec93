#include <absl/strings/str_replace.h>

#include "benchmarks/cases.h"
#include "driver/run/run.h"
#include "ir/values/random_literal.h"

namespace meshloom {
namespace {

constexpr char kCombiners[] = R"(
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }
)";

// $N is the case's size. Its rate is in operations if it says how many it does for a size, and
// otherwise in the bytes of its arguments and results.
struct RuntimeCase {
  const char* name;
  int64_t size;
  const char* entry;
  double operations_per_n = 0;
};

constexpr RuntimeCase kRuntimeCases[] = {
    {"kernel/pad", 4096, R"(
      ROOT y = f32[$N,3072] pad(f32[$N,2999] parameter(0), f32[] constant(0)), padding=0_0x0_73)"},
    {"kernel/transpose", 4096, R"(
      ROOT y = f32[2000,$N] transpose(f32[$N,2000] parameter(0)), dimensions={1,0})"},
    {"kernel/softmax", 8192, R"(
      x = f32[$N,1000] parameter(0)
      m = f32[$N] reduce(x, f32[] constant(-inf)), dimensions={1}, to_apply=max
      mb = f32[$N,1000] broadcast(m), dimensions={0}
      e = exponential(subtract(x, mb))
      s = f32[$N] reduce(e, f32[] constant(0)), dimensions={1}, to_apply=sum
      sb = f32[$N,1000] broadcast(s), dimensions={0}
      ROOT y = divide(e, sb))"},
    {"kernel/layer-norm", 8192, R"(
      x = f32[$N,1024] parameter(0)
      gain = f32[$N,1024] broadcast(f32[1024] parameter(1)), dimensions={1}
      zero = f32[] constant(0)
      width = f32[$N] broadcast(f32[] constant(1024)), dimensions={}
      s = f32[$N] reduce(x, zero), dimensions={1}, to_apply=sum
      mean = f32[$N,1024] broadcast(divide(s, width)), dimensions={0}
      d = subtract(x, mean)
      v = f32[$N] reduce(multiply(d, d), zero), dimensions={1}, to_apply=sum
      scale = f32[$N,1024] broadcast(rsqrt(divide(v, width))), dimensions={0}
      ROOT y = multiply(multiply(d, scale), gain))"},
    {"kernel/column-sum", 8192, R"(
      x = f32[$N,1024] parameter(0)
      ROOT s = f32[1024] reduce(x, f32[] constant(0)), dimensions={0}, to_apply=sum)"},
    {"kernel/adam", 1 << 22, R"(
      g = f32[$N] parameter(1)
      decay = f32[$N] broadcast(f32[] constant(0.9)), dimensions={}
      mean = add(multiply(decay, f32[$N] parameter(2)), g)
      square = add(multiply(decay, abs(f32[$N] parameter(3))), multiply(g, g))
      w = subtract(f32[$N] parameter(0), divide(mean, add(sqrt(square), decay)))
      ROOT t = tuple(w, mean, square))"},
    {"matmul/bias-relu", 1024, R"(
      d = f32[$N,512] dot(f32[$N,512] parameter(0), f32[512,512] parameter(1)),
        lhs_contracting_dims={1}, rhs_contracting_dims={0}
      bias = f32[$N,512] broadcast(f32[512] parameter(2)), dimensions={1}
      zero = f32[$N,512] broadcast(f32[] constant(0)), dimensions={}
      ROOT y = maximum(add(d, bias), zero))",
     2 * 512 * 512},
    {"matmul/siblings-int8", 2048, R"(
      x = s8[$N,256] parameter(0)
      q = s32[$N,256] dot(x, s8[256,256] parameter(1)), lhs_contracting_dims={1}, rhs_contracting_dims={1}
      k = s32[$N,256] dot(x, s8[256,256] parameter(2)), lhs_contracting_dims={1}, rhs_contracting_dims={1}
      v = s32[$N,256] dot(x, s8[256,256] parameter(3)), lhs_contracting_dims={1}, rhs_contracting_dims={1}
      w = s32[256,$N] transpose(v), dimensions={1,0}
      ROOT t = tuple(q, k, w))",
     3 * 2 * 256 * 256},
    {"matmul/unaligned", 4095, R"(
      ROOT d = bf16[$N,1021] dot(bf16[$N,1025] parameter(0), bf16[1025,1021] parameter(1)),
        lhs_contracting_dims={1}, rhs_contracting_dims={0})",
     2 * 1025 * 1021},
    {"matmul/split-k", 200003, R"(
      ROOT d = f32[48,40] dot(f32[48,$N] parameter(0), f32[$N,40] parameter(1)),
        lhs_contracting_dims={1}, rhs_contracting_dims={0})",
     2 * 48 * 40},
    {"collective/all-gather", 4096, R"(
      x = f32[$N,1024] parameter(0), sharding={devices=[4,1]<=[4]}
      ROOT y = copy(x), sharding={replicated})"},
    {"collective/all-to-all", 4096, R"(
      x = f32[$N,1024] parameter(0), sharding={devices=[4,1]<=[4]}
      ROOT y = copy(x), sharding={devices=[1,4]<=[4]})"},
    {"collective/all-reduce", 1 << 20, R"(
      x = f32[4,$N] parameter(0), sharding={devices=[4,1]<=[4]}
      ROOT y = f32[$N] reduce(x, f32[] constant(0)), dimensions={0}, to_apply=sum,
        sharding={replicated})"},
    {"collective/reduce-scatter", 1 << 20, R"(
      x = f32[4,$N] parameter(0), sharding={devices=[4,1]<=[4]}
      ROOT y = f32[$N] reduce(x, f32[] constant(0)), dimensions={0}, to_apply=sum,
        sharding={devices=[4]<=[4]})"},
    {"collective/permute", 1 << 22, R"(
      x = f32[$N] parameter(0), sharding={devices=[4]0,1,2,3}
      ROOT y = copy(x), sharding={devices=[4]1,2,3,0})"},
    {"call/one-op", 8, "ROOT y = negate(f32[$N] parameter(0))"},
};

absl::Status Measure(benchmark::State& state, const RuntimeCase& subject,
                     const BenchmarkSettings& settings) {
  const int64_t size = settings.small ? 8 : subject.size;
  const std::string entry = absl::StrReplaceAll(subject.entry, {{"$N", absl::StrCat(size)}});
  MESHLOOM_ASSIGN(Program program,
                  Compile({{subject.name, absl::StrCat(kCombiners, "ENTRY main {", entry, "}")},
                           settings.target}));
  MESHLOOM_TRY(CompileKernels(program));
  Random random(/*seed=*/0);
  std::vector<Literal> arguments;
  int64_t bytes = 0;
  for (const ArraySpec& argument : program.host.signature.arguments) {
    bytes += arguments.emplace_back(RandomLiteral(argument.shape, random)).byte_size();
  }
  for (const ArraySpec& result : program.host.signature.results) bytes += result.shape.byte_size();

  // The first repeat warms the caches, and is left out.
  MESHLOOM_ASSIGN(const RunReport report,
                  Run(program, settings.backend, arguments, {.repeats = state.max_iterations + 1}));
  auto seconds = report.seconds.begin();
  for ([[maybe_unused]] auto iteration : state) state.SetIterationTime(*++seconds);
  const bool arithmetic = subject.operations_per_n > 0;
  state.counters[arithmetic ? "GFLOP" : "GB"] =
      benchmark::Counter((arithmetic ? subject.operations_per_n * size : bytes) / 1e9,
                         benchmark::Counter::kIsIterationInvariantRate);
  return absl::OkStatus();
}

}  // namespace

void RegisterRuntimeCases(const BenchmarkSettings& settings) {
  for (const RuntimeCase& subject : kRuntimeCases) {
    benchmark::RegisterBenchmark(subject.name,
                                 [&subject, settings](benchmark::State& state) {
                                   Succeeded(state, Measure(state, subject, settings));
                                 })
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
  }
}

}  // namespace meshloom
