#include "loopgrad/ops/sources.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

absl::Status PlaceholderShape(ShapeContext& c) {
  return c.Output(Type::OfShape(c.attrs().Get<DType>("dtype"), c.attrs().Get<Shape>("shape")));
}

// The default is no known value, as a run may feed another.
absl::Status DefaultShape(ShapeContext& c) {
  const Type declared = Type::OfShape(c.input(0).dtype(), c.attrs().Get<Shape>("shape"));
  if (!Merge(declared, c.input(0))) return InvalidArgument("its default does not fit its shape, ", declared.shape());
  return c.Output(declared);
}

absl::Status SameTypes(ShapeContext& c) {
  c.outputs().assign(c.inputs().begin(), c.inputs().end());
  return absl::OkStatus();
}

absl::Status PassThrough(KernelContext& c) {
  for (int i = 0; i < c.input_count(); ++i) LG_RETURN_IF_ERROR(c.SetOutput(i, std::move(c.value(i))));
  return absl::OkStatus();
}

void PassBack(VjpContext& c) {
  for (int i = 0; i < c.input_count(); ++i) {
    if (c.has_cotangent(i)) c.Add(i, c.cotangent(i));
  }
}

Tensors Itself(const ExpandContext& c) { return {c.input(0)}; }

absl::Status AssertShape(ShapeContext& c) {
  if (c.input(0).element_count().Contradicts(1)) return InvalidArgument("its condition must be a scalar");
  return absl::OkStatus();
}

absl::Status AssertKernel(KernelContext& c) {
  if (c.input(0).IntAt(0) != 0) return absl::OkStatus();
  std::string message = "assertion failed:";
  for (int i = 1; i < c.input_count(); ++i) {
    const Value& value = c.value(i);
    if (value.is_array()) message += " " + value.array().ToString(std::max<int64_t>(c.attrs().Int("summarize"), 1));
    if (value.foreign()) message += " " + Printable(value.foreign()->text);
  }
  return InvalidArgument(message);
}

// Applies an op whose node must have exactly the name given.
Tensor ApplyNamed(std::string_view op, absl::Span<const Operand> operands, Attrs attrs, std::string_view name,
                  GraphBuilder& graph) {
  const std::string full_name = Text(Context::Current().name_prefix, name);
  absl::Status status;
  if (!IsValidNodeName(full_name)) {
    status = InvalidArgument(Quoted(full_name), " cannot be a node's name: use letters, digits and _ . / -");
  } else if (graph.Find(full_name) != kNoNode) {
    status = InvalidArgument("the name ", Quoted(full_name), " is taken");
  }
  graph.RecordError(status);
  return status.ok() ? ApplyOp(op, operands, std::move(attrs), name)[0] : Tensor(status);
}

// In a graph, a node of its own; else the eager value.
Tensor AsConstant(const Tensor& eager) {
  if (!eager.ok()) return Fail(eager.status());
  if (!Context::Current().graph() || !ValueOf(eager)) return eager;
  if (GraphOf(AsCaptured({eager})[0]) || !ValueOf(eager)->is_array()) return Op("Identity", {eager});
  return Op("Const", {}, {{"dtype", eager.dtype()}, {"value", ValueOf(eager)->array()}});
}

}  // namespace

void AddSourceOps(OpTable& table) {
  table.Add({.name = "Placeholder",
             .signature = "-> output: dtype; dtype: type, shape: shape = unknown",
             .traits = kZeroDerivative,
             .role = Role::kPlaceholder,
             .shape = PlaceholderShape});
  table.Add({.name = "PlaceholderWithDefault",
             .signature = "input: dtype -> output: dtype; shape: shape",
             .traits = kLinear,
             .cost = Cost::kFree,
             .shape = DefaultShape,
             .expand = Itself});
  constexpr uint32_t kPassesThrough = kIdentity | kLinear | kSelfChecking;
  table.Add({.name = "Identity",
             .signature = "input: T -> output: T; T in any",
             .traits = kPassesThrough,
             .cost = Cost::kFree,
             .shape = SameTypes,
             .kernel = PassThrough,
             .vjp = PassBack});
  table.AddAlias("Snapshot", "Identity");
  table.AddAlias("GuaranteeConst", "Identity");
  table.AddAlias("PlaceholderV2", "Placeholder");
  table.Add({.name = "IdentityN",
             .signature = "input: list(T) -> output: list(T); T in any",
             .traits = kPassesThrough,
             .cost = Cost::kFree,
             .shape = SameTypes,
             .kernel = PassThrough,
             .vjp = PassBack});
  table.Add({.name = "StopGradient",
             .signature = "input: T -> output: T; T in any",
             .traits = kZeroDerivative,
             .cost = Cost::kFree,
             .expand = Itself});
  table.Add({.name = "PreventGradient",
             .signature = "input: T -> output: T; T in any, message: string = ''",
             .cost = Cost::kFree,
             .expand = Itself,
             .vjp = [](VjpContext& c) {
               c.Add(0, Tensor(InvalidArgument("forbids a gradient: ", Printable(c.attrs().String("message")))));
             }});
  table.Add({.name = "NoOp",
             .signature = "->",
             .traits = kSelfChecking,
             .cost = Cost::kFree,
             .shape = SameTypes,
             .kernel = PassThrough});
  table.Add({.name = "Assert",
             .signature = "condition: bool, data: list(T) -> ; T in any, summarize: int = 3",
             .traits = kHasEffects | kMayFail,
             .shape = AssertShape,
             .kernel = AssertKernel});
}

Tensor ConstantFromMemory(DType dtype, const Shape& shape, const void* data, size_t count, bool borrow) {
  const absl::StatusOr<int64_t> size = CountElements(shape.dims());
  if (!shape.is_static() || !size.ok() || *size != static_cast<int64_t>(count)) {
    return Fail(InvalidArgument(count, " values cannot make a constant of shape ", shape));
  }
  return AsConstant(borrow ? EagerTensor(Array::Borrow(dtype, shape.dims(), data))
                           : EagerTensor(Array::Copy(dtype, shape.dims(), data)));
}

}  // namespace internal

using internal::Context;

Tensor Placeholder(std::string_view name, DType dtype, const Shape& shape) {
  internal::GraphBuilder* graph = Context::Current().graph();
  if (graph == nullptr || !graph->name().empty()) {
    return internal::Fail(internal::InvalidArgument("the placeholder ", internal::Quoted(name),
                                                    " must be made in a GraphScope, outside any body"));
  }
  return internal::ApplyNamed("Placeholder", {}, {{"dtype", dtype}, {"shape", shape}}, name, *graph);
}

Tensor Constant(const Operand& value) { return internal::AsConstant(value.tensor()); }

Tensor Constant(const Operand& value, DType dtype) {
  const Tensor tensor = internal::TensorAccess::Materialize(value, dtype);
  if (tensor.ok() && tensor.dtype() != dtype) return internal::Op("Cast", {value}, {{"DstT", dtype}});
  return internal::AsConstant(tensor);
}

Tensor Output(std::string_view name, const Operand& x) {
  internal::GraphBuilder* graph = internal::TargetGraph({x.tensor()});
  return graph ? internal::ApplyNamed("Identity", {x}, {}, name, *graph) : x.tensor();
}

Tensor Identity(const Operand& x) { return internal::Op("Identity", {x}); }

Tensor StopGradient(const Operand& x) { return internal::Op("StopGradient", {x}); }

Tensor Assert(const Operand& condition, std::string_view message) {
  const Tensor text = internal::EagerTensor(internal::ForeignValue{internal::kString, std::string(message)});
  const Tensor node = internal::ApplyOp("Assert", {condition, text}).node();
  return node.defined() ? node : condition.tensor();
}

}  // namespace loopgrad
