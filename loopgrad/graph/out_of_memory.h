// Where the standard library's exceptions for a lack of memory become errors.

#ifndef LOOPGRAD_GRAPH_OUT_OF_MEMORY_H_
#define LOOPGRAD_GRAPH_OUT_OF_MEMORY_H_

#include <new>

#include "absl/status/status.h"

namespace loopgrad::internal {

// Allocates nothing.
absl::Status OutOfMemoryError();

// What `work` returns, or else OutOfMemoryError() as that type.
template <typename Work>
auto CatchOutOfMemory(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return decltype(work())(OutOfMemoryError());
  }
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_OUT_OF_MEMORY_H_
