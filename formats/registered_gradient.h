// Binding a rule of the library's `registered_gradients` to the node that names it.

#ifndef LOOPGRAD_FORMATS_REGISTERED_GRADIENT_H_
#define LOOPGRAD_FORMATS_REGISTERED_GRADIENT_H_

#include <vector>

#include "absl/status/status.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

// On a rule's function, from a model's object graph: the tensors that it captures, the function that has those, and for
// each of its results the input that it is the gradient of.
inline constexpr std::string_view kRuleCapturesAttr = "_captures";
inline constexpr std::string_view kRuleOwnerAttr = "_captured_from";
inline constexpr std::string_view kRuleTargetsAttr = "_gradient_targets";

// A rule as TensorFlow saves it. It takes a cotangent for each result of its node, and then the forward values that it
// captured. It returns the gradients of the node's inputs, but leaves out each one that was None.
struct RegisteredRule {
  Function function;
  // The shapes of the node's inputs when the rule was traced. Empty if the file does not say.
  std::vector<Shape> traced_shapes;
  // Those three attributes, where it has them.
  std::vector<std::string> captures;
  std::string owner;
  std::vector<int> targets;
};

// Turns node `id` into a call of a function that holds its op and has `rule` as its custom gradient:
//
//   y, _ = IdentityN(Round(x), x)      =>      y, _ = call(StopGradient(Round(x)), x)
//
// Its first `read_outputs` outputs include all that are read. The node stays as it is unless it is certain what
// the rule captures and which inputs its gradients are for. A GraphDef by itself says neither.
absl::Status BindRegisteredRule(GraphBuilder& graph, NodeId id, const RegisteredRule& rule, int read_outputs,
                                const OpTable& ops);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_REGISTERED_GRADIENT_H_
