// The forms that arguments, results and the state of a loop may take, and their flat lists.

#ifndef LOOPGRAD_OPS_CONTROL_NEST_H_
#define LOOPGRAD_OPS_CONTROL_NEST_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "loopgrad/graph/tensor.h"

namespace loopgrad::internal {

using Tensors = std::vector<Tensor>;

// Tensors and numbers in any nest of tuples, pairs and vectors of tensors, laid flat.
struct Nest {
  std::vector<Tensor> tensors;
  // The length of each vector.
  std::vector<int64_t> lengths;
};

// Hands out the parts of a Nest in order. After an error that may be short, and its first tensor stands for all.
class NestReader {
 public:
  explicit NestReader(const Nest& nest) : nest_(nest) {}

  Tensor NextTensor() { return nest_.tensors[next_tensor_ < nest_.tensors.size() ? next_tensor_++ : 0]; }
  int64_t NextLength() {
    if (next_length_ < nest_.lengths.size()) return nest_.lengths[next_length_++];
    return nest_.tensors.empty() ? 0
                                 : std::max<int64_t>(std::ssize(nest_.tensors) - static_cast<int64_t>(next_tensor_), 1);
  }

 private:
  const Nest& nest_;
  size_t next_tensor_ = 0;
  size_t next_length_ = 0;
};

// Between a `T` and a Nest. What is read has tensors in the place of numbers. This one is for a tensor or a number.
template <typename T>
struct Nested {
  static void Write(const T& value, Nest& nest) { nest.tensors.push_back(Operand(value).tensor()); }
  static Tensor Read(NestReader& reader) { return reader.NextTensor(); }
};

template <>
struct Nested<std::vector<Tensor>> {
  static void Write(const std::vector<Tensor>& tensors, Nest& nest) {
    nest.lengths.push_back(std::ssize(tensors));
    nest.tensors.insert(nest.tensors.end(), tensors.begin(), tensors.end());
  }
  static std::vector<Tensor> Read(NestReader& reader) {
    std::vector<Tensor> tensors(reader.NextLength());
    for (Tensor& tensor : tensors) tensor = reader.NextTensor();
    return tensors;
  }
};

template <typename T>
using Unnested = decltype(Nested<std::decay_t<T>>::Read(std::declval<NestReader&>()));

template <template <typename...> typename Tuple, typename... Elements>
struct NestedTuple {
  static void Write(const Tuple<Elements...>& tuple, Nest& nest) {
    std::apply([&](const Elements&... element) { (Nested<std::decay_t<Elements>>::Write(element, nest), ...); }, tuple);
  }
  static auto Read([[maybe_unused]] NestReader& reader) {
    return Tuple<Unnested<Elements>...>{Nested<std::decay_t<Elements>>::Read(reader)...};
  }
};

template <typename... Elements>
struct Nested<std::tuple<Elements...>> : NestedTuple<std::tuple, Elements...> {};

template <typename First, typename Second>
struct Nested<std::pair<First, Second>> : NestedTuple<std::pair, First, Second> {};

template <typename... Ts>
Nest ToNest(const Ts&... values) {
  Nest nest;
  (Nested<Ts>::Write(values, nest), ...);
  return nest;
}

template <typename T>
Unnested<T> FromNest(const Nest& nest) {
  NestReader reader(nest);
  return Nested<std::decay_t<T>>::Read(reader);
}

// The arguments that a function gets for `value`: the elements of a tuple or a pair, and else itself.
template <typename T>
auto Spread(T value) {
  if constexpr (requires { std::tuple_size<T>::value; }) {
    return std::tuple_cat(std::move(value));
  } else {
    return std::tuple<T>(std::move(value));
  }
}

template <typename F, typename Arguments>
inline constexpr bool kTakes = false;
template <typename F, typename... Arguments>
inline constexpr bool kTakes<F, std::tuple<Arguments...>> = std::is_invocable_v<F&, const Arguments&...>;

// Calls the user's `function` on all of `values`, each spread. If it cannot be, an `Instead` spares further errors.
template <typename Instead = Tensor, typename F, typename... Ts>
auto CallSpread(F& function, Ts... values) {
  const auto arguments = std::tuple_cat(Spread(std::move(values))...);
  constexpr bool kFits = kTakes<F, std::remove_const_t<decltype(arguments)>>;
  static_assert(kFits,
                "the function needs an argument for the index or the row, if any, and for each part of the state");
  if constexpr (kFits) {
    return std::apply(function, arguments);
  } else {
    return Instead();
  }
}

// The lengths of the vectors in the values of one form, such as a loop's states, between those and flat lists.
class Layout {
 public:
  template <typename T>
  Tensors Flatten(const T& value) {
    return Check(ToNest(value));
  }
  template <typename T>
  Unnested<T> Read(Tensors flat) const {
    return FromNest<T>({std::move(flat), lengths_});
  }

 private:
  // The first nest sets the lengths. One that shares out as many tensors otherwise gives errors.
  Tensors Check(Nest nest);

  std::vector<int64_t> lengths_;
  size_t count_ = 0;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_CONTROL_NEST_H_
