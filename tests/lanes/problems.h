// Running a test's program of many problems.
#ifndef LOOPGRAD_TESTS_LANES_PROBLEMS_H_
#define LOOPGRAD_TESTS_LANES_PROBLEMS_H_

#include <gtest/gtest.h>

#include <functional>
#include <string_view>
#include <vector>

#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {

// Seeded numbers between `low` and `high`.
Tensor Between(double low, double high, const std::vector<int64_t>& sizes, DType dtype = kFloat64);

// A program as a graph, for inputs of one set of shapes.
class Problems {
 public:
  Problems(const Program& program, Tensors inputs, Declared declared = Declared::kSizes);

  absl::StatusOr<Tensors> Run(const SessionOptions& options = {.engine = Engine::kNative}) const;
  // Those of native code.
  std::vector<RunPlan::Loop> Loops() const;
  const Graph& graph() const { return graph_; }

  // Whether native code for every CPU gives the interpreter's results.
  ::testing::AssertionResult AgreeWithTheInterpreter(Tolerance tolerance = {1e-10, 1e-11}) const;
  // The same, and there are loops, all of which are on lanes.
  ::testing::AssertionResult RunOnLanes(Tolerance tolerance = {1e-10, 1e-11}) const;
  // The same, but the first loop is not on lanes, for a reason that mentions `cause`.
  ::testing::AssertionResult StayOffLanes(std::string_view cause) const;

 private:
  Tensors inputs_;
  size_t result_count_ = 0;
  Graph graph_;
};

// `program`'s one result, and the gradients of its sum by the float inputs.
Program WithGradients(std::function<Tensor(const Tensors&)> program);

// By Newton's method, in as many steps as that takes.
Tensor SquareRoot(const Tensor& a);

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_LANES_PROBLEMS_H_
