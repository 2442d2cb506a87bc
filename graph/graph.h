// Graphs, and the scopes that say where ops go.

#ifndef LOOPGRAD_GRAPH_GRAPH_H_
#define LOOPGRAD_GRAPH_GRAPH_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "loopgrad/graph/tensor.h"

namespace loopgrad {
namespace internal {
class Context;
class NamePrefix;
struct GraphState;
struct GraphAccess;
}  // namespace internal

// A dataflow graph to save, differentiate or run. Copies share it. One thread builds it at a time.
class Graph {
 public:
  // An empty graph.
  Graph();

  // The error of the first op that failed while it was built.
  absl::Status status() const;
  // The tensor called "node" or "node:2", or one that carries an error.
  Tensor Find(std::string_view name) const;

 private:
  friend struct internal::GraphAccess;

  std::shared_ptr<internal::GraphState> state_;
};

// While it lives, this thread's ops become nodes of `graph`.
class GraphScope {
 public:
  explicit GraphScope(Graph& graph);
  ~GraphScope();
  GraphScope(const GraphScope&) = delete;
  GraphScope& operator=(const GraphScope&) = delete;

 private:
  std::unique_ptr<internal::Context> context_;
};

// While it lives, new nodes are called "<name>/...".
class NameScope {
 public:
  explicit NameScope(std::string_view name);
  ~NameScope();
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;

 private:
  std::unique_ptr<internal::NamePrefix> prefix_;
};

// While it lives, new nodes run only after the nodes of `before`. It does not reach into bodies: their loop waits.
class ControlDependencies {
 public:
  explicit ControlDependencies(const std::vector<Tensor>& before);
  ~ControlDependencies();
  ControlDependencies(const ControlDependencies&) = delete;
  ControlDependencies& operator=(const ControlDependencies&) = delete;

 private:
  internal::Context& context_;
  size_t outer_count_;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_GRAPH_GRAPH_H_
