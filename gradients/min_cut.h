// The cheapest cut between two vertices of a network.
#ifndef LOOPGRAD_GRADIENTS_MIN_CUT_H_
#define LOOPGRAD_GRADIENTS_MIN_CUT_H_

#include <cstdint>
#include <vector>

namespace loopgrad::internal {

class FlowNetwork {
 public:
  static constexpr int kSource = 0;
  static constexpr int kSink = 1;
  // Every way from the source to the sink must have an edge of less than this.
  static constexpr int64_t kInfinite = int64_t{1} << 61;

  int AddVertex();
  void AddEdge(int from, int to, int64_t capacity);

  struct Cut {
    int64_t cost = 0;
    std::vector<bool> on_sink_side;
  };

  // Of the cheapest cuts, the one nearest the sink. It uses the network up.
  Cut MinimumCut() &&;

 private:
  struct Edge {
    int to;
    int64_t room;
  };

  bool MeasureDistances();
  int64_t PushBlockingFlow();

  std::vector<Edge> edges_;  // Edge i ^ 1 is the reverse of edge i.
  std::vector<std::vector<int>> leaving_ = {{}, {}};
  std::vector<int> distance_;  // To the sink, or -1.
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_MIN_CUT_H_
