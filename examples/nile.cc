// Fits the local level model, a random walk seen through noise, to the flow of the Nile by maximum likelihood. The
// likelihood is a Kalman filter. Its gradient is also saved as a GraphDef, loaded again, and run at the optimum.
//
// nile.csv is the yearly flow at Aswan from 1871 to 1970, in 10^8 m^3. It is in the public domain, and was first
// analysed by Cobb, "The Problem of the Nile", Biometrika 65 (1978).
//
// usage: nile [WHERE_TO_SAVE.pb]

#include <cstdio>
#include <filesystem>
#include <numbers>
#include <string>

#include "loopgrad/loopgrad.h"

namespace lg = loopgrad;

namespace {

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

absl::Status Fit(const std::string& graph_path) {
  const absl::StatusOr<lg::Tensor> flow = lg::ReadCsv("examples/nile.csv", {"volume"});
  if (!flow.ok()) return flow.status();
  const auto fit = lg::Jit(
      [](const lg::Tensor& series) {
        const auto loss = [&](const lg::Tensor& logs) { return Loss(series, lg::Exp(logs[0]), lg::Exp(logs[1])); };
        const lg::Solution best = lg::Minimize(loss, lg::Full({2}, lg::Log(lg::Variance(series))));
        return std::tuple(best.x, best.iterations);
      },
      {.engine = lg::Engine::kNative});
  const auto [log_variances, iterations] = fit(*flow);
  if (!log_variances.ok()) return log_variances.status();

  if (absl::Status saved = SaveGradient(graph_path); !saved.ok()) return saved;
  const absl::StatusOr<lg::Graph> graph = lg::ReadGraphDef(graph_path);
  if (!graph.ok()) return graph.status();
  const auto gradient = lg::Session(*graph).Run({{"flow", *flow}, {"log_variances", log_variances}}, {"gradient"});
  if (!gradient.ok()) return gradient.status();

  std::printf("after %d steps of L-BFGS in native code, the gradient in %s is %.0e\n", *iterations.Item<int32_t>(),
              graph_path.c_str(), *lg::Norm(gradient->front()).Item<double>());
  std::printf("variance of the observations: %.0f\n", *lg::Exp(log_variances[0]).Item<double>());
  std::printf("variance of the level: %.0f\n", *lg::Exp(log_variances[1]).Item<double>());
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
