#pragma once

// Shapes and literals in HLO text.

#include <cstddef>
#include <optional>
#include <string>

#include "ir/text/reader.h"
#include "ir/values/literal.h"

namespace meshloom::text {

inline constexpr char kHostLayout[] = "S(5)";

struct WrittenShape {
  Shape shape;
  std::vector<Dims> layouts;  // Of each array inside: minor to major, or empty for row-major.
  Dims on_host;               // The numbers of those whose layout has XLA's mark for host memory.

  // Why meshloom cannot take this shape, which then holds stand-ins. It is left to the caller to
  // report, because the op that has the shape often gives a better reason.
  absl::Status refusal;
  size_t refusal_offset = 0;
};

bool AtShape(Reader& in);
WrittenShape ReadShape(Reader& in);

// Why there is no element type of this name.
absl::Status RefuseType(absl::string_view name);

// The bits of a decimal number, `true` or `false`, if it is a value of `type`.
std::optional<uint64_t> ParseNumber(absl::string_view text, ElementType type);

// Reads the value of an array, or `{...}`, which gives nothing.
std::optional<Literal> ReadLiteral(Reader& in, const Shape& shape);
void AppendLiteral(const std::optional<Literal>& value, std::string& out);

}  // namespace meshloom::text
