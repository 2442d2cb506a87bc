#include "loopgrad/gradients/differentiate.h"

#include <algorithm>
#include <cstdio>
#include <deque>
#include <optional>
#include <ranges>
#include <string>
#include <utility>

#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/sweep.h"
#include "loopgrad/gradients/tie_regions.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/lost_gradient.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/baked_constants.h"

namespace loopgrad {
namespace internal {
namespace {

bool IsHandle(const Tensor& x) { return TypeOf(x).is_resource(); }

bool IsVariedWrite(const FuncGraph& graph, NodeId id, const Activity& activity) {
  const Node& node = graph.node(id);
  return activity.IsVaried(id) && !IsPure(node) && !EffectsOf(graph, node).written.empty();
}

bool IsVariedDecomposition(const FuncGraph& graph, NodeId id, const Activity& activity) {
  return activity.IsVaried(id) && IsSpectral(*graph.node(id).op);
}

bool HasNode(const std::vector<Layer>& layers, NodeTest test) {
  return std::ranges::any_of(layers,
                             [&](const Layer& layer) { return !FindNode(*layer.graph, layer.activity, test).empty(); });
}

absl::Status RefuseLostGradients(const Layer& layer) {
  const auto is_on_the_way = [](const FuncGraph& graph, NodeId id, const Activity& activity) {
    const Node& node = graph.node(id);
    if (!HasLostGradient(node)) return false;
    return std::ranges::any_of(std::views::iota(0, static_cast<int>(node.outputs.size())),
                               [&](int i) { return activity.IsVaried(id) && activity.IsUseful({id, i}); });
  };
  const std::vector<const Node*> path = FindNode(*layer.graph, layer.activity, is_on_the_way);
  if (path.empty()) return absl::OkStatus();
  absl::Status error = absl::FailedPreconditionError(
      "its custom gradient was Python code, which the file does not hold in a usable form. A SavedModel does for most "
      "such rules; or, "
      "to differentiate the forward ops, pass --ignore-custom-gradients (GradientOptions::ignore_custom_gradients)");
  for (const Node* node : std::views::reverse(path)) error = NodeError(*node, {}, error);
  return error;
}

// A body that is being built may yet write the variable, and may be a loop's, so what it reads is not known to be what
// was written outside. For the handles among `xs` that does not matter: they stand for the values that it starts with.
absl::Status RefuseWritesOutside(GraphBuilder& graph, const Derivation& derivation) {
  Tensors values = derivation.xs;
  std::erase_if(values, IsHandle);
  LG_ASSIGN_OR_RETURN(const std::vector<Layer> layers, AnalyseLayers(graph, derivation.ys, values));
  for (size_t k = 1; k < layers.size(); ++k) {
    const Layer& inner = layers[k - 1];
    for (const GraphBuilder::Capture& capture : inner.graph->captures()) {
      const Type& type = layers[k].graph->type(capture.outer);
      if (!type.is_resource() || !inner.activity.IsUseful({capture.argument, 0})) continue;
      const auto writes_it = [&](const FuncGraph& in, NodeId id, const Activity& activity) {
        return IsVariedWrite(in, id, activity) && EffectsOf(in, in.node(id)).MayWrite(type.variable());
      };
      if (FindNode(*layers[k].graph, layers[k].activity, writes_it).empty()) continue;
      return Unimplemented("a derivative inside a body cannot follow a value that was written to the variable ",
                           Quoted(type.variable()), " outside it; read the variable outside too");
    }
  }
  return absl::OkStatus();
}

// The nodes of each layer that `ys` need, innermost first.
std::vector<std::vector<NodeId>> RootsOf(const std::vector<Layer>& layers, const Tensors& ys) {
  std::vector<std::vector<NodeId>> roots(layers.size());
  for (size_t k = 0; k < layers.size(); ++k) {
    for (const Tensor& y : ys) {
      if (GraphOf(y) == layers[k].graph.get()) roots[k].push_back(PortOf(y).node);
    }
    if (k + 1 == layers.size()) break;
    const std::vector<bool> needed = layers[k].graph->Needed(roots[k]);
    for (const auto& [outer, argument] : layers[k].graph->captures()) {
      if (needed[argument]) roots[k + 1].push_back(outer.node);
    }
  }
  return roots;
}

// A gradient inside a body goes on through the graphs that it captures from, with all of its nodes in the body.
absl::StatusOr<Tensors> SweepLayers(std::vector<Layer>& layers, Tensors ys, const Tensors& xs, Tensors cotangents,
                                    GradientJob& job) {
  if (cotangents.size() != ys.size()) {
    return InvalidArgument(ys.size(), " tensors need as many cotangents, but there are ", cotangents.size());
  }
  for (size_t i = 0; i < ys.size(); ++i) {
    LG_ASSIGN_OR_RETURN(cotangents[i],
                        FitDerivative(cotangents[i].defined() ? cotangents[i] : FilledAs(ys[i], 1), ys[i]));
  }
  Tensors gradients(xs.size());
  for (Layer& layer : layers) {
    GraphBuilder& graph = *layer.graph;
    Frame frame{.job = job, .forward = graph, .backward = *layers[0].graph, .activity = layer.activity};
    Sweep sweep(frame, layer.sources);
    for (size_t i = 0; i < ys.size(); ++i) {
      if (GraphOf(ys[i]) == &graph) sweep.Add(PortOf(ys[i]), cotangents[i]);
    }
    LG_RETURN_IF_ERROR(sweep.Run());
    for (size_t i = 0; i < xs.size(); ++i) {
      if (GraphOf(xs[i]) == &graph) gradients[i] = sweep.Sum(PortOf(xs[i]));
    }
    for (const auto& [outer, argument] : graph.captures()) {
      ys.push_back(TensorAt(*graph.parent(), outer));
      cotangents.push_back(sweep.Sum({argument, 0}));
    }
  }
  for (size_t i = 0; i < xs.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = ZerosOf(xs[i]);
  }
  return gradients;
}

}  // namespace

absl::StatusOr<std::vector<Layer>> Prepare(GraphBuilder& graph, Derivation& derivation) {
  LG_ASSIGN_OR_RETURN(std::vector<Layer> layers, AnalyseLayers(graph, derivation.ys, derivation.xs));
  if (derivation.is_prepared) return layers;
  if (HasNode(layers, IsVariedDecomposition)) {
    for (const Layer& layer : layers) {
      const auto is_active = [&](NodeId id) { return layer.activity.HasActiveOutput(*layer.graph, id); };
      LG_RETURN_IF_ERROR(InlineCallsAroundTies(*layer.graph, is_active));
    }
    LG_ASSIGN_OR_RETURN(layers, AnalyseLayers(graph, derivation.ys, derivation.xs));
  }
  const bool varies_a_write = HasNode(layers, IsVariedWrite);
  if (!varies_a_write && std::ranges::none_of(derivation.xs, IsHandle)) return layers;
  const std::vector<std::vector<NodeId>> roots = RootsOf(layers, derivation.ys);
  for (size_t k = 0; k < layers.size(); ++k) {
    LG_ASSIGN_OR_RETURN(derivation.xs, FollowVariables(*layers[k].graph, roots[k], std::move(derivation.xs),
                                                       k == 0 ? derivation.watching : nullptr));
  }
  if (varies_a_write && layers.size() > 1) LG_RETURN_IF_ERROR(RefuseWritesOutside(graph, derivation));
  return AnalyseLayers(graph, derivation.ys, derivation.xs);
}

Tensors DeriveInGraph(Derivation derivation, size_t count, Derive derive) {
  const auto failed = [&](const absl::Status& error) { return Tensors(count, Tensor(error)); };
  const Tensors all = Joined(derivation.ys, derivation.xs);
  if (const absl::Status error = FirstError(all); !error.ok()) return failed(error);
  GraphBuilder* graph = TargetGraph(all);
  if (graph == nullptr) return failed(InvalidArgument("only tensors of a graph can be differentiated without a tape"));
  if (graph->finished()) {
    return failed(InvalidArgument("the tensors have escaped from the body ", Quoted(graph->name())));
  }
  derivation.ys = AsCaptured(std::move(derivation.ys));
  derivation.xs = AsCaptured(std::move(derivation.xs));

  const SpecializationCache cache;
  std::deque<GraphBuilder::Transaction> transactions;
  GraphBuilder* top = graph;
  int64_t outside = std::ssize(derivation.xs);
  for (auto layer = graph->shared_from_this(); layer; layer = layer->parent()) {
    if (transactions.empty() || outside > 0) transactions.emplace_back(*layer);
    outside -= std::ranges::count(derivation.xs, layer.get(), GraphOf);
    top = layer.get();
  }
  std::optional<Context> context;
  if (Context::Current().graph() != graph) context.emplace(graph);
  const auto run = [&]() -> absl::StatusOr<Tensors> {
    LG_ASSIGN_OR_RETURN(std::vector<Layer> layers, Prepare(*graph, derivation));
    for (size_t k = 0; k < layers.size() && !derivation.options.ignore_custom_gradients; ++k) {
      LG_RETURN_IF_ERROR(RefuseLostGradients(layers[k]));
    }
    const std::vector<NodeId> baked = FindBakedConstants(*graph, derivation.ys);
    LG_ASSIGN_OR_RETURN(Tensors results, derive(layers, derivation));
    for (Tensor& result : results) {
      LG_ASSIGN_OR_RETURN(const Port port, graph->Import(result));
      result = TensorAt(*graph, port);
    }
    LG_RETURN_IF_ERROR(graph->status());
    LG_RETURN_IF_ERROR(MarkBakedConstants(*top, baked));
    return results;
  };
  // Derivative nodes are called after their forward nodes, and a prefix would make that name another node's.
  std::string prefix = std::exchange(Context::Current().name_prefix, "");
  absl::StatusOr<Tensors> results = CatchOutOfMemory(run);
  Context::Current().name_prefix = std::move(prefix);
  if (!results.ok()) return failed(results.status());
  for (GraphBuilder::Transaction& transaction : transactions) transaction.Commit();
  return *std::move(results);
}

absl::StatusOr<Tensor> FitDerivative(const Tensor& derivative, const Tensor& value) {
  LG_RETURN_IF_ERROR(derivative.status());
  const Type wanted = DerivativeType(TypeOf(value));
  if (!Merge(wanted, TypeOf(derivative))) {
    return InvalidArgument(derivative, " cannot be a cotangent or a tangent of ", value, ": it must be ", wanted);
  }
  // Where the shapes are not known to agree, a wrong one must fail rather than broadcast.
  return wanted.is_tensor() && !wanted.SameShape(TypeOf(derivative)) ? ReshapeAs(derivative, value) : derivative;
}

Tensors Differentiate(Derivation derivation, const Tensors& cotangents, Explanation* explanation) {
  GradientJob job{derivation.options};
  const size_t count = derivation.xs.size();
  Tensors gradients =
      DeriveInGraph(std::move(derivation), count, [&](std::vector<Layer>& layers, const Derivation& prepared) {
        return SweepLayers(layers, prepared.ys, prepared.xs, cotangents, job);
      });
  if (explanation) {
    *explanation = std::move(job.explanation);
  } else {
    for (const std::string& text : job.explanation.warnings)
      std::fprintf(stderr, "loopgrad: warning: %s\n", text.c_str());
  }
  return gradients;
}

absl::StatusOr<Function> GradientFunction(const Function& function, absl::Span<const Type> inputs) {
  if (function->custom_gradient()) return function->custom_gradient();
  const auto build = [&](const Tensors& arguments) {
    const auto first_cotangent = arguments.begin() + function->argument_count();
    Tensors results(arguments.begin(), first_cotangent);
    const Tensors outputs = ApplyOp("PartitionedCall", AsOperands(results), {{"f", function}}).all();
    Tensors ys;
    Tensors cotangents;
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (outputs[i].ok() && !TypeOf(outputs[i]).is_differentiable()) continue;
      ys.push_back(outputs[i]);
      cotangents.push_back(first_cotangent[i]);
    }
    Tensors xs = results;
    std::erase_if(xs, [](const Tensor& x) { return !TypeOf(x).is_differentiable(); });
    const Tensors gradients = Differentiate({ys, xs}, cotangents);
    auto next = gradients.begin();
    for (Tensor& result : results) result = TypeOf(result).is_differentiable() ? *next++ : ZerosOf(result);
    return results;
  };
  LG_ASSIGN_OR_RETURN(const auto gradient, Trace(function->name() + "_grad", nullptr, inputs, build));
  return gradient->Finish();
}

}  // namespace internal

Tensor Gradient(const Tensor& y, const Tensor& x, const GradientOptions& options) {
  return Gradients(y, {x}, options)[0];
}

std::vector<Tensor> Gradients(const Tensor& y, const std::vector<Tensor>& xs, const GradientOptions& options) {
  return internal::Differentiate({{y}, xs, options}, {Tensor()});
}

std::vector<Tensor> Vjp(const std::vector<Tensor>& ys, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& cotangents, const GradientOptions& options) {
  if (const absl::Status error = internal::FirstError(cotangents); !error.ok()) return {xs.size(), Tensor(error)};
  return internal::Differentiate({ys, xs, options}, cotangents);
}

absl::StatusOr<Explanation> Explain(const Tensor& y, const std::vector<Tensor>& xs, const GradientOptions& options) {
  // These are never committed, so they undo the gradient.
  std::deque<internal::GraphBuilder::Transaction> undo;
  internal::GraphBuilder* graph = internal::TargetGraph({y});
  for (auto layer = graph ? graph->shared_from_this() : nullptr; layer; layer = layer->parent())
    undo.emplace_back(*layer);
  Explanation explanation;
  LG_RETURN_IF_ERROR(internal::FirstError(internal::Differentiate({{y}, xs, options}, {Tensor()}, &explanation)));
  return explanation;
}

}  // namespace loopgrad
