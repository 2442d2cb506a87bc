// The gradient of a While: a second While that makes as many trips, backwards.

#include <algorithm>

#include "loopgrad/gradients/body_gradient.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/sweep.h"
#include "loopgrad/gradients/trip_count.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/bodies.h"
#include "loopgrad/ops/operators.h"
#include "loopgrad/ops/shapes_of.h"

namespace loopgrad::internal {
namespace {

using Way = Supply::Way;

class LoopGradient {
 public:
  LoopGradient(Sweep& sweep, NodeId id, const Activity& inside)
      : sweep_(sweep),
        outer_(sweep.frame()),
        graph_(outer_.forward),
        id_(id),
        loop_(graph_.node(id)),
        body_(outer_, id, *BodyOf(loop_), inside) {
    for (int i = 0; i < std::ssize(loop_.inputs); ++i) {
      if (inside.IsActive(BodyOf(loop_)->argument(i))) active_.push_back(i);
    }
  }

  absl::Status Run(const Tensors& cotangents) {
    std::vector<Port> seeded;
    for (int i : active_) seeded.push_back(BodyOf(loop_)->results()[i]);
    LG_RETURN_IF_ERROR(body_.Plan(seeded, active_));
    Explanation::Loop& explained = outer_.job.explanation.loops[body_.frame().loop];
    explained.accumulators = static_cast<int>(body_.frame().tapes.size());
    explained.bytes_per_iteration = body_.frame().stored_bytes;
    LG_ASSIGN_OR_RETURN(const Tensor trips, ReplaceForwardLoop());
    return ApplyBackwardLoop(trips, cotangents);
  }

 private:
  Tensor Output(int i) const { return TensorAt(graph_, {id_, i}); }

  // Returns the number of trips.
  absl::StatusOr<Tensor> ReplaceForwardLoop() {
    Node loop = loop_;
    FuncGraph& body = body_.forward();
    const std::shared_ptr<FuncGraph> cond = CondOf(loop)->Clone();
    const auto append = [&](const Tensor& initial, const Tensor& in_body, const Tensor& next) -> absl::Status {
      LG_ASSIGN_OR_RETURN(loop.inputs.emplace_back(), graph_.Import(initial));
      LG_ASSIGN_OR_RETURN(const Port result, body.Import(next));
      body.AddResult(result);
      cond->AddArgument(TypeOf(in_body), body.node(PortOf(in_body).node).name);
      return absl::OkStatus();
    };
    for (const Tape& tape : body_.frame().tapes) {
      // A tape that an inner loop fills gets any number of elements per trip.
      tapes_.push_back(outer_.OpenTape(tape.element, tape.backward_in.defined() ? Tensor() : TripBound(graph_, loop_)));
      LG_RETURN_IF_ERROR(append(outer_.tapes[tapes_.back()].forward_in, tape.forward_in, tape.forward_out));
    }

    // A loop around this one would have to store the count, but can compute a formula again.
    const Tensor formula = outer_.loop == Frame::kNoLoop ? Tensor() : TripCountFormula(graph_, loop_);
    std::optional<int> counter = FindCounter(graph_, loop_);
    if (!formula.defined() && !counter) {
      counter = static_cast<int>(loop.inputs.size());
      const Context in_body(&body);
      const Tensor count = TensorAt(body, body.AddArgument(Type::Scalar(kInt32), "counter"));
      LG_RETURN_IF_ERROR(append(Operand(0).tensor(), count, count + 1));
    }
    loop.control_inputs.insert(loop.control_inputs.end(), body_.reads().begin(), body_.reads().end());
    SetFunctions(loop, {cond->Finish(), body_.FinishForward()});
    LG_RETURN_IF_ERROR(graph_.Replace(id_, std::move(loop)));
    return formula.defined() ? formula : Output(*counter);
  }

  // An invariant's cotangent goes on from the sum that its input has so far, which saves zeros and an addition.
  Tensor InitialCotangent(int i, const Tensor& given) {
    if (!BodyOf(loop_)->IsInvariant(i)) return given.defined() ? given : ZerosOf(Output(i));
    const Tensor sum = Accumulate(sweep_.Take(loop_.inputs[i]), given);
    return sum.defined() ? sum : ZerosOf(TensorAt(graph_, loop_.inputs[i]));
  }

  absl::Status ApplyBackwardLoop(const Tensor& trips, const Tensors& cotangents) {
    LoopBuilder backward(outer_.backward, BackwardScope(loop_.name));
    const LoopBuilder::Variable counter = backward.AddCounter();
    const int first_cotangent = counter.index + 2;
    Tensors seeds;
    for (int i : active_) {
      const NamePrefix prefix(BackwardScope(loop_.name));
      const Type type = DerivativeType(loop_.outputs[i]).WithoutSymbols();
      seeds.push_back(backward.Add(InitialCotangent(i, cotangents[i]), type, "cotangent").in_body);
    }
    const int first_tape = first_cotangent + static_cast<int>(seeds.size());
    Tensors lists;
    for (int t = 0; t < std::ssize(tapes_); ++t) {
      const Tensor list = outer_.TurnTape(tapes_[t], Output(static_cast<int>(loop_.inputs.size()) + t));
      lists.push_back(backward.Add(list, TypeOf(list), "accumulator").in_body);
    }
    EmitBody(backward, trips - 1, counter.in_body, seeds, lists);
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
  void EmitBody(LoopBuilder& backward, const Tensor& last_trip, const Tensor& counter, Tensors& cotangents,
                Tensors& lists) {
    const Context in_body(backward.body());
    Tensor trip;
    std::vector<std::pair<int, int>> carried;  // A backward variable, and the forward one that it follows.
    cotangents = body_.EmitBackward(cotangents, absl::MakeSpan(lists), [&](const Supply& supply) {
      const Node& node = body_.forward().node(supply.port.node);
      if (supply.way == Way::kDirect) {
        if (!trip.defined()) trip = last_trip - counter;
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

absl::Status DifferentiateLoop(Sweep& sweep, NodeId id, const Activity& inside, const Tensors& cotangents) {
  return LoopGradient(sweep, id, inside).Run(cotangents);
}

}  // namespace loopgrad::internal
