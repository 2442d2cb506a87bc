// Finding the values that are equal in every run, though different loops make them.
#ifndef LOOPGRAD_TRANSFORMS_VALUE_NUMBERS_H_
#define LOOPGRAD_TRANSFORMS_VALUE_NUMBERS_H_

#include <set>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Optimistic value numbering (Simpson, 1996) over a simplified graph and all its bodies. Two loops that compute the
// same from the same give that the same number, whatever else either computes.
class ValueNumbers {
 public:
  explicit ValueNumbers(const FuncGraph& graph);

  int Of(Port port) const { return numbers_[ports_.at(port)]; }
  // A number for each assertion in the bodies of a node. Equal ones fail in the same runs.
  std::set<int> AssertionsIn(NodeId id) const;

 private:
  class Builder;

  // Two are equal if their labels and their sources are. A source that comes later is a loop variable's next value.
  struct Vertex {
    int label;
    std::vector<int> sources;
  };

  std::vector<Vertex> vertices_;
  absl::flat_hash_map<Port, int> ports_;
  std::vector<std::vector<int>> assertions_;
  std::vector<int> numbers_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_VALUE_NUMBERS_H_
