#include "loopgrad/compiler/lowering/control_flow.h"

#include <map>

#include "loopgrad/compiler/lowering/list_plan.h"
#include "loopgrad/ops/control/bodies.h"

namespace loopgrad::internal::native {
namespace {

using Outputs = std::vector<Lowered>;
using Parcel = Conduit::Parcel;

// A body may use an argument any number of times.
void Settle(Builder& b, const Lowered& value) {
  if (const auto* x = std::get_if<Dense>(&value); x && IsComputed(*x)) Materialize(b, *x);
}

class LoopLowering {
 public:
  explicit LoopLowering(const ControlFlowOp& op) : op_(op), b_(op.b), body_(*WhileOp(op.node).body()) {}

  Outputs Run() && {
    for (int i = 0; i < body_.argument_count(); ++i) body_.IsInvariant(i) ? Settle(b_, op_.inputs[i]) : AddVariable(i);
    loop_.name = b_.AddLoopName(op_.node.Describe());
    LowerTrip();
    for (ValueId initial : loop_.initial) loop_.results.push_back(b_.Parameter(initial));
    const ValueIds last = loop_.results;
    b_.Emit(std::move(loop_));
    for (Variable& variable : variables_) MoveToNewStorage(variable, last, b_.level());
    return Unwrap(last);
  }

 private:
  struct Variable {
    int index;
    const Conduit& conduit;
    StorageId storage;
    std::vector<size_t> parameters;

    Parcel In(const ValueIds& values) const {
      Parcel parcel{.storage = storage};
      for (size_t parameter : parameters) parcel.values.push_back(values[parameter]);
      return parcel;
    }
  };

  void AddVariable(int i) {
    const Parcel initial = op_.conduits[i].Wrap(op_.inputs[i]);
    Variable& variable = variables_.emplace_back(Variable{i, op_.conduits[i], initial.storage});
    const auto change = std::holds_alternative<RawList>(op_.inputs[i]) ? LengthChange(body_, i) : std::nullopt;
    for (ValueId value : initial.values) {
      const size_t next = loop_.initial.size();
      variable.parameters.push_back(change ? lengths_.try_emplace({value, *change}, next).first->second : next);
      if (variable.parameters.back() == next) loop_.initial.push_back(value);
    }
  }

  // The storage belongs to the current level, and the copy to `level`.
  void MoveToNewStorage(Variable& variable, const ValueIds& values, int level) {
    const StorageId storage = variable.conduit.NewStorage();
    const Builder::Outside outside(b_, level);
    variable.conduit.Move(variable.In(values), storage);
    variable.storage = storage;
  }

  Outputs Unwrap(const ValueIds& values) const {
    Outputs state = op_.inputs;
    for (const Variable& variable : variables_) state[variable.index] = variable.conduit.Unwrap(variable.In(values));
    return state;
  }

  void LowerTrip() {
    Builder::Inside inside(b_, loop_.condition, /*is_loop=*/true);
    for (Variable& variable : variables_) MoveToNewStorage(variable, loop_.initial, b_.level() - 1);
    for (ValueId initial : loop_.initial) loop_.variables.push_back(b_.Parameter(initial));
    loop_.keep_going = SelectorOf(b_, op_.node, op_.lower_body(*WhileOp(op_.node).cond(), Unwrap(loop_.variables))[0]);

    inside.ContinueIn(loop_.body);
    const Outputs results = op_.lower_body(body_, Unwrap(loop_.variables));
    std::vector<Parcel> next;
    next.reserve(variables_.size());
    for (const Variable& variable : variables_) next.push_back(variable.conduit.Wrap(results[variable.index]));
    loop_.next.resize(loop_.initial.size());
    for (size_t v = 0; v < variables_.size(); ++v) {
      variables_[v].conduit.Move(next[v], variables_[v].storage);
      for (size_t k = 0; k < next[v].values.size(); ++k) loop_.next[variables_[v].parameters[k]] = next[v].values[k];
    }
  }

  const ControlFlowOp& op_;
  Builder& b_;
  const FuncGraph& body_;
  Loop loop_;
  std::vector<Variable> variables_;
  // Accumulators that grow together share one length.
  std::map<std::pair<ValueId, std::string>, size_t> lengths_;
};

}  // namespace

Outputs LowerLoop(const ControlFlowOp& op) { return LoopLowering(op).Run(); }

Outputs LowerBranches(const ControlFlowOp& op) {
  Builder& b = op.b;
  Switch choice{.selector = SelectorOf(b, op.node, op.inputs[0])};
  const Outputs arguments(op.inputs.begin() + 1, op.inputs.end());
  for (const Lowered& argument : arguments) Settle(b, argument);
  const size_t count = op.conduits.size();
  std::vector<Parcel> joint(count);
  for (size_t i = 0; i < count; ++i) joint[i].storage = op.conduits[i].NewStorage();

  const std::vector<Function> branches = op.node.functions();
  choice.branches.resize(branches.size());
  std::vector<std::vector<Parcel>> parcels(branches.size());
  for (size_t k = 0; k < branches.size(); ++k) {
    const Builder::Inside inside(b, choice.branches[k].block, /*is_loop=*/false);
    const Outputs results = op.lower_body(*branches[k], arguments);
    for (size_t i = 0; i < count; ++i) parcels[k].push_back(op.conduits[i].Wrap(results[i]));
    for (size_t i = 0; i < count; ++i) op.conduits[i].Move(parcels[k][i], joint[i].storage);
  }

  std::map<ValueIds, ValueId> parameters;
  for (size_t i = 0; i < count; ++i) {
    for (size_t v = 0; v < parcels[0][i].values.size(); ++v) {
      ValueIds incoming;
      for (const std::vector<Parcel>& branch : parcels) incoming.push_back(branch[i].values[v]);
      if (!parameters.contains(incoming)) {
        parameters[incoming] = choice.results.emplace_back(b.Parameter(incoming[0]));
        for (size_t k = 0; k < branches.size(); ++k) choice.branches[k].results.push_back(incoming[k]);
      }
      joint[i].values.push_back(parameters[incoming]);
    }
  }
  b.Emit(std::move(choice));
  Outputs outputs;
  for (size_t i = 0; i < count; ++i) outputs.push_back(op.conduits[i].Unwrap(joint[i]));
  return outputs;
}

}  // namespace loopgrad::internal::native
