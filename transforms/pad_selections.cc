// The types of the source say which axes are selected: they have the symbol of a Where's first size, or of a size that
// is computed from such. A tensor is padded if its source has such an axis and its own shape is fixed. The padding may
// hold anything.

#include "loopgrad/transforms/pad_selections.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/linalg/product_nodes.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/may_fail.h"
#include "loopgrad/transforms/run_time_sizes.h"
#include "loopgrad/transforms/size_bounds.h"

namespace loopgrad::internal {
namespace {

bool IsSelection(const FuncGraph& graph, const Node& node) {
  if (!Is(node, "Where")) return false;
  const Type& mask = graph.type(node.inputs[0]);
  return IsDenseType(mask) && mask.rank() > 0 && mask.element_count() != 0;
}

// Every Dim of a type, those of its values too.
std::vector<Dim> DimsWithin(const Type& type) {
  std::vector<Dim> dims;
  type.MapDims([&](Dim dim) { return dims.emplace_back(dim); });
  return dims;
}

// For each symbol along its axes, the symbol and the number of elements that the axes since the last one span.
std::vector<Dim> LayoutOfSymbols(const Type& type) {
  std::vector<Dim> layout = {1};
  for (Dim dim : type.dims()) {
    if (dim.is_fixed()) {
      layout.back() *= dim;
    } else {
      layout.insert(layout.end(), {dim, 1});
    }
  }
  return layout;
}

std::vector<int64_t> SortedSymbols(const Type& type) {
  std::vector<int64_t> symbols;
  for (Dim dim : type.dims()) {
    if (!dim.is_fixed()) symbols.push_back(dim.symbol());
  }
  std::ranges::sort(symbols);
  return symbols;
}

// Whether it is sure that broadcasting neither stretches a selected axis nor needs one to have some size.
bool IsAligned(const Type& input, const Type& output) {
  const int added = output.rank() - input.rank();
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (input.dim(axis) != 1 && input.dim(axis) != output.dim(axis + added)) return false;
  }
  return true;
}

// Of the inputs of a Range.
bool CountsFromZero(absl::Span<const Type> types) {
  return types[0].known_values() == Sizes{0} && types[2].known_values() == Sizes{1};
}

// What changes no result of a reduction.
Tensor NeutralFor(const Node& node) {
  const DType dtype = node.outputs[0].dtype();
  if (!Is(node, {"Max", "Min"})) return EagerTensor(Array::Scalar(dtype, Is(node, {"Prod", "All"}) ? 1 : 0));
  return Op(node.op->name, {Zeros({0}, dtype), 0});
}

Tensor PaddedTo(const Tensor& x, const Type& type) {
  const Tensor shape = DimVector(type.dims(), kInt32);
  return Reshape(Op("Pad", {x, Stack({0 * shape, shape - ShapeOf(x)}, 1)}), shape);
}

// The size of one selection: at most and truly, as an int32.
struct Extent {
  Dim most;
  Tensor count;
};

// Rewrites one graph.
class Padder {
 public:
  Padder(const FuncGraph& source, int64_t max_elements)
      : source_(source), max_elements_(max_elements), rewriter_(source, Rewriter::ControlEdges::kDrop) {}

  // Each result that has a type among `padded` is padded to that. The others are cut.
  Tensors Run(const Tensors& arguments, absl::Span<const std::optional<Type>> padded) {
    Context::Current().orders_state = false;
    rewriter_.BindArguments(arguments);
    const absl::Status status = rewriter_.Visit(
        source_.Order(), [&](NodeId id, const Node& node, const Tensors& inputs) { return Rewrite(id, node, inputs); });
    if (!status.ok()) return {Fail(status)};
    Tensors results = rewriter_.At(source_.results());
    for (int i = 0; i < std::ssize(results); ++i) {
      const Type& type = source_.type(source_.results()[i]);
      if (i >= std::ssize(padded) || !padded[i]) {
        results[i] = Cut(results[i], type);
      } else if (!IsPadded(results[i], type)) {
        results[i] = PaddedTo(results[i], *padded[i]);
      }
    }
    return results;
  }

 private:
  Tensors Rewrite(NodeId id, const Node& node, Tensors inputs) {
    if (node.op->is_control_flow() && node.typing != Typing::kDeferred) return WithBodies(node, std::move(inputs));
    const std::vector<Type> types = source_.types(node.inputs);
    if (IsSelection(source_, node) || (Is(node, "Where") && IsPadded(inputs[0], types[0]))) {
      const Type mask = TypeOf(inputs[0]);
      if ((mask.element_count() * mask.rank()).typical() <= max_elements_)
        return {Places(Filled(CastTo(inputs[0], kBool), types[0], false), node.outputs[0].dim(0))};
    }
    if (Is(node, {"Fill", "Range"}) && node.typing != Typing::kDeferred) NoteComputedSizes(node, inputs);
    if (const Tensor sum = Is(node, "Reshape") ? Unbroadcasted(node) : Tensor(); sum.defined()) return {sum};
    if (std::optional<Tensors> outputs = OnPadded(node, inputs, types)) return *std::move(outputs);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = Cut(inputs[i], types[i]);
    return CopyNode(id, node, inputs);
  }

  // Those that are not selected go to one more place, which is then dropped.
  Tensor Places(const Tensor& mask, Dim size) {
    const Type type = TypeOf(mask);
    const Tensor length = DimScalar(type.element_count());
    const Tensor marks = Reshape(mask, {-1});
    const Tensor ones = Cast(marks, kInt32);
    extents_[size.symbol()] = {type.element_count(), Sum(ones)};
    const Tensor targets = Where(marks, Cumsum(ones, 0, {.exclusive = true}), length);
    Tensor rest = ScatterSet(Zeros(PackInts({length + 1}), kInt64), ExpandDims(targets, 1),
                             Iota(Cast(length, kInt64)))[Slice(kOpen, -1)];
    Tensors coordinates(type.rank());
    for (int axis = type.rank() - 1; axis > 0; --axis) {
      coordinates[axis] = rest % DimScalar(type.dim(axis), kInt64);
      rest = FloorDiv(rest, DimScalar(type.dim(axis), kInt64));
    }
    coordinates[0] = rest;
    return Stack(coordinates, 1);
  }

  // Gives an extent to each axis of a Fill or a Range whose size is computed from counts.
  void NoteComputedSizes(const Node& node, const Tensors& inputs) {
    const Type& output = node.outputs[0];
    if (Is(node, "Range") && !CountsFromZero(source_.types(node.inputs))) return;
    const int sizes = Is(node, "Fill") ? 0 : 1;
    const std::optional<Dims> bounds = BoundsOfSizes(source_, node.inputs[sizes], [&](Dim dim) { return MostOf(dim); });
    if (!bounds || std::ssize(*bounds) != output.rank()) return;
    for (int axis = 0; axis < output.rank(); ++axis) {
      const Dim dim = output.dim(axis);
      if (!dim.is_symbol() || extents_.contains(dim.symbol())) continue;
      extents_[dim.symbol()] = {(*bounds)[axis], CastTo(Reshape(inputs[sizes], {-1})[axis], kInt32)};
    }
  }

  // Any Dim but that of a selected axis stays as it is.
  Dim MostOf(Dim dim) const {
    const auto extent = dim.is_symbol() ? extents_.find(dim.symbol()) : extents_.end();
    return extent == extents_.end() ? dim : extent->second.most;
  }

  // A gradient that was built before two selections were known to be one undoes a broadcast that it cannot foresee.
  // Undefined unless `reshape` ends that, and the types now tell the axes.
  Tensor Unbroadcasted(const Node& reshape) const {
    const Node& sum = source_.node(reshape.inputs[0].node);
    if (!Is(sum, "Sum") || !Is(source_.node(sum.inputs[1].node), "BroadcastGradientArgs")) return {};
    const Type& wide = source_.type(sum.inputs[0]);
    const Type& narrow = reshape.outputs[0];
    const Tensor gradient = rewriter_.At({sum.inputs[0]})[0];
    const std::optional<Type> padded = Padded(narrow);
    if (!IsPadded(gradient, wide) || !padded || narrow.rank() > wide.rank()) return {};
    const std::optional<std::vector<int64_t>> axes = StretchedAxes(narrow, wide);
    if (!axes) return {};
    return Reshape(axes->empty() ? gradient : Sum(Filled(gradient, wide, 0), *axes), FixedShape(*padded));
  }

  // Nothing if it has other sizes that are not fixed, or would be too large.
  std::optional<Type> Padded(const Type& type) const {
    if (type.is_fixed()) return type;
    const Type padded = type.WithoutValues().MapDims([&](Dim dim) { return MostOf(dim); });
    const bool fits = IsDenseType(padded) && padded.element_count().typical() <= max_elements_;
    return fits ? std::optional(padded) : std::nullopt;
  }

  bool IsPadded(const Tensor& x, const Type& type) const {
    return !type.is_fixed() && Padded(type) && TypeOf(x).is_fixed();
  }

  Tensor TrueSizes(absl::Span<const Dim> dims) const {
    Tensors sizes;
    for (Dim dim : dims) sizes.push_back(dim.is_fixed() ? DimScalar(dim) : extents_.at(dim.symbol()).count);
    return PackInts(sizes);
  }

  Tensor Cut(const Tensor& x, const Type& type) const {
    if (!IsPadded(x, type)) return x;
    const Tensors operands = {x, IntVector(Sizes(type.rank(), 0)), TrueSizes(type.dims())};
    return ApplyToTensors(OpNamed("Slice"), operands, {}, "selected_by_a_mask")[0];
  }

  Tensor Filled(Tensor x, const Type& type, const Operand& padding) const {
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (type.dim(axis).is_fixed()) continue;
      const auto& [most, count] = extents_.at(type.dim(axis).symbol());
      x = Where(AlongAxis(Iota(DimScalar(most)) < count, type.rank() - 1 - axis), x, padding);
    }
    return x;
  }

  // Indices into axes of these `sizes` that are all in range, unless a true one is not.
  Tensor SafeIndices(const Node& node, const Tensor& indices, const Type& type, absl::Span<const Dim> sizes) const {
    if (!AreFixed(sizes)) {
      const Tensor ends = CastTo(TrueSizes(sizes), indices.dtype());
      Assert(All(Filled(indices, type, -1) < ends),
             Text(node.Describe(), ": an index is out of range for an axis whose size depends on the data"));
    }
    return Filled(indices, type, 0);
  }

  // Nothing unless the node makes or takes padded tensors, takes no others of unknown sizes, and has a rule.
  std::optional<Tensors> OnPadded(const Node& node, Tensors inputs, absl::Span<const Type> types) const {
    bool has_padding = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!types[i].is_fixed() && !IsPadded(inputs[i], types[i])) return std::nullopt;
      if (types[i].element_count() == 0 && (i == 0 || !IsInteger(types[i].dtype()))) return std::nullopt;
      has_padding |= !types[i].is_fixed();
    }
    Types outputs;
    for (const Type& output : node.outputs) {
      const std::optional<Type> padded = Padded(output);
      if (!padded) return std::nullopt;
      outputs.push_back(*padded);
      has_padding |= !output.is_fixed();
    }
    if (!has_padding || outputs.empty() || node.typing == Typing::kDeferred) return std::nullopt;
    if (Is(node, {"Shape", "Size"})) {
      const Tensor shape = CastTo(TrueSizes(types[0].dims()), outputs[0].dtype());
      return Tensors{Is(node, "Shape") ? shape : Prod(shape)};
    }
    if (Is(node, "ReverseV2") && types[1].known_values())
      return Tensors{Reversed(inputs[0], types[0], *types[1].known_values())};
    if (Is(node, {"LowerBound", "UpperBound"}) && types[0].dim(0).SameAs(types[1].dim(0)))
      return Tensors{Searched(node, inputs, types[0])};
    if (!Adapt(node, types, outputs[0], inputs)) return std::nullopt;
    Attrs attrs = node.attrs;
    const absl::StatusOr<Inferred> inferred = InferOutputs(*node.op, TypesOf(inputs), attrs);
    const auto is_same = [](const Type& a, const Type& b) { return a.SameShape(b); };
    if (!inferred.ok() || !std::ranges::equal(inferred->outputs, outputs, is_same)) return std::nullopt;
    return CopyNode(kNoNode, node, inputs);
  }

  Tensor Reversed(Tensor x, const Type& type, const Sizes& axes) const {
    for (const int64_t given : axes) {
      const int axis = *NormalizeAxis(given, type.rank());
      const Tensor last = TrueSizes({type.dim(axis)})[0] - 1;
      x = Take(x, Maximum(last - Iota(DimScalar(MostOf(type.dim(axis)))), 0), axis);
    }
    return x;
  }

  // The padding of a sorted row comes last, but a search may count it.
  Tensor Searched(const Node& node, const Tensors& inputs, const Type& sorted) const {
    const DType dtype = sorted.dtype();
    const Tensor last = IsFloat(dtype) ? EagerTensor(Array::Scalar(dtype, NAN)) : Min(Zeros({0}, dtype), 0);
    const Tensor places = CopyNode(kNoNode, node, {Filled(inputs[0], sorted, last), inputs[1]})[0];
    return Minimum(places, CastTo(TrueSizes({sorted.dim(1)})[0], places.dtype()));
  }

  // Changes the inputs so that the op gives its `padded` result. False if there is no rule for that.
  bool Adapt(const Node& node, absl::Span<const Type> types, const Type& padded, Tensors& inputs) const {
    const Type& output = node.outputs[0];
    if (node.op->has(kElementwise) || Is(node, "AddN")) {
      return !MayFail(node) && std::ranges::all_of(types, [&](const Type& input) { return IsAligned(input, output); });
    }
    if (Is(node, {"Sum", "Prod", "Max", "Min", "All", "Any", "Cumsum"})) {
      inputs[0] = Filled(inputs[0], types[0], NeutralFor(node));
      return types[1].is_fixed();
    }
    if (Is(node, "TopKV2")) {
      // Of equal elements the earlier comes first, so the padding stays last.
      inputs = {Filled(inputs[0], types[0], Max(Zeros({0}, padded.dtype()), 0)),
                DimScalar(padded.dims().back(), types[1].dtype())};
      return output.SameShape(types[0]);
    }
    if (IsMatrixProduct(node)) {
      for (const int i : {0, 1}) inputs[i] = Filled(inputs[i], types[i], 0);
      const auto depth = [&](int i) { return types[i].dims().end()[IsTransposed(node, i) == (i == 0) ? -2 : -1]; };
      return types[0].rank() == 2 && types[1].rank() == 2 && depth(0) == depth(1);
    }
    if (Is(node, {"Reshape", "BroadcastTo", "Fill"})) {
      inputs[Is(node, "Fill") ? 0 : 1] = FixedShape(padded);
      if (Is(node, "Reshape")) return LayoutOfSymbols(types[0]) == LayoutOfSymbols(output);
      return Is(node, "Fill") || IsAligned(types[0], output);
    }
    if (Is(node, "Range")) {
      inputs[1] = DimScalar(padded.dim(0), padded.dtype());
      return CountsFromZero(types);
    }
    if (Is(node, {"GatherV2", "GatherNd", "TensorScatterAdd", "TensorScatterUpdate"})) {
      return AdaptIndexed(node, types, inputs);
    }
    if (Is(node, {"TensorScatterMax", "TensorScatterMin"}))
      return types[1].is_fixed() && AdaptIndexed(node, types, inputs);
    if (Is(node, "UnsortedSegmentProd")) {
      if (!types[0].is_fixed() || !types[1].is_fixed()) return false;
      Assert(All(inputs[1] < CastTo(inputs[2], inputs[1].dtype())),
             Text(node.Describe(), ": a segment id is not below the number of segments"));
      inputs[2] = DimScalar(padded.dim(0));
      return true;
    }
    if (Is(node, "StridedSliceGrad")) inputs[0] = DimVector(padded.dims(), inputs[0].dtype());
    return LeavesSelectedAxes(node, types);
  }

  bool AdaptIndexed(const Node& node, absl::Span<const Type> types, Tensors& inputs) const {
    const Type& table = types[0];
    const Type& indices = types[1];
    if (Is(node, "GatherV2")) {
      const std::optional<Sizes> axis = types[2].known_values();
      if (!axis || node.attrs.Int("batch_dims") != 0) return false;
      inputs[1] = SafeIndices(node, inputs[1], indices, {table.dim(*NormalizeAxis(axis->front(), table.rank()))});
      return true;
    }
    if (indices.rank() < 2 || !indices.dims().back().known()) return false;
    if (!Is(node, "GatherNd")) {
      Dims updates(indices.dims().begin(), indices.dims().end() - 1);
      updates.insert(updates.end(), table.dims().begin() + indices.dims().back().value(), table.dims().end());
      if (types[2].dims() != absl::MakeConstSpan(updates)) return false;
    }
    // The padding of an update would overwrite a row.
    if (Is(node, "TensorScatterUpdate") && !indices.is_fixed()) return AdaptUpdate(types, inputs);
    inputs[1] = SafeIndices(node, inputs[1], indices, table.dims().first(indices.dims().back().value()));
    if (Is(node, "TensorScatterAdd"))
      inputs[2] = Filled(inputs[2], types[2], EagerTensor(Array::Scalar(table.dtype(), -0.0)));
    return true;
  }

  // The padding repeats the last update. If there is none, it sets the first row to what that is.
  bool AdaptUpdate(absl::Span<const Type> types, Tensors& inputs) const {
    if (!types[0].is_fixed() || types[1].rank() != 2) return false;
    const auto& [most, count] = extents_.at(types[1].dim(0).symbol());
    const Tensor rows = Minimum(Iota(DimScalar(most)), Maximum(count - 1, 0));
    inputs[1] = Where(count > 0, Take(inputs[1], rows), 0);
    inputs[2] = Where(count > 0, Take(inputs[2], rows), Gather(inputs[0], ZerosLike(inputs[1][0])));
    return true;
  }

  // Whether it only moves data along the other axes.
  static bool LeavesSelectedAxes(const Node& node, absl::Span<const Type> types) {
    if (Is(node, {"StridedSlice", "StridedSliceGrad"})) {
      const std::optional<Sizes> strides = types[3].known_values();
      if (!strides || std::ranges::any_of(*strides, [](int64_t stride) { return stride < 0; })) return false;
      if (Is(node, "StridedSliceGrad")) return SortedSymbols(types[4]) == SortedSymbols(node.outputs[0]);
    } else if (!Is(node, {"ConcatV2", "EnsureShape", "ExpandDims", "Pack", "PadV2", "Split", "SplitV", "Squeeze",
                          "Tile", "Transpose", "Unpack"})) {
      return false;
    }
    const std::vector<int64_t> symbols = SortedSymbols(node.outputs[0]);
    const auto is_data = [&](const Type& type) { return SortedSymbols(type) == symbols; };
    return std::ranges::any_of(types, is_data) &&
           std::ranges::all_of(types, [&](const Type& type) { return type.is_fixed() || is_data(type); });
  }

  // The counts of the selections that the operands know of become further operands.
  Tensors WithBodies(Node node, Tensors inputs) const {
    const ControlOp control(node);
    const bool is_loop = node.op->role == Role::kWhile;
    const std::vector<Type> types = source_.types(node.inputs);
    std::vector<int> kept;
    std::vector<int64_t> passed;
    for (int i = 0; i < std::ssize(types); ++i) {
      const bool varies = is_loop && !WhileOp(node).variable(i).is_invariant;
      const bool stays_padded = varies && IsPadded(inputs[i], types[i]) && node.outputs[i].SameShape(types[i]);
      if (!control.OperandIndex(i) || (varies && !stays_padded)) {
        inputs[i] = Cut(inputs[i], types[i]);
        continue;
      }
      kept.push_back(i);
      for (Dim dim : DimsWithin(types[i])) {
        if (!dim.is_symbol() || !extents_.contains(dim.symbol()) || std::ranges::count(passed, dim.symbol()) > 0)
          continue;
        passed.push_back(dim.symbol());
        inputs.push_back(extents_.at(dim.symbol()).count);
      }
    }
    std::vector<std::optional<Type>> padded;
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const bool is_padded = is_loop ? IsPadded(inputs[i], types[i]) : !node.outputs[i].is_fixed();
      padded.push_back(is_padded ? Padded(node.outputs[i]) : std::nullopt);
    }
    const auto rewrite = [&](const FuncGraph& body, int index) {
      std::vector<Type> arguments = body.argument_types();
      for (int i : kept) arguments[*control.OperandIndex(i)] = TypeOf(inputs[i]);
      arguments.insert(arguments.end(), passed.size(), Type::Scalar(kInt32));
      return TraceAlone(body.name(), arguments, [&](const Tensors& given) {
        const Tensors counts(given.begin() + body.argument_count(), given.end());
        Padder inside(body, max_elements_);
        for (int i : kept)
          inside.Inherit(*this, types[i], body.type(body.argument(*control.OperandIndex(i))), passed, counts);
        if (control.IsCondition(index)) return inside.Run(given, {});
        return Joined(inside.Run(given, padded), is_loop ? counts : Tensors());
      });
    };
    Node wider = node;
    wider.inputs.resize(inputs.size());
    if (is_loop) wider.outputs.insert(wider.outputs.end(), passed.size(), Type::Scalar(kInt32));
    Tensors outputs = CopyWithBodies(std::move(wider), inputs, rewrite);
    outputs.resize(std::min(outputs.size(), std::max<size_t>(node.outputs.size(), 1)));
    return outputs;
  }

  // A body has symbols of its own for those of an operand.
  void Inherit(const Padder& outer, const Type& operand, const Type& argument, absl::Span<const int64_t> passed,
               const Tensors& counts) {
    const std::vector<Dim> outside = DimsWithin(operand);
    const std::vector<Dim> inside = DimsWithin(argument);
    for (size_t i = 0; i < std::min(outside.size(), inside.size()); ++i) {
      const auto* place = std::ranges::find(passed, outside[i].symbol());
      if (place != passed.end() && inside[i].is_symbol())
        extents_[inside[i].symbol()] = {outer.extents_.at(*place).most, counts[place - passed.begin()]};
    }
  }

  const FuncGraph& source_;
  int64_t max_elements_;
  Rewriter rewriter_;
  std::map<int64_t, Extent> extents_;  // By symbol.
};

}  // namespace

bool HasSelection(const FuncGraph& function) {
  for (NodeId id = 0; id < function.size(); ++id) {
    const Node& node = function.node(id);
    const auto has_one = [](const Function& body) { return HasSelection(*body); };
    if (IsSelection(function, node) || std::ranges::any_of(node.functions(), has_one)) return true;
  }
  return false;
}

absl::StatusOr<Function> PadSelections(const Function& function, int64_t max_elements) {
  const SpecializationCache cache;
  return TraceAlone(function->name(), function->argument_types(),
                    [&](const Tensors& arguments) { return Padder(*function, max_elements).Run(arguments, {}); });
}

}  // namespace loopgrad::internal
