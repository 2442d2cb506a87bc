// Prints the engine that a session picks for a loop.

#include <cstdio>

#include "loopgrad/loopgrad.h"

namespace lg = loopgrad;

int main() {
  lg::Graph graph;
  const lg::GraphScope scope(graph);
  const lg::Tensor x = lg::Placeholder("x", lg::kFloat64, {});
  lg::Output("y", lg::While([](const lg::Tensor& y) { return y < 100; }, [](const lg::Tensor& y) { return y * y; }, x));
  const auto plan = lg::Session(graph).Prepare({{"x", 2.0}}, {"y"});
  if (plan.ok()) std::puts(plan->engine == lg::Engine::kNative ? "native" : "interpreter");
  return plan.ok() ? 0 : 1;
}
