// Writes the graph that linked_test has compiled ahead of time: y = sum(w atan(x^(trips + 1))), with w[i] = i.
// The differences of x, times the sum of all x so far, are its "changes". Its "spectrum" needs the runtime's routines,
// and a function of the caller's. The loop of "windowed" has a second window, which it does not need.

#include <numeric>

#include "loopgrad/loopgrad.h"

namespace lg = loopgrad;

int main(int argc, char** argv) {
  lg::Graph graph;
  const lg::GraphScope scope(graph);
  const lg::Tensor x = lg::Placeholder("x", lg::kFloat64, {lg::kUnknownDim});
  const lg::Tensor trips = lg::Placeholder("trips", lg::kInt32, {});
  const auto step = [&](const lg::Tensor& i, const lg::Tensor& power) {
    lg::Assert(i < 1000, "too many trips");
    return power * x;
  };
  std::vector<double> weights(100);
  std::iota(weights.begin(), weights.end(), 0);
  const lg::Tensor y = lg::Output("y", lg::Sum(lg::Constant(weights, {100}) * lg::Atan(lg::For(0, trips, step, x))));
  lg::Output("slope/x", lg::Gradient(y, x));
  const lg::Variable total("total", 0.0);
  total.AssignAdd(lg::Sum(x));
  lg::Output("changes", (x(lg::Slice(1, lg::kOpen)) - x(lg::Slice(lg::kOpen, -1))) * total.Read());
  const auto unused = [](absl::Span<const double>, absl::Span<double>) { return absl::OkStatus(); };
  const lg::HostFunction twice("Twice", unused, {lg::Shape({lg::kUnknownDim})}, {.is_pure = true});
  const lg::Tensor matrix = lg::Placeholder("matrix", lg::kFloat64, {2, 2});
  lg::Output("spectrum", lg::RealFft(twice(lg::Sort(-lg::Eigh(matrix).values))));
  const lg::Tensor start = lg::Placeholder("start", lg::kInt32, {});
  const auto add_windows = [&](const lg::Tensor& i, const lg::Tensor& needed, const lg::Tensor& spare) {
    return std::pair(needed + lg::Cast(i, lg::kFloat64) * lg::Sum(x[lg::Slice(start, start + 3)]),
                     spare + lg::Sum(x[lg::Slice(9 * i, 9 * i + 2)]));
  };
  lg::Output("windowed", lg::For(0, 3, add_windows, std::pair(lg::Constant(0.0), lg::Constant(0.0))).first);
  return argc == 2 && lg::WriteGraphDef(graph, argv[1]).ok() ? 0 : 1;
}
