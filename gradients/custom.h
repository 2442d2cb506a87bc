// Functions whose derivative is not that of their steps. States and arguments take the forms of ops/control_flow.h.

#ifndef LOOPGRAD_GRADIENTS_CUSTOM_H_
#define LOOPGRAD_GRADIENTS_CUSTOM_H_

#include <functional>
#include <optional>
#include <source_location>
#include <string>

#include "loopgrad/ops/control/control_flow.h"

namespace loopgrad {

// When FixedPoint stops.
struct FixedPointOptions {
  // It has converged when no element changes by more than this times the largest element, or than this itself. By
  // default 1e-10, or 1e-5 if the state has a float32.
  std::optional<double> tolerance;
  // The run fails if the iteration, or that of a derivative, has not converged after this many steps.
  int maximum_iterations = 1000;
  // Of its loop in the graph.
  std::string name = "fixed_point";
};

namespace internal {
using GradientRule = std::function<Tensors(const Tensors& xs, const Tensors& ys, const Tensors& dys)>;

Tensors FlatCustomGradient(const StateFunction& function, const GradientRule& gradient, const Tensors& arguments,
                           Location location);
Tensors FlatFixedPoint(const StateFunction& function, const Tensors& initial, const FixedPointOptions& options,
                       Location location);
}  // namespace internal

// `y = function(x)`, where `gradient(x, y, dy)` turns a cotangent of `y` into that of `x`; Tensor() stands for zero.
// Both may use tensors from outside, but a derivative by one that `function` uses is an error: make it an argument.
template <typename Function, typename Rule, typename State>
auto CustomGradient(Function function, Rule gradient, const State& x,
                    std::source_location location = std::source_location::current()) {
  using internal::Tensors;
  using In = internal::Flat<State>;
  using Out = internal::Flat<decltype(In::Call(function, {}))>;
  const auto flat = [&](const Tensors& xs) { return internal::Flatten(In::Call(function, xs)); };
  const auto rule = [&](const Tensors& xs, const Tensors& ys, const Tensors& dys) {
    const auto with_dy = [&](const auto&... leading) { return Out::Call(gradient, dys, leading...); };
    const auto with_y = [&](const auto&... leading) { return Out::Call(with_dy, ys, leading...); };
    return internal::Flatten(In::Call(with_y, xs));
  };
  return Out::To(internal::FlatCustomGradient(flat, rule, In::From(x), location));
}

// The floats `x = function(x)`, found by iterating from `initial`. Derivatives by the tensors that `function` uses
// come from the implicit function theorem, and store nothing but `x`.
template <typename Function, typename State>
auto FixedPoint(Function function, const State& initial, const FixedPointOptions& options = {},
                std::source_location location = std::source_location::current()) {
  using Flat = internal::Flat<State>;
  const auto flat = [&](const internal::Tensors& state) { return internal::Flatten(Flat::Call(function, state)); };
  return Flat::To(internal::FlatFixedPoint(flat, Flat::From(initial), options, location));
}

}  // namespace loopgrad

#endif  // LOOPGRAD_GRADIENTS_CUSTOM_H_
