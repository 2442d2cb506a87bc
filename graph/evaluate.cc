#include "loopgrad/graph/evaluate.h"

#include <algorithm>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"

namespace loopgrad::internal {
namespace {

using InputTypes = absl::InlinedVector<Type, 4>;

// Without known values, which shape rules read from the arrays themselves.
InputTypes TypesOf(absl::Span<const Value> values) {
  InputTypes types;
  for (const Value& value : values) {
    types.push_back(value.is_array() ? Type::Tensor(value.dtype(), ToDims(value.array().sizes())) : value.type());
  }
  return types;
}

// An input that nothing else sees and whose memory can take the result.
const Array* Reusable(absl::Span<const Value> inputs, DType dtype, const Sizes& sizes) {
  for (const Value& input : inputs) {
    const Array& array = input.array();
    if (array.dtype() == dtype && array.sizes() == sizes && array.is_unique()) return &array;
  }
  return nullptr;
}

absl::Status RunKernel(const OpDef& op, const Attrs& attrs, absl::Span<Value> inputs, absl::Span<const Type> types,
                       Environment* environment, Values& outputs) {
  outputs.resize(types.size());
  for (size_t i = 0; i < types.size() && !op.has(kSetsOutputs | kSelfChecking); ++i) {
    if (!types[i].is_static()) return absl::InternalError("its shape rule left the result's shape open");
    const Sizes sizes = types[i].sizes();
    if (const Array* reused = op.has(kElementwise) ? Reusable(inputs, types[i].dtype(), sizes) : nullptr) {
      outputs[i] = *reused;
    } else {
      LG_ASSIGN_OR_RETURN(outputs[i], Array::Allocate(types[i].dtype(), sizes));
    }
  }
  KernelContext context(inputs, absl::MakeSpan(outputs), types, attrs, environment);
  return op.kernel(context);
}

absl::Status RunExpansion(const OpDef& op, const Attrs& attrs, absl::Span<Value> inputs, Values& outputs) {
  const Context eager(nullptr);
  Tensors tensors;
  for (Value& input : inputs) tensors.push_back(EagerTensor(std::move(input)));
  outputs.clear();
  for (const Tensor& result : op.expand(ExpandContext(tensors, attrs))) {
    LG_RETURN_IF_ERROR(result.status());
    outputs.push_back(*ValueOf(result));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Evaluate(const OpDef& given, const Attrs& attrs, absl::Span<Value> inputs, Environment* environment,
                      Values& outputs) {
  DTypes dtypes;
  for (const Value& input : inputs) dtypes.push_back(input.dtype());
  const OpDef& op = given.For(dtypes, attrs);
  if (!op.kernel && !op.expand) return InvalidArgument("can be used only in a graph");
  if (!op.shape) return RunExpansion(op, attrs, inputs, outputs);
  const InputTypes types = TypesOf(inputs);
  // Only the rules of control flow change attributes, and those ops have no kernels.
  ShapeContext context(types, inputs, const_cast<Attrs&>(attrs));
  LG_RETURN_IF_ERROR(op.shape(context));
  if (!op.kernel) return RunExpansion(op, attrs, inputs, outputs);
  return RunKernel(op, attrs, inputs, context.outputs(), environment, outputs);
}

absl::Status Evaluate(const Node& node, absl::Span<Value> inputs, Environment* environment, Values& outputs) {
  const OpDef& op = *node.op;
  const bool has_sizes = node.typing == Typing::kStatic && std::ranges::all_of(node.outputs, &Type::is_static);
  const bool checked = op.kernel && (has_sizes || op.has(kSelfChecking));
  absl::Status status = checked ? RunKernel(op, node.attrs, inputs, node.outputs, environment, outputs)
                                : Evaluate(op, node.attrs, inputs, environment, outputs);
  if (status.ok()) return status;
  const bool intact = std::ranges::none_of(inputs, [](const Value& v) { return !v.is_array() || !v.array().valid(); });
  return NodeError(node, intact ? TypesOf(inputs) : InputTypes(), status);
}

}  // namespace loopgrad::internal
