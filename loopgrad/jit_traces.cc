#include "loopgrad/jit_traces.h"

#include <algorithm>

#include "loopgrad/code_by_shape.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/graph/replica_link.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/transforms/same_structure.h"

namespace loopgrad::internal {
namespace {

// About the memory of an entry of the cache that has no graph of its own.
constexpr int64_t kEntryBytes = 1024;

// Without `tensor_sizes` it is the same for all calls that one trace may serve.
JitTraces::Key KeyOf(const JitCall& call, bool tensor_sizes) {
  JitTraces::Key key = {call.types, {call.arguments.lengths.begin(), call.arguments.lengths.end()}};
  // A trace may hold the id of its replica, their number and their variables.
  if (const ReplicaLink* link = ReplicaLink::Current())
    key.second.insert(key.second.end(), {-static_cast<int64_t>(link->place.group), link->place.id});
  for (const Tensor& argument : call.arguments.tensors) {
    const Value& value = *ValueOf(argument);
    const Sizes sizes =
        value.is_array() ? value.array().sizes() : (value.variable() ? value.variable()->declared.sizes() : Sizes());
    const DType held = value.variable() ? value.variable()->declared.dtype() : kNoDType;
    key.second.insert(key.second.end(),
                      {static_cast<int64_t>(value.dtype()), static_cast<int64_t>(held), std::ssize(sizes)});
    if (tensor_sizes || !value.is_array()) key.second.insert(key.second.end(), sizes.begin(), sizes.end());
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

Backend BackendForAnyShapes(const SessionOptions& options, const std::shared_ptr<ScratchPool>& pool,
                            const ChargeBytes& charge) {
  return {[=](const Function& function, RunContext*) { return ForAnyShapes(options, function, pool, charge); },
          LimitsOf(options)};
}

// Its captures come after those.
bool TakesTypes(const FuncGraph& trace, const std::vector<Type>& arguments) {
  const std::vector<Type> own = trace.argument_types();
  return std::ranges::equal(absl::MakeConstSpan(own).first(arguments.size()), arguments, {}, &Type::WithoutSymbols,
                            &Type::WithoutSymbols);
}

// A trace takes its handles for those of different variables, which matters to writes and to derivatives.
bool GetsVariableTwice(const Closure& closure, const Tensors& arguments) {
  const auto variable_of = [](const Tensor& x) { return ValueOf(x)->variable(); };
  return std::ranges::any_of(arguments, [&](const Tensor& argument) {
    const VariableState* variable = variable_of(argument);
    return variable && std::ranges::count(Joined(arguments, closure.captures), variable, variable_of) > 1;
  });
}

}  // namespace

Tensors CallFlat(const JitCall& call, const Tensors& given, std::vector<int64_t>& lengths) {
  Nest results = call.function({given, call.arguments.lengths});
  lengths = std::move(results.lengths);
  return std::move(results.tensors);
}

JitTraces::Result JitTraces::Find(const JitCall& call, Shapes shapes, std::vector<int64_t>& lengths,
                                  absl::Duration timeout) {
  for (const Tensor& argument : call.arguments.tensors) {
    LG_RETURN_IF_ERROR(argument.status());
    if (GraphOf(argument)) return InvalidArgument("an example must be a computed tensor, unlike ", argument);
  }
  // A write must know that its variable is mirrored.
  if (std::ranges::any_of(call.arguments.tensors, IsMirrored))
    return Find(call, Shapes::kExact, /*captures_variables=*/true, lengths, timeout);
  LG_ASSIGN_OR_RETURN(std::shared_ptr<const Traced> traced,
                      Find(call, shapes, /*captures_variables=*/false, lengths, timeout));
  if (!GetsVariableTwice(traced->closure, call.arguments.tensors)) return traced;
  return Find(call, Shapes::kExact, /*captures_variables=*/true, lengths, timeout);
}

std::optional<std::vector<Type>> JitTraces::GeneralTypes(const JitCall& call) {
  const std::lock_guard lock(mutex_);
  const auto found = families_.find(KeyOf(call, /*tensor_sizes=*/false));
  if (found == families_.end() || found->second.needs_sizes || !MayRunNatively(options_)) return std::nullopt;
  std::vector<Type>& types = found->second.arguments;
  bool varies = false;
  for (size_t i = 0; i < types.size(); ++i) {
    if (!types[i].is_tensor()) continue;
    types[i] = Join(types[i], ArgumentType(call.arguments.tensors[i]));
    varies |= !types[i].is_static();
  }
  return varies ? std::optional(types) : std::nullopt;
}

std::optional<Closure> JitTraces::TraceGeneral(const JitCall& call, Build build, const ChargeBytes& charge) {
  const std::optional<std::vector<Type>> types = GeneralTypes(call);
  if (!types) return std::nullopt;
  const int64_t asked = shapes_asked_for;
  absl::StatusOr<Closure> closure = TraceClosure(build, *types, BackendForAnyShapes(options_, pool_, charge));
  const std::lock_guard lock(mutex_);
  Family& family = families_[KeyOf(call, /*tensor_sizes=*/false)];
  family.needs_sizes |= !closure.ok() || shapes_asked_for != asked;
  if (family.needs_sizes) return std::nullopt;
  const std::shared_ptr<const TracedFunction> earlier = family.general.lock();
  if (earlier && TakesTypes(*earlier->graph(), *types)) {
    family.needs_sizes = !HaveSameStructure(*earlier->graph(), *closure->function->graph());
    if (family.needs_sizes) return std::nullopt;
    closure->function = earlier;
  } else {
    family.general = closure->function;
    charge(GraphBytes(*closure->function->graph()));
  }
  return *std::move(closure);
}

absl::StatusOr<Closure> JitTraces::TraceExact(const JitCall& call, Build build, const ChargeBytes& charge) {
  const int64_t asked = shapes_asked_for;
  LG_ASSIGN_OR_RETURN(Closure closure,
                      TraceClosure(build, call.arguments.tensors, BackendFor(options_, pool_, charge)));
  charge(GraphBytes(*closure.function->graph()));
  const std::lock_guard lock(mutex_);
  const auto [family, is_new] = families_.try_emplace(KeyOf(call, /*tensor_sizes=*/false));
  if (is_new)
    std::ranges::transform(call.arguments.tensors, std::back_inserter(family->second.arguments), ArgumentType);
  family->second.needs_sizes |= shapes_asked_for != asked;
  return closure;
}

JitTraces::Result JitTraces::Find(const JitCall& call, Shapes shapes, bool captures_variables,
                                  std::vector<int64_t>& lengths, absl::Duration timeout) {
  const Tensors& arguments = call.arguments.tensors;
  const auto is_captured = [&](const Tensor& x) { return captures_variables && ValueOf(x)->variable(); };
  Key key = KeyOf(call, /*tensor_sizes=*/true);
  for (const Tensor& argument : arguments) {
    if (is_captured(argument)) key.second.push_back(static_cast<int64_t>(IdOf(argument)));
  }
  if (std::shared_ptr<const Traced> known = cache_->Find(key);
      known && (shapes != Shapes::kExact || !known->is_general))
    return known;
  const auto build = [&](Tensors given) {
    for (size_t i = 0; i < given.size(); ++i) {
      if (is_captured(arguments[i])) given[i] = arguments[i];
    }
    return CallFlat(call, given, lengths);
  };
  const auto trace = [&](const ChargeBytes& charge) -> Cache::Result {
    if (std::optional<Closure> general = shapes == Shapes::kExact ? std::nullopt : TraceGeneral(call, build, charge)) {
      charge(kEntryBytes);
      return std::make_shared<const Traced>(Traced{*std::move(general), lengths, /*is_general=*/true});
    }
    LG_ASSIGN_OR_RETURN(Closure closure, TraceExact(call, build, charge));
    return std::make_shared<const Traced>(Traced{std::move(closure), lengths});
  };
  return CatchOutOfMemory([&]() -> Cache::Result {
    SharedState shared(Alarm::of_this_thread);
    RunContext wait(shared, {.timeout = timeout});
    LG_ASSIGN_OR_RETURN(std::shared_ptr<const Traced> traced, cache_->FindOrCompile(key, trace, &wait));
    if (shapes != Shapes::kExact || !traced->is_general) return traced;
    key.second.push_back(-1);  // No variable has this id.
    return cache_->FindOrCompile(key, trace, &wait);
  });
}

}  // namespace loopgrad::internal
