#include "loopgrad/compiler/lowering/variables.h"

#include <algorithm>
#include <set>

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/movement.h"
#include "loopgrad/compiler/lowering/tensor_ops.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/state/variable_handles.h"

namespace loopgrad::internal::native {
namespace {

using enum Opcode;

struct WriteRule {
  enum class Where : uint8_t { kAll, kRows, kCoordinates };

  OpName op;
  Where where;
  // kSub adds the negative.
  std::optional<Opcode> combine;
};

using enum WriteRule::Where;
constexpr WriteRule kWrites[] = {
    {"AssignVariableOp", kAll},
    {"AssignAddVariableOp", kAll, kAdd},
    {"AssignSubVariableOp", kAll, kSub},
    {"ResourceScatterUpdate", kRows},
    {"ResourceScatterAdd", kRows, kAdd},
    {"ResourceScatterSub", kRows, kSub},
    {"ResourceScatterMin", kRows, kMin},
    {"ResourceScatterMax", kRows, kMax},
    {"ResourceScatterNdUpdate", kCoordinates},
    {"ResourceScatterNdAdd", kCoordinates, kAdd},
    {"ResourceScatterNdSub", kCoordinates, kSub},
    {"ResourceScatterNdMin", kCoordinates, kMin},
    {"ResourceScatterNdMax", kCoordinates, kMax},
};

bool HasElements(const Type& type) { return IsDenseType(type) && type.element_count() != 0; }

// The shape of what a write puts into a variable of `shape`; nothing if its indices do not fit.
std::optional<Dims> ShapeWritten(const WriteRule& rule, const Dims& shape, Dims indices) {
  if (rule.where == kAll) return shape;
  if (rule.where == kRows) indices.push_back(1);
  if (indices.empty() || indices.back().most() > std::ssize(shape)) return std::nullopt;
  const int64_t depth = indices.back().value();
  indices.pop_back();
  indices.insert(indices.end(), shape.begin() + depth, shape.end());
  return indices;
}

// What a node does with the variable that is its first input; nothing if only its kernel can, or can say what is wrong.
std::optional<LoanUse> UseBy(const FuncGraph& graph, const Node& node) {
  const Type& held = graph.type(node.inputs[0]).element();
  if (!held.is_static() || !HasElements(held) || node.typing == Typing::kDeferred) return std::nullopt;
  if (Is(node, "ReadVariableOp")) return LoanUse::kReads;
  const WriteRule* rule = FindRule(kWrites, *node.op);
  if (rule == nullptr) return std::nullopt;
  const Type& indices = graph.type(node.inputs[1]);
  const Type& updates = graph.type(node.inputs.back());
  if (!HasElements(indices) || !HasElements(updates) || updates.dtype() != held.dtype()) return std::nullopt;
  if (rule->where == kCoordinates && !node.attrs.String("bad_indices_policy").empty()) return std::nullopt;
  const std::optional<Dims> written = ShapeWritten(*rule, DimsOf(held), DimsOf(indices));
  if (!written || (*written != DimsOf(updates) && (rule->where != kRows || updates.rank() != 0))) return std::nullopt;
  return rule->combine == kAdd || rule->combine == kSub ? LoanUse::kAdds : LoanUse::kWrites;
}

using Uses = std::map<StorageId, LoanUse>;

// Notes the uses in the bodies of `node`, whose operands are the `handles` or kNone. Returns whether each handle in
// them is one of those, and each use has a lowering.
bool SurveyBodies(const FuncGraph& graph, const Node& node, absl::Span<const StorageId> handles, Uses& uses);

bool Survey(const FuncGraph& graph, absl::Span<const StorageId> arguments, Uses& uses) {
  absl::flat_hash_map<Port, StorageId> boxes;
  for (int i = 0; i < graph.argument_count(); ++i) boxes[graph.argument(i)] = arguments[i];
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (node.op->role == Role::kArgument) continue;
    std::vector<StorageId> handles;
    for (Port input : node.inputs) handles.push_back(boxes.try_emplace(input, kNone).first->second);
    if (node.op->is_control_flow()) {
      if (!SurveyBodies(graph, node, ControlOp(node).OperandsAmong<StorageId>(handles), uses)) return false;
      for (int i = 0; node.op->role == Role::kWhile && i < std::ssize(handles); ++i) boxes[Port{id, i}] = handles[i];
      continue;
    }
    if (std::ranges::none_of(node.inputs, [&](Port input) { return graph.type(input).is_resource(); })) continue;
    const std::optional<LoanUse> use = handles[0] == kNone ? std::nullopt : UseBy(graph, node);
    if (!use) return false;
    uses[handles[0]] = std::max(uses[handles[0]], *use);
  }
  return true;
}

bool SurveyBodies(const FuncGraph& graph, const Node& node, absl::Span<const StorageId> handles, Uses& uses) {
  if (node.typing == Typing::kDeferred || node.op->role == Role::kCall) return false;
  if (node.op->role == Role::kWhile) {
    const auto changes_handle = [&](const LoopVariable& each) {
      return !each.is_invariant && graph.type(each.initial).is_resource();
    };
    if (std::ranges::any_of(WhileOp(node).variables(), changes_handle)) return false;
  }
  return std::ranges::all_of(node.functions(), [&](const Function& body) {
    return body->effects().is_pure() || Survey(*body, handles, uses);
  });
}

}  // namespace

bool IsVariableOp(const OpDef& op) { return Is(op, "ReadVariableOp") || FindRule(kWrites, op) != nullptr; }

bool Variables::Borrow(const FuncGraph& graph, const Node& loop, const Outputs& inputs) {
  if (!held_.empty() || b_.is_worker() || b_.target().is_standalone) return false;
  std::vector<StorageId> handles;
  std::map<StorageId, Type> types;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Type& type = graph.type(loop.inputs[i]);
    handles.push_back(type.is_resource() ? std::get<Box>(inputs[i]).storage : kNone);
    if (type.is_resource()) types[handles.back()] = type;
  }
  Uses uses;
  if (types.empty() || !SurveyBodies(graph, loop, handles, uses)) return false;
  // No two arguments are one variable, nor are two with different names.
  std::set<std::string> names;
  const auto is_argument = [&](const auto& use) { return std::ranges::count(b_.program().arguments, use.first) > 0; };
  const auto has_own_name = [&](const auto& use) {
    const std::string& name = types[use.first].variable();
    return !name.empty() && names.insert(name).second;
  };
  if (uses.size() > 1 && !std::ranges::all_of(uses, is_argument) && !std::ranges::all_of(uses, has_own_name))
    return false;
  for (const auto& [handle, use] : uses) {
    const Held variable{types[handle], NewBox(b_, types[handle].element()).storage,
                        NewBox(b_, Type::Scalar(kInt32)).storage};
    b_.Emit(HostCall{.kind = HostCall::Kind::kBorrow,
                     .inputs = {{{handle}}},
                     .outputs = {{variable.elements}, {variable.state}},
                     .site = b_.AddSite(),
                     .use = use});
    held_.emplace(handle, variable);
  }
  return !held_.empty();
}

void Variables::Return() {
  HostCall call{.kind = HostCall::Kind::kReturn, .site = b_.AddSite()};
  for (const auto& [handle, variable] : std::exchange(held_, {}))
    call.inputs.insert(call.inputs.end(), {{{variable.elements}}, {{variable.state}}});
  b_.Emit(std::move(call));
}

std::optional<Outputs> Variables::Pass(const Type& handle) {
  const Type& type = handle.element();
  if (!type.is_static() || !HasElements(type)) return std::nullopt;
  const auto known =
      std::ranges::find_if(held_, [&](const auto& each) { return each.second.handle.variable() == handle.variable(); });
  if (known != held_.end())
    return known->second.handle == handle ? std::optional(Outputs{Box{known->first}}) : std::nullopt;
  const Builder::Outside outside(b_, 0);
  const Box box = NewBox(b_, handle);
  passed_.push_back({handle.variable(), type, b_.Add({Storage::Kind::kResult, type.dtype(), type.element_count()})});
  held_.emplace(box.storage, Held{handle, passed_.back().storage, kNone});
  return Outputs{box};
}

void Variables::RequireValue(const Held& variable) {
  if (variable.state == kNone) return;
  const ValueId none = b_.Constant(ConstantOf(kInt32, static_cast<int>(LoanState::kHasNoValue)));
  const int site = b_.AddSite();
  b_.root().sites[site].explain = [message = HasNoValue(variable.handle.variable())](const int64_t* /*details*/) {
    return absl::FailedPreconditionError(message);
  };
  b_.Emit(Check{b_.Apply(kNotEqual, {b_.LoadNow({variable.state}, kInt32), none}), site});
}

void Variables::LowerWrite(const Held& variable, const Node& node, const Outputs& inputs) {
  const WriteRule& rule = *FindRule(kWrites, *node.op);
  if (rule.where != kAll || rule.combine) RequireValue(variable);
  const Dims shape = DimsOf(variable.handle.element());
  Dense updates = std::get<Dense>(inputs.back());
  if (rule.combine == kSub) updates = Map(b_, kNeg, {updates});
  const std::optional<Opcode> combine = rule.combine == kSub ? kAdd : rule.combine;
  if (rule.where == kAll) {
    Write(b_, updates, DenseView({variable.elements}, shape), /*defines=*/false, combine);
  } else {
    const auto& given = std::get<Dense>(inputs[1]);
    Dims coordinates = given->shape;
    if (rule.where == kRows) coordinates.push_back(1);
    updates = BroadcastTo(b_, updates, *ShapeWritten(rule, shape, given->shape));
    ScatterInPlace(b_, {variable.elements}, shape, Reshape(b_, given, coordinates), updates, combine);
  }
  if (variable.state == kNone) return;
  b_.Emit(Store{{variable.state}, b_.Constant(ConstantOf(kInt32, static_cast<int>(LoanState::kIsChanged)))});
}

std::optional<Outputs> Variables::Lower(const FuncGraph& graph, const Node& node, const Outputs& inputs) {
  if (b_.target().is_standalone && !b_.is_worker() && Is(node, "VarHandleOp")) return Pass(node.outputs[0]);
  // The caller passes a value for each.
  if (b_.target().is_standalone && Is(node, "VarIsInitializedOp")) return Outputs{Number(b_, ConstantOf(kBool, 1))};
  const Box* handle = IsVariableOp(*node.op) ? std::get_if<Box>(inputs.data()) : nullptr;
  const auto found = handle ? held_.find(handle->storage) : held_.end();
  if (found == held_.end() || !UseBy(graph, node)) return std::nullopt;
  const Held& variable = found->second;
  if (node.op->has(kWritesVariable)) {
    LowerWrite(variable, node, inputs);
    return Outputs();
  }
  if (!node.attrs.Find(kEarlyReadAttr)) RequireValue(variable);
  const Type& type = variable.handle.element();
  return Outputs{Snapshot(b_, type.dtype(), DimsOf(type), DenseView({variable.elements}, DimsOf(type)))};
}

}  // namespace loopgrad::internal::native
