#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <meshloom/meshloom.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/bindings.h"

namespace meshloom::python {
namespace {

using Code = nb::dlpack::dtype_code;
using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

struct TypeRow {
  DType type;
  const char* name;  // NumPy's.
  Code code;
  uint8_t bits;

  nb::dlpack::dtype dlpack() const { return {static_cast<uint8_t>(code), bits, 1}; }
};

constexpr TypeRow kTypeRows[] = {
    {DType::kBool, "bool", Code::Bool, 8},
    {DType::kInt8, "int8", Code::Int, 8},
    {DType::kInt16, "int16", Code::Int, 16},
    {DType::kInt32, "int32", Code::Int, 32},
    {DType::kInt64, "int64", Code::Int, 64},
    {DType::kUint8, "uint8", Code::UInt, 8},
    {DType::kUint16, "uint16", Code::UInt, 16},
    {DType::kUint32, "uint32", Code::UInt, 32},
    {DType::kUint64, "uint64", Code::UInt, 64},
    {DType::kFloat8E4M3FN, "float8_e4m3fn", Code::Float8_E4M3FN, 8},
    {DType::kFloat8E5M2, "float8_e5m2", Code::Float8_E5M2, 8},
    {DType::kFloat16, "float16", Code::Float, 16},
    {DType::kBFloat16, "bfloat16", Code::Bfloat, 16},
    {DType::kFloat32, "float32", Code::Float, 32},
    {DType::kFloat64, "float64", Code::Float, 64},
    {DType::kInt4, "int4", Code::Int, 4},
    {DType::kUint4, "uint4", Code::UInt, 4},
    {DType::kFloat8E3M4, "float8_e3m4", Code::Float8_E3M4, 8},
    {DType::kFloat8E4M3, "float8_e4m3", Code::Float8_E4M3, 8},
    {DType::kFloat8E4M3B11FNUZ, "float8_e4m3b11fnuz", Code::Float8_E4M3B11FNUZ, 8},
    {DType::kFloat8E4M3FNUZ, "float8_e4m3fnuz", Code::Float8_E4M3FNUZ, 8},
    {DType::kFloat8E5M2FNUZ, "float8_e5m2fnuz", Code::Float8_E5M2FNUZ, 8},
    {DType::kFloat8E8M0FNU, "float8_e8m0fnu", Code::Float8_E8M0FNU, 8},
    {DType::kComplex64, "complex64", Code::Complex, 64},
    {DType::kComplex128, "complex128", Code::Complex, 128},
};

const char* NameOf(DType type) { return std::ranges::find(kTypeRows, type, &TypeRow::type)->name; }

const TypeRow& RowNamed(const std::string& name) {
  for (const TypeRow& row : kTypeRows) {
    if (name == row.name) return row;
  }
  throw InputError("arrays of " + name + " are not supported");
}

nb::tuple AsTuple(const std::vector<int64_t>& dims) { return nb::tuple(nb::cast(dims)); }

// The same memory, as elements of another type of equal width.
template <typename To>
To Retyped(const auto& from, nb::dlpack::dtype type) {
  using From = std::remove_cvref_t<decltype(from)>;
  const std::vector<size_t> shape(from.shape_ptr(), from.shape_ptr() + from.ndim());
  const nb::capsule owner(new From(from),
                          [](void* kept) noexcept { delete static_cast<From*>(kept); });
  return To(from.data(), shape.size(), shape.data(), owner, from.stride_ptr(), type);
}

auto FromDlpack(const nb::ndarray<nb::ro, nb::device::cpu>& array) {
  for (const TypeRow& row : kTypeRows) {
    if (row.dlpack() != array.dtype() || row.bits < 8) continue;
    const TypeRow bits = {.code = row.code == Code::Complex ? row.code : Code::UInt,
                          .bits = row.bits};
    return std::pair(row.name, Retyped<nb::ndarray<nb::numpy, nb::ro>>(array, bits.dlpack()));
  }
  throw InputError("this DLPack array has a type that is not supported");
}

auto ToDlpack(const std::string& type, const nb::ndarray<nb::device::cpu>& bits) {
  return Retyped<nb::ndarray<nb::array_api>>(bits, RowNamed(type).dlpack());
}

void MakeArray(Array* self, const std::string& type, std::vector<int64_t> dims,
               const Bytes& bytes) {
  // An ndarray takes the GIL to let go of its owner, so any thread may drop this.
  const std::shared_ptr<const void> data(std::make_shared<Bytes>(bytes), bytes.data());
  new (self) Array(Unwrap(Array::Borrow(RowNamed(type).type, std::move(dims), data, bytes.size())));
}

}  // namespace

void BindArrays(nb::module_& module) {
  module.def("from_dlpack", FromDlpack);
  module.def("to_dlpack", ToDlpack);

  nb::class_<Array>(module, "HostArray")
      .def("__init__", MakeArray)
      .def_prop_ro("dtype", [](const Array& self) { return NameOf(self.type()); })
      .def_prop_ro("shape", [](const Array& self) { return AsTuple(self.dims()); })
      .def(
          "bytes",
          [](const Array& self) {
            const auto* data = reinterpret_cast<const uint8_t*>(self.bytes().data());
            return nb::ndarray<nb::numpy, const uint8_t>(data, {self.bytes().size()});
          },
          nb::rv_policy::reference_internal);

  nb::class_<ArrayInfo>(module, "ArrayInfo")
      .def_ro("name", &ArrayInfo::name)
      .def_prop_ro("dtype", [](const ArrayInfo& self) { return NameOf(self.type); })
      .def_prop_ro("shape", [](const ArrayInfo& self) { return AsTuple(self.dims); })
      .def_ro("sharding", &ArrayInfo::sharding)
      .def_ro("axes", &ArrayInfo::axes)
      .def_ro("on_host", &ArrayInfo::on_host)
      .def("__repr__", [](const ArrayInfo& self) {
        return nb::str("{}: {}{} {}")
            .format(self.name, NameOf(self.type), self.dims, self.sharding);
      });

  nb::class_<ShardedArray>(module, "ShardedArray")
      .def_prop_ro("info", &ShardedArray::info)
      .def_prop_ro("donated", &ShardedArray::donated)
      .def("to_host", [](const ShardedArray& self) { return Unwrap(self.ToHost()); }, WithoutGil());
}

}  // namespace meshloom::python
