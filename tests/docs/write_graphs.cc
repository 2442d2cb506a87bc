// usage: write_graphs ROOT POWER
// Writes two graphs that the manual's commands start from.

#include "loopgrad/loopgrad.h"

namespace {

namespace lg = loopgrad;

lg::Graph Root() {
  lg::Graph graph;
  const lg::GraphScope scope(graph);
  const lg::Tensor a = lg::Placeholder("a", lg::kFloat64, {});
  lg::Output("root", lg::While([&](const lg::Tensor& x) { return lg::Abs(x * x - a) > 1e-12; },
                               [&](const lg::Tensor& x) { return 0.5 * (x + a / x); }, a));
  return graph;
}

lg::Graph Power() {
  lg::Graph graph;
  const lg::GraphScope scope(graph);
  const lg::Tensor x = lg::Placeholder("x", lg::kFloat64, {});
  lg::Output("y",
             lg::While([](const lg::Tensor& v) { return v < 100; }, [&](const lg::Tensor& v) { return v * x; }, x));
  return graph;
}

}  // namespace

int main(int argc, char** argv) {
  return argc == 3 && lg::WriteGraphDef(Root(), argv[1]).ok() && lg::WriteGraphDef(Power(), argv[2]).ok() ? 0 : 1;
}
