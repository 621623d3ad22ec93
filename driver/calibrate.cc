#include "driver/calibrate.h"

#include <algorithm>
#include <string>
#include <utility>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/substitute.h>

#include "backend_gpu/cuda_backend.h"
#include "driver/run/run.h"
#include "ir/values/random_literal.h"
#include "runtime/cluster/cluster.h"
#include "target/cost_model.h"

namespace meshloom {
namespace {

// Every device runs a whole copy of each module, so they compete as they do in a real program.
class Calibrator {
 public:
  Calibrator(const Hardware& hardware, const LoadOptions& load,
             absl::FunctionRef<void(absl::string_view)> report)
      : hardware_(hardware), load_(load), report_(report), target_(hardware.target) {}

  absl::StatusOr<Target> Measure(int64_t devices, int64_t per_node) {
    devices_ = devices;
    const bool one_node = per_node >= devices;
    if (!one_node) target_.devices_per_node = per_node;
    MESHLOOM_TRY(MeasureMemory());
    MESHLOOM_TRY(MeasureMatmul(ElementType::kF32, target_.f32_flops));
    MESHLOOM_TRY(MeasureMatmul(ElementType::kF32, target_.tf32_flops, /*allow_tf32=*/true));
    MESHLOOM_TRY(MeasureMatmul(ElementType::kF64, target_.f64_flops));
    MESHLOOM_TRY(MeasureMatmul(ElementType::kBF16, target_.half_flops));
    MESHLOOM_TRY(MeasureMatmul(ElementType::kS8, target_.int8_flops));
    MESHLOOM_TRY(MeasureMatmul(ElementType::kF8E4M3FN, target_.f8_flops));
    if (!one_node)
      MESHLOOM_TRY(MeasureLink("between nodes", devices, per_node, target_.inter_node));
    // A CPU can always hold a second device.
    if (one_node && !target_.is_cuda()) per_node = devices_ = std::max<int64_t>(devices, 2);
    if (per_node > 1) MESHLOOM_TRY(MeasureLink("within a node", per_node, 1, target_.intra_node));
    return target_;
  }

 private:
  // The median of a few runs, as rank 0 saw it, so that all processes take the same decisions.
  absl::StatusOr<double> Time(const std::string& body, bool allow_tf32 = false) const {
    constexpr int kRuns = 7;
    const std::string text = absl::StrCat("HloModule calibration, replica_count=", devices_,
                                          "\nENTRY main {", body, "}");
    MESHLOOM_ASSIGN(Program program,
                    Compile({{"calibration", text}, hardware_.target, {.allow_tf32 = allow_tf32}}));
    if (hardware_.backend == BackendKind::kCuda) MESHLOOM_TRY(CompileKernels(program));
    Random random(0);
    std::vector<Literal> arguments;
    for (const ArraySpec& spec : program.host.signature.arguments) {
      // A GPU runs faster on constant data, which draws less power.
      arguments.push_back(target_.is_cuda() ? RandomLiteral(spec.shape, random)
                                            : Literal(spec.shape));
    }
    MESHLOOM_ASSIGN(
        RunReport run,
        Run(program, hardware_.backend, arguments,
            {.repeats = kRuns, .executor = {.load = load_}, .delivery = Results::kNowhere}));
    std::ranges::sort(run.seconds);
    double seconds = run.seconds[kRuns / 2];
    if (load_.cluster == nullptr) return seconds;
    MESHLOOM_ASSIGN(const auto all, load_.cluster->Gather("a measurement", absl::StrCat(seconds)));
    if (!absl::SimpleAtod(all[0], &seconds)) return InternalError("rank 0 sent no time");
    return seconds;
  }

  // Scales `rate` until the cost model predicts `seconds`, so that it absorbs the model's
  // efficiencies: a GPU's rates are then peaks, as in the built-in targets.
  static void Fit(double& rate, double seconds, absl::FunctionRef<double()> predict) {
    for (int round = 0; round < 8; ++round) {
      const double before = predict(), old_rate = rate;
      rate *= before / seconds;
      if (predict() != before) continue;
      // Another rate bounds the prediction, so only a plain scaling is left.
      if (round > 0) rate = old_rate;
      return;
    }
  }

  absl::Status MeasureMemory() {
    const auto negation = [](int64_t count) {
      return absl::Substitute("ROOT y = negate(f32[$0] parameter(0))", count);
    };
    MESHLOOM_ASSIGN(overhead_, Time(negation(1)));
    const int64_t count = 32 << 20;
    MESHLOOM_ASSIGN(const double seconds, Time(negation(count)));
    Fit(target_.memory_bytes_per_second, Net(seconds),
        [&] { return KernelSeconds(target_, 8 * count); });
    report_(absl::StrFormat("memory: %.3g GB/s", 8e-9 * count / Net(seconds)));
    return absl::OkStatus();
  }

  absl::Status MeasureMatmul(ElementType type, double& flops, bool allow_tf32 = false) {
    if (flops == 0) return absl::OkStatus();
    const int64_t side = target_.is_cuda() ? 8192 : 1024;
    const ElementType result = IsInteger(type) || IsFloat8(type) ? ComputeType(type) : type;
    MESHLOOM_ASSIGN(
        const double seconds,
        Time(absl::Substitute("ROOT c = $1[$2,$2] dot($0[$2,$2] parameter(0), $0[$2,$2] "
                              "parameter(1)), lhs_contracting_dims={1}, "
                              "rhs_contracting_dims={$3}",
                              Name(type), Name(result), side, ByteWidth(type) == 1 ? 1 : 0),
             allow_tf32));
    const MatmulShape shape = {1, side, side, side, type, result, allow_tf32};
    Fit(flops, Net(seconds), [&] { return MatmulSeconds(target_, shape); });
    report_(absl::StrFormat("%s matmul: %.4g GFLOP/s", allow_tf32 ? "tf32" : Name(type),
                            2e-9 * side * side * side / Net(seconds)));
    return absl::OkStatus();
  }

  // Within each `span` devices, every one sends to the device `distance` on, `hops` times over.
  absl::StatusOr<double> TimeRing(int64_t span, int64_t distance, int64_t bytes, int hops) const {
    std::vector<std::string> pairs;
    for (int64_t from = 0; from < devices_ / span * span; ++from) {
      pairs.push_back(
          absl::StrCat("{", from, ",", from / span * span + (from + distance) % span, "}"));
    }
    std::string body = absl::Substitute("x0 = f32[$0] parameter(0)\n", bytes / 4);
    for (int hop = 0; hop < hops; ++hop) {
      // The barrier keeps the permutes from being composed into one.
      absl::SubstituteAndAppend(&body,
                                "y$0 = f32[$2] opt-barrier(x$0)\n"
                                "x$1 = collective-permute(y$0), source_target_pairs={$3}\n",
                                hop, hop + 1, bytes / 4, absl::StrJoin(pairs, ","));
    }
    MESHLOOM_ASSIGN(const double seconds, Time(body));
    return Net(seconds) / hops;
  }

  absl::Status MeasureLink(absl::string_view name, int64_t span, int64_t distance, Link& link) {
    constexpr double kLongEnoughSeconds = 0.03;
    constexpr int64_t kMaxBytes = 64 << 20;
    MESHLOOM_ASSIGN(const double latency, TimeRing(span, distance, 4, /*hops=*/16));
    int64_t bytes = 64 << 10;
    double seconds = 0;
    while (seconds < kLongEnoughSeconds && bytes < kMaxBytes) {
      bytes *= 4;
      MESHLOOM_ASSIGN(seconds, TimeRing(span, distance, bytes, /*hops=*/2));
    }
    link = {bytes / std::max(seconds - latency, seconds / 2),
            std::max(latency - target_.collective_launch_seconds, 0.0)};
    report_(absl::StrFormat("link %s: %.3g GB/s, %.3g us", name, link.bytes_per_second / 1e9,
                            latency * 1e6));
    return absl::OkStatus();
  }

  // Without the time that even an empty run takes.
  double Net(double seconds) const { return std::max(seconds - overhead_, seconds / 4); }

  const Hardware& hardware_;
  const LoadOptions& load_;
  absl::FunctionRef<void(absl::string_view)> report_;
  Target target_;
  int64_t devices_ = 1;
  double overhead_ = 0;
};

}  // namespace

absl::StatusOr<Target> Calibrate(const Hardware& hardware, std::optional<int64_t> devices,
                                 const LoadOptions& load,
                                 absl::FunctionRef<void(absl::string_view)> report) {
  if (hardware.backend == BackendKind::kReference) {
    return BadInput("calibrating needs the cpu or cuda backend");
  }
  // On a CPU, a node is a process: only there do devices read each other's memory.
  const int processes = load.cluster ? load.cluster->size() : 1;
  int64_t nodes = processes, natural = processes;
  if (hardware.backend == BackendKind::kCuda) {
    MESHLOOM_ASSIGN(const GpuInfo gpu, DetectGpu());
    nodes = CeilDiv(processes, load.cluster ? load.cluster->Neighbours().size() : 1);
    natural = std::max<int64_t>(nodes * gpu.count, processes);
  }
  const int64_t count = devices.value_or(natural);
  MESHLOOM_ASSIGN(Target target,
                  Calibrator(hardware, load, report).Measure(count, CeilDiv(count, nodes)));
  target.name += " (calibrated)";
  target.estimated = false;
  return target;
}

}  // namespace meshloom
