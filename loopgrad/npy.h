// Tensors to and from NumPy's .npy files.

#ifndef LOOPGRAD_NPY_H_
#define LOOPGRAD_NPY_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// Reads bools, integers or floats in any layout. A dtype that tensors lack, such as uint8, becomes the next wider one.
absl::StatusOr<Tensor> ReadNpy(const std::string& path);

// Writes a computed tensor, whole or not at all.
absl::Status WriteNpy(const Tensor& tensor, const std::string& path);

}  // namespace loopgrad

#endif  // LOOPGRAD_NPY_H_
