// Finding the loop or the branch that each node lies in.

#ifndef LOOPGRAD_TRANSFORMS_RAISE_V1_SCOPES_H_
#define LOOPGRAD_TRANSFORMS_RAISE_V1_SCOPES_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "loopgrad/transforms/raise_v1/flow_graph.h"

namespace loopgrad::internal::raise_v1 {

// The whole graph, a loop's frame, one branch of a conditional, or the nodes that no run reaches.
struct Scope {
  enum class Role : uint8_t { kRoot, kLoop, kBranch, kDead };

  Role role = Role::kRoot;
  int parent = 0;
  int depth = 0;
  // The innermost loop around it, or itself; the root if there is none.
  int frame = 0;
  // Of a loop, and of a first branch, which speaks for its conditional.
  std::vector<int> merges;
  // Of a loop.
  std::string frame_name;
  std::vector<int> exits;
  std::vector<int> loop_conds;
  // Of a branch. The branches of a conditional follow each other in the order of its Switches' outputs: else, then.
  int first_branch = 0;
  int branch_count = 0;
  bool is_indexed = false;
  Edge selector;

  // Whether `scope` is a branch of the same conditional.
  bool IsBeside(int scope) const { return scope >= first_branch && scope < first_branch + branch_count; }
};

struct Scopes {
  // The scope in which `edge` has a value. It is its node's, except for the outputs of a conditional's Switch.
  int Of(const FlowGraph& graph, const Edge& edge) const;

  // The root is first, and each scope comes after its parent.
  std::vector<Scope> all = {Scope{}};
  // From each Switch of a conditional to its first branch.
  absl::flat_hash_map<int, int> switches;
};

// Sets the scope, the rank and is_pivot of every node. Fails if loops and branches do not nest.
absl::StatusOr<Scopes> FindScopes(FlowGraph& graph);

// An error that says why `node` cannot be raised.
absl::Status CannotRaise(const FlowNode& node, std::string_view why);
// The name of that node; empty for any other error.
std::string CulpritOf(const absl::Status& error);

}  // namespace loopgrad::internal::raise_v1

#endif  // LOOPGRAD_TRANSFORMS_RAISE_V1_SCOPES_H_
