#include <algorithm>
#include <array>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/out_of_memory.h"

namespace loopgrad::internal {
namespace {

bool IsHollow(const Value& value) { return value.is_array() && !value.array().valid(); }

// Whether the op's derivative is that of its expansion.
bool HasOnlySteps(const OpDef& op) { return op.expand && !op.vjp && !op.partial && !op.has(kZeroDerivative); }

// Runs the expansion on the inputs themselves, so that each of its steps is recorded.
absl::StatusOr<Tensors> RunSteps(const OpDef& op, absl::Span<const Tensor> inputs, const Values& values, Attrs& attrs,
                                 Recorder& recorder) {
  if (op.shape) {
    std::vector<Type> types;
    for (const Value& value : values) types.push_back(value.type());
    ShapeContext context(types, values, attrs);
    LG_RETURN_IF_ERROR(op.shape(context));
  }
  Tensors results = op.expand(ExpandContext(inputs, attrs));
  LG_RETURN_IF_ERROR(FirstError(results));
  // An expansion may return an input, or one tensor twice, but each result has a gradient of its own.
  static const auto* const kCopy =
      new OpDef{.name = "Identity", .traits = kIdentity, .vjp = [](VjpContext& c) { c.Add(0, c.cotangent()); }};
  for (Tensor& result : results) {
    const auto is_same = [&](const Tensor& other) { return IdOf(other) == IdOf(result); };
    if (std::ranges::none_of(inputs, is_same) && std::ranges::count_if(results, is_same) == 1) continue;
    const Tensor original = std::exchange(result, EagerTensor(*ValueOf(result)));
    recorder.Record(*kCopy, {&original, 1}, {}, {&result, 1}, {});
  }
  return results;
}

// A handle that an op passes on keeps its id, and with it its derivative, unless the op is there to cut that.
Tensor AsResult(const OpDef& op, absl::Span<const Tensor> inputs, Value value) {
  for (size_t i = 0; value.variable() && i < inputs.size(); ++i) {
    if (ValueOf(inputs[i])->variable() != value.variable()) continue;
    return op.has(kZeroDerivative) ? TensorAccess::Make({.value = std::move(value), .id = NewTensorId()}) : inputs[i];
  }
  return EagerTensor(std::move(value));
}

absl::StatusOr<Tensors> Run(const OpDef& given, absl::Span<const Tensor> inputs, Attrs& attrs,
                            const std::source_location& location) {
  Values values;
  absl::InlinedVector<DType, 4> dtypes;
  for (const Tensor& input : inputs) {
    values.push_back(*ValueOf(input));
    dtypes.push_back(values.back().dtype());
  }
  if (!given.has(kReadsShapeOnly) && std::ranges::any_of(values, IsHollow)) {
    return absl::InternalError("a fault in loopgrad made a derivative read a value that the tape did not keep");
  }
  LG_RETURN_IF_ERROR(given.signature.Bind(dtypes, attrs));
  const OpDef& op = given.For(dtypes, attrs);
  Recorder* recorder = Context::Current().listening_recorder();
  if (recorder && HasOnlySteps(op) && recorder->Follows(inputs)) return RunSteps(op, inputs, values, attrs, *recorder);
  Values outputs;
  const auto evaluate = [&] { return Evaluate(op, attrs, absl::MakeSpan(values), nullptr, outputs); };
  LG_RETURN_IF_ERROR(recorder && op.has(kWritesVariable) ? recorder->RecordWrite(op, inputs, attrs, evaluate)
                                                         : evaluate());
  Tensors tensors;
  tensors.reserve(outputs.size());
  for (Value& output : outputs) tensors.push_back(AsResult(op, inputs, std::move(output)));
  if (recorder) recorder->Record(op, inputs, attrs, tensors, location);
  return tensors;
}

// Null unless the tensor is an eager array of floats.
const Array* FloatsOf(const Tensor& tensor) {
  const TensorState* state = TensorAccess::State(tensor);
  if (state == nullptr || !state->value.is_array()) return nullptr;
  const Array& array = state->value.array();
  return array.valid() && IsFloat(array.dtype()) ? &array : nullptr;
}

}  // namespace

Results RunAtOnce(const OpDef& op, absl::Span<const Tensor> inputs, Attrs attrs, std::source_location location) {
  absl::StatusOr<Tensors> outputs = CatchOutOfMemory([&] { return Run(op, inputs, attrs, location); });
  if (outputs.ok()) return Results(*std::move(outputs));
  return Results(
      NodeError({.op = &op, .attrs = std::move(attrs), .location = location}, TypesOf(inputs), outputs.status()));
}

Tensor MapAtOnce(const OpDef& op, absl::Span<const Operand> operands) try {
  if (op.map_floats == nullptr || operands.size() != op.signature.inputs().size()) return {};
  const Context& context = Context::Current();
  const Tensor* first = TensorAccess::AsTensor(operands.front());
  const Tensor* last = TensorAccess::AsTensor(operands.back());
  if (context.graph() || (!first && !last)) return {};
  Tensor number;
  if (!first || !last) {
    const Array* other = FloatsOf(first ? *first : *last);
    if (other == nullptr) return {};
    number = TensorAccess::Materialize(first ? operands.back() : operands.front(), other->dtype());
    (first ? last : first) = &number;
  }
  const Array* x = FloatsOf(*first);
  const Array* y = FloatsOf(*last);
  if (!x || !y || x->dtype() != y->dtype() || (x->rank() > 0 && y->rank() > 0 && x->sizes() != y->sizes())) return {};
  Array z = Array::Like(x->rank() > 0 ? *x : *y);
  if (!z.valid()) return {};
  op.map_floats(*x, *y, z);
  Tensor result = EagerTensor(std::move(z));
  if (Recorder* recorder = context.listening_recorder()) {
    const std::array<Tensor, 2> inputs = {*first, operands.size() > 1 ? *last : Tensor()};
    recorder->Record(op, {inputs.data(), operands.size()}, {}, {&result, 1}, UserLocation(operands));
  }
  return result;
} catch (const std::bad_alloc&) {
  return Tensor(OutOfMemoryError());
}

}  // namespace loopgrad::internal
