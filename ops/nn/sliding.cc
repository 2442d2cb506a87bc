#include "loopgrad/ops/nn/sliding.h"

#include <limits>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/copying.h"

namespace loopgrad::internal {
namespace {

// TensorFlow's limit on windows, strides and dilations. It also keeps their products from overflowing.
constexpr int64_t kMaxStep = std::numeric_limits<int32_t>::max();

using Order = std::array<int, 4>;
constexpr Order kToChannelsLast = {0, 2, 3, 1};
constexpr Order kToChannelsFirst = {0, 3, 1, 2};

template <typename List>
List Permuted(const List& list, const Order& order) {
  return {list[order[0]], list[order[1]], list[order[2]], list[order[3]]};
}

absl::StatusOr<Array> Transposed(const Array& images, const Order& order) {
  LG_ASSIGN_OR_RETURN(Array result, Array::Allocate(images.dtype(), Permuted(images.sizes(), order)));
  ReadBlock(images, {.strides = Permuted(RowMajorStrides(images.sizes()), order)}, result);
  return result;
}

}  // namespace

absl::StatusOr<Sliding> Sliding::From(const Attrs& attrs) {
  Sliding sliding;
  const std::string& format = attrs.String("data_format");
  sliding.channels_first_ = format == "NCHW";
  if (!sliding.channels_first_ && format != "NHWC") {
    return Unimplemented("the data_format ", Quoted(format), " is not supported");
  }
  LG_ASSIGN_OR_RETURN(sliding.strides_, sliding.PerAxis(attrs, "strides"));
  if (attrs.Find("dilations") != nullptr) {
    LG_ASSIGN_OR_RETURN(sliding.dilations_, sliding.PerAxis(attrs, "dilations"));
  }
  LG_RETURN_IF_ERROR(sliding.ReadPadding(attrs));
  return sliding;
}

absl::StatusOr<RowsAndColumns> Sliding::PerAxis(const Attrs& attrs, std::string_view name) const {
  const std::vector<int64_t>& values = attrs.Ints(name);
  if (values.size() != 4 || !std::ranges::all_of(values, [](int64_t v) { return v >= 1 && v <= kMaxStep; })) {
    return InvalidArgument("attribute '", name, "' must be four positive int32 numbers, but is ", ToString(values));
  }
  if (values[0] != 1 || values[channel_axis()] != 1) {
    return Unimplemented("attribute '", name, "' must be 1 for the batch and the channels, but is ", ToString(values));
  }
  return RowsAndColumns{values[row_axis()], values[row_axis() + 1]};
}

absl::Status Sliding::ReadPadding(const Attrs& attrs) {
  const std::string& padding = attrs.String("padding");
  const auto* amounts = attrs.FindAs<std::vector<int64_t>>("explicit_paddings");
  same_ = padding == "SAME";
  if (same_ || padding == "VALID") {
    if (amounts == nullptr || amounts->empty()) return absl::OkStatus();
    return InvalidArgument("attribute 'explicit_paddings' must be empty unless the padding is EXPLICIT");
  }
  if (padding != "EXPLICIT" || amounts == nullptr) return InvalidArgument("cannot have the padding ", Quoted(padding));
  bool valid = amounts->size() == 8;
  for (int i = 0; valid && i < 8; ++i) {
    const bool spatial = i / 2 != 0 && i / 2 != channel_axis();
    valid = (*amounts)[i] >= 0 && (*amounts)[i] <= (spatial ? kMaxStep : 0);
  }
  if (!valid) {
    return InvalidArgument("attribute 'explicit_paddings' must be two int32 sizes for each axis, and 0 for the batch ",
                           "and the channels, but is ", ToString(*amounts));
  }
  for (size_t axis = 0; axis < 2; ++axis) {
    margins_[axis] = {(*amounts)[2 * (row_axis() + axis)], (*amounts)[2 * (row_axis() + axis) + 1]};
  }
  return absl::OkStatus();
}

absl::StatusOr<AxisSweep> Sliding::Along(int axis, int64_t input, int64_t window) const {
  if (window < 1 || window > kMaxStep) return InvalidArgument("cannot have a window of size ", window);
  AxisSweep sweep{.input = input, .window = window, .stride = strides_[axis], .dilation = dilations_[axis]};
  const int64_t reach = (window - 1) * sweep.dilation + 1;
  if (same_) {
    sweep.output = (input + sweep.stride - 1) / sweep.stride;
    sweep.before = std::max<int64_t>((sweep.output - 1) * sweep.stride + reach - input, 0) / 2;
    return sweep;
  }
  sweep.before = margins_[axis].before;
  const int64_t padded = sweep.before + input + margins_[axis].after;
  // As in TensorFlow, a window that is only just too large gives an empty result.
  sweep.output = (padded - reach + sweep.stride) / sweep.stride;
  if (sweep.output < 0) return InvalidArgument("a window that spans ", reach, " does not fit in ", padded);
  return sweep;
}

absl::StatusOr<Dims> Sliding::DimsOf(const Type& images, std::string_view what) const {
  LG_RETURN_IF_ERROR(CheckRank(images, 4, what));
  const Dims dims = {images.dim(0), images.dim(1), images.dim(2), images.dim(3)};
  return channels_first_ ? Permuted(dims, kToChannelsLast) : dims;
}

Type Sliding::ImageType(DType dtype, const Dims& dims) const {
  return Type::Tensor(dtype, channels_first_ ? Permuted(dims, kToChannelsFirst) : dims);
}

absl::StatusOr<Dims> Sliding::ResultDims(const Dims& images, Dim window_rows, Dim window_columns, Dim channels) const {
  Dims dims = {images[0], Dim(), Dim(), channels};
  for (int axis = 0; axis < 2; ++axis) {
    const Dim input = images[axis + 1];
    const Dim window = axis == 0 ? window_rows : window_columns;
    if (input.known() && (window.known() || same_)) {
      LG_ASSIGN_OR_RETURN(const AxisSweep sweep, Along(axis, input.value(), window.known() ? window.value() : 1));
      dims[axis + 1] = sweep.output;
    } else if (same_ && strides_[axis] == 1) {
      dims[axis + 1] = input;
    }
  }
  return dims;
}

Sweeps Sliding::Over(const Sizes& images, RowsAndColumns window) const {
  return {.batch = images[0], .rows = *Along(0, images[1], window[0]), .columns = *Along(1, images[2], window[1])};
}

Sizes Sliding::ChannelsLast(const Sizes& sizes) const {
  return channels_first_ ? Permuted(sizes, kToChannelsLast) : sizes;
}

absl::StatusOr<Array> Sliding::ChannelsLast(const Array& images) const {
  return channels_first_ ? Transposed(images, kToChannelsLast) : images;
}

absl::StatusOr<Array> Sliding::InOwnFormat(Array images) const {
  return channels_first_ ? Transposed(images, kToChannelsFirst) : std::move(images);
}

absl::Status CheckFits(const Type& given, const Type& expected, std::string_view what) {
  if (Merge(given, expected)) return absl::OkStatus();
  return InvalidArgument(what, " must have shape ", expected.shape(), ", but has ", given.shape());
}

Attrs SlidingAttrs(RowsAndColumns strides, bool same) {
  return {{"strides", PerAxisAttr(strides)}, {"padding", std::string(same ? "SAME" : "VALID")}};
}

std::vector<int64_t> PerAxisAttr(RowsAndColumns values) { return {1, values[0], values[1], 1}; }

}  // namespace loopgrad::internal
