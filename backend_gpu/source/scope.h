#pragma once

// Prints the values and stores of a section, for the points that a schedule gives a thread.

#include <functional>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "backend_gpu/source/scalar_code.h"
#include "backend_gpu/source/section.h"
#include "backend_gpu/source/writer.h"

namespace meshloom::gpu {

// One digit of a mixed-radix number. The variable `name` becomes the digit times `scale`.
struct Digit {
  std::string name;
  int64_t radix = 1;
  int64_t scale = 1;
};

// The digits that enumerate packets over `order`. Coordinate d is the variable `i<d>`.
std::vector<Digit> PacketDigits(const Section& section, DimSpan order, Packet packet);

// Declares the digits of the unsigned variable `number`, most significant first.
void PrintDigits(absl::string_view type, absl::string_view number, absl::Span<const Digit> digits,
                 Writer& out);

// Joins conditions with &&, leaving out empty ones.
std::string AllOf(absl::Span<const std::string> conditions);

// What a thread does with one packet.
struct PacketWork {
  std::vector<const MemoryOp*> stores;
  std::vector<ValueId> values;
  // Prints statements that use `values`, for the point at position `element` in the packet.
  std::function<void(const Scalars& scalars, absl::string_view element)> use;

  // The values that the stores and `use` read.
  std::vector<ValueId> Roots() const;
};

// The values known in a C++ block. Copy it to enter a nested block.
class Scope {
 public:
  Scope(const Section& section, Writer& out)
      : section_(section), out_(out), scalars_(section.program().values, section.parameters()) {}

  const Scalars& scalars() const { return scalars_; }
  const std::string& name(ValueId id) const { return scalars_.names[id]; }
  void Bind(ValueId id, std::string expression) { scalars_.names[id] = std::move(expression); }

  // Makes `op` index `pointer` in place of its parameter.
  void Redirect(const MemoryOp& op, std::string pointer) { pointers_[&op] = std::move(pointer); }

  // The values, in order, that `work` needs and that are not known yet.
  std::vector<ValueId> Missing(const PacketWork& work) const;

  // Prints the missing values that vary along none of `dims`, which stay known.
  void Hoist(const PacketWork& work, uint64_t dims);

  // At the coordinates in scope. The condition is empty if the box holds every point.
  std::string Inside(const Box& box) const;
  std::string Element(const MemoryOp& op) const;
  // Declares `in<id>`, the `length` elements from there on that the load `id` reads.
  void PrintVectorLoad(ValueId id, int64_t length, absl::string_view function = "load");

  // Prints `work` for the packet at the coordinates in scope. Every load of a point comes before
  // its stores, as updates in place need.
  void Print(const PacketWork& work, Packet packet);

 private:
  std::string Coordinate(int64_t dim) const;
  std::string AffineExpression(const Affine& affine) const;
  std::string Pointer(const MemoryOp& op) const;
  std::string Expression(ValueId id) const;
  void PrintStore(const MemoryOp& op, absl::string_view statement);
  void PrintPoint(const PacketWork& work, absl::string_view element);

  const Section& section_;
  Writer& out_;
  Scalars scalars_;
  absl::flat_hash_map<const MemoryOp*, std::string> pointers_;
  Packet packet_;  // Set within the loop over a packet's points.
};

}  // namespace meshloom::gpu
