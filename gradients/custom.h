// Functions whose derivative is not that of their steps. States and arguments take the forms of Scan and While.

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
  internal::Layout in;
  internal::Layout out;
  const auto call = [&](const Tensors& xs) { return internal::CallSpread(function, in.Read<State>(xs)); };
  using Y = decltype(call({}));
  const auto flat = [&](const Tensors& xs) { return out.Flatten(call(xs)); };
  const auto rule = [&](const Tensors& xs, const Tensors& ys, const Tensors& dys) {
    return in.Flatten(internal::CallSpread(gradient, in.Read<State>(xs), out.Read<Y>(ys), out.Read<Y>(dys)));
  };
  return out.Read<Y>(internal::FlatCustomGradient(flat, rule, in.Flatten(x), location));
}

// The floats `x = function(x)`, found by iterating from `initial`. Derivatives by the tensors that `function` uses
// come from the implicit function theorem, and store nothing but `x`.
template <typename Function, typename State>
auto FixedPoint(Function function, const State& initial, const FixedPointOptions& options = {},
                std::source_location location = std::source_location::current()) {
  internal::Layout state;
  const auto step = [&](const internal::Tensors& flat) {
    return state.Flatten(internal::CallSpread(function, state.Read<State>(flat)));
  };
  return state.Read<State>(internal::FlatFixedPoint(step, state.Flatten(initial), options, location));
}

// `solution`, with the derivatives that the implicit function theorem gives it as a zero of `residual`, by the tensors
// which that uses. How it was found does not count. `solve(x, dx)` is the `u` for which the transposed Jacobian of
// `residual` at `x`, times `u`, is `dx`. Higher orders go through `solve`.
Tensor Implicit(const std::function<Tensor(const Tensor& x)>& residual, const Tensor& solution,
                const std::function<Tensor(const Tensor& x, const Tensor& dx)>& solve,
                std::source_location location = std::source_location::current());

}  // namespace loopgrad

#endif  // LOOPGRAD_GRADIENTS_CUSTOM_H_
