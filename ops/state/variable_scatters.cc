// Reading and changing parts of a variable, as embeddings and their optimisers do.

#include <mutex>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// Whether the indices name rows, or are lists of coordinates along their last axis.
enum class Indices : uint8_t { kRows, kCoordinates };

std::string_view PrefixOf(Indices kind) { return kind == Indices::kRows ? "ResourceScatter" : "ResourceScatterNd"; }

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

Tensors ExpandGatherNd(const ExpandContext& c) {
  return {Op("GatherNd", {Op("ReadVariableOp", {c.input(0)}, {{"dtype", c.attrs().Get<DType>("dtype")}}), c.input(1)})};
}

}  // namespace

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

void AddVariableScatterOps(OpTable& table) {
  for (const std::string_view how : {"Add", "Sub", "Update", "Min", "Max"}) {
    table.Add(ScatterOp(how, Indices::kRows));
    table.Add(ScatterOp(how, Indices::kCoordinates));
  }
  table.Add({.name = "ResourceGatherNd",
             .signature = "resource: resource, indices: Tindices -> output: dtype; Tindices in integer, dtype: type",
             .traits = kReadsState | kMayFail,
             .expand = ExpandGatherNd});
  // A hint about TensorFlow's own memory, which changes no value.
  table.Add({.name = "DisableCopyOnRead",
             .signature = "resource: resource ->",
             .cost = Cost::kFree,
             .shape = [](ShapeContext&) { return absl::OkStatus(); },
             .kernel = [](KernelContext&) { return absl::OkStatus(); }});
}

}  // namespace loopgrad::internal
