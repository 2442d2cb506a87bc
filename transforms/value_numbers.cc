#include "loopgrad/transforms/value_numbers.h"

#include <algorithm>
#include <string>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/independence.h"
#include "loopgrad/transforms/simplify.h"

namespace loopgrad::internal {

class ValueNumbers::Builder {
 public:
  using Vertices = std::vector<int>;

  explicit Builder(ValueNumbers& result) : result_(result) {}

  // `context` stands for the loops and branches around `graph`.
  absl::flat_hash_map<Port, int> Visit(const FuncGraph& graph, const Vertices& arguments, int context, int depth) {
    absl::flat_hash_map<Port, int> ports;
    for (int i = 0; i < graph.argument_count(); ++i) ports[graph.argument(i)] = arguments[i];
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      if (node.op->role == Role::kArgument) continue;
      Vertices inputs;
      for (Port input : node.inputs) inputs.push_back(ports[input]);
      const Vertices outputs = VisitNode(node, std::move(inputs), context, depth);
      for (int i = 0; i < std::ssize(outputs); ++i) ports[Port{id, i}] = outputs[i];
      if (LeavesTraces(node)) ++traces_;
      if (&graph == top_) result_.assertions_[id] = std::exchange(assertions_, {});
    }
    return ports;
  }

  void VisitTop(const FuncGraph& graph) {
    top_ = &graph;
    result_.assertions_.resize(graph.size());
    Vertices arguments;
    for (int i = 0; i < graph.argument_count(); ++i) arguments.push_back(Add(Text("argument ", i), {}));
    result_.ports_ = Visit(graph, arguments, Add("top", {}), 0);
  }

 private:
  int Add(int label, Vertices sources) {
    result_.vertices_.push_back({label, std::move(sources)});
    return static_cast<int>(result_.vertices_.size()) - 1;
  }

  int Add(const std::string& label, Vertices sources) {
    return Add(named_labels_.try_emplace(label, ++label_count_).first->second, std::move(sources));
  }

  // The same for nodes that give the same results from the same inputs.
  int LabelOf(const Node& node) {
    if (!IsPure(node) || node.typing == Typing::kDeferred) return ++label_count_;
    std::vector<std::pair<const Node*, int>>& candidates = node_labels_[HashOfOpAndValue(node)];
    for (const auto& [other, label] : candidates) {
      if (other->op == node.op && other->attrs == node.attrs) return label;
    }
    return candidates.emplace_back(&node, ++label_count_).second;
  }

  Vertices ResultsOf(const FuncGraph& body, const Vertices& arguments, int context, int depth) {
    absl::flat_hash_map<Port, int> ports = Visit(body, arguments, context, depth);
    Vertices results;
    for (Port result : body.results()) results.push_back(ports[result]);
    return results;
  }

  Vertices VisitNode(const Node& node, Vertices inputs, int context, int depth) {
    if (node.op->is_control_flow() && node.typing != Typing::kDeferred && !LeavesTraces(node)) {
      return node.op->role == Role::kWhile ? VisitLoop(node, inputs, context, depth + 1)
                                           : VisitBranches(node, inputs, context, depth);
    }
    if (Is(node, "Assert")) {
      assertions_.push_back(Add("assertion", {inputs[0], context}));
      return {};
    }
    if (Is(node, {"ReadVariableOp", "VarIsInitializedOp"})) return {Add(Text(node.op->name, traces_), inputs)};
    const int whole = Add(node.op->is_control_flow() ? ++label_count_ : LabelOf(node), std::move(inputs));
    Vertices outputs;
    for (size_t i = 0; i < node.outputs.size(); ++i) outputs.push_back(Add(Text("output ", i), {whole}));
    return outputs;
  }

  // A variable stands for its value on each trip of the loop at that depth.
  Vertices VisitLoop(const Node& node, const Vertices& inputs, int context, int depth) {
    const WhileOp loop(node);
    Vertices state = inputs;
    for (const LoopVariable& variable : loop.variables()) {
      if (!variable.is_invariant) state[variable.index] = Add(Text("variable ", depth), {inputs[variable.index]});
    }
    const int goes_on = ResultsOf(*loop.cond(), state, Add(++label_count_, {}), depth)[0];
    const Vertices next = ResultsOf(*loop.body(), state, Add("trip", {goes_on, context}), depth);
    Vertices outputs = inputs;
    for (const LoopVariable& variable : loop.variables()) {
      if (variable.is_invariant) continue;
      // The copy comes after the variable, even where the next value is known before the loop.
      const int copy = Add("next", {next[variable.index]});
      result_.vertices_[state[variable.index]].sources.push_back(copy);
      outputs[variable.index] = Add("last", {state[variable.index], goes_on});
    }
    return outputs;
  }

  Vertices VisitBranches(const Node& node, const Vertices& inputs, int context, int depth) {
    const absl::Span<const int> operands = ControlOp(node).OperandsAmong<int>(inputs);
    const Vertices selector(inputs.begin(), inputs.end() - std::ssize(operands));
    const std::vector<Function> branches = node.functions();
    const int choice = Add(Text(node.op->name, " of ", branches.size()), selector);
    std::vector<Vertices> sources(node.outputs.size(), {choice});
    for (size_t b = 0; b < branches.size(); ++b) {
      const int inside = Add(Text("branch ", b), {choice, context});
      const Vertices results = ResultsOf(*branches[b], {operands.begin(), operands.end()}, inside, depth);
      for (size_t i = 0; i < results.size(); ++i) sources[i].push_back(results[i]);
    }
    Vertices outputs;
    for (Vertices& each : sources) outputs.push_back(Add("chosen", std::move(each)));
    return outputs;
  }

  ValueNumbers& result_;
  const FuncGraph* top_ = nullptr;
  int label_count_ = 0;
  absl::flat_hash_map<std::string, int> named_labels_;
  absl::flat_hash_map<size_t, std::vector<std::pair<const Node*, int>>> node_labels_;
  int traces_ = 0;  // The nodes so far after which a variable may hold something else.
  Vertices assertions_;
};

// All start equal, and each round tells apart those whose sources differ.
ValueNumbers::ValueNumbers(const FuncGraph& graph) {
  Builder(*this).VisitTop(graph);
  numbers_.resize(vertices_.size());
  for (size_t count = 0;;) {
    absl::flat_hash_map<std::vector<int>, int> classes;
    for (size_t v = 0; v < vertices_.size(); ++v) {
      std::vector<int> key = {vertices_[v].label, numbers_[v]};
      for (int source : vertices_[v].sources) key.push_back(numbers_[source]);
      numbers_[v] = classes.try_emplace(std::move(key), classes.size()).first->second;
    }
    if (std::exchange(count, classes.size()) == classes.size()) break;
  }
}

std::set<int> ValueNumbers::AssertionsIn(NodeId id) const {
  std::set<int> numbers;
  for (int vertex : assertions_[id]) numbers.insert(numbers_[vertex]);
  return numbers;
}

}  // namespace loopgrad::internal
