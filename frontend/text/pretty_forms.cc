// The ops' own syntaxes. Most are operands and `key = value` items, then attributes, then types, so
// one reader takes them all, and two tables give the items their names in the generic form.

#include <algorithm>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "frontend/text/operations.h"

namespace meshloom::mlir {
namespace {

struct Renaming {
  absl::string_view op;   // The end of its name.
  absl::string_view key;  // Empty for an item that has none.
  absl::string_view name;
};

constexpr Renaming kRenamings[] = {
    {"broadcast_in_dim", "dims", "broadcast_dimensions"},
    {"transpose", "dims", "permutation"},
    {"", "dims", "dimensions"},
    {"iota", "dim", "iota_dimension"},
    {"", "dim", "dimension"},
    {"", "precision", "precision_config"},
    {"compare", "", "comparison_direction"},
    {"compare", "", "compare_type"},
    {"custom_call", "", "call_target_name"},
    {".call", "", "callee"},
    {"composite", "", "name"},
    {"dynamic_slice", "sizes", "slice_sizes"},
    {"broadcast", "sizes", "broadcast_sizes"},
    {"pad", "low", "edge_padding_low"},
    {"pad", "high", "edge_padding_high"},
    {"pad", "interior", "interior_padding"},
    {"fft", "type", "fft_type"},
    {"fft", "length", "fft_length"},
    {"rng_bit_generator", "algorithm", "rng_algorithm"},
    {"convolution", "stride", "window_strides"},
    {"convolution", "pad", "padding"},
    {"convolution", "lhs_dilate", "lhs_dilation"},
    {"convolution", "rhs_dilate", "rhs_dilation"},
    {"convolution", "reverse", "window_reversal"},
};

absl::string_view GenericName(const Operation& op, absl::string_view key) {
  for (const Renaming& row : kRenamings) {
    if (row.key == key && absl::EndsWith(op.name, row.op) &&
        Find(op.attributes, row.name) == nullptr)
      return row.name;
  }
  return key;
}

}  // namespace

const Attribute* OperationReader::ReadShardy(absl::string_view before, absl::string_view after) {
  return Add({.kind = Attribute::Kind::kVerbatim,
              .text = program.Keep(absl::StrCat(before, Bracketed(), after))});
}

// [0:4, 1:8:2]
void OperationReader::ReadSliceRanges(Operation& op) {
  Dims starts, limits, strides;
  in.List("[]", [&] {
    starts.push_back(in.Integer());
    in.Expect(":");
    limits.push_back(in.Integer());
    strides.push_back(in.Try(":") ? in.Integer() : 1);
  });
  op.attributes.push_back({"start_indices", Integers(std::move(starts))});
  op.attributes.push_back({"limit_indices", Integers(std::move(limits))});
  op.attributes.push_back({"strides", Integers(std::move(strides))});
}

void OperationReader::ReadKeyword(Operation& op) {
  const size_t start = in.offset();
  const absl::string_view key = Word("an attribute");
  const auto add = [&](absl::string_view name, const Attribute* value) {
    op.attributes.push_back({name, value});
  };
  if (!in.Try("="))
    return add(GenericName(op, ""), Add({.kind = Attribute::Kind::kWord, .text = key}));
  if (key == "batching_dims" || key == "contracting_dims") {
    const bool batches = key == "batching_dims";
    add(batches ? "lhs_batching_dimensions" : "lhs_contracting_dimensions",
        Integers(in.Integers("[]")));
    in.Expect("x");
    add(batches ? "rhs_batching_dimensions" : "rhs_contracting_dimensions",
        Integers(in.Integers("[]")));
  } else if (key == "dim_numbers") {
    add(key, ReadConvolutionLabels());
  } else if (key == "window") {
    Fields window;
    ReadFields("{}", window);
    for (const Field& field : window) add(GenericName(op, field.name), field.value);
  } else if (key == "format") {  // e5m10
    const std::pair<absl::string_view, absl::string_view> bits =
        absl::StrSplit(absl::StripPrefix(Word("a format"), "e"), 'm');
    for (const auto& [name, digits] :
         {std::pair{"exponent_bits", bits.first}, {"mantissa_bits", bits.second}}) {
      int32_t count = 0;
      if (!absl::SimpleAtoi(digits, &count))
        in.Fail(start, BadInput("expected a format such as e5m10"));
      add(name, Add({.kind = Attribute::Kind::kInteger, .integer = count}));
    }
  } else if (key == "dims" || key == "sizes") {
    add(GenericName(op, key), Integers(in.Integers("[]")));
  } else {
    add(GenericName(op, key), ReadAttribute(/*numbers_have_types=*/false));
  }
}

void OperationReader::ReadItems(Operation& op) {
  while (in.ok() && in.Peek() != ':') {
    const char next = in.Peek();
    if (next == '%') {
      ReadOperand(op);
    } else if (absl::StartsWith(in.rest(), "({")) {
      in.List("()", [&] { ReadRegion(op); });
    } else if (next == ',' || next == '(' || next == ')') {
      in.Take(1);
    } else if (next == '{') {
      ReadFields("{}", op.attributes);
    } else if (next == '<' && absl::StartsWith(op.name, "sdy.")) {
      op.attributes.push_back({"sharding", ReadShardy("#sdy.sharding")});
    } else if (next == '[' && op.name == "stablehlo.slice") {
      ReadSliceRanges(op);
    } else if (next == '[' && op.name == "stablehlo.get_tuple_element") {
      in.List("[]", [&] { op.attributes.push_back({"index", ReadAttribute()}); });
    } else if (next == '@' || next == '"') {
      const absl::string_view name = GenericName(op, "");
      op.attributes.push_back({name, ReadAttribute()});
    } else if (text::IsNameStart(next)) {
      ReadKeyword(op);
    } else {
      in.FailExpecting(absl::StrCat("the rest of ", op.name));
    }
  }
}

// A function's type, or the short form, which ends in the results' types.
void OperationReader::ReadSignature(Operation& op, Types& results) {
  in.Expect(":");
  if (in.Peek() == '(') return ReadFunctionType(op, results);
  do {
    results.push_back(ReadType());
  } while (in.Try(","));
  if (in.Try("->")) {
    results.clear();
    ReadTypes(results);
  } else if (results.size() > op.result_count) {
    results.erase(results.begin(), results.end() - op.result_count);
  }
}

void OperationReader::TryAttributes(Operation& op) {
  if (TryWord("attributes")) ReadFields("{}", op.attributes);
}

void OperationReader::ReadConstant(Operation& op, Types& results) {
  if (in.Peek() == '{') ReadFields("{}", op.attributes);
  const size_t start = in.offset();
  const Attribute* value = ReadAttribute();
  if (value->kind != Attribute::Kind::kElements)
    return in.Fail(start, BadInput("expected dense<...>"));
  op.attributes.push_back({"value", value});
  results.push_back(value->type);
}

void OperationReader::ReadFunction(Operation& op, Types& /*results*/) {
  if (in.Peek() != '@')
    op.attributes.push_back(
        {"sym_visibility", Add({.kind = Attribute::Kind::kString, .text = Word("a name")})});
  op.attributes.push_back({"sym_name", ReadAttribute()});
  Attribute of_arguments = {.kind = Attribute::Kind::kArray}, of_results = of_arguments;
  std::vector<Value> arguments;
  const auto read_one = [&](Attribute& list, bool may_have_attributes) {
    Attribute own = {.kind = Attribute::Kind::kDictionary};
    if (in.Peek() == '%') {
      arguments.push_back(ReadArgument(&own.fields));
    } else if (ReadType(); may_have_attributes && in.Peek() == '{') {
      ReadFields("{}", own.fields);
    }
    list.fields.push_back({"", Add(std::move(own))});
  };
  in.List("()", [&] { read_one(of_arguments, true); });
  if (in.Try("->"))
    in.Peek() == '(' ? in.List("()", [&] { read_one(of_results, true); })
                     : read_one(of_results, false);
  op.attributes.push_back({"arg_attrs", Add(std::move(of_arguments))});
  op.attributes.push_back({"res_attrs", Add(std::move(of_results))});
  TryAttributes(op);
  if (in.Peek() == '{' && !absl::StartsWith(in.rest(), "{-#")) ReadRegion(op, std::move(arguments));
}

void OperationReader::ReadMesh(Operation& op, Types& /*results*/) {
  op.attributes.push_back({"sym_name", ReadAttribute()});
  in.Expect("=");
  op.attributes.push_back({"mesh", ReadShardy("#sdy.mesh")});
  if (in.Peek() == '{') ReadFields("{}", op.attributes);
}

void OperationReader::ReadModule(Operation& op, Types& /*results*/) {
  if (in.Peek() == '@') op.attributes.push_back({"sym_name", ReadAttribute()});
  TryAttributes(op);
  ReadRegion(op);
}

// (%x init: %zero), ... applies stablehlo.add across dimensions = [0] : type
// (%x init: %zero), ... across dimensions = [0] : type reducer(%a: type, %b: type) ... {...}
void OperationReader::ReadReduce(Operation& op, Types& results) {
  Operation inits;
  do {
    in.Expect("(");
    ReadOperand(op);
    ExpectWord("init");
    in.Expect(":");
    ReadOperand(inits);
    in.Expect(")");
  } while (in.Try(","));
  op.operands.insert(op.operands.end(), inits.operands.begin(), inits.operands.end());
  const absl::string_view applied = TryWord("applies") ? Word("an op") : "";
  ExpectWord("across");
  ReadItems(op);
  ReadSignature(op, results);
  if (!in.ok()) return;
  if (!applied.empty()) {
    const ValueId first = program.values.size();
    program.values.insert(program.values.end(), 3, {program.values[inits.operands[0]].type});
    op.regions.push_back(
        {{first, first + 1},
         {{applied, {first, first + 1}, first + 2, 1, {}, {}, nullptr, op.line, op.column},
          {"stablehlo.return", {first + 2}, 0, 0, {}, {}, nullptr, op.line, op.column}}});
    return;
  }
  ExpectWord("reducer");
  std::vector<Value> earlier, later;
  while (in.Peek() == '(') {
    const size_t start = in.offset();
    const std::vector<Value> pair = ReadArguments();
    if (pair.size() != 2) return in.Fail(start, BadInput("expected two arguments"));
    earlier.push_back(pair[0]);
    later.push_back(pair[1]);
  }
  earlier.insert(earlier.end(), later.begin(), later.end());
  ReadRegion(op, std::move(earlier));
}

void OperationReader::ReadReturn(Operation& op, Types& /*results*/) {
  if (in.Peek() == '{') ReadFields("{}", op.attributes);
  if (in.Peek() != '%') return;
  ReadItems(op);
  in.Expect(":");
  const size_t start = in.offset();
  Types types;
  do {
    types.push_back(ReadType());
  } while (in.Try(","));
  CheckOperandTypes(op, start, types);
}

// (%x) inits (%zero) dimension=1 attributes {...} {...} : type
void OperationReader::ReadScan(Operation& op, Types& results) {
  ReadOperands(op);
  const int64_t inputs = op.operands.size();
  ExpectWord("inits");
  ReadOperands(op);
  op.attributes.push_back(
      {"operandSegmentSizes", Integers({inputs, std::ssize(op.operands) - inputs})});
  ReadKeyword(op);
  TryAttributes(op);
  ReadRegion(op);
  ReadSignature(op, results);
}

// <"name">(%x) in_shardings=[...] out_shardings=[...] manual_axes={...} (%a: type) {...} : type
void OperationReader::ReadShardyComputation(Operation& op, Types& results) {
  if (in.Peek() == '<') Bracketed();
  ReadOperands(op);
  while (!PeekWord().empty()) {
    const absl::string_view key = Word("an attribute");
    in.Expect("=");
    op.attributes.push_back(
        {key,
         ReadShardy(key == "manual_axes" ? "#sdy<manual_axes" : "#sdy.sharding_per_value<", ">")});
  }
  ReadRegion(op, ReadArguments());
  ReadItems(op);
  ReadSignature(op, results);
}

// (%a = %x, ...) : types attributes {...} cond {...} do {...}
void OperationReader::ReadWhile(Operation& op, Types& results) {
  std::vector<Value> arguments;
  in.List("()", [&] {
    arguments.push_back({.name = SuffixName('%')});
    in.Expect("=");
    ReadOperand(op);
  });
  const size_t start = in.offset();
  for (Value& argument : arguments) {
    in.Expect(results.empty() ? ":" : ",");
    argument.type = results.emplace_back(ReadType());
  }
  CheckOperandTypes(op, start, results);
  TryAttributes(op);
  for (const absl::string_view keyword : {"cond", "do"}) {
    ExpectWord(keyword);
    ReadRegion(op, arguments);
  }
}

void OperationReader::ReadPretty(Operation& op, Types& results) {
  using Self = OperationReader;
  static const auto* const forms =
      new absl::flat_hash_map<absl::string_view, void (Self::*)(Operation&, Types&)>{
          {"builtin.module", &Self::ReadModule},
          {"chlo.constant", &Self::ReadConstant},
          {"chlo.scan", &Self::ReadScan},
          {"func.func", &Self::ReadFunction},
          {"func.return", &Self::ReadReturn},
          {"sdy.constant", &Self::ReadConstant},
          {"sdy.manual_computation", &Self::ReadShardyComputation},
          {"sdy.mesh", &Self::ReadMesh},
          {"sdy.named_computation", &Self::ReadShardyComputation},
          {"sdy.return", &Self::ReadReturn},
          {"stablehlo.constant", &Self::ReadConstant},
          {"stablehlo.reduce", &Self::ReadReduce},
          {"stablehlo.return", &Self::ReadReturn},
          {"stablehlo.while", &Self::ReadWhile},
      };
  op.name = Word("an op");
  if (op.name == "module") op.name = "builtin.module";
  if (op.name == "return") op.name = "func.return";
  if (op.name == "call") op.name = "func.call";
  if (const auto form = forms->find(op.name); form != forms->end())
    return (this->*form->second)(op, results);
  if (op.name == "stablehlo.optimization_barrier" && in.Try("()")) return;
  ReadItems(op);
  ReadSignature(op, results);
}

}  // namespace meshloom::mlir
