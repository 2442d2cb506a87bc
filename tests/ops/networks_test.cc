// Values and errors of activations, losses, biases, batch normalisation, convolution and pooling. Expected values are
// closed forms, TensorFlow's, or sums of shifted slices.

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "loopgrad/graph/graph.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/padding.h"
#include "loopgrad/ops/array/reordering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/linalg/products.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/nn/activations.h"
#include "loopgrad/ops/nn/convolution.h"
#include "loopgrad/ops/nn/pooling.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/state/random.h"
#include "loopgrad/ops/table.h"
#include "tests/ops/eager_checks.h"

namespace loopgrad::testing {
namespace {

using internal::ApplyOp;
using internal::Attrs;
using internal::Op;
using internal::Tensors;
using List = std::vector<int64_t>;

Attrs::Entry Word(const char* name, const char* value) { return {name, std::string(value)}; }

// Small whole numbers, whose sums of products are exact.
Tensor Noise(int seed, const Operand& shape) { return Cast(RandomInt({seed, 0}, shape, -4, 5), kFloat64); }

::testing::AssertionResult Equal(const Tensor& a, const Tensor& b) {
  if (a.shape() == b.shape() && IsScalar(All(a == b), 1)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << a.ToString() << " is not " << b.ToString();
}

TEST(Activations, HaveTensorFlowsValues) {
  const Tensor x = Vector({kNan, -kInf, -1, 0, 7});
  EXPECT_TRUE(Is(Relu(x), {kNan, 0, 0, 0, 7}));
  EXPECT_TRUE(Is(Relu6(x), {kNan, 0, 0, 0, 6}));
  EXPECT_TRUE(Is(LeakyRelu(x, 2), {kNan, -kInf, -2, 0, 7}));
  EXPECT_TRUE(Is(Elu(x), {kNan, -1, std::expm1(-1), 0, 7}));
  EXPECT_TRUE(Is(Selu(x), {kNan, -1.7580993408473768, -1.1113307378125628, 0, 7.354906911488364}));
  EXPECT_TRUE(Is(Relu(Integers({-2, 3})), {0, 3}));
}

TEST(Activations, HaveTensorFlowsSlopesAtKinks) {
  const Tensor d = Vector({2, 2, 2});
  const Tensor at = Vector({0, 1, 6});
  EXPECT_TRUE(Is(Op("ReluGrad", {d, at}), {0, 2, 2}));
  EXPECT_TRUE(Is(Op("Relu6Grad", {d, at}), {0, 2, 0}));
  EXPECT_TRUE(Is(Op("LeakyReluGrad", {d, at}, {{"alpha", 0.25F}}), {0.5, 2, 2}));
  EXPECT_TRUE(Is(Op("EluGrad", {d, at - 1}), {0, 2, 2}));
  EXPECT_TRUE(IsScalar(Op("SeluGrad", {1, 0}), 1.0507009873554805));
}

TEST(Softmax, DoesNotOverflow) {
  const Tensor logits = Of({2, 3}, {1000, 1000, -kInf, 0, -2000, -2000});
  constexpr double kLog2 = std::numbers::ln2;
  EXPECT_TRUE(Is(Softmax(logits), {2, 3}, {0.5, 0.5, 0, 1, 0, 0}));
  EXPECT_TRUE(Is(LogSoftmax(logits), {2, 3}, {-kLog2, -kLog2, -kInf, 0, -2000, -2000}));
  EXPECT_TRUE(Is(SparseSoftmaxCrossEntropy(logits, {1, 2}), {kLog2, 2000}));
  EXPECT_TRUE(IsScalar(SparseSoftmaxCrossEntropy(logits[1], 1), 2000));
  EXPECT_TRUE(IsScalar(SoftmaxCrossEntropy(logits[1], Vector({0.75, 0.25, 0})), 500));
  EXPECT_TRUE(Is(Softmax(Counting({2, 0})), {2, 0}, {}));
  EXPECT_TRUE(Fails(Softmax(1), "must have an axis"));
}

TEST(CrossEntropy, AlsoGivesItsGradient) {
  const Tensor logits = Log(Of({1, 2}, {1, 3}));
  for (const internal::Results& results : {ApplyOp("SoftmaxCrossEntropyWithLogits", {logits, Vector({1, 0})}),
                                           ApplyOp("SparseSoftmaxCrossEntropyWithLogits", {logits, {0}})}) {
    EXPECT_TRUE(Is(results[0], {std::log(4)}));
    EXPECT_TRUE(Is(results[1], {1, 2}, {-0.75, 0.75}));
  }
  EXPECT_TRUE(Is(Op("SoftmaxCrossEntropyWithLogits", {Counting({1, 1}), Vector({1, 0})}), {std::numbers::ln2}));
  EXPECT_TRUE(Fails(SparseSoftmaxCrossEntropy(logits, {2}), "out of range"));
  EXPECT_TRUE(Fails(SparseSoftmaxCrossEntropy(logits, 0), "one axis more"));
  EXPECT_TRUE(Fails(Op("SparseSoftmaxCrossEntropyWithLogits", {logits, {0, 0}}), "differ along the batch axis"));
}

TEST(CrossEntropy, KnowsTheRanksThatItsInputsMustHave) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor logits = Placeholder("logits", kFloat32, Shape::UnknownRank());
  const Tensor labels = Placeholder("labels", kInt64, Shape::UnknownRank());
  EXPECT_EQ(Op("SparseSoftmaxCrossEntropyWithLogits", {logits, labels}).shape().rank(), 1);
}

TEST(Bias, FollowsTheChannels) {
  const Tensor x = Counting({1, 2, 2});
  const Attrs first = {Word("data_format", "NCHW")};
  EXPECT_TRUE(Is(Op("BiasAdd", {x, Vector({10, 20})}), {1, 2, 2}, {11, 22, 13, 24}));
  EXPECT_TRUE(Is(Op("BiasAdd", {x, Vector({10, 20})}, first), {1, 2, 2}, {11, 12, 23, 24}));
  EXPECT_TRUE(Is(Op("BiasAddGrad", {x}), {4, 6}));
  EXPECT_TRUE(Is(Op("BiasAddGrad", {x}, first), {3, 7}));
  EXPECT_TRUE(Fails(Op("BiasAdd", {x, Vector({10})}), "each of 2 channels"));
  EXPECT_TRUE(Fails(Op("BiasAddGrad", {x}, {Word("data_format", "HWNC")}), "data_format"));
}

TEST(BatchNorm, UsesGivenOrMeasuredMoments) {
  const Tensor x = Of({2, 1, 1, 1}, {1, 5});
  const auto apply = [&](bool training) {
    return ApplyOp("FusedBatchNormV3", {x, Vector({3}), Vector({10}), Vector({1}), Vector({11})},
                   {{"is_training", training}, {"epsilon", 5.0F}, {"exponential_avg_factor", 0.25F}});
  };
  EXPECT_TRUE(Is(apply(false)[0], {2, 1, 1, 1}, {10, 13}));
  EXPECT_TRUE(Is(apply(true)[0], {2, 1, 1, 1}, {8, 12}));
  EXPECT_TRUE(Is(apply(true)[1], {1.5}));
  EXPECT_TRUE(Is(apply(true)[2], {10.25}));
  const internal::Results gradients = ApplyOp(
      "FusedBatchNormGrad", {Of({2, 1, 1, 1}, {0, 18}), x, Vector({3}), Vector({3}), Vector({4})}, {{"epsilon", 5.0F}});
  EXPECT_TRUE(Is(gradients[0], {2, 1, 1, 1}, {-5, 5}));
  EXPECT_TRUE(Is(gradients[1], {12}));
  EXPECT_TRUE(Is(gradients[2], {18}));
}

TEST(Convolution, PadsMoreAtTheEnd) {
  const Tensor x = Counting({1, 1, 4, 1});
  const Tensor filter = Of({1, 2, 1, 1}, {1, 10});
  EXPECT_TRUE(Is(Conv2D(x, filter), {1, 1, 3, 1}, {21, 32, 43}));
  EXPECT_TRUE(Is(Conv2D(x, filter, {.same_size = true}), {1, 1, 4, 1}, {21, 32, 43, 4}));
  EXPECT_TRUE(Is(Conv2D(x, filter, {.dilations = {1, 3}, .same_size = true}), {1, 1, 4, 1}, {30, 41, 2, 3}));
  EXPECT_TRUE(Is(Conv2D(x, filter, {.strides = {1, 3}, .same_size = true}), {1, 1, 2, 1}, {21, 4}));
  EXPECT_TRUE(Is(Conv2D(Counting({1, 1, 1, 0}), Counting({1, 1, 0, 2})), {1, 1, 1, 2}, {0, 0}));
}

TEST(Convolution, KeepsGroupsApart) {
  const Tensor x = Noise(1, {2, 3, 3, 4});
  const Tensor filter = Noise(2, {2, 2, 2, 4});
  const Tensors xs = Split(x, 2, 3);
  const Tensors filters = Split(filter, 2, 3);
  EXPECT_TRUE(Equal(Conv2D(x, filter), Concatenate({Conv2D(xs[0], filters[0]), Conv2D(xs[1], filters[1])}, 3)));
  EXPECT_TRUE(Is(DepthwiseConv2D(Of({1, 1, 1, 2}, {1, 10}), Counting({1, 1, 2, 2})), {1, 1, 1, 4}, {1, 2, 30, 40}));
}

// Rows have a stride of 2 and margins of 2 and 0; columns have a dilation of 2 and margins of 1 and 3.
Attrs Irregular(bool channels_first) {
  return {Word("padding", "EXPLICIT"),
          Word("data_format", channels_first ? "NCHW" : "NHWC"),
          {"strides", channels_first ? List{1, 1, 2, 1} : List{1, 2, 1, 1}},
          {"dilations", channels_first ? List{1, 1, 1, 2} : List{1, 1, 2, 1}},
          {"explicit_paddings", channels_first ? List{0, 0, 0, 0, 2, 0, 1, 3} : List{0, 0, 2, 0, 1, 3, 0, 0}}};
}

// The images are large enough for several blocks of patches.
TEST(Convolution, IsASumOfShiftedProducts) {
  const Tensor x = Noise(1, {2, 29, 30, 16});
  const Tensor filter = Noise(2, {3, 3, 16, 5});
  const Tensor padded = Pad(x, {{0, 0}, {2, 0}, {1, 3}, {0, 0}});
  Tensor expected = Zeros({2, 15, 30, 5});
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      expected += MatMul(padded(kAll, Slice(i, i + 29, 2), Slice(2 * j, 2 * j + 30)), filter(i, j));
    }
  }
  EXPECT_TRUE(Equal(Op("Conv2D", {x, filter}, Irregular(false)), expected));
  EXPECT_TRUE(
      Equal(Op("Conv2D", {Transpose(x, {0, 3, 1, 2}), filter}, Irregular(true)), Transpose(expected, {0, 3, 1, 2})));
}

TEST(Convolution, HasItsBackpropOpsAsAdjoints) {
  const std::vector<std::pair<std::string, List>> kinds = {{"Conv2D", {3, 3, 16, 5}},
                                                           {"Conv2D", {3, 2, 4, 8}},
                                                           {"DepthwiseConv2dNative", {2, 3, 16, 1}},
                                                           {"DepthwiseConv2dNative", {2, 3, 16, 2}}};
  for (const auto& [op, filter_shape] : kinds) {
    for (const bool channels_first : {false, true}) {
      const Attrs attrs = Irregular(channels_first);
      const Tensor x = Noise(1, channels_first ? List{2, 16, 29, 30} : List{2, 29, 30, 16});
      const Tensor filter = Noise(2, filter_shape);
      const Tensor y = Op(op, {x, filter}, attrs);
      const Tensor d = Noise(3, Dimensions(y));
      EXPECT_TRUE(Equal(Sum(x * Op(op + "BackpropInput", {Dimensions(x), filter, d}, attrs)), Sum(y * d))) << op;
      EXPECT_TRUE(Equal(Sum(filter * Op(op + "BackpropFilter", {x, filter_shape, d}, attrs)), Sum(y * d))) << op;
    }
  }
}

TEST(Convolution, RefusesWhatDoesNotFit) {
  const Tensor x = Counting({1, 2, 2, 3});
  const Tensor filter = Counting({1, 1, 3, 1});
  EXPECT_TRUE(Fails(Conv2D(x[0], filter), "rank 4"));
  EXPECT_TRUE(Fails(Conv2D(x, Counting({1, 1, 2, 1})), "images of 3 channels"));
  EXPECT_TRUE(Fails(Conv2D(x, Counting({1, 1, 1, 2})), "images of 3 channels"));
  EXPECT_TRUE(Fails(DepthwiseConv2D(x, Counting({1, 1, 1, 3})), "images of 3 channels"));
  EXPECT_TRUE(Fails(Conv2D(x, Counting({4, 1, 3, 1})), "does not fit in 2"));
  EXPECT_TRUE(Fails(Conv2D(x, Counting({0, 1, 3, 1})), "window of size 0"));
  EXPECT_TRUE(Fails(Conv2D(x, filter, {.strides = {0, 1}}), "'strides'"));
  EXPECT_TRUE(Fails(Op("Conv2DBackpropInput", {{1, 2, 2, 3}, filter, x}, Irregular(false)), "out_backprop"));
}

TEST(Convolution, KnowsPartialShapes) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {kUnknownDim, 7, kUnknownDim, 3});
  EXPECT_EQ(Conv2D(x, Counting({2, 2, 3, 4})).shape(), Shape({kUnknownDim, 6, kUnknownDim, 4}));
  EXPECT_EQ(MaxPool(x, {.same_size = true}).shape(), Shape({kUnknownDim, 4, kUnknownDim, 3}));
  EXPECT_EQ(AvgPool(Placeholder("any", kFloat64, Shape::UnknownRank())).shape().rank(), 4);
}

TEST(Pooling, LeavesOutThePadding) {
  const Tensor x = -Counting({1, 3, 3, 1});
  EXPECT_TRUE(Is(MaxPool(x, {.same_size = true}), {1, 2, 2, 1}, {-1, -3, -7, -9}));
  EXPECT_TRUE(Is(AvgPool(x, {.same_size = true}), {1, 2, 2, 1}, {-3, -4.5, -7.5, -9}));
  EXPECT_TRUE(Is(AvgPool(x, {.window = {3, 2}, .strides = {{1, 1}}}), {1, 1, 2, 1}, {-4.5, -5.5}));
  EXPECT_TRUE(Is(AvgPool(x, {.window = {INT32_MAX, INT32_MAX}, .same_size = true}), {1, 1, 1, 1}, {-5}));
  EXPECT_TRUE(Is(MaxPool(Of({1, 2, 2, 1}, {1, kNan, 2, 0})), {1, 1, 1, 1}, {kNan}));
}

TEST(Pooling, SendsGradientsToTheFirstLargest) {
  const Attrs attrs = {Word("padding", "SAME"), {"ksize", List{1, 1, 2, 1}}, {"strides", List{1, 1, 1, 1}}};
  const Shape shape = {1, 1, 4, 1};
  const Tensor x = Of(shape, {1, 5, 5, 2});
  const Tensor y = Op("MaxPool", {x}, attrs);
  EXPECT_TRUE(Is(Op("MaxPoolGrad", {x, y, Counting(shape)}, attrs), shape, {0, 3, 3, 4}));
  EXPECT_TRUE(Is(Op("MaxPoolGradGrad", {x, y, Counting(shape)}, attrs), shape, {2, 2, 3, 4}));
  EXPECT_TRUE(Is(Op("AvgPoolGrad", {Dimensions(x), Counting(shape)}, attrs), shape, {0.5, 1.5, 2.5, 5.5}));
  EXPECT_TRUE(Fails(Op("MaxPoolGrad", {x, y, Counting({1, 1, 3, 1})}, attrs), "its grad must have shape [1,1,4,1]"));
}

TEST(Pooling, RefusesAttributesByName) {
  const Tensor x = Counting({1, 2, 2, 2});
  Attrs attrs = {Word("padding", "VALID"), {"ksize", List{1, 1, 1, 2}}, {"strides", List{1, 1, 1, 1}}};
  EXPECT_TRUE(Fails(Op("MaxPool", {x}, attrs), "'ksize'"));
  attrs.Set("ksize", List{1, 2, 2, 1});
  attrs.Set("padding", std::string("EXPLICIT"));
  EXPECT_TRUE(Fails(Op("AvgPool", {x}, attrs), "padding 'EXPLICIT'"));
  attrs.Set("explicit_paddings", List{0, 0, 2, 0, 0, 0, 0, 0});
  EXPECT_TRUE(Fails(Op("MaxPool", {x}, attrs), "smaller than the window"));
}

}  // namespace
}  // namespace loopgrad::testing
