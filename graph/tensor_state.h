// The library's view of a Tensor.

#ifndef LOOPGRAD_GRAPH_TENSOR_STATE_H_
#define LOOPGRAD_GRAPH_TENSOR_STATE_H_

#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "loopgrad/graph/census.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/graph/value.h"

namespace loopgrad::internal {

// An error, an eager value, or a port of a graph.
struct TensorState {
  absl::Status error;
  Value value;
  std::shared_ptr<GraphBuilder> graph;
  Port port;
  // Of an eager value. The handles of a variable have the variable's.
  TensorId id = 0;
  // If tapes or accumulators recorded the operation that made it: what keeps their notes, and which result this is.
  // These are set before anyone else sees the tensor.
  mutable std::shared_ptr<Origin> origin;
  mutable int result_index = 0;
  [[no_unique_address]] Counted<TensorState> counted;
};

struct TensorAccess {
  static const TensorState* State(const Tensor& tensor) { return tensor.state_.get(); }
  static Tensor Make(TensorState state);
  static Tensor Wrap(std::shared_ptr<const TensorState> state) {
    Tensor tensor;
    tensor.state_ = std::move(state);
    return tensor;
  }
  // Null if the operand is made of numbers.
  static const Tensor* AsTensor(const Operand& operand) { return std::get_if<Tensor>(&operand.held_); }
  // The numbers as an eager tensor of `dtype`, or of their own if that is kNoDType.
  static Tensor Materialize(const Operand& operand, DType dtype);
  static DType OwnDType(const Operand& operand) { return operand.dtype_; }
  static const std::source_location& Location(const Operand& operand) { return operand.location_; }
};

using Tensors = std::vector<Tensor>;

// How often this thread has called Tensor::shape in a graph. Code that does may have built the sizes into the graph,
// so the library itself asks TypeOf.
inline thread_local int64_t shapes_asked_for = 0;

// A computed tensor. In a graph, the first op that uses it makes it a Const, or a traced function captures it.
Tensor EagerTensor(Value value);
Tensor EagerTensor(absl::StatusOr<Array> array);
Tensor EagerTensor(Array array);
// The handle of one result of a node.
Tensor TensorAt(GraphBuilder& graph, Port port);
// The same for each of `ports`, and for all the outputs of a node.
Tensors TensorsAt(GraphBuilder& graph, absl::Span<const Port> ports);
Tensors OutputsOf(GraphBuilder& graph, NodeId id);
// `first`, then `second`.
Tensors Joined(Tensors first, const Tensors& second);

// Of no known dtype for an error.
Type TypeOf(const Tensor& tensor);
std::vector<Type> TypesOf(absl::Span<const Tensor> tensors);
// Null unless the tensor is eager.
const Value* ValueOf(const Tensor& tensor);
// Null unless the tensor is in a graph.
GraphBuilder* GraphOf(const Tensor& tensor);
// Only for a defined tensor; zero unless it is eager.
inline TensorId IdOf(const Tensor& tensor) { return TensorAccess::State(tensor)->id; }
// Only for a tensor in a graph.
Port PortOf(const Tensor& tensor);
// The value of an eager array or of a Const in a body, behind Identities too; else null. A run may feed any other.
const Array* ConstantOf(const Tensor& tensor);
// The error of the first that has one.
absl::Status FirstError(absl::Span<const Tensor> tensors);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_TENSOR_STATE_H_
