// Which storages hold something that will be read.
#ifndef LOOPGRAD_COMPILER_PLANNING_LIVENESS_H_
#define LOOPGRAD_COMPILER_PLANNING_LIVENESS_H_

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

using StorageSet = absl::flat_hash_set<StorageId>;

// Calls `visit` on each statement that has no blocks, from the last to the first, with the storages that are live
// after it. It may change the statement, and returns whether to keep it.
void WalkBackward(Program& program, absl::FunctionRef<bool(Statement&, const StorageSet& live)> visit);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_PLANNING_LIVENESS_H_
