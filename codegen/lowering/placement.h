#pragma once

// Chooses memory for results, so that they are computed where they will be wanted: in an output,
// in the window of an update, or through the transposes that lead to a copy.

#include <optional>
#include <vector>

#include <absl/functional/function_ref.h>

#include "codegen/lowering/frame.h"

namespace meshloom {

// Where `value` will be wanted, if that may be written now. The running instruction has been
// consumed, so the place may lie over its inputs: that is for the caller to check.
std::optional<View> FindHome(Frame& frame, const Instruction& value);

inline bool IsDenseView(const View& view) { return view.is_dense(); }

// The home of `value` if it is clear of `busy` and `accept` takes it, and otherwise a new dense
// temporary. Null stands for a result that nothing reads. Adds the choice to `busy`.
View Place(Frame& frame, const Instruction* value, const Shape& shape, std::vector<View>& busy,
           absl::FunctionRef<bool(const View&)> accept = IsDenseView);

// Dense memory that holds `old` and may be updated into `result`: that of `old` if it is no longer
// needed and clear of `busy`, and otherwise a copy. Adds the choice to `busy`.
View TakeOver(Frame& frame, const Instruction& old, const Instruction* result,
              std::vector<View>& busy);

// The same for an update that can write through strides, and so can stay in a window of the array
// that its result will go back into.
View TakeOverToUpdate(Frame& frame, const Instruction& old, const Instruction& update,
                      std::vector<View>& busy);

// Moves away the small views of `old` that `update` or anything later reads, so that a few elements
// are copied and not the array.
void ClearForUpdate(Frame& frame, const Instruction& old, const Instruction& update);

// TakeOver for several arrays, none of which may be disturbed before it has been taken over.
std::vector<View> TakeOverAll(Frame& frame, absl::Span<const Instruction* const> olds,
                              absl::Span<const Instruction* const> results,
                              std::vector<View>& busy);

// Places and defines every result of `op`, densely and clear of `inputs`.
std::vector<View> PlaceResults(Frame& frame, const Instruction& op, std::vector<View> inputs);

}  // namespace meshloom
