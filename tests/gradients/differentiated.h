// A program's gradient, to look into.

#ifndef LOOPGRAD_TESTS_GRADIENTS_DIFFERENTIATED_H_
#define LOOPGRAD_TESTS_GRADIENTS_DIFFERENTIATED_H_

#include <functional>
#include <string>

#include "loopgrad/gradients/explanation.h"
#include "loopgrad/graph/func_graph.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {

// A graph with the gradient of one result by its float64 inputs. Making it fails the test unless the derivatives are
// right and the explanation counts the lists that the graph gets. The loop that it looks at is called "while".
class Differentiated {
 public:
  Differentiated(const std::function<Tensor(const Tensors& inputs)>& function, const Tensors& inputs,
                 const GradientOptions& options = {}, Declared declared = Declared::kSizes);

  const internal::FuncGraph& root() const;
  const internal::Node& forward_loop() const;
  const internal::Node& backward_loop() const;
  const internal::FuncGraph& forward_body() const;
  const internal::FuncGraph& backward_body() const;
  const Explanation& explanation() const { return explanation_; }

  // The nodes whose values are pushed on accumulators, at any depth of the loop.
  Names stored() const;
  // What the explanation of the loop says of the first output of `node`; empty if nothing.
  std::string How(const std::string& node) const;
  // Whether the top-level `node` is an input of the backward loop.
  bool BackwardLoopTakes(const std::string& node) const;

 private:
  Graph graph_;
  Explanation explanation_;
};

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_GRADIENTS_DIFFERENTIATED_H_
