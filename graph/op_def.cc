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

const OpDef& OpDef::For(absl::Span<const DType> inputs, const Attrs& attrs) const {
  const OpDef& op = original ? *original : *this;
  if (op.twin == nullptr) return op;
  if (op.needs_twin) return op.needs_twin(inputs[0], attrs) ? *op.twin : op;
  bool is_emulated = false;
  for (int i = 0, count = static_cast<int>(inputs.size()); i < count; ++i) {
    // An op takes an input of one fixed dtype as it is.
    const Signature::Argument* argument = IsEmulated(inputs[i]) ? signature.InputAt(i, count) : nullptr;
    is_emulated |= argument && !argument->type_attr.empty();
  }
  for (const auto& [attribute, value] : attrs) {
    const auto* dtype = std::get_if<DType>(&value);
    is_emulated |= dtype && IsEmulated(*dtype);
  }

  return is_emulated ? *op.twin : op;
}

absl::Status MakeLibraryCall(const OpDef& op, KernelContext& c) {
  Types inputs;
  Types outputs;
  absl::InlinedVector<void*, 8> buffers;
  for (int i = 0; i < c.input_count(); ++i) {
    inputs.push_back(c.input(i).type());
    buffers.push_back(const_cast<std::byte*>(c.input(i).raw()));
  }
  for (int i = 0; i < c.output_count(); ++i) {
    outputs.push_back(c.output_type(i));
    buffers.push_back(c.output(i).raw());
  }
  const LibraryCall call = op.library_call(inputs, outputs, c.attrs());
  LG_ASSIGN_OR_RETURN(Array scratch, Array::Allocate(kFloat64, {call.scratch.value()}));
  buffers.push_back(scratch.raw());
  const int code = call.function(buffers.data(), KnownSizes(call.parameters)->data());
  if (code == 0) return absl::OkStatus();
  return call.explain ? call.explain(code) : InvalidArgument(call.failure);
}

void OpTable::Add(OpDef op) {
  OpDef& added = ops_.emplace_back(std::move(op));
  if (added.library_call) added.kernel = [&added](KernelContext& c) { return MakeLibraryCall(added, c); };
  by_name_.emplace(added.name, &added);
}

void OpTable::AddTwins(absl::FunctionRef<std::optional<OpDef>(const OpDef&)> make) {
  for (OpDef& op : ops_) {
    std::optional<OpDef> twin = make(op);
    if (!twin) continue;
    twin->original = &op;
    op.twin = &twins_.emplace_back(*std::move(twin));
  }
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
