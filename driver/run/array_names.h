#pragma once

// The names that people call arguments and results by.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/signature.h"
#include "ir/status.h"

namespace meshloom {

// Letters and digits joined by underscores. JAX writes params['w'] as params__w__, and a file may
// have params.w or params/w; all four come out as params_w. Wildcards are kept.
std::string PlainName(absl::string_view name);

// "a, b, c and 4 more".
std::string ShortList(absl::Span<const std::string> items);

// Ends a message about arrays that were given by position.
inline constexpr char kDroppedArguments[] =
    ". JAX drops unused arguments, which shifts the rest: give them by name, or export with "
    "keep_unused=True";

class ArrayNames {
 public:
  // Array i also goes by `prefix` and i, such as "arg3", and by NumPy's "arr_3", unless that is the
  // name of another.
  ArrayNames(absl::Span<const ArraySpec> arrays, absl::string_view prefix);

  // Nothing if no array has that name. It is an error if several do, or if it is a position past
  // the last array.
  absl::StatusOr<std::optional<int64_t>> Find(absl::string_view name) const;

  // As Find, but a name that no array has is an error too.
  absl::StatusOr<int64_t> Get(absl::string_view name) const;
  // The arrays with a name that `pattern` matches, in which * is any text and ? any character.
  // Failing those, the ones whose position it matches.
  Dims Matching(absl::string_view pattern) const;
  // Whether Find takes `name` as a position.
  bool IsPosition(absl::string_view name) const;

  // Whether it may be an array that the function closed over. JAX puts those first, and unlike the
  // function's own arguments they have no names.
  bool LooksHoisted(int64_t index) const;
  // Whether the numbers in JAX's names show that it dropped an argument.
  bool HasGaps() const;

  std::string Describe(int64_t index) const;  // "arg3 (x.1)"
  std::string List(DimSpan indices) const;    // "arg0 (w.1), arg3 (x.1) and 2 more"
  std::string Suggest(absl::string_view name) const;

 private:
  std::optional<int64_t> Position(absl::string_view name) const;
  const Dims* Named(absl::string_view name) const;

  absl::Span<const ArraySpec> arrays_;
  std::string prefix_;
  std::vector<std::string> plain_names_;
  absl::flat_hash_map<std::string, Dims> by_name_;
  absl::flat_hash_map<std::string, Dims> by_plain_name_;
};

}  // namespace meshloom
