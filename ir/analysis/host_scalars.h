#pragma once

#include <cstdint>
#include <optional>

#include <absl/container/flat_hash_map.h>

#include "ir/analysis/queries.h"
#include "ir/graph.h"

namespace meshloom {

// Finds the integer and pred scalars that follow from constants, the device id and the counters of
// counted loops without overflow. The host works these out, so they need no kernel, and a slice at
// such an offset is just an address.
class HostScalars {
 public:
  // The host evaluates an expression as a tree, each time that it is used.
  static constexpr int kMaxCounterTerms = 1 << 12;

  // Inclusive.
  struct Range {
    int64_t low = 0;
    int64_t high = 0;
    int counter_terms = 0;  // Size of its expression; zero if that folds to a table by device.
  };

  explicit HostScalars(const Module& module);

  bool Contains(const Instruction& value) const { return ranges_.contains(&value); }
  Range RangeOf(const Instruction& value) const { return ranges_.at(&value); }

  // Whether the host knows where a dynamic-slice or dynamic-update-slice starts.
  bool KnowsStart(const Instruction& slice) const;
  // Whether `op` is a view at an offset that the host knows.
  bool IsAddressable(const Instruction& op) const;

 private:
  std::optional<Range> Infer(const Instruction& value) const;
  std::optional<Range> InferElement(const Instruction& element) const;

  absl::flat_hash_map<const Instruction*, Range> ranges_;
  // Keyed by a counted while, and by the parameters of its condition and body.
  absl::flat_hash_map<const Instruction*, std::pair<int64_t, Range>> counters_;
};

}  // namespace meshloom
