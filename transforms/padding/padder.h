// The walk that pads one graph. It infers the true types anew, as what it assumes and what comes off a tape tell more
// than those of its source.
#ifndef LOOPGRAD_TRANSFORMS_PADDING_PADDER_H_
#define LOOPGRAD_TRANSFORMS_PADDING_PADDER_H_

#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/transforms/padding/layout.h"
#include "loopgrad/transforms/padding/pad_shapes.h"
#include "loopgrad/transforms/padding/spans.h"

namespace loopgrad::internal::padding {

// What stands for a value of the source.
struct Held {
  Tensor data;
  Type type;  // The true one.
  // Of a tape: the node that made it, and a second list for the counts of its items.
  const Node* tape = nullptr;
  Tensor counts;

  // With what its own type tells.
  static Held Plain(const Tensor& data) { return {data, TypeOf(data).WithSymbols()}; }
  bool is_fixed_or_padded() const { return TypeOf(data).is_fixed(); }
};
using Helds = std::vector<Held>;

// What the walks of all the graphs of a function share.
struct PaddingJob {
  // How the items of a tape are held.
  struct Items {
    std::optional<Layout> layout;
    // If set, they are sizes of this type, and the layout is that of their values.
    std::optional<Type> sizes;
  };

  PaddingOptions options;
  absl::flat_hash_set<const Node*> tapes;
  // Settled by a tape's push, or by a pop that comes before that.
  absl::flat_hash_map<const Node*, Items> items;
  bool may_start_again = false;
};

class Padder {
 public:
  // For the outermost graph.
  Padder(PaddingJob& job, const FuncGraph& source, GraphBuilder& target);
  // For a body of `owner`, the node that `outer` is at.
  Padder(const Padder& outer, const Node& owner, const FuncGraph& source, GraphBuilder& target);

  // Gives the results, which carry any error. It must be called in the context of `target`, as must the others.
  Helds Run(const Helds& arguments);

  Tensor Cut(const Held& x) const { return extents_.Cut(x.data, x.type); }
  // Asserts a condition. If the node would not fail without it, it is an assumption.
  void Require(const Node& node, const Tensor& condition, std::string_view failure) const;
  std::optional<Room> RoomForTrips(const Node& loop) const { return spans().RoomForTrips(place_, loop); }

  PaddingJob& job() const { return job_; }
  GraphBuilder& target() const { return target_; }
  const FuncGraph& source() const { return place_.graph; }
  Extents& extents() { return extents_; }
  bool may_assume() const { return may_assume_; }

 private:
  Helds At(absl::Span<const Port> ports) const;
  Held Resolved(Held x) const;
  std::optional<Room> RoomOfSize(const IntElement& element) const;
  Spans spans() const;

  Helds Rewrite(const Node& node);
  Helds Apply(const Node& node, const Helds& inputs);
  Helds OnTrueSizes(const Node& node, const Helds& inputs, const Types& outputs) const;
  Helds Push(const Node& node, const Helds& inputs);
  Helds Pop(const Node& node, const Helds& inputs);

  PaddingJob& job_;
  const Padder* outer_ = nullptr;
  GraphInPlace place_;
  GraphBuilder& target_;
  Extents extents_;
  // The nodes before this one may make assumptions.
  NodeId end_of_assumptions_;
  bool may_assume_ = false;
  std::vector<Helds> held_;
};

// These take the node that `padder` is at.
Helds PadLoop(Padder& padder, const Node& loop, const Helds& inputs);
Helds PadBranches(Padder& padder, const Node& node, const Helds& inputs);

}  // namespace loopgrad::internal::padding

#endif  // LOOPGRAD_TRANSFORMS_PADDING_PADDER_H_
