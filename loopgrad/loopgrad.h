// All of loopgrad's public API, but for the opt-in loopgrad/eigen.h. Include only these two, as the headers below
// may move. Nothing in loopgrad::internal is public.

#ifndef LOOPGRAD_LOOPGRAD_H_
#define LOOPGRAD_LOOPGRAD_H_

// IWYU pragma: begin_exports
#include "loopgrad/api/compiled_function.h"
#include "loopgrad/api/grad.h"
#include "loopgrad/api/graph_io.h"
#include "loopgrad/api/jit.h"
#include "loopgrad/api/npy.h"
#include "loopgrad/api/session.h"
#include "loopgrad/eager/forward_accumulator.h"
#include "loopgrad/eager/recording.h"
#include "loopgrad/eager/tape.h"
#include "loopgrad/gradients/custom.h"
#include "loopgrad/gradients/explanation.h"
#include "loopgrad/gradients/gradients.h"
#include "loopgrad/graph/dtype.h"
#include "loopgrad/graph/graph.h"
#include "loopgrad/graph/shape.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/graph/text/to_string.h"
#include "loopgrad/ops/activations.h"
#include "loopgrad/ops/broadcasting.h"
#include "loopgrad/ops/control_flow.h"
#include "loopgrad/ops/convolution.h"
#include "loopgrad/ops/creation.h"
#include "loopgrad/ops/diagonals.h"
#include "loopgrad/ops/elementwise.h"
#include "loopgrad/ops/gathering.h"
#include "loopgrad/ops/indexing.h"
#include "loopgrad/ops/joining.h"
#include "loopgrad/ops/linear_algebra.h"
#include "loopgrad/ops/lists.h"
#include "loopgrad/ops/operators.h"
#include "loopgrad/ops/padding.h"
#include "loopgrad/ops/pooling.h"
#include "loopgrad/ops/products.h"
#include "loopgrad/ops/random.h"
#include "loopgrad/ops/reductions.h"
#include "loopgrad/ops/reordering.h"
#include "loopgrad/ops/reshaping.h"
#include "loopgrad/ops/segments.h"
#include "loopgrad/ops/selection.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/variables.h"
// IWYU pragma: end_exports

#endif  // LOOPGRAD_LOOPGRAD_H_
