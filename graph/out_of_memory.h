// Where the standard library's exceptions for a lack of memory become errors.

#ifndef LOOPGRAD_GRAPH_OUT_OF_MEMORY_H_
#define LOOPGRAD_GRAPH_OUT_OF_MEMORY_H_

#include <cstdint>
#include <new>

#include "absl/status/status.h"

namespace loopgrad::internal {

// Allocates nothing.
absl::Status OutOfMemoryError();

// Whether the process could map so many more bytes.
bool CanMap(int64_t bytes);

// The hash tables of Abseil and Protocol Buffers do not survive an allocation that fails. So code that fills them calls
// this before it adds `added` nodes to `present` ones, and it throws std::bad_alloc while there is still some room.
void KeepHeadroom(int64_t present, int64_t added = 1);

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
