#include "loopgrad/transforms/split_rows.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/reordering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/linalg/product_nodes.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/transforms/independence.h"
#include "loopgrad/transforms/row_axis.h"
#include "loopgrad/transforms/speculate.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal {
namespace {

// With fewer, some cores or many lanes would be idle.
constexpr int64_t kMinRows = 96;
// A smaller state makes one chain of instructions. Whole rows of it keep the processor busier than a few vectors do:
// on an AMD EPYC with AVX-512, lanes took up to three times as long for one number, and as little as an eighth for 12.
constexpr int64_t kMinStateOfRow = 3;
// Of all the rows. Less than this stays in the cache anyway.
constexpr int64_t kMinState = 1024;
constexpr double kMaxRepeatedShare = 0.25;
// In elements for one row. Beyond these the code or the memory for all the lanes could be too large to run on them.
constexpr int64_t kMaxWrittenOut = 4000;
constexpr int64_t kMaxInMemory = 32'000;
// Each loop that is tried takes a pass over the function.
constexpr int kMaxTries = 4;

bool MakesList(const Node& node) { return Is(node, {"EmptyTensorList", "TensorListReserve"}); }

// What one row takes, in elements.
struct Work {
  // The arithmetic on the row, and that on what has no rows, which each vector of rows would repeat.
  double own = 0;
  double repeated = 0;
  // Of the results of the nodes in bodies, which are written out.
  int64_t written_out = 0;

  void Add(const RowAxis& rows, const FuncGraph& graph, const Node& node, double times) {
    constexpr double kGuessedTrips = 8;
    constexpr double kPolynomialLength = 10;
    const auto size_of = [&](const Type& type) { return rows.ForOneRow(type).element_count().typical(); };
    for (const Function& body : node.functions()) {
      for (NodeId id = 0; id < body->size(); ++id) {
        const Node& inner = body->node(id);
        Add(rows, *body, inner, node.op->role == Role::kWhile ? times * kGuessedTrips : times);
        for (const Type& type : inner.outputs)
          written_out += inner.op->role == Role::kOrdinary && type.is_tensor() ? size_of(type) : 0;
      }
    }
    if (node.op->role != Role::kOrdinary || node.op->has(kMovesData) || node.outputs.empty()) return;
    if (!node.outputs[0].is_tensor()) return;
    double each = node.op->cost == Cost::kTranscendental ? kPolynomialLength : 1;
    // Counters and indices have units of the processor to themselves.
    if (!node.outputs[0].is_float()) each /= 4;
    if (IsMatrixProduct(node) && rows.In(node.outputs[0])) each = static_cast<double>(DepthOf(graph, node).value_or(1));
    const bool is_own =
        std::ranges::any_of(node.inputs, [&](Port input) { return rows.In(graph.type(input)).has_value(); });
    (is_own ? own : repeated) += times * each * static_cast<double>(size_of(node.outputs[0]));
  }
};

// A forward loop, the loops that take its lists, and as much after it as keeps the rows apart.
class RoundTrip {
 public:
  RoundTrip(const FuncGraph& function, NodeId loop, Dim count)
      : function_(function), loop_(loop), rows_(count), places_(function.size(), Place::kBefore) {
    const NodeId end = FirstIrreversible(function);
    for (NodeId id = loop; id < function.size(); ++id) {
      const auto is_reached = [&](Port input) { return places_[input.node] != Place::kBefore; };
      if (id < end && id != loop && std::ranges::none_of(function.node(id).inputs, is_reached)) continue;
      places_[id] = id < end && Join(id) ? Place::kInside : Place::kAfter;
    }
    for (NodeId id : NodesAt(Place::kAfter)) NoteExits(function.node(id).inputs);
    NoteExits(function.results());
  }

  bool IsWorthSplitting() const {
    Work work;
    int loops = 0;
    int64_t in_memory = 0;
    for (NodeId id : NodesAt(Place::kInside)) {
      const Node& node = function_.node(id);
      work.Add(rows_, function_, node, 1);
      if (node.op->role == Role::kWhile) ++loops;
      for (const Type& type : function_.types(node.inputs)) in_memory += ElementsOfRow(type);
      for (const Type& type : node.outputs) in_memory += ElementsOfRow(type);
    }
    const auto can_leave = [&](Port exit) {
      const Type& type = function_.type(exit);
      return type.is_tensor() && (rows_.In(type) || type.dtype() != kBool);
    };
    const int64_t state = StateOfRow();
    const bool has_large_state = state >= kMinStateOfRow && state * rows_.count().typical() >= kMinState;
    return loops >= 2 && has_large_state && work.repeated <= kMaxRepeatedShare * work.own &&
           work.written_out <= kMaxWrittenOut && in_memory <= kMaxInMemory && !exits_.empty() &&
           std::ranges::all_of(exits_, can_leave);
  }

  absl::StatusOr<Function> Split() const {
    Rewriter rewriter(function_, Rewriter::ControlEdges::kDrop);
    return rewriter.Build({}, [&] {
      LG_RETURN_IF_ERROR(rewriter.Visit(NodesAt(Place::kBefore), CopyNode));
      LG_RETURN_IF_ERROR(ApplyToEachRow(rewriter));
      return rewriter.Visit(NodesAt(Place::kAfter), CopyNode);
    });
  }

 private:
  enum class Place : uint8_t { kBefore, kInside, kAfter };

  std::vector<NodeId> NodesAt(Place place) const {
    std::vector<NodeId> nodes;
    for (NodeId id = 0; id < function_.size(); ++id) {
      if (places_[id] == place) nodes.push_back(id);
    }
    return nodes;
  }

  int64_t ElementsOfRow(const Type& type) const {
    return type.is_tensor() && rows_.In(type) ? rows_.ForOneRow(type).element_count().typical() : 0;
  }

  // Each lane gets a copy of its row. A long one must come in whole vectors, and be about as long as the loop.
  bool IsCheapToTake(const Type& input) const {
    constexpr int64_t kMaxGathered = 64;
    if (!input.is_fixed() || ElementsOfRow(input) <= kMaxGathered) return true;
    const Node& loop = function_.node(loop_);
    const Dim trips = FixedTrips(loop, function_.types(loop.inputs));
    return rows_.In(input) == input.rank() - 1 && trips.is_fixed() &&
           ElementsOfRow(input) <= StateOfRow() * trips.typical();
  }

  int64_t StateOfRow() const {
    const Node& loop = function_.node(loop_);
    int64_t elements = 0;
    for (const LoopVariable& variable : WhileOp(loop).variables())
      elements += variable.is_invariant ? 0 : ElementsOfRow(loop.outputs[variable.index]);
    return elements;
  }

  // Totals leave at once. A list from before is made again for each row.
  bool Join(NodeId id) {
    const Node& node = function_.node(id);
    for (Port input : node.inputs) {
      if (places_[input.node] == Place::kAfter || totals_.contains(input)) return false;
      const Type& type = function_.type(input);
      if (places_[input.node] == Place::kInside) continue;
      if (!type.is_list()) {
        if (!IsCheapToTake(type)) return false;
        continue;
      }
      const Node& maker = function_.node(input.node);
      if (!MakesList(maker) || !rows_.Through(function_, maker, Among(totals_, maker.inputs))) return false;
    }
    const std::optional<RowAxis::Totals> outputs = rows_.Through(function_, node, Among(totals_, node.inputs));
    if (!outputs) return false;
    for (int i = 0; i < std::ssize(*outputs); ++i) {
      if ((*outputs)[i]) totals_.insert({id, i});
    }
    return true;
  }

  void NoteExits(absl::Span<const Port> used) {
    for (Port port : used) {
      if (places_[port.node] == Place::kInside) exits_.insert(port);
    }
  }

  // The exits for one row. `outside` has the values from before.
  absl::StatusOr<Tensors> RunRow(const OneRow& row, const Rewriter& outside) const {
    Rewriter inside(function_, Rewriter::ControlEdges::kDrop);
    const std::vector<NodeId> members = NodesAt(Place::kInside);
    const auto part_of = [&](Port port) { return row.PartOf(outside.At({port})[0]); };
    absl::Status status = inside.Visit(members, [&](NodeId id, const Node& node, Tensors inputs) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Port input = node.inputs[i];
        if (places_[input.node] == Place::kInside) continue;
        if (!function_.type(input).is_list()) {
          inputs[i] = part_of(input);
          continue;
        }
        Tensors parts;
        std::ranges::transform(function_.node(input.node).inputs, std::back_inserter(parts), part_of);
        inputs[i] = row.Apply(function_, input.node, parts, totals_)[0];
      }
      return row.Apply(function_, id, inputs, totals_);
    });
    if (!status.ok()) return status;
    return inside.At(std::vector(exits_.begin(), exits_.end()));
  }

  // An exit with rows is collected with those first, and in the shape that it has for one row.
  Tensor NothingYet(const Type& exit) const {
    if (!rows_.In(exit)) return -Zeros(FixedShape(exit), exit.dtype());
    return Zeros(FixedShape(Stacked(rows_.count(), rows_.ForOneRow(exit))), exit.dtype());
  }

  Tensor Whole(const Tensor& collected, const Type& exit) const {
    const std::optional<int> axis = rows_.In(exit);
    if (!axis) return collected;
    Sizes order(exit.rank() + 1);
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[0], order[*axis + 1]);
    return Reshape(Transpose(collected, IntVector(order)), FixedShape(exit));
  }

  absl::Status ApplyToEachRow(Rewriter& rewriter) const {
    const std::vector<Port> exits(exits_.begin(), exits_.end());
    const auto add_row = [&](const Tensor& index, Tensors collected) {
      const OneRow row(rows_, index);
      const absl::StatusOr<Tensors> own = RunRow(row, rewriter);
      if (!own.ok()) return Tensors(exits.size(), Tensor(own.status()));
      for (size_t k = 0; k < exits.size(); ++k) {
        if (rows_.In(function_.type(exits[k]))) {
          collected[k] = SetRow(collected[k], index, (*own)[k]);
        } else {
          collected[k] += totals_.contains(exits[k]) ? (*own)[k] : row.ShareOf((*own)[k]);
        }
      }
      return collected;
    };
    Tensors initial;
    for (Port exit : exits) initial.push_back(NothingYet(function_.type(exit)));
    const Node& loop = function_.node(loop_);
    const Tensors collected = FlatFor(0, DimScalar(rows_.count()), add_row, initial, {.name = loop.name + "/rows"},
                                      loop.location.in_this_program());
    LG_RETURN_IF_ERROR(FirstError(collected));
    for (size_t k = 0; k < exits.size(); ++k) {
      if (totals_.contains(exits[k]))
        LG_RETURN_IF_ERROR(Assert(IsFinite(Sum(collected[k])), kFailedSpeculation).status());
      rewriter.Bind(exits[k], Whole(collected[k], function_.type(exits[k])));
    }
    return absl::OkStatus();
  }

  const FuncGraph& function_;
  NodeId loop_;
  RowAxis rows_;
  std::vector<Place> places_;
  absl::flat_hash_set<Port> totals_;
  std::set<Port> exits_;
};

// The longest axis of what a loop stores.
Dim RowsOfTapes(const Node& loop) {
  Dim longest = 0;
  for (const Type& type : loop.outputs) {
    if (!type.is_list() || !type.element().is_fixed()) continue;
    for (const Dim dim : type.element().dims()) longest = dim.typical() > longest.typical() ? dim : longest;
  }
  return longest;
}

// Null unless a loop of `graph` itself is split.
Function SplitOwnLoop(const FuncGraph& graph) {
  int tries = 0;
  for (NodeId id = 0; id < graph.size() && tries < kMaxTries; ++id) {
    const Node& node = graph.node(id);
    const Dim count = node.op->role == Role::kWhile ? RowsOfTapes(node) : 0;
    if (count.typical() < kMinRows || !FitsInInt32(count) || IsIndependentLoop(graph, node)) continue;
    ++tries;
    if (const RoundTrip trip(graph, id, count); trip.IsWorthSplitting()) return trip.Split().value_or(nullptr);
  }
  return nullptr;
}

// Null unless the body of a loop is split, as that of an optimiser may be. An independent loop has the lanes already.
Function SplitInLoop(const FuncGraph& graph) {
  const NodeId end = FirstIrreversible(graph);
  for (NodeId outer = 0; outer < end; ++outer) {
    const Node& loop = graph.node(outer);
    if (loop.op->role != Role::kWhile || WhileOp(loop).body()->nesting() == 0 || IsIndependentLoop(graph, loop))
      continue;
    const Function body = SplitRows(*WhileOp(loop).body());
    if (body == nullptr) continue;
    Node split = loop;
    split.set_functions({WhileOp(loop).cond(), body});
    const auto copy = [&](NodeId id, const Node& node, const Tensors& inputs) {
      return CopyNode(id, id == outer ? split : node, inputs);
    };
    return Rebuild(graph, copy).value_or(nullptr);
  }
  return nullptr;
}

}  // namespace

Function SplitRows(const FuncGraph& function) {
  const SpecializationCache cache;
  const Function split = SplitOwnLoop(function);
  return split ? split : SplitInLoop(function);
}

}  // namespace loopgrad::internal
