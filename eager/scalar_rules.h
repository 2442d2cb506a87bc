// The derivative rules of elementwise ops, run on plain numbers. For a scalar, making a rule's tensors costs many times
// its arithmetic.

#ifndef LOOPGRAD_EAGER_SCALAR_RULES_H_
#define LOOPGRAD_EAGER_SCALAR_RULES_H_

#include <array>
#include <optional>
#include <vector>

#include "loopgrad/graph/array.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

// Each rule is traced once in a thread. Its steps use their ops' own kernels, so the bits are those of the tensors'
// way.
class ScalarRules {
 public:
  // An op's first and last inputs, its output, and that one's cotangent. What the rule does not read may be anything.
  using Operands = std::array<double, 4>;

  // Whether Gradient may be asked about `op`.
  static bool Covers(const OpDef& op) { return op.map_floats && op.partial; }

  // The gradient of `input`, or nothing if the rule needs more than arithmetic on floats.
  std::optional<double> Gradient(const OpDef& op, int input, DType dtype, const Operands& operands);

 private:
  double Apply(const OpDef& op, DType dtype, double x, double y);

  std::vector<double> values_;
  // The operands and the result of a kernel.
  std::array<Array, 3> arrays_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_EAGER_SCALAR_RULES_H_
