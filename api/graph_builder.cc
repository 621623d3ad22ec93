#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <meshloom/graph_builder.h>

#include "api/dtypes.h"
#include "api/internals.h"
#include "ir/analysis/queries.h"
#include "ir/builder.h"
#include "ir/limits.h"
#include "ir/mesh/sharding.h"
#include "ir/ops/op_table.h"
#include "ir/text/printer.h"

namespace meshloom {

using Node = GraphBuilder::Node;

class GraphBuilder::State {
 public:
  explicit State(const std::vector<std::pair<std::string, int64_t>>& axes)
      : ops_(*module_.AddComputation("main")) {
    module_.name = "graph";
    module_.set_entry(&ops_.computation());
    for (const auto& [name, size] : axes) {
      mesh_->axes.push_back({name, size});
      module_.num_partitions = size < 1 ? 0 : CappedProduct(module_.num_partitions, size);
    }
    if (Require(module_.num_partitions >= 1 && module_.num_partitions <= kMaxDevices,
                "a mesh must have from 1 to ", kMaxDevices, " devices")) {
      mesh_->devices = Sequence(0, module_.num_partitions);
    }
  }

  Builder& ops() { return ops_; }

  bool Require(bool condition, const auto&... message) {
    status_.Update(ops_.status());
    if (!condition) status_.Update(BadInput(message...));
    return status_.ok();
  }

  Node Wrap(Instruction* instruction) {
    Node node;
    node.builder_ = id_;
    node.index_ = nodes_.size();
    nodes_.push_back(instruction);
    return node;
  }

  Instruction* Get(Node node) {
    return Require(node.builder_ == id_, "a node is not from this builder") ? nodes_[node.index_]
                                                                            : Placeholder();
  }

  Instructions Get(const Nodes& nodes) {
    Instructions instructions;
    for (const Node node : nodes) instructions.push_back(Get(node));
    return instructions;
  }

  Instruction* Placeholder() { return ops_.Index(0); }

  Shape ShapeOf(DType type, Ints dims) {
    const std::optional<ElementType> element = ElementTypeOf(type);
    const Shape shape(element.value_or(ElementType::kPred), std::move(dims));
    const bool valid = element &&
                       std::ranges::all_of(shape.dims(), [](int64_t size) { return size >= 0; }) &&
                       CheckLimits(shape).ok();
    return Require(valid, "a type or a dimension is out of range")
               ? shape
               : Shape::Scalar(ElementType::kF32);
  }

  // Whether the axes may be combined so is checked when the module is parsed.
  Instruction* Shard(Instruction* value, const PartitionSpec& spec) {
    if (!Require(spec.size() == value->shape.rank(), "a sharding of ", value->shape.ToString(),
                 " needs an entry for each dimension")) {
      return value;
    }
    Sharding sharding = {.mesh = mesh_};
    for (const std::string& names : spec) {
      Axes& axes = sharding.dims.emplace_back().axes;
      for (const absl::string_view word : absl::StrSplit(names, ',', absl::SkipWhitespace())) {
        const std::string name(absl::StripAsciiWhitespace(word));
        const auto axis = std::ranges::find(mesh_->axes, name, &MeshAxis::name);
        if (!Require(axis != mesh_->axes.end(), "the mesh has no axis '", name, "'")) return value;
        if (axis->size == 1) continue;
        axes.push_back({.axis = static_cast<int>(axis - mesh_->axes.begin()), .size = axis->size});
      }
    }
    value->shardings = {std::make_shared<const Sharding>(std::move(sharding))};
    return value;
  }

  void Donate(const Instruction& parameter, int64_t result) {
    if (Require(parameter.is(Opcode::kParameter), "only a parameter can be donated")) {
      module_.donations.push_back({parameter.as<ParameterAttrs>().number, result});
    }
  }

  void KeepOnHost(const Instruction& parameter) {
    if (Require(parameter.is(Opcode::kParameter), "only a parameter can be kept on the host")) {
      module_.host_arguments.push_back(parameter.as<ParameterAttrs>().number);
    }
  }

  absl::StatusOr<HloModule> Build(const Nodes& results) {
    ops_.computation().set_root(ops_.Tuple(Get(results)));
    for (const Donation& donation : module_.donations) {
      Require(static_cast<size_t>(donation.result) < results.size(), "there is no result ",
              donation.result, " to donate to");
    }
    if (!Require(!results.empty(), "a graph needs a result")) return status_;
    return HloModule::Parse(Print(module_), "<graph>");
  }

 private:
  static inline std::atomic<uint64_t> last_id_ = 0;

  const uint64_t id_ = ++last_id_;
  Module module_;
  Builder ops_;
  std::shared_ptr<Mesh> mesh_ = std::make_shared<Mesh>();
  Instructions nodes_;
  absl::Status status_;
};

GraphBuilder::GraphBuilder(const std::vector<std::pair<std::string, int64_t>>& mesh)
    : state_(std::make_unique<State>(mesh)) {}

GraphBuilder::~GraphBuilder() = default;

Node GraphBuilder::Parameter(std::string name, DType type, Ints dims,
                             const PartitionSpec& sharding) {
  Instruction* parameter =
      state_->ops().Parameter(state_->ShapeOf(type, std::move(dims)), std::move(name));
  return state_->Wrap(sharding.empty() ? parameter : state_->Shard(parameter, sharding));
}

Node GraphBuilder::Constant(const Array& value) {
  return state_->Wrap(state_->ops().Constant(Internals::Of(value)->value));
}

Node GraphBuilder::Scalar(DType type, double value) {
  return state_->Wrap(state_->ops().Fill(state_->ShapeOf(type, {}), value));
}

Node GraphBuilder::Constrain(Node x, const PartitionSpec& sharding) {
  return state_->Wrap(
      state_->Shard(state_->ops().Add(Opcode::kShardingConstraint, {state_->Get(x)}), sharding));
}

Node GraphBuilder::Elementwise(const std::string& op, const Nodes& operands) {
  const std::optional<Opcode> opcode = OpcodeNamed(op);
  const bool plain = opcode && Has(*opcode, kElementwise) && *opcode != Opcode::kCompare &&
                     *opcode != Opcode::kConvert && *opcode != Opcode::kReducePrecision;
  Instructions values = state_->Get(operands);
  if (!state_->Require(plain && Info(*opcode).arity == values.size(), "'", op,
                       "' is not an elementwise op of ", values.size(), " operands")) {
    return state_->Wrap(state_->Placeholder());
  }
  const auto rank = [](const Instruction* value) { return value->shape.rank(); };
  const Dims dims = std::ranges::max(values, {}, rank)->dims();
  for (Instruction*& value : values) {
    if (rank(value) == 0) value = state_->ops().Broadcast(value, dims);
  }
  return state_->Wrap(state_->ops().Add(*opcode, values));
}

Node GraphBuilder::Compare(const std::string& direction, Node a, Node b) {
  // In Comparison's order.
  constexpr const char* kDirections[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
  const auto* found = std::find(std::begin(kDirections), std::end(kDirections), direction);
  if (!state_->Require(found != std::end(kDirections), "there is no comparison '", direction,
                       "'")) {
    return state_->Wrap(state_->Placeholder());
  }
  return state_->Wrap(state_->ops().Compare(static_cast<Comparison>(found - kDirections),
                                            state_->Get(a), state_->Get(b)));
}

Node GraphBuilder::Convert(Node x, DType type) {
  return state_->Wrap(state_->ops().Convert(state_->Get(x), state_->ShapeOf(type, {}).type()));
}

Node GraphBuilder::Broadcast(Node x, Ints dims, Ints positions) {
  return state_->Wrap(
      state_->ops().Broadcast(state_->Get(x), std::move(dims), std::move(positions)));
}

Node GraphBuilder::Reshape(Node x, Ints dims) {
  return state_->Wrap(state_->ops().Reshape(state_->Get(x), std::move(dims)));
}

Node GraphBuilder::Transpose(Node x, Ints permutation) {
  return state_->Wrap(state_->ops().Transpose(state_->Get(x), std::move(permutation)));
}

Node GraphBuilder::Slice(Node x, int64_t dim, int64_t start, int64_t limit) {
  return state_->Wrap(state_->ops().SliceInDim(state_->Get(x), dim, start, limit));
}

Node GraphBuilder::Concatenate(const Nodes& parts, int64_t dim) {
  return state_->Wrap(state_->ops().Concatenate(state_->Get(parts), dim));
}

Node GraphBuilder::Dot(Node a, Node b, Ints a_contracting, Ints b_contracting, Ints a_batch,
                       Ints b_batch) {
  Instruction* lhs = state_->Get(a);
  DotAttrs dims = {std::move(a_batch), std::move(a_contracting), std::move(b_batch),
                   std::move(b_contracting)};
  return state_->Wrap(state_->ops().Dot(lhs, state_->Get(b), std::move(dims), lhs->type()));
}

Node GraphBuilder::Reduce(const std::string& op, Node x, Ints dims) {
  Instruction* value = state_->Get(x);
  const std::optional<Opcode> opcode = OpcodeNamed(op);
  const std::optional<Literal> identity =
      opcode ? IdentityOf(*opcode, value->type()) : std::nullopt;
  if (!state_->Require(identity.has_value(), "'", op, "' cannot reduce ", Name(value->type()))) {
    return state_->Wrap(state_->Placeholder());
  }
  Builder& ops = state_->ops();
  return state_->Wrap(ops.Reduce(value, ops.Constant(*identity), std::move(dims),
                                 ops.Combiner(*opcode, value->type())));
}

Node GraphBuilder::CustomCall(std::string target, const Nodes& operands, DType type, Ints dims,
                              std::string config) {
  return state_->Wrap(state_->ops().Add(
      Opcode::kCustomCall, state_->ShapeOf(type, std::move(dims)), state_->Get(operands),
      CustomCallAttrs{.target = std::move(target), .backend_config = std::move(config)}));
}

Node GraphBuilder::ToHost(Node x) {
  return state_->Wrap(state_->ops().Unary(Opcode::kToHost, state_->Get(x)));
}

Node GraphBuilder::ToDevice(Node x) {
  return state_->Wrap(state_->ops().Unary(Opcode::kToDevice, state_->Get(x)));
}

void GraphBuilder::KeepOnHost(Node parameter) { state_->KeepOnHost(*state_->Get(parameter)); }

void GraphBuilder::Donate(Node parameter, int64_t result) {
  state_->Donate(*state_->Get(parameter), result);
}

absl::StatusOr<HloModule> GraphBuilder::Build(const Nodes& results) {
  return Guarded([&] { return state_->Build(results); });
}

}  // namespace meshloom
