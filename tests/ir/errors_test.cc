// What the parser and the verifier refuse, and what they say.

#include <string>

#include <gmock/gmock.h>

#include "ir/limits.h"
#include "tests/ir/text_helpers.h"

namespace meshloom {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

struct Refusal {
  std::string text;
  absl::string_view message;
};

std::string Repeated(absl::string_view part, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) absl::StrAppend(&text, part);
  return text;
}

// Each is the instruction `y = ...`, on line 4, after some values and computations to use.
void ExpectInstructionsRefused(absl::Span<const Refusal> cases) {
  const absl::string_view prefix =
      "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }\n"
      "ENTRY main { x = f32[4,6] parameter(0)  i = s32[4,1] parameter(1)\n"
      "z = f32[] constant(0)  n = s32[] constant(0)  k = f32[2,3,4] reshape(x)\n";
  for (const Refusal& each : cases) {
    const std::string error = ErrorOf(absl::StrCat(prefix, "y = ", each.text, "\n}"));
    EXPECT_THAT(error, StartsWith("m.hlo:4:")) << each.text.substr(0, 100);
    EXPECT_THAT(error.substr(0, error.find('\n')), HasSubstr(each.message));
  }
}

TEST(Errors, ShowPositionLineAndCaret) {
  EXPECT_EQ(ErrorOf("ENTRY main {\r\n\tx = f32[2] /* é */ negate(w)\r\n}"),
            "m.hlo:2:28: error: 'w' is not defined before this point in main\n"
            "\tx = f32[2] /* é */ negate(w)\n"
            "\t                          ^");
}

TEST(Errors, TrimLongLines) {
  const std::string filler = Repeated("/* filler */", 1000);
  const std::string error = ErrorOf(Entry(filler + "x = f32[] parameter(!)" + filler));
  EXPECT_LT(error.size(), 500);
  const size_t line = error.find("\n...");
  const size_t caret_line = error.rfind('\n');
  EXPECT_EQ(error[line + error.size() - 1 - caret_line], '!') << error;
}

TEST(Errors, Syntax) {
  ExpectInstructionsRefused({
      {"f32[4,6] negat(x)", "unknown op 'negat'"},
      {"float[4,6] negate(x)", "unknown element type 'float'"},
      {"f32[4 6] negate(x)", "expected ',' or ']', but found '6'"},
      {"f32[4,6]{1,1} negate(x)", "a layout must list each of the 2 dimensions once"},
      {"negate(f32[6,4] x)", "this operand is f32[4,6], not f32[6,4]"},
      {"negate(x), dimensions={0}", "negate has no attribute 'dimensions'"},
      {"compare(x, x)", "compare needs the attribute 'direction'"},
      {"compare(x, x), direction=LESS", "expected one of EQ, NE, LT, LE, GT, GE"},
      {"reverse(x), dimensions={0}, dimensions={1}", "'dimensions' is given twice"},
      {"reduce(x, z), dimensions={0}, to_apply=main", "computation 'main' is not defined"},
      {"while(x), body=sum", "while is missing one of its computations"},
      {"reshape(x)", "the result shape must be given"},
      {"negate(x) x = abs(y)", "'x' is already defined"},
      {"f32[] parameter(1)", "already has a parameter 1"},
      {"s8[] constant(128)", "not a value of type s8"},
      {"f32[2] constant({1, 2, 3})", "too many values"},
      {"f32[2] constant({1})", "too few values"},
      {"pad(x, z), padding=1x1", "expected 2 numbers"},
      {"windows(x, z), window={size=2x2 stride=1}", "expected 2 dimensions"},
      {"convolution(k, k), dim_labels=bb0_oi0->bf0", "'bb0' must have each of 'bf'"},
      {"negate(x#0)", "f32[4,6] has no element 0"},
      {"f32[5] bitcast(x)", "not arrays of the same size"},
      {"all-gather-done(x)", "an asynchronous start gives a tuple"},
  });
}

TEST(Errors, Shapes) {
  ExpectInstructionsRefused({
      {"f32[6,4] negate(x)", "negate gives f32[4,6], but its shape is written as f32[6,4]"},
      {"add(x, k)", "operands f32[4,6] and f32[2,3,4] must have the same shape"},
      {"add(x)", "the number of operands is 1, but must be 2"},
      {"sine(i)", "sine: an operand cannot be s32[4,1]"},
      {"select(x, x, x)", "the condition is f32[4,6], but must be pred[4,6]"},
      {"f32[4,7] broadcast(x), dimensions={0,1}", "does not match dimension 1 of f32[4,7]"},
      {"f32[25] reshape(x)", "different numbers of elements"},
      {"transpose(x), dimensions={0,0}", "0 appears twice"},
      {"slice(x), slice={[0:5], [0:6]}", "is not a range in dimension 0"},
      {"pad(x, z), padding=-5_0x0_0", "negative dimension"},
      {"concatenate(x, k), dimensions={0}", "may differ only in dimension 0"},
      {"dynamic-slice(x, n, z), dynamic_slice_sizes={1,1}", "must be an integer scalar"},
      {"dynamic-update-slice(x, k, n, n)", "slice dimensions is 3, but must be 2"},
      {"f64[4,3] bitcast-convert(x)", "the last dimension of f32[4,6] must be 2"},
      {"dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={1}",
       "contracting dimensions of"},
      {"dot(x, x), lhs_batch_dims={2}", "2 is out of range for rank 2"},
      {"convolution(k, k), window={size=3}, dim_labels=bf0_oi0->bf0", "does not match the kernel"},
      {"gather(x, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, "
       "index_vector_dim=1, slice_sizes={2,6}",
       "slice size 2 in dimension 0"},
      {"scatter(x, i, k), update_window_dims={1}, inserted_window_dims={0}, "
       "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum",
       "of the updates is 3"},
      {"reduce(i, n), dimensions={0}, to_apply=sum",
       "parameter 0 of sum is f32[], but must be s32[]"},
      {"reduce(x, n), dimensions={0}, to_apply=sum", "the initial value is s32[]"},
      {"reduce-window(x, z), window={size=1x1 stride=0x1}, to_apply=sum", "positive size, stride"},
      {"sort(x), dimensions={0}, to_apply=sum", "the result of sum is f32[], but must be pred[]"},
      {"topk(x), k=7", "cannot take k=7"},
      {"conditional(z, x), branch_computations={sum}", "the selector is f32[]"},
  });
}

TEST(Errors, Devices) {
  ExpectInstructionsRefused({
      {"reduce-scatter(x), replica_groups={{0,1,2}}, dimensions={0}, to_apply=sum",
       "does not divide among 3"},
      {"ragged-all-to-all(x, x, i, i, i, i)", "must be lists of integers"},
      {"ragged-all-to-all(x, i, i, i, i, i)", "are not rows of"},
      {"ragged-all-to-all(x, x, s32[4] reshape(i), s32[4] reshape(i), s32[4] reshape(i), s32[4] "
       "reshape(i)), replica_groups={{0,1,2}}",
       "does not divide among 3"},
      {"take(x), dimension=1, indices={6}", "has no index 6"},
      {"all-gather(x), replica_groups={{0,1},{2}}, dimensions={0}", "the groups differ in size"},
      {"all-reduce(x), replica_groups={{0,1},{1,2}}, to_apply=sum", "device 1 appears twice"},
      {"all-reduce(x), replica_groups=[2,2]<=[8], to_apply=sum", "[groups,size] for 8 devices"},
      {"collective-permute(x), source_target_pairs={{0,1},{2,1}}", "appears twice as a target"},
      {"device-value(), values={1,2}", "2 values for 1 devices"},
      {"copy(x), sharding={devices=[2,0]<=[2]}", "must be positive"},
      {"copy(x), sharding={devices=[2,2]<=[2,2]T(0,0)}", "T(...) must list"},
      {"copy(x), sharding={mesh['a'=2], [{'b'}, {}]}", "the mesh has no axis 'b'"},
      {"copy(x), sharding={mesh['a'=4], [{'a'}, {'a':(2)2}]}", "'a' is used twice"},
      {"copy(x), sharding={mesh['a'=4], [{'a':(1)3}, {}]}", "not a part of axis 'a'"},
      {"copy(x), sharding={mesh['a'=2], device_ids=(1,1), replicated}", "2 different devices"},
      {"copy(x), sharding={mesh['a'=2], [{'a'}]}", "rank 1 does not fit an array of rank 2"},
      {"tuple(x, x), sharding={{replicated}}", "1 shardings for the 2 arrays"},
  });
}

TEST(Errors, TransformsAndFactorizations) {
  ExpectInstructionsRefused({
      {"fft(x), fft_type=RFFT, fft_length={4}", "the operand"},
      {"fft(x), fft_type=FFT, fft_length={6}", "the operand"},
      {"fft(x), fft_type=RFFT, fft_length={2,4,6}", "cannot have a transform in 3 dimensions"},
      {"fft(x), fft_type=RFFT, fft_length={1000000000}", "the limit of 134217728"},
      {"cholesky(x)", "f32[4,6] is not square"},
      {"triangular-solve(x, x)", "f32[4,6] is not square"},
      {"c64[4,3] bitcast-convert(x)", "the result cannot be complex"},
      {"floor(complex(x, x))", "an operand cannot be c64[4,6]"},
  });
}

TEST(Errors, WhatIsLeftOutIsNamed) {
  ExpectInstructionsRefused({
      {"s2[4,6] convert(x)", "s2 is not supported; the types narrower than a byte are s4 and u4"},
      {"f4e2m1fn[4,6] convert(x)", "f4e2m1fn is not supported"},
      {"f32[<=4,?] copy(x)", "dynamic shapes are not supported"},
      {"token[] send-done(x)", "host callbacks"},
      {"copy(x), sharding={mesh['a'=2], unreduced=max}", "unreduced=max is not supported"},
  });
}

TEST(Errors, Limits) {
  ExpectInstructionsRefused({
      {Repeated("(", 100'000), "brackets nest past the limit"},
      {Repeated("abs(", 100'000), "brackets nest past the limit"},
      {"abs(x), backend_config=" + Repeated("{", 100'000), "brackets nest past the limit"},
      {"f32[1000000,1000000,1000000] parameter(2)", "past the limit of 1125899906842624 elements"},
      {"f32[0,4294967296,4294967296] parameter(2)", "past the limit"},
      {"f32[99999999999999999999] parameter(2)", "this number is past the limit"},
      {"f32[" + Repeated("1,", kMaxRank) + "1] parameter(2)", "rank 65 is past the limit"},
      {"f32[] parameter(99999999999)", "must be below the limit"},
      {"f32[100000,100000] constant({{1}})", "too short to hold the values"},
      {"pad(x, z), padding=0_0_1125899906842624x0_0_1125899906842624", "past the limit"},
      {"copy(x), sharding={devices=[65536,65536]<=[4294967296]}", "limit of 65536 devices"},
      {"all-reduce(x), replica_groups={{4000000000}}, to_apply=sum", "past the limit of 65536"},
  });
}

TEST(Errors, ShortTextCannotStandForAHugeModule) {
  std::string doubling = "t0 = f32[] parameter(0)\n";
  std::string calls = "c0 { x = f32[] parameter(0) }\n";
  std::string groups = doubling;
  for (int i = 1; i < 300; ++i) {
    absl::StrAppend(&doubling, "t", i, " = tuple(t", i - 1, ", t", i - 1, ", t", i - 1, ")\n");
    absl::StrAppend(&calls, "c", i, " { x = f32[] parameter(0)  y = call(x), to_apply=c", i - 1,
                    " }\n");
    absl::StrAppend(&groups, "t", i, " = collective-broadcast(t0), replica_groups={{",
                    kMaxDevices - i, "}}\n");
  }
  EXPECT_THAT(ErrorOf(Entry(doubling)), HasSubstr("a tuple is past the limit"));
  EXPECT_THAT(ErrorOf(calls), HasSubstr("computations nest past the limit"));
  EXPECT_THAT(ErrorOf(Entry(groups)), HasSubstr("devices in all"));
}

TEST(Errors, WholeFiles) {
  const std::string entry = Entry("x = f32[4] parameter(0)");
  const Refusal cases[] = {
      {" \n", "the file is empty"},
      {"\n\x05jit_f\x12\x06main.1\x1A", "serialized HloModuleProto"},
      {"name: \"jit_f\"\nentry_computation_name: \"main\"", "protobuf's text format"},
      {"\x1F\x8B\x08", "unpack it first"},
      {"{ lambda ; a:f32[]. let in (a,) }", "this is a jaxpr"},
      {"'HloModule m\\n\\nENTRY main {'", "this is a quoted string"},
      {"HloModule m, entry_computation_layout={()->f32[]}\nf { x = f32[] constant(1) }",
       "expected the ENTRY computation, but the file ends here"},
      {"HloModule a\n" + entry + "HloModule b\n" + entry, "a second module starts here"},
      {entry + entry, "already has an ENTRY"},
      {"f { }", "f has no instructions"},
      {"f { x = f32[] parameter(1) }", "f has no parameter 0"},
      {"HloModule m, num_partitions=0\n" + entry, "the number of devices must be from 1"},
      {"HloModule m, buffer_donor={ (1, {}) }\n" + entry, "no such argument"},
      {"HloModule m, partitioned={arguments={\"x\": f32[8]}}\n" + entry, "is not a shard of x"},
  };
  for (const Refusal& each : cases) EXPECT_THAT(ErrorOf(each.text), HasSubstr(each.message));
}

}  // namespace
}  // namespace meshloom
