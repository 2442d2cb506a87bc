// A graph that loads passes the verifier, and so does its gradient. A run of either gives values or an error.

#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/memory.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/verify.h"
#include "loopgrad/loopgrad.h"
#include "tests/fuzz/target.h"

namespace loopgrad::fuzz {
namespace {

// Of the top level of a graph.
struct Ends {
  Feeds feeds;
  std::vector<Tensor> float_inputs;
  Tensor last_float;
};

Tensor Example(const internal::Type& type) {
  std::vector<int64_t> sizes = type.shape().dims();
  std::ranges::replace(sizes, kUnknownDim, 3);
  return Cast(Full(sizes, 2.5), type.dtype());
}

Ends EndsOf(const Graph& graph) {
  Ends ends;
  const internal::FuncGraph& root = internal::RootOf(graph);
  for (internal::NodeId id = 0; id < root.size(); ++id) {
    const internal::Node& node = root.node(id);
    if (node.outputs.empty() || !node.outputs[0].is_tensor()) continue;
    if (node.outputs[0].is_float()) ends.last_float = graph.Find(node.name);
    if (node.op->name != "Placeholder") continue;
    ends.feeds.emplace_back(node.name, Example(node.outputs[0]));
    if (node.outputs[0].is_float()) ends.float_inputs.push_back(ends.last_float);
  }
  return ends;
}

void Check(const Graph& graph) {
  Require(internal::Verify(internal::RootOf(graph)), "a loaded graph is sound");
  const Ends ends = EndsOf(graph);
  if (!ends.last_float.defined()) return;
  std::vector<std::string> fetches = {ends.last_float.name()};
  for (const Tensor& gradient : Gradients(ends.last_float, ends.float_inputs)) {
    if (gradient.ok()) fetches.push_back(gradient.name());
  }
  Require(internal::Verify(internal::RootOf(graph)), "a gradient is sound");
  Session(graph, {.timeout = absl::Milliseconds(20)}).Run(ends.feeds, fetches).IgnoreError();
}

}  // namespace
}  // namespace loopgrad::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const loopgrad::internal::MemoryLimit limit(4 << 20);
  const absl::StatusOr<loopgrad::Graph> graph = loopgrad::FromGraphDef(loopgrad::fuzz::AsText(data, size));
  if (graph.ok()) loopgrad::fuzz::Check(*graph);
  return 0;
}
