#include "loopgrad/npy.h"

#include <utility>

#include "loopgrad/formats/file.h"
#include "loopgrad/formats/npy.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad {

absl::StatusOr<Tensor> ReadNpy(const std::string& path) {
  return internal::CatchOutOfMemory([&]() -> absl::StatusOr<Tensor> {
    LG_ASSIGN_OR_RETURN(internal::Array array, internal::ReadNpyFile(path));
    return internal::EagerTensor(std::move(array));
  });
}

absl::Status WriteNpy(const Tensor& tensor, const std::string& path) {
  if (!tensor.ok()) return tensor.status();
  const internal::Value* value = internal::ValueOf(tensor);
  if (value == nullptr || !value->is_array()) {
    return internal::InvalidArgument("cannot write ", internal::Quoted(path), ": ", tensor,
                                     " is not a computed tensor of numbers or bools");
  }
  return internal::CatchOutOfMemory([&] { return internal::WriteFiles({internal::NpyFile(path, value->array())}); });
}

}  // namespace loopgrad
