// Every primitive against the reference evaluator, on special values and on random ones.

#include "backend_cpu/primitives.h"

#include <bit>
#include <cmath>
#include <limits>

#include <gtest/gtest.h>

#include "ir/evaluator/evaluator.h"
#include "ir/ops/op_table.h"
#include "ir/text/parser.h"
#include "tests/backend_cpu/harness.h"

namespace meshloom::cpu {
namespace {

using enum ElementType;

constexpr ElementType kLaneTypes[] = {kPred, kS32, kU32, kS64, kU64, kF32, kF64};
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kSpecial[] = {0,     -0.0, 1,          -1,        2,         0.5,   -2.5,
                               31,    32,   64,         88.5,      -100,      1e-40, 3e9,
                               -3e9,  1e19, -1e30,      3.4e38,    65520,     464,   1e-7,
                               -1e-3, NAN,  1.00390625, kInfinity, -kInfinity};
constexpr int64_t kCount = std::size(kSpecial) * std::size(kSpecial) + 1501;

// As operands 0 and 1, every pair of special values comes first.
Literal Samples(ElementType type, int operand) {
  constexpr int64_t kSpecials = std::size(kSpecial);
  Random random(7, operand);
  Literal samples({type, {kCount}});
  for (int64_t i = 0; i < kCount; ++i) {
    if (i < kSpecials * kSpecials) {
      samples.SetDouble(i, kSpecial[operand == 0 ? i % kSpecials : i / kSpecials]);
    } else if (i % 3 == 0 && type != kPred) {
      samples.SetBits(i, random.Bits());
    } else {
      samples.SetDouble(i, random.Normal() * (i % 3 == 1 ? 1.5 : 40));
    }
  }
  return samples;
}

Literal Widened(const Literal& stored) {
  const ElementType type = stored.shape().type();
  Literal lanes({type == kPred ? kU32 : ComputeType(type), {kCount}});
  Widener(type)({const_cast<std::byte*>(stored.data()), 0, ByteWidth(type)},
                {lanes.mutable_data(), 0, LaneBytes(type)}, 1, kCount);
  return lanes;
}

Literal Evaluated(absl::string_view op, absl::string_view attributes, ElementType result,
                  absl::Span<const Literal> operands) {
  std::string text = "ENTRY main {\n";
  std::string names;
  for (size_t i = 0; i < operands.size(); ++i) {
    absl::StrAppend(&text, "p", i, " = ", operands[i].shape().ToString(), " parameter(", i, ")\n");
    absl::StrAppend(&names, i == 0 ? "p" : ", p", i);
  }
  absl::StrAppend(&text, "r = ", Name(result), "[", kCount, "] ", op, "(", names, ")", attributes,
                  "\n}");
  return Evaluate(*ParseModule({"op.hlo", text}).value(), operands).value()[0];
}

void ExpectClose(const Literal& actual, const Literal& expected, int64_t ulps) {
  for (int64_t i = 0; i < kCount; ++i) {
    if (std::isnan(actual.GetDouble(i)) && std::isnan(expected.GetDouble(i))) continue;
    const uint64_t a = actual.GetBits(i);
    const uint64_t b = expected.GetBits(i);
    ASSERT_LE(std::max(a, b) - std::min(a, b), ulps)
        << "element " << i << " is " << actual.GetDouble(i) << ", not " << expected.GetDouble(i);
  }
}

void Check(ComputeOp op, ElementType type, ElementType result, absl::string_view attributes = "") {
  const OpInfo& info = Info(op.opcode);
  SCOPED_TRACE(absl::StrCat(info.name, attributes, " ", Name(type), " to ", Name(result)));
  std::vector<Value> values;
  std::vector<Literal> operands;
  std::vector<Literal> lanes = {Literal({result == kPred ? kU32 : result, {kCount}})};
  for (int i = 0; i < info.arity; ++i) {
    values.push_back({op.opcode == Opcode::kSelect && i == 0 ? kPred : type, ArgumentOp{i}});
    op.operands.push_back(i);
    lanes.push_back(Widened(operands.emplace_back(Samples(values.back().type, i))));
  }
  values.push_back({result, op});
  std::vector<Tile> tiles;
  for (Literal& array : lanes)
    tiles.push_back({array.mutable_data(), 0, ByteWidth(array.shape().type())});
  const Primitive primitive = FindPrimitive(values, info.arity);
  ASSERT_NE(primitive, nullptr);
  constexpr int32_t kSlots[] = {0, 1, 2, 3};
  primitive(tiles.data(), kSlots, 1, kCount);
  ExpectClose(lanes[0], Evaluated(info.name, attributes, result, operands),
              IsFloat(type) && Has(op.opcode, kExpensive) ? 4 : 0);
}

TEST(Primitives, ComputeEveryElementwiseOp) {
  using Op = Opcode;
  const std::vector<Op> others = {Op::kClamp, Op::kCompare,  Op::kConvert,         Op::kCopy,
                                  Op::kSign,  Op::kIsFinite, Op::kReducePrecision, Op::kLogistic};
  for (const OpInfo& info : AllOps()) {
    if (info.opcode < Op::kAbs || info.opcode > Op::kSelect) continue;
    if (info.gone_by == ModuleStage::kImported || std::ranges::count(others, info.opcode) != 0)
      continue;
    const bool logical = info.opcode == Op::kAnd || info.opcode == Op::kOr ||
                         info.opcode == Op::kXor || info.opcode == Op::kNot;
    for (ElementType type : kLaneTypes) {
      if (!info.types.contains(type) || (type == kPred && !logical)) continue;
      Check({info.opcode}, type, type);
    }
  }
}

TEST(Primitives, CompareAndConvertEveryType) {
  constexpr const char* kDirections[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
  for (ElementType type : kLaneTypes) {
    for (int d = 0; d < std::size(kDirections); ++d) {
      Check({Opcode::kCompare, {}, static_cast<Comparison>(d)}, type, kPred,
            absl::StrCat(", direction=", kDirections[d]));
    }
    for (ElementType to : kLaneTypes) Check({Opcode::kConvert}, type, to);
  }
}

TEST(Primitives, RoundToNarrowFloats) {
  for (ElementType narrow : {kF8E4M3FN, kF8E5M2, kF16, kBF16}) {
    SCOPED_TRACE(Name(narrow));
    Literal wide = Samples(kF32, 0);
    const Tile lanes = {wide.mutable_data(), 0, sizeof(float)};
    const Literal expected = Evaluated("convert", "", narrow, {wide});
    Literal stored({narrow, {kCount}});
    Narrower(narrow)(lanes, {stored.mutable_data(), 0, ByteWidth(narrow)}, 1, kCount);
    ExpectClose(stored, expected, 0);

    const std::vector<Value> values = {{kF32}, {kF32, NarrowOp{NarrowOp::Mode::kRound, narrow, 0}}};
    Apply(FindPrimitive(values, 1), 1, kCount, lanes, lanes);
    ExpectClose(wide, Widened(expected), 0);
    ExpectClose(wide, Evaluated("convert", "", kF32, {expected}), 0);
  }
}

}  // namespace
}  // namespace meshloom::cpu
