#include <algorithm>
#include <utility>

#include "ir/verifier.h"
#include "passes/dce.h"
#include "tests/random/generator/scope.h"
#include "tests/random/trial.h"

namespace meshloom::random_programs {
namespace {

// Besides the main mesh, sometimes another over all the devices, a few of them or just one.
std::vector<MeshPtr> AnyMeshes(Draw& draw, int64_t devices) {
  std::vector<MeshPtr> meshes = {
      draw.Grid(draw.Chance(0.1) ? draw.Permutation(devices) : Sequence(0, devices))};
  if (draw.Chance(0.25)) meshes.push_back(draw.Grid(Sequence(0, devices)));
  if (draw.Chance(0.15)) meshes.push_back(draw.Grid(draw.Permutation(devices)));
  if (draw.Chance(0.1)) meshes.push_back(draw.Grid(draw.Choose(devices, draw.Integer(1, devices))));
  return meshes;
}

// Everything that nothing reads, and a few values that something does.
Instructions Results(Scope& s) {
  RemoveDeadInstructions(s.b.computation());
  Instructions results;
  for (const Value& value : s.values()) {
    if (value.op->users().size() > 1 && !s.draw.Chance(0.1)) continue;
    const bool constrained = s.draw.Chance(0.5);
    Instruction* result = value.real() ? s.BitsOf(value) : value.op;
    results.push_back(constrained ? s.Constrain(result, s.AnyLayout(result->shape)) : result);
  }
  return results;
}

Instructions ExactResults(Scope& s) {
  const ElementType type = s.draw.Type();
  s.Keep(s.Parameter(Shape(type, s.draw.Sizes(s.draw.OneOf({1, 2, 2, 2, 3, 3, 4}))), -4, 4,
                     /*real=*/true));
  s.Grow(s.draw.OneOf({2, 4, 6, 9, 14}));

  // Holds every value while what the makers abandoned is cleared away.
  Instructions all;
  for (const Value& value : s.values()) all.push_back(value.op);
  s.b.computation().set_root(s.b.Tuple(all));
  return Results(s);
}

void DonateSome(Draw& draw, Module& module) {
  const Signature signature = SignatureOf(module);
  std::vector<char> taken(signature.results.size());
  for (int64_t argument : draw.Subset(signature.arguments.size(), 0.3)) {
    for (int64_t result = 0; result < taken.size(); ++result) {
      if (taken[result] || signature.results[result].shape != signature.arguments[argument].shape)
        continue;
      taken[result] = true;
      module.donations.push_back({argument, draw.Chance(0.5) ? result : -1});
      break;
    }
  }
}

}  // namespace

absl::StatusOr<Trial> Generate(uint64_t seed, bool full_size) {
  Draw draw(seed, full_size);
  Trial trial = {.module = std::make_unique<Module>(), .seed = seed, .full_size = full_size};
  Module& module = *trial.module;
  module.name = absl::StrCat("random_", seed);
  module.num_partitions = draw.DeviceCount();
  module.set_entry(module.AddComputation("main"));

  Effects effects;
  Scope s(*module.entry(), draw,
          {.meshes = AnyMeshes(draw, module.num_partitions),
           .arguments = &trial.arguments,
           .effects = &effects});
  module.entry()->set_root(s.b.Tuple(IsAttention(seed) ? AttentionResults(s) : ExactResults(s)));
  MESHLOOM_TRY(s.status());
  trial.effects = effects.calls;
  for (Computation* computation : module.PostOrder()) RemoveDeadInstructions(*computation);
  DonateSome(draw, module);
  MESHLOOM_TRY(Verify(module));

  using enum CollectiveMatmul;
  trial.options.collective_matmul = draw.OneOf({kAlways, kAlways, kAlways, kAuto, kNever});
  trial.options.duplicate_windowed_loops = draw.Chance(0.3);
  trial.for_gpu = draw.Chance(full_size ? 0.9 : 0.3);
  trial.small_nodes = draw.Chance(0.3);
  if (draw.Chance(0.15)) module.host_arguments = draw.Subset(trial.arguments.size(), 0.5);
  if (draw.Chance(0.15)) {
    trial.memory_share = draw.OneOf({0.0, 0.3, 0.6, 0.9});
  } else if (draw.Chance(0.5)) {
    trial.memory_plan = {.byte_price = draw.OneOf({0.0, 2.0, 1e3, 1e9}),
                         .offload_share = draw.OneOf({0.0, 0.0, 1.0, 1e9}),
                         .row_blocks = draw.OneOf({0, 2, 4, 16})};
  }
  if (full_size) trial.options.memory_limit = INT64_MAX;
  return trial;
}

}  // namespace meshloom::random_programs
