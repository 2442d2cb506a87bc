// Combining neighbouring pixels of each channel. Images have the axes batch, rows, columns and channels.

#ifndef LOOPGRAD_OPS_NN_POOLING_H_
#define LOOPGRAD_OPS_NN_POOLING_H_

#include <array>
#include <cstdint>
#include <optional>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// Which pixels are combined. Each pair is for the rows and the columns.
struct PoolOptions {
  // The size of the window.
  std::array<int64_t, 2> window = {2, 2};
  // The distance between one place of the window and the next; by default its size.
  std::optional<std::array<int64_t, 2>> strides = std::nullopt;
  // Lets the window overhang the images so that strides of 1 keep their size. What lies outside does not count.
  bool same_size = false;
};

// The largest pixel in each window, or NaN if there is one. At a tie the gradient goes to the first.
Tensor MaxPool(const Operand& images, const PoolOptions& options = {});
// The mean of the pixels in each window.
Tensor AvgPool(const Operand& images, const PoolOptions& options = {});

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_NN_POOLING_H_
