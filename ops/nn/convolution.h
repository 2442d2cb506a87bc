// Filters that slide over images. Images have the axes batch, rows, columns and channels.

#ifndef LOOPGRAD_OPS_NN_CONVOLUTION_H_
#define LOOPGRAD_OPS_NN_CONVOLUTION_H_

#include <array>
#include <cstdint>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// How a filter moves. Each pair is for the rows and the columns.
struct ConvOptions {
  // The distance between one place of the filter and the next.
  std::array<int64_t, 2> strides = {1, 1};
  // The distance between the pixels that neighbouring weights meet.
  std::array<int64_t, 2> dilations = {1, 1};
  // Pads the images with zeros so that strides of 1 keep their size. Otherwise the filter stays inside them.
  bool same_size = false;
};

// The correlation of `images` with a `filter` whose axes are rows, columns, input channels and output channels.
// If the images have n times the filter's input channels, each of n groups gives its own share of the output's.
Tensor Conv2D(const Operand& images, const Operand& filter, const ConvOptions& options = {});
// The same for each channel by itself: with m on the filter's last axis, channel i gives those from i * m on.
Tensor DepthwiseConv2D(const Operand& images, const Operand& filter, const ConvOptions& options = {});

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_NN_CONVOLUTION_H_
