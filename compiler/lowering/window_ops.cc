// Convolutions and pooling. Both work on patches: a view of the padded images with the axes batch, rows and columns of
// stops, rows and columns of taps, and channels.

#include <algorithm>
#include <cstdlib>

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/movement.h"
#include "loopgrad/compiler/lowering/products.h"
#include "loopgrad/compiler/lowering/tensor_ops.h"
#include "loopgrad/ops/nn/sliding.h"

namespace loopgrad::internal::native {
namespace {

using enum Opcode;

// Patches are added back to their images by one loop for each tap.
constexpr int64_t kMaxTaps = 64;
// A product has all its patches in memory at once, and the kernel only a block of them.
constexpr int64_t kMaxPatchElements = int64_t{1} << 24;
// A stencil has a load and a product for each tap in one loop.
constexpr int64_t kMaxStencilTaps = 25;
constexpr int kTapAxes[] = {3, 4};

// Over one of the images.
Sweeps SweepsOver(const Sliding& sliding, Dims images, RowsAndColumns taps) {
  images[0] = 1;
  return sliding.Over(sliding.ChannelsLast(*KnownSizes(images)), taps);
}

// One op's window over its images. All tensors here have channels last.
class Window {
 public:
  Window(const TensorOp& op, const Dims& images, RowsAndColumns taps)
      : b_(op.b),
        has_channels_first_(op.node.attrs.String("data_format") == "NCHW"),
        batch_(images[0]),
        sweeps_(SweepsOver(*Sliding::From(op.node.attrs), images, taps)),
        images_(has_channels_first_ ? Dims{batch_, images[2], images[3], images[1]} : images) {}

  const Sweeps& sweeps() const { return sweeps_; }
  int64_t channels() const { return images_[3].value(); }
  Dims PatchShape() const { return WithStops({sweeps_.rows.window, sweeps_.columns.window, channels()}); }
  Dims WithStops(Dims rest) const {
    rest.insert(rest.begin(), {batch_, sweeps_.rows.output, sweeps_.columns.output});
    return rest;
  }

  Dense In(const Dense& x) const { return has_channels_first_ ? Transpose(b_, x, {0, 2, 3, 1}) : x; }
  Dense Out(const Dense& x) const { return has_channels_first_ ? Transpose(b_, x, {0, 3, 1, 2}) : x; }

  Dense Patches(const Dense& images, const Operation& fill) const {
    const Dense padded = Padded(images, fill);
    if (!padded->is_small()) ViewOf(b_, padded);  // Bounds cannot follow two axes at once.
    AxisMap map = Stops(0, 0);
    map.axes.insert(map.axes.begin() + 3, {{sweeps_.rows.window, 1, sweeps_.rows.dilation},
                                           {sweeps_.columns.window, 2, sweeps_.columns.dilation}});
    return Remap(b_, padded, map);
  }

  // At each stop, the pixel under one tap.
  Dense UnderTap(const Dense& images, int64_t row, int64_t column) const {
    return Remap(b_, Padded(images, ConstantOf(images->dtype, 0)), Stops(row, column));
  }

  // The images that have the value of each stop at the pixel under one tap, and zeros elsewhere.
  Dense AtTap(const Dense& values, int64_t row, int64_t column) const {
    const ValueId zero = b_.Constant(ConstantOf(values->dtype, 0));
    return Remap(b_, Embed(b_, values, PaddedShape(), Stops(row, column), zero), Interior());
  }

  // The images in which each pixel is the sum of its places in `patches`; null if there are too many taps.
  Dense AddedBack(const Dense& patches) const {
    if (sweeps_.taps() > kMaxTaps) return nullptr;
    const Dims shape = PaddedShape();
    const View sums =
        DenseView(MutableCopy(b_, BroadcastTo(b_, Number(b_, ConstantOf(patches->dtype, 0)), shape)), shape);
    for (int64_t i = 0; i < sweeps_.rows.window; ++i) {
      for (int64_t j = 0; j < sweeps_.columns.window; ++j) {
        const AxisMap tap = {{0, 0, 0, i, j, 0},
                             {{patches->shape[0], 0}, {patches->shape[1], 1}, {patches->shape[2], 2}, {channels(), 5}}};
        Write(b_, Remap(b_, patches, tap), *Remapped(sums, Stops(i, j)), /*defines=*/false, kAdd);
      }
    }
    return FromView(b_, patches->dtype, images_, *Remapped(sums, Interior()));
  }

 private:
  Dims PaddedShape() const {
    const auto size = [](const AxisSweep& axis) {
      return axis.before + std::max(axis.input, axis.At(axis.output - 1, axis.window - 1) + 1);
    };
    return {batch_, size(sweeps_.rows), size(sweeps_.columns), channels()};
  }

  Dense Padded(const Dense& images, const Operation& fill) const {
    const Dims shape = PaddedShape();
    return shape == images_ ? images : Embed(b_, images, shape, Interior(), b_.Constant(fill));
  }

  // These two pick from the padded images.
  AxisMap Interior() const {
    AxisMap map = AxisMap::Over(images_);
    map.origin = {0, sweeps_.rows.before, sweeps_.columns.before, 0};
    return map;
  }
  AxisMap Stops(int64_t tap_row, int64_t tap_column) const {
    const auto& [batch, rows, columns] = sweeps_;
    return {{0, tap_row * rows.dilation, tap_column * columns.dilation, 0},
            {{batch_, 0}, {rows.output, 1, rows.stride}, {columns.output, 2, columns.stride}, {channels(), 3}}};
  }

  Builder& b_;
  bool has_channels_first_;
  Dim batch_;
  Sweeps sweeps_;
  Dims images_;
};

// As the kernel has it: the op gives one of these, from the other two.
enum Part : uint8_t { kImages, kFilter, kResult };

class Convolution {
 public:
  Convolution(const TensorOp& op, Part wanted, bool is_depthwise)
      : b_(op.b),
        op_(op),
        wanted_(wanted),
        filter_(*KnownSizes(wanted == kFilter ? op.shape() : op.inputs[kFilter]->shape)),
        window_(op, wanted == kImages ? op.shape() : op.inputs[kImages]->shape, {filter_[0], filter_[1]}),
        groups_(is_depthwise ? window_.channels() : window_.channels() / filter_[2]),
        outputs_(is_depthwise ? filter_[2] * filter_[3] : filter_[3]) {}

  Dense Lower() const {
    if (IsStencil()) return wanted_ == kFilter ? FilterOfStencil() : window_.Out(AsStencil());
    if (ElementCount(window_.PatchShape()).typical() > kMaxPatchElements) return nullptr;
    if (wanted_ == kImages && window_.sweeps().taps() > kMaxTaps) return nullptr;
    const Dense found = groups_ == 1 ? ByProduct() : ByGroups();
    if (wanted_ == kFilter) return Reshape(b_, found, ToDims(filter_));
    if (wanted_ == kResult) return window_.Out(Reshape(b_, found, window_.WithStops({outputs_})));
    return window_.Out(window_.AddedBack(Reshape(b_, found, window_.PatchShape())));
  }

 private:
  Dense Given(Part factor, const Dims& shape) const {
    if (factor == kFilter) return Reshape(b_, op_.inputs[kFilter], shape);
    const Dense x = window_.In(op_.inputs[factor]);
    return Reshape(b_, factor == kImages ? window_.Patches(x, ConstantOf(x->dtype, 0)) : x, shape);
  }

  // Whether each channel has one small filter to itself, as with a Laplacian or a blur, and so needs no patches.
  bool IsStencil() const {
    const Sweeps& sweeps = window_.sweeps();
    return groups_ == window_.channels() && outputs_ == groups_ && sweeps.taps() <= kMaxStencilTaps &&
           sweeps.rows.stride == 1 && sweeps.columns.stride == 1 && !b_.is_gang();
  }

  // Every tap reads it.
  Dense Stored(Part factor) const {
    if (IsComputed(op_.inputs[factor])) Materialize(b_, op_.inputs[factor]);
    return window_.In(op_.inputs[factor]);
  }

  Dense AsStencil() const {
    const Dense x = Stored(wanted_ == kResult ? kImages : kResult);
    const Dense filter = Given(kFilter, {window_.sweeps().taps(), groups_});
    Dense sum = Number(b_, ConstantOf(x->dtype, 0));
    for (int64_t tap = 0; tap < window_.sweeps().taps(); ++tap) {
      const auto [row, column] = std::div(tap, filter_[1]);
      const Dense weights = SliceAlong(b_, filter, 0, {tap, tap + 1});
      // The weights are padded too, lest an infinite one reach a pixel that its tap never covers.
      sum = wanted_ == kResult ? Map(b_, kMulAdd, {window_.UnderTap(x, row, column), weights, sum})
                               : Map(b_, kMulAdd,
                                     {window_.AtTap(x, row, column),
                                      window_.AtTap(BroadcastTo(b_, weights, x->shape), row, column), sum});
    }
    return sum;
  }

  Dense FilterOfStencil() const {
    const Dense images = Stored(kImages);
    const Dense result = Stored(kResult);
    std::vector<Dense> taps;
    for (int64_t tap = 0; tap < window_.sweeps().taps(); ++tap) {
      const auto [row, column] = std::div(tap, filter_[1]);
      const Dense pixels = window_.UnderTap(images, row, column);
      taps.push_back(Reduce(b_, kAdd, Map(b_, {kMul, op_.dtype(), 0, /*may_fuse=*/true}, {pixels, result}), {0, 1, 2}));
    }
    return Reshape(b_, Concatenate(b_, taps, 0), ToDims(filter_));
  }

  Dense ByProduct() const {
    const Dim stops = ElementCount(window_.WithStops({}));
    const int64_t width = window_.sweeps().taps() * window_.channels();
    const auto patches = [&] { return Given(kImages, {stops, width}); };
    const auto filter = [&] { return Given(kFilter, {width, outputs_}); };
    const auto result = [&] { return Given(kResult, {stops, outputs_}); };
    const Dense left = wanted_ == kImages ? result() : patches();
    const Dense right = wanted_ == kFilter ? result() : filter();
    return Multiply(b_, wanted_ == kFilter ? TransposeMatrices(b_, left) : left,
                    wanted_ == kImages ? TransposeMatrices(b_, right) : right, nullptr);
  }

  // Each factor gets the axes of patches, with the channels as groups, a group's inputs and its outputs.
  Dense ByGroups() const {
    const int64_t inputs = window_.channels() / groups_;
    const int64_t outputs = outputs_ / groups_;
    std::vector<Dense> factors;
    if (wanted_ != kImages)
      factors.push_back(Given(kImages, window_.WithStops({filter_[0], filter_[1], groups_, inputs, 1})));
    if (wanted_ != kResult) factors.push_back(Given(kResult, window_.WithStops({1, 1, groups_, 1, outputs})));
    if (wanted_ != kFilter) {
      factors.push_back(
          Transpose(b_, Given(kFilter, {filter_[0], filter_[1], inputs, groups_, outputs}), {0, 1, 3, 2, 4}));
    }
    const Dense terms = Map(b_, {kMul, op_.dtype(), 0, /*may_fuse=*/true}, factors);
    if (wanted_ == kImages) return Reduce(b_, kAdd, terms, {7});
    if (wanted_ == kResult) return Reduce(b_, kAdd, terms, {3, 4, 6});
    return Transpose(b_, Reduce(b_, kAdd, terms, {0, 1, 2}), {0, 1, 2, 3, 4, 6, 5, 7});
  }

  Builder& b_;
  const TensorOp& op_;
  Part wanted_;
  Sizes filter_;
  Window window_;
  int64_t groups_;
  int64_t outputs_;
};

template <Part kWanted, bool kIsDepthwise>
Dense Convolve(const TensorOp& op) {
  return Convolution(op, kWanted, kIsDepthwise).Lower();
}

Window PoolWindow(const TensorOp& op, const Dims& images) {
  return {op, images, *Sliding::From(op.node.attrs)->PerAxis(op.node.attrs, "ksize")};
}

// These two go between a value for each stop, and one with axes of size 1 for the taps.
Dense Pooled(const TensorOp& op, const Window& window, const Dense& reduced) {
  return window.Out(Reshape(op.b, reduced, window.WithStops({window.channels()})));
}
Dense ForEachTap(const TensorOp& op, const Window& window, const Dense& pooled) {
  return Reshape(op.b, window.In(pooled), window.WithStops({1, 1, window.channels()}));
}

// At each stop, the number of taps that do not lie in the padding.
Dense TapCounts(const TensorOp& op, const Window& window) {
  const auto along = [&](const AxisSweep& axis, const Sizes& shape) {
    Sizes counts;
    for (int64_t stop = 0; stop < axis.output; ++stop)
      counts.push_back(axis.Inside(stop).last - axis.Inside(stop).first);
    return Cast(op.b, FromConstant(op.b, Array::FromInts(kInt64, shape, counts)), op.dtype());
  };
  const auto& [batch, rows, columns] = window.sweeps();
  const Dense down = along(rows, {rows.output, 1, 1, 1, 1});
  return Map(op.b, kMul, {down, along(columns, {columns.output, 1, 1, 1})});
}

Dense AveragePool(const TensorOp& op) {
  const Window window = PoolWindow(op, op.inputs[0]->shape);
  const Dense sums = Reduce(op.b, kAdd, window.Patches(window.In(op.inputs[0]), ConstantOf(op.dtype(), 0)), kTapAxes);
  return Pooled(op, window, Map(op.b, kDiv, {sums, TapCounts(op, window)}));
}

Dense AverageUnpool(const TensorOp& op) {
  const Window window = PoolWindow(op, op.shape());
  const Dense given = ForEachTap(op, window, op.inputs[1]);
  const Dense shares = Map(op.b, kDiv, {given, TapCounts(op, window)});
  const Dense images = window.AddedBack(BroadcastTo(op.b, shares, window.PatchShape()));
  return images ? window.Out(images) : nullptr;
}

Dense PatchesForMaximum(const TensorOp& op, const Window& window) {
  return window.Patches(window.In(op.inputs[0]), IdentityOf(kMax, op.dtype()));
}

Dense MaxPool(const TensorOp& op) {
  const Window window = PoolWindow(op, op.inputs[0]->shape);
  return Pooled(op, window, Reduce(op.b, kMax, PatchesForMaximum(op, window), kTapAxes));
}

// Marks, at each stop, the first tap outside the padding whose pixel is the largest, or is NaN.
Dense Winners(const TensorOp& op, const Window& window) {
  Builder& b = op.b;
  const Dense pixels = PatchesForMaximum(op, window);
  const Dense most = Reduce(b, kMax, pixels, kTapAxes);
  const Dense is_most = Map(b, kOr, {Map(b, kEqual, {pixels, most}), Map(b, kIsNan, {pixels})});
  const Dense everywhere = BroadcastTo(b, Number(b, ConstantOf(kBool, 1)), window.In(op.inputs[0])->shape);
  const Dense competes = Map(b, kAnd, {is_most, window.Patches(everywhere, ConstantOf(kBool, 0))});
  const auto& [batch, rows, columns] = window.sweeps();
  const Dense taps = Reshape(b, IndicesAlong(b, {window.sweeps().taps()}, 0), {rows.window, columns.window, 1});
  const Dense first = Reduce(b, kMin, Map(b, kSelect, {competes, taps, Number(b, IdentityOf(kMin, kInt64))}), kTapAxes);
  return Map(b, kEqual, {taps, first});
}

Dense OnlyAtWinners(const TensorOp& op, const Window& window, const Dense& x) {
  return Map(op.b, kSelect, {Winners(op, window), x, Number(op.b, ConstantOf(op.dtype(), 0))});
}

Dense MaxUnpool(const TensorOp& op) {
  const Window window = PoolWindow(op, op.shape());
  const Dense images = window.AddedBack(OnlyAtWinners(op, window, ForEachTap(op, window, op.inputs[2])));
  return images ? window.Out(images) : nullptr;
}

Dense PoolAtWinners(const TensorOp& op) {
  const Window window = PoolWindow(op, op.inputs[0]->shape);
  const Dense patches = window.Patches(window.In(op.inputs[2]), ConstantOf(op.dtype(), 0));
  return Pooled(op, window, Reduce(op.b, kAdd, OnlyAtWinners(op, window, patches), kTapAxes));
}

constexpr TensorRule kRules[] = {
    {"Conv2D", Convolve<kResult, false>},
    {"Conv2DBackpropInput", Convolve<kImages, false>},
    {"Conv2DBackpropFilter", Convolve<kFilter, false>},
    {"DepthwiseConv2dNative", Convolve<kResult, true>},
    {"DepthwiseConv2dNativeBackpropInput", Convolve<kImages, true>},
    {"DepthwiseConv2dNativeBackpropFilter", Convolve<kFilter, true>},
    {"AvgPool", AveragePool},
    {"AvgPoolGrad", AverageUnpool},
    {"MaxPool", MaxPool},
    {"MaxPoolGrad", MaxUnpool},
    {"MaxPoolGradGrad", PoolAtWinners},
};

}  // namespace

bool IsWindowOp(const OpDef& op) { return FindRule(kRules, op) != nullptr; }

Dense LowerWindowOp(const TensorOp& op) {
  // Only the number of images may be known at run time.
  const auto suits = [](const Dims& shape) {
    return shape.size() != 4 || KnownSizes(absl::MakeConstSpan(shape).subspan(1));
  };
  const bool all_suit = suits(op.shape()) && std::ranges::all_of(op.inputs, suits, &DenseValue::shape);
  return op.node.typing == Typing::kStatic && all_suit ? FindRule(kRules, *op.node.op)->lower(op) : nullptr;
}

}  // namespace loopgrad::internal::native
