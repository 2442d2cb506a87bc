// Functions that give the derivatives of others, eagerly and in graphs alike.

#ifndef LOOPGRAD_GRAD_H_
#define LOOPGRAD_GRAD_H_

#include <functional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "loopgrad/gradients/gradients.h"
#include "loopgrad/ops/control/nest.h"

namespace loopgrad {
namespace internal {
// `function(xs)`, and its gradients in the form of `xs`.
std::pair<Tensor, Nest> FlatValueAndGrad(const std::function<Tensor(const Nest&)>& function, Nest xs,
                                         const GradientOptions& options);
// `function(xs)` and its tangents, in one form.
std::pair<Nest, Nest> FlatJvp(const std::function<Nest(const Nest&)>& function, Nest xs, const Tensors& tangents,
                              const GradientOptions& options);
// In the form of `xs`.
Nest FlatJacobian(const std::function<Tensor(const Nest&)>& function, Nest xs, const GradientOptions& options);

// What is not itself something to differentiate.
template <typename T>
concept Callable = !std::is_convertible_v<T, Tensor> && !std::is_convertible_v<T, Tensors>;
}  // namespace internal

// A function with the arguments of `function`. It returns the tensor that `function` does, and the gradient of its
// sum by the first argument: a float tensor, or a tuple or vector of those. `options` apply in graphs.
template <typename Function>
auto ValueAndGrad(Function function, const GradientOptions& options = {}) {
  return
      [function = std::move(function), options]<typename X, typename... Others>(const X& x, const Others&... others) {
        using internal::FromNest;
        using internal::ToNest;
        const auto flat = [&](const internal::Nest& xs) -> Tensor {
          return function(FromNest<X>(xs), FromNest<Others>(ToNest(others))...);
        };
        const auto [value, gradients] = internal::FlatValueAndGrad(flat, ToNest(x), options);
        return std::tuple<Tensor, internal::Unnested<X>>(value, FromNest<X>(gradients));
      };
}

// The same for the gradient alone.
template <typename Function>
auto Grad(Function function, const GradientOptions& options = {}) {
  return [both = ValueAndGrad(std::move(function), options)](const auto&... arguments) {
    return std::get<1>(both(arguments...));
  };
}

// A function of `x`, of a tangent in the form of `x`, and of the other arguments of `function`. It returns what
// `function` does, and how that changes as `x` moves along the tangent.
template <internal::Callable Function>
auto Jvp(Function function, const GradientOptions& options = {}) {
  return [function = std::move(function), options]<typename X, typename Tangent, typename... Others>(
             const X& x, const Tangent& tangent, const Others&... others) {
    using internal::FromNest;
    using internal::ToNest;
    using Result = std::invoke_result_t<const Function&, internal::Unnested<X>, internal::Unnested<Others>...>;
    const auto flat = [&](const internal::Nest& xs) {
      return ToNest(function(FromNest<X>(xs), FromNest<Others>(ToNest(others))...));
    };
    const auto [value, change] = internal::FlatJvp(flat, ToNest(x), ToNest(tangent).tensors, options);
    return std::tuple(FromNest<Result>(value), FromNest<Result>(change));
  };
}

// A function with the arguments of `function`, which returns one tensor. It gives the Jacobian of that by each tensor
// of the first argument, in its form.
template <internal::Callable Function>
auto Jacobian(Function function, const GradientOptions& options = {}) {
  return
      [function = std::move(function), options]<typename X, typename... Others>(const X& x, const Others&... others) {
        using internal::FromNest;
        using internal::ToNest;
        const auto flat = [&](const internal::Nest& xs) -> Tensor {
          return function(FromNest<X>(xs), FromNest<Others>(ToNest(others))...);
        };
        return FromNest<X>(internal::FlatJacobian(flat, ToNest(x), options));
      };
}

// The same for the second derivatives of the sum of that tensor, by a first argument that is one tensor.
template <internal::Callable Function>
auto Hessian(Function function, const GradientOptions& options = {}) {
  return Jacobian(Grad(std::move(function), options), options);
}

}  // namespace loopgrad

#endif  // LOOPGRAD_GRAD_H_
