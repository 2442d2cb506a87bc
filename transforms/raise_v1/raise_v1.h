// TensorFlow 1's dataflow control flow as functional control flow.

#ifndef LOOPGRAD_TRANSFORMS_RAISE_V1_RAISE_V1_H_
#define LOOPGRAD_TRANSFORMS_RAISE_V1_RAISE_V1_H_

#include "absl/status/status.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// Rewrites Enter, Merge, Switch, NextIteration and Exit as While, Switch and Merge as If or Case, and
// TensorArrayV3 as TensorLists, at the top level and in every function:
//
//   x1, x2 = Switch(x, p)                    cond = If(p, x, then: Sin, else: Cos)
//   y = Merge(Cos(x1), Sin(x2))       =>     y = Identity(cond)
//
// Each Exit and Merge keeps its name and its value; the nodes between move into new functions. A Switch that no Merge
// closes stays as it is. What cannot be raised fails only a run that needs it: a function is left alone, and a part of
// the top level is set aside.
absl::Status RaiseV1ControlFlow(proto::GraphDef& file, const OpTable& ops);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_RAISE_V1_RAISE_V1_H_
