#include "loopgrad/ops/control/bodies.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// Inputs of no known dtype come from foreign nodes; the bodies say what they are.
std::vector<Type> OperandTypes(absl::Span<const Type> operands, const FuncGraph& function) {
  std::vector<Type> types(operands.begin(), operands.end());
  for (int i = 0; i < std::ssize(types) && i < function.argument_count(); ++i) {
    if (types[i].dtype() == kNoDType) types[i] = Type::Any(function.type(function.argument(i)).dtype());
  }
  return types;
}

// Widens `variables` to admit what the body returns. Says whether any changed.
absl::StatusOr<bool> Widen(std::vector<Type>& variables, const Specialized& body) {
  bool changed = false;
  for (size_t i = 0; i < variables.size(); ++i) {
    Type next = body.results[i];
    if (next.dtype() == kNoDType) next = Type::Any(variables[i].dtype());
    if (next.dtype() != variables[i].dtype()) {
      return InvalidArgument("loop variable ", i, " enters as ", variables[i], " but the body returns ", next,
                             " (from ", Quoted(body.function->TensorName(body.function->results()[i])), ")");
    }
    Type joined = Join(variables[i], next);
    changed |= joined != variables[i];
    variables[i] = std::move(joined);
  }
  return changed;
}

absl::Status WhileShape(ShapeContext& c) {
  const Function body = c.attrs().Get<Function>("body");
  if (body->argument_count() != c.input_count() || std::ssize(body->results()) != c.input_count()) {
    return InvalidArgument("has ", c.input_count(), " loop variables, but its body ", Quoted(body->name()), " takes ",
                           body->argument_count(), " and returns ", body->results().size());
  }
  std::vector<Type> variables = OperandTypes(c.inputs(), *body);
  for (int i = 0; i < c.input_count(); ++i) {
    // What is sure to be forgotten is forgotten at once, which saves a round.
    if (!body->IsInvariant(i)) variables[i] = variables[i].WithoutValues();
  }
  const SpecializationCache cache;
  Specialized typed;
  for (bool changed = true; changed;) {
    LG_ASSIGN_OR_RETURN(typed, Specialize(body, variables));
    LG_ASSIGN_OR_RETURN(changed, Widen(variables, typed));
  }
  LG_ASSIGN_OR_RETURN(const Specialized cond, Specialize(c.attrs().Get<Function>("cond"), variables));
  if (cond.results.size() != 1 || (!cond.results[0].is_tensor() && cond.results[0].dtype() != kNoDType)) {
    return InvalidArgument("its condition ", Quoted(cond.function->name()), " must return one tensor");
  }
  c.mutable_attrs().Set("cond", cond.function);
  c.mutable_attrs().Set("body", typed.function);
  c.outputs().assign(variables.begin(), variables.end());
  return absl::OkStatus();
}

// Types each of `branches` for the inputs from `first` on, and joins their results.
absl::Status JoinBranches(ShapeContext& c, int first, absl::Span<Function> branches) {
  if (branches.empty()) return InvalidArgument("has no branch");
  Types& outputs = c.outputs();
  for (size_t b = 0; b < branches.size(); ++b) {
    LG_ASSIGN_OR_RETURN(Specialized typed,
                        Specialize(branches[b], OperandTypes(c.inputs().subspan(first), *branches[b])));
    branches[b] = typed.function;
    if (b == 0) outputs.assign(typed.results.begin(), typed.results.end());
    if (typed.results.size() != outputs.size()) {
      return InvalidArgument("one branch returns ", outputs.size(), " tensors and another ", typed.results.size());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Type& result = typed.results[i];
      if (result.dtype() == kNoDType || outputs[i].dtype() == kNoDType) {
        outputs[i] = Type::Any(std::max(result.dtype(), outputs[i].dtype()));
      } else if (result.dtype() == outputs[i].dtype()) {
        outputs[i] = Join(outputs[i], result);
      } else {
        return InvalidArgument("result ", i, " is ", outputs[i], " in one branch and ", result, " in another");
      }
    }
  }
  return absl::OkStatus();
}

absl::Status IfShape(ShapeContext& c) {
  std::vector<Function> branches = {c.attrs().Get<Function>("then_branch"), c.attrs().Get<Function>("else_branch")};
  LG_RETURN_IF_ERROR(JoinBranches(c, 1, absl::MakeSpan(branches)));
  c.mutable_attrs().Set("then_branch", branches[0]);
  c.mutable_attrs().Set("else_branch", branches[1]);
  return absl::OkStatus();
}

absl::Status CaseShape(ShapeContext& c) {
  if (c.input(0).rank() > 0) return InvalidArgument("its index must be a scalar, but is ", c.input(0));
  auto branches = c.attrs().Get<std::vector<Function>>("branches");
  LG_RETURN_IF_ERROR(JoinBranches(c, 1, absl::MakeSpan(branches)));
  c.mutable_attrs().Set("branches", std::move(branches));
  return absl::OkStatus();
}

absl::Status CallShape(ShapeContext& c) {
  auto function = c.attrs().Get<Function>("f");
  LG_RETURN_IF_ERROR(JoinBranches(c, 0, absl::MakeSpan(&function, 1)));
  c.mutable_attrs().Set("f", std::move(function));
  return absl::OkStatus();
}

// Its inputs are f's arguments and its results' cotangents; its outputs, the arguments' cotangents.
absl::Status SymbolicGradientShape(ShapeContext& c) {
  const auto& function = c.attrs().Get<Function>("f");
  if (c.input_count() != function->argument_count() + std::ssize(function->results())) {
    return InvalidArgument("needs an input for each argument and each result of ", Quoted(function->name()));
  }
  for (const Type& argument : c.inputs().first(function->argument_count())) {
    c.outputs().push_back(argument.is_resource() ? argument.element() : argument.WithoutValues());
  }
  return absl::OkStatus();
}

}  // namespace

void AddControlFlowOps(OpTable& table) {
  table.Add({.name = "While",
             .signature = "input: list(T) -> output: list(T); T in any, cond: func, body: func",
             .cost = Cost::kHeavy,
             .role = Role::kWhile,
             .shape = WhileShape});
  table.Add({.name = "If",
             .signature = "cond: Tcond, input: list(Tin) -> output: list(Tout); Tin in any, then_branch: func, "
                          "else_branch: func",
             .role = Role::kIf,
             .shape = IfShape});
  table.Add(
      {.name = "Case",
       .signature = "branch_index: int32, input: list(Tin) -> output: list(Tout); Tin in any, branches: list(func)",
       .role = Role::kCase,
       .shape = CaseShape});
  table.Add({.name = "StatefulPartitionedCall",
             .signature = "args: list(Tin) -> output: list(Tout); Tin in any, f: func",
             .role = Role::kCall,
             .shape = CallShape});
  table.AddAlias("StatelessWhile", "While");
  table.AddAlias("StatelessIf", "If");
  table.AddAlias("StatelessCase", "Case");
  table.AddAlias("PartitionedCall", "StatefulPartitionedCall");
  // The gradient builder replaces it by a call before it runs or is differentiated.
  table.Add({.name = "SymbolicGradient",
             .signature = "input: list(Tin) -> output: list(Tout); Tin in any, f: func",
             .cost = Cost::kHeavy,
             .shape = SymbolicGradientShape});
}

bool IsTrue(const Array& condition) {
  return condition.rank() == 0 ? condition.DoubleAt(0) != 0 : condition.size() > 0;
}

int TakenBranch(const Node& node, const Array& selector) {
  if (node.op->role == Role::kIf) return IsTrue(selector) ? 0 : 1;
  const int64_t last = std::ssize(node.attrs.Get<std::vector<Function>>("branches")) - 1;
  const int64_t index = selector.size() == 1 ? selector.IntAt(0) : last;
  return static_cast<int>(index < 0 || index > last ? last : index);
}

LoopVariable WhileOp::variable(int i) const {
  return {i, node_.inputs[i], cond()->argument(i), body()->argument(i), body()->results()[i], body()->IsInvariant(i)};
}

std::vector<LoopVariable> WhileOp::variables() const {
  std::vector<LoopVariable> all;
  for (int i = 0; i < std::ssize(node_.inputs); ++i) all.push_back(variable(i));
  return all;
}

Tensors LoopBuilder::Group::Among(const Results& results) const {
  Tensors last;
  for (int i = 0; i < std::ssize(in_body); ++i) last.push_back(results[first + i]);
  return last;
}

LoopBuilder::LoopBuilder(GraphBuilder& outer, std::string name)
    : outer_(outer.shared_from_this()),
      loop_{.name = std::move(name), .op = &OpNamed("While")},
      cond_(GraphBuilder::Create(loop_.name + "_cond", &outer)),
      body_(GraphBuilder::Create(loop_.name + "_body", &outer)) {}

LoopBuilder::LoopBuilder(GraphBuilder& outer, const Node& loop, Tensors initial)
    : outer_(outer.shared_from_this()),
      loop_(loop),
      cond_(GraphBuilder::CopyOf(*WhileOp(loop).cond(), &outer)),
      body_(GraphBuilder::CopyOf(*WhileOp(loop).body(), &outer)),
      inputs_(std::move(initial)),
      next_(TensorsAt(*body_, body_->results())),
      keep_going_(TensorAt(*cond_, cond_->results()[0])) {
  cond_->set_results({});
  body_->set_results({});
}

LoopBuilder::Variable LoopBuilder::Add(Tensor initial, const Type& type, std::string_view name) {
  const Port in_cond = cond_->AddArgument(type, name);
  const Port in_body = body_->AddArgument(type, name);
  inputs_.push_back(std::move(initial));
  next_.push_back(TensorAt(*body_, in_body));
  return {static_cast<int>(inputs_.size()) - 1, TensorAt(*cond_, in_cond), next_.back()};
}

LoopBuilder::Group LoopBuilder::AddAll(const Tensors& initial, absl::Span<const Type> types, std::string_view name) {
  Group group{static_cast<int>(inputs_.size())};
  for (size_t i = 0; i < initial.size(); ++i) {
    const Variable variable = Add(initial[i], types[i], name);
    group.in_cond.push_back(variable.in_cond);
    group.in_body.push_back(variable.in_body);
  }
  return group;
}

LoopBuilder::Counter LoopBuilder::AddCounter(const Tensor& maximum_iterations) {
  const Type scalar = Type::Scalar(kInt32);
  Counter counter{Add(Operand(0).tensor(), scalar, "counter"),
                  Add(maximum_iterations.defined() ? maximum_iterations : Operand(-1).tensor(), scalar, "limit")};
  const Context in_body(body());
  SetNext(counter.trips.index, ApplyOp("AddV2", {counter.trips.in_body, 1}, {}, "next_counter")[0]);
  return counter;
}

void LoopBuilder::SetNext(const Group& group, const Tensors& next) {
  std::ranges::copy(next, next_.begin() + group.first);
}

absl::Status LoopBuilder::Close() {
  LG_RETURN_IF_ERROR(cond_->status());
  LG_RETURN_IF_ERROR(body_->status());
  LG_RETURN_IF_ERROR(cond_->AddResults({keep_going_}));
  LG_RETURN_IF_ERROR(body_->AddResults(next_));
  // A capture is a variable that the body returns untouched.
  for (const GraphBuilder::Capture& capture : cond_->captures()) {
    LG_RETURN_IF_ERROR(body_->Import(TensorAt(*outer_, capture.outer)).status());
  }
  for (const GraphBuilder::Capture& capture : body_->captures()) body_->AddResult({capture.argument, 0});
  const std::vector<Function> functions = ShareCaptures(*outer_, {body_, cond_}, inputs_);
  loop_.attrs.Set("body", functions[0]);
  loop_.attrs.Set("cond", functions[1]);
  return absl::OkStatus();
}

Results LoopBuilder::Finish(const Attrs& attrs) {
  if (const absl::Status closed = Close(); !closed.ok()) {
    outer_->RecordError(closed);
    return Results(closed);
  }
  for (const auto& [name, value] : attrs) loop_.attrs.Set(name, value);
  const bool elsewhere = Context::Current().graph() != outer_.get();
  const auto context = elsewhere ? std::make_unique<Context>(outer_.get()) : nullptr;
  return ApplyToTensors(*loop_.op, inputs_, loop_.attrs, loop_.name, loop_.location);
}

absl::Status LoopBuilder::Replace(NodeId id) {
  LG_RETURN_IF_ERROR(Close());
  for (size_t i = loop_.inputs.size(); i < inputs_.size(); ++i) {
    LG_ASSIGN_OR_RETURN(loop_.inputs.emplace_back(), outer_->Import(inputs_[i]));
  }
  return outer_->Replace(id, loop_);
}

std::vector<Function> ShareCaptures(GraphBuilder& outer, absl::Span<const std::shared_ptr<GraphBuilder>> bodies,
                                    Tensors& inputs) {
  Tensors captured;
  absl::flat_hash_set<Port> seen;
  for (const auto& body : bodies) {
    for (const GraphBuilder::Capture& capture : body->captures()) {
      if (seen.insert(capture.outer).second) captured.push_back(TensorAt(outer, capture.outer));
    }
  }
  std::vector<Function> functions;
  for (const auto& body : bodies) {
    absl::flat_hash_set<NodeId> captures;
    for (const GraphBuilder::Capture& capture : body->captures()) captures.insert(capture.argument);
    std::vector<NodeId> arguments = body->arguments();
    std::erase_if(arguments, [&](NodeId id) { return captures.contains(id); });
    for (const Tensor& tensor : captured) arguments.push_back(body->Import(tensor)->node);
    body->set_arguments(std::move(arguments));
    functions.push_back(body->Finish());
  }
  inputs.insert(inputs.end(), captured.begin(), captured.end());
  return functions;
}

Results ApplyBranches(Role role, GraphBuilder& outer, absl::Span<const std::shared_ptr<GraphBuilder>> branches,
                      Tensors inputs, std::string_view name, SourceLine location, Attrs attrs) {
  const char* op = role == Role::kIf ? "If" : (role == Role::kCase ? "Case" : "PartitionedCall");
  Node node{.op = StandardOps().Find(op), .attrs = std::move(attrs)};
  node.set_functions(ShareCaptures(outer, branches, inputs));
  const bool elsewhere = Context::Current().graph() != &outer;
  const auto context = elsewhere ? std::make_unique<Context>(&outer) : nullptr;
  return ApplyToTensors(*node.op, inputs, std::move(node.attrs), name, location);
}

}  // namespace loopgrad::internal
