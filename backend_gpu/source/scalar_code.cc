#include "backend_gpu/source/scalar_code.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

namespace meshloom::gpu {
namespace {

using absl::StrCat;

// How an op is spelt for each kind of operand; $0, $1 and $2 stand for the operands.
struct Spelling {
  Opcode opcode;
  const char* floats;
  const char* integers = nullptr;
  const char* preds = nullptr;
};

constexpr Spelling kSpellings[] = {
    {Opcode::kAbs, "fabs($0)", "hlo::abs($0)"},
    {Opcode::kAcos, "acos($0)"},
    {Opcode::kAcosh, "acosh($0)"},
    {Opcode::kAsin, "asin($0)"},
    {Opcode::kAsinh, "asinh($0)"},
    {Opcode::kAtan, "atan($0)"},
    {Opcode::kAtanh, "atanh($0)"},
    {Opcode::kCbrt, "cbrt($0)"},
    {Opcode::kCeil, "ceil($0)"},
    {Opcode::kClz, nullptr, "hlo::clz($0)"},
    {Opcode::kCos, "hlo::cos($0)"},
    {Opcode::kCosh, "cosh($0)"},
    {Opcode::kErf, "erf($0)"},
    {Opcode::kExp, "exp($0)"},
    {Opcode::kExp2, "exp2($0)"},
    {Opcode::kExpm1, "expm1($0)"},
    {Opcode::kFloor, "floor($0)"},
    {Opcode::kLog, "log($0)"},
    {Opcode::kLog1p, "log1p($0)"},
    {Opcode::kLog2, "log2($0)"},
    {Opcode::kNegate, "-($0)", "hlo::negate($0)"},
    {Opcode::kNot, nullptr, "~$0", "!$0"},
    {Opcode::kPopcnt, nullptr, "hlo::popcnt($0)"},
    {Opcode::kRoundNearestAfz, "round($0)"},
    {Opcode::kRoundNearestEven, "rint($0)"},
    {Opcode::kRsqrt, "rsqrt($0)"},
    {Opcode::kSin, "hlo::sin($0)"},
    {Opcode::kSinh, "sinh($0)"},
    {Opcode::kSqrt, "sqrt($0)"},
    {Opcode::kTan, "hlo::tan($0)"},
    {Opcode::kTanh, "tanh($0)"},
    {Opcode::kAdd, "$0 + $1", "hlo::add($0, $1)"},
    {Opcode::kAnd, nullptr, "$0 & $1", "$0 & $1"},
    {Opcode::kAtan2, "hlo::atan2($0, $1)"},
    {Opcode::kDivide, "$0 / $1", "hlo::divide($0, $1)"},
    {Opcode::kMaximum, "hlo::maximum($0, $1)", "hlo::maximum($0, $1)"},
    {Opcode::kMinimum, "hlo::minimum($0, $1)", "hlo::minimum($0, $1)"},
    {Opcode::kMulHi, nullptr, "hlo::mulhi($0, $1)"},
    {Opcode::kMultiply, "$0 * $1", "hlo::multiply($0, $1)"},
    {Opcode::kOr, nullptr, "$0 | $1", "$0 | $1"},
    {Opcode::kPower, "hlo::pow($0, $1)", "hlo::power($0, $1)"},
    {Opcode::kRemainder, "hlo::fmod($0, $1)", "hlo::remainder($0, $1)"},
    {Opcode::kShiftLeft, nullptr, "hlo::shift_left($0, $1)"},
    {Opcode::kShiftRightArithmetic, nullptr, "hlo::shift_right_arithmetic($0, $1)"},
    {Opcode::kShiftRightLogical, nullptr, "hlo::shift_right_logical($0, $1)"},
    {Opcode::kSubtract, "$0 - $1", "hlo::subtract($0, $1)"},
    {Opcode::kXor, nullptr, "$0 ^ $1", "$0 != $1"},
    {Opcode::kFma, "fma($0, $1, $2)"},
};

constexpr const char* kComparisons[] = {" == ", " != ", " < ", " <= ", " > ", " >= "};

// NVRTC then reports the kernel that holds it.
constexpr char kInvalidOp[] = "op_is_not_in_the_kernel_language";

// The shortest decimal that reads back as `value`.
std::string Decimal(auto value) {
  char buffer[32];
  const std::string text(buffer, std::to_chars(buffer, std::end(buffer), value).ptr);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string Constant(ElementType type, uint64_t bits) {
  const auto low = static_cast<uint32_t>(bits);
  switch (type) {
    case ElementType::kPred:
      return bits != 0 ? "true" : "false";
    case ElementType::kS32:
      return low == 0x80000000 ? "s32(0x80000000)" : StrCat(static_cast<int32_t>(low));
    case ElementType::kU32:
      return StrCat(low, "u");
    case ElementType::kS64:
      return bits == uint64_t{1} << 63 ? "s64(1ull << 63)"
                                       : StrCat(static_cast<int64_t>(bits), "ll");
    case ElementType::kF32:
      if (const auto value = std::bit_cast<float>(low); std::isnormal(value) || value == 0) {
        return StrCat(Decimal(value), "f");
      }
      return StrCat("__uint_as_float(0x", absl::Hex(low), ")");
    case ElementType::kF64:
      if (const auto value = std::bit_cast<double>(bits); std::isnormal(value) || value == 0) {
        return Decimal(value);
      }
      return StrCat("__longlong_as_double(s64(0x", absl::Hex(bits), "ull))");
    default:
      return StrCat(bits, "ull");
  }
}

std::string Convert(ElementType from, ElementType to, absl::string_view name) {
  if (to == ElementType::kPred) return StrCat(name, " != 0");
  if (IsFloat(from) && IsInteger(to)) return StrCat("hlo::to_integer<", Name(to), ">(", name, ")");
  return StrCat(Name(to), "(", name, ")");
}

std::string Compute(absl::Span<const Value> values, ElementType type, const ComputeOp& op,
                    absl::Span<const std::string> names) {
  const std::string& a = names[op.operands.front()];
  const std::string& b = names[op.operands.back()];
  switch (op.opcode) {
    case Opcode::kSelect:
      return StrCat(a, " ? ", names[op.operands[1]], " : ", b);
    case Opcode::kCompare:
      return StrCat(a, kComparisons[static_cast<int>(op.direction)], b);
    case Opcode::kConvert:
      return Convert(values[op.operands[0]].type, type, a);
    case Opcode::kBitcastConvert:
      return StrCat("bit_cast<", Name(type), ">(", a, ")");
    default:
      break;
  }
  const Spelling* row = std::ranges::find(kSpellings, op.opcode, &Spelling::opcode);
  if (row == std::end(kSpellings)) return kInvalidOp;
  const char* pattern = IsFloat(type) ? row->floats : IsInteger(type) ? row->integers : row->preds;
  if (pattern == nullptr) return kInvalidOp;
  const std::string& second = names[op.operands[op.operands.size() / 2]];
  return absl::StrReplaceAll(pattern, {{"$0", a}, {"$1", second}, {"$2", b}});
}

// Whether an f32 is known to hold a bf16. Storing it then needs no rounding, and keeps NaNs intact.
bool HoldsBf16(absl::Span<const Value> values, ValueId id,
               absl::Span<const KernelParameter> parameters) {
  constexpr int kMaxVisits = 64;
  std::vector<ValueId> pending = {id};
  for (int visits = 0; visits < kMaxVisits && !pending.empty(); ++visits) {
    const auto& op = values[pending.back()].op;
    pending.pop_back();
    if (const auto* compute = std::get_if<ComputeOp>(&op)) {
      if (compute->opcode != Opcode::kSelect) return false;
      pending.insert(pending.end(), compute->operands.begin() + 1, compute->operands.end());
    } else if (const auto* constant = std::get_if<ConstantOp>(&op)) {
      if ((constant->bits & 0xffff) != 0) return false;
    } else if (const auto* load = std::get_if<LoadOp>(&op)) {
      if (parameters[load->from.parameter].type != ElementType::kBF16) return false;
    } else if (const auto* narrow = std::get_if<NarrowOp>(&op)) {
      if (narrow->narrow != ElementType::kBF16) return false;
    } else {
      return false;
    }
  }
  return pending.empty();
}

}  // namespace

absl::string_view RegisterType(ElementType type) {
  return type == ElementType::kPred ? "bool" : Name(type);
}

ElementType SlotType(ElementType type) {
  return type == ElementType::kPred ? ElementType::kU32 : type;
}

int64_t RecordBytes(absl::Span<const ElementType> types) {
  int64_t bytes = 0;
  int alignment = 1;
  for (ElementType type : types) {
    bytes = RoundUp(bytes, ByteWidth(type)) + ByteWidth(type);
    alignment = std::max(alignment, ByteWidth(type));
  }
  return RoundUp(bytes, alignment);
}

std::string Scalars::Stored(ValueId id, ElementType type) const {
  if (type == values[id].type && type != ElementType::kPred) return names[id];
  if (type == ElementType::kBF16 && HoldsBf16(values, id, parameters)) {
    return StrCat("exact_bf16(", names[id], ")");
  }
  return StrCat("narrow<", Name(type), ">(", names[id], ")");
}

std::string Scalars::Expression(ValueId id) const {
  const Value& value = values[id];
  if (const auto* constant = std::get_if<ConstantOp>(&value.op)) {
    return Constant(value.type, constant->bits);
  }
  if (const auto* compute = std::get_if<ComputeOp>(&value.op)) {
    return Compute(values, value.type, *compute, names);
  }
  const auto* narrow = std::get_if<NarrowOp>(&value.op);
  if (narrow == nullptr) return kInvalidOp;
  if (narrow->mode == NarrowOp::Mode::kDecode) {
    return StrCat("widen(", Name(narrow->narrow), "{",
                  Name(UnsignedOfWidth(ByteWidth(narrow->narrow))), "(", names[narrow->operand],
                  ")})");
  }
  const std::string stored = Stored(narrow->operand, narrow->narrow);
  return narrow->mode == NarrowOp::Mode::kRound ? StrCat("widen(", stored, ")")
                                                : StrCat(stored, ".bits");
}

void Scalars::Define(ValueId id, std::string expression, Writer& out) {
  if (std::holds_alternative<ConstantOp>(values[id].op)) {
    names[id] = std::move(expression);
    return;
  }
  names[id] = StrCat("v", id);
  out.Line("const ", RegisterType(values[id].type), " ", names[id], " = ", expression, ";");
}

std::vector<std::string> PrintFunction(const ScalarFunction& function,
                                       absl::Span<const std::string> arguments, Writer& out) {
  Scalars scalars(function.values);
  for (ValueId id = 0; id < function.values.size(); ++id) {
    const auto* argument = std::get_if<ArgumentOp>(&function.values[id].op);
    scalars.Define(id, argument ? arguments[argument->index] : scalars.Expression(id), out);
  }
  std::vector<std::string> results;
  for (ValueId result : function.results) results.push_back(scalars.names[result]);
  return results;
}

int64_t PrintCombiner(const ScalarFunction& combiner, absl::string_view record,
                      absl::string_view name, Writer& out) {
  const size_t count = combiner.results.size();
  std::string fields;
  std::vector<ElementType> types;
  std::vector<std::string> arguments(2 * count);
  for (size_t i = 0; i < count; ++i) {
    types.push_back(SlotType(combiner.values[combiner.results[i]].type));
    absl::StrAppend(&fields, Name(types[i]), " x", i, "; ");
    arguments[i] = StrCat("a.x", i);
    arguments[count + i] = StrCat("b.x", i);
  }
  out.Line("struct ", record, " { ", fields, "};");
  out.Open("const auto ", name, " = [](", record, " a, ", record, " b)");
  const std::vector<std::string> results = PrintFunction(combiner, arguments, out);
  out.Line("return ", record, "{", absl::StrJoin(results, ", "), "};");
  out.Close(";");
  return RecordBytes(types);
}

}  // namespace meshloom::gpu
