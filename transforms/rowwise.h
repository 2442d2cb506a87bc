// The ops that treat each row of a tensor by itself.
#ifndef LOOPGRAD_TRANSFORMS_ROWWISE_H_
#define LOOPGRAD_TRANSFORMS_ROWWISE_H_

#include <optional>
#include <vector>

#include "loopgrad/graph/func_graph.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// Whether the integers of type `axes` are known not to name `axis` of a tensor of `rank`.
bool SparesAxis(const Type& axes, int axis, int rank);
// Whether a strided slice of a tensor of type `whole`, or its gradient, keeps `axis` as it is, as `axis_of_part`.
bool SliceKeepsAxis(const FuncGraph& graph, const Node& node, const Type& whole, int axis, int axis_of_part);

// A tensor with another first size is *folded*, as a picture is of its pixels. Its rows are equal stretches of its
// elements.

// For a primitive with fixed shapes whose result has `rows` rows: whether each input has as many, of which row i of
// the result takes only row i. It takes all of the other inputs. Nothing if it is no such node.
std::optional<std::vector<bool>> RowInputs(const FuncGraph& graph, const Node& node, Dim rows);

// Whether such an input has its rows only once AsRows has broadcast it.
bool IsStretched(const FuncGraph& graph, const Node& node, size_t input, Dim rows);
// That input with its rows along its first axis.
Tensor AsRows(const Node& node, const Tensor& input, Dim rows);

// Such a node where each of those inputs has only one row, as has the result.
Tensor ApplyToOneRow(const Node& node, Tensors inputs, Dim rows);

// The fixed tensor type `rows`, with only one.
Type WithOneRow(const Type& rows);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_ROWWISE_H_
