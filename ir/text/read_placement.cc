#include <algorithm>
#include <memory>
#include <numeric>

#include "ir/limits.h"
#include "ir/text/placement.h"

namespace meshloom::text {
namespace {

bool AreDistinct(Dims values) {
  std::sort(values.begin(), values.end());
  return std::adjacent_find(values.begin(), values.end()) == values.end();
}

// Parts of one axis can be used together only if each starts at a multiple of the one before.
absl::Status CheckDisjoint(const Mesh& mesh, Axes refs) {
  std::sort(refs.begin(), refs.end());
  for (size_t i = 1; i < refs.size(); ++i) {
    const AxisRef& before = refs[i - 1];
    if (before.axis != refs[i].axis || refs[i].pre_size % (before.pre_size * before.size) == 0) {
      continue;
    }
    return BadInput("mesh axis '", mesh.axes[before.axis].name, "' is used twice");
  }
  return absl::OkStatus();
}

Axes AllAxes(const Mesh& mesh) {
  Axes refs;
  for (int i = 0; i < mesh.axes.size(); ++i) refs.push_back({.axis = i, .size = mesh.axes[i].size});
  return refs;
}

// Where there is no mesh, one axis of size 1 stands for all devices until import knows them.
Axes EveryDevice(const Mesh& mesh) { return mesh.axes.empty() ? Axes(1) : AllAxes(mesh); }

void RefuseOtherReductions(Reader& in) {
  in.TryWord("sum");
  if (in.PeekName() != "max" && in.PeekName() != "min") return;
  in.Fail(in.offset(), NotSupported("unreduced=", in.PeekName(), " is not supported, only sums"));
}

// Reads `replicated`, `manual` or `unreduced`, said of the whole mesh.
bool TryWholeMesh(Reader& in, Sharding& sharding) {
  if (in.TryWord("manual")) {
    sharding.manual = EveryDevice(*sharding.mesh);
  } else if (in.TryWord("unreduced")) {
    sharding.unreduced = EveryDevice(*sharding.mesh);
    if (in.Try("=")) RefuseOtherReductions(in);
  } else {
    return in.TryWord("replicated");
  }
  return true;
}

TileAssignment::Role ReadRole(Reader& in) {
  if (in.TryWord("manual")) return TileAssignment::Role::kManual;
  if (in.TryWord("unreduced")) return TileAssignment::Role::kUnreduced;
  if (!in.TryWord("replicated")) in.FailExpecting("replicated, manual or unreduced");
  return TileAssignment::Role::kReplicated;
}

// Reads `, key=`.
bool TryNextKey(Reader& in, absl::string_view key) {
  const size_t start = in.offset();
  if (in.Try(",") && in.TryKey(key)) return true;
  in.Rewind(start);
  return false;
}

}  // namespace

WrittenShardings PlacementReader::ReadShardings(const Shape& shape) {
  const size_t start = in_.offset();
  const std::vector<Shape> leaves = shape.Leaves();
  WrittenShardings written;
  const auto read_next = [&] {
    const size_t i = written.leaves.size();
    Leaf leaf = ReadLeaf(i < leaves.size() ? leaves[i].rank() : 0);
    written.leaves.push_back(std::move(leaf.sharding));
    if (leaf.group) written.group = leaf.group;
  };
  const bool is_list = in_.Try("{") && (in_.Peek() == '{' || in_.Peek() == '}');
  do {  // A single sharding covers every leaf.
    in_.Rewind(start);
    is_list ? in_.List("{}", read_next) : read_next();
  } while (!is_list && in_.ok() && written.leaves.size() < leaves.size());

  if (leaves.empty()) written.leaves.clear();
  if (written.leaves.size() != leaves.size()) {
    in_.Fail(start, BadInput("there are ", written.leaves.size(), " shardings for the ",
                             leaves.size(), " arrays of ", shape.ToString()));
  }
  return written;
}

PlacementReader::Leaf PlacementReader::ReadLeaf(int64_t rank) {
  const size_t start = in_.offset();
  const auto [cached, is_new] = leaves_.try_emplace({in_.RawValue(), rank});
  Leaf& leaf = cached->second;
  if (!is_new) return leaf;
  in_.Rewind(start);
  in_.Expect("{");
  leaf.sharding = ReadPlacement(rank);
  while (in_.ok() && !in_.Try("}")) {
    in_.Try(",");
    if (in_.TryWord("shard_as") || in_.TryWord("shard_like")) {
      leaf.group = in_.Integer();
    } else if (in_.TryKey("metadata")) {
      in_.RawValue();
    } else {
      in_.FailExpecting("the '}' that ends the sharding");
    }
  }
  return leaf;
}

ShardingPtr PlacementReader::ReadPlacement(int64_t rank) {
  if (in_.TryWord("unknown")) return nullptr;
  Sharding sharding = Sharding::Replicated(rank);
  if (in_.TryKey("devices")) {
    sharding = ReadTiled(rank);
  } else if (in_.AtNameThen('[')) {
    sharding = ReadNamed(rank);
  } else if (in_.TryWord("maximal")) {
    if (!in_.TryKey("device")) in_.FailExpecting("device=");
    sharding.mesh = std::make_shared<const Mesh>(Mesh{.devices = {ReadDevice()}});
  } else if (!TryWholeMesh(in_, sharding)) {
    in_.FailExpecting("a sharding");
  }
  return std::make_shared<const Sharding>(std::move(sharding));
}

Sharding PlacementReader::ReadTiled(int64_t rank) {
  const size_t start = in_.offset();
  TileAssignment tiles = {.grid = in_.Integers("[]")};
  CountDevices(start, tiles.grid);
  if (in_.Try("<=")) {
    tiles.devices = ReadIota();
  } else {
    do {
      tiles.devices.push_back(ReadDevice());
    } while (in_.Try(","));
  }
  if (in_.TryWord("last_tile_dim_replicate")) {
    tiles.trailing = {TileAssignment::Role::kReplicated};
  } else if (in_.TryKey("last_tile_dims")) {
    in_.List("{}", [&] { tiles.trailing.push_back(ReadRole(in_)); });
  }
  if (!in_.ok()) return Sharding::Replicated(rank);
  absl::StatusOr<Sharding> sharding = FromTileAssignment(tiles, rank);
  in_.Fail(start, sharding.status());
  return sharding.value_or(Sharding::Replicated(rank));
}

Sharding PlacementReader::ReadNamed(int64_t rank) {
  const size_t start = in_.offset();
  Sharding sharding = {.mesh = ReadMesh(), .dims = std::vector<DimSharding>(rank)};
  const Mesh& mesh = *sharding.mesh;
  in_.Try(",");
  if (TryWholeMesh(in_, sharding) || in_.Peek() != '[') return sharding;

  Axes used;
  const auto read_axes = [&](bool* open = nullptr) {
    Axes refs = ReadAxes(mesh, open);
    used.insert(used.end(), refs.begin(), refs.end());
    return refs;
  };
  sharding.dims.clear();
  in_.List("[]", [&] {
    DimSharding& dim = sharding.dims.emplace_back();
    dim.axes = read_axes(&dim.open);
  });
  if (sharding.dims.empty()) sharding.dims.resize(rank);
  while (in_.ok()) {
    if (TryNextKey(in_, "replicated")) {
      read_axes();
    } else if (TryNextKey(in_, "manual")) {
      sharding.manual = read_axes();
    } else if (TryNextKey(in_, "unreduced")) {
      RefuseOtherReductions(in_);
      sharding.unreduced = read_axes();
    } else {
      break;
    }
  }
  if (in_.ok()) in_.Fail(start, CheckDisjoint(mesh, std::move(used)));
  if (sharding.dims.size() != rank) {
    in_.Fail(start, BadInput("a sharding of rank ", sharding.dims.size(),
                             " does not fit an array of rank ", rank));
  }
  return sharding;
}

MeshPtr PlacementReader::ReadMesh() {
  const size_t start = in_.offset();
  Mesh mesh;
  if (in_.TryWord("maximal_mesh") || in_.TryWord("single_device")) {
    in_.Expect("[");
    if (!in_.TryKey("device_id")) in_.FailExpecting("device_id=");
    mesh.devices = {ReadDevice()};
    in_.Expect("]");
    return std::make_shared<const Mesh>(std::move(mesh));
  }
  if (!in_.TryWord("mesh")) in_.FailExpecting("a mesh");
  Dims sizes;
  in_.List("[]", [&] {
    std::string name = in_.String();
    in_.Expect("=");
    sizes.push_back(in_.Integer());
    const auto same_name = [&](const MeshAxis& axis) { return axis.name == name; };
    if (std::any_of(mesh.axes.begin(), mesh.axes.end(), same_name) || sizes.size() > kMaxRank) {
      in_.Fail(start, BadInput("a mesh has at most ", kMaxRank, " axes, with different names"));
    }
    mesh.axes.push_back({std::move(name), sizes.back()});
  });
  const bool is_ordered = TryNextKey(in_, "device_ids");
  const size_t order = in_.offset();
  if (is_ordered) in_.RawValue();
  MeshPtr& cached = meshes_[in_.TextFrom(start)];
  if (cached != nullptr) return cached;

  const int64_t count = CountDevices(start, sizes);
  if (is_ordered) {
    in_.Rewind(order);
    in_.List("()", [&] {
      if (in_.Peek() == '[') {
        mesh.devices = ReadIota();
      } else {
        mesh.devices.push_back(ReadDevice());
      }
    });
    if (mesh.devices.size() != count || !AreDistinct(mesh.devices)) {
      in_.Fail(order, BadInput("device_ids must list ", count, " different devices"));
    }
  } else if (!sizes.empty()) {
    mesh.devices = Sequence(0, count);
  }
  return cached = std::make_shared<const Mesh>(std::move(mesh));
}

Axes PlacementReader::ReadAxes(const Mesh& mesh, bool* open) {
  Axes refs;
  in_.List("{}", [&] {
    if (open != nullptr && in_.Try("?")) {
      *open = true;
      return;
    }
    const size_t start = in_.offset();
    const std::string name = in_.String();
    const auto axis = std::find_if(mesh.axes.begin(), mesh.axes.end(),
                                   [&](const MeshAxis& each) { return each.name == name; });
    if (axis == mesh.axes.end())
      return in_.Fail(start, BadInput("the mesh has no axis '", name, "'"));
    AxisRef ref = {.axis = static_cast<int>(axis - mesh.axes.begin()), .size = axis->size};
    if (in_.Try(":")) {
      in_.Expect("(");
      ref.pre_size = in_.Integer();
      in_.Expect(")");
      ref.size = in_.Integer();
    }
    if (ref.pre_size < 1 || ref.size < 1 ||
        axis->size % CappedProduct(ref.pre_size, ref.size) != 0) {
      return in_.Fail(start,
                      BadInput("this is not a part of axis '", name, "', of size ", axis->size));
    }
    refs.push_back(ref);
  });
  return refs;
}

int64_t PlacementReader::ReadDevice() {
  const size_t start = in_.offset();
  const int64_t device = in_.Integer();
  if (device >= 0 && device < kMaxDevices) return device;
  in_.Fail(start, BadInput("device ", device, " is negative or past the limit of ", kMaxDevices));
  return 0;
}

int64_t PlacementReader::CountDevices(size_t offset, const Dims& grid) {
  if (std::any_of(grid.begin(), grid.end(), [](int64_t size) { return size < 1; })) {
    in_.Fail(offset, BadInput("the sizes of a grid of devices must be positive"));
  } else if (CappedProduct(grid) > kMaxDevices || grid.size() > 2 * kMaxRank) {
    in_.Fail(offset, BadInput("this grid is past the limit of ", kMaxDevices, " devices"));
  } else if (listed_devices_ += Product(grid); listed_devices_ > kMaxListedDevices) {
    in_.Fail(offset, BadInput("the module's different shardings and groups are past the limit of ",
                              kMaxListedDevices, " devices in all"));
  }
  return in_.ok() ? Product(grid) : 0;
}

// `[2,4]T(1,0)`: count up, reshape, transpose and flatten.
Dims PlacementReader::ReadIota() {
  const size_t start = in_.offset();
  const Dims sizes = in_.Integers("[]");
  const Dims order = in_.TryWord("T") ? in_.Integers("()") : Sequence(0, sizes.size());
  CountDevices(start, sizes);
  if (!in_.ok()) return {};
  if (order.size() != sizes.size() || !Complement(sizes.size(), order).empty()) {
    in_.Fail(start, BadInput("T(...) must list each of the ", sizes.size(), " dimensions once"));
    return {};
  }
  const Dims transposed = Pick(sizes, order);
  const Dims strides = Pick(RowMajorStrides(sizes), order);
  Dims devices;
  Dims index(sizes.size());
  do {
    devices.push_back(std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}));
  } while (NextIndex(index, transposed));
  return devices;
}

DeviceGroups PlacementReader::ReadIotaGroups() {
  const size_t start = in_.offset();
  const Dims grid = in_.Integers("[]");
  const int64_t count = CountDevices(start, grid);
  in_.Expect("<=");
  const Dims devices = ReadIota();
  if (grid.size() != 2 || devices.size() != count) {
    in_.Fail(start, BadInput("expected [groups,size] for ", devices.size(), " devices"));
  }
  std::vector<Dims> groups;
  for (auto next = devices.begin(); in_.ok() && next != devices.end(); next += grid[1]) {
    groups.emplace_back(next, next + grid[1]);
  }
  return DeviceGroups(std::move(groups));
}

DeviceGroups PlacementReader::ReadGroups() {
  const size_t start = in_.offset();
  const MeshPtr mesh = in_.AtNameThen('[') ? ReadMesh() : nullptr;
  const size_t rest = in_.offset();
  in_.RawValue();
  const auto [cached, is_new] = groups_.try_emplace(in_.TextFrom(start));
  DeviceGroups& groups = cached->second;
  if (!is_new) return groups;
  in_.Rewind(rest);
  if (mesh != nullptr) {
    const Axes refs = ReadAxes(*mesh);
    if (in_.ok()) in_.Fail(rest, CheckDisjoint(*mesh, refs));
    if (CountDevices(start, {std::ssize(mesh->devices)}) > 0) groups = mesh->GroupsAlong(refs);
  } else if (in_.Peek() == '[') {
    groups = ReadIotaGroups();
  } else {
    std::vector<Dims> listed;
    int64_t last = 0;
    in_.List("{}", [&] {
      Dims& group = listed.emplace_back();
      in_.List("{}", [&] { last = std::max(last, group.emplace_back(ReadDevice())); });
    });
    CountDevices(start, {last + 1});  // Groups keep a table that reaches their last device.
    if (listed.size() == 1 && listed[0].empty()) listed.clear();
    groups = DeviceGroups(std::move(listed));
  }
  return groups;
}

}  // namespace meshloom::text
