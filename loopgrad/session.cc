#include "loopgrad/session.h"

#include <mutex>

#include "loopgrad/code_by_shape.h"
#include "loopgrad/compiled_state.h"
#include "loopgrad/engines.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/graph/spelling.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/session_access.h"
#include "loopgrad/transforms/extract.h"

namespace loopgrad {

using namespace internal;  // NOLINT(google-build-using-namespace)

class Session::Implementation {
 public:
  // One call, with its names looked up.
  struct Call {
    std::shared_ptr<const Compiled> compiled;
    std::vector<Value> arguments;
  };

  Implementation(Graph graph, SessionOptions options) : graph_(std::move(graph)), options_(options) {
    for (const auto& [handle, value] : SavedValuesOf(RootOf(graph_)))
      shared_->Variable(handle.variable(), handle.element())->Set(value);
  }

  // `run` is the one that waits for this, if any does. Code that `is_for_buffers` is native, and for these shapes
  // alone.
  absl::StatusOr<Call> Resolve(const Feeds& feeds, const std::vector<std::string>& fetches,
                               const std::vector<std::string>& targets, RunContext* run, bool is_for_buffers = false) {
    const SessionOptions options = is_for_buffers ? PreferringNative(options_) : options_;
    const FuncGraph& graph = RootOf(graph_);
    LG_RETURN_IF_ERROR(graph_.status());
    Call call;
    std::vector<FedTensor> fed;
    std::vector<Type> types;
    std::vector<int64_t> key = {static_cast<int64_t>(options.engine), std::ssize(feeds), std::ssize(fetches)};
    for (const auto& [name, operand] : feeds) {
      LG_ASSIGN_OR_RETURN(const Port port, graph.FindTensor(name));
      if (std::ranges::count(fed, port, &FedTensor::port) > 0) return InvalidArgument(Quoted(name), " is fed twice");
      const Type& declared = graph.type(port);
      if (declared.is_resource() && is_for_buffers)
        return InvalidArgument("a compiled function shares the variable ", Quoted(name), "; use SetVariable");
      LG_ASSIGN_OR_RETURN(Array value, FedValue(name, declared.is_resource() ? declared.element() : declared, operand));
      fed.push_back({port});
      types.push_back(declared.is_resource() ? declared : Type::Tensor(value.dtype(), ToDims(value.sizes())));
      key.insert(key.end(), {port.node, port.index, static_cast<int64_t>(value.dtype()), value.rank()});
      call.arguments.push_back(declared.is_resource() ? VariableForOneRun(declared, std::move(value))
                                                      : Value(std::move(value)));
    }
    std::vector<Port> fetched;
    for (const std::string& name : fetches) {
      LG_ASSIGN_OR_RETURN(fetched.emplace_back(), graph.FindTensor(name));
      key.insert(key.end(), {fetched.back().node, fetched.back().index});
    }
    std::vector<NodeId> nodes;
    for (const std::string& name : targets) {
      const NodeId id = graph.Find(name);
      if (id == kNoNode) return absl::NotFoundError(Text("the graph has no node called ", Quoted(name)));
      key.push_back(nodes.emplace_back(id));
    }

    const auto typed_for = [&](absl::Span<const Type> given) {
      for (size_t i = 0; i < fed.size(); ++i) fed[i].type = given[i];
      return Extract(graph, fed, fetched, nodes);
    };
    const CodeByShape::Request request{std::move(key), options, typed_for, types, run};
    LG_ASSIGN_OR_RETURN(call.compiled, is_for_buffers ? code_.FindSpecialized(request) : code_.Find(request));
    return call;
  }

  const std::shared_ptr<SharedState>& shared() const { return shared_; }
  RunLimits limits() const { return LimitsOf(options_); }

  std::vector<std::string> VariableNames() const {
    const FuncGraph& graph = RootOf(graph_);
    std::vector<std::string> names;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (Is(graph.node(id), "VarHandleOp")) names.push_back(graph.node(id).name);
    }
    return names;
  }

  absl::StatusOr<std::shared_ptr<VariableState>> FindVariable(const std::string& name) const {
    const FuncGraph& graph = RootOf(graph_);
    const NodeId id = graph.Find(name);
    if (id == kNoNode || !Is(graph.node(id), "VarHandleOp")) {
      return absl::NotFoundError(
          Text("the graph has no variable called ", Quoted(name), Suggestions(name, VariableNames())));
    }
    const Type handle = graph.type({id, 0}).WithoutSymbols();
    return shared_->Variable(handle.variable(), handle.element());
  }

  static absl::StatusOr<Array> FedValue(const std::string& name, const Type& type, const Operand& operand) {
    const Tensor tensor = TensorAccess::Materialize(operand, type.dtype());
    if (!tensor.ok()) return WithContext(tensor.status(), Text("the feed for ", Quoted(name)));
    const Value* value = ValueOf(tensor);
    if (value == nullptr || !value->is_array()) {
      return InvalidArgument("the feed for ", Quoted(name), " must be a computed tensor, but is ", tensor);
    }
    const Type given = Type::Tensor(value->dtype(), ToDims(value->array().sizes()));
    if (type.dtype() != kNoDType && !Merge(type, given)) {
      return InvalidArgument(Quoted(name), " is ", type, ", but is fed ", given);
    }
    return value->array();
  }

 private:
  static Value VariableForOneRun(const Type& handle, Array value) {
    auto variable = std::make_shared<VariableState>();
    variable->name = handle.variable();
    variable->declared = handle.WithoutSymbols().element();
    variable->Set(std::move(value));
    return variable;
  }

  Graph graph_;
  SessionOptions options_;
  std::shared_ptr<SharedState> shared_ = std::make_shared<SharedState>();
  CodeByShape code_;
};

Session::Session(Graph graph, SessionOptions options)
    : implementation_(std::make_unique<Implementation>(std::move(graph), options)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

absl::StatusOr<std::vector<Tensor>> Session::Run(const Feeds& feeds, const std::vector<std::string>& fetches,
                                                 const std::vector<std::string>& targets) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<std::vector<Tensor>> {
    RunContext context(*implementation_->shared(), implementation_->limits());
    LG_ASSIGN_OR_RETURN(Implementation::Call call, implementation_->Resolve(feeds, fetches, targets, &context));
    LG_ASSIGN_OR_RETURN(std::vector<Value> values, call.compiled->executable->Run(std::move(call.arguments), context));
    std::vector<Tensor> results;
    results.reserve(values.size());
    for (Value& value : values) results.push_back(EagerTensor(std::move(value)));
    return results;
  });
}

absl::StatusOr<RunPlan> Session::Prepare(const Feeds& feeds, const std::vector<std::string>& fetches,
                                         const std::vector<std::string>& targets) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<RunPlan> {
    LG_ASSIGN_OR_RETURN(const Implementation::Call call,
                        implementation_->Resolve(feeds, fetches, targets, /*run=*/nullptr));
    RunPlan plan{.engine = call.compiled->executable->is_native() ? Engine::kNative : Engine::kInterpreter,
                 .is_general = call.compiled->is_general};
    for (KernelCall& fallback : call.compiled->executable->fallbacks()) {
      plan.fallbacks.push_back({std::move(fallback.node), std::move(fallback.op), fallback.in_loop});
    }
    for (LoopPlacement& loop : call.compiled->executable->loops()) {
      plan.loops.push_back({std::move(loop.node), loop.lanes, loop.shares_cores, std::move(loop.reason)});
    }
    return plan;
  });
}

absl::StatusOr<CompiledFunction> Session::Compile(const Feeds& feeds, const std::vector<std::string>& fetches,
                                                  const std::vector<std::string>& targets) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<CompiledFunction> {
    LG_ASSIGN_OR_RETURN(const Implementation::Call call,
                        implementation_->Resolve(feeds, fetches, targets, /*run=*/nullptr, /*is_for_buffers=*/true));
    CompiledState state{.executable = {call.compiled, call.compiled->executable.get()},
                        .outputs = call.compiled->results,
                        .shared = implementation_->shared(),
                        .limits = implementation_->limits()};
    for (const Value& argument : call.arguments) state.inputs.push_back(argument.type().WithoutValues());
    return MakeCompiledFunction(std::move(state));
  });
}

std::vector<std::string> Session::VariableNames() const { return implementation_->VariableNames(); }

absl::StatusOr<Tensor> Session::ReadVariable(const std::string& name) const {
  LG_ASSIGN_OR_RETURN(const std::shared_ptr<VariableState> variable, implementation_->FindVariable(name));
  const std::lock_guard lock(variable->mutex);
  if (!variable->value) return absl::FailedPreconditionError(HasNoValue(name));
  return EagerTensor(*variable->value);
}

absl::Status Session::SetVariable(const std::string& name, const Operand& value) {
  LG_ASSIGN_OR_RETURN(const std::shared_ptr<VariableState> variable, implementation_->FindVariable(name));
  LG_ASSIGN_OR_RETURN(Array array, Implementation::FedValue(name, variable->declared, value));
  LG_RETURN_IF_ERROR(array.MakeUnique());  // It may be borrowed.
  const std::lock_guard lock(variable->mutex);
  variable->Set(std::move(array));
  return absl::OkStatus();
}

void Session::Cancel() { implementation_->shared()->Cancel(); }

RunPosition SessionAccess::AskPosition(Session& session) { return session.implementation_->shared()->AskPosition(); }

}  // namespace loopgrad
