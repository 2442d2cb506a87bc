#include "loopgrad/gradients/differentiate.h"

#include <cstdio>
#include <deque>

#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/sweep.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/shapes_of.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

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
    FuncGraph& graph = *layer.graph;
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

Tensors DeriveInGraph(const Tensors& ys, const Tensors& xs, size_t count,
                      absl::FunctionRef<absl::StatusOr<Tensors>(std::vector<Layer>&)> derive) {
  const auto failed = [&](const absl::Status& error) { return Tensors(count, Tensor(error)); };
  const Tensors all = Joined(ys, xs);
  if (const absl::Status error = FirstError(all); !error.ok()) return failed(error);
  FuncGraph* graph = TargetGraph(all);
  if (graph == nullptr) return failed(InvalidArgument("only tensors of a graph can be differentiated without a tape"));
  if (graph->finished())
    return failed(InvalidArgument("the tensors have escaped from the body ", Quoted(graph->name())));
  absl::StatusOr<std::vector<Layer>> layers = AnalyseLayers(*graph, AsCaptured(ys), AsCaptured(xs));
  if (!layers.ok()) return failed(layers.status());

  const SpecializationCache cache;
  std::deque<FuncGraph::Transaction> transactions;
  for (const Layer& layer : *layers) transactions.emplace_back(*layer.graph);
  std::optional<Context> context;
  if (Context::Current().graph() != graph) context.emplace(graph);
  // Derivative nodes are called after their forward nodes, and a prefix would make that name another node's.
  std::string prefix = std::exchange(Context::Current().name_prefix, "");
  absl::StatusOr<Tensors> results = derive(*layers);
  Context::Current().name_prefix = std::move(prefix);
  if (!results.ok()) return failed(results.status());
  for (Tensor& result : *results) {
    const absl::StatusOr<Port> port = graph->Import(result);
    if (!port.ok()) return failed(port.status());
    result = TensorAt(*graph, *port);
  }
  if (!graph->status().ok()) return failed(graph->status());
  for (FuncGraph::Transaction& transaction : transactions) transaction.Commit();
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

Tensors Differentiate(const Tensors& ys, const Tensors& xs, const Tensors& cotangents, const GradientOptions& options,
                      Explanation* explanation) {
  GradientJob job{options};
  Tensors gradients = DeriveInGraph(ys, xs, xs.size(), [&](std::vector<Layer>& layers) {
    return SweepLayers(layers, AsCaptured(ys), AsCaptured(xs), cotangents, job);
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
    const Tensors gradients = Differentiate(ys, xs, cotangents);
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
  return internal::Differentiate({y}, xs, {Tensor()}, options);
}

std::vector<Tensor> Vjp(const std::vector<Tensor>& ys, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& cotangents, const GradientOptions& options) {
  if (const absl::Status error = internal::FirstError(cotangents); !error.ok()) return {xs.size(), Tensor(error)};
  return internal::Differentiate(ys, xs, cotangents, options);
}

absl::StatusOr<Explanation> Explain(const Tensor& y, const std::vector<Tensor>& xs, const GradientOptions& options) {
  // These are never committed, so they undo the gradient.
  std::deque<internal::FuncGraph::Transaction> undo;
  internal::FuncGraph* graph = internal::TargetGraph({y});
  for (auto layer = graph ? graph->shared_from_this() : nullptr; layer; layer = layer->parent())
    undo.emplace_back(*layer);
  Explanation explanation;
  LG_RETURN_IF_ERROR(internal::FirstError(internal::Differentiate({y}, xs, {Tensor()}, options, &explanation)));
  return explanation;
}

}  // namespace loopgrad
