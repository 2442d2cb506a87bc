// Functions whose arguments have sizes that the code takes at run time.

#ifndef LOOPGRAD_TRANSFORMS_RUN_TIME_SIZES_H_
#define LOOPGRAD_TRANSFORMS_RUN_TIME_SIZES_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/graph/func_graph.h"
#include "loopgrad/graph/polynomial.h"

namespace loopgrad::internal {

// Whether machine code works on tensors of `type` by itself. It leaves huge ones to the host, so that they take memory
// only when a run reaches them.
bool IsDenseType(const Type& type);

// The axis of an argument that has a run-time size.
struct SizeSource {
  RunTimeSize size;
  int argument;
  int axis;
};
// In the order of their indices.
std::vector<SizeSource> SizeSourcesOf(const FuncGraph& function);

// Gives one function, typed for any arguments.
using TypeFunction = absl::FunctionRef<absl::StatusOr<Function>(absl::Span<const Type> arguments)>;

// The function for `arguments`, whose sizes are formulas, with every shape that numbers would fix a formula too. For
// that it may have to raise the least sizes: x[1:] needs two elements. The error names a node whose shape is none.
absl::StatusOr<Function> Generalize(TypeFunction typed_for, absl::Span<const Type> arguments);

// The numbers of elements that are formulas, of the elementwise ops in loops.
std::vector<Dim> SizesOfLoopState(const FuncGraph& function);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_RUN_TIME_SIZES_H_
