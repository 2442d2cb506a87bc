#include "loopgrad/gradients/tie_regions.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "loopgrad/gradients/implicit.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/tie_rankings.h"
#include "loopgrad/gradients/twin_ports.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/control/lost_gradient.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/state/variable_handles.h"

namespace loopgrad::internal {
namespace {

// This bounds the time to build a region's smooth terms. They have some hundreds of nodes for each node of the region,
// and the terms of the next derivative have thirty times as many.
constexpr int kMaxSmoothNodes = 24;

bool IsSmoothAtTies(const Node& node) { return node.attrs.Find(kSmoothAtTiesAttr) != nullptr; }

bool HasExtraColumns(const Node& node) {
  return Is(node, "Svd") && node.attrs.Bool("full_matrices") && !node.outputs[1].SameShape(node.outputs[2]);
}

// The nodes that a copy of `node` takes. It is more than `limit` if the node cannot be in a region.
int SizeInRegion(const Node& node, int limit) {
  if (!IsPure(node) || IsSpectral(*node.op) || HasCustomGradient(node) || IsFixedPoint(node) || HasLostGradient(node) ||
      node.attrs.Find(kVariableLinkAttr) || node.typing == Typing::kDeferred) {
    return limit + 1;
  }
  int size = 1;
  for (const Function& body : node.functions()) {
    for (NodeId id = 0; id < body->size() && size <= limit; ++id) size += SizeInRegion(body->node(id), limit);
  }
  return size;
}

class RegionFinder {
 public:
  // `decompositions` are all those of one matrix.
  RegionFinder(const FuncGraph& graph, const Activity& activity, const TwinPorts& twins, absl::Span<const NodeId> order,
               std::vector<NodeId> decompositions, int max_nodes)
      : graph_(graph),
        activity_(activity),
        twins_(twins),
        order_(order),
        decompositions_(std::move(decompositions)),
        max_nodes_(max_nodes) {
    for (NodeId id : decompositions_) {
      if (!GivesVectors(*graph.node(id).op, graph.node(id).attrs)) continue;
      const size_t before = vectors_.size();
      for (int i = 1; i < std::ssize(graph.node(id).outputs); ++i) {
        if (activity.IsActive({id, i})) vectors_.push_back({id, i});
      }
      if (vectors_.size() > before) turning_.push_back(id);
    }
  }

  std::optional<TieRegion> Find(absl::Span<const Port> sinks) {
    if (turning_.empty()) return std::nullopt;
    matrix_ = twins_.Original(graph_.node(turning_[0]).inputs[0]);
    TraceMatrix();
    for (Port sink : sinks) closed_.insert(twins_.Original(sink));
    Settle();
    if (SortsValuesApart(graph_, twins_, decompositions_, MembersInOrder())) {
      closed_.insert(vectors_.begin(), vectors_.end());
      Settle();
    }
    TieRegion region = Outline();
    region.uses_values = reads_matrix_ || MeetsOthersOutside() ||
                         std::ranges::any_of(decompositions_, [&](NodeId id) { return activity_.IsActive({id, 0}); });
    if (!region.uses_values && region.parameters.empty()) return std::nullopt;
    const auto has_terms = [&](NodeId id) { return IsSmoothAtTies(graph_.node(id)); };
    region.is_smooth =
        size_ <= kMaxSmoothNodes && graph_.type(matrix_).is_float() && std::ranges::none_of(members_, has_terms);
    region.function = FunctionOf(region);
    return region;
  }

 private:
  bool IsDecomposition(NodeId id) const { return std::ranges::count(decompositions_, id) > 0; }

  void TraceMatrix() {
    moves_.resize(graph_.size());
    follows_bodies_.resize(graph_.size());
    follows_terms_.resize(graph_.size());
    for (NodeId id : order_) {
      const Node& node = graph_.node(id);
      const auto moves = [&](Port input) {
        return activity_.IsActive(input) && (twins_.Original(input) == matrix_ || moves_[twins_.Original(input).node]);
      };
      const auto follows = [&](const std::vector<bool>& marks) {
        const auto is_marked = [&](NodeId before) { return marks[before]; };
        return std::ranges::any_of(node.inputs, is_marked, &Port::node) ||
               std::ranges::any_of(node.control_inputs, is_marked);
      };
      moves_[id] =
          activity_.HasActiveOutput(graph_, id) && (IsDecomposition(id) || std::ranges::any_of(node.inputs, moves));
      const bool has_moving_bodies = moves_[id] && node.op->is_control_flow();
      follows_bodies_[id] = (has_moving_bodies && !IsSmoothAtTies(node)) || follows(follows_bodies_);
      follows_terms_[id] = (has_moving_bodies && IsSmoothAtTies(node)) || follows(follows_terms_);
    }
  }

  void Settle() {
    for (bool is_settled = false; !is_settled;) is_settled = Grow();
  }

  // Lets each node that reads a turned value join. If one cannot, that value is closed to all its readers, and this
  // returns false to start again.
  bool Grow() {
    turned_ = {vectors_.begin(), vectors_.end()};
    members_.clear();
    size_ = 0;
    reads_matrix_ = false;
    const size_t closed_before = closed_.size();
    for (NodeId id : order_) {
      const Node& node = graph_.node(id);
      if (twins_.IsCopy(id) || !activity_.HasActiveOutput(graph_, id)) continue;
      std::vector<Port> open;
      for (Port input : node.inputs) {
        if (!activity_.IsActive(input)) continue;
        const Port source = twins_.Original(input);
        if (turned_.contains(source) && !closed_.contains(source)) open.push_back(source);
      }
      if (open.empty()) continue;
      if (!Join(id)) {
        closed_.insert(open.begin(), open.end());
        continue;
      }
      for (int i = 0; i < std::ssize(node.outputs); ++i) {
        if (activity_.IsActive({id, i})) turned_.insert({id, i});
      }
    }
    return closed_.size() == closed_before;
  }

  // Adds the node and whatever it reads that moves with the matrix, or else nothing.
  bool Join(NodeId id) {
    absl::flat_hash_set<NodeId> joining = {id};
    int size = size_;
    bool reads_matrix = false;
    for (std::vector<NodeId> pending = {id}; !pending.empty();) {
      const NodeId next = pending.back();
      pending.pop_back();
      const Node& node = graph_.node(next);
      // kMaxSmoothNodes has bounded such a branch already.
      size += IsSmoothAtTies(node) ? 1 : SizeInRegion(node, max_nodes_);
      if (size > max_nodes_) return false;
      for (int i = 0; i < std::ssize(node.outputs); ++i) {
        if (activity_.IsActive({next, i}) && !node.outputs[i].is_tensor()) return false;
      }
      for (Port input : node.inputs) {
        const Port source = twins_.Original(input);
        const bool is_active = activity_.IsActive(input);
        if (is_active && turned_.contains(source) && closed_.contains(source)) return false;
        reads_matrix |= is_active && source == matrix_;
        if (IsDecomposition(source.node) || members_.contains(source.node)) continue;
        const bool moves = is_active && moves_[source.node];
        // In forward mode that loop or branch takes tangents from the region, which so cannot wait for it.
        if (!moves && follows_bodies_[input.node]) return false;
        if ((moves || follows_terms_[source.node]) && joining.insert(source.node).second)
          pending.push_back(source.node);
      }
    }
    members_.insert(joining.begin(), joining.end());
    size_ = size;
    reads_matrix_ |= reads_matrix;
    return true;
  }

  // Whether what leaves the region is later combined with another active value, which may hold the values unseen. What
  // a body returns may be, anywhere.
  bool MeetsOthersOutside() const {
    absl::flat_hash_set<NodeId> outside;
    const auto is_turned = [&](Port input) {
      const Port source = twins_.Original(input);
      return activity_.IsActive(input) && (turned_.contains(source) || outside.contains(source.node));
    };
    const auto is_other = [&](Port input) { return activity_.IsActive(input) && !is_turned(input); };
    for (NodeId id : order_) {
      if (members_.contains(id) || twins_.IsCopy(id) || !activity_.HasActiveOutput(graph_, id)) continue;
      const Node& node = graph_.node(id);
      if (std::ranges::none_of(node.inputs, is_turned)) continue;
      if (std::ranges::any_of(node.inputs, is_other)) return true;
      outside.insert(id);
    }
    return std::ranges::any_of(graph_.results(), is_turned);
  }

  // What stands for the `input` of a member. The other decompositions have the outputs of the first that turns, as far
  // as a derivative goes through them. A copy of anything else stays, as a later derivative may be by that copy.
  Port InputFor(Port input) const {
    const Port port = twins_.Original(input);
    if (!IsDecomposition(port.node)) return port == matrix_ || members_.contains(port.node) ? port : input;
    const bool is_shared = port.index == 0 ? activity_.IsActive(port) : std::ranges::count(vectors_, port) > 0;
    return is_shared ? Port{turning_[0], port.index} : port;
  }

  std::vector<NodeId> MembersInOrder() const {
    std::vector<NodeId> nodes;
    std::ranges::copy_if(order_, std::back_inserter(nodes), [&](NodeId id) { return members_.contains(id); });
    return nodes;
  }

  TieRegion Outline() const {
    TieRegion region{.decompositions = turning_, .vectors = vectors_, .inputs = {matrix_}, .function = nullptr};
    for (int i = 0; i < std::ssize(graph_.node(turning_[0]).outputs); ++i) region.inputs.push_back({turning_[0], i});
    region.output_count = region.inputs.size() - 1;
    region.has_extra_columns = HasExtraColumns(graph_.node(turning_[0]));
    std::ranges::copy_if(turned_, std::back_inserter(region.exits), [&](Port port) { return closed_.contains(port); });
    for (NodeId id : MembersInOrder()) {
      for (Port input : graph_.node(id).inputs) {
        const Port source = InputFor(input);
        if (members_.contains(source.node) || std::ranges::count(region.inputs, source) > 0) continue;
        if (activity_.IsActive(input) && graph_.type(source).is_inexact())
          region.parameters.push_back(region.inputs.size());
        region.inputs.push_back(source);
      }
    }
    return region;
  }

  absl::StatusOr<Function> FunctionOf(const TieRegion& region) const {
    return TraceAlone("region", graph_.types(region.inputs), [&](const Tensors& arguments) {
      Rewriter rewriter(graph_, Rewriter::ControlEdges::kDrop);
      for (size_t i = 0; i < arguments.size(); ++i) rewriter.Bind(region.inputs[i], arguments[i]);
      const auto at = [&](Ports ports) {
        for (Port& port : ports) port = InputFor(port);
        return rewriter.At(ports);
      };
      const absl::Status status = rewriter.Visit(MembersInOrder(), [&](NodeId id, const Node& node, const Tensors&) {
        return CopyNode(id, node, at(node.inputs));
      });
      return status.ok() ? at({region.exits.begin(), region.exits.end()}) : Tensors{Tensor(status)};
    });
  }

  const FuncGraph& graph_;
  const Activity& activity_;
  const TwinPorts& twins_;
  absl::Span<const NodeId> order_;
  std::vector<NodeId> decompositions_;
  int max_nodes_;
  // Those of them whose vectors are active.
  std::vector<NodeId> turning_;
  std::vector<Port> vectors_;
  Port matrix_;
  // By node: whether a derivative leads to it from the matrix, and whether it needs a loop or a branch of that kind.
  std::vector<bool> moves_;
  std::vector<bool> follows_bodies_;
  // Whether it needs the branch that adds the terms of an earlier derivative. A region computes such a node itself.
  std::vector<bool> follows_terms_;
  // Values that no node of the region may read.
  std::set<Port> closed_;

  // The vectors and what the members make of them.
  std::set<Port> turned_;
  absl::flat_hash_set<NodeId> members_;
  int size_ = 0;
  bool reads_matrix_ = false;
};

}  // namespace

std::vector<TieRegion> FindTieRegions(const FuncGraph& graph, const Activity& activity, absl::Span<const Port> sources,
                                      absl::Span<const Port> sinks, int max_nodes) {
  const auto is_decomposition = [&](NodeId id) { return IsSpectral(*graph.node(id).op) && activity.IsVaried(id); };
  if (std::ranges::none_of(std::views::iota(0, graph.size()), is_decomposition)) return {};
  const std::vector<NodeId> order = graph.Order();
  const TwinPorts twins(graph, order, sources);
  std::map<std::tuple<Port, std::string_view, bool>, std::vector<NodeId>> of_matrix;
  for (NodeId id : order) {
    const Node& node = graph.node(id);
    if (is_decomposition(id))
      of_matrix[{twins.FirstLike(node.inputs[0]), node.op_name(), HasExtraColumns(node)}].push_back(id);
  }
  std::vector<TieRegion> regions;
  for (const auto& [matrix, decompositions] : of_matrix) {
    if (auto region = RegionFinder(graph, activity, twins, order, decompositions, max_nodes).Find(sinks))
      regions.push_back(*std::move(region));
  }
  return regions;
}

}  // namespace loopgrad::internal
