// Dinic's algorithm, without recursion.

#include "loopgrad/gradients/min_cut.h"

#include <algorithm>

namespace loopgrad::internal {

int FlowNetwork::AddVertex() {
  leaving_.emplace_back();
  return static_cast<int>(leaving_.size()) - 1;
}

void FlowNetwork::AddEdge(int from, int to, int64_t capacity) {
  leaving_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  leaving_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

FlowNetwork::Cut FlowNetwork::MinimumCut() && {
  Cut cut;
  while (MeasureDistances()) cut.cost += PushBlockingFlow();
  for (int distance : distance_) cut.on_sink_side.push_back(distance >= 0);
  return cut;
}

// Says whether the source still reaches the sink.
bool FlowNetwork::MeasureDistances() {
  distance_.assign(leaving_.size(), -1);
  distance_[kSink] = 0;
  std::vector<int> queue = {kSink};
  for (size_t next = 0; next < queue.size(); ++next) {
    for (int edge : leaving_[queue[next]]) {
      const int from = edges_[edge].to;
      if (edges_[edge ^ 1].room == 0 || distance_[from] >= 0) continue;
      distance_[from] = distance_[queue[next]] + 1;
      queue.push_back(from);
    }
  }
  return distance_[kSource] >= 0;
}

int64_t FlowNetwork::PushBlockingFlow() {
  std::vector<size_t> tried(leaving_.size());
  std::vector<int> path;
  int64_t total = 0;
  while (tried[kSource] < leaving_[kSource].size()) {
    const int vertex = path.empty() ? kSource : edges_[path.back()].to;
    if (vertex == kSink) {
      int64_t flow = kInfinite;
      for (int edge : path) flow = std::min(flow, edges_[edge].room);
      for (int edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1].room += flow;
      }
      total += flow;
      path.clear();
    } else if (tried[vertex] == leaving_[vertex].size()) {
      ++tried[edges_[path.back() ^ 1].to];
      path.pop_back();
    } else if (const int edge = leaving_[vertex][tried[vertex]];
               edges_[edge].room > 0 && distance_[edges_[edge].to] == distance_[vertex] - 1) {
      path.push_back(edge);
    } else {
      ++tried[vertex];
    }
  }
  return total;
}

}  // namespace loopgrad::internal
