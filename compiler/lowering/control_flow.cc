#include "loopgrad/compiler/lowering/control_flow.h"

#include <algorithm>
#include <map>

#include "loopgrad/ops/control/bodies.h"

namespace loopgrad::internal::native {
namespace {

using Outputs = std::vector<Lowered>;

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

class LoopLowering {
 public:
  explicit LoopLowering(const ControlFlowOp& op) : op_(op), b_(op.b), while_(op.node) {}

  Outputs Run() && {
    for (const LoopVariable& variable : while_.variables()) {
      if (variable.is_invariant) {
        MaterializeIfComputed(b_, op_.inputs[variable.index]);
      } else {
        AddVariable(variable);
      }
    }
    loop_.name = b_.AddLoopName(op_.node.Describe());
    LowerTrip();
    for (ValueId initial : loop_.initial) loop_.results.push_back(b_.Parameter(initial));
    const ValueIds last = loop_.results;
    b_.Emit(std::move(loop_));
    for (Variable& variable : variables_) MoveToNewStorage(variable, last, b_.level());
    return Unflatten(last);
  }

 private:
  struct Variable {
    int index;
    const Representation& representation;
    StorageId storage;
    std::vector<size_t> parameters;  // The positions of its values among the Loop's.

    FlatValue In(const ValueIds& values) const {
      FlatValue flat{.storage = storage};
      for (size_t parameter : parameters) flat.values.push_back(values[parameter]);
      return flat;
    }
  };

  struct SharedLength {
    ValueId initial;
    std::vector<LengthChange> changes;
    size_t parameter;
  };

  void AddVariable(const LoopVariable& source) {
    const int i = source.index;
    const FlatValue initial = op_.representations[i].Flatten(op_.inputs[i]);
    Variable& variable = variables_.emplace_back(Variable{i, op_.representations[i], initial.storage});
    const bool is_list = std::holds_alternative<RawList>(op_.inputs[i]);
    for (ValueId value : initial.values) {
      variable.parameters.push_back(is_list ? LengthParameter(source, value) : NewParameter(value));
    }
  }

  size_t NewParameter(ValueId initial) {
    loop_.initial.push_back(initial);
    return loop_.initial.size() - 1;
  }

  // Lists that grow together, as those of a tape do, keep their length in one register.
  size_t LengthParameter(const LoopVariable& list, ValueId initial) {
    std::optional<ListHistory> trip = HistoryOf(*while_.body(), list.next);
    if (!trip || trip->argument != list.index) return NewParameter(initial);
    for (const SharedLength& length : lengths_) {
      if (length.initial == initial && length.changes == trip->changes) return length.parameter;
    }
    lengths_.push_back({initial, std::move(trip->changes), NewParameter(initial)});
    return lengths_.back().parameter;
  }

  // Gives the variable a storage of the current level, and fills it by a copy in the block at `level`.
  void MoveToNewStorage(Variable& variable, const ValueIds& values, int level) {
    const StorageId storage = variable.representation.NewStorage();
    const Builder::Outside outside(b_, level);
    variable.representation.Move(variable.In(values), storage);
    variable.storage = storage;
  }

  Outputs Unflatten(const ValueIds& values) const {
    Outputs state = op_.inputs;
    for (const Variable& variable : variables_)
      state[variable.index] = variable.representation.Unflatten(variable.In(values));
    return state;
  }

  void LowerTrip() {
    Builder::Inside inside(b_, loop_.condition, /*is_loop=*/true);
    for (Variable& variable : variables_) MoveToNewStorage(variable, loop_.initial, b_.level() - 1);
    for (ValueId initial : loop_.initial) loop_.variables.push_back(b_.Parameter(initial));
    loop_.keep_going = SelectorOf(b_, op_.node, op_.lower_body(*while_.cond(), Unflatten(loop_.variables))[0]);

    inside.ContinueIn(loop_.body);
    const Outputs results = op_.lower_body(*while_.body(), Unflatten(loop_.variables));
    std::vector<FlatValue> next;
    next.reserve(variables_.size());
    for (const Variable& variable : variables_)
      next.push_back(variable.representation.Flatten(results[variable.index]));
    loop_.next.resize(loop_.initial.size());
    for (size_t v = 0; v < variables_.size(); ++v) {
      variables_[v].representation.Move(next[v], variables_[v].storage);
      for (size_t k = 0; k < next[v].values.size(); ++k) loop_.next[variables_[v].parameters[k]] = next[v].values[k];
    }
  }

  const ControlFlowOp& op_;
  Builder& b_;
  WhileOp while_;
  Loop loop_;
  std::vector<Variable> variables_;
  std::vector<SharedLength> lengths_;
};

}  // namespace

Outputs LowerLoop(const ControlFlowOp& op) { return LoopLowering(op).Run(); }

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
