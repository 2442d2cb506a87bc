// What depends on what, through every depth of loops, branches and calls.

#ifndef LOOPGRAD_TRANSFORMS_DATAFLOW_H_
#define LOOPGRAD_TRANSFORMS_DATAFLOW_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Fails if `graph` would be absurdly large with every call inlined, as a few functions that each call the next
// twice can make it.
absl::Status CheckInlinedSize(const FuncGraph& graph);

// One flat graph over the ports of a FuncGraph and of each use of each body in it. A loop's back edges are plain
// edges, so a fixed point over a whole nest is one linear search.
class Dataflow {
 public:
  enum class Edges : uint8_t {
    kAll,             // Whatever is needed to compute a value.
    kValues,          // The same, but a shape or a length does not depend on what it is read from.
    kDifferentiable,  // Only those that a derivative flows along.
    kLinear,          // Only those along which a NaN or an infinity stays one, or is dropped whole.
    kKnownValues,     // Only those between integers that inference knows.
  };

  using Vertex = int32_t;
  using Marks = std::vector<bool>;

  // The top level, or one use of a body. It knows only the nodes that there were when it was made.
  class Scope {
   public:
    bool Knows(NodeId id) const { return id < std::ssize(first_); }
    // Stands for the node's running at all.
    Vertex Of(NodeId id) const { return first_[id]; }
    Vertex Of(Port port) const { return first_[port.node] + 1 + port.index; }
    // The scope of the node's body at `index` in Node::functions.
    const Scope& Inner(NodeId id, int index) const { return *inner_.at(id)[index]; }

   private:
    friend class Dataflow;

    std::vector<Vertex> first_;
    absl::flat_hash_map<NodeId, std::vector<std::unique_ptr<Scope>>> inner_;
  };

  Dataflow(const FuncGraph& graph, Edges edges);

  // Whether the bodies of `node` have scopes. A call with a custom gradient is taken whole, like an ordinary op.
  static bool Enters(const Node& node);

  // Whether input i of `node`, which has no bodies, starts a kLinear edge.
  static bool IsLinearIn(const Node& node, int i);

  const Scope& root() const { return *root_; }
  // The nodes with effects, at any depth.
  const std::vector<Vertex>& effects() const { return effects_; }

  // `sources` and all that depend on them, other than through `barriers`, which are left out.
  Marks Downstream(std::vector<Vertex> sources, const Marks& barriers = {}) const {
    return Search(std::move(sources), /*forward=*/true, barriers);
  }
  // `sinks` and all that they depend on.
  Marks Upstream(std::vector<Vertex> sinks) const { return Search(std::move(sinks), /*forward=*/false, {}); }

 private:
  std::unique_ptr<Scope> Build(const FuncGraph& graph);
  void ConnectOrdinary(const FuncGraph& graph, const Scope& scope, NodeId id);
  void ConnectLoop(const FuncGraph& graph, const Scope& scope, NodeId id);
  void ConnectBranches(const FuncGraph& graph, const Scope& scope, NodeId id);
  // Whether a node needs its selector or its condition, and its results need it to run.
  bool FollowsControl() const { return kind_ == Edges::kAll || kind_ == Edges::kValues; }
  bool Follows(const Node& node, int input) const;
  // Adds the edge, if values of `type` count.
  void Connect(Vertex from, Vertex to, const Type& type);
  Marks Search(std::vector<Vertex> pending, bool forward, const Marks& barriers) const;

  Edges kind_;
  Vertex vertex_count_ = 0;
  std::vector<std::pair<Vertex, Vertex>> edges_;
  std::vector<Vertex> effects_;
  std::unique_ptr<Scope> root_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_DATAFLOW_H_
