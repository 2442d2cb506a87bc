#include "tests/lanes/problems.h"

#include <random>

#include "tests/support/cpus.h"

namespace loopgrad::testing {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

Tensor Between(double low, double high, const std::vector<int64_t>& sizes, DType dtype) {
  int64_t count = 1;
  for (int64_t size : sizes) count *= size;
  std::mt19937 generator(count + static_cast<int64_t>(1000 * high));
  std::vector<double> values(count);
  for (double& value : values) value = std::uniform_real_distribution(low, high)(generator);
  return Cast(Constant(values, sizes), dtype);
}

Problems::Problems(const Program& program, Tensors inputs, Declared declared) : inputs_(std::move(inputs)) {
  const auto counted = [&](const Tensors& x) {
    Tensors results = program(x);
    result_count_ = results.size();
    return results;
  };
  graph_ = TraceProgram(counted, inputs_, declared);
}

absl::StatusOr<Tensors> Problems::Run(const SessionOptions& options) const {
  return Session(graph_, options).Run(NumberedFeeds("x", inputs_), Numbered("y", result_count_));
}

std::vector<RunPlan::Loop> Problems::Loops() const {
  Session session(graph_, {.engine = Engine::kNative});
  return session.Prepare(NumberedFeeds("x", inputs_), Numbered("y", result_count_)).value_or(RunPlan()).loops;
}

AssertionResult Problems::AgreeWithTheInterpreter(Tolerance tolerance) const {
  const absl::StatusOr<Tensors> expected = Run({.engine = Engine::kInterpreter});
  if (!expected.ok()) return AssertionFailure() << expected.status();
  for (const std::string& name : RunnableCpus()) {
    const ForCpu cpu(name);
    const absl::StatusOr<Tensors> actual = Run();
    if (!actual.ok()) return AssertionFailure() << actual.status();
    for (size_t i = 0; i < result_count_; ++i) {
      const absl::Status same = Compare((*actual)[i], (*expected)[i], tolerance);
      if (!same.ok()) return AssertionFailure() << "result " << i << " for the CPU '" << name << "': " << same;
    }
  }
  return AssertionSuccess();
}

AssertionResult Problems::RunOnLanes(Tolerance tolerance) const {
  if (AssertionResult agree = AgreeWithTheInterpreter(tolerance); !agree) return agree;
  const std::vector<RunPlan::Loop> loops = Loops();
  for (const RunPlan::Loop& loop : loops) {
    if (loop.lanes == 1) return AssertionFailure() << loop.node << " is not on lanes: " << loop.reason;
  }
  return loops.empty() ? AssertionFailure() << "there is no loop" : AssertionSuccess();
}

AssertionResult Problems::StayOffLanes(std::string_view cause) const {
  const RunPlan::Loop loop = Loops().at(0);
  if (loop.lanes > 1 || loop.reason.find(cause) == std::string::npos) {
    return AssertionFailure() << loop.node << " has " << loop.lanes << " lanes: " << loop.reason;
  }
  return AgreeWithTheInterpreter();
}

Program WithGradients(std::function<Tensor(const Tensors&)> program) {
  return [program = std::move(program)](const Tensors& inputs) {
    Tensors floats = inputs;
    std::erase_if(floats, [](const Tensor& x) { return x.dtype() != kFloat64 && x.dtype() != kFloat32; });
    Tensors results = {program(inputs)};
    for (const Tensor& gradient : Gradients(results[0], floats)) results.push_back(gradient);
    return results;
  };
}

Tensor SquareRoot(const Tensor& a) {
  return While([&](const Tensor& x) { return Abs(x * x - a) > 1e-13 * a; },
               [&](const Tensor& x) { return (x + a / x) / 2; }, a);
}

}  // namespace loopgrad::testing
