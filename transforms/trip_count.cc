#include "loopgrad/transforms/trip_count.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_set.h"
#include "absl/numeric/int128.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

std::optional<int> ArgumentIndex(const FuncGraph& function, Port port) {
  return function.ArgumentIndex(function.SkipIdentities(port).node);
}

bool IsIntegerScalar(const Type& type) { return IsInteger(type.dtype()) && type.rank() == 0; }

// The value outside `loop` of a constant or an invariant in its `function`; undefined for any other port.
Tensor Outside(GraphBuilder& graph, const Node& loop, const FuncGraph& function, Port port) {
  if (const Array* constant = function.ConstantAt(port)) return EagerTensor(*constant);
  const std::optional<int> i = ArgumentIndex(function, port);
  return i && WhileOp(loop).body()->IsInvariant(*i) ? TensorAt(graph, loop.inputs[*i]) : Tensor();
}

// At the top level a run may feed another start, so this says only which variable is the natural counter.
bool CountsFromZero(const FuncGraph& graph, const Node& loop, int variable) {
  const Array* initial = graph.ConstantAt(loop.inputs[variable]);
  return ConstantStep(*WhileOp(loop).body(), variable) == 1 && initial && initial->IntAt(0) == 0;
}

// One of the terms that the condition joins with LogicalAnd, if it is `low < high` or `low <= high` on integers.
struct Comparison {
  Port low;
  Port high;
  bool allows_equal;
};

std::vector<std::optional<Comparison>> Terms(const FuncGraph& cond) {
  std::vector<std::optional<Comparison>> terms;
  absl::flat_hash_set<NodeId> seen;
  for (std::vector<Port> pending = cond.results(); !pending.empty();) {
    const NodeId id = cond.SkipIdentities(pending.back()).node;
    pending.pop_back();
    if (!seen.insert(id).second) continue;
    const Node& node = cond.node(id);
    const OpDef& op = *node.op;
    if (Is(op, "LogicalAnd") && node.outputs[0].rank() == 0) {
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    } else if (Is(op, {"Less", "LessEqual", "Greater", "GreaterEqual"}) &&
               std::ranges::all_of(cond.types(node.inputs), IsIntegerScalar)) {
      const int low = Is(op, {"Less", "LessEqual"}) ? 0 : 1;
      terms.emplace_back(Comparison{node.inputs[low], node.inputs[1 - low], Is(op, {"LessEqual", "GreaterEqual"})});
    } else {
      terms.emplace_back();
    }
  }
  return terms;
}

std::optional<CountingTerm> AsCountingTerm(const Node& loop, const Comparison& term) {
  const FuncGraph& cond = *WhileOp(loop).cond();
  const FuncGraph& body = *WhileOp(loop).body();
  const auto is_fixed = [&](Port port) {
    const std::optional<int> i = ArgumentIndex(cond, port);
    return cond.ConstantAt(port) != nullptr || (i && body.IsInvariant(*i));
  };
  const bool rises = is_fixed(term.high);
  const Port bound = rises ? term.high : term.low;
  const std::optional<int> variable = ArgumentIndex(cond, rises ? term.low : term.high);
  const int64_t step = variable ? ConstantStep(body, *variable).value_or(0) : 0;
  if (!is_fixed(bound) || (rises ? step <= 0 : step >= 0)) return std::nullopt;
  return CountingTerm{*variable, step, cond.SkipIdentities(bound), term.allows_equal};
}

std::optional<int64_t> KnownScalar(const Type& type) {
  const std::optional<Sizes> known = type.known_values();
  return known ? std::optional(known->front()) : std::nullopt;
}

// Whether `start`, which CountsFromZero has found, is zero in every run.
bool IsAlwaysZero(const Tensor& start) { return ConstantOf(start) != nullptr; }

// An int32 variable that counts from zero, and that the condition keeps below a bound.
struct Counter {
  int variable;
  Tensor bound;
};

std::optional<Counter> BoundedCounter(GraphBuilder& graph, const Node& loop) {
  const FuncGraph& cond = *WhileOp(loop).cond();
  std::optional<Counter> counter;
  for (const std::optional<Comparison>& term : Terms(cond)) {
    const std::optional<int> i = term && !term->allows_equal ? ArgumentIndex(cond, term->low) : std::nullopt;
    if (!i || loop.outputs[*i].dtype() != kInt32 || !CountsFromZero(graph, loop, *i)) continue;
    if (const Tensor high = Outside(graph, loop, cond, term->high); high.defined()) counter = Counter{*i, high};
  }
  return counter;
}

Tensor CastTo(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : Op("Cast", {x}, {{"DstT", dtype}}); }

}  // namespace

std::optional<Induction> InductionOf(const FuncGraph& body, int variable) {
  const Port argument = body.argument(variable);
  if (!IsIntegerScalar(body.type(argument))) return std::nullopt;
  const Node& next = body.node(body.SkipIdentities(body.results()[variable]).node);
  const bool subtracts = Is(next, "Sub");
  if (!subtracts && !Is(next, "AddV2")) return std::nullopt;
  for (int side = 0; side < (subtracts ? 1 : 2); ++side) {
    const Port step = next.inputs[1 - side];
    if (body.SkipIdentities(next.inputs[side]) != argument) continue;
    const std::optional<int> i = ArgumentIndex(body, step);
    if (body.ConstantAt(step) || (i && body.IsInvariant(*i))) return Induction{step, subtracts};
  }
  return std::nullopt;
}

std::optional<int64_t> ConstantStep(const FuncGraph& body, int variable) {
  const std::optional<Induction> induction = InductionOf(body, variable);
  const Array* step = induction ? body.ConstantAt(induction->step) : nullptr;
  if (step == nullptr || step->IntAt(0) == std::numeric_limits<int64_t>::min()) return std::nullopt;
  return induction->subtracts ? -step->IntAt(0) : step->IntAt(0);
}

std::vector<CountingTerm> BoundingTerms(const Node& loop) {
  std::vector<CountingTerm> bounding;
  for (const std::optional<Comparison>& term : Terms(*WhileOp(loop).cond())) {
    if (const std::optional<CountingTerm> found = term ? AsCountingTerm(loop, *term) : std::nullopt)
      bounding.push_back(*found);
  }
  return bounding;
}

std::optional<std::vector<CountingTerm>> CountingTerms(const Node& loop) {
  std::vector<CountingTerm> terms = BoundingTerms(loop);
  return terms.size() == Terms(*WhileOp(loop).cond()).size() ? std::optional(std::move(terms)) : std::nullopt;
}

std::optional<int64_t> KnownTrips(const Node& loop, absl::Span<const Type> inputs) {
  const std::optional<std::vector<CountingTerm>> terms = CountingTerms(loop);
  if (!terms) return std::nullopt;
  const FuncGraph& cond = *WhileOp(loop).cond();
  absl::int128 trips = absl::Int128Max();
  for (const CountingTerm& term : *terms) {
    const std::optional<int> invariant = cond.ArgumentIndex(term.bound.node);
    const std::optional<int64_t> bound = KnownScalar(invariant ? inputs[*invariant] : cond.type(term.bound));
    const std::optional<int64_t> start = KnownScalar(inputs[term.variable]);
    if (!bound || !start) return std::nullopt;
    const absl::int128 distance =
        (absl::int128(*bound) - *start) * (term.step > 0 ? 1 : -1) + (term.includes_bound ? 1 : 0);
    trips = std::min(trips, distance > 0 ? (distance - 1) / std::abs(term.step) + 1 : 0);
  }
  return trips <= kMaxElements ? std::optional(static_cast<int64_t>(trips)) : std::nullopt;
}

Dim FixedTrips(const Node& loop, absl::Span<const Type> inputs) {
  if (const std::optional<int64_t> known = KnownTrips(loop, inputs)) return *known;
  const FuncGraph& cond = *WhileOp(loop).cond();
  const auto value_of = [](const Type& scalar) { return scalar.values() ? scalar.values()->front() : Dim(); };
  std::optional<Dim> trips;
  for (const CountingTerm& term : CountingTerms(loop).value_or(std::vector<CountingTerm>())) {
    const std::optional<int> invariant = cond.ArgumentIndex(term.bound.node);
    const Dim bound = value_of(invariant ? inputs[*invariant] : cond.type(term.bound));
    const Dim distance =
        (bound - value_of(inputs[term.variable])) * (term.step > 0 ? 1 : -1) + (term.includes_bound ? 1 : 0);
    const Dim own = Larger(ExactQuotient(distance, std::abs(term.step)), 0);
    trips = trips ? Smaller(*trips, own) : own;
  }
  return trips.value_or(Dim());
}

Tensor InductionValue(GraphBuilder& graph, const Node& loop, int variable, const Tensor& trip) {
  const Tensor initial = TensorAt(graph, loop.inputs[variable]);
  if (CountsFromZero(graph, loop, variable) && IsAlwaysZero(initial)) return CastTo(trip, initial.dtype());
  const Induction induction = *InductionOf(*WhileOp(loop).body(), variable);
  const Tensor moved = CastTo(trip, initial.dtype()) * Outside(graph, loop, *WhileOp(loop).body(), induction.step);
  return induction.subtracts ? initial - moved : initial + moved;
}

Tensor CountedTrips(GraphBuilder& graph, NodeId id) {
  const Node& loop = graph.node(id);
  const std::optional<Counter> bounded = BoundedCounter(graph, loop);
  std::optional<int> counter = bounded ? std::optional(bounded->variable) : std::nullopt;
  for (int i = 0; i < std::ssize(loop.inputs) && !counter; ++i) {
    if (loop.outputs[i].dtype() == kInt64 && CountsFromZero(graph, loop, i)) counter = i;
  }
  if (!counter) return {};
  const Tensor start = TensorAt(graph, loop.inputs[*counter]);
  Tensor end = TensorAt(graph, {id, *counter});
  if (IsAlwaysZero(start)) return end;
  const Context context(&graph);
  const NamePrefix prefix(loop.name + "/trips");
  return CastTo(end, kInt64) - CastTo(start, kInt64);
}

Tensor TripBound(GraphBuilder& graph, const Node& loop) {
  const std::optional<Counter> counter = BoundedCounter(graph, loop);
  if (!counter) return {};
  const Tensor start = TensorAt(graph, loop.inputs[counter->variable]);
  if (IsAlwaysZero(start)) return counter->bound;
  const Context context(&graph);
  const NamePrefix prefix(loop.name + "/bound");
  return Op("Maximum", {counter->bound, start}) - start;
}

Tensor TripCountFormula(GraphBuilder& graph, const Node& loop) {
  const std::optional<std::vector<CountingTerm>> terms = CountingTerms(loop);
  const auto is_plain = [](const CountingTerm& term) { return std::abs(term.step) == 1 && !term.includes_bound; };
  if (!terms || !std::ranges::all_of(*terms, is_plain)) return {};
  const Context context(&graph);
  const NamePrefix prefix(loop.name + "/trips");
  Tensor count;
  for (const CountingTerm& term : *terms) {
    Tensor low = TensorAt(graph, loop.inputs[term.variable]);
    Tensor high = Outside(graph, loop, *WhileOp(loop).cond(), term.bound);
    if (term.step < 0) std::swap(low, high);
    // From a negative start, the length may not fit in an int32.
    const Array* start = ConstantOf(low);
    const DType dtype = start && start->IntAt(0) >= 0 ? low.dtype() : kInt64;
    Tensor length = CastTo(Op("Maximum", {low, high}), dtype) - CastTo(low, dtype);
    if (count.defined() && count.dtype() != dtype) {
      count = CastTo(count, kInt64);
      length = CastTo(length, kInt64);
    }
    count = count.defined() ? Op("Minimum", {count, length}) : length;
  }
  return count;
}

}  // namespace loopgrad::internal
