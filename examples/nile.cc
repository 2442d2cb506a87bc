// Fits the local level model, a random walk seen through noise, to the flow of the Nile by maximum likelihood. The
// likelihood is a Kalman filter. Its gradient is saved as a GraphDef, loaded again, and run inside an optimiser.
//
// nile.csv is the yearly flow at Aswan from 1871 to 1970, in 10^8 m^3. It is in the public domain, and was first
// analysed by Cobb, "The Problem of the Nile", Biometrika 65 (1978).
//
// usage: nile [WHERE_TO_SAVE.pb]

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <numbers>
#include <string>
#include <vector>

#include "loopgrad/eigen.h"
#include "loopgrad/loopgrad.h"

namespace lg = loopgrad;

namespace {

using Eigen::Matrix2d;
using Eigen::Vector2d;

// Minus the log-likelihood of `flow` from its second year on. The filter starts at the first.
lg::Tensor Loss(const lg::Tensor& flow, const lg::Tensor& noise_variance, const lg::Tensor& drift_variance) {
  const auto step = [&](const lg::Tensor& year, const lg::Tensor& level, const lg::Tensor& variance,
                        const lg::Tensor& loss) {
    const lg::Tensor predicted = variance + drift_variance;
    const lg::Tensor spread = predicted + noise_variance;
    const lg::Tensor surprise = flow[year] - level;
    const lg::Tensor gain = predicted / spread;
    return std::tuple(level + gain * surprise, (1 - gain) * predicted,
                      loss + 0.5 * (lg::Log(2 * std::numbers::pi * spread) + surprise * surprise / spread));
  };
  return std::get<2>(lg::For(1, lg::Size(flow), step, std::tuple(flow[0], noise_variance, 0.0), {.name = "filter"}));
}

// Saves the loss and its gradient, for a series of any length, and says what the gradient stores.
absl::Status SaveGradient(const std::string& path) {
  lg::Graph graph;
  const lg::GraphScope scope(graph);
  const lg::Tensor flow = lg::Placeholder("flow", lg::kFloat64, {lg::kUnknownDim});
  const lg::Tensor log_variances = lg::Placeholder("log_variances", lg::kFloat64, {2});
  const lg::Tensor variances = lg::Exp(log_variances);
  const lg::Tensor loss = lg::Output("loss", Loss(flow, variances[0], variances[1]));

  const absl::StatusOr<lg::Explanation> explanation = lg::Explain(loss, {log_variances});
  if (!explanation.ok()) return explanation.status();
  std::printf("%s\n", explanation->ToString().c_str());
  lg::Output("gradient", lg::Gradient(loss, log_variances));
  return lg::WriteGraphDef(graph, path);
}

absl::StatusOr<lg::Tensor> ReadFlow(const std::string& path) {
  std::ifstream file(path);
  std::string header;
  std::getline(file, header);
  std::vector<double> flow;
  int year = 0;
  char comma = 0;
  for (double volume = 0; file >> year >> comma >> volume;) flow.push_back(volume);
  if (flow.empty()) return absl::NotFoundError("cannot read " + path + "; run this from the root of the project");
  return lg::Constant(flow, {std::ssize(flow)});
}

struct Point {
  Vector2d x;
  double loss;
  Vector2d gradient;
};

// BFGS, with steps that are halved until they go downhill.
absl::StatusOr<Point> Minimize(const std::function<absl::StatusOr<Point>(const Vector2d&)>& evaluate,
                               const Vector2d& start) {
  constexpr int kMostSteps = 200;
  constexpr double kFlat = 1e-7;
  absl::StatusOr<Point> point = evaluate(start);
  Matrix2d inverse_hessian = 0.1 * Matrix2d::Identity();
  for (int steps = 0; point.ok() && point->gradient.norm() > kFlat; ++steps) {
    if (steps == kMostSteps) return absl::InternalError("the optimiser did not converge");
    Vector2d step = -inverse_hessian * point->gradient;
    absl::StatusOr<Point> next = evaluate(point->x + step);
    // Near the optimum, rounding hides the gain of a step.
    while (next.ok() && next->loss > point->loss + 1e-10) next = evaluate(point->x + (step /= 2));
    if (!next.ok()) return next;
    const Vector2d change = next->gradient - point->gradient;
    if (const double curvature = step.dot(change); curvature > 0) {
      const Matrix2d projection = Matrix2d::Identity() - step * change.transpose() / curvature;
      inverse_hessian = projection * inverse_hessian * projection.transpose() + step * step.transpose() / curvature;
    }
    point = next;
  }
  return point;
}

absl::Status Fit(const std::string& graph_path) {
  const absl::StatusOr<lg::Tensor> flow = ReadFlow("examples/nile.csv");
  if (!flow.ok()) return flow.status();
  if (absl::Status saved = SaveGradient(graph_path); !saved.ok()) return saved;
  const absl::StatusOr<lg::Graph> graph = lg::ReadGraphDef(graph_path);
  if (!graph.ok()) return graph.status();

  lg::Session session(*graph, {.engine = lg::Engine::kNative});
  int runs = 0;
  const auto evaluate = [&](const Vector2d& x) -> absl::StatusOr<Point> {
    ++runs;
    const auto results = session.Run({{"flow", *flow}, {"log_variances", lg::FromEigen(x)}}, {"loss", "gradient"});
    if (!results.ok()) return results.status();
    return Point{x, *(*results)[0].Item<double>(), *lg::ToEigen<Vector2d>((*results)[1])};
  };
  const double log_variance = *lg::Log(lg::Variance(*flow)).Item<double>();
  const absl::StatusOr<Point> best = Minimize(evaluate, Vector2d::Constant(log_variance));
  if (!best.ok()) return best.status();

  std::printf("ran the gradient in %s %d times as native code\n", graph_path.c_str(), runs);
  std::printf("variance of the observations: %.0f\n", std::exp(best->x[0]));
  std::printf("variance of the level: %.0f\n", std::exp(best->x[1]));
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  std::error_code no_temporary_folder;  // Then the file goes in the current one.
  const std::string fallback = std::filesystem::temp_directory_path(no_temporary_folder) / "nile_gradient.pb";
  const absl::Status status = Fit(argc > 1 ? argv[1] : fallback);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
