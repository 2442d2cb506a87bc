#include "loopgrad/graph/op_def.h"

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

absl::Status ConstShape(ShapeContext& c) {
  const DType dtype = c.attrs().Get<DType>("dtype");
  const auto* array = c.attrs().FindAs<Array>("value");
  if (array ? array->dtype() != dtype : IsDense(dtype))
    return InvalidArgument("its value is not of its dtype, ", dtype);
  return c.Output(array ? array->type() : Type::Any(dtype));
}

absl::Status SizesShape(ShapeContext& c) {
  const Type type = Type::OfShape(c.attrs().Get<DType>("dtype"), c.attrs().Get<Shape>("shape"));
  return c.Output(type.WithValues(c.attrs().Get<std::vector<Dim>>("_values")));
}

absl::Status ConstKernel(KernelContext& c) {
  if (const auto* array = c.attrs().FindAs<Array>("value")) return c.SetOutput(0, *array);
  const DType dtype = c.attrs().Get<DType>("dtype");
  const auto* text = c.attrs().FindAs<std::string>("value");
  return c.SetOutput(0, ForeignValue{dtype, text ? *text : Text("<", dtype, ">")});
}

}  // namespace

void OpTable::Add(OpDef op) {
  ops_.push_back(std::move(op));
  by_name_.emplace(ops_.back().name, &ops_.back());
}

void OpTable::AddAlias(std::string alias, std::string_view name) {
  const OpDef* op = Find(name);
  by_name_.emplace(alias, op);
  aliases_.emplace_back(std::move(alias), op);
}

const OpDef* OpTable::Find(std::string_view name) const {
  const auto found = by_name_.find(absl::string_view(name.data(), name.size()));
  return found == by_name_.end() ? nullptr : found->second;
}

const OpDef& ArgumentOp() {
  static const auto* const kOp = new OpDef{.name = "_Arg", .signature = "-> output: T", .role = Role::kArgument};
  return *kOp;
}

const OpDef& ConstOp() {
  static const auto* const kOp = new OpDef{.name = "Const",
                                           .signature = "-> output: dtype; value: tensor, dtype: type",
                                           .traits = kZeroDerivative | kSelfChecking,
                                           .cost = Cost::kFree,
                                           .role = Role::kConstant,
                                           .shape = ConstShape,
                                           .kernel = ConstKernel};
  return *kOp;
}

const OpDef& SizesOp() {
  static const auto* const kOp = new OpDef{.name = "_Sizes",
                                           .signature = "-> output: dtype; dtype: type, shape: shape",
                                           .traits = kZeroDerivative,
                                           .cost = Cost::kFree,
                                           .shape = SizesShape};
  return *kOp;
}

Attrs SizesAttrs(const Type& type, absl::Span<const Dim> values) {
  return {
      {"dtype", type.dtype()}, {"shape", type.shape()}, {"_values", std::vector<Dim>(values.begin(), values.end())}};
}

const OpDef& ForeignOp() {
  static const auto* const kOp =
      new OpDef{.name = "_Foreign",
                .traits = kReadsState | kSelfChecking,
                .role = Role::kForeign,
                .kernel = [](KernelContext& c) { return Unimplemented(c.attrs().String(kForeignReasonAttr)); }};
  return *kOp;
}

}  // namespace loopgrad::internal
