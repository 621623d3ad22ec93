#pragma once

#include <optional>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "codegen/lowering/program_builder.h"
#include "ir/analysis/host_scalars.h"
#include "ir/analysis/memory_spaces.h"
#include "target/pass.h"

namespace meshloom {

// What all of a module's frames share.
struct Lowering {
  ProgramBuilder& builder;
  const HostScalars& host;
  const PassContext& context;
  const MemorySpaces& spaces;
};

// Where the values of one computation are while it is being lowered, and which are still needed.
// Every write in place is checked against that, so a wrong guess costs a copy and never a result.
class Frame {
 public:
  // `outputs` say where the elements of the root must end up; one that is absent needs no writing.
  Frame(const Lowering& lowering, const Computation& computation,
        std::vector<std::optional<View>> outputs, const HostExpr& induction = 0);

  const Lowering& lowering() const { return lowering_; }
  ProgramBuilder& builder() const { return lowering_.builder; }
  const HostScalars& host() const { return lowering_.host; }
  const MemorySpaces& spaces() const { return lowering_.spaces; }
  const Instructions& post_order() const { return post_order_; }
  const Instructions& results() const { return results_; }

  bool IsDefined(const Instruction& value) const { return views_[value.id()].has_value(); }
  // Gives memory to a constant, a host scalar or an uninitialized array that has none yet.
  View ViewOf(const Instruction& value);
  const HostExpr& ExprOf(const Instruction& scalar) const { return expressions_[scalar.id()]; }
  // The part of `array` that a dynamic-slice reads or a dynamic-update-slice writes.
  View WindowOf(const Instruction& op, const View& array, const Dims& sizes) const;
  // The result of the view `op`, if it needs no copy.
  std::optional<View> Through(const Instruction& op, const View& operand) const;

  // Also defines the views of `value`, so that only the parts they show stay needed.
  void Define(const Instruction& value, const View& view);
  // A view with no buffer stands for a loop's counter, which the host keeps.
  void DefineResults(const Instruction& op, absl::Span<const View> views);
  // Says that `op` is running: its inputs are no longer needed on its account.
  void Consume(const Instruction& op);
  int UsesLeft(const Instruction& value) const { return uses_left_[value.id()]; }

  // Whether this frame may write `view`, and nothing but `except` still needs what is there.
  bool CanOverwrite(const View& view, const Instruction* except = nullptr);
  // Makes `view` free to overwrite by moving what is still needed from it, and any of `inputs`, to
  // new temporaries, if that takes fewer than `worth` bytes. Returns whether it is now free.
  bool Vacate(const View& view, int64_t worth, InstructionSpan inputs = {});
  // Says that `view` is needed after this frame, though it may share a buffer with an output.
  void Protect(const View& view) { protected_.push_back(view); }
  // Whether `view` is all of a temporary of this frame, and one that nothing needs any more.
  bool IsSpare(const View& view);

  // The output that `value` has to reach, if it is a result.
  const View* OutputFor(const Instruction& value) const;
  // Memory set aside for a dynamic-update-slice of an uninitialized array.
  std::optional<View>& Reservation(const Instruction& update) { return reserved_[&update]; }

  // Copies the results that are not yet in their outputs.
  void Finish();

 private:
  bool IsOwnTemporary(BufferId buffer) const;
  bool MayWrite(const View& view);

  const Lowering& lowering_;
  Instructions post_order_;
  Instructions results_;
  std::vector<std::optional<View>> outputs_;
  std::vector<View> protected_;
  BufferId first_own_buffer_;
  // By instruction id.
  std::vector<HostExpr> expressions_;
  std::vector<std::optional<View>> views_;
  std::vector<int> uses_left_;
  std::vector<int> output_number_;

  absl::flat_hash_map<BufferId, std::vector<const Instruction*>> residents_;
  absl::flat_hash_map<BufferId, std::vector<View>> outputs_by_buffer_;
  absl::flat_hash_map<const Instruction*, std::optional<View>> reserved_;
};

}  // namespace meshloom
