// Each step by itself: its ids exist, its views are inside their buffers, and it suits its kernel.

#include "runtime/host/steps.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "ir/limits.h"
#include "runtime/host/overlap.h"
#include "runtime/host/printer.h"
#include "runtime/verifier/offset_range.h"
#include "runtime/verifier/rules.h"

namespace meshloom::host_rules {
namespace {

class StepChecker {
 public:
  StepChecker(const HostProgram& program, absl::Span<const KernelNeeds> needs)
      : program_(program),
        needs_(needs),
        id_taken_(program.step_count),
        writable_(program.buffers.size()) {
    std::vector<bool> donated(program.signature.arguments.size());
    for (const Donation& donation : program.donations) donated[donation.argument] = true;
    for (BufferId id = 0; id < writable_.size(); ++id) {
      writable_[id] = program.buffers[id].kind != Buffer::Kind::kConstant;
    }
    for (const Step& step : program.steps) {
      if (const auto* upload = std::get_if<Upload>(&step.action)) {
        writable_[upload->buffer] = donated[upload->argument];
      }
    }
  }

  absl::Status Check(const Block& block) {
    for (const Step& step : block) {
      MESHLOOM_TRY(AtStep(step, program_, Check(step)));
      ++depth_;
      if (const auto* loop = std::get_if<Loop>(&step.action)) {
        MESHLOOM_TRY(Check(loop->condition));
        MESHLOOM_TRY(Check(loop->body));
        loops_.pop_back();
      } else {
        for (const Block* inner : BlocksOf(step)) MESHLOOM_TRY(Check(*inner));
      }
      --depth_;
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const Upload& /*upload*/) const { return CheckOutermost(); }
  absl::Status operator()(const Download& /*download*/) const { return CheckOutermost(); }
  absl::Status operator()(const Allocate& step) const { return CheckTemporary(step.buffer); }
  absl::Status operator()(const Free& step) const { return CheckTemporary(step.buffer); }
  absl::Status operator()(const Record& record) const { return CheckEvent(record.event); }
  absl::Status operator()(const Wait& wait) const { return CheckEvent(wait.event); }

  absl::Status operator()(const Launch& launch) const {
    if (needs_[launch.kernel].takes_accumulator) return InternalError("it launches an epilogue");
    return CheckLaunch(launch);
  }

  absl::Status operator()(const Matmul& matmul) const {
    if (matmul.products.empty()) return InternalError("it has no product");
    for (const MatrixProduct& product : matmul.products) {
      MESHLOOM_TRY(CheckProduct(product, program_.kernels));
      if (product.epilogue) MESHLOOM_TRY(CheckLaunch(*product.epilogue));
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const Collective& collective) const {
    return CheckCollective(collective, program_);
  }

  absl::Status operator()(const HostCopy& copy) const {
    if (copy.from.type != copy.to.type || copy.from.dims != copy.to.dims ||
        copy.to.element_count() == 0) {
      return InternalError("its views differ in shape, or are empty");
    }
    if (!program_.OnHost(copy.from.buffer) && !program_.OnHost(copy.to.buffer)) {
      return InternalError("neither view is in host memory");
    }
    return MayOverlap(copy.from, copy.to) ? InternalError("its views overlap") : absl::OkStatus();
  }

  absl::Status operator()(const CustomCall& call) const {
    const bool dense = std::ranges::all_of(call.inputs, &View::is_dense) &&
                       std::ranges::all_of(call.outputs, &View::is_dense);
    return dense ? absl::OkStatus() : InternalError("a view is not dense");
  }

  absl::Status operator()(const Loop& loop) const {
    if (loop.trips ? *loop.trips < 0 : !loop.predicate) {
      return InternalError("it needs a number of trips or a predicate");
    }
    return loop.predicate ? CheckScalar(*loop.predicate, ElementType::kPred) : absl::OkStatus();
  }

  absl::Status operator()(const Branch& branch) const {
    if (branch.branches.empty()) return InternalError("it has no branch");
    return CheckScalar(branch.selector, ElementType::kS32);
  }

 private:
  absl::Status Check(const Step& step) {
    if (!InRange(step.id, id_taken_.size()) || id_taken_[step.id]) {
      return InternalError("its id is out of range or not unique");
    }
    id_taken_[step.id] = true;
    if (depth_ > 2 * kMaxNesting) return InternalError("it is nested too deeply");
    if (const auto* loop = std::get_if<Loop>(&step.action)) MESHLOOM_TRY(Enter(*loop));
    for (const Launch* launch : LaunchesOf(step)) MESHLOOM_TRY(CheckCounts(*launch));
    absl::Status status;
    ForEachView(step, program_.kernels, [&](const View& view, Access access) {
      if (status.ok()) status = CheckView(view, access);
      if (status.ok() && program_.OnHost(view.buffer) &&
          !std::holds_alternative<HostCopy>(step.action)) {
        status = InternalError(ViewText(view), " is in host memory, which only copies may touch");
      }
    });
    MESHLOOM_TRY(status);
    return std::visit(*this, step.action);
  }

  absl::Status Enter(const Loop& loop) {
    if (!InRange(loop.counter, program_.counter_count) ||
        std::ranges::count(loops_, loop.counter, &LoopScope::counter) > 0) {
      return InternalError("its counter is out of range, or that of a loop around it");
    }
    loops_.push_back({loop.counter, loop.trips});
    return absl::OkStatus();
  }

  absl::Status CheckOutermost() const {
    return depth_ == 0 ? absl::OkStatus() : InternalError("it is under control flow");
  }

  absl::Status CheckTemporary(BufferId id) const {
    const bool temporary = InRange(id, program_.buffers.size()) &&
                           program_.buffers[id].kind == Buffer::Kind::kTemporary;
    return temporary ? absl::OkStatus() : InternalError("b", id, " is not a temporary");
  }

  absl::Status CheckEvent(int event) const {
    return InRange(event, program_.event_count) ? absl::OkStatus()
                                                : InternalError("there is no such event");
  }

  static absl::Status CheckScalar(const View& view, ElementType type) {
    if (view.type == type && view.element_count() == 1) return absl::OkStatus();
    return InternalError("it must read back one ", Name(type));
  }

  absl::Status CheckExpr(const HostExpr& expr) const {
    if (IsWellFormed(expr, program_.device_count, loops_)) return absl::OkStatus();
    return InternalError(expr.ToString(), " lacks a device, or reads a counter outside its loop");
  }

  absl::Status CheckView(const View& view, Access access) const {
    const auto is_size = [](int64_t size) { return InRange(size, kMaxElements + 1); };
    const auto fault = [&view](const auto&... parts) {
      return InternalError("the view ", ViewText(view), " ", parts...);
    };
    if (!InRange(view.buffer, program_.buffers.size()) || BitWidth(view.type) < 8 ||
        view.dims.size() != view.strides.size() || !std::ranges::all_of(view.dims, is_size) ||
        !std::ranges::all_of(view.strides, is_size) || !CheckLimits({view.type, view.dims}).ok()) {
      return fault("is malformed");
    }
    MESHLOOM_TRY(CheckExpr(view.offset));
    if (view.element_count() == 0) return absl::OkStatus();
    if (access != Access::kRead && !writable_[view.buffer]) {
      return fault("writes a constant, or an argument that is not donated");
    }
    if (view.offset.KnownDivisor() % ByteWidth(view.type) != 0) return fault("is misaligned");
    const int64_t bytes = program_.buffers[view.buffer].bytes;
    if (!StaysWithin(view.offset, bytes - ByteExtent(view), program_.device_count, loops_)) {
      return fault("reaches outside its buffer of ", bytes, " bytes");
    }
    return absl::OkStatus();
  }

  absl::Status CheckCounts(const Launch& launch) const {
    if (!InRange(launch.kernel, needs_.size())) return InternalError("there is no such kernel");
    const Kernel& kernel = program_.kernels[launch.kernel];
    if (launch.arguments.size() != kernel.parameters.size() ||
        launch.scalars.size() != kernel.scalar_count) {
      return InternalError("the kernel takes ", kernel.parameters.size(), " views and ",
                           kernel.scalar_count, " scalars");
    }
    return absl::OkStatus();
  }

  absl::Status CheckLaunch(const Launch& launch) const {
    const KernelNeeds& needs = needs_[launch.kernel];
    for (size_t i = 0; i < launch.arguments.size(); ++i) {
      const View& view = launch.arguments[i];
      const KernelParameter& parameter = program_.kernels[launch.kernel].parameters[i];
      if (view.type != parameter.type) return InternalError("p", i, " is ", Name(parameter.type));
      if (view.offset.KnownDivisor() % parameter.alignment != 0) {
        return InternalError("p", i, " must be aligned to ", parameter.alignment, " bytes");
      }
      if (needs.dense && !view.is_dense()) return InternalError("p", i, " must be dense");
      if (needs.reach[i] * ByteWidth(view.type) > ByteExtent(view)) {
        return InternalError("the kernel accesses element ", needs.reach[i] - 1, " of p", i,
                             ", which is outside the view");
      }
    }
    for (const HostExpr& scalar : launch.scalars) MESHLOOM_TRY(CheckExpr(scalar));
    return absl::OkStatus();
  }

  const HostProgram& program_;
  absl::Span<const KernelNeeds> needs_;
  std::vector<bool> id_taken_;
  std::vector<bool> writable_;
  std::vector<LoopScope> loops_;
  int depth_ = 0;
};

}  // namespace

absl::Status CheckSteps(const HostProgram& program, absl::Span<const KernelNeeds> needs) {
  return StepChecker(program, needs).Check(program.steps);
}

}  // namespace meshloom::host_rules
