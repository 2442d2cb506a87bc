// What nodes do besides computing their results.

#ifndef LOOPGRAD_GRAPH_EFFECTS_H_
#define LOOPGRAD_GRAPH_EFFECTS_H_

#include <set>
#include <string>

#include "loopgrad/graph/node.h"

namespace loopgrad::internal {

// Of a node or of a whole body.
struct Effects {
  bool reads_state = false;
  bool has_effects = false;
  // It draws random numbers or is foreign, so running it again may give other results whatever the variables hold.
  bool unrepeatable = false;
  // It has an op with kIsOrdered.
  bool is_ordered = false;
  // The variables that it may write. An empty name stands for any.
  std::set<std::string> written;

  bool is_pure() const { return !reads_state && !has_effects; }
  bool MayWrite(const std::string& variable) const;
  void Add(const Effects& other);
};

Effects EffectsOf(const FuncGraph& graph, const Node& node);
// Whether it has neither effects nor state.
bool IsPure(const Node& node);
// Whether it must run even if nothing uses its results.
bool HasEffects(const Node& node);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_EFFECTS_H_
