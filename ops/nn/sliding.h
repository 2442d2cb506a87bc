// Where a window lies as it slides over images: what convolution and pooling have in common.

#ifndef LOOPGRAD_OPS_NN_SLIDING_H_
#define LOOPGRAD_OPS_NN_SLIDING_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "loopgrad/graph/attrs.h"
#include "loopgrad/ops/array/padding.h"

namespace loopgrad::internal {

// One number for the rows and one for the columns.
using RowsAndColumns = std::array<int64_t, 2>;

// A window's way along one axis. A tap is one of the window's own positions.
struct AxisSweep {
  // The taps from `first` to before `last`.
  struct Taps {
    int64_t first;
    int64_t last;
  };

  int64_t input;   // The size of the axis.
  int64_t window;  // The number of taps.
  int64_t output;  // The number of stops.
  int64_t stride;
  int64_t dilation;
  int64_t before;  // The padding in front.

  // The position that `tap` covers at `stop`.
  int64_t At(int64_t stop, int64_t tap) const { return stop * stride - before + tap * dilation; }
  // Those that do not lie in the padding at `stop`.
  Taps Inside(int64_t stop) const {
    const auto taps_below = [&](int64_t position) {
      return std::clamp<int64_t>((position - At(stop, 0) + dilation - 1) / dilation, 0, window);
    };
    return {taps_below(0), taps_below(input)};
  }
};

// A window's way over a batch of images. Stops, taps and pixels are each numbered in row-major order.
struct Sweeps {
  int64_t batch;
  AxisSweep rows;
  AxisSweep columns;

  int64_t stops() const { return batch * rows.output * columns.output; }
  int64_t taps() const { return rows.window * columns.window; }

  // Calls visit(tap, pixel) for each tap that does not lie in the padding at `stop`.
  template <typename Visit>
  void ForEachTap(int64_t stop, Visit visit) const {
    const int64_t column = stop % columns.output;
    const int64_t row = stop / columns.output % rows.output;
    const int64_t image = stop / columns.output / rows.output;
    const AxisSweep::Taps down = rows.Inside(row);
    const AxisSweep::Taps across = columns.Inside(column);
    for (int64_t i = down.first; i < down.last; ++i) {
      const int64_t line = (image * rows.input + rows.At(row, i)) * columns.input;
      for (int64_t j = across.first; j < across.last; ++j) visit(i * columns.window + j, line + columns.At(column, j));
    }
  }
};

// The attributes `data_format`, `strides` and `padding`, and `dilations` and `explicit_paddings` if the op has them.
// "Channels last" is the order batch, rows, columns, channels, in which shape rules and kernels work.
class Sliding {
 public:
  static absl::StatusOr<Sliding> From(const Attrs& attrs);

  // The attribute `name`, which has a positive number for each axis, and 1 for the batch and the channels.
  absl::StatusOr<RowsAndColumns> PerAxis(const Attrs& attrs, std::string_view name) const;
  // Zero unless the padding is explicit.
  const std::array<Margin, 2>& margins() const { return margins_; }

  // The sizes of `images` with channels last. `what` names them, as in "its input".
  absl::StatusOr<Dims> DimsOf(const Type& images, std::string_view what) const;
  // The type, in the op's format, of images whose `dims` have channels last.
  Type ImageType(DType dtype, const Dims& dims) const;
  // Such sizes, of the result of a window that slides over `images` and gives `channels`.
  absl::StatusOr<Dims> ResultDims(const Dims& images, Dim window_rows, Dim window_columns, Dim channels) const;

  // For kernels, whose sizes have passed the checks above.
  Sweeps Over(const Sizes& images, RowsAndColumns window) const;
  Sizes ChannelsLast(const Sizes& sizes) const;
  absl::StatusOr<Array> ChannelsLast(const Array& images) const;
  absl::StatusOr<Array> InOwnFormat(Array images) const;

 private:
  absl::Status ReadPadding(const Attrs& attrs);
  absl::StatusOr<AxisSweep> Along(int axis, int64_t input, int64_t window) const;
  int row_axis() const { return channels_first_ ? 2 : 1; }
  int channel_axis() const { return channels_first_ ? 1 : 3; }

  bool channels_first_ = false;
  bool same_ = false;
  RowsAndColumns strides_{1, 1};
  RowsAndColumns dilations_{1, 1};
  std::array<Margin, 2> margins_;
};

// Fails unless `given` can have the shape of `expected`.
absl::Status CheckFits(const Type& given, const Type& expected, std::string_view what);

// The attributes `strides` and `padding` for a builder.
Attrs SlidingAttrs(RowsAndColumns strides, bool same);
// An attribute that Sliding::PerAxis reads, with channels last.
std::vector<int64_t> PerAxisAttr(RowsAndColumns values);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_NN_SLIDING_H_
