#include "runtime/verifier/verifier.h"

#include <string>

#include <absl/container/flat_hash_set.h>

#include "ir/limits.h"
#include "runtime/host/printer.h"
#include "runtime/verifier/rules.h"

namespace meshloom {
namespace host_rules {
namespace {

absl::Status CheckAll(const HostProgram& program) {
  MESHLOOM_TRY(CheckInterface(program));
  std::vector<KernelNeeds> needs;
  absl::flat_hash_set<absl::string_view> names;
  for (const Kernel& kernel : program.kernels) {
    absl::StatusOr<KernelNeeds> need = CheckKernel(kernel);
    if (!names.insert(kernel.name).second) need = InternalError("its name is not unique");
    if (!need.ok()) return InternalError("kernel ", kernel.name, ": ", need.status().message());
    needs.push_back(*std::move(need));
  }
  MESHLOOM_TRY(CheckSteps(program, needs));
  MESHLOOM_TRY(CheckLifetimes(program));
  return CheckStreamOrder(program);
}

}  // namespace

absl::Status AtStep(const Step& step, const HostProgram& program, const absl::Status& status) {
  if (status.ok()) return status;
  const std::string source = SourceOp(step);
  return InternalError(status.message(), "\n  in step ", step.id, " on ", Name(step.stream), ": ",
                       StepText(step, program), source.empty() ? "" : "\n  from ", source);
}

}  // namespace host_rules

absl::Status Verify(const HostProgram& program, Remarks& warnings) {
  if (const absl::Status status = host_rules::CheckAll(program); !status.ok()) {
    return InternalError("invalid host program: ", status.message());
  }
  host_rules::WarnOfDivergence(program, warnings);
  return absl::OkStatus();
}

}  // namespace meshloom
