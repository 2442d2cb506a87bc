// The forms that the state of a loop, and the results of a branch or a call, may take.

#ifndef LOOPGRAD_OPS_CONTROL_STATE_H_
#define LOOPGRAD_OPS_CONTROL_STATE_H_

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "loopgrad/graph/tensor.h"

namespace loopgrad::internal {

using Tensors = std::vector<Tensor>;

// Between a `State` and a flat list. `Type` is the State with tensors in the place of numbers, and `Call` passes
// a list to a function in the way that users write it for that State. This one is for a tensor or a number.
template <typename State>
struct Flat {
  using Type = Tensor;

  static Tensors From(const State& state) { return {Operand(state).tensor()}; }
  static Type To(const Tensors& flat) { return flat.front(); }
  template <typename F, typename... Leading>
  static auto Call(F& f, const Tensors& flat, const Leading&... leading) {
    return f(leading..., flat.front());
  }
};

template <>
struct Flat<Tensors> {
  using Type = Tensors;

  static Tensors From(const Tensors& state) { return state; }
  static Type To(const Tensors& flat) { return flat; }
  template <typename F, typename... Leading>
  static auto Call(F& f, const Tensors& flat, const Leading&... leading) {
    return f(leading..., flat);
  }
};

// A tuple's elements are separate arguments.
template <typename... Elements>
struct Flat<std::tuple<Elements...>> {
  template <typename>
  using AsTensor = Tensor;
  using Type = std::tuple<AsTensor<Elements>...>;

  static Tensors From(const std::tuple<Elements...>& state) {
    return std::apply([](const auto&... element) { return Tensors{Operand(element).tensor()...}; }, state);
  }
  // After an error the list may be short, and its first tensor stands for all.
  static Type To(const Tensors& flat) {
    return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return Type{flat[kIndex < flat.size() ? kIndex : 0]...};
    }(std::index_sequence_for<Elements...>());
  }
  template <typename F, typename... Leading>
  static auto Call(F& f, const Tensors& flat, const Leading&... leading) {
    return std::apply([&](const auto&... element) { return f(leading..., element...); }, To(flat));
  }
};

template <typename State>
Tensors Flatten(const State& state) {
  return Flat<State>::From(state);
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_CONTROL_STATE_H_
