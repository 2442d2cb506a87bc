// Interpreting a function until its runs have cost about as much as compiling it would.
#ifndef LOOPGRAD_RUNTIME_WARMING_UP_H_
#define LOOPGRAD_RUNTIME_WARMING_UP_H_

#include <cstdint>
#include <memory>

#include "loopgrad/graph/func_graph.h"
#include "loopgrad/runtime/executable.h"

namespace loopgrad::internal {

// The number of such runs of a simplified `function` without loops; zero if even one repays compiling. It is estimated
// from the graph, so that no result depends on timing.
int64_t RunsBeforeCompiling(const FuncGraph& function);

// Runs `interpreted` so many times, and from then on the code that `compile` gives.
std::unique_ptr<Executable> CompiledAfter(int64_t runs, std::unique_ptr<Executable> interpreted, CompileLater compile);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_WARMING_UP_H_
