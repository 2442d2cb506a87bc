// TensorFlow 1's mutable tensors as the variables of today.

#ifndef LOOPGRAD_FORMATS_REFERENCE_VARIABLES_H_
#define LOOPGRAD_FORMATS_REFERENCE_VARIABLES_H_

#include "absl/status/status.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// Makes each VariableV2 of the top level a handle, under its name. An assignment keeps its name too, as the same handle
// once the write is done, and each op that wants the value reads it:
//
//   a = Assign(v, x)           a/write = AssignVariableOp(v, x)
//   y = Neg(a)          =>     a = Identity(v, ^a/write)
//                              y = Neg(ReadVariableOp(a))
absl::Status ReplaceReferenceVariables(proto::GraphDef& file);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_REFERENCE_VARIABLES_H_
