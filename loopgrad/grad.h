// Functions that give the gradients of others, eagerly and in graphs alike.

#ifndef LOOPGRAD_GRAD_H_
#define LOOPGRAD_GRAD_H_

#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "loopgrad/gradients/gradients.h"
#include "loopgrad/ops/control/nest.h"

namespace loopgrad {
namespace internal {
// `function(xs)`, and its gradients in the form of `xs`.
std::pair<Tensor, Nest> FlatValueAndGrad(const std::function<Tensor(const Nest&)>& function, Nest xs,
                                         const GradientOptions& options);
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

}  // namespace loopgrad

#endif  // LOOPGRAD_GRAD_H_
