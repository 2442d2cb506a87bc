#include "loopgrad/jit.h"

#include <mutex>

#include "loopgrad/compiled_state.h"
#include "loopgrad/eager/traced_function.h"
#include "loopgrad/engines.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/jit_traces.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/state/variables.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// A variable of the current graph that starts with the value of the eager `variable`.
Tensor Declare(VariableState& variable) {
  std::unique_lock lock(variable.mutex);
  const Tensor value = EagerTensor(*variable.value);
  lock.unlock();
  const std::string name = Context::Current().graph()->UniqueName(IsValidNodeName(variable.name) ? variable.name : "v");
  return Variable(name, value, {.trainable = variable.trainable}).handle();
}

}  // namespace

std::shared_ptr<JitTraces> NewJitTraces(const SessionOptions& options) { return std::make_shared<JitTraces>(options); }

Nest CallJit(JitTraces& traces, const JitCall& call) {
  Nest results;
  if (TargetGraph(call.arguments.tensors)) {
    // Traced anew, as it may use any tensor of that graph.
    const auto build = [&](const Tensors& given) { return CallFlat(call, given, results.lengths); };
    results.tensors = FlatCall("jit", build, call.arguments.tensors);
    return results;
  }
  const auto traced = traces.Find(call, JitTraces::Shapes::kMayBeUnknown, results.lengths, traces.timeout());
  if (traced.ok()) return {(*traced)->closure.Call(call.arguments.tensors), (*traced)->lengths};
  results.tensors = {Tensor(traced.status())};
  return results;
}

absl::StatusOr<CompiledFunction> CompileJit(JitTraces& traces, const JitCall& call) {
  std::vector<int64_t> lengths;
  LG_ASSIGN_OR_RETURN(const auto traced, traces.Find(call, JitTraces::Shapes::kExact, lengths));
  const TracedFunction& function = *traced->closure.function;
  CompiledState state{.outputs = function.graph()->types(function.graph()->results()),
                      .shared = std::make_shared<SharedState>(),
                      .limits = function.limits()};
  for (const Tensor& example : call.arguments.tensors) state.inputs.push_back(TypeOf(example).WithoutValues());
  for (const Tensor& capture : traced->closure.captures) state.captures.push_back(*ValueOf(capture));
  LG_ASSIGN_OR_RETURN(state.executable, function.executable());
  return MakeCompiledFunction(std::move(state));
}

absl::StatusOr<Graph> ExportJit(JitTraces& traces, const JitCall& call) {
  std::vector<int64_t> lengths;
  LG_ASSIGN_OR_RETURN(const auto traced, traces.Find(call, JitTraces::Shapes::kExact, lengths));
  Graph graph;
  const GraphScope scope(graph);
  Tensors inputs;
  for (const Tensor& example : call.arguments.tensors) {
    if (!TypeOf(example).is_tensor()) return InvalidArgument("a graph cannot be fed ", example, "; capture it instead");
    inputs.push_back(Placeholder(Text("input_", inputs.size()), example.dtype(), example.shape()));
  }
  for (const Tensor& capture : traced->closure.captures) {
    VariableState* variable = ValueOf(capture)->variable();
    inputs.push_back(variable ? Declare(*variable) : capture);
  }
  const Tensors outputs =
      ApplyOp("PartitionedCall", AsOperands(inputs), {{"f", traced->closure.function->graph()}}, "jit").all();
  for (size_t i = 0; i < outputs.size(); ++i) Output(Text("output_", i), outputs[i]);
  LG_RETURN_IF_ERROR(graph.status());
  return graph;
}

}  // namespace loopgrad::internal
