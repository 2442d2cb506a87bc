// What the ops on labelled rows have in common.

#ifndef LOOPGRAD_OPS_ARRAY_LABELS_H_
#define LOOPGRAD_OPS_ARRAY_LABELS_H_

#include "absl/status/status.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/graph/type.h"

namespace loopgrad::internal {

// Fails unless the shape of `data` can start with that of `labels`.
absl::Status CheckLabels(const Type& data, const Type& labels);

// The shape of `count` of the rows of `data` that `labels` label.
Tensor ShapeOfRows(const Tensor& count, const Tensor& data, const Tensor& labels);

// `data` with one row for each label.
Tensor LabelledRows(const Tensor& data, const Tensor& labels);

// One more than the largest of a vector of labels; 0 if there are none.
Tensor CountOf(const Tensor& labels);

// That a vector of labels is in order, and has none below zero. Fails at once for eager ones; in a graph, the run
// fails.
absl::Status AssertSorted(const Tensor& labels);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_ARRAY_LABELS_H_
