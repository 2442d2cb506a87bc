// Running the plain products of a derivative first, and its careful ones only where they are needed.

#ifndef LOOPGRAD_RUNTIME_SPECULATION_H_
#define LOOPGRAD_RUNTIME_SPECULATION_H_

#include <memory>

#include "loopgrad/runtime/executable.h"

namespace loopgrad::internal {

// Runs `plain`, which was made by Speculate. If one of its assertions fails, the run starts again on the code that
// `compile_careful` gives, which is called once.
std::unique_ptr<Executable> WithCarefulFallback(std::unique_ptr<Executable> plain, CompileLater compile_careful);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_SPECULATION_H_
