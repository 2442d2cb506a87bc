#include "loopgrad/formats/for_loop.h"

#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {

absl::StatusOr<Function> ForLoopOver(const Function& body) {
  if (body->argument_count() != std::ssize(body->results()) + 1)
    return InvalidArgument("its body must take an index, and as many tensors as it returns");
  std::vector<Type> arguments = body->argument_types();
  arguments.insert(arguments.begin(), 2, Type::Any(kInt32));
  const auto build = [&](const Tensors& given) {
    const Tensor start = EnsureShape(given[0], {});
    const Tensor limit = EnsureShape(given[1], {});
    const Tensor delta = EnsureShape(given[2], {});
    Assert(start == limit || Sign(delta) == Sign(limit - start), "its delta must lead from its start to its limit");
    const auto goes_on = [&](const Tensors& state) { return Where(delta > 0, state[0]<limit, state[0]> limit); };
    const auto step = [&](const Tensors& state) {
      return Joined({state[0] + delta}, ApplyOp("StatefulPartitionedCall", AsOperands(state), {{"f", body}}).all());
    };
    const Tensors last = While(goes_on, step, Joined({start}, {given.begin() + 3, given.end()}), {.name = "for"});
    return Tensors(last.begin() + 1, last.end());
  };
  LG_ASSIGN_OR_RETURN(const auto loop, Trace(body->name() + "_for", nullptr, arguments, build));
  return loop->Finish();
}

}  // namespace loopgrad::internal
