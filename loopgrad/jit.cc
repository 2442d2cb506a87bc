#include "loopgrad/jit.h"

#include <mutex>

#include "loopgrad/code_cache.h"
#include "loopgrad/compiled_state.h"
#include "loopgrad/eager/traced_function.h"
#include "loopgrad/engines.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/state/variables.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

using Key = std::pair<std::type_index, absl::InlinedVector<int64_t, 16>>;

Key KeyOf(const JitCall& call) {
  Key key = {call.types, {call.arguments.lengths.begin(), call.arguments.lengths.end()}};
  for (const Tensor& argument : call.arguments.tensors) {
    const Value& value = *ValueOf(argument);
    const Sizes sizes =
        value.is_array() ? value.array().sizes() : (value.variable() ? value.variable()->declared.sizes() : Sizes());
    const DType held = value.variable() ? value.variable()->declared.dtype() : kNoDType;
    key.second.insert(key.second.end(),
                      {static_cast<int64_t>(value.dtype()), static_cast<int64_t>(held), std::ssize(sizes)});
    key.second.insert(key.second.end(), sizes.begin(), sizes.end());
  }
  return key;
}

Backend BackendFor(const SessionOptions& options, const std::shared_ptr<ScratchPool>& pool, const ChargeBytes& charge) {
  const auto compile = [=](const Function& function, RunContext* run) -> absl::StatusOr<std::unique_ptr<Executable>> {
    // Nothing cancels a call, so only a timeout can interrupt it.
    const bool may_be_interrupted = options.timeout != absl::InfiniteDuration();
    LG_ASSIGN_OR_RETURN(Compiled compiled,
                        CompileFor(options, function, pool, charge, may_be_interrupted ? run : nullptr));
    return std::move(compiled.executable);
  };
  return {compile, LimitsOf(options)};
}

// Calls the function on `given`, and notes how its results nest.
Tensors CallFlat(const JitCall& call, const Tensors& given, std::vector<int64_t>& lengths) {
  Nest results = call.function({given, call.arguments.lengths});
  lengths = std::move(results.lengths);
  return std::move(results.tensors);
}

// A trace takes its handles for those of different variables, which matters to writes and to derivatives.
bool GetsVariableTwice(const Closure& closure, const Tensors& arguments) {
  const auto variable_of = [](const Tensor& x) { return ValueOf(x)->variable(); };
  return std::ranges::any_of(arguments, [&](const Tensor& argument) {
    const VariableState* variable = variable_of(argument);
    return variable && std::ranges::count(Joined(arguments, closure.captures), variable, variable_of) > 1;
  });
}

// A variable of the current graph that starts with the value of the eager `variable`.
Tensor Declare(VariableState& variable) {
  std::unique_lock lock(variable.mutex);
  const Tensor value = EagerTensor(*variable.value);
  lock.unlock();
  const std::string name = Context::Current().graph()->UniqueName(IsValidNodeName(variable.name) ? variable.name : "v");
  return Variable(name, value, {.trainable = variable.trainable}).handle();
}

}  // namespace

class JitTraces {
 public:
  struct Traced {
    Closure closure;
    // Of the vectors among its results.
    std::vector<int64_t> lengths;
  };

  explicit JitTraces(const SessionOptions& options) : options_(PreferringNative(options)) {}

  // `lengths` are set if the function was called at all. `timeout` ends a wait for another thread's trace.
  absl::StatusOr<std::shared_ptr<const Traced>> Find(const JitCall& call, std::vector<int64_t>& lengths,
                                                     absl::Duration timeout = absl::InfiniteDuration()) {
    for (const Tensor& argument : call.arguments.tensors) {
      LG_RETURN_IF_ERROR(argument.status());
      if (GraphOf(argument)) return InvalidArgument("an example must be a computed tensor, unlike ", argument);
    }
    LG_ASSIGN_OR_RETURN(std::shared_ptr<const Traced> traced,
                        Find(call, /*captures_variables=*/false, lengths, timeout));
    if (!GetsVariableTwice(traced->closure, call.arguments.tensors)) return traced;
    return Find(call, /*captures_variables=*/true, lengths, timeout);
  }

  absl::Duration timeout() const { return options_.timeout; }

 private:
  using Cache = CodeCache<Key, Traced>;

  // If it `captures_variables`, the trace is for the very variables among the arguments.
  Cache::Result Find(const JitCall& call, bool captures_variables, std::vector<int64_t>& lengths,
                     absl::Duration timeout) {
    const Tensors& arguments = call.arguments.tensors;
    const auto is_captured = [&](const Tensor& x) { return captures_variables && ValueOf(x)->variable(); };
    Key key = KeyOf(call);
    for (const Tensor& argument : arguments) {
      if (is_captured(argument)) key.second.push_back(static_cast<int64_t>(IdOf(argument)));
    }
    if (std::shared_ptr<const Traced> known = cache_->Find(key)) return known;
    const auto build = [&](Tensors given) {
      for (size_t i = 0; i < given.size(); ++i) {
        if (is_captured(arguments[i])) given[i] = arguments[i];
      }
      return CallFlat(call, given, lengths);
    };
    const auto trace = [&](const ChargeBytes& charge) -> Cache::Result {
      LG_ASSIGN_OR_RETURN(Closure closure, TraceClosure(build, arguments, BackendFor(options_, pool_, charge)));
      charge(GraphBytes(*closure.function->graph()));
      return std::make_shared<const Traced>(Traced{std::move(closure), lengths});
    };
    return CatchOutOfMemory([&] {
      SharedState shared;
      RunContext wait(shared, {.timeout = timeout});
      return cache_->FindOrCompile(key, trace, &wait);
    });
  }

  SessionOptions options_;
  std::shared_ptr<ScratchPool> pool_ = std::make_shared<ScratchPool>();
  std::shared_ptr<Cache> cache_ = std::make_shared<Cache>();
};

std::shared_ptr<JitTraces> NewJitTraces(const SessionOptions& options) { return std::make_shared<JitTraces>(options); }

Nest CallJit(JitTraces& traces, const JitCall& call) {
  Nest results;
  if (TargetGraph(call.arguments.tensors)) {
    // Traced anew, as it may use any tensor of that graph.
    const auto build = [&](const Tensors& given) { return CallFlat(call, given, results.lengths); };
    results.tensors = FlatCall("jit", build, call.arguments.tensors);
    return results;
  }
  const auto traced = traces.Find(call, results.lengths, traces.timeout());
  if (traced.ok()) return {(*traced)->closure.Call(call.arguments.tensors), (*traced)->lengths};
  results.tensors = {Tensor(traced.status())};
  return results;
}

absl::StatusOr<CompiledFunction> CompileJit(JitTraces& traces, const JitCall& call) {
  std::vector<int64_t> lengths;
  LG_ASSIGN_OR_RETURN(const auto traced, traces.Find(call, lengths));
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
  LG_ASSIGN_OR_RETURN(const auto traced, traces.Find(call, lengths));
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
