#include "loopgrad/runtime/executable.h"

#include <cstring>

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {

absl::Status Executable::RunOnBuffers(const Buffers& buffers, RunContext& context) const {
  std::vector<Value> values;
  for (const Type& type : buffers.input_types) {
    values.emplace_back(Array::Borrow(type.dtype(), type.sizes(), buffers.input(values.size())));
  }
  values.insert(values.end(), buffers.other_arguments.begin(), buffers.other_arguments.end());
  LG_ASSIGN_OR_RETURN(values, Run(std::move(values), context));
  for (size_t i = 0; i < values.size(); ++i) {
    const Array& result = values[i].array();
    if (result.size() > 0) std::memcpy(buffers.output(i), result.raw(), result.bytes());
  }
  return absl::OkStatus();
}

}  // namespace loopgrad::internal
