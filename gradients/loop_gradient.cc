// The gradient of a While: a second While that makes as many trips, backwards.

#include "loopgrad/gradients/loop_gradient.h"

#include "loopgrad/gradients/body_gradient.h"
#include "loopgrad/gradients/implicit.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/trip.h"
#include "loopgrad/gradients/trip_count.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

using Way = Supply::Way;

// Makes a loop variable of `variable`, a new argument of `body`.
absl::Status CloseVariable(FuncGraph& cond, FuncGraph& body, const Tensor& variable, const Tensor& next) {
  LG_ASSIGN_OR_RETURN(const Port result, body.Import(next));
  body.AddResult(result);
  cond.AddArgument(TypeOf(variable), body.node(PortOf(variable).node).name);
  return absl::OkStatus();
}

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
        body_(outer_, id, *BodyOf(loop_), inside),
        active_(std::move(active)) {}

  absl::Status Run(const Tensors& cotangents) {
    std::vector<Port> seeded;
    seeded.reserve(active_.size());
    for (int i : active_) seeded.push_back(BodyOf(loop_)->results()[i]);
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

  absl::Status ReplaceForwardLoop() {
    Node loop = loop_;
    FuncGraph& body = body_.forward();
    const std::shared_ptr<FuncGraph> cond = CondOf(loop)->Clone();
    for (const Tape& tape : body_.frame().tapes) {
      // A tape that an inner loop fills gets any number of elements per trip.
      tapes_.push_back(outer_.OpenTape(tape.element, tape.backward_in.defined() ? Tensor() : TripBound(graph_, loop_)));
      LG_ASSIGN_OR_RETURN(loop.inputs.emplace_back(), graph_.Import(outer_.tapes[tapes_.back()].forward_in));
      LG_RETURN_IF_ERROR(CloseVariable(*cond, body, tape.forward_in, tape.forward_out));
    }
    loop.control_inputs.insert(loop.control_inputs.end(), body_.reads().begin(), body_.reads().end());
    SetFunctions(loop, {cond->Finish(), body_.FinishForward()});
    return graph_.Replace(id_, std::move(loop));
  }

  absl::Status ApplyBackwardLoop(const Tensor& trips, const Tensors& cotangents) {
    LoopBuilder backward(outer_.backward, BackwardScope(loop_.name));
    LoopBuilder::Variable counter = backward.AddCounter();
    int first_cotangent = counter.index + 2;
    if (trips.dtype() == kInt64) {
      counter = AddLongCounter(backward);
      ++first_cotangent;
    }
    Tensors seeds;
    for (int i : active_) {
      const NamePrefix prefix(BackwardScope(loop_.name));
      const Type type = DerivativeType(loop_.outputs[i]).WithoutSymbols();
      seeds.push_back(backward.Add(InitialCotangent(sweep_, id_, i, cotangents[i]), type, "cotangent").in_body);
    }
    const int first_tape = first_cotangent + static_cast<int>(seeds.size());
    Tensors lists;
    for (int t = 0; t < std::ssize(tapes_); ++t) {
      const Tensor list = outer_.TurnTape(tapes_[t], Output(static_cast<int>(loop_.inputs.size()) + t));
      lists.push_back(backward.Add(list, TypeOf(list), "accumulator").in_body);
    }
    EmitBody(backward, trips, counter.in_body, seeds, lists);
    for (int k = 0; k < std::ssize(seeds); ++k) backward.SetNext(first_cotangent + k, seeds[k]);
    for (int t = 0; t < std::ssize(lists); ++t) backward.SetNext(first_tape + t, lists[t]);

    Tensor keep_going;
    {
      const Context in_cond(backward.cond());
      keep_going = counter.in_cond < trips;
    }
    const Results results = backward.Finish(keep_going);
    for (int k = 0; k < std::ssize(active_); ++k) sweep_.Add(loop_.inputs[active_[k]], results[first_cotangent + k]);
    for (int t = 0; t < std::ssize(tapes_); ++t) outer_.tapes[tapes_[t]].backward_out = results[first_tape + t];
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
  FuncGraph& graph_;
  NodeId id_;
  const Node loop_;  // As it was.
  BodyGradient body_;
  std::vector<int> active_;
  std::vector<int> tapes_;  // In the outer frame, one for each of the body's.
};

}  // namespace

absl::StatusOr<Tensor> CountTrips(Frame& frame, NodeId id) {
  FuncGraph& graph = frame.forward;
  Node loop = graph.node(id);
  // A loop around this one would have to store the count, but can compute a formula again.
  if (frame.loop != Frame::kNoLoop) {
    if (Tensor formula = TripCountFormula(graph, loop); formula.defined()) return formula;
  }
  if (Tensor counted = CountedTrips(graph, id); counted.defined()) return counted;

  const std::shared_ptr<FuncGraph> cond = CondOf(loop)->Clone();
  const std::shared_ptr<FuncGraph> body = BodyOf(loop)->Clone();
  const Context in_body(body.get());
  const Tensor count = TensorAt(*body, body->AddArgument(Type::Scalar(kInt64), "trips"));
  LG_RETURN_IF_ERROR(CloseVariable(*cond, *body, count, NextTrips(count)));
  LG_ASSIGN_OR_RETURN(loop.inputs.emplace_back(), graph.Import(Operand(int64_t{0}).tensor()));
  SetFunctions(loop, {cond->Finish(), body->Finish()});
  LG_RETURN_IF_ERROR(graph.Replace(id, std::move(loop)));
  return TensorAt(graph, {id, body->argument_count() - 1});
}

// An invariant's cotangent goes on from the sum that its input has so far, which saves zeros and an addition.
Tensor InitialCotangent(Sweep& sweep, NodeId id, int i, const Tensor& given) {
  FuncGraph& graph = sweep.frame().forward;
  const Node& loop = graph.node(id);
  if (!BodyOf(loop)->IsInvariant(i)) return given.defined() ? given : ZerosOf(TensorAt(graph, {id, i}));
  const Tensor sum = Accumulate(sweep.Take(loop.inputs[i]), given);
  return sum.defined() ? sum : ZerosOf(TensorAt(graph, loop.inputs[i]));
}

absl::Status DifferentiateLoop(Sweep& sweep, NodeId id, const Activity& inside, const Tensors& cotangents) {
  Frame& frame = sweep.frame();
  const Node& loop = frame.forward.node(id);
  std::vector<int> active;
  for (int i = 0; i < std::ssize(loop.inputs); ++i) {
    if (inside.IsActive(BodyOf(loop)->argument(i))) active.push_back(i);
  }
  if (IsFixedPoint(loop)) return DifferentiateFixedPoint(sweep, id, active, cotangents);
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
