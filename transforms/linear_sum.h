// An integer in terms of those that it is computed from, so that t + 8 less t is seen to be 8.
#ifndef LOOPGRAD_TRANSFORMS_LINEAR_SUM_H_
#define LOOPGRAD_TRANSFORMS_LINEAR_SUM_H_

#include <cstdint>
#include <map>
#include <optional>

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// A graph, and the way to those around it. What does not vary in a loop has been hoisted out of it.
struct GraphInPlace {
  const FuncGraph& graph;
  const GraphInPlace* outer = nullptr;
  const Node* owner = nullptr;  // In the outer graph.

  // The outer value that `port` stands for, if it is an argument that never changes.
  std::optional<Port> Outside(Port port) const;
};

// One element of a tensor of integers.
struct IntElement {
  const GraphInPlace* place;
  Port port;
  int64_t index = 0;

  friend auto operator<=>(const IntElement&, const IntElement&) = default;
};

// A sum of multiples of elements, and a fixed number. It takes no account of sums that wrap round.
class LinearSum {
 public:
  LinearSum& Add(const IntElement& element, Dim factor = 1) { return Add(element, factor, kMaxSteps); }
  LinearSum& Add(Dim number);

  // Unknown unless the elements cancel.
  Dim value() const;
  const std::map<IntElement, Dim>& factors() const { return factors_; }
  Dim constant() const { return constant_; }

 private:
  // A size takes few steps, and this keeps the search short.
  static constexpr int kMaxSteps = 10;

  LinearSum& Add(const IntElement& element, Dim factor, int steps);
  // False if the element is no such sum of its node's operands.
  bool AddOperands(const IntElement& element, Dim factor, int steps);

  std::map<IntElement, Dim> factors_;
  Dim constant_ = 0;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_LINEAR_SUM_H_
