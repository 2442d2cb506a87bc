#include "loopgrad/gradients/min_cut.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <utility>

namespace loopgrad::internal {
namespace {

struct Edge {
  int from;
  int to;
  int64_t capacity;
};

// Bit v of `sink_side` says on which side vertex v is.
int64_t CostOf(const std::vector<Edge>& edges, unsigned sink_side) {
  int64_t cost = 0;
  for (const auto& [from, to, capacity] : edges) {
    if ((sink_side >> from & 1) == 0 && (sink_side >> to & 1) == 1) {
      cost = std::min(cost + capacity, FlowNetwork::kInfinite);
    }
  }
  return cost;
}

TEST(MinimumCut, IsTheCheapestOfAllCutsAndOfThoseTheNearestToTheSink) {
  static_assert(FlowNetwork::kSource == 0 && FlowNetwork::kSink == 1);
  std::mt19937 generator(1);
  const auto below = [&](int count) { return static_cast<int>(generator() % count); };
  for (int trial = 0; trial < 500; ++trial) {
    const int count = 2 + below(8);
    FlowNetwork network;
    for (int v = 2; v < count; ++v) network.AddVertex();
    std::vector<Edge> edges(below(4 * count));
    for (auto& [from, to, capacity] : edges) {
      from = below(count);
      to = below(count);
      capacity = from != FlowNetwork::kSource && below(5) == 0 ? FlowNetwork::kInfinite : below(6);
      network.AddEdge(from, to, capacity);
    }
    const FlowNetwork::Cut cut = std::move(network).MinimumCut();
    unsigned found = 0;
    for (int v = 0; v < count; ++v) found |= cut.on_sink_side[v] ? 1U << v : 0;
    ASSERT_EQ(found & 3, 2);
    ASSERT_EQ(CostOf(edges, found), cut.cost);
    for (unsigned other = 2; other < 1U << count; other += 4) {
      const int64_t cost = CostOf(edges, other);
      ASSERT_TRUE(cost > cut.cost || (cost == cut.cost && (found & ~other) == 0)) << "trial " << trial;
    }
  }
}

TEST(MinimumCut, FindsTheWeakLinkOfAVeryLongChain) {
  FlowNetwork network;
  int last = FlowNetwork::kSource;
  for (int i = 0; i < 200'000; ++i) {
    const int next = network.AddVertex();
    network.AddEdge(std::exchange(last, next), next, i == 1234 ? 3 : 7);
  }
  network.AddEdge(last, FlowNetwork::kSink, 7);
  EXPECT_EQ(std::move(network).MinimumCut().cost, 3);
}

}  // namespace
}  // namespace loopgrad::internal
