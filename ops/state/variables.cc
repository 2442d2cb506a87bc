#include "loopgrad/ops/state/variables.h"

#include <mutex>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/state/collectives.h"
#include "loopgrad/ops/state/random_streams.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

DType DTypeAttr(const Attrs& attrs) { return attrs.Get<DType>("dtype"); }

Type HandleType(const Attrs& attrs) {
  const std::string& container = attrs.String("container");
  return Type::Resource(Type::OfShape(DTypeAttr(attrs), attrs.Get<Shape>("shape")),
                        Text(container, container.empty() ? "" : ":", attrs.String("shared_name")));
}

absl::Status HandleKernel(KernelContext& c) {
  if (c.environment() == nullptr) return InvalidArgument("can be used only in a graph");
  const Type type = HandleType(c.attrs());
  std::shared_ptr<VariableState> variable = c.environment()->Variable(type.variable(), type.element());
  if (variable->declared != type.element()) {
    return InvalidArgument("declares ", type.element(), ", but another handle declares ", variable->declared);
  }
  return c.SetOutput(0, std::move(variable));
}

// The type of the variable that is input 0, which must have the op's dtype.
absl::StatusOr<Type> VariableType(const Type& handle, DType dtype) {
  if (handle.element().dtype() == kNoDType) return Type::Any(dtype);
  if (handle.element().dtype() != dtype)
    return InvalidArgument("is for ", dtype, ", but the variable is ", handle.element());
  return handle.element();
}

// The caller holds the variable's mutex.
absl::StatusOr<Array*> HeldBy(VariableState& variable) {
  if (variable.value) return &*variable.value;
  return absl::FailedPreconditionError(HasNoValue(variable.name));
}

// The same for a read, which may be an early one.
absl::StatusOr<Array> ValueToRead(const KernelContext& c, VariableState& variable) {
  if (variable.value || !c.attrs().Find(kEarlyReadAttr)) {
    LG_ASSIGN_OR_RETURN(const Array* value, HeldBy(variable));
    return *value;
  }
  Sizes sizes;
  for (Dim dim : variable.declared.dims()) sizes.push_back(dim.known() ? dim.value() : 0);
  return Array::Zeros(variable.declared.dtype(), sizes);
}

absl::Status ReadShape(ShapeContext& c) { return c.Output(VariableType(c.input(0), DTypeAttr(c.attrs()))); }

absl::Status ReadKernel(KernelContext& c) {
  VariableState& variable = *c.value(0).variable();
  const std::lock_guard lock(variable.mutex);
  LG_ASSIGN_OR_RETURN(Array value, ValueToRead(c, variable));
  if (value.dtype() != DTypeAttr(c.attrs())) return InvalidArgument("the variable is ", value.type());
  return c.SetOutput(0, std::move(value));
}

absl::Status WriteShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Type type, VariableType(c.input(0), DTypeAttr(c.attrs())));
  if (!Merge(type, c.input(1))) return InvalidArgument("cannot put ", c.input(1), " in a variable of ", type);
  return absl::OkStatus();
}

absl::Status AssignKernel(KernelContext& c) {
  VariableState& variable = *c.value(0).variable();
  Array value = std::move(c.value(1).array());
  LG_RETURN_IF_ERROR(value.MakeUnique());  // It may be borrowed, and the variable outlasts the run.
  const std::lock_guard lock(variable.mutex);
  if (c.attrs().Bool("validate_shape") && variable.value && variable.value->sizes() != value.sizes()) {
    return InvalidArgument("cannot put ", value.type(), " in a variable that holds ", variable.value->type());
  }
  variable.Set(std::move(value));
  return absl::OkStatus();
}

// Replaces the variable by `combine(variable, input 1)`.
absl::Status UpdateKernel(KernelContext& c, const OpDef& combine) {
  VariableState& variable = *c.value(0).variable();
  const std::lock_guard lock(variable.mutex);
  LG_ASSIGN_OR_RETURN(Array * value, HeldBy(variable));
  if (value->sizes() != c.input(1).sizes())
    return InvalidArgument("cannot update ", value->type(), " by ", c.input(1).type());
  Values inputs = {*value, std::move(c.value(1))};
  Values outputs;
  LG_RETURN_IF_ERROR(Evaluate(combine, {}, absl::MakeSpan(inputs), nullptr, outputs));
  variable.Set(std::move(outputs[0].array()));
  return absl::OkStatus();
}

OpDef UpdateOp(std::string name, const char* combine) {
  return {.name = std::move(name),
          .signature = "resource: resource, value: dtype -> ; dtype in numeric, dtype: type",
          .traits = kHasEffects | kWritesVariable | kMayFail,
          .shape = WriteShape,
          .kernel = [combine](KernelContext& c) { return UpdateKernel(c, *StandardOps().Find(combine)); }};
}

absl::Status IsInitializedKernel(KernelContext& c) {
  VariableState& variable = *c.value(0).variable();
  const std::lock_guard lock(variable.mutex);
  return c.SetOutput(0, Array::Scalar(kBool, variable.value.has_value()));
}

absl::Status VariableShapeShape(ShapeContext& c) {
  const DType dtype = c.attrs().Get<DType>("out_type");
  if (!IsInteger(dtype)) return InvalidArgument("attribute 'out_type' must be int32 or int64");
  const Type& value = c.input(0).element();
  return c.Output(Type::Tensor(dtype, {value.has_rank() ? Dim(value.rank()) : Dim()}).WithValues(value.dims()));
}

absl::Status VariableShapeKernel(KernelContext& c) {
  VariableState& variable = *c.value(0).variable();
  const std::lock_guard lock(variable.mutex);
  LG_ASSIGN_OR_RETURN(const Array value, ValueToRead(c, variable));
  return c.SetOutput(0, Array::FromInts(c.attrs().Get<DType>("out_type"), {value.rank()}, value.sizes()));
}

Tensors ExpandGather(const ExpandContext& c) {
  const Tensor value = Op("ReadVariableOp", {c.input(0)}, {{"dtype", DTypeAttr(c.attrs())}});
  const int64_t batch_dims = c.attrs().Int("batch_dims");
  return {Op("GatherV2", {value, c.input(1), batch_dims}, {{"batch_dims", batch_dims}})};
}

// What to write to a mirrored variable, so that its copies stay equal.
Tensor ForEveryCopy(const VariableState& variable, const Tensor& value) {
  if (variable.OwnCopy() != nullptr) return AgreedOn(value, variable.name);
  return Fail(InvalidArgument("the variable ", Quoted(variable.name),
                              " is mirrored, so only all its replicas together can write it, inside Run"));
}

// Reading and changing parts of a variable, as embeddings and their optimisers do.

// Whether the indices name rows, or are lists of coordinates along their last axis.
enum class Indices : uint8_t { kRows, kCoordinates };

std::string_view PrefixOf(Indices kind) { return kind == Indices::kRows ? "ResourceScatter" : "ResourceScatterNd"; }

// What a variable that holds `value` would hold after one of the ResourceScatter ops.
Tensor ValueAfterScatter(const OpDef& scatter, const Tensor& value, Tensor indices, Tensor updates,
                         const Attrs& attrs) {
  const Indices kind =
      scatter.name.starts_with(PrefixOf(Indices::kCoordinates)) ? Indices::kCoordinates : Indices::kRows;
  const std::string op = "TensorScatter" + scatter.name.substr(PrefixOf(kind).size());
  if (kind == Indices::kCoordinates) {
    return Op(op, {value, indices, updates}, {{"bad_indices_policy", attrs.String("bad_indices_policy")}});
  }
  if (TypeOf(updates).rank() <= 0) updates = BroadcastAs(updates, Op("Gather", {value, indices}));
  indices = Op("ExpandDims", {indices, -1});
  return Op(op, {value, indices, updates});
}

// After an error the variable is unchanged.
absl::Status ScatterKernel(KernelContext& c, const OpDef& scatter) {
  VariableState& variable = *c.value(0).variable();
  const std::lock_guard lock(variable.mutex);
  if (!variable.value) return absl::FailedPreconditionError(HasNoValue(variable.name));
  const Context eager(nullptr);
  const Tensor result = ValueAfterScatter(scatter, EagerTensor(*variable.value), EagerTensor(c.input(1)),
                                          EagerTensor(c.input(2)), c.attrs());
  LG_RETURN_IF_ERROR(result.status());
  variable.Set(ValueOf(result)->array());
  return absl::OkStatus();
}

OpDef ScatterOp(std::string_view how, Indices kind) {
  const std::string_view dtypes = how == "Update" ? "dense" : "numeric";
  const std::string signature =
      kind == Indices::kRows
          ? Text("resource: resource, indices: Tindices, updates: dtype -> ; Tindices in integer, dtype in ", dtypes)
          : Text("ref: resource, indices: Tindices, updates: T -> ; Tindices in integer, T in ", dtypes,
                 ", use_locking: bool = true, bad_indices_policy: string = ''");
  const std::string name = Text(PrefixOf(kind), how);
  return {.name = name,
          .signature = signature.c_str(),
          .traits = kHasEffects | kWritesVariable | kMayFail,
          .shape = [](ShapeContext&) { return absl::OkStatus(); },
          .kernel = [name](KernelContext& c) { return ScatterKernel(c, *StandardOps().Find(name)); }};
}

Tensors ExpandSliceAssign(const ExpandContext& c) {
  const auto read = [&] { return Op("ReadVariableOp", {c.input(0)}, {{"dtype", c.input(4).dtype()}}); };
  const Tensor value = ValueAfterWrite(OpNamed("ResourceStridedSliceAssign"), c.inputs(), c.attrs(), read);
  const absl::Status status = ApplyOp("AssignVariableOp", {c.input(0), value}).status();
  return status.ok() ? Tensors() : Tensors{Tensor(status)};
}

Tensors ExpandGatherNd(const ExpandContext& c) {
  return {Op("GatherNd", {Op("ReadVariableOp", {c.input(0)}, {{"dtype", c.attrs().Get<DType>("dtype")}}), c.input(1)})};
}

}  // namespace

std::string HasNoValue(std::string_view variable) {
  return Text("the variable ", Quoted(variable), " has no value; run its initializer first");
}

Tensor ValueAfterWrite(const OpDef& write, absl::Span<const Tensor> inputs, const Attrs& attrs,
                       absl::FunctionRef<Tensor()> value) {
  if (Is(write, "AssignVariableOp")) return Op("Identity", {inputs[1]});
  if (Is(write, "AssignAddVariableOp")) return Op("AddV2", {value(), inputs[1]});
  if (Is(write, "AssignSubVariableOp")) return Op("Sub", {value(), inputs[1]});
  if (Is(write, "RngReadAndSkip")) return Skipped(value(), inputs[2]);
  if (Is(write, "ResourceStridedSliceAssign"))
    return Op("TensorStridedSliceUpdate", {value(), inputs[1], inputs[2], inputs[3], inputs[4]}, attrs);
  return ValueAfterScatter(write, value(), inputs[1], inputs[2], attrs);
}

bool IsMirrored(const Tensor& handle) {
  const VariableState* variable = handle.ok() && ValueOf(handle) ? ValueOf(handle)->whole_variable() : nullptr;
  return variable && variable->group != 0;
}

std::vector<SavedValue> SavedValuesOf(const FuncGraph& graph) {
  std::vector<SavedValue> saved;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!node.attrs.Find(kSavedValueAttr) || !Is(node, "AssignVariableOp")) continue;
    const Type& handle = graph.type(node.inputs[0]);
    const Array* value = graph.ConstantAt(node.inputs[1]);
    if (value && !handle.variable().empty()) saved.push_back({handle.WithoutSymbols(), *value});
  }
  return saved;
}

void AddVariableOps(OpTable& table) {
  table.Add({.name = "VarHandleOp",
             .signature = "-> resource: resource; dtype: type, shape: shape, container: string = '', "
                          "shared_name: string = ''",
             .traits = kSelfChecking | kZeroDerivative,
             .cost = Cost::kFree,
             .shape = [](ShapeContext& c) { return c.Output(HandleType(c.attrs())); },
             .kernel = HandleKernel});
  table.Add({.name = "ReadVariableOp",
             .signature = "resource: resource -> value: dtype; dtype: type",
             .traits = kSelfChecking | kReadsState | kMayFail,
             .cost = Cost::kFree,
             .shape = ReadShape,
             .kernel = ReadKernel,
             .vjp = [](VjpContext& c) { c.Add(0, c.cotangent()); }});
  table.Add({.name = "AssignVariableOp",
             .signature = "resource: resource, value: dtype -> ; dtype: type, validate_shape: bool = false",
             .traits = kHasEffects | kWritesVariable,
             .shape = WriteShape,
             .kernel = AssignKernel});
  table.Add(UpdateOp("AssignAddVariableOp", "AddV2"));
  table.Add(UpdateOp("AssignSubVariableOp", "Sub"));
  table.Add({.name = "VarIsInitializedOp",
             .signature = "resource: resource -> is_initialized: bool",
             .traits = kSelfChecking | kReadsState,
             .shape = [](ShapeContext& c) { return c.Output(Type::Scalar(kBool)); },
             .kernel = IsInitializedKernel});
  table.Add({.name = "VariableShape",
             .signature = "input: resource -> output: out_type; out_type: type = int32",
             .traits = kSelfChecking | kReadsState | kMayFail,
             .cost = Cost::kFree,
             .shape = VariableShapeShape,
             .kernel = VariableShapeKernel});
  table.Add({.name = "ResourceGather",
             .signature = "resource: resource, indices: Tindices -> output: dtype; Tindices in integer, dtype: type, "
                          "batch_dims: int = 0, validate_indices: bool = true",
             .traits = kReadsState | kMayFail,
             .expand = ExpandGather});
}

void AddVariableScatterOps(OpTable& table) {
  for (const std::string_view how : {"Add", "Sub", "Update", "Min", "Max"}) {
    table.Add(ScatterOp(how, Indices::kRows));
    table.Add(ScatterOp(how, Indices::kCoordinates));
  }
  table.Add({.name = "ResourceGatherNd",
             .signature = "resource: resource, indices: Tindices -> output: dtype; Tindices in integer, dtype: type",
             .traits = kReadsState | kMayFail,
             .expand = ExpandGatherNd});
  table.Add({.name = "ResourceStridedSliceAssign",
             .signature = "ref: resource, begin: Index, end: Index, strides: Index, value: T -> ; Index in integer, "
                          "begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, "
                          "shrink_axis_mask: int = 0",
             .traits = kHasEffects | kReadsState | kWritesVariable | kMayFail,
             .expand = ExpandSliceAssign});
  // A hint about TensorFlow's own memory, which changes no value.
  table.Add({.name = "DisableCopyOnRead",
             .signature = "resource: resource ->",
             .cost = Cost::kFree,
             .shape = [](ShapeContext&) { return absl::OkStatus(); },
             .kernel = [](KernelContext&) { return absl::OkStatus(); }});
}

}  // namespace internal

Variable::Variable(std::string_view name, const Operand& initial, const VariableOptions& options)
    : dtype_(initial.tensor().dtype()) {
  using internal::Context;
  const Tensor value = initial.tensor();
  internal::GraphBuilder* graph = internal::TargetGraph({value});
  const std::string full_name = internal::Text(Context::Current().name_prefix, name);
  if (!value.ok() || !internal::IsDense(dtype_)) {
    handle_ = internal::Fail(value.ok() ? internal::InvalidArgument("a variable cannot hold ", value) : value.status());
  } else if (graph == nullptr) {
    auto state = std::make_shared<internal::VariableState>();
    state->trainable = options.trainable;
    state->name = full_name;
    state->declared = internal::TypeOf(value).WithoutValues();
    handle_ = internal::EagerTensor(internal::Value(std::move(state)));
  } else if (!graph->name().empty() || !internal::IsValidNodeName(full_name) ||
             graph->Find(full_name) != internal::kNoNode) {
    handle_ = internal::Fail(internal::InvalidArgument("the variable ", internal::Quoted(full_name),
                                                       " needs a valid name that is not taken, outside any body"));
  }
  // In a graph the initializer stands outside program order, or every read would run it again.
  std::optional<Context> unordered;
  if (graph != nullptr) unordered.emplace(graph).orders_state = false;
  if (!handle_.defined()) {
    internal::Attrs attrs = {{"dtype", dtype_}, {"shape", value.shape()}, {"shared_name", full_name}};
    if (!options.trainable) attrs.Set(internal::kUntrainableAttr, true);
    handle_ = internal::ApplyOp("VarHandleOp", {}, attrs, full_name)[0];
  }
  initializer_ = internal::ApplyOp("AssignVariableOp", {handle_, value}, {}, full_name + "/init").node();
}

Tensor Variable::Read() const { return internal::Op("ReadVariableOp", {handle_}, {{"dtype", dtype_}}); }

Tensor Variable::Assign(const Operand& value) const { return Write("AssignVariableOp", value); }

Tensor Variable::AssignAdd(const Operand& value) const { return Write("AssignAddVariableOp", value); }

Tensor Variable::AssignSub(const Operand& value) const { return Write("AssignSubVariableOp", value); }

Tensor Variable::Write(std::string_view op, const Operand& value) const {
  Operand given = internal::TensorAccess::AsTensor(value) ? value : internal::TensorAccess::Materialize(value, dtype_);
  if (internal::IsMirrored(handle_))
    given = internal::ForEveryCopy(*internal::ValueOf(handle_)->whole_variable(), given.tensor());
  const Tensor write = internal::ApplyOp(op, {handle_, given}).node();
  return write.defined() ? write : handle_;
}

}  // namespace loopgrad
