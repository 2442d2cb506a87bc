#include "loopgrad/formats/registered_gradient.h"

#include <algorithm>
#include <optional>

#include "loopgrad/formats/export_names.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

// For each result of a rule, the input that it is the gradient of.
using Targets = std::vector<int>;

// tf.custom_gradient gives an IdentityN its function's results and then its arguments. Only the former are read, and
// have cotangents that the rule reads; only the latter get gradients.
int LeastResultCount(const FuncGraph& rule, int read_outputs) {
  const std::vector<bool> needed = rule.NeededByResults();
  int count = std::max(read_outputs, 1);
  for (int i = count; i < rule.argument_count(); ++i) {
    if (needed[rule.arguments()[i]]) count = i + 1;
  }
  return count;
}

// The only way to give `gradients`, in their order, to inputs from `first` on, if there is just one. Then the earliest
// inputs that fit are also the latest.
std::optional<Targets> Match(absl::Span<const Type> gradients, absl::Span<const Type> inputs, int first) {
  const auto fits = [&](int k, int i) {
    return Merge(gradients[k].WithoutValues().WithoutSymbols(), inputs[i].WithoutValues().WithoutSymbols()).has_value();
  };
  const int count = static_cast<int>(gradients.size());
  Targets earliest;
  for (int i = first; i < std::ssize(inputs) && std::ssize(earliest) < count; ++i) {
    if (fits(static_cast<int>(earliest.size()), i)) earliest.push_back(i);
  }
  if (std::ssize(earliest) < count) return std::nullopt;
  int latest = static_cast<int>(inputs.size());
  for (int k = count - 1; k >= 0; --k) {
    do {
      --latest;
    } while (!fits(k, latest));
    if (latest != earliest[k]) return std::nullopt;
  }
  return earliest;
}

std::optional<Targets> FindTargets(const FuncGraph& graph, const Node& node, const RegisteredRule& rule,
                                   int read_outputs) {
  std::vector<Type> inputs = graph.types(node.inputs);
  DTypes cotangents = DTypesOf(rule.function->argument_types());
  cotangents.resize(cotangents.size() - std::min(rule.captures.size(), cotangents.size()));
  const bool takes_cotangents = cotangents == DTypesOf(node.outputs);
  if (inputs.empty() || !takes_cotangents || std::ranges::count(inputs, kResource, &Type::dtype) > 0) {
    return std::nullopt;
  }
  std::vector<Type> gradients = rule.function->types(rule.function->results());
  if (rule.targets.size() == gradients.size() && !gradients.empty()) {
    const auto is_input = [&](int i) { return i >= 0 && i < std::ssize(inputs); };
    if (std::ranges::all_of(rule.targets, is_input)) return rule.targets;
  }
  // With a gradient for each input, it is the rule of an op, which gradient_override_map named.
  if (!Is(node, "IdentityN") || gradients.size() == inputs.size()) return Match(gradients, inputs, 0);

  for (size_t i = 0; i < inputs.size() && rule.traced_shapes.size() == inputs.size(); ++i) {
    if (IsDense(inputs[i].dtype())) inputs[i] = Type::OfShape(inputs[i].dtype(), rule.traced_shapes[i]);
  }
  const absl::StatusOr<Specialized> traced = Specialize(rule.function, inputs);
  if (!traced.ok()) return std::nullopt;
  return Match(traced->results, inputs, LeastResultCount(*rule.function, read_outputs));
}

// The tensor that Python called `name`. A function's arguments are in lower case, with a number if a result has their
// name.
std::optional<Port> FindCaptured(const FuncGraph& graph, const std::string& name) {
  if (const absl::StatusOr<Port> port = graph.FindTensor(name); port.ok()) return *port;
  const std::string argument = ToArgumentName(name.substr(0, name.find(':')));
  for (const std::string& candidate : {argument, argument + "_0"}) {
    if (const NodeId id = graph.Find(candidate); id != kNoNode && graph.ArgumentIndex(id)) return Port{id, 0};
  }
  return std::nullopt;
}

// What `rule` captures, with a read for each variable. Nothing unless all of it is there before the node `id`.
absl::StatusOr<std::optional<Ports>> CapturedBy(const RegisteredRule& rule, GraphBuilder& graph, NodeId id,
                                                const OpTable& ops) {
  if (!rule.captures.empty() && rule.owner != graph.name()) return std::nullopt;
  const DTypes dtypes = DTypesOf(rule.function->argument_types());
  Ports captured;
  for (const std::string& name : rule.captures) {
    std::optional<Port> port = FindCaptured(graph, name);
    if (!port || (port->node >= id && graph.Needed({port->node})[id])) return std::nullopt;
    const DType dtype = dtypes[dtypes.size() - rule.captures.size() + captured.size()];
    if (graph.type(*port).is_resource()) {
      const Node& user = graph.node(id);
      LG_ASSIGN_OR_RETURN(const NodeId read, graph.Add({.name = Text(user.name, "/captured"),
                                                        .op = ops.Find("ReadVariableOp"),
                                                        .inputs = {*port},
                                                        .control_inputs = user.control_inputs,
                                                        .attrs = {{"dtype", dtype}}}));
      port = {read, 0};
    }
    if (graph.type(*port).dtype() != dtype) return std::nullopt;
    captured.push_back(*port);
  }
  return captured;
}

// From a call's inputs, the last `capture_count` of which the rule captures, and from its results' cotangents, to a
// gradient for every input.
absl::StatusOr<Function> TraceGradient(const Function& rule, const Targets& targets, std::vector<Type> arguments,
                                       int capture_count, const OpTable& ops) {
  const auto input_count = std::ssize(arguments);
  for (int i = 0; i < rule->argument_count() - capture_count; ++i) arguments.push_back(rule->type(rule->argument(i)));
  const auto build = [&](const Tensors& given) {
    const Tensors cotangents(given.begin() + input_count, given.end());
    const Tensors captured(given.begin() + input_count - capture_count, given.begin() + input_count);
    const Results ruled =
        ApplyToTensors(*ops.Find("StatefulPartitionedCall"), Joined(cotangents, captured), {{"f", rule}}, "rule");
    Tensors gradients(given.begin(), given.begin() + input_count);
    for (int i = 0; i < input_count; ++i) {
      if (const auto found = std::ranges::find(targets, i); found != targets.end()) {
        gradients[i] = ruled[static_cast<int>(found - targets.begin())];
      } else if (TypeOf(given[i]).is_differentiable()) {
        gradients[i] = ApplyToTensors(*ops.Find("ZerosLike"), {given[i]})[0];
      }
    }
    return gradients;
  };
  LG_ASSIGN_OR_RETURN(const auto gradient, Trace(rule->name() + "_for_all", nullptr, arguments, build));
  return gradient->Finish();
}

}  // namespace

absl::Status BindRegisteredRule(GraphBuilder& graph, NodeId id, const RegisteredRule& rule, int read_outputs,
                                const OpTable& ops) {
  Node node = graph.node(id);
  const std::optional<Targets> targets = FindTargets(graph, node, rule, read_outputs);
  if (!targets) return absl::OkStatus();
  LG_ASSIGN_OR_RETURN(const std::optional<Ports> captured, CapturedBy(rule, graph, id, ops));
  if (!captured) return absl::OkStatus();
  node.attrs.Erase(kGradientOpTypeAttr);
  Ports inputs = node.inputs;
  inputs.insert(inputs.end(), captured->begin(), captured->end());

  std::vector<Type> arguments;
  for (Port input : inputs) arguments.push_back(Type::Any(graph.type(input).dtype()));
  LG_ASSIGN_OR_RETURN(const auto function, Trace("custom_gradient", nullptr, arguments, [&](const Tensors& given) {
                        return Reapply(node, {given.data(), node.inputs.size()}).all();
                      }));
  LG_ASSIGN_OR_RETURN(Function gradient,
                      TraceGradient(rule.function, *targets, arguments, static_cast<int>(captured->size()), ops));
  function->set_custom_gradient(std::move(gradient));

  // No derivative is taken of the ops that the rule stands for, which may have none. Higher orders go through what it
  // captures.
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (std::ranges::count(*targets, i) > 0 || !arguments[i].is_differentiable()) continue;
    LG_ASSIGN_OR_RETURN(
        const NodeId stop,
        graph.Add({.name = Text(node.name, "/no_gradient"), .op = ops.Find("StopGradient"), .inputs = {inputs[i]}}));
    inputs[i] = {stop, 0};
  }
  return graph.Replace(id, {.op = ops.Find("StatefulPartitionedCall"),
                            .inputs = std::move(inputs),
                            .control_inputs = node.control_inputs,
                            .attrs = {{"f", function->Finish()}},
                            .location = node.location});
}

}  // namespace loopgrad::internal
