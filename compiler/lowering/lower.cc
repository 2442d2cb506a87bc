#include "loopgrad/compiler/lowering/lower.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "loopgrad/compiler/lowering/assertions.h"
#include "loopgrad/compiler/lowering/control_flow.h"
#include "loopgrad/compiler/lowering/independent_loops.h"
#include "loopgrad/compiler/lowering/library_calls.h"
#include "loopgrad/compiler/lowering/list_ops.h"
#include "loopgrad/compiler/lowering/list_plan.h"
#include "loopgrad/compiler/lowering/movement.h"
#include "loopgrad/compiler/lowering/orders.h"
#include "loopgrad/compiler/lowering/random_ops.h"
#include "loopgrad/compiler/lowering/rounding.h"
#include "loopgrad/compiler/lowering/systems.h"
#include "loopgrad/compiler/lowering/tensor_ops.h"
#include "loopgrad/compiler/lowering/worker_lists.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/linalg/product_nodes.h"

namespace loopgrad::internal::native {
namespace {

// Whether a tensor with several users is better evaluated once. A few cheap ops and loads cost less than storing it,
// unless it `is_moved`.
bool IsWorthSharing(const Dense& x, bool is_moved) {
  if (!IsComputed(x)) return false;
  int cost = 0;
  std::set<StorageId> streams;
  for (const Term& term : x->formula) {
    const bool is_broadcast =
        term.has_view() && std::ranges::count(term.view.strides, 0) > std::ranges::count(x->shape, 1);
    const bool is_in_cache = term.operation.code == Opcode::kLoad && term.operands.empty() && !is_broadcast &&
                             !streams.insert(term.view.start.storage).second;
    cost += is_broadcast || is_in_cache || IsSeam(x->formula, term) ? 0 : CostOf(term.operation.code);
  }
  return cost > (is_moved ? 2 : 5);
}

// The nodes in their order, but with each push on a loop's own list right after the value that it stores. That value
// then need not outlast the state that it is updated into.
std::vector<NodeId> PushesFirst(const FuncGraph& graph) {
  std::vector<NodeId> after(graph.size());  // The node whose place each takes in the order.
  std::iota(after.begin(), after.end(), 0);
  std::vector<NodeId> order = after;
  std::vector<int> uses(graph.size());
  for (NodeId id : order) {
    for (Port input : graph.node(id).inputs) ++uses[input.node];
  }
  for (NodeId id : order) {
    const Node& node = graph.node(id);
    if (!Is(node, "TensorListPushBack") || uses[node.inputs[0].node] != 1) continue;
    if (graph.node(node.inputs[0].node).op->role == Role::kArgument) after[id] = after[node.inputs[1].node];
  }
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return after[id]; });
  return order;
}

std::vector<std::optional<Type>> ItemsOfRawLists(const Outputs& values) {
  std::vector<std::optional<Type>> items;
  for (const Lowered& value : values) {
    const auto* list = std::get_if<RawList>(&value);
    items.push_back(list ? std::optional(Type::Tensor(list->dtype, list->item)) : std::nullopt);
  }
  return items;
}

bool LacksStaticSizes(const FuncGraph& graph, const Node& node) {
  const auto has_formula = [](const Type& type) { return std::ranges::any_of(type.dims(), &Dim::is_formula); };
  const auto depends_on_data = [](const Type& type) { return type.is_tensor() && !type.is_fixed(); };
  const std::vector<Type> inputs = graph.types(node.inputs);
  return (HasLowering(*node.op) || node.op->expand) && std::ranges::none_of(inputs, depends_on_data) &&
         (std::ranges::any_of(inputs, has_formula) || std::ranges::any_of(node.outputs, has_formula));
}

// Lowers one function, which is a whole program's or a worker's trip.
class Lowering {
 public:
  // `result` hears of the fallbacks and the loops, and `status` of what cannot be lowered.
  Lowering(Builder& b, const FuncGraph& function, const Outputs& arguments, LoweredFunction& result,
           absl::Status& status)
      : b_(b),
        function_(function),
        arguments_(arguments),
        lists_(function, ItemsOfRawLists(arguments)),
        worker_lists_(b, function, lists_, arguments),
        variables_(b),
        rounding_(function),
        result_(result),
        status_(status) {}

  Outputs Run() {
    Outputs arguments = arguments_;
    // A list that is raw outside a worker may have to be boxed in it. That takes the host, and so rules the worker out.
    for (int i = 0; i < function_.argument_count(); ++i) {
      if (!std::holds_alternative<RawList>(arguments[i]) || lists_.ItemOf(function_, function_.argument(i))) continue;
      arguments[i] = NewBox(b_);
      b_.Emit(HostCall{.kind = HostCall::Kind::kBox});
    }
    return LowerGraph(function_, arguments);
  }

  const Variables& variables() const { return variables_; }

 private:
  // One use of a graph.
  struct Scope {
    const FuncGraph& graph;
    std::vector<Outputs> values;
    absl::flat_hash_map<Port, std::vector<NodeId>> users;  // kNoNode for a result.
    // For a sum, the matrix product that is lowered with it.
    absl::flat_hash_map<NodeId, NodeId> fused_products;

    Outputs At(absl::Span<const Port> ports) const {
      Outputs found;
      for (Port port : ports) found.push_back(values[port.node][port.index]);
      return found;
    }
  };

  Outputs LowerGraph(const FuncGraph& graph, const Outputs& arguments) {
    Scope scope{graph, std::vector<Outputs>(graph.size())};
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (Port input : graph.node(id).inputs) {
        std::vector<NodeId>& users = scope.users[input];
        if (users.empty() || users.back() != id) users.push_back(id);
      }
    }
    for (Port result : graph.results()) scope.users[result].push_back(kNoNode);
    for (int i = 0; i < graph.argument_count(); ++i) scope.values[graph.arguments()[i]] = {arguments[i]};
    for (NodeId id : PushesFirst(graph)) {
      if (graph.node(id).op->role == Role::kArgument) continue;
      if (const std::optional<NodeId> sum = SumToFuseWith(scope, id)) {
        scope.fused_products[*sum] = id;
        continue;
      }
      b_.nodes().push_back(&graph.node(id));
      scope.values[id] = LowerNode(scope, id);
      b_.nodes().pop_back();
      for (int i = 0; i < std::ssize(scope.values[id]); ++i) {
        const auto* x = std::get_if<Dense>(&scope.values[id][i]);
        if (x && scope.users[Port{id, i}].size() > 1 && IsWorthSharing(*x, IsMoved(scope, {id, i}, (*x)->size())))
          Materialize(b_, *x);
      }
    }
    return scope.At(graph.results());
  }

  // Whether a product or a transpose uses a tensor of `size`, or more than two slices that each take most of it. Those
  // would repeat its loads across the rows, or once for each shift.
  static bool IsMoved(const Scope& scope, Port port, Dim size) {
    int shifts = 0;
    for (NodeId id : scope.users.at(port)) {
      if (id == kNoNode) continue;
      const Node& user = scope.graph.node(id);
      if (IsMatrixProduct(user) || Is(user, "Transpose")) return true;
      if (!Is(user, {"StridedSlice", "Slice"}) || !user.outputs[0].is_fixed()) continue;
      if (2 * user.outputs[0].element_count().typical() > size.typical()) ++shifts;
    }
    return shifts > 2;
  }

  // Whether the node is what a TensorOp must be. Only integers that are no data may be empty, as a scalar's shape is.
  static bool IsTensorOp(const FuncGraph& graph, const Node& node) {
    const auto has_elements = [](const Type& type) { return IsDenseType(type) && type.element_count() != 0; };
    if (node.op->is_control_flow() || node.op->original || node.typing == Typing::kDeferred) return false;
    if (node.outputs.size() != 1 || !has_elements(node.outputs[0])) return false;
    if (node.inputs.empty()) return false;
    if (!has_elements(graph.type(node.inputs[0])) && !Is(node, "StridedSliceGrad")) return false;
    return std::ranges::all_of(node.inputs, [&](Port input) {
      const Type& type = graph.type(input);
      return type.is_float() ? has_elements(type) : IsDenseType(type);
    });
  }

  // The input of a sum that does not come from the node `term`.
  static Port OtherTerm(const Node& sum, NodeId term) { return sum.inputs[sum.inputs[0].node == term ? 1 : 0]; }

  // For a matrix product that is only added to something, that sum. The two become one Product with an addend.
  static std::optional<NodeId> SumToFuseWith(const Scope& scope, NodeId id) {
    const FuncGraph& graph = scope.graph;
    const Node& product = graph.node(id);
    if (!IsMatrixProduct(product) || !IsTensorOp(graph, product)) return std::nullopt;
    const auto users = scope.users.find(Port{id, 0});
    if (users == scope.users.end() || users->second.size() != 1 || users->second[0] == kNoNode) return std::nullopt;
    const Node& sum = graph.node(users->second[0]);
    if (!Is(sum, "AddV2") || !IsTensorOp(graph, sum) || !sum.outputs[0].SameShape(product.outputs[0]))
      return std::nullopt;
    // Of two products, the later takes the earlier as its addend.
    const NodeId other = OtherTerm(sum, id).node;
    if (other >= id && IsMatrixProduct(graph.node(other))) return std::nullopt;
    return users->second[0];
  }

  // Null if no rule covers this use of the op.
  Dense LowerTensorOp(const Scope& scope, NodeId id, const Dense& addend = nullptr) {
    const Node& node = scope.graph.node(id);
    const auto dense = [&](Port port) { return std::get<Dense>(scope.values[port.node][port.index]); };
    if (const auto product = scope.fused_products.find(id); product != scope.fused_products.end()) {
      return LowerTensorOp(scope, product->second, dense(OtherTerm(node, product->second)));
    }
    const bool may_fuse = IsFloat(node.outputs[0].dtype()) && rounding_.MayFuse(scope.graph, id);
    TensorOp op{.b = b_, .graph = scope.graph, .node = node, .may_fuse = may_fuse, .addend = addend};
    for (Port input : node.inputs) op.inputs.push_back(dense(input));
    if (IsWindowOp(*node.op)) return LowerWindowOp(op);
    return IsArrayOp(*node.op) ? LowerArrayOp(op) : LowerMathOp(op);
  }

  Outputs LowerNode(const Scope& scope, NodeId id) {
    const FuncGraph& graph = scope.graph;
    const Node& node = graph.node(id);
    if (node.op->role == Role::kConstant) {
      Values values;
      if (Evaluate(node, {}, nullptr, values).ok()) {
        if (IsDenseType(node.outputs[0])) return {FromConstant(b_, values[0].array())};
        return {ConstantBox(b_, values[0])};
      }
    }
    if (node.op == &SizesOp()) {
      const Type& type = node.outputs[0];
      return {FromInts(b_, type.dtype(), DimsOf(type), *type.values())};
    }
    if (IsTensorOp(graph, node)) {
      if (const Dense result = LowerTensorOp(scope, id)) return {result};
    }
    const Outputs inputs = scope.At(node.inputs);
    if (node.op->is_control_flow()) return LowerControlFlow(graph, id, inputs);
    if (std::optional<Outputs> taped = worker_lists_.Lower(graph, id, inputs)) return *std::move(taped);
    if (const Type* item = RawListItem(graph, id)) {
      // ListPlan leaves a list raw only if all of its ops have rules.
      return Typed(FindListRule(*node.op)->lower({b_, node, inputs, *item}), node);
    }
    if (std::optional<Outputs> outputs = variables_.Lower(graph, node, inputs)) return *std::move(outputs);
    if (Is(node, "Assert") && graph.type(node.inputs[0]).rank() == 0) {
      LowerAssert(b_, node, inputs);
      return {};
    }
    if (const Dense numbers = IsRandomOp(*node.op) ? LowerRandomOp(b_, node, inputs) : nullptr) return {numbers};
    if (std::optional<Outputs> pair = LowerOpOfTwoResults(node, inputs)) return *std::move(pair);
    if (std::optional<Outputs> outputs = LowerLibraryCall(b_, graph, node, inputs)) return *std::move(outputs);
    // A worker that calls a kernel is thrown away.
    if (!b_.is_worker())
      result_.fallbacks.push_back({node.name, node.op_name(), b_.in_loop(), LacksStaticSizes(graph, node)});
    return CallKernel(b_, node, inputs);
  }

  std::optional<Outputs> LowerOpOfTwoResults(const Node& node, const Outputs& inputs) {
    if (!Is(node, {"TopKV2", "LogMatrixDeterminant"}) || node.typing != Typing::kStatic) return std::nullopt;
    const auto* x = std::get_if<Dense>(inputs.data());
    if (x == nullptr || (*x)->size() == 0 || node.outputs[0].element_count() == 0) return std::nullopt;
    return Is(node, "TopKV2") ? Largest(b_, *x, node.outputs[0].dims().back().most(), node.outputs[1].dtype())
                              : LogDeterminants(b_, *x);
  }

  // The type of the items of the raw list that a node takes or makes; null if there is none.
  const Type* RawListItem(const FuncGraph& graph, NodeId id) const {
    const Node& node = graph.node(id);
    const Type* taken = node.inputs.empty() ? nullptr : lists_.ItemOf(graph, node.inputs[0]);
    return taken ? taken : lists_.ItemOf(graph, {id, 0});
  }

  // The outputs in the forms that their types call for.
  Outputs Typed(Outputs outputs, const Node& node) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (IsDenseType(node.outputs[i])) {
        outputs[i] = AsDense(b_, outputs[i], node.outputs[i]);
      } else if (std::holds_alternative<Dense>(outputs[i])) {
        outputs[i] = AsBox(b_, outputs[i]);
      }
    }
    return outputs;
  }

  Outputs LowerControlFlow(const FuncGraph& graph, NodeId id, const Outputs& inputs) {
    const Node& node = graph.node(id);
    if (node.typing == Typing::kDeferred || node.op->role == Role::kCall) {
      status_.Update(InvalidArgument(node.Describe(), ": its bodies do not fit its inputs"));
      return CallKernel(b_, node, {});
    }
    if (node.op->role == Role::kWhile && !b_.is_gang()) {
      const auto lower_trip = [&](Builder& worker, const FuncGraph& trip, const Outputs& arguments) {
        return Lowering(worker, trip, arguments, result_, status_).Run();
      };
      if (auto outputs = LowerIndependentLoop(b_, graph, node, inputs, lower_trip, result_.loops))
        return *std::move(outputs);
    }
    std::vector<Representation> representations;
    for (int i = 0; i < std::ssize(node.outputs); ++i)
      representations.emplace_back(b_, node.outputs[i], worker_lists_.FormOf(graph, {id, i}),
                                   IsUpdatedByIndex(graph, {id, i}));
    const auto lower_body = [&](const FuncGraph& body, const Outputs& arguments) {
      return LowerGraph(body, arguments);
    };
    const ControlFlowOp op{b_, node, inputs, representations, lower_body};
    if (node.op->role != Role::kWhile) return LowerBranches(op);
    const bool borrows = variables_.Borrow(graph, node, inputs);
    Outputs outputs = LowerLoop(op);
    if (borrows) variables_.Return();
    return outputs;
  }

  Builder& b_;
  const FuncGraph& function_;
  const Outputs& arguments_;
  ListPlan lists_;
  WorkerLists worker_lists_;
  Variables variables_;
  Rounding rounding_;
  LoweredFunction& result_;
  absl::Status& status_;
};

StorageId External(Builder& b, Storage::Kind kind, const Type& type) {
  return IsDenseType(type) ? b.Add({kind, type.dtype(), type.element_count()}) : NewBox(b, type).storage;
}

}  // namespace

absl::StatusOr<LoweredFunction> Lower(const FuncGraph& function, const Target& target) {
  LoweredFunction lowered{.program = {.target = target, .sizes = SizeSourcesOf(function)}};
  Program& program = lowered.program;
  program.target.size_count = static_cast<int>(program.sizes.size());
  Builder b(program, MaxSmallFor(function, target));
  Outputs arguments;
  for (const Type& type : function.argument_types()) {
    const StorageId storage = program.arguments.emplace_back(External(b, Storage::Kind::kArgument, type));
    arguments.push_back(IsDenseType(type) ? Lowered(FromMemory(b, type.dtype(), DimsOf(type), {storage}))
                                          : Box{storage});
  }
  absl::Status status;
  Lowering lowering(b, function, arguments, lowered, status);
  const Outputs results = lowering.Run();
  LG_RETURN_IF_ERROR(status);
  for (size_t i = 0; i < results.size(); ++i) {
    const Type& type = function.type(function.results()[i]);
    const StorageId storage = program.results.emplace_back(External(b, Storage::Kind::kResult, type));
    if (IsDenseType(type) && b.IsSmall(DimsOf(type))) {
      Write(b, AsDense(b, results[i], type), DenseView({storage}, DimsOf(type)), /*defines=*/true);
    } else {
      const Representation representation(b, type);
      representation.Move(representation.Flatten(results[i]), storage);
    }
  }
  lowered.variables = lowering.variables().passed();
  for (const PassedVariable& variable : lowered.variables) program.results.push_back(variable.storage);
  return lowered;
}

bool HasLowering(const OpDef& op) {
  return op.role == Role::kConstant || op.is_control_flow() || IsArrayOp(op) || IsMathOp(op) || FindListRule(op) ||
         IsRandomOp(op) || IsWindowOp(op) || IsVariableOp(op) || op.library_call ||
         Is(op, {"Assert", "TopKV2", "LogMatrixDeterminant"});
}

}  // namespace loopgrad::internal::native
