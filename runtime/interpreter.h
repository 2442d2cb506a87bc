// The engine that runs every graph, one kernel call per node.

#ifndef LOOPGRAD_RUNTIME_INTERPRETER_H_
#define LOOPGRAD_RUNTIME_INTERPRETER_H_

#include <memory>

#include "loopgrad/graph/func_graph.h"
#include "loopgrad/runtime/executable.h"

namespace loopgrad::internal {

// With `check_numerics`, a run fails if a result is not finite, and names the origin of that.
std::unique_ptr<Executable> MakeInterpreter(Function function, bool check_numerics = false);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_INTERPRETER_H_
