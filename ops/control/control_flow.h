// Loops, branches and calls. In a graph each function given is traced once, and may use any tensor from outside it;
// outside a graph these are the host's own control flow.
//
// A state, like any argument or result, is a Tensor, a std::vector<Tensor>, or any nest of std::tuple and std::pair of
// those. The elements of the outermost tuple arrive as separate arguments. Numbers may stand for a state's first
// values.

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
#include "loopgrad/ops/control/nest.h"

namespace loopgrad {

// For While, For and Scan.
struct WhileOptions {
  // An integer scalar; the loop ends after this many trips whatever its condition says.
  std::optional<Operand> maximum_iterations;
  // A shape for each tensor of the state, if some change theirs. By default each keeps the shape that it enters with.
  std::vector<Shape> shapes;
  // If positive, the gradient keeps at most this many states and runs the body again for the rest.
  int checkpoints = 0;
  // Of its node in the graph.
  std::string name = "while";
  // Whether the run fails, rather than the loop ends, if the condition still holds after `maximum_iterations` trips.
  bool fails_at_maximum = false;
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
// From the rows and the state to the next state and the rows of the results.
using ScanFunction = std::function<std::pair<Tensors, Tensors>(const Tensors&, const Tensors&)>;
std::pair<Tensors, Tensors> FlatScan(const ScanFunction& body, const Tensors& initial, const Tensors& xs,
                                     WhileOptions options, Location location);
Tensors FlatIf(const Operand& condition, const BranchFunction& then, const BranchFunction& otherwise);
Tensors FlatCase(const Operand& index, const std::vector<BranchFunction>& branches);
Tensors FlatCall(std::string_view name, const StateFunction& function, const Tensors& arguments);
}  // namespace internal

// `while (cond(state)) state = body(state);` from `initial`. Returns the last state.
template <typename Cond, typename Body, typename State>
auto While(Cond cond, Body body, const State& initial, const WhileOptions& options = {},
           std::source_location location = std::source_location::current()) {
  using internal::Tensors;
  internal::Layout state;
  const auto test = [&](const Tensors& flat) {
    return Operand(internal::CallSpread(cond, state.Read<State>(flat))).tensor();
  };
  const auto step = [&](const Tensors& flat) {
    return state.Flatten(internal::CallSpread(body, state.Read<State>(flat)));
  };
  return state.Read<State>(internal::FlatWhile(test, step, state.Flatten(initial), options, location));
}

// `for (i = begin; i < end; ++i) state = body(i, state);` from `initial`. Returns the last state.
template <typename Body, typename State>
auto For(const Operand& begin, const Operand& end, Body body, const State& initial, const WhileOptions& options = {},
         std::source_location location = std::source_location::current()) {
  internal::Layout state;
  const auto step = [&](const Tensor& i, const internal::Tensors& flat) {
    return state.Flatten(internal::CallSpread(body, i, state.Read<State>(flat)));
  };
  return state.Read<State>(internal::FlatFor(begin, end, step, state.Flatten(initial), options, location));
}

// `std::tie(state, y[i]) = body(xs[i], state)` for each row of `xs`; `body` returns a std::pair. Returns the last
// state and the stacked `y`. The tensors of `xs` must have equally many rows.
template <typename Body, typename Xs, typename State>
auto Scan(Body body, const Xs& xs, const State& initial, const WhileOptions& options = {},
          std::source_location location = std::source_location::current()) {
  using internal::Tensors;
  internal::Layout rows;
  internal::Layout state;
  internal::Layout results;
  const auto call = [&](const Tensors& x, const Tensors& flat) {
    return internal::CallSpread<std::pair<Tensor, Tensor>>(body, rows.Read<Xs>(x), state.Read<State>(flat));
  };
  const auto step = [&](const Tensors& x, const Tensors& flat) {
    const auto [next, y] = call(x, flat);
    return std::pair(state.Flatten(next), results.Flatten(y));
  };
  using Y = std::tuple_element_t<1, decltype(call({}, {}))>;
  const auto [last, ys] = internal::FlatScan(step, state.Flatten(initial), rows.Flatten(xs), options, location);
  return std::pair(state.Read<State>(last), results.Read<Y>(ys));
}

// `function(xs[i])` for each row of `xs`, stacked.
template <typename Function, typename Xs>
auto Map(Function function, const Xs& xs, std::source_location location = std::source_location::current()) {
  using internal::Tensors;
  internal::Layout rows;
  internal::Layout results;
  const auto call = [&](const Tensors& x) { return internal::CallSpread(function, rows.Read<Xs>(x)); };
  const auto step = [&](const Tensors& x, const Tensors& none) { return std::pair(none, results.Flatten(call(x))); };
  return results.Read<decltype(call({}))>(
      internal::FlatScan(step, {}, rows.Flatten(xs), {.name = "map"}, location).second);
}

// `then()` if the scalar `condition` holds, else `otherwise()`. Only that one runs.
template <typename Then, typename Otherwise>
auto If(const Operand& condition, Then then, Otherwise otherwise) {
  internal::Layout results;
  return results.Read<decltype(then())>(internal::FlatIf(
      condition, [&] { return results.Flatten(then()); }, [&] { return results.Flatten(otherwise()); }));
}

// The result of the branch at the int32 scalar `index`, or of the last if there is none such.
template <typename First, typename... Others>
auto Case(const Operand& index, First first, Others... others) {
  internal::Layout results;
  return results.Read<decltype(first())>(internal::FlatCase(
      index, {[&] { return results.Flatten(first()); }, [&] { return results.Flatten(others()); }...}));
}

// `function(arguments)` as one node that calls a function of the graph's library, called `name`.
template <typename Function, typename State>
auto Call(std::string_view name, Function function, const State& arguments) {
  using internal::Tensors;
  internal::Layout given;
  internal::Layout results;
  const auto call = [&](const Tensors& flat) { return internal::CallSpread(function, given.Read<State>(flat)); };
  const auto step = [&](const Tensors& flat) { return results.Flatten(call(flat)); };
  return results.Read<decltype(call({}))>(internal::FlatCall(name, step, given.Flatten(arguments)));
}

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_CONTROL_CONTROL_FLOW_H_
