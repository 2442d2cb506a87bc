#include "loopgrad/graph/tensor.h"

#include <cmath>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad {

using internal::InvalidArgument;
using internal::Text;

Tensor::Tensor(absl::Status error)
    : Tensor(internal::TensorAccess::Make(
          {.error = error.ok() ? InvalidArgument("a tensor was made from an OK status") : std::move(error)})) {}

bool Tensor::ok() const { return state_ && state_->error.ok(); }

absl::Status Tensor::status() const { return state_ ? state_->error : InvalidArgument("the tensor is undefined"); }

DType Tensor::dtype() const { return internal::TypeOf(*this).dtype(); }

Shape Tensor::shape() const {
  if (internal::GraphOf(*this)) ++internal::shapes_asked_for;
  const internal::Type type = internal::TypeOf(*this);
  return type.is_resource() ? type.element().shape() : type.shape();
}

std::string Tensor::name() const {
  if (!ok() || !state_->graph) return "";
  return state_->graph->TensorName({state_->port.node, std::max(state_->port.index, 0)}, /*terse=*/true);
}

std::string Tensor::ToString() const {
  if (!ok()) return Text("error: ", std::string(status().message()));
  const internal::Type type = internal::TypeOf(*this);
  if (state_->graph) return Text(type, " ", internal::Quoted(name()));
  const bool has_elements = state_->value.is_array() && state_->value.array().valid();
  return has_elements ? Text(type, " ", state_->value.array()) : type.ToString();
}

absl::StatusOr<absl::Span<const std::byte>> Tensor::Bytes(DType dtype, bool single) const {
  if (!ok()) return status();
  if (state_->graph) return InvalidArgument(*this, " is part of a graph and has no value; fetch it from a Session");
  if (!state_->value.is_array() || state_->value.dtype() != dtype) {
    return InvalidArgument("cannot read ", internal::TypeOf(*this), " as ", dtype);
  }
  const internal::Array& array = state_->value.array();
  if (single && array.size() != 1) return InvalidArgument("cannot read ", array.type(), " as one number");
  return absl::MakeConstSpan(array.raw(), array.bytes());
}

Tensor Operand::tensor() const { return internal::TensorAccess::Materialize(*this, internal::kNoDType); }

namespace internal {
namespace {

bool Fits(int64_t value, DType dtype) {
  if (dtype == kBool) return value == 0 || value == 1;
  return IsInexact(dtype) || DispatchWhole(dtype, [&]<typename T> { return std::in_range<T>(value); });
}

template <typename Held>
Tensor Computed(Held&& held, TensorId id) {
  auto state = std::make_shared_for_overwrite<TensorState>();
  std::destroy_at(&state->value);
  std::construct_at(&state->value, std::forward<Held>(held));
  state->id = id;
  return TensorAccess::Wrap(std::move(state));
}

Tensor IntegersAs(DType dtype, absl::Span<const int64_t> sizes, absl::Span<const int64_t> values) {
  for (int64_t value : values) {
    if (!Fits(value, dtype)) return Tensor(InvalidArgument("the number ", value, " does not fit in ", dtype));
  }
  return EagerTensor(Array::FromInts(dtype, sizes, values));
}

}  // namespace

Tensor TensorAccess::Make(TensorState state) { return Wrap(std::make_shared<const TensorState>(std::move(state))); }

Tensor TensorAccess::Materialize(const Operand& operand, DType dtype) {
  if (const Tensor* tensor = AsTensor(operand)) return *tensor;
  const auto* integers = std::get_if<std::vector<int64_t>>(&operand.held_);
  if (!IsDense(dtype)) {
    const bool wide = integers && !std::ranges::all_of(*integers, [](int64_t v) { return Fits(v, kInt32); });
    dtype = wide ? kInt64 : operand.dtype_;
  }
  if (integers) return IntegersAs(dtype, {std::ssize(*integers)}, *integers);
  if (const auto* integer = std::get_if<int64_t>(&operand.held_)) return IntegersAs(dtype, {}, {*integer});
  const double number = std::get<double>(operand.held_);
  if (IsInexact(dtype)) return EagerTensor(Array::Scalar(dtype, number));
  if (number != std::trunc(number) || std::abs(number) >= 0x1p63) {
    return Tensor(InvalidArgument("the number ", number, " does not fit in ", dtype, "; cast the other operand"));
  }
  return IntegersAs(dtype, {}, {static_cast<int64_t>(number)});
}

Tensor EagerTensor(Value value) {
  const TensorId id = value.whole_variable() ? value.whole_variable()->id : NewTensorId();
  return Computed(std::move(value), id);
}

Tensor EagerTensor(Array array) { return Computed(std::move(array), NewTensorId()); }

Tensor EagerTensor(absl::StatusOr<Array> array) {
  return array.ok() ? EagerTensor(*std::move(array)) : Tensor(array.status());
}

Tensor TensorAt(GraphBuilder& graph, Port port) {
  return TensorAccess::Make({.graph = graph.shared_from_this(), .port = port});
}

Type TypeOf(const Tensor& tensor) {
  if (!tensor.ok()) return {};
  const TensorState& state = *TensorAccess::State(tensor);
  if (!state.graph) return state.value.type();
  return state.port.index < 0 ? Type() : state.graph->type(state.port);
}

const Value* ValueOf(const Tensor& tensor) {
  return tensor.ok() && !GraphOf(tensor) ? &TensorAccess::State(tensor)->value : nullptr;
}

GraphBuilder* GraphOf(const Tensor& tensor) {
  return tensor.defined() ? TensorAccess::State(tensor)->graph.get() : nullptr;
}

Tensors Joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensors TensorsAt(GraphBuilder& graph, absl::Span<const Port> ports) {
  Tensors tensors;
  for (Port port : ports) tensors.push_back(TensorAt(graph, port));
  return tensors;
}

Tensors OutputsOf(GraphBuilder& graph, NodeId id) {
  Tensors tensors;
  for (int i = 0; i < std::ssize(graph.node(id).outputs); ++i) tensors.push_back(TensorAt(graph, {id, i}));
  return tensors;
}

std::vector<Type> TypesOf(absl::Span<const Tensor> tensors) {
  std::vector<Type> types;
  types.reserve(tensors.size());
  for (const Tensor& tensor : tensors) types.push_back(TypeOf(tensor));
  return types;
}

Port PortOf(const Tensor& tensor) { return TensorAccess::State(tensor)->port; }

const Array* ConstantOf(const Tensor& tensor) {
  if (const Value* value = ValueOf(tensor)) return value->is_array() ? &value->array() : nullptr;
  const FuncGraph* graph = GraphOf(tensor);
  // A run may feed any node of the top level, which is the graph that has no name.
  if (graph == nullptr || graph->name().empty() || PortOf(tensor).index < 0) return nullptr;
  return graph->ConstantAt(PortOf(tensor));
}

absl::Status FirstError(absl::Span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    if (!tensor.ok()) return tensor.status();
  }
  return absl::OkStatus();
}

}  // namespace internal
}  // namespace loopgrad
