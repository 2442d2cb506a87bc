// Proving that an op in a loop uses a row which no other trip does.
#ifndef LOOPGRAD_TRANSFORMS_OWN_INDEX_H_
#define LOOPGRAD_TRANSFORMS_OWN_INDEX_H_

#include <optional>

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// The body of the loop, or a body inside that.
struct BodyScope {
  const FuncGraph& graph;
  // Null for the loop's own body.
  const BodyScope* outer = nullptr;
  const Node* owner = nullptr;

  bool IsInInnerLoop() const;
};

class OwnIndex {
 public:
  // For `loop`, whose inputs have the types given.
  OwnIndex(const Node& loop, absl::Span<const Type> inputs);

  // If `node` reads or changes only one row of its first input, and another on each trip, the scalar in the loop's body
  // that is its index.
  std::optional<Port> RowUsedBy(const BodyScope& scope, const Node& node) const;

 private:
  // The index that all the elements of `port` are, or that the first along its last axis are.
  std::optional<Port> InAll(const BodyScope& scope, Port port) const;
  std::optional<Port> InFirstColumn(const BodyScope& scope, Port port) const;
  bool DiffersOnEachTrip(Port port) const;
  bool IsNeverNegative(Port index) const;

  const FuncGraph& body_;
  absl::Span<const Type> inputs_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_OWN_INDEX_H_
