#include "loopgrad/ops/control/nest.h"

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {

Tensors Layout::Check(Nest nest) {
  if (lengths_.empty()) {
    lengths_ = std::move(nest.lengths);
    count_ = nest.tensors.size();
  } else if (nest.tensors.size() == count_ && nest.lengths.size() == lengths_.size() && nest.lengths != lengths_) {
    return {count_, Fail(InvalidArgument("vectors of lengths ", ToString(lengths_), " cannot become ones of lengths ",
                                         ToString(nest.lengths)))};
  }
  return std::move(nest.tensors);
}

}  // namespace loopgrad::internal
