#include "loopgrad/ops/beside.h"

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/graph_builder.h"

namespace loopgrad::internal {

Tensor Beside(const Tensor& x, absl::FunctionRef<Tensor()> make) {
  GraphBuilder* owner = GraphOf(x);
  if (owner == nullptr || owner->finished() || owner == Context::Current().graph()) return make();
  Context beside(owner);
  beside.orders_state = false;
  return make();
}

}  // namespace loopgrad::internal
