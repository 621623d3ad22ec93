#include "tests/random/generator/draw.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include <absl/strings/str_cat.h>

namespace meshloom::random_programs {

Draw::Draw(uint64_t seed, bool full_size)
    : Random(seed),
      full_size_(full_size),
      real_(Chance(0.4)),
      scale_(Chance(0.04) ? 40 : 1),
      favours_nibbles_(Chance(0.08)) {
  if (full_size) scale_ = 1 << 16;
}

Dims Draw::Permutation(int64_t n) {
  Dims order = Sequence(0, n);
  for (int64_t i = n - 1; i > 0; --i) std::swap(order[i], order[Integer(0, i)]);
  return order;
}

Dims Draw::Subset(int64_t n, double probability) {
  Dims subset;
  for (int64_t i = 0; i < n; ++i) {
    if (Chance(probability)) subset.push_back(i);
  }
  return subset;
}

Dims Draw::Choose(int64_t n, int64_t count) {
  Dims chosen = Permutation(n);
  chosen.resize(count);
  std::ranges::sort(chosen);
  return chosen;
}

int64_t Draw::Size() {
  if (Chance(0.005)) return 0;
  if (full_size_ && Chance(0.7)) return OneOf({128, 512, 1024, 4096, 8192, 14336, 32000, 50257});
  if (scale_ > 1 && Chance(0.15)) return OneOf({256, 513, 2048, 5000, 40000});
  if (Chance(scale_ > 1 ? 0.6 : 0.06)) return OneOf({24, 32, 33, 64, 70, 129, 300, 1100});
  return OneOf({1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 6, 7, 8, 8, 9, 12, 16});
}

Dims Draw::Sizes(int64_t rank, int64_t max_elements) {
  Dims sizes(rank);
  for (int64_t& size : sizes) size = Size();
  while (rank > 0 && Product(sizes) > max_elements * scale_) {
    int64_t& size = sizes[Integer(0, rank - 1)];
    size = CeilDiv(size, 2);
  }
  return sizes;
}

ElementType Draw::Type() {
  using enum ElementType;
  if (favours_nibbles_ && Chance(0.8)) return OneOf({kS4, kU4});
  if (Chance(0.65)) return OneOf({kF32, kF32, kF32, kBF16, kS32});
  const auto type = static_cast<ElementType>(Integer(0, static_cast<int>(kF64)));
  // Most rare floats have too small a range for whole values.
  return IsRareFloat8(type) && type != kF8E5M2FNUZ ? Type() : type;
}

ElementType Draw::IndexType() {
  using enum ElementType;
  return Chance(0.7) ? kS32 : OneOf({kS4, kS8, kS16, kS64, kU4, kU8, kU16, kU32, kU64});
}

Literal Draw::Reals(const Shape& shape) {
  const double odd_share = OneOf({0.0, 0.01, 0.1, 0.5});
  const int spread = OneOf({0, 4, 12});
  Literal values(shape);
  for (int64_t i = 0; i < shape.element_count(); ++i) {
    if (!Chance(odd_share)) {
      values.SetDouble(i, std::ldexp(Normal(), Integer(-spread, spread)));
    } else if (Chance(0.3)) {
      values.SetBits(i, Chance(0.5) ? Bits() : Integer(1, 7));
    } else {
      values.SetDouble(i, OneOf<double>({0.0, -0.0, 1, HUGE_VAL, -HUGE_VAL, NAN, -NAN}));
    }
  }
  return values;
}

int64_t Draw::DeviceCount() {
  return full_size_ ? OneOf({8, 16, 24, 32, 64, 96, 128, 256, 512})
                    : OneOf({1, 1, 2, 2, 3, 4, 4, 4, 6, 8});
}

WindowDim Draw::Sliding(int64_t operand_size) {
  WindowDim dim = {.size = OneOf({1, 2, 2, 3, 3, 5}), .stride = OneOf({1, 1, 2, 3})};
  if (Chance(0.6)) dim.pad_low = Integer(operand_size > 2 ? -1 : 0, 3);
  if (Chance(0.6)) dim.pad_high = Integer(operand_size > 2 ? -1 : 0, 3);
  if (Chance(0.2)) dim.base_dilation = Integer(2, 3);
  if (Chance(0.2)) dim.window_dilation = 2;
  // At least one window fits.
  const int64_t padded = dim.pad_low + (operand_size - 1) * dim.base_dilation + 1 + dim.pad_high;
  dim.pad_high += std::max<int64_t>((dim.size - 1) * dim.window_dilation + 1 - padded, 0);
  return dim;
}

MeshPtr Draw::Grid(Dims devices) {
  auto mesh = std::make_shared<Mesh>();
  for (int64_t rest = devices.size(); rest > 1;) {
    int64_t size =
        mesh->axes.size() == 2 ? rest : Integer(Chance(0.05) ? 1 : 2, std::min<int64_t>(rest, 16));
    while (rest % size != 0) ++size;
    mesh->axes.push_back({absl::StrCat("a", mesh->axes.size()), size});
    rest /= size;
  }
  mesh->devices = std::move(devices);
  return mesh;
}

Sharding Draw::Layout(const MeshPtr& mesh, int64_t rank, DimSpan manual) {
  Axes pieces;
  for (const AxisRef& axis : WholeAxes(*mesh, Complement(mesh->axes.size(), manual))) {
    if (axis.size > 2 && axis.size % 2 == 0 && Chance(0.2)) {
      pieces.push_back({axis.axis, 1, 2});
      pieces.push_back({axis.axis, 2, axis.size / 2});
    } else {
      pieces.push_back(axis);
    }
  }
  Sharding sharding = {mesh, std::vector<DimSharding>(rank), WholeAxes(*mesh, manual)};
  for (int64_t i : Permutation(pieces.size())) {
    if (rank > 0 && Chance(0.75)) sharding.dims[Integer(0, rank - 1)].axes.push_back(pieces[i]);
  }
  for (DimSharding& dim : sharding.dims) dim.axes = MergeAxes(dim.axes);
  return sharding;
}

Axes WholeAxes(const Mesh& mesh, DimSpan axes) {
  Axes refs;
  for (int64_t axis : axes) refs.push_back({static_cast<int>(axis), 1, mesh.axes[axis].size});
  return refs;
}

}  // namespace meshloom::random_programs
