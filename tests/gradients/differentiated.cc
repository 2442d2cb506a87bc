#include "tests/gradients/differentiated.h"

#include <algorithm>

#include "loopgrad/graph/graph_state.h"
#include "loopgrad/ops/control/bodies.h"
#include "tests/support/comparisons.h"
#include "tests/support/structure.h"

namespace loopgrad::testing {
namespace {

using internal::FuncGraph;
using internal::Node;

void CollectStored(const FuncGraph& graph, Names& stored) {
  for (internal::NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (node.name.ends_with("/push")) stored.push_back(graph.node(node.inputs[1].node).name);
    for (const internal::Function& body : node.functions()) CollectStored(*body, stored);
  }
}

}  // namespace

Differentiated::Differentiated(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs,
                               const GradientOptions& options, Declared declared) {
  const Program program = [&](const Tensors& x) { return Tensors{function(x)}; };
  Trial trial(program, inputs, declared);
  EXPECT_TRUE(Succeeds(trial.CheckDerivatives()));
  if (options.tape != TapePolicy::kFastest) {
    EXPECT_TRUE(Succeeds(trial.CheckWithOptions(options)));
  }

  graph_ = TraceProgram(program, inputs, declared);
  const int lists_before = CountOps(root(), "EmptyTensorList");
  Tensors xs;
  for (const std::string& name : Numbered("x", inputs.size())) {
    if (graph_.Find(name).dtype() == kFloat64) xs.push_back(graph_.Find(name));
  }
  explanation_ = Explain(graph_.Find("y0"), xs, options).value();
  Gradients(graph_.Find("y0"), xs, options);
  int accumulators = 0;
  for (const Explanation::Loop& loop : explanation_.loops) {
    // A loop's count includes those of the loops inside it.
    if (loop.name.find('/') == std::string::npos) accumulators += loop.accumulators;
  }
  EXPECT_EQ(CountOps(root(), "EmptyTensorList") - lists_before, accumulators);
}

const FuncGraph& Differentiated::root() const { return internal::RootOf(graph_); }
const Node& Differentiated::forward_loop() const { return root().node(root().FindTensor("while")->node); }
const Node& Differentiated::backward_loop() const { return root().node(root().FindTensor("while_grad")->node); }
const FuncGraph& Differentiated::forward_body() const { return *internal::WhileOp(forward_loop()).body(); }
const FuncGraph& Differentiated::backward_body() const { return *internal::WhileOp(backward_loop()).body(); }

Names Differentiated::stored() const {
  Names stored;
  CollectStored(forward_body(), stored);
  return stored;
}

std::string Differentiated::How(const std::string& node) const {
  const std::vector<Explanation::Value>& values = explanation_.loops.front().values;
  const auto found = std::ranges::find(values, node + ":0", &Explanation::Value::tensor);
  return found == values.end() ? "" : found->how;
}

bool Differentiated::BackwardLoopTakes(const std::string& node) const {
  return std::ranges::count(backward_loop().inputs, root().Find(node), &internal::Port::node) > 0;
}

}  // namespace loopgrad::testing
