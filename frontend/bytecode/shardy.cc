// Shardy's attributes become text, so that one parser reads them wherever they come from.

#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "frontend/bytecode/tables.h"

namespace meshloom::mlir {
namespace {

constexpr absl::string_view kShardingPrefix = "#sdy.sharding";

// i to z, and then z_1 and so on.
void AppendFactor(std::string* out, int64_t factor) {
  constexpr int64_t kLastLetter = 'z' - 'i';
  if (factor < 0 || factor > kLastLetter)
    return absl::StrAppend(out, "z_", static_cast<uint64_t>(factor) - kLastLetter);
  *out += static_cast<char>('i' + factor);
}

}  // namespace

std::string Tables::JoinAttributes(Cursor& in, absl::string_view prefix_to_drop) {
  std::string text;
  for (uint64_t i = 0, count = in.Count(); i < count && in.ok(); ++i) {
    const Attribute& item = *ReadAttribute(in);
    const absl::string_view quote = item.kind == Attribute::Kind::kString ? "\"" : "";
    absl::StrAppend(&text, i > 0 ? ", " : "", quote, absl::StripPrefix(item.text, prefix_to_drop),
                    quote);
    text_budget_ -= std::ssize(item.text);
    if (text_budget_ < 0) in.Damaged("its shardings are far longer than it is");
  }
  return text;
}

std::string Tables::DecodeSharding(Cursor& in, bool has_unreduced, bool has_reduction) {
  const Attribute& mesh = *ReadAttribute(in);
  const bool is_named = mesh.kind == Attribute::Kind::kSymbol;
  std::string text =
      absl::StrCat(kShardingPrefix, "<", is_named ? "@\"" : "",
                   absl::StripPrefix(mesh.text, "#sdy."), is_named ? "\"" : "", ", [");
  absl::StrAppend(&text, JoinAttributes(in), "]");
  const std::string replicated = JoinAttributes(in);
  if (!replicated.empty()) absl::StrAppend(&text, ", replicated={", replicated, "}");
  if (has_unreduced) {
    const std::string unreduced = JoinAttributes(in);
    absl::StrAppend(&text, ", unreduced=", has_reduction && in.SignedNumber() != 0 ? "max" : "",
                    "{", unreduced, "}");
  }
  return text + ">";
}

std::string Tables::DecodeShardingRule(Cursor& in) {
  const Dims sizes = ReadSignedList(in);
  std::string text = absl::StrCat("#sdy.op_sharding_rule<(", JoinAttributes(in), ")->(");
  absl::StrAppend(&text, JoinAttributes(in), ") {");
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (i > 0) text += ", ";
    AppendFactor(&text, i);
    absl::StrAppend(&text, "=", sizes[i]);
  }
  text += "}";
  for (const char* property :
       {"reduction", "need_replication", "permutation", "blocked_propagation"}) {
    const Dims factors = ReadSignedList(in);
    if (!factors.empty())
      absl::StrAppend(&text, " ", property, "={", absl::StrJoin(factors, ", ", AppendFactor), "}");
  }
  return text + (in.Byte() != 0 ? ", custom>" : ">");
}

std::string Tables::DecodeShardy(Cursor& in) {
  enum Code : uint8_t {
    kManualAxes,
    kMeshAxis,
    kMesh,
    kSubAxis,
    kAxisRef,
    kDimSharding,
    kSharding,
    kShardings,
    kDimFactors,
    kArrayFactors,
    kRule,
    kUnreducedSharding = 15,
    kUnreducedShardings,
    kShardingWithReduction
  };
  switch (const uint64_t code = in.Number()) {
    case kManualAxes:
      return absl::StrCat("#sdy<manual_axes{", JoinAttributes(in), "}>");
    case kMeshAxis: {
      const absl::string_view name = ReadString(in);
      return absl::StrCat("\"", name, "\"=", in.SignedNumber());
    }
    case kMesh: {
      const std::string axes = JoinAttributes(in),
                        devices = absl::StrJoin(ReadSignedList(in), ", ");
      return absl::StrCat("#sdy.mesh<[", axes, "]",
                          devices.empty() ? "" : ", device_ids=[" + devices + "]", ">");
    }
    case kSubAxis: {
      const int64_t before = in.SignedNumber();
      return absl::StrCat(":(", before, ")", in.SignedNumber());
    }
    case kAxisRef: {
      const absl::string_view name = ReadString(in);
      const Attribute* part = ReadOptional(in);
      return absl::StrCat("\"", name, "\"", part != nullptr ? part->text : "");
    }
    case kDimSharding: {
      const std::string axes = JoinAttributes(in);
      return absl::StrCat("{", axes, in.Byte() != 0 ? "" : axes.empty() ? "?" : ", ?", "}");
    }
    case kSharding:
    case kUnreducedSharding:
    case kShardingWithReduction:
      return DecodeSharding(in, code != kSharding, code == kShardingWithReduction);
    case kShardings:
    case kUnreducedShardings:
      return absl::StrCat("#sdy.sharding_per_value<[", JoinAttributes(in, kShardingPrefix), "]>");
    case kDimFactors:
      return absl::StrJoin(ReadSignedList(in), "", AppendFactor);
    case kArrayFactors:
      return absl::StrCat("[", JoinAttributes(in), "]");
    case kRule:
      return DecodeShardingRule(in);
    default:
      return absl::StrCat("#sdy.unknown_", code);
  }
}

}  // namespace meshloom::mlir
