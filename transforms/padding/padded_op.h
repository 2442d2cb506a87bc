// The rules that apply one op to padded tensors.
#ifndef LOOPGRAD_TRANSFORMS_PADDING_PADDED_OP_H_
#define LOOPGRAD_TRANSFORMS_PADDING_PADDED_OP_H_

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/transforms/padding/extents.h"
#include "loopgrad/transforms/padding/spans.h"

namespace loopgrad::internal::padding {

// Each of its inputs is fixed or padded.
struct PaddedOp {
  const Node& node;
  const GraphInPlace& place;
  Extents& extents;
  const Spans& spans;
  Tensors inputs;
  // The true types. A rule that gives an output a new extent puts its symbol here.
  std::vector<Type> types;
  Types outputs;
  bool may_assume;
  // Asserts a condition. If the op would not fail without it, it is an assumption.
  absl::FunctionRef<void(const Tensor& condition, std::string_view failure)> require;

  IntElement element(int input, int64_t index = 0) const { return {&place, node.inputs[input], index}; }
  // The same as an int32. An int64 beyond that range becomes its nearest end.
  Tensor Int32(int input, int index = 0) const;
};

// For each symbol among `dims`, the number of elements that the axes since the last one span, and the symbol. Then the
// number for the axes after the last.
Dims LayoutOfSymbols(absl::Span<const Dim> dims);

// The pairs of sizes that `node` needs to be equal, unless it broadcasts one that turns out to be 1.
std::vector<std::pair<Dim, Dim>> SizesThatMeet(const Node& node, absl::Span<const Type> types);

// Each gives the outputs, or nothing if it has no rule for the op.

// The slices and their gradients, where they move along an axis or take part of a padded one.
std::optional<Tensors> OnSlices(PaddedOp& op);
// The other ops that make an axis of a new size.
std::optional<Tensors> OnNewSizes(PaddedOp& op);
// Those whose outputs have only the sizes of their inputs.
std::optional<Tensors> OnSameSizes(PaddedOp& op);

}  // namespace loopgrad::internal::padding

#endif  // LOOPGRAD_TRANSFORMS_PADDING_PADDED_OP_H_
