// A sound two-device program, and one planted fault for each of the verifier's rules.

#include "runtime/verifier/verifier.h"

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "ir/mesh/sharding.h"
#include "runtime/host/printer.h"
#include "runtime/host/statistics.h"
#include "tests/support/support.h"

namespace meshloom {
namespace {

using Action = decltype(Step::action);
using testing::HasSubstr;

enum : BufferId { kX, kOut, kFlag, kGathered, kProduct, kReused };

View Floats(BufferId buffer, Dims dims, HostExpr offset = 0) {
  const Dims strides = RowMajorStrides(dims);
  return {buffer, ElementType::kF32, std::move(offset), std::move(dims), strides};
}

View Half(BufferId buffer, bool own) {
  return Floats(buffer, {4}, HostExpr::DeviceTable(own ? Dims{0, 16} : Dims{16, 0}));
}

View Selector() { return {kFlag, ElementType::kS32}; }
Step Compute(Action action) { return {.action = std::move(action)}; }
Step Communicate(Action action) { return {0, Stream::kCommunication, nullptr, std::move(action)}; }
Step Negate(View from, View to) { return Compute(Launch{0, {std::move(from), std::move(to)}}); }

Step Swap(View send, View receive) {
  return Communicate(Collective{.kind = Collective::Kind::kPermute,
                                .transfers = {{send, receive, {{0, 1}, {1, 0}}}}});
}

// Gathers x by a ring, slice by slice, and multiplies. kReused takes kGathered's place in the
// arena.
struct Ring : HostProgram {
  enum {
    kFill = 3,
    kFilled,
    kAwaitFill,
    kSwap,
    kSwapped,
    kAwaitSwap,
    kMultiply = 10,
    kFree,
    kLast = 14
  };

  Ring() {
    device_count = 2;
    signature = {{{"x", Shape(ElementType::kF32, {4})}, {"flag", Shape::Scalar(ElementType::kS32)}},
                 {{"out", Shape(ElementType::kF32, {4})}}};
    const IndexMap map = {.affine = {0, {1}}};
    const TileProgram negate = {.dims = {4},
                                .values = {{ElementType::kF32, LoadOp{map}},
                                           {ElementType::kF32, ComputeOp{Opcode::kNegate, {0}}}},
                                .stores = {{{1, map.affine}, 1}}};
    kernels = {{"negate", {{}, {.access = Access::kWrite}}, 0, TileKernel{{negate}}}};
    buffers = {{Buffer::Kind::kArgument, "x", 16},
               {Buffer::Kind::kResult, "out", 16},
               {Buffer::Kind::kArgument, "flag", 4},
               {Buffer::Kind::kTemporary, "gathered", 32},
               {Buffer::Kind::kTemporary, "product", 16, 256},
               {Buffer::Kind::kTemporary, "reused", 16}};
    arena_bytes = 512;
    event_count = 3;
    counter_count = 1;
    View transposed = Floats(kGathered, {4, 2});
    transposed.strides = {1, 4};
    steps = {Compute(Upload{0, kX}),
             Compute(Upload{1, kFlag}),
             Compute(Allocate{kGathered}),
             Negate(Floats(kX, {4}), Half(kGathered, true)),
             Compute(Record{0}),
             Communicate(Wait{0}),
             Swap(Half(kGathered, true), Half(kGathered, false)),
             Communicate(Record{1}),
             Compute(Wait{1}),
             Compute(Allocate{kProduct}),
             Compute(Matmul{{{Floats(kGathered, {2, 4}), transposed, Floats(kProduct, {2, 2})}}}),
             Compute(Free{kGathered}),
             Negate(Floats(kProduct, {4}), Floats(kOut, {4})),
             Compute(Free{kProduct}),
             Compute(Download{0, kOut})};
  }

  TileProgram& tile() { return std::get<TileKernel>(kernels[0].body).sections[0]; }
  Launch& fill() { return std::get<Launch>(steps[kFill].action); }
  Collective& swap() { return std::get<Collective>(steps[kSwap].action); }
  Transfer& transfer() { return swap().transfers[0]; }
  MatrixProduct& product() { return std::get<Matmul>(steps[kMultiply].action).products[0]; }
  void Drop(int step) { steps.erase(steps.begin() + step); }
  void Insert(int at, const Block& more) {
    steps.insert(steps.begin() + at, more.begin(), more.end());
  }

  // Ends with `more`, during which kReused is live.
  void Reuse(Block more) {
    more.insert(more.begin(), Compute(Allocate{kReused}));
    more.push_back(Compute(Free{kReused}));
    Insert(kLast, more);
  }

  void MakeCollective(Collective::Kind kind, View send, View receive) {
    swap() = {kind, DeviceGroups({{0, 1}}), Collective::Combiner::kSum, {{send, receive}}};
  }

  std::string Fault() {
    ForEachStep(steps, [this](const Step& step) { const_cast<Step&>(step).id = step_count++; });
    return ErrorOf(Verify(*this, warnings));
  }

  Remarks warnings;
};

// Each trip refills kReused from the peer and then reads it.
Step Pipeline(bool waits_for_reader) {
  Block body = {Swap(Floats(kX, {4}), Floats(kReused, {4})), Communicate(Record{1}),
                Compute(Wait{1}), Negate(Floats(kReused, {4}), Floats(kOut, {4})),
                Compute(Record{2})};
  if (waits_for_reader) body.push_back(Communicate(Wait{2}));
  return Compute(Loop{.trips = 3, .body = body});
}

Block AfterCompute(Step step) {
  return {Compute(Record{2}), Communicate(Wait{2}), std::move(step)};
}

struct Change {
  const char* fault;  // Empty for a change that is sound.
  std::function<void(Ring&)> apply;
};

void ExpectFaults(const std::vector<Change>& changes) {
  for (const Change& change : changes) {
    Ring ring;
    change.apply(ring);
    if (*change.fault == '\0') {
      EXPECT_EQ(ring.Fault(), "") << "row " << &change - changes.data();
    } else {
      EXPECT_THAT(ring.Fault(), HasSubstr(change.fault)) << "row " << &change - changes.data();
    }
  }
}

TEST(HostVerifier, Kernels) {
  ExpectFaults({
      {"", [](Ring&) {}},
      {"not a C identifier", [](Ring& r) { r.kernels[0].name = "a*/b"; }},
      {"not unique", [](Ring& r) { r.kernels.push_back(r.kernels[0]); }},
      {"empty or impossible", [](Ring& r) { r.tile().dims = {0}; }},
      {"v1 is not defined",
       [](Ring& r) { r.tile().values[1].op = ComputeOp{Opcode::kNegate, {1}}; }},
      {"number of operands", [](Ring& r) { r.tile().values[1].op = ComputeOp{Opcode::kAdd, {0}}; }},
      {"no such op", [](Ring& r) { r.tile().values[1].op = ComputeOp{Opcode::kSign, {0}}; }},
      {"these types", [](Ring& r) { r.tile().values[1].op = ComputeOp{Opcode::kNot, {0}}; }},
      {"cannot have this type", [](Ring& r) { r.tile().values[0].type = ElementType::kBF16; }},
      {"compute type", [](Ring& r) { r.kernels[0].parameters[0].type = ElementType::kS32; }},
      {"no such reduction", [](Ring& r) { r.tile().values[1].op = ReduceOp{}; }},
      {"launches an epilogue", [](Ring& r) { r.tile().values[0].op = ArgumentOp{}; }},
      {"p0 is not declared", [](Ring& r) { r.tile().stores[0].to.parameter = 0; }},
      {"element 4 of p1", [](Ring& r) { r.tile().stores[0].to.affine.offset = 1; }},
      {"outside any view", [](Ring& r) { r.tile().stores[0].to.affine = {2, {-1}}; }},
      {"",
       [](Ring& r) { r.tile().values[0].op = LoadOp{{0, {-1, {1}}, kNoValue, Box{{1}, {4}}}}; }},
      {"wrong types", [](Ring& r) { r.kernels[0].body = ScanKernel{{1, 4, 1}}; }},
      {"aligned to 32", [](Ring& r) { r.kernels[0].parameters[1].alignment = 32; }},
      {"takes 2 views", [](Ring& r) { r.fill().arguments.pop_back(); }},
  });
}

TEST(HostVerifier, BuffersAndViews) {
  const auto in_loop = [](Ring& r, int64_t trips) {
    const View to = Floats(kGathered, {4}, HostExpr::Counter(0) * 16);
    r.Insert(Ring::kFill, {Compute(Loop{.trips = trips, .body = {Negate(Floats(kX, {4}), to)}})});
  };
  ExpectFaults({
      {"outside the arena", [](Ring& r) { r.arena_bytes = 256; }},
      {"size of a shard", [](Ring& r) { r.buffers[kOut].bytes = 32; }},
      {"never downloaded", [](Ring& r) { r.Drop(Ring::kLast); }},
      {"donated to it", [](Ring& r) { r.steps[Ring::kLast] = Compute(Download{0, kX}); }},
      {"not donated", [](Ring& r) { r.fill().arguments[1] = Floats(kX, {4}); }},
      {"misaligned", [](Ring& r) { r.fill().arguments[1].offset = 2; }},
      {"outside its buffer",
       [](Ring& r) { r.fill().arguments[1].offset = HostExpr::DeviceTable({0, 20}); }},
      {"outside its loop", [](Ring& r) { r.fill().arguments[1].offset = HostExpr::Counter(0); }},
      {"", [&](Ring& r) { in_loop(r, 2); }},
      {"outside its buffer", [&](Ring& r) { in_loop(r, 3); }},
  });
}

TEST(HostVerifier, Lifetimes) {
  const Step write = Negate(Floats(kX, {4}), Floats(kReused, {4}));
  const Step read = Negate(Floats(kReused, {4}), Floats(kOut, {4}));
  ExpectFaults({
      // A collective is handed a fresh buffer in place of its input.
      {"read before it is written", [](Ring& r) { r.Drop(Ring::kFill); }},
      {"in part, on device 0", [](Ring& r) { r.Drop(Ring::kSwap); }},
      {"in part, on device 1", [](Ring& r) { r.fill().arguments[1].offset = 0; }},
      {"", [](Ring& r) { r.Drop(Ring::kSwap), r.buffers[kGathered].may_be_unwritten = true; }},
      {"b1:u8[16] is read before", [](Ring& r) { r.Drop(Ring::kFree + 1); }},
      {"after it is freed",
       [](Ring& r) { std::swap(r.steps[Ring::kMultiply], r.steps[Ring::kFree]); }},
      {"not freed", [](Ring& r) { r.Drop(Ring::kFree); }},
      {"still live", [](Ring& r) { r.buffers[kProduct].arena_offset = 0; }},
      {"not this block's",
       [](Ring& r) {
         r.steps[Ring::kFree] = Compute(Loop{.trips = 2, .body = {r.steps[Ring::kFree]}});
       }},
      {"", [&](Ring& r) { r.Reuse({Compute(Branch{Selector(), {{write}, {write}}}), read}); }},
      {"read before",
       [&](Ring& r) { r.Reuse({Compute(Branch{Selector(), {{write}, {}}}), read}); }},
      {"read before",
       [&](Ring& r) { r.Reuse({Compute(Loop{.trips = 0, .body = {write}}), read}); }},
      {"read before",
       [&](Ring& r) { r.Reuse({Compute(Loop{.trips = 2, .body = {read, write}})}); }},
  });
}

TEST(HostVerifier, StreamOrder) {
  const Step receive = Swap(Floats(kX, {4}), Floats(kReused, {4}));
  // A transfer fills the last third of a buffer while a loop fills a third on each trip.
  const auto fill_thirds = [](Ring& r, int64_t trips) {
    r.buffers[kReused].bytes = 48;
    Block steps = AfterCompute(Swap(Floats(kX, {4}), Floats(kReused, {4}, 32)));
    const Step fill = Negate(Floats(kX, {4}), Floats(kReused, {4}, HostExpr::Counter(0) * 16));
    steps.insert(steps.end(), {Compute(Loop{.trips = trips, .body = {fill}}),
                               Communicate(Record{1}), Compute(Wait{1})});
    r.Reuse(steps);
  };
  // The first half is still arriving. A branch fills the second, and waits. Then a third stream
  // writes.
  const auto overwrite = [](Ring& r, int64_t offset) {
    r.buffers[kReused].bytes = 32;
    r.event_count = 4;
    const auto on_copy = [](Step step) {
      step.stream = Stream::kCopy;
      return step;
    };
    Block steps = AfterCompute(Swap(Floats(kX, {4}), Floats(kReused, {4})));
    const Block fill = {Swap(Floats(kX, {4}), Floats(kReused, {4}, 16)), Communicate(Record{1}),
                        Compute(Wait{1})};
    steps.insert(
        steps.end(),
        {Compute(Branch{Selector(), {fill, {}}}), Compute(Record{3}), on_copy(Compute(Wait{3})),
         on_copy(Negate(Floats(kX, {4}), Floats(kReused, {4}, offset))),
         on_copy(Compute(Record{3})), Compute(Wait{3}), Communicate(Record{1}), Compute(Wait{1})});
    r.Reuse(steps);
  };
  ExpectFaults({
      {"", [&](Ring& r) { overwrite(r, 16); }},
      {"no event orders the write", [&](Ring& r) { overwrite(r, 0); }},
      {"", [&](Ring& r) { fill_thirds(r, 2); }},
      {"no event orders the write", [&](Ring& r) { fill_thirds(r, 3); }},
      {"no event orders the read", [](Ring& r) { r.Drop(Ring::kAwaitFill); }},
      {"no event orders the read", [](Ring& r) { r.Drop(Ring::kAwaitSwap); }},
      {"no event orders",
       [](Ring& r) { std::swap(r.steps[Ring::kSwap], r.steps[Ring::kSwapped]); }},
      {"have been recorded", [](Ring& r) { r.Drop(Ring::kSwapped); }},
      // A transfer may fill one half while a kernel reads the other.
      {"",
       [](Ring& r) {
         r.Insert(Ring::kAwaitSwap, {Negate(Half(kGathered, true), Floats(kOut, {4}))});
       }},
      // The arena is reused while the matmul may still be reading.
      {"write of b5:f32[4] after the read of b3", [&](Ring& r) { r.Reuse({receive}); }},
      {"", [&](Ring& r) { r.Reuse(AfterCompute(receive)); }},
      // The next trip's transfer overtakes this trip's kernel.
      {"write of b5:f32[4] after the read of b5",
       [](Ring& r) { r.Reuse(AfterCompute(Pipeline(false))); }},
      {"", [](Ring& r) { r.Reuse(AfterCompute(Pipeline(true))); }},
      // Only one branch waits.
      {"no event orders",
       [](Ring& r) {
         r.steps[Ring::kAwaitSwap] = Compute(Branch{Selector(), {{Compute(Wait{1})}, {}}});
       }},
  });
}

TEST(HostVerifier, LibraryCalls) {
  using Kind = Collective::Kind;
  const View whole = Floats(kGathered, {8});
  ExpectFaults({
      {"not contiguous",
       [](Ring& r) { r.transfer().send = {kGathered, ElementType::kF32, 0, {4}, {2}}; }},
      {"not the size", [](Ring& r) { r.transfer().receive.dims = {3}; }},
      {"repeats a device", [](Ring& r) { r.transfer().pairs[1].target = 1; }},
      {"without being in place", [](Ring& r) { r.transfer().receive = r.transfer().send; }},
      {"", [&](Ring& r) { r.MakeCollective(Kind::kAllGather, Half(kGathered, true), whole); }},
      {"without being in place",
       [&](Ring& r) { r.MakeCollective(Kind::kAllGather, Half(kGathered, false), whole); }},
      {"not the size",
       [&](Ring& r) { r.MakeCollective(Kind::kAllReduce, Floats(kX, {4}), whole); }},
      {"each device once",
       [](Ring& r) { r.swap().kind = Kind::kAllToAll, r.swap().groups = DeviceGroups({{0, 0}}); }},
      {"has lists",
       [&](Ring& r) { r.MakeCollective(Kind::kRaggedAllToAll, Floats(kX, {4}), whole); }},
      {"its lists are not",
       [](Ring& r) {
         r.MakeCollective(Kind::kRaggedAllToAll, Floats(kX, {2, 2}), Floats(kGathered, {4, 2}));
         r.swap().ragged_lists = Floats(kX, {4});
       }},
      {"[batch..., k, n]", [](Ring& r) { r.product().rhs.dims = {2, 2}; }},
      {"nor column-major", [](Ring& r) { r.product().rhs.strides = {1, 2}; }},
      {"not row-major", [](Ring& r) { r.product().out->strides = {1, 2}; }},
      {"wrong type", [](Ring& r) { r.product().out->type = ElementType::kF16; }},
      {"overlaps an operand", [](Ring& r) { r.product().out->buffer = kGathered; }},
      {"nothing stores", [](Ring& r) { r.product().out.reset(); }},
  });
}

TEST(HostVerifier, WarnsOfCollectivesThatDevicesMayNotAllReach) {
  const auto warnings = [](bool sharded, bool reduced) {
    Ring ring;
    if (sharded) {
      ring.signature.arguments[1] = {
          "flag", Shape(ElementType::kS32, {2}),
          std::make_shared<Sharding>(Sharding{FlatMesh({0, 1}), {{{{0, 1, 2}}}}})};
    }
    View selector = Selector();
    Block steps = AfterCompute(Communicate(Record{2}));
    if (reduced) {
      selector.buffer = kReused;
      steps.push_back(Communicate(Collective{Collective::Kind::kAllReduce,
                                             DeviceGroups({{0, 1}}),
                                             Collective::Combiner::kMaximum,
                                             {{Selector(), selector}}}));
    }
    steps.push_back(
        Communicate(Branch{selector, {{Swap(Floats(kX, {4}), Floats(kReused, {4}))}, {}}}));
    ring.Reuse(steps);
    EXPECT_EQ(ring.Fault(), "");
    return ring.warnings.size();
  };
  EXPECT_EQ(warnings(/*sharded=*/false, /*reduced=*/false), 0);
  EXPECT_EQ(warnings(/*sharded=*/true, /*reduced=*/false), 1);
  EXPECT_EQ(warnings(/*sharded=*/true, /*reduced=*/true), 0);
}

TEST(HostProgram, CountsEachTripAndTheLargestBranch) {
  Ring ring;
  ring.Reuse(AfterCompute(Compute(Branch{Selector(), {{}, {Pipeline(true)}, {Pipeline(true)}}})));
  const Statistics counts = CountStatistics(ring);
  EXPECT_EQ(counts.kernels, 2 + 3);
  EXPECT_EQ(counts.matmuls, 1);
  EXPECT_EQ(counts.collectives, 1 + 3);
  EXPECT_EQ(counts.sent_bytes, 4 * 16);
  EXPECT_EQ(counts.argument_bytes, 20);
}

TEST(HostProgram, PrintsOneStepALine) {
  const std::string text = Print(Ring());
  EXPECT_THAT(text, HasSubstr("  communication collective-permute b3+{16,0}[device]:f32[4] <- "
                              "b3+{0,16}[device]:f32[4] pairs={0>1,1>0}\n"));
  EXPECT_THAT(text,
              HasSubstr("  compute       matmul b4:f32[2,2] <- b3:f32[2,4] . b3:f32[4,2]{1,4}\n"));
  EXPECT_THAT(text, HasSubstr("    v1: f32 = negate(v0)\n    p1[d0] = v1\n"));
}

}  // namespace
}  // namespace meshloom
