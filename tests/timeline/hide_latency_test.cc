#include "codegen/schedule/hide_latency.h"

#include <algorithm>
#include <array>
#include <random>

#include <gmock/gmock.h>

#include "codegen/timeline.h"

namespace meshloom {
namespace {

using testing::ElementsAre;

// Step i makes temporary i, and reads those of `inputs`.
struct GraphMaker {
  int Add(Stream stream, double seconds, std::vector<int> inputs = {}, int64_t bytes = 1) {
    const int step = graph.nodes.size();
    graph.nodes.push_back({.cost = {seconds}, .stream = stream, .predecessors = inputs});
    graph.temporaries.push_back({.bytes = bytes});
    for (const int input : inputs) graph.nodes[input].successors.push_back(step);
    inputs.push_back(step);
    for (const int temporary : inputs) graph.temporaries[temporary].users.push_back(step);
    graph.nodes.back().temporaries = inputs;
    return step;
  }

  StepGraph graph;
};

constexpr Stream kLink = Stream::kCommunication, kWork = Stream::kCompute, kCopy = Stream::kCopy;

std::vector<int> StepsOf(const Ordering& ordering) {
  std::vector<int> steps;
  for (const Ordering::Slot& slot : ordering.slots) steps.push_back(slot.step);
  return steps;
}

TEST(HideLatency, SavesIndependentWorkForTheWait) {
  GraphMaker maker;
  maker.Add(kWork, 5);
  maker.Add(kWork, 1, {maker.Add(kLink, 4, {maker.Add(kWork, 5)})});
  EXPECT_EQ(HideLatency(maker.graph, 100, Tactic::kKeepOrder).seconds, 15);
  const Ordering ordering = HideLatency(maker.graph, 100, Tactic::kSaveWork);
  EXPECT_THAT(StepsOf(ordering), ElementsAre(1, 2, 0, 3));
  EXPECT_EQ(ordering.seconds, 11);
}

TEST(HideLatency, PrefetchesAsFarAsMemoryAllows) {
  GraphMaker maker;
  int activation = maker.Add(kWork, 0);
  for (int layer = 0; layer < 6; ++layer) {
    activation = maker.Add(kWork, 5, {activation, maker.Add(kLink, 4, {}, /*bytes=*/100)});
  }
  const Ordering tight = HideLatency(maker.graph, 150, Tactic::kSaveWork);
  EXPECT_EQ(tight.seconds, 6 * 9);
  EXPECT_EQ(tight.peak_bytes, 102);
  const Ordering roomy = HideLatency(maker.graph, 250, Tactic::kSaveWork);
  EXPECT_EQ(roomy.seconds, 4 + 6 * 5);
  EXPECT_EQ(roomy.peak_bytes, 202);
}

TEST(HideLatency, CanStartALateTransferWhileTheLinkIsIdle) {
  GraphMaker maker;
  maker.Add(kLink, 1, {maker.Add(kWork, 10)});
  maker.Add(kLink, 8, {maker.Add(kWork, 2)});
  EXPECT_EQ(HideLatency(maker.graph, 100, Tactic::kSaveWork).seconds, 20);
  EXPECT_EQ(HideLatency(maker.graph, 100, Tactic::kFillLink).seconds, 13);
}

TEST(HideLatency, FetchesFromTheHostJustInTime) {
  GraphMaker maker;
  int activation = maker.Add(kWork, 5);
  for (int layer = 0; layer < 5; ++layer) activation = maker.Add(kWork, 5, {activation});
  const int fetch = maker.Add(kCopy, 4, {}, /*bytes=*/100);
  maker.graph.nodes[fetch].is_fetch = true;
  maker.Add(kWork, 5, {activation, fetch});
  const Ordering ordering = HideLatency(maker.graph, 1000, Tactic::kSaveWork);
  EXPECT_THAT(StepsOf(ordering), ElementsAre(0, 1, 2, 3, fetch, 4, 5, 7));
  EXPECT_EQ(ordering.seconds, 7 * 5);
}

TEST(HideLatency, UsesBothLinksAtOnceUnlessOneNeedsTheOther) {
  GraphMaker maker;
  maker.Add(kLink, 6);
  const int copy = maker.Add(kCopy, 10);
  EXPECT_EQ(HideLatency(maker.graph, 100, Tactic::kSaveWork).seconds, 10);
  maker.Add(kLink, 3, {copy});
  EXPECT_EQ(HideLatency(maker.graph, 100, Tactic::kSaveWork).seconds, 13);
}

TEST(HideLatency, KeepsDependencesAndTheBudgetOnRandomGraphs) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    GraphMaker maker;
    for (int step = 0; step < 40; ++step) {
      std::vector<int> inputs;
      for (int input = 0; input < step; ++input) {
        if (random() % (2 * (step - input) + 1) == 0) inputs.push_back(input);
      }
      const Stream stream = std::array{kWork, kWork, kWork, kLink, kCopy}[random() % 5];
      const double seconds = random() % 10;
      maker.Add(stream, seconds, inputs, random() % 100);
      maker.graph.nodes.back().is_fetch = stream == kCopy && random() % 2 == 0;
    }
    const int64_t budget = std::ranges::max(LiveBytes(maker.graph)) + round;
    const Ordering ordering =
        HideLatency(maker.graph, budget, round % 2 ? Tactic::kSaveWork : Tactic::kFillLink);
    ASSERT_LE(ordering.peak_bytes, budget);
    std::vector<bool> done(40);
    for (const int step : StepsOf(ordering)) {
      for (const int input : maker.graph.nodes[step].predecessors) ASSERT_TRUE(done[input]);
      done[step] = true;
    }
    ASSERT_EQ(std::ranges::count(done, true), 40);
  }
}

// With these rates, a call on n bytes takes n seconds, and a permute of n bytes takes 4n, of which
// it steals 2n from work that runs beside it.
TEST(Timeline, PlaysStreamsAndMultipliesLoops) {
  const Target target = {.memory_bytes_per_second = 1, .inter_node = {.bytes_per_second = 0.25}};
  const auto bytes = [](int64_t count) { return View{0, ElementType::kU8, 0, {count}, {1}}; };
  const auto work = [&](int id, int64_t count) {
    return Step{.id = id, .action = CustomCall{.inputs = {bytes(count)}}};
  };
  const Collective permute = {.kind = Collective::Kind::kPermute,
                              .transfers = {{bytes(5), bytes(5), {{0, 1}}}}};
  const Block body = {{0, Stream::kCommunication, nullptr, permute},
                      {1, Stream::kCommunication, nullptr, Record{0}},
                      work(2, 6),
                      {3, Stream::kCompute, nullptr, Wait{0}},
                      work(4, 3)};
  const HostProgram program = {
      .steps = {work(5, 7), {.id = 6, .action = Loop{.trips = 10, .body = body}}}, .step_count = 7};
  const Timeline timeline = PredictTimeline(program, target);
  EXPECT_DOUBLE_EQ(timeline.seconds, 7 + 10 * (20 + 3));
  EXPECT_DOUBLE_EQ(timeline.communication_seconds, 10 * 20);
  EXPECT_DOUBLE_EQ(timeline.exposed_seconds, 10 * (20 - 12));
  EXPECT_DOUBLE_EQ(timeline.steps[2].end_seconds, 7 + 12);
  EXPECT_DOUBLE_EQ(timeline.steps[4].start_seconds, 7 + 20);
}

}  // namespace
}  // namespace meshloom
