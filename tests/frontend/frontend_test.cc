#include <string>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "driver/hardware.h"
#include "driver/program.h"
#include "frontend/read_module.h"
#include "ir/evaluator/evaluator.h"
#include "ir/mesh/sharding.h"
#include "ir/text/printer.h"
#include "ir/values/random_literal.h"
#include "tests/support/support.h"

namespace meshloom {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string Fixture(const char* name) {
  return Contents(InSource("tests/frontend/modules/") + name);
}

std::string Refusal(const std::string& file) { return ErrorOf(ReadModule({"m", file})); }

std::string Printed(const std::string& file) { return Print(*Ok(ReadModule({"m", file}))); }

std::string Main(absl::string_view body) {
  return absl::StrCat("func.func @main(%x: tensor<4xf32>) {\n", body, "\n  return\n}\n");
}

std::string Returning(absl::string_view type, absl::string_view op) {
  return absl::StrCat("func.func @main() -> ", type, " {\n  %0 = ", op, " : ", type,
                      "\n  return %0 : ", type, "\n}\n");
}

std::string Repeated(absl::string_view text, int count) {
  std::string all;
  while (count-- > 0) absl::StrAppend(&all, text);
  return all;
}

std::vector<Literal> ResultsOf(const std::string& file) {
  const Graph graph = Ok(BuildGraph({{"m", file}, Ok(LoadTarget("cpu"))}, ImportPipeline()));
  Random random(1);
  std::vector<Literal> arguments;
  for (const ArraySpec& spec : SignatureOf(*graph.module).arguments)
    arguments.push_back(RandomLiteral(spec.shape, random));
  return Ok(Evaluate(*graph.module, arguments));
}

TEST(StableHlo, EachFormMeansItsOp) {
  const std::string printed = Printed(Fixture("forms.mlir"));
  for (const char* part :
       {"HloModule forms, num_partitions=2, buffer_donor={ (0, {}) }",
        "x.1 = f32[4,4] parameter(0)", "f32[] constant(-inf)", "f32[4] constant({1, 2, 3, 4})",
        "s4[3] constant({-8, 0, 7})", "c64[] constant((0, 1))",
        "operand_precision={highest,highest}",
        "op_name=\"jit(f)/dot_general\" source_file=\"model.py\" source_line=7",
        "slice={[0:4], [0:4:2]}", "padding=0_0x1_0_1", "exponent_bits=5, mantissa_bits=10",
        "direction=GT, type=TOTALORDER", "window={size=1 rhs_reversal=1}, dim_labels=b0f_0io->b0f",
        "replica_groups={{0,1}}, use_global_device_ids=true", "fft_type=RFFT, fft_length={4}",
        "k=4"}) {
    EXPECT_THAT(printed, HasSubstr(part));
  }
  EXPECT_EQ(Printed(printed), printed);
}

TEST(StableHlo, BytecodeGivesWhatItsTextGives) {
  EXPECT_TRUE(ResultsOf(Fixture("forms.mlirbc")) == ResultsOf(Fixture("forms.mlir")));
  EXPECT_THAT(Printed(Fixture("forms.mlirbc")),
              HasSubstr("source_file=\"model.py\" source_line=7"));
}

TEST(StableHlo, AnOldExportIsRead) {
  const Program program = Ok(Compile({{"m", Fixture("export.bin")}, Ok(LoadTarget("cpu"))}));
  EXPECT_EQ(program.host.device_count, 2);
  EXPECT_EQ(program.host.signature.arguments[0].sharding->TileCount(0), 2);
  EXPECT_TRUE(ResultsOf(Fixture("export.bin")) ==
              ResultsOf("sum { a = f32[] parameter(0) b = f32[] parameter(1) c = add(a, b) }\n"
                        "main { x = f32[4,2] parameter(0) y = reduce(multiply(x, x), f32[] "
                        "constant(0)), dimensions={1}, to_apply=sum }"));
}

TEST(StableHlo, TextIsReadAsPeopleSaveIt) {
  const std::string text = Fixture("forms.mlir");
  std::string wide = "\xFF\xFE";
  for (const char c : text) wide += {c, '\0'};
  for (const std::string& saved : {"\xEF\xBB\xBF" + text, wide, "// a note\n\n" + text,
                                   absl::StrReplaceAll(text, {{"\n", "\r\n"}, {"  ", "\t"}})}) {
    EXPECT_TRUE(ResultsOf(saved) == ResultsOf(text));
  }
  EXPECT_THAT(Printed("module { x = f32[] constant(1) }"), HasSubstr("ENTRY module"));
  EXPECT_THAT(Refusal("'module @jit_f {\\n'"), HasSubstr("this is a quoted string"));
}

TEST(StableHlo, ResourcesHoldConstants) {
  const std::string use = Returning("tensor<2xi16>", "stablehlo.constant dense_resource<w>");
  const auto section = [](const char* hex) {
    return absl::StrCat("{-#\n dialect_resources: { builtin: { w: \"0x", hex, "\" } }\n#-}\n");
  };
  EXPECT_THAT(Printed(use + section("020000000100FFFF")), HasSubstr("constant({1, -1})"));
  EXPECT_THAT(Refusal(use + section("02000000010203")),
              HasSubstr("3 bytes are not a value of shape s16[2]"));
  EXPECT_THAT(Printed(use), HasSubstr("constant({...})"));
}

TEST(StableHlo, ACombinerMayBeWiderThanItsArrays) {
  EXPECT_THAT(Printed(R"(func.func @main(%x: tensor<4xi8>, %zero: tensor<i8>) -> tensor<i32> {
    %0 = "stablehlo.reduce"(%x, %zero) <{dimensions = array<i64: 0>}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = chlo.broadcast_add %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i32>
      stablehlo.return %c : tensor<i32>
    }) : (tensor<4xi8>, tensor<i8>) -> tensor<i32>
    return %0 : tensor<i32> })"),
              HasSubstr("s32[4] convert("));
}

TEST(StableHlo, AnyKeyOfAFrontendAttributeSurvivesPrinting) {
  const std::string printed = Printed(Main(
      R"(%0 = stablehlo.abs %x {mhlo.frontend_attributes = {"my key" = "1"}} : tensor<4xf32>)"));
  EXPECT_THAT(printed, HasSubstr(R"(frontend_attributes={"my key"="1"})"));
  EXPECT_EQ(Printed(printed), printed);
}

TEST(StableHlo, ErrorsHaveTheirPlaceAndCause) {
  const std::pair<std::string, const char*> cases[] = {
      {Main("  %0 = stablehlo.add %x, %y : tensor<4xf32>"), "m:2:26: error: %y is not defined"},
      {Main("  %x = stablehlo.abs %x : tensor<4xf32>"), "m:2:3: error: %x is already defined"},
      {Main("  %0 = stablehlo.abs %x : tensor<5xf32>"), "m:2:3: error: abs gives f32[4]"},
      {Main("  %0 = stablehlo.abs %x : (tensor<5xf32>) -> tensor<4xf32>"),
       "operand 0 is f32[4], not f32[5]"},
      {Main("  %0 = stablehlo.abs %x {saturate = true} : tensor<4xf32>"),
       "the attribute 'saturate', which this meshloom does not know"},
      {Main("  %0 = stablehlo.frobnicate %x : tensor<4xf32>"),
       "the op 'stablehlo.frobnicate' is not supported"},
      {Main("  %0 = \"stablehlo.batch_norm_grad\"(%x) : (tensor<4xf32>) -> tensor<4xf32>"),
       "write them as reductions"},
      {Main("  %0 = stablehlo.convert %x : (tensor<4xf32>) -> tensor<?xf32>"),
       "dynamic shapes are not supported"},
      {Main("  %0 = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xi2>"),
       "s2 is not supported"},
      {Main("  %0 = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4x!quant.uniform<i8:f32, "
            "0.5>>"),
       "!quant.uniform"},
      {Main("  %0 = stablehlo.transpose %x, dims = [1] : (tensor<4xf32>) -> tensor<4xf32>"),
       "m:2:3: error: transpose:"},
      {Main("  call @main(%x) : (tensor<4xf32>) -> ()"), "@main calls itself"},
      {Main("  call @other() : () -> ()"), "there is no function @other"},
      {Main("^bb1:\n^bb2:"), "only one block"},
      {Returning("tensor<2xi8>", "stablehlo.constant dense<[1, 256]>"),
       "m:2:37: error: this is not a value of type s8"},
      {Returning("tensor<2xi8>", "stablehlo.constant dense<[1]>"),
       "this is not dimension 0 of s8[2]"},
      {"module {}\n", "the module has no function @main"},
      {"module {}\nmodule {}\n", "give each module its own file"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(Refusal(text), HasSubstr(message)) << text;
}

TEST(StableHlo, LimitsHold) {
  constexpr int kDeep = 100'000;
  std::string aliases = "#a0 = [1]\n", calls;
  for (int i = 1; i < 200; ++i) {
    absl::StrAppend(&aliases, "#a", i, " = [#a", i - 1, ", #a", i - 1, "]\n");
    absl::StrAppend(&calls, "func.func @f", i, "() { call @f", i + 1, "() : () -> ()\n return }\n");
  }
  for (const std::string& text :
       {aliases, calls + Main("call @f1() : () -> ()"), "#a = " + Repeated("[", kDeep),
        "!t = " + Repeated("tuple<", kDeep), "#a = loc(" + Repeated("callsite(", kDeep),
        Repeated("module { ", kDeep),
        Returning("tensor<99999999x99999999xf32>", "stablehlo.constant dense<1.0>"),
        Returning("tensor<" + Repeated("1x", 65) + "f32>", "stablehlo.iota dim = 0"),
        std::string("module attributes {mhlo.num_partitions = 70000 : i32} {}")}) {
    EXPECT_THAT(Refusal(text), HasSubstr("limit of")) << text.substr(0, 80);
  }
  EXPECT_THAT(Refusal(Returning("tensor<99999999999xf32>", "stablehlo.constant dense<[1.0]>")),
              HasSubstr("not a value of shape"));
  EXPECT_EQ(
      Refusal("#a = loc(fused[#a])\n" + Main("%0 = stablehlo.abs %x : tensor<4xf32> loc(#a)")), "");
}

TEST(StableHlo, ANewerVersionIsNamed) {
  const std::string bytes = Fixture("forms.mlirbc");
  const std::string newer = absl::StrReplaceAll(bytes, {{"v1.27.4", "v1.99.0"}});
  EXPECT_EQ(Refusal(newer), "");
  EXPECT_THAT(Refusal(absl::StrReplaceAll(newer, {{"pad_v1", "pad_v2"}})),
              AllOf(HasSubstr("'vhlo.pad_v2' is not supported"),
                    HasSubstr("the file is StableHLO 1.99.0")));
  EXPECT_THAT(Refusal(absl::StrReplaceAll(bytes, {{"v1.27.4", "v2.00.0"}})),
              HasSubstr("the file is StableHLO 2.0.0"));
  EXPECT_THAT(Refusal(absl::StrReplaceAll(bytes, {{"R\rStable", "R\x0FStable"}})),
              HasSubstr("version 7 of MLIR's bytecode"));
}

TEST(StableHlo, EveryTruncationIsRefused) {
  const std::string bytes = Fixture("forms.mlirbc"), text = Fixture("forms.mlir");
  for (size_t size = 4; size < bytes.size(); size += 7)
    EXPECT_NE(Refusal(bytes.substr(0, size)), "") << size;
  for (size_t size = text.find("module") + 8; size < text.rfind("}\n#product"); size += 29) {
    EXPECT_THAT(Refusal(text.substr(0, size)), HasSubstr("truncated")) << size;
  }
}

TEST(StableHlo, DamageIsTheInputsFault) {
  Random random(2);
  for (const char* name : {"forms.mlirbc", "forms.mlir", "export.bin"}) {
    for (int trial = 0; trial < 500; ++trial) {
      std::string file = Fixture(name);
      file[random.Integer(0, file.size() - 1)] = static_cast<char>(random.Bits());
      const absl::Status status = ReadModule({"m", file}).status();
      EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status) || absl::IsUnimplemented(status))
          << status;
    }
  }
}

}  // namespace
}  // namespace meshloom
