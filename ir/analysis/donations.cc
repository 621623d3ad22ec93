#include "ir/analysis/donations.h"

#include <algorithm>
#include <utility>

namespace meshloom {
namespace {

// What an argument and a result must have in common.
using Memory = std::pair<Shape, MemorySpace>;

std::vector<Memory> InSpaces(const std::vector<Shape>& shapes, DimSpan on_host) {
  std::vector<Memory> arrays;
  for (const Shape& shape : shapes) arrays.emplace_back(shape, MemorySpace::kDevice);
  for (const int64_t i : on_host) arrays[i].second = MemorySpace::kHost;
  return arrays;
}

template <typename Array>
std::vector<Donation> MatchDonations(const Module& module, const std::vector<Array>& arguments,
                                     const std::vector<Array>& results) {
  std::vector<Donation> requests = module.donations;
  std::ranges::stable_partition(requests, [](const Donation& each) { return each.result >= 0; });
  std::vector<Donation> matched;
  std::vector<bool> taken(results.size());
  std::vector<bool> given(arguments.size());
  for (const Donation& request : requests) {
    const Array& shape = arguments[request.argument];
    const int64_t end = request.result >= 0 ? request.result + 1 : results.size();
    for (int64_t result = std::max<int64_t>(request.result, 0); result < end; ++result) {
      if (taken[result] || given[request.argument] || results[result] != shape) continue;
      taken[result] = given[request.argument] = true;
      matched.push_back({request.argument, result});
    }
  }
  return matched;
}

}  // namespace

std::vector<Donation> DonatedBuffers(const Module& module) {
  std::vector<Shape> arguments;
  for (const Instruction* each : module.entry()->parameters()) arguments.push_back(each->shape);
  return MatchDonations(module, InSpaces(arguments, module.host_arguments),
                        InSpaces(module.entry()->root()->shape.Arrays(), module.host_results));
}

std::vector<Donation> Feedback(const Module& module) {
  const Signature signature = SignatureOf(module);
  const auto shapes = [](const std::vector<ArraySpec>& specs) {
    std::vector<Shape> found;
    for (const ArraySpec& spec : specs) found.push_back(spec.shape);
    return found;
  };
  return MatchDonations(module, shapes(signature.arguments), shapes(signature.results));
}

}  // namespace meshloom
