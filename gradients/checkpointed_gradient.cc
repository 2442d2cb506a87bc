// The gradient of a While in bounded memory, by binomial checkpointing (Griewank and Walther, 2000). The forward loop
// only counts its trips. The backward loop keeps a stack of states, which starts with the first:
//
//   for end from trips down to 1:
//     pop (trip, state)
//     while trip < end - 1:
//       push (trip, state), and replay as many trips as the schedule says
//     pull the cotangents back through the one trip that starts from state
//
// A state with a large table takes longer to copy than a trip to run. The same is then done for blocks of trips, each
// with a tape that is about as large as one state.

#include <algorithm>
#include <limits>

#include "loopgrad/gradients/body_gradient.h"
#include "loopgrad/gradients/loop_gradient.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/retype.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/table_blocks.h"
#include "loopgrad/gradients/trip.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/nest.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/lists/lists.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/prune.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal {
namespace {

constexpr int64_t kLeastBlock = 4;
constexpr int64_t kMostBlock = 1 << 24;

// While, but a variable may change its shape unannounced.
template <typename Cond, typename Body, typename State>
auto Loop(std::string name, Cond cond, Body body, const State& initial, const Attrs& attrs = {}) {
  Layout layout;
  const Tensors flat = layout.Flatten(initial);
  if (const absl::Status error = FirstError(flat); !error.ok()) return layout.Read<State>({Tensor(error)});
  LoopBuilder loop(*Context::Current().graph(), std::move(name));
  loop.AddCounter();
  std::vector<Type> types = TypesOf(flat);
  for (Type& type : types) type = WithoutElementValues(type).WithoutSymbols();
  const LoopBuilder::Group variables = loop.AddAll(flat, types);
  {
    const Context in_body(loop.body());
    loop.SetNext(variables, layout.Flatten(CallSpread(body, layout.Read<State>(variables.in_body))));
  }
  {
    const Context in_cond(loop.cond());
    loop.SetCondition(CallSpread(cond, layout.Read<State>(variables.in_cond)));
  }
  return layout.Read<State>(variables.Among(loop.Finish(attrs)));
}

// How far to replay before the next checkpoint, so that `length` > 1 trips are reversed with the fewest replays. The
// checkpoint at their start takes one of the `room` slots. With c slots and t replays of each, C(c + t, c) trips can
// be reversed; this finds the least t that suffices.
Tensor TripsToNextCheckpoint(const Tensor& length, const Tensor& room) {
  const Tensor n = Cast(length, kInt64);
  const Tensor c = Cast(room, kInt64);
  const Tensor one = Operand(int64_t{1}).tensor();
  // `fewer` is C(c + t - 1, c): the trips that one replay less can reverse.
  const auto reach = [&](const Tensor& t, const Tensor& fewer) { return fewer * (c + t) / t; };
  const auto [replays, fewer] = Loop(
      "schedule", [&](const Tensor& t, const Tensor& trips) { return reach(t, trips) < n; },
      [&](const Tensor& t, const Tensor& trips) { return std::tuple{t + 1, reach(t, trips)}; }, std::tuple(one, one));
  return Cast(Minimum(fewer, n - fewer * c / (c + replays - 1)), length.dtype());
}

// The results whose dtypes differ between two forms of a function.
std::vector<int> RetypedResults(const FuncGraph& before, const FuncGraph& after) {
  std::vector<int> retyped;
  for (int i = 0; i < std::ssize(before.results()); ++i) {
    if (before.type(before.results()[i]).dtype() != after.type(after.results()[i]).dtype()) retyped.push_back(i);
  }
  return retyped;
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
    const std::string path = outer_.path + loop_.name + "/";
    LG_ASSIGN_OR_RETURN(pullback_, Pullback(*trip_, active, active, outer_.job, path));
    const Function whole_trip = trip_;
    LG_RETURN_IF_ERROR(ShrinkWrittenLists());
    if (const std::vector<int> tables = LargeTables(); !tables.empty()) {
      explained.resize(entry + 1);
      trip_ = whole_trip;
      is_length_.assign(variable_count(), false);
      LG_ASSIGN_OR_RETURN(const Function block, BlockOfTrips());
      LG_ASSIGN_OR_RETURN(pullback_, Pullback(*block, active, active, outer_.job, path));
      LG_RETURN_IF_ERROR(ShrinkWrittenLists());
      block_ = BlockLength(tables, ElementsPerTrip(*whole_trip).value());
    }
    LG_ASSIGN_OR_RETURN(explained[entry].values, SortVariables());

    LG_ASSIGN_OR_RETURN(const Tensor trips, CountTrips(outer_, id_));
    trip_dtype_ = trips.dtype();
    trips_ = trips;
    if (block_.defined()) block_ = Cast(block_, trip_dtype_);
    const Tensor steps = block_.defined() ? Op("FloorDiv", {trips - 1, block_}) + 1 : trips;
    Tensors sums;
    Tensors stack;
    {
      const NamePrefix prefix(BackwardScope(loop_.name));
      for (int i : active) sums.push_back(InitialCotangent(sweep_, id_, i, cotangents[i]));
      if (!stored_.empty()) stack = FirstStack();
    }
    const auto has_trips = [](const Tensor& left, const auto&...) { return left > 0; };
    std::tie(std::ignore, std::ignore, sums, std::ignore) =
        Loop(BackwardScope(loop_.name), has_trips, std::bind_front(&CheckpointedGradient::ReverseOneTrip, this),
             std::tuple(steps, checkpoints_ - 1, sums, stack), inherited_);
    for (size_t k = 0; k < active.size(); ++k) sweep_.Add(loop_.inputs[active[k]], sums[k]);
    return FirstError(sums);
  }

 private:
  // The number of a trip, or of a block, and then the stored variables at its start.
  using State = Tensors;

  int variable_count() const { return static_cast<int>(loop_.inputs.size()); }
  bool IsStorable(int i) const {
    return !WhileOp(loop_).body()->IsInvariant(i) && !InductionOf(*WhileOp(loop_).body(), i);
  }

  // The variables that the pullback reads, and those that a replay needs to compute them.
  std::vector<bool> NeededVariables() const {
    const std::vector<bool> read = pullback_->NeededByResults();
    const Dataflow flow(*trip_, Dataflow::Edges::kAll);
    std::vector<bool> needed(variable_count());
    std::vector<Dataflow::Vertex> sinks;
    for (bool has_grown = true; has_grown;) {
      has_grown = false;
      const Dataflow::Marks live = flow.Upstream(sinks);
      for (int i = 0; i < variable_count(); ++i) {
        const bool is_used = read[pullback_->arguments()[i]] || live[flow.root().Of(trip_->argument(i))];
        if (needed[i] || !is_used) continue;
        needed[i] = true;
        has_grown = true;
        if (IsStorable(i)) sinks.push_back(flow.root().Of(trip_->results()[i]));
      }
    }
    return needed;
  }

  // Those among the variables that checkpoints hold, if they may dwarf the work of a trip.
  std::vector<int> LargeTables() const {
    const std::vector<bool> needed = NeededVariables();
    const Dim work = ElementsPerTrip(*trip_);
    std::vector<int> tables;
    for (int i = 0; i < variable_count() && work.known(); ++i) {
      if (!needed[i] || !IsStorable(i) || is_length_[i] || !IsTable(*trip_, i)) continue;
      const Type& type = loop_.outputs[i];
      if (type.is_list() || (type.is_tensor() && type.element_count().most() > kLeastBlock * work.value()))
        tables.push_back(i);
    }
    return tables;
  }

  Tensor BlockLength(const std::vector<int>& tables, int64_t work) const {
    Tensor elements = Constant(0, kInt64);
    for (int i : tables) {
      const Tensor table = TensorAt(graph_, {id_, i});
      const Type& type = loop_.outputs[i];
      const Dim item = type.is_list() ? type.element().element_count() : 1;
      elements = elements + (type.is_list() ? Cast(LengthOf(table), kInt64) * (item.known() ? item.value() : 1)
                                            : Op("Size", {table}, {{"out_type", kInt64}}));
    }
    return Minimum(Op("FloorDiv", {elements, work}) + 1, kMostBlock);
  }

  // The trip, repeated as often as one more int32 argument says.
  absl::StatusOr<Function> BlockOfTrips() const {
    std::vector<Type> types = trip_->argument_types();
    types.push_back(Type::Scalar(kInt32));
    const auto repeat = [&](Tensors state) {
      const Tensor count = state.back();
      state.pop_back();
      const auto goes_on = [&](const Tensor& done, const Tensors& /*state*/) { return done < count; };
      const auto step = [&](const Tensor& done, const Tensors& now) {
        return std::tuple(done + 1, Inline(*trip_, now));
      };
      return std::get<1>(Loop("block", goes_on, step, std::tuple(0, state), {{std::string(kKeepsTapeAttr), true}}));
    };
    LG_ASSIGN_OR_RETURN(const std::shared_ptr<GraphBuilder> block, Trace("block", nullptr, types, repeat));
    return block->Finish();
  }

  Tensor FirstTripOf(const Tensor& step) const { return block_.defined() ? step * block_ : step; }

  // Of a list that is only written, the gradient may still need the length. Checkpoints then hold just that.
  absl::Status ShrinkWrittenLists() {
    const std::vector<bool> needed = NeededVariables();
    for (int i = 0; i < variable_count(); ++i) {
      if (!needed[i] || !IsStorable(i) || !loop_.outputs[i].is_list()) continue;
      // The list must stay in its own variable, and must not reach a cotangent.
      Function trip = WithLengthForList(*trip_, i);
      if (!trip || RetypedResults(*trip_, *trip) != std::vector{i}) continue;
      const Function pullback = WithLengthForList(*pullback_, i);
      if (!pullback || !RetypedResults(*pullback_, *pullback).empty()) continue;
      trip_ = std::move(trip);
      LG_ASSIGN_OR_RETURN(pullback_, Prune(*pullback));
      is_length_[i] = true;
    }
    return absl::OkStatus();
  }

  // Decides how the backward loop gets each variable, and cuts the trip down to those that it stores.
  absl::StatusOr<std::vector<Explanation::Value>> SortVariables() {
    const FuncGraph& body = *WhileOp(loop_).body();
    const std::vector<bool> needed = NeededVariables();
    const std::shared_ptr<GraphBuilder> replay = GraphBuilder::CopyOf(*trip_);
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
    LG_ASSIGN_OR_RETURN(trip_, Prune(*replay));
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

  // For the trip and its pullback, from the number of a trip and the stored variables. Those that neither needs are
  // undefined.
  Tensors Arguments(const State& state) const {
    Tensors arguments = invariants_;
    for (int i : inductions_) arguments[i] = InductionValue(graph_, loop_, i, state[0]);
    for (size_t k = 0; k < stored_.size(); ++k) arguments[stored_[k]] = state[k + 1];
    return arguments;
  }

  State Replay(State state, const Tensor& until) const {
    const Tensor end = FirstTripOf(until);
    state[0] = FirstTripOf(state[0]);
    state = Loop(
        "replay", [&](const State& now) { return now[0] < end; },
        [&](const State& now) { return Joined({now[0] + 1}, Inline(*trip_, Arguments(now))); }, state, inherited_);
    if (block_.defined()) state[0] = until;
    return state;
  }

  // The state at the start of trip `end` - 1. Updates the stack, and the count of its free slots.
  State Restore(const Tensor& end, Tensor& room, Tensors& stack) const {
    State state;
    for (size_t k = 0; k < stack.size(); ++k) state.push_back(PopFrom(stack[k], StateType(k), "checkpoint"));
    const auto is_early = [&](const Tensor& /*free*/, const State& at, const Tensors& /*lists*/) {
      return at[0] + 1 < end;
    };
    const auto advance = [&](const Tensor& free, const State& at, Tensors lists) {
      for (size_t k = 0; k < lists.size(); ++k) lists[k] = PushBack(lists[k], at[k]);
      const Tensor until = at[0] + TripsToNextCheckpoint(end - at[0], free);
      return std::tuple{free - 1, Replay(at, until), lists};
    };
    std::tie(room, state, stack) = Loop("restore", is_early, advance, std::tuple(room + 1, state, stack));
    return state;
  }

  // The backward body.
  std::tuple<Tensor, Tensor, Tensors, Tensors> ReverseOneTrip(const Tensor& trips_left, Tensor room,
                                                              const Tensors& cotangents, Tensors stack) const {
    const Tensor trip = trips_left - 1;
    State state = stack.empty() ? State{trip} : Restore(trips_left, room, stack);
    state[0] = FirstTripOf(state[0]);
    Tensors arguments = Arguments(state);
    if (block_.defined()) arguments.push_back(Cast(Minimum(trips_ - state[0], block_), kInt32));
    return {trip, room, Inline(*pullback_, Joined(arguments, cotangents)), stack};
  }

  Sweep& sweep_;
  Frame& outer_;
  GraphBuilder& graph_;
  NodeId id_;
  const Node loop_;  // As it was.
  int checkpoints_;
  DType trip_dtype_ = kInt32;
  Tensor trips_;
  Tensor block_;  // The number of trips in one; undefined if there are no blocks.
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
  if (loop.attrs.Find(kKeepsTapeAttr)) return 0;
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
