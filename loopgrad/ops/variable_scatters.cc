// Reading and changing parts of a variable, as embeddings and their optimisers do.

#include <mutex>

#include "loopgrad/ops/array_rules.h"
#include "loopgrad/ops/shapes_of.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// Whether the indices name rows, or are lists of coordinates along their last axis.
enum class Indices : uint8_t { kRows, kCoordinates };

// Replaces the variable by what the TensorScatter op `scatter` makes of it. After an error it is unchanged.
absl::Status ScatterKernel(KernelContext& c, const std::string& scatter, Indices kind) {
  VariableState& variable = *c.value(0).variable();
  const std::lock_guard lock(variable.mutex);
  if (!variable.value) {
    return absl::FailedPreconditionError(
        Text("the variable ", Quoted(variable.name), " has no value; run its initializer first"));
  }
  const Context eager(nullptr);
  const Tensor value = EagerTensor(*variable.value);
  Tensor indices = EagerTensor(c.input(1));
  Tensor updates = EagerTensor(c.input(2));
  Attrs attrs;
  if (kind == Indices::kRows) {
    if (c.input(2).rank() == 0) updates = BroadcastAs(updates, Op("Gather", {value, indices}));
    indices = Op("ExpandDims", {indices, -1});
  } else {
    attrs.Set("bad_indices_policy", c.attrs().String("bad_indices_policy"));
  }
  const Tensor result = Op(scatter, {value, indices, updates}, std::move(attrs));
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
  return {.name = Text(kind == Indices::kRows ? "ResourceScatter" : "ResourceScatterNd", how),
          .signature = signature.c_str(),
          .traits = kHasEffects | kWritesVariable | kMayFail,
          .shape = [](ShapeContext&) { return absl::OkStatus(); },
          .kernel = [scatter = Text("TensorScatter", how),
                     kind](KernelContext& c) { return ScatterKernel(c, scatter, kind); }};
}

Tensors ExpandGatherNd(const ExpandContext& c) {
  return {Op("GatherNd", {Op("ReadVariableOp", {c.input(0)}, {{"dtype", c.attrs().Get<DType>("dtype")}}), c.input(1)})};
}

}  // namespace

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
