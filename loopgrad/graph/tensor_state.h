// The library's view of a Tensor.

#ifndef LOOPGRAD_GRAPH_TENSOR_STATE_H_
#define LOOPGRAD_GRAPH_TENSOR_STATE_H_

#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/graph/value.h"

namespace loopgrad::internal {

// An error, an eager value, or a port of a graph.
struct TensorState {
  absl::Status error;
  Value value;
  std::shared_ptr<FuncGraph> graph;
  Port port;
};

struct TensorAccess {
  static const TensorState* State(const Tensor& tensor) { return tensor.state_.get(); }
  static Tensor Make(TensorState state);
  // Null if the operand is made of numbers.
  static const Tensor* AsTensor(const Operand& operand) { return std::get_if<Tensor>(&operand.held_); }
  // The numbers as an eager tensor of `dtype`, or of their own if that is kNoDType.
  static Tensor Materialize(const Operand& operand, DType dtype);
  static DType OwnDType(const Operand& operand) { return operand.dtype_; }
  static const std::source_location& Location(const Operand& operand) { return operand.location_; }
};

using Tensors = std::vector<Tensor>;

// A computed tensor. In a graph, the first op that uses it makes it a Const.
Tensor EagerTensor(Value value);
Tensor EagerTensor(absl::StatusOr<Array> array);
inline Tensor EagerTensor(Array array) { return EagerTensor(Value(std::move(array))); }
// The handle of one result of a node.
Tensor TensorAt(FuncGraph& graph, Port port);

// Of no known dtype for an error.
Type TypeOf(const Tensor& tensor);
// Null unless the tensor is eager.
const Value* ValueOf(const Tensor& tensor);
// Null unless the tensor is in a graph.
FuncGraph* GraphOf(const Tensor& tensor);
// Only for a tensor in a graph.
Port PortOf(const Tensor& tensor);
// The value of an eager array or of a Const, behind Identities too; else null.
const Array* ConstantOf(const Tensor& tensor);
// The error of the first that has one.
absl::Status FirstError(absl::Span<const Tensor> tensors);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_TENSOR_STATE_H_
