// Samples of activations, losses, biases, batch normalisation, convolution and pooling.

#include "tests/ops/samples.h"

namespace loopgrad::testing {
namespace {

using internal::Array;
using internal::Attrs;
using internal::Sizes;
using List = std::vector<int64_t>;

Attrs::Entry Word(const char* name, const char* value) { return {name, std::string(value)}; }

Array ShapeVector(const Sizes& sizes) { return Ints(List(sizes.begin(), sizes.end())); }

void AddActivations(Samples& samples) {
  const Array x = Doubles({9}, {-7.1, -2.6, -0.7, -0.1, 0.2, 1.4, 5.1, 6.3, 9});
  for (const std::string op : {"Relu", "Relu6", "LeakyRelu", "Elu", "Selu"}) {
    samples.push_back({op, {x}});
    samples.push_back({op + "Grad", {Uniform({9}), x}});
  }
  samples.push_back({"LeakyRelu", {x}, {{"alpha", -1.5F}}});
  for (const char* op : {"Relu", "Relu6"}) samples.push_back({op, {Ints({-3, 0, 4, 7})}});
  for (const char* op : {"Softmax", "LogSoftmax"}) {
    samples.push_back({op, {Uniform({3})}});
    samples.push_back({op, {Uniform({2, 1, 4}, -3, 3)}});
  }
  samples.push_back({"SoftmaxCrossEntropyWithLogits", {Uniform({2, 3}), Uniform({2, 3}, 0, 1)}});
  samples.push_back({"SoftmaxCrossEntropyWithLogits", {Uniform({2, 1}), Uniform({3}, 0, 1)}});
  samples.push_back({"SparseSoftmaxCrossEntropyWithLogits", {Uniform({3, 4}), Ints({3, 0, 3})}});
}

void AddBiases(Samples& samples) {
  samples.push_back({"BiasAddV1", {Uniform({2, 3}), Uniform({3})}});
  for (const char* format : {"NHWC", "NCHW"}) {
    for (const Sizes& sizes : {Sizes{2, 3}, Sizes{2, 3, 2, 3}}) {
      samples.push_back({"BiasAdd", {Uniform(sizes), Uniform({3})}, {Word("data_format", format)}});
      samples.push_back({"BiasAddGrad", {Uniform(sizes)}, {Word("data_format", format)}});
    }
  }
}

void AddBatchNorms(Samples& samples) {
  const Sizes sizes = {2, 2, 1, 2};
  for (const std::string version : {"", "V2", "V3"}) {
    for (const bool training : {false, true}) {
      Attrs attrs = {{"is_training", training}, Word("data_format", version == "V2" ? "NCHW" : "NHWC")};
      std::vector<Array> inputs = {Uniform(sizes), Uniform(sizes), Uniform({2}), Uniform({2}), Uniform({2}, 1, 2)};
      if (version == "V3") inputs.push_back(Uniform({}));
      samples.push_back({"FusedBatchNormGrad" + version, inputs, attrs});
      if (version == "V3") attrs.Set("exponential_avg_factor", 0.25F);
      inputs = {Uniform(sizes, -3, 3), Uniform({2}), Uniform({2}), Uniform({2}), Uniform({2}, 1, 2)};
      samples.push_back({"FusedBatchNorm" + version, inputs, attrs});
    }
  }
}

void AddConvolution(Samples& samples, const std::string& op, const Sizes& images, const Sizes& filter,
                    const Sizes& result, const Attrs& attrs) {
  samples.push_back({op, {Uniform(images), Uniform(filter)}, attrs});
  samples.push_back({op + "BackpropInput", {ShapeVector(images), Uniform(filter), Uniform(result)}, attrs});
  samples.push_back({op + "BackpropFilter", {Uniform(images), ShapeVector(filter), Uniform(result)}, attrs});
}

void AddConvolutions(Samples& samples) {
  const Attrs strided = {Word("padding", "SAME"), {"strides", List{1, 2, 1, 1}}};
  const Attrs dilated = {Word("padding", "VALID"), {"strides", List{1, 1, 1, 1}}, {"dilations", List{1, 2, 1, 1}}};
  const Attrs padded = {Word("padding", "EXPLICIT"),
                        Word("data_format", "NCHW"),
                        {"strides", List{1, 1, 1, 2}},
                        {"explicit_paddings", List{0, 0, 0, 0, 1, 0, 0, 2}}};
  AddConvolution(samples, "Conv2D", {2, 3, 2, 2}, {2, 2, 2, 3}, {2, 2, 2, 3}, strided);
  AddConvolution(samples, "Conv2D", {1, 4, 2, 4}, {2, 1, 2, 2}, {1, 2, 2, 2}, dilated);
  AddConvolution(samples, "Conv2D", {1, 2, 2, 3}, {2, 2, 2, 3}, {1, 3, 2, 2}, padded);
  AddConvolution(samples, "DepthwiseConv2dNative", {1, 4, 2, 2}, {2, 1, 2, 1}, {1, 2, 2, 2}, dilated);
  AddConvolution(samples, "DepthwiseConv2dNative", {1, 2, 2, 3}, {2, 2, 2, 2}, {1, 4, 2, 2}, padded);
}

void AddPooling(Samples& samples, const Sizes& images, const Sizes& pooled, const Attrs& attrs) {
  samples.push_back({"MaxPool", {Uniform(images)}, attrs});
  samples.push_back({"MaxPoolGrad", {Uniform(images), Uniform(pooled), Uniform(pooled)}, attrs});
  if (attrs.String("padding") == "EXPLICIT") return;
  samples.push_back({"MaxPoolGradGrad", {Uniform(images), Uniform(pooled), Uniform(images)}, attrs});
  samples.push_back({"AvgPool", {Uniform(images)}, attrs});
  samples.push_back({"AvgPoolGrad", {ShapeVector(images), Uniform(pooled)}, attrs});
}

void AddPoolings(Samples& samples) {
  AddPooling(samples, {2, 3, 2, 2}, {2, 2, 2, 2},
             {Word("padding", "SAME"), {"ksize", List{1, 3, 2, 1}}, {"strides", List{1, 2, 1, 1}}});
  AddPooling(samples, {1, 2, 3, 3}, {1, 2, 2, 1},
             {Word("padding", "VALID"),
              Word("data_format", "NCHW"),
              {"ksize", List{1, 1, 2, 2}},
              {"strides", List{1, 1, 1, 2}}});
  AddPooling(samples, {1, 2, 3, 1}, {1, 2, 2, 1},
             {Word("padding", "EXPLICIT"),
              {"ksize", List{1, 2, 2, 1}},
              {"strides", List{1, 1, 2, 1}},
              {"explicit_paddings", List{0, 0, 1, 0, 0, 1, 0, 0}}});
}

}  // namespace

void AddNetworkSamples(Samples& samples) {
  AddActivations(samples);
  AddBiases(samples);
  AddBatchNorms(samples);
  AddConvolutions(samples);
  AddPoolings(samples);
}

}  // namespace loopgrad::testing
