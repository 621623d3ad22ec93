// The command line, end to end.

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <string>
#include <utility>

#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>
#include <sys/wait.h>

#include "ir/values/random_literal.h"
#include "runtime/tensor_files/tensor_file.h"
#include "tests/support/support.h"

namespace meshloom {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kScaled = R"(ENTRY main {
  params__w__.1 = f32[2,3] parameter(0)
  tokens.2 = s32[] parameter(1)
  scale = f32[2,3] broadcast(f32[] convert(tokens.2)), dimensions={}
  ROOT y = multiply(params__w__.1, scale)
})";

class Cli : public testing::Test {
 protected:
  Cli() {
    for (const std::string name : {"mlp.hlo", "train_step.hlo"}) {
      scratch_.Write(name, Contents(InSource("examples/" + name)));
    }
    scratch_.Write("scaled.hlo", kScaled);
  }

  // Runs a shell command in the scratch folder, with no GPU in sight. Returns its exit status.
  int Shell(const std::string& command) {
    const int status = std::system(absl::StrCat("cd '", scratch_.path(), "' && PATH='",
                                                MESHLOOM_BINARY_DIR "/bin':$PATH && export "
                                                                    "CUDA_VISIBLE_DEVICES= && (",
                                                command, ") >said 2>&1")
                                       .c_str());
    said_ = Contents(scratch_ / "said");
    return WEXITSTATUS(status);
  }

  std::string Meshloom(const std::string& words, int status = 0) {
    EXPECT_EQ(Shell("meshloom " + words), status) << words << "\n" << said_;
    return said_;
  }

  nlohmann::json Json(const std::string& name) {
    return nlohmann::json::parse(Contents(scratch_ / name));
  }

  void Save(const std::string& name, const NamedTensors& tensors) {
    ASSERT_EQ(ErrorOf(WriteTensorFile(scratch_ / name, tensors)), "");
  }

  // The last value of the first result.
  double Result(const std::string& words) {
    Meshloom("run --output=out.npz " + words);
    const Literal result = Ok(ReadTensorFile(scratch_ / "out.npz", 0))[0].value;
    return result.GetDouble(result.shape().element_count() - 1);
  }

  Scratch scratch_;
  std::string said_;
};

Literal Weights(double value, ElementType type = ElementType::kF32, Dims dims = {2, 3}) {
  return ConstantLiteral(Shape(type, std::move(dims)), value);
}

Literal Tokens(int value) { return Literal::IntegerScalar(ElementType::kS32, value); }

TEST_F(Cli, SharedGatherThenReduceScatter) {
  Meshloom("run mlp.hlo --backend=reference --output=want.safetensors");
  constexpr int kOneCollective = 256 * 128 * 4 * 3 / 4;
  const struct {
    const char* flags;
    int loops;
    int collectives_worth;
  } plans[] = {{"never", 0, 2}, {"always", 2, 2}, {"always --duplicate-windowed-loops", 3, 3}};
  for (const auto& [flags, loops, worth] : plans) {
    EXPECT_THAT(
        Meshloom(absl::StrCat("run mlp.hlo --expect=want.safetensors --check --repeat=2 "
                              "--stats=stats.json --collective-matmul=",
                              flags)),
        AllOf(HasSubstr("backend   cpu"), HasSubstr("picked because CUDA is not usable"),
              HasSubstr("agrees with want.safetensors"), HasSubstr("agrees with the reference")));
    const nlohmann::json stats = Json("stats.json");
    EXPECT_EQ(stats["devices"], 4);
    EXPECT_EQ(stats["windowed_loops"], loops) << flags;
    EXPECT_EQ(stats["sent_bytes"], worth * kOneCollective) << flags;
    EXPECT_EQ(stats["argument_bytes"], (256 * 128 + 3 * 128 * 512) * 4 / 4);
    EXPECT_EQ(stats["run_seconds"].size(), 2);
  }
  EXPECT_THAT(
      Meshloom("compile mlp.hlo --target=h100 --collective-matmul=always --emit=host"),
      AllOf(HasSubstr("compute       matmul"), HasSubstr("communication collective-permute"),
            Not(HasSubstr("communication all-gather"))));
  EXPECT_THAT(Meshloom("run mlp.hlo --seed=1 --expect=want.safetensors", 1), HasSubstr("expected"));
  Meshloom("run mlp.hlo --seed=1 --expect=want.safetensors --atol=1e6");
}

TEST_F(Cli, PartitionedGraphsRunAgain) {
  Meshloom("run mlp.hlo --backend=reference --output=want.npy");
  ASSERT_EQ(Shell("meshloom compile mlp.hlo --emit=graph --dump-dir=passes >graph.hlo"), 0);
  EXPECT_EQ(Shell("meshloom run - --backend=reference --expect=want.npy <graph.hlo"), 0) << said_;
  EXPECT_EQ(Shell("meshloom run passes/*-partition.hlo --expect=want.npy"), 0) << said_;
}

TEST_F(Cli, FindsInputsHoweverTheyAreNamed) {
  Save("positions.safetensors", {{"arg0", Weights(2)}, {"arg1", Tokens(3)}});
  Save("numpy.npz", {{"arr_0", Weights(2)}, {"arr_1", Tokens(4)}});
  Save("weights.safetensors", {{"params.w", Weights(5)}, {"dropped", Tokens(0)}});
  Save("a.npy", {{"", Weights(7)}});
  Save("tokens.npy", {{"", Tokens(2)}});
  EXPECT_EQ(Result("scaled.hlo --inputs positions.safetensors"), 6);
  EXPECT_EQ(Result("--inputs=numpy.npz scaled.hlo"), 8);
  EXPECT_EQ(Result("scaled.hlo --inputs=tokens.npy --inputs=weights.safetensors"), 10);
  EXPECT_THAT(said_, HasSubstr("nothing in the module is named 'dropped'"));
  EXPECT_EQ(Result("scaled.hlo --inputs=tokens.npy --inputs=a.npy"), 14);
  EXPECT_EQ(Result("scaled.hlo \"--inputs=params['w']=a.npy\" --fill=arg1=int:9,10"), 63);
  EXPECT_EQ(Result("scaled.hlo '--fill=params*=0.5' '--fill=*=4'"), 2);
  EXPECT_NEAR(Result("scaled.hlo '--fill=*w=normal(100,0.1)' --fill=tokens=ones"), 100, 1);
  EXPECT_THAT(Meshloom("compile mlp.hlo --emit=signature"),
              testing::ContainsRegex(R"(arg1 +w_gate +f32.128,512. +f32.128,128. +..., .tp..)"));
}

TEST_F(Cli, StepsFeedBackAndRepeatsStartAgain) {
  // With ones for data, a step takes w to w - 0.64 (4w - 1).
  const std::string ones = "train_step.hlo '--fill=*=ones' --repeat=2 ";
  for (const std::string backend : {"--backend=cpu", "--backend=reference"}) {
    EXPECT_NEAR(Result(ones + backend), -0.92, 1e-5);
    EXPECT_NEAR(Result(ones + backend + " --steps=2"), 2.0752, 1e-4);
    EXPECT_THAT(said_, HasSubstr("step 1    out1 = 288"));
  }
}

constexpr const char* kDifference = R"(ENTRY main {
  arg1.1 = f32[2,3] parameter(0)
  arg2.1 = f32[2,3] parameter(1)
  ROOT y = subtract(arg1.1, arg2.1)
})";

TEST_F(Cli, NamesOutrankPositionsAndFillsOutrankUnnamedFiles) {
  scratch_.Write("m.hlo", kDifference);
  Save("seven.npy", {{"", Weights(7)}});
  Save("named.npz", {{"arg1", Weights(9)}, {"arg2", Weights(2)}});
  EXPECT_EQ(Result("m.hlo --fill=arg2=1 --fill=arg1=5"), 4);
  EXPECT_EQ(Result("m.hlo --inputs=named.npz"), 7);
  EXPECT_EQ(Result("m.hlo --inputs=seven.npy --fill=arg1=10"), 3);
  EXPECT_EQ(Result("m.hlo --inputs=seven.npy '--fill=arg1*=10'"), 3);
  EXPECT_THAT(Meshloom("run m.hlo --fill=arg1=1"), HasSubstr("random values for arg1 (arg2.1)\n"));
}

TEST_F(Cli, AmbiguousArgumentsAreRefusedWithTheCandidates) {
  scratch_.Write("m.hlo", kDifference);
  scratch_.Write("twins.hlo",
                 absl::StrReplaceAll(kDifference, {{"arg1.1", "x.1"}, {"arg2.1", "x.2"}}));
  scratch_.Write("gap.hlo",
                 absl::StrReplaceAll(kDifference, {{"arg1.1", "xs_1_.1"}, {"arg2.1", "xs_2_.1"}}));
  scratch_.Write("hoisted.hlo",
                 absl::StrReplaceAll(kDifference, {{"arg1.1", "Arg_0.1"}, {"arg2.1", "a.1"}}));
  scratch_.Write("hoisted.mlir", R"(
    func.func @main(%arg0: tensor<f32> {jax.const = true}, %arg1: tensor<f32>) -> tensor<f32> {
      return %arg0 : tensor<f32>
    })");
  Save("seven.npy", {{"", Weights(7)}});
  Save("second.npz", {{"arr_1", Weights(7)}});
  const std::pair<const char*, const char*> refusals[] = {
      {"m.hlo --inputs=seven.npy '--fill=*=1'", "could be any of arg0 (arg1.1), arg1 (arg2.1)"},
      {"m.hlo --inputs=seven.npy --inputs=seven.npy --fill=arg1=1",
       "which are arg1 (arg2.1). JAX drops"},
      {"twins.hlo --fill=x=1", "could be any of arg0 (x.1), arg1 (x.2)"},
      {"gap.hlo --inputs=second.npz '--fill=*=1'", "arg0 (xs_1_.1), arg1 (xs_2_.1). JAX drops"},
      {"gap.hlo --fill=arg1=1", "JAX drops"},
      {"hoisted.hlo --fill=a=zeros", "jax_embedded_constants_max_bytes"},
      {"hoisted.mlir --fill=Arg_1=zeros", "jax_embedded_constants_max_bytes"},
      {"hoisted.mlir --fill=a=zeros", "debug_info=True"},
  };
  for (const auto& [words, message] : refusals) {
    EXPECT_THAT(Meshloom(absl::StrCat("run ", words), 2), HasSubstr(message));
  }
  EXPECT_EQ(Result("hoisted.hlo --fill=a=2 --fill=Arg_0=3"), 1);
}

TEST_F(Cli, StepsAskWhichOfTwoResultsToFeedBack) {
  scratch_.Write("m.hlo", R"(HloModule m, input_output_alias={ {0}: (0, {}, may-alias) }
    ENTRY main {
      w = f32[1] parameter(0)
      ROOT t = tuple(add(w, w), multiply(w, f32[1] constant({0.5})))
    })");
  EXPECT_THAT(Meshloom("run m.hlo --steps=3", 2),
              AllOf(HasSubstr("out0, out1"), HasSubstr("--feed")));
  for (const std::string backend : {"cpu", "reference"}) {
    EXPECT_EQ(Result("m.hlo --fill=w=1 --steps=3 --repeat=2 --feed=w=out1 --backend=" + backend),
              0.5);
    EXPECT_THAT(said_, HasSubstr("feed      out1 -> arg0 (w)"));
  }
  EXPECT_THAT(Meshloom("run scaled.hlo --steps=2 --feed=tokens=out0", 2), HasSubstr("is s32[]"));
}

TEST_F(Cli, NoOutputReplacesAFileOfTheSameCommand) {
  Save("in.npz", {{"arg0", Weights(2)}, {"arg1", Tokens(3)}});
  ASSERT_EQ(Shell("ln -s scaled.hlo soft && ln in.npz hard && mkdir d && cp scaled.hlo "
                  "d/001-import-shardings.hlo"),
            0);
  const std::string inputs = Contents(scratch_ / "in.npz");
  for (const char* words :
       {"run scaled.hlo --stats=soft", "run scaled.hlo --inputs=in.npz --output=hard",
        "run scaled.hlo --inputs=tokens=in.npz --trace=d/../in.npz",
        "run scaled.hlo --expect=in.npz --output=./in.npz", "compile - --output=scaled.hlo <soft",
        "explain scaled.hlo --html=scaled.hlo", "explain soft --json=scaled.hlo",
        "run scaled.hlo --stats=new --trace=./new", "compile d/001-*.hlo --dump-dir=d"}) {
    EXPECT_THAT(Meshloom(words, 2), HasSubstr("ould replace"));
  }
  EXPECT_EQ(Contents(scratch_ / "scaled.hlo"), kScaled);
  EXPECT_EQ(Contents(scratch_ / "in.npz"), inputs);
  EXPECT_FALSE(std::filesystem::exists(scratch_ / "new"));
  EXPECT_THAT(Meshloom("explain --json=report.json mlp.hlo"), HasSubstr("Predicted step time"));
  Meshloom("explain --json first.json mlp.hlo");
  Meshloom("explain mlp.hlo --json second.json");
  EXPECT_EQ(Json("first.json"), Json("second.json"));
  EXPECT_EQ(Json("report.json"), nlohmann::json::parse(Meshloom("explain --json mlp.hlo")));
}

TEST_F(Cli, InputsMayBeRewrittenDuringARun) {
  scratch_.Write("m.hlo", "main { x = f32[100000] parameter(0)  y = negate(x) }");
  Save("x.npy", {{"", Weights(2, ElementType::kF32, {100000})}});
  // The output is a pipe, which holds the run until the input is empty. The check comes after.
  EXPECT_EQ(Shell("mkfifo out && (meshloom run m.hlo --inputs=x.npy --output=out --check & "
                  "(: >x.npy; cat >/dev/null) <out; wait $!)"),
            0)
      << said_;
}

TEST_F(Cli, AllowancesFollowEachElement) {
  scratch_.Write("m.hlo", R"(main { x = f64[4] parameter(0)  unrelated = bf16[1] parameter(1)
                                    t = tuple(negate(x), unrelated) })");
  const auto doubles = [](const std::vector<double>& values) {
    Literal array(Shape(ElementType::kF64, {4}));
    for (int i = 0; i < 4; ++i) array.SetDouble(i, values[i]);
    return NamedTensors{{"", array}};
  };
  Save("x.npy", doubles({-1, -2, -3, 1e9}));
  Save("out0.npy", doubles({1, 2.001, 3, -1e9}));
  const std::string run = "run m.hlo --inputs=x.npy --fill=unrelated=1 --expect=out0.npy";
  EXPECT_THAT(
      Meshloom(run, 1),
      HasSubstr("1 of 4 values differ; at [1] is 2, expected 2.0009999999999999 +/- 4.4e-16"));
  Meshloom(run + " --rtol=1e-3");
  EXPECT_THAT(Meshloom("run mlp.hlo --fill=x=nan --check", 1), HasSubstr("nine tenths"));
}

TEST_F(Cli, ASumThatIsTrulyZeroPassesTheCheck) {
  scratch_.Write("m.hlo", R"(sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }
    ENTRY main {
      x = f32[512] parameter(0), sharding={devices=[4]<=[4]}
      y = f32[1024] concatenate(x, negate(x)), dimensions={0}
      z = f32[] reduce(exponential(y), f32[] constant(0)), dimensions={0}, to_apply=sum
      mirrored = f32[] reduce(exponential(negate(y)), f32[] constant(0)), dimensions={0}, to_apply=sum
      zero = subtract(divide(z, f32[] constant(3)), multiply(mirrored, f32[] constant(0.333333343)))
    })");
  for (int seed = 0; seed < 8; ++seed)
    Meshloom(absl::StrCat("run m.hlo --check --rtol=1e-6 --seed=", seed));
}

TEST_F(Cli, TheCacheIsBoundedAndNamesTheCallersFile) {
  scratch_.Write("a.hlo", R"(main { a = f32[4] custom-call(), custom_call_target="flash" })");
  ASSERT_EQ(Shell("cp a.hlo b.hlo && mkdir cache && touch cache/mine.meshloom"), 0);
  Meshloom("compile a.hlo --cache-dir=cache");
  EXPECT_THAT(Meshloom("run b.hlo --cache-dir=cache", 2), testing::StartsWith("b.hlo:1:"));
  ASSERT_EQ(Shell("touch -d tomorrow cache/*"), 0);  // As another machine's clock might.
  EXPECT_EQ(
      Shell("MESHLOOM_CACHE_SIZE=1kB meshloom compile mlp.hlo --cache-dir=cache >/dev/null && "
            "grep -l w_gate cache/* >/dev/null && ls cache | wc -l"),
      0);
  EXPECT_EQ(said_, "2\n");
}

TEST_F(Cli, NearMissesNameTheCauseAndTheCure) {
  Save("double.npz", {{"arg0", Weights(1, ElementType::kF64)}});
  Save("turned.npz", {{"arg0", Weights(1, ElementType::kF32, {3, 2})}});
  Save("typo.npz", {{"params_w", Weights(1)}, {"token", Tokens(1)}});
  Save("shifted.npz", {{"arg2", Tokens(1)}});
  scratch_.Write("bad.hlo", "main {\n  a = f32[4] parameter(0)\n  b = f32[5] negate(a)\n}\n");
  scratch_.Write("elided.hlo", "main {\n  a = f32[64] constant({...})\n  b = negate(a)\n}\n");
  scratch_.Write("opaque.hlo", R"(main { a = f32[4] custom-call(), custom_call_target="flash" })");
  scratch_.Write(
      "misspelt.hlo",
      R"(main { a = f32[4] custom-call(), custom_call_target="log", custom_call_has_side_efect=true })");
  scratch_.Write("future.hlo", "main { a = f32[4] parameter(0)  b = f32[4] exp10(a) }");
  scratch_.Write("local.hlo",
                 "HloModule m, num_partitions=2\nmain_spmd { p = u32[] partition-id() }");
  scratch_.Write("new.textproto", "format_version: 3\n");
  scratch_.Write("percent.textproto",
                 absl::StrReplaceAll(Contents(InSource("target/builtin/h100.textproto")),
                                     {{"sustained_share: 0.", "sustained_share: "}}));
  scratch_.Write("slow.textproto", "format_version: 1\nf32_flop: 1e9\n");
  const std::pair<const char*, const char*> refusals[] = {
      {"opt bad.hlo", "bad.hlo:3:3: error: "},
      {"opt missing.hlo", "cannot read missing.hlo: No such file"},
      {"runn mlp.hlo", "did you mean 'run'?"},
      {"run", "needs a module"},
      {"run mlp.hlo --input=x", "did you mean '--inputs'?"},
      {"run mlp.hlo --emit=host", "is a flag of `meshloom compile`"},
      {"run mlp.hlo --backend=cudaa", "did you mean 'cuda'?"},
      {"run mlp.hlo --repeat=0", "not a whole number from 1"},
      {"run mlp.hlo --steps=2", "donate_argnums"},
      {"run mlp.hlo --devices=3", "devices"},
      {"run mlp.hlo --output=no/such/file", "cannot write no/such/file"},
      {"opt mlp.hlo --passes=simplfy", "did you mean 'simplify'?"},
      {"compile mlp.hlo --target=h10", "neither a built-in one (a100, b200, cpu, h100, h200)"},
      {"compile mlp.hlo --target=new.textproto", "needs a newer meshloom"},
      {"compile mlp.hlo --target=percent.textproto", "sustained_share is a share"},
      {"compile mlp.hlo --target=slow.textproto", "slow.textproto:2:"},
      {"compile mlp.hlo --emit=ptx", "--target=h100"},
      {"compile mlp.hlo --memory-limit=100kB", "memory limit of 100 kB"},
      {"compile mlp.hlo --memory-limit=lots", "is not a size"},
      {"run elided.hlo", "as_text"},
      {"run opaque.hlo", "the custom call 'flash' has no handler"},
      {"compile misspelt.hlo", "no attribute 'custom_call_has_side_efect'"},
      {"compile future.hlo", "newer JAX"},
      {"run local.hlo", "note: the module is taken as already partitioned"},
      {"run local.hlo", "out0 differs between devices 0 and 1"},
      {"run scaled.hlo --inputs=double.npz", ".astype(np.float32)"},
      {"run scaled.hlo --inputs=turned.npz", "transposed"},
      {"run scaled.hlo --inputs=typo.npz", "'token' (did you mean 'tokens'?)"},
      {"run scaled.hlo --inputs=typo.npz --inputs=typo.npz", "given twice"},
      {"run scaled.hlo --inputs=shifted.npz", "JAX drops unused arguments"},
      {"run scaled.hlo --fill=tokens=normal", "cannot hold"},
      {"run scaled.hlo --fill=tokens=zero", "did you mean 'zeros'?"},
      {"run scaled.hlo --fill=tokns=1", "did you mean 'tokens'?"},
  };
  for (const auto& [words, message] : refusals) EXPECT_THAT(Meshloom(words, 2), HasSubstr(message));
  Meshloom("compile elided.hlo");
  Meshloom("compile opaque.hlo");
  Meshloom("run mlp.hlo --backend=cuda", 3);
}

TEST_F(Cli, RefusesWhatCannotFitBeforeAllocatingIt) {
  scratch_.Write("huge.hlo", "main { a = f32[1000000,100000000] parameter(0)\n b = negate(a) }");
  EXPECT_THAT(Meshloom("run huge.hlo", 3), HasSubstr("1.6 PB of memory"));
  EXPECT_THAT(Meshloom("run huge.hlo --backend=reference", 3), HasSubstr("of memory"));
}

TEST_F(Cli, AFailedWriteLeavesTheOldFile) {
  scratch_.Write("out", "old");
  EXPECT_EQ(Shell("ulimit -f 8; meshloom run mlp.hlo --output=out"), 3);
  EXPECT_THAT(said_, HasSubstr("cannot write out"));
  EXPECT_EQ(Contents(scratch_ / "out"), "old");
  EXPECT_EQ(Shell("ls -A | grep meshloom"), 1) << said_;
}

TEST_F(Cli, SavedProgramsRunOrSayWhyTheyAreRecompiled) {
  Meshloom("run mlp.hlo --collective-matmul=always --output=want.npz");
  EXPECT_EQ(Meshloom("compile mlp.hlo --collective-matmul=always --output=saved"), "");
  EXPECT_THAT(Meshloom("run saved --expect=want.npz --rtol=0"),
              AllOf(HasSubstr("2 windowed loops"), Not(HasSubstr("recompiling"))));
  EXPECT_THAT(Meshloom("run saved --collective-matmul=never"),
              AllOf(HasSubstr("0 windowed loops"), HasSubstr("with other options")));
  EXPECT_EQ(Shell("MESHLOOM_NVRTC=/absent meshloom compile mlp.hlo --target=h100 --output=gpu"), 0);
  EXPECT_THAT(said_, HasSubstr("will be compiled when"));
  EXPECT_THAT(Meshloom("run gpu --expect=want.npz"), HasSubstr("other hardware (h100, not cpu)"));
}

TEST_F(Cli, CacheEntriesAreReusedAndRepaired) {
  const std::string compile = "meshloom compile mlp.hlo --cache-dir=cache >/dev/null";
  const std::string list = " && ls -i cache";
  ASSERT_EQ(Shell(compile + " & " + compile + "; wait" + list), 0);
  const std::string entry = said_;
  EXPECT_EQ(std::ranges::count(entry, '\n'), 1);
  EXPECT_EQ(Shell(compile + list), 0);
  EXPECT_EQ(said_, entry);
  EXPECT_EQ(Shell("truncate -s 100 cache/* && " + compile + " && meshloom run cache/*"), 0)
      << said_;
}

TEST_F(Cli, TracesAndProfilesKeepNamesAsText) {
  scratch_.Write("named.hlo", R"(HloModule m, num_partitions=2
    main { a = f32[64] parameter(0), sharding={devices=[2]<=[2]}
           b = f32[64] tanh(a), metadata={op_name="\"}</script>"}
           ROOT c = f32[64] copy(b), sharding={replicated} })");
  EXPECT_THAT(Meshloom("run named.hlo --trace=trace.json --profile"),
              AllOf(HasSubstr("roofline"), HasSubstr("all-gather")));
  const nlohmann::json trace = Json("trace.json");
  std::set<int> tracks;
  std::string ops;
  for (const nlohmann::json& event : trace["traceEvents"]) {
    if (event["ph"] != "X") continue;
    tracks.insert(event["tid"].get<int>());
    ops += event["args"]["op"].get<std::string>();
  }
  EXPECT_EQ(tracks.size(), 4);
  EXPECT_THAT(ops, HasSubstr("\"}</script>"));
}

TEST_F(Cli, Explain) {
  const std::string explain = "explain mlp.hlo --target=h100 ";
  EXPECT_THAT(Meshloom(explain + "--require='devices==4' --html=page.html --trace=trace.json"),
              HasSubstr("Predicted step time"));
  EXPECT_THAT(Contents(scratch_ / "page.html"), HasSubstr("<canvas"));
  EXPECT_GT(Json("trace.json")["traceEvents"].size(), 3);
  EXPECT_THAT(Meshloom(explain + "--json --require='collectives==0' 2>&1 >report.json", 1),
              HasSubstr("requirement collectives==0 failed"));
  EXPECT_EQ(Json("report.json")["statistics"]["devices"], 4);
  EXPECT_THAT(Meshloom(explain + "--memory-limit=100kB", 2), HasSubstr("Predicted step time"));
  Meshloom(explain + "--require=collectives", 2);
  Meshloom(explain + "--json --trace=-", 2);
  EXPECT_THAT(Meshloom("opt mlp.hlo --emit=dot"), HasSubstr("digraph {"));
}

}  // namespace
}  // namespace meshloom
