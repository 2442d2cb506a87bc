// Fixtures that fail a test which leaves garbage, and that run one test eagerly and in graphs.

#ifndef LOOPGRAD_TESTS_EAGER_FIXTURES_H_
#define LOOPGRAD_TESTS_EAGER_FIXTURES_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "loopgrad/loopgrad.h"
#include "tests/ops/eager_checks.h"

namespace loopgrad::testing {

using Tensors = std::vector<Tensor>;

// Fails if any tensor, graph, tape entry or tangent outlives the test's body.
class NoGarbage : public ::testing::Test {
 protected:
  NoGarbage();
  ~NoGarbage() override;

  // How many more there are than when the test began. Notes are tape entries and the tangents of one op.
  int64_t tensors() const;
  int64_t graphs() const;
  int64_t notes() const;

 private:
  int64_t tensors_ = 0;
  int64_t graphs_ = 0;
  int64_t notes_ = 0;
};

enum class Mode : uint8_t { kEager, kGraph, kJit };
std::ostream& operator<<(std::ostream& out, Mode mode);

// In the place of a tensor's elements: it must be Tensor().
inline const Numbers kNone;

class EveryMode : public NoGarbage, public ::testing::WithParamInterface<Mode> {
 protected:
  // Runs `body` at once, as a graph in a session, or as a Jit function. Its results must have the `expected` elements.
  void Expect(const std::function<Tensors()>& body, const std::vector<Numbers>& expected);

  // For a body: float64 values that no compiler can fold.
  Tensor Input(double value) { return Input({}, {value}); }
  Tensor Input(const Shape& shape, const Numbers& values);
  Variable NewVariable(const Shape& shape, const Numbers& values, const VariableOptions& options = {});

 private:
  absl::StatusOr<Tensors> Run(const std::function<Tensors()>& body);

  int count_ = 0;
  std::vector<std::string> initializers_;
};

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_EAGER_FIXTURES_H_
