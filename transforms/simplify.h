// Turning a graph into the small, plain form that the engines run.

#ifndef LOOPGRAD_TRANSFORMS_SIMPLIFY_H_
#define LOOPGRAD_TRANSFORMS_SIMPLIFY_H_

#include <functional>
#include <string_view>

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// On a Sub whose operands are finite, so that it gives zeros once they turn out to be one value.
inline constexpr std::string_view kOfFiniteAttr = "_of_finite";

// Gives a function to inline in the place of a node whose inputs have the types given, or null to keep the node.
using Replacement = std::function<Function(const Node& node, absl::Span<const Type> inputs)>;

// One walk that inlines calls, expands composites, drops Identities, folds constants and known shapes, shares equal
// nodes, takes branches that are decided, and hoists what cannot fail out of the loops that it does not vary in.
// The result has no control edges: its nodes run in the order of their ids. It leaves dead nodes to Prune.
absl::StatusOr<Function> Simplify(const FuncGraph& function, const Replacement& replace = {});

// Equal for nodes with the same op and attributes.
size_t HashOfOpAndValue(const Node& node);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_SIMPLIFY_H_
