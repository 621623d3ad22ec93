#include "codegen/compact.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include "codegen/schedule/dependences.h"
#include "runtime/host/printer.h"
#include "runtime/host/steps.h"

namespace meshloom {
namespace {

class Compactor {
 public:
  explicit Compactor(HostProgram& program)
      : program_(program), buffer_numbers_(program.buffers.size(), -1) {}

  void Run() {
    Renumber(program_.steps);
    program_.kernels = std::move(kernels_);
    program_.buffers = std::move(buffers_);
  }

 private:
  void Renumber(Block& block) {
    for (Step& step : block) {
      Renumber(step);
      for (Block* inner : BlocksOf(step)) Renumber(*inner);
    }
  }

  void Renumber(Step& step) {
    step.id = program_.step_count++;
    ForEachMutableView(step, program_.kernels, [&](View& view) { KeepBuffer(view.buffer); });
    std::visit(
        [&](auto& action) {
          if constexpr (requires { action.buffer; }) KeepBuffer(action.buffer);
        },
        step.action);
    if (auto* launch = std::get_if<Launch>(&step.action)) KeepKernel(launch->kernel);
    if (auto* matmul = std::get_if<Matmul>(&step.action)) {
      for (MatrixProduct& product : matmul->products) {
        if (product.epilogue) KeepKernel(product.epilogue->kernel);
      }
    }
  }

  void KeepBuffer(BufferId& buffer) {
    BufferId& number = buffer_numbers_[buffer];
    if (number < 0) {
      number = buffers_.size();
      buffers_.push_back(std::move(program_.buffers[buffer]));
    }
    buffer = number;
  }

  // Each launch comes with a kernel of its own.
  void KeepKernel(int& number) {
    Kernel& kernel = program_.kernels[number];
    std::vector<int>& similar = by_text_[Print(kernel)];
    const auto same = std::ranges::find_if(similar, [&](int kept) {
      return kernels_[kept].parameters == kernel.parameters && kernels_[kept].body == kernel.body;
    });
    if (same != similar.end()) {
      number = *same;
      return;
    }
    similar.push_back(number = kernels_.size());
    absl::StrAppend(&kernel.name, "_", number);
    kernels_.push_back(std::move(kernel));
  }

  HostProgram& program_;
  std::vector<BufferId> buffer_numbers_;
  std::vector<Buffer> buffers_;
  std::vector<Kernel> kernels_;
  absl::flat_hash_map<std::string, std::vector<int>> by_text_;
};

}  // namespace

void Compact(HostProgram& program) { Compactor(program).Run(); }

}  // namespace meshloom
