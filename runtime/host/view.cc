#include "runtime/host/view.h"

#include "ir/limits.h"

namespace meshloom {

bool View::is_dense() const {
  if (Contains(dims, 0)) return true;
  uint64_t expected = 1;
  for (size_t d = dims.size(); d-- > 0;) {
    if (dims[d] != 1 && strides[d] != expected) return false;
    expected *= dims[d];
  }
  return true;
}

int64_t ByteExtent(const View& view) {
  int64_t elements = 1;
  for (size_t d = 0; d < view.dims.size(); ++d) {
    if (view.dims[d] == 0) return 0;
    elements = CappedSum(elements, CappedProduct(view.dims[d] - 1, view.strides[d]));
  }
  return elements * ByteWidth(view.type);
}

}  // namespace meshloom
