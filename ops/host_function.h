// Calling the user's own C++ from a graph.

#ifndef LOOPGRAD_OPS_HOST_FUNCTION_H_
#define LOOPGRAD_OPS_HOST_FUNCTION_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "loopgrad/graph/shape.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad {

// What the user promises of a HostFunction.
struct HostFunctionOptions {
  // Its results follow from its arguments alone, and it does nothing else. A call may then be left out, shared, moved
  // or made again, and a loop that has one can run on lanes and cores. Otherwise each call is made once, in program
  // order.
  bool is_pure = false;
  // Several threads may call it at once. Otherwise they take turns.
  bool is_thread_safe = false;
};

namespace internal {

class HostCode;

// A callable, with its spans as their starts and their sizes.
struct FlatCallable {
  std::vector<DType> arguments;
  std::vector<DType> results;
  std::function<absl::Status(void* const* starts, const int64_t* sizes)> call;
};

template <typename Function>
struct SpansOf;

template <typename... Ts>
struct SpansOf<std::function<absl::Status(absl::Span<Ts>...)>> {
  static_assert(std::ranges::is_sorted(std::array<bool, sizeof...(Ts)>{!std::is_const_v<Ts>...}),
                "the spans of const elements, which are the arguments, must come before those of the results");

  template <typename Callable, size_t... kIndices>
  static FlatCallable Flatten(Callable callable, std::index_sequence<kIndices...> /*indices*/) {
    FlatCallable flat;
    ((std::is_const_v<Ts> ? flat.arguments : flat.results).push_back(kDTypeOf<std::remove_const_t<Ts>>), ...);
    flat.call = [callable = std::move(callable)](void* const* starts, const int64_t* sizes) mutable {
      return callable(absl::Span<Ts>(static_cast<Ts*>(starts[kIndices]), sizes[kIndices])...);
    };
    return flat;
  }

  template <typename Callable>
  static FlatCallable Flatten(Callable callable) {
    return Flatten(std::move(callable), std::index_sequence_for<Ts...>());
  }
};

}  // namespace internal

// An op that calls C++. It has no derivative, unless a CustomGradient around it gives one. Copies are handles to the
// same function, and a graph keeps it alive.
class HostFunction {
 public:
  // `callable` returns an absl::Status. It takes an absl::Span<const T> for each argument, and then an absl::Span<T> to
  // fill for each of `results`, in row-major order. A size or a rank that a result leaves unknown is the first
  // argument's. A file calls the op `name`, and is bound as it is read to the newest HostFunction of that name.
  template <typename Callable>
  HostFunction(std::string name, Callable callable, std::vector<Shape> results, const HostFunctionOptions& options = {})
      : HostFunction(std::move(name),
                     internal::SpansOf<decltype(std::function(callable))>::Flatten(std::move(callable)),
                     std::move(results), options) {}
  HostFunction(std::string name, internal::FlatCallable callable, std::vector<Shape> results,
               const HostFunctionOptions& options);

  // Its results. A function that has none gives its node, which carries any error.
  std::vector<Tensor> Call(absl::Span<const Operand> arguments) const;

  // The first of those.
  template <typename... Arguments>
  Tensor operator()(const Arguments&... arguments) const {
    return Call({internal::WithoutLine(arguments)...})[0];
  }

 private:
  std::shared_ptr<internal::HostCode> code_;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_HOST_FUNCTION_H_
