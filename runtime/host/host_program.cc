#include "runtime/host/host_program.h"

namespace meshloom {
namespace {

using ViewVisitor = absl::FunctionRef<void(const View&, Access)>;

void VisitLaunch(const Launch& launch, absl::Span<const Kernel> kernels, ViewVisitor visit) {
  const Kernel& kernel = kernels[launch.kernel];
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    visit(launch.arguments[i], kernel.parameters[i].access);
  }
}

void VisitProduct(const MatrixProduct& product, absl::Span<const Kernel> kernels,
                  ViewVisitor visit) {
  visit(product.lhs, Access::kRead);
  visit(product.rhs, Access::kRead);
  if (product.out) visit(*product.out, Access::kWrite);
  for (const auto* view :
       {&product.lhs_scale, &product.rhs_scale, &product.addend, &product.bias}) {
    if (*view) visit(**view, Access::kRead);
  }
  if (product.epilogue) VisitLaunch(*product.epilogue, kernels, visit);
}

}  // namespace

void ForEachView(const Step& step, absl::Span<const Kernel> kernels, ViewVisitor visit) {
  if (const auto* launch = std::get_if<Launch>(&step.action)) {
    VisitLaunch(*launch, kernels, visit);
  } else if (const auto* matmul = std::get_if<Matmul>(&step.action)) {
    for (const MatrixProduct& product : matmul->products) VisitProduct(product, kernels, visit);
  } else if (const auto* collective = std::get_if<Collective>(&step.action)) {
    for (const Transfer& transfer : collective->transfers) {
      visit(transfer.send, Access::kRead);
      visit(transfer.receive, collective->ragged_lists ? Access::kReadWrite : Access::kWrite);
    }
    if (collective->ragged_lists) visit(*collective->ragged_lists, Access::kRead);
  } else if (const auto* copy = std::get_if<HostCopy>(&step.action)) {
    visit(copy->from, Access::kRead);
    visit(copy->to, Access::kWrite);
  } else if (const auto* call = std::get_if<CustomCall>(&step.action)) {
    for (const View& input : call->inputs) visit(input, Access::kRead);
    for (const View& output : call->outputs) visit(output, Access::kWrite);
  } else if (const auto* loop = std::get_if<Loop>(&step.action); loop && loop->predicate) {
    visit(*loop->predicate, Access::kRead);
  } else if (const auto* branch = std::get_if<Branch>(&step.action)) {
    visit(branch->selector, Access::kRead);
  }
}

void ForEachStep(const Block& block, absl::FunctionRef<void(const Step&)> visit) {
  for (const Step& step : block) ForEachNestedStep(step, visit);
}

void ForEachNestedStep(const Step& step, absl::FunctionRef<void(const Step&)> visit) {
  visit(step);
  if (const auto* loop = std::get_if<Loop>(&step.action)) {
    ForEachStep(loop->condition, visit);
    ForEachStep(loop->body, visit);
  } else if (const auto* branch = std::get_if<Branch>(&step.action)) {
    for (const Block& inner : branch->branches) ForEachStep(inner, visit);
  }
}

}  // namespace meshloom
