// TensorArrayV3 as TensorLists.

#ifndef LOOPGRAD_TRANSFORMS_RAISE_V1_TENSOR_ARRAYS_H_
#define LOOPGRAD_TRANSFORMS_RAISE_V1_TENSOR_ARRAYS_H_

#include "loopgrad/transforms/raise_v1/flow_graph.h"

namespace loopgrad::internal::raise_v1 {

// An array's flow value, a float that only orders its ops, becomes the list itself. An array whose handle or flow
// reaches any other op, such as TensorArrayGradV3, is left as it is. Nodes must have their scopes.
void ReplaceTensorArrays(FlowGraph& graph);

}  // namespace loopgrad::internal::raise_v1

#endif  // LOOPGRAD_TRANSFORMS_RAISE_V1_TENSOR_ARRAYS_H_
