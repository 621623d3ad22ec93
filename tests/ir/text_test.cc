// What the parser accepts, and how it prints.

#include <fstream>
#include <sstream>
#include <string>
#include <utility>

#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>

#include "ir/builder.h"
#include "ir/evaluator/evaluator.h"
#include "ir/mesh/sharding.h"
#include "ir/ops/op_table.h"
#include "tests/ir/text_helpers.h"

namespace meshloom {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Respelling {
  absl::string_view written;
  absl::string_view printed;  // Empty: as written.

  absl::string_view expected() const { return printed.empty() ? written : printed; }
};

std::string EveryOp() {
  std::ostringstream text;
  text << std::ifstream(MESHLOOM_SOURCE_DIR "/tests/ir/every_op.hlo").rdbuf();
  return text.str();
}

TEST(Text, EveryOpPrintsAsWritten) {
  EXPECT_EQ(Reprinted(EveryOp()), EveryOp());
  for (const OpInfo& op : AllOps())
    EXPECT_THAT(EveryOp(), HasSubstr(absl::StrCat(" ", op.name, "(")));
}

TEST(Text, CloneIsTheSameModule) {
  std::unique_ptr<Module> module = Parsed(EveryOp());
  ASSERT_NE(module, nullptr);
  module = module->Clone();
  EXPECT_EQ(Print(*module), EveryOp());
}

TEST(Text, EveryTruncationIsRefused) {
  const std::string text = EveryOp();
  for (size_t size = text.find("ENTRY") + 1; size < text.rfind('}'); size += 13) {
    EXPECT_THAT(ErrorOf(text.substr(0, size)), HasSubstr("truncated")) << size;
  }
}

TEST(Text, XlaDumpStyle) {
  EXPECT_EQ(
      Reprinted(
          R"(HloModule jit_f, is_scheduled=true, entry_computation_layout={(f32[2,3]{1,0}, /*index=1*/s32[])->(f32[3]{0}, s32[])}, input_output_alias={ {1}: (1, {}, may-alias) }, buffer_donor={ (0, {}) }, allow_spmd_sharding_propagation_to_output={true,false}

FileNames
1 "lib.py"
2 "model.py"
FunctionNames
1 "f"
FileLocations
1 {file_name_id=1 function_name_id=1 line=5 end_line=5 column=0 end_column=0}
2 {file_name_id=2 function_name_id=1 line=41 end_line=41 column=8 end_column=20}
StackFrames
1 {file_location_id=2 parent_frame_id=1}

%unused (p: s2[]) -> f32[] {
  ROOT %c = f32[] constant(1)
}, execution_thread="host"

ENTRY %main.3 (x.1: f32[2,3], n: s32[]) -> (f32[3], s32[]) {
  %x.1 = f32[2,3]{0,1:T(8,128)S(1)} parameter(0), parameter_replication={false}
  %n = s32[]{:T(128)} parameter(1)
  %v = f32[2]{0} constant({1, 2})
  %dot.2 = f32[3]{0} dot(f32[2]{0} %v, /*index=1*/f32[2,3]{0,1} %x.1), lhs_contracting_dims={0}, rhs_contracting_dims={0}, operand_precision={highest,highest}, control-predecessors={%n}, metadata={op_type="dot" op_name="jit(f)/dot" stack_frame_id=1}, backend_config={"a":{"b":"}"}}
  ROOT %t = (f32[3]{0}, s32[]) tuple(%dot.2, %n)
})"),
      R"(HloModule jit_f, input_output_alias={ {1}: (1, {}) }, buffer_donor={ (0, {}) }, frontend_attributes={allow_spmd_sharding_propagation_to_output="{true,false}"}

ENTRY main.3 {
  x.1 = f32[2,3] parameter(0)
  n = s32[] parameter(1)
  v = f32[2] constant({1, 2})
  dot.2 = f32[3] dot(v, x.1), lhs_contracting_dims={0}, rhs_contracting_dims={0}, operand_precision={highest,highest}, metadata={op_name="jit(f)/dot" source_file="model.py" source_line=41}
  ROOT t = (f32[3], s32[]) tuple(dot.2, n)
}
)");
}

TEST(Text, Shorthand) {
  EXPECT_EQ(Reprinted("f { t = (f32[], (s32[])) constant((1.5, (2)))  r = abs(negate(t#1#0)) }"),
            R"(ENTRY f {
  constant = f32[] constant(1.5)
  constant.1 = s32[] constant(2)
  tuple = (s32[]) tuple(constant.1)
  t = (f32[], (s32[])) tuple(constant, tuple)
  get-tuple-element = (s32[]) get-tuple-element(t), index=1
  get-tuple-element.1 = s32[] get-tuple-element(get-tuple-element), index=0
  negate = s32[] negate(get-tuple-element.1)
  ROOT r = s32[] abs(negate)
}
)");
}

TEST(Text, Literals) {
  const Respelling cases[] = {
      {"f32[2,2] constant({{0.1, -0}, {inf, -inf}})"},
      {"f32[4] constant({nan, -nan, nan(0x1), 7.038531e-26})"},
      {"f32[3] constant({1e99, +2., 16777217})", "f32[3] constant({inf, 2, 16777216})"},
      {"f64[2] constant({0.30000000000000004, 5e-324})"},
      {"bf16[3] constant({0.1, 1001, -inf})", "bf16[3] constant({0.1, 1000, -inf})"},
      {"f16[2] constant({65504, 6e-08})"},
      {"f8e4m3fn[2] constant({448, 500})", "f8e4m3fn[2] constant({448, nan})"},
      {"s8[2] constant({-128, 127})"},
      {"s64[] constant(-9223372036854775808)"},
      {"pred[3] constant({1, 0, true})", "pred[3] constant({true, false, true})"},
      {"f32[2,0] constant({ {}, {} })", "f32[2,0] constant({})"},
      {"f32[1000,1000] constant({...})"},
  };
  for (const Respelling& each : cases) {
    EXPECT_EQ(Reprinted(Entry(absl::StrCat("c = ", each.written))),
              Entry(absl::StrCat("  ROOT c = ", each.expected())));
  }
}

TEST(Text, EveryNarrowFloatReadsBackBitForBit) {
  for (const TypeInfo& row : kTypes) {
    const ElementType type = row.type;
    if (!IsNarrowFloat(type)) continue;
    Literal all(Shape(type, {1 << (8 * ByteWidth(type))}));
    for (int64_t bits = 0; bits < all.shape().dim(0); ++bits) all.SetBits(bits, bits);
    Module module;
    module.set_entry(module.AddComputation("main"));
    module.entry()->set_root(Builder(*module.entry()).Constant(all));
    const std::unique_ptr<Module> parsed = Parsed(Print(module));
    ASSERT_NE(parsed, nullptr);
    EXPECT_TRUE(parsed->entry()->root()->as<ConstantAttrs>().value == all) << Name(type);
  }
}

std::string WithSharding(absl::string_view sharding, absl::string_view shape = "f32[8,8]") {
  return Entry(absl::StrCat("  ROOT x = ", shape, " parameter(0), sharding=", sharding));
}

TEST(Text, Shardings) {
  const Respelling cases[] = {
      {"{replicated}"},
      {"{manual}"},
      {"{unknown}"},
      {"{unreduced}"},
      {"{maximal device=2}"},
      {"{maximal_mesh[device_id=2]}", "{maximal device=2}"},
      {"{devices=[2,4]<=[8]}"},
      {"{devices=[4,2]<=[2,4]T(1,0)}"},
      {"{devices=[2,2]0,2,1,3}", "{devices=[2,2]<=[2,2]T(1,0)}"},
      {"{devices=[1,2,4]<=[4,2]T(1,0) last_tile_dim_replicate}"},
      {"{devices=[2,1]<=[2] metadata={op_name=\"x\"}}", "{devices=[2,1]<=[2]}"},
      {"{devices=[2,1]5,6}", "{mesh['devices'=2], device_ids=(5,6), [{'devices'}, {}]}"},
      {"{devices=[2,1,2]<=[4] last_tile_dims={manual}}",
       "{mesh['devices'=4], [{'devices':(1)2}, {}], manual={'devices':(2)2}}"},
      {"{mesh['x'=2,'y'=4], [{'y':(2)2,'x',?}, {?}], unreduced={'y':(1)2}}"},
      {"{mesh[\"x\"=2,'y'=1], [{'y'}, {}], replicated={'x'}}", "{mesh['x'=2,'y'=1], [{'y'}, {}]}"},
      {"{mesh['x'=2], replicated}", "{mesh['x'=2], [{}, {}]}"},
      {"{mesh['x'=2], manual}", "{mesh['x'=2], [{}, {}], manual={'x'}}"},
      {"{mesh['x'=4], device_ids=([2,2]T(1,0)), [{'x'}, {}]}",
       "{mesh['x'=4], device_ids=(0,2,1,3), [{'x'}, {}]}"},
      {"{mesh[], [{?}, {}]}"},
      {"{unknown shard_as 3}", "{unknown}, frontend_attributes={xla.sdy.sharding_group_id=\"3\"}"},
  };
  for (const Respelling& each : cases) {
    EXPECT_EQ(Reprinted(WithSharding(each.written)), WithSharding(each.expected()));
  }
  const absl::string_view nested = "(f32[2], (f32[], f32[4,4]))";
  EXPECT_EQ(Reprinted(WithSharding("{replicated}", nested)),
            WithSharding("{{replicated}, {replicated}, {replicated}}", nested));
}

TEST(Text, TileAssignmentListsDevicesByTile) {
  const auto module = Parsed(WithSharding("{devices=[4,2]<=[2,4]T(1,0)}"));  // 0,4,1,5,2,6,3,7
  ASSERT_NE(module, nullptr);
  EXPECT_EQ(module->entry()->root()->shardings[0]->TileOf(6), Dims({2, 1}));
}

TEST(Text, ReplicaGroups) {
  const Respelling cases[] = {
      {"{{0,3},{2,1}}"},
      {"[2,2]<=[4]", "{{0,1},{2,3}}"},
      {"[2,3]<=[3,2]T(1,0)", "{{0,2,4},{1,3,5}}"},
      {"mesh['x'=2,'y'=2] {'x'}", "{{0,2},{1,3}}"},
      {"mesh['x'=2,'y'=2] {'y','x'}", "{{0,2,1,3}}"},
      {"mesh['x'=4], device_ids=(3,2,1,0) {'x':(2)2}", "{{3,2},{1,0}}"},
  };
  for (const Respelling& each : cases) {
    const std::string text = Entry(absl::StrCat(
        "x = f32[2] parameter(0)  y = collective-broadcast(x), replica_groups=", each.written));
    EXPECT_THAT(Reprinted(text), HasSubstr(absl::StrCat("replica_groups=", each.expected(), "\n")));
  }
}

Dims Elements(absl::string_view body) {
  const std::unique_ptr<Module> module = Parsed(Entry(body));
  if (module == nullptr) return {};
  const auto results = Evaluate(*module, {});
  Dims elements;
  for (int64_t i = 0; results.ok() && i < results->front().shape().element_count(); ++i) {
    elements.push_back(results->front().GetInteger(i));
  }
  return elements;
}

TEST(Text, BitcastKeepsTheBytesInMemory) {
  // Column-major, so memory holds 1 4 2 5 3 6.
  const std::string x = "x = u8[2,3]{0,1} constant({{1, 2, 3}, {4, 5, 6}})\n";
  EXPECT_THAT(Elements(x + "y = u8[6]{0} bitcast(x)"), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(Elements(x + "y = u8[2,3]{0,1} bitcast(x)"), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(Elements(x + "y = u8[3,2]{0,1} bitcast(x)"), ElementsAre(1, 5, 4, 3, 2, 6));
  EXPECT_THAT(Elements(x + "y = u16[3] bitcast(x)"), ElementsAre(0x401, 0x502, 0x603));
  // This layout is not its own inverse. Element [i,j,k] is at 4k + 2i + j.
  const std::string y = "x = u8[8] iota(), iota_dimension=0  y = u8[2,2,2]{1,0,2} bitcast(x)\n";
  EXPECT_THAT(Elements(y), ElementsAre(0, 4, 1, 5, 2, 6, 3, 7));
  EXPECT_THAT(Elements(y + "z = u8[8] bitcast(y)"), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
}

TEST(Text, AsynchronousOpsBecomeSynchronous) {
  const std::string prefix =
      "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }\n"
      "flip { p = f32[4] parameter(0)  n = negate(p) }\n"
      "ENTRY main { x = f32[4] parameter(0)\n";
  const std::pair<absl::string_view, Opcode> cases[] = {
      {"s = (f32[4], f32[8]) all-gather-start(x), replica_groups={{0,1}}, dimensions={0}\n"
       "d = f32[8] all-gather-done(s)",
       Opcode::kAllGather},
      {"s = f32[4] all-reduce-start(x), to_apply=sum  d = f32[4] all-reduce-done(s)",
       Opcode::kAllReduce},
      {"s = (f32[4], f32[4], u32[], u32[]) collective-permute-start(x), "
       "source_target_pairs={{0,1}}\n"
       "d = f32[4] collective-permute-done(s)",
       Opcode::kCollectivePermute},
      {"s = ((f32[4]), f32[2]) reduce-scatter-start(x), replica_groups={{0,1}}, dimensions={0}, "
       "to_apply=sum  d = f32[2] reduce-scatter-done(s)",
       Opcode::kReduceScatter},
      {"s = (f32[4], f32[4], u32[]) copy-start(x)  d = f32[4] copy-done(s)", Opcode::kCopy},
      {"s = ((f32[4]), f32[4], s32[]) async-start(x), calls=flip, async_execution_thread=\"a\"\n"
       "d = f32[4] async-done(s), calls=flip",
       Opcode::kCall},
  };
  for (const auto& [body, opcode] : cases) {
    const std::unique_ptr<Module> module = Parsed(absl::StrCat(prefix, body, "}"));
    ASSERT_NE(module, nullptr);
    const Instruction& started = *module->entry()->root()->operand(0);
    EXPECT_EQ(started.opcode(), opcode) << body;
    EXPECT_EQ(started.operand(0)->name, "x");
  }
}

TEST(Text, NamesAreMadeUniqueAndParametersKeepTheirs) {
  Module module;
  module.set_entry(module.AddComputation("2 main"));
  Builder builder(*module.entry());
  Instruction* one = builder.Index(1);
  one->name = "x";
  Instruction* sum = builder.Binary(Opcode::kAdd, one, builder.Parameter(one->shape, "x"));
  sum->name = "ROOT";
  module.entry()->set_root(builder.Binary(Opcode::kAdd, sum, sum));
  EXPECT_EQ(Reprinted(Print(module)), R"(ENTRY _2_main {
  x.1 = s32[] constant(1)
  x = s32[] parameter(0)
  ROOT = s32[] add(x.1, x)
  ROOT add = s32[] add(ROOT, ROOT)
}
)");
}

std::string Utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (char16_t unit : text) {
    for (int shift : {0, 8}) bytes += static_cast<char>(unit >> (big_endian ? 8 - shift : shift));
  }
  return bytes;
}

TEST(Text, FilesAsPeopleSaveThem) {
  const std::string plain = Entry("  ROOT x = f32[2] parameter(0), metadata={op_name=\"é層😀\"}");
  const std::u16string wide =
      u"ENTRY main {\r\n  ROOT x = f32[2] parameter(0), metadata={op_name=\"é層😀\"}\r\n}\r\n";
  const std::string forms[] = {
      "\xEF\xBB\xBF" + plain,
      absl::StrReplaceAll("// A comment.\n" + plain, {{"\n", "\r\n"}}),
      absl::StrReplaceAll("// A comment.\n" + plain, {{"\n", "\r"}}),
      absl::StrReplaceAll(plain, {{" ", "\t"}, {"\n", " // é {\n\n"}}),
      absl::StrReplaceAll(plain, {{" ", "\xC2\xA0/* \" */"}}),
      absl::StrReplaceAll(plain, {{"é", "\\303\\251"}}),
      plain.substr(0, plain.size() - 1),
      Utf16(u"\uFEFF" + wide, false),
      Utf16(u"\uFEFF" + wide, true),
      Utf16(wide, false),
      Utf16(wide, false) + "\n",
      Utf16(u"// \xD800 \n" + wide, false),
  };
  for (const std::string& form : forms) EXPECT_EQ(Reprinted(form), plain);
}

TEST(Text, LongChainOnOneLine) {
  constexpr int kLength = 200'000;
  std::string body = "v0 = f32[2] parameter(0)";
  for (int i = 1; i < kLength; ++i) absl::StrAppend(&body, " v", i, " = add(v", i - 1, ", v0)");
  const std::unique_ptr<Module> module = Parsed(Entry(body));
  ASSERT_NE(module, nullptr);
  EXPECT_THAT(Print(*module), testing::EndsWith("ROOT v199999 = f32[2] add(v199998, v0)\n}\n"));
}

}  // namespace
}  // namespace meshloom
