// Waiting for long work, such as compiling, only as long as a run may last.

#ifndef LOOPGRAD_RUNTIME_INTERRUPTIBLE_H_
#define LOOPGRAD_RUNTIME_INTERRUPTIBLE_H_

#include <condition_variable>
#include <functional>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "loopgrad/runtime/run_context.h"

namespace loopgrad::internal {

// Waits on `changed` until `is_ready`, or fails once `run` is cancelled or out of time. `run` may be null.
absl::Status WaitUntil(absl::FunctionRef<bool()> is_ready, std::condition_variable& changed,
                       std::unique_lock<std::mutex>& lock, RunContext* run);

// Does `work`, or fails if that goes on for long after `run` is cancelled or out of time. LLVM cannot be stopped at
// will, so the work has a thread of its own, where it goes on until its next CheckNotAbandoned. It must own all that it
// touches. If there is no memory for a thread, the caller does the work to its end.
absl::Status DoInterruptibly(std::function<void()> work, RunContext& run);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_INTERRUPTIBLE_H_
