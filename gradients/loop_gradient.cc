// The gradient of a While: a second While that makes as many trips, backwards.

#include "loopgrad/gradients/loop_gradient.h"

#include "loopgrad/gradients/body_gradient.h"
#include "loopgrad/gradients/implicit.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/trip.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal {
namespace {

using Way = Supply::Way;

Tensor NextTrips(const Tensor& trips) { return ApplyOp("AddV2", {trips, 1}, {}, "next_trips")[0]; }

LoopBuilder::Variable AddLongCounter(LoopBuilder& loop) {
  LoopBuilder::Variable counter = loop.Add(Operand(int64_t{0}).tensor(), Type::Scalar(kInt64), "trips");
  const Context in_body(loop.body());
  loop.SetNext(counter.index, NextTrips(counter.in_body));
  return counter;
}

class LoopGradient {
 public:
  LoopGradient(Sweep& sweep, NodeId id, const Activity& inside, std::vector<int> active)
      : sweep_(sweep),
        outer_(sweep.frame()),
        graph_(outer_.forward),
        id_(id),
        loop_(graph_.node(id)),
        body_(outer_, id, *WhileOp(loop_).body(), inside),
        active_(std::move(active)) {}

  absl::Status Run(const Tensors& cotangents) {
    std::vector<Port> seeded;
    seeded.reserve(active_.size());
    for (int i : active_) seeded.push_back(WhileOp(loop_).body()->results()[i]);
    LG_RETURN_IF_ERROR(body_.Plan(seeded, active_));
    Explanation::Loop& explained = outer_.job.explanation.loops[body_.frame().loop];
    explained.accumulators = static_cast<int>(body_.frame().tapes.size());
    explained.bytes_per_iteration = body_.frame().stored_bytes;
    LG_RETURN_IF_ERROR(ReplaceForwardLoop());
    LG_ASSIGN_OR_RETURN(const Tensor trips, CountTrips(outer_, id_));
    return ApplyBackwardLoop(trips, cotangents);
  }

 private:
  Tensor Output(int i) const { return TensorAt(graph_, {id_, i}); }

  // The body has an argument for each of its tapes by now.
  absl::Status ReplaceForwardLoop() {
    Node loop = loop_;
    const std::shared_ptr<GraphBuilder> cond = GraphBuilder::CopyOf(*WhileOp(loop).cond());
    for (const Tape& tape : body_.frame().tapes) {
      // A tape that an inner loop fills gets any number of elements per trip.
      tapes_.push_back(outer_.OpenTape(tape.element, tape.backward_in.defined() ? Tensor() : TripBound(graph_, loop_)));
      LG_ASSIGN_OR_RETURN(loop.inputs.emplace_back(), graph_.Import(outer_.tapes[tapes_.back()].forward_in));
      LG_RETURN_IF_ERROR(body_.forward().AddResults({tape.forward_out}));
      cond->AddArgument(TypeOf(tape.forward_in), "accumulator");
    }
    loop.control_inputs.insert(loop.control_inputs.end(), body_.reads().begin(), body_.reads().end());
    LG_ASSIGN_OR_RETURN(const Function body, body_.FinishForward());
    loop.set_functions({cond->Finish(), body});
    return graph_.Replace(id_, std::move(loop));
  }

  LoopBuilder::Group AddTapes(LoopBuilder& backward) {
    Tensors filled;
    for (int t = 0; t < std::ssize(tapes_); ++t) {
      filled.push_back(outer_.TurnTape(tapes_[t], Output(static_cast<int>(loop_.inputs.size()) + t)));
    }
    return backward.AddAll(filled, TypesOf(filled), "accumulator");
  }

  absl::Status ApplyBackwardLoop(const Tensor& trips, const Tensors& given) {
    LoopBuilder backward(outer_.backward, BackwardScope(loop_.name));
    LoopBuilder::Variable counter = backward.AddCounter().trips;
    if (trips.dtype() == kInt64) counter = AddLongCounter(backward);
    const LoopBuilder::Group cotangents = AddCotangents(sweep_, id_, active_, given, backward);
    const LoopBuilder::Group tapes = AddTapes(backward);

    Tensors next_cotangents = cotangents.in_body;
    Tensors next_tapes = tapes.in_body;
    EmitBody(backward, trips, counter.in_body, next_cotangents, next_tapes);
    backward.SetNext(cotangents, next_cotangents);
    backward.SetNext(tapes, next_tapes);
    {
      const Context in_cond(backward.cond());
      backward.SetCondition(counter.in_cond < trips);
    }

    const Results results = backward.Finish();
    const Tensors sums = cotangents.Among(results);
    const Tensors emptied = tapes.Among(results);
    for (size_t k = 0; k < active_.size(); ++k) sweep_.Add(loop_.inputs[active_[k]], sums[k]);
    for (size_t t = 0; t < tapes_.size(); ++t) outer_.tapes[tapes_[t]].backward_out = emptied[t];
    return results.status();
  }

  // Updates `cotangents` and `lists` by one backward trip.
  void EmitBody(LoopBuilder& backward, const Tensor& trips, const Tensor& counter, Tensors& cotangents,
                Tensors& lists) {
    const Context in_body(backward.body());
    Tensor trip;
    std::vector<std::pair<int, int>> carried;  // A backward variable, and the forward one that it follows.
    cotangents = body_.EmitBackward(cotangents, absl::MakeSpan(lists), [&](const Supply& supply) {
      const Node& node = body_.forward().node(supply.port.node);
      if (supply.way == Way::kDirect) {
        if (!trip.defined()) trip = trips - (counter + 1);
        return InductionValue(graph_, loop_, body_.frame().provenance[supply.port.node].argument, trip);
      }
      const Tensor last = Output(supply.variable);
      LoopBuilder::Variable variable = backward.Add(last, TypeOf(last).WithoutValues().WithoutSymbols(), node.name);
      if (supply.way == Way::kCarried) {
        carried.emplace_back(variable.index, supply.variable);
        return variable.in_body;
      }
      Tensor value = PopFrom(variable.in_body, body_.forward().type(supply.port), node.name);
      backward.SetNext(variable.index, variable.in_body);
      return value;
    });
    for (const auto& [variable, state] : carried)
      backward.SetNext(variable, body_.Supplied(body_.forward().argument(state)));
  }

  Sweep& sweep_;
  Frame& outer_;
  GraphBuilder& graph_;
  NodeId id_;
  const Node loop_;  // As it was.
  BodyGradient body_;
  std::vector<int> active_;
  std::vector<int> tapes_;  // In the outer frame, one for each of the body's.
};

}  // namespace

absl::StatusOr<Tensor> CountTrips(Frame& frame, NodeId id) {
  GraphBuilder& graph = frame.forward;
  const Node& loop = graph.node(id);
  // A loop around this one would have to store the count, but can compute a formula again.
  if (frame.loop != Frame::kNoLoop) {
    if (Tensor formula = TripCountFormula(graph, loop); formula.defined()) return formula;
  }
  if (Tensor counted = CountedTrips(graph, id); counted.defined()) return counted;

  LoopBuilder counting(graph, loop, TensorsAt(graph, loop.inputs));
  const int counter = AddLongCounter(counting).index;
  LG_RETURN_IF_ERROR(counting.Replace(id));
  return TensorAt(graph, {id, counter});
}

// An invariant's cotangent goes on from the sum that its input has so far, which saves zeros and an addition.
Tensor InitialCotangent(Sweep& sweep, NodeId id, int i, const Tensor& given) {
  GraphBuilder& graph = sweep.frame().forward;
  const Node& loop = graph.node(id);
  if (!WhileOp(loop).body()->IsInvariant(i)) return given.defined() ? given : ZerosOf(TensorAt(graph, {id, i}));
  const Tensor sum = Accumulate(sweep.Take(loop.inputs[i]), given);
  return sum.defined() ? sum : ZerosOf(TensorAt(graph, loop.inputs[i]));
}

LoopBuilder::Group AddCotangents(Sweep& sweep, NodeId id, absl::Span<const int> active, const Tensors& given,
                                 LoopBuilder& backward) {
  const Node& loop = sweep.frame().forward.node(id);
  const NamePrefix prefix(BackwardScope(loop.name));
  Tensors initial;
  std::vector<Type> types;
  for (int i : active) {
    initial.push_back(InitialCotangent(sweep, id, i, given[i]));
    types.push_back(DerivativeType(loop.outputs[i]).WithoutSymbols());
  }
  return backward.AddAll(initial, types, "cotangent");
}

absl::Status DifferentiateLoop(Sweep& sweep, NodeId id, const Activity& inside, const Tensors& cotangents) {
  Frame& frame = sweep.frame();
  const Node& loop = frame.forward.node(id);
  std::vector<int> active;
  for (const LoopVariable& variable : WhileOp(loop).variables()) {
    if (inside.IsActive(variable.in_body)) active.push_back(variable.index);
  }
  if (IsFixedPoint(loop)) return DifferentiateFixedPoint(sweep, id, active, cotangents);
  if (const auto sharing = SharingForGradient(frame.forward, loop, active)) {
    return DifferentiateEachProblem(sweep, id, *sharing, active, cotangents);
  }
  if (const std::optional<absl::Status> done = DifferentiateExtreme(sweep, id, active, cotangents)) return *done;
  if (CheckpointsFor(loop, frame.job.options) > 0) {
    const absl::StatusOr<Function> trip = PureTrip(frame.forward, loop);
    if (trip.ok()) return DifferentiateFromCheckpoints(sweep, id, *trip, active, cotangents);
    frame.job.explanation.warnings.push_back(
        Text("the loop ", Quoted(frame.path + loop.name),
             " keeps its tape, as it cannot be run again: ", trip.status().message()));
  }
  return LoopGradient(sweep, id, inside, std::move(active)).Run(cotangents);
}

}  // namespace loopgrad::internal
