// Telling whether code treats the rows along one axis apart, and running such code for one row.
#ifndef LOOPGRAD_TRANSFORMS_ROW_AXIS_H_
#define LOOPGRAD_TRANSFORMS_ROW_AXIS_H_

#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "loopgrad/graph/func_graph.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// A tensor *has rows* if one of its axes has their number for its size, and a list has if its elements do. A *total* is
// linear in sums over the rows, so each row has a share of it. Any other value is the same for all rows.
class RowAxis {
 public:
  // For each of some values, whether it is a total.
  using Totals = std::vector<bool>;

  explicit RowAxis(Dim count) : count_(count) {}

  Dim count() const { return count_; }
  // Where a tensor, or an element of a list, has the rows.
  std::optional<int> In(const Type& type) const;
  // `type` as it is for one row.
  Type ForOneRow(const Type& type) const;

  // Those among the outputs of `node`, given those among its inputs. Nothing if rows may meet in it in any other way,
  // or if it has work that does not suit the lanes.
  std::optional<Totals> Through(const FuncGraph& graph, const Node& node, const Totals& inputs) const;
  // All the totals of a body, on the same terms.
  std::optional<absl::flat_hash_set<Port>> TotalsIn(const FuncGraph& body, const Totals& arguments) const;

 private:
  std::optional<Totals> ThroughBodies(const FuncGraph& graph, const Node& node, const Totals& inputs) const;
  bool IsPlain(const Type& type) const;
  bool IsSmall(const Type& type) const;
  bool KeepsRows(const FuncGraph& graph, const Node& node) const;

  Dim count_;
};

// Runs nodes for the row at `index`. Its tensors keep the axis of the rows, with a size of 1.
class OneRow {
 public:
  OneRow(const RowAxis& rows, Tensor index) : rows_(rows), index_(std::move(index)) {}

  Tensor PartOf(const Tensor& whole) const;
  // What is the same for all rows counts toward a total only in the first.
  Tensor ShareOf(const Tensor& x) const;
  // For a node that RowAxis::Through takes. `totals` has those among its inputs and outputs.
  Tensors Apply(const FuncGraph& graph, NodeId id, Tensors inputs, const absl::flat_hash_set<Port>& totals) const;

 private:
  Tensor ShapeFor(const Node& node) const;
  // The results of `body`, as shares where those are `wanted`.
  Tensors Run(const FuncGraph& body, absl::Span<const Tensor> arguments, const RowAxis::Totals& given,
              const RowAxis::Totals& wanted) const;
  Tensors ApplyLoop(const Node& node, NodeId id, const Tensors& inputs, const absl::flat_hash_set<Port>& totals) const;
  Tensors ApplyBranches(const Node& node, NodeId id, const Tensors& inputs,
                        const absl::flat_hash_set<Port>& totals) const;

  const RowAxis& rows_;
  Tensor index_;
};

// For each of `ports`, whether it is one of `totals`.
RowAxis::Totals Among(const absl::flat_hash_set<Port>& totals, absl::Span<const Port> ports);

// Whether a node that is linear in totals adds its input i to them, rather than scale or index them by it.
bool IsAddedToTotals(const Node& node, int i);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_ROW_AXIS_H_
