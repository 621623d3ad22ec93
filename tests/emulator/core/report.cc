#include "tests/emulator/core/report.h"

#include <iterator>

#include <nlohmann/json.hpp>

namespace meshloom::emulator {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kReportVersion = 1;

Json Describe(const GpuCounts& gpu) {
  return {{"launches", gpu.kernel_launches + gpu.copies + gpu.fills},
          {"kernel_launches", gpu.kernel_launches},
          {"copies", gpu.copies},
          {"fills", gpu.fills},
          {"peer_copies", gpu.peer_copies},
          {"uploads", gpu.uploads},
          {"downloads", gpu.downloads},
          {"matmuls", gpu.matmuls},
          {"collectives", gpu.collectives},
          {"nccl_threads", gpu.nccl_threads},
          {"graph_launches", gpu.graph_launches},
          {"sent_bytes", gpu.sent_bytes},
          {"peak_bytes", gpu.peak_bytes},
          {"pinned_bytes", gpu.pinned_bytes}};
}

Json Describe(const GlobalCounts& counts) {
  Json widths = Json::object();
  uint64_t bytes = 0;
  for (size_t i = 0; i < std::size(counts.accesses_by_width); ++i) {
    if (counts.accesses_by_width[i] == 0) continue;
    widths[std::to_string(1 << i)] = counts.accesses_by_width[i];
    bytes += counts.accesses_by_width[i] << i;
  }
  return {{"requests", counts.requests},
          {"sectors", counts.sectors},
          {"bytes", bytes},
          {"distinct_bytes", counts.distinct_bytes},
          {"widths", widths}};
}

Json Describe(const KernelCounts& kernel) {
  return {{"launches", kernel.launches},
          {"warp_instructions", kernel.warp_instructions},
          {"loads", Describe(kernel.loads)},
          {"stores", Describe(kernel.stores)},
          {"shared",
           {{"requests", kernel.shared.requests},
            {"conflicts", kernel.shared.conflicts},
            {"worst_ways", kernel.shared.worst_ways}}},
          {"multiply_adds",
           {{"tensor", kernel.multiply_adds.tensor}, {"scalar", kernel.multiply_adds.scalar}}}};
}

}  // namespace

std::string Report::ToJson() const {
  Json json = {{"version", kReportVersion},
               {"violations", violations},
               {"gpus", Json::array()},
               {"kernels", Json::object()}};
  for (const GpuCounts& gpu : gpus) json["gpus"].push_back(Describe(gpu));
  for (const auto& [name, kernel] : kernels) json["kernels"][name] = Describe(kernel);
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace meshloom::emulator
