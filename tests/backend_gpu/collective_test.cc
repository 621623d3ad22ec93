// Every collective, through NCCL or through copies, depending on how many GPUs there are.

#include <algorithm>
#include <thread>

#include "tests/backend_gpu/hand_program.h"

namespace meshloom {
namespace {

using enum ElementType;
using Kind = Collective::Kind;
using Combiner = Collective::Combiner;

constexpr int64_t kDevices = 6;

double Combine(Combiner combiner, double a, double b) {
  const double results[] = {a + b, a * b, std::min(a, b), std::max(a, b)};
  return results[static_cast<int>(combiner)];
}

class Collectives {
 public:
  explicit Collectives(int64_t devices = kDevices) : devices_(devices), program_(devices) {}

  // Two transfers, the second in place where the kind has such a form.
  void Add(Kind kind, const DeviceGroups& groups, ElementType type, int64_t block,
           Combiner combiner = Combiner::kSum, Stream stream = Stream::kCommunication) {
    const int64_t whole = kind == Kind::kAllReduce ? block : block * groups.group_size();
    const auto apart = [&] {
      return Transfer{program_.NewView(type, {kind == Kind::kAllGather ? block : whole}),
                      program_.NewView(type, {kind == Kind::kReduceScatter ? block : whole})};
    };
    Transfer second = apart();
    Dims offsets;
    for (int64_t device = 0; device < devices_; ++device) {
      offsets.push_back(groups.PlaceOf(device).rank * block * ByteWidth(type));
    }
    if (kind == Kind::kAllReduce) second.receive = second.send;
    if (kind == Kind::kAllGather) {
      second.send = {second.receive.buffer, type, HostExpr::DeviceTable(offsets), {block}, {1}};
    }
    if (kind == Kind::kReduceScatter) {
      second.receive = {second.send.buffer, type, HostExpr::DeviceTable(offsets), {block}, {1}};
    }
    Add({kind, groups, combiner, {apart(), second}}, stream);
  }

  void AddPermute(const std::vector<DevicePairs>& transfers) {
    Collective permute = {.kind = Kind::kPermute};
    for (const DevicePairs& pairs : transfers) {
      permute.transfers.push_back(
          {program_.NewView(kS16, {9}), program_.NewView(kS16, {9}), pairs});
    }
    Add(permute, Stream::kCommunication);
  }

  void RunAndCheck(const Target& target) {
    ASSERT_EQ(program_.Run(target, {.replay_graphs = true}, /*runs=*/2), absl::OkStatus());
    for (const Collective& collective : collectives_) {
      for (const Transfer& transfer : collective.transfers) {
        for (int64_t i = 0; i < devices_ * transfer.receive.dims[0]; ++i) {
          ASSERT_EQ(program_.After(transfer.receive, i % devices_, {i / devices_}),
                    Expected(collective, transfer, i % devices_, i / devices_))
              << "collective " << &collective - collectives_.data();
        }
      }
    }
  }

 private:
  void Add(const Collective& collective, Stream stream) {
    collectives_.push_back(collective);
    program_.AddStep(stream, collective);
  }

  double Expected(const Collective& collective, const Transfer& transfer, int64_t device,
                  int64_t i) const {
    const auto sent = [&](int64_t from, int64_t at) {
      return program_.Before(transfer.send, from, {at});
    };
    if (collective.kind == Kind::kPermute) {
      const auto pair = std::ranges::find(transfer.pairs, device, &DevicePair::target);
      return pair == transfer.pairs.end() ? 0 : sent(pair->source, i);
    }
    const DeviceGroups::Place place = collective.groups.PlaceOf(device);
    const Dims& group = collective.groups.groups()[place.group];
    const int64_t count = transfer.receive.dims[0], block = count / group.size();
    if (collective.kind == Kind::kAllGather) return sent(group[i / block], i % block);
    if (collective.kind == Kind::kAllToAll) {
      return sent(group[i / block], place.rank * block + i % block);
    }
    if (collective.kind == Kind::kReduceScatter) i += place.rank * count;
    double total = sent(group[0], i);
    for (size_t rank = 1; rank < group.size(); ++rank) {
      total = Combine(collective.combiner, total, sent(group[rank], i));
    }
    return total;
  }

  int64_t devices_;
  HandProgram program_;
  std::vector<Collective> collectives_;
};

using DeviceCollective = DeviceTest;

DeviceGroups Everyone() { return DeviceGroups({Sequence(0, kDevices)}); }
DeviceGroups Halves() { return DeviceGroups({{4, 0, 2}, {1, 5, 3}}); }

TEST_F(DeviceCollective, EveryKindInEveryGrouping) {
  Collectives collectives;
  for (const DeviceGroups& groups :
       {Everyone(), Halves(), DeviceGroups({{0}, {1}, {2}, {3}, {4}, {5}})}) {
    for (Kind kind : {Kind::kAllGather, Kind::kReduceScatter, Kind::kAllReduce, Kind::kAllToAll}) {
      collectives.Add(kind, groups, kF32, /*block=*/301);
      collectives.Add(kind, groups, kBF16, /*block=*/1, Combiner::kSum, Stream::kCompute);
    }
  }
  collectives.RunAndCheck(target_);
}

TEST_F(DeviceCollective, CombinersAndTypes) {
  Collectives collectives;
  for (ElementType type : {kS8, kU8, kS32, kU32, kS64, kU64, kF16, kF64}) {
    for (Combiner combiner : {Combiner::kProduct, Combiner::kMinimum, Combiner::kMaximum}) {
      collectives.Add(Kind::kAllReduce, Halves(), type, /*block=*/17, combiner);
    }
  }
  collectives.RunAndCheck(target_);
}

// The switch does the second, so warming up only the first would leave it to allocate in mid-run.
TEST_F(DeviceCollective, ReductionsOfOneSizeAreEachWarmedUp) {
  Collectives collectives;
  collectives.Add(Kind::kAllReduce, Everyone(), kF32, /*block=*/8, Combiner::kProduct);
  collectives.Add(Kind::kAllReduce, Everyone(), kF32, /*block=*/8, Combiner::kSum);
  collectives.RunAndCheck(target_);
}

// With one rank, a single GPU is enough to join, split, call and close the real NCCL.
using DeviceNccl = DeviceTest;
TEST_F(DeviceNccl, OneRank) {
  Collectives collectives(/*devices=*/1);
  const DeviceGroups alone({Dims{0}});
  for (Kind kind : {Kind::kAllGather, Kind::kReduceScatter, Kind::kAllReduce, Kind::kAllToAll}) {
    for (ElementType type : {kF32, kBF16, kS32}) collectives.Add(kind, alone, type, /*block=*/3001);
  }
  collectives.AddPermute({{{0, 0}}});
  collectives.RunAndCheck(target_);
}

TEST_F(DeviceCollective, Permutes) {
  Collectives collectives;
  DevicePairs forward, backward;
  for (int64_t device = 0; device < kDevices; ++device) {
    forward.push_back({device, (device + 1) % kDevices});
    backward.push_back({(device + 1) % kDevices, device});
  }
  collectives.AddPermute({forward, backward});
  collectives.AddPermute({{{0, 0}, {1, 2}, {2, 1}}});
  collectives.AddPermute({{{5, 3}}, {}});
  collectives.RunAndCheck(target_);
}

TEST_F(DeviceCollective, ProgramsOnSeveralThreadsTakeTurns) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&] {
      Collectives collectives;
      for (int step = 0; step < 8; ++step) collectives.Add(Kind::kAllReduce, Everyone(), kF32, 8);
      collectives.RunAndCheck(target_);
    });
  }
}

}  // namespace
}  // namespace meshloom
