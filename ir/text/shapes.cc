#include <algorithm>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "ir/limits.h"
#include "ir/text/values.h"

namespace meshloom::text {
namespace {

void Refuse(WrittenShape& written, size_t offset, absl::Status status) {
  if (!written.refusal.ok()) return;
  written.refusal = std::move(status);
  written.refusal_offset = offset;
}

int64_t ReadSize(Reader& in, WrittenShape& written) {
  const size_t start = in.offset();
  const bool unbounded = in.Try("?");
  if (unbounded || in.Try("<=")) {
    Refuse(written, start,
           NotSupported("dynamic shapes are not supported; export with fixed sizes"));
  }
  return unbounded ? 1 : in.Integer();
}

Dims ReadLayout(Reader& in, int64_t rank, bool& on_host) {
  const size_t start = in.offset();
  Dims layout;
  if (!in.Try("{")) return layout;
  if (!in.AtDigit() && in.Peek() != ':' && in.Peek() != '}') {
    in.Rewind(start);  // The brace opens a computation.
    return layout;
  }
  if (in.AtDigit()) {
    do {
      layout.push_back(in.Integer());
    } while (in.Try(","));
  }
  if (in.Try(":")) {  // Tiling, memory spaces and the like.
    while (in.ok() && in.Peek() != '}') on_host |= absl::StrContains(in.RawValue(), kHostLayout);
  }
  in.Expect("}");
  const bool is_permutation = layout.size() == rank && Complement(rank, layout).empty();
  if (!layout.empty() && !is_permutation) {
    in.Fail(start, BadInput("a layout must list each of the ", rank, " dimensions once"));
  }
  return layout;
}

Shape ReadNested(Reader& in, WrittenShape& written) {
  if (in.Peek() == '(') {
    std::vector<Shape> elements;
    in.List("()", [&] { elements.push_back(ReadNested(in, written)); });
    return Shape::Tuple(std::move(elements));
  }
  const size_t start = in.offset();
  const absl::string_view name = in.Name("a shape");
  const std::optional<ElementType> type = ElementTypeNamed(name);
  if (!type) Refuse(written, start, RefuseType(name));
  Dims dims;
  in.List("[]", [&] { dims.push_back(ReadSize(in, written)); });
  if (type == ElementType::kToken) dims.clear();
  Shape shape(type.value_or(ElementType::kF32), std::move(dims));
  in.Fail(start, CheckLimits(shape));
  bool on_host = false;
  Dims layout = ReadLayout(in, shape.rank(), on_host);
  if (on_host && shape.is_array()) written.on_host.push_back(written.layouts.size());
  if (std::ranges::is_sorted(layout, std::greater())) layout.clear();
  if (shape.is_array()) written.layouts.push_back(std::move(layout));
  return shape;
}

}  // namespace

absl::Status RefuseType(absl::string_view name) {
  const bool has_width = name.size() >= 2 && absl::StrContains("suf", name[0]) &&
                         absl::ascii_isdigit(name[1]) &&
                         (name.size() == 2 || !absl::ascii_isdigit(name[2]));
  if (has_width && name[1] < '8') {
    return NotSupported(name, " is not supported; the types narrower than a byte are s4 and u4");
  }
  return BadInput("unknown element type '", name, "'");
}

bool AtShape(Reader& in) { return in.Peek() == '(' || in.AtNameThen('['); }

WrittenShape ReadShape(Reader& in) {
  const size_t start = in.offset();
  WrittenShape written;
  written.shape = ReadNested(in, written);
  if (written.shape.is_tuple()) in.Fail(start, CheckLimits(written.shape));
  return written;
}

}  // namespace meshloom::text
