#include "loopgrad/grad.h"

#include "loopgrad/eager/tape.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad::internal {

std::pair<Tensor, Nest> FlatValueAndGrad(const std::function<Tensor(const Nest&)>& function, Nest xs,
                                         const GradientOptions& options) {
  std::optional<Context> in_graph;
  if (GraphBuilder* graph = TargetGraph(xs.tensors); graph != Context::Current().graph()) in_graph.emplace(graph);
  for (Tensor& x : xs.tensors) {
    // A copy, so that the function's other uses of the same tensor do not count.
    const bool fits = !x.ok() || TypeOf(x).is_float();
    x = fits ? Identity(x) : Fail(InvalidArgument("Grad differentiates by float tensors, unlike ", x));
  }
  Tensor y;
  Tensors gradients;
  const auto call = [&] {
    y = function(xs);
    if (y.ok() && !TypeOf(y).is_float()) y = Fail(InvalidArgument("only floats have derivatives, unlike ", y));
  };
  if (Context::Current().graph()) {
    call();
    gradients = Gradients(y, xs.tensors, options);
  } else {
    GradientTape tape({.watch_accessed_variables = false});
    for (const Tensor& x : xs.tensors) tape.Watch(x);
    call();
    gradients = tape.Gradients(y, xs.tensors, Unconnected::kZeros);
  }
  return {y, {std::move(gradients), std::move(xs.lengths)}};
}

}  // namespace loopgrad::internal
