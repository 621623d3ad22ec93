#include "ir/text/header.h"

#include <algorithm>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "ir/limits.h"
#include "ir/ops/shape_rules/rules.h"
#include "ir/text/fields.h"
#include "ir/text/values.h"
#include "ir/values/nibbles.h"
#include "ir/values/pairs.h"

namespace meshloom::text {
namespace {

// Appends the path to each array in `shape`, in order; so the result is sorted.
void AppendPaths(const Shape& shape, Dims& path, std::vector<Dims>& paths) {
  if (shape.is_array()) paths.push_back(path);
  for (int64_t i = 0; i < shape.elements().size(); ++i) {
    path.push_back(i);
    AppendPaths(shape.elements()[i], path, paths);
    path.pop_back();
  }
}

// Where each argument and result is among the entry's parameters and in its root.
struct EntryPaths {
  std::vector<Dims> arguments;
  std::vector<Dims> results;

  explicit EntryPaths(const Computation& entry) {
    Dims path;
    AppendPaths(entry.root()->shape, path, results);
    for (const Instruction* parameter : entry.parameters()) {
      path = {parameter->as<ParameterAttrs>().number};
      AppendPaths(parameter->shape, path, arguments);
    }
  }
};

std::optional<int64_t> Find(const std::vector<Dims>& paths, const Dims& path) {
  const auto found = std::lower_bound(paths.begin(), paths.end(), path);
  if (found == paths.end() || *found != path) return std::nullopt;
  return found - paths.begin();
}

// `{0}: (1, {}, may-alias)`, or a donor's `(1, {})`.
Header::Alias ReadAlias(Reader& in, bool has_result) {
  Header::Alias alias = {.offset = in.offset()};
  if (has_result) {
    alias.result = in.Integers("{}");
    in.Expect(":");
  }
  in.Expect("(");
  const int64_t parameter = in.Integer();
  in.Expect(",");
  alias.argument = Concat({parameter}, in.Integers("{}"));
  if (in.Try(",")) in.Name("may-alias or must-alias");
  in.Expect(")");
  return alias;
}

int64_t ReadCount(Reader& in, int64_t other_count) {
  const size_t start = in.offset();
  const int64_t count = in.Integer();
  if (count >= 1 && count <= kMaxDevices / other_count) return count;
  in.Fail(start, BadInput("the number of devices must be from 1 to the limit of ", kMaxDevices));
  return 1;
}

// `"x": f32[8] sharding={...}`
ArraySpec ReadSpec(Reader& in, PlacementReader& placement) {
  ArraySpec spec = {.name = in.String()};
  in.Expect(":");
  const size_t start = in.offset();
  const WrittenShape written = ReadShape(in);
  in.Fail(written.refusal_offset, written.refusal);
  spec.shape = written.shape;
  if (!spec.shape.is_array()) in.Fail(start, BadInput("expected the shape of an array"));
  if (in.TryKey("sharding")) {
    const WrittenShardings shardings = placement.ReadShardings(spec.shape);
    if (in.ok()) spec.sharding = shardings.leaves[0];
  }
  return spec;
}

Signature ReadSignature(Reader& in, PlacementReader& placement) {
  Signature signature;
  in.Record([&](absl::string_view key) {
    if (key != "arguments" && key != "results") in.FailExpecting("arguments or results");
    std::vector<ArraySpec>& specs = key == "arguments" ? signature.arguments : signature.results;
    in.List("{}", [&] { specs.push_back(ReadSpec(in, placement)); });
  });
  return signature;
}

std::string SpecsText(const std::vector<ArraySpec>& specs) {
  return absl::StrJoin(specs, ",", [](std::string* out, const ArraySpec& spec) {
    absl::StrAppend(out, "\n    ", Quoted(spec.name), ": ", spec.shape.ToString());
    if (spec.sharding != nullptr) absl::StrAppend(out, " sharding=", ShardingText(*spec.sharding));
  });
}

void AppendDonations(const Module& module, std::string& out) {
  if (module.donations.empty()) return;
  const EntryPaths paths(*module.entry());
  std::vector<std::string> aliases;
  std::vector<std::string> donors;
  for (const Donation& donation : module.donations) {
    const DimSpan path = paths.arguments[donation.argument];
    std::string argument =
        absl::StrCat("(", path[0], ", {", absl::StrJoin(path.subspan(1), ","), "})");
    if (donation.result < 0) {
      donors.push_back(std::move(argument));
    } else {
      aliases.push_back(
          absl::StrCat("{", absl::StrJoin(paths.results[donation.result], ","), "}: ", argument));
    }
  }
  if (!aliases.empty())
    absl::StrAppend(&out, ", input_output_alias={ ", absl::StrJoin(aliases, ", "), " }");
  if (!donors.empty())
    absl::StrAppend(&out, ", buffer_donor={ ", absl::StrJoin(donors, ", "), " }");
}

void ApplyAliases(Reader& in, const Header& header, Module& module) {
  const EntryPaths paths(*module.entry());
  for (const Header::Alias& alias : header.aliases) {
    const std::optional<int64_t> argument = Find(paths.arguments, alias.argument);
    const std::optional<int64_t> result = alias.result ? Find(paths.results, *alias.result) : -1;
    if (!argument || !result) {
      return in.Fail(alias.offset, BadInput("the entry computation has no such ",
                                            argument ? "result" : "argument"));
    }
    module.donations.push_back({*argument, *result});
  }
}

// `{(f32[8]{0:S(5)})->f32[8]{0}}`, of which only the memory spaces matter.
void ReadEntryLayout(Reader& in, Header& header) {
  header.promises_entry = true;
  const size_t start = in.offset();
  if (!absl::StrContains(in.RawValue(), kHostLayout)) return;
  in.Rewind(start);
  in.Expect("{");
  header.host_arguments = Concat(header.host_arguments, ReadShape(in).on_host);
  in.Expect("->");
  header.host_results = Concat(header.host_results, ReadShape(in).on_host);
  in.Expect("}");
}

void ApplyMemorySpaces(Reader& in, const Header& header, Module& module) {
  const auto checked = [&](Dims numbers, int64_t count, absl::string_view role) {
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    if (numbers.empty() || (numbers.front() >= 0 && numbers.back() < count)) return numbers;
    in.Fail(header.offset, BadInput("the entry computation has no ", role, " ",
                                    numbers.front() < 0 ? numbers.front() : numbers.back(),
                                    " to keep on the host"));
    return Dims();
  };
  const EntryPaths paths(*module.entry());
  module.host_arguments = checked(header.host_arguments, paths.arguments.size(), "argument");
  module.host_results = checked(header.host_results, paths.results.size(), "result");
}

bool ArePairs(const std::vector<ArraySpec>& specs, DimSpan numbers) {
  if (!shape_rules::CheckDims("", numbers, specs.size()).ok()) return false;
  return std::ranges::all_of(numbers, [&](int64_t i) {
    return specs[i].shape.rank() > 0 &&
           PairedShape(UnpairedShape(specs[i].shape)) == specs[i].shape;
  });
}

void ApplyComplexArrays(Reader& in, const Header& header, Module& module) {
  if (header.complex_arguments.empty() && header.complex_results.empty()) return;
  const Signature stored = SignatureOf(module);
  if (!ArePairs(stored.arguments, header.complex_arguments) ||
      !ArePairs(stored.results, header.complex_results)) {
    return in.Fail(header.offset, BadInput("complex_arguments and complex_results must number "
                                           "arrays of f32 or f64 whose last dimension is 2"));
  }
  module.complex_arguments = header.complex_arguments;
  module.complex_results = header.complex_results;
}

absl::Status CheckShards(absl::string_view role, const std::vector<ArraySpec>& whole,
                         const std::vector<ArraySpec>& local, const Module& module) {
  if (whole.size() != local.size()) {
    return BadInput("`partitioned` must list the entry's ", local.size(), " ", role);
  }
  for (size_t i = 0; i < whole.size(); ++i) {
    const auto& [name, shape, sharding, space] = whole[i];
    const Shape shard = sharding == nullptr ? shape : sharding->LocalShape(shape);
    if (local[i].shape != shard && local[i].shape != PackedShape(PairedShape(shard))) {
      return BadInput(local[i].shape.ToString(), " is not a shard of ", name, ", a ",
                      shape.ToString());
    }
    if (sharding == nullptr) continue;
    for (int64_t device : sharding->mesh->devices) {
      if (device < module.device_count()) continue;
      return BadInput(name, " is on device ", device, ", but there are ", module.device_count());
    }
  }
  return absl::OkStatus();
}

}  // namespace

Header ReadHeader(Reader& in, PlacementReader& placement, Module& module) {
  Header header = {.offset = in.offset()};
  if (!in.TryWord("HloModule")) return header;
  module.name = AsName(in.RawValue());
  while (in.Try(",")) {
    const absl::string_view key = in.Name("an attribute of the module");
    in.Expect("=");
    if (key == "num_partitions") {
      module.num_partitions = ReadCount(in, module.replica_count);
    } else if (key == "replica_count") {
      module.replica_count = ReadCount(in, module.num_partitions);
    } else if (key == "input_output_alias" || key == "buffer_donor") {
      in.List("{}", [&] { header.aliases.push_back(ReadAlias(in, key != "buffer_donor")); });
    } else if (key == "frontend_attributes") {
      for (auto& attribute : ReadFrontendAttributes(in)) {
        module.frontend_attributes.push_back(std::move(attribute));
      }
    } else if (key == "partitioned") {
      module.partitioned = ReadSignature(in, placement);
    } else if (absl::StartsWith(key, "allow_spmd_sharding_propagation_to_")) {
      module.frontend_attributes.emplace_back(key, in.RawValue());
    } else if (key == "entry_computation_layout") {
      ReadEntryLayout(in, header);
    } else if (key == "host_arguments" || key == "host_results") {
      Dims& numbers = key == "host_results" ? header.host_results : header.host_arguments;
      numbers = Concat(numbers, in.Integers("{}"));
    } else if (key == "complex_arguments" || key == "complex_results") {
      (key == "complex_results" ? header.complex_results : header.complex_arguments) =
          in.Integers("{}");
    } else {  // Schedules and whatever else XLA notes for itself.
      in.RawValue();
    }
  }
  return header;
}

void ApplyHeader(Reader& in, const Header& header, Module& module) {
  ApplyAliases(in, header, module);
  ApplyMemorySpaces(in, header, module);
  if (!module.partitioned) return ApplyComplexArrays(in, header, module);
  const Signature whole = *std::exchange(module.partitioned, std::nullopt);
  const Signature local = SignatureOf(module);
  in.Fail(header.offset, CheckShards("arguments", whole.arguments, local.arguments, module));
  in.Fail(header.offset, CheckShards("results", whole.results, local.results, module));
  module.partitioned = whole;
}

void AppendHeader(const Module& module, std::string& out) {
  std::string rest;
  if (module.replica_count != 1) absl::StrAppend(&rest, ", replica_count=", module.replica_count);
  if (module.num_partitions != 1)
    absl::StrAppend(&rest, ", num_partitions=", module.num_partitions);
  AppendDonations(module, rest);
  for (const auto& [key, numbers] : {std::pair{"host_arguments", &module.host_arguments},
                                     {"host_results", &module.host_results},
                                     {"complex_arguments", &module.complex_arguments},
                                     {"complex_results", &module.complex_results}}) {
    if (!numbers->empty())
      absl::StrAppend(&rest, ", ", key, "={", absl::StrJoin(*numbers, ","), "}");
  }
  AppendFrontendAttributes(module.frontend_attributes, rest);
  if (module.partitioned) {
    absl::StrAppend(&rest, ", partitioned={\n  arguments={",
                    SpecsText(module.partitioned->arguments), "},\n  results={",
                    SpecsText(module.partitioned->results), "}}");
  }
  if (module.name.empty() && rest.empty()) return;
  absl::StrAppend(&out, "HloModule ", module.name.empty() ? "module" : AsName(module.name), rest,
                  "\n");
}

std::string AsName(absl::string_view hint) {
  std::string name(hint);
  std::replace_if(name.begin(), name.end(), [](char c) { return !IsNameCharacter(c); }, '_');
  return name.empty() || IsNameStart(name[0]) ? name : "_" + name;
}

}  // namespace meshloom::text
