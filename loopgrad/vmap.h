// Making a function of many problems from a function of one.
#ifndef LOOPGRAD_VMAP_H_
#define LOOPGRAD_VMAP_H_

#include <functional>
#include <optional>
#include <source_location>
#include <tuple>
#include <utility>
#include <vector>

#include "loopgrad/ops/control/nest.h"

namespace loopgrad {

// In the place of an axis: all the problems get this argument whole.
inline constexpr std::nullopt_t kShared = std::nullopt;

namespace internal {
struct VmapPlan {
  // One for each argument, or one for all.
  std::vector<std::optional<int>> axes;
  int result_axis;
  std::source_location location;
};

// `counts` has the number of tensors in each argument.
Nest FlatVmap(const std::function<Nest(const Nest&)>& function, const Nest& arguments,
              const std::vector<size_t>& counts, const VmapPlan& plan);
}  // namespace internal

// A function with the arguments of `function`, in which each tensor has one more axis, along which the problems lie.
// `axes` gives that axis for each argument, or one for all. Each result has the problems along `result_axis`.
// `function` is traced, also outside a graph, so it needs While and If for what depends on its values.
template <typename Function>
auto Vmap(Function function, std::vector<std::optional<int>> axes, int result_axis = 0,
          std::source_location location = std::source_location::current()) {
  return [function = std::move(function),
          plan = internal::VmapPlan{std::move(axes), result_axis, location}]<typename... Arguments>(
             const Arguments&... arguments) {
    using Tuple = std::tuple<internal::Unnested<Arguments>...>;
    using Result = std::invoke_result_t<const Function&, internal::Unnested<Arguments>...>;
    const auto flat = [&](const internal::Nest& own) {
      return internal::ToNest(std::apply(function, internal::FromNest<Tuple>(own)));
    };
    const std::vector<size_t> counts = {internal::ToNest(arguments).tensors.size()...};
    return internal::FromNest<Result>(internal::FlatVmap(flat, internal::ToNest(arguments...), counts, plan));
  };
}

template <typename Function>
auto Vmap(Function function, int axis = 0, int result_axis = 0,
          std::source_location location = std::source_location::current()) {
  return Vmap(std::move(function), std::vector<std::optional<int>>(1, axis), result_axis, location);
}

}  // namespace loopgrad

#endif  // LOOPGRAD_VMAP_H_
