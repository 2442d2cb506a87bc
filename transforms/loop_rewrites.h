// Building a loop again with variables in other forms.
#ifndef LOOPGRAD_TRANSFORMS_LOOP_REWRITES_H_
#define LOOPGRAD_TRANSFORMS_LOOP_REWRITES_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/transforms/independence.h"

namespace loopgrad::internal {

// Applies a While with the name and the condition of `loop`, and returns what stands for its outputs. `body` gives the
// next value of each variable. Those that the condition does not read may have other types than they had.
Tensors RebuildLoop(const Node& loop, const Tensors& initial, absl::FunctionRef<Tensors(const Tensors& state)> body);

// For a node without bodies, one of whose inputs has another kind, dtype or rank than it had.
using FormRule = absl::FunctionRef<Tensors(const FuncGraph& graph, const Node& node, const Tensors& inputs)>;

// Applies all the nodes of `body`, where they would go, to `arguments` of which some have new forms. Those are followed
// into loops and branches.
Tensors InlineWithNewForms(const FuncGraph& body, const Tensors& arguments, FormRule rule);

// Gives the row at `index` of a variable that is shared by rows, or Tensor() if the variable is to stay whole.
using RowReader = absl::FunctionRef<Tensor(int variable, const Tensor& index)>;

// Applies one trip of the independent `loop` to `state`, and returns the next. For a variable whose row `read_row`
// gives, the trip works on that row alone, and returns it.
Tensors ApplyOneTrip(const Node& loop, absl::Span<const Sharing> sharing, Tensors state, RowReader read_row);

// One trip as a function with the arguments of the loop's body. Its results are, in the order of the variables, the
// next value of each total, and for each variable of rows the trip's own and its index.
absl::StatusOr<Function> TripOf(const Node& loop, absl::Span<const Sharing> sharing);

// The row at `index`, which is in range, of a tensor or a list. It looks through the ops that only hold rows.
Tensor RowAt(const Tensor& rows, const Tensor& index, const Type& row);

// `x` in the fixed shape of `type`.
Tensor ReshapedTo(const Tensor& x, const Type& type);

// `function` with `rule` for each node at any depth, inner ones first. It gets each node with its bodies rebuilt.
using DeepRule = absl::FunctionRef<Tensors(const Node& node, const Tensors& inputs)>;
absl::StatusOr<Function> RebuildDeeply(const FuncGraph& function, DeepRule rule);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_LOOP_REWRITES_H_
