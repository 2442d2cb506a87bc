// Loops, branches and calls. In a graph each function given is traced once, and may use any tensor from outside it;
// outside a graph these are the host's own control flow.
//
// A state is a Tensor, a std::tuple (whose elements arrive as separate arguments) or a std::vector<Tensor>. Numbers
// may stand for its first values.

#ifndef LOOPGRAD_OPS_CONTROL_CONTROL_FLOW_H_
#define LOOPGRAD_OPS_CONTROL_CONTROL_FLOW_H_

#include <functional>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "loopgrad/graph/tensor.h"
#include "loopgrad/ops/control/state.h"

namespace loopgrad {

// For While, For and Scan.
struct WhileOptions {
  // An integer scalar; the loop ends after this many trips whatever its condition says.
  std::optional<Operand> maximum_iterations;
  // A shape for each variable, if some change theirs. By default each keeps the shape that it enters with.
  std::vector<Shape> shapes;
  // If positive, the gradient keeps at most this many states and runs the body again for the rest.
  int checkpoints = 0;
  // Of its node in the graph.
  std::string name = "while";
};

namespace internal {
using Location = std::source_location;
using BranchFunction = std::function<Tensors()>;
using StateFunction = std::function<Tensors(const Tensors&)>;

Tensors FlatWhile(const std::function<Tensor(const Tensors&)>& cond, const StateFunction& body, const Tensors& initial,
                  const WhileOptions& options, Location location);
Tensors FlatFor(const Operand& begin, const Operand& end,
                const std::function<Tensors(const Tensor&, const Tensors&)>& body, const Tensors& initial,
                WhileOptions options, Location location);
std::pair<Tensors, Tensor> FlatScan(
    const std::function<std::pair<Tensors, Tensor>(const Tensor&, const Tensors&)>& body, const Tensors& initial,
    const Tensor& xs, WhileOptions options, Location location);
Tensors FlatIf(const Operand& condition, const BranchFunction& then, const BranchFunction& otherwise);
Tensors FlatCase(const Operand& index, const std::vector<BranchFunction>& branches);
Tensors FlatCall(std::string_view name, const StateFunction& function, const Tensors& arguments);
}  // namespace internal

// `while (cond(state)) state = body(state);` from `initial`. Returns the last state.
template <typename Cond, typename Body, typename State>
auto While(Cond cond, Body body, const State& initial, const WhileOptions& options = {},
           std::source_location location = std::source_location::current()) {
  using Flat = internal::Flat<State>;
  using internal::Tensors;
  return Flat::To(internal::FlatWhile([&](const Tensors& state) { return Operand(Flat::Call(cond, state)).tensor(); },
                                      [&](const Tensors& state) { return internal::Flatten(Flat::Call(body, state)); },
                                      Flat::From(initial), options, location));
}

// `for (i = begin; i < end; ++i) state = body(i, state);` from `initial`. Returns the last state.
template <typename Body, typename State>
auto For(const Operand& begin, const Operand& end, Body body, const State& initial, const WhileOptions& options = {},
         std::source_location location = std::source_location::current()) {
  using Flat = internal::Flat<State>;
  const auto step = [&](const Tensor& i, const internal::Tensors& state) {
    return internal::Flatten(Flat::Call(body, state, i));
  };
  return Flat::To(internal::FlatFor(begin, end, step, Flat::From(initial), options, location));
}

// `std::tie(state, y[i]) = body(xs[i], state)` for each row of `xs`; `body` returns a std::pair. Returns the last
// state and the stacked `y`.
template <typename Body, typename State>
auto Scan(Body body, const Tensor& xs, const State& initial, const WhileOptions& options = {},
          std::source_location location = std::source_location::current()) {
  using Flat = internal::Flat<State>;
  const auto step = [&](const Tensor& x, const internal::Tensors& state) {
    const auto [next, y] = Flat::Call(body, state, x);
    return std::pair(internal::Flatten(next), Operand(y).tensor());
  };
  const auto [last, ys] = internal::FlatScan(step, Flat::From(initial), xs, options, location);
  return std::pair(Flat::To(last), ys);
}

// `function(xs[i])` for each row of `xs`, stacked.
Tensor Map(const std::function<Tensor(const Tensor&)>& function, const Tensor& xs,
           std::source_location location = std::source_location::current());

// `then()` if the scalar `condition` holds, else `otherwise()`. Only that one runs.
template <typename Then, typename Otherwise>
auto If(const Operand& condition, Then then, Otherwise otherwise) {
  return internal::Flat<decltype(then())>::To(internal::FlatIf(
      condition, [&] { return internal::Flatten(then()); }, [&] { return internal::Flatten(otherwise()); }));
}

// The result of the branch at the int32 scalar `index`, or of the last if there is none such.
template <typename First, typename... Others>
auto Case(const Operand& index, First first, Others... others) {
  return internal::Flat<decltype(first())>::To(internal::FlatCase(
      index, {[&] { return internal::Flatten(first()); }, [&] { return internal::Flatten(others()); }...}));
}

// `function(arguments)` as one node that calls a function of the graph's library, called `name`.
template <typename Function, typename State>
auto Call(std::string_view name, Function function, const State& arguments) {
  using Flat = internal::Flat<State>;
  using Result = decltype(Flat::Call(function, {}));
  const auto flat = [&](const internal::Tensors& inputs) { return internal::Flatten(Flat::Call(function, inputs)); };
  return internal::Flat<Result>::To(internal::FlatCall(name, flat, Flat::From(arguments)));
}

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_CONTROL_CONTROL_FLOW_H_
