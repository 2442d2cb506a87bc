#include "loopgrad/compiler/lowering/control_flow.h"

#include <algorithm>
#include <map>

#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal::native {
namespace {

// A body may use an argument any number of times.
void MaterializeIfComputed(Builder& b, const Lowered& value) {
  if (const auto* x = std::get_if<Dense>(&value); x && IsComputed(*x)) Materialize(b, *x);
}

// One thing that happens to the length of a list.
struct LengthChange {
  enum class Kind : uint8_t { kPush, kPop, kBody };

  Kind kind;
  // For kBody: the loop or branch node, and what one of its bodies does. Lists that pass through the same node see the
  // same trips and the same branch.
  NodeId node = kNoNode;
  std::vector<LengthChange> inside;

  bool operator==(const LengthChange&) const = default;
};

// How a list is made from an argument of its graph. Lists that start equally long, and go through equal changes, end
// equally long.
struct ListHistory {
  int argument = kNone;
  std::vector<LengthChange> changes;  // From the last to the first.
};

// Nothing if the list has another origin, or its length depends on a value.
std::optional<ListHistory> HistoryOf(const FuncGraph& graph, Port list) {
  ListHistory history;
  while (graph.node(list.node).op->role != Role::kArgument) {
    const Node& node = graph.node(list.node);
    if (node.op->is_control_flow()) {
      // A loop must keep the list in one variable, and all branches must take it from one operand.
      const bool is_loop = node.op->role == Role::kWhile;
      int operand = is_loop ? list.index : kNone;
      for (const Function& body : is_loop ? std::vector{WhileOp(node).body()} : node.functions()) {
        std::optional<ListHistory> inside = HistoryOf(*body, body->results()[list.index]);
        if (!inside || (operand != kNone && inside->argument != operand)) return std::nullopt;
        operand = inside->argument;
        history.changes.push_back({LengthChange::Kind::kBody, list.node, std::move(inside->changes)});
      }
      list = ControlOp(node).operands()[operand];
      continue;
    }
    if (Is(node, "TensorListPushBack")) {
      history.changes.push_back({LengthChange::Kind::kPush});
    } else if (Is(node, "TensorListPopBack")) {
      history.changes.push_back({LengthChange::Kind::kPop});
    } else if (!Is(node, "TensorListSetItem") || node.attrs.Bool("resize_if_index_out_of_bounds")) {
      return std::nullopt;
    }
    list = node.inputs[0];
  }
  history.argument = static_cast<int>(std::ranges::find(graph.arguments(), list.node) - graph.arguments().begin());
  return history;
}

// Builds one Loop. Its variables are values of any representation.
class LoopFrame {
 public:
  // Gives the position among the Loop's values for one that starts from `initial`.
  using Place = absl::FunctionRef<size_t(ValueId initial)>;

  explicit LoopFrame(Builder& b) : b_(b) {}

  Loop& loop() { return loop_; }

  size_t NewParameter(ValueId initial) {
    loop_.initial.push_back(initial);
    return loop_.initial.size() - 1;
  }

  void AddVariable(const Representation& representation, const Lowered& value, Place place) {
    const FlatValue initial = representation.Flatten(value);
    Variable& variable = variables_.emplace_back(Variable{representation, initial.storage});
    for (ValueId each : initial.values) variable.parameters.push_back(place(each));
  }

  void AddVariable(const Representation& representation, const Lowered& value) {
    AddVariable(representation, value, [&](ValueId initial) { return NewParameter(initial); });
  }

  // Both functions take the variables in the order in which they were added, and `body` returns them so.
  void LowerTrip(absl::FunctionRef<ValueId(const Outputs&)> condition,
                 absl::FunctionRef<Outputs(const Outputs&)> body) {
    Builder::Inside inside(b_, loop_.condition, /*is_loop=*/true);
    for (Variable& variable : variables_) MoveToNewStorage(variable, loop_.initial, b_.level() - 1);
    for (ValueId initial : loop_.initial) loop_.variables.push_back(b_.Parameter(initial));
    loop_.keep_going = condition(Unflatten(loop_.variables));

    inside.ContinueIn(loop_.body);
    const Outputs results = body(Unflatten(loop_.variables));
    std::vector<FlatValue> next;
    next.reserve(variables_.size());
    for (size_t v = 0; v < variables_.size(); ++v) next.push_back(variables_[v].representation.Flatten(results[v]));
    loop_.next.resize(loop_.initial.size());
    for (size_t v = 0; v < variables_.size(); ++v) {
      variables_[v].representation.Move(next[v], variables_[v].storage);
      for (size_t k = 0; k < next[v].values.size(); ++k) loop_.next[variables_[v].parameters[k]] = next[v].values[k];
    }
  }

  // Emits the loop, and returns the variables' last values.
  Outputs Finish() {
    for (ValueId initial : loop_.initial) loop_.results.push_back(b_.Parameter(initial));
    const ValueIds last = loop_.results;
    b_.Emit(std::move(loop_));
    for (Variable& variable : variables_) MoveToNewStorage(variable, last, b_.level());
    return Unflatten(last);
  }

 private:
  struct Variable {
    Representation representation;
    StorageId storage;
    std::vector<size_t> parameters;  // The positions of its values among the Loop's.

    FlatValue In(const ValueIds& values) const {
      FlatValue flat{.storage = storage};
      for (size_t parameter : parameters) flat.values.push_back(values[parameter]);
      return flat;
    }
  };

  // Gives the variable a storage of the current level, and fills it by a copy in the block at `level`.
  void MoveToNewStorage(Variable& variable, const ValueIds& values, int level) {
    const StorageId storage = variable.representation.NewStorage();
    const Builder::Outside outside(b_, level);
    variable.representation.Move(variable.In(values), storage);
    variable.storage = storage;
  }

  Outputs Unflatten(const ValueIds& values) const {
    Outputs state;
    for (const Variable& variable : variables_) state.push_back(variable.representation.Unflatten(variable.In(values)));
    return state;
  }

  Builder& b_;
  Loop loop_;
  std::vector<Variable> variables_;
};

bool Pops(absl::Span<const LengthChange> changes) {
  return std::ranges::any_of(changes, [](const LengthChange& change) {
    return change.kind == LengthChange::Kind::kPop || Pops(change.inside);
  });
}

class LoopLowering {
 public:
  explicit LoopLowering(const ControlFlowOp& op) : op_(op), b_(op.b), while_(op.node), frame_(op.b) {}

  Outputs Run() && {
    for (const LoopVariable& variable : while_.variables()) {
      if (variable.is_invariant) {
        MaterializeIfComputed(b_, op_.inputs[variable.index]);
      } else {
        AddVariable(variable);
      }
    }
    // A lane that joins late is not at the gang's trip, so a failure cannot tell its number.
    const ValueId trips = retraces_tape_ ? CountTrips(b_, op_.node, op_.inputs) : kNone;
    frame_.loop().trips = trips;
    frame_.loop().name = trips == kNone ? b_.AddLoopName(op_.node.Describe()) : kNone;
    const auto condition = [&](const Outputs& state) {
      const ValueId goes_on = SelectorOf(b_, op_.node, op_.lower_body(*while_.cond(), WithInvariants(state))[0]);
      NoteCounters(state, goes_on);
      return trips == kNone ? goes_on : b_.Constant(ConstantOf(kBool, 1));
    };
    frame_.LowerTrip(condition, [&](const Outputs& state) {
      const Outputs results = op_.lower_body(*while_.body(), WithInvariants(state));
      Outputs next;
      for (int i : varying_) next.push_back(results[i]);
      return next;
    });
    const Outputs last = frame_.Finish();
    for (const auto& [v, range] : last_counters_) b_.ranges().Narrow(std::get<Dense>(last[v])->scalars[0], range);
    return WithInvariants(last);
  }

 private:
  struct SharedLength {
    ValueId initial;
    std::vector<LengthChange> changes;
    size_t parameter;
  };

  void AddVariable(const LoopVariable& variable) {
    const int i = variable.index;
    const Lowered& input = op_.inputs[i];
    varying_.push_back(i);
    const bool is_taped = std::holds_alternative<TapeList>(input);
    const std::optional<ListHistory> trip =
        is_taped || std::holds_alternative<RawList>(input) ? HistoryOf(*while_.body(), variable.next) : std::nullopt;
    if (!trip || trip->argument != i) return frame_.AddVariable(op_.representations[i], input);
    retraces_tape_ |= is_taped && Pops(trip->changes);
    frame_.AddVariable(op_.representations[i], input, [&](ValueId initial) { return SharedParameter(initial, *trip); });
  }

  void NoteCounters(const Outputs& state, ValueId goes_on) {
    for (size_t v = 0; v < state.size(); ++v) {
      const int64_t step = ConstantStep(*while_.body(), varying_[v]).value_or(0);
      const auto* counter = std::get_if<Dense>(&state[v]);
      const auto* start = std::get_if<Dense>(&op_.inputs[varying_[v]]);
      if (step == 0 || counter == nullptr || start == nullptr || (*counter)->rank() != 0) continue;
      last_counters_.emplace_back(v,
                                  b_.ranges().NoteCounter((*counter)->scalars[0], (*start)->scalars[0], step, goes_on));
    }
  }

  // Lists that grow together, as those of a tape do, keep their length in one register.
  size_t SharedParameter(ValueId initial, const ListHistory& trip) {
    for (const SharedLength& length : lengths_) {
      if (length.initial == initial && length.changes == trip.changes) return length.parameter;
    }
    lengths_.push_back({initial, trip.changes, frame_.NewParameter(initial)});
    return lengths_.back().parameter;
  }

  Outputs WithInvariants(const Outputs& state) const {
    Outputs all = op_.inputs;
    for (size_t v = 0; v < state.size(); ++v) all[varying_[v]] = state[v];
    return all;
  }

  const ControlFlowOp& op_;
  Builder& b_;
  WhileOp while_;
  LoopFrame frame_;
  std::vector<int> varying_;
  std::vector<SharedLength> lengths_;
  std::vector<std::pair<size_t, Ranges::Range>> last_counters_;
  bool retraces_tape_ = false;
};

}  // namespace

Outputs LowerLoop(const ControlFlowOp& op) { return LoopLowering(op).Run(); }

ValueId CountTrips(Builder& b, const Node& loop, const Outputs& inputs) {
  const std::optional<std::vector<CountingTerm>> terms = CountingTerms(loop);
  const FuncGraph& cond = *WhileOp(loop).cond();
  if (!terms || cond.effects().has_effects) return kNone;
  const auto input = [&](int i) { return b.Cast(AsDense(b, inputs[i], loop.outputs[i])->scalars[0], kInt64); };
  ValueId trips = kNone;
  for (const CountingTerm& term : *terms) {
    const Array* constant = cond.ConstantAt(term.bound);
    ValueId low = input(term.variable);
    ValueId high = constant ? b.Int(constant->IntAt(0)) : input(*cond.ArgumentIndex(term.bound.node));
    if (term.step < 0) std::swap(low, high);
    const int64_t step = std::abs(term.step);
    const ValueId distance = b.Apply(Opcode::kSub, {high, low});
    ValueId own = b.Apply(Opcode::kAdd, {distance, b.Int(term.includes_bound ? step : step - 1)});
    if (step > 1) own = b.Apply(Opcode::kDiv, {own, b.Int(step)});
    // A distance that overflows is more trips than any run makes.
    const ValueId overflows = b.Apply(Opcode::kLess, {own, b.Int(0)});
    own = b.Apply(Opcode::kSelect, {overflows, b.Int(kMaxElements), b.Apply(Opcode::kMin, {own, b.Int(kMaxElements)})});
    own = b.Apply(Opcode::kSelect, {b.Apply(Opcode::kLess, {high, low}), b.Int(0), own});
    trips = trips == kNone ? own : b.Apply(Opcode::kMin, {trips, own});
  }
  return trips;
}

Outputs LowerCount(const Count& count, absl::FunctionRef<Outputs(ValueId index, const Outputs& state)> body) {
  Builder& b = count.b;
  Outputs initial = count.initial;
  initial.emplace_back(FromScalar(b, count.begin));
  std::vector<Type> types;
  for (const Lowered& value : initial) {
    types.push_back(Type::Tensor(std::get<Dense>(value)->dtype, std::get<Dense>(value)->shape));
  }
  LoopFrame frame(b);
  frame.loop().name = count.name;
  for (size_t v = 0; v < initial.size(); ++v) {
    frame.AddVariable(Representation(b, types[v], {}, v < count.is_indexed.size() && count.is_indexed[v]), initial[v]);
  }
  const auto index_in = [](const Outputs& state) { return std::get<Dense>(state.back())->scalars[0]; };
  frame.LowerTrip([&](const Outputs& state) { return b.Apply(Opcode::kLess, {index_in(state), count.end}); },
                  [&](const Outputs& state) {
                    Outputs next = body(index_in(state), {state.begin(), state.end() - 1});
                    next.emplace_back(FromScalar(b, b.Apply(Opcode::kAdd, {index_in(state), b.Int(count.step)})));
                    return next;
                  });
  Outputs last = frame.Finish();
  last.pop_back();
  return last;
}

Dense OrElse(Builder& b, ValueId sound, const Dense& guess, absl::FunctionRef<Dense()> find) {
  Switch choice{.selector = sound, .branches = {{}, {}}, .last_is_cold = true};
  if (!guess->is_small()) {
    const View result = DenseView(MutableCopy(b, guess), guess->shape);
    {
      const Builder::Inside inside(b, choice.branches[1].block, /*is_loop=*/false);
      Write(b, find(), result, /*defines=*/false);
    }
    b.Emit(std::move(choice));
    return FromView(b, guess->dtype, guess->shape, result);
  }
  ValueIds found;
  {
    const Builder::Inside inside(b, choice.branches[1].block, /*is_loop=*/false);
    found = find()->scalars;
  }
  ValueIds scalars = guess->scalars;
  for (size_t i = 0; i < scalars.size(); ++i) {
    if (b[scalars[i]].operation.code == Opcode::kConstant) continue;  // The zeros of a factor.
    choice.branches[0].results.push_back(scalars[i]);
    choice.branches[1].results.push_back(found[i]);
    scalars[i] = choice.results.emplace_back(b.Parameter(scalars[i]));
  }
  b.Emit(std::move(choice));
  return FromScalars(b, guess->dtype, guess->shape, std::move(scalars));
}

Outputs LowerBranches(const ControlFlowOp& op) {
  Builder& b = op.b;
  Switch choice{.selector = SelectorOf(b, op.node, op.inputs[0])};
  const absl::Span<const Lowered> operands = ControlOp(op.node).OperandsAmong<Lowered>(op.inputs);
  const Outputs arguments(operands.begin(), operands.end());
  for (const Lowered& argument : arguments) MaterializeIfComputed(b, argument);
  const size_t count = op.representations.size();
  std::vector<FlatValue> joint(count);
  for (size_t i = 0; i < count; ++i) joint[i].storage = op.representations[i].NewStorage();

  const std::vector<Function> branches = op.node.functions();
  choice.branches.resize(branches.size());
  std::vector<std::vector<FlatValue>> flat_results(branches.size());
  for (size_t k = 0; k < branches.size(); ++k) {
    const Builder::Inside inside(b, choice.branches[k].block, /*is_loop=*/false);
    const Outputs results = op.lower_body(*branches[k], arguments);
    for (size_t i = 0; i < count; ++i) flat_results[k].push_back(op.representations[i].Flatten(results[i]));
    for (size_t i = 0; i < count; ++i) op.representations[i].Move(flat_results[k][i], joint[i].storage);
  }

  // Values that are the same in each branch share one result of the Switch.
  std::map<ValueIds, ValueId> parameters;
  for (size_t i = 0; i < count; ++i) {
    for (size_t v = 0; v < flat_results[0][i].values.size(); ++v) {
      ValueIds incoming;
      for (const std::vector<FlatValue>& branch : flat_results) incoming.push_back(branch[i].values[v]);
      if (!parameters.contains(incoming)) {
        parameters[incoming] = choice.results.emplace_back(b.Parameter(incoming[0]));
        for (size_t k = 0; k < branches.size(); ++k) choice.branches[k].results.push_back(incoming[k]);
      }
      joint[i].values.push_back(parameters[incoming]);
    }
  }
  b.Emit(std::move(choice));
  Outputs outputs;
  for (size_t i = 0; i < count; ++i) outputs.push_back(op.representations[i].Unflatten(joint[i]));
  return outputs;
}

}  // namespace loopgrad::internal::native
