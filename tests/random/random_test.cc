#include <set>
#include <string>
#include <utility>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "driver/program.h"
#include "ir/ops/op_table.h"
#include "ir/text/printer.h"
#include "tests/random/trial.h"

namespace meshloom::random_programs {
namespace {

std::multiset<std::string> OpNames(const Module& module) {
  std::multiset<std::string> names;
  for (const Computation* computation : module.PostOrder()) {
    for (const Instruction* op : computation->PostOrder()) names.insert(Info(op->opcode()).name);
  }
  return names;
}

void ExpectAgreement(BackendKind backend, uint64_t first_seed, int count, bool full_size = false) {
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    const absl::StatusOr<Trial> trial = Generate(seed, full_size);
    const absl::Status status = trial.ok() ? Check(*trial, backend) : trial.status();
    EXPECT_TRUE(status.ok()) << status.message()
                             << "\nTo shrink it: scripts/random-programs --seed=" << seed
                             << " --count=1 --backend=" << Name(backend)
                             << (full_size ? " --full-size" : "");
  }
}

TEST(RandomPrograms, AgreeAfterThePasses) { ExpectAgreement(BackendKind::kReference, 1, 100); }

TEST(RandomPrograms, AgreeOnTheCpu) { ExpectAgreement(BackendKind::kCpu, 101, 150); }

TEST(RandomPrograms, CompileAtFullSize) {
  ExpectAgreement(BackendKind::kCpu, 251, 30, /*full_size=*/true);
}

// A new op fails this until the generator makes it.
TEST(RandomPrograms, UseEveryOp) {
  std::set<std::string> unused;
  for (const OpInfo& info : AllOps()) unused.insert(info.name);
  for (uint64_t seed = 1; seed <= 1000; ++seed) {
    const absl::StatusOr<Trial> trial = Generate(seed);
    ASSERT_TRUE(trial.ok()) << "seed " << seed << ": " << trial.status();
    for (const std::string& name : OpNames(*trial->module)) unused.erase(name);
  }
  // Passes make all but the last, which needs replicas.
  EXPECT_THAT(unused,
              testing::UnorderedElementsAre("attention", "cumulative", "device-value", "fourier",
                                            "fusion", "uninitialized", "windows", "replica-id"));
}

TEST(RandomPrograms, ReachEveryFormOfContractionKernel) {
  const auto has_all =
      testing::IsSupersetOf({"streamed", "tiled", "sliced", "row groups", "depth groups", "bf16",
                             "f16", "f32", "f64", "s8", "s32"});
  std::set<std::string> forms;
  for (uint64_t seed = 1; seed <= 1000 && !testing::Value(forms, has_all); ++seed) {
    const Trial trial = *Generate(seed);
    const Program program =
        *Compile({{"random.hlo", Print(*trial.module)}, *LoadTarget("h100"), trial.options});
    for (const Kernel& kernel : program.host.kernels) {
      const auto* body = std::get_if<ContractionKernel>(&kernel.body);
      if (body == nullptr) continue;
      forms.insert(body->streams_rhs ? "streamed" : "tiled");
      forms.emplace(Name(body->operand_type));
      if (body->slices > 1) forms.insert("sliced");
      if (body->groups)
        forms.insert(body->Cuts(RowGroups::Cut::kRows) ? "row groups" : "depth groups");
    }
  }
  EXPECT_THAT(forms, has_all);
}

TEST(RandomPrograms, ReachEveryFormOfAttentionKernel) {
  std::set<std::string> forms;
  for (uint64_t i = 1; i <= 60; ++i) {
    const Trial trial = *Generate(i * kAttentionPeriod);
    const Program program =
        *Compile({{"random.hlo", Print(*trial.module)}, *LoadTarget("h100"), trial.options});
    for (const Kernel& kernel : program.host.kernels) {
      const auto* body = std::get_if<AttentionKernel>(&kernel.body);
      if (body == nullptr) continue;
      forms.emplace(Name(body->operand_type));
      if (body->softmax) forms.insert("softmax");
      if (body->products.size() > 1) forms.insert("gradient");
      if (body->map) forms.insert("skipping");
      if (trial.module->num_partitions > 1) forms.insert("split");
    }
    for (const Remark& remark : program.remarks) {
      if (remark.on_overlap && remark.pass == "route-attention") forms.insert("ring");
    }
  }
  EXPECT_THAT(forms, testing::IsSupersetOf({"softmax", "gradient", "skipping", "split", "ring",
                                            "bf16", "f16", "f32"}));
}

TEST(RandomPrograms, MoveTransfersAcrossTripsAndNodes) {
  std::string applied;
  for (uint64_t seed = 1; seed <= 200; ++seed) {
    const Trial trial = *Generate(seed);
    if (!OpNames(*trial.module).contains("while")) continue;
    const Program program =
        *Compile({{"random.hlo", Print(*trial.module)}, *LoadTarget(kSmallNodes), trial.options});
    for (const Remark& remark : program.remarks) {
      if (remark.kind == Remark::Kind::kApplied) applied += remark.message + "\n";
    }
  }
  for (const char* form :
       {"[1-9] ahead", "[1-9] behind", "in two places", "bytes; a trip", "all-gather over",
        "reduce-scatter over", "all-reduce over", "laps each of"}) {
    EXPECT_THAT(applied, testing::ContainsRegex(form));
  }
}

TEST(RandomPrograms, SaveMemoryInEveryWay) {
  std::string applied;
  for (uint64_t seed = 1; seed <= 100; ++seed) {
    Trial trial = *Generate(seed);
    trial.memory_plan = {.byte_price = 1e3, .offload_share = 1e9, .row_blocks = 4};
    const Program program =
        *CompileTrial(trial, {{"random.hlo", Print(*trial.module)}, *LoadTarget("h100")});
    for (const Remark& remark : program.remarks) applied += remark.message + "\n";
  }
  for (const char* form : {"recomputes [^ ]*\n", "recomputes [^ ]* in", "offloads [^ ]*\n",
                           "offloads [^ ]* in", "makes [^ ]* in [0-9]+ blocks"}) {
    EXPECT_THAT(applied, testing::ContainsRegex(form));
  }
}

TEST(RandomPrograms, DependOnlyOnTheSeed) {
  EXPECT_EQ(Print(*Generate(7)->module), Print(*Generate(7)->module));
  EXPECT_NE(OpNames(*Generate(7)->module), OpNames(*Generate(8)->module));
}

TEST(RandomPrograms, ShrinkToTheOpAtFault) {
  const auto has_gather = [](const Trial& trial) {
    return OpNames(*trial.module).contains("gather");
  };
  const auto is_flat = [](const Trial& trial) {
    return trial.module->ArrayComputations().size() == 1 &&
           !OpNames(*trial.module).contains("to-local") && trial.effects.empty();
  };
  for (uint64_t seed = 1, found = 0; found < 3; ++seed) {
    Trial trial = *Generate(seed);
    if (!has_gather(trial) || !is_flat(trial)) continue;
    ++found;
    const Trial small = Shrink(std::move(trial), has_gather);
    EXPECT_EQ(small.module->entry()->root()->opcode(), Opcode::kGather) << Print(*small.module);
    EXPECT_LE(OpNames(*small.module).size(), 3);
    EXPECT_TRUE(Check(small, BackendKind::kReference).ok());
  }
}

}  // namespace
}  // namespace meshloom::random_programs
