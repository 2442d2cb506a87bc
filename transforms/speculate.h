// Making the care of derivative rules free for the runs that do not need it.

#ifndef LOOPGRAD_TRANSFORMS_SPECULATE_H_
#define LOOPGRAD_TRANSFORMS_SPECULATE_H_

#include "absl/status/status.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// `function`, which is simplified, with plain products in the place of careful ones. The two differ only where a plain
// one gives a NaN or an infinity, so the result asserts that none does, just before anything could swallow it:
//
//   g = Times(d, f)                 g = d * f
//   return Sum(g) > 1       ==>     s = Sum(g); Assert(IsFinite(s)); return s > 1
//
// Nothing changes from the first effect on, so a run that fails such an assertion can start again. Null if there is
// nothing to gain, or if a list would have to be checked.
Function Speculate(const FuncGraph& function);

// The first node that could be noticed if it ran a second time; the size of the graph if there is none.
NodeId FirstIrreversible(const FuncGraph& graph);

// The message of those assertions, and of any other after which a run starts again.
inline constexpr char kFailedSpeculation[] = "the run needs the careful version of its code";

// Whether `error` comes from one of them.
bool IsFailedSpeculation(const absl::Status& error);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_SPECULATE_H_
