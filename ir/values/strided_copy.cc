#include "ir/values/strided_copy.h"

#include <cstring>

#include "ir/values/nibbles.h"

namespace meshloom {

StridedCopy::StridedCopy(ElementType type, DimSpan sizes, DimSpan from_strides, DimSpan to_strides)
    : type_(type), run_(Contains(sizes, 0) ? 0 : ByteWidth(type)) {
  const int width = ByteWidth(type);
  for (size_t i = sizes.size(); i-- > 0;) {
    if (sizes[i] == 1) continue;
    const Loop loop = {sizes[i], from_strides[i] * width, to_strides[i] * width};
    if (loops_.empty() && loop.from_step == run_ && loop.to_step == run_) {
      run_ *= loop.size;
    } else {
      loops_.insert(loops_.begin(), loop);
    }
  }
  if (loops_.empty()) loops_.emplace_back();
}

void StridedCopy::Run(const std::byte* from, int64_t from_offset, std::byte* to,
                      int64_t to_offset) const {
  if (run_ == 0) return;
  if (IsNibble(type_)) return RunNibblesFrom(0, from, from_offset, to, to_offset);
  RunFrom(0, from + from_offset * ByteWidth(type_), to + to_offset * ByteWidth(type_));
}

void StridedCopy::RunFrom(size_t depth, const std::byte* from, std::byte* to) const {
  const Loop loop = loops_[depth];
  if (depth + 1 < loops_.size()) {
    for (int64_t i = 0; i < loop.size; ++i) {
      RunFrom(depth + 1, from + i * loop.from_step, to + i * loop.to_step);
    }
    return;
  }
  // With a constant size, each memcpy becomes one move.
  const auto copy_runs = [&](size_t bytes) {
    for (int64_t i = 0; i < loop.size; ++i) {
      std::memcpy(to + i * loop.to_step, from + i * loop.from_step, bytes);
    }
  };
  switch (run_) {
    case 2:
      return copy_runs(2);
    case 4:
      return copy_runs(4);
    case 8:
      return copy_runs(8);
    default:
      return copy_runs(run_);
  }
}

void StridedCopy::RunNibblesFrom(size_t depth, const std::byte* from, int64_t from_offset,
                                 std::byte* to, int64_t to_offset) const {
  if (depth < loops_.size()) {
    const Loop loop = loops_[depth];
    for (int64_t i = 0; i < loop.size; ++i) {
      RunNibblesFrom(depth + 1, from, from_offset + i * loop.from_step, to,
                     to_offset + i * loop.to_step);
    }
    return;
  }
  const int64_t whole_bytes = from_offset % 2 == 0 && to_offset % 2 == 0 ? run_ / 2 : 0;
  std::memcpy(to + to_offset / 2, from + from_offset / 2, whole_bytes);
  for (int64_t i = 2 * whole_bytes; i < run_; ++i) {
    StoreNibble(to, to_offset + i, LoadNibble(from, from_offset + i));
  }
}

int64_t FlatOffset(DimSpan index, DimSpan strides) {
  int64_t offset = 0;
  for (size_t i = 0; i < index.size(); ++i) offset += index[i] * strides[i];
  return offset;
}

void CopyBox(const Literal& from, DimSpan from_starts, Literal& to, DimSpan to_starts,
             DimSpan sizes) {
  const Dims from_strides = RowMajorStrides(from.shape().dims());
  const Dims to_strides = RowMajorStrides(to.shape().dims());
  StridedCopy(to.shape().type(), sizes, from_strides, to_strides)
      .Run(from.data(), FlatOffset(from_starts, from_strides), to.mutable_data(),
           FlatOffset(to_starts, to_strides));
}

}  // namespace meshloom
