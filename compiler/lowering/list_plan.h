// Which lists can be plain memory.
#ifndef LOOPGRAD_COMPILER_LOWERING_LIST_PLAN_H_
#define LOOPGRAD_COMPILER_LOWERING_LIST_PLAN_H_

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/compiler/ir/disjoint_sets.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal::native {

// Lists that are made from one another form a family. It is raw if all its items have one static shape and only ops
// with a lowering touch it; else all of it is boxed. So no list is ever converted.
class ListPlan {
 public:
  // The arguments that are raw lists have their items' types in `argument_items`; any others are boxes.
  explicit ListPlan(const FuncGraph& function, absl::Span<const std::optional<Type>> argument_items = {});

  // The type of the items of a raw list; null for anything else.
  const Type* ItemOf(const FuncGraph& graph, Port port) const;
  // A number for the family of a raw list; kNone for anything else.
  int FamilyOf(const FuncGraph& graph, Port port) const;

 private:
  struct Family {
    std::optional<Type> item;
    bool is_boxed = false;
    // TensorListElementShape gives the declared shape, which a raw list does not keep.
    bool is_asked_for_shape = false;
    bool is_declared_in_part = false;
  };

  int Member(const FuncGraph& graph, Port port);
  void Unite(int a, int b);
  void Learn(int member, const Family& facts);
  void Visit(const FuncGraph& graph);
  void VisitBodies(const FuncGraph& graph, NodeId id);
  void VisitOp(const FuncGraph& graph, NodeId id);

  absl::flat_hash_map<std::pair<const FuncGraph*, Port>, int> members_;
  DisjointSets sets_;
  std::vector<Family> families_;  // That of a set is at its root.
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_LIST_PLAN_H_
