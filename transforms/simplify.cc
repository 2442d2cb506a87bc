#include "loopgrad/transforms/simplify.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "absl/hash/hash.h"
#include "loopgrad/graph/abandonment.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/may_fail.h"
#include "loopgrad/transforms/schedule.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal {
namespace {

// Folding may grow constants up to this size. Beyond it, computing a tensor is cheaper than keeping it.
constexpr int64_t kMaxGrownConstant = 64;
// A mask that is made from constants, such as the triangle of the pairs of points, takes few steps.
constexpr int kMaxMaskSteps = 32;
constexpr int64_t kMaxMaskElements = int64_t{1} << 22;
constexpr double kMaxFloatRange = 1 << 24;

// A graph that is being built, inside those before it on the stack.
struct Level {
  GraphBuilder* graph;
  const Node* loop;  // Whose condition or body it is, if any.
  absl::flat_hash_map<size_t, std::vector<NodeId>> by_hash;
};

// Constants travel as eager tensors, and become nodes in whichever graph uses them.
class Simplifier {
 public:
  explicit Simplifier(const Replacement& replace) : replace_(replace) {}

  absl::StatusOr<Function> Run(const FuncGraph& function) {
    const std::shared_ptr<GraphBuilder> graph = GraphBuilder::Create(function.name());
    Tensors arguments;
    for (NodeId id : function.arguments()) {
      arguments.push_back(TensorAt(*graph, graph->AddArgument(function.type({id, 0}), function.node(id).name)));
    }
    LG_RETURN_IF_ERROR(graph->AddResults(WalkInto(*graph, /*loop=*/nullptr, function, arguments)));
    LG_RETURN_IF_ERROR(graph->status());
    return graph->Finish();
  }

 private:
  Tensors WalkInto(GraphBuilder& graph, const Node* loop, const FuncGraph& function,
                   absl::Span<const Tensor> arguments) {
    Context context(&graph);
    context.orders_state = false;
    levels_.push_back({&graph, loop});
    Tensors results = Walk(function, arguments, "");
    levels_.pop_back();
    return results;
  }

  // Emits the nodes of `function`, with `prefix` before their names. If `owner` is given they all take its name.
  Tensors Walk(const FuncGraph& function, absl::Span<const Tensor> arguments, const std::string& prefix,
               const Node* owner = nullptr) {
    const auto rule = [&](NodeId /*id*/, const Node& original, const Tensors& inputs) {
      if (const absl::Status wanted = CheckNotAbandoned(); !wanted.ok()) return Tensors{Tensor(wanted)};
      Node node = original;
      node.name = owner ? owner->name : prefix + node.name;
      if (owner) node.location = owner->location;
      node.control_inputs.clear();
      Tensors outputs = Visit(node, inputs);
      if (ScattersIntoNothing(node, inputs)) return outputs;
      for (Tensor& output : outputs) output = AsConstantIfKnown(output);
      return outputs;
    };
    Rewriter rewriter(function, Rewriter::ControlEdges::kDrop);
    rewriter.BindArguments(arguments);
    const absl::Status status = rewriter.Visit(ReadsBeforeUpdates(function), rule);
    return status.ok() ? rewriter.At(function.results()) : Tensors(function.results().size(), Fail(status));
  }

  // What is a formula of run-time sizes no longer needs the tensor whose shape it came from.
  Tensor AsConstantIfKnown(const Tensor& value) {
    if (!GraphOf(value)) return value;
    const Type type = TypeOf(value);
    const std::optional<Dims> fixed = type.is_tensor() ? type.fixed_values() : std::nullopt;
    if (!fixed) return value;
    if (const std::optional<Sizes> known = KnownSizes(*fixed))
      return EagerTensor(Array::FromInts(type.dtype(), type.sizes(), *known));
    return EmitAt(0, {.name = "sizes", .op = &SizesOp(), .attrs = SizesAttrs(type, *fixed)}, {})[0];
  }

  Tensors Visit(const Node& node, const Tensors& inputs) {
    if (node.op->has(kIdentity)) return inputs;
    if (const auto* value = node.attrs.FindAs<Array>("value"); value && node.op->role == Role::kConstant) {
      return {EagerTensor(*value)};
    }
    if (const Function replacement = replace_ ? replace_(node, TypesOf(inputs)) : nullptr) {
      return Walk(*replacement, inputs, "", &node);
    }
    if (node.op->role == Role::kCall) return Walk(*node.functions()[0], inputs, node.name + "/");
    if (node.op->role == Role::kWhile) return VisitLoop(node, inputs);
    if (node.op->is_control_flow()) return VisitBranches(node, inputs);
    if (std::optional<Tensors> expanded = Expand(node, inputs)) return *std::move(expanded);
    return Emit(node, inputs);
  }

  // The expansion is traced apart, so that one which fails leaves the node to fail when it runs.
  std::optional<Tensors> Expand(const Node& node, const Tensors& inputs) {
    if (!node.op->expand) return std::nullopt;
    // The seed behind a key of random numbers can be seen only here.
    if (node.op->kernel && node.op->has(kZeroDerivative) && inputs.size() > 3 && inputs[1].dtype() == kUInt64) {
      Tensors outputs = node.op->expand(ExpandContext(inputs, node.attrs));
      return FirstError(outputs).ok() ? std::optional(std::move(outputs)) : std::nullopt;
    }
    const auto expansion = Trace("", nullptr, TypesOf(inputs), [&](Tensors arguments) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (ValueOf(inputs[i])) arguments[i] = inputs[i];
      }
      return node.op->expand(ExpandContext(arguments, node.attrs));
    });
    if (!expansion.ok()) return std::nullopt;
    return Walk(**expansion, inputs, "", &node);
  }

  // An invariant is no variable of the new loop, which captures it instead.
  Tensors VisitLoop(const Node& node, const Tensors& inputs) {
    const WhileOp old(node);
    if (KnownTrips(node, TypesOf(inputs)) == 0 && !old.cond()->effects().has_effects) return inputs;
    std::vector<LoopVariable> varying = old.variables();
    std::erase_if(varying, [](const LoopVariable& variable) { return variable.is_invariant; });
    LoopBuilder loop(*levels_.back().graph, node.name);
    Tensors in_cond = inputs;
    Tensors in_body = inputs;
    for (const LoopVariable& variable : varying) {
      const int i = variable.index;
      const LoopBuilder::Variable added =
          loop.Add(inputs[i], node.outputs[i].WithoutSymbols(), old.body()->node(variable.in_body.node).name);
      in_cond[i] = added.in_cond;
      in_body[i] = added.in_body;
    }
    loop.SetCondition(WalkInto(*loop.cond(), &node, *old.cond(), in_cond)[0]);
    const Tensors next = WalkInto(*loop.body(), &node, *old.body(), in_body);
    for (int k = 0; k < std::ssize(varying); ++k) loop.SetNext(k, next[varying[k].index]);
    const Results results = loop.Finish();
    Tensors outputs = inputs;
    for (int k = 0; k < std::ssize(varying); ++k) outputs[varying[k].index] = results[k];
    return outputs;
  }

  Tensors VisitBranches(const Node& node, const Tensors& inputs) {
    const std::vector<Function> branches = node.functions();
    const absl::Span<const Tensor> arguments = ControlOp(node).OperandsAmong<Tensor>(inputs);
    if (const Value* selector = ValueOf(inputs[0])) {
      return Walk(*branches[TakenBranch(node, selector->array())], arguments, node.name + "/");
    }
    GraphBuilder& outer = *levels_.back().graph;
    std::vector<std::shared_ptr<GraphBuilder>> bodies;
    std::vector<Tensors> results;
    for (const Function& branch : branches) {
      bodies.push_back(GraphBuilder::Create(branch->name(), &outer));
      results.push_back(WalkInto(*bodies.back(), /*loop=*/nullptr, *branch, arguments));
    }
    // A result that is one outer tensor in every branch need not pass through them.
    Tensors outputs = results[0];
    std::vector<size_t> varying;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto is_same = [&](const Tensors& other) { return AreOneValue(other[i], outputs[i]); };
      if (branches.size() > 1 && std::ranges::all_of(results, is_same)) continue;
      varying.push_back(i);
      for (size_t b = 0; b < bodies.size(); ++b) {
        const absl::Status status = bodies[b]->AddResults({results[b][i]});
        if (!status.ok()) return {Tensor(status)};
      }
    }
    const Results applied =
        ApplyBranches(node.op->role, outer, bodies, {inputs[0]}, node.name, node.location, CarefulMarkOf(node));
    for (int k = 0; k < std::ssize(varying); ++k) outputs[varying[k]] = applied[k];
    return outputs;
  }

  Tensors Emit(Node node, const Tensors& inputs) {
    Attrs attrs = node.attrs;
    const absl::StatusOr<Inferred> inferred =
        node.op->role == Role::kForeign ? absl::UnknownError("") : InferOutputs(*node.op, TypesOf(inputs), attrs);
    const bool settled = inferred.ok() && inferred->typing == Typing::kStatic && IsPure(node);
    if (settled && !ScattersIntoNothing(node, inputs)) {
      if (const Tensor result = OnEmptyTensors(node, inputs, inferred->outputs); result.defined()) return {result};
      if (std::optional<Tensors> folded = Fold(node, inputs, inferred->outputs)) return *std::move(folded);
    }
    if (settled && Cancels(node, inputs))
      return {Filled(node, EagerTensor(Array::Scalar(inputs[0].dtype(), 0)), inferred->outputs[0])};
    if (inferred.ok() && !inputs.empty() && inferred->outputs.size() == 1) {
      const Tensor same = SameAsResult(node, inputs, settled);
      const Type& output = inferred->outputs[0];
      if (same.defined() && same.dtype() == output.dtype() && output.SameShape(TypeOf(same))) return {same};
    }
    if (inferred.ok() && Is(node, {"TensorListGetItem", "TensorListStack"}) && inferred->outputs[0].is_fixed()) {
      if (const Tensor rows = RowsOfList(inputs[0]); rows.defined()) return ReadRows(std::move(node), rows, inputs[1]);
    }
    if (const Tensor numbers = Is(node, "Range") ? FloatRange(node, inputs) : Tensor(); numbers.defined())
      return {numbers};
    if (Is(node, "ReadVariableOp") && OutermostLevelForRead(inputs[0]) < levels_.size() - 1) {
      return ReadEarly(std::move(node), inputs[0]);
    }
    // The shape that follows from a constant mask is then known, and all that one mask selects have one length.
    if (Is(node, "Where") && inferred.ok()) {
      int steps = kMaxMaskSteps;
      std::optional<Tensors> places = Fold(node, {Evaluated(inputs[0], steps)}, {});
      return places ? *std::move(places) : EmitAt(OutermostLevelFor(inputs), std::move(node), inputs);
    }
    // A broadcast costs nothing where it is used, but would have to be stored to cross into a loop.
    // A new list costs nothing either, and one that is made where it is filled is that trip's own.
    const bool may_move = settled && !MayFail(node, inputs) && !Is(node, {"BroadcastTo", "EmptyTensorList"});
    return EmitAt(may_move ? OutermostLevelFor(inputs) : levels_.size() - 1, std::move(node), inputs);
  }

  // Types know no floats, and so not the length of a Range of them. Undefined unless it can be a constant.
  static Tensor FloatRange(const Node& node, const Tensors& inputs) {
    const auto is_number = [](const Tensor& x) { return ValueOf(x) && IsFloat(x.dtype()) && TypeOf(x).rank() == 0; };
    if (!std::ranges::all_of(inputs, is_number)) return {};
    const auto number = [&](int i) { return ValueOf(inputs[i])->array().DoubleAt(0); };
    const double length = (number(1) - number(0)) / number(2);
    if (std::isnan(length) || length > kMaxFloatRange) return {};
    return Fold(node, inputs, {}).value_or(Tensors(1))[0];
  }

  static bool IsEmpty(const Type& type) { return type.is_static() && type.element_count() == 0; }

  static bool IsScatter(const Node& node) {
    return Is(node, {"TensorScatterUpdate", "TensorScatterAdd", "TensorScatterMin", "TensorScatterMax"});
  }

  // Its result is known, but it must fail if it runs.
  static bool ScattersIntoNothing(const Node& node, const Tensors& inputs) {
    return IsScatter(node) && IsEmpty(TypeOf(inputs[0])) && !IsEmpty(TypeOf(inputs[2]));
  }

  // The result of an op that makes or takes an empty tensor, and so needs no work; else undefined.
  Tensor OnEmptyTensors(const Node& node, const Tensors& inputs, const Types& outputs) {
    if (outputs.size() != 1 || !outputs[0].is_static()) return {};
    const Type& result = outputs[0];
    if (IsEmpty(result)) return EagerTensor(*Array::Zeros(result.dtype(), result.sizes()));
    const auto is_empty = [](const Tensor& x) { return IsEmpty(TypeOf(x)); };
    if (IsScatter(node)) return is_empty(inputs[2]) ? inputs[0] : Tensor();
    if (Is(node, "ConcatV2") && std::ranges::any_of(inputs, is_empty)) {
      Tensors rest = inputs;
      std::erase_if(rest, is_empty);
      Node shorter = node;
      shorter.inputs.resize(rest.size());
      return rest.size() == 2 ? rest[0] : Emit(std::move(shorter), rest)[0];
    }
    const bool sums_nothing = (Is(node, {"Sum", "MatMul", "BatchMatMulV2"}) && is_empty(inputs[0])) ||
                              (Is(node, "StridedSliceGrad") && is_empty(inputs[4]));
    if (!sums_nothing && !(Is(node, "PadV2") && is_empty(inputs[0]))) return {};
    return Filled(node, sums_nothing ? EagerTensor(Array::Scalar(result.dtype(), 0)) : inputs[2], result);
  }

  Tensor Filled(const Node& node, const Tensor& fill, const Type& type) {
    return Emit({.name = node.name, .op = &OpNamed("BroadcastTo"), .inputs = Ports(2)}, {fill, FixedShape(type)})[0];
  }

  static bool AreOneValue(const Tensor& a, const Tensor& b) {
    return GraphOf(a) && GraphOf(a) == GraphOf(b) && PortOf(a) == PortOf(b);
  }

  static bool Cancels(const Node& node, const Tensors& inputs) {
    return Is(node, "Sub") && node.attrs.Find(kOfFiniteAttr) && AreOneValue(inputs[0], inputs[1]) &&
           TypeOf(inputs[0]).is_fixed();
  }

  // The tensor of fixed shape that `list` was made from; undefined if there is none.
  static Tensor RowsOfList(const Tensor& list) {
    GraphBuilder* graph = GraphOf(list);
    const Node* maker = graph ? &graph->node(PortOf(list).node) : nullptr;
    if (maker == nullptr || !Is(*maker, "TensorListFromTensor") || maker->typing == Typing::kDeferred) return {};
    return graph->type(maker->inputs[0]).is_fixed() ? TensorAt(*graph, maker->inputs[0]) : Tensor();
  }

  // What `read` gives for a list of `rows`, without the list.
  Tensors ReadRows(Node read, const Tensor& rows, const Tensor& index) {
    if (Is(read, "TensorListStack")) return {rows};
    const Tensor scalar =
        Emit({.name = read.name, .op = &OpNamed("Reshape"), .inputs = Ports(2)}, {index, IntVector({})})[0];
    read.op = &OpNamed("GatherV2");
    read.attrs = {{"batch_dims", int64_t{0}}};
    return Emit(std::move(read), {rows, scalar, IntScalar(0)});
  }

  // The read leaves the loops that do not write its variable. They may make no trip, so only what stays in its place
  // may fail for want of a value.
  Tensors ReadEarly(Node read, const Tensor& handle) {
    const size_t depth = OutermostLevelForRead(handle);
    // The handles that a whole function is given are those of eager variables, which always have a value.
    const bool has_value =
        GraphOf(handle) == levels_[0].graph && levels_[0].graph->node(PortOf(handle).node).op->role == Role::kArgument;
    if (!has_value && !read.attrs.Find(kEarlyReadAttr)) {
      const Node test{.name = read.name, .op = &OpNamed("VarIsInitializedOp"), .inputs = read.inputs};
      const Tensor message = EagerTensor(ForeignValue{kString, HasNoValue(TypeOf(handle).variable())});
      ApplyToTensors(OpNamed("Assert"), {EmitAt(depth, test, {handle})[0], message}, {}, read.name, read.location);
      read.attrs.Set(kEarlyReadAttr, true);
    }
    return EmitAt(depth, std::move(read), {handle});
  }

  Tensors EmitAt(size_t depth, Node node, const Tensors& inputs) {
    Level& level = levels_[depth];
    for (size_t i = 0; i < inputs.size(); ++i) node.inputs[i] = PortIn(level, inputs[i]);
    return OutputsOf(*level.graph, AddShared(level, std::move(node)));
  }

  static std::optional<Tensors> Fold(const Node& node, const Tensors& inputs, const Types& outputs) {
    Values values;
    int64_t largest = kMaxGrownConstant;
    for (const Tensor& input : inputs) {
      if (!ValueOf(input)) return std::nullopt;
      values.push_back(*ValueOf(input));
      largest = std::max(largest, values.back().array().size());
    }
    if (std::ranges::any_of(outputs, [&](const Type& type) { return type.element_count().value() > largest; })) {
      return std::nullopt;
    }
    Values results;
    if (!Evaluate(*node.op, node.attrs, absl::MakeSpan(values), nullptr, results).ok()) return std::nullopt;
    Tensors folded;
    for (Value& result : results) folded.push_back(EagerTensor(std::move(result)));
    return folded;
  }

  // `x` as a constant, if it follows from constants in the `steps` that are left, though some were too large to fold.
  static Tensor Evaluated(const Tensor& x, int& steps) {
    GraphBuilder* graph = GraphOf(x);
    if (graph == nullptr) return x;
    const Port port = PortOf(x);
    const Node& node = graph->node(port.node);
    if (node.op->role == Role::kConstant) return EagerTensor(node.attrs.Get<Array>("value"));
    for (const GraphBuilder::Capture& capture : graph->captures()) {
      if (capture.argument == port.node) return Evaluated(TensorAt(*graph->parent(), capture.outer), steps);
    }
    const Type& type = graph->type(port);
    if (--steps < 0 || node.op->role != Role::kOrdinary || !IsPure(node) || node.typing != Typing::kStatic ||
        !type.is_static() || type.element_count().value() > kMaxMaskElements) {
      return x;
    }
    Tensors operands;
    for (Port input : node.inputs) {
      if (!ValueOf(operands.emplace_back(Evaluated(TensorAt(*graph, input), steps)))) return x;
    }
    const std::optional<Tensors> outputs = Fold(node, operands, {});
    return outputs ? (*outputs)[port.index] : x;
  }

  // The input that the node returns unless it broadcasts or casts it; undefined if there is none.
  static Tensor SameAsResult(const Node& node, const Tensors& inputs, bool settled) {
    const OpDef& op = *node.op;
    const auto is_scalar = [&](int i, double number) {
      const Array* constant = ConstantOf(inputs[i]);
      return constant && constant->rank() == 0 && constant->DoubleAt(0) == number;
    };
    if (Is(op, {"Reshape", "BroadcastTo", "Cast"})) return settled ? inputs[0] : Tensor();
    if (Is(op, "SelectV2") && (is_scalar(0, 0) || is_scalar(0, 1))) return inputs[is_scalar(0, 1) ? 1 : 2];
    if ((Is(op, {"Pow", "Mul"})) && is_scalar(1, 1)) return inputs[0];
    if (Is(op, "Sub") && is_scalar(1, 0) && IsInteger(inputs[0].dtype())) return inputs[0];
    if (Is(op, "AddV2") && is_scalar(0, 0) && IsInteger(inputs[0].dtype())) return inputs[1];
    return {};
  }

  // A slice with fixed bounds was checked with its shape.
  static bool MayFail(const Node& node, const Tensors& inputs) {
    const auto is_fixed = [](const Tensor& bound) { return ValueOf(bound) || TypeOf(bound).fixed_values(); };
    const bool is_slice = node.op->has(kMovesData) && node.op->cost == Cost::kFree;
    return internal::MayFail(node) && !(is_slice && std::all_of(inputs.begin() + 1, inputs.end(), is_fixed));
  }

  // Just outside the outermost loop that does not write the variable.
  size_t OutermostLevelForRead(const Tensor& handle) const {
    size_t best = levels_.size() - 1;
    const auto writes = [&](const Function& body) { return body->effects().MayWrite(TypeOf(handle).variable()); };
    for (size_t level = best; level > 0 && levels_[level].graph != GraphOf(handle); --level) {
      if (levels_[level].loop == nullptr) continue;
      if (std::ranges::any_of(levels_[level].loop->functions(), writes)) break;
      best = level - 1;
    }
    return best;
  }

  // Just outside the outermost loop in which `inputs` do not vary. Leaving a branch alone gains nothing.
  size_t OutermostLevelFor(const Tensors& inputs) const {
    size_t best = levels_.size() - 1;
    for (size_t level = best; level > 0; --level) {
      if (std::ranges::count(inputs, levels_[level].graph, GraphOf) > 0) break;
      if (levels_[level].loop) best = level - 1;
    }
    return best;
  }

  static Port PortIn(Level& level, const Tensor& tensor) {
    if (!ValueOf(tensor)) return *level.graph->Import(tensor);
    const Array& array = ValueOf(tensor)->array();
    return {AddShared(level, {.op = &ConstOp(), .attrs = {{"dtype", array.dtype()}, {"value", array}}}), 0};
  }

  static NodeId AddShared(Level& level, Node node) {
    // Two users of one list would make it be copied.
    const bool shareable = IsPure(node) && std::ranges::count(node.outputs, kVariant, &Type::dtype) == 0;
    if (!shareable) return level.graph->AddOrDefer(std::move(node));
    std::vector<NodeId>& candidates = level.by_hash[absl::HashOf(HashOfOpAndValue(node), node.inputs)];
    for (NodeId id : candidates) {
      const Node& other = level.graph->node(id);
      if (other.op == node.op && other.inputs == node.inputs && other.attrs == node.attrs) return id;
    }
    return candidates.emplace_back(level.graph->AddOrDefer(std::move(node)));
  }

  const Replacement& replace_;
  std::deque<Level> levels_;
};

}  // namespace

size_t HashOfOpAndValue(const Node& node) {
  const auto* value = node.attrs.FindAs<Array>("value");
  if (value == nullptr) return absl::HashOf(node.op);
  return absl::HashOf(node.op, absl::string_view(value->data<char>(), std::min<size_t>(value->bytes(), 256)));
}

absl::StatusOr<Function> Simplify(const FuncGraph& function, const Replacement& replace) {
  const SpecializationCache cache;
  return Simplifier(replace).Run(function);
}

}  // namespace loopgrad::internal
