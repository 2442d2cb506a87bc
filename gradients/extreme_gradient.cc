// The gradient of an independent loop that looks for the largest or the least of its terms. Only the trip that wins
// has a share in it, so the forward loop stores nothing:
//
//   find the winner
//   solve that one problem again, and pull the cotangent back

#include <algorithm>

#include "loopgrad/gradients/loop_gradient.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/trip.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/prune.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal {
namespace {

// The Maximum or Minimum that gives the next value of variable i from its last and one term; null if there is none.
const Node* ChooserOf(const FuncGraph& body, int i) {
  Port next = body.results()[i];
  while (Is(body.node(next.node), "Identity")) next = body.node(next.node).inputs[0];
  const Node& node = body.node(next.node);
  const bool chooses = Is(node, {"Maximum", "Minimum"}) && std::ranges::count(node.inputs, body.argument(i)) == 1;
  return chooses && node.outputs[0].rank() == 0 ? &node : nullptr;
}

class ExtremeGradient {
 public:
  ExtremeGradient(Sweep& sweep, NodeId id, Function trip, int extreme)
      : sweep_(sweep),
        outer_(sweep.frame()),
        graph_(outer_.forward),
        id_(id),
        loop_(graph_.node(id)),
        trip_(std::move(trip)),
        extreme_(extreme),
        chooser_(*ChooserOf(*trip_, extreme)),
        is_term_first_(chooser_.inputs[1] == trip_->argument(extreme)) {}

  absl::Status Run(absl::Span<const int> active, const Tensors& given) {
    std::vector<Explanation::Loop>& explained = outer_.job.explanation.loops;
    const size_t entry = explained.size();
    explained.push_back({.name = outer_.path + loop_.name, .bytes_per_iteration = 0, .is_independent = true});
    std::vector<int> invariants;
    std::ranges::remove_copy(active, std::back_inserter(invariants), extreme_);
    LG_ASSIGN_OR_RETURN(const Function pullback, PullbackOfTerm(invariants));
    explained[entry].values = TakeInputs();
    Tensor trips = TripCountFormula(graph_, loop_);
    if (!trips.defined()) {
      LG_ASSIGN_OR_RETURN(trips, CountTrips(outer_, id_));
    }

    const NamePrefix prefix(BackwardScope(loop_.name));
    const Tensor cotangent = InitialCotangent(sweep_, id_, extreme_, given[extreme_]);
    Tensors sums;
    for (int i : invariants) sums.push_back(InitialCotangent(sweep_, id_, i, given[i]));
    const Tensor winner = Winner(trips);
    const auto pull_back = [&] { return Inline(*pullback, Joined(Joined(Arguments(winner), sums), {cotangent})); };
    if (!sums.empty()) sums = If(winner >= 0, pull_back, [&] { return sums; });
    for (size_t k = 0; k < invariants.size(); ++k) sweep_.Add(loop_.inputs[invariants[k]], sums[k]);
    sweep_.Add(loop_.inputs[extreme_], Op("SelectV2", {winner >= 0, ZerosOf(cotangent), cotangent}));
    return FirstError(Joined(sums, {winner}));
  }

 private:
  // From the loop's variables, the sums of the invariants' cotangents and the term's cotangent to the next sums.
  absl::StatusOr<Function> PullbackOfTerm(const std::vector<int>& invariants) {
    std::vector<Port> results(trip_->results().begin(), trip_->results().end());
    results[extreme_] = chooser_.inputs[is_term_first_ ? 0 : 1];
    LG_ASSIGN_OR_RETURN(term_, Rebuild(*trip_, CopyNode, {.results = std::vector{results[extreme_]}}));
    LG_ASSIGN_OR_RETURN(term_, Prune(*term_));
    LG_ASSIGN_OR_RETURN(const Function with_term, Rebuild(*trip_, CopyNode, {.results = std::move(results)}));
    std::vector<int> seeded = invariants;
    seeded.push_back(extreme_);
    const bool was_in_problem = std::exchange(outer_.job.is_in_problem, true);
    absl::StatusOr<Function> pullback =
        Pullback(*with_term, seeded, invariants, outer_.job, outer_.path + loop_.name + "/");
    outer_.job.is_in_problem = was_in_problem;
    return pullback;
  }

  // Finds what the term needs besides the counters.
  std::vector<Explanation::Value> TakeInputs() {
    const FuncGraph& body = *WhileOp(loop_).body();
    const std::vector<bool> is_needed = term_->NeededByResults();
    std::vector<Explanation::Value> values;
    for (int i = 0; i < body.argument_count(); ++i) {
      const bool is_counter = !body.IsInvariant(i) && InductionOf(body, i);
      inputs_.push_back(is_counter || (!is_needed[term_->arguments()[i]] && !body.IsInvariant(i))
                            ? Tensor()
                            : InvariantOf(graph_, id_, i));
      if (!is_needed[term_->arguments()[i]]) continue;
      if (is_counter) counters_.push_back(i);
      values.push_back({body.TensorName(body.argument(i)), body.IsInvariant(i) ? "invariant" : "recomputed",
                        "the gradient solves the winning problem again"});
    }
    return values;
  }

  Tensors Arguments(const Tensor& trip) const {
    Tensors arguments = inputs_;
    for (int i : counters_) arguments[i] = InductionValue(graph_, loop_, i, trip);
    return arguments;
  }

  Tensor TermOf(const Tensor& trip) const { return Inline(*term_, Arguments(trip))[0]; }

  // The trip that the chooser's own derivative would lead to, or -1 for the first value. Looking for the result
  // among the terms can run on the lanes, but misses a NaN, and a term that is rounded otherwise here.
  Tensor Winner(const Tensor& trips) const {
    const Tensor first = TensorAt(graph_, loop_.inputs[extreme_]);
    if (outer_.job.is_in_problem) return WinnerInTurn(trips, first);
    const Tensor result = TensorAt(graph_, {id_, extreme_});
    const Tensor none = is_term_first_ ? Constant(-2, trips.dtype()) : trips;
    const auto match = [&](const Tensor& value, const Operand& trip) {
      return Op("SelectV2", {value == result, trip, none});
    };
    const auto look = [&](const Tensor& trip, const Tensor& found) {
      return Op(is_term_first_ ? "Maximum" : "Minimum", {found, match(TermOf(trip), trip)});
    };
    Tensor found = For(0, trips, look, match(first, Constant(-1, trips.dtype())), {.name = "search"});
    return If(found == none, [&] { return WinnerInTurn(trips, first); }, [&] { return found; });
  }

  Tensor WinnerInTurn(const Tensor& trips, const Tensor& first) const {
    const auto compete = [&](const Tensor& trip, const Tensor& best, const Tensor& winner) {
      const Tensor term = TermOf(trip);
      const char* first_wins = Is(chooser_, "Maximum") ? "GreaterEqual" : "LessEqual";
      const Tensor wins = is_term_first_ ? Op(first_wins, {term, best}) : !Op(first_wins, {best, term});
      return std::tuple(Op(chooser_.op->name, {best, term}), Op("SelectV2", {wins, trip, winner}));
    };
    return std::get<1>(For(0, trips, compete, std::tuple(first, Constant(-1, trips.dtype())), {.name = "winner"}));
  }

  Sweep& sweep_;
  Frame& outer_;
  GraphBuilder& graph_;
  NodeId id_;
  const Node loop_;  // As it was.
  Function trip_;
  int extreme_;
  const Node& chooser_;
  bool is_term_first_;
  Function term_;
  Tensors inputs_;
  std::vector<int> counters_;
};

}  // namespace

std::optional<absl::Status> DifferentiateExtreme(Sweep& sweep, NodeId id, absl::Span<const int> active,
                                                 const Tensors& cotangents) {
  const FuncGraph& graph = sweep.frame().forward;
  const Node& loop = graph.node(id);
  std::vector<int> carried;
  std::ranges::copy_if(active, std::back_inserter(carried),
                       [&](int i) { return !WhileOp(loop).body()->IsInvariant(i); });
  if (carried.size() != 1 || ChooserOf(*WhileOp(loop).body(), carried[0]) == nullptr) return std::nullopt;
  // Whatever else the loop carries is then of no concern to the terms, or is their own row.
  if (!SharingForGradient(graph, loop, {})) return std::nullopt;
  const absl::StatusOr<Function> trip = PureTrip(graph, loop);
  if (!trip.ok() || ChooserOf(**trip, carried[0]) == nullptr) return std::nullopt;
  return ExtremeGradient(sweep, id, *trip, carried[0]).Run(active, cotangents);
}

}  // namespace loopgrad::internal
