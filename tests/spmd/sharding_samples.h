#pragma once

// Shardings for tests, written in a line or drawn at random, and what a module sends.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"
#include "ir/values/random_literal.h"
#include "spmd/axes.h"

namespace meshloom {

// Axes are named x, y, z and w. The devices are 0, 1, 2... unless they are given.
inline MeshPtr MeshOf(const Dims& sizes, Dims devices = {}) {
  Mesh mesh{.devices = devices.empty() ? Sequence(0, Product(sizes)) : std::move(devices)};
  for (int64_t size : sizes) mesh.axes.push_back({std::string(1, "xyzw"[mesh.axes.size()]), size});
  return std::make_shared<Mesh>(std::move(mesh));
}

inline Axes AxesOf(const Mesh& mesh, absl::string_view letters) {
  Axes axes;
  for (char letter : letters) {
    const int axis = absl::string_view("xyzw").find(letter);
    axes.push_back({axis, 1, mesh.axes[axis].size});
  }
  return axes;
}

// "xy,,z" splits the first of three dimensions over x and y, and the last over z. Unreduced axes
// follow a "+".
inline Sharding On(const MeshPtr& mesh, absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(text, '+');
  Sharding sharding{.mesh = mesh, .unreduced = AxesOf(*mesh, parts.second)};
  for (absl::string_view dim : absl::StrSplit(parts.first, ',')) {
    sharding.dims.push_back({AxesOf(*mesh, dim)});
  }
  return sharding;
}

template <typename T>
void Shuffle(std::vector<T>& values, Random& random) {
  for (int64_t i = 1; i < values.size(); ++i) std::swap(values[i], values[random.Integer(0, i)]);
}

// `size` as a product of primes, in a random order.
inline Dims RandomFactors(int64_t size, Random& random) {
  Dims factors;
  for (int64_t prime = 2; size > 1; ++prime) {
    for (; size % prime == 0; size /= prime) factors.push_back(prime);
  }
  Shuffle(factors, random);
  return factors;
}

// A mesh over `size` of the devices, in their usual order unless `shuffled`.
inline MeshPtr RandomMesh(int64_t size, int64_t device_count, bool shuffled, Random& random) {
  Dims sizes;
  for (int64_t factor : RandomFactors(size, random)) {
    if (sizes.empty() || random.Integer(0, 2) > 0) sizes.push_back(1);
    sizes.back() *= factor;
  }
  Dims devices = Sequence(0, device_count);
  if (shuffled) Shuffle(devices, random);
  devices.resize(size);
  return MeshOf(sizes, std::move(devices));
}

// Deals the sub-axes of `mesh`, other than the `manual` ones, to dimensions and other roles.
inline Sharding RandomSharding(const MeshPtr& mesh, int64_t rank, bool unreduced, Random& random,
                               const Axes& manual = {}) {
  Axes parts;
  for (const AxisRef& axis : Subtract(MeshAxes(*mesh), manual)) {
    int64_t before = axis.pre_size;
    const bool whole = random.Integer(0, 1) == 0;
    for (int64_t size : whole ? Dims{axis.size} : RandomFactors(axis.size, random)) {
      parts.push_back({axis.axis, before, size});
      before *= size;
    }
  }
  Shuffle(parts, random);
  Sharding sharding{.mesh = mesh, .dims = std::vector<DimSharding>(rank), .manual = manual};
  for (const AxisRef& part : parts) {
    const int64_t role = random.Integer(unreduced ? -2 : -1, rank - 1);
    if (role == -2) sharding.unreduced.push_back(part);
    if (role >= 0) sharding.dims[role].axes = JoinAxes(sharding.dims[role].axes, {part});
  }
  return sharding;
}

inline std::string Describe(const Sharding& sharding) {
  std::string text = ShardingText(sharding);
  for (const MeshAxis& axis : sharding.mesh->axes) {
    absl::StrAppend(&text, " ", axis.name, "=", axis.size);
  }
  return absl::StrCat(text, " on ", absl::StrJoin(sharding.mesh->devices, ","));
}

struct Sent {
  int64_t bytes = 0;
  std::string collectives;  // Their names, in order.
  bool all_have_causes = true;
};

inline Sent SentBy(const Module& module) {
  Sent sent;
  for (const Instruction* op : module.entry()->PostOrder()) {
    if (!Has(*op, kCollective)) continue;
    sent.bytes += SentBytes(*op);
    absl::StrAppend(&sent.collectives, sent.collectives.empty() ? "" : " ",
                    Info(op->opcode()).name);
    sent.all_have_causes &= op->origin != nullptr && !op->origin->cause.empty();
  }
  return sent;
}

}  // namespace meshloom
