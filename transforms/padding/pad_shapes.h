// Giving fixed shapes to tensors whose sizes depend on the data, such as x[:t] or what a mask selects, so that machine
// code can work on them.
#ifndef LOOPGRAD_TRANSFORMS_PADDING_PAD_SHAPES_H_
#define LOOPGRAD_TRANSFORMS_PADDING_PAD_SHAPES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// What may be assumed: that sizes which meet in an op are equal, and that a size stays within its likely bound. Without
// that, only what follows from masks is padded.
enum class Assumptions : uint8_t {
  kNone,
  kMayStartAgain,  // A wrong one is a failed speculation. None is made from the first effect on.
  kMustHold,       // A wrong one is an error.
};

struct PaddingOptions {
  Assumptions assumptions;
  // Whether large tensors are left to the interpreter.
  bool has_limits;
};

// Whether PadShapes may find something to do, at any depth.
bool HasShapeToPad(const FuncGraph& function, Assumptions assumptions);

struct PaddedFunction {
  Function function;
  bool may_start_again;
};

// Pads each such tensor, and what is computed from it, to the most that it can hold:
//
//   Sum(Exp(x[:t]))     ==>     Sum(Select(Range(n) < count, Exp(x), 0))
//
// A tensor is cut back to its true size for an op that has no rule, and for a result. It takes a simplified function,
// and makes composites.
absl::StatusOr<PaddedFunction> PadShapes(const FuncGraph& function, PaddingOptions options);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_PADDING_PAD_SHAPES_H_
