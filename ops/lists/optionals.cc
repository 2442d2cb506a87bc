// Optionals, in which TensorFlow's gradient of If passes values from a branch.
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

absl::StatusOr<const OptionalValue*> InputOptional(KernelContext& c) {
  if (const OptionalValue* optional = c.value(0).optional()) return optional;
  return InvalidArgument("its input is not an optional");
}

absl::Status FromValueKernel(KernelContext& c) {
  std::vector<Value> components;
  for (int i = 0; i < c.input_count(); ++i) components.push_back(std::move(c.value(i)));
  return c.SetOutput(0, OptionalValue{std::move(components)});
}

void FromValueVjp(VjpContext& c) {
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;
  for (int i = 0; i < c.input_count(); ++i) {
    const Type type = c.type(i).is_resource() ? c.type(i).element() : c.type(i);
    dtypes.push_back(type.dtype());
    shapes.push_back(type.shape());
  }
  const Results parts =
      ApplyOp("OptionalGetValue", {c.cotangent()}, {{"output_types", dtypes}, {"output_shapes", shapes}});
  for (int i = 0; i < c.input_count(); ++i) c.Add(i, parts[i]);
}

absl::Status GetValueShape(ShapeContext& c) {
  const auto& dtypes = c.attrs().Get<std::vector<DType>>("output_types");
  const auto& shapes = c.attrs().Get<std::vector<Shape>>("output_shapes");
  if (dtypes.size() != shapes.size()) return InvalidArgument("needs as many output_shapes as output_types");
  for (size_t i = 0; i < dtypes.size(); ++i) {
    const Type declared = Type::OfShape(dtypes[i], shapes[i]);
    const bool typed = dtypes.size() == 1 && c.input(0).is_optional();
    c.outputs().push_back(typed ? Merge(c.input(0).element(), declared).value_or(declared) : declared);
  }
  return absl::OkStatus();
}

absl::Status GetValueKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const OptionalValue* optional, InputOptional(c));
  if (!optional->components) return InvalidArgument("the optional has no value");
  if (std::ssize(*optional->components) != c.output_count()) {
    return InvalidArgument("expects ", c.output_count(), " components, but finds ", optional->components->size());
  }
  for (int i = 0; i < c.output_count(); ++i) {
    const Value& component = (*optional->components)[i];
    if (!Merge(component.type(), c.output_type(i))) {
      return InvalidArgument("expects ", c.output_type(i), ", but finds ", component.type());
    }
    LG_RETURN_IF_ERROR(c.SetOutput(i, component));
  }
  return absl::OkStatus();
}

void GetValueVjp(VjpContext& c) {
  Tensors parts;
  for (int i = 0; i < c.output_count(); ++i) parts.push_back(c.cotangent(i));
  c.Add(0, Op("OptionalFromValue", AsOperands(parts)));
}

absl::Status HasValueKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const OptionalValue* optional, InputOptional(c));
  return c.SetOutput(0, Array::Scalar(kBool, optional->components.has_value()));
}

}  // namespace

void AddOptionalOps(OpTable& table) {
  table.Add({.name = "OptionalNone",
             .signature = "-> optional: variant",
             .traits = kSelfChecking | kZeroDerivative,
             .cost = Cost::kFree,
             .shape = [](ShapeContext& c) { return c.Output(Type::NoneOptional()); },
             .kernel = [](KernelContext& c) { return c.SetOutput(0, OptionalValue()); }});
  table.Add(
      {.name = "OptionalFromValue",
       .signature = "components: list(Toutput_types) -> optional: variant; Toutput_types in any",
       .traits = kSelfChecking | kLinear,
       .cost = Cost::kFree,
       .shape = [](ShapeContext& c) { return c.Output(Type::Optional(c.input_count() == 1 ? c.input(0) : Type())); },
       .kernel = FromValueKernel,
       .vjp = FromValueVjp});
  table.Add({.name = "OptionalGetValue",
             .signature = "optional: variant -> components: list(output_types); output_types: list(type), "
                          "output_shapes: list(shape)",
             .traits = kSelfChecking | kLinear | kMayFail,
             .cost = Cost::kFree,
             .shape = GetValueShape,
             .kernel = GetValueKernel,
             .vjp = GetValueVjp});
  table.Add({.name = "OptionalHasValue",
             .signature = "optional: variant -> has_value: bool",
             .traits = kSelfChecking,
             .cost = Cost::kFree,
             .shape = [](ShapeContext& c) { return c.Output(Type::Scalar(kBool)); },
             .kernel = HasValueKernel});
}

}  // namespace loopgrad::internal
