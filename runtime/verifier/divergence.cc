// All devices run one program, so their collectives match unless a predicate that depends on data
// sends them different ways. This follows which devices are known to hold equal contents.

#include <algorithm>
#include <map>
#include <utility>
#include <variant>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/mesh/sharding.h"
#include "runtime/host/printer.h"
#include "runtime/host/steps.h"
#include "runtime/verifier/rules.h"

namespace meshloom::host_rules {
namespace {

// Names a division of the devices into classes that agree on something.
using Agreement = int;
constexpr Agreement kEveryone = 0;

class Agreements {
 public:
  explicit Agreements(int64_t device_count) : device_count_(device_count) {
    By([](int64_t /*device*/) { return Dims(); });
  }

  // Devices agree if their keys are equal.
  Agreement By(absl::FunctionRef<Dims(int64_t device)> key) {
    absl::flat_hash_map<Dims, int64_t> numbers;
    Dims classes;
    for (int64_t device = 0; device < device_count_; ++device) {
      classes.push_back(numbers.try_emplace(key(device), numbers.size()).first->second);
    }
    const auto [entry, is_new] = names_.try_emplace(classes, classes_.size());
    if (is_new) classes_.push_back(std::move(classes));
    return entry->second;
  }

  Agreement Both(Agreement a, Agreement b) {
    if (a == b || a == kEveryone || b == kEveryone) return std::max(a, b);
    if (!both_.contains({a, b})) {
      both_[{a, b}] = By([&](int64_t device) { return Dims{Class(a, device), Class(b, device)}; });
    }
    return both_[{a, b}];
  }

  Agreement On(const HostExpr& expr) {
    if (!expr.DependsOnDevice()) return kEveryone;
    if (expr.DependsOnCounters()) return Both(On(expr.operand(0)), On(expr.operand(1)));
    return By([&](int64_t device) { return Dims{expr.table()[device]}; });
  }

  int64_t Class(Agreement agreement, int64_t device) const { return classes_[agreement][device]; }

 private:
  int64_t device_count_;
  std::vector<Dims> classes_;
  absl::flat_hash_map<Dims, Agreement> names_;
  absl::flat_hash_map<std::pair<Agreement, Agreement>, Agreement> both_;
};

bool DependsOnData(const Step& step) {
  const auto* loop = std::get_if<Loop>(&step.action);
  return loop != nullptr ? !loop->trips : std::holds_alternative<Branch>(step.action);
}

bool HasConditionalCollective(const Block& block, bool conditional) {
  return std::ranges::any_of(block, [&](const Step& step) {
    return (conditional && std::holds_alternative<Collective>(step.action)) ||
           std::ranges::any_of(BlocksOf(step), [&](const Block* inner) {
             return HasConditionalCollective(*inner, conditional || DependsOnData(step));
           });
  });
}

class DivergenceFinder {
 public:
  explicit DivergenceFinder(const HostProgram& program)
      : program_(program), agreements_(program.device_count) {}

  // Walks the program until what each loop carries round stops changing.
  std::vector<const Step*> Find() {
    do {
      changed_ = false;
      divergent_.clear();
      contents_.assign(program_.buffers.size(), kEveryone);
      Walk(program_.steps, kEveryone);
    } while (changed_);
    return divergent_;
  }

 private:
  struct Carried {
    std::vector<Agreement> contents;
    Agreement path = kEveryone;
  };

  // `path` says which devices reach the block together.
  void Walk(const Block& block, Agreement path) {
    for (const Step& step : block) {
      if (const auto* upload = std::get_if<Upload>(&step.action)) {
        contents_[upload->buffer] = OfShards(program_.signature.arguments[upload->argument]);
      } else if (const auto* allocate = std::get_if<Allocate>(&step.action)) {
        contents_[allocate->buffer] = kEveryone;
      } else if (const auto* collective = std::get_if<Collective>(&step.action)) {
        if (!StaysTogether(*collective, path)) divergent_.push_back(&step);
        for (const Transfer& transfer : collective->transfers)
          Exchange(*collective, transfer, path);
      } else if (const auto* loop = std::get_if<Loop>(&step.action)) {
        WalkLoop(*loop, carried_[step.id], path);
      } else if (const auto* branch = std::get_if<Branch>(&step.action)) {
        WalkBranches(*branch, agreements_.Both(path, Read(branch->selector)));
      } else if (const TileKernel* tiles = TilesOf(step)) {
        Compute(std::get<Launch>(step.action), *tiles, path);
      } else {
        Compute(step, path);
      }
    }
  }

  const TileKernel* TilesOf(const Step& step) const {
    const auto* launch = std::get_if<Launch>(&step.action);
    return launch ? std::get_if<TileKernel>(&program_.kernels[launch->kernel].body) : nullptr;
  }

  // Returns whether `into` changed.
  bool Join(std::vector<Agreement>& into, const std::vector<Agreement>& other) {
    const std::vector<Agreement> before = into;
    into.resize(contents_.size());
    for (size_t i = 0; i < other.size(); ++i) into[i] = agreements_.Both(into[i], other[i]);
    return into != before;
  }

  void WalkLoop(const Loop& loop, Carried& carried, Agreement path) {
    Join(contents_, carried.contents);
    path = agreements_.Both(path, carried.path);
    Walk(loop.condition, path);
    if (!loop.trips) path = agreements_.Both(path, Read(*loop.predicate));
    changed_ |= std::exchange(carried.path, path) != path;
    const std::vector<Agreement> at_exit = contents_;
    Walk(loop.body, path);
    changed_ |= Join(carried.contents, contents_);
    Join(contents_, at_exit);
  }

  void WalkBranches(const Branch& branch, Agreement path) {
    const std::vector<Agreement> before = contents_;
    std::vector<Agreement> after;
    for (const Block& block : branch.branches) {
      contents_ = before;
      Walk(block, path);
      Join(after, contents_);
    }
    contents_ = std::move(after);
  }

  Agreement OfShards(const ArraySpec& spec) {
    if (spec.sharding == nullptr) return kEveryone;
    return agreements_.By([&](int64_t device) {
      const Dims alone = {-1 - device};
      return spec.sharding->unreduced.empty() ? spec.sharding->TileOf(device).value_or(alone)
                                              : alone;
    });
  }

  Agreement Read(const View& view) {
    return agreements_.Both(contents_[view.buffer], agreements_.On(view.offset));
  }

  void Write(const View& view, Agreement value, Agreement path) {
    const bool whole = view.is_dense() && view.byte_size() == program_.buffers[view.buffer].bytes;
    value = agreements_.Both(value, path);
    contents_[view.buffer] = whole ? value : agreements_.Both(value, Read(view));
  }

  // Every output depends on every input.
  void Compute(const Step& step, Agreement path) {
    Agreement inputs = kEveryone;
    ForEachView(step, program_.kernels, [&](const View& view, Access access) {
      if (access != Access::kWrite) inputs = agreements_.Both(inputs, Read(view));
    });
    for (const Launch* launch : LaunchesOf(step)) {
      for (const HostExpr& scalar : launch->scalars) {
        inputs = agreements_.Both(inputs, agreements_.On(scalar));
      }
    }
    ForEachView(step, program_.kernels, [&](const View& view, Access access) {
      if (access != Access::kRead) Write(view, inputs, path);
    });
  }

  // Value by value, because a predicate often shares its kernel with sharded data.
  void Compute(const Launch& launch, const TileKernel& kernel, Agreement path) {
    std::map<int, Agreement> stored;
    for (const TileProgram& section : kernel.sections) {
      std::vector<Agreement> values;
      for (const Value& value : section.values) {
        Agreement agreement = kEveryone;
        if (const auto* load = std::get_if<LoadOp>(&value.op)) {
          agreement = Read(launch.arguments[load->from.parameter]);
        } else if (const auto* scalar = std::get_if<ScalarOp>(&value.op)) {
          agreement = agreements_.On(launch.scalars[scalar->index]);
        }
        for (const ValueId operand : OperandsOf(value, section.reductions)) {
          agreement = agreements_.Both(agreement, values[operand]);
        }
        values.push_back(agreement);
      }
      for (const auto& [to, value] : section.stores) {
        Agreement& agreement = stored[to.parameter];
        agreement = agreements_.Both(agreement, values[value]);
        if (to.dynamic == kNoValue) continue;
        agreement = agreements_.Both(agreement, values[to.dynamic]);
        agreement = agreements_.Both(agreement, Read(launch.arguments[to.parameter]));
      }
    }
    for (const auto& [parameter, value] : stored) Write(launch.arguments[parameter], value, path);
  }

  void Exchange(const Collective& collective, const Transfer& transfer, Agreement path) {
    const Agreement sent = Read(transfer.send);
    std::vector<Dims> keys(program_.device_count);
    for (const auto& [source, target] : transfer.pairs) {
      keys[target] = {agreements_.Class(sent, source)};
    }
    if (collective.kind != Collective::Kind::kPermute) {
      const bool by_rank = collective.kind == Collective::Kind::kReduceScatter ||
                           collective.kind == Collective::Kind::kAllToAll;
      absl::flat_hash_map<Dims, int64_t> inputs;
      for (const Dims& group : collective.groups.groups()) {
        Dims classes;
        for (const int64_t device : group) classes.push_back(agreements_.Class(sent, device));
        const int64_t input = inputs.try_emplace(classes, inputs.size()).first->second;
        for (int64_t rank = 0; rank < group.size(); ++rank) {
          // The rows that a ragged exchange leaves alone are the device's own.
          keys[group[rank]] =
              collective.ragged_lists ? Dims{group[rank]} : Dims{input, by_rank ? rank : 0};
        }
      }
    }
    Write(transfer.receive, agreements_.By([&](int64_t device) { return keys[device]; }), path);
  }

  bool StaysTogether(const Collective& collective, Agreement path) const {
    const auto together = [&](int64_t a, int64_t b) {
      return agreements_.Class(path, a) == agreements_.Class(path, b);
    };
    bool all = true;
    for (const Transfer& transfer : collective.transfers) {
      for (const auto& [source, target] : transfer.pairs) all &= together(source, target);
    }
    if (collective.kind == Collective::Kind::kPermute) return all;
    for (const Dims& group : collective.groups.groups()) {
      for (const int64_t device : group) all &= together(device, group.front());
    }
    return all;
  }

  const HostProgram& program_;
  Agreements agreements_;
  std::vector<Agreement> contents_;  // By buffer.
  std::map<int, Carried> carried_;   // By loop.
  std::vector<const Step*> divergent_;
  bool changed_ = false;
};

}  // namespace

void WarnOfDivergence(const HostProgram& program, Remarks& warnings) {
  if (!HasConditionalCollective(program.steps, /*conditional=*/false)) return;
  for (const Step* step : DivergenceFinder(program).Find()) {
    warnings.push_back(
        {.kind = Remark::Kind::kWarning,
         .pass = "verify",
         .origin = step->origin,
         .message = absl::StrCat("this ", StepTitle(*step, program),
                                 " is under a condition that may differ between its devices, and "
                                 "hangs if it does; reduce the condition across them first")});
  }
}

}  // namespace meshloom::host_rules
