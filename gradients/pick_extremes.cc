#include "loopgrad/gradients/pick_extremes.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/control/lost_gradient.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/may_fail.h"
#include "loopgrad/transforms/simplify.h"

namespace loopgrad::internal {
namespace {

// Below these, the passes over the whole input cost less than the indices do.
constexpr int64_t kMinCandidates = 16;
constexpr int64_t kMinElements = 256;
// The gradient of a lookup scatters each element by itself, so far fewer repay the indices.
constexpr int64_t kMinLookedUpCandidates = 4;
// The extreme is computed again through at most so many ops.
constexpr size_t kMaxSteps = 24;

using Numbers = std::vector<int64_t>;

// The known axes of a reduction, counted from the end: -1 is the last.
std::optional<Numbers> AxesFromEnd(const FuncGraph& graph, const Node& reduction) {
  const Type& x = graph.type(reduction.inputs[0]);
  const std::optional<Sizes> given = graph.type(reduction.inputs[1]).known_values();
  if (!given || !x.is_static()) return std::nullopt;
  Numbers axes;
  for (int64_t axis : *given) axes.push_back(axis < 0 ? axis : axis - x.rank());
  std::ranges::sort(axes);
  return axes;
}

// For each axis of a tensor, the indices that are taken along it, or Tensor() if it stays whole. They broadcast to the
// tensor's shape with those axes of size 1.
using Picks = Tensors;

// A vector stays itself, and so gets the cotangents of its elements in place.
Tensor Flat(const Tensor& x) { return TypeOf(x).rank() == 1 ? x : Reshape(x, {-1}); }

// Those elements of `x`, which is broadcast to as many axes as there are picks.
Tensor Picked(const Tensor& x, const Picks& picks) {
  const Sizes shape = *KnownSizes(TypeOf(x).dims());
  const auto pick_of = [&](size_t axis) { return picks[picks.size() - shape.size() + axis]; };
  Tensor offsets;
  Tensor whole_axes;
  int64_t stride = 1;
  Numbers along;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    along.insert(along.begin(), shape[axis]);
    if (shape[axis] > 1) {
      const bool is_picked = pick_of(axis).defined();
      const Tensor steps = (is_picked ? pick_of(axis) : Reshape(Range(Constant(shape[axis], kInt64)), along)) * stride;
      Tensor& sum = is_picked ? offsets : whole_axes;
      sum = sum.defined() ? sum + steps : steps;
    }
    along[0] = 1;
  }
  return offsets.defined() ? Take(Flat(x), whole_axes.defined() ? offsets + whole_axes : offsets) : x;
}

// Whether it takes most elements of a vector, the same ones on each trip, as the terms of a stencil do.
bool IsShift(const FuncGraph& body, const Node& node) {
  if (!Is(node, {"StridedSlice", "Slice", "Roll"})) return false;
  const Type& whole = body.type(node.inputs[0]);
  const Type& part = node.outputs[0];
  if (!whole.is_static() || whole.rank() != 1 || !part.is_static()) return false;
  // One that only adds axes is cheaper as a leaf.
  if (part.rank() > 1 && part.element_count() == whole.element_count()) return false;
  const auto is_known = [&](Port input) { return body.type(input).known_values().has_value(); };
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_known) &&
         2 * part.element_count().value() > whole.element_count().value();
}

// The elements come straight from the whole, so that their cotangents go straight into its own.
Tensor PickedOfShift(const Node& shift, Tensors inputs, const Picks& picks) {
  if (std::ranges::none_of(picks, &Tensor::defined)) return Reapply(shift, inputs)[0];
  const Tensor whole = inputs[0];
  Attrs attrs = shift.attrs;
  attrs.Set("T", kInt64);
  inputs[0] = Range(DimOf(whole, 0, kInt64));
  return Take(whole, Picked(ApplyToTensors(*shift.op, inputs, attrs, shift.name, shift.location)[0], picks));
}

// Whether it takes many elements of a vector, each by its own index.
bool IsLookup(const FuncGraph& body, const Node& node) {
  return Is(node, "GatherV2") && node.typing != Typing::kDeferred && !HasLostGradient(node) &&
         node.attrs.Int("batch_dims") == 0 && body.type(node.inputs[0]).rank() == 1 &&
         body.type(node.inputs[0]).is_static() && node.outputs[0].is_static() &&
         node.outputs[0].element_count().value() >= kMinElements;
}

// A Max or a Min, and the elementwise ops, lookups and short sums that make its input from its *leaves*.
class Extreme {
 public:
  // Nothing if picking would not gain.
  static std::optional<Extreme> At(const FuncGraph& body, NodeId id, const Activity& activity) {
    const Node& node = body.node(id);
    if (!Is(node, {"Max", "Min"}) || node.op->original || !activity.IsActive({id, 0})) return std::nullopt;
    const std::optional<Numbers> axes = AxesFromEnd(body, node);
    if (!axes) return std::nullopt;
    const int64_t elements = body.type(node.inputs[0]).element_count().value();
    if (elements < kMinElements) return std::nullopt;
    Extreme extreme(body, node, *axes);
    extreme.Explore(node.inputs[0]);
    const bool looks_up = std::ranges::any_of(
        extreme.steps_, [&](NodeId step) { return IsLookup(body, body.node(step)) && activity.IsActive({step, 0}); });
    if (elements < (looks_up ? kMinLookedUpCandidates : kMinCandidates) * node.outputs[0].element_count().value())
      return std::nullopt;
    // The cotangent of a leaf is dense, but a loop variable has one in any case.
    int64_t dense = 0;
    for (Port leaf : extreme.leaves_) {
      if (activity.IsActive(leaf) && !body.ArgumentIndex(body.SkipIdentities(leaf).node))
        dense += body.type(leaf).element_count().value();
    }
    return 4 * dense <= elements && !extreme.SharesLargeSteps(activity) ? std::optional(extreme) : std::nullopt;
  }

  // From what stands for the values of the body.
  Tensor Apply(const Rewriter& values) const {
    const Tensor x = StopGradient(values.At({node_->inputs[0]})[0]);
    const Tensor best = Op(node_->op_name(), {x, axes_}, {{"keep_dims", true}});
    const Sizes shape = *KnownSizes(TypeOf(x).dims());
    Numbers candidates(shape.size(), 1);
    int64_t count = 1;
    for (int64_t axis : axes_) count *= candidates.end()[axis] = shape.end()[axis];
    // One sum tells both how many candidates are best and which: each adds `count` and its number.
    const DType dtype = count < (1 << 15) ? kInt32 : kInt64;
    const Tensor marks = Reshape(Range(Constant(count, dtype), Constant(2 * count, dtype)), candidates);
    const Tensor total = Cast(Sum(Where(x == best, marks, Constant(0, dtype)), axes_, {.keep_dims = true}), kInt64);
    const auto picked = [&] {
      Picks picks(shape.size());
      Tensor rest = total - count;
      for (int64_t axis : std::views::reverse(axes_)) {
        picks.end()[axis] = axis == axes_[0] ? rest : rest % shape.end()[axis];
        rest = Op("FloorDiv", {rest, shape.end()[axis]});
      }
      // The value must stay the very bits of the best element, which the program may compare it with.
      const Tensor again = Computed(values, node_->inputs[0], picks);
      const Tensor zeros = Op("Sub", {StopGradient(again), again}, {{std::string(kOfFiniteAttr), true}});
      return Reshape(best - zeros, FixedShape(node_->outputs[0]));
    };
    const auto shared = [&] {
      return Reapply(*node_,
                     {Computed(values, node_->inputs[0], Picks(shape.size())), values.At({node_->inputs[1]})[0]})[0];
    };
    return If(All(total < 2 * count && IsFinite(best)), picked, shared);
  }

 private:
  Extreme(const FuncGraph& body, const Node& node, Numbers axes) : body_(&body), node_(&node), axes_(std::move(axes)) {}

  void Explore(Port port) {
    if (steps_.contains(port.node) || leaves_.contains(port)) return;
    const Node& node = body_->node(port.node);
    if (IsShift(*body_, node)) {
      leaves_.insert(node.inputs[0]);
      return;
    }
    if (IsLookup(*body_, node)) {
      steps_.insert(port.node);
      leaves_.insert(node.inputs[0]);
      return;
    }
    const bool is_sum = Is(node, "Sum") && !node.attrs.Bool("keep_dims") && AxesFromEnd(*body_, node) &&
                        node.outputs[0].rank() >= body_->type(node_->inputs[0]).rank();
    const bool is_step = (is_sum || node.op->has(kElementwise)) && node.typing == Typing::kStatic && IsPure(node) &&
                         !MayFail(node) && !HasLostGradient(node) && steps_.size() < kMaxSteps;
    if (!is_step) {
      leaves_.insert(port);
      return;
    }
    steps_.insert(port.node);
    for (Port input : absl::MakeConstSpan(node.inputs).first(is_sum ? 1 : node.inputs.size())) Explore(input);
  }

  // Whether another derivative goes back through all their elements anyway.
  bool SharesLargeSteps(const Activity& activity) const {
    const int64_t elements = body_->type(node_->inputs[0]).element_count().value();
    const auto is_large_step = [&](Port input) {
      return steps_.contains(input.node) && activity.IsActive(input) &&
             4 * body_->type(input).element_count().value() > elements;
    };
    return std::ranges::any_of(std::views::iota(0, body_->size()), [&](NodeId id) {
      const Node& user = body_->node(id);
      return !steps_.contains(id) && !Is(user, {"Max", "Min"}) && !user.outputs.empty() && activity.IsActive({id, 0}) &&
             std::ranges::any_of(user.inputs, is_large_step);
    });
  }

  Tensor Computed(const Rewriter& values, Port port, const Picks& picks) const {
    absl::flat_hash_map<Port, Tensor> known;
    return Computed(values, port, picks, known);
  }

  Tensor Computed(const Rewriter& values, Port port, const Picks& picks,
                  absl::flat_hash_map<Port, Tensor>& known) const {
    if (known.contains(port)) return known[port];
    const Node& node = body_->node(port.node);
    Tensor result;
    if (IsShift(*body_, node)) {
      result = PickedOfShift(node, values.At(node.inputs), picks);
    } else if (!steps_.contains(port.node)) {
      result = Picked(values.At({port})[0], picks);
    } else if (IsLookup(*body_, node)) {
      const Tensors inputs = values.At(node.inputs);
      result = Take(inputs[0], Picked(inputs[1], picks));
    } else if (Is(node, "Sum")) {
      result = Summed(values, node, picks);
    } else {
      Tensors inputs;
      for (Port input : node.inputs) inputs.push_back(Computed(values, input, picks, known));
      result = Reapply(node, inputs)[0];
    }
    return known[port] = result;
  }

  // The summed axes are new to the picks, and stay whole.
  Tensor Summed(const Rewriter& values, const Node& sum, Picks picks) const {
    const Numbers axes = *AxesFromEnd(*body_, sum);
    for (int64_t axis : std::views::reverse(axes)) {
      for (Tensor& pick : picks) pick = pick.defined() ? ExpandDims(pick, static_cast<int>(axis)) : pick;
      picks.insert(picks.end() + axis + 1, Tensor());
    }
    return Sum(Computed(values, sum.inputs[0], picks), axes);
  }

  const FuncGraph* body_;
  const Node* node_;
  Numbers axes_;
  absl::flat_hash_set<NodeId> steps_;
  absl::flat_hash_set<Port> leaves_;
};

}  // namespace

Function PickExtremes(const Node& loop, absl::Span<const Type> inputs, const Activity& inside) {
  const FuncGraph& body = *WhileOp(loop).body();
  absl::flat_hash_map<NodeId, Extreme> extremes;
  for (NodeId id = 0; id < body.size(); ++id) {
    if (std::optional<Extreme> extreme = Extreme::At(body, id, inside)) extremes.emplace(id, *std::move(extreme));
  }
  if (extremes.empty()) return nullptr;
  Rewriter rewriter(body);
  const absl::StatusOr<Function> picking = rewriter.Build({}, [&] {
    return rewriter.Visit(body.Order(), [&](NodeId id, const Node& node, const Tensors& operands) {
      return extremes.contains(id) ? Tensors{extremes.at(id).Apply(rewriter)} : CopyNode(id, node, operands);
    });
  });
  if (!picking.ok()) return nullptr;
  Node changed = loop;
  changed.set_functions({WhileOp(loop).cond(), *picking});
  const auto function =
      Trace(loop.name, nullptr, inputs, [&](const Tensors& given) { return CopyNode(kNoNode, changed, given); });
  return function.ok() ? (*function)->Finish() : nullptr;
}

}  // namespace loopgrad::internal
