// The forms that the arguments and results of Jit and Grad may take, and their flat lists.

#ifndef LOOPGRAD_NEST_H_
#define LOOPGRAD_NEST_H_

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "loopgrad/graph/tensor.h"

namespace loopgrad::internal {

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
  int64_t NextLength() { return next_length_ < nest_.lengths.size() ? nest_.lengths[next_length_++] : 1; }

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

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_NEST_H_
