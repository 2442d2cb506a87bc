// The gradient of a While in bounded memory, by binomial checkpointing (Griewank and Walther, 2000). The forward loop
// only counts its trips. The backward loop keeps a stack of states, which starts with the first:
//
//   for end from trips down to 1:
//     pop (trip, state)
//     while trip < end - 1:
//       push (trip, state), and replay as many trips as the schedule says
//     pull the cotangents back through the one trip that starts from state

#include <algorithm>
#include <limits>

#include "loopgrad/gradients/body_gradient.h"
#include "loopgrad/gradients/loop_gradient.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/retype.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/trip.h"
#include "loopgrad/gradients/trip_count.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/lists/lists.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/transforms/prune.h"

namespace loopgrad::internal {
namespace {

// While, but a variable may change its shape unannounced.
Tensors Loop(std::string name, absl::FunctionRef<Tensor(const Tensors&)> cond,
             absl::FunctionRef<Tensors(const Tensors&)> body, const Tensors& initial, Attrs attrs = {}) {
  if (const absl::Status error = FirstError(initial); !error.ok()) return {initial.size(), Tensor(error)};
  LoopBuilder loop(*Context::Current().graph(), std::move(name));
  const int first = loop.AddCounter().index + 2;
  Tensors in_cond;
  Tensors in_body;
  for (const Tensor& value : initial) {
    const LoopBuilder::Variable variable = loop.Add(value, WithoutElementValues(TypeOf(value)).WithoutSymbols());
    in_cond.push_back(variable.in_cond);
    in_body.push_back(variable.in_body);
  }
  const auto inside = [](FuncGraph* graph, auto build, const Tensors& variables) {
    const Context context(graph);
    return build(variables);
  };
  const Tensors next = inside(loop.body(), body, in_body);
  for (int i = 0; i < std::ssize(next); ++i) loop.SetNext(first + i, next[i]);
  const Results results = loop.Finish(inside(loop.cond(), cond, in_cond), std::move(attrs));
  Tensors last;
  for (int i = 0; i < std::ssize(initial); ++i) last.push_back(results[first + i]);
  return last;
}

Tensors Part(const Tensors& all, size_t first, size_t count) {
  const absl::Span<const Tensor> part = absl::MakeConstSpan(all).subspan(first, count);
  return {part.begin(), part.end()};
}

// How far to replay before the next checkpoint, so that `length` > 1 trips are reversed with the fewest replays. The
// checkpoint at their start takes one of the `room` slots. With c slots and t replays of each, C(c + t, c) trips can
// be reversed; this finds the least t that suffices.
Tensor TripsToNextCheckpoint(const Tensor& length, const Tensor& room) {
  const Tensor n = Cast(length, kInt64);
  const Tensor c = Cast(room, kInt64);
  const Tensor one = Operand(int64_t{1}).tensor();
  // The variables are t and C(c + t - 1, c).
  const auto reach = [&](const Tensors& v) { return v[1] * (c + v[0]) / v[0]; };
  const Tensors least = Loop(
      "schedule", [&](const Tensors& v) { return reach(v) < n; },
      [&](const Tensors& v) { return Tensors{v[0] + 1, reach(v)}; }, {one, one});
  return Cast(Minimum(least[1], n - least[1] * c / (c + least[0] - 1)), length.dtype());
}

class CheckpointedGradient {
 public:
  CheckpointedGradient(Sweep& sweep, NodeId id, Function trip, int checkpoints)
      : sweep_(sweep),
        outer_(sweep.frame()),
        graph_(outer_.forward),
        id_(id),
        loop_(graph_.node(id)),
        checkpoints_(checkpoints),
        trip_(std::move(trip)),
        is_length_(loop_.inputs.size()) {
    // A loop that asks for checkpoints itself has them at every order.
    if (const Attr* own = loop_.attrs.Find(kCheckpointsAttr)) inherited_.Set(kCheckpointsAttr, *own);
  }

  absl::Status Run(absl::Span<const int> active, const Tensors& cotangents) {
    std::vector<Explanation::Loop>& explained = outer_.job.explanation.loops;
    const size_t entry = explained.size();
    explained.push_back({.name = outer_.path + loop_.name, .bytes_per_iteration = 0, .checkpoints = checkpoints_});
    LG_ASSIGN_OR_RETURN(pullback_, Pullback(*trip_, active, active, outer_.job, outer_.path + loop_.name + "/"));
    ShrinkWrittenLists();
    explained[entry].values = SortVariables();

    LG_ASSIGN_OR_RETURN(const Tensor trips, CountTrips(outer_, id_));
    trip_dtype_ = trips.dtype();
    Tensors initial;
    {
      const NamePrefix prefix(BackwardScope(loop_.name));
      initial = {trips, Operand(checkpoints_ - 1).tensor()};
      for (int i : active) initial.push_back(InitialCotangent(sweep_, id_, i, cotangents[i]));
      if (!stored_.empty()) initial = Joined(std::move(initial), FirstStack());
    }
    const Tensors last = Loop(
        BackwardScope(loop_.name), [](const Tensors& v) { return v[0] > 0; },
        [&](const Tensors& v) { return ReverseOneTrip(v, active.size()); }, initial, inherited_);
    for (size_t k = 0; k < active.size(); ++k) sweep_.Add(loop_.inputs[active[k]], last[2 + k]);
    return FirstError(last);
  }

 private:
  // The number of a trip, and then the stored variables at its start.
  using State = Tensors;

  int variable_count() const { return static_cast<int>(loop_.inputs.size()); }
  bool IsStorable(int i) const { return !BodyOf(loop_)->IsInvariant(i) && !InductionOf(*BodyOf(loop_), i); }

  // The variables that the pullback reads, and those that a replay needs to compute them.
  std::vector<bool> NeededVariables() const {
    const std::vector<bool> read = pullback_->Needed(NodesOf(pullback_->results()));
    const Dataflow flow(*trip_, Dataflow::Edges::kAll);
    std::vector<bool> needed(variable_count());
    std::vector<Dataflow::Vertex> sinks;
    for (bool grew = true; std::exchange(grew, false);) {
      const Dataflow::Marks live = flow.Upstream(sinks);
      for (int i = 0; i < variable_count(); ++i) {
        if (needed[i] || !(read[pullback_->arguments()[i]] || live[flow.root().Of(trip_->argument(i))])) continue;
        needed[i] = grew = true;
        if (IsStorable(i)) sinks.push_back(flow.root().Of(trip_->results()[i]));
      }
    }
    return needed;
  }

  static std::vector<NodeId> NodesOf(absl::Span<const Port> ports) {
    std::vector<NodeId> nodes;
    for (Port port : ports) nodes.push_back(port.node);
    return nodes;
  }

  // Of a list that is only written, the gradient may still need the length. Checkpoints then hold just that.
  void ShrinkWrittenLists() {
    const auto changes_only = [](const Function& before, const Function& after, int changed) {
      for (int i = 0; after && i < std::ssize(before->results()); ++i) {
        const bool is_same = before->type(before->results()[i]).dtype() == after->type(after->results()[i]).dtype();
        if (is_same == (i == changed)) return false;
      }
      return after != nullptr;
    };
    const std::vector<bool> needed = NeededVariables();
    for (int i = 0; i < variable_count(); ++i) {
      if (!needed[i] || !IsStorable(i) || !loop_.outputs[i].is_list()) continue;
      Function trip = WithLengthForList(*trip_, i);
      if (!changes_only(trip_, trip, i)) continue;
      const Function pullback = WithLengthForList(*pullback_, i);
      if (!changes_only(pullback_, pullback, /*changed=*/-1)) continue;
      trip_ = std::move(trip);
      pullback_ = Prune(*pullback);
      is_length_[i] = true;
    }
  }

  // Decides how the backward loop gets each variable, and cuts the trip down to those that it stores.
  std::vector<Explanation::Value> SortVariables() {
    const FuncGraph& body = *BodyOf(loop_);
    const std::vector<bool> needed = NeededVariables();
    const std::shared_ptr<FuncGraph> replay = trip_->Clone();
    replay->set_results({});
    invariants_.resize(variable_count());
    std::vector<Explanation::Value> explained;
    for (int i = 0; i < variable_count(); ++i) {
      if (!needed[i]) continue;
      const std::string name = body.TensorName(body.argument(i));
      if (IsStorable(i)) {
        stored_.push_back(i);
        replay->AddResult(trip_->results()[i]);
        explained.push_back({name, "recomputed",
                             is_length_[i] ? "the list is only written, so checkpoints hold just its length"
                                           : "it is loop state, which is replayed from the checkpoints"});
        continue;
      }
      Provenance::Kind kind = Provenance::Kind::kInduction;
      if (body.IsInvariant(i)) {
        invariants_[i] = InvariantOf(graph_, id_, i);
        kind = loop_.outputs[i].is_resource() ? Provenance::Kind::kOuterRead : Provenance::Kind::kOuter;
      } else {
        inductions_.push_back(i);
      }
      const Reason reason = ReasonFor({.way = Supply::Way::kDirect}, body.node(body.arguments()[i]), {kind});
      explained.push_back({name, std::string(reason.how), std::string(reason.why)});
    }
    trip_ = Prune(*replay);
    return explained;
  }

  // Of element k of a State.
  Type StateType(size_t k) const {
    if (k == 0) return Type::Scalar(trip_dtype_);
    return is_length_[stored_[k - 1]] ? Type::Scalar(kInt32) : loop_.outputs[stored_[k - 1]];
  }

  // The stack has a list for each element of a State.
  Tensors FirstStack() const {
    Tensors stack = {PushBack(EmptyList(trip_dtype_, {}), Constant(0, trip_dtype_))};
    for (size_t k = 0; k < stored_.size(); ++k) {
      const Tensor input = TensorAt(graph_, loop_.inputs[stored_[k]]);
      const Type type = StateType(k + 1);
      stack.push_back(
          PushBack(EmptyList(type.dtype(), type.shape()), is_length_[stored_[k]] ? LengthOf(input) : input));
    }
    return stack;
  }

  // For the trip and its pullback. Those that neither needs are undefined.
  Tensors Arguments(const State& state) const {
    Tensors arguments = invariants_;
    for (int i : inductions_) arguments[i] = InductionValue(graph_, loop_, i, state[0]);
    for (size_t k = 0; k < stored_.size(); ++k) arguments[stored_[k]] = state[k + 1];
    return arguments;
  }

  State Replay(const State& from, const Tensor& until) const {
    return Loop(
        "replay", [&](const State& state) { return state[0] < until; },
        [&](const State& state) { return Joined({state[0] + 1}, Inline(*trip_, Arguments(state))); }, from, inherited_);
  }

  // The state at the start of trip `end` - 1. Updates the stack, and the count of its free slots.
  State Restore(const Tensor& end, Tensor& room, Tensors& stack) const {
    const size_t size = stack.size();
    State top;
    for (size_t k = 0; k < size; ++k) top.push_back(PopFrom(stack[k], StateType(k), "checkpoint"));
    const auto advance = [&](const Tensors& v) {
      const State state = Part(v, 1, size);
      Tensors lists = Part(v, 1 + size, size);
      for (size_t k = 0; k < size; ++k) lists[k] = PushBack(lists[k], state[k]);
      const Tensor until = state[0] + TripsToNextCheckpoint(end - state[0], v[0]);
      return Joined(Joined({v[0] - 1}, Replay(state, until)), lists);
    };
    const Tensors last = Loop(
        "restore", [&](const Tensors& v) { return v[1] + 1 < end; }, advance, Joined(Joined({room + 1}, top), stack));
    room = last[0];
    stack = Part(last, 1 + size, size);
    return Part(last, 1, size);
  }

  // The backward body. Its variables are the trips left, the free slots, `count` cotangents and the stack.
  Tensors ReverseOneTrip(const Tensors& v, size_t count) const {
    const Tensor trip = v[0] - 1;
    Tensor room = v[1];
    Tensors stack = Part(v, 2 + count, v.size());
    const State state = stack.empty() ? State{trip} : Restore(v[0], room, stack);
    const Tensors cotangents = Inline(*pullback_, Joined(Arguments(state), Part(v, 2, count)));
    return Joined(Joined({trip, room}, cotangents), stack);
  }

  Sweep& sweep_;
  Frame& outer_;
  FuncGraph& graph_;
  NodeId id_;
  const Node loop_;  // As it was.
  int checkpoints_;
  DType trip_dtype_ = kInt32;
  Attrs inherited_;
  Function trip_;
  Function pullback_;
  std::vector<bool> is_length_;
  std::vector<int> stored_;
  std::vector<int> inductions_;
  Tensors invariants_;
};

}  // namespace

int CheckpointsFor(const Node& loop, const GradientOptions& options) {
  const auto* own = loop.attrs.FindAs<int64_t>(kCheckpointsAttr);
  const int64_t count = own && *own > 0 ? *own : options.checkpoints;
  return static_cast<int>(std::clamp<int64_t>(count, 0, std::numeric_limits<int32_t>::max()));
}

absl::Status DifferentiateFromCheckpoints(Sweep& sweep, NodeId id, Function trip, absl::Span<const int> active,
                                          const Tensors& cotangents) {
  const int checkpoints = CheckpointsFor(sweep.frame().forward.node(id), sweep.frame().job.options);
  return CheckpointedGradient(sweep, id, std::move(trip), checkpoints).Run(active, cotangents);
}

}  // namespace loopgrad::internal
