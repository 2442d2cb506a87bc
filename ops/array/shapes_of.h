// Shapes as tensors, for expansions and derivative rules. None of these keeps the tensor whose shape it takes.

#ifndef LOOPGRAD_OPS_ARRAY_SHAPES_OF_H_
#define LOOPGRAD_OPS_ARRAY_SHAPES_OF_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// The shape of a tensor or of a variable: a constant if it is static, else a node beside `x` in x's own graph, so
// that a loop stores the shape rather than `x`.
Tensor ShapeOf(const Tensor& x, DType dtype = kInt32);
// One size of it, as a scalar. `axis` may be negative.
Tensor DimOf(const Tensor& x, int axis, DType dtype = kInt32);
// Applies the one-input op `op`, which reads only shapes or lengths, in x's own graph.
Tensor OpBeside(std::string_view op, const Tensor& x, Attrs attrs = {});

// Zeros in the form of x's cotangent: dense for a tensor or a variable, and a list or optional of zeros for those.
Tensor ZerosOf(const Tensor& x);
// `value`, in the dtype and shape of the tensor `x`.
Tensor FilledAs(const Tensor& x, double value);

// `value` with the shape of `like`, which has as many elements.
Tensor ReshapeAs(const Tensor& value, const Tensor& like);
// `value` broadcast to the shape of `like`.
Tensor BroadcastAs(const Tensor& value, const Tensor& like);
// The axes of `output` that broadcasting `input` made or stretched, if that can be told before running.
std::optional<std::vector<int64_t>> StretchedAxes(const Type& input, const Type& output);
// Undoes the broadcast of `input` to `output` in `gradient`, which has the output's shape.
Tensor Unbroadcast(const Tensor& gradient, const Tensor& input, const Tensor& output);

// `axis`, which may count from the end, as a number from 0 to below `rank`.
absl::StatusOr<int> NormalizeAxis(int64_t axis, int rank);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_ARRAY_SHAPES_OF_H_
