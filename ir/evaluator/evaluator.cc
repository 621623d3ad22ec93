#include "ir/evaluator/evaluator.h"

#include <algorithm>
#include <utility>

#include "ir/evaluator/interpreter.h"
#include "ir/mesh/shards.h"
#include "ir/ops/decompose.h"
#include "ir/values/nibbles.h"
#include "ir/values/pairs.h"

namespace meshloom {
namespace {

using evaluator::Arrays;
using evaluator::ArraySpan;
using evaluator::PerDevice;

absl::Status CheckArguments(const Signature& signature, ArraySpan arguments) {
  if (arguments.size() != signature.arguments.size()) {
    return BadInput("the module takes ", signature.arguments.size(), " arguments, not ",
                    arguments.size());
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ArraySpec& spec = signature.arguments[i];
    if (arguments[i].shape() == spec.shape) continue;
    return BadInput("argument ", i, " (", spec.name, ") is ", arguments[i].shape().ToString(),
                    ", but the module takes ", spec.shape.ToString());
  }
  return absl::OkStatus();
}

// Devices share one value unless they hold different shards of it.
PerDevice Distribute(const Module& module, const Shape& shape, ArraySpan wholes,
                     absl::Span<const ArraySpec> specs) {
  PerDevice values;
  Arrays previous;
  const std::vector<Shape> held = shape.Arrays();  // 4-bit and complex arrays change shape.
  for (int64_t device = 0; device < module.device_count(); ++device) {
    Arrays leaves(wholes.begin(), wholes.end());
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (module.partitioned)
        leaves[i] = ExtractShard(wholes[i], specs[i], device, evaluator::kPoisonByte);
      leaves[i] = leaves[i].WithShape(held[i]);
    }
    const bool same = device > 0 && leaves == previous;
    values.push_back(same ? values.back() : evaluator::FromLeaves(shape, leaves));
    previous = std::move(leaves);
  }
  return values;
}

absl::StatusOr<Arrays> Assemble(const PerDevice& values, absl::Span<const ArraySpec> specs) {
  std::vector<Arrays> shards(specs.size());
  for (const evaluator::ValuePtr& value : values) {
    const Arrays leaves = evaluator::LeavesOf(*value);
    for (size_t i = 0; i < specs.size(); ++i) {
      const Shape shard = ShardShape(specs[i]);
      const bool packed = leaves[i].shape() == PackedShape(PairedShape(shard));
      shards[i].push_back(packed ? leaves[i].WithShape(shard) : leaves[i]);
    }
  }
  Arrays results;
  for (size_t i = 0; i < specs.size(); ++i) {
    MESHLOOM_ASSIGN(Literal whole, AssembleShards(shards[i], specs[i], /*check_copies=*/true));
    results.push_back(std::move(whole));
  }
  return results;
}

}  // namespace

absl::StatusOr<std::vector<Literal>> Evaluate(const Module& module,
                                              absl::Span<const Literal> arguments,
                                              const std::optional<Jitter>& jitter) {
  for (const Computation* computation : module.PostOrder()) {
    for (const Instruction* op : computation->PostOrder()) {
      if (!IsComplex(op->type()) && !op->is(Opcode::kReal) && !op->is(Opcode::kImag)) continue;
      return op->Error(NotSupported("complex numbers are evaluated only after split-complex"));
    }
  }
  MESHLOOM_ASSIGN(const std::unique_ptr<Module> decomposed, FullyDecomposed(module));
  if (decomposed != nullptr) return Evaluate(*decomposed, arguments, jitter);

  const Signature signature = SignatureOf(module);
  MESHLOOM_TRY(CheckArguments(signature, arguments));

  std::vector<PerDevice> parameters;
  size_t first = 0;
  for (const Instruction* parameter : module.entry()->parameters()) {
    const size_t count = std::ranges::count_if(parameter->shape.Leaves(), &Shape::is_array);
    parameters.push_back(Distribute(module, parameter->shape, arguments.subspan(first, count),
                                    absl::MakeSpan(signature.arguments).subspan(first, count)));
    first += count;
  }
  MESHLOOM_ASSIGN(const PerDevice values,
                  evaluator::Interpret(module, std::move(parameters), jitter));
  if (module.partitioned) return Assemble(values, signature.results);
  Arrays results = evaluator::LeavesOf(*values[0]);
  for (const int64_t i : module.complex_results)
    results[i] = results[i].WithShape(signature.results[i].shape);
  return results;
}

}  // namespace meshloom
