#include "loopgrad/ops/nn/convolution.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/status/status.h"
#include "loopgrad/graph/array.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/matrix_product.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/nn/sliding.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// The sum of `result * Conv2D(images, filter)` is linear in each of three factors. A convolution and its two
// derivatives are its gradients by one factor, given the other two. The ops take the factors in this order.
enum Factor : uint8_t { kImages, kFilter, kResult };
constexpr std::array<Factor, 3> kFactors = {kImages, kFilter, kResult};

// Patches are made in blocks that stay in the cache, but have enough rows to pay for packing the filter.
constexpr int64_t kBlockElements = 1 << 16;
constexpr int64_t kMinBlockRows = 128;

template <typename Sum, typename T>
void AddTo(Sum* sum, const T* terms, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sum[i] += terms[i];
}

// With one group, the result is the product of the filter with a matrix of patches: one row for each stop, which
// holds the pixels under the window.
template <typename T>
absl::Status ConvolveByProducts(const Sweeps& sweeps, Factor wanted, std::array<Array, 3>& factors,
                                double* filter_sums) {
  const int64_t channels = factors[kFilter].dim(2);
  const int64_t outputs = factors[kFilter].dim(3);
  const int64_t width = sweeps.taps() * channels;
  const int64_t block = std::min(sweeps.stops(), std::max(kBlockElements / width, kMinBlockRows));
  LG_ASSIGN_OR_RETURN(Array patch_block, Array::Allocate(kDTypeOf<T>, {block, width}));
  LG_ASSIGN_OR_RETURN(Array filter_term, Array::Allocate(kDTypeOf<T>, {wanted == kFilter ? width : 0, outputs}));
  T* patches = patch_block.data<T>();
  T* images = factors[kImages].data<T>();
  T* filter = factors[kFilter].data<T>();
  for (int64_t first = 0; first < sweeps.stops(); first += block) {
    const int64_t rows = std::min(block, sweeps.stops() - first);
    T* result = factors[kResult].data<T>() + first * outputs;
    const auto for_each_pixel = [&](auto visit) {
      for (int64_t row = 0; row < rows; ++row) {
        sweeps.ForEachTap(first + row, [&](int64_t tap, int64_t pixel) {
          visit(images + pixel * channels, patches + row * width + tap * channels);
        });
      }
    };
    if (wanted == kImages) {
      MultiplyMatrices<T>({.rows = rows, .depth = outputs, .columns = width, .transpose_b = true}, result, filter,
                          patches);
      for_each_pixel([&](T* pixel, const T* patch) { AddTo(pixel, patch, channels); });
      continue;
    }
    std::fill_n(patches, rows * width, T{0});
    for_each_pixel([&](const T* pixel, T* patch) { std::copy_n(pixel, channels, patch); });
    if (wanted == kResult) {
      MultiplyMatrices<T>({.rows = rows, .depth = width, .columns = outputs}, patches, filter, result);
    } else {
      MultiplyMatrices<T>({.rows = width, .depth = rows, .columns = outputs, .transpose_a = true}, patches, result,
                          filter_term.data<T>());
      AddTo(filter_sums, filter_term.data<T>(), width * outputs);
    }
  }
  return absl::OkStatus();
}

template <Factor kWanted, typename T, typename Weight>
void AddTerm(T& pixel, Weight& weight, T& result) {
  if constexpr (kWanted == kImages) pixel += weight * result;
  if constexpr (kWanted == kFilter) weight += pixel * result;
  if constexpr (kWanted == kResult) result += pixel * weight;
}

// Groups are too narrow for matrix products to pay.
template <Factor kWanted, typename T, typename Weight>
void ConvolveGroups(const Sweeps& sweeps, std::array<Array, 3>& factors, Weight* filter) {
  const int64_t channels = factors[kImages].dim(3);
  const int64_t group_channels = factors[kFilter].dim(2);
  const int64_t outputs = factors[kFilter].dim(3);
  const int64_t groups = channels / group_channels;
  const int64_t group_outputs = outputs / groups;
  for (int64_t stop = 0; stop < sweeps.stops(); ++stop) {
    T* result = factors[kResult].data<T>() + stop * outputs;
    sweeps.ForEachTap(stop, [&](int64_t tap, int64_t pixel) {
      T* inputs = factors[kImages].data<T>() + pixel * channels;
      Weight* weights = filter + tap * group_channels * outputs;
      if (groups == channels && groups == outputs) {
        for (int64_t i = 0; i < groups; ++i) AddTerm<kWanted>(inputs[i], weights[i], result[i]);
        return;
      }
      for (int64_t group = 0; group < groups; ++group) {
        for (int64_t i = 0; i < group_channels; ++i) {
          for (int64_t j = group * group_outputs; j < (group + 1) * group_outputs; ++j) {
            AddTerm<kWanted>(inputs[group * group_channels + i], weights[i * outputs + j], result[j]);
          }
        }
      }
    });
  }
}

// Overwrites `factors[wanted]`, which holds zeros, with that gradient. Images and results have channels last, and
// the filter has the axes of Conv2D's.
absl::Status Convolve(const Sweeps& sweeps, Factor wanted, std::array<Array, 3>& factors) {
  if (std::ranges::count(factors, 0, &Array::size) > 0) return absl::OkStatus();
  // A filter's gradient has a term for every stop, which is too many to add up in float32.
  LG_ASSIGN_OR_RETURN(Array filter_sums, Array::Zeros(kFloat64, {wanted == kFilter ? factors[kFilter].size() : 0}));
  return DispatchFloat(factors[wanted].dtype(), [&]<typename T> {
    T* filter = factors[kFilter].data<T>();
    if (factors[kImages].dim(3) == factors[kFilter].dim(2)) {
      LG_RETURN_IF_ERROR(ConvolveByProducts<T>(sweeps, wanted, factors, filter_sums.data<double>()));
    } else {
      if (wanted == kImages) ConvolveGroups<kImages, T>(sweeps, factors, filter);
      if (wanted == kFilter) ConvolveGroups<kFilter, T>(sweeps, factors, filter_sums.data<double>());
      if (wanted == kResult) ConvolveGroups<kResult, T>(sweeps, factors, filter);
    }
    std::ranges::copy(filter_sums.flat<double>(), filter);
    return absl::OkStatus();
  });
}

// One of six ops. Input i is factor i, except that the shape of the wanted factor stands in for it.
struct Convolution {
  bool depthwise;
  Factor wanted;

  std::string Name() const {
    constexpr std::array<const char*, 3> kSuffixes = {"BackpropInput", "BackpropFilter", ""};
    return Text(depthwise ? "DepthwiseConv2dNative" : "Conv2D", kSuffixes[wanted]);
  }
};

absl::StatusOr<Dim> ResultChannels(bool depthwise, Dim channels, const Type& filter) {
  const Dim inputs = filter.dim(2);
  const Dim outputs = filter.dim(3);
  const auto mismatch = [&] {
    return InvalidArgument("a filter of shape ", filter.shape(), " does not fit images of ", channels, " channels");
  };
  if (depthwise) {
    const std::optional<Dim> merged = Merge(channels, inputs);
    return merged ? absl::StatusOr<Dim>(*merged * outputs) : mismatch();
  }
  if (!channels.known() || !inputs.known() || channels == inputs) return outputs;
  if (inputs == 0 || channels == 0 || channels.value() % inputs.value() != 0) return mismatch();
  const int64_t groups = channels.value() / inputs.value();
  if (outputs.known() && outputs.value() % groups != 0) return mismatch();
  return outputs;
}

// The sizes of the images that a BackpropInput op makes. It may be given only their rows and columns.
absl::StatusOr<Dims> WantedImageDims(ShapeContext& c, const Sliding& sliding) {
  LG_ASSIGN_OR_RETURN(const Type given, TypeFromShape(c, kImages, c.input(kFilter).dtype()));
  if (given.rank() != 2) return sliding.DimsOf(given, "its input");
  LG_ASSIGN_OR_RETURN(const Dims result, sliding.DimsOf(c.input(kResult), "its out_backprop"));
  return Dims{result[0], given.dim(0), given.dim(1), c.input(kFilter).dim(2)};
}

absl::Status ConvolutionShape(ShapeContext& c, Convolution op) {
  const DType dtype = c.inputs().back().dtype();
  LG_ASSIGN_OR_RETURN(const Sliding sliding, Sliding::From(c.attrs()));
  LG_ASSIGN_OR_RETURN(const Type filter, op.wanted == kFilter ? TypeFromShape(c, kFilter, dtype) : c.input(kFilter));
  LG_RETURN_IF_ERROR(CheckRank(filter, 4, "its filter"));
  LG_ASSIGN_OR_RETURN(const Dims images, op.wanted == kImages ? WantedImageDims(c, sliding)
                                                              : sliding.DimsOf(c.input(kImages), "its input"));
  LG_ASSIGN_OR_RETURN(const Dim channels, ResultChannels(op.depthwise, images[3], filter));
  LG_ASSIGN_OR_RETURN(const Dims result, sliding.ResultDims(images, filter.dim(0), filter.dim(1), channels));
  if (op.wanted == kResult) return c.Output(sliding.ImageType(dtype, result));
  LG_RETURN_IF_ERROR(CheckFits(c.input(kResult), sliding.ImageType(dtype, result), "its out_backprop"));
  return c.Output(op.wanted == kImages ? sliding.ImageType(dtype, images) : filter);
}

absl::Status ConvolutionKernel(KernelContext& c, Convolution op) {
  LG_ASSIGN_OR_RETURN(const Sliding sliding, Sliding::From(c.attrs()));
  const Sizes sizes = c.output_type().sizes();
  std::array<Array, 3> factors;
  for (const Factor i : kFactors) {
    if (i == op.wanted) {
      LG_ASSIGN_OR_RETURN(factors[i],
                          Array::Zeros(c.output_type().dtype(), i == kFilter ? sizes : sliding.ChannelsLast(sizes)));
    } else {
      LG_ASSIGN_OR_RETURN(factors[i], i == kFilter ? c.input(i) : sliding.ChannelsLast(c.input(i)));
    }
  }
  Array& filter = factors[kFilter];
  const RowsAndColumns window = {filter.dim(0), filter.dim(1)};
  // A depthwise filter is one with a group for each channel.
  if (op.depthwise) filter = filter.Reshaped({window[0], window[1], 1, factors[kResult].dim(3)});
  LG_RETURN_IF_ERROR(Convolve(sliding.Over(factors[kImages].sizes(), window), op.wanted, factors));
  if (op.wanted == kFilter) return c.SetOutput(0, filter.Reshaped(sizes));
  LG_ASSIGN_OR_RETURN(Array images, sliding.InOwnFormat(std::move(factors[op.wanted])));
  return c.SetOutput(0, std::move(images));
}

// The op that wants the factor `wanted`, on the two others. It takes only the shape from that one.
Tensor Convolved(bool depthwise, Factor wanted, const std::array<Tensor, 3>& factors, const Attrs& attrs) {
  Tensors inputs;
  for (const Factor i : kFactors) {
    if (i != wanted) inputs.push_back(factors[i]);
    if (i == wanted && wanted != kResult) inputs.push_back(ShapeOf(factors[i]));
  }
  return Op(Convolution{depthwise, wanted}.Name(), AsOperands(inputs), attrs);
}

// With the cotangent in the place of the wanted factor, the gradient by another is the op that wants that one.
void ConvolutionVjp(VjpContext& c, Convolution op) {
  for (const Factor by : kFactors) {
    if (by == op.wanted || !c.wants(by)) continue;
    std::array<Tensor, 3> factors;
    for (const Factor i : kFactors) factors[i] = i == op.wanted ? c.cotangent() : c.input(i);
    // An element of the third factor is unused if every cotangent that it meets is zero.
    const Factor third = *std::ranges::find_if(kFactors, [&](Factor i) { return i != by && i != op.wanted; });
    factors[third] = Masked(factors[third], [&] {
      std::array<Tensor, 3> magnitudes = factors;
      magnitudes[by] = FilledAs(factors[by], 1);
      magnitudes[op.wanted] = Abs(factors[op.wanted]);
      return Convolved(op.depthwise, third, magnitudes, c.attrs()) == 0;
    });
    c.Add(by, Convolved(op.depthwise, by, factors, c.attrs()));
  }
}

OpDef Define(Convolution op) {
  constexpr std::array<const char*, 3> kInputs = {"input_sizes: int32, filter: T, out_backprop: T",
                                                  "input: T, filter_sizes: int32, out_backprop: T",
                                                  "input: T, filter: T"};
  const std::string signature =
      Text(kInputs[op.wanted],
           " -> output: T; T in float, strides: list(int), padding: string, explicit_paddings: list(int) = [], "
           "data_format: string = NHWC, dilations: list(int) = [1 1 1 1]",
           op.depthwise ? "" : ", use_cudnn_on_gpu: bool = true");
  return {.name = op.Name(),
          .signature = signature.c_str(),
          .traits = kMultilinear | kSetsOutputs,
          .cost = Cost::kHeavy,
          .shape = [op](ShapeContext& c) { return ConvolutionShape(c, op); },
          .kernel = [op](KernelContext& c) { return ConvolutionKernel(c, op); },
          .vjp = [op](VjpContext& c) { ConvolutionVjp(c, op); }};
}

Attrs AttrsFrom(const ConvOptions& options) {
  Attrs attrs = SlidingAttrs(options.strides, options.same_size);
  attrs.Set("dilations", PerAxisAttr(options.dilations));
  return attrs;
}

}  // namespace

void AddConvolutionOps(OpTable& table) {
  for (const bool depthwise : {false, true}) {
    for (const Factor wanted : kFactors) table.Add(Define({depthwise, wanted}));
  }
}

}  // namespace internal

Tensor Conv2D(const Operand& images, const Operand& filter, const ConvOptions& options) {
  return internal::Op("Conv2D", {images, filter}, internal::AttrsFrom(options));
}

Tensor DepthwiseConv2D(const Operand& images, const Operand& filter, const ConvOptions& options) {
  return internal::Op("DepthwiseConv2dNative", {images, filter}, internal::AttrsFrom(options));
}

}  // namespace loopgrad
