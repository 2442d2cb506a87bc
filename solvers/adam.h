// Adam (Kingma and Ba, 2015), for weights that are a tensor, or a nest of tuples, pairs and vectors of tensors.

#ifndef LOOPGRAD_SOLVERS_ADAM_H_
#define LOOPGRAD_SOLVERS_ADAM_H_

#include <concepts>
#include <tuple>
#include <utility>
#include <vector>

#include "loopgrad/core.h"

namespace loopgrad {

struct AdamOptions {
  // It may be a tensor, as for a schedule.
  Operand learning_rate = 1e-3;
  // How much of the mean gradient, and of its mean square, each step keeps.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

namespace internal::solvers {

// The nest like `first` of what `function` makes of its tensors and of those of `others` at the same places.
template <typename Function, typename Nest, typename... Others>
Nest AtEachTensor(const Function& function, const Nest& first, const Others&... others) {
  if constexpr (std::same_as<Nest, Tensor>) {
    return function(first, others...);
  } else if constexpr (std::same_as<Nest, std::vector<Tensor>>) {
    Nest results(first.size(), Tensor(absl::InvalidArgumentError("Adam needs a gradient for each weight")));
    for (size_t i = 0; i < first.size() && ((others.size() == first.size()) && ...); ++i)
      results[i] = function(first[i], others[i]...);
    return results;
  } else {
    const auto at = [&]<size_t kIndex>() {
      return AtEachTensor(function, std::get<kIndex>(first), std::get<kIndex>(others)...);
    };
    return [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
      return Nest { at.template operator()<kIndices>()... };
    }(std::make_index_sequence<std::tuple_size_v<Nest>>());
  }
}

}  // namespace internal::solvers

// What Adam remembers: the means of the gradients and of their squares, and the number of steps. A loop can carry it.
template <typename Weights>
using AdamMoments = std::tuple<Weights, Weights, Tensor>;

// Those before the first step.
template <typename Weights>
AdamMoments<Weights> AdamStart(const Weights& weights) {
  const Weights zeros = internal::solvers::AtEachTensor([](const Tensor& x) { return ZerosLike(x); }, weights);
  return {zeros, zeros, Constant(0)};
}

// The next weights and moments.
template <typename Weights>
std::tuple<Weights, AdamMoments<Weights>> AdamStep(const Weights& weights, const Weights& gradients,
                                                   const AdamMoments<Weights>& moments,
                                                   const AdamOptions& options = {}) {
  using internal::solvers::AtEachTensor;
  const Tensor steps = std::get<2>(moments) + 1;
  const Weights means =
      AtEachTensor([&](const Tensor& mean, const Tensor& g) { return options.beta1 * mean + (1 - options.beta1) * g; },
                   std::get<0>(moments), gradients);
  const Weights squares = AtEachTensor(
      [&](const Tensor& mean, const Tensor& g) { return options.beta2 * mean + (1 - options.beta2) * (g * Conj(g)); },
      std::get<1>(moments), gradients);
  const auto move = [&](const Tensor& weight, const Tensor& mean, const Tensor& square) {
    // The means started from zero, and are short by this much.
    const auto reach = [&](double beta) { return Cast(1 - Pow(beta, Cast(steps, kFloat64)), weight.dtype()); };
    return weight - options.learning_rate / reach(options.beta1) * mean /
                        (Sqrt(square / reach(options.beta2)) + options.epsilon);
  };
  return {AtEachTensor(move, weights, means, squares), {means, squares, steps}};
}

}  // namespace loopgrad

#endif  // LOOPGRAD_SOLVERS_ADAM_H_
