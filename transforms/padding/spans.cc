#include "loopgrad/transforms/padding/spans.h"

#include <cstdlib>
#include <optional>
#include <vector>

#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal::padding {
namespace {

// These keep the search short: extremes and counters within each other, and the ops from some labels back to the
// running count that numbered them.
constexpr int kMaxDepth = 4;
constexpr int kMaxStepsToLabels = 10;

Span operator+(Span a, Span b) { return {a.least + b.least, a.most + b.most}; }

Span operator*(Span span, Dim factor) {
  if (factor.least() >= 0) return {span.least * factor, span.most * factor};
  return factor.most() <= 0 ? Span{span.most * factor, span.least * factor} : Span();
}

Span Hull(Span a, Span b) { return {Smaller(a.least, b.least), Larger(a.most, b.most)}; }

// Either of two bounds that both hold.
Dim TighterMost(Dim a, Dim b) { return IsAtMost(b, a) || !a.is_fixed() ? b : a; }
Dim TighterLeast(Dim a, Dim b) { return IsAtMost(a, b) || !a.is_fixed() ? b : a; }

// Of all the elements of a tensor that are numbered by a running count, or picked from such.
Span SpanOfLabels(const FuncGraph& graph, Port port, int steps) {
  const Type& type = graph.type(port);
  if (type.dtype() == kBool) return {0, 1};
  if (!IsInteger(type.dtype()) || !type.is_fixed() || type.element_count() == 0 || steps == 0) return {};
  if (const std::optional<Dims> values = type.fixed_values()) {
    Span span = {values->front(), values->front()};
    for (Dim value : *values) span = Hull(span, {value, value});
    return span;
  }
  const Node& node = graph.node(port.node);
  const auto of_input = [&](int i) { return SpanOfLabels(graph, node.inputs[i], steps - 1); };
  Span span;
  if (Is(node, {"Cast", "GatherV2", "Max", "Reshape", "StridedSlice"})) span = of_input(0);
  if (Is(node, "ConcatV2") && node.inputs.size() == 3) span = Hull(of_input(0), of_input(1));
  if (Is(node, "AddV2")) span = of_input(0) + of_input(1);
  if (Is(node, "Cumsum")) {
    const Span term = of_input(0);
    if (term.least == 0) span = {0, term.most * (type.element_count() - (node.attrs.Bool("exclusive") ? 1 : 0))};
  }
  // Any other may have wrapped round.
  return FitsInInt32(span.least) && FitsInInt32(span.most) ? span : Span();
}

// The operands of a Maximum or a Minimum of single elements; else none.
std::vector<IntElement> OperandsOfExtreme(const IntElement& element) {
  const Node& node = element.place->graph.node(element.port.node);
  if (!Is(node, {"Maximum", "Minimum"}) || node.outputs[0].element_count() != 1) return {};
  return {{element.place, node.inputs[0]}, {element.place, node.inputs[1]}};
}

class SpanFinder {
 public:
  // With `takes_sparse`, it also uses the bounds that may be far from reached: those of labels, of sparse axes, and of
  // loops that may end early.
  SpanFinder(const Spans::RoomOfSize& room_of_size, bool takes_sparse, int depth = kMaxDepth)
      : room_of_size_(room_of_size), takes_sparse_(takes_sparse), depth_(depth) {}

  Span Of(const LinearSum& sum) const {
    for (const auto& [element, factor] : sum.factors()) {
      if (depth_ > 0 && factor.known() && !OperandsOfExtreme(element).empty()) return WithExtreme(sum, element, factor);
    }
    Span span = {sum.constant(), sum.constant()};
    for (const auto& [element, factor] : sum.factors()) span = span + Of(element) * factor;
    return span;
  }

  Span TripsOf(const GraphInPlace& place, const Node& loop) const {
    if (const Dim trips = FixedTrips(loop, place.graph.types(loop.inputs)); trips.is_fixed()) return {trips, trips};
    const GraphInPlace cond{*WhileOp(loop).cond(), &place, &loop};
    Dim most;
    if (!takes_sparse_ && !CountingTerms(loop)) return {0, most};
    for (const CountingTerm& term : BoundingTerms(loop)) {
      if (std::abs(term.step) != 1) continue;
      LinearSum distance;
      distance.Add({&cond, term.bound}, term.step).Add({&place, loop.inputs[term.variable]}, -term.step);
      most = TighterMost(most, Deeper().Of(distance.Add(term.includes_bound ? 1 : 0)).most);
    }
    return {0, Larger(most, 0)};
  }

 private:
  SpanFinder Deeper() const { return {room_of_size_, takes_sparse_, depth_ - 1}; }

  // Each operand takes its place in turn, and may cancel with the rest, as in t - Maximum(t - 20, 0).
  Span WithExtreme(const LinearSum& sum, const IntElement& extreme, Dim factor) const {
    std::vector<Span> spans;
    for (const IntElement& operand : OperandsOfExtreme(extreme))
      spans.push_back(Deeper().Of(LinearSum(sum).Add(extreme, 0 - factor).Add(operand, factor)));
    const Span hull = Hull(spans[0], spans[1]);
    const bool is_larger_of_two = Is(extreme.place->graph.node(extreme.port.node), "Maximum") == (factor.value() > 0);
    return is_larger_of_two ? Span{TighterLeast(spans[0].least, spans[1].least), hull.most}
                            : Span{hull.least, TighterMost(spans[0].most, spans[1].most)};
  }

  Span Of(const IntElement& element) const {
    if (const std::optional<Room> room = room_of_size_(element))
      return {0, takes_sparse_ || !room->is_sparse ? room->most : Dim()};
    const GraphInPlace& place = *element.place;
    const Node& node = place.graph.node(element.port.node);
    if (node.op->role == Role::kWhile) return OfCounter(place, node, element.port.index, /*is_in_body=*/false);
    if (Is(node, {"FloorDiv", "FloorMod"}) && node.outputs[0].element_count() == 1) return OfDivision(place, node);
    const std::optional<int> argument = place.graph.ArgumentIndex(element.port.node);
    if (argument && place.owner && place.owner->op->role == Role::kWhile &&
        &place.graph == WhileOp(*place.owner).body().get()) {
      return OfCounter(*place.outer, *place.owner, *argument, /*is_in_body=*/true);
    }
    return takes_sparse_ ? SpanOfLabels(place.graph, element.port, kMaxStepsToLabels) : Span();
  }

  // Of a quotient or a remainder by a positive constant.
  Span OfDivision(const GraphInPlace& place, const Node& node) const {
    const Dim divisor = LinearSum().Add({&place, node.inputs[1]}).value();
    if (!divisor.known() || divisor.value() < 1 || depth_ == 0) return {};
    const Span dividend = Deeper().Of(LinearSum().Add({&place, node.inputs[0]}));
    if (Is(node, "FloorMod")) {
      if (dividend.least.least() >= 0 && dividend.most.is_fixed()) return {0, TighterMost(divisor - 1, dividend.most)};
      return {0, takes_sparse_ ? divisor - 1 : Dim()};
    }
    const auto quotient = [&](Dim end) {
      return end.known() && end.value() >= 0 ? end.value() / divisor.value() : Dim();
    };
    return {quotient(dividend.least), quotient(dividend.most)};
  }

  // Of a variable of `loop`, on any trip or else after the last.
  Span OfCounter(const GraphInPlace& place, const Node& loop, int variable, bool is_in_body) const {
    const std::optional<int64_t> step = ConstantStep(*WhileOp(loop).body(), variable);
    if (!step || depth_ == 0) return {};
    const Span trips = TripsOf(place, loop);
    const Span steps = is_in_body ? Span{0, trips.most - 1} : trips;
    return Deeper().Of(LinearSum().Add({&place, loop.inputs[variable]})) + steps * *step;
  }

  const Spans::RoomOfSize& room_of_size_;
  bool takes_sparse_;
  int depth_;
};

std::optional<Room> RoomWithin(const Spans::RoomOfSize& room_of_size, absl::FunctionRef<Span(const SpanFinder&)> find) {
  const Dim most = find(SpanFinder(room_of_size, /*takes_sparse=*/true)).most;
  if (!most.is_fixed() || !FitsInInt32(most)) return std::nullopt;
  const bool is_sparse = find(SpanFinder(room_of_size, /*takes_sparse=*/false)).most != most;
  return Room{most.known() ? Larger(most, 0) : most, is_sparse};
}

}  // namespace

Span Spans::Of(const LinearSum& sum) const { return SpanFinder(room_of_size_, /*takes_sparse=*/true).Of(sum); }

std::optional<Room> Spans::RoomFor(const LinearSum& size) const {
  return RoomWithin(room_of_size_, [&](const SpanFinder& finder) { return finder.Of(size); });
}

std::optional<Room> Spans::RoomForTrips(const GraphInPlace& place, const Node& loop) const {
  return RoomWithin(room_of_size_, [&](const SpanFinder& finder) { return finder.TripsOf(place, loop); });
}

}  // namespace loopgrad::internal::padding
