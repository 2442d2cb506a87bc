// The library's view of a CompiledFunction.

#ifndef LOOPGRAD_COMPILED_STATE_H_
#define LOOPGRAD_COMPILED_STATE_H_

#include <memory>
#include <vector>

#include "loopgrad/compiled_function.h"
#include "loopgrad/runtime/executable.h"

namespace loopgrad::internal {

// MakeCompiledFunction fails unless every input and output is a tensor of a static shape.
struct CompiledState {
  std::shared_ptr<const Executable> executable;
  std::vector<Type> inputs;
  // The arguments after the inputs.
  std::vector<Value> captures;
  std::vector<Type> outputs;
  std::shared_ptr<SharedState> shared;
  RunLimits limits;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_COMPILED_STATE_H_
