#include "backend_cpu/tiles/tile_code.h"

#include <algorithm>
#include <map>
#include <utility>

#include "backend_cpu/job.h"
#include "backend_cpu/tiles/chaining.h"

namespace meshloom::cpu {
namespace {

using Kind = Instruction::Kind;

// A pass is scheduled as nodes: values, then reductions, then stores, numbered in that order.
using Node = int32_t;

class Compiler {
 public:
  Compiler(const TileProgram& program, absl::Span<const KernelParameter> parameters,
           const Tiling& tiling, Residence residence, int first_cached)
      : program_(program),
        parameters_(parameters),
        tiling_(tiling),
        residence_(residence),
        first_cached_(first_cached),
        varying_(ComputedDims(program)),
        phases_(Phases(program)),
        one_pass_(tiling.HoldsReductions(program)),
        first_reduction_(program.values.size()),
        first_store_(first_reduction_ + program.reductions.size()),
        node_count_(first_store_ + program.stores.size()) {
    code_.dims = program.dims;
    code_.kept_rank = program.dims.size() - program.reduced_rank;
    code_.tiling = tiling;
    code_.slot_count = program.values.size();
    registers_.resize(program.values.size());
    for (size_t d = 0; d < program.dims.size(); ++d) {
      if (tiling.extent(d) < program.dims[d]) code_.fastest_dim = d;
    }
  }

  absl::StatusOr<TileCode> Compile() && {
    PlaceLeaves();
    for (const Reduction& reduction : program_.reductions) MESHLOOM_TRY(AddReducer(reduction));
    for (const std::vector<Node>& roots : RootsByPass()) MESHLOOM_TRY(AddPass(roots));
    code_.spare_offset = Reserve(code_.scratch_bytes, tiling_.cols * sizeof(uint64_t));
    code_.slots_offset = Reserve(code_.scratch_bytes, code_.slot_count * sizeof(Tile));
    int64_t combiner_bytes = 0;
    for (const Reducer& reducer : code_.reducers) {
      combiner_bytes = std::max<int64_t>(
          combiner_bytes, RoundUp(2 * reducer.parts.size() * sizeof(Tile), kCacheLine) +
                              reducer.combiner.scratch_bytes());
    }
    code_.combiner_offset = Reserve(code_.scratch_bytes, combiner_bytes);
    return std::move(code_);
  }

 private:
  // ---- Values and their registers.

  bool Varies(ValueId id, int dim) const {
    return id != kNoValue && (varying_[id] >> dim & 1) != 0;
  }
  bool IsReduced(int dim) const { return dim >= code_.kept_rank; }
  bool ByRow(ValueId id) const { return tiling_.rows > 1 && Varies(id, tiling_.row_dim); }
  bool ByLane(ValueId id) const { return Varies(id, tiling_.lane_dim); }
  // Other values are kept from tile to tile, and so have registers to themselves.
  bool ChangesEveryTile(ValueId id) const {
    return code_.fastest_dim < 0 || Varies(id, code_.fastest_dim);
  }
  bool FillsTile(ValueId id) const {
    return ChangesEveryTile(id) && ByLane(id) && (ByRow(id) || tiling_.rows == 1);
  }

  Register NewRegister(int64_t rows, int64_t cols, int64_t lane_bytes) {
    return {Reserve(code_.scratch_bytes, rows * cols * lane_bytes), cols * lane_bytes, lane_bytes};
  }

  static Register Repeated(Register full, bool by_row, bool by_lane) {
    return {full.offset, by_row ? full.pitch : 0, by_lane ? full.step : 0};
  }

  void Allocate(ValueId id) {
    const int64_t lane_bytes = LaneBytes(program_.values[id].type);
    std::vector<Register>& free = free_registers_[lane_bytes];
    if (FillsTile(id) && !free.empty()) {
      registers_[id] = free.back();
      return free.pop_back();
    }
    const Register full =
        NewRegister(ByRow(id) ? tiling_.rows : 1, ByLane(id) ? tiling_.cols : 1, lane_bytes);
    registers_[id] = Repeated(full, ByRow(id), ByLane(id));
  }

  void PlaceLeaves() {
    for (ValueId id = 0; id < first_reduction_; ++id) {
      const auto& op = program_.values[id].op;
      if (const auto* constant = std::get_if<ConstantOp>(&op)) {
        code_.constants.emplace_back(id, constant->bits);
      } else if (const auto* scalar = std::get_if<ScalarOp>(&op)) {
        code_.scalars.emplace_back(id, scalar->index);
      }
    }
  }

  // ---- Reductions.

  absl::Status AddReducer(const Reduction& reduction) {
    const bool lanes_reduced = IsReduced(tiling_.lane_dim);
    const bool rows_reduced = IsReduced(tiling_.row_dim);
    Reducer reducer = {.rows = tiling_.rows, .cols = tiling_.cols, .ordered = reduction.ordered()};
    MESHLOOM_ASSIGN(reducer.combiner, VectorFunction::Compile(reduction.combiner));
    std::vector<ValueId> inputs = reduction.inputs;
    if (reducer.ordered) {
      if (rows_reduced) reducer.rows = 1;
      if (lanes_reduced) reducer.cols = 1;
    } else if (lanes_reduced || rows_reduced) {
      ChooseFold(reduction, reducer, inputs[0]);
    }
    if (reducer.fold != nullptr) (lanes_reduced ? reducer.cols : reducer.rows) = 1;

    for (size_t i = 0; i < inputs.size(); ++i) {
      const int64_t lane_bytes = LaneBytes(program_.values[inputs[i]].type);
      const Register accumulator = NewRegister(reducer.rows, reducer.cols, lane_bytes);
      const Register result = Repeated(accumulator, !rows_reduced, !lanes_reduced);
      const int64_t results =
          (rows_reduced ? 1 : tiling_.rows) * (lanes_reduced ? 1 : tiling_.cols);
      Reducer::Part& part = reducer.parts.emplace_back(
          Reducer::Part{.input = inputs[i],
                        .result = result,
                        .accumulator = accumulator,
                        .lane_bytes = lane_bytes,
                        .copy = Copier(lane_bytes),
                        .partial_offset = Reserve(code_.partial_bytes, results * lane_bytes)});
      if (!reducer.ordered) {
        part.identity = reduction.identities[i];
        continue;
      }
      for (int64_t& offset : part.pair_offsets) {
        offset = NewRegister(tiling_.rows, tiling_.cols, lane_bytes).offset;
      }
    }
    for (ValueId id = 0; id < first_reduction_; ++id) {
      const auto* reduce = std::get_if<ReduceOp>(&program_.values[id].op);
      if (reduce == nullptr || reduce->reduction != code_.reducers.size()) continue;
      code_.results.emplace_back(id, reducer.parts[reduce->result].result);
    }
    code_.reducers.push_back(std::move(reducer));
    return absl::OkStatus();
  }

  // A sum of products takes the two factors as its inputs.
  void ChooseFold(const Reduction& reduction, Reducer& reducer, ValueId& input) const {
    const std::optional<Opcode> opcode = CombinerOpcode(reduction.combiner);
    if (!opcode || program_.values[input].type != ElementType::kF32) return;
    const auto* compute = std::get_if<ComputeOp>(&program_.values[input].op);
    const bool product = opcode == Opcode::kAdd && compute && compute->opcode == Opcode::kMultiply;
    reducer.fold = FindFold(*opcode, IsReduced(tiling_.lane_dim), product);
    if (product) {
      input = compute->operands[0];
      reducer.factor = compute->operands[1];
    }
  }

  // ---- Which pass does what, and in which order.

  const Store& StoreAt(Node node) const { return program_.stores[node - first_store_]; }
  bool Updates(const IndexMap& map) const {
    return parameters_[map.parameter].access == Access::kReadWrite;
  }

  std::vector<Node> InputsOf(Node node) const {
    std::vector<Node> inputs;
    if (node >= first_store_) {
      inputs = {StoreAt(node).value, StoreAt(node).to.dynamic};
    } else if (node >= first_reduction_) {
      const Reducer& reducer = code_.reducers[node - first_reduction_];
      for (const Reducer::Part& part : reducer.parts) {
        inputs.insert(inputs.end(), {part.input, part.identity});
      }
      inputs.push_back(reducer.factor);
    } else if (const auto* reduce = std::get_if<ReduceOp>(&program_.values[node].op)) {
      if (one_pass_) inputs = {first_reduction_ + reduce->reduction};
    } else {
      inputs = OperandsOf(program_.values[node]);
    }
    std::erase(inputs, kNoValue);
    return inputs;
  }

  int PhaseOf(Node node) const {
    int phase = 0;
    for (Node input : InputsOf(node)) phase = std::max(phase, phases_[input]);
    return phase;
  }

  // The points at which a store is made. Of those that share an element, the first is enough.
  std::optional<Box> StoreMask(const IndexMap& to) const {
    const Box all = {Dims(program_.dims.size()), program_.dims};
    Box box = to.mask.value_or(all);
    for (size_t d = 0; d < program_.dims.size(); ++d) {
      if (to.affine.strides[d] != 0 || Varies(to.dynamic, d)) continue;
      box.high[d] = std::min(box.high[d], box.low[d] + 1);
    }
    return box == all ? std::nullopt : std::optional(box);
  }

  bool AtFirstPointOnly(Node node) const {
    if (node < first_store_) return false;
    const std::optional<Box> mask = StoreMask(StoreAt(node).to);
    return mask && std::all_of(mask->high.begin() + code_.kept_rank, mask->high.end(),
                               [](int64_t high) { return high == 1; });
  }

  std::vector<std::vector<Node>> RootsByPass() const {
    int last = 0;
    for (Node node = first_reduction_; node < first_store_ && !one_pass_; ++node) {
      last = std::max(last, PhaseOf(node) + 1);
    }
    std::vector<std::vector<Node>> roots(last + 1);
    for (Node node = first_reduction_; node < node_count_; ++node) {
      // An update waits for the last pass, since earlier ones may load the old contents again.
      const bool late =
          node >= first_store_ && (Updates(StoreAt(node).to) || AtFirstPointOnly(node));
      roots[one_pass_ || late ? last : PhaseOf(node)].push_back(node);
    }
    return roots;
  }

  bool Chains(Node node) const {
    return node < first_reduction_ && FillsTile(node) && CanChain(program_.values[node]);
  }

  // Depth first, which keeps few values alive; then in waves, so that what can chain is adjacent.
  std::vector<Node> Schedule(absl::Span<const Node> roots) const {
    std::vector<Node> order;
    std::vector<int> wave(node_count_, -1);
    std::vector<Node> stack(roots.rbegin(), roots.rend());
    while (!stack.empty()) {
      const Node node = stack.back();
      const std::vector<Node> inputs = InputsOf(node);
      const auto pending = std::ranges::find(inputs, -1, [&](Node input) { return wave[input]; });
      if (pending != inputs.end()) {
        stack.push_back(*pending);
        continue;
      }
      stack.pop_back();
      if (wave[node] >= 0) continue;
      int earliest = 0;
      for (Node input : inputs) earliest = std::max(earliest, wave[input]);
      wave[node] = earliest + (earliest % 2 != Chains(node));
      if (node >= first_store_ && Updates(StoreAt(node).to)) wave[node] = 2 * node_count_;
      order.push_back(node);
    }
    std::ranges::stable_sort(order, {}, [&](Node node) { return wave[node]; });
    return order;
  }

  // ---- Instructions.

  int32_t AddAddress(const IndexMap& map) {
    const int64_t width = ByteWidth(parameters_[map.parameter].type);
    Address address = {map.parameter, width, map.affine.offset * width, map.affine.strides,
                       map.dynamic};
    for (int64_t& stride : address.strides) stride *= width;
    address.dynamic_is_wide =
        map.dynamic != kNoValue && LaneBytes(program_.values[map.dynamic].type) == 8;
    address.mask = map.mask;
    return Add(std::move(address));
  }

  int32_t Add(Address address) {
    code_.addresses.push_back(std::move(address));
    return code_.addresses.size() - 1;
  }

  bool HoldsLanes(const IndexMap& map) const {
    const ElementType type = parameters_[map.parameter].type;
    return ByteWidth(type) == LaneBytes(type);
  }

  int32_t AddLoad(ValueId id, const IndexMap& from) {
    const int32_t index = AddAddress(from);
    const int64_t stride = from.affine.strides[ByLane(id) ? tiling_.lane_dim : tiling_.row_dim];
    // Updates come last, and one could overwrite what the next is about to store.
    const bool stored = Updates(from) && std::ranges::any_of(program_.stores, [&](const Store& s) {
                          return s.value == id || s.to.dynamic == id;
                        });
    code_.addresses[index].convert = Widener(parameters_[from.parameter].type);
    code_.addresses[index].in_place = HoldsLanes(from) &&
                                      (stride == 0 || stride == 1 || !(ByLane(id) || ByRow(id))) &&
                                      !ByLane(from.dynamic) && !ByRow(from.dynamic) && !stored;
    return index;
  }

  bool Streams(const IndexMap& to) const {
    return residence_ == Residence::kMemory && !Updates(to);
  }

  Instruction StoreInstruction(const Store& store) {
    const Instruction instruction = {
        .kind = Kind::kStore, .detail = AddAddress(store.to), .slots = {store.value}};
    const ElementType type = parameters_[store.to.parameter].type;
    code_.addresses.back().mask = StoreMask(store.to);
    code_.addresses.back().convert = Streams(store.to) ? Streamer(type) : Narrower(type);
    code_.streams |= code_.addresses.back().streams = Streams(store.to);
    return instruction;
  }

  absl::StatusOr<Instruction> ValueInstruction(ValueId id) {
    const Value& value = program_.values[id];
    Instruction instruction = {.by_row = ByRow(id), .by_lane = ByLane(id), .slots = {id}};
    instruction.lane_bytes = LaneBytes(value.type);
    instruction.home = registers_[id];
    if (!ChangesEveryTile(id)) instruction.depends = varying_[id] | kFirstTile;
    if (const auto* index = std::get_if<IndexOp>(&value.op)) {
      instruction.kind = Kind::kIndex;
      instruction.detail = Add({.offset = index->affine.offset, .strides = index->affine.strides});
    } else if (const auto* inside = std::get_if<InsideOp>(&value.op)) {
      instruction.kind = Kind::kInside;
      instruction.detail = Add({.mask = inside->box});
    } else if (const auto* load = std::get_if<LoadOp>(&value.op)) {
      instruction.kind = Kind::kLoad;
      instruction.detail = AddLoad(id, load->from);
      instruction.in_place = code_.addresses.back().in_place;
    } else {
      MESHLOOM_ASSIGN(instruction.primitive, PrimitiveOf(program_.values, id));
      std::ranges::copy(OperandsOf(value), instruction.slots.begin() + 1);
    }
    return instruction;
  }

  bool IsComputed(Node node) const {
    const auto& op = program_.values[node].op;
    return std::holds_alternative<ComputeOp>(op) || std::holds_alternative<NarrowOp>(op);
  }

  bool NeedsRegister(Node node) const {
    if (node >= first_reduction_) return false;
    const auto& op = program_.values[node].op;
    return !std::holds_alternative<ConstantOp>(op) && !std::holds_alternative<ScalarOp>(op) &&
           !std::holds_alternative<ReduceOp>(op);
  }

  // Where each node of a pass is, and where it is last needed.
  struct Liveness {
    std::vector<int> position;
    std::vector<int> last_use;
    std::vector<int> use_counts;
  };

  Liveness LivenessOf(absl::Span<const Node> order) const {
    const std::vector<int> zeros(node_count_);
    Liveness live = {zeros, zeros, zeros};
    for (size_t i = 0; i < order.size(); ++i) {
      live.position[order[i]] = i;
      for (Node input : InputsOf(order[i])) {
        live.last_use[input] = i;
        ++live.use_counts[input];
      }
    }
    return live;
  }

  // Whether a value can be computed straight into the memory that it is stored to.
  bool CanAim(const Store& store, const Liveness& live) const {
    const IndexMap& to = store.to;
    if (!IsComputed(store.value) || !FillsTile(store.value) || !HoldsLanes(to) || Streams(to) ||
        to.affine.strides[tiling_.lane_dim] != 1 || to.dynamic != kNoValue || StoreMask(to)) {
      return false;
    }
    for (ValueId id = 0; id < first_reduction_ && Updates(to); ++id) {
      const auto* load = std::get_if<LoadOp>(&program_.values[id].op);
      if (load == nullptr || load->from.parameter != to.parameter) continue;
      if (live.last_use[id] > live.position[store.value]) return false;
    }
    return true;
  }

  absl::Status AddPass(absl::Span<const Node> roots) {
    const std::vector<Node> order = Schedule(roots);
    const Liveness live = LivenessOf(order);
    std::vector<Node> aimed_at(first_reduction_, -1);
    for (Node node : roots) {
      if (node >= first_store_ && CanAim(StoreAt(node), live)) aimed_at[StoreAt(node).value] = node;
    }

    Pass pass;
    pass.first_point_only =
        !one_pass_ && std::ranges::all_of(roots, [&](Node n) { return AtFirstPointOnly(n); });
    std::vector<bool> chainable(first_reduction_);
    for (Node node : order) {
      const auto release_inputs = [&] { Release(node, live, aimed_at); };
      if (node >= first_store_) {
        const Store& store = StoreAt(node);
        if (aimed_at[store.value] != node) pass.instructions.push_back(StoreInstruction(store));
      } else if (node >= first_reduction_) {
        pass.reducers.push_back(node - first_reduction_);
        pass.instructions.push_back({.kind = Kind::kReduce, .detail = pass.reducers.back()});
      } else if (NeedsRegister(node)) {
        // A result may overwrite an input that it is the last to need.
        if (IsComputed(node)) release_inputs();
        if (aimed_at[node] >= 0) {
          pass.instructions.push_back({.kind = Kind::kAim,
                                       .detail = AddAddress(StoreAt(aimed_at[node]).to),
                                       .slots = {node}});
        } else {
          Allocate(node);
          pass.registers.emplace_back(node, registers_[node]);
        }
        MESHLOOM_ASSIGN(pass.instructions.emplace_back(), ValueInstruction(node));
        chainable[node] = Chains(node);
        if (IsComputed(node)) continue;
      }
      release_inputs();
    }
    FormChains(program_.values, chainable, live.use_counts, pass, code_);
    if (residence_ != Residence::kCache && code_.fastest_dim >= 0) PlanPrefetches(pass);
    code_.passes.push_back(std::move(pass));
    return absl::OkStatus();
  }

  void PlanPrefetches(Pass& pass) const {
    // A transposing load fetches its own runs ahead, and gains more only from arithmetic to hide
    // in.
    const bool computes = std::ranges::any_of(pass.instructions, [](const Instruction& each) {
      return each.kind == Kind::kChain || each.kind == Kind::kCompute;
    });
    for (const Instruction& instruction : pass.instructions) {
      const Kind kind = instruction.kind;
      pass.prefetch_steps += kind == Kind::kChain
                                 ? tiling_.rows * CeilDiv(tiling_.cols, kElementsInChainStep)
                                 : instruction.TakesTime();
      if (kind != Kind::kLoad && kind != Kind::kAim && kind != Kind::kStore) continue;
      const Address& address = code_.addresses[instruction.detail];
      const int64_t pitch = address.strides[tiling_.row_dim];
      const int64_t step = address.strides[tiling_.lane_dim];
      const bool has_runs =
          step == address.width || (computes && step != 0 && pitch == address.width);
      if (has_runs && address.strides[code_.fastest_dim] != 0 && address.dynamic == kNoSlot &&
          address.parameter < first_cached_ && !address.streams &&
          pass.prefetched.size() < kMostPrefetched) {
        pass.prefetched.push_back(instruction.detail);
      }
    }
  }

  void Release(Node user, const Liveness& live, absl::Span<const Node> aimed_at) {
    std::vector<Node> inputs = InputsOf(user);
    std::ranges::sort(inputs);
    inputs.erase(std::unique(inputs.begin(), inputs.end()), inputs.end());
    for (Node input : inputs) {
      if (NeedsRegister(input) && FillsTile(input) && aimed_at[input] < 0 &&
          live.last_use[input] == live.position[user]) {
        free_registers_[registers_[input].step].push_back(registers_[input]);
      }
    }
  }

  const TileProgram& program_;
  absl::Span<const KernelParameter> parameters_;
  const Tiling tiling_;
  const Residence residence_;
  const int first_cached_;
  const std::vector<uint64_t> varying_;
  const std::vector<int> phases_;
  const bool one_pass_;
  const Node first_reduction_;
  const Node first_store_;
  const Node node_count_;

  std::map<int64_t, std::vector<Register>> free_registers_;  // By the size of a lane.
  std::vector<Register> registers_;                          // By value, in the current pass.
  TileCode code_;
};

}  // namespace

absl::StatusOr<TileCode> CompileTiles(const TileProgram& program,
                                      absl::Span<const KernelParameter> parameters,
                                      const Tiling& tiling, Residence residence, int first_cached) {
  return Compiler(program, parameters, tiling, residence, first_cached).Compile();
}

}  // namespace meshloom::cpu
