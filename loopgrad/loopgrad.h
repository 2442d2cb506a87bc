// All of loopgrad's public API, but for the opt-in loopgrad/eigen.h. Include only these two, as the headers below
// may move. Nothing in loopgrad::internal is public.

#ifndef LOOPGRAD_LOOPGRAD_H_
#define LOOPGRAD_LOOPGRAD_H_

// IWYU pragma: begin_exports
#include "loopgrad/compiled_function.h"
#include "loopgrad/eager/forward_accumulator.h"
#include "loopgrad/eager/recording.h"
#include "loopgrad/eager/tape.h"
#include "loopgrad/grad.h"
#include "loopgrad/gradients/custom.h"
#include "loopgrad/gradients/explanation.h"
#include "loopgrad/gradients/gradients.h"
#include "loopgrad/graph/dtype.h"
#include "loopgrad/graph/graph.h"
#include "loopgrad/graph/shape.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/graph/text/to_string.h"
#include "loopgrad/graph_io.h"
#include "loopgrad/jit.h"
#include "loopgrad/npy.h"
#include "loopgrad/ops/array/broadcasting.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/padding.h"
#include "loopgrad/ops/array/reordering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/segments.h"
#include "loopgrad/ops/array/selection.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/linalg/linear_algebra.h"
#include "loopgrad/ops/linalg/products.h"
#include "loopgrad/ops/lists/lists.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/nn/activations.h"
#include "loopgrad/ops/nn/convolution.h"
#include "loopgrad/ops/nn/pooling.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/state/random.h"
#include "loopgrad/ops/state/variables.h"
#include "loopgrad/session.h"
#include "loopgrad/vmap.h"
// IWYU pragma: end_exports

#endif  // LOOPGRAD_LOOPGRAD_H_
