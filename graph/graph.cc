#include "loopgrad/graph/graph.h"

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/graph_state.h"

namespace loopgrad {

Graph::Graph() : state_(std::make_shared<internal::GraphState>()) {}

absl::Status Graph::status() const { return state_->root->status(); }

Tensor Graph::Find(std::string_view name) const {
  const absl::StatusOr<internal::Port> port = state_->root->FindTensor(name);
  return port.ok() ? internal::TensorAt(*state_->root, *port) : Tensor(port.status());
}

GraphScope::GraphScope(Graph& graph) : context_(std::make_unique<internal::Context>(&internal::RootOf(graph))) {}

GraphScope::~GraphScope() = default;

NameScope::NameScope(std::string_view name) : prefix_(std::make_unique<internal::NamePrefix>(name)) {}

NameScope::~NameScope() = default;

ControlDependencies::ControlDependencies(const std::vector<Tensor>& before)
    : context_(internal::Context::Current()), outer_count_(context_.control_dependencies.size()) {
  context_.control_dependencies.insert(context_.control_dependencies.end(), before.begin(), before.end());
}

ControlDependencies::~ControlDependencies() { context_.control_dependencies.resize(outer_count_); }

}  // namespace loopgrad
