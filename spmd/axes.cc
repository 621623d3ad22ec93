#include "spmd/axes.h"

#include <algorithm>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace meshloom {
namespace {

int64_t End(const AxisRef& ref) { return ref.pre_size * ref.size; }

bool Covers(const AxisRef& outer, const AxisRef& inner) {
  return outer.axis == inner.axis && inner.pre_size % outer.pre_size == 0 &&
         End(outer) % End(inner) == 0;
}

}  // namespace

bool Overlaps(const Axes& a, const Axes& b) {
  for (const AxisRef& x : a) {
    for (const AxisRef& y : b) {
      if (Overlaps(x, y)) return true;
    }
  }
  return false;
}

Axes Refine(const Axes& axes, const Axes& others) {
  Axes parts;
  for (AxisRef rest : axes) {
    while (rest.size > 1) {
      int64_t next = End(rest);
      for (const AxisRef& other : others) {
        if (other.axis != rest.axis) continue;
        for (int64_t cut : {other.pre_size, End(other)}) {
          const bool nests = cut % rest.pre_size == 0 && End(rest) % cut == 0;
          if (nests && cut > rest.pre_size) next = std::min(next, cut);
        }
      }
      parts.push_back({rest.axis, rest.pre_size, next / rest.pre_size});
      rest = {rest.axis, next, End(rest) / next};
    }
  }
  return parts;
}

Axes Intersect(const Axes& axes, const Axes& others) {
  Axes parts = Refine(axes, others);
  std::erase_if(parts, [&](const AxisRef& part) {
    return std::ranges::none_of(others, [&](const AxisRef& other) { return Covers(other, part); });
  });
  return MergeAxes(parts);
}

Axes Subtract(const Axes& axes, const Axes& others) {
  Axes parts = Refine(axes, others);
  std::erase_if(parts, [&](const AxisRef& part) { return Overlaps(Axes{part}, others); });
  return MergeAxes(parts);
}

Axes JoinAxes(const Axes& major, const Axes& minor) {
  Axes joined = major;
  joined.insert(joined.end(), minor.begin(), minor.end());
  return MergeAxes(joined);
}

Axes CommonPrefix(const Axes& a, const Axes& b) {
  const Axes merged_a = MergeAxes(a);
  const Axes merged_b = MergeAxes(b);
  Axes parts = Refine(merged_a, merged_b);
  const Axes others = Refine(merged_b, merged_a);
  parts.erase(std::ranges::mismatch(parts, others).in1, parts.end());
  return MergeAxes(parts);
}

bool IsPrefix(const Axes& prefix, const Axes& axes) {
  return AxesSize(CommonPrefix(prefix, axes)) == AxesSize(prefix);
}

std::optional<std::pair<Axes, Axes>> SplitAxes(const Axes& axes, int64_t major_size) {
  Axes major;
  Axes minor;
  for (const AxisRef& ref : MergeAxes(axes)) {
    if (major_size == 1) {
      minor.push_back(ref);
    } else if (major_size % ref.size == 0) {
      major.push_back(ref);
      major_size /= ref.size;
    } else if (ref.size % major_size == 0) {
      major.push_back({ref.axis, ref.pre_size, major_size});
      minor.push_back({ref.axis, ref.pre_size * major_size, ref.size / major_size});
      major_size = 1;
    } else {
      return std::nullopt;
    }
  }
  if (major_size != 1) return std::nullopt;
  return std::pair(std::move(major), std::move(minor));
}

Axes MeshAxes(const Mesh& mesh) {
  Axes axes;
  for (int i = 0; i < mesh.axes.size(); ++i) axes.push_back({i, 1, mesh.axes[i].size});
  return MergeAxes(axes);
}

Axes TilingAxes(const Sharding& sharding) {
  Axes axes;
  for (const DimSharding& dim : sharding.dims) {
    axes.insert(axes.end(), dim.axes.begin(), dim.axes.end());
  }
  return axes;
}

Axes UsedAxes(const Sharding& sharding) {
  Axes axes = TilingAxes(sharding);
  axes.insert(axes.end(), sharding.manual.begin(), sharding.manual.end());
  axes.insert(axes.end(), sharding.unreduced.begin(), sharding.unreduced.end());
  return axes;
}

Axes ReplicatedAxes(const Sharding& sharding) {
  return Subtract(MeshAxes(*sharding.mesh), UsedAxes(sharding));
}

bool SameMesh(const Sharding& a, const Sharding& b) {
  return a.mesh == b.mesh || *a.mesh == *b.mesh;
}

std::string AxesText(const Mesh& mesh, const Axes& axes) {
  return absl::StrJoin(MergeAxes(axes), ",", [&](std::string* text, const AxisRef& ref) {
    const MeshAxis& axis = mesh.axes[ref.axis];
    text->append(axis.name);
    if (ref.size != axis.size) absl::StrAppend(text, ":(", ref.pre_size, ")", ref.size);
  });
}

std::string ShardingText(const Sharding& sharding) {
  const Mesh& mesh = *sharding.mesh;
  if (mesh.devices.size() == 1) return absl::StrCat("device ", mesh.devices[0]);
  std::string text = "replicated";
  if (AxesSize(TilingAxes(sharding)) > 1) {
    auto append = [&](std::string* out, const DimSharding& dim) {
      absl::StrAppend(out, "{", AxesText(mesh, dim.axes), "}");
    };
    text = absl::StrCat("[", absl::StrJoin(sharding.dims, ", ", append), "]");
  }
  if (AxesSize(sharding.unreduced) > 1) {
    absl::StrAppend(&text, " unreduced={", AxesText(mesh, sharding.unreduced), "}");
  }
  return text;
}

}  // namespace meshloom
