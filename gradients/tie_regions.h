// The code that follows an Eigh or an Svd, as far as the derivative at a tie has to look.
#ifndef LOOPGRAD_GRADIENTS_TIE_REGIONS_H_
#define LOOPGRAD_GRADIENTS_TIE_REGIONS_H_

#include <string_view>
#include <vector>

#include "loopgrad/gradients/activity.h"

namespace loopgrad::internal {

// On the branch that adds the terms of a region at ties, if their own derivative is right there too.
inline constexpr std::string_view kSmoothAtTiesAttr = "_smooth_at_ties";

// Pure nodes that use the vectors of one matrix, with all that those compute from its values or from the matrix itself.
struct TieRegion {
  // The decompositions of that matrix whose vectors are active, in the order in which they run.
  std::vector<NodeId> decompositions;
  // Their vectors, and what the rest of the graph takes from the region. No node of the region reads an exit.
  std::vector<Port> vectors;
  std::vector<Port> exits;
  // From the values at `inputs` to those at `exits`. The inputs are the matrix, the `output_count` outputs of the first
  // decomposition, and then the others that the nodes read.
  std::vector<Port> inputs;
  size_t output_count = 0;
  // Whether the vectors may have more columns than there are values.
  bool has_extra_columns = false;
  absl::StatusOr<Function> function;
  // The positions of the active ones among those others.
  std::vector<size_t> parameters;
  // Whether the derivative also goes through the values, or may do so on another way.
  bool uses_values = false;
  // Whether its terms are to be smooth at ties. That takes several times the nodes, and so only a small region of a
  // real matrix that holds no earlier terms gets it.
  bool is_smooth = false;
};

// Inlines the calls that have no effects, in each body that decomposes a matrix by itself or through such calls. Of the
// nodes of `graph` itself, it looks only at those that matter.
absl::Status InlineCallsAroundTies(GraphBuilder& graph, absl::FunctionRef<bool(NodeId)> matters);

// One for each matrix whose vectors may meet its values, or another active tensor, on the way from `sources` to
// `sinks`.
std::vector<TieRegion> FindTieRegions(const FuncGraph& graph, const Activity& activity, absl::Span<const Port> sources,
                                      absl::Span<const Port> sinks, int max_nodes);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_TIE_REGIONS_H_
