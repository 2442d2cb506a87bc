// Stateful random ops with seeds. The numbers are those that TensorFlow draws for the seeds 1 and 2.

#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/table.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

constexpr double kFirst = 0.2511744980841868;
constexpr double kSecond = 0.4527874999651049;

Tensor Draw() {
  return internal::Op("RandomUniform", {Constant({1})},
                      {{"dtype", kFloat64}, {"seed", int64_t{1}}, {"seed2", int64_t{2}}});
}

TEST(RandomStreams, AreOnePerNodeAndCall) {
  Graph graph;
  const GraphScope scope(graph);
  const auto called = [] { return Call("draw", [](const Tensor& x) { return x + Draw(); }, Zeros({1})); };
  const Tensor looped =
      For(0, 2, [](const Tensor&, const Tensor&) { return Concatenate({Draw(), Draw()}); }, Zeros({2}));
  EXPECT_TRUE(Is(Fetch(graph, Concatenate({Draw(), Draw(), called(), called(), looped})),
                 {kFirst, kFirst, kFirst, kFirst, kSecond, kSecond}));
}

TEST(RandomStreams, GoOnFromRunToRunWhateverIsFetched) {
  Graph graph;
  const GraphScope scope(graph);
  Output("a", Draw());
  Output("b", Draw());
  for (Engine engine : kEngines) {
    Session session(graph, {.engine = engine});
    EXPECT_TRUE(Is(session.Run({}, {"b"})->at(0), {kFirst}));
    const Tensors both = session.Run({}, {"a", "b"}).value();
    EXPECT_TRUE(Is(both[0], {kFirst}));
    EXPECT_TRUE(Is(both[1], {kSecond}));
  }
}

}  // namespace
}  // namespace loopgrad::testing
