// Checking the derivatives of any program against finite differences and against each other.

#ifndef LOOPGRAD_TESTS_SUPPORT_TRIAL_H_
#define LOOPGRAD_TESTS_SUPPORT_TRIAL_H_

#include <functional>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "loopgrad/gradients/gradients.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {

using Program = std::function<Tensors(const Tensors& inputs)>;

// What a program's placeholders say of their shapes. With kOtherValues they are constants.
enum class Declared : uint8_t { kSizes, kRanks, kNothing, kOtherValues };

// `program` on placeholders "x0", "x1" and so on that `inputs` fit, with the results "y0", "y1" and so on.
Graph TraceProgram(const Program& program, const Tensors& inputs, Declared declared = Declared::kSizes);
// "<prefix>0", "<prefix>1" and so on.
Names Numbered(const std::string& prefix, size_t count);
// Feeds `values` under such names.
Feeds NumberedFeeds(const std::string& prefix, const Tensors& values);

// `function` of `inputs`, computed at once and as a graph on every engine, before and after that is saved and loaded.
// The result carries an error unless all give one value or all fail; then it is that of the graph.
Tensor EveryWay(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs);

// One program at one point. Its float64 results are differentiated by its float64 inputs, with seeded random
// cotangents and tangents. Every graph runs on every engine.
class Trial {
 public:
  Trial(Program program, Tensors inputs, Declared declared = Declared::kSizes);

  // The gradient by each input, against finite differences. Call it before the other checks, which compare with it.
  absl::Status CheckReverseMode();
  // The tangents, against the gradient and against finite differences.
  absl::Status CheckForwardMode() const;
  // Reverse over reverse mode against finite differences of the gradient, and forward over reverse against that.
  // If `reload`, the gradient is saved and loaded before it is differentiated again.
  absl::Status CheckSecondOrder(bool reload = false) const;
  // The results and the gradient must not change with `options`, with saving and loading, or without the passes.
  absl::Status CheckWithOptions(const GradientOptions& options) const;
  absl::Status CheckReloaded() const;
  absl::Status CheckWithoutPasses() const;

  // Nor if the inputs were constants of other values when the gradient was built, and are fed.
  absl::Status CheckWithFedConstants() const;
  // The first three of those.
  absl::Status CheckDerivatives();

 private:
  // The program, with placeholders "w<i>" for the cotangents of `ys_` and "v<i>" for the tangents of `xs_`.
  Graph ForwardGraph() const;
  // The same with the gradients, `gradient_names_`.
  Graph GradientGraph(const GradientOptions& options = {}) const;
  Feeds FeedsAt(const Tensors& inputs) const;
  Names FirstOrderNames() const;
  absl::Status CheckFirstOrder(const absl::StatusOr<Tensors>& actual) const;
  // Passes `check` the central differences of `fetches` as the inputs move along `direction`, one for each of `xs_`.
  absl::Status CheckDifferences(Session& session, const Names& fetches, const Tensors& direction,
                                const std::function<absl::Status(const Tensors& slopes)>& check) const;

  Program program_;
  Tensors inputs_;
  Declared declared_;
  std::vector<size_t> varied_;  // The indices of the float64 inputs.
  Names xs_;
  Names ys_;
  Names gradient_names_;
  Tensors tangents_;
  Tensors cotangents_;
  Tensors results_;
  Tensors gradients_;
};

// Whether native code for `program` calls none of the interpreter's kernels inside a loop.
::testing::AssertionResult IsCompiledInLoops(const Program& program, const Tensors& inputs);

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_SUPPORT_TRIAL_H_
