#include "loopgrad/eager/traced_function.h"

#include <algorithm>
#include <atomic>

#include "loopgrad/eager/listeners.h"
#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/runtime/interpreter.h"
#include "loopgrad/transforms/batch_products.h"
#include "loopgrad/transforms/checks.h"
#include "loopgrad/transforms/prune.h"
#include "loopgrad/transforms/simplify.h"

namespace loopgrad::internal {
namespace {

// `inputs` with each variable replaced by a private one of the same version and value. A derivative runs on those, so
// that it reads what the function read and its writes are lost.
Tensors Snapshot(absl::Span<const Tensor> inputs) {
  Tensors snapshot = Versioned(inputs);
  absl::flat_hash_map<VariableState*, std::shared_ptr<VariableState>> copies;
  for (Tensor& tensor : snapshot) {
    VariableState* variable = ValueOf(tensor)->variable();
    if (variable == nullptr) continue;
    std::shared_ptr<VariableState>& copy = copies[variable];
    if (copy == nullptr) {
      const std::lock_guard lock(variable->mutex);
      // NOLINTNEXTLINE(modernize-make-shared): that cannot name the fields, and a mutex cannot be moved.
      copy.reset(new VariableState{
          .trainable = false, .name = variable->name, .declared = variable->declared, .value = variable->value});
    }
    const TensorState& version = *TensorAccess::State(tensor);
    tensor = TensorAccess::Make(
        {.value = copy, .id = version.id, .origin = version.origin, .result_index = version.result_index});
  }
  return snapshot;
}

// What the variables of some `arguments` hold once all of `graph`, the current one, has run.
Tensors LastValues(GraphBuilder& graph, const std::vector<int>& arguments) {
  Tensors effects;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (HasEffects(graph.node(id))) effects.push_back(TensorAt(graph, {id, -1}));
  }
  const ControlDependencies after(effects);
  Tensors values;
  for (int i : arguments) values.push_back(VariableAccess::Of(TensorAt(graph, graph.argument(i))).Read());
  return values;
}

}  // namespace

Type ArgumentType(const Tensor& tensor) {
  const Type type = TypeOf(tensor);
  return type.is_resource() ? Type::Resource(type.element(), "") : type.WithoutValues();
}

Backend InterpreterBackend() {
  return {.compile = [](const Function& function, RunContext*) -> absl::StatusOr<std::unique_ptr<Executable>> {
            LG_ASSIGN_OR_RETURN(Function simple, Simplify(*function, BatchProducts));
            LG_ASSIGN_OR_RETURN(simple, Prune(*simple));
            return MakeInterpreter(simple);
          },
          .limits = {.keeps_subnormals = true},
          .is_reused = false};
}

struct TracedFunction::EarlyGradient {
  std::shared_ptr<const TracedFunction> function;
  Expected expected;
  Tensors gradients;  // One for each input.
  std::atomic<bool> was_used = false;

  ~EarlyGradient() {
    const std::lock_guard lock(function->mutex_);
    if (!was_used) function->expected_.reset();
  }
};

absl::StatusOr<std::shared_ptr<const Executable>> TracedFunction::executable(RunContext* run) const {
  const auto compile = [&]() -> CompiledOnce<Executable>::Result {
    const Context unrecorded(nullptr);
    LG_RETURN_IF_ERROR(CheckInlinedSize(*graph_));
    LG_ASSIGN_OR_RETURN(const Function checked, ChecksToAssertions(graph_));
    return backend_.compile(checked, run);
  };
  return CatchOutOfMemory([&] { return executable_.Get(compile, run); });
}

absl::StatusOr<Tensors> TracedFunction::Run(const Tensors& inputs) const {
  SharedState shared(Alarm::of_this_thread);
  RunContext context(shared, backend_.limits);
  LG_ASSIGN_OR_RETURN(const std::shared_ptr<const Executable> code, executable(&context));
  std::vector<Value> values;
  values.reserve(inputs.size());
  for (const Tensor& input : inputs) values.push_back(*ValueOf(input));
  LG_ASSIGN_OR_RETURN(values, code->Run(std::move(values), context));
  Tensors outputs;
  outputs.reserve(values.size());
  for (Value& value : values) outputs.push_back(EagerTensor(std::move(value)));
  return outputs;
}

Tensors TracedFunction::Call(const Tensors& inputs) const {
  auto* listeners = static_cast<Listeners*>(Context::Current().listening_recorder());
  if (listeners) listeners->ShowVariables(inputs);
  const bool is_recorded = listeners && listeners->Follows(inputs);
  const Tensors before = is_recorded ? Snapshot(inputs) : Tensors();
  Tensors outputs;
  const std::shared_ptr<EarlyGradient> early = is_recorded ? RunWithGradient(before, outputs) : nullptr;
  if (early == nullptr) {
    absl::StatusOr<Tensors> results = CatchOutOfMemory([&] { return Run(inputs); });
    if (!results.ok()) return {graph_->results().size(), Tensor(results.status())};
    outputs = *std::move(results);
  }
  if (is_recorded) Record(*listeners, inputs, before, outputs, early);
  return outputs;
}

bool TracedFunction::MayComeEarly(const Request& request) const {
  const auto results = request.marks.begin() + graph_->argument_count();
  if (request.is_forward || !backend_.is_reused || !graph_->effects().written.empty() ||
      std::count(results, request.marks.end(), true) != 1)
    return false;
  const auto is_variant = [](const Type& type) { return type.dtype() == kVariant; };
  if (std::ranges::any_of(graph_->argument_types(), is_variant)) return false;
  return graph_->type(graph_->results()[std::find(results, request.marks.end(), true) - results]).rank() == 0;
}

std::shared_ptr<TracedFunction::EarlyGradient> TracedFunction::RunWithGradient(const Tensors& inputs,
                                                                               Tensors& outputs) const {
  std::unique_lock lock(mutex_);
  const std::optional<Expected> expected = expected_;
  lock.unlock();
  if (!expected) return nullptr;
  auto early = std::make_shared<EarlyGradient>(shared_from_this(), *expected, Tensors(inputs.size()));
  const auto derived = FindDerivative(expected->request);
  if (!derived.ok()) return nullptr;
  const auto& [function, indices, has_results] = **derived;
  const Tensors arguments = Joined(inputs, {EagerTensor(expected->cotangent)});
  const absl::StatusOr<Tensors> results = CatchOutOfMemory([&] { return function->Run(arguments); });
  if (!results.ok()) return nullptr;
  for (size_t k = 0; k < indices.size(); ++k) early->gradients[indices[k]] = (*results)[k];
  outputs.assign(results->begin() + std::ssize(indices), results->end());
  return early;
}

void TracedFunction::Record(Listeners& listeners, const Tensors& inputs, const Tensors& before, Tensors outputs,
                            const std::shared_ptr<EarlyGradient>& early) const {
  const size_t count = outputs.size();
  Written written;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!IsPlainHandle(inputs[i]) || IdOf(Versioned(inputs[i])) == IdOf(before[i])) continue;
    VariableState& variable = *ValueOf(inputs[i])->variable();
    const std::lock_guard lock(variable.mutex);
    if (!variable.declared.is_inexact()) continue;
    written.push_back(i);
    outputs.push_back(EagerTensor(*variable.value));
  }
  const std::shared_ptr<const TracedFunction> self = shared_from_this();
  CustomRule rule{.name = "a traced function",
                  .reads_inputs = true,
                  .backward = std::bind_front(&TracedFunction::GoBackward, self, written, early),
                  .forward = std::bind_front(&TracedFunction::GoForward, self, written)};
  const Attrs none;
  const Operation call{
      .rule = std::make_shared<const CustomRule>(std::move(rule)), .inputs = before, .outputs = outputs, .attrs = none};
  listeners.Tell(call, call);
  for (size_t k = 0; k < written.size(); ++k) SetVersion(inputs[written[k]], outputs[count + k]);
}

CompiledOnce<TracedFunction::Derivative>::Result TracedFunction::Derive(const Request& request) const {
  if (graph_->effects().unrepeatable)
    return Unimplemented(
        "it cannot be run again, as it draws random numbers without a seed or calls an impure host function");
  const std::shared_ptr<GraphBuilder> graph = GraphBuilder::CopyOf(*graph_);
  const Context context(graph.get());
  const int count = graph->argument_count();
  LG_RETURN_IF_ERROR(graph->AddResults(LastValues(*graph, request.written)));
  std::vector<Port> sources;
  std::vector<Port> sinks;
  std::vector<int> indices;
  for (int i = 0; i < std::ssize(request.marks); ++i) {
    if (!request.marks[i]) continue;
    const bool is_argument = i < count;
    if (is_argument) {
      sources.push_back(graph->argument(i));
    } else {
      sinks.push_back(graph->results()[i - count]);
    }
    if (is_argument != request.is_forward) indices.push_back(is_argument ? i : i - count);
  }
  Derivation all{.ys = TensorsAt(*graph, sinks), .xs = TensorsAt(*graph, sources)};
  LG_ASSIGN_OR_RETURN(const std::vector<Layer> layers, Prepare(*graph, all));
  const Activity& activity = layers[0].activity;
  std::erase_if(indices, [&](int i) {
    return !activity.IsActive(request.is_forward ? graph->results()[i] : graph->argument(i));
  });
  Tensors ends;
  for (int i : indices) ends.push_back(TensorAt(*graph, request.is_forward ? graph->results()[i] : graph->argument(i)));
  const Tensors starts = TensorsAt(*graph, request.is_forward ? sources : sinks);
  Tensors seeds;
  for (const Tensor& start : starts) {
    seeds.push_back(TensorAt(*graph, graph->AddArgument(DerivativeType(TypeOf(start)).WithoutSymbols(), "seed")));
  }
  const Tensors derived = request.is_forward ? PushForward({.ys = ends, .xs = starts, .is_prepared = true}, seeds)
                                             : Differentiate({.ys = starts, .xs = ends, .is_prepared = true}, seeds);
  const bool has_results = MayComeEarly(request);
  const Tensors own = has_results ? TensorsAt(*graph, graph->results()) : Tensors();
  graph->set_results({});
  LG_RETURN_IF_ERROR(graph->AddResults(Joined(derived, own)));
  return std::make_shared<const Derivative>(
      Derivative{std::make_shared<const TracedFunction>(graph->Finish(), backend_), std::move(indices), has_results});
}

CompiledOnce<TracedFunction::Derivative>::Result TracedFunction::FindDerivative(const Request& request) const {
  std::unique_lock lock(mutex_);
  CompiledOnce<Derivative>& once = derivatives_[request];
  lock.unlock();
  return once.Get([&] { return Derive(request); }, /*run=*/nullptr);
}

Tensors TracedFunction::CallDerivative(const Request& request, absl::Span<const Tensor> inputs, const Tensors& seeds,
                                       int count) const {
  const auto derived = FindDerivative(request);
  if (!derived.ok()) return Tensors(count, Tensor(derived.status()));
  const auto& [function, indices, has_results] = **derived;
  Tensors all(count);
  if (indices.empty()) return all;
  const Tensors results = function->Call(Joined(Snapshot(inputs), seeds));
  for (size_t k = 0; k < indices.size(); ++k) all[indices[k]] = results[k];
  return all;
}

void TracedFunction::GoBackward(const Written& written, const std::shared_ptr<EarlyGradient>& early,
                                VjpContext& context) const {
  Request request{.is_forward = false, .written = written};
  Tensors cotangents;
  for (int i = 0; i < context.input_count(); ++i) request.marks.push_back(context.wants(i));
  for (int i = 0; i < context.output_count(); ++i) {
    request.marks.push_back(context.has_cotangent(i));
    if (context.has_cotangent(i)) cotangents.push_back(context.cotangent(i));
  }
  // A derivative of this gradient needs the call that made it.
  auto* listeners = static_cast<Listeners*>(Context::Current().listening_recorder());
  const bool is_final =
      listeners == nullptr ||
      !listeners->Follows(Joined(Tensors(context.inputs().begin(), context.inputs().end()), cotangents));
  std::optional<Expected> asked;
  if (is_final && MayComeEarly(request) && ValueOf(cotangents[0])) asked = {request, ValueOf(cotangents[0])->array()};
  Tensors gradients;
  if (early && early->expected == asked) {
    early->was_used = true;
    gradients = early->gradients;
  } else {
    gradients = CallDerivative(request, context.inputs(), cotangents, context.input_count());
    const std::lock_guard lock(mutex_);
    if (asked && (asked == last_asked_ || asked->cotangent.DoubleAt(0) == 1)) expected_ = asked;
    last_asked_ = asked;
  }
  for (int i = 0; i < context.input_count(); ++i) context.Add(i, gradients[i]);
}

Tensors TracedFunction::GoForward(const Written& written, const OpValues& values, const Tensors& tangents) const {
  Request request{.is_forward = true, .written = written};
  Tensors given;
  for (const Tensor& tangent : tangents) {
    request.marks.push_back(tangent.defined());
    if (tangent.defined()) given.push_back(tangent);
  }
  for (Port result : graph_->results()) {
    request.marks.push_back(graph_->type(result).is_differentiable() && !graph_->type(result).is_resource());
  }
  request.marks.insert(request.marks.end(), written.size(), true);
  return CallDerivative(request, values.inputs(), given, values.output_count());
}

Tensors Closure::Call(Tensors arguments) const { return function->Call(Joined(std::move(arguments), captures)); }

absl::StatusOr<Closure> TraceClosure(absl::FunctionRef<Tensors(const Tensors&)> build, const Tensors& arguments,
                                     Backend backend) {
  LG_RETURN_IF_ERROR(FirstError(arguments));
  std::vector<Type> types;
  for (const Tensor& argument : arguments) types.push_back(ArgumentType(argument));
  return TraceClosure(build, types, std::move(backend));
}

absl::StatusOr<Closure> TraceClosure(absl::FunctionRef<Tensors(const Tensors&)> build,
                                     const std::vector<Type>& arguments, Backend backend) {
  LG_ASSIGN_OR_RETURN(const std::shared_ptr<GraphBuilder> graph,
                      Trace("traced", nullptr, arguments, [&](const Tensors& given) {
                        Context::Current().graph()->CaptureEagerTensors();
                        return build(given);
                      }));
  Tensors captures = graph->eager_captures();
  return Closure{std::make_shared<const TracedFunction>(graph->Finish(), std::move(backend)), std::move(captures)};
}

}  // namespace loopgrad::internal
