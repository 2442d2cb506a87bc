// Copying the nodes of a scope into functions.

#ifndef LOOPGRAD_TRANSFORMS_RAISE_V1_OUTLINER_H_
#define LOOPGRAD_TRANSFORMS_RAISE_V1_OUTLINER_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "loopgrad/transforms/raise_v1/scopes.h"

namespace loopgrad::internal::raise_v1 {

// Makes the functions of one While or If, which all take the same arguments.
class Outliner {
 public:
  // A value that comes from outside, and its name inside.
  struct Argument {
    Edge outer;
    std::string name;
    proto::DataType dtype;
  };

  Outliner(FlowGraph& graph, const Scopes& scopes) : graph_(graph), scopes_(scopes) {}

  // Adds a loop variable, which starts as `initial`, and which the node `inner` stands for.
  void AddVariable(int inner, const Edge& initial, proto::DataType dtype);
  // Makes the While or If wait for `nodes`, which lie outside it.
  void Await(const std::vector<int>& nodes);
  // Starts a function with the nodes of `scope` that `results` need. What they read from outside becomes arguments.
  absl::StatusOr<proto::FunctionDef> Outline(int scope, const std::vector<Edge>& results,
                                             const std::vector<proto::DataType>& dtypes);
  // Makes `function` return the tensor that it calls `value`.
  void AddResult(const std::string& value, proto::DataType dtype, proto::FunctionDef& function);
  // Once all are outlined: declares the arguments, adds the function to the file and makes `reference` name it.
  void Finish(const std::string& name, proto::FunctionDef function, proto::NameAttrList& reference) const;

  const std::vector<Argument>& arguments() const { return arguments_; }
  std::vector<int> awaited() const { return {awaited_.begin(), awaited_.end()}; }

 private:
  // The function that is being made.
  struct Body {
    int scope;
    std::set<int> reached;
    std::vector<int> pending;

    void Reach(int id) {
      if (reached.insert(id).second) pending.push_back(id);
    }
  };

  absl::StatusOr<std::string> Use(const Edge& edge, const FlowNode& consumer, Body& body);
  absl::StatusOr<proto::NodeDef> Copy(int id, Body& body);
  int AddArgument(const Edge& outer, const std::string& name, proto::DataType dtype);

  FlowGraph& graph_;
  const Scopes& scopes_;
  std::vector<Argument> arguments_;
  std::map<int, int> variables_;  // From a node to its argument.
  std::map<Edge, int> captures_;
  std::set<int> awaited_;
};

// The name scope of `node`, as a name for the While or If that takes its place; else `fallback`.
std::string NameScopeOf(const FlowNode& node, const std::string& fallback);

}  // namespace loopgrad::internal::raise_v1

#endif  // LOOPGRAD_TRANSFORMS_RAISE_V1_OUTLINER_H_
