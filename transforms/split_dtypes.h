// Taking the emulated dtypes out of a function, so that the engines compute and carry only their own.

#ifndef LOOPGRAD_TRANSFORMS_SPLIT_DTYPES_H_
#define LOOPGRAD_TRANSFORMS_SPLIT_DTYPES_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

bool HasEmulatedDTypes(const FuncGraph& function);

// For a function that Simplify has expanded the twins of. It drops the joints between those, and gives loops, branches
// and lists the parts of each value:
//
//   z = While(z = Complex(a, b)) { Complex(-Imag(z), Real(z)) }    =>    x, y = While(x = a, y = b) { -y, x }
//
// Joints stay only at the function's own arguments and results, and at variables. It leaves dead nodes and constants to
// fold.
absl::StatusOr<Function> SplitDTypes(const Function& function);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_SPLIT_DTYPES_H_
