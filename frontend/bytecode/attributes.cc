// Each attribute starts with a code that its dialect never changes. One with an unknown code is an
// error only where the importer needs its value.

#include <initializer_list>

#include "frontend/bytecode/tables.h"
#include "ir/values/word.h"

namespace meshloom::mlir {
namespace {

using Kind = Attribute::Kind;

Attribute Case(Cursor& in, std::initializer_list<absl::string_view> cases) {
  const uint64_t number = in.Number();
  return {.kind = Kind::kWord,
          .text = number < cases.size() ? cases.begin()[number] : "an unknown case"};
}

Attribute Unknown() { return {.kind = Kind::kVerbatim, .text = "#unknown"}; }

}  // namespace

Attribute Tables::DecodeFields(Cursor& in, Kind kind) {
  Attribute list = {.kind = kind, .fields = Fields(in.Count())};
  for (Field& field : list.fields) {
    if (kind == Kind::kDictionary) field.name = ReadAttribute(in)->text;
    field.value = ReadAttribute(in);
  }
  return list;
}

Attribute Tables::DecodeNumber(Cursor& in) {
  const Type* type = ReadType(in);
  if (!type->refusal.ok() || !type->shape.is_array() || IsComplex(type->shape.type()))
    return Unknown();
  const ElementType element = type->shape.type();
  const Word word = WordFromBits(element, BitWidth(element) <= 8 ? in.Byte() : in.SignedNumber());
  if (IsFloat(element)) return {.kind = Kind::kFloat, .number = AsDouble(word), .type = type};
  return {.kind = element == ElementType::kPred ? Kind::kBool : Kind::kInteger,
          .integer = static_cast<int64_t>(word),
          .type = type};
}

Attribute Tables::DecodeElements(Cursor& in, Kind kind, const Type* type) {
  if (!type->refusal.ok()) return {.kind = Kind::kElements, .type = type};
  const absl::StatusOr<const Literal*> elements = program_.Elements(*type, in.Blob());
  in.Fail(elements.status());
  return {.kind = kind, .type = type, .elements = elements.value_or(nullptr)};
}

Attribute Tables::DecodeVhlo(Cursor& in) {
  enum Code : uint8_t {
    kArray = 1,
    kBool,
    kDirection,
    kCompareType,
    kApiVersion,
    kDictionary,
    kFftType,
    kFloat,
    kInteger,
    kAlias,
    kPrecision,
    kRngAlgorithm,
    kString = 14,
    kTensor,
    kTranspose,
    kType,
    kSubAxis = 21,
    kAxisRef,
    kGroupsByAxes,
    kMeshAxis,
    kMesh
  };
  Attribute record = {.kind = Kind::kRecord};
  const auto field = [&](absl::string_view name, const Attribute* value) {
    if (value != nullptr) record.fields.push_back({name, value});
  };
  const auto list = [&] {
    return program_.Add(Attribute{.kind = Kind::kIntegers, .integers = ReadSignedList(in)});
  };
  const auto integer = [&] {
    return program_.Add(Attribute{.kind = Kind::kInteger, .integer = in.SignedNumber()});
  };
  switch (in.Number()) {
    case kArray:
      return DecodeFields(in, Kind::kArray);
    case kDictionary:
      return DecodeFields(in, Kind::kDictionary);
    case kBool:
      return {.kind = Kind::kBool, .integer = in.Number() != 0};
    case kApiVersion:
      return {.kind = Kind::kInteger, .integer = static_cast<int64_t>(in.Number())};
    case kFloat:
    case kInteger:
      return DecodeNumber(in);
    case kString:
      return {.kind = Kind::kString, .text = ReadString(in)};
    case kTensor:
      return DecodeElements(in, Kind::kElements, ReadType(in));
    case kType:
      return {.kind = Kind::kType, .type = ReadType(in)};
    case kDirection:
      return Case(in, {"EQ", "NE", "GE", "GT", "LE", "LT"});
    case kCompareType:
      return Case(in, {"NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED", "WEAKORDER"});
    case kFftType:
      return Case(in, {"FFT", "IFFT", "RFFT", "IRFFT"});
    case kPrecision:
      return Case(in, {"DEFAULT", "HIGH", "HIGHEST"});
    case kRngAlgorithm:
      return Case(in, {"DEFAULT", "THREE_FRY", "PHILOX"});
    case kTranspose:
      return Case(in, {"TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"});
    case kSubAxis:
      return {.kind = Kind::kIntegers, .integers = {in.SignedNumber(), in.SignedNumber()}};
    case kAlias:
      field("output_tuple_indices", list());
      field("operand_index", integer());
      field("operand_tuple_indices", list());
      return record;
    case kAxisRef:
      field("name", ReadAttribute(in));
      field("sub_axis_info", in.Number() != 0 ? ReadAttribute(in) : nullptr);
      return record;
    case kGroupsByAxes:
      field("mesh", ReadAttribute(in));
      field("axes", ReadAttribute(in));
      return record;
    case kMeshAxis:
      field("name", ReadAttribute(in));
      field("size", integer());
      return record;
    case kMesh:
      field("axes", ReadAttribute(in));
      field("device_ids", ReadOptional(in));
      return record;
    default:
      return Unknown();
  }
}

Attribute Tables::DecodeBuiltin(Cursor& in) {
  enum Code : uint8_t {
    kArray,
    kDictionary,
    kString,
    kTypedString,
    kSymbol,
    kType = 6,
    kUnit,
    kInteger,
    kFloat,
    kList = 17,
    kElements
  };
  switch (in.Number()) {
    case kArray:
      return DecodeFields(in, Kind::kArray);
    case kDictionary:
      return DecodeFields(in, Kind::kDictionary);
    case kString:
    case kTypedString:
      return {.kind = Kind::kString, .text = ReadString(in)};
    case kSymbol:
      return {.kind = Kind::kSymbol, .text = ReadAttribute(in)->text};
    case kType:
      return {.kind = Kind::kType, .type = ReadType(in)};
    case kUnit:
      return {};
    case kInteger:
    case kFloat:
      return DecodeNumber(in);
    case kList: {
      const Type* element = ReadType(in);
      return DecodeElements(in, Kind::kList,
                            program_.TensorType({static_cast<int64_t>(in.Count())}, *element));
    }
    case kElements:
      return DecodeElements(in, Kind::kElements, ReadType(in));
    default:
      return Unknown();
  }
}

Location Tables::DecodeLocation(Cursor& in) {
  enum Code : uint8_t { kCall = 10, kPoint, kFused, kFusedWithMetadata, kName, kRange = 22 };
  Location location;
  uint64_t parts = 0;
  switch (const uint64_t code = in.Number()) {
    case kCall:
      location.is_call = true;
      parts = 2;
      break;
    case kPoint:
    case kRange:
      location.file = ReadAttribute(in)->text;
      if (code == kPoint || in.Number() > 0) location.line = static_cast<int>(in.Number());
      break;
    case kFused:
    case kFusedWithMetadata:
      parts = in.Count();
      break;
    case kName:
      location.name = ReadAttribute(in)->text;
      parts = 1;
      break;
    default:
      break;
  }
  for (; parts > 0; --parts) {
    if (const Location* part = LocationAt(in.Number())) location.parts.push_back(part);
  }
  return location;
}

}  // namespace meshloom::mlir
