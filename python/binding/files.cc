// A graph from a file as a function, and the command.

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "loopgrad/gradients/retype.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/extract.h"
#include "python/binding/calls.h"
#include "tools/command_line.h"

namespace loopgrad::internal::python {
namespace {

using Names = std::vector<std::string>;

struct Model {
  // From the inputs and then the variables' handles.
  Function function;
  std::vector<std::pair<std::string, DType>> inputs;
  Names outputs;
  // Those of each handle. The handles of one variable have one name.
  std::vector<std::pair<std::string, Tensor>> variables;
  std::set<std::string> written;
};

// The nodes with one tensor that is computed, and that nothing uses.
Names LastNodesOf(const FuncGraph& graph) {
  std::set<NodeId> used;
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Port input : graph.node(id).inputs) used.insert(input.node);
    used.insert(graph.node(id).control_inputs.begin(), graph.node(id).control_inputs.end());
  }
  Names names;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!used.contains(id) && !node.inputs.empty() && node.outputs.size() == 1 && node.outputs[0].is_tensor())
      names.push_back(node.name);
  }
  return names;
}

absl::StatusOr<std::vector<Port>> PortsOf(const FuncGraph& graph, const Names& names) {
  std::vector<Port> ports;
  for (const std::string& name : names) {
    LG_ASSIGN_OR_RETURN(ports.emplace_back(), graph.FindTensor(name));
  }
  return ports;
}

// A variable without a saved value gets one from `init`, or else from the initializer that loopgrad wrote for it.
absl::Status ReadVariables(const Graph& graph, const std::vector<Port>& handles, const Names& init, Model& model) {
  Session session(graph);
  if (!init.empty()) LG_RETURN_IF_ERROR(session.Run({}, {}, init).status());
  std::map<std::string, std::string> first_handles;
  for (const Port handle : handles) {
    const FuncGraph& root = RootOf(graph);
    const std::string& name =
        first_handles.try_emplace(root.type(handle).variable(), root.node(handle.node).name).first->second;
    if (!session.ReadVariable(name).ok() && root.Find(name + "/init") != kNoNode)
      LG_RETURN_IF_ERROR(session.Run({}, {}, {name + "/init"}).status());
    LG_ASSIGN_OR_RETURN(const Tensor value, session.ReadVariable(name));
    model.variables.emplace_back(name, value);
    if (model.function->effects().MayWrite(root.type(handle).variable())) model.written.insert(name);
  }
  return absl::OkStatus();
}

absl::StatusOr<Model> ModelOf(const Graph& graph, const std::optional<Names>& inputs,
                              const std::optional<Names>& outputs, const Names& init) {
  const FuncGraph& root = RootOf(graph);
  Model model{.outputs = outputs.value_or(LastNodesOf(root))};
  LG_ASSIGN_OR_RETURN(const std::vector<Port> fetches, PortsOf(root, model.outputs));
  LG_ASSIGN_OR_RETURN(std::vector<Port> fed, PortsOf(root, inputs.value_or(Names())));
  std::vector<NodeId> roots(fetches.size());
  std::ranges::transform(fetches, roots.begin(), &Port::node);
  const std::vector<bool> is_needed = root.Needed(roots, fed);
  std::vector<Port> handles;
  for (NodeId id = 0; id < root.size(); ++id) {
    if (!inputs && is_needed[id] && root.node(id).op->role == Role::kPlaceholder) fed.push_back({id, 0});
    if (is_needed[id] && Is(root.node(id), "VarHandleOp")) handles.push_back({id, 0});
  }
  std::vector<FedTensor> feeds;
  for (size_t i = 0; i < fed.size(); ++i) {
    feeds.push_back({fed[i], root.type(fed[i]).WithoutValues().WithoutSymbols()});
    model.inputs.emplace_back(inputs ? (*inputs)[i] : root.node(fed[i].node).name, root.type(fed[i]).dtype());
  }
  for (const Port handle : handles) feeds.push_back({handle, root.type(handle).WithoutSymbols()});
  LG_ASSIGN_OR_RETURN(model.function, Extract(root, feeds, fetches, {}));
  LG_RETURN_IF_ERROR(ReadVariables(graph, handles, init, model));
  return model;
}

Model Load(const std::string& path, const std::string& signature, const std::optional<Names>& inputs,
           const std::optional<Names>& outputs, const Names& init) {
  Model model;
  Run([&]() -> absl::Status {
    const Context afresh(nullptr);
    LG_ASSIGN_OR_RETURN(const Graph graph, ReadGraphDef(path, signature));
    LG_ASSIGN_OR_RETURN(model, ModelOf(graph, inputs, outputs, init));
    return absl::OkStatus();
  });
  return model;
}

// Its arguments may have the values of the variables that it does not write, in the place of their handles.
Tensors ApplyModel(const Model& model, const Tensors& arguments, bool has_values) {
  return RunForAll([&] {
    for (size_t i = 0; i < model.inputs.size(); ++i) {
      const Type& declared = model.function->type(model.function->argument(static_cast<int>(i)));
      if (!Merge(declared, TypeOf(arguments[i])))
        return Tensors{Fail(
            InvalidArgument(Quoted(model.inputs[i].first), " is ", declared, ", but is given ", TypeOf(arguments[i])))};
    }
    const absl::StatusOr<Function> function = has_values ? WithValuesForHandles(*model.function) : model.function;
    if (!function.ok()) return Tensors{Fail(function.status())};
    return ApplyOp("StatefulPartitionedCall", AsOperands(arguments), {{"f", *function}}, "model").all();
  });
}

std::string RunCommand(const Names& words) {
  cli::Outcome outcome;
  Run([&] {
    const Context afresh(nullptr);
    outcome = cli::RunCommandLine(words);
    return outcome.status == cli::kDone ? absl::OkStatus() : InvalidArgument(outcome.err);
  });
  return outcome.out;
}

}  // namespace

void BindFiles(py::module_& module) {
  py::class_<Model>(module, "Model")
      .def(py::init(&Load))
      .def_readonly("inputs", &Model::inputs)
      .def_readonly("outputs", &Model::outputs)
      .def_readonly("variables", &Model::variables)
      .def_readonly("written", &Model::written)
      .def("apply", ApplyModel);
  module.def("command", RunCommand);
}

}  // namespace loopgrad::internal::python
