// The arithmetic of convolutions and of their derivatives.

#ifndef LOOPGRAD_OPS_NN_CONVOLUTION_KERNELS_H_
#define LOOPGRAD_OPS_NN_CONVOLUTION_KERNELS_H_

#include <array>
#include <cstdint>

#include "absl/status/status.h"
#include "loopgrad/graph/array.h"
#include "loopgrad/ops/nn/sliding.h"

namespace loopgrad::internal {

// The sum of `result * Conv2D(images, filter)` is linear in each of three factors. A convolution and its two
// derivatives are its gradients by one factor, given the other two. The ops take the factors in this order.
enum Factor : uint8_t { kImages, kFilter, kResult };
inline constexpr std::array<Factor, 3> kFactors = {kImages, kFilter, kResult};

// Overwrites `factors[wanted]`, which holds zeros, with that gradient. Images and results have channels last, and
// the filter has the axes of Conv2D's.
absl::Status Convolve(const Sweeps& sweeps, Factor wanted, std::array<Array, 3>& factors);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_NN_CONVOLUTION_KERNELS_H_
