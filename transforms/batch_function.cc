#include "loopgrad/transforms/batch_function.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/control/lost_gradient.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

using Flags = Batcher::Flags;

bool Any(const Flags& flags) { return std::ranges::count(flags, true) > 0; }

Flags Either(Flags a, const Flags& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = a[i] || b[i];
  return a;
}

// `node` for one problem after another.
absl::StatusOr<Tensors> AsMap(const FuncGraph& graph, const Node& node, const Tensors& inputs,
                              const Flags& is_batched) {
  Tensors rows;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_batched[i]) continue;
    if (!graph.type(node.inputs[i]).is_tensor()) return Unimplemented(node.Describe(), " takes a list");
    rows.push_back(inputs[i]);
  }
  if (!std::ranges::all_of(node.outputs, &Type::is_static))
    return Unimplemented(node.Describe(), " has no static shapes");
  const auto one = [&](const Tensors& own, const Tensors& none) {
    Tensors given = inputs;
    for (size_t i = 0, next = 0; i < given.size(); ++i) {
      if (is_batched[i]) given[i] = own[next++];
    }
    return std::pair(none, Reapply(node, given).all());
  };
  return FlatScan(one, {}, rows, {.name = "map"}, node.location.in_this_program()).second;
}

// Null if it has none for those inputs.
Function ExpansionOf(const FuncGraph& graph, const Node& node, const Tensors& inputs, const Flags& is_batched) {
  if (!node.op->expand) return nullptr;
  const auto expansion = Trace(node.name, nullptr, graph.types(node.inputs), [&](Tensors arguments) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const Array* constant = is_batched[i] ? nullptr : ConstantOf(inputs[i]))
        arguments[i] = EagerTensor(*constant);
    }
    return node.op->expand(ExpandContext(arguments, node.attrs));
  });
  return expansion.ok() ? (*expansion)->Finish() : nullptr;
}

}  // namespace

Flags Batcher::Marks::Of(absl::Span<const Port> ports) const {
  Flags flags;
  for (Port port : ports) flags.push_back(batched.contains(port));
  return flags;
}

const Batcher::Marks& Batcher::MarksOf(const Function& function, const Flags& arguments) {
  const auto [entry, is_new] = marks_.try_emplace({function, arguments});
  Marks& marks = entry->second;
  if (!is_new) return marks;
  for (int i = 0; i < function->argument_count(); ++i) {
    if (arguments[i]) marks.batched.insert(function->argument(i));
  }
  for (NodeId id : function->Order()) {
    const Node& node = function->node(id);
    const Flags inputs = marks.Of(node.inputs);
    if (!Any(inputs) || node.op->has(kReadsShapeOnly)) continue;
    Flags outputs = node.op->has(kIdentity) ? inputs : Flags(node.outputs.size(), true);
    if (const auto signature = Signature(node, inputs)) outputs = signature->second;
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (outputs[i]) marks.batched.insert({id, i});
    }
  }
  return marks;
}

std::optional<std::pair<Flags, Flags>> Batcher::Signature(const Node& node, const Flags& inputs) {
  if (!node.op->is_control_flow()) return std::nullopt;
  const auto results = [&](const Function& body, const Flags& arguments) {
    return MarksOf(body, arguments).Of(body->results());
  };
  const bool has_selector = !ControlOp(node).selector().empty();
  Flags arguments(inputs.begin() + (has_selector ? 1 : 0), inputs.end());
  if (node.op->role == Role::kWhile) {
    for (Flags before; before != arguments;)
      before = std::exchange(arguments, Either(arguments, results(WhileOp(node).body(), arguments)));
    return Any(results(WhileOp(node).cond(), arguments)) ? std::nullopt
                                                         : std::optional(std::pair(arguments, arguments));
  }
  if (has_selector && inputs[0]) return std::nullopt;
  Flags outputs(node.outputs.size());
  for (const Function& branch : node.functions()) {
    if (branch->custom_gradient()) return std::nullopt;
    outputs = Either(outputs, results(branch, arguments));
  }
  return std::pair(arguments, outputs);
}

absl::StatusOr<Tensors> Batcher::Apply(const Function& function, const Tensors& arguments, const Flags& is_batched,
                                       const std::map<NodeId, Tensor>& reads) {
  return Walk(function, arguments, is_batched, Flags(function->results().size(), true), reads);
}

// The results that are `wanted` batched are repeated if they must be.
absl::StatusOr<Tensors> Batcher::Walk(const Function& function, const Tensors& arguments, const Flags& is_batched,
                                      const Flags& wanted, const std::map<NodeId, Tensor>& reads) {
  const Marks& marks = MarksOf(function, is_batched);
  Rewriter rewriter(*function);
  rewriter.BindArguments(arguments);
  LG_RETURN_IF_ERROR(rewriter.Visit(function->Order(), [&](NodeId id, const Node& node, const Tensors& inputs) {
    if (reads.contains(id)) return Tensors{reads.at(id)};
    if (!Any(marks.Of(node.inputs))) return CopyNode(id, node, inputs);
    absl::StatusOr<Tensors> outputs = ApplyNode(*function, node, inputs, marks.Of(node.inputs));
    return outputs.ok() ? *std::move(outputs) : Tensors{Tensor(outputs.status())};
  }));
  Tensors results = rewriter.At(function->results());
  for (size_t i = 0; i < results.size(); ++i) {
    const Port result = function->results()[i];
    if (wanted[i] && !marks.batched.contains(result)) results[i] = batch_.Repeat(results[i], function->type(result));
  }
  LG_RETURN_IF_ERROR(FirstError(results));
  return results;
}

absl::StatusOr<Tensors> Batcher::ApplyNode(const FuncGraph& graph, const Node& node, const Tensors& inputs,
                                           const Flags& is_batched) {
  if (node.typing == Typing::kDeferred || HasLostGradient(node)) return Unimplemented("it has ", node.Describe());
  if (node.op->has(kIdentity) || Is(node, "TensorListLength")) return CopyNode(kNoNode, node, inputs);
  if (node.op->has(kReadsShapeOnly)) {
    Tensors known;
    for (const Type& type : node.outputs) {
      if (!type.known_values()) return Unimplemented(node.Describe(), " has no static shape");
      known.push_back(EagerTensor(Array::FromInts(type.dtype(), type.sizes(), *type.known_values())));
    }
    return known;
  }
  if (const auto signature = Signature(node, is_batched)) return ApplyBodies(node, inputs, is_batched, *signature);
  if (node.op->is_control_flow()) return AsMap(graph, node, inputs, is_batched);
  has_gained_ |= IsSharedProduct(graph, node, is_batched);
  if (std::optional<Tensors> outputs = batch_.Apply(graph, node, inputs, is_batched)) return *std::move(outputs);
  const Function expansion = ExpansionOf(graph, node, inputs, is_batched);
  return expansion ? Apply(expansion, inputs, is_batched) : AsMap(graph, node, inputs, is_batched);
}

absl::StatusOr<Tensors> Batcher::ApplyBodies(const Node& node, Tensors inputs, const Flags& is_batched,
                                             const std::pair<Flags, Flags>& signature) {
  const Flags& arguments = signature.first;
  const Flags& outputs = signature.second;
  GraphBuilder& outer = *Context::Current().graph();
  if (node.op->role != Role::kWhile) {
    const absl::Span<const Tensor> operands = ControlOp(node).OperandsAmong<Tensor>(inputs);
    std::vector<std::shared_ptr<GraphBuilder>> branches;
    for (const Function& branch : node.functions()) {
      LG_ASSIGN_OR_RETURN(branches.emplace_back(), Trace(branch->name(), &outer, {}, [&](const Tensors& /*none*/) {
                            absl::StatusOr<Tensors> results =
                                Walk(branch, {operands.begin(), operands.end()}, arguments, outputs);
                            return results.ok() ? *std::move(results) : Tensors{Tensor(results.status())};
                          }));
    }
    inputs.resize(inputs.size() - operands.size());
    return ApplyBranches(node.op->role, outer, branches, inputs, node.name, node.location).all();
  }

  for (size_t i = 0; i < inputs.size(); ++i) {
    if (arguments[i] && !is_batched[i]) inputs[i] = batch_.Repeat(inputs[i], node.outputs[i]);
  }
  LG_RETURN_IF_ERROR(FirstError(inputs));
  LoopBuilder loop(outer, node.name);
  std::vector<Type> types = TypesOf(inputs);
  for (const LoopVariable& variable : WhileOp(node).variables()) {
    Type& type = types[variable.index];
    if (!arguments[variable.index]) {
      type = node.outputs[variable.index];
    } else if (type.is_list()) {
      type = Type::List(type.element(), variable.is_invariant ? type.length() : node.outputs[variable.index].length());
    }
    type = type.WithoutSymbols();
  }
  const LoopBuilder::Group state = loop.AddAll(inputs, types);
  {
    const Context context(loop.cond());
    LG_ASSIGN_OR_RETURN(const Tensors goes_on, Walk(WhileOp(node).cond(), state.in_cond, arguments, {false}));
    loop.SetCondition(goes_on[0]);
  }
  {
    const Context context(loop.body());
    LG_ASSIGN_OR_RETURN(const Tensors next, Walk(WhileOp(node).body(), state.in_body, arguments, outputs));
    loop.SetNext(state, next);
  }
  Attrs attrs;
  if (const Attr* checkpoints = node.attrs.Find(kCheckpointsAttr)) attrs.Set(kCheckpointsAttr, *checkpoints);
  return state.Among(loop.Finish(attrs));
}

}  // namespace loopgrad::internal
