// How a backward body could come by each value of its forward body, short of storing it.
#ifndef LOOPGRAD_GRADIENTS_PROVENANCE_H_
#define LOOPGRAD_GRADIENTS_PROVENANCE_H_

#include <vector>

#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

struct Provenance {
  enum class Kind : uint8_t {
    kConstant,    // A Const.
    kKnown,       // Integers that inference has worked out.
    kOuter,       // A loop's invariant, or an argument of a branch or a call.
    kInduction,   // A loop variable that follows from the number of the trip.
    kOuterShape,  // A shape or a length that is also that of something outside.
    kOuterRead,   // What is read from a variable that nothing writes meanwhile.
    kComputable,  // A function of its inputs.
    kOpaque,      // It must be stored.
  };

  Kind kind = Kind::kOpaque;
  // For an argument, its index.
  int argument = -1;
  // Whether it is the same on every trip of the innermost loop around it.
  bool is_fixed = false;
  // Whether it follows cheaply from such values and from counters.
  bool is_free = false;
  // Whether computing it again may round otherwise, as a sum in another order does.
  bool is_inexact = false;
  // Whether what inference knows of its elements comes from outside the body, where a run may feed other values.
  bool may_be_fed = false;
  // Of an invariant: whether a loop around this one would have to store it.
  bool is_stored_outside = false;
};

// A body, the node that holds it, and that node's graph.
struct BodySite {
  GraphBuilder& outer;
  NodeId owner;
  // Of the nodes of `outer`; it may be short or empty.
  absl::Span<const Provenance> outer_provenance;
  // Whether the body is a loop's, or lies in one.
  bool in_loop;
  // Whether the node itself lies in a loop.
  bool is_nested = false;
  // As the site was found. The node may gain more, such as tapes and a counter.
  int operand_count = CountOperands();

  const Node& node() const { return outer.node(owner); }
  bool is_loop() const;
  int CountOperands() const;
  // The input of the node that argument i starts as.
  Port input(int i) const;
};

// One for each node of `body`, which is the site's or a clone with more nodes and arguments.
std::vector<Provenance> TraceProvenance(const BodySite& site, const FuncGraph& body);

// The port behind any chain of Identities and of loops that return it untouched.
Port SourceOf(const FuncGraph& graph, Port port);

// A copy of `read` that runs when the site's node could start, and does not fail for want of a value.
Tensor ReadBeforehand(const BodySite& site, Node read, Port handle);

// The value of the kOuterShape node `id`, in terms of the site's inputs.
Tensor OuterShape(const BodySite& site, const FuncGraph& body, NodeId id);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_PROVENANCE_H_
