// The cost of moving one set of points onto another, by Sinkhorn's iteration, and its gradient by the first set. It is
// differentiated in two ways: through the steps taken, which stores each, and as a fixed point, which stores none.

#include <cstdio>
#include <string>
#include <tuple>

#include "loopgrad/loopgrad.h"

namespace lg = loopgrad;

namespace {

constexpr double kBlur = 0.25;
constexpr double kTolerance = 1e-12;

// The squared distance from each of `from` to each of `to`.
lg::Tensor Costs(const lg::Tensor& from, const lg::Tensor& to) { return lg::Square(from(lg::kAll, lg::kNewAxis) - to); }

// The logarithm of the plan that the targets' `prices` give, with the same mass taken from every source.
lg::Tensor LogPlan(const lg::Tensor& costs, const lg::Tensor& prices) {
  const lg::Tensor gains = prices - costs / kBlur;
  return gains - lg::LogSumExp(gains, 1, {.keep_dims = true});
}

// Prices that come nearer to giving every target the same mass. Only their differences matter, so they are centred.
lg::Tensor Balance(const lg::Tensor& costs, const lg::Tensor& prices) {
  const lg::Tensor next = prices - lg::LogSumExp(LogPlan(costs, prices), 0);
  return next - lg::Mean(next);
}

lg::Tensor PricesBySteps(const lg::Tensor& costs, const lg::Tensor& first) {
  const auto is_moving = [](const lg::Tensor&, const lg::Tensor& change) { return change > kTolerance; };
  const auto step = [&](const lg::Tensor& prices, const lg::Tensor&) {
    const lg::Tensor next = Balance(costs, prices);
    return std::tuple(next, lg::Max(lg::Abs(next - prices)));
  };
  return std::get<0>(lg::While(is_moving, step, std::tuple(first, 1.0)));
}

lg::Tensor PricesAsFixedPoint(const lg::Tensor& costs, const lg::Tensor& first) {
  return lg::FixedPoint([&](const lg::Tensor& prices) { return Balance(costs, prices); }, first,
                        {.tolerance = kTolerance});
}

absl::Status Report(const char* title, lg::Tensor (*solve)(const lg::Tensor& costs, const lg::Tensor& first)) {
  lg::Graph graph;
  const lg::GraphScope scope(graph);
  const lg::Tensor from = lg::Constant<double>({0.0, 0.4, 1.0}, {3});
  const lg::Tensor costs = Costs(from, lg::Constant<double>({0.2, 0.5, 0.9, 1.3}, {4}));
  const lg::Tensor plan = lg::Exp(LogPlan(costs, solve(costs, lg::Zeros({4}))));
  const lg::Tensor cost = lg::Output("cost", lg::Mean(lg::Sum(plan * costs, 1)));

  const absl::StatusOr<lg::Explanation> explanation = lg::Explain(cost, {from});
  if (!explanation.ok()) return explanation.status();
  lg::Output("gradient", lg::Gradient(cost, from));
  const auto results = lg::Session(graph).Run({}, {"cost", "gradient"});
  if (!results.ok()) return results.status();

  std::printf("%s: cost %.7f, gradient", title, *(*results)[0].Item<double>());
  const absl::Span<const double> gradient = *(*results)[1].Data<double>();
  for (const double slope : gradient) std::printf(" %.7f", slope);
  std::printf(", %s bytes stored per step\n",
              std::to_string(explanation->loops[0].bytes_per_iteration.value_or(0)).c_str());
  return absl::OkStatus();
}

}  // namespace

int main() {
  absl::Status status = Report("through its steps", PricesBySteps);
  status.Update(Report("as a fixed point", PricesAsFixedPoint));
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
