// The builder of CustomGradient. In a file, a gradient function sees only its function's arguments, not its results.
// So the value is computed by a plain call, and then passes through a second one that carries the gradient:
//
//   y = custom_gradient(x, StopGradient(value(x)), PreventGradient(what value captures), what the gradient captures)

#include "loopgrad/gradients/custom.h"
#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/retype.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

Tensors CapturesOf(const GraphBuilder& body) {
  Tensors captured;
  for (const GraphBuilder::Capture& capture : body.captures())
    captured.push_back(TensorAt(*body.parent(), capture.outer));
  return captured;
}

// Appends the cotangent of `argument` to the results of `gradient`, the current graph.
absl::Status Return(GraphBuilder& gradient, const Tensor& argument, Tensor cotangent) {
  if (!TypeOf(argument).is_differentiable()) {
    cotangent = argument;  // Never read.
  } else {
    LG_ASSIGN_OR_RETURN(cotangent, FitDerivative(cotangent.defined() ? cotangent : ZerosOf(argument), argument));
  }
  return gradient.AddResults({cotangent});
}

// The gradient function of a call on `inputs`: `xs` arguments, `ys` results, and others. Appends what it captures.
absl::StatusOr<Function> TraceGradient(const GradientRule& rule, GraphBuilder& outer, size_t xs, size_t ys,
                                       Tensors& inputs) {
  const std::shared_ptr<GraphBuilder> gradient = GraphBuilder::Create("custom_gradient_grad", &outer);
  const Context context(gradient.get());
  Tensors arguments;
  for (const Tensor& input : inputs) arguments.push_back(TensorAt(*gradient, gradient->AddArgument(TypeOf(input))));
  const auto first_y = arguments.begin() + static_cast<ptrdiff_t>(xs);
  const Tensors y(first_y, first_y + static_cast<ptrdiff_t>(ys));
  Tensors dy;
  for (const Tensor& result : y) {
    dy.push_back(TensorAt(*gradient, gradient->AddArgument(DerivativeType(TypeOf(result)), "cotangent")));
  }
  const Tensors dx = rule({arguments.begin(), first_y}, y, dy);
  LG_RETURN_IF_ERROR(gradient->status());
  for (const Tensor& cotangent : dx) {
    if (cotangent.defined()) LG_RETURN_IF_ERROR(cotangent.status());
  }
  if (dx.size() != xs) return InvalidArgument("has ", xs, " arguments, but the gradient returns ", dx.size());
  for (size_t i = 0; i < xs; ++i) LG_RETURN_IF_ERROR(Return(*gradient, arguments[i], dx[i]));

  inputs = Joined(std::move(inputs), CapturesOf(*gradient));
  for (const GraphBuilder::Capture& capture : gradient->captures()) {
    arguments.push_back(TensorAt(*gradient, {capture.argument, 0}));
  }
  for (size_t i = xs; i < arguments.size(); ++i) LG_RETURN_IF_ERROR(Return(*gradient, arguments[i], {}));
  std::vector<NodeId> order;
  for (const Tensor& argument : Joined(arguments, dy)) order.push_back(PortOf(argument).node);
  gradient->set_arguments(std::move(order));
  return gradient->Finish();
}

// The backward pass runs later, when the variables that `gradient` reads may hold other values. So the call reads them.
absl::StatusOr<Function> ReadBeforehand(const Function& gradient, Tensors& inputs) {
  if (!gradient->effects().reads_state || !gradient->effects().written.empty()) return gradient;
  for (Tensor& input : inputs) {
    const Type type = TypeOf(input);
    if (!type.is_resource() || !type.element().is_tensor()) continue;
    input = Op("ReadVariableOp", {input}, {{"dtype", type.element().dtype()}});
  }
  return WithValuesForHandles(*gradient);
}

absl::StatusOr<Tensors> Build(const StateFunction& function, const GradientRule& rule, const Tensors& xs,
                              GraphBuilder& outer, const std::string& where) {
  LG_ASSIGN_OR_RETURN(const auto value, Trace("custom_value", &outer, TypesOf(xs), function));
  const Tensors captured = CapturesOf(*value);
  const Results ys = ApplyBranches(Role::kCall, outer, {value}, xs, "custom_value");
  LG_RETURN_IF_ERROR(ys.status());
  const size_t count = value->results().size();
  Tensors inputs = xs;
  for (const Tensor& y : ys.all()) inputs.push_back(Op("StopGradient", {y}));
  for (const Tensor& capture : captured) {
    if (!TypeOf(capture).is_differentiable()) continue;
    const std::string message = Text(where, " captures ", Quoted(capture.name()), "; make that an argument");
    inputs.push_back(Op("PreventGradient", {capture}, {{"message", message}}));
  }
  LG_ASSIGN_OR_RETURN(Function gradient, TraceGradient(rule, outer, xs.size(), count, inputs));
  LG_ASSIGN_OR_RETURN(gradient, ReadBeforehand(gradient, inputs));

  const auto hand_on = [&](const Tensors& arguments) {
    Tensors results;
    for (size_t i = 0; i < count; ++i) results.push_back(Op("StopGradient", {arguments[xs.size() + i]}));
    return results;
  };
  LG_ASSIGN_OR_RETURN(const auto carrier, Trace("custom_gradient", &outer, TypesOf(inputs), hand_on));
  carrier->set_custom_gradient(std::move(gradient));
  const Results results = ApplyBranches(Role::kCall, outer, {carrier}, inputs, "custom_gradient");
  LG_RETURN_IF_ERROR(results.status());
  return results.all();
}

}  // namespace

Tensors FlatCustomGradient(const StateFunction& function, const GradientRule& gradient, const Tensors& arguments,
                           Location location) {
  GraphBuilder* outer = TargetGraph(arguments);
  if (outer == nullptr) {
    Recorder* recorder = Context::Current().listening_recorder();
    const auto build = [&](const Tensors& xs) { return FlatCustomGradient(function, gradient, xs, location); };
    return recorder ? recorder->CallTraced(build, arguments) : function(arguments);
  }
  if (const absl::Status error = FirstError(arguments); !error.ok()) return {Fail(error)};
  std::optional<Context> in_graph;
  if (Context::Current().graph() != outer) in_graph.emplace(outer);
  const std::string where = Text("CustomGradient at ", location.file_name(), ":", location.line());
  absl::StatusOr<Tensors> results = Build(function, gradient, arguments, *outer, where);
  return results.ok() ? *std::move(results) : Tensors{Fail(WithContext(results.status(), where))};
}

}  // namespace loopgrad::internal
