#include "loopgrad/ops/nn/convolution.h"

#include <algorithm>
#include <array>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/nn/convolution_kernels.h"
#include "loopgrad/ops/nn/sliding.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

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
