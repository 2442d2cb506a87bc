#include "loopgrad/transforms/batch_rules.h"

#include <algorithm>
#include <numeric>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/linalg/product_nodes.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// A smaller matrix stays in registers, and is best used on the lanes.
constexpr int64_t kMinSharedElements = 65;
// With more rows, a problem's own product keeps the multipliers busy.
constexpr int64_t kMaxThinRows = 16;

Tensor SwapAxes(const Tensor& x, int first, int second) {
  Sizes order(TypeOf(x).rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[first], order[second]);
  return Op("Transpose", {x, IntVector(order)});
}

// One node on its way to its batched form. Its types are those of one problem, and static.
class Rule {
 public:
  Rule(const Batch& batch, const FuncGraph& graph, const Node& node, Tensors inputs,
       const std::vector<bool>& is_batched)
      : batch_(batch),
        node_(node),
        types_(graph.types(node.inputs)),
        inputs_(std::move(inputs)),
        is_batched_(is_batched) {}

  std::optional<Tensors> Apply() && {
    const auto is_list = std::mem_fn(&Type::is_list);
    if (std::ranges::any_of(types_, is_list) || std::ranges::any_of(node_.outputs, is_list)) return OnList();
    if (!std::ranges::all_of(types_, &Type::is_static) || node_.outputs.size() != 1 || !Output().is_static()) return {};
    if (node_.op->has(kElementwise)) return OnElements();
    if (IsMatrixProduct(node_)) return Multiply();
    if (Is(node_, {"AddN", "StopGradient", "PreventGradient", "Softmax", "LogSoftmax", "Cholesky"})) {
      return RepeatFirst(std::ssize(inputs_)).Copy();
    }
    if (Is(node_, "MatrixTriangularSolve") && types_[0].rank() == types_[1].rank()) return RepeatFirst(2).Copy();
    if (Is(node_, "ConcatV2")) return RepeatFirst(std::ssize(inputs_) - 1).ShiftAxes(std::ssize(inputs_) - 1, 0);
    // What may fail for one problem alone is left to a Map, which names its row.
    if (node_.op->has(kMayFail) && is_batched_.size() > 1 && is_batched_[1]) return std::nullopt;
    if (Is(node_, "GatherV2")) return Gather();
    if (Is(node_, {"GatherNd", "TensorScatterUpdate", "TensorScatterAdd", "TensorScatterMin", "TensorScatterMax"}))
      return AtCoordinates();
    if (Is(node_, {"StridedSlice", "StridedSliceGrad"})) return Stride();
    return std::ranges::count(is_batched_, true) == 1 && is_batched_[0] ? OnFirstInput() : std::nullopt;
  }

 private:
  const Type& Output() const { return node_.outputs[0]; }
  Tensors Copy() const { return CopyNode(kNoNode, node_, inputs_); }
  Tensor Reshaped(const Tensor& x, const Sizes& sizes) const { return Op("Reshape", {x, batch_.ShapeFor(sizes)}); }

  Rule& Repeat(int64_t i) {
    if (!is_batched_[i]) inputs_[i] = batch_.Repeat(inputs_[i], types_[i]);
    return *this;
  }

  Rule& RepeatFirst(int64_t count) {
    for (int64_t i = 0; i < count; ++i) Repeat(i);
    return *this;
  }

  // Gives a batched input the rank of the result, so that it broadcasts as it did.
  void Align(int i) {
    if (!is_batched_[i] || types_[i].rank() == Output().rank()) return;
    Sizes sizes = types_[i].sizes();
    sizes.insert(sizes.begin(), Output().rank() - types_[i].rank(), 1);
    inputs_[i] = Reshaped(inputs_[i], sizes);
  }

  // The ops of TensorFlow's own derivatives do not broadcast.
  Tensors OnElements() {
    const bool needs_one_shape =
        node_.op->expand && std::ranges::all_of(types_, [&](const Type& type) { return type.SameShape(Output()); });
    for (int i = 0; i < std::ssize(inputs_); ++i) needs_one_shape ? void(Repeat(i)) : Align(i);
    return Copy();
  }

  // Input i has axes of input `data`.
  std::optional<Tensors> ShiftAxes(int64_t i, int data) {
    if (is_batched_[i]) return std::nullopt;
    inputs_[i] = Op("FloorMod", {inputs_[i], std::max(types_[data].rank(), 1)}) + 1;
    return Copy();
  }

  // `first`, and then the integers of input i.
  void Prepend(int i, const Sizes& first) {
    Sizes shape = types_[i].sizes();
    shape[0] = 1;
    inputs_[i] = Op("ConcatV2", {EagerTensor(Array::FromInts(types_[i].dtype(), shape, first)), inputs_[i], 0});
  }

  std::optional<Tensors> OnFirstInput() {
    if (Is(node_, {"Reshape", "ExpandDims", "Squeeze", "EnsureShape"}))
      return Tensors{Reshaped(inputs_[0], Output().sizes())};
    if (Is(node_, {"Sum", "Mean", "Prod", "Max", "Min", "All", "Any", "ArgMax", "ArgMin", "Cumsum", "ReverseV2"}))
      return ShiftAxes(1, 0);
    if (Is(node_, "BroadcastTo")) {
      Align(0);
      inputs_[1] = batch_.ShapeFor(Output().sizes());
    } else if (Is(node_, "Transpose")) {
      inputs_[1] = Op("FloorMod", {inputs_[1], std::max(types_[0].rank(), 1)}) + 1;
      Prepend(1, {0});
    } else if (Is(node_, {"Pad", "PadV2"})) {
      Prepend(1, {0, 0});
    } else if (Is(node_, "Slice")) {
      Prepend(1, {0});
      Prepend(2, {-1});
    } else {
      return std::nullopt;
    }
    return Copy();
  }

  std::optional<Tensors> Stride() {
    const int data = Is(node_, "StridedSlice") ? 0 : 4;
    if (std::ranges::count(is_batched_, true) != 1 || !is_batched_[data]) return std::nullopt;
    if (data != 0) inputs_[0] = CastTo(batch_.ShapeFor(Output().sizes()), types_[0].dtype());
    for (int i : {1, 2, 3}) Prepend(i, {i == 3 ? 1 : 0});
    for (const std::string_view mask :
         {"begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"}) {
      node_.attrs.Set(mask, 2 * node_.attrs.Int(mask) + (mask == "begin_mask" || mask == "end_mask" ? 1 : 0));
    }
    return Copy();
  }

  std::optional<Tensors> Gather() {
    const int64_t batch_dims = node_.attrs.Int("batch_dims");
    if (batch_dims < 0) return std::nullopt;
    if (batch_dims > 0) {
      Repeat(1);
      node_.attrs.Set("batch_dims", batch_dims + 1);
    }
    return ShiftAxes(2, 0);
  }

  // Each coordinate starts with the number of its problem.
  Tensors AtCoordinates() {
    RepeatFirst(std::ssize(inputs_));
    Sizes column = types_[1].sizes();
    column.back() = 1;
    const Tensor numbers = Reshaped(CastTo(Iota(batch_.count()), types_[1].dtype()), Sizes(column.size(), 1));
    inputs_[1] = Op("ConcatV2", {Op("BroadcastTo", {numbers, batch_.ShapeFor(column)}), inputs_[1], -1});
    return Copy();
  }

  // The rows of all the problems, or their columns, become those of one matrix.
  Tensors Multiply() {
    const int own = is_batched_[0] ? 0 : 1;
    if (is_batched_[1 - own] || types_[0].rank() != 2 || types_[1].rank() != 2) {
      for (int i : {0, 1}) Align(i);
      return {Op("BatchMatMulV2", {inputs_[0], inputs_[1]},
                 {{"adj_x", IsTransposed(node_, 0)}, {"adj_y", IsTransposed(node_, 1)}})};
    }
    const int64_t lines = Output().sizes()[own];
    const int64_t width = Output().sizes()[1 - own];
    const bool has_depth_last = IsTransposed(node_, own) == (own == 1);
    const int64_t depth = types_[own].sizes()[has_depth_last ? 1 : 0];
    const Tensor rows = has_depth_last || lines == 1 ? inputs_[own] : SwapAxes(inputs_[own], 1, 2);
    const Tensor all = Op("Reshape", {rows, PackInts({batch_.count() * static_cast<int>(lines), IntScalar(depth)})});
    const Tensor product =
        Op("MatMul", {all, inputs_[1 - own]}, {{"transpose_b", IsTransposed(node_, 1 - own) == (own == 0)}});
    if (own == 0 || lines == 1) return {Reshaped(product, Output().sizes())};
    return {SwapAxes(Reshaped(product, {lines, width}), 1, 2)};
  }

  std::optional<Tensors> OnList() {
    const Type& result = node_.outputs.back();
    const Type& item = result.is_list() ? result.element() : result;
    if (!item.is_static() && !Is(node_, "TensorListStack")) return std::nullopt;
    const auto give_shape = [&](int i, const Type& type) { inputs_[i] = batch_.ShapeFor(type.sizes()); };
    if (Is(node_, {"TensorListGetItem", "TensorListSetItem"}) && is_batched_[1]) {
      if (!Is(node_, "TensorListGetItem") || is_batched_[0]) return std::nullopt;
      return Tensors{Op("TensorListGather", {inputs_[0], inputs_[1], FixedShape(item)}, OfElements(item.dtype()))};
    }
    if (Is(node_, {"TensorListPushBack", "TensorListSetItem"})) {
      if (!is_batched_[0]) inputs_[0] = batch_.Repeat(inputs_[0], result);
      return Repeat(std::ssize(inputs_) - 1).Copy();
    }
    if (Is(node_, {"TensorListGetItem", "TensorListPopBack"})) {
      give_shape(static_cast<int>(inputs_.size()) - 1, item);
      return Copy();
    }
    if (Is(node_, "TensorListFromTensor")) {
      inputs_[0] = SwapAxes(inputs_[0], 0, 1);
      give_shape(1, item);
      return Copy();
    }
    if (Is(node_, "TensorListStack") && result.is_static()) {
      give_shape(1, *RowType(result));
      return Tensors{SwapAxes(Copy()[0], 0, 1)};
    }
    const bool is_all_batched = std::ranges::count(is_batched_, false) == 0;
    return Is(node_, {"AddN", "ZerosLike"}) && is_all_batched ? std::optional(Copy()) : std::nullopt;
  }

  const Batch& batch_;
  Node node_;
  std::vector<Type> types_;
  Tensors inputs_;
  const std::vector<bool>& is_batched_;
};

}  // namespace

Tensor Batch::ShapeFor(const Sizes& sizes) const {
  Tensors all = {count_};
  for (int64_t size : sizes) all.push_back(IntScalar(size));
  return PackInts(all);
}

Tensor Batch::Repeat(const Tensor& x, const Type& type) const {
  if (type.is_static()) return Op("BroadcastTo", {x, ShapeFor(type.sizes())});
  GraphBuilder* graph = GraphOf(x);
  const Node* maker =
      graph && type.element().is_static() ? &graph->node(graph->SkipIdentities(PortOf(x)).node) : nullptr;
  if (maker == nullptr || !Is(*maker, {"EmptyTensorList", "TensorListReserve"})) {
    return Tensor(Unimplemented("a ", type, " cannot be repeated for each problem"));
  }
  return CopyNode(kNoNode, *maker, {ShapeFor(type.element().sizes()), TensorAt(*graph, maker->inputs[1])})[0];
}

std::optional<Tensors> Batch::Apply(const FuncGraph& graph, const Node& node, const Tensors& inputs,
                                    const std::vector<bool>& is_batched) const {
  return Rule(*this, graph, node, inputs, is_batched).Apply();
}

bool IsSharedProduct(const FuncGraph& graph, const Node& node, const std::vector<bool>& is_batched) {
  if (!IsMatrixProduct(node) || is_batched[0] == is_batched[1] || !node.outputs[0].is_static()) return false;
  const int own = is_batched[0] ? 0 : 1;
  const Type& shared = graph.type(node.inputs[1 - own]);
  return shared.is_static() && node.outputs[0].rank() == 2 && shared.element_count().value() >= kMinSharedElements &&
         node.outputs[0].sizes()[own] <= kMaxThinRows;
}

}  // namespace loopgrad::internal
