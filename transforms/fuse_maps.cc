#include "loopgrad/transforms/fuse_maps.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <ranges>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/loop_rewrites.h"
#include "loopgrad/transforms/rowwise.h"
#include "loopgrad/transforms/straighten_maps.h"
#include "loopgrad/transforms/trip_count.h"
#include "loopgrad/transforms/value_numbers.h"

namespace loopgrad::internal {
namespace {

// Of two independent loops of one graph, has the later do the work of the earlier.
class Fusion {
 public:
  Fusion(const FuncGraph& graph, NodeId early, NodeId late)
      : graph_(graph),
        early_(early),
        late_(late),
        loop_(graph.node(late)),
        body_(*WhileOp(loop_).body()),
        types_(graph.types(loop_.inputs)),
        rows_(FixedTrips(loop_, types_)),
        outside_(graph, Rewriter::ControlEdges::kDrop) {}

  bool IsPossible(const ValueNumbers& numbers) {
    if (!FindTwins(numbers)) return false;
    is_delayed_.resize(graph_.size());
    is_delayed_[early_] = true;
    for (NodeId id = early_ + 1; id < late_; ++id) {
      if (LeavesTraces(graph_.node(id))) return false;
      is_delayed_[id] = std::ranges::any_of(graph_.node(id).inputs, [&](Port input) { return IsDelayed(input); });
      // An assertion may be what keeps the later loop from running for ever.
      if (is_delayed_[id] && HasEffects(graph_.node(id))) return false;
    }
    keeps_early_ = !std::ranges::includes(numbers.AssertionsIn(late_), numbers.AssertionsIn(early_));
    return FindRowReads() && FindRowSteps();
  }

  // The nodes between the two that use the earlier's results move behind the later.
  absl::StatusOr<Function> Apply() {
    std::vector<NodeId> order = graph_.Order();
    if (!keeps_early_) std::erase(order, early_);
    std::ranges::stable_partition(order, [&](NodeId id) { return id == early_ || (id <= late_ && !is_delayed_[id]); });
    const auto rule = [&](NodeId id, const Node& node, const Tensors& inputs) {
      return id == late_ ? ApplyFused(inputs) : CopyNode(id, node, inputs);
    };
    const auto moved = static_cast<size_t>(std::ranges::count_if(order, [&](NodeId id) { return id <= late_; }));
    return outside_.Build({}, [&] {
      LG_RETURN_IF_ERROR(outside_.Visit(absl::MakeConstSpan(order).first(moved), rule));
      for (int i : late_sums_) {
        const Tensors terms = outside_.At({loop_.inputs[i], {late_, i}});
        outside_.Bind({late_, i}, terms[0] + terms[1]);
      }
      return outside_.Visit(absl::MakeConstSpan(order).subspan(moved), rule);
    });
  }

  // Whether the earlier loop stays, for the sake of its assertions.
  bool keeps_early() const { return keeps_early_; }

 private:
  bool IsDelayed(Port port) const { return is_delayed_[port.node]; }

  bool FindTwins(const ValueNumbers& numbers) {
    std::map<int, int> by_number;
    for (int i = 0; i < std::ssize(loop_.outputs); ++i) by_number.emplace(numbers.Of({late_, i}), i);
    for (const LoopVariable& variable : WhileOp(graph_.node(early_)).variables()) {
      if (variable.is_invariant) continue;
      const auto twin = by_number.find(numbers.Of({early_, variable.index}));
      if (twin == by_number.end() || body_.IsInvariant(twin->second)) return false;
      twins_[variable.index] = twin->second;
    }
    return !twins_.empty();
  }

  // Whether the first value of variable i can as well be added after the later loop.
  bool IsSum(int i, const Sharing& sharing) const {
    return sharing.kind == Sharing::Kind::kTotal && Is(*sharing.combine, "AddV2") && types_[i].is_fixed() &&
           types_[i].SameShape(loop_.outputs[i]) && std::ranges::count(std::views::values(twins_), i) == 0;
  }

  // The later loop may use what comes from the earlier only by reading its own row, or to start a sum.
  bool FindRowReads() {
    const auto is_delayed_argument = [&](Port port) {
      const std::optional<int> i = body_.ArgumentIndex(port.node);
      return i && body_.IsInvariant(*i) && IsDelayed(loop_.inputs[*i]);
    };
    const std::vector<Sharing> sharing = *FindIndependence(loop_, types_);
    const std::vector<bool> is_tested = WhileOp(loop_).cond()->NeededByResults();
    for (const LoopVariable& variable : WhileOp(loop_).variables()) {
      if (IsDelayed(variable.initial) && is_tested[variable.in_cond.node]) return false;
      if (IsDelayed(variable.initial) && !variable.is_invariant) {
        if (!IsSum(variable.index, sharing[variable.index])) return false;
        late_sums_.push_back(variable.index);
      }
      if (!variable.is_invariant && is_delayed_argument(variable.next)) return false;
    }
    for (NodeId id = 0; id < body_.size(); ++id) {
      const Node& node = body_.node(id);
      if (std::ranges::none_of(node.inputs, is_delayed_argument)) continue;
      if (!Is(node, "GatherV2") || !rows_.is_fixed() || body_.type(node.inputs[2]).known_values() != Sizes{0} ||
          !GoesThroughRows(loop_, types_, node.inputs[1], RowCountOf(body_.type(node.inputs[0])))) {
        return false;
      }
      index_ = node.inputs[1];
      reads_[id] = loop_.inputs[*body_.ArgumentIndex(node.inputs[0].node)];
    }
    return true;
  }

  // Each such row must follow from the same row of the earlier loop's results.
  bool FindRowSteps() {
    std::vector<Port> pending;
    for (const auto& [id, source] : reads_) pending.push_back(source);
    while (!pending.empty()) {
      const Port port = pending.back();
      pending.pop_back();
      if (port.node == early_) {
        if (!twins_.contains(port.index)) return false;
        written_[port] = WrittenRow(loop_, types_, twins_[port.index]);
        if (!written_[port].valid()) return false;
        continue;
      }
      if (steps_.contains(port.node)) continue;
      const Node& node = graph_.node(port.node);
      const std::optional<std::vector<bool>> by_row = RowInputs(graph_, node, rows_);
      if (!by_row) return false;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (!IsDelayed(node.inputs[i])) continue;
        if (!(*by_row)[i] || IsStretched(graph_, node, i, rows_)) return false;
        pending.push_back(node.inputs[i]);
      }
      steps_[port.node] = *by_row;
    }
    return true;
  }

  Tensors ApplyFused(Tensors inputs) {
    for (int i : late_sums_) inputs[i] = Zeros(FixedShape(types_[i]), types_[i].dtype());
    for (const auto& [id, by_row] : steps_) {
      const Node& node = graph_.node(id);
      for (size_t i = 0; i < by_row.size(); ++i) {
        if (by_row[i] && !IsDelayed(node.inputs[i]))
          others_[{id, i}] = AsRows(node, outside_.At({node.inputs[i]})[0], rows_);
      }
    }
    const Tensors outputs = RebuildLoop(loop_, inputs, [&](const Tensors& state) {
      absl::StatusOr<Tensors> next = ApplyTrip(state);
      return next.ok() ? *std::move(next) : Tensors(state.size(), Tensor(next.status()));
    });
    for (const LoopVariable& variable : WhileOp(graph_.node(early_)).variables()) {
      const auto twin = twins_.find(variable.index);
      outside_.Bind({early_, variable.index},
                    twin == twins_.end() ? outside_.At({variable.initial})[0] : outputs[twin->second]);
    }
    return outputs;
  }

  // The problem's own results come first, then its cotangents, and then the rest.
  absl::StatusOr<Tensors> ApplyTrip(const Tensors& state) const {
    std::vector<NodeId> roots;
    for (const auto& [output, row] : written_) roots.push_back(row.node);
    std::vector<bool> is_first = body_.Needed(roots);
    Rewriter inside(body_, Rewriter::ControlEdges::kDrop);
    inside.BindArguments(state);
    LG_RETURN_IF_ERROR(inside.Visit(OrderOf(body_, is_first), CopyNode));

    std::map<Port, Tensor> rows;
    for (const auto& [output, row] : written_)
      rows[output] = ReshapedTo(inside.At({row})[0], WithOneRow(graph_.type(output)));
    for (const auto& [id, by_row] : steps_) {
      const Node& node = graph_.node(id);
      Tensors inputs = outside_.At(node.inputs);
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (IsDelayed(node.inputs[i])) {
          inputs[i] = rows[node.inputs[i]];
        } else if (by_row[i]) {
          const Tensor& whole = others_.at({id, i});
          const Type type = TypeOf(whole);
          inputs[i] = ReshapedTo(RowAt(whole, inside.At({index_})[0], RowTypeOf(type)), WithOneRow(type));
        }
      }
      rows[{id, 0}] = ApplyToOneRow(node, std::move(inputs), rows_);
    }

    is_first.flip();
    LG_RETURN_IF_ERROR(inside.Visit(OrderOf(body_, is_first), [&](NodeId id, const Node& node, const Tensors& inputs) {
      return reads_.contains(id) ? Tensors{ReshapedTo(rows[reads_.at(id)], node.outputs[0])}
                                 : CopyNode(id, node, inputs);
    }));
    return inside.At(body_.results());
  }

  const FuncGraph& graph_;
  NodeId early_;
  NodeId late_;
  // These three are the later loop's.
  const Node& loop_;
  const FuncGraph& body_;
  std::vector<Type> types_;
  Dim rows_;
  Rewriter outside_;

  std::map<int, int> twins_;  // From a variable of the earlier loop to the same of the later.
  std::vector<bool> is_delayed_;
  bool keeps_early_ = false;
  std::vector<int> late_sums_;  // The variables whose first values come from the earlier loop.
  Port index_;
  std::map<NodeId, Port> reads_;               // From a node of the body to the tensor whose row it reads.
  std::map<NodeId, std::vector<bool>> steps_;  // The nodes that make those tensors, with their RowInputs.
  std::map<Port, Port> written_;               // From a result of the earlier loop to its row in the body.
  // By step and input: the rows that do not come from the earlier loop.
  std::map<std::pair<NodeId, size_t>, Tensor> others_;
};

// Null if there is no pair to fuse. The first `skipped` independent loops have been tried as the earlier one.
absl::StatusOr<Function> FuseOnePair(const FuncGraph& graph, size_t& skipped) {
  std::vector<NodeId> loops;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (IsIndependentLoop(graph, graph.node(id))) loops.push_back(id);
  }
  if (loops.size() < skipped + 2) return nullptr;
  const ValueNumbers numbers(graph);
  for (; skipped < loops.size(); ++skipped) {
    for (size_t late = skipped + 1; late < loops.size(); ++late) {
      Fusion fusion(graph, loops[skipped], loops[late]);
      if (!fusion.IsPossible(numbers)) continue;
      if (fusion.keeps_early()) ++skipped;
      return fusion.Apply();
    }
  }
  return nullptr;
}

absl::StatusOr<Function> FuseAll(const FuncGraph& graph) {
  // Each fusion builds its graph again, which only so many of them repay.
  constexpr int kMaxFusions = 32;
  LG_ASSIGN_OR_RETURN(Function function, Rebuild(graph, [](NodeId id, const Node& node, const Tensors& inputs) {
                        if (!node.op->is_control_flow() || node.typing == Typing::kDeferred)
                          return CopyNode(id, node, inputs);
                        return CopyWithBodies(node, inputs, [](const FuncGraph& body, int) { return FuseAll(body); });
                      }));
  size_t skipped = 0;
  for (int count = 0; count < kMaxFusions; ++count) {
    LG_ASSIGN_OR_RETURN(Function fused, FuseOnePair(*function, skipped));
    if (fused == nullptr) break;
    function = std::move(fused);
  }
  return function;
}

}  // namespace

absl::StatusOr<Function> FuseMaps(const Function& function) {
  const SpecializationCache cache;
  // What cannot be rebuilt runs as it is.
  return FuseAll(*function).value_or(function);
}

}  // namespace loopgrad::internal
