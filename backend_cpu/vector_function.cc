#include "backend_cpu/vector_function.h"

#include <algorithm>

#include "backend_cpu/job.h"
#include "ir/ops/op_table.h"

namespace meshloom::cpu {
namespace {

constexpr int64_t kBatch = 256;  // Elements at a time.
constexpr int64_t kRegisterBytes = kBatch * sizeof(uint64_t);

}  // namespace

absl::StatusOr<Primitive> PrimitiveOf(absl::Span<const Value> values, ValueId id) {
  if (const Primitive primitive = FindPrimitive(values, id)) return primitive;
  const auto* compute = std::get_if<ComputeOp>(&values[id].op);
  return InternalError("the CPU backend has no ",
                       compute ? Info(compute->opcode).name : "narrowing", " on ",
                       Name(values[id].type));
}

absl::StatusOr<VectorFunction> VectorFunction::Compile(const ScalarFunction& function) {
  VectorFunction compiled;
  for (const Value& value : function.values) {
    const int32_t slot = compiled.slot_count_++;
    if (const auto* argument = std::get_if<ArgumentOp>(&value.op)) {
      compiled.arguments_.emplace_back(slot, argument->index);
    } else if (const auto* constant = std::get_if<ConstantOp>(&value.op)) {
      compiled.constants_.emplace_back(slot, constant->bits);
    } else {
      Instruction instruction = {.slots = {slot}, .lane_bytes = LaneBytes(value.type)};
      MESHLOOM_ASSIGN(instruction.primitive, PrimitiveOf(function.values, slot));
      std::ranges::copy(OperandsOf(value), instruction.slots.begin() + 1);
      compiled.instructions_.push_back(instruction);
    }
  }
  for (int32_t slot : function.results) {
    const Value& value = function.values[slot];
    const int64_t lane_bytes = LaneBytes(value.type);
    if (std::holds_alternative<ArgumentOp>(value.op)) {
      compiled.instructions_.push_back(
          {FindPrimitive(Opcode::kCopy, value.type), {compiled.slot_count_, slot}, lane_bytes});
      slot = compiled.slot_count_++;
    }
    compiled.results_.push_back({slot, Copier(lane_bytes)});
  }
  return compiled;
}

int64_t VectorFunction::scratch_bytes() const {
  return instructions_.size() * kRegisterBytes + slot_count_ * sizeof(Tile);
}

void VectorFunction::Run(absl::Span<const Tile> arguments, absl::Span<const Tile> results,
                         int64_t rows, int64_t cols, std::byte* scratch) const {
  Tile* tiles = As<Tile>(scratch + instructions_.size() * kRegisterBytes);
  for (const auto& [slot, bits] : constants_) {
    tiles[slot] = {reinterpret_cast<std::byte*>(const_cast<uint64_t*>(&bits))};
  }
  const bool one_op = instructions_.size() == 1 && results_.size() == 1 &&
                      instructions_[0].slots[0] == results_[0].slot;
  if (one_op) {
    for (const auto& [slot, index] : arguments_) tiles[slot] = arguments[index];
    tiles[results_[0].slot] = results[0];
    return instructions_[0].primitive(tiles, instructions_[0].slots.data(), rows, cols);
  }
  const int64_t batch_rows = std::max<int64_t>(kBatch / cols, 1);
  for (int64_t r = 0; r < rows; r += batch_rows) {
    for (int64_t c = 0; c < cols; c += kBatch) {
      const int64_t height = std::min(batch_rows, rows - r);
      const int64_t width = std::min(kBatch, cols - c);
      for (const auto& [slot, index] : arguments_) tiles[slot] = arguments[index].At(r, c);
      std::byte* next = scratch;
      for (const Instruction& instruction : instructions_) {
        tiles[instruction.slots[0]] = {next, width * instruction.lane_bytes,
                                       instruction.lane_bytes};
        instruction.primitive(tiles, instruction.slots.data(), height, width);
        next += kRegisterBytes;
      }
      for (size_t i = 0; i < results_.size(); ++i) {
        results_[i].copy(tiles[results_[i].slot], results[i].At(r, c), height, width);
      }
    }
  }
}

}  // namespace meshloom::cpu
