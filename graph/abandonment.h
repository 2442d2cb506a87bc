// How long work on a graph learns that nobody waits for its result any more.

#ifndef LOOPGRAD_GRAPH_ABANDONMENT_H_
#define LOOPGRAD_GRAPH_ABANDONMENT_H_

#include <atomic>

#include "absl/status/status.h"

namespace loopgrad::internal {

// From now on, this thread's work is abandoned once `*flag` is set; never if `flag` is null.
void AbandonWhen(const std::atomic<bool>* flag);

// An error if this thread's work is abandoned. It is cheap enough to ask at every node.
absl::Status CheckNotAbandoned();

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_ABANDONMENT_H_
