#include "loopgrad/gradients/differentiate.h"

#include <cstdio>
#include <deque>

#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/sweep.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/array/shapes_of.h"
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
