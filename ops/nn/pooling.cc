#include "loopgrad/ops/nn/pooling.h"

#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/nn/sliding.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// From a value for each pixel to one for each stop of the window, or back.
enum class Direction : uint8_t { kPool, kUnpool };

struct Pooling {
  Sliding sliding;
  RowsAndColumns window;
};

absl::StatusOr<Pooling> PoolingFrom(const Attrs& attrs) {
  LG_ASSIGN_OR_RETURN(const Sliding sliding, Sliding::From(attrs));
  LG_ASSIGN_OR_RETURN(const RowsAndColumns window, sliding.PerAxis(attrs, "ksize"));
  for (int axis = 0; axis < 2; ++axis) {
    if (std::max(sliding.margins()[axis].before, sliding.margins()[axis].after) >= window[axis]) {
      return InvalidArgument("attribute 'explicit_paddings' must be smaller than the window");
    }
  }
  return Pooling{sliding, window};
}

struct PoolTypes {
  Type images;
  Type pooled;
};

absl::StatusOr<PoolTypes> TypesFor(const Type& images, const Attrs& attrs) {
  LG_ASSIGN_OR_RETURN(const Pooling pooling, PoolingFrom(attrs));
  const auto& [sliding, window] = pooling;
  LG_ASSIGN_OR_RETURN(const Dims dims, sliding.DimsOf(images, "its input"));
  LG_ASSIGN_OR_RETURN(const Dims pooled, sliding.ResultDims(dims, window[0], window[1], dims[3]));
  return PoolTypes{sliding.ImageType(images.dtype(), dims), sliding.ImageType(images.dtype(), pooled)};
}

absl::Status PoolShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const PoolTypes types, TypesFor(c.input(0), c.attrs()));
  return c.Output(types.pooled);
}

template <Direction kDirection>
absl::Status MaxGradientShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const PoolTypes types, TypesFor(c.input(0), c.attrs()));
  LG_RETURN_IF_ERROR(CheckFits(c.input(1), types.pooled, "its orig_output"));
  LG_RETURN_IF_ERROR(CheckFits(c.input(2), kDirection == Direction::kPool ? types.images : types.pooled, "its grad"));
  return c.Output(kDirection == Direction::kPool ? types.pooled : types.images);
}

absl::Status AverageGradientShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Type images, TypeFromShape(c, 0, c.input(1).dtype()));
  LG_ASSIGN_OR_RETURN(const PoolTypes types, TypesFor(images, c.attrs()));
  LG_RETURN_IF_ERROR(CheckFits(c.input(1), types.pooled, "its grad"));
  return c.Output(types.images);
}

// What a kernel works on, with channels last. One of `pixels` and `pooled` is the op's last input; the other holds
// zeros, and becomes its result.
struct Job {
  Sweeps sweeps;
  Direction direction;
  Array pixels;
  Array pooled;
};

template <typename T>
void Average(Job& job) {
  const int64_t channels = job.pixels.dim(3);
  std::vector<double> sums(job.sweeps.stops() > 0 ? channels : 0);  // A window may cover a whole image.
  for (int64_t stop = 0; stop < job.sweeps.stops(); ++stop) {
    int64_t count = 0;
    job.sweeps.ForEachTap(stop, [&](int64_t, int64_t) { ++count; });
    const auto divisor = static_cast<T>(count);
    T* mean = job.pooled.data<T>() + stop * channels;
    job.sweeps.ForEachTap(stop, [&](int64_t, int64_t index) {
      T* pixel = job.pixels.data<T>() + index * channels;
      if (job.direction == Direction::kPool) {
        for (int64_t i = 0; i < channels; ++i) sums[i] += pixel[i];
      } else {
        for (int64_t i = 0; i < channels; ++i) pixel[i] += mean[i] / divisor;
      }
    });
    for (int64_t i = 0; job.direction == Direction::kPool && i < channels; ++i)
      mean[i] = static_cast<T>(std::exchange(sums[i], 0) / divisor);
  }
}

// Moves values between each stop and the pixel at which `images` is largest there. `winners` is scratch, with an
// element for each channel.
template <typename T>
void RouteByLargest(Job& job, const T* images, absl::Span<int64_t> winners) {
  const int64_t channels = std::ssize(winners);
  T* pixels = job.pixels.data<T>();
  for (int64_t stop = 0; stop < job.sweeps.stops(); ++stop) {
    bool first = true;
    job.sweeps.ForEachTap(stop, [&](int64_t, int64_t pixel) {
      for (int64_t i = 0, at = pixel * channels; i < channels; ++i, ++at) {
        if (first || (!(images[at] <= images[winners[i]]) && !std::isnan(images[winners[i]]))) winners[i] = at;
      }
      first = false;
    });
    T* pooled = job.pooled.data<T>() + stop * channels;
    for (int64_t i = 0; i < channels; ++i) {
      if (job.direction == Direction::kPool) {
        pooled[i] = pixels[winners[i]];
      } else {
        pixels[winners[i]] += pooled[i];
      }
    }
  }
}

using Method = absl::Status (*)(KernelContext& c, const Sliding& sliding, Job& job);

absl::Status ByAverage(KernelContext& /*c*/, const Sliding& /*sliding*/, Job& job) {
  DispatchFloat(job.pixels.dtype(), [&]<typename T> { Average<T>(job); });
  return absl::OkStatus();
}

absl::Status ByLargest(KernelContext& c, const Sliding& sliding, Job& job) {
  LG_ASSIGN_OR_RETURN(const Array images, c.input_count() == 1 ? job.pixels : sliding.ChannelsLast(c.input(0)));
  LG_ASSIGN_OR_RETURN(Array winners, Array::Allocate(kInt64, {images.dim(3)}));
  DispatchFloat(images.dtype(), [&]<typename T> { RouteByLargest(job, images.data<T>(), winners.flat<int64_t>()); });
  return absl::OkStatus();
}

template <Method kMethod, Direction kDirection>
absl::Status PoolKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const Pooling pooling, PoolingFrom(c.attrs()));
  const Sliding& sliding = pooling.sliding;
  LG_ASSIGN_OR_RETURN(const Array given, sliding.ChannelsLast(c.input(c.input_count() - 1)));
  LG_ASSIGN_OR_RETURN(Array result, Array::Zeros(given.dtype(), sliding.ChannelsLast(c.output_type().sizes())));
  if (given.size() > 0 && result.size() > 0) {
    const Array& pixels = kDirection == Direction::kPool ? given : result;
    const Array& pooled = kDirection == Direction::kPool ? result : given;
    Job job = {sliding.Over(pixels.sizes(), pooling.window), kDirection, pixels, pooled};
    LG_RETURN_IF_ERROR(kMethod(c, sliding, job));
  }
  LG_ASSIGN_OR_RETURN(result, sliding.InOwnFormat(std::move(result)));
  return c.SetOutput(0, std::move(result));
}

// The op's first two inputs only say where the largest pixels are, so small changes to them have no effect.
void MaxPoolGradVjp(VjpContext& c) {
  if (!c.wants(2)) return;
  Tensor images = c.input(0);
  Tensor cotangent = c.cotangent();
  Attrs attrs = c.attrs();
  attrs.Erase("explicit_paddings");
  // TensorFlow's MaxPoolGradGrad has no explicit padding.
  if (attrs.String("padding") == "EXPLICIT") {
    const Tensor margins = EagerTensor(Array::FromInts(kInt32, {4, 2}, c.attrs().Ints("explicit_paddings")));
    images = Op("PadV2", {images, margins, -std::numeric_limits<double>::infinity()});
    cotangent = Op("Pad", {cotangent, margins});
    attrs.Set("padding", std::string("VALID"));
  }
  c.Add(2, Op("MaxPoolGradGrad", {images, c.input(1), cotangent}, std::move(attrs)));
}

void MaxPoolGradGradVjp(VjpContext& c) {
  if (c.wants(2)) c.Add(2, Op("MaxPoolGrad", {c.input(0), c.input(1), c.cotangent()}, c.attrs()));
}

Signature PoolSignature(std::string_view inputs, bool explicit_padding) {
  return Text(inputs, " -> output: T; T in float, ksize: list(int), strides: list(int), padding: string, ",
              "data_format: string = NHWC", explicit_padding ? ", explicit_paddings: list(int) = []" : "")
      .c_str();
}

Attrs AttrsFrom(const PoolOptions& options) {
  Attrs attrs = SlidingAttrs(options.strides.value_or(options.window), options.same_size);
  attrs.Set("ksize", PerAxisAttr(options.window));
  return attrs;
}

}  // namespace

void AddPoolingOps(OpTable& table) {
  constexpr std::string_view kRouted = "orig_input: T, orig_output: T, grad: T";
  table.Add(
      {.name = "MaxPool",
       .signature = PoolSignature("input: T", /*explicit_padding=*/true),
       .traits = kSetsOutputs,
       .cost = Cost::kReduction,
       .shape = PoolShape,
       .kernel = PoolKernel<ByLargest, Direction::kPool>,
       .vjp = [](VjpContext& c) { c.Add(0, Op("MaxPoolGrad", {c.input(0), c.output(), c.cotangent()}, c.attrs())); }});
  table.Add({.name = "MaxPoolGrad",
             .signature = PoolSignature(kRouted, /*explicit_padding=*/true),
             .traits = kSetsOutputs,
             .cost = Cost::kReduction,
             .shape = MaxGradientShape<Direction::kUnpool>,
             .kernel = PoolKernel<ByLargest, Direction::kUnpool>,
             .vjp = MaxPoolGradVjp});
  table.Add({.name = "MaxPoolGradGrad",
             .signature = PoolSignature(kRouted, /*explicit_padding=*/false),
             .traits = kSetsOutputs,
             .cost = Cost::kReduction,
             .shape = MaxGradientShape<Direction::kPool>,
             .kernel = PoolKernel<ByLargest, Direction::kPool>,
             .vjp = MaxPoolGradGradVjp});
  table.Add(
      {.name = "AvgPool",
       .signature = PoolSignature("value: T", /*explicit_padding=*/false),
       .traits = kLinear | kSetsOutputs,
       .cost = Cost::kReduction,
       .shape = PoolShape,
       .kernel = PoolKernel<ByAverage, Direction::kPool>,
       .vjp = [](VjpContext& c) { c.Add(0, Op("AvgPoolGrad", {ShapeOf(c.input(0)), c.cotangent()}, c.attrs())); }});
  table.Add({.name = "AvgPoolGrad",
             .signature = PoolSignature("orig_input_shape: int32, grad: T", /*explicit_padding=*/false),
             .traits = kLinear | kSetsOutputs,
             .cost = Cost::kReduction,
             .shape = AverageGradientShape,
             .kernel = PoolKernel<ByAverage, Direction::kUnpool>,
             .vjp = [](VjpContext& c) { c.Add(1, Op("AvgPool", {c.cotangent()}, c.attrs())); }});
}

}  // namespace internal

Tensor MaxPool(const Operand& images, const PoolOptions& options) {
  return internal::Op("MaxPool", {images}, internal::AttrsFrom(options));
}

Tensor AvgPool(const Operand& images, const PoolOptions& options) {
  return internal::Op("AvgPool", {images}, internal::AttrsFrom(options));
}

}  // namespace loopgrad
