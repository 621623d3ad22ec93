#include "runtime/host/statistics.h"

#include <algorithm>
#include <variant>

#include "ir/mesh/shards.h"
#include "runtime/host/steps.h"

namespace meshloom {
namespace {

// Nested trip counts can be astronomical; they stop at the largest number.
int64_t AddProduct(int64_t sum, int64_t a, int64_t b) {
  int64_t result = 0;
  const bool overflow =
      __builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(sum, result, &result);
  return overflow ? INT64_MAX : result;
}

void ForEachRun(const Block& block, int64_t runs,
                absl::FunctionRef<void(const Step&, int64_t)> visit) {
  for (const Step& step : block) {
    visit(step, runs);
    for (const Block* inner : BlocksOf(step)) {
      ForEachRun(*inner, AddProduct(0, runs, TripsOf(step)), visit);
    }
  }
}

// Devices differ only in the permutes that they take part in.
int64_t BusiestDevice(const HostProgram& program) {
  Dims permuted(program.device_count);
  ForEachRun(program.steps, 1, [&](const Step& step, int64_t runs) {
    const auto* collective = std::get_if<Collective>(&step.action);
    if (collective == nullptr) return;
    for (const Transfer& transfer : collective->transfers) {
      const int64_t bytes = SentBytes(*collective, transfer);
      for (const auto& [source, target] : transfer.pairs) {
        if (source != target) permuted[source] = AddProduct(permuted[source], runs, bytes);
      }
    }
  });
  return std::ranges::max_element(permuted) - permuted.begin();
}

class Counter {
 public:
  explicit Counter(const HostProgram& program)
      : program_(program), busiest_(BusiestDevice(program)) {}

  // Of one run of the block.
  Statistics Count(const Block& block) const {
    Statistics total;
    for (const Step& step : block) {
      Statistics own = CountOwn(step);
      const bool is_branch = std::holds_alternative<Branch>(step.action);
      for (const Block* inner : BlocksOf(step)) {
        const Statistics inside = Count(*inner);
        for (const auto figure : kPerRun) {
          own.*figure = is_branch ? std::max(own.*figure, inside.*figure)
                                  : AddProduct(own.*figure, TripsOf(step), inside.*figure);
        }
      }
      for (const auto figure : kPerRun) total.*figure = AddProduct(total.*figure, 1, own.*figure);
    }
    return total;
  }

  void Visit(const Block& block, int64_t runs, bool on_busiest_path,
             absl::FunctionRef<void(const CountedStep&)> visit) const {
    for (const Step& step : block) {
      visit({step, runs, AddProduct(0, runs, SentBy(step)), on_busiest_path});
      const std::vector<const Block*> blocks = BlocksOf(step);
      Dims sent(blocks.size());
      const bool is_branch = std::holds_alternative<Branch>(step.action);
      for (size_t i = 0; is_branch && i < sent.size(); ++i) sent[i] = Count(*blocks[i]).sent_bytes;
      const size_t busiest = std::ranges::max_element(sent) - sent.begin();
      for (size_t i = 0; i < blocks.size(); ++i) {
        Visit(*blocks[i], AddProduct(0, runs, TripsOf(step)),
              on_busiest_path && (!is_branch || i == busiest), visit);
      }
    }
  }

 private:
  static constexpr int64_t Statistics::* kPerRun[] = {
      &Statistics::kernels,     &Statistics::matmuls,    &Statistics::flops,
      &Statistics::collectives, &Statistics::sent_bytes, &Statistics::host_copy_bytes};

  Statistics CountOwn(const Step& step) const {
    const auto* copy = std::get_if<HostCopy>(&step.action);
    return {.kernels = std::holds_alternative<Launch>(step.action),
            .matmuls = std::holds_alternative<Matmul>(step.action),
            .flops = static_cast<int64_t>(std::min(WorkOf(step, program_.kernels).flops, 0x1p62)),
            .collectives = std::holds_alternative<Collective>(step.action),
            .sent_bytes = SentBy(step),
            .host_copy_bytes = copy != nullptr ? copy->to.byte_size() : 0};
  }

  int64_t SentBy(const Step& step) const {
    const auto* collective = std::get_if<Collective>(&step.action);
    if (collective == nullptr) return 0;
    const auto sends = [&](const DevicePair& pair) {
      return pair.source == busiest_ && pair.target != busiest_;
    };
    int64_t bytes = 0;
    for (const Transfer& transfer : collective->transfers) {
      if (collective->kind != Collective::Kind::kPermute ||
          std::ranges::any_of(transfer.pairs, sends)) {
        bytes = AddProduct(bytes, 1, SentBytes(*collective, transfer));
      }
    }
    return bytes;
  }

  const HostProgram& program_;
  const int64_t busiest_;
};

}  // namespace

int64_t SentBytes(const Collective& collective, const Transfer& transfer) {
  return SentBytes(collective.kind, collective.groups.group_size(),
                   CountedBytes(collective, transfer));
}

void ForEachCountedStep(const HostProgram& program,
                        absl::FunctionRef<void(const CountedStep&)> visit) {
  Counter(program).Visit(program.steps, 1, /*on_busiest_path=*/true, visit);
}

Statistics CountStatistics(const HostProgram& program) {
  Statistics statistics = Counter(program).Count(program.steps);
  statistics.devices = program.device_count;
  statistics.windowed_loops = program.windowed_loops;
  statistics.temp_bytes = program.arena_bytes;
  statistics.workspace_bytes = program.workspace_bytes;
  statistics.host_bytes = program.host_arena_bytes;
  const auto count_in = [&](MemorySpace space, int64_t& on_device) -> int64_t& {
    return space == MemorySpace::kHost ? statistics.host_bytes : on_device;
  };
  for (const ArraySpec& argument : program.signature.arguments) {
    count_in(argument.space, statistics.argument_bytes) += ShardShape(argument).byte_size();
  }
  for (const Buffer& buffer : program.buffers) {
    if (buffer.kind == Buffer::Kind::kResult) {
      count_in(buffer.space, statistics.result_bytes) += buffer.bytes;
    }
    if (buffer.kind == Buffer::Kind::kConstant) statistics.constant_bytes += buffer.bytes;
  }
  return statistics;
}

}  // namespace meshloom
