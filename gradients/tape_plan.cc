// The plan is a minimum cut. Each node has a vertex, and so has each of its outputs; on the sink's side they exist
// in the backward body. An edge from the source to a node costs the work of getting it there, and an edge from a
// node to an output costs a store.

#include "loopgrad/gradients/tape_plan.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "loopgrad/gradients/min_cut.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/linalg/product_nodes.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/may_fail.h"

namespace loopgrad::internal {
namespace {

using Kind = Provenance::Kind;
using Way = Supply::Way;

// Costs are in the time that a cheap op takes per byte. A stored byte is written and read back, mostly out of cache.
constexpr int64_t kStoreCostPerByte = 16;
constexpr int64_t kStoreOverhead = 64;
constexpr int64_t kTranscendentalCostPerByte = 4;
// A scatter takes its indices one at a time, each with a load and a store.
constexpr int64_t kScatterCostPerIndex = 200;
// The tape of one problem among many stays in the cache. Its small values are then in vectors across the lanes, where
// nothing hides the time of a long computation. Measured on the benchmark's `roots`, `rays` and `ensemble`, with AVX2.
constexpr int64_t kMaxCachedBytes = 512;
constexpr int64_t kCachedStoreCostPerByte = 3;
constexpr int64_t kLaneDivisionCostPerByte = 6;
constexpr int64_t kLaneTranscendentalCostPerByte = 20;
// The interpreter pushes and pops what a mask selects, where machine code could compute it again.
constexpr int64_t kSelectedStoreOverhead = 100'000;
constexpr int64_t kMaxSizes = 8;
// Guesses for what is not known until the graph runs.
constexpr int64_t kGuessedDim = 32;
constexpr int64_t kGuessedBytes = 8192;
constexpr int64_t kGuessedTrips = 16;
// A smaller invariant of an inner loop costs the outer loop too little to matter.
constexpr int64_t kMinTableBytes = 1024;
constexpr int64_t kMaxBytes = int64_t{1} << 32;
// Each try of a carried value solves the cut again. This bounds the vertices of all tries together.
constexpr size_t kMaxSearchSize = 500'000;

int64_t Bytes(const Type& type) {
  if (!type.is_tensor()) return kMaxBytes;
  if (!type.has_rank()) return kGuessedBytes;
  auto bytes = static_cast<double>(SizeOf(type.dtype()));
  for (Dim dim : type.dims()) bytes *= static_cast<double>(dim.known() ? dim.value() : kGuessedDim);
  return static_cast<int64_t>(std::min<double>(bytes, kMaxBytes));
}

// The number of terms in each element of a large matrix product, if they are so few that it is like elementwise work.
std::optional<int64_t> ShallowDepth(const FuncGraph& graph, const Node& node) {
  constexpr int64_t kMinBytes = 2048;
  if (!IsMatrixProduct(node) || Bytes(node.outputs[0]) < kMinBytes) return std::nullopt;
  const std::optional<int64_t> depth = DepthOf(graph, node);
  return depth <= kMaxNarrowSide ? depth : std::nullopt;
}

// Zero for any other op, and for a few indices, which a loop is best to keep in the place of their table.
int64_t ScatteredIndices(const FuncGraph& graph, const Node& node) {
  constexpr int64_t kMinIndices = 32;
  if (!Is(node, {"TensorScatterAdd", "TensorScatterMax", "TensorScatterMin", "UnsortedSegmentSum", "UnsortedSegmentMax",
                 "UnsortedSegmentMin"})) {
    return 0;
  }
  const Dim count = graph.type(node.inputs[1]).element_count();
  return count.known() && count.value() >= kMinIndices ? std::min(count.value(), kMaxBytes) : 0;
}

bool MayHoldSizes(const Type& type) { return IsInteger(type.dtype()) && IsAtMost(type.element_count(), kMaxSizes); }

// By node: whether it has the shape of what a mask selects, or is computed from that shape. `selected` has that for the
// arguments.
std::vector<bool> FindSelected(const FuncGraph& graph, std::vector<bool> selected) {
  for (NodeId id : graph.Order()) {
    const Node& node = graph.node(id);
    const auto is_loose = [](const Type& type) { return type.is_tensor() && !type.is_fixed(); };
    const bool follows = std::ranges::any_of(node.inputs, [&](Port input) { return selected[input.node]; }) &&
                         (node.op->has(kReadsShapeOnly) || std::ranges::any_of(node.outputs, is_loose));
    const auto is_size = [&](Port input) { return selected[input.node] && MayHoldSizes(graph.type(input)); };
    const bool computes_size =
        std::ranges::any_of(node.inputs, is_size) && std::ranges::all_of(node.outputs, MayHoldSizes);
    if (follows || computes_size || Is(node, {"Where", "Unique", "UniqueWithCounts", "ListDiff"})) selected[id] = true;
  }
  return selected;
}

std::vector<bool> FindSelected(const BodySite& site, const FuncGraph& body) {
  std::vector<bool> selected(body.size());
  std::vector<bool> outside;
  for (int i = 0; i < site.operand_count; ++i) {
    const Type& type = body.type(body.argument(i));
    if (!type.is_tensor() || type.is_fixed()) continue;
    if (outside.empty()) outside = FindSelected(site.outer, std::vector<bool>(site.outer.size()));
    selected[body.arguments()[i]] = outside[site.input(i).node];
  }
  return FindSelected(body, std::move(selected));
}

class Planner {
 public:
  explicit Planner(const TapeRequest& request)
      : request_(request), body_(request.body), selected_(FindSelected(request.site, body_)) {
    if (!request.site.is_loop()) return;
    for (int i = 0; i < std::ssize(request.site.node().inputs); ++i) NoteVariable(i);
  }

  std::vector<Supply> Run() {
    Solution best = Solve();
    size_t searched = 0;
    for (const Undo& undo : request_.undos) {
      if (!StoresMuchOf(undo.variable, best.supplies)) continue;
      searched += body_.size();
      if (searched > kMaxSearchSize) break;
      Planner undoing = *this;
      undoing.Use(undo);
      if (Solution tried = undoing.Solve(); tried.cost < best.cost) {
        best = std::move(tried);
        Use(undo);
      }
    }
    const std::vector<Supply> first = best.supplies;
    for (const Supply& supply : first) {
      const auto next = next_states_.find(supply.port);
      // Inside another loop, the last state would have to be stored to start from.
      const bool may_gain =
          supply.way == Way::kAccumulated || (supply.way == Way::kRecomputed && request_.results_are_free);
      if (next == next_states_.end() || !may_gain) continue;
      searched += body_.size();
      if (searched > kMaxSearchSize) break;
      carried_.insert(*next);
      if (Solution tried = Solve(); tried.cost < best.cost) {
        best = std::move(tried);
      } else {
        carried_.erase(supply.port);
      }
    }
    return std::move(best.supplies);
  }

 private:
  struct Solution {
    int64_t cost;
    std::vector<Supply> supplies;
  };

  void NoteVariable(int i) {
    const Port argument = body_.argument(i);
    const Port next = SourceOf(body_, body_.results()[i]);
    const Node& maker = body_.node(next.node);
    if (request_.provenance[argument.node].kind != Kind::kOpaque || maker.op->role == Role::kArgument) return;
    if (body_.type(next).is_tensor() && body_.type(next).shape() == body_.type(argument).shape())
      next_states_[next] = i;
    if (request_.results_are_free && Is(maker, "TensorListPushBack") &&
        body_.SkipIdentities(maker.inputs[0]) == argument) {
      pushed_[SourceOf(body_, maker.inputs[1])] = i;
    }
  }

  // Whether the variable is among what is stored, or maybe a long slice of it. A loop around this one would have to
  // store the last state, which a few rows of it do not repay.
  bool StoresMuchOf(int variable, absl::Span<const Supply> supplies) const {
    return std::ranges::any_of(supplies, [&](const Supply& supply) {
      const bool is_whole = supply.port == body_.argument(variable) || supply.port == NextOf(variable);
      return supply.way == Way::kAccumulated &&
             (is_whole || (request_.results_are_free && !body_.type(supply.port).is_fixed()));
    });
  }

  Port NextOf(int variable) const { return SourceOf(body_, body_.results()[variable]); }

  // What it takes cannot be computed from the variable.
  void Use(const Undo& undo) {
    undone_.emplace(body_.argument(undo.variable), undo);
    carried_.emplace(NextOf(undo.variable), undo.variable);
    for (Port port : {undo.indices, undo.old_rows}) {
      if (!request_.provenance[port.node].is_free) stored_.insert(port.node);
    }
  }

  bool IsOnLanes(int64_t bytes) const {
    return request_.holds_one_problem && request_.policy == TapePolicy::kFastest && bytes <= kMaxCachedBytes;
  }

  int64_t StoreCost(Port port) const {
    if (pushed_.contains(port)) return 1;
    if (selected_[port.node]) return kSelectedStoreOverhead;
    const int64_t bytes = Bytes(body_.type(port));
    return IsOnLanes(bytes) ? std::max<int64_t>(bytes, 4) * kCachedStoreCostPerByte
                            : bytes * kStoreCostPerByte + kStoreOverhead;
  }

  // Of getting the node's outputs into the backward body, given its inputs if it is computable.
  int64_t WorkCost(NodeId id) const {
    const Node& node = body_.node(id);
    const Provenance& provenance = request_.provenance[id];
    if (provenance.kind == Kind::kOpaque || stored_.contains(id)) return FlowNetwork::kInfinite;
    // The graph around a branch may have to store its argument, but often does so anyway.
    if (provenance.kind == Kind::kOuter && !provenance.is_free) return StoreCost({id, 0}) / 2;
    if (provenance.is_stored_outside && Bytes(node.outputs[0]) >= kMinTableBytes)
      return StoreCost({id, 0}) / kGuessedTrips;
    if (provenance.kind != Kind::kComputable || provenance.is_fixed) return 0;
    if (request_.policy == TapePolicy::kSmallest || node.op->cost == Cost::kFree) return 1;
    if (const std::optional<int64_t> depth = ShallowDepth(body_, node)) return *depth * Bytes(node.outputs[0]);
    if (node.op->cost == Cost::kHeavy && !selected_[id]) return FlowNetwork::kInfinite;
    int64_t bytes = 0;
    for (const Type& output : node.outputs) bytes += output.is_tensor() ? Bytes(output) : kGuessedBytes;
    if (node.op->cost == Cost::kReduction) bytes = std::max(bytes, Bytes(body_.type(node.inputs[0])));
    if (node.op->cost != Cost::kTranscendental) return bytes + kScatterCostPerIndex * ScatteredIndices(body_, node);
    if (!IsOnLanes(bytes)) return bytes * kTranscendentalCostPerByte;
    const bool divides = Is(node, {"RealDiv", "Xdivy", "DivNoNan", "Reciprocal", "Sqrt", "Rsqrt"});
    return bytes * (divides ? kLaneDivisionCostPerByte : kLaneTranscendentalCostPerByte);
  }

  bool IsComputable(NodeId id) const { return request_.provenance[id].kind == Kind::kComputable; }

  // Calls `visit` once on each value that is needed, or that `visit` asks for by adding it to `pending`.
  template <typename Visit>
  void ForEachNeeded(Visit visit) const {
    absl::flat_hash_set<Port> seen;
    for (std::vector<Port> pending(request_.needed.begin(), request_.needed.end()); !pending.empty();) {
      const Port port = SourceOf(body_, pending.back());
      pending.pop_back();
      if (seen.insert(port).second) visit(port, pending);
    }
  }

  Solution Solve() const {
    FlowNetwork network;
    absl::flat_hash_map<Port, int> vertices;  // Index -1 stands for the node itself.
    const auto vertex = [&](Port port) {
      const auto [entry, is_new] = vertices.try_emplace(port);
      return is_new ? entry->second = network.AddVertex() : entry->second;
    };
    const auto require = [&](Port value, int by, std::vector<Port>& pending) {
      network.AddEdge(vertex(SourceOf(body_, value)), by, FlowNetwork::kInfinite);
      pending.push_back(value);
    };
    ForEachNeeded([&](Port port, std::vector<Port>& pending) {
      if (const auto undone = undone_.find(port); undone != undone_.end()) {
        for (Port taken : TakenBy(undone->second)) require(taken, vertex(port), pending);
        return;
      }
      if (const auto carried = carried_.find(port); carried != carried_.end()) {
        const Port state = body_.argument(carried->second);
        const auto undone = undone_.find(state);
        const Port copied = undone == undone_.end() ? port : undone->second.old_rows;
        network.AddEdge(FlowNetwork::kSource, vertex(port), Bytes(body_.type(copied)));
        return require(state, vertex(port), pending);
      }
      const bool is_new = !vertices.contains(Port{port.node, -1});
      const int maker = vertex({port.node, -1});
      network.AddEdge(maker, vertex(port), StoreCost(port));
      if (!is_new) return;
      network.AddEdge(FlowNetwork::kSource, maker, WorkCost(port.node));
      if (!IsComputable(port.node)) return;
      for (Port input : body_.node(port.node).inputs) require(input, maker, pending);
    });
    for (Port port : request_.needed)
      network.AddEdge(vertex(SourceOf(body_, port)), FlowNetwork::kSink, FlowNetwork::kInfinite);

    const FlowNetwork::Cut cut = std::move(network).MinimumCut();
    Solution solution{cut.cost};
    ForEachNeeded([&](Port port, std::vector<Port>& pending) {
      const auto maker = vertices.find(Port{port.node, -1});
      const bool is_made = maker != vertices.end() && cut.on_sink_side[maker->second];
      const Supply& supply = solution.supplies.emplace_back(Choose(port, is_made));
      const Ports& inputs = body_.node(port.node).inputs;
      if (supply.way == Way::kRecomputed) pending.insert(pending.end(), inputs.begin(), inputs.end());
      if (supply.way == Way::kCarried) pending.push_back(body_.argument(supply.variable));
      if (supply.way == Way::kUndone) std::ranges::copy(TakenBy(undone_.at(port)), std::back_inserter(pending));
    });
    return solution;
  }

  Ports TakenBy(const Undo& undo) const { return {NextOf(undo.variable), undo.indices, undo.old_rows}; }

  Supply Choose(Port port, bool is_made) const {
    if (const auto undone = undone_.find(port); undone != undone_.end())
      return {port, Way::kUndone, undone->second.variable};
    if (const auto carried = carried_.find(port); carried != carried_.end())
      return {port, Way::kCarried, carried->second};
    if (is_made) return {port, IsComputable(port.node) ? Way::kRecomputed : Way::kDirect};
    if (const auto pushed = pushed_.find(port); pushed != pushed_.end())
      return {port, Way::kExistingList, pushed->second};
    return {port, Way::kAccumulated};
  }

  const TapeRequest& request_;
  const FuncGraph& body_;
  std::vector<bool> selected_;
  // From a value to a loop variable: the one that it is the next state of, or the list that it is pushed on.
  absl::flat_hash_map<Port, int> next_states_;
  absl::flat_hash_map<Port, int> pushed_;
  absl::flat_hash_map<Port, int> carried_;
  // By argument, and the nodes that must be stored for those.
  absl::flat_hash_map<Port, Undo> undone_;
  absl::flat_hash_set<NodeId> stored_;
};

// Only what cannot fail leaves the loop, which may run no times.
void HoistSupplies(const TapeRequest& request, std::vector<Supply>& supplies) {
  absl::flat_hash_set<Port> outside;
  for (Supply& supply : supplies) {
    const Node& node = request.body.node(supply.port.node);
    if (!request.provenance[supply.port.node].is_fixed) continue;
    const auto is_outside = [&](Port input) { return outside.contains(SourceOf(request.body, input)); };
    if (supply.way == Way::kRecomputed && node.typing == Typing::kStatic && !MayFail(node) &&
        std::ranges::all_of(node.inputs, is_outside)) {
      supply.way = Way::kHoisted;
    }
    if (supply.way == Way::kHoisted || supply.way == Way::kDirect) outside.insert(supply.port);
  }
}

Reason DirectReason(const Node& node, const Provenance& provenance) {
  switch (provenance.kind) {
    case Kind::kConstant:
      return {"constant", "it is copied into the backward body"};
    case Kind::kKnown:
      return {node.op->has(kReadsShapeOnly) ? "static_shape" : "constant", "its value is known before the graph runs"};
    case Kind::kInduction:
      return {"recomputed", "it moves by a fixed step, so it follows from the number of the trip"};
    case Kind::kOuterShape:
      return {"static_shape", "it is the shape of a value outside, on every trip"};
    case Kind::kOuterRead:
      return {"resource", "nothing writes the variable meanwhile, so it is read once beforehand"};
    default:
      return node.outputs[0].is_resource() ? Reason{"resource", "a variable's handle is passed on as a handle"}
                                           : Reason{"invariant", "the body returns it untouched, so it is captured"};
  }
}

}  // namespace

absl::StatusOr<std::vector<Supply>> PlanTape(const TapeRequest& request) {
  std::vector<Supply> supplies = Planner(request).Run();
  std::vector<int> position(request.body.size());
  const std::vector<NodeId> order = request.body.Order();
  for (int k = 0; k < std::ssize(order); ++k) position[order[k]] = k;
  std::ranges::sort(supplies, {}, [&](const Supply& s) { return std::pair(position[s.port.node], s.port.index); });
  // An undo takes values from late in the body, but none that is computed from the loop's state.
  if (std::ranges::count(supplies, Way::kUndone, &Supply::way) > 0) {
    std::ranges::stable_partition(supplies, [&](const Supply& s) {
      return s.way != Way::kUndone && (s.way != Way::kRecomputed || request.provenance[s.port.node].is_free);
    });
  }
  for (const Supply& supply : supplies) {
    const Type& type = request.body.type(supply.port);
    if (supply.way == Way::kAccumulated && !type.is_tensor() && type.dtype() != kVariant) {
      return Unimplemented("the gradient needs ", Quoted(request.body.TensorName(supply.port)), ", but a ", type,
                           " cannot be stored");
    }
  }
  if (request.site.is_loop()) HoistSupplies(request, supplies);
  return supplies;
}

Reason ReasonFor(const Supply& supply, const Node& node, const Provenance& provenance) {
  switch (supply.way) {
    case Way::kDirect:
      return DirectReason(node, provenance);
    case Way::kHoisted:
      return {"invariant", "it depends on invariants alone, so it is computed once before the backward loop"};
    case Way::kRecomputed:
      return {"recomputed", provenance.is_fixed ? "it depends on invariants alone"
                                                : "that is cheaper than storing it, given what else is stored"};
    case Way::kExistingList:
      return {"reused", "the forward body already pushes it on a list"};
    case Way::kCarried:
      return {"reused", "it is the next trip's state, which is stored"};
    case Way::kUndone:
      return {"recomputed", "it is the next trip's state with a few rows put back"};
    case Way::kAccumulated:
      break;
  }
  if (node.op->role == Role::kArgument) return {"accumulated", "it is loop state, which changes from trip to trip"};
  if (node.op->is_control_flow()) return {"accumulated", "it comes out of a loop, a branch or a call"};
  if (!IsPure(node)) return {"accumulated", "it depends on state that may have changed since"};
  if (provenance.kind == Kind::kOpaque) return {"accumulated", "it is a decision that other rounding could change"};
  return {"accumulated", "that is cheaper than computing it again"};
}

}  // namespace loopgrad::internal
