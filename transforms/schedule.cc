#include "loopgrad/transforms/schedule.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/effects.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

// A tensor of up to this many elements lives in registers, where nothing is updated in place.
constexpr int64_t kMaxCheapCopy = 64;

bool UpdatesInput(const FuncGraph& graph, const Node& node, int i) {
  const Type& type = graph.type(node.inputs[i]);
  if (type.is_static() && type.element_count().value() <= kMaxCheapCopy) return false;
  if (node.op->role == Role::kWhile) return !WhileOp(node).body()->IsInvariant(i);
  return i == 0 && Is(node, {"TensorListPushBack", "TensorListSetItem", "TensorListResize",
                             "TensorListScatterIntoExistingList", "TensorScatterUpdate", "TensorScatterAdd",
                             "TensorScatterSub", "TensorScatterMin", "TensorScatterMax"});
}

// A list is measured as soon as it exists. A gradient asks for lengths last, after effects that no update may pass.
std::vector<NodeId> OrderWithLengthsFirst(const FuncGraph& graph) {
  std::vector<NodeId> order = graph.Order();
  std::vector<int> position(graph.size());
  for (int k = 0; k < std::ssize(order); ++k) {
    const Node& node = graph.node(order[k]);
    position[order[k]] = Is(node, "TensorListLength") ? position[node.inputs[0].node] : k;
  }
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return position[id]; });
  return order;
}

// Goes through the nodes in their order. One that cannot run yet is put off, and runs as soon as it can.
class Scheduler {
 public:
  explicit Scheduler(const FuncGraph& graph)
      : graph_(graph), given_(OrderWithLengthsFirst(graph)), is_done_(graph.size()) {
    for (NodeId id : given_) ForEachRead(id, [&](Port value) { ++reads_left_[value]; });
  }

  std::vector<NodeId> Run() && {
    for (int place = 0; place < std::ssize(given_); ++place) {
      if (!IsPure(graph_.node(given_[place]))) StopWaiting();
      TryToRun(place, /*may_wait=*/IsPure(graph_.node(given_[place])));
    }
    StopWaiting();
    return std::move(order_);
  }

 private:
  template <typename Visit>
  void ForEachRead(NodeId id, Visit visit) const {
    const Node& node = graph_.node(id);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!UpdatesInput(graph_, node, i) && !node.op->has(kIdentity)) visit(graph_.SkipIdentities(node.inputs[i]));
    }
  }

  // Notes what the node at `place` must wait for, if anything.
  bool Waits(int place, bool for_reads) {
    const Node& node = graph_.node(given_[place]);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Port value = graph_.SkipIdentities(node.inputs[i]);
      if (!is_done_[node.inputs[i].node]) {
        waiting_for_node_[node.inputs[i].node].push_back(place);
        return true;
      }
      if (for_reads && UpdatesInput(graph_, node, i) && reads_left_[value] > 0) {
        waiting_for_reads_[value].push_back(place);
        return true;
      }
    }
    return false;
  }

  void TryToRun(int first, bool may_wait) {
    for (std::set<int> candidates = {first}; !candidates.empty();) {
      const int place = candidates.extract(candidates.begin()).value();
      const NodeId id = given_[place];
      if (is_done_[id]) continue;
      if (Waits(place, may_wait || place != first)) {
        put_off_.insert(place);
        continue;
      }
      put_off_.erase(place);
      is_done_[id] = true;
      order_.push_back(id);
      const auto wake = [&](auto& waiting, const auto& key) {
        if (const auto entry = waiting.extract(key)) candidates.insert(entry.mapped().begin(), entry.mapped().end());
      };
      wake(waiting_for_node_, id);
      ForEachRead(id, [&](Port value) {
        if (--reads_left_[value] == 0) wake(waiting_for_reads_, value);
      });
    }
  }

  // The first node that is put off has all its inputs.
  void StopWaiting() {
    while (!put_off_.empty()) TryToRun(*put_off_.begin(), /*may_wait=*/false);
  }

  const FuncGraph& graph_;
  std::vector<NodeId> given_;
  std::vector<NodeId> order_;
  std::vector<bool> is_done_;
  absl::flat_hash_map<Port, int> reads_left_;
  // These hold places in `given_`.
  std::set<int> put_off_;
  absl::flat_hash_map<NodeId, std::vector<int>> waiting_for_node_;
  absl::flat_hash_map<Port, std::vector<int>> waiting_for_reads_;
};

}  // namespace

std::vector<NodeId> ReadsBeforeUpdates(const FuncGraph& graph) { return Scheduler(graph).Run(); }

}  // namespace loopgrad::internal
