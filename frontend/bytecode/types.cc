// Each type starts with a code that its dialect never changes.

#include <vector>

#include "frontend/bytecode/tables.h"

namespace meshloom::mlir {
namespace {

struct TypeCode {
  uint64_t code;
  absl::string_view spelling;
};

constexpr TypeCode kVhloTypes[] = {
    {0, "i1"},          {2, "bf16"},           {3, "f16"},     {4, "f32"},       {5, "f64"},
    {6, "f8E4M3FN"},    {7, "f8E5M2"},         {9, "index"},   {10, "i4"},       {11, "i8"},
    {12, "i16"},        {13, "i32"},           {14, "i64"},    {15, "ui4"},      {16, "ui8"},
    {17, "ui16"},       {18, "ui32"},          {19, "ui64"},   {22, "token"},    {27, "f8E4M3FNUZ"},
    {28, "f8E5M2FNUZ"}, {29, "f8E4M3B11FNUZ"}, {31, "i2"},     {32, "ui2"},      {33, "none"},
    {34, "tf32"},       {35, "f8E4M3"},        {36, "f8E3M4"}, {37, "f4E2M1FN"}, {38, "f6E2M3FN"},
    {39, "f6E3M2FN"},   {40, "f8E8M0FNU"}};

constexpr TypeCode kBuiltinTypes[] = {{1, "index"},
                                      {3, "bf16"},
                                      {4, "f16"},
                                      {5, "f32"},
                                      {6, "f64"},
                                      {12, "none"},
                                      {21, "tf32"},
                                      {22, "f8E5M2"},
                                      {23, "f8E4M3"},
                                      {24, "f8E4M3FN"},
                                      {25, "f8E5M2FNUZ"},
                                      {26, "f8E4M3FNUZ"},
                                      {27, "f8E4M3B11FNUZ"},
                                      {28, "f8E3M4"},
                                      {29, "f4E2M1FN"},
                                      {30, "f6E2M3FN"},
                                      {31, "f6E3M2FN"},
                                      {32, "f8E8M0FNU"}};

const Type* TypeWithCode(absl::Span<const TypeCode> table, uint64_t code, absl::string_view dialect,
                         Program& program) {
  for (const TypeCode& row : table) {
    if (row.code == code) return program.NamedType(row.spelling);
  }
  return program.OtherType(absl::StrCat("that is number ", code, " in ", dialect));
}

}  // namespace

const Type* Tables::DecodeTensor(Cursor& in) {
  Dims dims = ReadSignedList(in);
  return program_.TensorType(std::move(dims), *ReadType(in));
}

const Type* Tables::DecodeTuple(Cursor& in) {
  std::vector<const Type*> elements(in.Count());
  for (const Type*& element : elements) element = ReadType(in);
  return program_.TupleType(elements);
}

const Type* Tables::DecodeVhloType(Cursor& in) {
  enum Code : uint8_t {
    kComplex = 1,
    kTensor = 20,
    kBoundedTensor = 21,
    kTuple = 23,
    kQuantized = 24,
    kUnrankedTensor = 25,
    kQuantizedByAxis = 30
  };
  switch (const uint64_t code = in.Number()) {
    case kComplex:
      return program_.ComplexType(*ReadType(in));
    case kTensor:
      return DecodeTensor(in);
    case kTuple:
      return DecodeTuple(in);
    case kBoundedTensor:
    case kUnrankedTensor:
      return program_.TensorType({Program::kDynamic}, *program_.NamedType("f32"));
    case kQuantized:
    case kQuantizedByAxis:
      return program_.OtherType("!quant.uniform");
    default:
      return TypeWithCode(kVhloTypes, code, "VHLO", program_);
  }
}

const Type* Tables::DecodeBuiltinType(Cursor& in) {
  enum Code : uint8_t { kInteger = 0, kComplex = 9, kTensor = 13, kTuple = 15 };
  switch (const uint64_t code = in.Number()) {
    case kInteger: {
      constexpr absl::string_view kPrefixes[] = {"i", "si", "ui", "?"};
      const uint64_t width_and_sign = in.Number();
      return program_.NamedType(absl::StrCat(kPrefixes[width_and_sign % 4], width_and_sign / 4));
    }
    case kComplex:
      return program_.ComplexType(*ReadType(in));
    case kTensor:
      return DecodeTensor(in);
    case kTuple:
      return DecodeTuple(in);
    default:
      return TypeWithCode(kBuiltinTypes, code, "MLIR", program_);
  }
}

}  // namespace meshloom::mlir
