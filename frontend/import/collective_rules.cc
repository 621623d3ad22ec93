#include <algorithm>
#include <string>
#include <utility>

#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "frontend/import/op_import.h"
#include "ir/limits.h"
#include "ir/text/shardy_syntax.h"

namespace meshloom::mlir {
namespace {

using enum Opcode;

std::optional<int64_t> ChannelOf(OpImport& op) {
  op.Optional("type");
  const int64_t channel = op.Integer("channel_id", op.Integer("handle", 0));
  return channel > 0 ? std::optional(channel) : std::nullopt;
}

// Groups keep a table that reaches their last device.
bool CountListed(OpImport& op, const Dims& devices) {
  if (devices.empty()) return true;
  const auto [least, most] = std::ranges::minmax(devices);
  if (least < -1 || most >= kMaxDevices)
    op.Fail(BadInput("a device is negative or past the limit of ", kMaxDevices));
  if (op.ok() &&
      (op.importer.listed_devices += std::max(most, std::ssize(devices))) > kMaxListedDevices) {
    op.Fail(BadInput("the module's different groups are past the limit of ", kMaxListedDevices,
                     " devices in all"));
  }
  return op.ok();
}

absl::string_view TextOf(const Fields& fields, absl::string_view name) {
  const Attribute* value = Find(fields, name);
  return value != nullptr ? value->text : "";
}

// In Shardy's syntax.
std::string MeshText(OpImport& op, const Attribute& mesh) {
  if (const Operation* named = op.importer.FindSymbol(mesh.text, "sdy.mesh")) {
    return std::string(absl::StripPrefix(TextOf(named->attributes, "mesh"), "#sdy."));
  }
  const auto append = [](std::string* out, const Field& axis) {
    const Attribute* size = Find(axis.value->fields, "size");
    absl::StrAppend(out, "\"", TextOf(axis.value->fields, "name"),
                    "\"=", size != nullptr ? size->integer : 0);
  };
  const Attribute* axes = Find(mesh.fields, "axes");
  const Dims devices = op.ListOf(Find(mesh.fields, "device_ids"));
  return absl::StrCat(
      "mesh<[", axes != nullptr ? absl::StrJoin(axes->fields, ",", append) : "", "]",
      devices.empty() ? "" : absl::StrCat(", device_ids=[", absl::StrJoin(devices, ","), "]"), ">");
}

// They are the devices that differ only in which tile of a vector with those axes they hold.
DeviceGroups GroupsAlongAxes(OpImport& op, const Fields& groups) {
  const Attribute *mesh = Find(groups, "mesh"), *axes = Find(groups, "axes");
  const auto append = [&](std::string* out, const Field& axis) {
    absl::StrAppend(out, "\"", TextOf(axis.value->fields, "name"), "\"");
    const Dims part = op.ListOf(Find(axis.value->fields, "sub_axis_info"));
    if (part.size() == 2) absl::StrAppend(out, ":(", part[0], ")", part[1]);
  };
  const std::string text = mesh == nullptr || axes == nullptr
                               ? ""
                               : absl::StrCat("#sdy.sharding<", MeshText(op, *mesh), ", [{",
                                              absl::StrJoin(axes->fields, ",", append), "}]>");
  const auto [known, is_new] = op.importer.groups.try_emplace(text);
  if (!is_new) return known->second;
  const absl::StatusOr<std::vector<Sharding>> vector = ParseShardyShardings(text, {});
  op.Fail(vector.status());
  if (!op.ok() || vector->front().dims.empty()) return {};
  const Mesh& parsed = *vector->front().mesh;
  if (!CountListed(op, parsed.devices)) return {};
  return known->second = parsed.GroupsAlong(vector->front().dims[0].axes);
}

DeviceGroups GroupsOf(OpImport& op) {
  const Attribute* written = op.Optional("replica_groups");
  if (written != nullptr && written->kind == Attribute::Kind::kRecord)
    return GroupsAlongAxes(op, written->fields);
  const Dims devices = op.ListOf(written);
  if (devices.empty()) return {};
  if (written->type == nullptr || written->type->shape.rank() != 2)
    op.Fail(BadInput("replica_groups must be a matrix"));
  const auto [known, is_new] = op.importer.groups.try_emplace(
      op.ok() ? absl::StrCat(written->type->shape.dim(0), ":", absl::StrJoin(devices, ",")) : "");
  if (!is_new || !op.ok() || !CountListed(op, devices)) return known->second;
  std::vector<Dims> groups;
  for (auto row = devices.begin(); row != devices.end(); row += written->type->shape.dim(1)) {
    std::erase(groups.emplace_back(row, row + written->type->shape.dim(1)), -1);  // Padding.
  }
  return known->second = DeviceGroups(std::move(groups));
}

CollectiveAttrs CollectiveOf(OpImport& op, Dims dimensions = {}) {
  return {ChannelOf(op), GroupsOf(op), op.Flag("use_global_device_ids"), std::move(dimensions)};
}

Instruction* ReducingCollective(OpImport& op, Opcode opcode, Dims dimensions) {
  Computation* combiner = op.RegionAsFunction(0);
  for (size_t i = 0; i < op.operands.size(); ++i) Promote(op, combiner, i, 1);
  return op.Emit(opcode, CollectiveOf(op, std::move(dimensions)), {combiner});
}

// HLO's exchanges along one dimension. The pieces that arrive then move to the other.
Instruction* AllToAll(OpImport& op) {
  const int64_t split = op.Integer("split_dimension"), concat = op.Integer("concat_dimension"),
                count = op.Integer("split_count");
  const CollectiveAttrs attrs = CollectiveOf(op, {split});
  Instructions results;
  for (Instruction* x : op.operands) {
    Dims dims = x->dims();
    if (std::min(split, concat) < 0 || std::max(split, concat) >= dims.size() || count < 1 ||
        (!attrs.groups.empty() && count != attrs.groups.group_size())) {
      return nullptr;
    }
    x = op.Emit(kAllToAll, x->shape, {x}, attrs);
    if (split != concat) {
      dims[split] /= count;
      Dims pieces = dims, order = Complement(dims.size() + 1, {split});
      pieces.insert(pieces.begin() + split, count);
      order.insert(order.begin() + concat, split);
      dims[concat] = CappedProduct(dims[concat], count);
      x = op.b.Reshape(op.b.Transpose(op.b.Reshape(x, pieces), order), dims);
    }
    results.push_back(x);
  }
  return OneOrTuple(op.b, results);
}

Instruction* Permute(OpImport& op) {
  PermuteAttrs attrs = {ChannelOf(op)};
  const Dims devices = op.List("source_target_pairs");
  for (size_t i = 0; i + 1 < devices.size(); i += 2)
    attrs.pairs.push_back({devices[i], devices[i + 1]});
  return devices.size() % 2 == 0 ? op.Emit(kCollectivePermute, std::move(attrs)) : nullptr;
}

constexpr OpRule kCollectiveRules[] = {
    {"mhlo.ragged_all_to_all",
     [](OpImport& op) { return op.Emit(kRaggedAllToAll, CollectiveOf(op)); }},
    {"stablehlo.all_gather",
     [](OpImport& op) {
       return op.Emit(kAllGather, CollectiveOf(op, {op.Integer("all_gather_dim")}));
     }},
    {"stablehlo.all_reduce", [](OpImport& op) { return ReducingCollective(op, kAllReduce, {}); }},
    {"stablehlo.all_to_all", AllToAll},
    {"stablehlo.collective_broadcast",
     [](OpImport& op) { return op.Emit(kCollectiveBroadcast, CollectiveOf(op)); }},
    {"stablehlo.collective_permute", Permute},
    {"stablehlo.reduce_scatter",
     [](OpImport& op) {
       return ReducingCollective(op, kReduceScatter, {op.Integer("scatter_dimension")});
     }},
};

}  // namespace

absl::Span<const OpRule> CollectiveRules() { return kCollectiveRules; }

}  // namespace meshloom::mlir
