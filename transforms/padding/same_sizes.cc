#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/broadcasting.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/product_nodes.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/may_fail.h"
#include "loopgrad/transforms/padding/padded_op.h"

namespace loopgrad::internal::padding {
namespace {

std::vector<int64_t> SortedSymbols(const Type& type) {
  std::vector<int64_t> symbols;
  for (Dim dim : type.dims()) {
    if (!dim.is_fixed()) symbols.push_back(dim.symbol());
  }
  std::ranges::sort(symbols);
  return symbols;
}

// Whether it is sure that broadcasting neither stretches a padded axis nor needs one to have some size. The `skipped`
// last axes do not count.
bool IsAligned(const Type& input, const Type& output, int skipped = 0) {
  const int added = output.rank() - input.rank();
  for (int axis = 0; axis < input.rank() - skipped; ++axis) {
    if (input.dim(axis) != 1 && input.dim(axis) != output.dim(axis + added)) return false;
  }
  return true;
}

// What changes no result of a reduction.
Tensor NeutralFor(const Node& node, DType dtype) {
  if (Is(node, {"Max", "ArgMax"})) return Max(Zeros({0}, dtype), 0);
  if (Is(node, {"Min", "ArgMin"})) return Min(Zeros({0}, dtype), 0);
  return EagerTensor(Array::Scalar(dtype, Is(node, {"Prod", "Cumprod", "All"}) ? 1 : 0));
}

// Whether it only moves data along the other axes.
bool LeavesPaddedAxes(const PaddedOp& op) {
  if (!Is(op.node, {"ConcatV2", "EnsureShape", "ExpandDims", "Pack", "PadV2", "Split", "SplitV", "Squeeze", "Tile",
                    "Transpose", "Unpack"})) {
    return false;
  }
  const std::vector<int64_t> symbols = SortedSymbols(op.outputs[0]);
  const auto is_data = [&](const Type& type) { return SortedSymbols(type) == symbols; };
  return std::ranges::any_of(op.types, is_data) &&
         std::ranges::all_of(op.types, [&](const Type& type) { return type.is_fixed() || is_data(type); });
}

// Indices into axes of these `sizes` that are all in range, unless a true one is not.
Tensor SafeIndices(const PaddedOp& op, absl::Span<const Dim> sizes) {
  const Tensor& indices = op.inputs[1];
  if (!AreFixed(sizes)) {
    const Tensor ends = CastTo(op.extents.TrueSizes(sizes), indices.dtype());
    op.require(All(op.extents.Filled(indices, op.types[1], -1) < ends),
               "an index is out of range for an axis whose size depends on the data");
  }
  return op.extents.Filled(indices, op.types[1], 0);
}

// The padding repeats the last update. If there is none, it sets the first row to what that is.
bool AdaptUpdate(const PaddedOp& op, Tensors& inputs) {
  if (!op.types[0].is_fixed() || op.types[1].rank() != 2) return false;
  const Dim size = op.types[1].dim(0);
  const Tensor count = op.extents.CountOf(size);
  const Tensor rows = Minimum(Iota(DimScalar(op.extents.RoomOf(size).most)), Maximum(count - 1, 0));
  inputs[1] = Where(count > 0, Take(inputs[1], rows), 0);
  inputs[2] = Where(count > 0, Take(inputs[2], rows), Gather(inputs[0], ZerosLike(inputs[1][0])));
  return true;
}

bool AdaptIndexed(const PaddedOp& op, Tensors& inputs) {
  const Type& table = op.types[0];
  const Type& indices = op.types[1];
  if (Is(op.node, "GatherV2")) {
    const std::optional<Sizes> axis = op.types[2].known_values();
    if (!axis || op.node.attrs.Int("batch_dims") != 0) return false;
    inputs[1] = SafeIndices(op, {table.dim(*NormalizeAxis(axis->front(), table.rank()))});
    return true;
  }
  if (indices.rank() < 2 || !indices.dims().back().known()) return false;
  if (!Is(op.node, "GatherNd")) {
    Dims updates(indices.dims().begin(), indices.dims().end() - 1);
    updates.insert(updates.end(), table.dims().begin() + indices.dims().back().value(), table.dims().end());
    if (op.types[2].dims() != absl::MakeConstSpan(updates)) return false;
  }
  // The padding of an update would overwrite a row.
  if (Is(op.node, "TensorScatterUpdate") && !indices.is_fixed()) return AdaptUpdate(op, inputs);
  inputs[1] = SafeIndices(op, table.dims().first(indices.dims().back().value()));
  if (Is(op.node, "TensorScatterAdd"))
    inputs[2] = op.extents.Filled(inputs[2], op.types[2], EagerTensor(Array::Scalar(table.dtype(), -0.0)));
  return true;
}

// An op on integers fails only for some divisors or exponents, and never for 1.
bool AdaptElementwise(const PaddedOp& op, const Type& padded, Tensors& inputs) {
  if (!std::ranges::all_of(op.types, [&](const Type& input) { return IsAligned(input, op.outputs[0]); })) return false;
  if (!MayFail(op.node)) return true;
  if (inputs.size() != 2 || !IsInteger(inputs[1].dtype())) return false;
  const std::optional<Sizes> known = op.types[1].known_values();
  if (!known || std::ranges::any_of(*known, [](int64_t value) { return value < 1; }))
    inputs[1] = op.extents.Filled(BroadcastTo(inputs[1], FixedShape(padded)), op.outputs[0], 1);
  return true;
}

bool AdaptReduction(const PaddedOp& op, Tensors& inputs) {
  const Type& type = op.types[0];
  const std::optional<Sizes> axes = op.types[1].known_values();
  if (!axes) return op.types[1].element_count() == 0;
  for (const int64_t given : *axes) {
    const int axis = *NormalizeAxis(given, type.rank());
    if (Is(op.node, {"ArgMax", "ArgMin"})) op.require(op.extents.CountOf(type.dim(axis)) > 0, "its axis is empty");
    inputs[0] = op.extents.FilledAlong(inputs[0], type, axis, NeutralFor(op.node, type.dtype()));
  }
  return true;
}

bool AdaptProduct(const PaddedOp& op, Tensors& inputs) {
  Dims depths;
  for (const int i : {0, 1}) {
    const int axis = DepthAxis(op.node, i, op.types[i].rank());
    if (!IsAligned(op.types[i], op.outputs[0], /*skipped=*/2)) return false;
    inputs[i] = op.extents.FilledAlong(inputs[i], op.types[i], axis, 0);
    depths.push_back(op.types[i].dim(axis));
  }
  return depths[0] == depths[1];
}

// Changes the inputs so that the op gives its `padded` result. False if there is no rule for that.
bool Adapt(const PaddedOp& op, const Type& padded, Tensors& inputs) {
  const Node& node = op.node;
  const Type& output = op.outputs[0];
  if (node.op->has(kElementwise) || Is(node, "AddN")) return AdaptElementwise(op, padded, inputs);
  if (Is(node, {"Sum", "Prod", "Max", "Min", "ArgMax", "ArgMin", "All", "Any", "Cumsum", "Cumprod"}))
    return AdaptReduction(op, inputs);
  if (Is(node, "TopKV2")) {
    // Of equal elements the earlier comes first, so the padding stays last.
    inputs = {op.extents.Filled(inputs[0], op.types[0], Max(Zeros({0}, padded.dtype()), 0)),
              DimScalar(padded.dims().back(), op.types[1].dtype())};
    const Dim length = op.types[0].dims().back();
    const Dim k = output.dims().back();
    if (k.is_fixed()) op.require(op.extents.CountOf(length) >= DimScalar(k), "its input has fewer than k columns");
    return k.is_fixed() || k == length;
  }
  if (IsMatrixProduct(node)) return AdaptProduct(op, inputs);
  if (Is(node, {"Reshape", "BroadcastTo", "Fill"})) {
    inputs[Is(node, "Fill") ? 0 : 1] = FixedShape(padded);
    if (Is(node, "Reshape")) return LayoutOfSymbols(op.types[0].dims()) == LayoutOfSymbols(output.dims());
    return Is(node, "Fill") || IsAligned(op.types[0], output);
  }
  if (Is(node, {"GatherV2", "GatherNd", "TensorScatterAdd", "TensorScatterUpdate"})) return AdaptIndexed(op, inputs);
  if (Is(node, {"TensorScatterMax", "TensorScatterMin"})) return op.types[1].is_fixed() && AdaptIndexed(op, inputs);
  if (Is(node, "UnsortedSegmentProd")) {
    if (!op.types[0].is_fixed() || !op.types[1].is_fixed()) return false;
    op.require(All(inputs[1] < CastTo(inputs[2], inputs[1].dtype())),
               "a segment id is not below the number of segments");
    inputs[2] = DimScalar(padded.dim(0));
    return true;
  }
  return LeavesPaddedAxes(op);
}

Tensor Reversed(const PaddedOp& op, const Sizes& axes) {
  Tensor x = CopyNode(kNoNode, op.node, op.inputs)[0];
  for (const int64_t given : axes) {
    const int axis = *NormalizeAxis(given, op.types[0].rank());
    const Dim size = op.types[0].dim(axis);
    const Dim most = op.extents.RoomOf(size).most;
    x = StretchFrom(x, axis, DimScalar(most) - op.extents.CountOf(size), most);
  }
  return x;
}

// The padding of a sorted row comes last, but a search may count it.
Tensor Searched(const PaddedOp& op) {
  const Type& sorted = op.types[0];
  const DType dtype = sorted.dtype();
  const Tensor last = IsFloat(dtype) ? EagerTensor(Array::Scalar(dtype, NAN)) : Min(Zeros({0}, dtype), 0);
  const Tensor places = CopyNode(kNoNode, op.node, {op.extents.Filled(op.inputs[0], sorted, last), op.inputs[1]})[0];
  return Minimum(places, CastTo(op.extents.CountOf(sorted.dim(1)), places.dtype()));
}

// The axes for two padded shapes. A padded axis is not among them even where its true size is 1, which changes no sum.
std::optional<Tensors> AxesToSum(PaddedOp& op) {
  const std::optional<Dims> first = PeekInts(op.types[0]);
  const std::optional<Dims> second = PeekInts(op.types[1]);
  if (!first || !second) return std::nullopt;
  const auto knows = [&](Dim dim) { return op.extents.Knows(dim); };
  const auto is_one = [](const std::pair<Dim, Dim>& sizes) { return sizes.first == sizes.second; };
  if (!std::ranges::all_of(*first, knows) || !std::ranges::all_of(*second, knows) ||
      !std::ranges::all_of(SizesThatMeet(op.node, op.types), is_one)) {
    return std::nullopt;
  }
  const auto shape = [&](const Dims& dims) { return DimVector(op.extents.MostsOf(dims), op.types[0].dtype()); };
  Tensors axes = CopyNode(kNoNode, op.node, {shape(*first), shape(*second)});
  op.outputs = {TypeOf(axes[0]), TypeOf(axes[1])};
  return axes;
}

}  // namespace

std::optional<Tensors> OnSameSizes(PaddedOp& op) {
  const Node& node = op.node;
  if (Is(node, "BroadcastGradientArgs")) return AxesToSum(op);
  if (op.outputs.empty() ||
      (std::ranges::all_of(op.types, &Type::is_fixed) && std::ranges::all_of(op.outputs, &Type::is_fixed))) {
    return std::nullopt;
  }
  for (size_t i = 0; i < op.types.size(); ++i) {
    if (op.types[i].element_count() == 0 && (i == 0 || !IsInteger(op.types[i].dtype()))) return std::nullopt;
  }
  Types outputs;
  for (const Type& output : op.outputs) {
    const std::optional<Type> padded = op.extents.Padded(output);
    if (!padded) return std::nullopt;
    outputs.push_back(*padded);
  }
  if (Is(node, {"Shape", "Size"})) {
    const Tensor shape = CastTo(op.extents.TrueSizes(op.types[0].dims()), outputs[0].dtype());
    return Tensors{Is(node, "Shape") ? shape : Prod(shape)};
  }
  if (Is(node, "ReverseV2") && op.types[1].known_values()) return Tensors{Reversed(op, *op.types[1].known_values())};
  if (Is(node, {"LowerBound", "UpperBound"}) && op.types[0].dim(0).SameAs(op.types[1].dim(0)))
    return Tensors{Searched(op)};
  Tensors inputs = op.inputs;
  if (!Adapt(op, outputs[0], inputs)) return std::nullopt;
  Attrs attrs = node.attrs;
  const absl::StatusOr<Inferred> inferred = InferOutputs(*node.op, TypesOf(inputs), attrs);
  const auto is_same = [](const Type& a, const Type& b) { return a.SameShape(b); };
  if (!inferred.ok() || !std::ranges::equal(inferred->outputs, outputs, is_same)) return std::nullopt;
  return CopyNode(kNoNode, node, inputs);
}

}  // namespace loopgrad::internal::padding
