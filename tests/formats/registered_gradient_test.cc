// The rules that a SavedModel's graph holds for tf.custom_gradient and gradient_override_map.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/control/lost_gradient.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

using internal::Text;

constexpr char kNamesRule[] = "attr { key: '_gradient_op_type' value { s: 'CustomGradient-1' } }";

// The scalars x and k, the vector v, `nodes`, and y = n * x. The rule takes `arguments` and returns 3 * d0.
std::string File(const std::string& nodes, const std::vector<std::string>& arguments, const std::string& more = "") {
  std::string signature;
  for (const std::string& name : arguments) signature += Text("input_arg { name: '", name, "' type: DT_DOUBLE } ");
  return absl::StrReplaceAll(
      R"(node { name: 'x' op: 'Placeholder' $double attr { key: 'shape' value { shape {} } } }
         node { name: 'k' op: 'Const' $double attr { key: 'value' value { tensor { dtype: DT_DOUBLE double_val: 5 } } } }
         node { name: 'v' op: 'Const' $double
                attr { key: 'value' value { tensor { dtype: DT_DOUBLE tensor_shape { dim { size: 2 } } } } } }
         node { name: 'round' op: 'Round' input: 'x' }
         $nodes
         node { name: 'y' op: 'Mul' input: 'n' input: 'x' }
         library {
           function {
             signature { name: 'triple' $signature output_arg { name: 'r' type: DT_DOUBLE } }
             node_def { name: 'sum' op: 'AddN' input: 'd0' input: 'd0' input: 'd0' }
             ret { key: 'r' value: 'sum:sum:0' }
           }
           registered_gradients { gradient_func: 'triple' registered_op_type: 'CustomGradient-1' }
           $more
         }
         versions { producer: 2129 })",
      {{"$double", "attr { key: 'dtype' value { type: DT_DOUBLE } }"},
       {"$nodes", nodes},
       {"$signature", signature},
       {"$more", more}});
}

std::string NodeWithRule(const std::string& op, const std::vector<std::string>& inputs) {
  std::string node = Text("node { name: 'n' op: '", op, "' ", kNamesRule);
  for (const std::string& input : inputs) node += Text(" input: '", input, "'");
  return node + " }";
}

// At x = 1.25 and n = 1, where the rule makes the slope of n 3: y' = 3 x + n, and y'' = 3 + 3.
void ExpectRuleIsUsed(const std::string& file) {
  const Graph loaded = FromGraphDef(file).value();
  for (Graph graph : {loaded, Reloaded(loaded).value()}) {
    const GraphScope scope(graph);
    const Tensor x = graph.Find("x");
    const Tensor y = graph.Find("y");
    const auto at_point = [&](const Tensor& tensor) { return Fetch(graph, tensor, {{"x", 1.25}}); };
    EXPECT_TRUE(IsScalar(at_point(y), 1.25));
    EXPECT_TRUE(IsScalar(at_point(Gradient(y, x)), 4.75));
    EXPECT_TRUE(IsScalar(at_point(Jvp({y}, {x}, {Constant(2.0)})[0]), 9.5));
    EXPECT_TRUE(IsScalar(at_point(Gradient(Gradient(y, x), x)), 6));
  }
}

// Whether node n has lost its gradient, both as loaded and when saved and loaded again.
bool IsLost(const std::string& file) {
  const Graph loaded = FromGraphDef(file).value();
  const auto is_lost = [](const Graph& graph) {
    const internal::FuncGraph& root = internal::RootOf(graph);
    return internal::HasLostGradient(root.node(root.Find("n")));
  };
  return is_lost(loaded) && is_lost(Reloaded(loaded).value());
}

TEST(RegisteredGradient, ReplacesThatOfTheForwardOps) {
  ExpectRuleIsUsed(File(NodeWithRule("IdentityN", {"round", "x"}), {"d0", "d1"}));
}

TEST(RegisteredGradient, SparesForwardOpsThatHaveNoDerivative) {
  const std::string forbidden = "node { name: 'p' op: 'PreventGradient' input: 'round' }";
  ExpectRuleIsUsed(File(forbidden + NodeWithRule("IdentityN", {"p", "x"}), {"d0", "d1"}));
}

TEST(RegisteredGradient, OverridesThatOfAnOpOrACall) {
  ExpectRuleIsUsed(File(NodeWithRule("Sign", {"x"}), {"d0"}));
  ExpectRuleIsUsed(File(NodeWithRule("down", {"x"}), {"d0"}, R"(
    function { signature { name: 'down' input_arg { name: 'a' type: DT_DOUBLE } output_arg { name: 'r' type: DT_DOUBLE } }
               node_def { name: 'floor' op: 'Floor' input: 'a' } ret { key: 'r' value: 'floor:y:0' } })"));
}

TEST(RegisteredGradient, IsFoundInABody) {
  ExpectRuleIsUsed(File("node { name: 'n' op: 'body' input: 'x' }", {"d0", "d1"},
                        Text(R"(
    function { signature { name: 'body' input_arg { name: 'a' type: DT_DOUBLE } output_arg { name: 'r' type: DT_DOUBLE } }
               node_def { name: 'floor' op: 'Floor' input: 'a' }
               node_def { name: 'both' op: 'IdentityN' input: 'floor:y:0' input: 'a' )",
                             kNamesRule, R"( }
               ret { key: 'r' value: 'both:output:0' } })")));
}

TEST(RegisteredGradient, SkipsArgumentsThatItsGradientsCannotBeFor) {
  ExpectRuleIsUsed(File(NodeWithRule("IdentityN", {"round", "v", "x"}), {"d0", "d1", "d2"}));
  ExpectRuleIsUsed(File(NodeWithRule("IdentityN", {"round", "x", "v"}), {"d0", "d1", "d2"}));
}

TEST(RegisteredGradient, IsLostUnlessItIsCertainHowToCallIt) {
  const std::string plain = NodeWithRule("IdentityN", {"round", "x"});
  EXPECT_FALSE(IsLost(File(plain, {"d0", "d1"})));
  EXPECT_TRUE(IsLost(File(plain, {"d0", "d1", "captured"})));
  EXPECT_TRUE(IsLost(File(NodeWithRule("IdentityN", {"round", "x", "k"}), {"d0", "d1", "d2"})));
  EXPECT_TRUE(IsLost(File(plain, {"misnamed", "d1"})));
  EXPECT_TRUE(IsLost(absl::StrReplaceAll(File(plain, {"d0", "d1"}), {{"type: 'CustomGradient-1'", "type: 'Other'"}})));
}

}  // namespace
}  // namespace loopgrad::testing
