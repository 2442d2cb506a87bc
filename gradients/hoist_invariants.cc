#include "loopgrad/gradients/hoist_invariants.h"

#include <algorithm>
#include <map>

#include "loopgrad/gradients/implicit.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/polynomial.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/reordering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/lost_gradient.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/may_fail.h"

namespace loopgrad::internal {
namespace {

// A smaller tensor lives in registers, and costs a trip little.
constexpr int64_t kMinElements = 65;

// In the masks of a slice `table[:, i]`.
constexpr int64_t kRowsBit = 1;
constexpr int64_t kColumnsBit = 2;

enum class Fixity : uint8_t { kVarying, kFixed, kFixedAndActive };

bool HasPlainBodies(const Node& node) {
  return node.op->is_control_flow() && node.typing != Typing::kDeferred && !HasCustomGradient(node) &&
         !IsFixedPoint(node);
}

bool IsLarge(const Type& type) {
  return type.is_float() && (!type.is_static() || type.element_count().value() >= kMinElements);
}

// What the column lookup `node` gives, from `columns`, which has them as its rows. An axis of size 1 in front of those
// keeps the axis that an error names.
Tensor ColumnAmong(const Tensor& columns, const Node& node, const Tensors& inputs) {
  if (Is(node, "GatherV2")) return Squeeze(Op("GatherV2", {columns, inputs[1], 1}), 0);
  const Attrs masks = {{"begin_mask", kRowsBit}, {"end_mask", kRowsBit}, {"shrink_axis_mask", kColumnsBit}};
  return Squeeze(Op("StridedSlice", {columns, inputs[1], inputs[2], inputs[3]}, masks), 0);
}

// Whether the node's shapes fit whatever its unknown sizes turn out to be, which is so if they fit for formulas.
bool FitsAnySizes(const FuncGraph& graph, const Node& node) {
  if (node.typing != Typing::kDynamic) return node.typing == Typing::kStatic;
  std::map<int64_t, int> indices;
  const auto as_formula = [&](Dim dim) {
    if (!dim.is_symbol()) return dim;
    const int index = indices.try_emplace(dim.symbol(), indices.size()).first->second;
    return Dim(Polynomial({.index = index, .least = 0, .typical = 1, .most = 1 << 16}));
  };
  std::vector<Type> inputs = graph.types(node.inputs);
  for (Type& input : inputs) input = input.has_rank() ? input.MapDims(as_formula) : input;
  Attrs attrs = node.attrs;
  const absl::StatusOr<Inferred> inferred = InferOutputs(*node.op, inputs, attrs);
  return inferred.ok() && inferred->typing == Typing::kStatic;
}

// One use of a body, and which of its values are the same all through the outermost loop.
class Scope {
 public:
  Scope(const FuncGraph& graph, const std::vector<Fixity>& arguments) : graph_(graph), fixity_(graph.size()) {
    for (int i = 0; i < graph.argument_count(); ++i) fixity_[graph.arguments()[i]] = arguments[i];
    for (NodeId id : graph.Order()) {
      const Node& node = graph.node(id);
      if (node.op->role != Role::kArgument) fixity_[id] = FixityOf(node);
    }
  }

  const FuncGraph& graph() const { return graph_; }

  std::vector<Fixity> OperandsOf(const Node& node) const {
    std::vector<Fixity> operands;
    for (Port operand : ControlOp(node).operands()) operands.push_back(fixity_[operand.node]);
    return operands;
  }

  bool IsWorthHoisting(NodeId id) const {
    const Node& node = graph_.node(id);
    if (fixity_[id] != Fixity::kFixedAndActive || node.op->has(kIdentity) || node.op->has(kReadsShapeOnly))
      return false;
    return std::ranges::any_of(node.inputs, [&](Port input) { return IsLarge(graph_.type(input)); });
  }

  // Whether the node takes one column of such a matrix, and another on each trip.
  bool TakesColumn(NodeId id) const {
    const Node& node = graph_.node(id);
    if (fixity_[id] != Fixity::kVarying || !Is(node, {"GatherV2", "StridedSlice"}) || HasLostGradient(node))
      return false;
    const Type& table = graph_.type(node.inputs[0]);
    if (fixity_[node.inputs[0].node] != Fixity::kFixedAndActive || table.rank() != 2 || !IsLarge(table)) return false;
    const auto values = [&](int i) { return graph_.type(node.inputs[i]).known_values(); };
    const Attrs& attrs = node.attrs;
    if (Is(node, "GatherV2")) {
      return node.outputs[0].rank() == 1 && attrs.Int("batch_dims") == 0 &&
             (values(2) == Sizes{1} || values(2) == Sizes{-1});
    }
    return values(3) == Sizes{1, 1} && attrs.Int("shrink_axis_mask") == kColumnsBit &&
           attrs.Int("new_axis_mask") == 0 &&
           (attrs.Int("ellipsis_mask") == kRowsBit ||
            (attrs.Int("begin_mask") & attrs.Int("end_mask") & kRowsBit) != 0);
  }

 private:
  // The loop may make no trip, so only what cannot fail leaves it. A slice with constant bounds was checked with its
  // shape.
  Fixity FixityOf(const Node& node) const {
    if (node.op->role == Role::kConstant) return Fixity::kFixed;
    if (node.op->role != Role::kOrdinary || !IsPure(node)) return Fixity::kVarying;
    Fixity fixity = Fixity::kFixed;
    for (Port input : node.inputs) {
      if (fixity_[input.node] == Fixity::kVarying) return Fixity::kVarying;
      fixity = std::max(fixity, fixity_[input.node]);
    }
    const auto is_constant = [&](Port input) { return graph_.ConstantAt(input) != nullptr; };
    const bool is_checked_slice = node.op->has(kMovesData) && node.op->cost == Cost::kFree && !node.inputs.empty() &&
                                  std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant);
    if ((MayFail(node) && !is_checked_slice) || !FitsAnySizes(graph_, node)) return Fixity::kVarying;
    const bool has_slope = !node.op->has(kZeroDerivative) && std::ranges::all_of(node.outputs, &Type::is_float);
    return has_slope ? fixity : Fixity::kFixed;
  }

  const FuncGraph& graph_;
  std::vector<Fixity> fixity_;
};

// Those of the arguments of the node's bodies.
std::vector<Fixity> Inside(const Node& node, std::vector<Fixity> operands) {
  for (int i = 0; i < std::ssize(operands) && node.op->role == Role::kWhile; ++i) {
    if (!WhileOp(node).body()->IsInvariant(i)) operands[i] = Fixity::kVarying;
  }
  return operands;
}

bool HasWorkToHoist(const Node& node, const std::vector<Fixity>& operands) {
  if (!HasPlainBodies(node) || std::ranges::count(operands, Fixity::kFixedAndActive) == 0) return false;
  const std::vector<Function> bodies =
      node.op->role == Role::kWhile ? std::vector{WhileOp(node).body()} : node.functions();
  return std::ranges::any_of(bodies, [&](const Function& body) {
    const Scope scope(*body, Inside(node, operands));
    const std::vector<bool> is_needed = body->NeededByResults();
    for (NodeId id = 0; id < body->size(); ++id) {
      const Node& inner = body->node(id);
      if (!is_needed[id]) continue;
      if (scope.IsWorthHoisting(id) || scope.TakesColumn(id)) return true;
      if (inner.op->is_control_flow() && HasWorkToHoist(inner, scope.OperandsOf(inner))) return true;
    }
    return false;
  });
}

// Builds the bodies again. They capture what is hoisted from the graph around the outermost loop.
class Hoister {
 public:
  explicit Hoister(GraphBuilder& outside) : outside_(outside) {}

  // Gives the copy outside of a fixed operand.
  using OutsideOf = absl::FunctionRef<Tensor(int operand)>;

  Tensors Apply(const Node& node, const Tensors& inputs, const std::vector<Fixity>& operands, OutsideOf outside_of) {
    GraphBuilder& here = *Context::Current().graph();
    const std::vector<Fixity> arguments = Inside(node, operands);
    if (node.op->role == Role::kWhile) {
      LoopBuilder loop(here, node.name);
      const WhileOp old(node);
      Tensors in_cond;
      Tensors in_body;
      for (const LoopVariable& variable : old.variables()) {
        const LoopBuilder::Variable added =
            loop.Add(inputs[variable.index], node.outputs[variable.index].WithoutSymbols(),
                     old.body()->node(variable.in_body.node).name);
        in_cond.push_back(added.in_cond);
        in_body.push_back(added.in_body);
      }
      const std::vector<Fixity> none(arguments.size(), Fixity::kVarying);
      loop.SetCondition(Walk(*loop.cond(), {*old.cond(), none}, in_cond, outside_of)[0]);
      loop.SetNext({.first = 0}, Walk(*loop.body(), {*old.body(), arguments}, in_body, outside_of));
      Attrs attrs = node.attrs;
      attrs.Erase("cond");
      attrs.Erase("body");
      Tensors outputs = loop.Finish(attrs).all(std::ssize(inputs));
      outputs.resize(inputs.size());
      return outputs;
    }
    const absl::Span<const Tensor> given = ControlOp(node).OperandsAmong<Tensor>(inputs);
    std::vector<std::shared_ptr<GraphBuilder>> branches;
    for (const Function& old : node.functions()) {
      GraphBuilder& branch = *branches.emplace_back(GraphBuilder::Create(old->name(), &here));
      const absl::Status status = branch.AddResults(Walk(branch, {*old, arguments}, given, outside_of));
      if (!status.ok()) return {Tensor(status)};
    }
    const Tensors selector(inputs.begin(), inputs.end() - std::ssize(given));
    return ApplyBranches(node.op->role, here, branches, selector, node.name, node.location).all();
  }

 private:
  Tensors Walk(GraphBuilder& into, const Scope& scope, absl::Span<const Tensor> arguments, OutsideOf outside_of) {
    const FuncGraph& graph = scope.graph();
    Rewriter outside(graph, Rewriter::ControlEdges::kDrop);
    const auto copy_outside = [&](NodeId root) {
      const Context context(&outside_);
      for (std::vector<NodeId> pending = {root}; !pending.empty();) {
        const NodeId id = pending.back();
        const auto is_missing = [&](Port input) { return !outside.At({input})[0].defined(); };
        const Ports& inputs = graph.node(id).inputs;
        if (const auto* input = std::ranges::find_if(inputs, is_missing); input != inputs.end()) {
          pending.push_back(input->node);
          continue;
        }
        pending.pop_back();
        if (!is_missing({id, 0})) continue;
        const std::optional<int> argument = graph.ArgumentIndex(id);
        const Tensors copies =
            argument ? Tensors{outside_of(*argument)} : CopyNode(id, graph.node(id), outside.At(inputs));
        for (int i = 0; i < std::ssize(graph.node(id).outputs); ++i)
          outside.Bind({id, i}, copies[std::min<size_t>(i, copies.size() - 1)]);
      }
    };
    const auto rule = [&](NodeId id, const Node& node, const Tensors& inputs) {
      if (node.op->is_control_flow() && HasWorkToHoist(node, scope.OperandsOf(node))) {
        return Apply(node, inputs, scope.OperandsOf(node), [&](int i) {
          const Port operand = ControlOp(node).operands()[i];
          copy_outside(operand.node);
          return outside.At({operand})[0];
        });
      }
      if (scope.TakesColumn(id)) {
        copy_outside(node.inputs[0].node);
        return Tensors{ColumnAmong(ColumnsOf(outside.At({node.inputs[0]})[0]), node, inputs)};
      }
      if (!scope.IsWorthHoisting(id)) return CopyNode(id, node, inputs);
      copy_outside(id);
      Tensors outputs;
      for (int i = 0; i < std::ssize(node.outputs); ++i) outputs.push_back(outside.At({Port{id, i}})[0]);
      return outputs;
    };
    const Context context(&into);
    Rewriter inside(graph);
    inside.BindArguments(arguments);
    const absl::Status status = inside.Visit(graph.Order(), rule);
    return status.ok() ? inside.At(graph.results()) : Tensors(graph.results().size(), Tensor(status));
  }

  // All lookups in one table share this, and so one cotangent.
  Tensor ColumnsOf(const Tensor& table) {
    if (!table.ok()) return table;
    const Context context(&outside_);
    Tensor& columns = columns_[outside_.SkipIdentities(PortOf(table))];
    if (!columns.defined()) columns = ExpandDims(Transpose(table), 0);
    return columns;
  }

  GraphBuilder& outside_;
  std::map<Port, Tensor> columns_;
};

}  // namespace

Function HoistInvariants(const Node& loop, absl::Span<const Type> inputs, const std::vector<bool>& is_active) {
  std::vector<Fixity> operands;
  for (bool active : is_active) operands.push_back(active ? Fixity::kFixedAndActive : Fixity::kFixed);
  if (!HasWorkToHoist(loop, operands)) return nullptr;
  const auto function = Trace(loop.name, nullptr, inputs, [&](const Tensors& given) {
    return Hoister(*Context::Current().graph()).Apply(loop, given, operands, [&](int i) { return given[i]; });
  });
  return function.ok() ? (*function)->Finish() : nullptr;
}

}  // namespace loopgrad::internal
