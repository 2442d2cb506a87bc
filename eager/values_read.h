// Which values of an op its derivative reads, and so a tape must keep.

#ifndef LOOPGRAD_EAGER_VALUES_READ_H_
#define LOOPGRAD_EAGER_VALUES_READ_H_

#include <vector>

#include "absl/types/span.h"
#include "loopgrad/eager/listeners.h"

namespace loopgrad::internal {

// A flag for each input of `operation` and then for each output, given the inputs whose gradients are `wanted`. Its
// op's rule is traced to find out, once for each form of operands. The answer is valid until the thread's next call.
const std::vector<bool>& ValuesRead(const Operation& operation, absl::Span<const bool> wanted);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_EAGER_VALUES_READ_H_
