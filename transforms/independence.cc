// Each variable that is neither an invariant nor a counter is followed through the body, and through the bodies in
// that. The ports that hold it are said to carry it. Only a few ops may take such a port, and they tell its kind.

#include "loopgrad/transforms/independence.h"

#include <algorithm>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/transforms/own_index.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal {
namespace {

using Kind = Sharing::Kind;

// For each of some ports, the variable that it carries, or kPlain.
using Carried = std::vector<int>;
constexpr int kPlain = -1;

// What joins the terms that `node` combines with its input i; null if it does anything else with that.
const OpDef* CombinerOf(const Node& node, int i) {
  if (Is(node, {"AddV2", "Mul", "Maximum", "Minimum", "LogicalAnd", "LogicalOr"})) return node.op;
  if (Is(node, "AddN")) return &OpNamed("AddV2");
  if (i != 0) return nullptr;
  if (Is(node, {"Sub", "TensorScatterAdd", "TensorScatterSub"})) return &OpNamed("AddV2");
  if (Is(node, "TensorScatterMax")) return &OpNamed("Maximum");
  return Is(node, "TensorScatterMin") ? &OpNamed("Minimum") : nullptr;
}

class Analysis {
 public:
  Analysis(const Node& loop, absl::Span<const Type> inputs)
      : loop_(loop), body_(*WhileOp(loop).body()), own_(loop, inputs), uses_(loop.inputs.size()) {}

  absl::StatusOr<std::vector<Sharing>> Run() && {
    const FuncGraph& cond = *WhileOp(loop_).cond();
    const std::vector<bool> is_tested = cond.NeededByResults();
    Carried state;
    for (int i = 0; i < body_.argument_count(); ++i) {
      state.push_back(body_.IsInvariant(i) || InductionOf(body_, i) ? kPlain : i);
      if (state[i] != kPlain && is_tested[cond.arguments()[i]]) return Refusal(i, "decides when the loop ends");
    }
    LG_ASSIGN_OR_RETURN(const Carried next, Follow({body_}, state));
    std::vector<Sharing> sharing;
    for (int i = 0; i < body_.argument_count(); ++i) {
      if (next[i] != state[i]) return Refusal(i, "is replaced on each trip");
      if (state[i] == kPlain) {
        sharing.push_back({body_.IsInvariant(i) ? Kind::kInvariant : Kind::kCounter});
      } else {
        LG_ASSIGN_OR_RETURN(sharing.emplace_back(), Conclude(i));
      }
    }
    return sharing;
  }

 private:
  // All that the body does with one variable.
  struct Uses {
    const OpDef* combine = nullptr;
    Port index;
    bool needs_own_row = false;  // It is read or overwritten.
    bool leaves_own_row = false;
    bool is_always_used = false;
    bool changes_all = false;
    bool uses_much_of_row = false;
  };

  absl::Status Refusal(int variable, std::string_view why) const {
    return absl::FailedPreconditionError(
        Text("its variable ", Quoted(body_.node(body_.arguments()[variable]).name), " ", why));
  }

  absl::Status Misuse(int variable, const Node& node) const {
    return Refusal(variable, Text("takes a value from one trip to the next, for ", node.Describe()));
  }

  absl::StatusOr<Sharing> Conclude(int variable) const {
    const Uses& uses = uses_[variable];
    if (uses.index.valid() && !uses.leaves_own_row) {
      return Sharing{Kind::kRows, nullptr, !uses.uses_much_of_row, uses.index, uses.is_always_used};
    }
    if (uses.needs_own_row) return Refusal(variable, "is used at the rows of other trips");
    if (uses.combine == nullptr) return Refusal(variable, "is only handed on");
    return Sharing{Kind::kTotal, uses.combine, !uses.changes_all};
  }

  // From what the arguments of a graph carry to what its results do.
  absl::StatusOr<Carried> Follow(const BodyScope& scope, const Carried& arguments) {
    absl::flat_hash_map<Port, int> carriers;
    const auto carried_by = [&](absl::Span<const Port> ports) {
      Carried carried;
      for (Port port : ports) carried.push_back(carriers.contains(port) ? carriers[port] : kPlain);
      return carried;
    };
    for (int i = 0; i < std::ssize(arguments); ++i) carriers[scope.graph.argument(i)] = arguments[i];
    for (NodeId id : scope.graph.Order()) {
      const Node& node = scope.graph.node(id);
      const Carried inputs = carried_by(node.inputs);
      if (std::ranges::count(inputs, kPlain) == std::ssize(inputs) || node.op->has(kReadsShapeOnly)) continue;
      LG_ASSIGN_OR_RETURN(const Carried outputs, Through(scope, node, inputs));
      for (int i = 0; i < std::ssize(outputs); ++i) carriers[Port{id, i}] = outputs[i];
    }
    return carried_by(scope.graph.results());
  }

  absl::StatusOr<Carried> Through(const BodyScope& scope, const Node& node, const Carried& inputs) {
    const auto first = std::ranges::find_if(inputs, [](int carried) { return carried != kPlain; });
    const int variable = *first;
    if (node.typing == Typing::kDeferred) return Misuse(variable, node);
    if (node.op->has(kIdentity) && DerivativeSource(node, 0) == 0) return inputs;
    if (node.op->is_control_flow()) return ThroughBodies(scope, node, inputs, variable);

    const int position = static_cast<int>(first - inputs.begin());
    const Type& type = scope.graph.type(node.inputs[position]);
    const bool keeps_shape = type.is_tensor() && node.outputs.size() == 1 && node.outputs[0].SameShape(type);
    Uses& uses = uses_[variable];
    if (Is(node, {"SelectV2", "Select"}) && inputs == Carried{kPlain, variable, variable} && keeps_shape) {
      uses.leaves_own_row |= scope.graph.type(node.inputs[0]).rank() != 0;
      uses.changes_all = true;
      return Carried{variable};
    }
    if (std::ranges::count(inputs, kPlain) + 1 != std::ssize(inputs)) return Misuse(variable, node);

    const std::optional<Port> index = position == 0 ? own_.RowUsedBy(scope, node) : std::nullopt;
    const bool is_own = index && (!uses.index.valid() || uses.index == *index);
    if (is_own) NoteOwnRow(scope, node, *index, uses);
    uses.leaves_own_row |= !is_own;
    if (const OpDef* combine = keeps_shape ? CombinerOf(node, position) : nullptr) {
      if (uses.combine != nullptr && uses.combine != combine) return Misuse(variable, node);
      uses.combine = combine;
      uses.changes_all |= node.op->has(kElementwise) || Is(node, "AddN");
      return Carried{variable};
    }
    if (!is_own) return Misuse(variable, node);
    uses.needs_own_row = true;
    return Carried{Is(node, {"TensorListSetItem", "TensorScatterUpdate"}) ? variable : kPlain};
  }

  static void NoteOwnRow(const BodyScope& scope, const Node& node, Port index, Uses& uses) {
    constexpr int64_t kMaxCheapRow = 16;
    const Type& whole = scope.graph.type(node.inputs[0]);
    const Dim row = RowTypeOf(whole).element_count();
    const Type& part = node.op->has(kMovesData) ? node.outputs[0] : scope.graph.type(node.inputs.back());
    uses.index = index;
    uses.is_always_used |= scope.outer == nullptr;
    uses.uses_much_of_row |=
        whole.is_list() || scope.IsInInnerLoop() || IsAtMost(row, kMaxCheapRow * part.element_count());
  }

  absl::StatusOr<Carried> ThroughBodies(const BodyScope& scope, const Node& node, const Carried& inputs, int variable) {
    const ControlOp control(node);
    const absl::Span<const int> operands = control.OperandsAmong<int>(inputs);
    if (!control.selector().empty() && inputs[0] != kPlain) return Misuse(inputs[0], node);
    const Carried arguments(operands.begin(), operands.end());
    std::optional<Carried> outputs = node.op->role == Role::kWhile ? std::optional(arguments) : std::nullopt;
    const std::vector<Function> bodies = node.functions();
    for (int b = 0; b < std::ssize(bodies); ++b) {
      if (bodies[b]->custom_gradient()) return Misuse(variable, node);
      LG_ASSIGN_OR_RETURN(const Carried results, Follow({*bodies[b], &scope, &node}, arguments));
      const Carried wanted = control.IsCondition(b) ? Carried{kPlain} : outputs.value_or(results);
      if (results != wanted) return Misuse(variable, node);
      if (!control.IsCondition(b)) outputs = results;
    }
    return *outputs;
  }

  const Node& loop_;
  const FuncGraph& body_;
  OwnIndex own_;
  std::vector<Uses> uses_;
};

}  // namespace

absl::StatusOr<std::vector<Sharing>> FindIndependence(const Node& loop, absl::Span<const Type> inputs) {
  if (loop.typing == Typing::kDeferred) return absl::FailedPreconditionError("its body does not fit its inputs");
  if (!CountingTerms(loop) || WhileOp(loop).cond()->effects().has_effects) {
    return absl::FailedPreconditionError("its condition does more than count the trips");
  }
  if (LeavesTraces(loop)) {
    return absl::FailedPreconditionError("it writes a variable, prints or draws stateful random numbers");
  }
  return Analysis(loop, inputs).Run();
}

bool IsIndependentLoop(const FuncGraph& graph, const Node& node) {
  return node.op->role == Role::kWhile && FindIndependence(node, graph.types(node.inputs)).ok();
}

bool GoesThroughRows(const Node& loop, absl::Span<const Type> inputs, Port index, Dim rows) {
  const FuncGraph& body = *WhileOp(loop).body();
  const std::optional<int> counter = body.ArgumentIndex(index.node);
  if (!counter || ConstantStep(body, *counter) != 1 || inputs[*counter].known_values() != Sizes{0}) return false;
  if (rows.is_fixed()) return FixedTrips(loop, inputs) == rows;
  const auto ends_at_rows = [&](const CountingTerm& term) {
    const std::optional<int> bound = WhileOp(loop).cond()->ArgumentIndex(term.bound.node);
    const std::vector<Dim>* values = bound ? inputs[*bound].values() : nullptr;
    return values && values->front().SameAs(rows) && term.step == 1 && !term.includes_bound &&
           inputs[term.variable].known_values() == Sizes{0};
  };
  const std::optional<std::vector<CountingTerm>> terms = CountingTerms(loop);
  return terms && std::ranges::all_of(*terms, ends_at_rows);
}

Dim RowCountOf(const Type& rows) { return rows.is_list() ? rows.length() : (rows.rank() > 0 ? rows.dim(0) : Dim()); }

Type RowTypeOf(const Type& rows) {
  return (rows.is_list() ? rows.element() : RowType(rows).value_or(Type())).WithoutValues();
}

bool LeavesTraces(const Node& node) {
  if (node.op->is_control_flow()) {
    return std::ranges::any_of(node.functions(), [](const Function& body) {
      const Effects& effects = body->effects();
      return effects.unrepeatable || (effects.has_effects && body->HasNode([](const Node& inner) {
               return !inner.op->is_control_flow() && LeavesTraces(inner);
             }));
    });
  }
  const bool draws_numbers = node.op->signature.FindAttribute("seed2") != nullptr;
  return draws_numbers || (HasEffects(node) && !Is(node, "Assert"));
}

}  // namespace loopgrad::internal
