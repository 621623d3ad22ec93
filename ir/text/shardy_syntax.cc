#include "ir/text/shardy_syntax.h"

#include <algorithm>
#include <memory>

#include <absl/functional/function_ref.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "ir/limits.h"

namespace meshloom {
namespace {

// The first error sticks and empties the input, so callers check once, in Finish.
class ShardyReader {
 public:
  explicit ShardyReader(absl::string_view text) : rest_(text) {}

  bool ok() const { return status_.ok(); }

  void Fail(const absl::Status& status) {
    status_.Update(status);
    rest_ = {};
  }

  bool Accept(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  void Expect(absl::string_view token) {
    if (!Accept(token)) Expected(absl::StrCat("'", token, "'"));
  }

  int64_t Integer() {
    int64_t value = 0;
    if (!absl::SimpleAtoi(TakeWhile(absl::ascii_isdigit), &value)) Expected("a number");
    return value;
  }

  // Bare or in double quotes.
  std::string Name() {
    if (Accept("\"")) {
      const absl::string_view name = rest_.substr(0, rest_.find('"'));
      rest_.remove_prefix(name.size());
      Expect("\"");
      return std::string(name);
    }
    const absl::string_view name = TakeWhile(
        [](unsigned char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '$'; });
    if (name.empty()) Expected("a name");
    return std::string(name);
  }

  void List(absl::string_view open, absl::string_view close, absl::FunctionRef<void()> item) {
    Expect(open);
    if (Accept(close)) return;
    do {
      item();
    } while (Accept(","));
    Expect(close);
  }

  template <typename T>
  absl::StatusOr<T> Finish(T value) {
    if (!absl::StripLeadingAsciiWhitespace(rest_).empty()) Expected("the end");
    if (!ok()) return status_;
    return value;
  }

 private:
  absl::string_view TakeWhile(bool (*belongs)(unsigned char)) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    const absl::string_view taken =
        rest_.substr(0, std::ranges::find_if_not(rest_, belongs) - rest_.begin());
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void Expected(absl::string_view what) {
    constexpr size_t kShown = 24;
    Fail(BadInput("in a Shardy attribute: expected ", what, " at '", rest_.substr(0, kShown), "'"));
  }

  absl::string_view rest_;
  absl::Status status_;
};

// <["x"=2, "y"=4], device_ids=[...]>
MeshPtr ReadMesh(ShardyReader& in) {
  Mesh mesh;
  int64_t size = 1;
  in.Expect("<");
  in.List("[", "]", [&] {
    MeshAxis axis{.name = in.Name()};
    in.Expect("=");
    axis.size = in.Integer();
    if (axis.size < 1 || axis.size > kMaxDevices / size) {
      return in.Fail(BadInput("a mesh must have from 1 to ", kMaxDevices, " devices"));
    }
    if (std::ranges::count(mesh.axes, axis.name, &MeshAxis::name) > 0) {
      return in.Fail(BadInput("the mesh has two axes named \"", axis.name, "\""));
    }
    size *= axis.size;
    mesh.axes.push_back(std::move(axis));
  });
  if (in.Accept(",")) {
    in.Expect("device_ids");
    in.Expect("=");
    in.List("[", "]", [&] { mesh.devices.push_back(in.Integer()); });
    Dims sorted = mesh.devices;
    std::ranges::sort(sorted);
    if (sorted.size() != size || std::ranges::adjacent_find(sorted) != sorted.end()) {
      in.Fail(BadInput("the mesh needs ", size, " different device ids"));
    }
  } else if (!mesh.axes.empty()) {
    mesh.devices = Sequence(0, size);
  }
  in.Expect(">");
  return std::make_shared<Mesh>(std::move(mesh));
}

AxisRef ReadAxis(ShardyReader& in, const Mesh& mesh) {
  const std::string name = in.Name();
  const auto axis = std::ranges::find(mesh.axes, name, &MeshAxis::name);
  if (axis == mesh.axes.end()) {
    in.Fail(BadInput("the mesh has no axis named \"", name, "\""));
    return {};
  }
  AxisRef ref{.axis = static_cast<int>(axis - mesh.axes.begin()), .size = axis->size};
  if (!in.Accept(":")) return ref;
  in.Expect("(");
  ref.pre_size = in.Integer();
  in.Expect(")");
  ref.size = in.Integer();
  if (ref.pre_size < 1 || ref.size < 1 || axis->size % ref.pre_size != 0 ||
      axis->size / ref.pre_size % ref.size != 0) {
    in.Fail(BadInput("(", ref.pre_size, ")", ref.size, " is not a part of axis \"", name,
                     "\", whose size is ", axis->size));
    return {};
  }
  return ref;
}

DimSharding ReadDim(ShardyReader& in, const Mesh& mesh) {
  DimSharding dim;
  in.List("{", "}", [&] {
    if (in.Accept("?")) {
      dim.open = true;
    } else {
      dim.axes.push_back(ReadAxis(in, mesh));
    }
  });
  if (in.Accept("p")) in.Integer();
  return dim;
}

MeshPtr ReadMeshReference(ShardyReader& in, const NamedMeshes& meshes) {
  if (in.Accept("mesh")) return ReadMesh(in);
  in.Expect("@");
  const std::string name = in.Name();
  for (const auto& [known, mesh] : meshes) {
    if (known == name) return mesh;
  }
  in.Fail(BadInput("the module's xla.sdy.meshes has no mesh named @", name));
  return std::make_shared<Mesh>();
}

void CheckAxesUsedOnce(ShardyReader& in, const Sharding& sharding) {
  Axes used = sharding.unreduced;
  for (const DimSharding& dim : sharding.dims)
    used.insert(used.end(), dim.axes.begin(), dim.axes.end());
  for (auto ref = used.begin(); ref != used.end() && in.ok(); ++ref) {
    if (std::none_of(used.begin(), ref, [&](const AxisRef& seen) { return Overlaps(*ref, seen); }))
      continue;
    in.Fail(BadInput("the sharding uses axis \"", sharding.mesh->axes[ref->axis].name, "\" twice"));
  }
}

Sharding ReadSharding(ShardyReader& in, const NamedMeshes& meshes) {
  in.Expect("<");
  Sharding sharding{.mesh = ReadMeshReference(in, meshes)};
  const Mesh& mesh = *sharding.mesh;
  in.Expect(",");
  in.List("[", "]", [&] { sharding.dims.push_back(ReadDim(in, mesh)); });
  while (in.Accept(",")) {
    const bool unreduced = in.Accept("unreduced");
    if (!unreduced) in.Expect("replicated");
    in.Expect("=");
    if (in.Accept("max") || in.Accept("min")) {
      in.Fail(NotSupported("unreduced maxima and minima are not supported, only unreduced sums"));
    }
    in.Accept("sum");
    in.List("{", "}", [&] {
      const AxisRef ref = ReadAxis(in, mesh);
      if (unreduced) return sharding.unreduced.push_back(ref);
      for (DimSharding& dim : sharding.dims) dim.open = false;
    });
  }
  in.Expect(">");
  CheckAxesUsedOnce(in, sharding);
  return sharding;
}

// The factors' names in each dimension of each array.
using NamedFactors = std::vector<std::vector<std::string>>;

NamedFactors ReadRuleArrays(ShardyReader& in) {
  NamedFactors arrays;
  in.List("(", ")", [&] {
    arrays.emplace_back();
    in.List("[", "]", [&] { arrays.back().push_back(in.Name()); });
  });
  return arrays;
}

// Numbers the factors. One that is part of a longer name, such as j in "ij", is whole everywhere.
void NumberFactors(const NamedFactors& operands, const NamedFactors& results,
                   const std::vector<std::string>& names, std::string whole, ShardingRule& rule) {
  for (const NamedFactors* arrays : {&operands, &results}) {
    for (const std::vector<std::string>& array : *arrays) {
      for (const std::string& name : array) {
        if (std::ranges::count(names, name) == 0) whole += name;
      }
    }
  }
  auto number = [&](const NamedFactors& arrays, std::vector<Dims>& numbered) {
    for (const std::vector<std::string>& array : arrays) {
      Dims& factors = numbered.emplace_back();
      for (const std::string& name : array) {
        factors.push_back(whole.find(name) != std::string::npos
                              ? ShardingRule::kWhole
                              : std::ranges::find(names, name) - names.begin());
      }
    }
  };
  number(operands, rule.operands);
  number(results, rule.results);
}

}  // namespace

absl::StatusOr<NamedMeshes> ParseShardyMeshes(absl::string_view text) {
  ShardyReader in(text);
  NamedMeshes meshes;
  in.List("{", "}", [&] {
    std::string name = in.Name();
    in.Expect("=");
    in.Expect("#sdy.mesh");
    meshes.emplace_back(std::move(name), ReadMesh(in));
  });
  return in.Finish(std::move(meshes));
}

absl::StatusOr<std::vector<Sharding>> ParseShardyShardings(absl::string_view text,
                                                           const NamedMeshes& meshes) {
  ShardyReader in(text);
  std::vector<Sharding> shardings;
  auto read = [&] { shardings.push_back(ReadSharding(in, meshes)); };
  in.Expect("#sdy.sharding");
  if (in.Accept("_per_value")) {
    in.Expect("<");
    in.List("[", "]", read);
    in.Expect(">");
  } else {
    read();
  }
  return in.Finish(std::move(shardings));
}

absl::StatusOr<Dims> ParseShardyManualAxes(absl::string_view text, const Mesh& mesh) {
  ShardyReader in(text);
  Dims positions;
  in.Expect("#sdy<manual_axes");
  in.List("{", "}", [&] { positions.push_back(ReadAxis(in, mesh).axis); });
  in.Expect(">");
  std::ranges::sort(positions);
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  return in.Finish(std::move(positions));
}

absl::StatusOr<ShardingRule> ParseShardyRule(absl::string_view text) {
  ShardyReader in(text);
  in.Expect("#sdy.op_sharding_rule<");
  const NamedFactors operands = ReadRuleArrays(in);
  in.Expect("->");
  const NamedFactors results = ReadRuleArrays(in);

  ShardingRule rule;
  std::vector<std::string> names;
  in.List("{", "}", [&] {
    names.push_back(in.Name());
    in.Expect("=");
    rule.factors.push_back({.size = in.Integer(), .must_divide = true});
  });
  std::string whole;
  while (in.ok() && !in.Accept(">")) {
    in.Accept(",");
    const std::string property = in.Name();
    if (property == "custom") continue;
    in.Expect("=");
    in.List("{", "}", [&] {
      const std::string name = in.Name();
      const size_t factor = std::ranges::find(names, name) - names.begin();
      if (property == "reduction" && factor < names.size()) {
        rule.factors[factor].kind = Factor::Kind::kSummed;
      } else {
        whole += name;
      }
    });
  }
  NumberFactors(operands, results, names, std::move(whole), rule);
  return in.Finish(std::move(rule));
}

}  // namespace meshloom
