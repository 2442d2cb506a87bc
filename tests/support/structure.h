// Looking at what a graph is made of.

#ifndef LOOPGRAD_TESTS_SUPPORT_STRUCTURE_H_
#define LOOPGRAD_TESTS_SUPPORT_STRUCTURE_H_

#include <string>
#include <string_view>
#include <vector>

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::testing {

// The nodes of `op` in `graph` and in its bodies at any depth.
int CountOps(const internal::FuncGraph& graph, std::string_view op);

// The ops of the nodes of `graph` itself in the order in which they run, without its arguments and constants.
std::vector<std::string> OpsOf(const internal::FuncGraph& graph);

// The first node of `op` in `graph` itself. There must be one.
const internal::Node& FirstNode(const internal::FuncGraph& graph, std::string_view op);

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_SUPPORT_STRUCTURE_H_
